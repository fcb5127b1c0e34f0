// What the precompiled operators need beyond the fused kernels: reading operands, and walks of any length.
//
// Operand 0 is the result. The operator's series follow it, and then its numbers. A panel has look-back rows only if
// the chunk continues a stream, so nothing here reads further back than the stream's first row.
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

// The STRIP_ROWS consecutive cells of one symbol that a thread takes. A single operator does so little for each cell
// that it would otherwise wait for memory most of the time.
struct Strip {
  const Chunk& chunk;
  int first_row, symbol;

  FN Strip(const Chunk& chunk, int step, int symbol) : chunk(chunk), first_row(step * STRIP_ROWS), symbol(symbol) {}
  FN bool has_row(int k) const { return first_row + k < chunk.rows; }
  // Returns the k-th cell, or the chunk's last row if the strip goes past it.
  FN Cell cell(int k) const { return Cell(chunk, has_row(k) ? first_row + k : chunk.rows - 1, symbol); }

  // Stores compute(cell) for each cell. All the loads come before the first store, so they overlap.
  template <class Compute> FN void fill(Compute compute) const {
    real results[STRIP_ROWS];
    UNROLL for (int k = 0; k < STRIP_ROWS; k++) results[k] = compute(cell(k));
    UNROLL for (int k = 0; k < STRIP_ROWS; k++) finish(cell(k), results[k]);
  }
};

// A window's numbers, which are the operands from `first` on.
struct WindowNumbers {
  int length, min_periods;
  double setting;
  // The case of the kernel's switch, and whether the sums must be float64 in either precision.
  int variant;
  bool in_float64;
  double decay;

  FN WindowNumbers(const Chunk& chunk, int first)
      : length(int(chunk.operands[first].whole)),
        min_periods(int(chunk.operands[first + 1].whole)),
        setting(chunk.operands[first + 2].value),
        variant(int(chunk.operands[first + 3].whole)),
        in_float64(chunk.operands[first + 4].whole),
        decay(chunk.operands[first + 5].value) {}
};

// A series' values at one age, as seen from each of COUNT consecutive cells. Growing one row older takes only one load,
// because each cell then sees what the cell before it saw.
template <int COUNT> struct SlidingRows {
  Stored from_first;
  // The greatest age that the first cell's window has in the stream.
  int oldest;
  real seen[COUNT];

  FN SlidingRows(const Strip& strip, int panel, int length)
      : from_first(strip.cell(0).panel(panel)), oldest(strip.cell(0).at_most(length) - 1) {
    UNROLL for (int k = 0; k < COUNT; k++) seen[k] = strip.cell(k).panel(panel)(0);
  }
  FN void move_to(int age) {
    UNROLL for (int k = COUNT - 1; k > 0; k--) seen[k] = seen[k - 1];
    seen[0] = age <= oldest ? from_first(age) : missing();
  }
};

// Adds the rows of several cells' windows to the accumulators of their values, and to those that count them.
template <class Counts, int COUNT, class Accumulator, class Counter, class... Series>
FN void add_rows(int depth, Accumulator (&sums)[COUNT], Counter (&counters)[COUNT], Series... series) {
  UNROLL_ANY_WALK for (int age = 0; age < depth; age++) {
    UNROLL for (int k = 0; k < COUNT; k++) {
      sums[k].add(Counts{}, age, series.seen[k]...);
      counters[k].add(Counts{}, age, series.seen[k]...);
    }
    (series.move_to(age + 1), ...);
  }
}

// Returns a cell's accumulator before any row is added, centred on the window's newest values.
template <class Accumulator, class... Panels>
FN Accumulator empty_accumulator(const Cell& at, const WindowNumbers& n, Panels... panels) {
  const int depth = n.min_periods == n.length ? 1 : at.at_most(n.length);
  const Newest<sizeof...(panels)> newest(at.is_listed(), depth, at.panel(panels)...);
  return with_decay(newest.template start<Accumulator>(), n.decay);
}

template <int... K> struct Offsets {};

// Walks the windows of a strip's cells K together, and stores result(accumulator, window, series...) for each. A cell
// takes the same steps as in the loops that codegen/rolling_kernel.py writes for a known length.
template <class Accumulator, int... K, class Result, class... Panels>
FN void walk_cells(Offsets<K...>, const Strip& strip, const WindowNumbers& n, Result result, Panels... panels) {
  constexpr int COUNT = sizeof...(K);
  const auto empty = [&](int k) { return empty_accumulator<Accumulator>(strip.cell(k), n, panels...); };
  Accumulator sums[] = {empty(K)...};
  Count<real> counts[] = {(void(K), Count<real>())...};
  const int depth = strip.cell(COUNT - 1).at_most(n.length);
  if (n.min_periods == n.length) {
    AllPresent<real> all[] = {(void(K), AllPresent<real>())...};
    add_rows<AllRows>(depth, sums, all, SlidingRows<COUNT>(strip, panels, n.length)...);
    UNROLL for (int k = 0; k < COUNT; k++) counts[k].values = or_zero(all[k].holds(), real(depth));
  } else {
    add_rows<PresentRows>(depth, sums, counts, SlidingRows<COUNT>(strip, panels, n.length)...);
  }
  UNROLL for (int k = 0; k < COUNT; k++) {
    if (!strip.has_row(k)) break;
    const Cell at = strip.cell(k);
    const mask covered = at.is_listed() & (counts[k].values >= real(n.min_periods));
    const Window w{counts[k].values, at.history, at.panel(1)(0), covered, n.length, at.at_most(n.length), n.setting};
    finish(at, w.checked(result(sums[k], w, at.panel(panels)...)));
  }
}

// Computes a window operator on a strip. The cells share their loads, unless their accumulators are too large for that.
template <class Accumulator, class Result, class... Panels>
FN void walk(const Strip& strip, const WindowNumbers& n, Result result, Panels... panels) {
  static_assert(STRIP_ROWS == 4);
  if constexpr (sizeof(Accumulator) <= 8 * sizeof(real)) {
    walk_cells<Accumulator>(Offsets<0, 1, 2, 3>{}, strip, n, result, panels...);
  } else {
    ROLLED for (Strip rest = strip; rest.has_row(0) && rest.first_row < strip.first_row + STRIP_ROWS; rest.first_row++)
      walk_cells<Accumulator>(Offsets<0>{}, rest, n, result, panels...);
  }
}
