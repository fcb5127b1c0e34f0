"""The reference's view of many windows at once.

polars' rolling functions keep running sums, which leave a residue: zeros do not sum to 0, and a flat price is off its
own mean. So every window is laid out in full, and reduced on its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from polars import Series
    from polars.series.array import ArrayNameSpace


@dataclass(frozen=True)
class Windows:
    """Windows of `width` rows, end to end, each with its oldest row first.

    A series here has one value per row, null where absent; a reduction has one value per window.
    """

    width: int
    # Per row: its window's number, and how many rows back it is.
    owner: Series
    age: Series
    # Per window: the values present, and the rows since the symbol's first bar.
    count: Series
    history: Series

    def _split(self, x: Series) -> ArrayNameSpace:
        return x.reshape((len(self.count), self.width)).arr

    def sum(self, x: Series) -> Series:
        return self._split(x.fill_null(0)).sum()

    def min(self, x: Series) -> Series:
        return self._split(x).min()

    def max(self, x: Series) -> Series:
        return self._split(x).max()

    def current(self, x: Series) -> Series:
        return x.gather_every(self.width, self.width - 1)

    def newest(self, x: Series) -> Series:
        # A window with no value borrows its neighbour's here, and is then blanked for its count.
        return self.current(x.fill_null(strategy="forward"))

    def ordered(self, x: Series, *positions: Series) -> list[Series]:
        """The values at these positions of each window, once sorted."""
        # polars sorts each window as a series of its own, which takes many times as long. NaN sorts last.
        rows = np.sort(x.to_numpy().reshape(-1, self.width))
        every = np.arange(len(rows))
        return [type(x)(rows[every, position.cast(int).to_numpy()], nan_to_null=True) for position in positions]

    def along(self, x: Series, function: str) -> Series:
        """A cumulative function of polars, started afresh in each window."""
        import polars as pl

        frame = pl.DataFrame({"x": x, "owner": self.owner})
        return frame.select(getattr(pl.col("x"), function)().over("owner")).to_series()

    def each(self, reduced: Series) -> Series:
        """A window's figure on each of its rows."""
        return reduced.gather(self.owner)

    def ages(self, x: Series) -> Series:
        return self.age.set(x.is_null(), None)

    def centre(self, x: Series) -> Centred:
        return Centred(self, x)


@dataclass(frozen=True)
class Centred:
    """A series about its windows' means, found from the newest value so that a flat window is exactly flat."""

    windows: Windows
    x: Series

    @cached_property
    def newest(self) -> Series:
        return self.windows.newest(self.x)

    @cached_property
    def offsets(self) -> Series:
        return self.x - self.windows.each(self.newest)

    @cached_property
    def deviations(self) -> Series:
        return self.offsets - self.windows.each(self.windows.sum(self.offsets) / self.windows.count)

    @cached_property
    def squares(self) -> Series:
        # Far outside the promised range they overflow, and a quotient by them must not pass for 0.
        total = self.products(self)
        return total.set(total.is_infinite(), None)

    @cached_property
    def offset_squares(self) -> Series:
        return self.windows.sum(self.offsets * self.offsets)

    @property
    def condition(self) -> Series:
        """How much larger the squares about the newest value are than those about the mean: from 1 to the count."""
        return (self.offset_squares / self.squares).fill_nan(1)

    def products(self, other: Centred) -> Series:
        return self.windows.sum(self.deviations * other.deviations)

    def standard_moment(self, terms: Series, order: int) -> Series:
        """The mean of a power of the terms, in units of the deviation with ddof 0."""
        standard = terms / self.windows.each((self.squares / self.windows.count).sqrt())
        return self.windows.sum(standard**order) / self.windows.count

    def weighted_mean(self, weights: Series) -> Series:
        shift, total = self.windows.sum(self.offsets * weights), self.windows.sum(weights)
        # One division at the end, so that equal counts of 0 and 1 give equal means.
        return self.newest.zip_with(shift == 0, (self.newest * total + shift) / total)
