// Sums over all pixels for each channel, gathered a run at a time while that is in the cache.
#pragma once
#include "maps.h"

namespace fused {

// Two sums. A few runs in float32 feed each thread's totals in float64.
class ChannelSums {
 public:
  explicit ChannelSums(long channels)
      : channels_(channels), period_(Period(channels)), threads_(omp_get_max_threads()) {}

  // add(first sums, second sums) adds the terms of so many pixels. Each is [Period(channels)], and a channel's terms
  // may go to any of its places.
  template <class Add>
  void AddRun(long pixels, Add add) {
    Partial& own = threads_[omp_get_thread_num()];
    if (own.recent.empty()) own.recent.resize(2 * period_), own.totals.resize(2 * period_);
    add(&own.recent[0], &own.recent[period_]);
    if ((own.pending += pixels) < kPixelsInFloat32) return;
    for (long c = 0; c < 2 * period_; ++c) own.totals[c] += own.recent[c], own.recent[c] = 0;
    own.pending = 0;
  }

  // `which` is 0 for the first sum, and 1 for the second.
  double OfThread(long thread, long which, long channel) const {
    const Partial& own = threads_[thread];
    double total = 0;
    for (long at = which * period_ + channel; !own.totals.empty() && at < (which + 1) * period_; at += channels_)
      total += own.totals[at] + own.recent[at];
    return total;
  }
  double First(long channel) const { return Total(0, channel); }
  double Second(long channel) const { return Total(1, channel); }

 private:
  double Total(long which, long channel) const {
    double total = 0;
    for (size_t thread = 0; thread < threads_.size(); ++thread) total += OfThread(thread, which, channel);
    return total;
  }

  static constexpr long kPixelsInFloat32 = 256;

  struct alignas(64) Partial {
    std::vector<float> recent;   // [2, period]
    std::vector<double> totals;  // the same
    long pending = 0;            // the pixels in `recent`
  };

  long channels_, period_;
  std::vector<Partial> threads_;
};

// The mean and the biased variance. Each thread sums the distances from its first pixel, so that the variance does not
// cancel away in float32.
class Moments {
 public:
  explicit Moments(long channels) : channels_(channels), sums_(channels), threads_(omp_get_max_threads()) {}

  // Of a run of so many pixels. load(offset, lanes) computes a vector of it, and store(offset, vector, lanes) returns
  // what became of that.
  template <class Load, class Store>
  void Add(long count, const Load load, const Store store) {
    Origin& own = threads_[omp_get_thread_num()];
    if (!own.pixels) {
      own.values.resize(RoundUp(channels_, kLanes));
      ForEachVector(channels_, [&](long at, long lanes) { At(&own.values[at]) = load(at, lanes); });
      own.values = Repeated(own.values.data(), channels_);
    }
    own.pixels += count;
    sums_.AddRun(count, [&, origins = own.values.data()](float* sums, float* squares) {
      ForEachColumn(count * channels_, own.values.size(), [=](long c, auto down) FUSED_INLINE {
        const Vector origin = At(origins + c);
        Vector sum = {}, square = {};
        down([&](long at, long lanes) FUSED_INLINE {
          const Vector distance =
              store(at, load(at, lanes), lanes) - (lanes == kLanes ? origin : fused::Load(origins + c, lanes));
          sum += distance, square += distance * distance;
        });
        At(sums + c) += sum, At(squares + c) += square;
      });
    });
  }

  void Add(long count, const Run x) {
    Add(
        count, [=](long at, long lanes) FUSED_INLINE { return x.Load(at, lanes); },
        [](long, Vector values, long) { return values; });
  }

  // moments: [2, channels], the means and then the variances
  void Store(float* moments) const {
    for (long c = 0; c < channels_; ++c) {
      double pixels = 0, sum = 0, squares = 0;
      for (size_t thread = 0; thread < threads_.size(); ++thread) {
        const Origin& own = threads_[thread];
        if (!own.pixels) continue;
        const double shift = double(own.values[c]) - FirstOrigin(c), own_sum = sums_.OfThread(thread, 0, c);
        pixels += own.pixels, sum += own_sum + own.pixels * shift;
        squares += sums_.OfThread(thread, 1, c) + shift * (2 * own_sum + own.pixels * shift);
      }
      moments[c] = FirstOrigin(c) + sum / pixels;
      moments[channels_ + c] = std::max(squares / pixels - sum * sum / (pixels * pixels), 0.);
    }
  }

 private:
  struct alignas(64) Origin {
    std::vector<float> values;  // [period]
    long pixels = 0;            // that the thread has added
  };

  float FirstOrigin(long channel) const { return threads_[0].values[channel]; }

  long channels_;
  ChannelSums sums_;
  std::vector<Origin> threads_;
};

}  // namespace fused
