"""The view that the references of half-life weights and of regressions over windows use.

Each array has a row for each window. A regression is solved by Gram-Schmidt on the windows' own rows, so it shares no
arithmetic with the kernels, which solve it from sums.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.ops.halflife import decay_of
from kunbatch.ops.views.cross_section import COLLINEAR_DIGITS, COLLINEAR_SHARE
from kunbatch.ops.views.error_bound import Estimate
from kunbatch.ops.views.rolling import Windows

if TYPE_CHECKING:
    from polars import Series

Array = NDArray[Any]

# A sum of weights, or a weighted sum of squares, counts as 0 up to these sizes. Its terms may have underflowed.
LEAST_WEIGHT = 2.0**-300
LEAST_VARIATION = 2.0**-900
# A sum of squares is rounding error if it is at most this share of the sums that cancelled to leave it.
COLLINEAR_NOISE = 2.0**-44
_SMALLEST_NORMAL = 2.0**-1022


class Bounded(NamedTuple):
    """A value for each window, and the scale of its rounding error."""

    value: Array
    scale: Array

    def less(self, slope: Bounded, other: Bounded) -> Bounded:
        """Return this value less slope times the other."""
        scale = self.scale + abs(slope.value) * other.scale + slope.scale * abs(other.value)
        return Bounded(self.value - slope.value * other.value, scale)


@dataclass
class Remainder:
    """What remains of a series in each window, once its mean and any earlier series are regressed out."""

    deviations: Array
    # The norm of the terms that were summed, and the sum of the squares of the terms that cancelled.
    size: Array
    cancelled: Array
    # Its mean, its deviation on the current row, and the multiple of the first regressor that it contains.
    mean: Bounded
    current: Bounded
    of_first: Bounded


class WeightedWindows:
    """Some series in many windows, whose rows lose half their weight every `halflife` rows."""

    def __init__(self, windows: Windows, series: Sequence[Series], halflife: float | None) -> None:
        self._windows = windows
        self._series = series
        self.count = windows.count.to_numpy()
        self.epsilon = windows.epsilon
        values = np.stack([x.to_numpy().reshape(-1, windows.width) for x in series])
        self._is_present = ~np.isnan(values[0])
        ages = np.arange(windows.width - 1, -1, -1)
        self.weights = self._is_present * decay_of(halflife) ** ages
        self.total = _at_least(self.weights.sum(axis=1), LEAST_WEIGHT)
        self.values = np.where(self._is_present, values, 0)

        # As in `Centred`, the means come from the offsets to the newest values, so a flat series stays exactly flat.
        newest = np.stack([windows.newest(x).to_numpy() for x in series])
        self.offsets = np.where(self._is_present, values - newest[..., None], 0)
        shifts = self.sum(self.offsets) / self.total
        self.means = newest + shifts
        self.deviations = self.offsets - shifts[..., None]

    def sum(self, terms: Array) -> Array:
        """Return the weighted sum of each window's terms."""
        return np.asarray((terms * self.weights).sum(axis=-1))

    def size_of(self, terms: Array) -> Array:
        """Return the scale of the error in a weighted sum of these terms, which allows for weights that underflow."""
        magnitudes = abs(terms)
        return np.asarray(self.sum(magnitudes) + _SMALLEST_NORMAL * (magnitudes + (terms != 0)).sum(axis=-1))

    def inner(self, a: Array, b: Array) -> Array:
        """Return the weighted sum of the products of a and b, or NaN if it overflows."""
        total = self.sum(a * b)
        return np.where(np.isinf(total), np.nan, total)

    @cached_property
    def sizes(self) -> Array:
        """For each series, the root of the weighted sum of its squared offsets."""
        return np.asarray(np.sqrt(self.size_of(self.offsets**2)))

    def variation(self, a: int) -> Array:
        """Return a series' weighted sum of squared deviations, or NaN where the series is flat."""
        return _at_least(self.inner(self.deviations[a], self.deviations[a]), LEAST_VARIATION)

    def divisor(self, ddof: int) -> Array:
        """Return the divisor of numpy.cov with `aweights`, computed so that nothing cancels if ddof is 1."""
        pairs = (self.weights[:, 1:] * self.weights.cumsum(axis=1)[:, :-1]).sum(axis=1)
        return _at_least(self.total * (1 - ddof) + 2 * ddof * pairs / self.total, LEAST_WEIGHT)

    def covariance(self, a: int, b: int, ddof: int) -> Bounded:
        divisor = self.divisor(ddof)
        value = self.inner(self.deviations[a], self.deviations[b]) / divisor
        cancelled = self.total * max(0, ddof - 1) / divisor
        return Bounded(value, self.sizes[a] * self.sizes[b] / divisor + abs(value) * cancelled)

    def condition(self, a: int) -> Array:
        """Return the factor by which centring on the newest value magnifies the errors of a series' variation."""
        return np.asarray(self.sizes[a] ** 2 / self.variation(a))

    def estimate(self, result: Bounded) -> Estimate:
        """Return a result as a reference does."""
        as_series = type(self._series[0])
        # A kernel multiplies a weight once for each row of its age, even for the rows that have no value.
        scale = result.scale * self._windows.width / np.maximum(self.count, 1)
        return Estimate(as_series(result.value, nan_to_null=True), lambda: as_series(scale))

    def centred(self, a: int) -> Remainder:
        """Return a series less its mean."""
        spread = self.sizes[a] / np.sqrt(self.total)
        current = np.where(self._is_present[:, -1], self.deviations[a][:, -1], np.nan)
        zeros = np.zeros(len(spread))
        return Remainder(
            deviations=self.deviations[a],
            size=self.sizes[a],
            cancelled=self.inner(self.deviations[a], self.deviations[a]),
            mean=Bounded(self.means[a], abs(self.means[a]) + spread),
            current=Bounded(current, abs(current) + spread),
            of_first=Bounded(zeros + (a == 1), zeros),
        )


def _at_least(sums: Array, least: float) -> Array:
    return np.where(sums > least, sums, np.nan)


def evaluate(
    statistic: Callable[[WeightedWindows], Bounded], windows: Windows, *series: Series, halflife: float | None
) -> Estimate:
    """Return a statistic of the series in each window, under half-life weights."""
    with np.errstate(all="ignore"):
        view = WeightedWindows(windows, series, halflife)
        return view.estimate(statistic(view))


def total(view: WeightedWindows) -> Bounded:
    return Bounded(view.sum(view.values[0]), view.size_of(view.values[0]) + view.size_of(view.offsets[0]))


def mean(view: WeightedWindows) -> Bounded:
    return Bounded(view.means[0], view.size_of(view.offsets[0]) / view.total)


def variance(view: WeightedWindows, ddof: int) -> Bounded:
    return view.covariance(0, 0, ddof)


def deviation(view: WeightedWindows, ddof: int) -> Bounded:
    value, scale = variance(view, ddof)
    return Bounded(np.sqrt(value), scale / np.sqrt(value))


def covariance(view: WeightedWindows) -> Bounded:
    return view.covariance(0, 1, 1)


def correlation(view: WeightedWindows) -> Bounded:
    value = view.inner(*view.deviations) / (np.sqrt(view.variation(0)) * np.sqrt(view.variation(1)))
    value = np.where(view.count == 2, np.sign(value), value.clip(-1, 1))
    return Bounded(value, view.condition(0) + view.condition(1))


def beta(view: WeightedWindows) -> Bounded:
    value = view.inner(*view.deviations) / view.variation(1)
    return Bounded(value, view.sizes[0] * view.sizes[1] / view.variation(1) + abs(value) * view.condition(1))


class Regression:
    """The least-squares fit of the first series on the others, with an intercept."""

    def __init__(self, view: WeightedWindows) -> None:
        self._view = view
        # Each regressor's remainder, with 1 over its sum of squares. The inverse is 0 where the regressor is dropped.
        self._regressors: list[tuple[Remainder, Array]] = []
        # Where a sum of squares is so near a limit that rounding decides which side it is on.
        self._is_borderline = np.zeros(len(view.count), bool)
        for a in range(1, len(view.values)):
            left, squares = self._remainder(a)
            variation = view.inner(view.deviations[a], view.deviations[a])
            level = view.inner(view.values[a], view.values[a])
            least = COLLINEAR_SHARE**2 * variation + (COLLINEAR_DIGITS * view.epsilon) ** 2 * level + LEAST_VARIATION
            self._is_borderline |= abs(squares - least) < np.minimum(least, COLLINEAR_NOISE * left.cancelled) / 2
            self._regressors.append((left, np.where(squares <= least, 0, 1 / squares)))
        self._y, self._squares = self._remainder(0)

    def _remainder(self, a: int) -> tuple[Remainder, Array]:
        """Return what the regressors so far leave of a series, and its sum of squares."""
        view = self._view
        left = view.centred(a)
        for other, inverse in self._regressors:
            exact_slope = view.inner(left.deviations, other.deviations) * inverse
            size = left.size + abs(exact_slope) * other.size
            slope = Bounded(exact_slope, size * other.size * inverse)
            left = Remainder(
                deviations=left.deviations - slope.value[:, None] * other.deviations,
                size=size,
                cancelled=left.cancelled + slope.value**2 * other.cancelled,
                mean=left.mean.less(slope, other.mean),
                current=left.current.less(slope, other.current),
                of_first=left.of_first.less(slope, other.of_first),
            )
        squares = view.inner(left.deviations, left.deviations)
        noise = COLLINEAR_NOISE * left.cancelled
        self._is_borderline |= abs(squares - noise) < noise / 2
        return left, np.where(squares <= noise, 0, squares)

    def _result(self, value: Array, scale: Array) -> Bounded:
        return Bounded(value, np.where(self._is_borderline, np.inf, scale))

    def first_slope(self) -> Bounded:
        _, inverse = self._regressors[0]
        return self._result(np.where(inverse > 0, -self._y.of_first.value, np.nan), self._y.of_first.scale)

    def intercept(self) -> Bounded:
        return self._result(*self._y.mean)

    def residual(self) -> Bounded:
        return self._result(*self._y.current)

    def residual_deviation(self) -> Bounded:
        view = self._view
        kept = sum(inverse != 0 for _, inverse in self._regressors)
        factor = view.count / (view.count - kept - 1) / view.total
        value = np.sqrt(self._squares * factor)
        return self._result(value, np.where(value > 0, self._y.size**2 * factor / value, 0))

    def rsquare(self) -> Bounded:
        variation = self._view.variation(0)
        return self._result((1 - self._squares / variation).clip(0, 1), 2 * self._y.size**2 / variation)
