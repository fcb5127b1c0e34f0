"""Operators over a symbol's last rows. The accumulators that they name are in window.h and order.h."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from kunbatch.ir.nodes import Kind, Sums, WindowKernelSpec
from kunbatch.ops.declare import Count, Lag, Length, Share, operator, window
from kunbatch.ops.views.error_bound import Estimate, as_correlation, only_where, times_two_to
from kunbatch.ops.views.rolling import Windows

if TYPE_CHECKING:
    from polars import Series

# The most values that a quantile keeps in registers. Past it, passes over the window cost less than insertion.
_MOST_KEPT = 32
# Past these lengths, sorting a stretch of rows once costs less than walking every window. A GPU would switch at half
# of each, and a CPU later.
_LONGEST_WALKED_RANK = 1024
_LONGEST_BISECTION = 128


@operator(Kind.SHIFT)
def delay(x: Series, n: Lag) -> Series:
    """x as it was n rows ago; n may be 0."""
    return x


@operator(Kind.SHIFT, leads=True)
def lead(x: Series, n: Lag) -> Series:
    """x as it will be n calendar rows later. Only labels may use it."""
    return x


@operator(Kind.VARIABLE, bound_by=Kind.WINDOW)
def now(w: Windows, x: Series) -> Series:
    """Inside a window's argument: x at the window's current row, whichever row is being walked."""
    return w.each(x)


@operator(Kind.VARIABLE, bound_by=Kind.WINDOW)
def age(w: Windows) -> Series:
    """Inside a window's argument: how many rows back the walked row is, 0 for the current one."""
    return w.age


@window(WindowKernelSpec("Count", "total"), fewest=0, ulps=0)
def ts_count(w: Windows, x: Series, n: Length) -> Estimate:
    """How many of the last n values are present; needs none."""
    return Estimate(w.count)


@window(WindowKernelSpec("Sum", "total", Sums.LINEAR))
def ts_sum(w: Windows, x: Series, n: Length) -> Estimate:
    """Sum of the last n rows."""
    return Estimate(w.sum(x), lambda: w.sum(x.abs()))


@window(WindowKernelSpec("Moments", "mean", Sums.LINEAR))
def ts_mean(w: Windows, x: Series, n: Length) -> Estimate:
    """Mean of the last n rows; exactly their value when they are all equal."""
    c = w.centre(x)
    return Estimate(c.weighted_mean(x.is_not_null().cast(float)), lambda: w.sum(c.offsets.abs()) / w.count)


@window(WindowKernelSpec("Moments", "decayed_mean", Sums.LINEAR, timed=True))
def decay_linear(w: Windows, x: Series, n: Length) -> Estimate:
    """Mean with weights n for the current row down to 1."""
    c, weights = w.centre(x), n - w.ages(x)
    return Estimate(c.weighted_mean(weights), lambda: 2 * n * w.sum(c.offsets.abs()) / w.sum(weights))


@window(WindowKernelSpec("Product", "total", Sums.FLOAT64))
def ts_product(w: Windows, x: Series, n: Length) -> Estimate:
    """Product of the last n rows."""
    # Powers of two are taken out so that the running product stays near 1.
    logs = x.abs().set(x == 0, 1).log(2).fill_null(0)
    taken = w.along(logs, "cum_sum").round()
    step = taken - taken.shift(1).set(w.age == w.width - 1, 0)
    rest = w.current(w.along(x.fill_null(1) * 2.0**-step, "cum_prod"))
    value = times_two_to(rest, w.current(taken))
    return Estimate(value, value.abs)


@window(WindowKernelSpec("Lowest", "value"), ulps=0)
def ts_min(w: Windows, x: Series, n: Length) -> Estimate:
    """Smallest of the last n rows."""
    return Estimate(w.min(x))


@window(WindowKernelSpec("Highest", "value"), ulps=0)
def ts_max(w: Windows, x: Series, n: Length) -> Estimate:
    """Largest of the last n rows."""
    return Estimate(w.max(x))


def _position(w: Windows, x: Series, n: int, extreme: Series) -> Estimate:
    oldest = w.max(only_where(w.age, x == w.each(extreme)))
    return Estimate(w.history.clip(upper_bound=n) - oldest)


@window(WindowKernelSpec("Lowest", "position", timed=True), ulps=0)
def ts_argmin(w: Windows, x: Series, n: Length) -> Estimate:
    """Where the smallest is: 1 is the window's oldest row since the symbol's first bar, and the oldest wins a tie."""
    return _position(w, x, n, w.min(x))


@window(WindowKernelSpec("Highest", "position", timed=True), ulps=0)
def ts_argmax(w: Windows, x: Series, n: Length) -> Estimate:
    """Where the largest is: 1 is the window's oldest row since the symbol's first bar, and the oldest wins a tie."""
    return _position(w, x, n, w.max(x))


@window(WindowKernelSpec("Rank", "share", longest_walk=_LONGEST_WALKED_RANK, in_order="RankInOrder"), ulps=0)
def ts_rank(w: Windows, x: Series, n: Length) -> Estimate:
    """The current value's average rank, divided by the count: in (0, 1]."""
    current = w.current(x)
    below, equal = (w.sum(test.cast(float)) for test in (x < w.each(current), x == w.each(current)))
    return Estimate(((below + (equal + 1) * 0.5) / w.count).set(current.is_null(), None))


def _quantile_method(n: int, q: float = 0.5, **_: int) -> WindowKernelSpec:
    position = (n - 1) * q
    from_below, from_above = math.floor(position) + 2, n - math.floor(position)
    method = WindowKernelSpec(
        None, "quantile_by_bisection", setting=q, longest_walk=_LONGEST_BISECTION, in_order="QuantileInOrder"
    )
    if min(from_below, from_above) > _MOST_KEPT:
        return method
    accumulator, kept = ("Smallest", from_below) if from_below <= from_above else ("Largest", from_above)
    # For each row, a bisection costs about as much as keeping twice the most.
    longest = _LONGEST_BISECTION * 2 * _MOST_KEPT / kept
    return replace(method, accumulator=accumulator, result="quantile", capacity=kept, longest_walk=longest)


def _quantile(w: Windows, x: Series, q: float) -> Estimate:
    position = (w.count - 1).clip(lower_bound=0) * q
    lower, upper = w.ordered(x, position.floor(), position.ceil())
    return Estimate(lower + (upper - lower) * (position - position.floor()), lambda: lower.abs() + upper.abs())


@window(_quantile_method)
def ts_quantile(w: Windows, x: Series, n: Length, q: Share) -> Estimate:
    """Quantile q of the last n rows, with linear interpolation."""
    return _quantile(w, x, q)


@window(_quantile_method)
def ts_median(w: Windows, x: Series, n: Length) -> Estimate:
    """Median of the last n rows."""
    return _quantile(w, x, 0.5)


@window(
    lambda ddof, **_: WindowKernelSpec("Moments", "variance", Sums.SQUARES, ddof), fewest=lambda ddof, **_: ddof + 1
)
def ts_var(w: Windows, x: Series, n: Length, ddof: Count = 1) -> Estimate:
    """Variance of the last n rows; exactly 0 when they are all equal. Needs more than ddof values."""
    c = w.centre(x)
    return Estimate(c.squares / (w.count - ddof), lambda: c.offset_squares / (w.count - ddof))


@window(
    lambda ddof, **_: WindowKernelSpec("Moments", "deviation", Sums.SQUARES, ddof), fewest=lambda ddof, **_: ddof + 1
)
def ts_std(w: Windows, x: Series, n: Length, ddof: Count = 1) -> Estimate:
    """Standard deviation of the last n rows. Needs more than ddof values."""
    c = w.centre(x)
    value = (c.squares / (w.count - ddof)).sqrt()
    return Estimate(value, lambda: value * c.condition)


@window(WindowKernelSpec("Moments", "zscore", Sums.SQUARES), fewest=2)
def ts_zscore(w: Windows, x: Series, n: Length) -> Estimate:
    """The current value less the mean, in deviations (ddof 1); missing when the window is flat."""
    c = w.centre(x)
    value = w.current(c.deviations) / (c.squares / (w.count - 1)).sqrt()
    return Estimate(value, lambda: (1 + value.abs()) * c.condition)


@window(WindowKernelSpec("Moments", "skew", Sums.FLOAT64), fewest=3)
def ts_skew(w: Windows, x: Series, n: Length) -> Estimate:
    """Bias-corrected skewness; needs 3 values, not all equal."""
    c, k = w.centre(x), w.count
    value = c.standard_moment(c.deviations, 3) * (k * (k - 1)).sqrt() / (k - 2)
    return Estimate(value, lambda: 16 * c.standard_moment(c.offsets.abs(), 3))


@window(WindowKernelSpec("Moments", "kurtosis", Sums.FLOAT64), fewest=4)
def ts_kurt(w: Windows, x: Series, n: Length) -> Estimate:
    """Bias-corrected excess kurtosis; needs 4 values, not all equal."""
    c, k = w.centre(x), w.count
    value = ((k + 1) * (c.standard_moment(c.deviations, 4) - 3) + 6) * (k - 1) / ((k - 2) * (k - 3))
    return Estimate(value, lambda: 64 * c.standard_moment(c.offsets, 4))


@window(WindowKernelSpec("Comoments", "covariance", Sums.SQUARES), fewest=2)
def ts_cov(w: Windows, x: Series, y: Series, n: Length) -> Estimate:
    """Covariance (ddof 1) over the rows where both are present."""
    a, b = w.centre(x), w.centre(y)

    def scale() -> Series:
        # The second is the larger only where a square has underflowed.
        return (a.offset_squares.sqrt() * b.offset_squares.sqrt()).clip(w.sum((a.offsets * b.offsets).abs()))

    return Estimate(a.products(b) / (w.count - 1), lambda: scale() / (w.count - 1))


@window(WindowKernelSpec("Comoments", "correlation", Sums.SQUARES), fewest=2)
def ts_corr(w: Windows, x: Series, y: Series, n: Length) -> Estimate:
    """Correlation, in [-1, 1] and exactly 1 or -1 for two values; missing when either side is flat."""
    a, b = w.centre(x), w.centre(y)
    value = as_correlation(a.products(b) / (a.squares.sqrt() * b.squares.sqrt()), w.count)
    return Estimate(value, lambda: a.condition + b.condition)


@window(WindowKernelSpec("Comoments", "beta", Sums.SQUARES), fewest=2)
def ts_beta(w: Windows, y: Series, x: Series, n: Length) -> Estimate:
    """Least-squares slope of y against x; missing when x is flat."""
    a, b = w.centre(y), w.centre(x)
    return Estimate(
        a.products(b) / b.squares, lambda: (a.condition + b.condition) * a.squares.sqrt() / b.squares.sqrt()
    )


@window(WindowKernelSpec("Moments", "slope", Sums.LINEAR, timed=True), fewest=2)
def ts_slope(w: Windows, x: Series, n: Length) -> Estimate:
    """Least-squares slope against row number."""
    c, time = w.centre(x), w.centre(-w.ages(x))
    return Estimate(
        c.products(time) / time.squares, lambda: (w.sum(time.x * time.x) * c.offset_squares).sqrt() / time.squares
    )


@window(WindowKernelSpec("Moments", "rsquare", Sums.SQUARES, timed=True), fewest=2)
def ts_rsquare(w: Windows, x: Series, n: Length) -> Estimate:
    """R² of that fit, in [0, 1]; missing when the window is flat."""
    c, time = w.centre(x), w.centre(-w.ages(x))
    fit = c.products(time) / (c.squares.sqrt() * time.squares.sqrt())
    value = (fit * fit).fill_nan(None).clip(0, 1)
    return Estimate(value, lambda: c.condition + w.sum(time.x * time.x) / time.squares)


@window(WindowKernelSpec("Moments", "residual", Sums.LINEAR, timed=True), fewest=2)
def ts_resid(w: Windows, x: Series, n: Length) -> Estimate:
    """The current value less that fit's."""
    c, time = w.centre(x), w.centre(-w.ages(x))
    value = w.current(c.deviations) - w.current(time.deviations) * c.products(time) / time.squares
    return Estimate(value, lambda: (c.offset_squares / w.count).sqrt() * (1 + time.condition))


@window(WindowKernelSpec(None, "drawdown", Sums.FLOAT64, longest_walk=math.inf))
def ts_drawdown(w: Windows, x: Series, n: Length) -> Estimate:
    """The largest 1 - x / peak so far inside the window; 0 if it only rises. Rows whose peak is 0 do not count."""
    peak = w.along(x, "cum_max")
    value = w.max(1 - x / peak.set(peak == 0, None)).fill_null(0).clip(lower_bound=0)
    return Estimate(value, lambda: 1 + value)
