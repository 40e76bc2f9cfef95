// Views of matrices, and the forms in which matmul.h takes them.
#pragma once
#include "maps.h"

namespace fused {

constexpr long kPanelColumns = 2 * kLanes;  // the sums of a few such rows fill the registers

// [rows, columns], with element (i, j) at data[i * row_step + j * column_step]. One of the steps is 1.
struct Matrix {
  const float* data;
  long rows, columns, row_step, column_step;
  bool bfloat16 = false;  // then it must be folded before anything but Transposed
  Matrix Transposed() const { return {data, columns, rows, column_step, row_step, bfloat16}; }
  // At most so many rows, from the first on.
  Matrix Rows(long first, long count) const {
    return {data + first * row_step, std::min(count, rows - first), columns, row_step, column_step};
  }
  Matrix Columns(long first, long count) const { return Transposed().Rows(first, count).Transposed(); }
};

inline Matrix RowMajor(const Run run, long rows, long columns) {
  return {run.data, rows, columns, columns, 1, run.bfloat16};
}

// Into rows that are `step` apart.
inline void Copy(const Matrix& from, float* to, long step) {
  if (from.column_step == 1) {
    for (long i = 0; i < from.rows; ++i) CopyShort(from.data + i * from.row_step, from.columns, to + i * step);
    return;
  }
  const long columns = from.columns / kLanes * kLanes, rows = from.rows / kLanes * kLanes;
  for (long i = 0; i < rows; i += kLanes) {
    for (long j = 0; j < columns; j += kLanes)
      TransposeSquare(from.data + i + j * from.column_step, from.column_step, to + i * step + j, step);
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

// In bfloat16: column j holds the pairs of columns 2 j and 2 j + 1. A product's two sides fold their depth alike.
// Rows that are stored in bfloat16 already have that form.
inline Matrix Folded(const Matrix& a, Scratch& memory) {
  const long half = (a.columns + 1) / 2;
  const Run from(a.data, a.bfloat16);
  if (a.column_step == 1) {
    if (a.bfloat16 && a.columns % 2 == 0 && a.row_step % 2 == 0) return {a.data, a.rows, half, a.row_step / 2, 1};
    const long step = Spaced(half);
    float* folded = memory.Get(a.rows * step);
    for (long i = 0; i < a.rows; ++i) {
      if (a.columns % 2) folded[i * step + half - 1] = 0;
      Convert(from.From(i * a.row_step), a.columns, {folded + i * step, true});
    }
    return {folded, a.rows, half, step, 1};
  }
  const long step = Spaced(a.rows);
  float* folded = memory.Get(half * step);
  const auto bits = [=](long at, long lanes) FUSED_INLINE {
    return Words(from.bfloat16 ? from.Load(at, lanes) : Widened(Narrowed(from.Load(at, lanes))));
  };
  for (long j = 0; j < half; ++j) {
    const long even = 2 * j * a.column_step, odd = even + a.column_step;
    ForEachVector(a.rows, [=, is_pair = 2 * j + 1 < a.columns](long at, long lanes) FUSED_INLINE {
      Store(folded + j * step + at, Vector(bits(even + at, lanes) >> 16 | (is_pair ? bits(odd + at, lanes) : Words{})),
            lanes);
    });
  }
  return {folded, a.rows, half, 1, step};
}

// A right-hand operand of [rows, columns], packed as [columns / kPanelColumns, rows, kPanelColumns].
struct Panels {
  const float* data;
  long columns, row_step, panel_step;
  bool bfloat16 = false;  // then its rows are folded
  Panels From(long panel) const {
    return {data + panel * panel_step, columns - panel * kPanelColumns, row_step, panel_step, bfloat16};
  }
  Panels Until(long end) const { return {data, std::min(end, columns), row_step, panel_step, bfloat16}; }
  static long Size(long rows, long columns, bool bfloat16 = false) {
    return (bfloat16 ? (rows + 1) / 2 : rows) * RoundUp(columns, kPanelColumns);
  }
  static Panels Packed(const float* data, long rows, long columns, bool bfloat16 = false) {
    return {data, columns, kPanelColumns, Size(rows, kPanelColumns, bfloat16), bfloat16};
  }
  // Its rows are read in whole vectors.
  static Panels InPlace(const Matrix& b, bool bfloat16 = false) {
    return {b.data, b.columns, b.row_step, kPanelColumns, bfloat16};
  }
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

// For rows that are in the cache and meet only one left side, which would not repay a copy.
inline Panels PackIfNeeded(const Matrix& b, Scratch& memory, bool bfloat16) {
  if (b.columns % kLanes) return Pack(b, memory, bfloat16);
  return Panels::InPlace(bfloat16 ? Folded(b.Transposed(), memory).Transposed() : b, bfloat16);
}

}  // namespace fused
