// Memory that is needed next. It is fetched a few lines at a time during the arithmetic, while the bus is idle.
#pragma once
#include "maps.h"

namespace fused {

class Lookahead {
 public:
  Lookahead() = default;
  // All of it should have come after so many multiply-adds of single numbers.
  explicit Lookahead(long products) : pace_of_a_byte_(float(kLanes * kUnit) / kLine / products) {}

  // What is added last comes first. Fetching past an array's end does no harm.
  Lookahead& Add(const void* start, long bytes) {
    if (!start || bytes <= 0 || count_ == kMost) return *this;
    ranges_[count_++] = {static_cast<const char*>(start), static_cast<const char*>(start) + bytes};
    pace_ += long(bytes * pace_of_a_byte_) + 1;
    return *this;
  }
  Lookahead& Add(const Map& map, long first, long pixels) { return Add(map.From(first).data, map.Bytes(pixels)); }

  // Before so many multiply-adds of vectors.
  FUSED_INLINE void Step(long products) {
    if (!count_) return;
    Range& range = ranges_[count_ - 1];
    const char *next = range.next, *const end = next + (pace_ * products + kUnit - 1) / kUnit * kLine;
    for (; next < end; next += kLine) __builtin_prefetch(next, 0, 2);
    range.next = next;
    if (next >= range.end) --count_;
  }

 private:
  static constexpr long kLine = 64, kMost = 8, kUnit = 1 << 16;

  struct Range {
    const char *next, *end;
  };

  Range ranges_[kMost];
  long count_ = 0, pace_ = 0;  // in lines for kUnit multiply-adds of vectors
  float pace_of_a_byte_ = 0;
};

}  // namespace fused
