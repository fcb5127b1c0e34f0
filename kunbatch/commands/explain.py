"""`kunbatch explain`: describes a config's plan and estimates its memory, without computing anything."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kunbatch.config import Overrides, Url
from kunbatch.data.storage.listing import Location, is_glob
from kunbatch.errors import UserError
from kunbatch.ir.analysis import series_inputs
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import is_directly_readable
from kunbatch.pipeline.chunking import ChunkSchedule
from kunbatch.pipeline.inputs import open_config
from kunbatch.pipeline.job import scan_job
from kunbatch.pipeline.memory_estimate import MemoryEstimate, estimate_memory
from kunbatch.pipeline.options import Options, choose_schedule
from kunbatch.pipeline.program import Program, load_program
from kunbatch.pipeline.stream import stream_memory
from kunbatch.util.limits import WINDOW

# If there is no input to measure, memory is estimated for a market with this many symbols.
_ASSUMED_SYMBOLS = 5_000


@dataclass(frozen=True)
class Explanation:
    """The facts that `kunbatch explain` prints."""

    program: Program
    # The terms that several other terms read, each with its number of readers.
    shared_terms: list[tuple[Node, int]]
    memory: MemoryEstimate
    schedule: ChunkSchedule
    # The number of calendar rows to compute, including the warm-up. None if there is no input.
    rows: int | None


def explain(file: Path, overrides: Overrides, options: Options) -> Explanation:
    """Describe a config's plan.

    The memory estimate is for the real input if it exists, and otherwise for a typical market.
    """
    program = load_program(file, overrides)
    if overrides.input or _has_input(program):
        program, inputs = open_config(file, overrides)
        job = scan_job(program, inputs, options.threads)
        rows = program.with_warm_up(job.output.rows)
        memory = stream_memory(program.plan, job.dataset.reader, rows)
        schedule = choose_schedule(memory, rows, options, None, job.output.file_starts)
        return Explanation(program, _shared_terms(program), memory, schedule, len(rows))
    kept_columns = len(program.config.output.keep)
    memory = estimate_memory(program.plan, _ASSUMED_SYMBOLS, WINDOW, program.look_ahead, kept_columns)
    schedule = choose_schedule(memory, range(WINDOW), options, None)
    return Explanation(program, _shared_terms(program), memory, schedule, None)


def _has_input(program: Program) -> bool:
    """Return whether the config names input that may exist. URLs and glob patterns are assumed to exist."""
    paths: list[Location] = []
    with suppress(UserError):
        paths = program.config.input_paths()
    return any(isinstance(path, Url) or path.exists() or is_glob(str(path)) for path in paths)


def _shared_terms(program: Program) -> list[tuple[Node, int]]:
    """Return the computed terms that several other terms read, with their numbers of readers, most readers first."""
    nodes = [node for kernel in program.plan.kernels for node in kernel.nodes]
    readers = Counter(series for node in nodes for series in set(series_inputs(node)))
    return [
        (node, count) for node, count in readers.most_common() if count > 1 and not is_directly_readable(node, node)
    ]
