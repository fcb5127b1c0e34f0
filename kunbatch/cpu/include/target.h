// The CPU's number types, memory access and entry point for kernels that work cell by cell.
//
// Each SIMD lane takes one cell, and a register covers neighbouring symbols. cuda/include/target.h defines the same
// names.
#pragma once
#include "column_writer.h"

#define UNROLL_WALK
// Unrolling further gains little, and takes much longer to compile.
#define UNROLL_DENSE_WALK _Pragma("GCC unroll 5")
#define UNROLL_ANY_WALK
#define UNROLL_ROWS

// `wide` is float64, with as many lanes as `real`.
template <class S> struct Wide { using type = Doubles; };
template <> struct Wide<float> { using type = Twin; };
using wide = Wide<scalar>::type;

FN real inverse_in_range(real x) { return 1 / x; }
FN real root_in_range(real x) { return root(x); }

// Only the GPU's compiler needs this hint.
FN scalar* opaque(scalar* address) { return address; }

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

// A cell's bars, through which it reads and writes the columns.
struct Bars : BarIndices {
  // If this is set, it takes over the cell's stores.
  CellStores* stores = nullptr;

  FN explicit Bars(const int* from) : BarIndices(from) {}
  FN real gather(const scalar* columns, int number, long long stride) const { return load(columns + number * stride); }
  FN void scatter(scalar* columns, int number, long long stride, real x) const {
    if (stores) stores->add(columns + number * stride, x);
    else store(columns + number * stride, x);
  }
  // Each load already prefetches for the next tile.
  FN void prefetch(const scalar*, int, long long) const {}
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

// Defines a kernel that calls `work` for each symbol. One thread takes a tile's symbols, a register at a time.
#define SYMBOL_KERNEL(work)                                                \
  BATCHED_JOBS_KERNEL(32, __attribute__((flatten)),                        \
                      for (int lane = 0; lane < TILE; lane += real::COUNT) \
                          work(chunk, (chunk.first_tile + item / chunk.steps) * TILE + lane, item % chunk.steps, task))
