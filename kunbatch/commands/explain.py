"""`kunbatch explain`: the facts of a plan that a person can act on."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kunbatch.config import Overrides, Url
from kunbatch.data.storage.listing import Location, is_pattern
from kunbatch.errors import UserError
from kunbatch.ir.nodes import Node, series_inputs
from kunbatch.passes.fusion import is_at_hand
from kunbatch.pipeline.chunking import ChunkSchedule, MemoryEstimate, estimate_memory
from kunbatch.pipeline.job import Formulas, Job, load_formulas, load_job
from kunbatch.pipeline.options import Options, choose_schedule
from kunbatch.util.limits import WINDOW

# The size that memory is given for where there is no input to measure.
_ASSUMED_SYMBOLS = 5_000


@dataclass(frozen=True)
class Explanation:
    formulas: Formulas
    # Terms with more than one reader, and how many they have.
    shared: list[tuple[Node, int]]
    memory: MemoryEstimate
    schedule: ChunkSchedule
    # None without input.
    rows: int | None


def explain(file: Path, overrides: Overrides, options: Options) -> Explanation:
    formulas = load_formulas(file, overrides)
    paths: list[Location] = []
    with suppress(UserError):
        paths = formulas.config.input_paths()
    if overrides.input or any(isinstance(e, Url) or e.exists() or is_pattern(str(e)) for e in paths):
        formulas = load_job(file, overrides, options.threads)

    plan = formulas.plan
    readers = Counter(series for kernel in plan.kernels for node in kernel.nodes for series in set(series_inputs(node)))
    shared = [(node, count) for node, count in readers.most_common() if count > 1 and not is_at_hand(node, node)]
    if isinstance(formulas, Job):
        rows, files = formulas.with_warm_up(formulas.rows()), formulas.target.file_starts
        needs = formulas.estimate_memory(plan, rows)
    else:
        rows, files = range(WINDOW), []
        needs = estimate_memory(
            plan, _ASSUMED_SYMBOLS, len(rows), formulas.look_ahead, len(formulas.config.output.keep)
        )
    schedule = choose_schedule(needs, rows, options, None, files)
    return Explanation(formulas, shared, needs, schedule, len(rows) if isinstance(formulas, Job) else None)
