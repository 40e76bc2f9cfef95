// 3 x 3 convolutions as 36 matrix products on the tiles of tiles.h, perhaps with the 2 x 2 max-pool that follows.
//   x: [images, height, width, in]      filters: [out, in / groups, 3, 3], transformed to Planes
//   y: [images, height, width, out], or half as high and wide if pooled
//   winners: [images, tiles down, tiles across, out]
// It stays in float32 at either precision: the transforms would magnify bfloat16's rounding tenfold.
// For each point and group, Workspace::out[tiles, out] = Workspace::in[tiles, in] filters[in, out].
#pragma once
#include "input.h"
#include "output.h"
#include "tiles.h"

namespace fused::winograd {

// [copies, 36 points, groups, rows, columns]. The odd gap keeps the matrices out of each other's cache sets.
struct Planes {
  float* data;
  long group_step, step;
  Planes(float* data, long groups, long rows, long columns)
      : data(data), group_step(Panels::Size(rows, columns)), step(groups * group_step + 16) {}
  long Size() const { return kPoints * step; }
  float* Of(long point, long group = 0) const { return data + point * step + group * group_step; }
};

class Convolution {
 public:
  static bool Suits(long in, long out, const Window& window) {
    return window.height == 3 && window.width == 3 && window.stride == 1 && window.pad == 1 && window.dilation == 1 &&
           in % kNarrowest == 0 && out % kNarrowest == 0;
  }

  // Of x, only the shape counts here. With `winners`, y is pooled, so the large map never reaches memory. For each tile
  // and channel, it keeps which pixel won each of the four windows, in two bits. Then y's channels must fill whole
  // vectors, as must each of several groups.
  Convolution(const Map& x, long out, long groups, float* winners = nullptr)
      : x_(x),
        in_(x.channels),
        out_(out),
        groups_(groups),
        group_in_(in_ / groups),
        group_out_(out / groups),
        winners_(winners),
        down_(TilesAlong(x.height)),
        across_(TilesAlong(x.width)),
        block_(std::max(1L, TilesInBlock(group_in_ + group_out_) / across_)) {}

  long PackedSize() const { return Weights(nullptr).Size(); }
  void PackFilters(const float* filters, float* packed) const { TransformFilters(filters, packed, /*backward=*/false); }

  void Forward(const Input& input, const float* packed, const float* bias, Output& output) const {
    const Planes weights = Weights(const_cast<float*>(packed));
    ParallelFor(x_.images * down_, [&](long, long first, long end) {
      const Workspace space(*this);
      const Tiles &in = space.in, &out = space.out;
      for (long at = first; at < end; at += block_) {
        const long strips = std::min(block_, end - at), count = strips * across_;
        for (long s = 0; s < strips; ++s) Gather(InputRows(input, at + s, space.zeros), x_.width, in, s * across_);
        Lookahead maps(kPoints * Products(count));
        const Span next = Block(x_, at + block_), own = Block(output.y, at);
        maps.Add(input.x, next.first, next.count);
        maps.Add(output.residual, own.first, own.count).Add(output.y, own.first, own.count);
        for (long p = 0; p < kPoints; ++p) {
          Lookahead operands(Products(count));
          if (is_wide_) operands.Add(weights.Of(p + 1), 4 * weights.step);
          const Target target = out.Into(p, p == kEvenPoint ? bias : nullptr);
          for (long g = 0; g < groups_; ++g) {
            Multiply(in.Point(p, count, g * group_in_, group_in_),
                     Panels::Packed(weights.Of(p, g), group_in_, group_out_), target.From(0, g * group_out_), &maps,
                     is_wide_ ? &operands : nullptr);
          }
        }
        for (long s = 0; s < strips; ++s) {
          const Band band = OutputBand(output.y, at + s);
          if (band.count <= 0) continue;  // a pool that rounds down drops an odd last row
          float* values = output.Buffer(band.first, band.count);
          const Rows<4> rows = winners_ ? space.unpooled : band.RowsIn<4>(values, space.discarded);
          Spread(out, s * across_, x_.width, rows);
          if (winners_) Pool(rows, at + s, band, values);
          output.Write(band.first, band.count, values);
        }
      }
    });
  }

  void Backward(const Input& input, const float* filters, OutputGradient& gradient, float* dfilters) const {
    const bool passes_back = input.WantsGradient();
    const Planes weights = Weights(passes_back ? Memory().weights.Get(Weights(nullptr, true).Size()) : nullptr, true);
    if (passes_back) TransformFilters(filters, weights.data, /*backward=*/true);
    const long parts = Threads(x_.images);
    const Planes sums = Weights(Memory().sums.Get(parts * PackedSize()));
    ParallelFor(x_.images, [&](long part, long first, long end) {
      const Workspace space(*this);
      const Tiles &in = space.in, &out = space.out;
      for (long at = first * down_; at < end * down_; at += block_) {
        const long strips = std::min(block_, end * down_ - at), count = strips * across_;
        for (long s = 0; s < strips; ++s) {
          const Band band = OutputBand(gradient.y, at + s);
          const float* dy = gradient.Take(band.first, band.count).data;
          if (winners_) Unpool(at + s, band, dy, space.unpooled);
          Gather(winners_ ? space.unpooled : band.RowsIn<4>(dy, space.zeros), x_.width, out, s * across_);
          if (dfilters) Gather(InputRows(input, at + s, space.zeros), x_.width, in, s * across_);
        }
        const long products = Products(count) * (dfilters && passes_back ? 2 : 1);
        Lookahead maps(kPoints * products);
        const Span own = Block(x_, at), next = Block(x_, at + block_), next_dy = Block(gradient.y, at + block_);
        maps.Add(input.x, next.first, next.count), gradient.Announce(next_dy.first, next_dy.count, maps);
        maps.Add(input.dx, own.first, own.count);
        for (long p = 0; p < kPoints; ++p) {
          Lookahead operands(products), *ahead = is_wide_ ? &operands : nullptr;
          if (is_wide_) {
            operands.Add(sums.Of(part * kPoints + p + 1), 4 * sums.step)
                .Add(in[p + 1], 4 * in.point_step)
                .Add(out[p + 1], 4 * out.point_step);
            if (passes_back) operands.Add(weights.Of(p), 4 * weights.step);
          }
          for (long g = 0; g < groups_; ++g) {
            const Matrix x = in.Point(p, count, g * group_in_, group_in_),
                         dy = out.Point(p, count, g * group_out_, group_out_);
            float* sum = sums.Of(part * kPoints + p, g);
            const Target onto{sum, at == first * down_ ? nullptr : sum, group_out_};
            if (dfilters) Multiply(x.Transposed(), Panels::InPlace(dy), onto, &maps, ahead);
            if (passes_back)
              Multiply(dy, Panels::Packed(weights.Of(p, g), group_out_, group_in_), in.Into(p).From(0, g * group_in_),
                       &maps, ahead);
          }
        }
        for (long s = 0; passes_back && s < strips; ++s) PassBack(space, s * across_, at + s, input);
      }
    });
    if (!dfilters) return;
    SumParts(sums.data, parts, sums.Size());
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
  static long TilesInBlock(long channels) {
    if (channels <= 16) return 64;
    if (channels <= 64 && kLanes < 16) return 24;  // L2 is smaller without AVX-512
    return channels <= 128 ? 48 : 96;
  }

  // For the backward pass, each matrix is transposed.
  Planes Weights(float* data, bool backward = false) const {
    return {data, groups_, backward ? group_out_ : group_in_, backward ? group_in_ : group_out_};
  }

  // The multiply-adds for one point of so many tiles.
  long Products(long tiles) const { return tiles * in_ * RoundUp(group_out_, kLanes); }

  struct Span {
    long first, count;
  };

  // About the pixels of the block from this strip on.
  Span Block(const Map& map, long strip) const {
    const long area = map.height * map.width;
    return {strip * area / down_, block_ * area / down_};
  }

  Band OutputBand(const Map& y, long strip) const {
    const long rows = winners_ ? 2 : 4;
    return {y, strip / down_, strip % down_ * rows, rows};
  }

  Rows<6> InputRows(const Input& input, long strip, float* zeros) const {
    const Band band(x_, strip / down_, strip % down_ * 4 - 1, 6);
    return band.RowsIn<6>(input.Read(band.first, band.count).data, zeros);
  }

  // A strip's last two rows of dx are the first two of the next strip, so they wait in the workspace for that one.
  void PassBack(const Workspace& space, long first_tile, long strip, const Input& input) const {
    const long row = x_.width * in_, number = strip % down_;
    Rows<6> rows;
    for (long i = 0; i < 6; ++i) rows[i] = space.dx + i * row;
    Spread(space.in, first_tile, x_.width, rows,
           number ? Rows<2>{rows[4], rows[5]} : Rows<2>{space.zeros, space.zeros});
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

  // Each matrix as Panels: input by output channels or, for the backward pass, the reverse.
  void TransformFilters(const float* filters, float* packed, bool backward) const {
    const long rows = backward ? group_out_ : group_in_, columns = backward ? group_in_ : group_out_;
    const long row_step = 9 * (backward ? group_in_ : 1), column_step = 9 * (backward ? 1 : group_in_);
    const long panels = RoundUp(columns, kPanelColumns) / kPanelColumns;
    const Planes planes = Weights(packed, backward);
    ParallelFor(groups_ * panels, [&](long, long first, long end) {
      for (long piece = first; piece < end; ++piece) {
        const long group = piece / panels, panel = piece % panels * kPanelColumns;
        const float* own = filters + group * 9 * rows * columns;
        for (long row = 0; row < rows; ++row) {
          for (long column = panel; column < std::min(panel + kPanelColumns, columns); column += kLanes) {
            float taps[9][kLanes] = {};
            Copy({own + row * row_step + column * column_step, 9, std::min(kLanes, columns - column), 1, column_step},
                 taps[0], kLanes);
            float* to = planes.Of(0, group) + panel * rows + row * kPanelColumns + column - panel;
            MapFilter<false>([&](int i, int j) -> Vector { return At(taps[3 * i + j]); },
                             [&](int i, int j, Vector value) { At(to + (6 * i + j) * planes.step) = value; });
          }
        }
      }
    });
  }

  // sums: [36, groups, in / groups, out / groups] -> dfilters: [out, in / groups, 3, 3]
  void UntransformFilters(const Planes sums, float* dfilters) const {
    ParallelFor(RoundUp(out_, kLanes) / kLanes, [&](long, long first, long end) {
      for (long in = 0; in < group_in_; ++in) {
        for (long out = first * kLanes; out < end * kLanes; out += kLanes) {
          const float* from = sums.Of(0, out / group_out_) + in * group_out_ + out % group_out_;
          float taps[9][kLanes];
          MapFilter<true>([&](int i, int j) -> Vector { return At(from + (6 * i + j) * sums.step); },
                          [&](int i, int j, Vector value) { At(taps[3 * i + j]) = value; });
          Copy(RowMajor(taps[0], 9, kLanes).Transposed().Rows(0, out_ - out), dfilters + (out * group_in_ + in) * 9,
               9 * group_in_);
        }
      }
    });
  }

  const Map x_;
  const long in_, out_, groups_, group_in_, group_out_;
  float* const winners_;
  const long down_, across_;                          // an image's tiles
  const long block_;                                  // in strips
  const bool is_wide_ = group_in_ + group_out_ > 64;  // then the products' operands do not stay in L2
};

}  // namespace fused::winograd
