"""The protocol of an evaluator, which computes any nodes over one whole market."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Selection
from kunbatch.ir.nodes import Node

# Returns an input column's value for each bar, with NaN for null.
ReadInput = Callable[[Node], NDArray[np.floating]]


class MarketEvaluator(Protocol):
    """Computes nodes over a market that it keeps, on kernels or in polars."""

    @property
    def kernels_compiled(self) -> int:
        """The number of kernels that had to be compiled so far, because they were not in the cache."""

    def compile(self, nodes: Iterable[Node]) -> None:
        """Get ready to compute these nodes. Without this, kernels are built one by one as they are needed."""

    def keep_input(self, node: Node) -> None:
        """Read an input now, and keep it for good."""

    def cache(self, node: Node) -> None:
        """Compute a node and keep it while there is room, for the pointwise operators and cross-sections on it."""

    def retain(self, node: Node) -> None:
        """Compute a node ahead of the formula that it is part of, if that saves memory, and keep it until `release`."""

    def release(self, node: Node) -> None:
        """Undo one `retain`."""

    def values(self, node: Node, selection: Selection) -> NDArray[np.floating]:
        """Return a node's value for each selected bar, on the host. A missing value is NaN."""

    def recover(self) -> None:
        """Drop whatever an error or an interruption has left half done."""
