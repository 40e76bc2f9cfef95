// How a kernel writes its output and reads that output's gradient, a run of pixels at a time: [count, channels].
// Whatever else needs the whole map is done here, while the run is in the cache. gradient_flow.py sets this up.
#pragma once
#include "activations.h"
#include "channel_sums.h"
#include "lookahead.h"

namespace fused {

// y = activation(what the kernel computes + residual), and perhaps y's moments, for a BatchNorm that follows.
class Output {
 public:
  const Map y, residual;

  // moments: [2, channels], or null. There is an activation only in graphs that have no backward pass,
  // whose maps are all in float32.
  Output(const Map& y, const Map& residual = {}, Activation activation = {}, float* moments = nullptr)
      : y(y), residual(residual), activation_(activation), moments_(moments), gathered_(y.channels) {}

  // Where to compute a run before it is given to Write.
  float* Buffer(long first, long count) const {
    static thread_local Scratch memory;
    return y.Buffer(first, count, memory);
  }

  void Write(long first, long count, float* values) {
    const Run to = y.From(first), addend = residual.From(first);
    const long size = count * y.channels;
    if (!std::holds_alternative<Identity>(activation_))
      return Activate(activation_, values, addend.data, size), Convert(values, size, to);
    const bool is_in_place = to.data == values && !addend.data;
    const auto load = [=](long at, long lanes) FUSED_INLINE {
      return addend.data ? Load(values + at, lanes) + addend.Load(at, lanes) : Load(values + at, lanes);
    };
    const auto store = [=](long at, Vector sum, long lanes)
                           FUSED_INLINE { return is_in_place ? sum : to.Store(at, sum, lanes); };
    if (moments_) return gathered_.Add(count, load, store);
    if (!is_in_place) ForEachVector(size, [=](long at, long lanes) FUSED_INLINE { store(at, load(at, lanes), lanes); });
  }

  // After the last Write.
  void Finish() const {
    if (moments_) gathered_.Store(moments_);
  }

 private:
  const Activation activation_;
  float* const moments_;
  Moments gathered_;
};

// The gradient of an output y of n pixels is the sum of what each of its readers returns, and of what comes through its
// moments: (dmean + 2 dvariance (y - mean)) / n. It is also the gradient of a residual, and sums to that of a bias.
class OutputGradient {
 public:
  const Map y;

  // moments, dmoments: [2, channels], or null; dbias: [channels], or null
  OutputGradient(const Map& y, std::vector<Map> terms, const float* moments, const float* dmoments,
                 const Map& dresidual = {}, float* dbias = nullptr)
      : y(y), terms_(terms), dresidual_(dresidual), period_(Period(y.channels)), dbias_(dbias), sums_(y.channels) {
    if (!moments) return;
    mean_ = Repeated(moments, y.channels), offset_ = Repeated(dmoments, y.channels);
    slope_ = Repeated(dmoments + y.channels, y.channels);
    for (long c = 0; c < period_; ++c) offset_[c] *= 1. / y.Pixels(), slope_[c] *= 2. / y.Pixels();
  }

  // Valid until this thread's next Read. It is in float32, unless the caller can also take bfloat16.
  // A sum goes to `to`, if that is given and will do.
  Run Read(long first, long count, bool bfloat16 = false, Run to = {}) const {
    static thread_local Scratch memory;
    if (terms_.size() == 1 && mean_.empty() && (bfloat16 || !y.bfloat16)) return terms_[0].From(first);
    if (!to.data || to.bfloat16 != bfloat16) to = {memory.Get(count * y.channels), bfloat16};
    y.bfloat16 ? Sum<true>(first, count, to) : Sum<false>(first, count, to);
    return to;
  }

  // Read, and pass the run on to the residual and the bias. A kernel takes each pixel once.
  Run Take(long first, long count, bool bfloat16 = false) {
    // Rounding for a product must not reach either of those.
    const bool may_round = bfloat16 && !dbias_ && (!dresidual_.data || dresidual_.bfloat16);
    const Run run = Read(first, count, may_round, dresidual_.From(first));
    dresidual_.Write(first, count, run);
    if (!dbias_) return run;
    sums_.AddRun(count, [&](float* sums, float*) {
      ForEachColumn(count * y.channels, period_, [=](long c, auto down) FUSED_INLINE {
        Vector sum = {};
        down([&](long at, long lanes) FUSED_INLINE { sum += run.Load(at, lanes); });
        At(sums + c) += sum;
      });
    });
    return run;
  }

  // After the last Take.
  void Finish() const {
    for (long c = 0; dbias_ && c < y.channels; ++c) dbias_[c] = sums_.First(c);
  }

  // Adds what Take will touch.
  void Announce(long first, long count, Lookahead& ahead) const {
    ahead.Add(dresidual_, first, count);
    if (!mean_.empty()) ahead.Add(y, first, count);
    for (const Map& term : terms_) ahead.Add(term, first, count);
  }

 private:
  // The terms have y's type. With so many maps, it pays to read each in order, and to test nothing in the loop.
  template <bool kBFloat16, long kTerms>  // 3 stands for any more
  void Sum(long first, long count, const Run to) const {
    const auto run_of = [=](const Map& map) { return Run(map.From(first).data, kBFloat16); };
    const Run values = run_of(y), one = run_of(terms_[0]), two = run_of(terms_[kTerms > 1]);
    const Map *const others = terms_.data() + std::min(kTerms, 2L), *const end = terms_.data() + terms_.size();
    const auto sum = [=, start = first * y.channels](long at, long lanes) FUSED_INLINE {
      Vector total = kTerms > 1 ? one.Load(at, lanes) + two.Load(at, lanes) : one.Load(at, lanes);
      for (const Map* term = others; kTerms > 2 && term < end; ++term)
        total += Run(term->data, kBFloat16).Load(start + at, lanes);
      return total;
    };
    const long size = count * y.channels, period = period_;
    if (mean_.empty())
      return ForEachVector(size, [=](long at, long lanes) FUSED_INLINE { to.Store(at, sum(at, lanes), lanes); });
    const float *mean = mean_.data(), *offset = offset_.data(), *slope = slope_.data();
    long c = 0;
    ForEachVector(size, [=, &c](long at, long lanes) FUSED_INLINE {
      to.Store(at, sum(at, lanes) + At(offset + c) + At(slope + c) * (values.Load(at, lanes) - At(mean + c)), lanes);
      c = c + kLanes == period ? 0 : c + kLanes;
    });
  }

  template <bool kBFloat16>
  void Sum(long first, long count, const Run to) const {
    if (terms_.size() == 1) return Sum<kBFloat16, 1>(first, count, to);
    terms_.size() == 2 ? Sum<kBFloat16, 2>(first, count, to) : Sum<kBFloat16, 3>(first, count, to);
  }

  const std::vector<Map> terms_;
  const Map dresidual_;
  const long period_;
  float* const dbias_;
  std::vector<float> mean_, offset_, slope_;  // each [period], or empty; the last two are dmean / n and 2 dvariance / n
  ChannelSums sums_;
};

}  // namespace fused
