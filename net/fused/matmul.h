// Single-threaded matrix products for blocks that fit the cache. BLAS copies both operands at every
// call, which costs as much as the product when one side is only 32 channels wide.
#pragma once
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace fused {

#ifdef __AVX512F__
constexpr long kLanes = 16;
#else
constexpr long kLanes = 8;
#endif
using Vector = float __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
constexpr long kTileRows = 6, kTileColumns = 2 * kLanes;  // twelve accumulators, in registers
constexpr long kDepth = 256;                              // of one pass, so that a tile's operands stay in L1

inline Vector& At(float* address) { return *reinterpret_cast<Vector*>(address); }
inline const Vector& At(const float* address) { return *reinterpret_cast<const Vector*>(address); }
inline long RoundUp(long value, long step) { return (value + step - 1) / step * step; }

// Memory that a thread keeps between calls: fresh pages are slower than the arithmetic.
class Scratch {
 public:
  ~Scratch() { std::free(data_); }
  float* Get(long size) {
    if (size > size_) {
      std::free(data_);
      const long huge_page = 2 << 20, bytes = RoundUp(4 * size, huge_page);
      data_ = static_cast<float*>(aligned_alloc(huge_page, bytes));
      if (!data_) throw std::bad_alloc();
      madvise(data_, bytes, MADV_HUGEPAGE);
      size_ = bytes / 4;
    }
    return data_;
  }

 private:
  float* data_ = nullptr;
  long size_ = 0;
};

struct Matrix {
  const float* data;
  long rows, columns, row_step, column_step;
  Matrix Transposed() const { return {data, columns, rows, column_step, row_step}; }
};

inline Matrix RowMajor(const float* data, long rows, long columns) { return {data, rows, columns, columns, 1}; }

// A right-hand operand as panels of kTileColumns, padded with zeros.
struct Panels {
  float* data;
  long rows, columns;
  static long Size(long rows, long columns) { return rows * RoundUp(columns, kTileColumns); }
  float* Row(long row, long column) const { return data + column * rows + row * kTileColumns; }
};

inline Panels Pack(const Matrix& b, float* memory) {
  Panels panels{memory, b.rows, b.columns};
  for (long band = 0; band < b.rows; band += 16) {  // in bands, so that neither side is read against its grain
    for (long column = 0; column < b.columns; column += kTileColumns) {
      const long width = std::min(+kTileColumns, b.columns - column);
      for (long row = band; row < std::min(band + 16, b.rows); ++row) {
        const float* from = b.data + row * b.row_step + column * b.column_step;
        float* to = panels.Row(row, column);
        if (width == kTileColumns && b.column_step == 1) {
          At(to) = At(from), At(to + kLanes) = At(from + kLanes);
        } else {
          for (long j = 0; j < kTileColumns; ++j) to[j] = j < width ? from[j * b.column_step] : 0;
        }
      }
    }
  }
  return panels;
}

// Memory that is needed next. It is fetched a line at a time between the products, while the bus is idle.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const float* start, long size) : next_(start), end_(start ? start + size : start) {}
  void Step() {
    if (next_ < end_) __builtin_prefetch(next_, 0, 2), next_ += 16;
  }

 private:
  const float *next_ = nullptr, *end_ = nullptr;
};

__attribute__((always_inline)) inline void MultiplyTile(const float* const* a, long a_step, const float* b, long depth,
                                                        const float* start, float* c, long c_step, Lookahead& one, Lookahead& two) {
  Vector sums[kTileRows][2] = {};
  const auto add_products = [&](long k) __attribute__((always_inline)) {
    const Vector left = At(b + k * kTileColumns), right = At(b + k * kTileColumns + kLanes);
#pragma GCC unroll 6
    for (long i = 0; i < kTileRows; ++i) {
      sums[i][0] += a[i][k * a_step] * left;
      sums[i][1] += a[i][k * a_step] * right;
    }
  };
  long k = 0;
  for (; k + 4 <= depth; k += 4) {
    one.Step(), two.Step();
    add_products(k), add_products(k + 1), add_products(k + 2), add_products(k + 3);
  }
  for (; k < depth; ++k) add_products(k);
#pragma GCC unroll 6
  for (long i = 0; i < kTileRows; ++i) {
    if (start) sums[i][0] += At(start + i * c_step), sums[i][1] += At(start + i * c_step + kLanes);
    At(c + i * c_step) = sums[i][0], At(c + i * c_step + kLanes) = sums[i][1];
  }
}

// c = a b, plus `addend` unless that is null. Both are row-major, and may be the same.
inline void Multiply(const Matrix& a, const Panels& b, const float* addend, float* c, Lookahead one = {}, Lookahead two = {}) {
  alignas(64) float strip[kDepth * kTileRows + 8], edge[kTileRows * kTileColumns];
  const long n = b.columns, pass = RoundUp(a.columns, kDepth) / kDepth, stride = RoundUp(a.columns, pass) / pass;
  for (long k = 0; k < a.columns; k += stride, addend = c) {
    const long depth = std::min(stride, a.columns - k);
    for (long row = 0; row < a.rows; row += kTileRows) {
      const long height = std::min(+kTileRows, a.rows - row);
      const float* corner = a.data + row * a.row_step + k * a.column_step;
      const float* rows[kTileRows];
      const bool transposed = a.column_step != 1;
      for (long i = 0; i < kTileRows; ++i) rows[i] = corner + std::min(i, height - 1) * a.row_step;
      // Read in place, a transposed operand would evict itself from the cache.
      for (long p = 0; transposed && p < depth; ++p) {
        if (height == kTileRows && a.row_step == 1) {
          std::memcpy(strip + p * kTileRows, corner + p * a.column_step, 4 * kTileRows);
        } else {
          for (long i = 0; i < kTileRows; ++i) strip[p * kTileRows + i] = rows[i][p * a.column_step];
        }
      }
      const float* const stripped[] = {strip, strip + 1, strip + 2, strip + 3, strip + 4, strip + 5};
      for (long column = 0; column < n; column += kTileColumns) {
        const long width = std::min(+kTileColumns, n - column), at = row * n + column;
        const bool whole = height == kTileRows && width == kTileColumns;
        const float* start = whole && addend ? addend + at : nullptr;
        float* to = whole ? c + at : edge;
        if (transposed) {
          MultiplyTile(stripped, kTileRows, b.Row(k, column), depth, start, to, whole ? n : kTileColumns, one, two);
        } else {
          MultiplyTile(rows, 1, b.Row(k, column), depth, start, to, whole ? n : kTileColumns, one, two);
        }
        for (long i = 0; !whole && i < height; ++i) {
          for (long j = 0; j < width; ++j) c[at + i * n + j] = edge[i * kTileColumns + j] + (addend ? addend[at + i * n + j] : 0);
        }
      }
    }
  }
}

}  // namespace fused
