// The accumulator for half-life weights and for regressions on several series. Its sums are always float64.
#pragma once
#include "window.h"

// The weighted sums of K series and of their products, over the rows on which all are present.
//
// The newest row has the weight 1, and each row before it has `decay` times the weight of the next.
template <class T, int K> struct Weighted {
  Centred<T> x[K];
  // The sums of the products of two series' offsets. `pair` numbers them.
  T products[K * (K - 1) / 2 + (K == 1)];
  // The sum of the weights, and the sum of the products of each two of them. A variance's divisor comes from the
  // second without a subtraction, so it keeps its digits even if one row has nearly all the weight.
  T weight = 0, weight_pairs = 0;
  // The weight of the row before those that have been added.
  T next_weight = 1;
  double decay = 1;
  // The values on the newest row, which may be missing.
  T current[K];

  template <class... X> FN explicit Weighted(X... newest) : x{Centred<T>(newest)...}, current{T(newest)...} {
    UNROLL for (int i = 0; i < K * (K - 1) / 2; i++) products[i] = 0;
  }
  FN static int pair(int a, int b) { return a > b ? a * (a - 1) / 2 + b : b * (b - 1) / 2 + a; }

  template <class Counts, class... X> FN void add(Counts counts, int age, X... values) {
    const auto counted = counts(T(values)...);
    const T row[] = {T(values)...}, own = select(counted, next_weight, T(0));
    T offsets[K];
    UNROLL for (int a = 0; a < K; a++) {
      if (age == 0) current[a] = row[a];
      offsets[a] = select(counted, row[a] - x[a].centre, T(0));
      const T weighted = own * offsets[a];
      x[a].sum = x[a].sum + weighted;
      x[a].squares = fused(weighted, offsets[a], x[a].squares);
      UNROLL for (int b = 0; b < a; b++) products[pair(a, b)] = fused(weighted, offsets[b], products[pair(a, b)]);
    }
    weight_pairs = fused(own, weight, weight_pairs);
    weight = weight + own;
    next_weight = next_weight * decay;
  }

  // Returns the inverse of a sum of weights, or NaN if the sum is so small that its terms may have underflowed.
  FN static T inverse(T weights) { return only_if(weights > LEAST_WEIGHT, 1 / weights); }
  FN T mean_offset(int a) const { return x[a].sum * inverse(weight); }
  // Returns the weighted sum of the products of two series' deviations from their means.
  FN T about_means(int a, int b) const {
    return finite(fused(-x[a].sum, mean_offset(b), a == b ? x[a].squares : products[pair(a, b)]));
  }
  // Returns about_means(a, a), or NaN if the series is flat on all the rows that have any weight to speak of.
  FN T variation(int a) const { return only_if(about_means(a, a) > LEAST_VARIATION, about_means(a, a)); }
  // Returns the divisor of numpy.cov with `aweights`: the sum of the weights, less ddof times their weighted mean.
  FN T divisor(double ddof) const { return fused(weight, T(1 - ddof), weight_pairs * inverse(weight) * (2 * ddof)); }

  FN T total(const Window&) const { return or_zero(weight > 0, fused(weight, x[0].centre, x[0].sum)); }
  FN T mean(const Window&) const { return x[0].centre + mean_offset(0); }
  FN T variance(const Window& w) const { return about_means(0, 0) * inverse(divisor(w.setting)); }
  FN T deviation(const Window& w) const { return root(variance(w)); }
  FN T covariance(const Window&) const { return about_means(0, 1) * inverse(divisor(1)); }
  FN T beta(const Window&) const { return about_means(0, 1) / variation(1); }
  FN T correlation(const Window& w) const {
    return as_correlation(about_means(0, 1) / (root(variation(0)) * root(variation(1))), T(w.count));
  }

  // What remains of a series once the series before it are regressed out.
  struct Remainder {
    // Its weighted sum of squares about its mean, and 1 over that. The inverse is 0 if the series is dropped.
    T squares, inverse;
    // The sum of the squares of the terms that cancelled in `squares`. Its rounding error grows with this.
    T cancelled;
    // Its mean, its deviation from that on the newest row, and the multiple of series 1 that it contains.
    T mean, newest, of_first;
  };
  struct Fit {
    Remainder y;
    // The part of y's variation that the regressors explain, and the number of them that are kept.
    T explained, kept;
    // Whether series 1 is kept.
    decltype(T() > 0) has_first;
  };

  // Regresses series 0 on the others, by a Cholesky factorisation of the products in a fixed order.
  FN Fit fit() const {
    Remainder rest[K];
    // shared[a][b] is the sum of the products of series a and the remainder of the earlier series b.
    T shared[K][K];
    T explained = 0, kept = 0;
    // Series 0 takes the last turn.
    UNROLL for (int turn = 1; turn <= K; turn++) {
      const int a = turn % K;
      const T own = about_means(a, a), mean = x[a].centre + mean_offset(a);
      Remainder left{own, T(0), own, mean, current[a] - x[a].centre - mean_offset(a), T(a == 1)};
      T slopes[K];
      explained = 0;
      UNROLL for (int b = 1; b < turn; b++) {
        shared[a][b] = about_means(a, b);
        UNROLL for (int c = 1; c < b; c++) shared[a][b] = fused(-slopes[c], shared[b][c], shared[a][b]);
        const T slope = slopes[b] = shared[a][b] * rest[b].inverse;
        explained = fused(slope, shared[a][b], explained);
        left.cancelled = fused(slope * slope, rest[b].cancelled, left.cancelled);
        left.mean = fused(-slope, rest[b].mean, left.mean);
        left.newest = fused(-slope, rest[b].newest, left.newest);
        left.of_first = fused(-slope, rest[b].of_first, left.of_first);
      }
      // What is left within the rounding error of the sums counts as nothing.
      left.squares = own - explained;
      left.squares = select(left.squares <= left.cancelled * COLLINEAR_NOISE, T(0), left.squares);
      const T level = fused(weight * mean, mean, own);
      const auto is_collinear = left.squares <= collinear_below(own, level) + LEAST_VARIATION;
      left.inverse = select(is_collinear, T(0), 1 / left.squares);
      if (a) kept = kept + select(is_collinear, T(0), T(1));
      rest[a] = left;
    }
    return {rest[0], explained, kept, rest[1].inverse > 0};
  }

  FN T first_slope(const Window&) const {
    const Fit fitted = fit();
    return only_if(fitted.has_first, -fitted.y.of_first);
  }
  FN T intercept(const Window&) const { return fit().y.mean; }
  FN T residual(const Window&) const { return fit().y.newest; }
  FN T residual_deviation(const Window& w) const {
    const Fit fitted = fit();
    return root(fitted.y.squares * inverse(weight) * T(w.count) / (T(w.count) - fitted.kept - 1));
  }
  FN T rsquare(const Window&) const {
    const Fit fitted = fit();
    return clamped(select(fitted.y.squares == 0, variation(0), fitted.explained) / variation(0), 0, 1);
  }
};

// Returns a new accumulator with its decay set. Other kinds of accumulator have none.
template <class Accumulator> FN Accumulator with_decay(Accumulator sums, double) { return sums; }
template <class T, int K> FN Weighted<T, K> with_decay(Weighted<T, K> sums, double decay) {
  sums.decay = decay;
  return sums;
}
