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

inline long TilesAlong(long side) { return (side + 3) / 4; }

// store(i, (M x)[i]), where x[k] = load(k) and M is the table or its transpose.
// Fully unrolled, so that the table's zeros and ones cost nothing.
template <bool kTransposed, int kRows, int kColumns, class Load, class Store>
__attribute__((always_inline)) inline void Apply(const float (&table)[kRows][kColumns], Load load, Store store) {
  constexpr int kOut = kTransposed ? kColumns : kRows, kIn = kTransposed ? kRows : kColumns;
  Vector values[kIn];
#pragma GCC unroll 6
  for (int k = 0; k < kIn; ++k) values[k] = load(k);
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
    Vector sum = -Vector{};  // adding to -0 is no operation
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
      : channels(channels), tile_step(Spaced(channels)), point_step(count * tile_step + 16) {
    data = memory.Get(kPoints * point_step);
  }
  Matrix Point(long point, long count) const { return {data + point * point_step, count, channels, tile_step, 1}; }
  Target Into(long point, const float* bias = nullptr) const {
    return {data + point * point_step, nullptr, tile_step, bias};
  }
  Lookahead Ahead(long point) const { return {data + point * point_step, point_step}; }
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

// The strip between its two transforms: [6, 4 * tiles across + 2, channels].
class HalfWay {
 public:
  HalfWay(long width, long channels) : step_((4 * TilesAlong(width) + 2) * channels + 16) {
    static thread_local Scratch memory;
    data_ = memory.Get(6 * step_);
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
  const auto transform = [](auto load, auto store) __attribute__((always_inline)) {
    if constexpr (kIsInput)
      Apply<false>(kInput, load, store);
    else
      Apply<true>(kOutput, load, store);
  };
  const long channels = tiles.channels, margin = kIsInput * channels, across = TilesAlong(width);
  const HalfWay half(width, channels);
  for (long at = 0; at < width * channels; at += kLanes) {
    transform([&](int k) -> Vector { return At(rows[k] + at); },
              [&](int i, Vector value) { At(half[i] + margin + at) = value; });
  }
  for (long i = 0; i < 6; ++i) {
    for (long at = 0; at < margin; at += kLanes) At(half[i] + at) = Vector{};
    for (long at = margin + width * channels; at < 2 * margin + 4 * across * channels; at += kLanes)
      At(half[i] + at) = Vector{};
    for (long tile = 0; tile < across; ++tile) {
      const float* from = half[i] + 4 * tile * channels;
      float* to = tiles.data + (first + tile) * tiles.tile_step + 6 * i * tiles.point_step;
      for (const float* end = from + channels; from < end; from += kLanes, to += kLanes) {
        transform([&](int k) -> Vector { return At(from + k * channels); },
                  [&](int j, Vector value) { At(to + j * tiles.point_step) = value; });
      }
    }
  }
}

// From the tiles back to pixels, plus the addends: [36, tiles across, channels] -> [kSide, width, channels].
template <size_t kSide>
void Spread(const Tiles tiles, long first, long width, const Rows<kSide> addends, const Rows<kSide> rows) {
  constexpr bool kIsInput = kSide == 6;
  const auto transform = [](auto load, auto store) __attribute__((always_inline)) {
    if constexpr (kIsInput)
      Apply<true>(kInput, load, store);
    else
      Apply<false>(kOutput, load, store);
  };
  const long channels = tiles.channels, margin = kIsInput * channels;
  const HalfWay half(width, channels);
  for (long i = 0; i < 6; ++i) {
    for (long at = 0; at < 2 * margin; at += kLanes) At(half[i] + at) = Vector{};
    for (long tile = 0; tile < TilesAlong(width); ++tile) {
      float* to = half[i] + 4 * tile * channels;
      const float* from = tiles.data + (first + tile) * tiles.tile_step + 6 * i * tiles.point_step;
      for (const float* end = from + channels; from < end; from += kLanes, to += kLanes) {
        // An input tile shares two columns with the one before.
        transform([&](int k) -> Vector { return At(from + k * tiles.point_step); },
                  [&](int j, Vector value) {
                    At(to + j * channels) = kIsInput && j < 2 ? value + At(to + j * channels) : value;
                  });
      }
    }
  }
  for (long at = 0; at < width * channels; at += kLanes) {
    transform([&](int k) -> Vector { return At(half[k] + margin + at); },
              [&](int i, Vector value) { At(rows[i] + at) = value + At(addends[i] + at); });
  }
}

// store(i, j, (M X M')[i][j]), where X[i][j] = load(i, j) and M is G or its transpose:
// [3, 3] -> [6, 6] or the reverse, for kLanes filters at once.
template <bool kTransposed, class Load, class Store>
__attribute__((always_inline)) inline void MapFilter(Load load, Store store) {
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
