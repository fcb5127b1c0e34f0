// What the precompiled operators need beyond the fused kernels: reading operands, and walks of any length.
//
// Operand 0 is the result. The operator's series follow it, and then its numbers. A panel here has no look-back rows,
// because the chunk is the whole market.
#pragma once
#include "cell.h"
#include "order.h"
#include "walk.h"

// Returns the current row of a series that is either a panel or a constant.
FN real operand(const Cell& at, int number) {
  const Operand& own = at.chunk.operands[number];
  return own.whole < 0 ? constant(own.value) : at.panel(number)(0);
}

// Stores the result in a panel, or in a column. A column holds no -0, as it may become an output.
FN void finish(const Cell& at, real x) {
  if (at.chunk.writes_column) at.bars.scatter(at.chunk.columns + at.chunk.panel_start(0), 0, 0, x + real(0));
  else at.keep(0, x);
}

// A window's numbers, which are the operands from `first` on.
struct WindowNumbers {
  int length, min_periods;
  double setting;
  // The case of the kernel's switch, and whether the sums must be float64 in either precision.
  int variant;
  bool in_float64;

  FN WindowNumbers(const Chunk& chunk, int first)
      : length(int(chunk.operands[first].whole)),
        min_periods(int(chunk.operands[first + 1].whole)),
        setting(chunk.operands[first + 2].value),
        variant(int(chunk.operands[first + 3].whole)),
        in_float64(chunk.operands[first + 4].whole) {}
};

template <class Accumulator, class... Rows> FN Accumulator starting_from(const Newest& newest, Rows...) {
  if constexpr (sizeof...(Rows) == 1) return Accumulator(newest.x); else return Accumulator(newest.x, newest.y);
}

// Adds a window's rows to the accumulator of its values, and to the accumulator that counts them.
template <class Counts, class Accumulator, class Counter, class... Rows>
FN void add_rows(int depth, Accumulator& sums, Counter& counter, Rows... rows) {
  UNROLL_ANY_WALK for (int age = 0; age < depth; age++) {
    sums.add(Counts{}, age, rows(age)...);
    counter.add(Counts{}, age, rows(age)...);
  }
}

// Walks a window whose numbers are known only at run time, and returns result(accumulator, window). It takes the same
// steps as the loops that codegen/rolling_kernel.py writes for a known length.
template <class Accumulator, class Result, class... Rows>
FN real walk(const Cell& at, const WindowNumbers& n, Result result, Rows... rows) {
  const int depth = at.at_most(n.length);
  if (depth < n.min_periods) return missing();
  const bool requires_all_rows = n.min_periods == n.length;
  Accumulator sums = starting_from<Accumulator>(Newest(at.is_listed(), requires_all_rows ? 1 : depth, rows...), rows...);
  Count<real> count;
  mask enough;
  if (requires_all_rows) {
    AllPresent<real> all;
    add_rows<AllRows>(depth, sums, all, rows...);
    count.values = real(n.length);
    enough = all.holds();
  } else {
    add_rows<PresentRows>(depth, sums, count, rows...);
    enough = count.values >= real(n.min_periods);
  }
  const real current[] = {rows(0)...};
  const Window w{count.values, at.history, current[0], mask(at.is_listed() & enough), n.length, depth, n.setting};
  return w.checked(result(sums, w));
}
