// y = (x - mean) / sqrt(variance + eps) * gamma + beta, with the statistics of each pixel's own channels.
#pragma once
#include <cmath>

#include "channel_sums.h"

namespace fused {

struct LayerNorm {
  Map x;
  const float *gamma, *beta;  // [channels]
  float eps;

  void Forward(const Map& y) const {
    ParallelFor(x.Pixels(), [&](long, long first, long end) {
      for (long pixel = first; pixel < end; ++pixel) {
        float* to = y.Pixel(pixel);
        Standardise(pixel, to);
        ForEachOf(1, x.channels,
                  [to, gamma = gamma, beta = beta](long, long c) { to[c] = to[c] * gamma[c] + beta[c]; });
      }
    });
  }

  void Backward(const Map& dy, const Map& dx, float* dgamma, float* dbeta) const {
    const long channels = x.channels;
    const auto back = [&, gamma = gamma](long first, long pixels, float* plain, float* weighted) {
      std::vector<float> spare(dx.data ? 0 : channels);
      for (long pixel = first; pixel < first + pixels; ++pixel) {
        float *standard = dx.data ? dx.Pixel(pixel) : spare.data(), offset = 0, slope = 0;
        const float *gradient = dy.Pixel(pixel), inverse_std = Standardise(pixel, standard),
                    inverse_count = 1.f / channels;
#pragma omp simd reduction(+ : offset, slope)
        for (long c = 0; c < channels; ++c) {
          plain[c] += gradient[c], weighted[c] += gradient[c] * standard[c];
          offset += gradient[c] * gamma[c], slope += gradient[c] * gamma[c] * standard[c];
        }
        ForEachOf(1, channels, [=](long, long c) {
          standard[c] = inverse_std * (gradient[c] * gamma[c] - inverse_count * (offset + slope * standard[c]));
        });
      }
    };
    ChannelSums sums(channels);
    ForEachRun(x, [&](long first, long count) {
      sums.AddRun(count, [&](float* plain, float* weighted) { back(first, count, plain, weighted); });
    });
    for (long c = 0; c < channels; ++c) {
      if (dbeta) dbeta[c] = sums.First(c);
      if (dgamma) dgamma[c] = sums.Second(c);
    }
  }

  // to: [channels]. Returns the inverse of the deviation.
  float Standardise(long pixel, float* to) const {
    const float* from = x.Pixel(pixel);
    const long channels = x.channels;
    float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (long c = 0; c < channels; ++c) sum += from[c];
    const float mean = sum / channels;
#pragma omp simd reduction(+ : squares)
    for (long c = 0; c < channels; ++c) squares += (from[c] - mean) * (from[c] - mean);
    const float inverse_std = 1 / std::sqrt(squares / channels + eps);
    ForEachOf(1, channels, [=](long, long c) { to[c] = (from[c] - mean) * inverse_std; });
    return inverse_std;
  }
};

}  // namespace fused
