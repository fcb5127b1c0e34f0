// The weighted means of a cross-section's groups, and a series' deviations from them.
#pragma once
#include "members.h"

// The members' weights, with each group's total weight and heaviest member. By default every weight is 1.
struct Weights {
  // Unless they vary, every member has the weight `constant`.
  bool vary = false;
  Values values;
  double constant = 1;
  const double *totals = nullptr, *heaviest = nullptr;

  Weights() = default;
  FN Weights(Members& members, Column series) : vary(series.is_stored), constant(or_missing(series.constant)) {
    if (!vary) return;
    values = members.load(series);
    totals = members.sum(members.arena, [&](int m, int) { return values[m]; });
    const double* negated_maxima = members.least(members.arena, [&](int m, int) { return -values[m]; });
    heaviest = members.least(members.arena, [&](int m, int group) {
      return select(-values[m] == negated_maxima[group], counting_from(m), wide(INFINITE));
    });
  }
  FN wide operator[](int m) const { return vary ? values[m] : wide(constant); }
};

// A series' deviations from the weighted means of its groups.
//
// A mean is kept as the value of the group's heaviest member and the mean offset from that value. Summing offsets
// preserves the digits of small moves at a high level, and keeps a flat group exactly flat.
struct Deviations {
  Values values;
  const double *centres, *shifts;

  FN Deviations(const Groups& groups, Arena& arena, Values x, const Weights& weights) : values(x) {
    double* const found = arena.take<double>(groups.count);
    const auto centre = [&](int group) {
      return x.at(weights.vary ? int(weights.heaviest[group]) : groups.first(group));
    };
    const auto mean = [&](double total, int group) {
      found[group] = centre(group);
      return total / (weights.vary ? weights.totals[group] : weights.constant * groups.members(group));
    };
    shifts = groups.sum(arena, [&](int m, int group) { return weights[m] * (x[m] - centre(group)); }, mean);
    centres = found;
  }
  FN Deviations(Members& members, Column series) : Deviations(members, members.arena, members.load(series), {}) {}

  FN wide operator()(int m, int group) const { return values[m] - centres[group] - shifts[group]; }
};
