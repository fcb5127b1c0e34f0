"""Window operators and shifts, which read a symbol's last rows.

The C++ accumulators that the declarations name are in the headers under codegen/include/.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from kunbatch.ir.specs import Kind
from kunbatch.ir.window_kernel import Sums, WindowKernelSpec
from kunbatch.ops.declare import Count, Halflife, Lag, Length, Share, shift, variable, window
from kunbatch.ops.halflife import or_weighted
from kunbatch.ops.views import weighted
from kunbatch.ops.views.error_bound import Estimate, as_correlation, only_where, times_two_to
from kunbatch.ops.views.rolling import Windows

if TYPE_CHECKING:
    from polars import Series

# The largest number of values that a quantile keeps in registers. If it needs more, finding the quantile by bisection
# is faster than inserting each value into a sorted list.
_MOST_KEPT = 32
# Beyond these window lengths, sorting a stretch of rows once is faster than walking every window. The lengths are a
# compromise: sorting starts to win at half of each length on a GPU, but only at a greater length on a CPU.
_LONGEST_WALKED_RANK = 1024
_LONGEST_BISECTION = 128


@shift()
def delay(x: Series, n: Lag) -> Series:
    """The value of x from n rows earlier. n may be 0."""
    return x


@shift(leads=True)
def lead(x: Series, n: Lag) -> Series:
    """The value of x from n calendar rows later. Only labels may use it."""
    return x


@variable(bound_by=Kind.WINDOW)
def now(windows: Windows, x: Series) -> Series:
    """Inside a window's argument: the value of x on the current row. It is the same for every row of the window."""
    return windows.broadcast(x)


@variable(bound_by=Kind.WINDOW)
def age(windows: Windows) -> Series:
    """Inside a window's argument: the age of each row of the window. The current row is 0, the row before it is 1, and
    so on.
    """
    return windows.age


@window(WindowKernelSpec("Count", "total"), min_count=0, ulps=0)
def ts_count(windows: Windows, x: Series, n: Length) -> Estimate:
    """The number of present values of x in the last n rows. It is 0, not missing, if there are none."""
    return Estimate(windows.count)


@window(or_weighted(WindowKernelSpec("Sum", "total", Sums.LINEAR)))
def ts_sum(windows: Windows, x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The sum of x over the last n rows."""
    if halflife:
        return weighted.evaluate(weighted.total, windows, x, halflife=halflife)
    return Estimate(windows.sum(x), lambda: windows.sum(x.abs()))


@window(or_weighted(WindowKernelSpec("Moments", "mean", Sums.LINEAR)))
def ts_mean(windows: Windows, x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The mean of x over the last n rows. If all the values are equal, it is exactly that value."""
    if halflife:
        return weighted.evaluate(weighted.mean, windows, x, halflife=halflife)
    centred = windows.centre(x)
    value = centred.weighted_mean(x.is_not_null().cast(float))
    return Estimate(value, lambda: windows.sum(centred.offsets.abs()) / windows.count)


@window(WindowKernelSpec("Moments", "decayed_mean", Sums.LINEAR, reads_ages=True))
def decay_linear(windows: Windows, x: Series, n: Length) -> Estimate:
    """The weighted mean of x over the last n rows. The weights fall linearly from n on the current row to 1."""
    centred = windows.centre(x)
    weights = n - windows.ages(x)
    value = centred.weighted_mean(weights)
    return Estimate(value, lambda: 2 * n * windows.sum(centred.offsets.abs()) / windows.sum(weights))


@window(WindowKernelSpec("Product", "total", Sums.FLOAT64))
def ts_product(windows: Windows, x: Series, n: Length) -> Estimate:
    """The product of x over the last n rows."""
    # Powers of two are factored out, so that the partial product stays near 1 and cannot overflow.
    logs = x.abs().set(x == 0, 1).log(2).fill_null(0)
    exponent = windows.cumulative(logs, "cum_sum").round()
    exponent_step = exponent - exponent.shift(1).set(windows.age == windows.width - 1, 0)
    mantissa = windows.current(windows.cumulative(x.fill_null(1) * 2.0**-exponent_step, "cum_prod"))
    value = times_two_to(mantissa, windows.current(exponent))
    return Estimate(value, value.abs)


@window(WindowKernelSpec("Lowest", "value"), ulps=0)
def ts_min(windows: Windows, x: Series, n: Length) -> Estimate:
    """The smallest value of x in the last n rows."""
    return Estimate(windows.min(x))


@window(WindowKernelSpec("Highest", "value"), ulps=0)
def ts_max(windows: Windows, x: Series, n: Length) -> Estimate:
    """The largest value of x in the last n rows."""
    return Estimate(windows.max(x))


def _position(windows: Windows, x: Series, n: int, extreme: Series) -> Estimate:
    """Return the position, from 1, of the oldest row of each window on which x equals `extreme`."""
    oldest = windows.max(only_where(windows.age, x == windows.broadcast(extreme)))
    return Estimate(windows.history.clip(upper_bound=n) - oldest)


@window(WindowKernelSpec("Lowest", "position", reads_ages=True), ulps=0)
def ts_argmin(windows: Windows, x: Series, n: Length) -> Estimate:
    """The position of the smallest value of x in the last n rows. Position 1 is the window's oldest row, or the
    symbol's first bar if that is later. If several rows tie, the oldest row is chosen.
    """
    return _position(windows, x, n, windows.min(x))


@window(WindowKernelSpec("Highest", "position", reads_ages=True), ulps=0)
def ts_argmax(windows: Windows, x: Series, n: Length) -> Estimate:
    """The position of the largest value of x in the last n rows. Position 1 is the window's oldest row, or the symbol's
    first bar if that is later. If several rows tie, the oldest row is chosen.
    """
    return _position(windows, x, n, windows.max(x))


@window(WindowKernelSpec("Rank", "share", longest_walk=_LONGEST_WALKED_RANK, sorting_class="SortedRank"), ulps=0)
def ts_rank(windows: Windows, x: Series, n: Length) -> Estimate:
    """The rank of the current x among the last n rows, divided by the number of present values, so it is in (0, 1].
    Ties get their average rank.
    """
    current = windows.current(x)
    below = windows.sum((x < windows.broadcast(current)).cast(float))
    equal = windows.sum((x == windows.broadcast(current)).cast(float))
    average_rank = below + (equal + 1) * 0.5
    return Estimate((average_rank / windows.count).set(current.is_null(), None))


def _quantile_kernel(n: int, q: float = 0.5, **_: int) -> WindowKernelSpec:
    """Return the kernel spec for a quantile.

    The kernel keeps the window's smallest or largest values in registers if they fit, and otherwise uses bisection.
    """
    position = (n - 1) * q
    kept_from_below = math.floor(position) + 2
    kept_from_above = n - math.floor(position)
    kept = min(kept_from_below, kept_from_above)
    bisection = WindowKernelSpec(
        None, "quantile_by_bisection", constant=q, longest_walk=_LONGEST_BISECTION, sorting_class="SortedQuantile"
    )
    if kept > _MOST_KEPT:
        return bisection
    accumulator = "Smallest" if kept_from_below <= kept_from_above else "Largest"
    # Per row, a bisection costs about as much as keeping 2 * _MOST_KEPT values.
    longest_walk = _LONGEST_BISECTION * 2 * _MOST_KEPT / kept
    return replace(bisection, accumulator=accumulator, result="quantile", capacity=kept, longest_walk=longest_walk)


# The capacities are close together where they are small, because the cost grows with the capacity.
_QUANTILE_VARIANTS = (
    *(
        WindowKernelSpec(accumulator, "quantile", capacity=capacity)
        for accumulator in ("Smallest", "Largest")
        for capacity in (3, 6, 11, 16, 21, _MOST_KEPT)
    ),
    WindowKernelSpec(None, "quantile_by_bisection"),
)


def _quantile(windows: Windows, x: Series, q: float) -> Estimate:
    position = (windows.count - 1).clip(lower_bound=0) * q
    lower, upper = windows.order_statistics(x, position.floor(), position.ceil())
    return Estimate(lower + (upper - lower) * (position - position.floor()), lambda: lower.abs() + upper.abs())


@window(_quantile_kernel, variants=_QUANTILE_VARIANTS)
def ts_quantile(windows: Windows, x: Series, n: Length, q: Share) -> Estimate:
    """The quantile q of x over the last n rows, with linear interpolation."""
    return _quantile(windows, x, q)


@window(_quantile_kernel, variants=_QUANTILE_VARIANTS)
def ts_median(windows: Windows, x: Series, n: Length) -> Estimate:
    """The median of x over the last n rows."""
    return _quantile(windows, x, 0.5)


@window(or_weighted(WindowKernelSpec("Moments", "variance", Sums.SQUARES)), min_count=lambda ddof, **_: ddof + 1)
def ts_var(windows: Windows, x: Series, n: Length, ddof: Count = 1, halflife: Halflife | None = None) -> Estimate:
    """The variance of x over the last n rows. It is exactly 0 if all the values are equal. Requires more than ddof
    values.
    """
    if halflife:
        return weighted.evaluate(partial(weighted.variance, ddof=ddof), windows, x, halflife=halflife)
    centred = windows.centre(x)
    return Estimate(centred.squares / (windows.count - ddof), lambda: centred.offset_squares / (windows.count - ddof))


@window(or_weighted(WindowKernelSpec("Moments", "deviation", Sums.SQUARES)), min_count=lambda ddof, **_: ddof + 1)
def ts_std(windows: Windows, x: Series, n: Length, ddof: Count = 1, halflife: Halflife | None = None) -> Estimate:
    """The standard deviation of x over the last n rows. Requires more than ddof values."""
    if halflife:
        return weighted.evaluate(partial(weighted.deviation, ddof=ddof), windows, x, halflife=halflife)
    centred = windows.centre(x)
    value = (centred.squares / (windows.count - ddof)).sqrt()
    return Estimate(value, lambda: value * centred.condition)


@window(WindowKernelSpec("Moments", "zscore", Sums.SQUARES), min_count=2)
def ts_zscore(windows: Windows, x: Series, n: Length) -> Estimate:
    """The z-score of the current x within the last n rows: (x - mean) / standard deviation, with ddof 1. Missing if all
    the values are equal.
    """
    centred = windows.centre(x)
    value = windows.current(centred.deviations) / (centred.squares / (windows.count - 1)).sqrt()
    return Estimate(value, lambda: (1 + value.abs()) * centred.condition)


@window(WindowKernelSpec("Moments", "skew", Sums.FLOAT64), min_count=3)
def ts_skew(windows: Windows, x: Series, n: Length) -> Estimate:
    """The bias-corrected skewness of x over the last n rows. Requires at least 3 values, not all equal."""
    centred = windows.centre(x)
    k = windows.count
    value = centred.standard_moment(centred.deviations, 3) * (k * (k - 1)).sqrt() / (k - 2)
    return Estimate(value, lambda: 16 * centred.standard_moment(centred.offsets.abs(), 3))


@window(WindowKernelSpec("Moments", "kurtosis", Sums.FLOAT64), min_count=4)
def ts_kurt(windows: Windows, x: Series, n: Length) -> Estimate:
    """The bias-corrected excess kurtosis of x over the last n rows. Requires at least 4 values, not all equal."""
    centred = windows.centre(x)
    k = windows.count
    value = ((k + 1) * (centred.standard_moment(centred.deviations, 4) - 3) + 6) * (k - 1) / ((k - 2) * (k - 3))
    return Estimate(value, lambda: 64 * centred.standard_moment(centred.offsets, 4))


@window(or_weighted(WindowKernelSpec("Comoments", "covariance", Sums.SQUARES)), min_count=2)
def ts_cov(windows: Windows, x: Series, y: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The covariance (ddof 1) of x and y over the last n rows, using the rows where both are present."""
    if halflife:
        return weighted.evaluate(weighted.covariance, windows, x, y, halflife=halflife)
    a, b = windows.centre(x), windows.centre(y)

    def scale() -> Series:
        # The lower bound of the clip takes effect only where a square has underflowed.
        return (a.offset_squares.sqrt() * b.offset_squares.sqrt()).clip(windows.sum((a.offsets * b.offsets).abs()))

    return Estimate(a.products(b) / (windows.count - 1), lambda: scale() / (windows.count - 1))


@window(or_weighted(WindowKernelSpec("Comoments", "correlation", Sums.SQUARES)), min_count=2)
def ts_corr(windows: Windows, x: Series, y: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The Pearson correlation of x and y over the last n rows, in [-1, 1]. With only two pairs of values, it is exactly
    1 or -1. Missing if x or y is constant over the window.
    """
    if halflife:
        return weighted.evaluate(weighted.correlation, windows, x, y, halflife=halflife)
    a, b = windows.centre(x), windows.centre(y)
    value = as_correlation(a.products(b) / (a.squares.sqrt() * b.squares.sqrt()), windows.count)
    return Estimate(value, lambda: a.condition + b.condition)


@window(or_weighted(WindowKernelSpec("Comoments", "beta", Sums.SQUARES)), min_count=2)
def ts_beta(windows: Windows, y: Series, x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The least-squares slope of y on x over the last n rows. Missing if x is constant over the window."""
    if halflife:
        return weighted.evaluate(weighted.beta, windows, y, x, halflife=halflife)
    a, b = windows.centre(y), windows.centre(x)
    return Estimate(
        a.products(b) / b.squares, lambda: (a.condition + b.condition) * a.squares.sqrt() / b.squares.sqrt()
    )


@window(WindowKernelSpec("Moments", "slope", Sums.LINEAR, reads_ages=True), min_count=2)
def ts_slope(windows: Windows, x: Series, n: Length) -> Estimate:
    """The slope, per row, of the least-squares trend line of x over the last n rows."""
    centred, time = windows.centre(x), windows.centre(-windows.ages(x))
    return Estimate(
        centred.products(time) / time.squares,
        lambda: (windows.sum(time.x * time.x) * centred.offset_squares).sqrt() / time.squares,
    )


@window(WindowKernelSpec("Moments", "rsquare", Sums.SQUARES, reads_ages=True), min_count=2)
def ts_rsquare(windows: Windows, x: Series, n: Length) -> Estimate:
    """The R² of the least-squares trend line of x over the last n rows, in [0, 1]. Missing if all the values in the
    window are equal.
    """
    centred, time = windows.centre(x), windows.centre(-windows.ages(x))
    fit = centred.products(time) / (centred.squares.sqrt() * time.squares.sqrt())
    value = (fit * fit).fill_nan(None).clip(0, 1)
    return Estimate(value, lambda: centred.condition + windows.sum(time.x * time.x) / time.squares)


@window(WindowKernelSpec("Moments", "residual", Sums.LINEAR, reads_ages=True), min_count=2)
def ts_resid(windows: Windows, x: Series, n: Length) -> Estimate:
    """The current x minus the current value of its least-squares trend line over the last n rows."""
    centred, time = windows.centre(x), windows.centre(-windows.ages(x))
    trend = windows.current(time.deviations) * centred.products(time) / time.squares
    value = windows.current(centred.deviations) - trend
    return Estimate(value, lambda: (centred.offset_squares / windows.count).sqrt() * (1 + time.condition))


@window(WindowKernelSpec(None, "drawdown", Sums.FLOAT64, longest_walk=math.inf))
def ts_drawdown(windows: Windows, x: Series, n: Length) -> Estimate:
    """The maximum drawdown of x over the last n rows: the largest 1 - x / peak, where peak is the highest x so far in
    the window. It is 0 if x never falls. Rows where peak is 0 are ignored.
    """
    peak = windows.cumulative(x, "cum_max")
    value = windows.max(1 - x / peak.set(peak == 0, None)).fill_null(0).clip(lower_bound=0)
    return Estimate(value, lambda: 1 + value)
