// The CPU: one SIMD lane per cell, over neighbouring symbols.
#pragma once
#include "places.h"

#define UNROLL _Pragma("GCC unroll 32")
#define UNROLL_WALK
#define UNROLL_ROWS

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
FN void store(scalar* to, real x) { __builtin_memcpy(to, &x.v, sizeof x); }
FN wide load_wide(const double* from) {
  wide x;
  __builtin_memcpy(static_cast<void*>(&x), from, sizeof x);
  return x;
}
FN void store_wide(double* to, wide x) { __builtin_memcpy(to, &x, sizeof x); }

using Places = Indices<scalar>;

// A patch goes down its rows, and writes more columns than the hardware follows. So whatever reads or writes the grid
// or a column asks for the next tile's line itself.
struct Bars {
  Places places;
  int first;
  // The usual case: the lanes' bars lie side by side in a column.
  bool packed;

  FN explicit Bars(const int* from)
      : places(from), first(from[places.first_lane()]), packed(places.count_up_from(first)) {
    __builtin_prefetch(from + TILE, 0, 2);
  }
  FN bool none() const { return !any(places.exist); }
  FN mask some() const { return places.exist; }
  FN real gather(const scalar* column) const {
    if (RARELY(!packed)) return places.gather(column);
    __builtin_prefetch(column + first + TILE + real::COUNT - 1, 0, 2);
    return places.expand(column, first);
  }
  FN void scatter(scalar* columns, int number, long long stride, real x) const {
    scalar* const column = columns + number * stride;
    if (RARELY(!packed)) return places.scatter(column, x);
    __builtin_prefetch(column + first + TILE + real::COUNT - 1, 1, 2);
    places.compress(column, first, x);
  }
};

// A panel's rows under other numbers, in which row 0 is `zero`.
struct Skew {
  real zero;
  int shared;
  bool in_step;

  FN explicit Skew(real zero) : zero(zero), shared(int(zero.v[0])), in_step(!any(zero != real(zero.v[0]))) {}
  FN real load(const scalar* panel, int number, int first, int end) const {
    const int row = number - shared;
    if (in_step) return row >= first && row < end ? ::load(panel + (long long)row * TILE) : real(NOT_A_NUMBER);
    return apart(number, first, end).gather(panel + (long long)first * TILE);
  }
  FN void store(scalar* panel, int number, int end, real x) const {
    const int row = number - shared;
    if (!in_step) apart(number, 0, end).scatter(panel, x);
    else if (row >= 0 && row < end) ::store(panel + (long long)row * TILE, x);
  }

 private:
  FN Places apart(int number, int first, int end) const {
    int places[real::COUNT];
    for (int i = 0; i < real::COUNT; i++) {
      const int row = number - first - int(zero.v[i]);
      places[i] = row >= 0 && row < end - first ? row * TILE + i : -1;
    }
    return Places(places);
  }
};

// The cells that a kernel's parts are applied to, one part after another: some rows of one tile. A part's windows then
// stay in the L1 cache.
template <class Cell> struct Patch {
  const Chunk& chunk;
  int row, end_row, tile;
  template <class Part> FN void each(Part part) const {
    for (int own = row; own < end_row; own++)
      for (int symbol = tile * TILE; symbol < (tile + 1) * TILE; symbol += real::COUNT) part(Cell(chunk, own, symbol));
  }
};

// As in cpu/engine.py. A job's windows stay in the L2 cache, and its tiles fill long runs of each output.
constexpr int JOB_ROWS = 64, JOB_TILES = 8, PATCH_ROWS = 16;

template <class Parts> FN void do_patches(const Chunk& chunk, int item, Parts parts) {
  const int across = (chunk.tiles + JOB_TILES - 1) / JOB_TILES;
  const int top = item / across * JOB_ROWS, left = item % across * JOB_TILES;
  for (int row = top; row < top + JOB_ROWS && row < chunk.steps; row += PATCH_ROWS)
    for (int tile = left; tile < left + JOB_TILES && tile < chunk.tiles; tile++)
      parts({chunk, row, row + PATCH_ROWS < chunk.steps ? row + PATCH_ROWS : chunk.steps, tile});
}

#define CELL_KERNEL(parts) JOBS_KERNEL(__attribute__((flatten)), do_patches(chunk, item, parts))

// A team is one thread, which takes a tile's symbols a register at a time.
#define SYMBOL_KERNEL(work)                                               \
  JOBS_KERNEL(__attribute__((flatten)),                                   \
              for (int lane = 0; lane < TILE; lane += real::COUNT)        \
                  work(chunk, (chunk.first_tile + item / chunk.steps) * TILE + lane, item % chunk.steps, task))
