// The accumulator for half-life weights and for regressions on several series. Its sums are always float64.
#pragma once
#include "window.h"

// The weighted means of K series and the products of their deviations, over the rows on which all are present.
//
// The newest row has the weight 1, and each row before it has `decay` times the weight of the next. Older rows are
// merged in by the formula of Chan, Golub and LeVeque, which only ever adds to a sum of squares.
template <class T, int K> struct Weighted {
  static constexpr int PAIRS = K * (K + 1) / 2;

  // A mean is kept as the newest value and the mean's offset from it. That preserves the digits of small moves at a
  // high level, and keeps a flat window exactly flat.
  T centres[K], shifts[K];
  // The weighted sums of the products of two series' deviations from their means. `pair` numbers them.
  T products[PAIRS];
  // The sum of the weights, and the sum of the products of each two of them. A variance's divisor comes from the
  // second without a subtraction, so it keeps its digits even if one row has nearly all the weight.
  T weight = 0, weight_pairs = 0;
  // The weight of the row before those that have been added.
  T next_weight = 1;
  double decay = 1;
  // The values on the newest row, which may be missing.
  T current[K];

  template <class... X> FN explicit Weighted(X... newest) : centres{T(newest)...}, current{T(newest)...} {
    UNROLL for (int a = 0; a < K; a++) shifts[a] = 0;
    UNROLL for (int i = 0; i < PAIRS; i++) products[i] = 0;
  }
  // GCC copies so large a struct with memcpy, and then keeps none of it in registers. That takes several times as long.
  FN Weighted(const Weighted& other) { *this = other; }
  FN Weighted& operator=(const Weighted& other) {
    UNROLL for (int a = 0; a < K; a++) {
      centres[a] = other.centres[a];
      shifts[a] = other.shifts[a];
      current[a] = other.current[a];
    }
    UNROLL for (int i = 0; i < PAIRS; i++) products[i] = other.products[i];
    weight = other.weight;
    weight_pairs = other.weight_pairs;
    next_weight = other.next_weight;
    decay = other.decay;
    return *this;
  }
  FN static int pair(int a, int b) { return a > b ? a * (a + 1) / 2 + b : b * (b + 1) / 2 + a; }

  template <class Counts, class... X> FN void add(Counts counts, int age, X... values) {
    const Weighted row(values...);
    const T own = select(counts(T(values)...), next_weight, T(0));
    if (age == 0) {
      UNROLL for (int a = 0; a < K; a++) centres[a] = current[a] = row.current[a];
      weight = own;
    } else {
      merge_means(row, own);
    }
    next_weight = next_weight * decay;
  }

  // Merges in the means of older rows that have this total weight. The products of their own deviations are left out.
  FN void merge_means(const Weighted& older, T older_weight) {
    const auto has_own = weight > 0, has_older = older_weight > 0;
    const T share = or_zero(has_older, older_weight / (weight + older_weight)), between = weight * share;
    T apart[K];
    UNROLL for (int a = 0; a < K; a++) {
      centres[a] = select(has_own, centres[a], older.centres[a]);
      apart[a] = or_zero(has_older, (older.centres[a] - centres[a]) + (older.shifts[a] - shifts[a]));
      shifts[a] = fused(share, apart[a], shifts[a]);
      const T weighted = between * apart[a];
      UNROLL for (int b = 0; b <= a; b++) products[pair(a, b)] = fused(weighted, apart[b], products[pair(a, b)]);
    }
    weight_pairs = fused(weight, older_weight, weight_pairs);
    weight = weight + older_weight;
  }

  // Returns the inverse of a sum of weights, or NaN if the sum is so small that its terms may have underflowed.
  FN static T inverse(T weights) { return only_if(weights > LEAST_WEIGHT, 1 / weights); }
  FN T mean_of(int a) const { return only_if(weight > LEAST_WEIGHT, centres[a] + shifts[a]); }
  FN T about_means(int a, int b) const { return only_if(weight > LEAST_WEIGHT, finite(products[pair(a, b)])); }
  // Returns about_means(a, a), or NaN if the series is flat on all the rows that have any weight to speak of.
  FN T variation(int a) const { return only_if(about_means(a, a) > LEAST_VARIATION, about_means(a, a)); }
  // Returns the divisor of numpy.cov with `aweights`: the sum of the weights, less ddof times their weighted mean.
  FN T divisor(double ddof) const { return fused(weight, T(1 - ddof), weight_pairs * inverse(weight) * (2 * ddof)); }

  FN T total(const Window&) const { return or_zero(weight > 0, weight * (centres[0] + shifts[0])); }
  FN T mean(const Window&) const { return mean_of(0); }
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
      const T own = about_means(a, a), mean = mean_of(a);
      Remainder left{own, T(0), own, mean, current[a] - centres[a] - shifts[a], T(a == 1)};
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
