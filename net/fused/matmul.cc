// From the inside out: six rows by a panel or two in registers, those rows by all panels, and blocks that fit the
// caches.
#include "matmul.h"

namespace fused {
namespace {

constexpr bool kRoomy = kLanes == 16;     // with AVX-512 come twice the registers, and a megabyte of L2
constexpr long kPanels = kRoomy ? 2 : 1;  // whose sums for six rows fit the registers
constexpr long kAcross = kPanels * kPanelColumns;
constexpr long kDepth = kRoomy ? 512 : 256;           // of one pass; without AVX-512, so that a panel stays in L1
constexpr long kCached = (kRoomy ? 128 : 48) * 1024;  // floats of b that stay in L2 while all rows of a go by
constexpr long kWideRows = 132;                       // of a, that stay in L2 while all panels of a larger b go by

template <bool kTransposed, bool kBFloat16>
struct Kernel {
  // c[kRows, kVectors * kLanes] = a[kRows, depth] b[depth, kVectors * kLanes], from the start of a panel.
  template <long kRows, long kVectors>
  __attribute__((always_inline)) static void InRegisters(const Matrix a, const Panels b, const Target c, Lookahead& one,
                                                         Lookahead& two) {
    Vector sums[kRows][kVectors] = {};
    const float *left = a.data, *right = b.data;
    const auto add_products = [&](long k) __attribute__((always_inline)) {
      Vector row[kVectors];
#pragma GCC unroll 4
      for (long j = 0; j < kVectors; ++j) row[j] = At(right + k * b.row_step + j / 2 * b.panel_step + j % 2 * kLanes);
#pragma GCC unroll 8
      for (long i = 0; i < kRows; ++i) {
        const float factor = left[kTransposed ? i + k * a.column_step : i * a.row_step + k];
#pragma GCC unroll 4
        for (long j = 0; j < kVectors; ++j) sums[i][j] = Added(sums[i][j], factor, row[j]);
      }
    };
#pragma GCC unroll 8
    for (long i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (long last = kVectors * kLanes - 1; last > 0; last -= 16) __builtin_prefetch(c.data + i * c.step + last);
    }
    long k = 0;
    for (; k + 4 <= a.columns; k += 4)
      one.Step(), two.Step(), add_products(k), add_products(k + 1), add_products(k + 2), add_products(k + 3);
    for (; k < a.columns; ++k) add_products(k);
#pragma GCC unroll 8
    for (long i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (long j = 0; j < kVectors; ++j) {
        const long at = i * c.step + j * kLanes;
        const Vector sum = c.bias ? sums[i][j] + At(c.bias + j * kLanes) : sums[i][j];
        At(c.data + at) = c.addend ? sum + At(c.addend + at) : sum;
      }
    }
  }

  __attribute__((always_inline)) static Vector Added(Vector sum, float factor, Vector others) {
    if constexpr (kBFloat16) return AddPairProducts(sum, factor, others);
#ifdef __FMA__
    // Left to itself, GCC moves the sums from register to register until some must go to memory.
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(factor - Vector{}), "v"(others));
    return sum;
#else
    return sum + factor * others;
#endif
  }

  template <long kRows>
  __attribute__((always_inline)) static void Rows(const Matrix a, Panels b, Target c, Lookahead& one, Lookahead& two) {
    const auto pass_by = [&](long panels) { b = b.From(panels), c = c.From(0, panels * kPanelColumns); };
    if constexpr (kPanels == 2 && kRows <= 6)
      for (; b.columns >= kAcross; pass_by(2)) InRegisters<kRows, 4>(a, b, c, one, two);
    for (; b.columns >= kPanelColumns; pass_by(1)) InRegisters<kRows, 2>(a, b, c, one, two);
    if (b.columns == kLanes) {
      InRegisters<kRows, 1>(a, b, c, one, two);
    } else if (b.columns) {
      float edge[kRows][kPanelColumns];
      InRegisters<kRows, 2>(a, b, {edge[0], nullptr, kPanelColumns}, one, two);
      for (long i = 0; i < kRows; ++i) Store(edge[i], b.columns, c.From(i, 0));
    }
  }

  __attribute__((noinline)) static void Store(const float* row, long columns, const Target& c) {
    for (long j = 0; j < columns; ++j) c.data[j] = row[j] + (c.bias ? c.bias[j] : 0) + (c.addend ? c.addend[j] : 0);
  }

  static void Block(Matrix a, const Panels b, Target c, Lookahead& first, Lookahead& second) {
    Lookahead one = first, two = second;  // in registers
    const auto pass_by = [&](long rows) { a = a.Rows(rows, a.rows), c = c.From(rows, 0); };
    if constexpr (kRoomy)  // a single panel leaves registers for more rows
      for (; b.columns < kAcross && a.rows >= 8 && a.rows != 10; pass_by(8)) Rows<8>(a, b, c, one, two);
    // Fewer than four rows would leave the adders idle, so the last seven to nine are divided evenly.
    for (; a.rows >= 10 || a.rows == 6; pass_by(6)) Rows<6>(a, b, c, one, two);
    for (; a.rows == 9 || a.rows == 5; pass_by(5)) Rows<5>(a, b, c, one, two);
    for (; a.rows >= 4; pass_by(4)) Rows<4>(a, b, c, one, two);
    for (; a.rows == 3; pass_by(3)) Rows<3>(a, b, c, one, two);
    for (; a.rows >= 1; pass_by(1)) Rows<1>(a, b, c, one, two);
    first = one, second = two;
  }
};

void MultiplyBlock(const Matrix& a, const Panels& b, const Target& c, Lookahead& one, Lookahead& two) {
  const bool transposed = a.column_step != 1;
  (b.bfloat16 ? (transposed ? Kernel<true, true>::Block : Kernel<false, true>::Block)
              : (transposed ? Kernel<true, false>::Block : Kernel<false, false>::Block))(a, b, c, one, two);
}

// For a b that does not fit L2. Each panel meets many rows, while the next one is fetched.
void MultiplyByPanels(const Matrix& a, const Panels& b, const Target& c, Lookahead& other) {
  static thread_local Scratch memory;
  for (long row = 0; row < a.rows; row += kWideRows) {
    const Matrix rows = Compact(a.Rows(row, kWideRows), memory);
    for (long column = 0; column < b.columns; column += kAcross) {
      Panels panels = b.From(column / kPanelColumns);
      panels.columns = std::min(kAcross, panels.columns);
      const long size = a.columns * kPanelColumns;
      Lookahead next(panels.From(kPanels).data, size), after_next(panels.From(kPanels + 1).data, size);
      MultiplyBlock(rows, panels, c.From(row, column), next, kPanels == 2 ? after_next : other);
    }
  }
}

}  // namespace

void Multiply(const Matrix& left, const Panels& right, const Target& target, Lookahead one, Lookahead two) {
  static thread_local Scratch memory;
  const Matrix a = right.bfloat16 ? Folded(left, memory) : left;
  const long passes = RoundUp(a.columns, kDepth) / kDepth, depth = RoundUp(a.columns, passes) / passes;
  Panels b = right;
  Target c = target;
  for (long k = 0; k < a.columns; k += depth, b.data += depth * b.row_step, c = {c.data, c.data, c.step}) {
    depth* b.columns > kCached ? MultiplyByPanels(a.Columns(k, depth), b, c, one)
                               : MultiplyBlock(a.Columns(k, depth), b, c, one, two);
  }
}

}  // namespace fused
