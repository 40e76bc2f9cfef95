// bfloat16, for stored maps and for products. In a product, two such numbers fill the place of one float, so operands
// move as floats do.
#pragma once
#include <cstdint>

#include "vectors.h"

namespace fused {

using Halves = uint16_t __attribute__((vector_size(2 * kLanes), aligned(2), may_alias));

// Each in the upper half of its word.
FUSED_INLINE inline Vector Widened(Halves halves) {
#ifdef __AVX512F__
  return Vector(Words(_mm512_cvtepu16_epi32(__m256i(halves))) << 16);
#elif defined(__AVX2__)
  return Vector(Words(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
  Words words;
  for (long i = 0; i < kLanes; ++i) words[i] = halves[i];
  return Vector(words << 16);
#endif
}

// The nearest bfloat16, of two the even one.
FUSED_INLINE inline Halves Narrowed(Vector values) {
#ifdef __AVX512BF16__
  return Halves(_mm512_cvtneps_pbh(values));
#else
  const Words bits = Words(values), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#ifdef __AVX512F__
  return Halves(_mm512_cvtepi32_epi16(__m512i(rounded)));
#elif defined(__AVX2__)
  return Halves(
      _mm_packus_epi32(_mm256_castsi256_si128(__m256i(rounded)), _mm256_extracti128_si256(__m256i(rounded), 1)));
#else
  Halves halves;
  for (long i = 0; i < kLanes; ++i) halves[i] = rounded[i];
  return halves;
#endif
#endif
}

// As Load and Store.
FUSED_INLINE inline Vector LoadWidened(const uint16_t* from, long lanes) {
  if (lanes == kLanes) return Widened(*reinterpret_cast<const Halves*>(from));
#ifdef __AVX512VL__
  return Widened(Halves(_mm256_maskz_loadu_epi16(FirstLanes(lanes), from)));
#else
  Halves halves = {};
  std::memcpy(&halves, from, 2 * lanes);
  return Widened(halves);
#endif
}

FUSED_INLINE inline Vector StoreNarrowed(uint16_t* to, Vector values, long lanes) {
  const Halves halves = Narrowed(values);
  if (lanes == kLanes) return *reinterpret_cast<Halves*>(to) = halves, Widened(halves);
#ifdef __AVX512VL__
  _mm256_mask_storeu_epi16(to, FirstLanes(lanes), __m256i(halves));
#else
  std::memcpy(to, &halves, 2 * lanes);
#endif
  return Widened(halves);
}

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
