// bfloat16, for stored maps and for products. In a product, two such numbers fill the place of one float, so operands
// move as floats do.
#pragma once
#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include <cstdint>

#include "vectors.h"

namespace fused {

// The nearest bfloat16, of two the even one, in the upper half of the word.
inline unsigned Rounded(float value) {
  const unsigned bits = BitCast<unsigned>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
}

inline void Narrow(const float* from, long size, uint16_t* to) {
#pragma omp simd
  for (long i = 0; i < size; ++i) to[i] = Rounded(from[i]) >> 16;
}

inline void Widen(const uint16_t* from, long size, float* to) {
#pragma omp simd
  for (long i = 0; i < size; ++i) to[i] = BitCast<float>(unsigned(from[i]) << 16);
}

inline float Pair(float upper, float lower) { return BitCast<float>(Rounded(upper) | Rounded(lower) >> 16); }

// sum + upper * upper + lower * lower in float32, of one pair and a vector of pairs.
inline Vector AddPairProducts(Vector sum, float pair, Vector pairs) {
  const Words left = Words{} + BitCast<unsigned>(pair), right = Words(pairs);
#ifdef __AVX512BF16__
  return _mm512_dpbf16_ps(sum, __m512bh(left), __m512bh(right));
#else
  sum += Vector(left & 0xffff0000) * Vector(right & 0xffff0000);
  return sum + Vector(left << 16) * Vector(right << 16);
#endif
}

}  // namespace fused
