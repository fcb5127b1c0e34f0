// Window operators that compare values rather than add them. See window.h for how accumulators are used.
#pragma once
#include "window.h"

// SIGN is 1 to look for large values and -1 for small ones.
template <int SIGN, class T> FN T further(T a, T b) { return SIGN > 0 ? larger(a, b) : smaller(a, b); }

template <class T, int SIGN> struct Extreme {
  T best = -SIGN * INFINITE, best_age = 0;
  FN explicit Extreme(real) {}
  FN void meet(T older, T age) {
    best_age = select(SIGN > 0 ? older >= best : older <= best, age, best_age);
    best = further<SIGN>(older, best);
  }
  template <class Counts> FN void add(Counts, int age, real x) { meet(T(x), T(age)); }
  FN T value(const Window&) const { return best; }
  FN T position(const Window& w) const { return T(smaller(w.history, real(w.length))) - best_age; }
};
template <class T> using Highest = Extreme<T, 1>;
template <class T> using Lowest = Extreme<T, -1>;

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

// Where a quantile lies among the sorted values. In float64: beside a spike, the last digits of the share count.
struct Between {
  wide share;
  real lower, upper;
  FN explicit Between(const Window& w) {
    const wide position = (wide(w.count) - 1) * w.setting;
    share = position - round_down(position);
    lower = real(round_down(position));
    upper = real(-round_down(-position));
  }
  FN real interpolate(real low, real high) const { return real(fused(wide(high) - wide(low), share, wide(low))); }
};

// The SIZE values furthest out, in order, kept in registers by an insertion without branches.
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
    const Between at(w);
    return at.interpolate(sorted(w, at.lower), sorted(w, at.upper));
  }
};
template <class, int SIZE> using Largest = Outermost<1, SIZE>;
template <class, int SIZE> using Smallest = Outermost<-1, SIZE>;

// How a window falls on the two sides of a pivot.
struct Split {
  real at_most = 0, below = -INFINITE, above = INFINITE;
  template <class Rows> FN Split(const Window& w, Rows rows, real pivot) {
    for (int age = 0; age < w.depth; age++) {
      const real x = rows(age);
      at_most = select(x <= pivot, at_most + 1, at_most);
      below = select(x <= pivot, larger(x, below), below);
      above = select(x > pivot, smaller(x, above), above);
    }
  }
};

// For windows too long to keep in registers. Both bounds move to values of the window, so each pass halves the range
// and drops at least one value: about log2(n) passes.
template <class Rows> COLD real quantile_by_bisection(Window w, Rows rows) {
  const Between at(w);
  real low = Split(w, rows, real(-INFINITE)).above, high = Split(w, rows, real(INFINITE)).below;
  for (auto open = w.covered & (low < high); any(open); open = open & (low < high)) {
    const real middle = fused(low, real(0.5), high * real(0.5));
    const Split split(w, rows, select((middle >= low) & (middle < high), middle, low));
    high = select(open & (split.at_most > at.lower), split.below, high);
    low = select(open & (split.at_most <= at.lower), split.above, low);
  }
  const Split split(w, rows, low);
  return at.interpolate(low, select(split.at_most > at.upper, low, split.above));
}

// Walks forward, since the peak is of the rows before.
template <class Rows> COLD real drawdown(Window w, Rows rows) {
  wide peak = -INFINITE, deepest = 0;
  for (int age = w.depth - 1; age >= 0; age--) {
    const wide x = wide(rows(age));
    peak = larger(x, peak);
    deepest = larger(only_if(peak != 0, (peak - x) / peak), deepest);
  }
  return real(deepest);
}
