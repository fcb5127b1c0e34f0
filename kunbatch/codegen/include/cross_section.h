// Cross-sectional operators, which compute across the symbols of one time.
//
// Each takes its cross-section by value, so the work arrays that it allocates are free again when it returns.
#pragma once
#include "groups.h"

// Returns twice the member's average rank in its group, counted from 1. Doubling makes it a whole number.
FN long long twice_rank(const CrossSection& s, int m) {
  return (long long)s.tie_start(m) + s.tie_end(m) + 1 - 2LL * s.members.first(m);
}

COLD void rank(CrossSection s, Result out) {
  s.write_members(out, [&](int m) { return double(twice_rank(s, m)) / (2.0 * s.members.count(m)); });
}

COLD void bucket(CrossSection s, Result out, int n) {
  s.write_members(out, [&](int m) {
    const long long whole = 2LL * s.members.count(m);
    return double((twice_rank(s, m) * n + whole - 1) / whole);
  });
}

// These two record a grouping, so that later cross-sections can arrange their bars without sorting (see groups.h).
COLD void group_start(CrossSection s, Result out) { s.write_members(out, [&](int m) { return double(s.tie_start(m)); }); }
COLD void group_place(CrossSection s, Result out) { s.write_members(out, [&](int m) { return double(m); }); }
COLD void among_first(CrossSection s, Result out, int n) {
  s.write_members(out, [&](int m) { return double(m - s.members.first(m) < n); });
}

FN double quantile(const CrossSection& s, int first, int count, double q) {
  const double position = (count - 1) * q, share = position - int(position);
  const double low = s.sorted[first + int(position)].value, high = s.sorted[first + int(position) + (share > 0)].value;
  return low + (high - low) * share;
}
FN double own_quantile(const CrossSection& s, int m, double q) {
  return quantile(s, s.members.first(m), s.members.count(m), q);
}
FN double clipped(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

COLD void cs_quantile(CrossSection s, Result out, double q = 0.5) {
  s.write_groups(out, [&](int first, int count) { return quantile(s, first, count, q); });
}

COLD void winsorize(CrossSection s, Result out, double low, double high) {
  s.write_members(out, [&](int m) {
    return clipped(s.sorted[m].value, own_quantile(s, m, low), own_quantile(s, m, high));
  });
}

COLD void winsorize_mad(CrossSection s, Result out, double k) {
  // The values nearest to the median are neighbours in sorted order, so the deviations need no sort of their own. The
  // j-th smallest deviation is the smallest radius around the median that covers j neighbours.
  const auto middle_deviation = [&](int upper) {
    return s.members.least(s.array(), [&](int m) {
      const int last = m + (s.members.count(m) - 1 + upper) / 2;
      if (last >= s.members.end(m)) return double(INFINITE);
      const double median = own_quantile(s, m, 0.5);
      const double below = median - s.sorted[m].value, above = s.sorted[last].value - median;
      return below > above ? below : above;
    });
  };
  const double *lower = middle_deviation(0), *upper = middle_deviation(1);
  s.write_members(out, [&](int m) {
    const int first = s.members.first(m);
    const double median = own_quantile(s, m, 0.5);
    // The factor 1.4826 turns a normal sample's median absolute deviation into its standard deviation.
    const double radius = (lower[first] + (upper[first] - lower[first]) * 0.5) * (k * 1.4826);
    return clipped(s.sorted[m].value, median - radius, median + radius);
  });
}

COLD void cs_count(CrossSection s, Result out) { s.write_groups(out, [](int, int count) { return double(count); }); }

COLD void cs_sum(CrossSection s, Result out) {
  const double* sums = s.members.sum(s.array(), [&](int m) { return s.value(m); });
  s.write_groups(out, [&](int first, int) { return sums[first]; });
}

FN void extreme(CrossSection& s, Result out, double sign) {
  const double* least = s.members.least(s.array(), [&](int m) { return sign * s.value(m); });
  s.write_groups(out, [&](int first, int) { return sign * least[first]; });
}
COLD void cs_min(CrossSection s, Result out) { extreme(s, out, 1); }
COLD void cs_max(CrossSection s, Result out) { extreme(s, out, -1); }

COLD void scale(CrossSection s, Result out, double a) {
  const double* sums = s.members.sum(s.array(), [&](int m) { return absolute(s.value(m)); });
  s.write_members(out, [&](int m) { return s.value(m) / sums[s.members.first(m)] * a; });
}

// The members' weights, with each group's total weight and heaviest member. By default every weight is 1.
struct Weights {
  Groups members;
  Values weight{Column(scalar(1))};
  const double *totals = nullptr, *heaviest = nullptr;

  FN explicit Weights(const CrossSection& s) : members(s.members) {}
  FN Weights(CrossSection& s, int which) : members(s.members), weight(s.contiguous(which, s.array())) {
    if (!weight.series.values) return;
    totals = members.sum(s.array(), [&](int m) { return (*this)[m]; });
    heaviest = members.reduce(
        s.array(), [](int m) { return double(m); },
        [&](double a, double b) { return (*this)[int(b)] > (*this)[int(a)] ? b : a; });
  }
  FN double operator[](int m) const { return weight[m]; }
  FN double total(int first) const {
    return totals ? totals[first] : weight.series.constant * double(members.count(first));
  }
  FN int anchor(int first) const { return heaviest ? int(heaviest[first]) : first; }
};

// Each group's weighted mean, summed as offsets from the value of its heaviest member. That preserves the digits of
// small moves at a high level, and keeps a flat group exactly flat.
struct Means {
  Weights weights;
  Values x;
  const double* sums;

  FN Means(const Weights& weights, Values x, double* array) : weights(weights), x(x) {
    sums = weights.members.sum(array, [&](int m) { return weights[m] * offset(m); });
  }
  FN Means(CrossSection& s, const Weights& weights, int which)
      : Means{weights, s.contiguous(which, s.array()), s.array()} {}
  FN Means(CrossSection& s, int which) : Means(s, Weights(s), which) {}

  FN double centre(int first) const { return x[weights.anchor(first)]; }
  FN double offset(int m) const { return x[m] - centre(weights.members.first(m)); }
  FN double shift(int first) const { return sums[first] / weights.total(first); }
  FN double deviation(int m) const { return offset(m) - shift(weights.members.first(m)); }
};

FN const double* products(CrossSection& s, const Means& a, const Means& b) {
  return s.members.sum(s.array(), [&](int m) { return a.deviation(m) * b.deviation(m); });
}

COLD void cs_mean(CrossSection s, Result out) {
  const Weights weights(s, 1);
  const Means x(s, weights, 0);
  s.write_groups(out, [&](int first, int) { return x.centre(first) + x.shift(first); });
}

COLD void demean(CrossSection s, Result out) {
  const Means x(s, 0);
  s.write_members(out, [&](int m) { return x.deviation(m); });
}

COLD void cs_std(CrossSection s, Result out) {
  const Means x(s, 0);
  const double* squares = products(s, x, x);
  s.write_groups(out, [&](int first, int count) { return square_root(squares[first] / (count - 1)); });
}

COLD void zscore(CrossSection s, Result out) {
  const Means x(s, 0);
  const double* squares = products(s, x, x);
  s.write_members(out, [&](int m) {
    return x.deviation(m) / square_root(squares[s.members.first(m)] / (s.members.count(m) - 1));
  });
}

COLD void cs_corr(CrossSection s, Result out) {
  const Means x(s, 0), y(s, 1);
  const double *xx = products(s, x, x), *yy = products(s, y, y), *xy = products(s, x, y);
  s.write_groups(out, [&](int first, int count) {
    // Two members lie on a line. Doubling pushes their correlation past the bound, so it is exactly 1 or -1, as in a
    // window.
    return clipped(xy[first] / (square_root(xx[first]) * square_root(yy[first])) * (count == 2 ? 2 : 1), -1, 1);
  });
}

// Returns the weighted inner product of a and b over all groups. Members that are not in the fit have weight 0.
COLD double inner(int size, double* partial, const double* weights, const double* a, const double* b) {
  const double total =
      Groups{size}.sum(partial, [&](int m) { return weights[m] > 0 ? weights[m] * a[m] * b[m] : 0; })[0];
  barrier();
  return total;
}

// Writes the residuals of a weighted least-squares fit with an intercept for each group.
//
// Subtracting the groups' means fits the intercepts. Modified Gram-Schmidt then removes each regressor from the later
// regressors and from y, which preserves the digits that the normal equations would lose.
COLD void neutralize(CrossSection s, Result out) {
  // A regressor is dropped as collinear if what remains of it is negligible beside its variation, or is only rounding
  // error.
  constexpr double SHARE = COLLINEAR_SHARE, DIGITS = COLLINEAR_DIGITS * (sizeof(scalar) == 4 ? 0x1p-23 : 0x1p-52);
  const int size = s.members.size, columns = s.series_count - 1;
  const Weights weights(s, columns);
  double *const partial = s.array(), *const fitted = s.array(), *const line = s.array();
  each(size, [&](int m) { fitted[m] = s.members.count(m) < out.min_count ? 0 : weights[m]; });

  const long long stride = s.scratch.array_bytes / sizeof(double);
  double *const first_residual = s.array(), *residual = first_residual;
  for (int column = 1; size && column <= columns; column++) {
    // y is stored as the first series, but is processed last.
    const Values values = s.contiguous(column % columns, line);
    residual = first_residual + (column - 1) * stride;
    each(size, [&](int m) { residual[m] = values[m]; });
    const double level = inner(size, partial, fitted, residual, residual);
    const Means x(weights, values, partial);
    each(size, [&](int m) { residual[m] = x.deviation(m); });
    const double variation = inner(size, partial, fitted, residual, residual);

    // The element after a regressor's last member holds its sum of squares, or 0 if the regressor was dropped.
    for (const double* earlier = first_residual; earlier < residual; earlier += stride) {
      if (earlier[size] == 0) continue;
      const double slope = inner(size, partial, fitted, earlier, residual) / earlier[size];
      each(size, [&](int m) { residual[m] -= slope * earlier[m]; });
    }
    const double squares = inner(size, partial, fitted, residual, residual);
    each(1, [&](int) {
      residual[size] = squares > SHARE * SHARE * variation + DIGITS * DIGITS * level ? squares : 0;
    });
  }
  s.write_members(out, [&](int m) { return residual[m]; });
}

// Writes each symbol's value from n times later. The bars of both times are in symbol order, so a binary search finds
// the symbol.
COLD void later_bar(CrossSection s, Result out, int n) {
  const bool known = n < s.row.chunk->rows - s.row.time;
  const Row later(*s.row.chunk, s.row.time + (known ? n : 0));
  const int from = later.first - s.row.first, to = from + (known ? later.size : 0);
  const Column x = s.series[0], symbols = s.series[1];
  each(s.row.size, [&](int bar) {
    const int found = first_where(from, to, [&](int other) { return symbols[other] >= symbols[bar]; });
    out.values[bar] = scalar(found < to && symbols[found] == symbols[bar] ? x[found] : NOT_A_NUMBER);
  });
}
