"""The polars engine: the reference, run as an engine where there is no compiler."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kunbatch.chunk import Chunk, Results
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan
from kunbatch.reference import Reference
from kunbatch.runtime.engine import Compute, Shape


class PolarsEngine:
    name = "polars"
    description = "the plain fallback: it is slow, and recomputes everything"

    def free_memory(self) -> None:
        return None

    def try_out(self, least_memory: int) -> None:
        """Do nothing, as this engine works on any machine."""

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: Shape) -> tuple[Compute, int]:
        reference, wanted = Reference(roots, plan.precision), set(roots)

        def compute(chunk: Chunk) -> Results:
            inputs = {node: chunk.spread(values) for node, values in zip(plan.inputs, chunk.values, strict=True)}
            steps, cells = reference.advance(chunk, inputs), chunk.cells[: chunk.bars]
            # Adding 0 turns -0 into 0, as the kernels do.
            results = {step.node: step.value[cells] + 0 for step in steps if step.node in wanted}
            values = [results[root] for root in roots]
            return Results(values, np.stack([np.packbits(~np.isnan(each), bitorder="little") for each in values]))

        return compute, 0
