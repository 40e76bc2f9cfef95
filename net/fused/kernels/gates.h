// Elementwise products: with a soft mask, and with a factor for each channel.
#pragma once
#include "output.h"

namespace fused {

// y = (1 + sigmoid(mask)) * trunk, all [images, height, width, channels]
inline void Gate(const Map& mask, const Map& trunk, Output& output) {
  ForEachRun(mask, [&](long first, long count) {
    const Run m = mask.From(first), t = trunk.From(first);
    float* y = output.Buffer(first, count);
    ForEachVector(count * mask.channels, [=](long at, long lanes) FUSED_INLINE {
      Store(y + at, (1 + Sigmoid(m.Load(at, lanes))) * t.Load(at, lanes), lanes);
    });
    output.Write(first, count, y);
  });
}

inline void GateBackward(const Map& mask, const Map& trunk, OutputGradient& gradient, const Map& dmask,
                         const Map& dtrunk) {
  ForEachRun(mask, [&](long first, long count) {
    const Run m = mask.From(first), t = trunk.From(first), dm = dmask.From(first), dt = dtrunk.From(first);
    const Run dy = gradient.Take(first, count);
    ForEachVector(count * mask.channels, [=](long at, long lanes) FUSED_INLINE {
      const Vector soft = Sigmoid(m.Load(at, lanes)), dproduct = dy.Load(at, lanes);
      if (dm.data) dm.Store(at, dproduct * t.Load(at, lanes) * soft * (1 - soft), lanes);
      if (dt.data) dt.Store(at, dproduct * (1 + soft), lanes);
    });
  });
}

// y = x * factors + residual, where there is one. factors: [1 or images, 1, 1, channels]
inline void Scale(const Map& x, const Map& factors, const Map& residual, const Map& y) {
  const long area = x.height * x.width;
  ParallelFor(x.images, [&](long, long first, long end) {
    for (long image = first; image < end; ++image) {
      const float *from = x.Pixel(image * area), *by = factors.Pixel(image % factors.Pixels());
      const float* plus = residual.Pixel(image * area);
      float* to = y.Pixel(image * area);
      plus ? ForEachOf(area, x.channels, [=](long at, long c) { to[at] = from[at] * by[c] + plus[at]; })
           : ForEachOf(area, x.channels, [=](long at, long c) { to[at] = from[at] * by[c]; });
    }
  });
}

inline void ScaleBackward(const Map& x, const Map& factors, const Map& dy, const Map& dx, float* dfactors) {
  const long area = x.height * x.width;
  std::vector<float> sums(x.images * x.channels);
  ParallelFor(x.images, [&](long, long first, long end) {
    for (long image = first; image < end; ++image) {
      const float *from = x.Pixel(image * area), *by = factors.Pixel(image % factors.Pixels());
      const float* gradient = dy.Pixel(image * area);
      float *to = dx.Pixel(image * area), *sum = &sums[image * x.channels];
      to ? ForEachOf(area, x.channels,
                     [=](long at, long c) { sum[c] += gradient[at] * from[at], to[at] = gradient[at] * by[c]; })
         : ForEachOf(area, x.channels, [=](long at, long c) { sum[c] += gradient[at] * from[at]; });
    }
  });
  if (!dfactors) return;
  SumParts(sums.data(), x.images / factors.Pixels(), x.channels);
  std::copy_n(sums.data(), factors.Size(), dfactors);
}

}  // namespace fused
