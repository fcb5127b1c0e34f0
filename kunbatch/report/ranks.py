"""Sorts a column within each cross-section, and derives ranks and quantiles from that one sort.

All cross-sections of a batch lie end to end in one array. An array named `bounds` holds the index at which each
cross-section starts, followed by the total length.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Numbers = NDArray[np.float64]

_ALL_BUT_SIGN = np.iinfo(np.int64).max


def segment_sums(values: NDArray[np.floating] | NDArray[np.bool_], bounds: Indices) -> Numbers:
    """Return the sum of the values between each two consecutive bounds. The last bound must be `len(values)`."""
    totals = np.zeros(len(bounds) - 1)
    is_filled = bounds[1:] > bounds[:-1]
    totals[is_filled] = np.add.reduceat(values, bounds[:-1][is_filled], dtype=np.float64)
    return totals


@dataclass(frozen=True)
class SortedColumn:
    """The finite values of a column, in ascending order within each cross-section."""

    # Each value's position in the unsorted column.
    positions: Indices
    values: Numbers
    # The index at which each cross-section starts, followed by the number of values.
    bounds: Indices
    # For each value, twice the average index of the values that tie with it, itself included. This equals the first
    # index plus the last index of the run of ties. This array never decreases, so it can be searched.
    doubled_indices: Numbers

    def subset(self, indices: Indices) -> SortedColumn:
        """Return only the values at the given ascending indices, ranked among themselves. No new sort is needed."""
        return _with_ties(self.positions.take(indices), self.values.take(indices), indices.searchsorted(self.bounds))

    def centred_ranks(self) -> Numbers:
        """Return twice the difference between each value's rank and the mean rank of its cross-section.

        Tied values share their average rank.
        """
        return self.doubled_indices - (self.bounds[:-1] + self.bounds[1:] - 1.0).repeat(np.diff(self.bounds))

    def extremes(self) -> tuple[Numbers, Numbers]:
        """Return the minimum and the maximum of each cross-section. Both are arbitrary for an empty cross-section."""
        if not len(self.values):
            return np.zeros(len(self.bounds) - 1), np.zeros(len(self.bounds) - 1)
        return self.values.take(self.bounds[:-1], mode="clip"), self.values.take(self.bounds[1:] - 1, mode="clip")

    def quantile_edges(self, quantiles: int) -> Indices:
        """Return the indices that divide each cross-section into quantiles, as the operator `bucket` does.

        The result has a row for each cross-section. The row holds the index at which the cross-section starts, followed
        by the index at which each quantile ends.
        """
        doubled_ranks = 2 * np.diff(self.bounds)[:, None] * np.arange(quantiles + 1) // quantiles
        return np.asarray(self.doubled_indices.searchsorted(2.0 * self.bounds[:-1, None] - 2 + doubled_ranks, "right"))


def _with_ties(positions: Indices, values: Numbers, bounds: Indices) -> SortedColumn:
    """Find the runs of ties among sorted values, and return the values as a SortedColumn."""
    starts_run = np.empty(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=starts_run[1:-1])
    starts_run[bounds] = True
    doubled_indices = np.arange(0.0, 2 * len(values), 2)
    # Most columns have few ties, so only the tied values are visited a second time.
    tied = np.flatnonzero(~(starts_run[:-1] & starts_run[1:]))
    if len(tied):
        starts = np.flatnonzero(starts_run.take(tied))
        lengths = np.diff(starts, append=len(tied))
        doubled_indices[tied] = (2.0 * tied.take(starts) + lengths - 1).repeat(lengths)
    return SortedColumn(positions, values, bounds, doubled_indices)


def sort_cross_sections(column: NDArray[np.floating], bounds: Indices) -> SortedColumn:
    """Sort the finite values of a column within each cross-section.

    NumPy's `sort` of integers is much faster than its `argsort`. So each value becomes an integer key that sorts in the
    same order, and the value's position replaces the lowest bits of that key.
    """
    positions = np.flatnonzero(np.isfinite(column))
    bounds = positions.searchsorted(bounds)
    position_mask = (1 << len(column).bit_length()) - 1
    keys = (column.take(positions) if len(positions) < len(column) else column).astype(np.float64).view(np.int64)
    # The bits of negative floats sort in reverse, unless they are flipped.
    keys ^= (keys >> 63) & _ALL_BUT_SIGN
    keys &= ~position_mask
    keys |= positions
    for start, stop in pairwise(bounds.tolist()):
        keys[start:stop].sort()
    keys &= position_mask
    values = column.take(keys).astype(np.float64, copy=False)
    if column.dtype == np.float64:
        # Unlike a float32, a float64 has significant digits in the low bits that the positions replaced, so close
        # values may be out of order.
        out_of_order = np.setdiff1d(np.flatnonzero(values[1:] < values[:-1]) + 1, bounds)
        for cross_section in np.unique(bounds.searchsorted(out_of_order) - 1):
            span = slice(bounds[cross_section], bounds[cross_section + 1])
            order = values[span].argsort(kind="stable")
            keys[span] = keys[span].take(order)
            values[span] = values[span].take(order)
    return _with_ties(keys, values, bounds)
