// How a kernel writes its output and reads that output's gradient, a run of pixels at a time: [count, channels].
// Whatever else needs the whole map is done here, while the run is in the cache. gradient_flow.py sets this up.
#pragma once
#include "activations.h"
#include "channel_sums.h"

namespace fused {

// y = activation(what the kernel computes + residual), and perhaps y's moments, for a BatchNorm that follows.
class Output {
 public:
  const Map y, residual;

  // moments: [2, channels], or null. There is an activation only in graphs that have no backward pass.
  Output(const Map& y, const Map& residual = {}, Activation activation = {}, float* moments = nullptr)
      : y(y), residual(residual), activation_(activation), moments_(moments), gathered_(y.channels) {}

  // The kernel adds this itself. Null if there is none.
  const float* Residual(long first, long count) const {
    static thread_local Scratch memory;
    return residual.Read(first, count, memory);
  }

  // Where to compute a run before it is given to Write.
  float* Buffer(long first, long count) const { return y.Buffer(first, count, Memory()); }

  void Write(long first, long count, float* values) {
    if (!std::holds_alternative<Identity>(activation_)) Activate(activation_, values, count * y.channels);
    y.Write(first, count, values);
    if (moments_) gathered_.Add(y.Read(first, count, Memory()), count);  // as they were rounded
  }

  // After the last Write.
  void Finish() const {
    if (moments_) gathered_.Store(moments_);
  }

 private:
  static Scratch& Memory() {
    static thread_local Scratch memory;
    return memory;
  }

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
      : y(y), terms_(terms), dresidual_(dresidual), mean_(moments), dbias_(dbias), sums_(y.channels) {
    if (!moments) return;
    factors_.assign(dmoments, dmoments + 2 * y.channels);
    for (long c = 0; c < 2 * y.channels; ++c) factors_[c] *= (c < y.channels ? 1. : 2.) / y.Pixels();
  }

  // Valid until this thread's next Read. A sum goes to `to`, if that is given.
  const float* Read(long first, long count, float* to = nullptr) const {
    static thread_local Scratch memory[4];
    const long channels = y.channels;
    const float* sum = terms_[0].Read(first, count, memory[0]);
    if (terms_.size() == 1 && !mean_) return sum;
    if (!to) to = memory[1].Get(count * channels);
    // The last term is added along with the moments' part, which saves a loop over the run.
    const size_t alone = terms_.size() - (mean_ && terms_.size() > 1);
    for (size_t term = 1; term < alone; ++term, sum = to) {
      const float* more = terms_[term].Read(first, count, memory[2]);
      ForEachOf(1, count * channels, [=](long at, long) { to[at] = sum[at] + more[at]; });
    }
    if (!mean_) return to;
    const float* more = alone < terms_.size() ? terms_[alone].Read(first, count, memory[2]) : nullptr;
    const float *values = y.Read(first, count, memory[3]), *mean = mean_, *offset = &factors_[0],
                *slope = offset + channels;
    const auto total = [=](long at, long c) { return sum[at] + offset[c] + slope[c] * (values[at] - mean[c]); };
    more ? ForEachOf(count, channels, [=](long at, long c) { to[at] = total(at, c) + more[at]; })
         : ForEachOf(count, channels, [=](long at, long c) { to[at] = total(at, c); });
    return to;
  }

  // Read, and pass the run on to the residual and the bias. A kernel takes each pixel once.
  const float* Take(long first, long count) {
    const float* run = Read(first, count, dresidual_.bfloat16 ? nullptr : dresidual_.Pixel(first));
    dresidual_.Write(first, count, run);
    if (dbias_)
      sums_.AddRun(count, [&](float* sum, float*) {
        ForEachOf(count, y.channels, [=](long at, long c) { sum[c] += run[at]; });
      });
    return run;
  }

  // After the last Take.
  void Finish() const {
    for (long c = 0; dbias_ && c < y.channels; ++c) dbias_[c] = sums_.First(c);
  }

  // Those that Take touches, for prefetching.
  std::vector<Map> Maps() const {
    std::vector<Map> maps = terms_;
    if (mean_) maps.push_back(y);
    if (dresidual_.data) maps.push_back(dresidual_);
    return maps;
  }

 private:
  const std::vector<Map> terms_;
  const Map dresidual_;
  const float* const mean_;
  float* const dbias_;
  std::vector<float> factors_;  // [2, channels]: dmean / n, and 2 dvariance / n
  ChannelSums sums_;
};

}  // namespace fused
