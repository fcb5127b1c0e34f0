"""How alike the factors are: the mean correlation of their ranks, at evenly spaced times."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from kunbatch.report.cross_sections import CrossSectionLayout
from kunbatch.report.metrics import MIN_SYMBOLS
from kunbatch.report.ranks import Numbers, SortedColumn

# The work grows with their square, and a larger map cannot be read.
MOST_FACTORS = 500
_MOST_TIMES = 100
# A variance below this share of the squares is float32's rounding, of ranks that are all alike.
_FLAT = 1e-5


class FactorCorrelation:
    def __init__(self, factors: int, times: int) -> None:
        self.factors, self.every = min(factors, MOST_FACTORS), math.ceil(times / _MOST_TIMES)
        self._totals, self._counts = np.zeros((2, self.factors, self.factors))
        self._seen = 0
        # By section of the slab in hand: its first member's place, and the ranks as [factor, member].
        self._ranks: dict[int, tuple[int, NDArray[np.float32]]] = {}

    def begin(self, sections: CrossSectionLayout) -> None:
        bounds, chosen = sections.bounds, range(-self._seen % self.every, len(sections.times), self.every)
        self._seen += len(sections.times)
        self._ranks = {
            each: (bounds[each], np.full((self.factors, bounds[each + 1] - bounds[each]), np.nan, np.float32))
            for each in chosen
        }

    def take(self, number: int, factor: SortedColumn) -> None:
        """From any thread."""
        if number >= self.factors:
            return
        for section, (first, ranks) in self._ranks.items():
            start, stop = factor.bounds[section : section + 2]
            ranks[number, factor.places[start:stop] - first] = factor.middles[start:stop] - (start + stop - 1)

    def end(self) -> None:
        """Each pair over the members that have both."""
        for _, ranks in self._ranks.values():
            present = (~np.isnan(ranks)).astype(np.float32)
            np.nan_to_num(ranks, copy=False)
            counts, totals, squares = (each @ present.T for each in (present, ranks, ranks * ranks))
            with np.errstate(all="ignore"):
                variances = squares - totals * totals / counts
                deviations = np.sqrt(np.where(variances > _FLAT * squares, variances, np.nan))
                correlations = (ranks @ ranks.T - totals * totals.T / counts) / deviations / deviations.T
            is_defined = np.isfinite(correlations) & (counts >= MIN_SYMBOLS)
            self._totals += np.where(is_defined, correlations.clip(-1, 1), 0)
            self._counts += is_defined
        self._ranks = {}

    @property
    def times(self) -> int:
        return math.ceil(self._seen / self.every)

    def matrix(self) -> Numbers:
        return np.asarray(self._totals / np.where(self._counts, self._counts, np.nan))


def alike_together(matrix: Numbers) -> list[int]:
    """An order in which families show as blocks: each factor is the one most like the last few."""
    closeness, order = np.nan_to_num(np.abs(matrix)), list[int]()
    pull = closeness.sum(axis=1) * 1e-6
    while len(order) < len(matrix):
        pull[order] = -np.inf
        order.append(int(pull.argmax()))
        pull = pull / 2 + closeness[order[-1]]
    return order
