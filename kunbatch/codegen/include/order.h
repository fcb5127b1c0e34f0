// Window operators that compare values: extremes, ranks, quantiles and drawdown. window.h explains accumulators.
#pragma once
#include "window.h"

// Returns the larger value if SIGN is 1, and the smaller value if SIGN is -1.
template <int SIGN, class T> FN T further(T a, T b) { return SIGN > 0 ? larger(a, b) : smaller(a, b); }

// Accumulates the highest or lowest value and its age. Of equal values, the oldest wins.
template <class T, int SIGN> struct Extreme {
  T best = -SIGN * INFINITE, best_age = 0;
  FN explicit Extreme(real) {}
  FN void consider(T older, T age) {
    best_age = select(SIGN > 0 ? older >= best : older <= best, age, best_age);
    best = further<SIGN>(older, best);
  }
  template <class Counts> FN void add(Counts, int age, real x) { consider(T(x), T(age)); }
  FN T value(const Window&) const { return best; }
  FN T position(const Window& w) const { return T(smaller(w.history, real(w.length))) - best_age; }
};
template <class T> using Highest = Extreme<T, 1>;
template <class T> using Lowest = Extreme<T, -1>;

// Counts the window's values that are below the current value, and those that are equal to it.
template <class> struct Rank {
  real current, below = 0, equal = 0;
  FN explicit Rank(real current) : current(current) {}
  template <class Counts> FN void add(Counts, int, real x) {
    below = select(x < current, below + 1, below);
    equal = select(x == current, equal + 1, equal);
  }
  FN real share(const Window& w) const {
    return only_if(present(w.current), over(fused(equal + 1, real(0.5), below), w.count));
  }
};

// The two ranks on either side of a quantile, and its fraction of the way between them. The fraction is float64,
// because its last digits matter when one of the two values is a spike.
struct QuantilePosition {
  wide share;
  real lower, upper;
  FN explicit QuantilePosition(const Window& w) {
    const wide position = (wide(w.count) - 1) * w.setting;
    share = position - round_down(position);
    lower = real(round_down(position));
    upper = real(-round_down(-position));
  }
  FN real interpolate(real low, real high) const { return real(fused(wide(high) - wide(low), share, wide(low))); }
};

// Accumulates the SIZE largest or smallest values, in order. The insertion has no branches, so they stay in registers.
template <int SIGN, int SIZE> struct Outermost {
  real kept[SIZE];
  FN explicit Outermost(real) { UNROLL for (int i = 0; i < SIZE; i++) kept[i] = -SIGN * INFINITE; }
  template <class Counts> FN void add(Counts, int, real x) {
    x = further<SIGN>(x, real(-SIGN * INFINITE));
    UNROLL for (int i = SIZE - 1; i > 0; i--) kept[i] = further<SIGN>(further<-SIGN>(x, kept[i - 1]), kept[i]);
    kept[0] = further<SIGN>(x, kept[0]);
  }
  FN real sorted(const Window& w, real rank) const {
    const real index = SIGN > 0 ? w.count - 1 - rank : rank;
    real value = kept[0];
    UNROLL for (int i = 1; i < SIZE; i++) value = select(index == real(i), kept[i], value);
    return value;
  }
  FN real quantile(const Window& w) const {
    const QuantilePosition at(w);
    return at.interpolate(sorted(w, at.lower), sorted(w, at.upper));
  }
};
template <class, int SIZE> using Largest = Outermost<1, SIZE>;
template <class, int SIZE> using Smallest = Outermost<-1, SIZE>;

// Counts a window's values up to a pivot, and finds the nearest value on each side of the pivot.
struct Partition {
  real at_most = 0, below = -INFINITE, above = INFINITE;
  template <class Rows> FN Partition(const Window& w, Rows rows, real pivot) {
    for (int age = 0; age < w.depth; age++) {
      const real x = rows(age);
      at_most = select(x <= pivot, at_most + 1, at_most);
      below = select(x <= pivot, larger(x, below), below);
      above = select(x > pivot, smaller(x, above), above);
    }
  }
};

// Returns the quantile of a window that is too long to keep in registers. Both bounds move to values of the window, so
// each pass halves the range and drops at least one value. It takes about log2(n) passes.
template <class Rows> COLD real quantile_by_bisection(Window w, Rows rows) {
  const QuantilePosition at(w);
  real low = Partition(w, rows, real(-INFINITE)).above, high = Partition(w, rows, real(INFINITE)).below;
  for (auto searching = w.covered & (low < high); any(searching); searching = searching & (low < high)) {
    const real middle = fused(low, real(0.5), high * real(0.5));
    const Partition sides(w, rows, select((middle >= low) & (middle < high), middle, low));
    high = select(searching & (sides.at_most > at.lower), sides.below, high);
    low = select(searching & (sides.at_most <= at.lower), sides.above, low);
  }
  const Partition sides(w, rows, low);
  return at.interpolate(low, select(sides.at_most > at.upper, low, sides.above));
}

// Returns the window's largest relative fall from a peak. It starts at the oldest row, because a peak precedes its
// fall.
template <class Rows> COLD real drawdown(Window w, Rows rows) {
  wide peak = -INFINITE, deepest = 0;
  for (int age = w.depth - 1; age >= 0; age--) {
    const wide x = wide(rows(age));
    peak = larger(x, peak);
    deepest = larger(only_if(peak != 0, (peak - x) / peak), deepest);
  }
  return real(deepest);
}
