// Convolutions that filter each channel by itself, a vector of channels at a time.
//   x: [images, height, width, channels]      filters: [channels, 1, window height, window width]
//   y: [images, rows, columns, channels]      weights: [vectors, taps, kLanes]
// The gradient of x is the same convolution of dy, spread out by the stride, with the filters flipped.
#pragma once
#include "input.h"
#include "output.h"

namespace fused {

// The last few rows of a map that were asked for, with zeros around and between their pixels, so that no loop
// over a window needs a test. Each is [vectors, length, kLanes].
class PaddedRows {
 public:
  using Reader = std::function<const float*(long, long)>;  // (first pixel, count) -> [count, channels]

  // The map's pixel (y, x) is found at (top + y * spacing, left + x * spacing).
  PaddedRows(const Map& map, Reader read, long top, long left, long spacing, long length, long kept, Scratch& memory)
      : map_(map), read_(read), top_(top), left_(left), spacing_(spacing), length_(length | 1), held_(kept, -1) {
    size_ = RoundUp(map.channels, kLanes) * length_;
    data_ = memory.Get(kept * size_);
    std::fill_n(data_, kept * size_, 0.f);
  }

  // Null for a row of zeros.
  const float* Row(long image, long row) {
    const long y = (row - top_) / spacing_, number = image * map_.height + y, slot = y % long(held_.size());
    if (row < top_ || (row - top_) % spacing_ || y >= map_.height) return nullptr;
    float* to = data_ + slot * size_;
    if (held_[slot] != number) Fill(read_(number * map_.width, map_.width), to);
    held_[slot] = number;
    return to;
  }

  // Of the vector that begins with this channel.
  long Offset(long channel, long column) const { return channel * length_ + column * kLanes; }

 private:
  // from: [width, channels]
  void Fill(const float* from, float* row) const {
    const long channels = map_.channels, length = length_;
    for (long x = 0, column = left_; x < map_.width && column < length; ++x, column += spacing_, from += channels) {
      if (column < 0) continue;
      float* to = row + column * kLanes;
      long c = 0;
      for (; c + kLanes <= channels; c += kLanes) At(to + c * length) = At(from + c);
      if (c < channels) At(to + c * length) = Load(from + c, channels - c);
    }
  }

  const Map map_;
  const Reader read_;
  const long top_, left_, spacing_, length_;
  std::vector<long> held_;
  long size_;
  float* data_;
};

class DepthwiseConvolution {
 public:
  DepthwiseConvolution(long channels, const Window& window)
      : channels_(channels), window_(window), taps_(window.height * window.width) {}

  long PackedSize() const { return RoundUp(channels_, kLanes) * taps_; }
  void PackFilters(const float* filters, float* weights, bool flipped = false) const {
    std::fill_n(weights, PackedSize(), 0.f);
    for (long c = 0; c < channels_; ++c) {
      for (long tap = 0; tap < taps_; ++tap)
        weights[Index(c, flipped ? taps_ - 1 - tap : tap)] = filters[c * taps_ + tap];
    }
  }

  void Forward(const Input& input, const float* weights, const float* bias, Output& output) const {
    const auto read = [&](long first, long count) { return input.Read(first, count).data; };
    Slide(input.x, read, weights, bias, output, /*backward=*/false);
  }

  void Backward(const Input& input, const float* filters, OutputGradient& gradient, float* dfilters) const {
    const Map &x = input.x, &y = gradient.y;
    if (input.dx.data) {
      std::vector<float> weights(PackedSize());
      PackFilters(filters, weights.data(), /*flipped=*/true);
      Output dx(input.dx);
      const auto read = [&](long first, long count) { return gradient.Read(first, count).data; };
      Slide(y, read, weights.data(), nullptr, dx, /*backward=*/true);
    }
    if (!dfilters) return ForEachRun(y, [&](long first, long count) { gradient.Take(first, count); });
    const long size = PackedSize(), parts = Threads(y.images * y.height), pad = window_.pad;
    const auto read = [&](long first, long count) { return input.Read(first, count).data; };
    const auto take = [&](long first, long count) { return gradient.Take(first, count).data; };
    std::vector<float> sums(parts * size);  // each as the weights
    ParallelFor(y.images * y.height, [&](long part, long first, long end) {
      static thread_local Scratch memory[2];
      PaddedRows inputs(x, read, pad, pad, 1, x.width + 2 * pad, window_.height, memory[0]);
      PaddedRows dy(y, take, 0, 0, 1, y.width, 1, memory[1]);
      for (long line = first; line < end; ++line) {
        const long image = line / y.height, row = line % y.height;
        const float* gradients = dy.Row(image, row);
        for (long i = 0; i < window_.height; ++i) {
          const float* pixels = inputs.Row(image, row * window_.stride + i);
          for (long c = 0; pixels && c < channels_; c += kLanes) {
            float* sum = &sums[part * size + Index(c, i * window_.width)];
            Correlate<7>(pixels + inputs.Offset(c, 0), gradients + dy.Offset(c, 0), y.width, sum, window_.width);
          }
        }
      }
    });
    SumParts(sums.data(), parts, size);
    for (long at = 0; at < channels_ * taps_; ++at) dfilters[at] = sums[Index(at / taps_, at % taps_)];
  }

 private:
  static constexpr long kTile = 7;  // outputs in registers; the sides of a photo's maps are its multiples

  long Index(long channel, long tap) const { return (channel / kLanes * taps_ + tap) * kLanes + channel % kLanes; }

  void Slide(const Map& from, const PaddedRows::Reader& read, const float* weights, const float* bias, Output& output,
             bool backward) const {
    const Map& to = output.y;
    const long height = window_.height, width = window_.width, pad = window_.pad;
    const long stride = backward ? 1 : window_.stride, length = (RoundUp(to.width, kTile) - 1) * stride + width;
    const auto filter_row = stride == 1   ? RowFilterFor<1>()
                            : stride == 2 ? RowFilterFor<2>()
                                          : &DepthwiseConvolution::FilterRow<0, 0>;
    std::vector<float> biases(RoundUp(channels_, kLanes));
    if (bias) std::copy_n(bias, channels_, biases.data());
    ParallelFor(to.images * to.height, [&](long, long first, long end) {
      static thread_local Scratch memory;
      PaddedRows padded =
          backward ? PaddedRows(from, read, height - 1 - pad, width - 1 - pad, window_.stride, length, height, memory)
                   : PaddedRows(from, read, pad, pad, 1, length, height, memory);
      std::vector<const float*> rows(height);
      for (long line = first; line < end; ++line) {
        for (long i = 0; i < height; ++i) rows[i] = padded.Row(line / to.height, line % to.height * stride + i);
        float* values = output.Buffer(line * to.width, to.width);
        (this->*filter_row)(rows.data(), padded.Offset(1, 0), stride, weights, biases.data(), to.width, values);
        output.Write(line * to.width, to.width, values);
      }
    });
  }

  // One row of the output, [pixels, channels], from the padded rows under it. A template argument of 0 means any.
  template <long kWidth, long kStride>
  void FilterRow(const float* const* rows, long length, long any_stride, const float* weights, const float* biases,
                 long pixels, float* to) const {
    const long width = kWidth ? kWidth : window_.width, stride = kStride ? kStride : any_stride;
    const long height = window_.height, channels = channels_;
    for (long c = 0; c < channels; c += kLanes, weights += height * width * kLanes) {
      for (long column = 0; column < pixels; column += kTile) {
        Vector sums[kTile];
#pragma GCC unroll 7
        for (long j = 0; j < kTile; ++j) sums[j] = At(biases + c);
        for (long i = 0; i < height; ++i) {
          if (!rows[i]) continue;
          const float* row = rows[i] + c * length + column * stride * kLanes;
#pragma GCC unroll 7
          for (long tap = 0; tap < width; ++tap) {
            const Vector weight = At(weights + (i * width + tap) * kLanes);
#pragma GCC unroll 7
            for (long j = 0; j < kTile; ++j) sums[j] += weight * At(row + (tap + j * stride) * kLanes);
          }
        }
#pragma GCC unroll 7
        for (long j = 0; j < kTile; ++j) {
          if (column + j < pixels) Store(to + (column + j) * channels + c, sums[j], std::min(kLanes, channels - c));
        }
      }
    }
  }

  using RowFilter = void (DepthwiseConvolution::*)(const float* const*, long, long, const float*, const float*, long,
                                                   float*) const;

  // The usual widths get loops that are fully unrolled.
  template <long kStride>
  RowFilter RowFilterFor() const {
    if (window_.width == 3) return &DepthwiseConvolution::FilterRow<3, kStride>;
    if (window_.width == 5) return &DepthwiseConvolution::FilterRow<5, kStride>;
    return window_.width == 7 ? &DepthwiseConvolution::FilterRow<7, kStride> : &DepthwiseConvolution::FilterRow<0, 0>;
  }

  // Adds one row's terms to so many taps' sums, at most kTaps at a time.
  template <long kTaps>
  void Correlate(const float* pixels, const float* gradients, long count, float* sum, long taps) const {
    for (; taps >= kTaps; taps -= kTaps, pixels += kTaps * kLanes, sum += kTaps * kLanes) {
      Vector sums[kTaps] = {};
      for (long at = 0; at < count * kLanes; at += kLanes) {
#pragma GCC unroll 7
        for (long j = 0; j < kTaps; ++j) sums[j] += At(gradients + at) * At(pixels + at * window_.stride + j * kLanes);
      }
#pragma GCC unroll 7
      for (long j = 0; j < kTaps; ++j) At(sum + j * kLanes) += sums[j];
    }
    if constexpr (kTaps > 1) Correlate<kTaps - 2>(pixels, gradients, count, sum, taps);
  }

  const long channels_;
  const Window window_;
  const long taps_;
};

}  // namespace fused
