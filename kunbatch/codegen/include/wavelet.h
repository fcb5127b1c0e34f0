// Computes ranks and quantiles of long windows, in time that grows with the logarithm of the window's length.
//
// A thread block sorts a stretch of one symbol's rows once, and uses each value's index in that order as its code. It
// then splits the codes by one bit after another, as in a wavelet matrix (Claude and Navarro, 2012), and every window
// follows its own values through the splits. All of this is exact, so no value depends on where a stretch starts.
#pragma once
#include "thread_block.h"

// A search within one window. [from, to) is the range of the current split that holds the window's remaining values,
// `target` is what the search looks for, and `found` is its result so far. Each row makes two queries.
struct Query { int from, to, target, found; };

// The queries of a rank. The target is a code, and the query counts the window's values below that code.
struct SortedRank {
  static constexpr bool COUNTS = true;
  FN explicit SortedRank(double) {}
  FN int target(int upper, const Entry* sorted, int size, scalar current, int) const {
    return first_where(0, size, [&](int i) { return upper ? sorted[i].value > current : sorted[i].value >= current; });
  }
  FN scalar answer(const Entry*, scalar current, int count, int below, int at_most) const {
    return current == current ? scalar(below + at_most + 1) * scalar(0.5) / scalar(count) : current;
  }
};

// The queries of a quantile. The target is an index in the sorted window, and the query finds the code at that index.
struct SortedQuantile {
  static constexpr bool COUNTS = false;
  double q;
  FN double share(int count) const { return (count - 1) * q - int((count - 1) * q); }
  FN int target(int upper, const Entry*, int, scalar, int count) const {
    return int((count - 1) * q) + (upper && share(count) > 0);
  }
  FN scalar answer(const Entry* sorted, scalar, int count, int lower, int upper) const {
    const double low = sorted[lower].value;
    return scalar(multiply_add(sorted[upper].value - low, share(count), low));
  }
};

// The rows of one symbol that a job computes: `rows` rows from `start`, whose windows read `look_back` earlier rows.
struct Stretch {
  int symbol, start, rows, look_back;

  FN Stretch(const Chunk& chunk, int item, int length) : symbol(item % (chunk.tiles * TILE)) {
    const int rows_per_step = (chunk.rows + chunk.steps - 1) / chunk.steps;
    start = item / (chunk.tiles * TILE) * rows_per_step;
    rows = chunk.rows - start < rows_per_step ? chunk.rows - start : rows_per_step;
    look_back = length - 1 - start < chunk.rows_before ? length - 1 : chunk.rows_before + start;
  }
};

// Computes one stretch of a window operator, reading the panel `from` and writing the panel `to`.
template <class Kind>
COLD void in_order(const Chunk& chunk, int item, Scratch scratch, Kind kind, int length, int from, int to,
                   int min_periods) {
  const Stretch at(chunk, item, length);
  if (at.rows <= 0) return;
  scalar* const own = chunk.in_tile(at.symbol) + (long long)at.start * TILE;
  const auto value = [&](int i) { return own[chunk.panel_start(from) + (long long)(i - at.look_back) * TILE]; };

  int* const before = scratch.take<int>();
  const int size = count_before(at.look_back + at.rows, before, [&](int i) { return value(i) == value(i); });
  const auto oldest = [&](int row) {
    return before[at.look_back + row < length ? 0 : at.look_back + row + 1 - length];
  };
  const auto count = [&](int row) { return before[at.look_back + row + 1] - oldest(row); };

  Entry* const entries = sort_buffer(size, scratch.take<Entry>());
  // Adding 0 turns -0 into 0, so that the two sort as equal.
  each(at.look_back + at.rows, [&](int i) {
    if (before[i + 1] > before[i]) entries[before[i]] = {value(i) + 0, before[i]};
  });
  const Entry* const sorted = sort_groups(entries, scratch.take<Entry>(), size, nullptr);

  int *codes = scratch.take<int>(), *split = scratch.take<int>();
  int* const zeros = scratch.take<int>();
  struct Pair { Query both[2]; };
  static_assert(4 * ARRAYS_FOR<int> + 2 * ARRAYS_FOR<Entry> + ARRAYS_FOR<Pair> <= WAVELET_ARRAYS);
  Query* const queries = scratch.take<Pair>()->both;
  each(size, [&](int code) { codes[sorted[code].bar] = code; });
  each(2 * at.rows, [&](int i) {
    const int row = i / 2;
    const int target = count(row) ? kind.target(i % 2, sorted, size, value(at.look_back + row), count(row)) : 0;
    queries[i] = {oldest(row), oldest(row) + count(row), target, 0};
  });

  for (int bit = size ? 1 << (31 - leading_zeros(unsigned(size))) : 0; bit; bit >>= 1) {
    const int low = count_before(size, zeros, [&](int i) { return !(codes[i] & bit); });
    // `high` is a mask of all ones or all zeros. It replaces branches, which a CPU would mispredict half the time.
    each(2 * at.rows, [&](int i) {
      const Query q = queries[i];
      const int from = zeros[q.from], to = zeros[q.to];
      const int high = -int(Kind::COUNTS ? (q.target & bit) != 0 : q.target >= to - from);
      const int passed = high & (to - from);
      queries[i] = {from + (high & (low + q.from - 2 * from)), to + (high & (low + q.to - 2 * to)),
                      q.target - (Kind::COUNTS ? 0 : passed), q.found + (Kind::COUNTS ? passed : high & bit)};
    });
    each(size, [&](int i) { split[zeros[i] + (-int((codes[i] & bit) != 0) & (low + i - 2 * zeros[i]))] = codes[i]; });
    int* const filled = split;
    split = codes;
    codes = filled;
  }

  each(at.rows, [&](int row) {
    const int lower = queries[2 * row].found, upper = queries[2 * row + 1].found;
    const scalar x = count(row) < min_periods
                         ? scalar(NOT_A_NUMBER)
                         : kind.answer(sorted, value(at.look_back + row), count(row), lower, upper);
    own[chunk.panel_start(to) + (long long)row * TILE] = or_missing(x);
  });
}
