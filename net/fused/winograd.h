// 3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, arXiv 1509.09308): 36 products for each
// tile of 4 x 4 outputs, in place of 144. With input tiles d and filters g,
//     y = A' [(G g G') * (B' d B)] A
// and the backward pass runs the same three maps transposed.
#pragma once
#include "maps.h"
#include "matmul.h"

namespace fused {
namespace winograd {

constexpr float kInput[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};  // B'
constexpr float kOutput[4][6] = {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};  // A'
constexpr float kFilter[6][3] = {{1 / 4.f, 0, 0},
                                 {-1 / 6.f, -1 / 6.f, -1 / 6.f},
                                 {-1 / 6.f, 1 / 6.f, -1 / 6.f},
                                 {1 / 24.f, 1 / 12.f, 1 / 6.f},
                                 {1 / 24.f, -1 / 12.f, 1 / 6.f},
                                 {0, 0, 1}};  // G
constexpr long kPoints = 36;

// store(i, j, (M X M')[i][j]), where X[i][j] = load(i, j) and M is the table or its transpose.
// Fully unrolled, so that the table's zeros and ones cost nothing.
template <bool kTransposed, int kRows, int kColumns, class Load, class Store>
__attribute__((always_inline)) inline void Sandwich(const float (&table)[kRows][kColumns], Load load, Store store) {
  constexpr int kOut = kTransposed ? kColumns : kRows, kIn = kTransposed ? kRows : kColumns;
  const auto combine = [&](int i, const Vector* values) __attribute__((always_inline)) {
    Vector sum = -Vector{};  // adding to -0 is no operation
#pragma GCC unroll 6
    for (int k = 0; k < kIn; ++k) {
      const float weight = kTransposed ? table[k][i] : table[i][k];
      if (weight != 0) sum += weight * values[k];
    }
    return sum;
  };
  Vector half[kOut][kIn], column[kIn];
#pragma GCC unroll 6
  for (int j = 0; j < kIn; ++j) {
#pragma GCC unroll 6
    for (int k = 0; k < kIn; ++k) column[k] = load(k, j);
#pragma GCC unroll 6
    for (int i = 0; i < kOut; ++i) half[i][j] = combine(i, column);
  }
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
#pragma GCC unroll 6
    for (int j = 0; j < kOut; ++j) store(i, j, combine(j, half[i]));
  }
}

// 36 matrices, one for each point of a tile. The odd gap keeps them out of each other's cache sets.
struct Planes {
  float* data;
  long rows, columns;
  long Step() const { return Panels::Size(rows, columns) + 16; }
  long Size() const { return kPoints * Step(); }
  float* operator[](long point) const { return data + point * Step(); }
};

inline Planes Allocate(Scratch& scratch, long rows, long columns, long copies = 1) {
  Planes planes{nullptr, rows, columns};
  planes.data = scratch.Get(copies * planes.Size());
  return planes;
}

class Convolution {
 public:
  // Below some hundred tiles, transforming the filters costs more than it saves.
  static bool Suits(const Map& x, const Map& y, const Window& window) {
    return window.height == 3 && window.width == 3 && window.stride == 1 && window.pad == 1 && x.height >= 3 && x.width >= 3 &&
           x.channels % kLanes == 0 && y.channels % kLanes == 0 && x.images * TilesAlong(x.height) * TilesAlong(x.width) >= 96;
  }

  Convolution(const Map& x, const Map& y, const float* filters)
      : x_(x), y_(y), filters_(filters), across_(TilesAlong(x.width)), per_image_(TilesAlong(x.height) * across_),
        block_(kTileRows * (x.channels + y.channels <= 64 ? 4 : x.channels + y.channels <= 128 ? 8 : 16)) {}

  void Forward(const Map& residual) const {
    const Planes weights = TransformFilters(/*backward=*/false);
    InShares(x_.images * per_image_, [&](long, long first, long end) {
      const Planes in = Allocate(Memory().in, block_, x_.channels), out = Allocate(Memory().out, block_, y_.channels);
      for (long at = first; at < end; at += block_) {
        const long count = std::min(block_, end - at);
        Gather<false>(kInput, x_, 1, at, count, in);
        for (long p = 0; p < kPoints; ++p) {
          Multiply(RowMajor(in[p], count, in.columns), {weights[p], in.columns, out.columns}, nullptr, out[p]);
        }
        Spread<false>(kOutput, out, 0, at, count, residual.data, y_);
      }
    });
  }

  // Here `y` holds the output's gradient.
  void Backward(const Map& dx, float* dfilters) const {
    const Planes weights = dx.data ? TransformFilters(/*backward=*/true) : Planes{};
    const long parts = Threads(x_.images);
    const Planes sums = Allocate(Memory().sums, x_.channels, y_.channels, parts);
    InShares(x_.images, [&](long part, long first, long end) {
      const Planes in = Allocate(Memory().in, block_, x_.channels), out = Allocate(Memory().out, block_, y_.channels);
      float* packed = Memory().packed.Get(out.Step());
      if (dx.data) dx.Clear(first, end);
      for (long at = first * per_image_; at < end * per_image_; at += block_) {
        const long count = std::min(block_, end * per_image_ - at);
        Gather<true>(kOutput, y_, 0, at, count, out);
        if (dfilters) Gather<false>(kInput, x_, 1, at, count, in);
        for (long p = 0; p < kPoints; ++p) {
          const Matrix dy = RowMajor(out[p], count, out.columns), tiles = RowMajor(in[p], count, in.columns);
          float* sum = sums[p] + part * sums.Size();
          if (dfilters) Multiply(tiles.Transposed(), Pack(dy, packed), at == first * per_image_ ? nullptr : sum, sum);
          if (dx.data) Multiply(dy, {weights[p], out.columns, in.columns}, nullptr, in[p]);
        }
        if (dx.data) Spread<true>(kInput, in, 1, at, count, dx.data, dx);
      }
    });
    if (!dfilters) return;
    SumParts(sums.data, parts, sums.Size());
    UntransformFilters(sums, dfilters);
  }

 private:
  struct Buffers {
    Scratch in, out, packed, weights, sums;
  };

  static Buffers& Memory() {
    static thread_local Buffers buffers;
    return buffers;
  }

  static long TilesAlong(long side) { return (side + 3) / 4; }

  // Where each pixel of a tile lies in the map, or -1 outside it. A margin of 1 makes the tile 6 x 6.
  void Locate(const Map& map, long tile, long margin, long (&offsets)[6][6]) const {
    const long image = tile / per_image_, top = tile % per_image_ / across_ * 4 - margin, left = tile % across_ * 4 - margin;
    for (long i = 0; i < 6; ++i) {
      for (long j = 0; j < 6; ++j) {
        offsets[i][j] = map.Holds(top + i, left + j) ? map.Pixel(image, top + i, left + j) - map.data : -1;
      }
    }
  }

  template <bool kTransposed, class Table>
  __attribute__((always_inline)) void Gather(const Table& table, const Map& map, long margin, long first, long count, const Planes& planes) const {
    long offsets[6][6];
    const long step = planes.Step();
    for (long tile = 0; tile < count; ++tile) {
      Locate(map, first + tile, margin, offsets);
      for (long c = 0; c < map.channels; c += kLanes) {
        const float* from = map.data + c;
        float* to = planes.data + tile * map.channels + c;
        Sandwich<kTransposed>(
            table, [&](int i, int j) -> Vector { return offsets[i][j] < 0 ? Vector{} : At(from + offsets[i][j]); },
            [&](int i, int j, Vector value) { At(to + (6 * i + j) * step) = value; });
      }
    }
  }

  template <bool kTransposed, class Table>
  __attribute__((always_inline)) void Spread(const Table& table, const Planes& planes, long margin, long first, long count, const float* addend, const Map& map) const {
    long offsets[6][6];
    const long step = planes.Step();
    for (long tile = 0; tile < count; ++tile) {
      Locate(map, first + tile, margin, offsets);
      for (long c = 0; c < map.channels; c += kLanes) {
        const float* from = planes.data + tile * map.channels + c;
        float* to = map.data + c;
        Sandwich<kTransposed>(
            table, [&](int i, int j) -> Vector { return At(from + (6 * i + j) * step); },
            [&](int i, int j, Vector value) {
              if (offsets[i][j] >= 0) At(to + offsets[i][j]) = addend ? value + At(addend + c + offsets[i][j]) : value;
            });
      }
    }
  }

  // Each plane as Panels: input by output channels or, for the backward pass, the reverse.
  Planes TransformFilters(bool backward) const {
    const long rows = backward ? y_.channels : x_.channels, columns = backward ? x_.channels : y_.channels;
    const long row_step = 9 * (backward ? x_.channels : 1), column_step = 9 * (backward ? 1 : x_.channels);
    const Planes planes = Allocate(Memory().weights, rows, columns);
    const long step = planes.Step();
    InShares(RoundUp(columns, kTileColumns) / kTileColumns, [&](long, long first, long end) {
      for (long panel = first * kTileColumns; panel < end * kTileColumns; panel += kTileColumns) {
        for (long row = 0; row < rows; ++row) {
          for (long column = panel; column < panel + kTileColumns; column += kLanes) {
            float taps[9][kLanes] = {};
            for (long lane = 0; column < columns && lane < kLanes; ++lane) {
              for (long tap = 0; tap < 9; ++tap) taps[tap][lane] = filters_[row * row_step + (column + lane) * column_step + tap];
            }
            float* to = Panels{planes.data, rows, columns}.Row(row, panel) + column - panel;
            Sandwich<false>(
                kFilter, [&](int i, int j) -> Vector { return At(taps[3 * i + j]); },
                [&](int i, int j, Vector value) { At(to + (6 * i + j) * step) = value; });
          }
        }
      }
    });
    return planes;
  }

  void UntransformFilters(const Planes& sums, float* dfilters) const {
    const long step = sums.Step();
    InShares(x_.channels, [&](long, long first, long end) {
      for (long in = first; in < end; ++in) {
        for (long out = 0; out < y_.channels; out += kLanes) {
          const float* from = sums.data + in * y_.channels + out;
          Sandwich<true>(
              kFilter, [&](int i, int j) -> Vector { return At(from + (6 * i + j) * step); },
              [&](int i, int j, Vector value) {
                for (long lane = 0; lane < kLanes; ++lane) dfilters[((out + lane) * x_.channels + in) * 9 + 3 * i + j] = value[lane];
              });
        }
      }
    });
  }

  const Map x_, y_;
  const float* filters_;
  const long across_, per_image_, block_;  // in tiles
};

}  // namespace winograd
}  // namespace fused
