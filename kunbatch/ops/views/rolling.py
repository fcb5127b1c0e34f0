"""The polars view that the references of window operators use. It holds many windows at once.

The rolling functions of polars update a sum as the window moves, which leaves rounding residue: a window of zeros does
not sum to 0, and a constant price differs from its own mean. So here every window is laid out in full and reduced
separately.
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
    """Windows of `width` rows, laid end to end, each with its oldest row first.

    A series here has one value per row, and is null where a value is missing. A reduction has one value per window.
    """

    width: int
    # For each row, the number of its window.
    owner: Series
    # For each row, its age in the window: 0 for the current row.
    age: Series
    # For each window, the number of present values.
    count: Series
    # For each window, the number of the symbol's rows so far, including the current row.
    history: Series
    # The machine epsilon of the config's precision.
    epsilon: float

    def _split(self, x: Series) -> ArrayNameSpace:
        return x.reshape((len(self.count), self.width)).arr

    def sum(self, x: Series) -> Series:
        return self._split(x.fill_null(0)).sum()

    def min(self, x: Series) -> Series:
        return self._split(x).min()

    def max(self, x: Series) -> Series:
        return self._split(x).max()

    def current(self, x: Series) -> Series:
        """Return the value on each window's current row, which may be null."""
        return x.gather_every(self.width, self.width - 1)

    def newest(self, x: Series) -> Series:
        """Return the newest present value in each window."""
        # An empty window picks up the previous window's value here. Its count of 0 makes its result missing later.
        return self.current(x.fill_null(strategy="forward"))

    def order_statistics(self, x: Series, *positions: Series) -> list[Series]:
        """Sort each window, and return the values at these positions, counted from 0."""
        # numpy is many times faster here than polars, which sorts each window as a separate series. NaN sorts last.
        rows = np.sort(x.to_numpy().reshape(-1, self.width))
        windows = np.arange(len(rows))
        return [type(x)(rows[windows, position.cast(int).to_numpy()], nan_to_null=True) for position in positions]

    def cumulative(self, x: Series, function: str) -> Series:
        """Apply the cumulative polars function with this name, restarting it in each window."""
        import polars as pl

        frame = pl.DataFrame({"x": x, "owner": self.owner})
        return frame.select(getattr(pl.col("x"), function)().over("owner")).to_series()

    def broadcast(self, reduced: Series) -> Series:
        """Repeat each window's value on all of its rows."""
        return reduced.gather(self.owner)

    def ages(self, x: Series) -> Series:
        """Return the age of each row on which x is present, and null on the other rows."""
        return self.age.set(x.is_null(), None)

    def centre(self, x: Series) -> Centred:
        return Centred(self, x)


@dataclass(frozen=True)
class Centred:
    """A series centred on the mean of each window, with the sums that moments are computed from.

    The mean is computed from each value's offset to the newest value, so the deviations of a constant window are
    exactly 0.
    """

    windows: Windows
    x: Series

    @cached_property
    def newest(self) -> Series:
        return self.windows.newest(self.x)

    @cached_property
    def offsets(self) -> Series:
        """Each value minus the newest present value in its window."""
        return self.x - self.windows.broadcast(self.newest)

    @cached_property
    def deviations(self) -> Series:
        """Each value minus the mean of its window."""
        return self.offsets - self.windows.broadcast(self.windows.sum(self.offsets) / self.windows.count)

    @cached_property
    def squares(self) -> Series:
        """Each window's sum of squared deviations."""
        # If the values are far outside the supported range, the squares overflow. Dividing by them must then produce a
        # missing value, and not 0.
        total = self.products(self)
        return total.set(total.is_infinite(), None)

    @cached_property
    def offset_squares(self) -> Series:
        """Each window's sum of squared offsets."""
        return self.windows.sum(self.offsets * self.offsets)

    @property
    def condition(self) -> Series:
        """The ratio of `offset_squares` to `squares`.

        Rounding errors grow with this ratio, which lies between 1 and the number of present values.
        """
        return (self.offset_squares / self.squares).fill_nan(1)

    def products(self, other: Centred) -> Series:
        """Return each window's sum of the products of the two series' deviations."""
        return self.windows.sum(self.deviations * other.deviations)

    def standard_moment(self, terms: Series, order: int) -> Series:
        """Return each window's mean of (terms / s) ** order, where s is the standard deviation with ddof 0."""
        standard = terms / self.windows.broadcast((self.squares / self.windows.count).sqrt())
        return self.windows.sum(standard**order) / self.windows.count

    def weighted_mean(self, weights: Series) -> Series:
        shift = self.windows.sum(self.offsets * weights)
        total = self.windows.sum(weights)
        # Divide only once, at the end, so that windows with the same numbers of 0s and 1s have identical means.
        return self.newest.zip_with(shift == 0, (self.newest * total + shift) / total)
