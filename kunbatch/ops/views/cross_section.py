"""The reference's view of many cross-sections at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kunbatch.ops.views.error_bound import only_where

if TYPE_CHECKING:
    from polars import Expr, Series

# A regressor is dropped if the ones before leave less of it than this share of its spread, or than so many last digits.
COLLINEAR_SHARE = 1e-6
COLLINEAR_DIGITS = 4


@dataclass(frozen=True)
class CrossSections:
    """The bars that have a group, by time and then symbol.

    A series here has one value per bar, null for those that are not members. So has a group's figure, but for all.
    """

    row: Series
    symbol: Series
    # A number for each group of each time, which rises with the groups' order.
    group: Series
    # The members of each bar's group, and how many it needs.
    count: Series
    needed: int
    epsilon: float

    def select(self, expression: Callable[..., Expr], *series: Series, over: Series | None = None) -> Series:
        import polars as pl

        frame = pl.DataFrame({str(index): each for index, each in enumerate(series)})
        frame = frame.with_columns(over=self.group if over is None else over)
        result = expression(*(pl.col(str(index)) for index in range(len(series))))
        return frame.select(result.over("over").cast(pl.Float64)).to_series()

    def sum(self, x: Series) -> Series:
        return self.select(lambda each: each.sum(), x)

    def min(self, x: Series) -> Series:
        return self.select(lambda each: each.min(), x)

    def max(self, x: Series) -> Series:
        return self.select(lambda each: each.max(), x)

    def range(self, x: Series) -> Series:
        return self.max(x) - self.min(x)

    def quantile(self, x: Series, q: float) -> Series:
        return self.select(lambda each: each.quantile(q, "linear"), x)

    def around_quantile(self, x: Series, q: float) -> Series:
        """The size of the two values that it lies between."""
        return self.select(lambda each: each.quantile(q, "lower").abs() + each.quantile(q, "higher").abs(), x)

    def centre(self, x: Series, weight: Series) -> tuple[Series, Series]:
        """A member's value and the mean's distance from it, which is exactly 0 in a flat group."""
        heaviest = self.min(only_where(x, weight == self.max(weight)))
        return heaviest, self.sum((x - heaviest) * weight) / self.sum(weight)

    def deviations(self, x: Series, weight: Series | None = None) -> Series:
        base, shift = self.centre(x, x.clip(1, 1) if weight is None else weight)
        return x - base - shift


def least_squares(
    centred: NDArray[Any], levels: NDArray[Any], slack: NDArray[Any], weights: NDArray[Any], epsilon: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """One time's residuals of the first column against the others, by LAPACK, and the size of their errors.

    `levels` are the columns before centring, and `slack` the size of the terms that centring summed.
    """
    roots = np.sqrt(weights)[:, None]
    weighted = centred * roots
    spreads, sizes, blurs = (np.linalg.norm(each * roots, axis=0) for each in (centred, levels, slack))
    kept: list[int] = []
    for column in range(1, centred.shape[1]):
        if len(kept) < len(centred):
            left = abs(np.linalg.qr(weighted[:, [*kept, column]]).R[-1, -1])
            if left > np.hypot(COLLINEAR_SHARE * spreads[column], COLLINEAR_DIGITS * epsilon * sizes[column]):
                kept.append(column)
    if not kept:
        return centred[:, 0], slack[:, 0]
    slopes, _, _, singular = np.linalg.lstsq(weighted[:, kept] / spreads[kept], weighted[:, 0], rcond=0)
    blur = (blurs[0] + spreads[0] * (blurs[kept] / spreads[kept]).sum()) / singular[-1] ** 2
    residuals = centred[:, 0] - (centred[:, kept] / spreads[kept]) @ slopes
    return residuals, slack[:, 0] + (slack[:, kept] / spreads[kept]).sum(axis=1) * blur


def matrix(columns: Sequence[Series]) -> NDArray[Any]:
    return np.column_stack([each.to_numpy() for each in columns])
