"""Estimates the correlation between factors: the mean correlation of their ranks, over evenly spaced times.

It is the figure of `Market.correlate`. With all the pairs of hundreds of factors, matrix products find it much sooner
than the scorer's kernel would on a CPU.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import MIN_CORRELATED
from kunbatch.reporting.cross_sections import ViewKeys
from kunbatch.scoring.stream_scorer import FIRST_STEP, Numbers

# The work grows with the square of the number of factors, and a larger heat map would be unreadable.
MAX_FACTORS = 500
_MAX_TIMES = 100
_TIMES_AT_ONCE = 3
# The ranks are multiplied in blocks of this many members, which stay in the processor's cache.
_BLOCK_MEMBERS = 1024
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

    def bytes_in_flight(self, members: int, item_bytes: int) -> int:
        """Return the memory for the times that are being added: their ranks, a mask, and a few square matrices."""
        factors = len(self.factors)
        return (_TIMES_AT_ONCE + 1) * factors * ((item_bytes + 1) * members + 64 * factors)

    @contextmanager
    def adding(self, threads: int) -> Iterator[Callable[[NDArray[np.floating]], None]]:
        """Yield a function that adds one time, given `rank` as [factor, member]. Any further factors are ignored.

        Other threads do the work. The totals take the times in order, and are complete at the end of the block.
        """
        pending: deque[Future[Numbers]] = deque()

        def wait_until(most: int) -> None:
            while len(pending) > most:
                correlations = pending.popleft().result()
                self._totals += np.nan_to_num(correlations)
                self._counts += ~np.isnan(correlations)
                self.times += 1

        def add(ranks: NDArray[np.floating]) -> None:
            pending.append(pool.submit(_correlations_at, ranks[: len(self.factors)]))
            wait_until(_TIMES_AT_ONCE)

        with ThreadPoolExecutor(min(threads, _TIMES_AT_ONCE)) as pool:
            yield add
            wait_until(0)

    def matrix(self) -> Numbers:
        """Return the mean correlations as [factor, factor], with NaN for a pair that never had a correlation."""
        return np.asarray(self._totals / np.where(self._counts, self._counts, np.nan))


def _correlations_at(ranks: NDArray[np.floating]) -> Numbers:
    """Return each pair's correlation over the members that have both, given `rank` at one time as [factor, member]."""
    is_missing = np.isnan(ranks)
    ranked = ranks.shape[1] - np.count_nonzero(is_missing, axis=1, keepdims=True)
    # Most factors are missing for the same members as some others, so each such pattern is multiplied only once.
    packed = np.packbits(is_missing, axis=1)
    _, examples, pattern_of = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )

    products = np.zeros((len(ranks), len(ranks)))
    counts = np.zeros((len(examples), len(examples)))
    totals, squares = np.zeros((2, len(ranks), len(examples)))
    for first in range(0, ranks.shape[1], _BLOCK_MEMBERS):
        block = slice(first, first + _BLOCK_MEMBERS)
        # Twice a rank's distance from the mean is a whole number, so no sum depends on the order in which BLAS adds.
        distances = ranks[:, block] * (2.0 * ranked)
        np.rint(distances, out=distances)
        distances -= ranked + 1.0
        np.copyto(distances, 0, where=is_missing[:, block])
        masks = 1.0 - is_missing[examples, block]
        products += distances @ distances.T
        counts += masks @ masks.T
        totals += distances @ masks.T
        squares += np.square(distances, out=distances) @ masks.T
    counts = counts[np.ix_(pattern_of, pattern_of)]
    totals, squares = totals[:, pattern_of], squares[:, pattern_of]

    # Each of these is the number of pairs times a sum about the means.
    variances = counts * squares - totals * totals
    covariances = counts * products - totals * totals.T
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
