// The processor's widest vector of floats, and memory to work in.
#pragma once
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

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

constexpr long kHugePage = 2 << 20;  // bytes

// A large map has more small pages than the processor keeps addresses for. Ask before its first use.
inline void PreferHugePages(float* data, long size) {
  const long first = RoundUp(long(data), kHugePage), end = long(data + size) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

// Memory that a thread keeps between calls: fresh pages are slower than the arithmetic.
class Scratch {
 public:
  ~Scratch() { std::free(data_); }
  float* Get(long size) {
    if (size > size_) {
      std::free(data_);
      size_ = RoundUp(size, kHugePage / 4);
      data_ = static_cast<float*>(aligned_alloc(kHugePage, 4 * size_));
      if (!data_) throw std::bad_alloc();
      PreferHugePages(data_, size_);
    }
    return data_;
  }

 private:
  float* data_ = nullptr;
  long size_ = 0;
};

// A call to memmove would cost more than the few vectors of a first layer's window.
inline void CopyShort(const float* from, long size, float* to) {
  if (size < kLanes || size > 4 * kLanes) return void(std::copy_n(from, size, to));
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
