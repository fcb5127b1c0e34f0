// The CPU's number types, memory access and entry points for kernels that work cell by cell.
//
// Each SIMD lane takes one cell, and a register covers neighbouring symbols. cuda/include/target.h defines the same
// names.
#pragma once
#include "indices.h"

#define UNROLL_WALK
#define UNROLL_ANY_WALK
#define UNROLL_ROWS

// `real` has the plan's precision, and `wide` is float64 with the same number of lanes.
template <class S> struct Wide { using type = Doubles; };
template <> struct Wide<float> { using type = Twin; };
using real = Lanes<scalar>;
using wide = Wide<scalar>::type;
using mask = Mask<scalar>;

FN real inverse_in_range(real x) { return 1 / x; }
FN real root_in_range(real x) { return root(x); }

FN real load(const scalar* from) {
  real x;
  __builtin_memcpy(&x.v, from, sizeof x);
  return x;
}
// Loads the first `count` lanes, and makes the others NaN. The values may have been stored by the same kernel.
FN real load_first(const scalar* from, int count) {
  if (count >= real::COUNT) return load(from);
  real x(NOT_A_NUMBER);
  for (int i = 0; i < count; i++) x.v[i] = from[i];
  return x;
}
FN void store(scalar* to, real x) { __builtin_memcpy(to, &x.v, sizeof x); }

// These move one register at a time. GCC copies a whole Twin in 16-byte pieces, and reading those back stalls.
FN void load_into(Doubles& x, const double* from) { __builtin_memcpy(&x.v, from, sizeof x); }
FN void load_into(Twin& x, const double* from) { load_into(x.low, from), load_into(x.high, from + Doubles::COUNT); }
FN wide load_wide(const double* from) {
  wide x;
  load_into(x, from);
  return x;
}
FN void store_wide(double* to, Doubles x) { __builtin_memcpy(to, &x.v, sizeof x); }
FN void store_wide(double* to, Twin x) { store_wide(to, x.low), store_wide(to + Doubles::COUNT, x.high); }

using LaneIndices = Indices<scalar>;

// The bars of a register's cells, as indices into the columns.
//
// A patch works down its rows, and writes more columns than the hardware prefetcher can follow. So every access to the
// grid or to a column prefetches the next tile's cache line.
struct Bars {
  LaneIndices indices;
  int first;
  // Whether the lanes' bars lie side by side in a column, which is the usual case.
  bool packed;

  FN explicit Bars(const int* from)
      : indices(from), first(from[indices.first_lane()]), packed(indices.consecutive_from(first)) {
    __builtin_prefetch(from + TILE, 0, 2);
  }
  FN bool none() const { return !any(indices.valid); }
  FN mask some() const { return indices.valid; }
  FN real gather(const scalar* column) const {
    if (RARELY(!packed)) return indices.gather(column);
    __builtin_prefetch(column + first + TILE + real::COUNT - 1, 0, 2);
    return indices.expand(column, first);
  }
  FN void scatter(scalar* columns, int number, long long stride, real x) const {
    scalar* const column = columns + number * stride;
    if (RARELY(!packed)) return indices.scatter(column, x);
    __builtin_prefetch(column + first + TILE + real::COUNT - 1, 1, 2);
    indices.compress(column, first, x);
  }
};

// Reads and writes a panel by shifted row numbers: the panel's row 0 has the number `zero`, which may differ by lane.
struct RowShift {
  real zero;
  int first_zero;
  bool uniform;

  FN explicit RowShift(real zero) : zero(zero), first_zero(int(zero.v[0])), uniform(!any(zero != real(zero.v[0]))) {}
  FN real load(const scalar* panel, int number, int first, int end) const {
    const int row = number - first_zero;
    if (uniform) return row >= first && row < end ? ::load(panel + (long long)row * TILE) : real(NOT_A_NUMBER);
    return indices_of(number, first, end).gather(panel + (long long)first * TILE);
  }
  FN void store(scalar* panel, int number, int end, real x) const {
    const int row = number - first_zero;
    if (!uniform) indices_of(number, 0, end).scatter(panel, x);
    else if (row >= 0 && row < end) ::store(panel + (long long)row * TILE, x);
  }

 private:
  FN LaneIndices indices_of(int number, int first, int end) const {
    int indices[real::COUNT];
    for (int i = 0; i < real::COUNT; i++) {
      const int row = number - first - int(zero.v[i]);
      indices[i] = row >= 0 && row < end - first ? row * TILE + i : -1;
    }
    return LaneIndices(indices);
  }
};

// Some rows of one tile. Each part of a kernel runs over the whole patch before the next part starts, so that the
// part's windows stay in the L1 cache.
template <class Cell> struct Patch {
  const Chunk& chunk;
  int row, end_row, tile;
  template <class Part> FN void each(Part part) const {
    for (int own = row; own < end_row; own++)
      for (int symbol = tile * TILE; symbol < (tile + 1) * TILE; symbol += real::COUNT) part(Cell(chunk, own, symbol));
  }
};

constexpr int PATCH_ROWS = 16;
static_assert(CPU_JOB_ROWS % PATCH_ROWS == 0);

// Runs one job, which covers CPU_JOB_ROWS rows of CPU_JOB_TILES tiles, patch by patch.
template <class Parts> FN void do_patches(const Chunk& chunk, int item, Parts parts) {
  const int across = (chunk.tiles + CPU_JOB_TILES - 1) / CPU_JOB_TILES;
  const int top = item / across * CPU_JOB_ROWS, left = item % across * CPU_JOB_TILES;
  for (int row = top; row < top + CPU_JOB_ROWS && row < chunk.steps; row += PATCH_ROWS)
    for (int tile = left; tile < left + CPU_JOB_TILES && tile < chunk.tiles; tile++)
      parts({chunk, row, row + PATCH_ROWS < chunk.steps ? row + PATCH_ROWS : chunk.steps, tile});
}

#define CELL_KERNEL(parts) JOBS_KERNEL(__attribute__((flatten)), do_patches(chunk, item, parts))

// Defines a kernel that calls `work` for each symbol. One thread takes a tile's symbols, a register at a time.
#define SYMBOL_KERNEL(work)                                        \
  JOBS_KERNEL(__attribute__((flatten)),                            \
              for (int lane = 0; lane < TILE; lane += real::COUNT) \
                  work(chunk, (chunk.first_tile + item / chunk.steps) * TILE + lane, item % chunk.steps, task))
