// Computes long windows at a cost that does not grow with their length.
//
// The method is van Herk's forward and reverse scans, on two levels. Rows are divided into blocks, and blocks into runs
// that are a little shorter than the window. The whole blocks of any window are then the end of one run and the start
// of the next. All boundaries are at fixed row numbers, so no value depends on the chunks. With only one level, a long
// window would leave a GPU too few threads.
//
// The kernel is launched once for each phase:
// 1. SUM_BLOCKS summarises each block.
// 2. SCAN_RUNS merges the summaries along each run, in both directions.
// 3. FINISH_ROWS merges each row's whole blocks with the rows at the two ends of its window.
#pragma once
#include "summary.h"

// One job of a phase: a symbol and a step, which is a block or a run. Rows are numbered from the start of the run that
// contains the symbol's first row of this chunk.
struct Stretch {
  const Chunk& chunk;
  int symbol, step, length, run_blocks;
  // The number of the chunk's first row. It differs between symbols only when gaps are skipped.
  real row_zero;
  RowShift shift;

  FN Stretch(const Chunk& chunk, int symbol, int step, int length)
      : chunk(chunk),
        symbol(symbol),
        step(step),
        length(length),
        run_blocks(length / SCAN_BLOCK - 1),
        row_zero(remainder_of(load_wide(chunk.anchors + symbol), wide(run_blocks * SCAN_BLOCK))),
        shift(row_zero) {}

  // Returns the oldest row that a window reads, relative to the chunk's first row.
  FN int earliest() const { return -(length - 1 < chunk.rows_before ? length - 1 : chunk.rows_before); }
  // Returns whether the block has any row between the chunk's row `from` and the chunk's end.
  FN bool overlaps(int block, int from) const {
    return any((real((block + 1) * SCAN_BLOCK - from) > row_zero) & (real(block * SCAN_BLOCK - chunk.rows) < row_zero));
  }
  // These return whether a block starts before the chunk's end, and whether it ends after the chunk's start.
  FN bool starts_before_end(int block) const { return any(real(block * SCAN_BLOCK - chunk.rows) < row_zero); }
  FN bool ends_after_start(int block) const { return any(real((block + 1) * SCAN_BLOCK) > row_zero); }
  FN scalar* panel(int number) const { return chunk.in_tile(symbol) + chunk.panel_start(number); }
  FN real read(const scalar* panel, int row) const { return shift.load(panel, row, earliest(), chunk.rows); }

  // Returns where a block's summary is stored. The layout is [tile][block][which][field][TILE].
  FN double* summary_address(int block, int which, int fields) const {
    const long long at = (long long)(symbol / TILE - chunk.first_tile) * chunk.steps + block - chunk.first_step;
    return reinterpret_cast<double*>(chunk.scratch) + (at * SUMMARIES_PER_BLOCK + which) * (fields * TILE) +
           symbol % TILE;
  }

 private:
  static FN real remainder_of(wide x, wide divisor) { return real(x - round_down(x / divisor) * divisor); }
};

// The finished window of one row. `keep` computes an operator's result from it, and stores that in a panel.
struct WindowEnd {
  const Stretch& at;
  int row;
  real count, current;

  template <class Result> FN void keep(int panel, int min_periods, double setting, Result result) const {
    const real history = load(at.chunk.history + at.symbol) + (real(row + 1) - at.row_zero);
    const Window w{count, history, current, (count >= real(min_periods)) & (history > 0),
                   at.length, at.length, setting};
    at.shift.store(at.panel(panel), row, at.chunk.rows, w.checked(real(result(w))));
  }
};

// Runs one job of the current phase, with S as the summary. The last phase calls finish(accumulator, ending) for each
// row. `decay` is that of weighted.h.
template <class S, class Finish, class... Panels>
FN void scan(const Stretch& at, double decay, Finish finish, Panels... panels) {
  // Each block has two summaries. ONWARD first covers the block alone, and then the block and the rest of its run.
  // SO_FAR covers the run up to and including the block.
  constexpr int ONWARD = 0, SO_FAR = 1;
  static_assert(SO_FAR < SUMMARIES_PER_BLOCK);
  // This stands for no rows at all, so it must not make older rows decay.
  const S nothing(0, 1, (void(panels), missing())...);
  const auto of_row = [&](int row) { return S(row, decay, at.read(panels, row)...); };
  const auto save = [&](S summary, int block, int which) {
    double* const to = at.summary_address(block, which, S::FIELDS);
    summary.each_stored([&](wide& field, int number) { store_wide(to + number * TILE, field); });
  };
  const auto saved = [&](int block, int which) {
    const double* const from = at.summary_address(block, which, S::FIELDS);
    S summary = nothing;
    summary.each_stored([&](wide& field, int number) { field = load_wide(from + number * TILE); });
    return summary;
  };
  const int first = at.chunk.first_step, block = first + at.step, run = at.run_blocks;
  S total = nothing;

  // A row's window takes the whole blocks from `run` blocks before its own. The first two phases skip the summaries
  // that no row of the chunk takes, which are most of them if the chunk is short.
  if (at.chunk.phase == SUM_BLOCKS) {
    if (!at.starts_before_end(block + 1) || !at.ends_after_start(block + run)) return;
    if (at.overlaps(block, at.earliest()))
      ROLLED for (int i = 0; i < SCAN_BLOCK; i++) total = of_row(block * SCAN_BLOCK + i).after(total);
    save(total, block, ONWARD);
  } else if (at.chunk.phase == SCAN_RUNS) {
    const int start = (at.step - (run - 1 - first) / run) * run, last = first + at.chunk.steps - 1;
    const int low = start > first ? start : first, high = start + run - 1 < last ? start + run - 1 : last;
    if (low > high) return;
    // Each summary is loaded one iteration early, so that the load overlaps with the merge before it.
    if (start >= 0) {
      S next = saved(low, ONWARD);
      ROLLED for (int b = low; b <= high && at.starts_before_end(b + 1); b++) {
        const S own = next;
        next = saved(b < high ? b + 1 : b, ONWARD);
        save(total = own.after(total), b, SO_FAR);
      }
    }
    if (!at.starts_before_end(start + run)) return;
    total = nothing;
    S next = saved(high, ONWARD);
    ROLLED for (int b = high; b >= low && at.ends_after_start(b + run); b--) {
      const S own = next;
      if (b > low) next = saved(b - 1, ONWARD);
      save(total = total.after(own), b, ONWARD);
    }
  } else if (at.overlaps(block, 0)) {
    const int start = block - block % run, oldest = block - run > first ? block - run : first;
    if (start < block) total = saved(block - 1, SO_FAR);
    if (oldest < start) total = total.after(saved(oldest, ONWARD));

    // For each row of the block, this holds the summary of the part of its window that lies before the block.
    wide before[S::FIELDS][SCAN_BLOCK];
    const int first_start = block * SCAN_BLOCK - at.length + 1;
    ROLLED for (int i = SCAN_BLOCK - 1 + at.length % SCAN_BLOCK; i >= 0; i--) {
      if (i < SCAN_BLOCK - 1 + at.length % SCAN_BLOCK) total = total.after(of_row(first_start + i));
      if (i < SCAN_BLOCK) total.each_stored([&](wide& field, int number) { before[number][i] = field; });
    }
    total = nothing;
    ROLLED for (int i = 0; i < SCAN_BLOCK; i++) {
      const int row = block * SCAN_BLOCK + i;
      const real current[] = {at.read(panels, row)...};
      S older = nothing;
      older.each_stored([&](wide& field, int number) { field = before[number][i]; });
      total = of_row(row).after(total);
      const S whole = total.after(older);
      finish(whole.seen_from(row), WindowEnd{at, row, real(whole.count), current[0]});
    }
  }
}
