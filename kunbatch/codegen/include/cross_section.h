// Cross-sectional operators, which compute across the symbols of one time.
//
// Each takes its cross-section by value, so the work arrays that it allocates are free again when it returns.
#pragma once
#include "regression.h"
#include "selection.h"
#include "sorted.h"
#include "tally.h"

// An operator's arguments at one time, and its thread block's work arrays.
struct CrossSection : Arguments {
  Scratch scratch;
  // The result of `sort`. An operator that does not read it overwrites it, so those operators must come first.
  Sorted sorted;
  // Whether the kernel has so many operators that they should share the code that finds the members.
  bool is_outlined = false;

  FN CrossSection(Row row, Scratch scratch, const Column* series, int series_count, Column start, Column place)
      : Arguments{row, series, series_count, start, place}, scratch(scratch) {
    // A thread block's next job is usually the same operator, as many times later as there are blocks.
    const int next_time = row.time + row.chunk->thread_blocks;
    if (!is_prefetching() || next_time >= row.chunk->items) return;
    const Row next(*row.chunk, next_time);
    const auto prefetch_next = [&](Column own) {
      if (own.is_stored) prefetch(own.values + (next.first - row.first), next.size);
    };
    for (int i = 0; i < series_count; i++) prefetch_next(series[i]);
    prefetch_next(start);
    prefetch_next(place);
  }
  FN void sort() { sorted = Sorted::of(*this, scratch); }
  FN Members members() const { return members(series[0]); }
  FN Members members(Column first) const {
    return is_outlined ? outlined_members(*this, first, scratch) : Members(*this, first, scratch);
  }
};

// Calls an operator without inlining it, so that all of a kernel's calls share one copy of its code.
template <auto OPERATOR, class... Numbers> COLD void outlined(CrossSection s, Result out, Numbers... numbers) {
  s.is_outlined = true;
  OPERATOR(s, out, numbers...);
}

COLD void rank_by_sorting(CrossSection s, Result out) {
  s.sort();
  s.sorted.write(out, [&](int i) { return double(s.sorted.twice_rank(i)) / (2.0 * s.sorted.count(i)); });
}

FN void rank(CrossSection s, Result out) {
  if (!rank_by_counting(s, s.scratch, out)) rank_by_sorting(s, out);
}

COLD void bucket(CrossSection s, Result out, int n) {
  s.sorted.write(out, [&](int i) {
    const long long whole = 2LL * s.sorted.count(i);
    return double((s.sorted.twice_rank(i) * n + whole - 1) / whole);
  });
}

// These two record a grouping, so that later cross-sections can arrange their bars without sorting (see row.h).
COLD void group_start(CrossSection s, Result out) {
  s.sorted.write(out, [&](int i) { return double(s.sorted.tie_start(i)); });
}
COLD void group_place(CrossSection s, Result out) { s.sorted.write(out, [&](int i) { return double(i); }); }

COLD void among_first(CrossSection s, Result out, int n) {
  s.sorted.write(out, [&](int i) { return double(i - s.sorted.first(i) < n); });
}

template <class T> FN T clipped(T x, double low, double high) {
  return select(x < T(low), T(low), select(x > T(high), T(high), x));
}

FN void cs_quantile(CrossSection s, Result out, double q) {
  Members members = s.members();
  const Values x = members.load(s.series[0]);
  const double* results = quantiles(members, members.arena, q, [&](int m, int) { return x[m]; });
  members.write_groups(out, [&](int group) { return results[group]; });
}

FN void cs_median(CrossSection s, Result out) { cs_quantile(s, out, 0.5); }

FN void winsorize(CrossSection s, Result out, double low, double high) {
  Members members = s.members();
  const Values x = members.load(s.series[0]);
  const auto value = [&](int m, int) { return x[m]; };
  const double* lows = quantiles(members, members.arena, low, value);
  const double* highs = quantiles(members, members.arena, high, value);
  members.write(out, x, [&](int m, int group) { return clipped(x[m], lows[group], highs[group]); });
}

FN void winsorize_mad(CrossSection s, Result out, double k) {
  Members members = s.members();
  const Values x = members.load(s.series[0]);
  const double* medians = quantiles(members, members.arena, 0.5, [&](int m, int) { return x[m]; });
  const double* deviations =
      quantiles(members, members.arena, 0.5, [&](int m, int group) { return magnitude(x[m] - medians[group]); });
  members.write(out, x, [&](int m, int group) {
    // The factor 1.4826 turns a normal sample's median absolute deviation into its standard deviation.
    const double radius = deviations[group] * (k * 1.4826);
    return clipped(x[m], medians[group] - radius, medians[group] + radius);
  });
}

FN void cs_count(CrossSection s, Result out) {
  const Members members = s.members();
  members.write_groups(out, [&](int group) { return double(members.members(group)); });
}

FN void cs_sum(CrossSection s, Result out) {
  Members members = s.members();
  const Values x = members.load(s.series[0]);
  const double* sums = members.sum(members.arena, [&](int m, int) { return x[m]; });
  members.write_groups(out, [&](int group) { return sums[group]; });
}

FN void extreme(CrossSection s, Result out, double sign) {
  Members members = s.members();
  const Values x = members.load(s.series[0]);
  const double* least = members.least(members.arena, [&](int m, int) { return x[m] * sign; });
  members.write_groups(out, [&](int group) { return sign * least[group]; });
}
FN void cs_min(CrossSection s, Result out) { extreme(s, out, 1); }
FN void cs_max(CrossSection s, Result out) { extreme(s, out, -1); }

FN void scale(CrossSection s, Result out, double a) {
  Members members = s.members();
  const Values x = members.load(s.series[0]);
  const double* sums = members.sum(members.arena, [&](int m, int) { return magnitude(x[m]); });
  members.write(out, x, [&](int m, int group) { return x[m] / sums[group] * a; });
}

// Returns each group's standard deviation, from a term whose plain mean in the group is 0.
template <class Term> FN const double* standard_deviations(Members& members, const Term& x) {
  return members.sum(
      members.arena, [&](int m, int group) { return x(m, group) * x(m, group); },
      [&](double squares, int group) { return square_root(squares / (members.members(group) - 1)); });
}

// Returns the first series' deviations from its means, weighted by the second series.
FN Deviations from_weighted_means(const CrossSection& s, Members& members) {
  const Values values = members.load(s.series[0]);
  const Weights weights(members, s.series[1]);
  return Deviations(members, members.arena, values, weights);
}

FN void cs_mean(CrossSection s, Result out) {
  Members members = s.members();
  const Deviations x = from_weighted_means(s, members);
  members.write_groups(out, [&](int group) { return x.centres[group] + x.shifts[group]; });
}

FN void demean(CrossSection s, Result out) {
  Members members = s.members();
  const Deviations x(members, s.series[0]);
  members.write(out, x.values, x);
}

FN void weighted_demean(CrossSection s, Result out) {
  Members members = s.members();
  const Deviations x = from_weighted_means(s, members);
  members.write(out, x.values, x);
}

FN void cs_std(CrossSection s, Result out) {
  Members members = s.members();
  const Deviations x(members, s.series[0]);
  const double* results = standard_deviations(members, x);
  members.write_groups(out, [&](int group) { return results[group]; });
}

FN void write_in_units(const Members& members, Result out, const Deviations& x, const double* units) {
  members.write(out, x.values, [&](int m, int group) {
    // Only values of float64 can be so small or large that `quotient` would round differently.
    const wide unit = units[group];
    return sizeof(scalar) == 4 ? quotient(x(m, group), unit, 1 / unit) : x(m, group) / unit;
  });
}

FN void zscore(CrossSection s, Result out) {
  Members members = s.members();
  const Deviations x(members, s.series[0]);
  write_in_units(members, out, x, standard_deviations(members, x));
}

FN void weighted_zscore(CrossSection s, Result out) {
  Members members = s.members();
  const Deviations x = from_weighted_means(s, members);
  // The standard deviation is about the plain mean.
  const auto mean = [&](double total, int group) { return total / members.members(group); };
  const double* means = members.sum(members.arena, x, mean);
  const auto from_plain_mean = [&](int m, int group) { return x(m, group) - means[group]; };
  write_in_units(members, out, x, standard_deviations(members, from_plain_mean));
}

FN void cs_corr(CrossSection s, Result out) {
  Members members = s.members();
  const Deviations x(members, s.series[0]), y(members, s.series[1]);
  const auto products = [&](const Deviations& a, const Deviations& b) {
    return members.sum(members.arena, [&](int m, int group) { return a(m, group) * b(m, group); });
  };
  const double *xx = products(x, x), *yy = products(y, y), *xy = products(x, y);
  members.write_groups(out, [&](int group) {
    // Two members lie on a line. Doubling pushes their correlation past the bound, so it is exactly 1 or -1, as in a
    // window.
    const double ratio = xy[group] / (square_root(xx[group]) * square_root(yy[group]));
    const double value = ratio * (members.members(group) == 2 ? 2 : 1);
    return value < -1 ? -1 : value > 1 ? 1 : value;
  });
}

// Regresses the first series, and then `more` others in its place. `numbers` has each one's column and result.
//
// Neighbouring series that are present on the same bars share one Regression. That changes no value, and spares more
// than half of the work.
FN void neutralize_several(CrossSection s, Result out, int more, const int* numbers) {
  Column y = s.series[0];
  for (;;) {
    const Regression regression(s, s.members(y), out.min_count);
    Column previous = y;
    do {
      if (more && is_prefetching()) prefetch(s.row.start_of(numbers[0]), s.row.size);
      regression.write_residuals(y, out);
      if (!more--) return;
      previous = y;
      y = s.row.column(numbers[0]);
      out = s.row.result(numbers[1], out.min_count);
      numbers += 2;
    } while (have_same_gaps(s.row.size, previous, y));
  }
}
FN void neutralize(CrossSection s, Result out) { neutralize_several(s, out, 0, nullptr); }

FN void cs_ols_beta(CrossSection s, Result out) {
  Regression(s, s.members(), out.min_count, true).write_first_slope(s.series[0], out);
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
    out.values[bar] = found < to && symbols[found] == symbols[bar] ? x[found] : scalar(NOT_A_NUMBER);
  });
}
