"""Estimates the correlation between factors: the mean correlation of their ranks, over evenly spaced times."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import MIN_CORRELATED
from kunbatch.report.cross_sections import CrossSectionLayout
from kunbatch.report.ranks import Numbers, SortedColumn

# The work grows with the square of the number of factors, and a larger heat map would be unreadable.
_MAX_FACTORS = 500
_MAX_TIMES = 100
# A variance below this share of the sum of squares is only float32 rounding error, and means that the ranks are in fact
# all equal.
_MIN_RELATIVE_VARIANCE = 1e-5


class FactorCorrelation:
    """Accumulates the rank correlation of each pair of factors.

    For each batch, call `begin_batch`, then `add_factor` for each factor, and then `end_batch`.
    """

    def __init__(self, factors: int, times: int) -> None:
        # The number of factors in the matrix. Any later factors are left out.
        self.factors = min(factors, _MAX_FACTORS)
        # The step between sampled times. With a stride of 5, every fifth time is sampled.
        self.stride = math.ceil(times / _MAX_TIMES)
        self._totals = np.zeros((self.factors, self.factors))
        self._counts = np.zeros((self.factors, self.factors))
        self._times_seen = 0
        # For each sampled cross-section of the current batch: the position of its first member, and its ranks as
        # [factor, member].
        self._samples: dict[int, tuple[int, NDArray[np.float32]]] = {}

    def begin_batch(self, layout: CrossSectionLayout) -> None:
        """Choose the cross-sections of this batch to sample, and allocate their ranks."""
        sampled = range(-self._times_seen % self.stride, len(layout.times), self.stride)
        self._times_seen += len(layout.times)
        self._samples = {}
        for cross_section in sampled:
            start, stop = layout.bounds[cross_section : cross_section + 2]
            self._samples[cross_section] = start, np.full((self.factors, stop - start), np.nan, np.float32)

    def add_factor(self, number: int, factor: SortedColumn) -> None:
        """Record one factor's centred ranks in the sampled cross-sections. Any thread may call this."""
        if number >= self.factors:
            return
        for cross_section, (first_member, ranks) in self._samples.items():
            start, stop = factor.bounds[cross_section : cross_section + 2]
            members = factor.positions[start:stop] - first_member
            ranks[number, members] = factor.doubled_indices[start:stop] - (start + stop - 1)

    def end_batch(self) -> None:
        """Add the sampled correlations to the totals. Each pair of factors uses the symbols that have both values."""
        for _, ranks in self._samples.values():
            present = (~np.isnan(ranks)).astype(np.float32)
            np.nan_to_num(ranks, copy=False)
            counts = present @ present.T
            totals = ranks @ present.T
            squares = (ranks * ranks) @ present.T
            with np.errstate(all="ignore"):
                variances = squares - totals * totals / counts
                deviations = np.sqrt(np.where(variances > _MIN_RELATIVE_VARIANCE * squares, variances, np.nan))
                correlations = (ranks @ ranks.T - totals * totals.T / counts) / deviations / deviations.T
            is_defined = np.isfinite(correlations) & (counts >= MIN_CORRELATED)
            self._totals += np.where(is_defined, correlations.clip(-1, 1), 0)
            self._counts += is_defined
        self._samples = {}

    @property
    def times(self) -> int:
        """The number of times sampled so far."""
        return math.ceil(self._times_seen / self.stride)

    def matrix(self) -> Numbers:
        """Return the mean correlations as [factor, factor], with NaN for a pair that never had a correlation."""
        return np.asarray(self._totals / np.where(self._counts, self._counts, np.nan))


def clustered_order(matrix: Numbers) -> list[int]:
    """Return an order of the factors in which correlated families appear as blocks in the heat map.

    Each step picks the remaining factor with the highest absolute correlation to the last few factors picked.
    """
    similarity = np.nan_to_num(np.abs(matrix))
    order: list[int] = []
    # Start with the factor that is most correlated overall. The tiny weight keeps this from affecting later steps.
    priority = similarity.sum(axis=1) * 1e-6
    while len(order) < len(matrix):
        priority[order] = -np.inf
        order.append(int(priority.argmax()))
        priority = priority / 2 + similarity[order[-1]]
    return order
