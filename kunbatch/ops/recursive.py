"""Recursive operators, which keep a state over a symbol's whole history.

The states are float64 in either precision, so that rounding errors do not build up.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kunbatch.ir.specs import Kind
from kunbatch.ops.declare import NEVER, Count, Number, Size, Span, recursive, variable
from kunbatch.ops.views.error_bound import Estimate, only_where, times_two_to
from kunbatch.ops.views.recursive import Histories

if TYPE_CHECKING:
    from polars import Series

    from kunbatch.ops.declare import Calendar

UNLIMITED: Any = math.inf


def _where_present(x: Series, value: Series) -> Series:
    return value.set(x.is_null(), None)


def _total(histories: Histories, x: Series, reset: Series | None = None) -> Series:
    """Return the cumulative sum of x, restarted on each row where `reset` is true."""
    return histories.scan(x, lambda values: values.cum_sum(), reset)


def _rows_since(histories: Histories, c: Series) -> Series:
    """Return the number of rows since c was last true, and null before it is first true."""
    ones = c.is_null().cast(float).clip(1, 1)
    last_true = histories.latest(only_where(c, c != 0))
    return _where_present(last_true, _total(histories, ones, c) - 1)


@recursive("ema", state_size=2, ulps=2)
def ema(histories: Histories, x: Series, n: Span, min_periods: Size = 1) -> Estimate:
    """The exponential moving average of x, starting from its first present value. Alpha is 2 / (n + 1), and n may be
    fractional. With halflife=h in place of n, alpha is 1 - 0.5 ** (1 / h). The result is missing until x has had
    min_periods present values.
    """

    def smoothed(series: Series) -> Series:
        means = histories.scan(series, lambda values: values.ewm_mean(span=n, adjust=False, ignore_nulls=True))
        return _where_present(x, means)

    # With n = 1, polars would compute mean + (x - mean), which can differ from x by rounding.
    mean = x if n == 1 else smoothed(x)
    value = mean.set(_total(histories, x.is_not_null()) < min_periods, None)
    return Estimate(value, lambda: n * smoothed(histories.previous(smoothed(x.abs())).fill_null(0) + x.abs()))


@recursive("cumsum", ulps=2)
def cumsum(histories: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """The cumulative sum of x. It restarts on each row where reset is true, even if x is missing on that row."""
    value = _where_present(x, _total(histories, x, reset))
    return Estimate(value, lambda: _total(histories, value.abs(), reset))


@recursive("cumprod", state_size=2, ulps=2)
def cumprod(histories: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """The cumulative product of x. It restarts on each row where reset is true, even if x is missing on that row."""
    # Powers of two are factored out, so that the partial product stays near 1 and cannot overflow.
    logs = x.abs().set((x == 0).fill_null(False), 1).log(2).fill_null(0)
    exponent = _total(histories, logs, reset).round()
    previous_exponent = histories.previous(exponent).fill_null(0).set((reset != 0).fill_null(False), 0)
    mantissa = histories.scan(times_two_to(x, previous_exponent - exponent), lambda values: values.cum_prod(), reset)
    value = _where_present(x, times_two_to(mantissa, exponent))
    return Estimate(value, lambda: value.abs() * _total(histories, x.is_not_null(), reset))


@recursive("cummax")
def cummax(histories: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """The largest x so far. It restarts on each row where reset is true, even if x is missing on that row."""
    return Estimate(_where_present(x, histories.scan(x, lambda values: values.cum_max(), reset)))


@recursive("cummin")
def cummin(histories: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """The smallest x so far. It restarts on each row where reset is true, even if x is missing on that row."""
    return Estimate(_where_present(x, histories.scan(x, lambda values: values.cum_min(), reset)))


@variable(bound_by=Kind.RECURSIVE)
def prev(last: Any) -> Any:
    """Inside the step argument of recur: the most recent result of that recur that was not missing."""
    return last


@recursive("recur", binds=1)
def recur(last: Any, step: Series, first: Series) -> Series:
    """A custom recursion. It starts on the earliest row where its argument named first is present, and returns that
    argument's value there. On later rows it returns its argument step, in which prev() is the most recent result that
    was not missing.
    """
    return first.zip_with(last.is_null(), step)


@recursive("ffill", state_size=2)
def ffill(histories: Histories, x: Series, limit: Count = UNLIMITED) -> Estimate:
    """x, with each missing value replaced by the last present value, if that value is at most limit rows old. By
    default there is no limit.
    """
    is_recent = _rows_since(histories, x.is_not_null().cast(float)) <= limit
    return Estimate(only_where(histories.latest(x), is_recent))


@recursive("hold")
def hold(histories: Histories, x: Series, c: Series) -> Estimate:
    """The value that x had on the most recent row where c was true."""
    return Estimate(histories.latest(only_where(x, c != 0), reset=c))


@recursive("bars_since")
def bars_since(histories: Histories, c: Series) -> Estimate:
    """The number of rows since c was last true. It is 0 on a row where c is true, and missing until c is first true."""
    return Estimate(_rows_since(histories, c))


def _first_bar(histories: Histories, period: Series) -> Estimate:
    """Return 1 on each bar whose period is later than those of all the symbol's earlier bars, else 0."""
    latest = histories.previous(histories.scan(period, lambda values: values.cum_max()))
    return Estimate((period > latest.fill_null(-math.inf)).fill_null(False).cast(float))


@recursive("first_bar")
def new_day(histories: Histories, day: Calendar) -> Estimate:
    """1 on a symbol's first bar of each day, else 0."""
    return _first_bar(histories, day)


@recursive("first_bar")
def new_week(histories: Histories, week: Calendar) -> Estimate:
    """1 on a symbol's first bar of each week, else 0. A week starts on Monday."""
    return _first_bar(histories, week)


@recursive("first_bar")
def new_month(histories: Histories, month: Calendar) -> Estimate:
    """1 on a symbol's first bar of each month, else 0."""
    return _first_bar(histories, month)


@recursive("parabolic_stop", state_size=6, ulps=1)
def sar(histories: Histories, high: Series, low: Series, step: Number = 0.02, limit: Number = 0.2) -> Estimate:
    """The parabolic stop and reverse (SAR), as in TA-Lib. It starts on the second bar, and skips bars whose high or low
    is missing. The acceleration factor starts at step, and grows by step up to limit.
    """
    highs, lows = high.to_numpy(), low.to_numpy()
    step = min(step, limit)

    def next_bar(state: NDArray[Any], cells: slice) -> tuple[NDArray[Any], NDArray[Any]]:
        last_high, last_low, long, stop, extreme, rate = state
        bar_high, bar_low = highs[cells], lows[cells]

        # The first position opens on the second bar. It is a short position only if the low fell, and fell by more than
        # the high rose.
        is_second = np.isnan(long)
        starts_short = (last_low > bar_low) & (last_low - bar_low > bar_high - last_high)
        long = np.where(is_second, ~starts_short, long == 1)
        stop = np.where(is_second, np.where(long, last_low, last_high), stop)
        extreme = np.where(is_second, np.where(long, bar_high, bar_low), extreme)
        rate = np.where(is_second, step, rate)
        # On the second bar, TA-Lib uses the second bar itself in place of the previous bar.
        ceiling = np.where(is_second, bar_high, np.maximum(bar_high, last_high))
        floor = np.where(is_second, bar_low, np.minimum(bar_low, last_low))

        # The position reverses when the price touches the stop.
        reverses = np.where(long, bar_low <= stop, bar_high >= stop)
        reversed_stop = np.where(long, np.maximum(extreme, ceiling), np.minimum(extreme, floor))
        result = np.where(reverses, reversed_stop, stop)
        long = long ^ reverses

        # The next bar's stop moves towards the extreme price, and each new extreme speeds it up.
        is_new_extreme = np.where(long, bar_high > extreme, bar_low < extreme)
        rate = np.where(is_new_extreme, np.minimum(rate + step, limit), rate)
        rate = np.where(reverses, step, rate)
        extreme = np.where(reverses | is_new_extreme, np.where(long, bar_high, bar_low), extreme)
        stop = result + rate * (extreme - result)
        stop = np.where(long, np.minimum(stop, floor), np.maximum(stop, ceiling))

        is_first = np.isnan(last_high)
        is_missing = np.isnan(bar_high) | np.isnan(bar_low)
        next_state = np.stack([bar_high, bar_low, np.where(is_first, np.nan, long), stop, extreme, rate])
        return np.where(is_missing, state, next_state), np.where(is_missing | is_first, np.nan, result)

    with np.errstate(all="ignore"):
        return Estimate(type(high)(histories.row_by_row(next_bar, state_size=6), nan_to_null=True))
