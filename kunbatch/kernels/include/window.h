// Windows, evaluated directly: each cell walks back from its own row, and adds what it meets to accumulators.
//
// Nothing is ever subtracted again, so a value that has left the window leaves no trace. An accumulator starts from
// the current row's values, is then given every row from age 0 up, and can be read at any length on the way. The
// compiler drops the members that no result reads.
#pragma once
#include "elementary.h"

struct Window {
  real count, history;
  // Rows as written, and as far as there are any to walk.
  int length, depth;
  int needed;
  // ddof or q.
  double setting;

  FN auto covered() const { return count >= real(needed); }
  FN real checked(real result) const { return only_if(covered(), finite(result)); }
};

template <class T> struct Count {
  T values = 0;
  template <class... Current> FN explicit Count(Current...) {}
  FN void add(int, real x) { values = select(present(x), values + 1, values); }
  FN void add(int, real x, real y) { values = select(present(x) & present(y), values + 1, values); }
  FN T total(const Window&) const { return values; }
};

template <class T> struct Sum {
  T sum = 0;
  FN explicit Sum(real) {}
  FN void add(int, real x) { sum = select(present(T(x)), sum + T(x), sum); }
  FN T total(const Window&) const { return sum; }
};

// Sums about the newest present value. That keeps the digits of small moves on a high level, and makes every sum of a
// flat window exactly 0.
template <class T> struct Centred {
  T centre = NOT_A_NUMBER, sum = 0, squares = 0, spread = 0;

  template <class Mask> FN T add(Mask counts, T x) {
    centre = select(counts & !present(centre), x, centre);
    const T offset = or_zero(counts, x - centre);
    sum = sum + offset;
    squares = fused(offset, offset, squares);
    spread = spread + magnitude(offset);
    return offset;
  }
  FN T about_mean(T count) const { return finite(fused(-sum, sum / count, squares)); }
  // Whether float32 holds the squares with all their digits.
  FN auto squares_fit() const { return (spread == 0) | ((spread > T(1e-15)) & (spread < T(1e16))); }
};

template <class T> FN T clamped(T x, double low, double high) {
  return only_if(present(finite(x)), smaller(larger(x, T(low)), T(high)));
}

template <class T> struct Moments {
  Centred<T> x;
  T current, cubes = 0, fourths = 0, ages = 0, age_squares = 0, aged = 0;

  FN explicit Moments(real current) : current(current) {}
  FN void add(int rows_back, real value) {
    const auto counts = present(T(value));
    const T offset = x.add(counts, T(value)), square = offset * offset, age = T(rows_back);
    cubes = fused(square, offset, cubes);
    fourths = fused(square, square, fourths);
    ages = select(counts, ages + age, ages);
    age_squares = select(counts, fused(age, age, age_squares), age_squares);
    aged = fused(age, offset, aged);
  }
  FN auto squares_fit() const { return x.squares_fit(); }

  // One division, at the end, so that windows of the same whole numbers tie in whatever order they came.
  FN T shifted(T shift, T weight) const { return select(shift == 0, x.centre, fused(weight, x.centre, shift) / weight); }
  FN T mean(const Window& w) const { return shifted(x.sum, T(w.count)); }
  FN T decayed_mean(const Window& w) const {
    const T n = T(w.length);
    return shifted(fused(n, x.sum, -aged), fused(n, T(w.count), -ages));
  }

  FN T variance(const Window& w) const { return x.about_mean(T(w.count)) / (T(w.count) - T(w.setting)); }
  FN T deviation(const Window& w) const { return root(variance(w)); }
  // Where the current row is present, it is the centre.
  FN T zscore(const Window& w) const {
    const T k = T(w.count);
    return only_if(present(current), -(x.sum / k) / root(x.about_mean(k) / (k - 1)));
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

  // Both times the count, and against row number, which runs opposite to age.
  FN T time_squares(T k) const { return fused(k, age_squares, -(ages * ages)); }
  FN T time_products(T k) const { return fused(ages, x.sum, -(k * aged)); }
  FN T slope(const Window& w) const { return time_products(T(w.count)) / time_squares(T(w.count)); }
  FN T rsquare(const Window& w) const {
    const T k = T(w.count);
    return clamped(slope(w) * time_products(k) / (k * x.about_mean(k)), 0, 1);
  }
  FN T residual(const Window& w) const { return only_if(present(current), -fused(slope(w), ages, x.sum) / T(w.count)); }
};

template <class T> struct Comoments {
  Centred<T> x, y;
  T products = 0;

  FN Comoments(real, real) {}
  FN void add(int, real a, real b) {
    const auto counts = present(T(a)) & present(T(b));
    products = fused(x.add(counts, T(a)), y.add(counts, T(b)), products);
  }
  FN auto squares_fit() const { return x.squares_fit() & y.squares_fit(); }

  FN T about_means(T count) const { return fused(-x.sum, y.sum / count, products); }
  FN T covariance(const Window& w) const { return about_means(T(w.count)) / (T(w.count) - 1); }
  FN T beta(const Window& w) const { return about_means(T(w.count)) / y.about_mean(T(w.count)); }
  FN T correlation(const Window& w) const {
    const T k = T(w.count);
    const T value = about_means(k) / (root(x.about_mean(k)) * root(y.about_mean(k)));
    // Two points lie on a line. Doubling pushes the rounding past the bound, so that a rank sees a tie.
    return clamped(select(k == 2, value * 2, value), -1, 1);
  }
};

// The exponent is kept apart, so that nothing overflows on the way to a product that fits.
template <class T> struct Product {
  wide digits = 1, exponent = 0;
  FN explicit Product(real) {}
  FN void add(int, real x) {
    const wide factor = select(present(wide(x)), wide(x), wide(1)), k = exponent_of(factor);
    digits = digits * scaled(factor, -k);
    const auto carry = magnitude(digits) >= 2;
    digits = select(carry, digits * 0.5, digits);
    exponent = exponent + select(carry, k + 1, k);
  }
  FN wide total(const Window&) const { return scaled(digits, exponent); }
};

template <class Wide, wide (Wide::*RESULT)(const Window&) const, class... Rows>
COLD real in_float64(Window w, Rows... rows) {
  Wide accumulator(rows(0)...);
  for (int age = 0; age < w.depth; age++) accumulator.add(age, rows(age)...);
  return real((accumulator.*RESULT)(w));
}

// Redoes the rare cell whose float32 sums overflowed or underflowed. Only that cell and that operator, so that no
// value depends on its neighbours or on which other factors are computed.
template <class Wide, wide (Wide::*RESULT)(const Window&) const, class Mask, class... Rows>
FN real rescued(real result, Mask fits, const Window& w, Rows... rows) {
  const auto redo = w.covered() & !fits;
  return any(redo) ? select(redo, in_float64<Wide, RESULT>(w, rows...), result) : result;
}
