// Single-threaded matrix products for blocks of pixels. BLAS copies both operands at every call, which costs as
// much as the product when one side is only 32 channels wide.
#pragma once
#include "matrices.h"

namespace fused {

// Memory that is needed next. It is fetched a line at a time between the products, while the bus is idle.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const float* start, long size) : next_(start), end_(start ? start + size : start) {}
  // Fetching past a map's end does no harm.
  Lookahead(const Map& map, long first, long pixels)
      : Lookahead(reinterpret_cast<float*>(map.Address(first)), map.Bytes(pixels) / 4) {}
  void Step() {
    if (next_ < end_) __builtin_prefetch(next_, 0, 2), next_ += 16;
  }

 private:
  const float *next_ = nullptr, *end_ = nullptr;
};

// Where a product goes: onto `addend`, unless that is null. Both have their rows `step` apart, and may be the same.
struct Target {
  float* data;
  const float* addend;
  long step;
  const float* bias = nullptr;  // [columns]
  Target From(long row, long column) const {
    const long offset = row * step + column;
    return {data + offset, addend ? addend + offset : nullptr, step, bias ? bias + column : nullptr};
  }
};

// c[m, n] = a[m, k] b[k, n]. Where b is in bfloat16, a is rounded too.
void Multiply(const Matrix& a, const Panels& b, const Target& c, Lookahead one = {}, Lookahead two = {});

}  // namespace fused
