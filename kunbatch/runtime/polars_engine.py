"""The polars engine, which runs the reference on machines without a compiler."""

from __future__ import annotations

from collections.abc import Sequence

from kunbatch.chunk import Chunk, Results
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan
from kunbatch.reference import Reference
from kunbatch.runtime.engine import Engine, Executor, Snapshot, StreamShape


class PolarsEngine(Engine):
    """Evaluates the graph as written, with no kernels."""

    name = "polars"
    description = "the plain fallback: it is slow, and recomputes everything"

    def try_out(self, least_memory: int) -> None:
        """Do nothing, as this engine works on any machine."""

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: StreamShape) -> Executor:
        return _PolarsExecutor(roots, plan)


class _PolarsExecutor:
    """Steps the reference through a stream. Its state is not laid out like a plan's, so it cannot be saved."""

    kernels_compiled = 0

    def __init__(self, roots: Sequence[Node], plan: Plan) -> None:
        self._roots = roots
        self._inputs = plan.inputs
        self._reference = Reference(roots, plan.precision)

    def step(self, chunk: Chunk) -> Results:
        inputs = {node: chunk.scatter(values) for node, values in zip(self._inputs, chunk.values, strict=True)}
        cells = chunk.bar_cells[: chunk.bars]
        wanted = set(self._roots)
        steps = self._reference.advance(chunk, inputs)
        # Adding 0 turns -0 into 0, as the kernels do.
        results = {step.node: step.value[cells] + 0 for step in steps if step.node in wanted}
        return Results.with_bitmaps([results[root] for root in self._roots])

    def snapshot(self) -> Snapshot:
        raise TypeError("the polars engine cannot save its state")

    def restore(self, snapshot: Snapshot) -> None:
        raise TypeError("the polars engine cannot resume from a saved state")
