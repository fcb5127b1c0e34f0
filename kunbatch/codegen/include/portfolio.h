// Trades a factor: turns its ranks into weights, holds them for some times, and finds the returns and the trades.
//
// A held weight is the sum of the last times' targets, and is updated by adding one and removing another. Weights are
// whole numbers, so this leaves no rounding error behind, and their sums do not depend on the order of the threads.
#pragma once
#include "score.h"

using Weight = long long;
// The whole number that stands for a weight of 1. One time's trades can add up to twice this.
constexpr double FULL_WEIGHT = 0x1p61;

FN Weight size_of(Weight weight) { return weight < 0 ? -weight : weight; }

// One time's part of the portfolio. In memory, it is followed by a Target for each of its members.
struct Targets {
  // `distance` is twice the member's rank less twice the mean rank, or 0 if the member has no rank.
  struct Target { int symbol, distance; };

  long long count;
  // The weight of each unit of distance.
  double unit;

  FN Target& operator[](int i) { return reinterpret_cast<Target*>(this + 1)[i]; }
  FN Weight weight_of(int distance) const { return Weight(distance * unit); }
};

// What a factor's portfolio keeps from time to time. `portfolio_words` in stream_scorer.py returns its size.
struct Portfolio {
  // The sum of the absolute weights.
  Weight* invested;
  // For each symbol: its weight, and the part of it that is being closed. The second is 0 between two times.
  Weight *held, *closing;
  // The Targets of the last times, as a ring.
  Weight* ring;

  FN Portfolio(Weight* state, long long symbols)
      : invested(state), held(state + 1), closing(held + symbols), ring(closing + symbols) {}

  // Replaces the oldest targets by those of these ranks, and returns the sum of the weights' absolute changes.
  template <class SymbolOf>
  FN Weight rebalance(Targets& targets, int size, const scalar* ranks, SymbolOf symbol_of, double hold) const {
    const int members = int(thread_block_sum(total_of(size, [&](int i) { return present(ranks[i]); })));
    const auto distance_of = [&](int i) {
      return present(ranks[i]) ? int(twice_rank_from<double>(ranks[i], members)) - (members + 1) : 0;
    };
    const long long distances = thread_block_sum(total_of(size, [&](int i) { return size_of(distance_of(i)); }));
    const Targets next{size, distances ? FULL_WEIGHT / hold / double(distances) : 0};

    Weight traded = 0, growth = 0;
    const auto trade_to = [&](int symbol, Weight target) {
      const Weight change = target - closing[symbol], before = held[symbol];
      closing[symbol] = 0;
      held[symbol] = before + change;
      traded += size_of(change);
      growth += size_of(before + change) - size_of(before);
    };
    const int oldest = int(targets.count);
    each(oldest, [&](int i) { closing[targets[i].symbol] = targets.weight_of(targets[i].distance); });
    each(size, [&](int i) { trade_to(symbol_of(i), next.weight_of(distance_of(i))); });
    // Only the symbols that are no longer members still have something to close.
    each(oldest, [&](int i) { if (closing[targets[i].symbol]) trade_to(targets[i].symbol, 0); });

    distribute(size, [&](int i) { targets[i] = {symbol_of(i), distance_of(i)}; });
    growth = thread_block_sum(growth);
    each(1, [&](int) {
      targets = next;
      *invested += growth;
    });
    return thread_block_sum(traded);
  }

 private:
  // Returns this thread's part of the sum of term(i), for each i below `count`.
  template <class Term> FN static long long total_of(int count, Term term) {
    long long total = 0;
    distribute(count, [&](int i) { total += term(i); });
    return total;
  }
};

// The operands of `trade`, after the figures' offset in `outputs`.
enum TradeOperand {
  RANKS = 1,
  // The addresses of each bar's label, of each bar's symbol, of each time's first bar, and of the portfolios.
  LABELS, SYMBOLS, TIME_STARTS, PORTFOLIOS,
  // The sizes, in words, of a Portfolio and of one time's Targets.
  PORTFOLIO_WORDS, TARGETS_WORDS,
  SYMBOL_COUNT, HOLD, TIMES_BEFORE
};

// Writes each TradeFigure, as [figure][time], for the chunk's `steps` times. One thread block takes them in order.
//
// `bars` holds each member's bar. A symbol that is still held earns its label even if it is no longer a member.
FN void trade(const Chunk& chunk, int, int factor, Scratch scratch) {
  const auto number = [&](TradeOperand operand) { return chunk.operands[operand].whole; };
  const Portfolio portfolio(chunk.array<Weight>(PORTFOLIOS) + factor * number(PORTFOLIO_WORDS), number(SYMBOL_COUNT));
  const scalar* const labels = chunk.array<const scalar>(LABELS);
  const int *const symbols = chunk.array<const int>(SYMBOLS), *const starts = chunk.array<const int>(TIME_STARTS);

  for (int time = 0; time < chunk.steps; time++) {
    const Row row(chunk, time);
    Weight* const oldest = portfolio.ring + (number(TIMES_BEFORE) + time) % number(HOLD) * number(TARGETS_WORDS);
    const auto symbol_of = [&](int member) { return symbols[chunk.bars[row.first + member]]; };
    const Weight traded = portfolio.rebalance(*reinterpret_cast<Targets*>(oldest), row.size,
                                              column_of(row, RANKS, factor), symbol_of, double(number(HOLD)));

    const int first = starts[time], bars = starts[time + 1] - first;
    Arena arena{scratch};
    const Values returns(arena, bars + 1);
    Weight labelled = 0;
    each(bars, [&](int bar) {
      const double label = or_missing(labels[first + bar]);
      const Weight weight = portfolio.held[symbols[first + bar]];
      returns.at(bar) = present(label) ? double(weight) / FULL_WEIGHT * label : 0;
      labelled += present(label) ? size_of(weight) : 0;
    });
    labelled = thread_block_sum(labelled);
    const double* const gross = Groups(bars).sum(arena, [&](int bar, int) { return returns[bar]; });

    each(1, [&](int) {
      double* const figures = figures_of(chunk, factor) + time;
      figures[GROSS * chunk.steps] = gross[0];
      figures[TRADED * chunk.steps] = double(traded) / FULL_WEIGHT;
      figures[INVESTED * chunk.steps] = double(*portfolio.invested) / FULL_WEIGHT;
      figures[UNLABELLED * chunk.steps] = double(*portfolio.invested - labelled) / FULL_WEIGHT;
    });
  }
}
