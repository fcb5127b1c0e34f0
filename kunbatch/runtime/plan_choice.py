"""Chooses between compiling a plan's fused kernels and computing it with the precompiled operators."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kunbatch.codegen.operator_plan import operator_plan
from kunbatch.codegen.render import sources
from kunbatch.plan import Plan
from kunbatch.runtime import kernel_cache

# About the time that compiling any kernel takes, and that each character of its source adds for the CPU or for a GPU.
_KERNEL_SECONDS = 0.3
_HOST_CHARACTER_SECONDS = 3.5e-5
_GPU_CHARACTER_SECONDS = 1.2e-4
# What a node costs more as a kernel of its own: to plan it, to launch it, and for each cell on one core or on a GPU.
_PLANNING_SECONDS = 5e-5
_LAUNCH_SECONDS = 5e-5
_HOST_CELL_SECONDS = 2e-9
_GPU_CELL_SECONDS = 1e-11
# Compiling an operator serves all later formulas, so this many of the operators are not charged to a plan.
_FREE_COMPILES = 8


def not_compiled(compiler: kernel_cache.Compiler, plan: Plan) -> dict[str, Path]:
    """Return the sources of a plan's kernels that are not in the cache, each with the path that it would have there."""
    paths = kernel_cache.binary_paths(compiler, sources(plan))
    return {source: path for source, path in paths.items() if not path.exists()}


@dataclass(frozen=True)
class PlanChooser:
    """Estimates the time that a plan takes to compile on one device, and the time that going without would lose."""

    compiler: kernel_cache.Compiler
    # The number of kernels that may be compiled at once.
    compilers: int
    # The number of cores that run the kernels, or None for a GPU.
    cores: int | None

    def quicker_plan(self, plan: Plan, cells: int, chunks: int) -> Plan | None:
        """Return the plan with precompiled operators, if they would finish a stream before its own kernels did.

        A plan that is used again and again is compiled once its uses have lost as much time as compiling takes.
        """
        fused = not_compiled(self.compiler, plan)
        if not fused or not (unfused := operator_plan(plan)):
            return None
        operators = not_compiled(self.compiler, unfused)
        charged = sorted(operators, key=len)[_FREE_COMPILES:]
        saved = self._compile_seconds(fused.keys() - operators.keys()) - self._compile_seconds(charged)
        cell_seconds = _HOST_CELL_SECONDS / self.cores if self.cores else _GPU_CELL_SECONDS
        lost = len(unfused.kernels) * (_PLANNING_SECONDS + chunks * _LAUNCH_SECONDS + cells * cell_seconds)
        if lost >= saved:
            return None
        return unfused if kernel_cache.add_to_total(fused.values(), lost) < saved else None

    def _compile_seconds(self, texts: Collection[str]) -> float:
        character_seconds = _HOST_CHARACTER_SECONDS if self.cores else _GPU_CHARACTER_SECONDS
        seconds = [_KERNEL_SECONDS + character_seconds * len(text) for text in texts]
        return max([sum(seconds) / self.compilers, *seconds])
