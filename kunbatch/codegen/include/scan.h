// Long windows, at a cost that does not grow with their length: van Herk's forward and reverse scans, on two levels.
//
// Rows are cut into blocks, and blocks into runs that are a little shorter than the window. The whole blocks of any
// window are then the end of one run and the start of the next. Both cuts are at fixed row numbers, so no bit depends
// on the chunks. With one level, a long window would leave a GPU too few threads.
#pragma once
#include "summary.h"

// As in kernels/launches.py.
constexpr int BLOCK = 16;
enum Phase { SUM_BLOCKS, SCAN_RUNS, FINISH_ROWS };

// One step of one phase. Rows are numbered from the start of the run in which the symbol's row 0 lies.
struct Stretch {
  const Chunk& chunk;
  int symbol, step, length, run_blocks;
  // The number of row 0. It differs between symbols only where gaps are skipped.
  real row_zero;
  Skew skew;

  FN Stretch(const Chunk& chunk, int symbol, int step, int length)
      : chunk(chunk),
        symbol(symbol),
        step(step),
        length(length),
        run_blocks(length / BLOCK - 1),
        row_zero(remainder_of(load_wide(chunk.anchors + symbol), wide(run_blocks * BLOCK))),
        skew(row_zero) {}

  FN int earliest() const { return -(length - 1 < chunk.rows_before ? length - 1 : chunk.rows_before); }
  FN bool meets(int block, int from) const {
    return any((real((block + 1) * BLOCK - from) > row_zero) & (real(block * BLOCK - chunk.rows) < row_zero));
  }
  FN scalar* panel(int number) const { return chunk.in_tile(symbol) + chunk.panel_starts[number]; }
  FN real read(const scalar* panel, int row) const { return skew.load(panel, row, earliest(), chunk.rows); }

  // [tile][block][which][field][TILE]
  FN double* slot(int block, int which) const {
    const long long at = (long long)(symbol / TILE - chunk.first_tile) * chunk.steps + block - chunk.first_step;
    return reinterpret_cast<double*>(chunk.scratch) + (at * 2 + which) * (MOST_FIELDS * TILE) + symbol % TILE;
  }

 private:
  static FN real remainder_of(wide x, wide divisor) { return real(x - round_down(x / divisor) * divisor); }
};

// One row's window, on its way to the panels of the operators that read it.
struct Ending {
  const Stretch& at;
  int row;
  real count, current;

  template <class Result> FN void keep(int panel, int needed, double setting, Result result) const {
    const real history = load(at.chunk.history + at.symbol) + (real(row + 1) - at.row_zero);
    const Window w{count, history, current, (count >= real(needed)) & (history > 0), at.length, at.length, setting};
    at.skew.store(at.panel(panel), row, at.chunk.rows, w.checked(real(result(w))));
  }
};

template <class S, class Finish, class... Panels> FN void scan(const Stretch& at, Finish finish, Panels... panels) {
  // A block's own summary is replaced by that from it to the end of its run.
  constexpr int ONWARD = 0, SO_FAR = 1;
  const S nothing(0, (void(panels), missing())...);
  const auto of_row = [&](int row) { return S(row, at.read(panels, row)...); };
  const auto save = [&](S summary, int block, int which) {
    double* const to = at.slot(block, which);
    summary.each_stored([&](wide& field, int number) { store_wide(to + number * TILE, field); });
  };
  const auto saved = [&](int block, int which) {
    const double* const from = at.slot(block, which);
    S summary = nothing;
    summary.each_stored([&](wide& field, int number) { field = load_wide(from + number * TILE); });
    return summary;
  };
  const int first = at.chunk.first_step, block = first + at.step, run = at.run_blocks;
  S total = nothing;

  if (at.chunk.phase == SUM_BLOCKS) {
    if (at.meets(block, at.earliest()))
      ROLLED for (int i = 0; i < BLOCK; i++) total = of_row(block * BLOCK + i).after(total);
    save(total, block, ONWARD);
  } else if (at.chunk.phase == SCAN_RUNS) {
    const int start = (at.step - (run - 1 - first) / run) * run, last = first + at.chunk.steps - 1;
    const int low = start > first ? start : first, high = start + run - 1 < last ? start + run - 1 : last;
    if (low > high) return;
    // Each is fetched a turn early, so that its wait and the merge before it overlap.
    S next = saved(low, ONWARD);
    ROLLED for (int b = low; b <= high; b++) {
      const S own = next;
      next = saved(b < high ? b + 1 : b, ONWARD);
      save(total = own.after(total), b, SO_FAR);
    }
    total = nothing;
    ROLLED for (int b = high; b >= low; b--) {
      const S own = next;
      if (b > low) next = saved(b - 1, ONWARD);
      save(total = total.after(own), b, ONWARD);
    }
  } else if (at.meets(block, 0)) {
    const int start = block - block % run, oldest = block - run > first ? block - run : first;
    if (start < block) total = saved(block - 1, SO_FAR);
    if (oldest < start) total = total.after(saved(oldest, ONWARD));

    // For each row of the block, the part of its window that lies before the block.
    wide before[MOST_FIELDS][BLOCK];
    const int first_start = block * BLOCK - at.length + 1;
    ROLLED for (int i = BLOCK - 1 + at.length % BLOCK; i >= 0; i--) {
      if (i < BLOCK - 1 + at.length % BLOCK) total = total.after(of_row(first_start + i));
      if (i < BLOCK) total.each_stored([&](wide& field, int number) { before[number][i] = field; });
    }
    total = nothing;
    ROLLED for (int i = 0; i < BLOCK; i++) {
      const int row = block * BLOCK + i;
      const real current[] = {at.read(panels, row)...};
      S older = nothing;
      older.each_stored([&](wide& field, int number) { field = before[number][i]; });
      total = of_row(row).after(total);
      const S whole = total.after(older);
      finish(whole.seen_from(row), Ending{at, row, real(whole.count), current[0]});
    }
  }
}
