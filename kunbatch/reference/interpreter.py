"""The reference's main loop: evaluates every node of a graph in order, one chunk after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kunbatch.chunk import Chunk
from kunbatch.ir.analysis import look_back_buffer_rows, series_inputs, topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.reference.block import Block, Calculate, Floats, Result, apply
from kunbatch.reference.cross_section import evaluate_cross_section
from kunbatch.reference.recursive import evaluate_recursive
from kunbatch.reference.rolling import evaluate_window


@dataclass(frozen=True)
class Step:
    """The reference's result for one node on one chunk."""

    node: Node
    # NaN where the result is missing.
    value: Floats
    # How far an engine's value may differ from this result. It is None unless the caller supplied the engine's value.
    tolerance: Floats | None


class Reference:
    """Evaluates a graph on consecutive chunks. It keeps the look-back buffers and recursive states between them."""

    def __init__(self, roots: Sequence[Node], precision: str, calculate: Calculate | None = None) -> None:
        self.nodes = topological(roots, series_inputs)
        self._precision = precision
        self._calculate = calculate
        self._look_back_rows = look_back_buffer_rows(self.nodes)
        self._last_reader = {series: node for node in self.nodes for series in series_inputs(node)}
        self._look_back_buffers: dict[Node, Floats] = {}
        self._states: defaultdict[Node, list[Any]] = defaultdict(list)

    def advance(self, chunk: Chunk, given: Mapping[Node, Floats]) -> Iterator[Step]:
        """Yield every node's result on the cells of the next chunk.

        `given` holds the values of the inputs. It may also hold an engine's values for other nodes. Later nodes then
        read the engine's values in place of the reference's values, and each `Step` includes a tolerance. This checks
        an engine one operator at a time.
        """
        block = Block(chunk, self._precision, self._calculate)
        for node in self.nodes:
            if node.kind is Kind.INPUT:
                engine_values = None
                result = Result(given[node])
            else:
                engine_values = given.get(node)
                result = self._evaluate(block, node, engine_values)
            with np.errstate(over="ignore"):
                value = result.value.astype(self._precision)
            value[(block.history <= 0) | np.isinf(value)] = np.nan
            tolerance = None
            if engine_values is not None:
                tolerance = node.op.ulps * block.last_digit(value) + result.summing_error
            yield Step(node, value, tolerance)

            if node in self._last_reader:
                block.series[node] = value if engine_values is None else engine_values
            if node in self._look_back_rows:
                block.walked[node] = self._prepend_look_back(node, chunk, block.series[node])
            for series in series_inputs(node):
                if self._last_reader[series] is node:
                    block.series.pop(series, None)
                    block.walked.pop(series, None)

    def _evaluate(self, block: Block, node: Node, engine_values: Floats | None) -> Result:
        match node.kind:
            case Kind.CONSTANT:
                return Result(block.current(node).to_numpy())
            case Kind.CALENDAR:
                return Result(block.chunk.calendar_input(node.op.reference).astype(np.float64).ravel())
            case Kind.POINTWISE:
                return Result(apply(node, [block.current(arg) for arg in node.args], self._precision).to_numpy())
            case Kind.SHIFT:
                return Result(block.shifted(node))
            case Kind.WINDOW:
                return evaluate_window(block, node, engine_values is not None)
            case Kind.RECURSIVE:
                return evaluate_recursive(block, node, self._states[node], engine_values)
        return evaluate_cross_section(block, node, engine_values is not None)

    def _prepend_look_back(self, node: Node, chunk: Chunk, values: Floats) -> Floats:
        """Return a series in the layout of `Block.walked`, and save its look-back buffer for the next chunk."""
        packed = chunk.pack(values).reshape(-1, chunk.symbols)
        buffer = self._look_back_buffers.get(node, packed[:0])
        rows = np.concatenate([buffer, packed])
        # The next buffer ends at each symbol's last row in this chunk, not counting the look-ahead rows.
        next_length = min(self._look_back_rows[node], len(buffer) + chunk.rows)
        wanted = len(buffer) + chunk.own_rows + np.arange(-next_length, 0)[:, None]
        self._look_back_buffers[node] = np.where(wanted >= 0, np.take_along_axis(rows, wanted.clip(0), axis=0), np.nan)
        return np.concatenate([[np.nan], rows.ravel()])
