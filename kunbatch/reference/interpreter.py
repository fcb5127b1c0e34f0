"""Every node of a graph in turn, over consecutive blocks of rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kunbatch.chunk import Chunk
from kunbatch.ir.nodes import Kind, Node, reaches, series_inputs, topological
from kunbatch.reference.block import Block, Calculate, Floats, Result, apply
from kunbatch.reference.cross_section import evaluate_cross_section
from kunbatch.reference.recursive import evaluate_recursive
from kunbatch.reference.rolling import evaluate_window


@dataclass(frozen=True)
class Step:
    """One operator's result, NaN where missing, and how far an engine's may be from it."""

    node: Node
    value: Floats
    tolerance: Floats | None


class Reference:
    """Keeps the rows that later windows reach back to, and the running operators' states."""

    def __init__(self, roots: Sequence[Node], precision: str, calculate: Calculate | None = None) -> None:
        self.nodes = topological(roots, series_inputs)
        self._precision, self._calculate = precision, calculate
        self._reach = reaches(self.nodes)
        self._last_reader = {series: node for node in self.nodes for series in series_inputs(node)}
        self._tails: dict[Node, Floats] = {}
        self._carried: defaultdict[Node, list[Any]] = defaultdict(list)

    def advance(self, chunk: Chunk, given: Mapping[Node, Floats]) -> Iterator[Step]:
        """Every node's result on the next chunk's cells.

        `given` holds the inputs. If it holds other nodes too, their readers take those values in place of the
        reference's own, and each step comes with its tolerance: that checks an engine one operator at a time.
        """
        block = Block(chunk, self._precision, self._calculate)
        for node in self.nodes:
            engines = None if node.kind is Kind.INPUT else given.get(node)
            exact, summing = Result(given[node]) if node.kind is Kind.INPUT else self._evaluate(block, node, engines)
            with np.errstate(over="ignore"):
                value = exact.astype(self._precision)
            value[(block.history <= 0) | np.isinf(value)] = np.nan
            yield Step(node, value, None if engines is None else node.op.ulps * block.last_digit(value) + summing)

            if node in self._last_reader:
                block.series[node] = value if engines is None else engines
            if node in self._reach:
                block.walked[node] = self._with_tail(node, chunk, block.series[node])
            for series in series_inputs(node):
                if self._last_reader[series] is node:
                    block.series.pop(series, None)
                    block.walked.pop(series, None)

    def _evaluate(self, block: Block, node: Node, engines: Floats | None) -> Result:
        match node.kind:
            case Kind.CONSTANT:
                return Result(block.current(node).to_numpy())
            case Kind.CALENDAR:
                return Result(block.chunk.calendar_input(node.op.reference))
            case Kind.POINTWISE:
                return Result(apply(node, [block.current(arg) for arg in node.args], self._precision).to_numpy())
            case Kind.SHIFT:
                return Result(block.shifted(node))
            case Kind.WINDOW:
                return evaluate_window(block, node, engines is not None)
            case Kind.RECURSIVE:
                return evaluate_recursive(block, node, self._carried[node], engines)
        return evaluate_cross_section(block, node, engines is not None)

    def _with_tail(self, node: Node, chunk: Chunk, values: Floats) -> Floats:
        """A series as `Block.walked` holds it. Also keeps each symbol's last own rows for the next chunk."""
        packed = chunk.pack(values).reshape(-1, chunk.symbols)
        tail = self._tails.get(node, packed[:0])
        rows = np.concatenate([tail, packed])
        wanted = len(tail) + chunk.own_rows + np.arange(-min(self._reach[node], len(tail) + chunk.rows), 0)[:, None]
        self._tails[node] = np.where(wanted >= 0, np.take_along_axis(rows, wanted.clip(0), axis=0), np.nan)
        return np.concatenate([[np.nan], rows.ravel()])
