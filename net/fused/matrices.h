// Views of matrices, and the forms in which matmul.h takes them.
#pragma once
#include "bfloat16.h"
#include "maps.h"

namespace fused {

constexpr long kPanelColumns = 2 * kLanes;  // the sums of a few such rows fill the registers

// [rows, columns], with element (i, j) at data[i * row_step + j * column_step]. One of the steps is 1.
struct Matrix {
  const float* data;
  long rows, columns, row_step, column_step;
  Matrix Transposed() const { return {data, columns, rows, column_step, row_step}; }
  // At most so many rows, from the first on.
  Matrix Rows(long first, long count) const {
    return {data + first * row_step, std::min(count, rows - first), columns, row_step, column_step};
  }
  Matrix Columns(long first, long count) const { return Transposed().Rows(first, count).Transposed(); }
};

inline Matrix RowMajor(const float* data, long rows, long columns) { return {data, rows, columns, columns, 1}; }

// Into rows that are `step` apart.
inline void Copy(const Matrix& from, float* to, long step) {
  const bool straight = from.column_step == 1;
  const long columns = from.columns / kLanes * kLanes, rows = straight ? from.rows : from.rows / kLanes * kLanes;
  for (long i = 0; i < rows; i += straight ? 1 : kLanes) {
    for (long j = 0; j < columns; j += kLanes) {
      const float* corner = from.data + i * from.row_step + j * from.column_step;
      straight ? void(At(to + i * step + j) = At(corner))
               : TransposeSquare(corner, from.column_step, to + i * step + j, step);
    }
  }
  for (long i = columns < from.columns ? 0 : rows; i < from.rows; ++i) {
    for (long j = i < rows ? columns : 0; j < from.columns; ++j)
      to[i * step + j] = from.data[i * from.row_step + j * from.column_step];
  }
}

// A copy that runs along the same axis, and that fits the cache whatever the original's steps are.
inline Matrix Compact(const Matrix& whole, Scratch& memory) {
  if (whole.column_step != 1) return Compact(whole.Transposed(), memory).Transposed();
  const long step = Spaced(whole.columns);
  float* copy = memory.Get(whole.rows * step);
  Copy(whole, copy, step);
  return {copy, whole.rows, whole.columns, step, 1};
}

// In bfloat16: column j holds the pairs of columns j and j + half. A product's two sides fold their depth alike.
inline Matrix Folded(const Matrix& a, Scratch& memory) {
  const long half = (a.columns + 1) / 2, paired = a.columns - half;
  const bool by_rows = a.column_step == 1;
  const long lines = by_rows ? a.rows : half, length = by_rows ? half : a.rows, step = Spaced(length);
  float* folded = memory.Get(lines * step);
  for (long line = 0; line < lines; ++line) {
    const float *upper = a.data + line * (by_rows ? a.row_step : a.column_step), *lower = upper + half * a.column_step;
    const long whole = by_rows ? paired : line < paired ? length : 0;
    float* to = folded + line * step;
#pragma omp simd
    for (long i = 0; i < whole; ++i) to[i] = Pair(upper[i], lower[i]);
    for (long i = whole; i < length; ++i) to[i] = Pair(upper[i], 0);
  }
  return {folded, a.rows, half, by_rows ? step : 1, by_rows ? 1 : step};
}

// A right-hand operand of [rows, columns], packed as [columns / kPanelColumns, rows, kPanelColumns].
struct Panels {
  const float* data;
  long columns, row_step, panel_step;
  bool bfloat16 = false;  // then its rows are folded
  Panels From(long panel) const {
    return {data + panel * panel_step, columns - panel * kPanelColumns, row_step, panel_step, bfloat16};
  }
  static long Size(long rows, long columns, bool bfloat16 = false) {
    return (bfloat16 ? (rows + 1) / 2 : rows) * RoundUp(columns, kPanelColumns);
  }
  static Panels Packed(const float* data, long rows, long columns, bool bfloat16 = false) {
    return {data, columns, kPanelColumns, Size(rows, kPanelColumns, bfloat16), bfloat16};
  }
  // Only for rows of whole vectors.
  static Panels InPlace(const Matrix& b) { return {b.data, b.columns, b.row_step, kPanelColumns}; }
};

// packed: [Panels::Size(b.rows, b.columns, bfloat16)]. The last panel is padded with zeros.
inline Panels Pack(Matrix b, float* packed, bool bfloat16) {
  static thread_local Scratch folded;
  const Panels panels = Panels::Packed(packed, b.rows, b.columns, bfloat16);
  if (bfloat16) b = Folded(b.Transposed(), folded).Transposed();
  const long band = b.column_step == 1 ? 16 : b.rows;  // so that neither side is read against its grain
  const long across = RoundUp(b.columns, kPanelColumns) / kPanelColumns;
  ParallelFor(RoundUp(b.rows, band) / band * across, [&](long, long first, long end) {
    for (long piece = first; piece < end; ++piece) {
      const long row = piece / across * band, column = piece % across * kPanelColumns;
      const Matrix from = b.Rows(row, band).Columns(column, kPanelColumns);
      float* to = packed + column * b.rows + row * kPanelColumns;
      if (from.columns < kPanelColumns) std::fill_n(to, from.rows * kPanelColumns, 0.f);
      Copy(from, to, kPanelColumns);
    }
  });
  return panels;
}

inline Panels Pack(const Matrix& b, Scratch& memory, bool bfloat16) {
  return Pack(b, memory.Get(Panels::Size(b.rows, b.columns, bfloat16)), bfloat16);
}

}  // namespace fused
