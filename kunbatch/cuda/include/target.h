// The GPU's number types, memory access and entry point for kernels that work cell by cell.
//
// Each thread takes one cell, so the types are plain numbers. cpu/include/target.h defines the same names.
#pragma once
#include "base.h"

// Unrolling a window's loop lets its loads overlap, and turns its ages into constants.
#define UNROLL_WALK _Pragma("unroll 30")
#define UNROLL_DENSE_WALK UNROLL_WALK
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

FN void prefetch_line(const void* value) { asm volatile("prefetch.global.L2 [%0];" ::"l"(value)); }

// Returns an address that the compiler cannot take apart. It would otherwise add up the parts again for every panel.
FN scalar* opaque(scalar* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

// The cell's bar, as an index into the columns. It is -1 if the cell has no bar.
struct Bars {
  int index;
  FN explicit Bars(const int* from) : index(__ldg(from)) {}
  FN bool none() const { return index < 0; }
  FN mask some() const { return !none(); }
  FN real gather(const scalar* columns, unsigned number, unsigned stride) const {
    return none() ? real(NOT_A_NUMBER) : __ldg(address(columns, number, stride));
  }
  // The store bypasses the cache, to leave it to the windows.
  FN void scatter(scalar* columns, unsigned number, unsigned stride, real x) const {
    if (!none()) __stcs(address(columns, number, stride), x);
  }
  FN void prefetch(const scalar* columns, unsigned number, unsigned stride) const {
    if (!none()) prefetch_line(address(columns, number, stride));
  }

 private:
  // Returns the bar's address in a column. In this form it takes one instruction, and as `mad.wide` it takes three.
  FN scalar* address(const scalar* columns, unsigned number, unsigned stride) const {
    scalar* result;
    asm("{ .reg .u32 low, high; mov.b64 {low, high}, %3;"
        "  mad.lo.cc.u32 low, %1, %2, low; madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
        : "=l"(result)
        : "r"(stride), "r"(unsigned(number * sizeof(scalar))), "l"(columns + index));
    return result;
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

// Defines a kernel that calls `work` for each symbol. A thread block is one warp, with a thread for each symbol of a
// tile.
#define SYMBOL_KERNEL(work)            \
  JOBS_KERNEL(__launch_bounds__(TILE), \
              work(chunk, (chunk.first_tile + item / chunk.steps) * TILE + threadIdx.x, item % chunk.steps, task))
