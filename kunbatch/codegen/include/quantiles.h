// Divides a factor's members into quantiles, as `bucket` does, and finds their mean labels and the top one's turnover.
//
// Both kernels follow the kernel of score.h, and add to its figures. As there, no figure depends on the device.
#pragma once
#include "score.h"

// One number counts both a quantile's members, in this unit, and those of them that have a label.
constexpr int MEMBER_UNIT = 1 << 26;

struct QuantileSum {
  double labels, counts;

  FN void add(QuantileSum other) {
    labels += other.labels;
    counts += other.counts;
  }
};

// The sums of this many quantiles, and one more for all other members, fit in the place of the score's sums.
constexpr int QUANTILES_AT_ONCE = 2 * SUMS - 1;
FN int quantile_lanes(int size) { return size > 128 ? lanes_for(size) / 4 : FAN; }

// Adds up `count` quantiles, from the quantile `first` on, in `sums` as [lane][quantile]. The totals end up in lane 0.
FN void sum_quantiles(int size, const scalar* ranks, const scalar* labels, int members, int quantiles, int first,
                      int count, QuantileSum* sums) {
  const int lanes = quantile_lanes(size), stride = count + 1;
  each(lanes * stride, [&](int i) { sums[i] = {0, 0}; });
  const double per_position = 0.5 / members;
  for (int start = 0; start < size; start += lanes) {
    distribute(lanes / WIDTH, [=](int thread) INLINED {
      const int i = start + thread * WIDTH;
      const real label = load_first(labels + i, size - i);
      // Half a step down, no position is so near the edge of a quantile that rounding could move it across.
      const wide position = twice_rank_from(wide(load_first(ranks + i, size - i)), members) * quantiles - 0.5;
      const real quantile = real(round_down(position * per_position)) - real(first);
      const auto places = lanes_of_real(select((quantile >= 0) & (quantile < real(count)), quantile, real(count)));
      const auto values = lanes_of_wide(wide(or_zero(present(label), label)));
      const auto counts = lanes_of_wide(wide(or_zero(present(label), real(1))) + MEMBER_UNIT);
      QuantileSum* const own = sums + thread * WIDTH * stride;
      UNROLL for (int k = 0; k < WIDTH; k++) own[k * stride + int(places.of[k])].add({values.of[k], counts.of[k]});
    });
  }
  barrier();
  for (int half = lanes / 2; half; half /= 2) each(half * stride, [&](int i) { sums[i].add(sums[half * stride + i]); });
}

// Writes each QuantileFigure but NEW_SHARE at one time.
//
// The operands are the figures' offset in `outputs`, the factor's ranks, the label and the number of quantiles.
FN void quantile_means(const Chunk& chunk, int time, int factor, Scratch scratch) {
  const Row row(chunk, time);
  const int quantiles = int(chunk.operands[3].whole);
  double* const figures = figures_of(chunk, factor) + time;
  QuantileSum* const sums = reinterpret_cast<QuantileSum*>(take_parts(scratch));
  const auto figure = [&](int number) -> double& { return figures[(long long)number * chunk.items]; };
  const int members = int(figure(WITH_FACTOR));

  // Ties can leave quantiles empty, so the bottom and the top are the lowest and the highest that have members.
  int bottom = -1, top = -1;
  double total = 0;
  for (int first = 0; first < quantiles; first += QUANTILES_AT_ONCE) {
    const int count = quantiles - first < QUANTILES_AT_ONCE ? quantiles - first : QUANTILES_AT_ONCE;
    sum_quantiles(row.size, column_of(row, 1, factor), column_of(row, 2, 0), members, quantiles, first, count, sums);
    each(1, [&](int) {
      for (int k = 0; k < count; k++) {
        figure(FIRST_MEAN + first + k) = sums[k].labels / double((long long)sums[k].counts % MEMBER_UNIT);
        total += sums[k].labels;
        if (sums[k].counts) top = first + k;
        if (bottom < 0) bottom = top;
      }
      if (first + count < quantiles) return;
      figure(TOP_QUANTILE) = top > bottom ? top : NOT_A_NUMBER;
      figure(SPREAD) = top > bottom ? figure(FIRST_MEAN + top) - figure(FIRST_MEAN + bottom) : NOT_A_NUMBER;
      figure(LABEL_MEAN) = total / figure(WITH_BOTH);
    });
  }
}

// Calls body(i) for each value above `limit`. The CPU tests many at once, as it could not predict a branch for each.
template <class Body> FN void each_above(int size, const scalar* values, scalar limit, Body body) {
  constexpr int AT_ONCE = IS_ONE_THREAD ? 32 : 1;
  distribute((size + AT_ONCE - 1) / AT_ONCE, [&](int part) {
    const int first = part * AT_ONCE;
    unsigned above = 0;
    UNROLL for (int i = 0; i < AT_ONCE; i += WIDTH)
      above |= mask_bits(load_first(values + first + i, size - first - i) > real(limit)) << i;
    for (; above; above &= above - 1) body(first + lowest_bit(above));
  });
}

// Writes NEW_SHARE for each of the chunk's `steps` cross-sections. One thread block takes them in order.
//
// `table` holds each cross-section's step, which is at least 2, and `bars` holds each member's bar. The operands are
// the figures' offset, the factor's ranks, the number of quantiles, the address of each bar's symbol, the number of
// symbols, and the address of the state. That is [factor][symbol]: the last step at which it was in a top quantile.
FN void turnover(const Chunk& chunk, int, int factor, Scratch) {
  const int* const symbols = chunk.array<const int>(3);
  int* const last_steps = chunk.array<int>(5) + factor * chunk.operands[4].whole;
  for (int time = 0; time < chunk.steps; time++) {
    const Row row(chunk, time);
    double* const figures = figures_of(chunk, factor) + time;
    const auto figure = [&](int number) -> double& { return figures[(long long)number * chunk.steps]; };
    double share = NOT_A_NUMBER;
    if (present(figure(TOP_QUANTILE))) {
      const int step = chunk.table[time], members = int(figure(WITH_FACTOR));
      // The highest result of `rank` that is below the top quantile.
      const long long twice_below = 2LL * members * int(figure(TOP_QUANTILE)) / chunk.operands[2].whole;
      const scalar below = scalar(twice_below) / scalar(2 * members);
      int in_top = 0, entered = 0;
      each_above(row.size, column_of(row, 1, factor), below, [&](int member) {
        int& last_step = last_steps[symbols[chunk.bars[row.first + member]]];
        in_top++;
        entered += last_step != step - 1;
        last_step = step;
      });
      const long long totals = thread_block_sum((long long)in_top << 32 | entered);
      share = double(int(totals)) / double(totals >> 32);
    }
    distribute(1, [&](int) { figure(NEW_SHARE) = share; });
  }
}
