// The CPU's cell kernels: how one job runs a kernel's parts over its cells.
#pragma once
#include "part.h"
#include "pointwise.h"

// Prefetches the next tile's value at the same place in a panel. Between them, a patch's cells also fetch about `older`
// earlier rows.
FN void prefetch_to_load(const Chunk& chunk, const scalar* value, int older) {
  UNROLL for (int age = 0; age <= older + CPU_JOB_ROWS / 2; age += CPU_JOB_ROWS)
    __builtin_prefetch(value + chunk.tile_stride - age * TILE, 0, 2);
}
FN void prefetch_for_test(const Chunk& chunk, const scalar* value, int older) { prefetch_to_load(chunk, value, older); }
FN void prefetch_to_store(const Chunk& chunk, scalar* value) { __builtin_prefetch(value + chunk.tile_stride, 1, 2); }

// Returns whether the condition holds for any of the cells that execute together.
FN bool any_in_step(mask condition) { return any(condition); }

// The divisions of a dense path. The CPU's own division has no branch, so no cell is ever computed twice.
struct Divider {
  FN void check(real) {}
  FN real quotient(real a, real b) const { return finite(a / b); }
  FN bool was_exact() const { return true; }
};

// Returns a function that reads a window's rows by age. Only the GPU has a faster place than the panel.
template <class, class Reader> FN Reader window_reader(int, Reader in_panel) { return in_panel; }

// A patch's rows of one register's symbols.
struct PatchRows {
  const Chunk& chunk;
  int row, end_row, symbol;

  // Calls `visit` with each value of the WindowRows (see part.h).
  template <class Rows, class Visit> FN void each_value(Visit visit) const {
    const scalar* const values = chunk.in_tile(symbol) + chunk.panel_start(Rows::PANEL);
    for (long long own = row - Rows::LOOK_BACK; own < end_row; own++) visit(load(values + own * TILE));
  }
};

// The cells of one job: CPU_JOB_ROWS rows of some neighbouring tiles. Each part of a kernel covers the whole patch
// before the next part starts, and goes down one tile at a time, so that its windows stay in the L1 cache.
template <class Cell> struct Patch {
  const Chunk& chunk;
  int row, end_row, tile, end_tile;

  FN Patch(const Chunk& chunk, int item) : chunk(chunk) {
    const int across = chunk.items / ((chunk.steps + CPU_JOB_ROWS - 1) / CPU_JOB_ROWS);
    const long long to_the_left = item % across;
    row = item / across * CPU_JOB_ROWS;
    end_row = row + CPU_JOB_ROWS < chunk.steps ? row + CPU_JOB_ROWS : chunk.steps;
    tile = int(to_the_left * chunk.tiles / across);
    end_tile = int((to_the_left + 1) * chunk.tiles / across);
  }

  template <int... COLUMNS, class... Compute, class... Prefetch, class... Test>
  FN void each(Part<COLUMNS, Compute, Prefetch, Test>... parts) const {
    const bool streams = is_worth_streaming(chunk, (COLUMNS + ...));
    (run(parts, streams), ...);
  }

 private:
  static constexpr int REGISTERS = TILE / real::COUNT;
  // With fewer rows than this, testing a patch's look-back costs about as much as the dense path saves.
  static constexpr int MIN_TESTED_ROWS = 4;

  // Runs one part on every cell. GCC optimises a part again in each function that it is inlined into, so the part is
  // called directly from here, and this function is not inlined.
  template <int COLUMNS, class... Functions>
  COLD __attribute__((flatten)) void run(Part<COLUMNS, Functions...> part, bool streams) const {
    // No store can change this copy, so its fields may stay in registers.
    const Chunk chunk = this->chunk;
    const int row = this->row, end_row = this->end_row;
    ColumnWriter<COLUMNS> writer(streams);
    for (int first = tile * TILE; first < end_tile * TILE; first += TILE) {
      [[maybe_unused]] mask irregular[REGISTERS];
      if constexpr (part.HAS_TEST)
        for (int k = 0; k < REGISTERS; k++)
          irregular[k] = end_row - row < MIN_TESTED_ROWS ? !mask{}
                                                         : part.test({chunk, row, end_row, first + k * real::COUNT});
      for (int own = row; own < end_row; own++)
        for (int k = 0; k < REGISTERS; k++) {
          Cell at(chunk, own, first + k * real::COUNT);
          [[maybe_unused]] CellStores stores;
          if constexpr (COLUMNS > 0) {
            stores = writer.start_cell(own - row, at.bars);
            at.bars.stores = &stores;
          }
          if constexpr (part.PREFETCHES) part.prefetch(at);
          if constexpr (part.HAS_TEST) part.compute(at, irregular[k]); else part.compute(at);
          if constexpr (COLUMNS > 0) writer.finish_cell(own - row, at.bars, stores);
        }
    }
    if constexpr (COLUMNS > 0) writer.finish();
  }
};

#define CELL_KERNEL(parts) JOBS_KERNEL(, parts({chunk, item}))
