// Passes over a run of pixels, [count, channels], that is in the cache. They see it as one row of vectors, so that a
// narrow map fills them as a wide one does.
#pragma once
#include <numeric>
#include <vector>

#include "bfloat16.h"

namespace fused {

// Numbers in float32 or bfloat16. They are converted in registers, and the test costs less than a pass would.
struct Run {
  float* data = nullptr;
  bool bfloat16 = false;

  Run() = default;
  Run(const float* data, bool bfloat16 = false) : data(const_cast<float*>(data)), bfloat16(bfloat16) {}

  Run From(long at) const { return {bfloat16 ? reinterpret_cast<float*>(Halves(at)) : data + at, bfloat16}; }
  FUSED_INLINE Vector Load(long at, long lanes) const {
    return bfloat16 ? LoadWidened(Halves(at), lanes) : fused::Load(data + at, lanes);
  }
  // Returns the values as they were rounded.
  FUSED_INLINE Vector Store(long at, Vector values, long lanes) const {
    if (bfloat16) return StoreNarrowed(Halves(at), values, lanes);
    return fused::Store(data + at, values, lanes), values;
  }

 private:
  uint16_t* Halves(long at) const { return reinterpret_cast<uint16_t*>(data) + at; }
};

inline void Convert(const Run from, long size, const Run to) {
  if (from.data == to.data) return;
  ForEachVector(size, [=](long at, long lanes) FUSED_INLINE { to.Store(at, from.Load(at, lanes), lanes); });
}

// to += factor * from. Both are [size].
FUSED_INLINE inline void AddScaled(const float* from, float factor, long size, float* to) {
  ForEachVector(size, [=](long at, long lanes) FUSED_INLINE {
    Store(to + at, Load(to + at, lanes) + factor * Load(from + at, lanes), lanes);
  });
}

// After so many numbers, the same channels fall into the same lanes again.
inline long Period(long channels) { return std::lcm(channels, kLanes); }

// values: [channels], or null for zeros -> [Period(channels)]
inline std::vector<float> Repeated(const float* values, long channels) {
  std::vector<float> repeated(Period(channels));
  for (size_t at = 0; values && at < repeated.size(); at += channels) std::copy_n(values, channels, &repeated[at]);
  return repeated;
}

// Takes the run as rows of one period, a few at a time, and calls visit(offset in the period, down) for each column of
// vectors. down(each) calls each(offset in the run, lanes) for those vectors, which all hold the same channels. So the
// channels' factors and sums stay in registers.
template <class Visit>
FUSED_INLINE inline void ForEachColumn(long size, long period, const Visit visit) {
  const long rows = period <= 32 ? 16 : period <= 128 ? 8 : 4;
  for (long top = 0; top < size; top += rows * period) {
    const long end = std::min(top + rows * period, size), columns = std::min(period, size - top);
    for (long column = 0; column < columns; column += kLanes) {
      visit(column, [=](auto each) FUSED_INLINE {
        long at = top + column;
        for (; at + kLanes <= end; at += period) each(at, kLanes);
        if (__builtin_expect(at < end, false)) each(at, end - at);
      });
    }
  }
}

}  // namespace fused
