// Scores a factor against a label in each cross-section: the IC, the rank IC, and how many members have values.
//
// The factor, the label and their ranks are columns of members. Every sum is added up in an order that depends only on
// the cross-section's size, so no figure depends on the device, on the number of threads or on other times.
#pragma once
#include "groups.h"
#include "row.h"

// Returns the number of lanes in which a cross-section of this size is added up. `score_thread_block` in
// launch_config.py requests a thread and fast memory for each.
FN int lanes_for(int size) { return size > 1024 ? SCORE_LANES : size > 128 ? 128 : FAN; }

// The sums over one cross-section. A and B are the two series' offsets, on the members that have both.
enum Sum { WITH_X, WITH_Y, PAIRS, A, B, AA, BB, AB, SUMS };
static_assert(SUMS == SCORE_SUMS);

// One member's values of two series. Either may be missing.
struct Pair {
  scalar x, y;
  FN bool is_complete() const { return x == x && y == y; }
};

// Stores each lane's sums in `parts`, as [sum][lane]. Lane k takes the members whose index leaves the remainder k.
// `x_offset` and `y_offset` turn values into the numbers to correlate, which must be 0 for the typical values `centre`.
template <class X, class Y>
FN void sum_lanes(int size, const scalar* x, const scalar* y, Pair centre, double* parts, X x_offset, Y y_offset) {
  // Loading several values before using them hides the latency of memory. The CPU has no registers to spare for that.
  constexpr int AT_ONCE = IS_ONE_THREAD ? 1 : 4;
  const int lanes = lanes_for(size);
  each(lanes / WIDTH, [&](int thread) INLINED {
    real with_x = 0, with_y = 0, pairs = 0;
    wide sums[SUMS];
    UNROLL for (int sum = A; sum < SUMS; sum++) sums[sum] = 0;
    ROLLED for (int start = thread * WIDTH; start < size; start += AT_ONCE * lanes) {
      real xs[AT_ONCE], ys[AT_ONCE];
      UNROLL for (int k = 0; k < AT_ONCE; k++) {
        const int i = start + k * lanes;
        xs[k] = load_first(x + i, size - i);
        ys[k] = load_first(y + i, size - i);
      }
      UNROLL for (int k = 0; k < AT_ONCE; k++) {
        const mask is_pair = present(xs[k]) & present(ys[k]);
        with_x = with_x + or_zero(present(xs[k]), real(1));
        with_y = with_y + or_zero(present(ys[k]), real(1));
        pairs = pairs + or_zero(is_pair, real(1));
        const wide a = x_offset(wide(select(is_pair, xs[k], real(centre.x))));
        const wide b = y_offset(wide(select(is_pair, ys[k], real(centre.y))));
        sums[A] = sums[A] + a;
        sums[B] = sums[B] + b;
        sums[AA] = fused(a, a, sums[AA]);
        sums[BB] = fused(b, b, sums[BB]);
        sums[AB] = fused(a, b, sums[AB]);
      }
    }
    sums[WITH_X] = wide(with_x);
    sums[WITH_Y] = wide(with_y);
    sums[PAIRS] = wide(pairs);
    UNROLL for (int sum = 0; sum < SUMS; sum++) store_wide(parts + sum * lanes + thread * WIDTH, sums[sum]);
  });
}

// Adds up the lanes' sums in two rounds, and leaves each total in its first lane.
FN void add_up_lanes(int lanes, double* parts) {
  each(SUMS * FAN / WIDTH, [&](int thread) {
    double* const first = parts + thread * WIDTH / FAN * lanes + thread * WIDTH % FAN;
    wide total = load_wide(first);
    for (int lane = FAN; lane < lanes; lane += FAN) total = total + load_wide(first + lane);
    store_wide(first, total);
  });
  each(SUMS, [&](int sum) {
    double total = 0;
    UNROLL for (int lane = 0; lane < FAN; lane++) total += parts[sum * lanes + lane];
    parts[sum * lanes] = total;
  });
}

// Returns the place for the lanes' sums, and takes it from the scratch memory if the device has no faster memory.
FN double* take_parts(Scratch& scratch) {
  double* const parts = reinterpret_cast<double*>(fast_memory(scratch.next));
  scratch.next += SCORE_SUMS * SCORE_LANES * sizeof(double);
  return parts;
}

// The Pearson correlation of two series over the members that have both, and the numbers of members with values.
struct Correlation {
  double value;
  int with_x, with_y, with_both;

  template <class X, class Y>
  FN Correlation(int size, const scalar* x, const scalar* y, Pair centre, double* parts, X x_offset, Y y_offset) {
    sum_lanes(size, x, y, centre, parts, x_offset, y_offset);
    add_up_lanes(lanes_for(size), parts);
    const auto total = [&](Sum sum) { return parts[sum * lanes_for(size)]; };
    with_x = int(total(WITH_X));
    with_y = int(total(WITH_Y));
    with_both = int(total(PAIRS));
    // Each of these is the number of pairs times a sum about the means.
    const double aa = total(PAIRS) * total(AA) - total(A) * total(A);
    const double bb = total(PAIRS) * total(BB) - total(B) * total(B);
    const double ab = total(PAIRS) * total(AB) - total(A) * total(B);
    barrier();
    // Equal sums need no roots, so a series that is ranked exactly as the label is has a correlation of exactly 1.
    const double ratio = ab / (aa == bb ? aa : square_root(aa) * square_root(bb));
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
  return Correlation(size, x, y, centre, parts, [&](wide own) { return own * x_scale - centre.x * x_scale; },
                     [&](wide own) { return own * y_scale - centre.y * y_scale; });
}

// Returns twice a member's average rank, from the result of `rank` among `members`. That result is a rounded quotient,
// but it is close enough to tell the whole number, as long as there are fewer than 2^22 members.
template <class T> FN T twice_rank_from(T share, int members) { return (share * (2.0 * members) + 0x1p52) - 0x1p52; }

// Ranks again the members that also have the series `other`, given their ranks among a larger number of `members`.
// It only counts: half of a doubled rank, rounded down, is a different position for each set of tied values.
COLD void rank_among(int size, const scalar* ranks, const scalar* other, int members, int* counts, scalar* result) {
  const auto fetch = [&](int i) { return Pair{ranks[i], other[i]}; };
  const auto position = [&](Pair pair) { return int(twice_rank_from<double>(pair.x, members)) / 2; };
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

// Returns the Pearson correlation of two series of ranks as they stand, without the rounding in the results of `rank`.
FN double correlate_whole_ranks(int size, const scalar* x, const scalar* y, int with_x, int with_y, double* parts) {
  const Pair mean{scalar((with_x + 1.0) / (2.0 * with_x)), scalar((with_y + 1.0) / (2.0 * with_y))};
  const auto x_offset = [&](wide share) { return twice_rank_from(share, with_x) - (with_x + 1.0); };
  const auto y_offset = [&](wide share) { return twice_rank_from(share, with_y) - (with_y + 1.0); };
  return Correlation(size, x, y, mean, parts, x_offset, y_offset).value;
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
  return correlate_whole_ranks(size, x_ranks, y_ranks, members.with_both, members.with_both, parts);
}

// Returns the first of a task's figures. In the scorer's kernels each task is a factor. The operands locate the first
// factor's columns and figures, and those of each further factor lie `column_stride` and `output_stride` further on.
FN double* figures_of(const Chunk& chunk, int factor) {
  return reinterpret_cast<double*>(chunk.outputs) + chunk.operands[0].whole + factor * chunk.output_stride;
}
// Returns the values at one time of the column that an operand locates. A label's column counts as that of factor 0.
FN scalar* column_of(const Row& row, int operand, int factor) {
  return row.start_of(factor) + row.chunk->operands[operand].whole;
}

// Writes each Figure at one time, as float64 values laid out as [figure][time].
//
// The operands are the figures' offset in `outputs`, the factor, the label, the factor's ranks and the label's ranks.
// If the ranks are left out, the factor and the label must be ranks themselves, and are not ranked again.
FN void score(const Chunk& chunk, int time, int factor, Scratch scratch) {
  const Row row(chunk, time);
  const scalar *const x = column_of(row, 1, factor), *const y = column_of(row, 2, 0);
  double* const parts = take_parts(scratch);

  const Correlation ic = correlate_values(row.size, x, y, parts);
  double rank_ic = NOT_A_NUMBER;
  if (present(ic.value) && chunk.operands[3].whole >= 0)
    rank_ic = correlate_ranks(row.size, column_of(row, 3, factor), column_of(row, 4, 0), ic, parts, scratch);
  else if (present(ic.value))
    rank_ic = correlate_whole_ranks(row.size, x, y, ic.with_x, ic.with_y, parts);
  distribute(1, [&](int) {
    double* const figures = figures_of(chunk, factor) + time;
    figures[IC * chunk.items] = ic.value;
    figures[RANK_IC * chunk.items] = rank_ic;
    figures[WITH_FACTOR * chunk.items] = ic.with_x;
    figures[WITH_BOTH * chunk.items] = ic.with_both;
  });
}
