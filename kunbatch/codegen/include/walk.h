// Helpers for short windows, in which each cell loops over its earlier rows and adds them to accumulators.
//
// That loop is called a walk. codegen/rolling_kernel.py generates it.
#pragma once
#include "weighted.h"

// Finds a window's newest row that has a value in each of its N series. This runs before the walk, which then need not
// test for it on every row. The search ends once all `wanted` cells have found theirs.
template <int N> struct Newest {
  real values[N], age = 0;

  template <class... Rows> FN Newest(mask wanted, int depth, Rows... rows) : values{rows(0)...} {
    ROLLED for (int older = 1; older < depth && RARELY(any(wanted & !found())); older++) {
      const mask stays = found();
      const real row[] = {rows(older)...};
      UNROLL for (int i = 0; i < N; i++) values[i] = select(stays, values[i], row[i]);
      age = select(stays, age, real(older));
    }
  }

  // Returns an empty accumulator that is centred on the values. `first` collects them as arguments.
  template <class Accumulator, class... First> FN Accumulator start(First... first) const {
    if constexpr (sizeof...(first) == N) return Accumulator(first...);
    else return start<Accumulator>(first..., values[sizeof...(first)]);
  }

  FN mask found() const {
    mask all = present(values[0]);
    UNROLL for (int i = 1; i < N; i++) all = all & present(values[i]);
    return all;
  }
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
  Wide accumulator = Newest<sizeof...(rows)>(all, depth, rows...).template start<Wide>();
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
