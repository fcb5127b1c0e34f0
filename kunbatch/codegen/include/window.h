// Accumulators for window operators: counts, sums, moments and products, and the results computed from them.
//
// Nothing is ever subtracted from an accumulator, so a value that has left the window leaves no trace. An accumulator
// is constructed from the newest values that are present. It then receives every row from age 0 upwards, and its
// results can be read at any length along the way. The compiler removes the members that no result reads.
#pragma once
#include "elementary.h"

// The facts about one window that an accumulator's results depend on.
struct Window {
  // The window's number of values, the symbol's number of rows so far, and the value on the current row.
  real count, history, current;
  // Whether the window has enough values for a result.
  mask covered;
  // `length` is the length in the formula. `depth` is the same, but limited to the rows that exist.
  int length, depth;
  // The operator's ddof or q.
  double setting;

  FN real checked(real result) const { return only_if(covered, finite(result)); }
};

// `over` and `root_of` are the division and square root used inside results. Float32 sums that leave a safe range are
// recomputed in float64, so in float32 these skip the branches with which a GPU guards its own versions. The quotient
// is correctly rounded unless it underflows (Brisebarre, Muller and Raina, 2004), and both targets take the same steps.
template <class T> FN T over(T a, T b) {
  if constexpr (sizeof(scalar) == 4 && sizeof(T) == sizeof(real)) {
    const T inverse = inverse_in_range(b), near = a * inverse;
    return fused(fused(-b, near, a), inverse, near);
  } else {
    return a / b;
  }
}
template <class T> FN T root_of(T x) {
  if constexpr (sizeof(scalar) == 4 && sizeof(T) == sizeof(real)) return root_in_range(x); else return root(x);
}

// These two decide which rows an accumulator counts. A window that requires all its rows is missing if any row is, so
// its walk can use AllRows and skip the test.
struct AllRows {
  template <class... T> FN AllRows operator()(T...) const { return {}; }
};
struct PresentRows {
  template <class... T> FN auto operator()(T... x) const { return (present(x) & ...); }
};
template <class T> FN T select(AllRows, T a, T) { return a; }

template <class T> struct Count {
  T values = 0;
  template <class... Newest> FN explicit Count(Newest...) {}
  template <class Counts, class... X> FN void add(Counts counts, int, X... x) {
    values = select(counts(T(x)...), values + 1, values);
  }
  FN T total(const Window& w) const { return T(w.count); }
};

template <class T> struct Sum {
  T sum = 0;
  FN explicit Sum(real) {}
  template <class Counts> FN void add(Counts counts, int, real x) { sum = select(counts(T(x)), sum + T(x), sum); }
  FN T total(const Window&) const { return sum; }
};

// The sum and the sum of squares of the offsets from one of the values. That preserves the digits of small moves at a
// high level, and makes every sum of a flat window exactly 0.
template <class T> struct Centred {
  T centre, sum = 0, squares = 0;

  FN explicit Centred(real centre) : centre(centre) {}
  template <class Mask> FN T add(Mask counted, T x) {
    const T offset = x - centre;
    sum = select(counted, sum + offset, sum);
    squares = select(counted, fused(offset, offset, squares), squares);
    return offset;
  }
  // Returns the sum of squared deviations from the mean.
  FN T about_mean(T count) const { return finite(fused(-sum, over(sum, count), squares)); }
  // Returns whether float32 holds the squares with all their digits. A sum of 0 is trusted if the centre is above 1e-7,
  // because any nonzero offset from such a centre has a nonzero square.
  FN auto squares_fit() const {
    return (squares < T(1e32)) & ((squares > T(1e-30)) | ((squares == 0) & (magnitude(centre) > T(1e-7))));
  }
};

template <class T> FN T clamped(T x, double low, double high) {
  return only_if(present(finite(x)), smaller(larger(x, T(low)), T(high)));
}

// Removes the rounding error from a correlation of `count` points. Two points lie on a line. Doubling pushes their
// rounding past the bound, so that a rank sees a tie.
template <class T> FN T as_correlation(T value, T count) {
  return clamped(select(count == 2, value * 2, value), -1, 1);
}

// Accumulates the powers of one series up to the fourth, and the sums for a regression on age. `aged` is the sum of age
// times offset.
template <class T> struct Moments {
  Centred<T> x;
  T cubes = 0, fourths = 0, ages = 0, age_squares = 0, aged = 0;

  FN explicit Moments(real newest) : x(newest) {}
  template <class Counts> FN void add(Counts counts, int rows_ago, real value) {
    const auto counted = counts(T(value));
    const T offset = x.add(counted, T(value)), square = offset * offset, age = T(rows_ago);
    cubes = select(counted, fused(square, offset, cubes), cubes);
    fourths = select(counted, fused(square, square, fourths), fourths);
    ages = select(counted, ages + age, ages);
    age_squares = select(counted, fused(age, age, age_squares), age_squares);
    aged = select(counted, fused(age, offset, aged), aged);
  }
  FN auto squares_fit() const { return x.squares_fit(); }

  // Returns centre + shift / weight. It divides once, at the end, so that windows of the same whole numbers tie in any
  // order.
  FN T shifted(T shift, T weight) const {
    return select(shift == 0, x.centre, over(fused(weight, x.centre, shift), weight));
  }
  FN T mean(const Window& w) const { return shifted(x.sum, T(w.count)); }
  FN T decayed_mean(const Window& w) const {
    const T n = T(w.length);
    return shifted(fused(n, x.sum, -aged), fused(n, T(w.count), -ages));
  }

  FN T variance(const Window& w) const { return over(x.about_mean(T(w.count)), T(w.count) - T(w.setting)); }
  FN T deviation(const Window& w) const { return root_of(variance(w)); }
  FN T zscore(const Window& w) const {
    const T k = T(w.count);
    return over(T(w.current) - x.centre - over(x.sum, k), root_of(over(x.about_mean(k), k - 1)));
  }
  FN T skew(const Window& w) const {
    const T k = T(w.count), m = x.sum / k, second = x.about_mean(k);
    const T third = cubes - m * (x.squares * 3 - m * x.sum * 2);
    return third / second / root(second) * k * root(k - 1) / (k - 2);
  }
  FN T kurtosis(const Window& w) const {
    const T k = T(w.count), m = x.sum / k, second = x.about_mean(k);
    const T fourth = fourths - m * (cubes * 4 - m * (x.squares * 6 - m * x.sum * 3));
    return (fourth / second / second * k * (k + 1) - (k - 1) * 3) * (k - 1) / ((k - 2) * (k - 3));
  }

  // The centred sums for a regression on row number, which runs opposite to age. Both are multiplied by the count k.
  FN T time_squares(T k) const { return fused(k, age_squares, -(ages * ages)); }
  FN T time_products(T k) const { return fused(ages, x.sum, -(k * aged)); }
  FN T slope(const Window& w) const { return over(time_products(T(w.count)), time_squares(T(w.count))); }
  FN T rsquare(const Window& w) const {
    const T k = T(w.count);
    return clamped(over(slope(w) * time_products(k), k * x.about_mean(k)), 0, 1);
  }
  FN T residual(const Window& w) const {
    return T(w.current) - x.centre - over(fused(slope(w), ages, x.sum), T(w.count));
  }
};

// Returns an accumulator that has counted every row of its window. The sums of the ages are then constants, so the walk
// need not add them up. They are whole numbers below 2^24, and exact either way.
template <class Accumulator> FN const Accumulator& when_full(const Accumulator& sums, const Window&) { return sums; }
template <class T> FN Moments<T> when_full(Moments<T> sums, const Window& w) {
  const int n = w.length;
  sums.ages = T(n * (n - 1) / 2);
  sums.age_squares = T(n * (n - 1) * (2 * n - 1) / 6);
  return sums;
}

// Accumulates the sums of two series and of their products, over the rows on which both are present.
template <class T> struct Comoments {
  Centred<T> x, y;
  T products = 0;

  FN Comoments(real a, real b) : x(a), y(b) {}
  template <class Counts> FN void add(Counts counts, int, real a, real b) {
    const auto counted = counts(T(a), T(b));
    products = select(counted, fused(x.add(counted, T(a)), y.add(counted, T(b)), products), products);
  }
  FN auto squares_fit() const { return x.squares_fit() & y.squares_fit(); }

  FN T about_means(T count) const { return fused(-x.sum, over(y.sum, count), products); }
  FN T covariance(const Window& w) const { return over(about_means(T(w.count)), T(w.count) - 1); }
  FN T beta(const Window& w) const { return over(about_means(T(w.count)), y.about_mean(T(w.count))); }
  FN T correlation(const Window& w) const {
    const T k = T(w.count);
    return as_correlation(over(about_means(k), root_of(x.about_mean(k)) * root_of(y.about_mean(k))), k);
  }
};

// Accumulates a product. The exponent is kept separately, so that nothing overflows on the way to a product that is in
// range.
template <class T> struct Product {
  wide digits = 1, exponent = 0;
  FN explicit Product(real) {}
  FN void times(wide other_digits, wide other_exponent) {
    digits = digits * other_digits;
    const auto overflows = magnitude(digits) >= 2;
    digits = select(overflows, digits * 0.5, digits);
    exponent = exponent + select(overflows, other_exponent + 1, other_exponent);
  }
  template <class Counts> FN void add(Counts counts, int, real x) {
    const wide factor = select(counts(wide(x)), wide(x), wide(1)), k = exponent_of(factor);
    times(scaled(factor, -k), k);
  }
  FN wide total(const Window&) const { return scaled(digits, exponent); }
};
