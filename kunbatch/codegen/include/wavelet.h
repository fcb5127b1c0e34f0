// Long ranks and quantiles, in time that grows with the logarithm of the window.
//
// A team sorts a stretch of one symbol's rows once, which gives each value a code: its place in that order. It then
// splits the codes by one bit after another, as in a wavelet matrix (Claude and Navarro, 2012), and every window
// follows its own values through the splits. All of it is exact, so no bit depends on where a stretch starts.
#pragma once
#include "team.h"

// The values of one window, as a range of the current split, and how far a question about them has come.
struct Question { int from, to, asked, found; };

// Each row asks two questions. Asked a code, a question finds how many values lie below it.
struct RankInOrder {
  static constexpr bool COUNTS = true;
  FN explicit RankInOrder(double) {}
  FN int ask(int upper, const Entry* sorted, int size, scalar current, int) const {
    return first_where(0, size, [&](int i) { return upper ? sorted[i].value > current : sorted[i].value >= current; });
  }
  FN scalar answer(const Entry*, scalar current, int count, int below, int at_most) const {
    return current == current ? scalar(below + at_most + 1) * scalar(0.5) / scalar(count) : current;
  }
};

// Asked a place in the window's own order, a question finds the code there.
struct QuantileInOrder {
  static constexpr bool COUNTS = false;
  double q;
  FN double share(int count) const { return (count - 1) * q - int((count - 1) * q); }
  FN int ask(int upper, const Entry*, int, scalar, int count) const {
    return int((count - 1) * q) + (upper && share(count) > 0);
  }
  FN scalar answer(const Entry* sorted, scalar, int count, int lower, int upper) const {
    const double low = sorted[lower].value;
    return scalar(multiply_add(sorted[upper].value - low, share(count), low));
  }
};

// Rows of one symbol: the stretch's own, after those that their windows reach back to.
struct Stretch {
  int symbol, start, rows, back;

  FN Stretch(const Chunk& chunk, int item, int length) : symbol(item % (chunk.tiles * TILE)) {
    const int most = (chunk.rows + chunk.steps - 1) / chunk.steps;
    start = item / (chunk.tiles * TILE) * most;
    rows = chunk.rows - start < most ? chunk.rows - start : most;
    back = length - 1 - start < chunk.rows_before ? length - 1 : chunk.rows_before + start;
  }
};

template <class Kind>
COLD void in_order(const Chunk& chunk, int item, Scratch scratch, Kind kind, int length, int from, int to, int needed) {
  const Stretch at(chunk, item, length);
  if (at.rows <= 0) return;
  scalar* const own = chunk.in_tile(at.symbol) + (long long)at.start * TILE;
  const auto value = [&](int i) { return own[chunk.panel_starts[from] + (long long)(i - at.back) * TILE]; };

  int* const before = scratch.take<int>();
  const int size = count_before(at.back + at.rows, before, [&](int i) { return value(i) == value(i); });
  const auto oldest = [&](int row) { return before[at.back + row < length ? 0 : at.back + row + 1 - length]; };
  const auto count = [&](int row) { return before[at.back + row + 1] - oldest(row); };

  Entry* const entries = sorting_room(size, scratch.take<Entry>());
  // Adding 0 turns -0 into 0, which then sorts as its equal.
  each(at.back + at.rows, [&](int i) {
    if (before[i + 1] > before[i]) entries[before[i]] = {value(i) + 0, before[i]};
  });
  const Entry* const sorted = sort_groups(entries, scratch.take<Entry>(), size, nullptr);

  int *codes = scratch.take<int>(), *split = scratch.take<int>();
  int* const zeros = scratch.take<int>();
  struct Pair { Question both[2]; };
  Question* const questions = scratch.take<Pair>()->both;
  each(size, [&](int code) { codes[sorted[code].bar] = code; });
  each(2 * at.rows, [&](int i) {
    const int row = i / 2, asked = count(row) ? kind.ask(i % 2, sorted, size, value(at.back + row), count(row)) : 0;
    questions[i] = {oldest(row), oldest(row) + count(row), asked, 0};
  });

  for (int bit = size ? 1 << (31 - leading_zeros(unsigned(size))) : 0; bit; bit >>= 1) {
    const int low = count_before(size, zeros, [&](int i) { return !(codes[i] & bit); });
    // Without branches, which a CPU would guess wrong half the time.
    each(2 * at.rows, [&](int i) {
      const Question q = questions[i];
      const int from = zeros[q.from], to = zeros[q.to];
      const int high = -int(Kind::COUNTS ? (q.asked & bit) != 0 : q.asked >= to - from), passed = high & (to - from);
      questions[i] = {from + (high & (low + q.from - 2 * from)), to + (high & (low + q.to - 2 * to)),
                      q.asked - (Kind::COUNTS ? 0 : passed), q.found + (Kind::COUNTS ? passed : high & bit)};
    });
    each(size, [&](int i) { split[zeros[i] + (-int((codes[i] & bit) != 0) & (low + i - 2 * zeros[i]))] = codes[i]; });
    int* const filled = split;
    split = codes, codes = filled;
  }

  each(at.rows, [&](int row) {
    const int lower = questions[2 * row].found, upper = questions[2 * row + 1].found;
    const scalar x = count(row) < needed ? scalar(NOT_A_NUMBER)
                                         : kind.answer(sorted, value(at.back + row), count(row), lower, upper);
    own[chunk.panel_starts[to] + (long long)row * TILE] = or_missing(x);
  });
}
