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
constexpr long kBetweenFetches = kRoomy ? 16 : 32;    // steps along the depth

template <long kValue>
using Count = std::integral_constant<long, kValue>;

template <bool kTransposed, bool kBFloat16>
struct Kernel {
  // c[kRows, kVectors * kLanes] = a[kRows, depth] b[depth, kVectors * kLanes], from the start of a panel.
  // Of the last vector, only so many lanes count.
  template <long kRows, long kVectors>
  FUSED_INLINE static void InRegisters(const Matrix a, const Panels b, const Target c, long last, Lookahead* one,
                                       Lookahead* two) {
    const auto lanes = [=](long j) { return j == kVectors - 1 ? last : kLanes; };
    Vector sums[kRows][kVectors];
    ForEachSum<kRows, kVectors>([&](long i, long j) FUSED_INLINE { sums[i][j] = Vector{}; });
    const float *left = a.data, *right = b.data;
    const auto add_products = [&](long k) FUSED_INLINE {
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
    const auto offset = [=](long i, long j) { return i * c.step + j * kLanes; };
    const auto fetch = [&](long i, long j) FUSED_INLINE { __builtin_prefetch(c.data + offset(i, j)); };
    if (a.columns > kBetweenFetches) ForEachSum<kRows, kVectors>(fetch);
    for (long k = 0; k < a.columns;) {
      const long end = std::min(k + kBetweenFetches, a.columns);
      if (one) one->Step((end - k) * kRows * kVectors);
      if (two) two->Step((end - k) * kRows * kVectors);
      for (; k + 4 <= end; k += 4) add_products(k), add_products(k + 1), add_products(k + 2), add_products(k + 3);
      for (; k < end; ++k) add_products(k);
    }
    const auto add_bias = [&](long i, long j) FUSED_INLINE { sums[i][j] += Load(c.bias + j * kLanes, lanes(j)); };
    const auto add_onto = [&](long i, long j) FUSED_INLINE { sums[i][j] += Load(c.addend + offset(i, j), lanes(j)); };
    const auto store = [&](long i, long j) FUSED_INLINE { Store(c.data + offset(i, j), sums[i][j], lanes(j)); };
    if (c.bias) ForEachSum<kRows, kVectors>(add_bias);
    if (c.addend) ForEachSum<kRows, kVectors>(add_onto);
    ForEachSum<kRows, kVectors>(store);
  }

  template <long kRows, long kVectors, class Visit>
  FUSED_INLINE static void ForEachSum(Visit visit) {
#pragma GCC unroll 8
    for (long i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (long j = 0; j < kVectors; ++j) visit(i, j);
    }
  }

  FUSED_INLINE static Vector Added(Vector sum, float factor, Vector others) {
    if constexpr (kBFloat16) return AddPairProducts(sum, factor, others);
#ifdef __FMA__
    // Left to itself, GCC moves the sums from register to register until some must go to memory.
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(factor - Vector{}), "v"(others));
    return sum;
#else
    return sum + factor * others;
#endif
  }

  // The rows from `first` to `end`, by all columns. Those fill kVectors vectors or, with the most vectors, a multiple.
  template <long kRows, long kVectors>
  __attribute__((noinline)) static void Rows(const Matrix& left, long first, long end, const Panels& right,
                                             const Target& target, Lookahead* one, Lookahead* two) {
    const Matrix a = left;
    const Panels b = right;
    const Target c = target;
    for (long row = first; row < end; row += kRows) {
      for (long column = 0; column < (kVectors < 2 * kPanels ? 1 : b.columns); column += kAcross) {
        const long last = std::min(kLanes, b.columns - column - (kVectors - 1) * kLanes);
        InRegisters<kRows, kVectors>(a.Rows(row, kRows), b.From(column / kPanelColumns), c.From(row, column), last, one,
                                     two);
      }
    }
  }

  template <long kVectors>
  static void Columns(const Matrix& a, const Panels& b, const Target& c, Lookahead* one, Lookahead* two) {
    long row = 0;
    const auto take = [&](auto rows, long times) {
      if (times > 0)
        Rows<decltype(rows)::value, kVectors>(a, row, row + rows * times, b, c, one, two), row += rows * times;
    };
    // Fewer vectors leave registers for more rows. Fewer than four rows would leave the adders idle, so the last ones
    // are divided evenly.
    if constexpr (kVectors < 2 * kPanels) take(Count<8>{}, a.rows / 8 - (a.rows % 8 == 1 || a.rows % 8 == 2));
    const long left = a.rows - row;
    take(Count<6>{}, left / 6 - (left % 6 && left % 6 < 4));
    take(Count<5>{}, a.rows - row == 9 || a.rows - row == 5);
    take(Count<4>{}, (a.rows - row) / 4);
    take(Count<3>{}, (a.rows - row) / 3);
    take(Count<1>{}, a.rows - row);
  }

  static void Block(const Matrix& a, const Panels& b, const Target& c, Lookahead* one, Lookahead* two) {
    const long padded = RoundUp(b.columns, kLanes), whole = padded / kAcross * kAcross;
    const long rest = (padded - whole) / kLanes;  // in vectors
    if (whole) Columns<2 * kPanels>(a, b.Until(whole), c, one, two);
    if (!rest) return;
    const Panels last = b.From(whole / kPanelColumns);
    const Target end = c.From(0, whole);
    if (rest == 1) return Columns<1>(a, last, end, one, two);
    if constexpr (kRoomy) (rest == 2 ? Columns<2> : Columns<3>)(a, last, end, one, two);
  }
};

void MultiplyBlock(const Matrix& a, const Panels& b, const Target& c, Lookahead* one, Lookahead* two) {
  const bool transposed = a.column_step != 1;
  (b.bfloat16 ? (transposed ? Kernel<true, true>::Block : Kernel<false, true>::Block)
              : (transposed ? Kernel<true, false>::Block : Kernel<false, false>::Block))(a, b, c, one, two);
}

// For a b that does not fit L2. Each panel meets many rows, while the next one is fetched.
void MultiplyByPanels(const Matrix& a, const Panels& b, const Target& c, Lookahead* other) {
  static thread_local Scratch memory;
  for (long row = 0; row < a.rows; row += kWideRows) {
    const Matrix rows = Compact(a.Rows(row, kWideRows), memory);
    for (long column = 0; column < b.columns; column += kAcross) {
      const Panels panels = b.From(column / kPanelColumns).Until(kAcross);
      Lookahead next(rows.rows * a.columns * kAcross);
      for (long panel = 2 * kPanels - 1; panel >= kPanels; --panel)
        next.Add(panels.From(panel).data, 4 * a.columns * kPanelColumns);
      MultiplyBlock(rows, panels, c.From(row, column), &next, other);
    }
  }
}

}  // namespace

void Multiply(const Matrix& left, const Panels& right, const Target& target, Lookahead* one, Lookahead* two) {
  if (!right.bfloat16 && left.columns <= kDepth && left.columns * right.columns <= kCached)
    return MultiplyBlock(left, right, target, one, two);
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
