// Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, arXiv 1509.09308) takes 36 products for a tile of 4 x 4 outputs,
// in place of 144. With input tiles d and filters g,
//     y = A' [(G g G') * (B' d B)] A
// and the backward pass runs the same three maps transposed. Here are the maps. They take a strip, one row of
// tiles, at a time: down the columns, the strip's rows are one long loop, and neighbouring tiles share the work.
#pragma once
#include <array>

#include "matmul.h"

namespace fused::winograd {

constexpr float kInput[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};  // B'
constexpr float kOutput[4][6] = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};  // A'
constexpr float kFilter[6][3] = {{1 / 4.f, 0, 0},
                                 {-1 / 6.f, -1 / 6.f, -1 / 6.f},
                                 {-1 / 6.f, 1 / 6.f, -1 / 6.f},
                                 {1 / 24.f, 1 / 12.f, 1 / 6.f},
                                 {1 / 24.f, -1 / 12.f, 1 / 6.f},
                                 {0, 0, 1}};  // G
constexpr long kPoints = 36;
constexpr long kEvenPoint = 7;  // (1, 1), which A' gives to all 16 outputs unchanged: the place for a bias

constexpr long kNarrowest = std::min(kLanes, 8L);  // the channels must be a multiple of this

// Two widths of vector. They are no template, in which GCC 8 would forget that they are unaligned.
struct Wide {
  static constexpr long kCount = kLanes;
  using Type = Vector;
  static Type& At(const float* address) { return fused::At(const_cast<float*>(address)); }
};
struct Narrow {
  static constexpr long kCount = kNarrowest;
  using Type = float __attribute__((vector_size(4 * kCount), aligned(4), may_alias));
  static Type& At(const float* address) { return *reinterpret_cast<Type*>(const_cast<float*>(address)); }
};

// run(the widest that divides this length)
template <class Work>
FUSED_INLINE inline void WithLanesFor(long length, Work run) {
  kNarrowest < kLanes&& length % kLanes ? run(Narrow{}) : run(Wide{});
}

inline long TilesAlong(long side) { return (side + 3) / 4; }

// store(i, (M x)[i]), where x[k] = load(k) and M is the table or its transpose.
// Fully unrolled, so that the table's zeros and ones cost nothing.
template <bool kTransposed, int kRows, int kColumns, class Load, class Store>
FUSED_INLINE inline void Apply(const float (&table)[kRows][kColumns], Load load, Store store) {
  constexpr int kOut = kTransposed ? kColumns : kRows, kIn = kTransposed ? kRows : kColumns;
  using Value = decltype(load(0));
  Value values[kIn];
#pragma GCC unroll 6
  for (int k = 0; k < kIn; ++k) values[k] = load(k);
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
    Value sum = -Value{};  // adding to -0 is no operation
#pragma GCC unroll 6
    for (int k = 0; k < kIn; ++k) {
      const float weight = kTransposed ? table[k][i] : table[i][k];
      if (weight != 0) sum += weight * values[k];
    }
    store(i, sum);
  }
}

// A block of transformed tiles: [36 points, count, channels].
struct Tiles {
  float* data;
  long channels, tile_step, point_step;

  Tiles(Scratch& memory, long count, long channels)
      : channels(channels), tile_step(Spaced(channels)), point_step(RoundUp(count * tile_step, 32) + 16) {
    data = memory.Get(kPoints * point_step);
  }
  // So many tiles, and so many channels from the first on.
  Matrix Point(long point, long count, long first, long columns) const {
    return {(*this)[point] + first, count, columns, tile_step, 1};
  }
  Target Into(long point, const float* bias = nullptr) const { return {(*this)[point], nullptr, tile_step, bias}; }
  float* operator[](long point) const { return data + point * point_step; }
};

// The rows of pixels under a strip: six of the input, with a margin of one pixel, or four of the output.
// Each is [width, channels].
template <size_t kSide>
using Rows = std::array<float*, kSide>;

// So many rows of an image from `top` on. Those that lie inside it are one run of pixels.
struct Band {
  const Map& map;
  long top, first, count;

  Band(const Map& map, long image, long top, long rows)
      : map(map),
        top(top),
        first((image * map.height + std::max(top, 0L)) * map.width),
        count((std::min(top + rows, map.height) - std::max(top, 0L)) * map.width) {}

  // run: [count, channels], or null
  template <size_t kSide>
  Rows<kSide> RowsIn(const float* run, float* outside) const {
    Rows<kSide> rows;
    for (long i = 0; i < long(kSide); ++i) {
      const long offset = (i + std::min(top, 0L)) * map.width * map.channels;
      rows[i] = run && map.Contains(top + i, 0) ? const_cast<float*>(run) + offset : outside;
    }
    return rows;
  }
};

// The strip between its two transforms: [6, 4 * tiles across + 2, channels]. Each row is given from its second pixel
// on, which is the map's first.
class HalfWay {
 public:
  HalfWay(long width, long channels) : step_(RoundUp((4 * TilesAlong(width) + 2) * channels, 32) + 16) {
    static thread_local Scratch memory;
    data_ = memory.Get(7 * step_) + step_;
  }
  float* operator[](long row) const { return data_ + row * step_; }

 private:
  long step_;
  float* data_;
};

// From pixels to the tiles from number `first` on: [kSide, width, channels] -> [36, tiles across, channels].
template <size_t kSide>
void Gather(const Rows<kSide> rows, long width, const Tiles tiles, long first) {
  constexpr bool kIsInput = kSide == 6;
  const auto transform = [](auto load, auto store) FUSED_INLINE {
    if constexpr (kIsInput)
      Apply<false>(kInput, load, store);
    else
      Apply<true>(kOutput, load, store);
  };
  const long channels = tiles.channels, margin = kIsInput * channels, across = TilesAlong(width);
  const HalfWay half(width, channels);
  WithLanesFor(width * channels, [=](auto lanes) {
    using Lanes = decltype(lanes);
    for (long at = 0; at < width * channels; at += Lanes::kCount) {
      transform([&](int k) { return Lanes::At(rows[k] + at); },
                [&](int i, auto value) { Lanes::At(half[i] + at) = value; });
    }
  });
  WithLanesFor(channels, [=](auto lanes) {
    using Lanes = decltype(lanes);
    const auto clear = [&](long from, long end) {
      for (long at = from; at < end; at += Lanes::kCount) {
        for (long i = 0; i < 6; ++i) Lanes::At(half[i] + at) = typename Lanes::Type{};
      }
    };
    clear(-margin, 0), clear(width * channels, 4 * across * channels + margin);
    for (long i = 0; i < 6; ++i) {
      for (long tile = 0; tile < across; ++tile) {
        const float* from = half[i] + 4 * tile * channels - margin;
        float* to = tiles[6 * i] + (first + tile) * tiles.tile_step;
        for (const float* end = from + channels; from < end; from += Lanes::kCount, to += Lanes::kCount) {
          transform([&](int k) { return Lanes::At(from + k * channels); },
                    [&](int j, auto value) { Lanes::At(to + j * tiles.point_step) = value; });
        }
      }
    }
  });
}

// From the tiles back to pixels: [36, tiles across, channels] -> [kSide, width, channels].
// An input's tiles overlap by two pixels, so its first two rows get those of `above` added.
template <size_t kSide>
void Spread(const Tiles tiles, long first, long width, const Rows<kSide> rows, const Rows<2> above = {}) {
  constexpr bool kIsInput = kSide == 6;
  const auto transform = [](auto load, auto store) FUSED_INLINE {
    if constexpr (kIsInput)
      Apply<true>(kInput, load, store);
    else
      Apply<false>(kOutput, load, store);
  };
  const long channels = tiles.channels, margin = kIsInput * channels, across = TilesAlong(width);
  const HalfWay half(width, channels);
  WithLanesFor(channels, [=](auto lanes) {
    using Lanes = decltype(lanes);
    for (long i = 0; i < 6; ++i) {
      for (long c = 0; c < channels; c += Lanes::kCount) {
        typename Lanes::Type shared[2] = {};  // with the next tile
        float* to = half[i] + c - margin;
        const float* from = tiles[6 * i] + first * tiles.tile_step + c;
        for (long tile = 0; tile < across; ++tile, from += tiles.tile_step, to += 4 * channels) {
          transform([&](int k) { return Lanes::At(from + k * tiles.point_step); },
                    [&](int j, auto value) {
                      if (j >= 4) return void(shared[j - 4] = value);
                      Lanes::At(to + j * channels) = kIsInput && j < 2 ? value + shared[j] : value;
                    });
        }
        if (kIsInput) Lanes::At(to) = shared[0];
      }
    }
  });
  WithLanesFor(width * channels, [=](auto lanes) {
    using Lanes = decltype(lanes);
    for (long at = 0; at < width * channels; at += Lanes::kCount) {
      transform([&](int k) { return Lanes::At(half[k] + at); },
                [&](int i, auto value) {
                  Lanes::At(rows[i] + at) = kIsInput && i < 2 ? value + Lanes::At(above[i] + at) : value;
                });
    }
  });
}

// store(i, j, (M X M')[i][j]), where X[i][j] = load(i, j) and M is G or its transpose:
// [3, 3] -> [6, 6] or the reverse, for kLanes filters at once.
template <bool kTransposed, class Load, class Store>
FUSED_INLINE inline void MapFilter(Load load, Store store) {
  constexpr int kOut = kTransposed ? 3 : 6, kIn = kTransposed ? 6 : 3;
  Vector half[kOut][kIn];
  for (int j = 0; j < kIn; ++j) {
    Apply<kTransposed>(
        kFilter, [&](int k) -> Vector { return load(k, j); }, [&](int i, Vector value) { half[i][j] = value; });
  }
  for (int i = 0; i < kOut; ++i) {
    Apply<kTransposed>(
        kFilter, [&](int k) -> Vector { return half[i][k]; }, [&](int j, Vector value) { store(i, j, value); });
  }
}

}  // namespace fused::winograd
