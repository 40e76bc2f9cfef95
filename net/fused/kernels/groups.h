// A convolution whose groups are narrower than a vector runs as one with fewer and wider groups, or with only one.
// Its filters get zeros between the groups: [out, in / groups, taps] -> [out, in / merged groups, taps].
#pragma once
#include "input.h"
#include "output.h"

namespace fused {

template <class Method>
class MergedGroups {
 public:
  // `method` computes with `merged` groups.
  MergedGroups(const Method& method, long in, long out, long taps, long groups, long merged)
      : method_(method), out_(out), group_out_(out / groups), together_(groups / merged), size_(in / groups * taps) {}

  long PackedSize() const { return method_.PackedSize(); }
  void PackFilters(const float* filters, float* packed) const { method_.PackFilters(Spread(filters), packed); }

  void Forward(const Input& input, const float* packed, const float* bias, Output& output) const {
    method_.Forward(input, packed, bias, output);
  }

  void Backward(const Input& input, const float* filters, OutputGradient& gradient, float* dfilters) const {
    static thread_local Scratch memory;
    float* dspread = dfilters ? memory.Get(out_ * together_ * size_) : nullptr;
    method_.Backward(input, Spread(filters), gradient, dspread);
    for (long o = 0; dfilters && o < out_; ++o) std::copy_n(dspread + Place(o), size_, dfilters + o * size_);
  }

 private:
  // Of an output channel's own filter among the zeros.
  long Place(long o) const { return (o * together_ + o / group_out_ % together_) * size_; }

  const float* Spread(const float* filters) const {
    static thread_local Scratch memory;
    float* spread = memory.Get(out_ * together_ * size_);
    std::fill_n(spread, out_ * together_ * size_, 0.f);
    for (long o = 0; o < out_; ++o) std::copy_n(filters + o * size_, size_, spread + Place(o));
    return spread;
  }

  const Method& method_;
  const long out_, group_out_;
  const long together_;  // the groups that are merged into one
  const long size_;      // of one filter
};

}  // namespace fused
