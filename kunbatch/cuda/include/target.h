// The GPU: one thread per cell, and a lane is a plain number.
#pragma once
#include "base.h"

// Unrolled, a walk has its loads in flight together and its ages as constants.
#define UNROLL_WALK _Pragma("unroll 30")
#define UNROLL_ROWS _Pragma("unroll 4")

using real = scalar;
using wide = double;

template <class T> FN T select(bool condition, T a, T b) { return condition ? a : b; }
FN bool any(bool condition) { return condition; }

FN float fused(float a, float b, float c) { return fmaf(a, b, c); }
FN double fused(double a, double b, double c) { return fma(a, b, c); }
FN float root(float x) { return sqrtf(x); }
FN double root(double x) { return sqrt(x); }
FN float magnitude(float x) { return fabsf(x); }
FN double magnitude(double x) { return fabs(x); }
FN float round_down(float x) { return floorf(x); }
FN double round_down(double x) { return floor(x); }

// Both give b if a is NaN. b must not be.
FN float smaller(float a, float b) { return fminf(a, b); }
FN double smaller(double a, double b) { return fmin(a, b); }
FN float larger(float a, float b) { return fmaxf(a, b); }
FN double larger(double a, double b) { return fmax(a, b); }

FN wide biased_exponent(wide x) { return (__double2hiint(x) >> 20) & 0x7ff; }
// For a whole k from -1022 to 1023.
FN wide two_to(wide k) { return __hiloint2double((int(k) + 1023) << 20, 0); }

FN real load(const scalar* from) { return __ldg(from); }
FN void store(scalar* to, real x) { *to = x; }
FN wide load_wide(const double* from) { return *from; }
FN void store_wide(double* to, wide x) { *to = x; }

struct Bars {
  int place;
  FN explicit Bars(const int* from) : place(__ldg(from)) {}
  FN bool none() const { return place < 0; }
  FN real gather(const scalar* column) const { return none() ? real(NOT_A_NUMBER) : __ldg(column + place); }
  // Streamed past the cache, which the windows need.
  FN void scatter(scalar* column, real x) const { if (!none()) __stcs(column + place, x); }
};

// cuda/engine.py launches blocks of this shape. 512 threads hold the compiler to 128 registers: left to take more, it
// leaves room for so few warps that a kernel takes twice as long.
constexpr int BLOCK_ROWS = 16;

// Neighbouring blocks take neighbouring tiles, so that the halves of a sector that they share are written together.
#define KERNEL(cell)                                                                                  \
  extern "C" __global__ void __launch_bounds__(TILE * BLOCK_ROWS) kernel(const Chunk chunk) {         \
    const int row = blockIdx.x / chunk.tiles * BLOCK_ROWS + threadIdx.y;                              \
    if (row < chunk.rows_to_do) cell(Cell(chunk, row, blockIdx.x % chunk.tiles * TILE + threadIdx.x)); \
  }

// A team is one warp, with a thread for each symbol of a tile.
#define SYMBOL_KERNEL(walk)                                                                                      \
  extern "C" __global__ void __launch_bounds__(TILE) kernel(const Chunk chunk) {                                 \
    do_jobs(chunk, blockIdx.x, [&](int tile, int task, Scratch) { walk(chunk, tile * TILE + threadIdx.x, task); }); \
  }
