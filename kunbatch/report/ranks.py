"""One column's present values, sorted within each section. Any part of them is then ranked without another sort."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]
Numbers = NDArray[np.float64]

_ALL_BUT_SIGN = np.iinfo(np.int64).max


def sums(values: NDArray[np.floating] | NDArray[np.bool_], bounds: Places) -> Numbers:
    """Of each run between two bounds, of which the last is the end."""
    totals, is_filled = np.zeros(len(bounds) - 1), bounds[1:] > bounds[:-1]
    totals[is_filled] = np.add.reduceat(values, bounds[:-1][is_filled], dtype=np.float64)
    return totals


@dataclass(frozen=True)
class SortedColumn:
    # Each value's place in the column; and where each section starts, and then the number of values.
    places: Places
    values: Numbers
    bounds: Places
    # For each value: the first and the last index of those that tie with it, added up. It never falls.
    middles: Numbers

    def among(self, indices: Places) -> SortedColumn:
        return _with_ties(self.places.take(indices), self.values.take(indices), indices.searchsorted(self.bounds))

    def ranks(self) -> Numbers:
        """Twice the average rank, less its section's mean."""
        return self.middles - (self.bounds[:-1] + self.bounds[1:] - 1.0).repeat(np.diff(self.bounds))

    def ends(self) -> tuple[Numbers, Numbers]:
        """Each section's least and greatest, which mean nothing for an empty one."""
        if not len(self.values):
            return np.zeros(len(self.bounds) - 1), np.zeros(len(self.bounds) - 1)
        return self.values.take(self.bounds[:-1], mode="clip"), self.values.take(self.bounds[1:] - 1, mode="clip")

    def quantile_edges(self, quantiles: int) -> Places:
        """[section, quantile]: where each ends, after a column of the sections' starts. They are those of `bucket`."""
        doubled_ranks = 2 * np.diff(self.bounds)[:, None] * np.arange(quantiles + 1) // quantiles
        return np.asarray(self.middles.searchsorted(2.0 * self.bounds[:-1, None] - 2 + doubled_ranks, "right"))


def _with_ties(places: Places, values: Numbers, bounds: Places) -> SortedColumn:
    is_new = np.empty(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:-1])
    is_new[bounds] = True
    middles = np.arange(0.0, 2 * len(values), 2)
    # Only the values in a run of ties are gone over again, and most columns have few.
    if len(tied := np.flatnonzero(~(is_new[:-1] & is_new[1:]))):
        starts = np.flatnonzero(is_new.take(tied))
        lengths = np.diff(starts, append=len(tied))
        middles[tied] = (2.0 * tied.take(starts) + lengths - 1).repeat(lengths)
    return SortedColumn(places, values, bounds, middles)


def sort_sections(column: NDArray[np.floating], bounds: Places) -> SortedColumn:
    """Each value's place goes into its lowest bits, as NumPy sorts integers much faster than it finds an order."""
    places = np.flatnonzero(np.isfinite(column))
    bounds, low_bits = places.searchsorted(bounds), (1 << len(column).bit_length()) - 1
    keys = (column.take(places) if len(places) < len(column) else column).astype(np.float64).view(np.int64)
    keys ^= (keys >> 63) & _ALL_BUT_SIGN
    keys &= ~low_bits
    keys |= places
    for start, stop in pairwise(bounds.tolist()):
        keys[start:stop].sort()
    keys &= low_bits
    values = column.take(keys).astype(np.float64, copy=False)
    if column.dtype == np.float64:
        # It has digits there, which float32 has not.
        falls = np.setdiff1d(np.flatnonzero(values[1:] < values[:-1]) + 1, bounds)
        for section in np.unique(bounds.searchsorted(falls) - 1):
            own = slice(bounds[section], bounds[section + 1])
            order = values[own].argsort(kind="stable")
            keys[own], values[own] = keys[own].take(order), values[own].take(order)
    return _with_ties(keys, values, bounds)
