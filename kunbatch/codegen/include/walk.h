// Helpers for short windows, in which each cell loops over its earlier rows and adds them to accumulators.
//
// That loop is called a walk. codegen/rolling_kernel.py generates it.
#pragma once
#include "window.h"

// Finds a window's newest row that has a value, or a pair of values. This runs before the walk, which then need not
// test for it on every row. The search ends once all `wanted` cells have found theirs.
struct Newest {
  real x, y, age = 0;

  template <class X, class Y> FN Newest(mask wanted, int depth, X xs, Y ys) : x(xs(0)), y(ys(0)) {
    ROLLED for (int older = 1; older < depth && RARELY(any(wanted & !found())); older++) {
      const mask stays = found();
      x = select(stays, x, xs(older));
      y = select(stays, y, ys(older));
      age = select(stays, age, real(older));
    }
  }
  template <class X> FN Newest(mask wanted, int depth, X xs) : Newest(wanted, depth, xs, xs) {}

  FN mask found() const { return present(x) & present(y); }
  FN mask within(int rows) const { return found() & (age < real(rows)); }
};

// Accumulates whether every row so far had all its values. It relies on NaN times 0 being NaN.
template <class> struct AllPresent {
  real zero = 0;
  template <class... X> FN explicit AllPresent(X...) {}
  template <class Counts, class... X> FN void add(Counts, int, X... x) { ((zero = fused(x, real(0), zero)), ...); }
  FN mask holds() const { return present(zero); }
};

// Walks a window again with a float64 accumulator, and returns its result.
template <class Wide, wide (Wide::*RESULT)(const Window&) const, class... Rows>
COLD real in_float64(int length, int depth, double setting, Rows... rows) {
  const mask all = real(0) == 0;
  const Newest newest(all, depth, rows...);
  Wide accumulator = [&] {
    if constexpr (sizeof...(rows) == 1) return Wide(newest.x); else return Wide(newest.x, newest.y);
  }();
  Count<real> count;
  ROLLED for (int age = 0; age < depth; age++) {
    accumulator.add(PresentRows{}, age, rows(age)...);
    count.add(PresentRows{}, age, rows(age)...);
  }
  const real current[] = {rows(0)...};
  return real((accumulator.*RESULT)(Window{count.values, real(0), current[0], all, length, depth, setting}));
}

// Returns `result`, or recomputes it in float64 for the rare cell whose float32 sums overflowed or underflowed. Only
// that cell and that operator change, so no value depends on its neighbours or on which other factors are computed.
template <class Wide, wide (Wide::*RESULT)(const Window&) const, class... Rows>
FN real rescued(real result, mask in_range, const Window& w, Rows... rows) {
  const mask recompute = w.covered & !in_range;
  if (RARELY(any(recompute)))
    return select(recompute, in_float64<Wide, RESULT>(w.length, w.depth, w.setting, rows...), result);
  return result;
}
