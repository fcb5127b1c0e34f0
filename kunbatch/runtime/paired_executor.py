"""Runs two plans over one stream: a plan for the edited columns, and an earlier plan whose kernels are compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kunbatch.chunk import Chunk, Results
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan
from kunbatch.runtime.engine import Executor, Snapshot


@dataclass(frozen=True)
class EarlierPlan:
    """An earlier run's plan, which supplies some of a stream's results."""

    roots: Sequence[Node]
    plan: Plan
    # For each of the plan's inputs, its position among the chunk's values.
    inputs: Sequence[int]
    # The position among the plan's roots of each result that it supplies, by the result's name.
    results: Mapping[str, int]


class PairedExecutor(Executor):
    """Merges the results of a stream's own executor with those of an earlier plan's. Only its own state is saved."""

    def __init__(self, own: Executor, other: Executor, earlier: EarlierPlan, names: Sequence[str]) -> None:
        """`names` are those of all the results, in order. The own executor returns those that `earlier` lacks."""
        self._own = own
        self._other = other
        self._earlier = earlier
        self._names = names
        self.kernels_compiled = own.kernels_compiled + other.kernels_compiled

    def step(self, chunk: Chunk) -> Results:
        own = self._own.step(chunk)
        other = self._other.step(
            replace(chunk, values=tuple(chunk.values[position] for position in self._earlier.inputs))
        )
        own_results = zip(own.values, own.bitmaps, strict=True)
        results = [
            next(own_results) if position is None else (other.values[position], other.bitmaps[position])
            for position in map(self._earlier.results.get, self._names)
        ]
        values, bitmaps = zip(*results, strict=True)
        return Results(values, bitmaps)

    def snapshot(self) -> Snapshot:
        return self._own.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        raise TypeError("an earlier plan has no saved state to resume from")
