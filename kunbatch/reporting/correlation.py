"""Estimates the correlation between factors: the mean correlation of their ranks, over evenly spaced times.

It is the figure of `Market.correlate`. With all the pairs of hundreds of factors, matrix products find it much sooner
than the scorer's kernel would on a CPU.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import MIN_CORRELATED
from kunbatch.reporting.cross_sections import ViewKeys
from kunbatch.scoring.stream_scorer import FIRST_STEP, Numbers

# The work grows with the square of the number of factors, and a larger heat map would be unreadable.
MAX_FACTORS = 500
_MAX_TIMES = 100
# The bytes of the temporary arrays for each factor and member of one time.
RANK_BYTES = 32
# With up to 200,000 members every sum is exact. With more, a variance below this share of its terms is rounding error.
_MIN_RELATIVE_VARIANCE = 1e-14


class FactorCorrelation:
    """Accumulates the correlation of each pair of factors, from their ranks at some of the times."""

    def __init__(self, factors: Sequence[str], times: int) -> None:
        # The factors in the matrix. Any later factors are left out.
        self.factors = factors[:MAX_FACTORS]
        # The number of times that have been added.
        self.times = 0
        self._stride = math.ceil(times / _MAX_TIMES)
        self._totals = np.zeros((len(self.factors), len(self.factors)))
        self._counts = np.zeros_like(self._totals)

    def sampled(self, keys: ViewKeys) -> list[int]:
        """Return the cross-sections to add, among these of the whole universe."""
        return np.flatnonzero((keys.members > 0) & ((keys.steps - FIRST_STEP) % self._stride == 0)).tolist()

    def add(self, times: Sequence[NDArray[np.floating]]) -> None:
        """Add some times, given the results of `rank` as [factor, member]. Any further factors are ignored."""
        for ranks in times:
            correlations = _correlations(ranks[: len(self.factors)])
            self._totals += np.nan_to_num(correlations)
            self._counts += ~np.isnan(correlations)
            self.times += 1

    def matrix(self) -> Numbers:
        """Return the mean correlations as [factor, factor], with NaN for a pair that never had a correlation."""
        return np.asarray(self._totals / np.where(self._counts, self._counts, np.nan))


def _correlations(ranks: NDArray[np.floating]) -> Numbers:
    """Return the correlation of each pair of factors at one time, over the members that have both."""
    is_present = ~np.isnan(ranks)
    ranked = is_present.sum(axis=1, keepdims=True)
    # Twice each rank's distance from the mean is a whole number, so no sum depends on the order in which BLAS adds.
    distances = np.rint(ranks * (2.0 * ranked)) - (ranked + 1)
    distances[~is_present] = 0

    # Most factors are missing for the same members as some others, so each such pattern is multiplied only once.
    patterns = [pattern.tobytes() for pattern in np.packbits(is_present, axis=1)]
    examples = dict(zip(patterns, range(len(patterns)), strict=True))
    numbers = {pattern: number for number, pattern in enumerate(examples)}
    pattern_of = [numbers[pattern] for pattern in patterns]
    masks = is_present[list(examples.values())].astype(np.float64)
    counts = (masks @ masks.T)[np.ix_(pattern_of, pattern_of)]
    totals = (distances @ masks.T)[:, pattern_of]
    squares = (np.square(distances) @ masks.T)[:, pattern_of]

    # Each of these is the number of pairs times a sum about the means.
    variances = counts * squares - totals * totals
    covariances = counts * (distances @ distances.T) - totals * totals.T
    variances[(variances <= _MIN_RELATIVE_VARIANCE * counts * squares) | (counts < MIN_CORRELATED)] = np.nan
    return np.asarray(np.clip(covariances / np.sqrt(variances * variances.T), -1, 1))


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
