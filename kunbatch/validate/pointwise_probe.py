"""An engine's pointwise operators, applied to plain arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch import ops
from kunbatch.chunk import Chunk
from kunbatch.ir.nodes import Op
from kunbatch.plan import make_plan
from kunbatch.runtime.engine import Engine, Executor, StreamShape

# The values pass as the bars of a market with one row.
_WIDTH = 1 << 16


class PointwiseProbe:
    def __init__(self, engine: Engine, precision: str) -> None:
        self._engine, self._precision = engine, precision
        self._kernels: dict[Op, Executor] = {}

    def __call__(self, op: Op, args: Sequence[NDArray[np.floating]]) -> NDArray[np.floating]:
        if op not in self._kernels:
            roots = [op(*(ops.column(column=str(position)) for position in range(len(args))))]
            self._kernels[op] = self._engine.prepare(
                roots, make_plan(roots, self._precision), StreamShape(_WIDTH, 1, 1)
            )
        results: list[NDArray[np.floating]] = []
        for start in range(0, len(args[0]), _WIDTH):
            values = tuple(arg[start : start + _WIDTH].astype(self._precision) for arg in args)
            chunk = Chunk(0, 1, np.zeros(_WIDTH, np.int64), np.arange(len(values[0])), values)
            results.append(self._kernels[op].step(chunk).values[0].copy())
        return np.concatenate(results)
