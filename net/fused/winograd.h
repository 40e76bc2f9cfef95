// 3 x 3 convolutions as 36 matrix products on the tiles of tiles.h, perhaps with the 2 x 2 max-pool that follows.
//   x: [images, height, width, in]      filters: [out, in, 3, 3], transformed to [36, in, out]
//   y: [images, height, width, out], or half as high and wide if pooled
//   winners: [images, tiles down, tiles across, out]
// It stays in float32 at either precision: the transforms would magnify bfloat16's rounding tenfold.
// For each point, Workspace::out[tiles, out] = Workspace::in[tiles, in] filters[in, out].
#pragma once
#include "input.h"
#include "output.h"
#include "tiles.h"

namespace fused::winograd {

// [copies, 36 points, rows, columns]. The odd gap keeps the matrices out of each other's cache sets.
struct Planes {
  float* data;
  long step;
  Planes() = default;
  Planes(float* data, long rows, long columns) : data(data), step(Size(rows, columns) / kPoints) {}
  static long Size(long rows, long columns) { return kPoints * (Panels::Size(rows, columns) + 16); }
  float* operator[](long point) const { return data + point * step; }
  Lookahead Ahead(long point) const { return {data ? (*this)[point] : nullptr, step}; }
};

class Convolution {
 public:
  static bool Suits(long in, long out, const Window& window) {
    return window.height == 3 && window.width == 3 && window.stride == 1 && window.pad == 1 && window.dilation == 1 &&
           in % kLanes == 0 && out % kLanes == 0;
  }

  // Of x, only the shape counts here. With `winners`, y is pooled, so the large map never reaches memory. For each tile
  // and channel, it keeps which pixel won each of the four windows, in two bits.
  Convolution(const Map& x, long out, float* winners = nullptr)
      : x_(x),
        in_(x.channels),
        out_(out),
        winners_(winners),
        down_(TilesAlong(x.height)),
        across_(TilesAlong(x.width)),
        block_(std::max(1L, TilesInBlock(in_ + out_) / across_)) {}

  long PackedSize() const { return Planes::Size(in_, out_); }
  void PackFilters(const float* filters, float* packed) const { TransformFilters(filters, packed, /*backward=*/false); }

  void Forward(const Input& input, const float* packed, const float* bias, Output& output) const {
    const Planes weights(const_cast<float*>(packed), in_, out_);
    ParallelFor(x_.images * down_, [&](long, long first, long end) {
      const Workspace space(*this);
      const Tiles &in = space.in, &out = space.out;
      for (long at = first; at < end; at += block_) {
        const long strips = std::min(block_, end - at), count = strips * across_;
        for (long s = 0; s < strips; ++s) Gather(InputRows(input, at + s, space.zeros), x_.width, in, s * across_);
        for (long p = 0; p < kPoints; ++p) {
          Multiply(in.Point(p, count), Panels::Packed(weights[p], in_, out_),
                   out.Into(p, p == kEvenPoint ? bias : nullptr), weights.Ahead(p + 1), Ahead(x_, at + block_, p));
        }
        for (long s = 0; s < strips; ++s) {
          const Band band = OutputBand(output.y, at + s);
          if (band.count <= 0) continue;  // a pool that rounds down drops an odd last row
          float* values = output.Buffer(band.first, band.count);
          const Rows<4> rows = winners_ ? space.unpooled : band.RowsIn<4>(values, space.discarded);
          Spread(out, s * across_, x_.width, band.RowsIn<4>(output.Residual(band.first, band.count), space.zeros),
                 rows);
          if (winners_) Pool(rows, at + s, band, values);
          output.Write(band.first, band.count, values);
        }
      }
    });
  }

  void Backward(const Input& input, const float* filters, OutputGradient& gradient, float* dfilters) const {
    const bool passes_back = input.WantsGradient();
    float* packed = passes_back ? Memory().weights.Get(Planes::Size(out_, in_)) : nullptr;
    const Planes weights = passes_back ? TransformFilters(filters, packed, /*backward=*/true) : Planes{};
    const long parts = Threads(x_.images);
    const Planes sums(Memory().sums.Get(parts * Planes::Size(in_, out_)), in_, out_);
    ParallelFor(x_.images, [&](long part, long first, long end) {
      const Workspace space(*this);
      const Tiles &in = space.in, &out = space.out;
      for (long at = first * down_; at < end * down_; at += block_) {
        const long strips = std::min(block_, end * down_ - at), count = strips * across_;
        for (long s = 0; s < strips; ++s) {
          const Band band = OutputBand(gradient.y, at + s);
          const float* dy = gradient.Take(band.first, band.count);
          if (winners_) Unpool(at + s, band, dy, space.unpooled);
          Gather(winners_ ? space.unpooled : band.RowsIn<4>(dy, space.zeros), x_.width, out, s * across_);
          if (dfilters) Gather(InputRows(input, at + s, space.zeros), x_.width, in, s * across_);
        }
        for (long p = 0; p < kPoints; ++p) {
          const Matrix dy = out.Point(p, count);
          float* sum = sums[part * kPoints + p];
          const Target onto{sum, at == first * down_ ? nullptr : sum, out_};
          if (dfilters)
            Multiply(in.Point(p, count).Transposed(), Panels::InPlace(dy), onto, weights.Ahead(p), in.Ahead(p + 1));
          if (passes_back)
            Multiply(dy, Panels::Packed(weights[p], out_, in_), in.Into(p), sums.Ahead(part * kPoints + p + 1),
                     out.Ahead(p + 1));
        }
        for (long s = 0; passes_back && s < strips; ++s) PassBack(space, s * across_, at + s, input);
      }
    });
    if (!dfilters) return;
    SumParts(sums.data, parts, kPoints * sums.step);
    UntransformFilters(sums, dfilters);
  }

 private:
  struct Buffers {
    Scratch in, out, rows, dx, weights, sums;
  };

  static Buffers& Memory() {
    static thread_local Buffers buffers;
    return buffers;
  }

  // What one thread needs for a block of strips.
  struct Workspace {
    Tiles in, out;             // [36, strips * tiles across, channels]
    float *zeros, *discarded;  // stand for the rows above and below an image
    Rows<4> unpooled;          // [4, 4 * tiles across, out]
    float* dx;                 // [6, width, in]

    explicit Workspace(const Convolution& c)
        : in(Memory().in, c.block_ * c.across_, c.in_),
          out(Memory().out, c.block_ * c.across_, c.out_),
          dx(Memory().dx.Get(6 * c.x_.width * c.in_)) {
      const long row = 4 * c.across_ * std::max(c.in_, c.out_) + 16;
      zeros = Memory().rows.Get(6 * row), discarded = zeros + row;
      unpooled = {zeros + 2 * row, zeros + 3 * row, zeros + 4 * row, zeros + 5 * row};
      std::fill_n(zeros, 2 * row, 0.f);
    }
  };

  // Narrow layers stay in L2. Wide ones cannot, and need more tiles to pay for fetching their weights.
  static long TilesInBlock(long channels) { return channels <= 64 ? 24 : channels <= 128 ? 48 : 96; }

  // One point's part of the pixels of the block at this strip.
  Lookahead Ahead(const Map& map, long strip, long point) const {
    const long first = Band(map, strip / down_, strip % down_ * 4, 4).first, pixels = 4 * block_ * map.width;
    return {map, first + point * pixels / kPoints, pixels / kPoints + 1};
  }

  Band OutputBand(const Map& y, long strip) const {
    const long rows = winners_ ? 2 : 4;
    return {y, strip / down_, strip % down_ * rows, rows};
  }

  Rows<6> InputRows(const Input& input, long strip, float* zeros) const {
    const Band band(x_, strip / down_, strip % down_ * 4 - 1, 6);
    return band.RowsIn<6>(input.Read(band.first, band.count), zeros);
  }

  // A strip's last two rows of dx are the first two of the next strip, so they wait in the workspace for that one.
  void PassBack(const Workspace& space, long first_tile, long strip, const Input& input) const {
    const long row = x_.width * in_, number = strip % down_;
    Rows<6> rows, addends;
    for (long i = 0; i < 6; ++i) rows[i] = space.dx + i * row, addends[i] = space.zeros;
    if (number) addends[0] = rows[4], addends[1] = rows[5];
    Spread(space.in, first_tile, x_.width, addends, rows);
    const Band done(x_, strip / down_, number * 4 - 1, number == down_ - 1 ? 6 : 4);
    input.WriteGradient(done.first, done.count, rows[number == 0]);
  }

  // visit(the window's first row and column in the strip, its offset in the band or -1, its codes, its place in them)
  template <class Visit>
  void ForEachWindow(long strip, const Band& band, Visit visit) const {
    for (long i = 0; i < 2; ++i) {
      for (long j = 0; j < 2 * across_; ++j) {
        const long offset = band.map.Contains(band.top + i, j) ? (i * band.map.width + j) * out_ : -1;
        visit(2 * i, 2 * j, offset, winners_ + (strip * across_ + j / 2) * out_, int(4 * i + j % 2 * 2));
      }
    }
  }

  // The first of equal maxima wins.
  void Pool(const Rows<4> rows, long strip, const Band& band, float* pooled) const {
    const long channels = out_, last_row = x_.height - 1 - strip % down_ * 4;
    ForEachWindow(strip, band, [&](long row, long column, long offset, float* codes, int shift) {
      if (offset < 0) return;
      const float *upper = rows[row] + column * channels,
                  *lower = rows[std::min(row + 1, last_row)] + column * channels;
      const long right = column + 1 < x_.width ? channels : 0;
      const float* const others[] = {upper + right, lower, lower + right};
      for (long c = 0; c < channels; c += kLanes) {
        Vector best = At(upper + c);
        Words winner = {};
        for (unsigned k = 0; k < 3; ++k) {
          const Vector next = At(others[k] + c);
          winner = next > best ? k + 1 + Words{} : winner, best = next > best ? next : best;
        }
        Words& kept = *reinterpret_cast<Words*>(codes + c);
        At(pooled + offset + c) = best, kept = shift ? kept | winner << shift : winner;
      }
    });
  }

  void Unpool(long strip, const Band& band, const float* pooled, const Rows<4> rows) const {
    const long channels = out_;
    ForEachWindow(strip, band, [&](long row, long column, long offset, const float* codes, int shift) {
      float *upper = rows[row] + column * channels, *lower = rows[row + 1] + column * channels;
      float* const pixels[] = {upper, upper + channels, lower, lower + channels};
      for (long c = 0; c < channels; c += kLanes) {
        const Vector gradient = offset >= 0 ? At(pooled + offset + c) : Vector{};
        const Words winner = *reinterpret_cast<const Words*>(codes + c) >> shift & 3;
        for (unsigned k = 0; k < 4; ++k) At(pixels[k] + c) = winner == k ? gradient : Vector{};
      }
    });
  }

  // Each plane as Panels: input by output channels or, for the backward pass, the reverse.
  Planes TransformFilters(const float* filters, float* packed, bool backward) const {
    const long rows = backward ? out_ : in_, columns = backward ? in_ : out_;
    const long row_step = 9 * (backward ? in_ : 1), column_step = 9 * (backward ? 1 : in_);
    const Planes planes(packed, rows, columns);
    ParallelFor(RoundUp(columns, kPanelColumns) / kPanelColumns, [&](long, long first, long end) {
      for (long panel = first * kPanelColumns; panel < end * kPanelColumns; panel += kPanelColumns) {
        for (long row = 0; row < rows; ++row) {
          for (long column = panel; column < std::min(panel + kPanelColumns, columns); column += kLanes) {
            float taps[9][kLanes];
            Copy({filters + row * row_step + column * column_step, 9, kLanes, 1, column_step}, taps[0], kLanes);
            float* to = planes.data + panel * rows + row * kPanelColumns + column - panel;
            MapFilter<false>([&](int i, int j) -> Vector { return At(taps[3 * i + j]); },
                             [&](int i, int j, Vector value) { At(to + (6 * i + j) * planes.step) = value; });
          }
        }
      }
    });
    return planes;
  }

  // sums: [36, in, out] -> dfilters: [out, in, 3, 3]
  void UntransformFilters(const Planes sums, float* dfilters) const {
    ParallelFor(out_ / kLanes, [&](long, long first, long end) {
      for (long in = 0; in < in_; ++in) {
        for (long out = first * kLanes; out < end * kLanes; out += kLanes) {
          const float* from = sums.data + in * out_ + out;
          float taps[9][kLanes];
          MapFilter<true>([&](int i, int j) -> Vector { return At(from + (6 * i + j) * sums.step); },
                          [&](int i, int j, Vector value) { At(taps[3 * i + j]) = value; });
          Copy(RowMajor(taps[0], 9, kLanes).Transposed(), dfilters + (out * in_ + in) * 9, 9 * in_);
        }
      }
    });
  }

  const Map x_;
  const long in_, out_;
  float* const winners_;
  const long down_, across_;  // an image's tiles
  const long block_;          // in strips
};

}  // namespace fused::winograd
