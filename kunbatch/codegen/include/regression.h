// Weighted least squares across the members of one time, with an intercept for each group.
//
// Subtracting the groups' means fits the intercepts. Modified Gram-Schmidt then removes each regressor from the later
// regressors and from y, which preserves the digits that the normal equations would lose.
#pragma once
#include "means.h"

// The side of a regression that does not depend on the values of y: the members, their weights and the regressors.
class Regression {
  Members members;
  // It is allocated first, because it is used most, and the shared memory may not hold all the series.
  Values y;
  // `fitted` is 0 for the members of groups that are too small.
  Weights weights, fitted;
  // The regressors that are kept lie one after another from here, each with its sum of squares in its spare place.
  Arena first_kept;
  int kept = 0;
  // If the slope of the first regressor is wanted: the multiple of that regressor in each kept one.
  double* of_first = nullptr;

 public:
  // The series of the arguments are y, then the regressors, and then the weight.
  FN Regression(const Arguments& arguments, const Members& found, int min_count, bool finds_slope = false)
      : members(found),
        y(members.allocate()),
        weights(members, arguments.series[arguments.series_count - 1]),
        fitted(without_small_groups(min_count)),
        first_kept(members.arena) {
    if (finds_slope) {
      of_first = members.arena.take<double>(members.bars);
      first_kept = members.arena;
    }
    ROLLED for (int i = 1; i < arguments.series_count - 1; i++) add_regressor(arguments.series[i], i == 1);
  }

  // Writes the residuals of a series, which must have the same members.
  FN void write_residuals(Column series, Result out) const {
    members.load_into(y, series);
    subtract_means(y);
    remove_kept_from(y);
    members.write(out, y);
  }

  // Writes the slope of the first regressor for every bar. It is missing if that regressor was dropped.
  FN void write_first_slope(Column series, Result out) const {
    members.load_into(y, series);
    subtract_means(y);
    const double slope = remove_kept_from(y);
    members.write_groups(out, [&](int) { return kept && of_first[0] == 1 ? slope : NOT_A_NUMBER; });
  }

 private:
  FN Weights without_small_groups(int min_count) {
    Weights result = weights;
    if (min_count <= 1) return result;
    result.vary = true;
    result.values = members.allocate();
    members.assign(result.values, [&](int m, int group) {
      return members.members(group) < min_count ? wide(0) : weights[m];
    });
    return result;
  }

  FN void add_regressor(Column series, bool is_first) {
    const Arena before = members.arena;
    const Values x = members.load(series);
    const double level = inner(x, x);
    subtract_means(x);
    const double variation = inner(x, x);
    const double removed = remove_kept_from(x);
    const double squares = kept ? inner(x, x) : variation;
    if (squares > collinear_below(variation, level)) {
      each(1, [&](int) {
        x.at(members.bars) = squares;
        if (of_first) of_first[kept] = is_first - removed;
      });
      kept++;
    } else {
      members.arena = before;
    }
  }

  // Returns the weighted inner product of a and b over all groups.
  FN double inner(Values a, Values b) const {
    Arena arena = members.arena;
    const auto product = [&](int m, int) { return or_zero(fitted[m] > 0, fitted[m] * a[m] * b[m]); };
    const double total = *Groups(members.size).sum(arena, product);
    barrier();
    return total;
  }

  FN void subtract_means(Values x) const {
    Arena arena = members.arena;
    members.assign(x, Deviations(members, arena, x, weights));
  }

  // Subtracts from x what the kept regressors explain. Returns the multiple of the first regressor in that, if wanted.
  FN double remove_kept_from(Values x) const {
    double removed = 0;
    Arena arena = first_kept;
    ROLLED for (int i = 0; i < kept; i++) {
      const Values regressor(arena, members.bars + 1);
      const double slope = inner(regressor, x) / regressor.at(members.bars);
      Groups(members.size).assign(x, [&](int m, int) { return x[m] - regressor[m] * slope; });
      if (of_first) removed += slope * of_first[i];
    }
    return removed;
  }
};

// Returns whether two stored series are present on the same bars.
FN bool have_same_gaps(int bars, Column a, Column b) {
  struct Both { real a, b; };
  bool differ = false;
  distribute(
      steps_for(bars), [&](int step) { return Both{load_step(a.values, bars, step), load_step(b.values, bars, step)}; },
      [&](int, Both own) {
        const mask has_a = present(or_missing(own.a)), has_b = present(or_missing(own.b));
        differ |= any((has_a | has_b) & !(has_a & has_b));
      });
  return !thread_block_any(differ);
}
