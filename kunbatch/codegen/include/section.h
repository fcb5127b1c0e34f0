// Cross-sections. Each takes its Section by value, so the arrays that it takes are free again afterwards.
#pragma once
#include "groups.h"

FN long long twice_rank(const Section& s, int m) {
  return (long long)s.tie_start(m) + s.tie_end(m) + 1 - 2LL * s.members.first(m);
}

COLD void rank(Section s, Result out) {
  s.give_members(out, [&](int m) { return double(twice_rank(s, m)) / (2.0 * s.members.count(m)); });
}

COLD void bucket(Section s, Result out, int n) {
  s.give_members(out, [&](int m) {
    const long long whole = 2LL * s.members.count(m);
    return double((twice_rank(s, m) * n + whole - 1) / whole);
  });
}

COLD void group_start(Section s, Result out) { s.give_members(out, [&](int m) { return double(s.tie_start(m)); }); }
COLD void group_place(Section s, Result out) { s.give_members(out, [&](int m) { return double(m); }); }
COLD void among_first(Section s, Result out, int n) {
  s.give_members(out, [&](int m) { return double(m - s.members.first(m) < n); });
}

FN double quantile(const Section& s, int first, int count, double q) {
  const double position = (count - 1) * q, share = position - int(position);
  const double low = s.sorted[first + int(position)].value, high = s.sorted[first + int(position) + (share > 0)].value;
  return low + (high - low) * share;
}
FN double own_quantile(const Section& s, int m, double q) {
  return quantile(s, s.members.first(m), s.members.count(m), q);
}
FN double clipped(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

COLD void cs_quantile(Section s, Result out, double q = 0.5) {
  s.give_groups(out, [&](int first, int count) { return quantile(s, first, count, q); });
}

COLD void winsorize(Section s, Result out, double low, double high) {
  s.give_members(out,
                 [&](int m) { return clipped(s.sorted[m].value, own_quantile(s, m, low), own_quantile(s, m, high)); });
}

COLD void winsorize_mad(Section s, Result out, double k) {
  // The values nearest to the median are neighbours in the order, so the deviations need no sort of their own: the
  // j-th smallest is the least reach of any j neighbours.
  const auto middle_deviation = [&](int upper) {
    return s.members.least(s.array(), [&](int m) {
      const int last = m + (s.members.count(m) - 1 + upper) / 2;
      if (last >= s.members.end(m)) return double(INFINITE);
      const double median = own_quantile(s, m, 0.5), below = median - s.sorted[m].value,
                   above = s.sorted[last].value - median;
      return below > above ? below : above;
    });
  };
  const double *lower = middle_deviation(0), *upper = middle_deviation(1);
  s.give_members(out, [&](int m) {
    const int first = s.members.first(m);
    const double median = own_quantile(s, m, 0.5),
                 reach = (lower[first] + (upper[first] - lower[first]) * 0.5) * (k * 1.4826);
    return clipped(s.sorted[m].value, median - reach, median + reach);
  });
}

COLD void cs_count(Section s, Result out) { s.give_groups(out, [](int, int count) { return double(count); }); }

COLD void cs_sum(Section s, Result out) {
  const double* sums = s.members.sum(s.array(), [&](int m) { return s.value(m); });
  s.give_groups(out, [&](int first, int) { return sums[first]; });
}

FN void extreme(Section& s, Result out, double sign) {
  const double* least = s.members.least(s.array(), [&](int m) { return sign * s.value(m); });
  s.give_groups(out, [&](int first, int) { return sign * least[first]; });
}
COLD void cs_min(Section s, Result out) { extreme(s, out, 1); }
COLD void cs_max(Section s, Result out) { extreme(s, out, -1); }

COLD void scale(Section s, Result out, double a) {
  const double* sums = s.members.sum(s.array(), [&](int m) { return absolute(s.value(m)); });
  s.give_members(out, [&](int m) { return s.value(m) / sums[s.members.first(m)] * a; });
}

// By default all weigh 1.
struct Weights {
  Groups members;
  Values weight{Column(scalar(1))};
  const double *totals = nullptr, *heaviest = nullptr;

  FN explicit Weights(const Section& s) : members(s.members) {}
  FN Weights(Section& s, int which) : members(s.members), weight(s.lined_up(which, s.array())) {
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

// Sums about one member's value. That keeps the digits of small moves on a high level, and a flat group exactly flat.
struct Means {
  Weights weights;
  Values x;
  const double* sums;

  FN Means(const Weights& weights, Values x, double* array) : weights(weights), x(x) {
    sums = weights.members.sum(array, [&](int m) { return weights[m] * offset(m); });
  }
  FN Means(Section& s, const Weights& weights, int which) : Means{weights, s.lined_up(which, s.array()), s.array()} {}
  FN Means(Section& s, int which) : Means(s, Weights(s), which) {}

  FN double centre(int first) const { return x[weights.anchor(first)]; }
  FN double offset(int m) const { return x[m] - centre(weights.members.first(m)); }
  FN double shift(int first) const { return sums[first] / weights.total(first); }
  FN double deviation(int m) const { return offset(m) - shift(weights.members.first(m)); }
};

FN const double* products(Section& s, const Means& a, const Means& b) {
  return s.members.sum(s.array(), [&](int m) { return a.deviation(m) * b.deviation(m); });
}

COLD void cs_mean(Section s, Result out) {
  const Weights weights(s, 1);
  const Means x(s, weights, 0);
  s.give_groups(out, [&](int first, int) { return x.centre(first) + x.shift(first); });
}

COLD void demean(Section s, Result out) {
  const Means x(s, 0);
  s.give_members(out, [&](int m) { return x.deviation(m); });
}

COLD void cs_std(Section s, Result out) {
  const Means x(s, 0);
  const double* squares = products(s, x, x);
  s.give_groups(out, [&](int first, int count) { return square_root(squares[first] / (count - 1)); });
}

COLD void zscore(Section s, Result out) {
  const Means x(s, 0);
  const double* squares = products(s, x, x);
  s.give_members(
      out, [&](int m) { return x.deviation(m) / square_root(squares[s.members.first(m)] / (s.members.count(m) - 1)); });
}

COLD void cs_corr(Section s, Result out) {
  const Means x(s, 0), y(s, 1);
  const double *xx = products(s, x, x), *yy = products(s, y, y), *xy = products(s, x, y);
  s.give_groups(out, [&](int first, int count) {
    // Exactly 1 or -1 for two members, as in a window.
    return clipped(xy[first] / (square_root(xx[first]) * square_root(yy[first])) * (count == 2 ? 2 : 1), -1, 1);
  });
}

// The weighted inner product over all groups. Members that are not in the fit have no weight.
COLD double inner(int size, double* partial, const double* weights, const double* a, const double* b) {
  const double total =
      Groups{size}.sum(partial, [&](int m) { return weights[m] > 0 ? weights[m] * a[m] * b[m] : 0; })[0];
  barrier();
  return total;
}

// Centring on the groups' means fits their intercepts. Modified Gram-Schmidt then takes each regressor out of the later
// ones and of y, which keeps the digits that the normal equations would lose.
COLD void neutralize(Section s, Result out) {
  // As in ops/sections.py.
  constexpr double SHARE = 1e-6, DIGITS = 4 * (sizeof(scalar) == 4 ? 0x1p-23 : 0x1p-52);
  const int size = s.members.size, columns = s.series_count - 1;
  const Weights weights(s, columns);
  double *const partial = s.array(), *const fitted = s.array(), *const line = s.array();
  each(size, [&](int m) { fitted[m] = s.members.count(m) < out.needed ? 0 : weights[m]; });

  const long long stride = s.scratch.array_bytes / sizeof(double);
  double *const first_left = s.array(), *left = first_left;
  for (int column = 1; size && column <= columns; column++) {
    // y is the first series, and comes last.
    const Values values = s.lined_up(column % columns, line);
    left = first_left + (column - 1) * stride;
    each(size, [&](int m) { left[m] = values[m]; });
    const double level = inner(size, partial, fitted, left, left);
    const Means x(weights, values, partial);
    each(size, [&](int m) { left[m] = x.deviation(m); });
    const double spread = inner(size, partial, fitted, left, left);

    // After its members, a regressor's array holds its sum of squares, or 0 if it was dropped.
    for (const double* earlier = first_left; earlier < left; earlier += stride) {
      if (earlier[size] == 0) continue;
      const double slope = inner(size, partial, fitted, earlier, left) / earlier[size];
      each(size, [&](int m) { left[m] -= slope * earlier[m]; });
    }
    const double squares = inner(size, partial, fitted, left, left);
    each(1, [&](int) { left[size] = squares > SHARE * SHARE * spread + DIGITS * DIGITS * level ? squares : 0; });
  }
  s.give_members(out, [&](int m) { return left[m]; });
}

// Both times' bars are in symbol order, so a search finds the same symbol's.
COLD void later_bar(Section s, Result out, int n) {
  const bool known = n < s.row.chunk->rows - s.row.time;
  const Row later(*s.row.chunk, s.row.time + (known ? n : 0));
  const int from = later.first - s.row.first, to = from + (known ? later.size : 0);
  const Column x = s.series[0], symbols = s.series[1];
  each(s.row.size, [&](int bar) {
    const int found = first_where(from, to, [&](int other) { return symbols[other] >= symbols[bar]; });
    out.values[bar] = scalar(found < to && symbols[found] == symbols[bar] ? x[found] : NOT_A_NUMBER);
  });
}
