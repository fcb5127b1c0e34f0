// Recursive operators, which keep state over a symbol's whole history.
//
// One thread or SIMD lane goes through a symbol's rows in order. The state is float64, and starts as NaN.
#pragma once
#include "cell.h"
#include "window.h"

// An operator's SIZE state values for one symbol, loaded from where the previous chunk saved them.
template <int SIZE> struct State {
  wide now[SIZE];
  double* saved;
  long long stride;
  wide own_rows;

  FN State(const Chunk& chunk, int state_row, int symbol)
      : saved(chunk.states + (long long)state_row * chunk.tiles * TILE + symbol),
        stride((long long)chunk.tiles * TILE),
        own_rows(load_wide(chunk.own_rows + symbol)) {
    UNROLL for (int i = 0; i < SIZE; i++) now[i] = load_wide(saved + i * stride);
  }

  // Saves the state if this is the symbol's last row before the look-ahead. The look-ahead rows go on changing `now`,
  // but the next chunk computes them again, so they must not be saved.
  FN void save(const Cell& at) const {
    const auto last = own_rows == wide(at.row + 1);
    if (!any(last)) return;
    UNROLL for (int i = 0; i < SIZE; i++)
        store_wide(saved + i * stride, select(last, now[i], load_wide(saved + i * stride)));
  }
};

// Returns whether a condition is true, which means present and not 0.
FN auto holds(real c) { return present(wide(c)) & (wide(c) != 0); }
FN wide or_else(wide x, wide otherwise) { return select(present(x), x, otherwise); }

// Sets the state to `next` and returns it if x is present. Otherwise it leaves the state alone and returns NaN.
FN real advance(wide& state, real x, wide next) {
  state = select(present(wide(x)), next, state);
  return only_if(present(x), finite(real(state)));
}

// Returns the state, or NaN, which restarts the operator, if `reset` is true.
FN wide unless(real reset, wide state) { return only_if(!holds(reset), state); }

FN real ema(wide (&state)[2], real x, double span, int min_periods) {
  auto& [mean, count] = state;
  count = or_else(count, 0) + or_zero(present(wide(x)), wide(1));
  // The update is written as a correction to the mean, so that a flat series stays exactly flat.
  const wide next =
      span == 1 ? wide(x) : select(present(mean), fused(wide(2 / (span + 1)), wide(x) - mean, mean), wide(x));
  return real(only_if(count >= wide(min_periods), wide(advance(mean, x, next))));
}

FN real cumsum(wide (&sum)[1], real x, real reset) {
  sum[0] = unless(reset, sum[0]);
  return advance(sum[0], x, or_else(sum[0], 0) + wide(x));
}

FN real cummax(wide (&best)[1], real x, real reset) {
  best[0] = unless(reset, best[0]);
  return advance(best[0], x, select(best[0] > wide(x), best[0], wide(x)));
}

FN real cummin(wide (&best)[1], real x, real reset) { return -cummax(best, -x, reset); }

FN real cumprod(wide (&state)[2], real x, real reset) {
  auto& [digits, exponent] = state;
  Product<wide> product(x);
  product.digits = or_else(unless(reset, digits), 1);
  product.exponent = or_else(unless(reset, exponent), 0);
  product.add(PresentRows{}, 0, x);
  digits = product.digits;
  exponent = product.exponent;
  return only_if(present(x), finite(real(scaled(digits, exponent))));
}

FN real recur(wide (&last)[1], real step, real first) {
  const real result = select(present(real(last[0])), step, first);
  return advance(last[0], result, wide(result));
}

FN real ffill(wide (&state)[2], real x, double limit) {
  auto& [last, age] = state;
  age = select(present(wide(x)), wide(0), age + 1);
  last = or_else(wide(x), last);
  return real(only_if(age <= wide(limit), last));
}

FN real hold(wide (&last)[1], real x, real c) { return real(last[0] = select(holds(c), wide(x), last[0])); }

FN real bars_since(wide (&rows)[1], real c) { return real(rows[0] = select(holds(c), wide(0), rows[0] + 1)); }

// Returns 1 on the first bar of a period. The period must be later than all earlier periods, so that local time that
// falls back across midnight does not start the day again.
FN real first_bar(wide (&latest)[1], real period) {
  const auto is_new = wide(period) > or_else(latest[0], -INFINITE);
  latest[0] = select(is_new, wide(period), latest[0]);
  return real(or_zero(is_new, wide(1)));
}

// Computes the parabolic SAR by Wilder's rules, started as TA-Lib starts it. `side` is 1 for long and -1 for short, and
// a short position is handled as a long position on negated prices.
FN real parabolic_stop(wide (&state)[6], real high_now, real low_now, double step, double limit) {
  const wide high = wide(high_now), low = wide(low_now), first_rate = step < limit ? step : limit;
  auto [last_high, last_low, side, stop, extreme, rate] = state;
  const auto has_bar = present(high) & present(low), has_stop = has_bar & present(last_high);
  const auto starts = !present(side);

  const wide fall = last_low - low;
  side = select(starts, select((fall > 0) & (fall > high - last_high), wide(-1), wide(1)), side);
  stop = select(starts, select(side > 0, last_low, -last_high), stop);
  extreme = select(starts, select(side > 0, high, -low), extreme);
  rate = select(starts, first_rate, rate);
  const wide top = select(starts | (high > last_high), high, last_high);
  const wide bottom = select(starts | (low < last_low), low, last_low);

  const auto turns = select(side > 0, low, -high) <= stop;
  side = select(turns, -side, side);
  const wide best = select(side > 0, high, -low), worst = select(side > 0, bottom, -top);
  const wide shown = select(turns, select(-extreme < worst, -extreme, worst), stop);
  rate = select(turns, first_rate, select(best > extreme, smaller(rate + first_rate, wide(limit)), rate));
  extreme = select(turns | (best > extreme), best, extreme);
  stop = shown + rate * (extreme - shown);
  stop = select(stop < worst, stop, worst);

  const wide after[] = {high, low, only_if(has_stop, side), stop, extreme, rate};
  UNROLL for (int i = 0; i < 6; i++) state[i] = select(has_bar, after[i], state[i]);
  return finite(real(only_if(has_stop, side * shown)));
}
