"""The graph as written, evaluated by polars in float64 and rounded to the precision after each operator.

It knows nothing of plans or kernels. A series is a run of whole calendar rows, flattened as [time, symbol].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import or_

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.ir import Kind, Node, Op, Sums, per_row_terms, reaches, series_inputs, topological
from kunbatch.ops.windows import Windows

Floats = NDArray[np.floating]
# An engine's own result of a pointwise operator on these values.
Calculate = Callable[[Op, Sequence[Floats]], Floats]

# Window rows laid out at a time: bounds the memory, and stays in cache.
_BATCH = 1 << 17
_FLOAT64_EPSILON = 2.0**-52


@dataclass(frozen=True)
class Step:
    """One operator's result, NaN where missing, and how far an engine's may be from it."""

    node: Node
    value: Floats
    tolerance: Floats | None


def _rounded(values: pl.Series, precision: str) -> pl.Series:
    values = values.cast(pl.Float32 if precision == "float32" else pl.Float64).cast(pl.Float64)
    return values.set(~values.is_finite().fill_null(False), None)


def _series(values: Floats) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Float64)


def _apply(node: Node, args: Sequence[pl.Series], precision: str) -> pl.Series:
    assert node.op.reference is not None
    return _rounded(node.op.reference(*args), precision)


def _constant(node: Node, cells: int, precision: str) -> pl.Series:
    # A full column: polars turns a division by a scalar into a multiplication.
    return _rounded(pl.Series(np.full(cells, node.settings["value"])), precision)


@lru_cache(maxsize=4)
def _layout(windows: int, width: int) -> tuple[pl.Series, pl.Series]:
    """Each laid-out row's window and age."""
    owners, ages = np.repeat(np.arange(windows), width), np.tile(np.arange(width - 1, -1, -1), windows)
    return pl.Series(owners, dtype=pl.UInt32), pl.Series(ages, dtype=pl.Float64)


def evaluate_constant(root: Node) -> float | None:
    values: dict[Node, pl.Series] = {}
    for node in topological([root]):
        args = [values[arg] for arg in node.args]
        values[node] = _apply(node, args, "float64") if args else _constant(node, 1, "float64")
    result: float | None = values[root].item()
    return result


class Reference:
    """Evaluates consecutive blocks of rows, keeping the rows that later windows reach back to."""

    def __init__(self, roots: Sequence[Node], precision: str, calculate: Calculate | None = None) -> None:
        self.nodes = topological(roots, series_inputs)
        self._precision, self._calculate = precision, calculate
        self._reach = reaches(self.nodes)
        self._last_reader = {series: node for node in self.nodes for series in series_inputs(node)}
        self._tails: dict[Node, Floats] = {}

    def advance(self, history: NDArray[np.integer], given: Mapping[Node, Floats]) -> Iterator[Step]:
        """Every node's result on the next block.

        `history` is [time, symbol]: the rows since the symbol's first bar, counting both, and below 1 before it.
        `given` holds the inputs. If it holds other nodes too, their readers take those values in place of the
        reference's own, and each step comes with its tolerance: that checks an engine one operator at a time.
        """
        symbols = history.shape[1]
        block = _Block(self._precision, history.ravel(), symbols, self._calculate)
        for node in self.nodes:
            if node.kind is Kind.INPUT:
                value, tolerance = given[node], None
            else:
                value, tolerance = block.evaluate(node, with_tolerance=node in given)
            value = np.where((block.history > 0) & np.isfinite(value), value, np.nan).astype(self._precision)
            yield Step(node, value, tolerance)

            if node in self._last_reader:
                passed_on = value if node.kind is Kind.INPUT else given.get(node, value)
                if self._reach.get(node):
                    passed_on = np.concatenate([self._tails.get(node, passed_on[:0]), passed_on])
                    self._tails[node] = passed_on[-self._reach[node] * symbols :].copy()
                block.series[node] = np.concatenate([[np.nan], passed_on])
            for series in series_inputs(node):
                if self._last_reader[series] is node:
                    block.series.pop(series, None)


class _Block:
    def __init__(self, precision: str, history: NDArray[np.integer], symbols: int, calculate: Calculate | None) -> None:
        self.history = history
        # Each ends at the block's last cell, and starts with a NaN that stands for all the rows before those it holds.
        self.series: dict[Node, Floats] = {}
        self._precision, self._symbols, self._cells = precision, symbols, len(history)
        self._limits, self._calculate = np.finfo(precision), calculate

    def evaluate(self, node: Node, *, with_tolerance: bool) -> tuple[Floats, Floats | None]:
        summing: Floats | float = 0.0
        match node.kind:
            case Kind.CONSTANT:
                value = _constant(node, self._cells, self._precision).to_numpy()
            case Kind.POINTWISE:
                value = _apply(node, [self._current(arg) for arg in node.args], self._precision).to_numpy()
            case Kind.SHIFT:
                value = self._earlier(node.args[0], np.arange(self._cells), np.array([node.reach])).to_numpy()
            case _:
                value, summing = self._window(node, with_tolerance)
        return value, node.op.ulps * self._last_digit(value) + summing if with_tolerance else None

    def _last_digit(self, value: Floats) -> Floats:
        return np.maximum(np.abs(value) * float(self._limits.eps), float(self._limits.smallest_subnormal))

    def _current(self, node: Node) -> pl.Series:
        if node.kind is Kind.CONSTANT:
            return _constant(node, self._cells, self._precision)
        return _series(self.series[node][-self._cells :])

    def _earlier(self, node: Node, cells: NDArray[np.integer], ages: NDArray[np.integer]) -> pl.Series:
        """The series on each of these cells' rows that many back, cell by cell."""
        if node.kind is Kind.CONSTANT:
            values = np.where(ages < self.history[cells, None], node.settings["value"], np.nan)
            return _rounded(pl.Series(values.ravel()), self._precision)
        series = self.series[node]
        index = (len(series) - self._cells + cells)[:, None] - ages * self._symbols
        return _series(series.take(index.ravel(), mode="clip"))

    def _window(self, node: Node, with_tolerance: bool) -> tuple[Floats, Floats]:
        value, tolerance = np.full(self._cells, np.nan), np.zeros(self._cells)
        listed = np.flatnonzero(self.history > 0)
        width = int(np.clip(self.history.max(), 1, node.settings["n"]))
        terms = per_row_terms(node.args)
        own_sums = node.method.sums is not Sums.NONE and not node.method.in_float64(node.settings["n"])
        epsilon = float(self._limits.eps) if own_sums else _FLOAT64_EPSILON

        batch = math.ceil(_BATCH / width)
        for cells in (listed[start : start + batch] for start in range(0, len(listed), batch)):
            result, count, scale = self._reduce(node, terms, cells, width)
            value[cells] = result
            if with_tolerance and scale:
                tolerance[cells] = 2 * (count + 4) * epsilon * np.nan_to_num(scale().to_numpy())
        return value, tolerance

    def _walked_term(self, term: Node, args: Sequence[pl.Series]) -> pl.Series:
        """An engine's log() or exp() of a walked row is an input to the window's step that its run does not report.

        So ask for it, and take it where it is within that operator's tolerance. Elsewhere the window will differ.
        """
        exact = _apply(term, args, self._precision)
        if not (term.op.ulps and self._calculate):
            return exact
        ours, theirs = exact.to_numpy(), self._calculate(term.op, [arg.to_numpy() for arg in args])
        return _series(np.where(np.abs(theirs - ours) <= term.op.ulps * self._last_digit(ours), theirs, ours))

    def _reduce(
        self, node: Node, terms: Sequence[Node], cells: NDArray[np.integer], width: int
    ) -> tuple[Floats, Floats, Callable[[], pl.Series] | None]:
        """These cells' results, their counts of values, and the scale of their sums."""
        ages = np.arange(width - 1, -1, -1)
        history = pl.Series(self.history[cells], dtype=pl.Float64)
        windows = Windows(width, *_layout(len(cells), width), history, history)

        rows: dict[Node, pl.Series] = {}
        for term in terms:
            if not term.free:
                rows[term] = self._earlier(term, cells, ages)
            elif term.kind is Kind.VARIABLE:
                assert term.op.reference is not None
                rows[term] = term.op.reference(windows, *(self._current(arg).gather(cells) for arg in term.args))
            else:
                rows[term] = self._walked_term(term, [rows[arg] for arg in term.args])

        args = [rows[arg] for arg in node.args]
        if len(args) > 1 or node.args[0].free:
            absent = reduce(or_, (arg.is_null() for arg in args), windows.age >= windows.each(history))
            args = [arg.set(absent, None) for arg in args]
        windows = replace(windows, count=windows.sum(args[0].is_not_null().cast(pl.Float64)))
        settings = dict(node.settings)
        needed = settings.pop("needed")
        assert node.op.reference is not None
        value, scale = node.op.reference(windows, *args, **settings)
        covered = _rounded(value, self._precision).set(windows.count < needed, None)
        return covered.to_numpy(), windows.count.to_numpy(), scale
