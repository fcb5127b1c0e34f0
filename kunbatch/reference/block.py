"""The reference's working set for one band, and the evaluation of constants, pointwise operators and shifts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.chunk import Band, Chunk
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind

Floats = NDArray[np.floating]
# A callback that returns an engine's result for a pointwise operator on the given values.
Calculate = Callable[[Op, Sequence[Floats]], Floats]

FLOAT64_EPSILON = 2.0**-52


class Result(NamedTuple):
    """An operator's values on a block's cells, with NaN where they are missing."""

    value: Floats
    # A bound on the error that rounding in sums may cause in an engine's result. It is computed only for validation.
    summing_error: Floats | float = 0.0


def summing_error(count: Floats | int, scale: pl.Series, epsilon: float) -> Floats:
    """Return a bound on the rounding error of a sum of `count` terms.

    `scale` is the size of the terms, in the units of the result.
    """
    return np.asarray(2 * (count + 4) * epsilon * np.nan_to_num(scale.to_numpy()))


def last_digit(value: Floats, precision: str) -> Floats:
    """Return the size of one unit in the last place of each value."""
    limits = np.finfo(precision)
    return np.maximum(np.abs(value) * float(limits.eps), float(limits.smallest_subnormal))


def as_series(values: Floats) -> pl.Series:
    """Return the values as a float64 polars series, with null for NaN."""
    return pl.Series(values.astype(np.float64, copy=False), nan_to_null=True)


def rounded(values: pl.Series, precision: str) -> pl.Series:
    """Round the values to the precision, and return them as float64. Infinities and NaN become null."""
    with np.errstate(over="ignore"):
        numbers = values.cast(pl.Float64).to_numpy().astype(precision)
    numbers[np.isinf(numbers)] = np.nan
    return as_series(numbers)


def apply(node: Node, args: Sequence[pl.Series], precision: str) -> pl.Series:
    """Evaluate a pointwise node on the values of its arguments, and round the result to the precision."""
    assert node.op.reference is not None
    return rounded(node.op.reference(*args), precision)


def constant(node: Node, cells: int, precision: str) -> pl.Series:
    """Return a constant node's value, rounded to the precision and repeated `cells` times."""
    # This must be a full column: polars turns division by a scalar into multiplication, which rounds differently.
    return rounded(pl.Series(np.full(cells, node.attributes["value"])), precision)


def evaluate_constant(root: Node) -> float | None:
    """Return the float64 value of a pointwise expression of constants, or None if it is missing."""
    values: dict[Node, pl.Series] = {}
    for node in topological([root]):
        args = [values[arg] for arg in node.args]
        values[node] = apply(node, args, "float64") if args else constant(node, 1, "float64")
    result: float | None = values[root].item()
    return result


class Block:
    """One band of a chunk, with the series that have been evaluated on it so far."""

    def __init__(self, chunk: Chunk, band: Band, precision: str, calculate: Calculate | None) -> None:
        self.chunk = chunk
        self.band = band
        self.precision = precision
        self.epsilon = float(np.finfo(precision).eps)
        # For each cell, the number of the symbol's rows so far. It is below 1 if the cell is not one of those rows.
        history = band.history + np.arange(1, band.rows + 1)[:, None]
        self.history = (history * band.has_bar if chunk.skips_gaps else history).ravel()
        self.cells = len(self.history)
        # The values of the nodes that a later node still reads.
        self.series: dict[Node, Floats] = {}
        # The series that windows and shifts read, flattened as [row, lane]. Each array has three parts: a
        # single NaN that stands for all rows older than the look-back buffer, then that buffer, and then the block's
        # own cells.
        self.walked: dict[Node, Floats] = {}
        self._calculate = calculate

    def current(self, node: Node) -> pl.Series:
        """Return a node's value on every cell of the block."""
        if node.kind is Kind.CONSTANT:
            return constant(node, self.cells, self.precision)
        return as_series(self.series[node])

    def calendar_input(self, node: Node) -> Floats:
        """Return a calendar input's value on every cell of the block."""
        assert node.op.reference is not None
        values = node.op.reference(self.chunk.calendar_of(self.band))
        return np.broadcast_to(values, (self.band.rows, self.band.lanes)).astype(np.float64).ravel()

    def earlier(self, node: Node, cells: NDArray[np.integer], ages: NDArray[np.integer]) -> pl.Series:
        """Return a node's values `ages` rows before each of the cells, flattened as [cell, age]."""
        if node.kind is Kind.CONSTANT:
            values = np.where(ages < self.history[cells, None], node.attributes["value"], np.nan)
            return rounded(pl.Series(values.ravel()), self.precision)
        series = self.walked[node]
        index = (len(series) - self.cells + cells)[:, None] - ages * self.band.lanes
        return as_series(series.take(index.ravel(), mode="clip"))

    def shifted(self, node: Node) -> Floats:
        """Evaluate a delay or lead node on every cell of the block."""
        (x,) = node.args
        if not node.op.leads:
            return self.earlier(x, np.arange(self.cells), np.array([node.look_back])).to_numpy()
        return self.current(x).shift(-node.look_ahead * self.band.lanes).to_numpy()

    def evaluate_unbound(self, term: Node, args: Sequence[pl.Series]) -> pl.Series:
        """Evaluate a pointwise node inside an unbound expression, such as log(prev()).

        An engine does not report such inner values, but their rounding affects the enclosing operator's result. So
        during validation, this method asks the engine to evaluate the node. It uses the engine's value wherever that
        value is within the node's tolerance. Elsewhere it keeps the reference's value, so that the check of the
        enclosing operator shows the difference.
        """
        exact = apply(term, args, self.precision)
        if not (term.op.ulps and self._calculate):
            return exact
        expected = exact.to_numpy()
        from_engine = self._calculate(term.op, [arg.to_numpy() for arg in args])
        is_close = np.abs(from_engine - expected) <= term.op.ulps * last_digit(expected, self.precision)
        return as_series(np.where(is_close, from_engine, expected))
