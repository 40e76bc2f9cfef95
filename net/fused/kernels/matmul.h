// Single-threaded matrix products for blocks of pixels. BLAS copies both operands at every call, which costs as
// much as the product when one side is only 32 channels wide.
#pragma once
#include "lookahead.h"
#include "matrices.h"

namespace fused {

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

// c[m, n] = a[m, k] b[k, n]. Where b is in bfloat16, a is rounded too. Two Lookaheads go on at their own paces.
void Multiply(const Matrix& a, const Panels& b, const Target& c, Lookahead* one = nullptr, Lookahead* two = nullptr);

}  // namespace fused
