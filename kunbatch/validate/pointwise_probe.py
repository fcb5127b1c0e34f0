"""Applies an engine's pointwise operators to plain arrays, so that the reference can use the engine's results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch import ops
from kunbatch.chunk import Chunk
from kunbatch.ir.nodes import Op
from kunbatch.plan import make_plan
from kunbatch.runtime.engine import Engine, Executor, StreamShape

# The values go to the engine in batches. Each batch is presented as a market with one calendar row and this many
# symbols.
_BATCH_VALUES = 1 << 16


class PointwiseProbe:
    """A function that applies one pointwise operator on an engine. It compiles each operator on its first use."""

    def __init__(self, engine: Engine, precision: str) -> None:
        self._engine = engine
        self._precision = precision
        self._executors: dict[Op, Executor] = {}

    def __call__(self, op: Op, args: Sequence[NDArray[np.floating]]) -> NDArray[np.floating]:
        """Return the engine's result of `op` for each element of the arguments."""
        if op not in self._executors:
            self._executors[op] = self._prepare(op, len(args))
        results: list[NDArray[np.floating]] = []
        for start in range(0, len(args[0]), _BATCH_VALUES):
            values = tuple(arg[start : start + _BATCH_VALUES].astype(self._precision) for arg in args)
            chunk = Chunk(0, 1, np.zeros(_BATCH_VALUES, np.int64), np.arange(len(values[0])), values)
            # The executor may reuse the result's buffer in its next step.
            results.append(self._executors[op].step(chunk).values[0].copy())
        return np.concatenate(results)

    def _prepare(self, op: Op, argument_count: int) -> Executor:
        """Compile a plan that applies `op` to one input column for each argument."""
        columns = [ops.column(column=str(position)) for position in range(argument_count)]
        roots = [op(*columns)]
        return self._engine.prepare(roots, make_plan(roots, self._precision), StreamShape(_BATCH_VALUES, 1, 1))
