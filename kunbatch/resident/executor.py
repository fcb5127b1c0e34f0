"""Runs a plan's roots on the precompiled operators, for a stream of one chunk whose fused kernels are not compiled."""

from __future__ import annotations

from collections.abc import Sequence

from kunbatch.chunk import Chunk, Results
from kunbatch.codegen.operator_kernels import has_variables
from kunbatch.codegen.render import sources
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.passes.simplify import simplify
from kunbatch.plan import Plan
from kunbatch.resident.evaluator import ResidentEvaluator
from kunbatch.resident.launcher import ResidentShape
from kunbatch.resident.steps import slots_needed
from kunbatch.runtime import kernel_cache
from kunbatch.runtime.engine import Engine, Executor, Snapshot, StreamShape
from kunbatch.runtime.executor import CompiledEngine

# About the least time that compiling a fused kernel takes, with either compiler.
_COMPILE_SECONDS = 0.3
# What it costs to write one node's values to memory and read them again, for each cell, on one core and on a GPU.
_HOST_CELL_SECONDS = 1e-9
_GPU_CELL_SECONDS = 1e-11
# The most slots for terms that several roots share.
_SHARED_TERMS = 16
# The host has each input and each result twice: as it was read or downloaded, and in its final form.
_HOST_COPIES = 2


def is_quicker_than_compiling(engine: CompiledEngine, plan: Plan, shape: ResidentShape) -> bool:
    """Return whether the precompiled operators would finish before the plan's own kernels were compiled and run.

    Compiling the operators is not counted. It is paid once for a machine, whereas a plan is compiled for each formula.
    """
    to_compile = sum(not kernel_cache.binary_path(engine.compiler, source).exists() for source in set(sources(plan)))
    nodes = [node for kernel in plan.kernels for node in kernel.nodes]
    compiles_saved = to_compile - sum(map(has_variables, nodes))
    seconds_saved = _COMPILE_SECONDS * max(min(compiles_saved, 1), compiles_saved / engine.compilers)
    cell_seconds = _HOST_CELL_SECONDS / engine.threads if engine.is_host else _GPU_CELL_SECONDS
    return len(nodes) * shape.cells * cell_seconds < seconds_saved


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
