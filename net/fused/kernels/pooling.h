// The layers that change a map's size.
#pragma once
#include "output.h"

namespace fused {

// compute(image, row, values: [columns, channels]) for each row of the output.
template <class Compute>
void ForEachRow(Output& output, Compute compute) {
  const Map& y = output.y;
  ParallelFor(y.images * y.height, [&](long, long first, long end) {
    for (long line = first; line < end; ++line) {
      float* values = output.Buffer(line * y.width, y.width);
      compute(line / y.height, line % y.height, values);
      output.Write(line * y.width, y.width, values);
    }
  });
}

// add(image, row, dy: [columns, channels], dx: [height, width, channels]) for each row of the output's gradient.
template <class Add>
void ForEachRowBackward(OutputGradient& gradient, const Map& dx, Add add) {
  const Map& y = gradient.y;
  const long area = dx.height * dx.width;
  ParallelFor(y.images, [&](long, long first, long end) {
    static thread_local Scratch memory;
    for (long image = first; image < end; ++image) {
      float* sums = dx.Buffer(image * area, area, memory);
      std::fill_n(sums, area * dx.channels, 0.f);
      for (long row = 0; row < y.height; ++row)
        add(image, row, gradient.Take((image * y.height + row) * y.width, y.width).data, sums);
      dx.Write(image * area, area, sums);
    }
  });
}

// visit(offset in the output's row, lanes, the maxima, under) for each vector of a row of a max-pool.
// under(each) calls each(offset in the image, values) for the pixels under its window.
template <class Visit>
FUSED_INLINE inline void ForEachMaximum(const Map x, const Window window, long image, long row, long columns,
                                        const Visit visit) {
  const Run pixels = x.From(image * x.height * x.width);
  const long top = row * window.stride - window.pad, channels = x.channels, line = x.width * channels;
  const long first_row = std::max(top, 0L) * line, end_row = std::min(top + window.height, x.height) * line;
  for (long column = 0; column < columns; ++column) {
    const long left = column * window.stride - window.pad;
    const long first = std::max(left, 0L) * channels, end = std::min(left + window.width, x.width) * channels;
    ForEachVector(channels, [&](long c, long lanes) FUSED_INLINE {
      const auto under = [&](auto each) FUSED_INLINE {
        for (long i = first_row + c; i < end_row; i += line) {
          for (long at = i + first; at < i + end; at += channels) each(at, pixels.Load(at, lanes));
        }
      };
      Vector best = first_row < end_row && first < end ? pixels.Load(first_row + first + c, lanes) : Vector{};
      under([&](long, Vector next) FUSED_INLINE { best = next > best ? next : best; });
      visit(column * channels + c, lanes, best, under);
    });
  }
}

// x: [images, height, width, channels]; y: [images, rows, columns, channels]
inline void MaxPool(const Map& x, const Window& window, Output& output) {
  ForEachRow(output, [&](long image, long row, float* y) {
    ForEachMaximum(x, window, image, row, output.y.width,
                   [=](long at, long lanes, Vector best, auto) FUSED_INLINE { Store(y + at, best, lanes); });
  });
}

// The first of equal maxima gets the gradient.
inline void MaxPoolBackward(const Map& x, const Window& window, OutputGradient& gradient, const Map& dx) {
  ForEachRowBackward(gradient, dx, [&](long image, long row, const float* dy, float* sums) {
    ForEachMaximum(x, window, image, row, gradient.y.width,
                   [=](long at, long lanes, Vector best, auto under) FUSED_INLINE {
                     Vector unclaimed = Load(dy + at, lanes);
                     under([&](long pixel, Vector values) FUSED_INLINE {
                       const auto wins = values == best;
                       Store(sums + pixel, Load(sums + pixel, lanes) + (wins ? unclaimed : 0), lanes);
                       unclaimed = wins ? 0 : unclaimed;
                     });
                   });
  });
}

// x: [images, height, width, channels]; y: [images, 1, 1, channels]
inline void MeanPool(const Map& x, const Map& y) {
  const long area = x.height * x.width;
  ParallelFor(x.images, [&](long, long first, long end) {
    for (long image = first; image < end; ++image) {
      float* mean = y.Pixel(image);
      const float* pixels = x.Pixel(image * area);
      std::fill_n(mean, x.channels, 0.f);
      ForEachOf(area, x.channels, [=](long at, long c) { mean[c] += pixels[at]; });
      for (long c = 0; c < x.channels; ++c) mean[c] /= area;
    }
  });
}

inline void MeanPoolBackward(const Map& dy, const Map& dx) {
  const long area = dx.height * dx.width;
  ParallelFor(dx.images, [&](long, long first, long end) {
    for (long image = first; image < end; ++image) {
      float *to = dx.Pixel(image * area), *from = dy.Pixel(image), inverse_count = 1.f / area;
      ForEachOf(area, dx.channels, [=](long at, long c) { to[at] = inverse_count * from[c]; });
    }
  });
}

// Bilinear resizing with the corners aligned, of x to y's height and width. Each row of y is made from a `line`,
// [x's width, channels], that lies between two rows of x.
class Resize {
 public:
  Resize(const Map& x, const Map& y) : x_(x), rows_(Along(x.height, y.height)), columns_(Along(x.width, y.width)) {}

  void Forward(Output& output) const {
    const long channels = x_.channels, size = x_.width * channels;
    ForEachRow(output, [&](long image, long row, float* y) {
      float* line = Line();
      Mix(x_.From(image * x_.height * x_.width), rows_[row], size, line);
      for (const Between& column : columns_) Mix(line, column, channels, y), y += channels;
    });
  }

  void Backward(OutputGradient& gradient, const Map& dx) const {
    const long channels = x_.channels, size = x_.width * channels;
    ForEachRowBackward(gradient, dx, [&](long, long row, const float* dy, float* sums) {
      float* line = Line();
      std::fill_n(line, size, 0.f);
      for (const Between& column : columns_) Share(dy, column, channels, line), dy += channels;
      Share(line, rows_[row], size, sums);
    });
  }

 private:
  struct Between {
    long before, after;
    float weight;  // of the one after
  };

  // Where each of `to` positions lies among `from`.
  static std::vector<Between> Along(long from, long to) {
    std::vector<Between> places;
    for (long i = 0; i < to; ++i) {
      const float place = i * (from - 1.f) / std::max(to - 1, 1L);
      places.push_back({long(place), std::min(long(place) + 1, from - 1), place - long(place)});
    }
    return places;
  }

  // pieces: [any, size] -> to: [size]
  FUSED_INLINE static void Mix(const Run pieces, const Between place, long size, float* to) {
    const Run before = pieces.From(place.before * size), after = pieces.From(place.after * size);
    ForEachVector(size, [=](long at, long lanes) FUSED_INLINE {
      Store(to + at, (1 - place.weight) * before.Load(at, lanes) + place.weight * after.Load(at, lanes), lanes);
    });
  }

  // The reverse, for a gradient.
  FUSED_INLINE static void Share(const float* from, const Between place, long size, float* pieces) {
    AddScaled(from, 1 - place.weight, size, pieces + place.before * size);
    AddScaled(from, place.weight, size, pieces + place.after * size);
  }

  float* Line() const {
    static thread_local Scratch memory;
    return memory.Get(x_.width * x_.channels);
  }

  const Map x_;
  const std::vector<Between> rows_, columns_;
};

}  // namespace fused
