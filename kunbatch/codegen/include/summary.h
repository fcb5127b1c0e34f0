// Mergeable summaries of runs of rows, from which scan.h builds long windows.
//
// The summaries of two neighbouring runs merge into the summary of both, and nothing is ever subtracted. Merging with
// an empty summary changes no bit. All sums are float64.
#pragma once
#include "order.h"
#include "weighted.h"

// Each kind of accumulator overloads these functions:
// - `absorb` merges an older accumulator into it, given the value counts of both.
// - `age_by` adds a number of rows to every age. It is defined only for accumulators that track ages.
// - `each_field` visits the members that must be stored. POWERS is the highest power that any result reads, and TIMED
// says whether any result reads ages.

FN void absorb(Count<wide>&, Count<wide>, wide, wide) {}
template <int, bool, class Visit> FN void each_field(Count<wide>&, Visit) {}

FN void absorb(Sum<wide>& a, Sum<wide> older, wide, wide) { a.sum = a.sum + older.sum; }
template <int, bool, class Visit> FN void each_field(Sum<wide>& a, Visit visit) { visit(a.sum); }

FN void absorb(Product<wide>& a, Product<wide> older, wide, wide) { a.times(older.digits, older.exponent); }
template <int, bool, class Visit> FN void each_field(Product<wide>& a, Visit visit) {
  visit(a.digits), visit(a.exponent);
}

template <int SIGN> FN void absorb(Extreme<wide, SIGN>& a, Extreme<wide, SIGN> older, wide, wide) {
  a.consider(older.best, older.best_age);
}
template <int SIGN> FN void age_by(Extreme<wide, SIGN>& a, wide rows, wide) { a.best_age = a.best_age + rows; }
template <int, bool TIMED, int SIGN, class Visit> FN void each_field(Extreme<wide, SIGN>& a, Visit visit) {
  visit(a.best);
  if (TIMED) visit(a.best_age);
}

// Chooses the centre of a merged summary, and the shift that this adds to each side's offsets. Of the two centres it
// takes the one nearer to the joint mean, so a spike does not remain the centre and cost digits. A centre is always one
// of the values, so whole numbers and flat windows stay exact.
struct JointCentre {
  wide centre, own_shift, older_shift;

  FN JointCentre(const Centred<wide>& a, const Centred<wide>& older, wide count, wide older_count) {
    const wide apart = or_zero((count > 0) & (older_count > 0), older.centre - a.centre);
    const wide sums = a.sum + older.sum;
    const auto nearer = magnitude(fused(-count, apart, sums)) < magnitude(fused(older_count, apart, sums));
    const auto moves = (count == 0) | nearer;
    centre = select(moves, older.centre, a.centre);
    own_shift = or_zero(moves, -apart);
    older_shift = or_zero(!moves, apart);
  }
};

// The `shift` functions add `by` to every offset, which is what moving the centre does.
FN void shift(Centred<wide>& x, wide by, wide count) {
  const wide sum = fused(count, by, x.sum);
  x.squares = fused(by, x.sum + sum, x.squares);
  x.sum = sum;
}

FN void add_up(Centred<wide>& x, const Centred<wide>& older, wide centre) {
  x.centre = centre;
  x.sum = x.sum + older.sum;
  x.squares = x.squares + older.squares;
}

FN void shift(Moments<wide>& a, wide by, wide count) {
  const wide sum = a.x.sum, squares = a.x.squares;
  a.fourths = fused(by, fused(by, fused(by, fused(by, count, sum * 4), squares * 6), a.cubes * 4), a.fourths);
  a.cubes = fused(by, fused(by, fused(by, count, sum * 3), squares * 3), a.cubes);
  a.aged = fused(by, a.ages, a.aged);
  shift(a.x, by, count);
}

FN void absorb(Moments<wide>& a, Moments<wide> older, wide count, wide older_count) {
  const JointCentre at(a.x, older.x, count, older_count);
  shift(a, at.own_shift, count);
  shift(older, at.older_shift, older_count);
  add_up(a.x, older.x, at.centre);
  a.cubes = a.cubes + older.cubes;
  a.fourths = a.fourths + older.fourths;
  a.ages = a.ages + older.ages;
  a.age_squares = a.age_squares + older.age_squares;
  a.aged = a.aged + older.aged;
}
FN void age_by(Moments<wide>& a, wide rows, wide count) {
  const wide ages = fused(count, rows, a.ages);
  a.age_squares = fused(rows, a.ages + ages, a.age_squares);
  a.aged = fused(rows, a.x.sum, a.aged);
  a.ages = ages;
}
template <int POWERS, bool TIMED, class Visit> FN void each_field(Moments<wide>& a, Visit visit) {
  visit(a.x.centre), visit(a.x.sum);
  if (POWERS > 1) visit(a.x.squares);
  if (POWERS > 2) visit(a.cubes), visit(a.fourths);
  if (TIMED) visit(a.ages), visit(a.age_squares), visit(a.aged);
}

FN void shift(Comoments<wide>& a, wide x_by, wide y_by, wide count) {
  shift(a.x, x_by, count);
  a.products = fused(y_by, a.x.sum, fused(x_by, a.y.sum, a.products));
  shift(a.y, y_by, count);
}

FN void absorb(Comoments<wide>& a, Comoments<wide> older, wide count, wide older_count) {
  const JointCentre x(a.x, older.x, count, older_count), y(a.y, older.y, count, older_count);
  shift(a, x.own_shift, y.own_shift, count);
  shift(older, x.older_shift, y.older_shift, older_count);
  add_up(a.x, older.x, x.centre);
  add_up(a.y, older.y, y.centre);
  a.products = a.products + older.products;
}
template <int, bool, class Visit> FN void each_field(Comoments<wide>& a, Visit visit) {
  visit(a.x.centre), visit(a.x.sum), visit(a.x.squares), visit(a.y.centre), visit(a.y.sum), visit(a.y.squares);
  visit(a.products);
}

// The older run's weights are first multiplied by the weight that its newest row has in the merged run.
template <int K> FN void absorb(Weighted<wide, K>& sums, const Weighted<wide, K>& older, wide, wide) {
  const wide scale = sums.next_weight;
  sums.merge_means(older, older.weight * scale);
  UNROLL for (int i = 0; i < Weighted<wide, K>::PAIRS; i++)
    sums.products[i] = fused(older.products[i], scale, sums.products[i]);
  sums.weight_pairs = fused(older.weight_pairs, scale * scale, sums.weight_pairs);
  sums.next_weight = scale * older.next_weight;
}
template <int, bool, int K, class Visit> FN void each_field(Weighted<wide, K>& sums, Visit visit) {
  UNROLL for (int a = 0; a < K; a++) visit(sums.centres[a]), visit(sums.shifts[a]);
  UNROLL for (int i = 0; i < Weighted<wide, K>::PAIRS; i++) visit(sums.products[i]);
  visit(sums.weight), visit(sums.weight_pairs), visit(sums.next_weight);
}

// The most fields that the summary of an accumulator stores.
template <class Accumulator> constexpr int MOST_STORED = sizeof(Accumulator) / sizeof(wide) + 2;
template <int K> constexpr int MOST_STORED<Weighted<wide, K>> = K * (K + 5) / 2 + 4;

// An accumulator over a run of rows, with the number of values in the run and the row of the newest value.
template <class Accumulator, int POWERS, bool TIMED, int ROOM = SUMMARY_FIELDS> struct Summary {
  // The number of fields that a stored summary has room for.
  static constexpr int FIELDS = ROOM;
  static_assert(MOST_STORED<Accumulator> <= FIELDS, "raise summary_fields in interface.py");

  Accumulator sums;
  // Ages count from the row of the newest value. They are then no larger than in a short window, and round no worse.
  wide count, newest;

  // Summarises a single row.
  template <class... X>
  FN Summary(int row, double decay, X... x) : sums(with_decay(Accumulator(x...), decay)), newest(row) {
    sums.add(PresentRows{}, 0, x...);
    count = or_zero(PresentRows{}(wide(x)...), wide(1));
  }

  // Returns the summary of the older run followed by this run.
  FN Summary after(Summary older) const {
    Summary both = *this;
    if constexpr (TIMED) age_by(older.sums, or_zero(count > 0, newest - older.newest), older.count);
    absorb(both.sums, older.sums, count, older.count);
    both.newest = select(count > 0, newest, older.newest);
    both.count = count + older.count;
    return both;
  }

  // Returns the accumulator with its ages counted from `row`.
  FN Accumulator seen_from(int row) const {
    Accumulator seen = sums;
    if constexpr (TIMED) age_by(seen, wide(row) - newest, count);
    return seen;
  }

  // Calls visit(field, its number) for each field that must be stored.
  template <class Visit> FN void each_stored(Visit visit) {
    int number = 0;
    const auto numbered = [&](wide& field) { visit(field, number++); };
    numbered(count);
    if (TIMED) numbered(newest);
    each_field<POWERS, TIMED>(sums, numbered);
  }
};
