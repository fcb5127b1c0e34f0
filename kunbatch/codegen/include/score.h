// Scores a factor against a label in each cross-section: the IC, the rank IC, and how many members have values.
//
// The factor, the label and their ranks are columns of members. Every sum is added up in an order that depends only on
// the cross-section's size, so no figure depends on the device, on the number of threads or on other times.
#pragma once
#include "groups.h"

// Float64 sums that are added up together.
struct Totals { double of[SCORE_SUMS]; };

constexpr int FAN = 16;

// Returns the number of separate parts in which a cross-section of this size is added up. `score_thread_block` in
// launch_config.py requests a thread and fast memory for each.
FN int lanes_for(int size) { return size > 1024 ? SCORE_LANES : size > 128 ? 128 : FAN; }

// Calls add(totals, fetch(i)) for each i below `size`, and returns the totals to every thread.
//
// Lane k takes the indices that leave the remainder k. The lanes' totals are then added in two rounds.
template <class Fetch, class Add> FN Totals add_up(int size, double* parts, Fetch fetch, Add add) {
  constexpr int AT_ONCE = 4;
  const int lanes = lanes_for(size);
  each(lanes, [&](int lane) {
    Totals own{};
    ROLLED for (int start = lane; start < size; start += AT_ONCE * lanes) {
      // Fetching several values before using them hides the latency of a GPU's memory.
      decltype(fetch(0)) fetched[AT_ONCE];
      UNROLL for (int k = 0, i = start; k < AT_ONCE; k++, i += lanes) fetched[k] = fetch(i < size ? i : start);
      UNROLL for (int k = 0, i = start; k < AT_ONCE; k++, i += lanes) if (i < size) add(own, fetched[k]);
    }
    UNROLL for (int sum = 0; sum < SCORE_SUMS; sum++) parts[sum * lanes + lane] = own.of[sum];
  });
  each(SCORE_SUMS * FAN, [&](int i) {
    double* const first = parts + i / FAN * lanes + i % FAN;
    double total = first[0];
    for (int lane = FAN; lane < lanes; lane += FAN) total += first[lane];
    first[0] = total;
  });
  each(SCORE_SUMS, [&](int sum) {
    double total = 0;
    UNROLL for (int lane = 0; lane < FAN; lane++) total += parts[sum * lanes + lane];
    parts[sum * lanes] = total;
  });
  Totals totals;
  UNROLL for (int sum = 0; sum < SCORE_SUMS; sum++) totals.of[sum] = parts[sum * lanes];
  barrier();
  return totals;
}

// One member's values of two series. Either may be missing.
struct Pair {
  scalar x, y;
  FN bool is_complete() const { return x == x && y == y; }
};

// The Pearson correlation of two series over the members that have both, and the numbers of members with values.
struct Correlation {
  double value;
  int with_x, with_y, with_both;

  // `x_of` and `y_of` turn values into the numbers to correlate. Those should be small offsets from a central value.
  template <class X, class Y>
  FN Correlation(int size, const scalar* x, const scalar* y, double* parts, X x_of, Y y_of) {
    enum { WITH_X, WITH_Y, COUNT, A, B, AA, BB, AB };
    static_assert(AB < SCORE_SUMS);
    const auto add = [&](Totals& totals, Pair pair) {
      double* const sums = totals.of;
      sums[WITH_X] += pair.x == pair.x ? 1.0 : 0.0;
      sums[WITH_Y] += pair.y == pair.y ? 1.0 : 0.0;
      if (!pair.is_complete()) return;
      const double a = x_of(pair.x), b = y_of(pair.y);
      sums[COUNT] += 1;
      sums[A] += a;
      sums[B] += b;
      sums[AA] = multiply_add(a, a, sums[AA]);
      sums[BB] = multiply_add(b, b, sums[BB]);
      sums[AB] = multiply_add(a, b, sums[AB]);
    };
    const Totals totals = add_up(size, parts, [&](int i) { return Pair{x[i], y[i]}; }, add);
    const double* const sums = totals.of;
    with_x = int(sums[WITH_X]);
    with_y = int(sums[WITH_Y]);
    with_both = int(sums[COUNT]);
    const double aa = sums[AA] - sums[A] * sums[A] / sums[COUNT], bb = sums[BB] - sums[B] * sums[B] / sums[COUNT];
    const double ratio = (sums[AB] - sums[A] * sums[B] / sums[COUNT]) / (square_root(aa) * square_root(bb));
    const bool is_defined = with_both >= MIN_CORRELATED && aa > 0 && bb > 0;
    value = !is_defined ? NOT_A_NUMBER : ratio < -1 ? -1 : ratio > 1 ? 1 : ratio;
  }
};

// Returns a power of two that keeps the squares of x within float64's range, on the members that have y too.
FN double safe_scale(int size, const scalar* x, const scalar* y) {
  if constexpr (sizeof(scalar) == 4) return 1;
  Key largest = 0;
  distribute(size, [&](int i) { return Pair{x[i], y[i]}; }, [&](int, Pair pair) {
    const Key key = bits_of(scalar(absolute(pair.x)));
    if (pair.is_complete() && key > largest) largest = key;
  });
  largest = ~thread_block_min(Key(~largest));
  return largest > bits_of(0x1p300) ? 0x1p-600 : largest < bits_of(0x1p-300) ? 0x1p600 : 1;
}

// Correlates two series' values. The sums are centred on the first member that has both, which preserves the digits of
// small differences at a high level, and makes every sum of a constant series exactly 0.
FN Correlation correlate_values(int size, const scalar* x, const scalar* y, double* parts) {
  Key first = ~Key(0);
  distribute(size, [&](int i) { if (first == ~Key(0) && Pair{x[i], y[i]}.is_complete()) first = i; });
  first = thread_block_min(first);
  const Pair centre = first == ~Key(0) ? Pair{} : Pair{x[first], y[first]};
  const double x_scale = safe_scale(size, x, y), y_scale = safe_scale(size, y, x);
  return Correlation(size, x, y, parts, [&](scalar own) { return own * x_scale - centre.x * x_scale; },
                     [&](scalar own) { return own * y_scale - centre.y * y_scale; });
}

// Returns twice a member's average rank, from the result of `rank` among `members`. That result is a rounded quotient,
// but it is close enough to tell the whole number, as long as there are fewer than 2^22 members.
FN double twice_rank_from(scalar share, int members) { return multiply_add(share, 2.0 * members, 0x1p52) - 0x1p52; }

// Ranks again the members that also have the series `other`, given their ranks among a larger number of `members`.
// It only counts: half of a doubled rank, rounded down, is a different position for each set of tied values.
COLD void rank_among(int size, const scalar* ranks, const scalar* other, int members, int* counts, scalar* result) {
  const auto fetch = [&](int i) { return Pair{ranks[i], other[i]}; };
  const auto position = [&](Pair pair) { return int(twice_rank_from(pair.x, members)) / 2; };
  each(members + 2, [&](int i) { counts[i] = 0; });
  distribute(size, fetch, [&](int, Pair pair) { if (pair.is_complete()) increment(counts + position(pair)); });
  barrier();
  const scalar whole = scalar(2 * exclusive_scan(members + 2, counts));
  distribute(size, fetch, [&](int i, Pair pair) {
    if (!pair.is_complete()) result[i] = scalar(NOT_A_NUMBER);
    else result[i] = scalar(counts[position(pair)] + counts[position(pair) + 1] + 1) / whole;
  });
  barrier();
}

// Returns the Spearman correlation of two series, from the ranks of each among all the members that have it.
FN double correlate_ranks(int size, const scalar* x, const scalar* y, const Correlation& members, double* parts,
                          Scratch scratch) {
  // The counts take the place of the sums' parts if they fit there.
  const bool fit = (size + 2) * sizeof(int) <= SCORE_SUMS * lanes_for(size) * sizeof(double);
  int* const counts = fit ? reinterpret_cast<int*>(parts) : scratch.take<int>();
  const auto among_pairs = [&](const scalar* ranks, const scalar* other, int ranked) -> const scalar* {
    if (ranked == members.with_both) return ranks;
    scalar* const result = scratch.take<scalar>();
    rank_among(size, ranks, other, ranked, counts, result);
    return result;
  };
  const scalar* const x_ranks = among_pairs(x, y, members.with_x);
  const scalar* const y_ranks = among_pairs(y, x, members.with_y);
  const auto centred = [&](scalar share) { return twice_rank_from(share, members.with_both) - (members.with_both + 1); };
  return Correlation(size, x_ranks, y_ranks, parts, centred, centred).value;
}

// Writes each Figure at one time, as float64 values laid out as [figure][time].
//
// The operands are the figures' offset in `outputs`, the factor, the label, the factor's ranks and the label's ranks.
// If the ranks are left out, the rank IC is missing.
FN void score(const Chunk& chunk, int time, int, Scratch scratch) {
  const Row row(chunk, time);
  const auto column = [&](int number) { return chunk.columns + chunk.operands[number].whole + row.first; };
  double* const parts = reinterpret_cast<double*>(fast_memory(scratch.next));
  scratch.next += SCORE_SUMS * SCORE_LANES * sizeof(double);

  const Correlation ic = correlate_values(row.size, column(1), column(2), parts);
  const bool has_ranks = chunk.operands[3].whole >= 0 && present(ic.value);
  const double rank_ic = has_ranks ? correlate_ranks(row.size, column(3), column(4), ic, parts, scratch) : NOT_A_NUMBER;
  distribute(1, [&](int) {
    double* const figures = reinterpret_cast<double*>(chunk.outputs) + chunk.operands[0].whole + time;
    figures[IC * chunk.items] = ic.value;
    figures[RANK_IC * chunk.items] = rank_ic;
    figures[WITH_FACTOR * chunk.items] = ic.with_x;
    figures[WITH_BOTH * chunk.items] = ic.with_both;
  });
}
