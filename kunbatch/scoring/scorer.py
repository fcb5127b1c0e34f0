"""The Scorer protocol, and the size of the batches that a scorer works in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import Figure
from kunbatch.ir.nodes import Node

# The indices of two factors, and the correlation of their ranks in each cross-section.
PairCorrelations = tuple[int, int, NDArray[np.float64]]

# A batch of this many factors keeps a GPU at work while the next batch is parsed, and its launches fit in the queue.
_BATCH_FACTORS = 128
# A market with very many times has smaller batches, so that their figures stay within this size.
_BATCH_BYTES = 16 << 20


def figure_bytes(times: int) -> int:
    """Return the size of the figures of one factor against one label."""
    return len(Figure) * times * np.dtype(np.float64).itemsize


def batch_capacity(times: int, labels: int) -> int:
    """Return how many pairs of a factor and a label one batch holds. One factor with all the labels always fits."""
    return max(1, labels, min(_BATCH_FACTORS, _BATCH_BYTES // figure_bytes(max(1, times))))


class Scorer(Protocol):
    """Computes the figures of factors in each cross-section of one selection of bars, which are the members."""

    # The number of pairs of a factor and a label that a batch holds.
    capacity: int

    def compile(self, nodes: Sequence[Node]) -> None:
        """Get ready to score formulas that consist of these nodes."""

    def keep_labels(self, labels: Sequence[Node]) -> None:
        """Compute the labels that are not kept yet. Call this before `add`."""

    def add(self, factor: Node, labels: Sequence[Node]) -> None:
        """Start scoring a factor against each of the labels. If this fails, nothing is added to the batch."""

    def collect(self) -> NDArray[np.float64]:
        """End the batch, and return its figures as [pair, Figure, cross-section], in the order they were added.

        The array is valid until the next batch ends.
        """

    def correlate_values(self, x: Node, y: Node) -> NDArray[np.float64]:
        """Return the IC of two series in each cross-section, or NaN where it is undefined. Call it between batches."""

    def correlations(self, left: Sequence[Node], right: Sequence[Node]) -> Iterator[PairCorrelations]:
        """Yield the indices of pairs of factors, each with the correlation of their ranks in each cross-section.

        The pairs come in any order. If `left` is `right`, only the pairs whose first index is the lower one come. Each
        factor is ranked among all the members that have it.
        """
