// Feature maps with the channels last, and the division of work among threads.
#pragma once
#include <omp.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "pages.h"
#include "runs.h"

namespace fused {

// A view of [images, height, width, channels]. Tokens are a map one pixel high, and a vector is one pixel.
struct Map {
  float* data;  // null where a gradient is not wanted, or an input is absent
  long images, height, width, channels;
  bool bfloat16 = false;  // then Pixel and Clear do not apply
  long Pixels() const { return images * height * width; }
  long Size() const { return Pixels() * channels; }
  float* Pixel(long image, long y, long x) const { return data + ((image * height + y) * width + x) * channels; }
  float* Pixel(long number) const { return data ? data + number * channels : nullptr; }
  bool Contains(long y, long x) const { return y >= 0 && y < height && x >= 0 && x < width; }
  void Clear(long first_image, long end_image) const {
    std::fill(Pixel(first_image, 0, 0), Pixel(end_image, 0, 0), 0.f);
  }

  long Bytes(long pixels) const { return pixels * channels * (bfloat16 ? 2 : 4); }
  Run From(long pixel) const { return data ? Run(data, bfloat16).From(pixel * channels) : Run(); }

  // Where to compute a run of pixels in float32, [count, channels], before it is given to Write.
  float* Buffer(long first, long count, Scratch& memory) const {
    return data && !bfloat16 ? Pixel(first) : memory.Get(count * channels);
  }
  void Write(long first, long count, const Run from) const {
    if (data) Convert(from, count * channels, From(first));
  }
};

struct Window {
  long height, width, stride, pad, dilation;
};

inline long Threads(long items) {
  return omp_in_parallel() ? 1 : std::max(1L, std::min<long>(omp_get_max_threads(), items));
}

// Calls work(part, first, end) on fixed chunks of the items, so that sums come out the same in every run.
inline void ParallelFor(long items, const std::function<void(long, long, long)>& work) {
  const long parts = Threads(items);
  if (parts == 1) return work(0, 0, items);
#pragma omp parallel for num_threads(parts) schedule(static)
  for (long part = 0; part < parts; ++part) work(part, items * part / parts, items * (part + 1) / parts);
}

// Adds all parts onto the first. parts: [count, size]
inline void SumParts(float* parts, long count, long size) {
  if (count == 1) return;
  ParallelFor(size, [&](long, long first, long end) {
    for (long part = 1; part < count; ++part) {
      for (long i = first; i < end; ++i) parts[i] += parts[part * size + i];
    }
  });
}

// visit(offset, channel) for every element of so many pixels.
template <class Visit>
void ForEachOf(long pixels, long channels, const Visit visit) {
  for (long at = 0; at < pixels * channels; at += channels) {
#pragma omp simd
    for (long c = 0; c < channels; ++c) visit(at + c, c);
  }
}

// visit(first pixel, count) for runs that cover the map and fit the cache, on all threads.
template <class Visit>
void ForEachRun(const Map& map, Visit visit) {
  const long run = std::clamp(4096 / map.channels, 4L, 256L);
  ParallelFor(map.Pixels(), [&](long, long first, long end) {
    for (long at = first; at < end; at += run) visit(at, std::min(run, end - at));
  });
}

}  // namespace fused
