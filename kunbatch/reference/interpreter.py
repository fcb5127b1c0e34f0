"""The reference's main loop: evaluates every node of a graph in order, one chunk after another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kunbatch.chunk import Chunk
from kunbatch.ir.analysis import look_back_buffer_rows, series_inputs, topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.reference.block import Block, Calculate, Floats, Result, apply, last_digit
from kunbatch.reference.carried import CarriedState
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
        self._state: CarriedState | None = None

    def advance(self, chunk: Chunk, given: Mapping[Node, Floats]) -> Iterator[Step]:
        """Yield every node's result on the cells of the next chunk.

        `given` holds the values of the inputs. It may also hold an engine's values for other nodes. Later nodes then
        read the engine's values in place of the reference's values, and each `Step` includes a tolerance. This checks
        an engine one operator at a time.
        """
        state = self._state = self._state or CarriedState(chunk.symbols, self._look_back_rows, self._precision)
        blocks = [Block(chunk, band, self._precision, self._calculate) for band in chunk.bands]
        cells = [slice(start, stop) for start, stop in pairwise(chunk.band_starts)]
        is_unlisted = np.concatenate([np.empty(0, bool), *(block.history <= 0 for block in blocks)])
        state.load(chunk)
        for node in self.nodes:
            engine_values = None if node.kind is Kind.INPUT else given.get(node)
            if node.kind is Kind.INPUT:
                result = Result(given[node])
            elif not blocks:
                result = Result(np.empty(0))
            elif node.kind is Kind.CROSS_SECTION:
                result = evaluate_cross_section(chunk, blocks, node, engine_values is not None)
            else:
                parts = [None if engine_values is None else engine_values[own] for own in cells]
                result = _joined(
                    [_evaluate(block, node, state, part) for block, part in zip(blocks, parts, strict=True)]
                )
            with np.errstate(over="ignore"):
                value = result.value.astype(self._precision)
            value[is_unlisted | np.isinf(value)] = np.nan
            tolerance = None
            if engine_values is not None:
                tolerance = node.op.ulps * last_digit(value, self._precision) + result.summing_error
            yield Step(node, value, tolerance)

            for block, own in zip(blocks, cells, strict=True):
                self._pass_on(block, node, state, (value if engine_values is None else engine_values)[own])
        state.keep(chunk)

    def _pass_on(self, block: Block, node: Node, state: CarriedState, values: Floats) -> None:
        """Keep a node's values in a block for the nodes that read them, and drop the series that are now unused."""
        if node in self._last_reader:
            block.series[node] = values
        if node in self._look_back_rows:
            block.walked[node] = np.concatenate([[np.nan], state.after_look_back(block.band, node, values).ravel()])
        for series in series_inputs(node):
            if self._last_reader[series] is node:
                block.series.pop(series, None)
                block.walked.pop(series, None)


def _evaluate(block: Block, node: Node, state: CarriedState, engine_values: Floats | None) -> Result:
    """Evaluate a node that reads only its own symbol's rows on one block."""
    match node.kind:
        case Kind.CONSTANT:
            return Result(block.current(node).to_numpy())
        case Kind.CALENDAR:
            return Result(block.calendar_input(node))
        case Kind.POINTWISE:
            return Result(apply(node, [block.current(arg) for arg in node.args], block.precision).to_numpy())
        case Kind.SHIFT:
            return Result(block.shifted(node))
        case Kind.WINDOW:
            return evaluate_window(block, node, engine_values is not None)
    return evaluate_recursive(block, node, state.recursive_states(block.band, node), engine_values)


def _joined(results: Sequence[Result]) -> Result:
    """Return the results of several blocks, one after another."""
    if len(results) == 1:
        return results[0]
    errors = [np.broadcast_to(result.summing_error, result.value.shape) for result in results]
    return Result(np.concatenate([result.value for result in results]), np.concatenate(errors))
