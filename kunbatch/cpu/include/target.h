// The CPU: one SIMD lane per cell, over neighbouring symbols.
#pragma once
#include "lanes.h"

#define UNROLL _Pragma("GCC unroll 32")
#define UNROLL_WALK
#define UNROLL_ROWS

template <class S> struct Wide { using type = Doubles; };
template <> struct Wide<float> { using type = Twin; };
using real = Lanes<scalar>;
using wide = Wide<scalar>::type;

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

struct Bars {
  const int* places;
  int present = 0;
  // The usual case: the lanes' bars lie side by side in a column.
  bool adjacent = true;

  FN explicit Bars(const int* from) : places(from) {
    for (int i = 0; i < real::COUNT; i++) {
      present += from[i] >= 0;
      adjacent &= from[i] >= 0 && from[i] == from[0] + i;
    }
  }
  FN bool none() const { return !present; }
  FN real gather(const scalar* column) const { return adjacent ? load(column + places[0]) : gather_each(places, column); }
  FN void scatter(scalar* column, real x) const { adjacent ? store(column + places[0], x) : scatter_each(places, column, x); }

  static COLD real gather_each(const int* places, const scalar* column) {
    scalar lanes[real::COUNT];
    for (int i = 0; i < real::COUNT; i++) lanes[i] = places[i] < 0 ? scalar(NOT_A_NUMBER) : column[places[i]];
    return load(lanes);
  }
  static COLD void scatter_each(const int* places, scalar* column, real x) {
    for (int i = 0; i < real::COUNT; i++)
      if (places[i] >= 0) column[places[i]] = x.v[i];
  }
};

// One task: some rows of some tiles, which cpu/engine.py keeps few enough for their windows to stay in cache.
#define KERNEL(cell)                                                                                              \
  extern "C" __attribute__((flatten)) void kernel(const Chunk* shared, int row, int end_row, int tile, int end_tile) { \
    const Chunk chunk = *shared;                                                                                  \
    for (; row < end_row; row++)                                                                                  \
      for (int symbol = tile * TILE; symbol < end_tile * TILE; symbol += real::COUNT) cell(Cell(chunk, row, symbol)); \
  }

// A team is one thread, which takes a tile's symbols a register at a time.
#define SYMBOL_KERNEL(walk)                                                                                       \
  extern "C" __attribute__((flatten)) void kernel(const Chunk* shared, int team) {                                \
    const Chunk chunk = *shared;                                                                                  \
    do_jobs(chunk, team, [&](int tile, int task, Scratch) {                                                       \
      for (int symbol = tile * TILE; symbol < (tile + 1) * TILE; symbol += real::COUNT) walk(chunk, symbol, task); \
    });                                                                                                           \
  }
