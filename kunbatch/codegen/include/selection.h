// Finds each group's quantiles by selection, which takes linear time and needs no sort.
//
// A team of threads shares a group's values. In each round they count the values below a pivot, and each thread keeps
// only those of its own values that lie on the quantile's side. Counts are exact, so the pivots change no result.
#pragma once
#include "groups.h"

// Returns the values at index k of the `count` sorted values and, if `wants_next`, at index k + 1. It overwrites them.
FN Neighbours select_sorted(const Team& team, double* values, int count, int k, bool wants_next) {
  Share own = team.share_of_values(values, count);
  // The smallest value that has been dropped as too large.
  double ceiling = INFINITE;
  for (unsigned round = 1; !team.can_pair(count); round++) {
    // The pivots are drawn as if at random, so that no order of the values, such as a sorted one, is slow.
    unsigned draw = round * 0x9e3779b9u;
    draw = (draw ^ draw >> 15) * 0x85ebca6bu;
    const double offer = own.count ? own[share_of(own.count, draw)] : NOT_A_NUMBER;
    const double pivot = team.pick(offer, draw << 8, k, count);
    const Split split = team.total(own.split_at(pivot));
    if (k < split.below) {
      ceiling = pivot;
      count = split.below;
      own.keep<true>(pivot);
    } else if (k >= split.at_most) {
      k -= split.at_most;
      count -= split.at_most;
      own.keep<false>(pivot);
    } else if (!wants_next || k + 1 < split.at_most) {
      return {pivot, pivot};
    } else {
      ROLLED for (int i = 0; i < own.count; i++) ceiling = own[i] > pivot && own[i] < ceiling ? own[i] : ceiling;
      return {pivot, team.least(ceiling)};
    }
  }
  const Neighbours found = team.select_by_pairs(own, count, k, ceiling);
  return {found.low, wants_next ? found.high : found.low};
}

// Returns an array with each group's quantile q of a term, with linear interpolation.
template <class Term> FN const double* quantiles(const Groups& groups, Arena& arena, double q, Term term) {
  double* const results = arena.take<double>(groups.count);
  double* const values = Arena(arena).take<double>(groups.size);
  each_team(groups.count, groups.largest, [&](const Team& team, int group) {
    const int first = groups.first(group), count = groups.members(group);
    // On the CPU, the last store may reach into the next group's values, which are not yet in use.
    for (int i = team.index * WIDTH; i < count; i += team.size * WIDTH)
      store_wide(values + first + i, term(first + i, group));

    const double position = (count - 1) * q, share = position - int(position);
    const Neighbours around =
        count ? select_sorted(team, values + first, count, int(position), share > 0) : Neighbours{};
    if (team.index == 0) results[group] = around.low + (around.high - around.low) * share;
  });
  return results;
}
