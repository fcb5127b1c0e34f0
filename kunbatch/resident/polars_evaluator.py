"""Computes nodes over a whole market with the polars engine, for machines without a GPU or a compiler."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kunbatch import ops
from kunbatch.chunk import Chunk, Selection
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.plan import make_plan
from kunbatch.resident.protocol import MarketEvaluator, ReadInput
from kunbatch.runtime.engine import Engine, StreamShape

# The limits on the number of cached nodes, and on the size of their values.
_MAX_CACHED = 256
_MAX_CACHED_BYTES = 256 << 20


class PolarsEvaluator(MarketEvaluator):
    """Runs each node through the engine as a stream of one chunk. It keeps the inputs and the cached nodes."""

    kernels_compiled = 0

    def __init__(self, engine: Engine, chunk: Chunk, precision: str, read: ReadInput) -> None:
        self._engine = engine
        self._chunk = chunk
        self._precision = precision
        self._read = read
        self._inputs: dict[Node, NDArray[np.floating]] = {}
        # The value on every bar of each cached node, with the least recently used node first.
        self._cached: OrderedDict[Node, NDArray[np.floating]] = OrderedDict()

    def compile(self, nodes: Iterable[Node]) -> None:
        """Do nothing, as this engine has no kernels."""

    def keep_input(self, node: Node) -> None:
        self._inputs[node] = self._read(node)

    def cache(self, node: Node) -> None:
        if node not in self._cached:
            self._cached[node] = self.values(node, self._chunk.all_bars)
        self._cached.move_to_end(node)
        most = min(_MAX_CACHED, _MAX_CACHED_BYTES // max(1, self._cached[node].nbytes))
        while len(self._cached) > max(1, most):
            self._cached.popitem(last=False)

    def retain(self, node: Node) -> None:
        """Do nothing, as this engine has no limit on a formula's intermediate results."""

    def release(self, node: Node) -> None:
        """Do nothing, as `retain` keeps nothing."""

    def values(self, node: Node, selection: Selection) -> NDArray[np.floating]:
        if node in self._cached:
            return selection.take(self._cached[node])
        chunk = self._chunk
        root, stand_ins = self._reading_the_cache(node)
        plan = make_plan([root], self._precision)
        known = self._inputs | stand_ins
        inputs = tuple(known[column] if column in known else self._read(column) for column in plan.inputs)
        executor = self._engine.prepare([root], plan, StreamShape(chunk.symbols, chunk.rows, chunk.rows))
        (values,) = executor.step(replace(chunk, values=inputs, arranged=chunk.bands)).values
        return selection.take(values)

    def recover(self) -> None:
        """Do nothing, as no call leaves anything half done."""

    def _reading_the_cache(self, root: Node) -> tuple[Node, dict[Node, NDArray[np.floating]]]:
        """Return a graph with an input in place of each cached node, and the values of those inputs."""

        def replaceable(node: Node) -> Sequence[Node]:
            # Any other operator may read a gap, on which an input is missing but a node such as `fill` is not.
            reads_only_bars = node.kind in (Kind.POINTWISE, Kind.CROSS_SECTION) and not node.leads
            return node.args if reads_only_bars and node not in self._cached else ()

        replaced: dict[Node, Node] = {}
        stand_ins: dict[Node, NDArray[np.floating]] = {}
        for node in topological([root], replaceable):
            if node in self._cached:
                # No formula can name a column with a space in it.
                replaced[node] = ops.column(column=f"cached {len(stand_ins)}")
                stand_ins[replaced[node]] = self._cached[node]
            elif not replaced.keys().isdisjoint(replaceable(node)):
                replaced[node] = Node(node.op, [replaced.get(arg, arg) for arg in node.args], node.attributes)
        return replaced.get(root, root), stand_ins
