// Sums over all pixels for each channel, gathered a run at a time while that is in the cache.
#pragma once
#include "maps.h"

namespace fused {

// Two sums. A few runs in float32 feed each thread's totals in float64.
class ChannelSums {
 public:
  explicit ChannelSums(long channels) : channels_(channels), threads_(omp_get_max_threads()) {}

  // add(first sums, second sums) adds the terms of so many pixels. Each is [channels].
  template <class Add>
  void AddRun(long pixels, Add add) {
    Partial& own = threads_[omp_get_thread_num()];
    own.recent.resize(2 * channels_), own.totals.resize(2 * channels_);
    add(&own.recent[0], &own.recent[channels_]);
    if ((own.pending += pixels) < kPixelsInFloat32) return;
    for (long c = 0; c < 2 * channels_; ++c) own.totals[c] += own.recent[c], own.recent[c] = 0;
    own.pending = 0;
  }

  // The channels of the second sum are numbered after those of the first.
  double OfThread(long thread, long channel) const {
    const Partial& own = threads_[thread];
    return own.totals.empty() ? 0 : own.totals[channel] + own.recent[channel];
  }
  double First(long channel) const {
    double total = 0;
    for (size_t thread = 0; thread < threads_.size(); ++thread) total += OfThread(thread, channel);
    return total;
  }
  double Second(long channel) const { return First(channels_ + channel); }

 private:
  static constexpr long kPixelsInFloat32 = 64;

  struct alignas(64) Partial {
    std::vector<float> recent;   // [2, channels]
    std::vector<double> totals;  // the same
    long pending = 0;            // the pixels in `recent`
  };

  long channels_;
  std::vector<Partial> threads_;
};

// The mean and the biased variance. Each thread sums the distances from its first pixel, so that the variance does not
// cancel away in float32.
class Moments {
 public:
  explicit Moments(long channels) : channels_(channels), sums_(channels), threads_(omp_get_max_threads()) {}

  // x: [count, channels]
  void Add(const float* x, long count) {
    Origin& own = threads_[omp_get_thread_num()];
    if (!own.pixels) own.values.assign(x, x + channels_);
    own.pixels += count;
    sums_.AddRun(count, [&, origin = own.values.data(), step = channels_](float* sum, float* squares) {
      for (; count >= 4; count -= 4, x += 4 * step) {  // or each addition would wait for the one before
        ForEachOf(1, step, [=, x = x](long, long c) {
          const float d0 = x[c] - origin[c], d1 = x[step + c] - origin[c];
          const float d2 = x[2 * step + c] - origin[c], d3 = x[3 * step + c] - origin[c];
          sum[c] += (d0 + d1) + (d2 + d3), squares[c] += (d0 * d0 + d1 * d1) + (d2 * d2 + d3 * d3);
        });
      }
      ForEachOf(count, step, [=, x = x](long at, long c) {
        sum[c] += x[at] - origin[c], squares[c] += (x[at] - origin[c]) * (x[at] - origin[c]);
      });
    });
  }

  // moments: [2, channels], the means and then the variances
  void Store(float* moments) const {
    for (long c = 0; c < channels_; ++c) {
      double pixels = 0, sum = 0, squares = 0;
      for (size_t thread = 0; thread < threads_.size(); ++thread) {
        const Origin& own = threads_[thread];
        if (!own.pixels) continue;
        const double shift = double(own.values[c]) - FirstOrigin(c), own_sum = sums_.OfThread(thread, c);
        pixels += own.pixels, sum += own_sum + own.pixels * shift;
        squares += sums_.OfThread(thread, channels_ + c) + shift * (2 * own_sum + own.pixels * shift);
      }
      moments[c] = FirstOrigin(c) + sum / pixels;
      moments[channels_ + c] = std::max(squares / pixels - sum * sum / (pixels * pixels), 0.);
    }
  }

 private:
  struct alignas(64) Origin {
    std::vector<float> values;  // [channels]
    long pixels = 0;            // that the thread has added
  };

  float FirstOrigin(long channel) const { return threads_[0].values[channel]; }

  long channels_;
  ChannelSums sums_;
  std::vector<Origin> threads_;
};

}  // namespace fused
