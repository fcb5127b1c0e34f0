"""Runs a plan's roots on the precompiled operators, for a stream of one chunk whose fused kernels are not compiled."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path

from kunbatch.chunk import Chunk, Results
from kunbatch.codegen.operator_kernels import has_variables, operator_kernel
from kunbatch.codegen.render import sources
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.passes.insert_copies import COPIES
from kunbatch.passes.simplify import simplify
from kunbatch.plan import Plan
from kunbatch.resident.evaluator import ResidentEvaluator
from kunbatch.resident.launcher import ResidentShape
from kunbatch.resident.steps import slots_needed
from kunbatch.runtime import kernel_cache
from kunbatch.runtime.engine import Engine, Executor, Snapshot, StreamShape
from kunbatch.runtime.executor import CompiledEngine

# About the time that compiling a small fused kernel takes, with either compiler.
_COMPILE_SECONDS = 0.5
# What a node costs more as a kernel of its own: to prepare it, and for each cell on one core or on a GPU.
_NODE_SECONDS = 2e-4
_HOST_CELL_SECONDS = 4e-9
_GPU_CELL_SECONDS = 1e-11
# Compiling an operator serves all later formulas, so this many of the operators' kernels are not charged to a plan.
_FREE_COMPILES = 24
# The most slots for terms that several roots share.
_SHARED_TERMS = 16
# The host has each input and each result twice: as it was read or downloaded, and in its final form.
_HOST_COPIES = 2


@lru_cache(maxsize=256)
def _uses(kernels: frozenset[Path]) -> Iterator[int]:
    """Return this process's counter of the times that a plan with these uncompiled kernels has been asked for."""
    return count(1)


def is_quicker_than_compiling(engine: CompiledEngine, plan: Plan, shape: ResidentShape) -> bool:
    """Return whether the precompiled operators would finish before the plan's own kernels were compiled and run.

    A plan that is asked for again and again is compiled once its uses have lost as much time as compiling takes.
    """

    def not_compiled(texts: Iterable[str]) -> frozenset[Path]:
        paths = (kernel_cache.binary_path(engine.compiler, text) for text in set(texts))
        return frozenset(path for path in paths if not path.exists())

    def seconds_to_compile(kernels: int) -> float:
        return _COMPILE_SECONDS * math.ceil(kernels / engine.compilers)

    fused = not_compiled(sources(plan))
    if not fused:
        return False
    nodes = [node for kernel in plan.kernels for node in kernel.nodes if node.args and node.op not in COPIES]
    examples = {node.op: node for node in nodes if not has_variables(node)}.values()
    operators = [operator_kernel(node, plan.precision) for node in examples]
    missing = not_compiled(text for operator in operators for text in (operator.source, *operator.related))
    charged = max(0, len(missing) - _FREE_COMPILES) + sum(map(has_variables, nodes))

    cell_seconds = _HOST_CELL_SECONDS / engine.threads if engine.is_host else _GPU_CELL_SECONDS
    lost = next(_uses(fused)) * len(nodes) * (_NODE_SECONDS + shape.cells * cell_seconds)
    return lost + seconds_to_compile(charged) < seconds_to_compile(len(fused))


class PrecompiledEngine(Engine):
    """A cpu or cuda engine that computes one plan's roots with the precompiled operators, as a stream of one chunk."""

    def __init__(self, engine: CompiledEngine, roots: Sequence[Node], plan: Plan) -> None:
        self.name = engine.name
        self.description = engine.description
        self._engine = engine
        self._roots = simplify(roots)
        shared = min(_SHARED_TERMS, len(topological(self._roots)))
        self._slots = max(map(slots_needed, self._roots)) + len(plan.inputs) + shared
        self._columns = len(plan.inputs) + len(roots)

    def memory(self, shape: ResidentShape) -> int:
        """Return the bytes that the stream takes, on the host and the device together."""
        host_bytes = shape.host_bytes + _HOST_COPIES * self._columns * shape.slot_bytes
        return shape.device_bytes(self._slots, selections=1) + host_bytes

    def try_out(self, least_memory: int) -> None:
        self._engine.try_out(least_memory)

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: StreamShape) -> Executor:
        return _PrecompiledExecutor(self._engine, self._roots, plan, self._slots)


class _PrecompiledExecutor:
    """Computes a whole stream in one step, so it keeps no state."""

    def __init__(self, engine: CompiledEngine, roots: Sequence[Node], plan: Plan, slots: int) -> None:
        self._engine = engine
        self._roots = roots
        self._slots = slots
        self._plan = plan
        self.kernels_compiled = 0

    def step(self, chunk: Chunk) -> Results:
        assert not (chunk.start or chunk.look_ahead), "the chunk must be the whole stream"
        plan = self._plan
        inputs = dict(zip(plan.inputs, chunk.values, strict=True))
        evaluator = ResidentEvaluator(self._engine, chunk, plan.precision, self._slots, inputs.__getitem__)
        evaluator.compile(topological(self._roots))
        results = Results.with_bitmaps([evaluator.values(root, chunk.all_bars) for root in self._roots])
        self.kernels_compiled = evaluator.kernels_compiled
        return results

    def snapshot(self) -> Snapshot:
        raise TypeError("the precompiled operators cannot save their state")

    def restore(self, snapshot: Snapshot) -> None:
        raise TypeError("the precompiled operators cannot resume from a saved state")
