// Any convolution of one group, and a dense layer, as matrix products over blocks of pixels.
//   x: [images, height, width, in]      filters: [out, in, window height, window width], as MXNet keeps them
//   y: [images, rows, columns, out]     patches: [block of pixels, depth], where depth = taps * in
// Forward, y = patches filters'. Backward, dfilters = dy' patches and dpatches = dy filters.
#pragma once
#include "input.h"
#include "matmul.h"
#include "output.h"

namespace fused {

class DirectConvolution {
 public:
  // Only a pointwise one can take its input through a norm, or in bfloat16.
  DirectConvolution(long in, long out, const Window& window, bool bfloat16)
      : in_(in),
        out_(out),
        window_(window),
        taps_(window.height * window.width),
        depth_(taps_ * in),
        block_(depth_ * out < kManyWeights ? (bfloat16 ? 192 : 96) : 256),
        pointwise_(taps_ == 1 && window.stride == 1 && window.pad == 0),
        bfloat16_(bfloat16) {}

  long PackedSize() const { return Panels::Size(depth_, out_, bfloat16_); }
  void PackFilters(const float* filters, float* packed) const { Pack(ByTap(filters).Transposed(), packed, bfloat16_); }

  void Forward(const Input& input, const float* packed, const float* bias, Output& output) const {
    const Map &x = input.x, &y = output.y;
    const Panels weights = Panels::Packed(packed, depth_, out_, bfloat16_);
    ParallelFor(y.Pixels(), [&](long, long first, long end) {
      for (long at = first; at < end; at += block_) {
        const long count = std::min(block_, end - at);
        float* values = output.Buffer(at, count);
        Lookahead ahead(Products());
        ahead.Add(output.residual, at + block_, block_).Add(y, at + block_, block_);
        Announce(x, y, at + block_, ahead);
        Multiply(Patches(input, y, at, count), weights, {values, nullptr, out_, bias}, &ahead);
        output.Write(at, count, values);
      }
    });
  }

  void Backward(const Input& input, const float* filters, OutputGradient& gradient, float* dfilters) const {
    const Map &dx = input.dx, &y = gradient.y;
    const long unit = pointwise_ ? 1 : y.height * y.width;  // windows overlap within an image
    const long parts = Threads(y.Pixels() / unit);
    const bool by_output = depth_ >= out_;  // the wider operand goes on the right, where it is copied less often
    const Panels weights = input.WantsGradient() ? Pack(ByTap(filters), Memory().weights, bfloat16_) : Panels{};
    float* sums = Memory().sums.Get(parts * out_ * depth_);  // [parts, out, depth], or [parts, depth, out]
    ParallelFor(y.Pixels() / unit, [&](long part, long first, long end) {
      float* sum = sums + part * out_ * depth_;
      if (dx.data && !pointwise_) dx.Clear(first, end);
      for (long at = first * unit; at < end * unit; at += block_) {
        const long count = std::min(block_, end * unit - at);
        const Matrix dy = RowMajor(gradient.Take(at, count, bfloat16_), count, out_);
        Lookahead ahead(Products() * (dfilters && input.WantsGradient() ? 2 : 1));
        Announce(dx, y, at + block_, ahead), Announce(input.x, y, at + block_, ahead);
        gradient.Announce(at + block_, block_, ahead);
        if (dfilters) {
          const Matrix patches = Patches(input, y, at, count);
          const Matrix &left = by_output ? dy : patches, &right = by_output ? patches : dy;
          Multiply(left.Transposed(), PackIfNeeded(right, Memory().packed, bfloat16_),
                   {sum, at == first * unit ? nullptr : sum, right.columns}, &ahead);
        }
        if (!input.WantsGradient()) continue;
        float* dpatches = pointwise_ ? input.GradientBuffer(at, count) : Memory().patches.Get(block_ * depth_);
        Multiply(dy, weights, {dpatches, nullptr, depth_}, &ahead);
        pointwise_ ? input.WriteGradient(at, count, dpatches) : Scatter(dpatches, y, at, count, dx);
      }
    });
    if (!dfilters) return;
    SumParts(sums, parts, out_ * depth_);
    Unpack(by_output ? RowMajor(sums, out_, depth_) : RowMajor(sums, depth_, out_).Transposed(), dfilters);
  }

 private:
  static constexpr long kManyWeights = 128 * 1024;  // they leave L2, and need more pixels to pay for fetching them

  struct Buffers {
    Scratch reordered, weights, sums, patches, packed;
  };

  static Buffers& Memory() {
    static thread_local Buffers buffers;
    return buffers;
  }

  // The multiply-adds in one of a block's products. In bfloat16, one instruction does two.
  long Products() const { return block_ * depth_ * RoundUp(out_, kLanes) / (bfloat16_ ? 2 : 1); }

  // Adds about the part of x, or of its gradient, under the block from this pixel of y on.
  void Announce(const Map& x, const Map& y, long first, Lookahead& ahead) const {
    const long pixels = x.Pixels(), of_y = y.Pixels();
    pointwise_ ? ahead.Add(x, first, block_) : ahead.Add(x, first * pixels / of_y, block_ * pixels / of_y);
  }

  // [out, depth], in the order of a patch: by tap, then by input channel.
  Matrix ByTap(const float* filters) const {
    if (taps_ == 1) return RowMajor(filters, out_, depth_);
    float* reordered = Memory().reordered.Get(out_ * depth_);
    TransposeEachFilter(filters, in_, taps_, reordered);
    return RowMajor(reordered, out_, depth_);
  }

  // [out, rows, columns] -> [out, columns, rows]
  void TransposeEachFilter(const float* from, long rows, long columns, float* to) const {
    ParallelFor(out_, [&](long, long first, long end) {
      for (long at = first * depth_; at < end * depth_; at += depth_)
        Copy(RowMajor(from + at, rows, columns).Transposed(), to + at, rows);
    });
  }

  // [out, depth], in the order of a patch, to MXNet's order.
  void Unpack(const Matrix& sums, float* dfilters) const {
    float* by_tap = taps_ > 1 ? Memory().weights.Get(out_ * depth_) : dfilters;
    ParallelFor(out_, [&](long, long first, long end) {
      Copy(sums.Rows(first, end - first), by_tap + first * depth_, depth_);
    });
    if (taps_ > 1) TransposeEachFilter(by_tap, taps_, in_, dfilters);
  }

  // visit(offset in the block of patches, the input there or null in the padding, floats)
  template <class Visit>
  void ForEachTap(const Map x, const Map y, long first, long count, Visit visit) const {
    const auto [height, width, stride, pad, dilation] = window_;
    const long in = in_, depth = depth_;
    long image = first / (y.height * y.width), i = first / y.width % y.height, j = first % y.width;
    for (long offset = 0; offset < count * depth;) {
      const long top = i * stride - pad, left = j * stride - pad;
      const bool is_inside = dilation == 1 && x.Contains(top, left) && x.Contains(top + height - 1, left + width - 1);
      if (is_inside) {  // then each row of the window lies together
        float* row = x.Pixel(image, top, left);
        for (const long end = offset + depth; offset < end; offset += width * in, row += x.width * in)
          visit(offset, row, width * in);
      } else {
        for (long row = top; row < top + height * dilation; row += dilation) {
          for (long column = left; column < left + width * dilation; column += dilation, offset += in)
            visit(offset, x.Contains(row, column) ? x.Pixel(image, row, column) : nullptr, in);
        }
      }
      if (++j == y.width) j = 0, ++i;
      if (i == y.height) i = 0, ++image;
    }
  }

  // [count, depth]: what lies under the windows of so many of y's pixels, from `first` on.
  Matrix Patches(const Input& input, const Map& y, long first, long count) const {
    if (pointwise_) return RowMajor(input.Read(first, count, bfloat16_), count, depth_);
    float* patches = Memory().patches.Get(block_ * depth_);
    ForEachTap(input.x, y, first, count, [=](long offset, const float* from, long size) {
      if (from) return CopyShort(from, size, patches + offset);
      ForEachVector(size, [=](long at, long lanes) FUSED_INLINE { Store(patches + offset + at, Vector{}, lanes); });
    });
    return RowMajor(patches, count, depth_);
  }

  // The reverse: adds patches [count, depth] onto the pixels under their windows.
  void Scatter(const float* patches, const Map& y, long first, long count, const Map& dx) const {
    ForEachTap(dx, y, first, count, [&](long offset, float* to, long size) {
      if (to) AddScaled(patches + offset, 1, size, to);
    });
  }

  const long in_, out_;
  const Window window_;
  const long taps_, depth_, block_;
  const bool pointwise_, bfloat16_;
};

}  // namespace fused
