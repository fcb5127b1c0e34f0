// Short windows, evaluated directly: each cell walks back from its own row, and adds what it meets to accumulators.
#pragma once
#include "window.h"

// A window's newest row with a value, or with a pair. Found before the walk, which then need not look for it on every
// row. Only the `wanted` cells are waited for.
struct Newest {
  real x, y, age = 0;

  template <class X, class Y> FN Newest(mask wanted, int depth, X xs, Y ys) : x(xs(0)), y(ys(0)) {
    ROLLED for (int back = 1; back < depth && RARELY(any(wanted & !found())); back++) {
      const mask stays = found();
      x = select(stays, x, xs(back)), y = select(stays, y, ys(back)), age = select(stays, age, real(back));
    }
  }
  template <class X> FN Newest(mask wanted, int depth, X xs) : Newest(wanted, depth, xs, xs) {}

  FN mask found() const { return present(x) & present(y); }
  FN mask within(int rows) const { return found() & (age < real(rows)); }
};

// Whether every row so far had its values: a missing one times 0 is missing.
template <class> struct Unbroken {
  real zero = 0;
  template <class... X> FN explicit Unbroken(X...) {}
  template <class Counts, class... X> FN void add(Counts, int, X... x) { ((zero = fused(x, real(0), zero)), ...); }
  FN mask holds() const { return present(zero); }
};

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

// Redoes the rare cell whose float32 sums overflowed or underflowed. Only that cell and that operator, so that no
// value depends on its neighbours or on which other factors are computed.
template <class Wide, wide (Wide::*RESULT)(const Window&) const, class... Rows>
FN real rescued(real result, mask fits, const Window& w, Rows... rows) {
  const mask redo = w.covered & !fits;
  if (RARELY(any(redo))) return select(redo, in_float64<Wide, RESULT>(w.length, w.depth, w.setting, rows...), result);
  return result;
}
