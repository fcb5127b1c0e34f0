"""The series of one block of rows, and pointwise operators on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.ir.nodes import Kind, Node, Op, topological

Floats = NDArray[np.floating]
# An engine's own result of a pointwise operator on these values.
Calculate = Callable[[Op, Sequence[Floats]], Floats]

FLOAT64_EPSILON = 2.0**-52


class Result(NamedTuple):
    value: Floats
    # How far the rounding of its sums may move an engine's result. Only worked out when asked for.
    summing: Floats | float = 0.0


def summing_error(count: Floats | int, scale: pl.Series, epsilon: float) -> Floats:
    """A bound for sums of so many terms, whose size in the result's units is `scale`."""
    return np.asarray(2 * (count + 4) * epsilon * np.nan_to_num(scale.to_numpy()))


def as_series(values: Floats) -> pl.Series:
    return pl.Series(values.astype(np.float64, copy=False), nan_to_null=True)


def rounded(values: pl.Series, precision: str) -> pl.Series:
    with np.errstate(over="ignore"):
        numbers = values.cast(pl.Float64).to_numpy().astype(precision)
    numbers[np.isinf(numbers)] = np.nan
    return as_series(numbers)


def apply(node: Node, args: Sequence[pl.Series], precision: str) -> pl.Series:
    assert node.op.reference is not None
    return rounded(node.op.reference(*args), precision)


def constant(node: Node, cells: int, precision: str) -> pl.Series:
    # A full column: polars turns a division by a scalar into a multiplication.
    return rounded(pl.Series(np.full(cells, node.attributes["value"])), precision)


def evaluate_constant(root: Node) -> float | None:
    values: dict[Node, pl.Series] = {}
    for node in topological([root]):
        args = [values[arg] for arg in node.args]
        values[node] = apply(node, args, "float64") if args else constant(node, 1, "float64")
    result: float | None = values[root].item()
    return result


class Block:
    def __init__(self, chunk: Chunk, precision: str, calculate: Calculate | None) -> None:
        self.chunk, self.precision, self.history = chunk, precision, chunk.history()
        self.cells, self.epsilon = len(self.history), float(np.finfo(precision).eps)
        self.series: dict[Node, Floats] = {}
        # Those that windows walk, by each symbol's rows. Each ends at the block's last cell, and starts with a NaN that
        # stands for all the rows before those that it holds.
        self.walked: dict[Node, Floats] = {}
        self._packed = np.nan_to_num(chunk.unpack(np.arange(float(self.cells)))).astype(np.int64)
        self._calculate = calculate

    def last_digit(self, value: Floats) -> Floats:
        return np.maximum(np.abs(value) * self.epsilon, float(np.finfo(self.precision).smallest_subnormal))

    def current(self, node: Node) -> pl.Series:
        return (
            constant(node, self.cells, self.precision) if node.kind is Kind.CONSTANT else as_series(self.series[node])
        )

    def earlier(self, node: Node, cells: NDArray[np.integer], ages: NDArray[np.integer]) -> pl.Series:
        """The series on each of these cells' rows that many back, cell by cell."""
        if node.kind is Kind.CONSTANT:
            values = np.where(ages < self.history[cells, None], node.attributes["value"], np.nan)
            return rounded(pl.Series(values.ravel()), self.precision)
        series = self.walked[node]
        index = (len(series) - self.cells + self._packed[cells])[:, None] - ages * self.chunk.symbols
        return as_series(series.take(index.ravel(), mode="clip"))

    def shifted(self, node: Node) -> Floats:
        (x,) = node.args
        if not node.op.leads:
            return self.earlier(x, np.arange(self.cells), np.array([node.look_back])).to_numpy()
        return self.current(x).shift(-node.look_ahead * self.chunk.symbols).to_numpy()

    def free_term(self, term: Node, args: Sequence[pl.Series]) -> pl.Series:
        """An engine's log() or exp() of a variable is an input to its operator's step that its run does not report.

        So ask for it, and take it where it is within its own tolerance. Elsewhere the step will differ.
        """
        exact = apply(term, args, self.precision)
        if not (term.op.ulps and self._calculate):
            return exact
        ours, theirs = exact.to_numpy(), self._calculate(term.op, [arg.to_numpy() for arg in args])
        return as_series(np.where(np.abs(theirs - ours) <= term.op.ulps * self.last_digit(ours), theirs, ours))
