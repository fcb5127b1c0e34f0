"""The polars view that the references of cross-sections use. It holds the groups at many times at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.ops.views.error_bound import Estimate, only_where

if TYPE_CHECKING:
    from polars import Expr, Series

# A regressor is dropped as collinear if the earlier regressors explain almost all of it. That means its unexplained
# part is less than this share of its standard deviation, or less than this many units in the last place of its
# magnitude.
COLLINEAR_SHARE = 1e-6
COLLINEAR_DIGITS = 4


@dataclass(frozen=True)
class CrossSections:
    """The bars that belong to a group, sorted by time and then symbol, with statistics over their groups.

    Every series here has one value per bar. An operator's arguments are null for non-members. A statistic is repeated
    on every bar of its group, including the non-members.
    """

    # Each bar's row and symbol in the [time, symbol] grid.
    row: Series
    symbol: Series
    # A number that identifies each bar's time and group. The numbers increase in the order of the groups.
    group: Series
    # The number of members in each bar's group.
    count: Series
    # The number of members that a group requires.
    min_count: int
    # The machine epsilon of the config's precision.
    epsilon: float

    def select(self, expression: Callable[..., Expr], *series: Series, over: Series | None = None) -> Series:
        """Evaluate a polars expression of the series within each group, or within each value of `over`."""
        import polars as pl

        frame = pl.DataFrame({str(index): values for index, values in enumerate(series)})
        frame = frame.with_columns(over=self.group if over is None else over)
        result = expression(*(pl.col(str(index)) for index in range(len(series))))
        return frame.select(result.over("over").cast(pl.Float64)).to_series()

    def sum(self, x: Series) -> Series:
        return self.select(lambda values: values.sum(), x)

    def min(self, x: Series) -> Series:
        return self.select(lambda values: values.min(), x)

    def max(self, x: Series) -> Series:
        return self.select(lambda values: values.max(), x)

    def range(self, x: Series) -> Series:
        return self.max(x) - self.min(x)

    def quantile(self, x: Series, q: float) -> Series:
        return self.select(lambda values: values.quantile(q, "linear"), x)

    def around_quantile(self, x: Series, q: float) -> Series:
        """Return the sum of the absolute values of the two members that the quantile lies between."""
        return self.select(lambda values: values.quantile(q, "lower").abs() + values.quantile(q, "higher").abs(), x)

    def centre(self, x: Series, weight: Series) -> tuple[Series, Series]:
        """Return each group's weighted mean in two parts: a base value, and the mean's offset from it.

        The base is the value of the member with the largest weight. The offset is exactly 0 if all members are equal.
        """
        heaviest = self.min(only_where(x, weight == self.max(weight)))
        return heaviest, self.sum((x - heaviest) * weight) / self.sum(weight)

    def deviations(self, x: Series, weight: Series | None = None) -> Series:
        """Return x minus the mean of its group, weighted if `weight` is given."""
        if weight is None:
            # This is 1 for members and null for the others.
            weight = x.clip(1, 1)
        base, shift = self.centre(x, weight)
        return x - base - shift


class Fitted(NamedTuple):
    """The results of the regressions at many times, with a value for each bar."""

    residuals: Estimate
    first_slope: Estimate


def regress(groups: CrossSections, columns: Sequence[Series], weight: Series) -> Fitted:
    """Regress the first series on the others at each time, with an intercept for each group."""
    deviations = [groups.deviations(column, weight) for column in columns]

    def term_size(deviation: Series) -> Series:
        # The sums are centred on the member with the largest weight. That member's distance from the mean is at most
        # `count` times the mean absolute deviation.
        return deviation.abs() + groups.sum(deviation.abs() * weight) / groups.sum(weight) * groups.count

    term_sizes = _matrix([term_size(deviation) for deviation in deviations])
    centred = _matrix(deviations)
    levels = _matrix(columns)
    weights = weight.to_numpy()

    rows = groups.row.to_numpy()
    fitted = np.flatnonzero(np.isfinite(centred).all(axis=1) & (groups.count >= groups.min_count).to_numpy())
    time_boundaries = np.flatnonzero(np.diff(rows[fitted])) + 1
    residuals = np.full((2, len(rows)), np.nan)
    slopes = np.full((2, rows.max() + 1), np.nan)
    with np.errstate(all="ignore"):
        for bars in filter(len, np.split(fitted, time_boundaries)):
            residuals[:, bars], slopes[:, rows[bars[0]]] = _least_squares(
                centred[bars], levels[bars], term_sizes[bars], weights[bars], groups.epsilon
            )

    def estimate(values: NDArray[Any], scales: NDArray[Any]) -> Estimate:
        return Estimate(type(weight)(values), lambda: type(weight)(scales))

    return Fitted(estimate(*residuals), estimate(*slopes[:, rows]))


def _least_squares(
    centred: NDArray[Any], levels: NDArray[Any], term_sizes: NDArray[Any], weights: NDArray[Any], epsilon: float
) -> tuple[tuple[NDArray[Any], NDArray[Any]], tuple[float, float]]:
    """Regress the first column on the others at one time.

    Return the residuals, and then the second column's slope, each with the scale of its rounding errors.

    The regression is solved by LAPACK. `levels` are the columns before centring, and `term_sizes` are the sizes of the
    terms that the centring summed.
    """
    root_weights = np.sqrt(weights)[:, None]
    weighted = centred * root_weights
    centred_norms = np.linalg.norm(weighted, axis=0)
    level_norms = np.linalg.norm(levels * root_weights, axis=0)
    term_norms = np.linalg.norm(term_sizes * root_weights, axis=0)

    kept: list[int] = []
    for column in range(1, centred.shape[1]):
        if len(kept) < len(centred):
            unexplained = abs(np.linalg.qr(weighted[:, [*kept, column]]).R[-1, -1])
            rounding = COLLINEAR_DIGITS * epsilon * level_norms[column]
            if unexplained > np.hypot(COLLINEAR_SHARE * centred_norms[column], rounding):
                kept.append(column)
    if not kept:
        return (centred[:, 0], term_sizes[:, 0]), (np.nan, 0)

    norms = centred_norms[kept]
    slopes, _, _, singular_values = np.linalg.lstsq(weighted[:, kept] / norms, weighted[:, 0], rcond=0)
    residuals = centred[:, 0] - (centred[:, kept] / norms) @ slopes
    slope_error = (term_norms[0] + centred_norms[0] * (term_norms[kept] / norms).sum()) / singular_values[-1] ** 2
    residual_error = term_sizes[:, 0] + (term_sizes[:, kept] / norms).sum(axis=1) * slope_error
    first_slope = slopes[0] / norms[0] if kept[0] == 1 else np.nan
    return (residuals, residual_error), (first_slope, slope_error / norms[0])


def _matrix(columns: Sequence[Series]) -> NDArray[Any]:
    """Return the series as the columns of a numpy array, with NaN for null."""
    return np.column_stack([column.to_numpy() for column in columns])
