// The GPU's number types, memory access and entry points for kernels that work cell by cell.
//
// Each thread takes one cell, so the types are plain numbers. cpu/include/target.h defines the same names.
#pragma once
#include "base.h"

// Unrolling a window's loop lets its loads overlap, and turns its ages into constants.
#define UNROLL_WALK _Pragma("unroll 30")
// This is for a window whose length is not known until it runs. The usual lengths are multiples of 5.
#define UNROLL_ANY_WALK _Pragma("unroll 5")
#define UNROLL_ROWS _Pragma("unroll 4")

// `real` has the plan's precision, and `wide` is float64.
using real = scalar;
using wide = double;
using mask = bool;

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

// These take the same steps as the compiler's own versions, without the range checks. The inverse is correctly rounded
// from 1e-37 to 1e37, and is NaN for 0. The root is correctly rounded for 0 and from 1e-35 to 1e33.
FN float inverse_in_range(float x) {
  float near;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(near) : "f"(x));
  return fmaf(near, fmaf(-x, near, 1), near);
}
FN float root_in_range(float x) {
  const float raised = x * 0x1p16f;
  float inverse;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(raised + 0x1p-126f));
  const float near = raised * inverse;
  return fmaf(fmaf(-near, near, raised), inverse * 0.5f, near) * 0x1p-8f;
}

// `smaller` and `larger` return b if a is NaN. b must not be NaN.
FN float smaller(float a, float b) { return fminf(a, b); }
FN double smaller(double a, double b) { return fmin(a, b); }
FN float larger(float a, float b) { return fmaxf(a, b); }
FN double larger(double a, double b) { return fmax(a, b); }

FN wide biased_exponent(wide x) { return (__double2hiint(x) >> 20) & 0x7ff; }
// Returns 2^k, for a whole k from -1022 to 1023.
FN wide two_to(wide k) { return __hiloint2double((int(k) + 1023) << 20, 0); }

FN real load(const scalar* from) { return __ldg(from); }
// Loads a value if `count` is positive, and otherwise returns NaN. The value may have been stored by the same kernel.
FN real load_first(const scalar* from, int count) { return count > 0 ? *from : real(NOT_A_NUMBER); }
FN void store(scalar* to, real x) { *to = x; }
FN wide load_wide(const double* from) { return *from; }
FN void store_wide(double* to, wide x) { *to = x; }

// The cell's bar, as an index into the columns. It is -1 if the cell has no bar.
struct Bars {
  int index;
  FN explicit Bars(const int* from) : index(__ldg(from)) {}
  FN bool none() const { return index < 0; }
  FN mask some() const { return !none(); }
  FN real gather(const scalar* column) const { return none() ? real(NOT_A_NUMBER) : __ldg(column + index); }
  // The store bypasses the cache, to leave it to the windows.
  FN void scatter(scalar* columns, unsigned number, unsigned stride, real x) const {
    // The compiler would take seven instructions to compute this address.
    scalar* to;
    const unsigned scale = number * sizeof(scalar);
    asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(to) : "r"(stride), "r"(scale), "l"(columns + index));
    if (!none()) __stcs(to, x);
  }
};

// Reads and writes a panel by shifted row numbers: the panel's row 0 has the number `zero`.
struct RowShift {
  int zero;
  FN explicit RowShift(real zero) : zero(int(zero)) {}
  FN real load(const scalar* panel, int number, int first, int end) const {
    const int row = number - zero;
    return row >= first && row < end ? __ldg(panel + (long long)row * TILE) : real(NOT_A_NUMBER);
  }
  FN void store(scalar* panel, int number, int end, real x) const {
    if (const int row = number - zero; row >= 0 && row < end) panel[(long long)row * TILE] = x;
  }
};

// In float32, asking for two resident blocks limits the compiler to 64 registers. A few spills cost less than having
// too few warps to hide the branch in each division.
constexpr int BLOCKS_AT_ONCE = 8 / sizeof(scalar);

// The cells that a kernel's parts are applied to. On the GPU it is a single cell.
template <class Cell> struct Patch {
  const Cell at;
  template <class Part> FN void each(Part part) const { part(at); }
};

// Neighbouring blocks take neighbouring tiles, so that both halves of a memory sector that they share are written
// together.
#define CELL_KERNEL(parts)                                                                            \
  extern "C" __global__ void __launch_bounds__(TILE * GPU_BLOCK_ROWS, BLOCKS_AT_ONCE)                 \
      kernel(const __grid_constant__ Chunk chunk) {                                                   \
    const int row = blockIdx.x / chunk.tiles * GPU_BLOCK_ROWS + threadIdx.y;                          \
    if (row < chunk.steps) parts({{chunk, row, int(blockIdx.x % chunk.tiles * TILE + threadIdx.x)}}); \
  }

// Defines a kernel that calls `work` for each symbol. A thread block is one warp, with a thread for each symbol of a
// tile.
#define SYMBOL_KERNEL(work)            \
  JOBS_KERNEL(__launch_bounds__(TILE), \
              work(chunk, (chunk.first_tile + item / chunk.steps) * TILE + threadIdx.x, item % chunk.steps, task))
