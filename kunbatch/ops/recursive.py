"""Operators over a symbol's whole history. Their states are float64 in either precision, so that none drifts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kunbatch.ir.nodes import Kind
from kunbatch.ops.declare import NEVER, Count, Number, Size, Span, operator, running
from kunbatch.ops.views.error_bound import Estimate, only_where, times_two_to
from kunbatch.ops.views.recursive import Histories

if TYPE_CHECKING:
    from polars import Series

    from kunbatch.ops.declare import Calendar

UNLIMITED: Any = math.inf


def _where_present(x: Series, value: Series) -> Series:
    return value.set(x.is_null(), None)


def _total(r: Histories, x: Series, reset: Series | None = None) -> Series:
    return r.scan(x, lambda each: each.cum_sum(), reset)


def _rows_since(r: Histories, c: Series) -> Series:
    ones = c.is_null().cast(float).clip(1, 1)
    ever = r.latest(only_where(c, c != 0))
    return _where_present(ever, _total(r, ones, c) - 1)


@running("ema", carries=2, ulps=2)
def ema(r: Histories, x: Series, n: Span, min_periods: Size = 1) -> Estimate:
    """Exponential mean from the first present value, missing before min_periods. Alpha is 2 / (n + 1) for any n."""

    def smoothed(values: Series) -> Series:
        return _where_present(x, r.scan(values, lambda each: each.ewm_mean(span=n, adjust=False, ignore_nulls=True)))

    # polars moves the last mean all the way to x, which is not quite x.
    value = (x if n == 1 else smoothed(x)).set(_total(r, x.is_not_null()) < min_periods, None)
    return Estimate(value, lambda: n * smoothed(r.previous(smoothed(x.abs())).fill_null(0) + x.abs()))


@running("cumsum", ulps=2)
def cumsum(r: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """Sum so far, afresh from a row where reset holds, even if x is missing there."""
    value = _where_present(x, _total(r, x, reset))
    return Estimate(value, lambda: _total(r, value.abs(), reset))


@running("cumprod", carries=2, ulps=2)
def cumprod(r: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """Product so far, afresh from a row where reset holds, even if x is missing there."""
    # Powers of two are taken out so that the running product stays near 1.
    taken = _total(r, x.abs().set((x == 0).fill_null(False), 1).log(2).fill_null(0), reset).round()
    before = r.previous(taken).fill_null(0).set((reset != 0).fill_null(False), 0)
    rest = r.scan(times_two_to(x, before - taken), lambda each: each.cum_prod(), reset)
    value = _where_present(x, times_two_to(rest, taken))
    return Estimate(value, lambda: value.abs() * _total(r, x.is_not_null(), reset))


@running("cummax")
def cummax(r: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """Largest so far, afresh from a row where reset holds, even if x is missing there."""
    return Estimate(_where_present(x, r.scan(x, lambda each: each.cum_max(), reset)))


@running("cummin")
def cummin(r: Histories, x: Series, reset: Series = NEVER) -> Estimate:
    """Smallest so far, afresh from a row where reset holds, even if x is missing there."""
    return Estimate(_where_present(x, r.scan(x, lambda each: each.cum_min(), reset)))


@operator(Kind.VARIABLE, bound_by=Kind.RECURSIVE)
def prev(last: Any) -> Any:
    """Inside the step of recur: its last present result."""
    return last


@running("recur", binds=1)
def recur(last: Any, step: Series, first: Series) -> Series:
    """first on the first row where that is present; after that step, in which prev() is the last present result."""
    return first.zip_with(last.is_null(), step)


@running("ffill", carries=2)
def ffill(r: Histories, x: Series, limit: Count = UNLIMITED) -> Estimate:
    """x, or where it is missing its last present value, if that is at most limit rows old; by default however old."""
    is_recent = _rows_since(r, x.is_not_null().cast(float)) <= limit
    return Estimate(only_where(r.latest(x), is_recent))


@running("hold")
def hold(r: Histories, x: Series, c: Series) -> Estimate:
    """x as of the last row where c held."""
    return Estimate(r.latest(only_where(x, c != 0), reset=c))


@running("bars_since")
def bars_since(r: Histories, c: Series) -> Estimate:
    """Rows since c last held: 0 on that row, and missing before the first."""
    return Estimate(_rows_since(r, c))


def _first_bar(r: Histories, period: Series) -> Estimate:
    latest = r.previous(r.scan(period, lambda each: each.cum_max()))
    return Estimate((period > latest.fill_null(-math.inf)).fill_null(False).cast(float))


@running("first_bar")
def new_day(r: Histories, day: Calendar) -> Estimate:
    """1 on a symbol's first bar of a day, else 0."""
    return _first_bar(r, day)


@running("first_bar")
def new_month(r: Histories, month: Calendar) -> Estimate:
    """1 on a symbol's first bar of a month, else 0."""
    return _first_bar(r, month)


@running("parabolic_stop", carries=6, ulps=1)
def sar(r: Histories, high: Series, low: Series, step: Number = 0.02, limit: Number = 0.2) -> Estimate:
    """Parabolic stop and reverse, as in TA-Lib: from the second bar on, and passing over missing ones."""
    highs, lows, step = high.to_numpy(), low.to_numpy(), min(step, limit)

    def next_bar(state: NDArray[Any], cells: slice) -> tuple[NDArray[Any], NDArray[Any]]:
        last_high, last_low, long, stop, extreme, rate = state
        up, down = highs[cells], lows[cells]
        second = np.isnan(long)
        long = np.where(second, ~((last_low > down) & (last_low - down > up - last_high)), long == 1)
        stop = np.where(second, np.where(long, last_low, last_high), stop)
        extreme, rate = np.where(second, np.where(long, up, down), extreme), np.where(second, step, rate)
        # On the second bar TA-Lib takes the bar itself for the one before.
        ceiling = np.where(second, up, np.maximum(up, last_high))
        floor = np.where(second, down, np.minimum(down, last_low))

        turns = np.where(long, down <= stop, up >= stop)
        shown = np.where(turns, np.where(long, np.maximum(extreme, ceiling), np.minimum(extreme, floor)), stop)
        long = long ^ turns
        further = np.where(long, up > extreme, down < extreme)
        rate = np.where(turns, step, np.where(further, np.minimum(rate + step, limit), rate))
        extreme = np.where(turns | further, np.where(long, up, down), extreme)
        stop = shown + rate * (extreme - shown)
        stop = np.where(long, np.minimum(stop, floor), np.maximum(stop, ceiling))

        first, absent = np.isnan(last_high), np.isnan(up) | np.isnan(down)
        after = np.stack([up, down, np.where(first, np.nan, long), stop, extreme, rate])
        return np.where(absent, state, after), np.where(absent | first, np.nan, shown)

    with np.errstate(all="ignore"):
        return Estimate(type(high)(r.row_by_row(next_bar, 6), nan_to_null=True))
