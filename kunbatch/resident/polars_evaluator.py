"""Computes nodes over a whole market with the polars engine, for machines without a GPU or a compiler."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Selection
from kunbatch.ir.nodes import Node
from kunbatch.plan import make_plan
from kunbatch.resident.protocol import MarketEvaluator, ReadInput
from kunbatch.runtime.engine import Engine, StreamShape


class PolarsEvaluator(MarketEvaluator):
    """Runs each node through the engine as a stream of one chunk. It keeps the inputs, but no computed term."""

    kernels_compiled = 0

    def __init__(self, engine: Engine, chunk: Chunk, precision: str, read: ReadInput) -> None:
        self._engine = engine
        self._chunk = chunk
        self._precision = precision
        self._read = read
        self._inputs: dict[Node, NDArray[np.floating]] = {}

    def compile(self, nodes: Iterable[Node]) -> None:
        """Do nothing, as this engine has no kernels."""

    def keep_input(self, node: Node) -> None:
        self._inputs[node] = self._read(node)

    def values(self, node: Node, selection: Selection) -> NDArray[np.floating]:
        chunk = self._chunk
        plan = make_plan([node], self._precision)
        inputs = tuple(self._inputs[column] if column in self._inputs else self._read(column) for column in plan.inputs)
        executor = self._engine.prepare([node], plan, StreamShape(chunk.symbols, chunk.rows, chunk.rows))
        (values,) = executor.step(replace(chunk, values=inputs, arranged=chunk.bands)).values
        return selection.take(values)

    def recover(self) -> None:
        """Do nothing, as no call leaves anything behind."""
