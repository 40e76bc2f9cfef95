// The processor's widest vector of floats.
#pragma once
#ifdef __AVX__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>

// For the body of a loop, whose vectors must stay in registers.
#define FUSED_INLINE __attribute__((always_inline))

namespace fused {

#ifdef __AVX512F__
constexpr long kLanes = 16;
#elif defined(__AVX__)
constexpr long kLanes = 8;
#else
constexpr long kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
using Words = unsigned __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

inline Vector& At(float* address) { return *reinterpret_cast<Vector*>(address); }
inline const Vector& At(const float* address) { return *reinterpret_cast<const Vector*>(address); }

// A mask of so many lanes, in the form that the processor's loads and stores take.
#ifdef __AVX512F__
inline __mmask16 FirstLanes(long lanes) { return (1 << lanes) - 1; }
#elif defined(__AVX__)
inline __m256i FirstLanes(long lanes) { return __m256i(Vector{0, 1, 2, 3, 4, 5, 6, 7} < float(lanes)); }
#endif

// The first lanes of a vector. The others are 0, and their memory is not touched.
FUSED_INLINE inline Vector Load(const float* from, long lanes) {
  if (lanes == kLanes) return At(from);
#ifdef __AVX512F__
  return _mm512_maskz_loadu_ps(FirstLanes(lanes), from);
#elif defined(__AVX__)
  return _mm256_maskload_ps(from, FirstLanes(lanes));
#else
  Vector values = {};
  std::memcpy(&values, from, 4 * lanes);
  return values;
#endif
}

FUSED_INLINE inline void Store(float* to, Vector values, long lanes) {
  if (lanes == kLanes) return void(At(to) = values);
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, FirstLanes(lanes), values);
#elif defined(__AVX__)
  _mm256_maskstore_ps(to, FirstLanes(lanes), values);
#else
  std::memcpy(to, &values, 4 * lanes);
#endif
}

// visit(offset, lanes) for the vectors that cover so many numbers.
template <class Visit>
FUSED_INLINE inline void ForEachVector(long size, const Visit visit) {
  long at = 0;
  for (; at + kLanes <= size; at += kLanes) visit(at, kLanes);
  if (at < size) visit(at, size - at);
}

inline long RoundUp(long value, long step) { return (value + step - 1) / step * step; }

// std::bit_cast, which GCC has only from 11 on.
template <typename To, typename From>
inline To BitCast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  const union {
    From from;
    To to;
  } both = {value};
  return both.to;
}

// Rows of this many floats, so far apart, stay out of each other's cache sets.
inline long Spaced(long columns) { return columns % 64 ? columns : columns + 16; }

// A call to memmove would cost more than the few vectors of a window's row.
inline void CopyShort(const float* from, long size, float* to) {
  if (size < kLanes) return Store(to, Load(from, size), size);
  for (long at = 0; at < size - kLanes; at += kLanes) At(to + at) = At(from + at);
  At(to + size - kLanes) = At(from + size - kLanes);
}

// to[j * to_step + i] = from[i * from_step + j], for i and j below kLanes.
inline void TransposeSquare(const float* from, long from_step, float* to, long to_step) {
  Vector rows[kLanes], zipped[kLanes];
  Words zip = {};
#pragma GCC unroll 16
  for (long i = 0; i < kLanes; ++i) rows[i] = At(from + i * from_step), zip[i] = i / 2 + i % 2 * kLanes;
#pragma GCC unroll 4
  for (long round = 1; round < kLanes; round *= 2) {
#pragma GCC unroll 16
    for (long i = 0; i < kLanes; ++i)
      zipped[i] = __builtin_shuffle(rows[i / 2], rows[i / 2 + kLanes / 2], zip + unsigned(i % 2 * kLanes / 2));
#pragma GCC unroll 16
    for (long i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (long i = 0; i < kLanes; ++i) At(to + i * to_step) = rows[i];
}

}  // namespace fused
