"""Computes a stream's state at the end of the input: from a stored checkpoint if one is sound, and else by replaying.

It takes no lock and writes nothing, so a run may change the stored state meanwhile.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from dataclasses import replace

from kunbatch.errors import UserError
from kunbatch.incremental.invalidation import find_start, sound_checkpoints
from kunbatch.incremental.manifest import Manifest
from kunbatch.live.stream import LiveStream
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.job import make_job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import open_stream
from kunbatch.runtime.engine import Snapshot
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.util.parallel_map import ThreadMap
from kunbatch.util.units import show_count


def replay(
    program: Program,
    dataset: Dataset,
    manifest: Manifest | None,
    engine: CompiledEngine,
    options: Options,
    reporter: Reporter,
) -> LiveStream:
    """Return a stream that stands just after the dataset's last bar. `manifest` is the last run's, if there is one."""
    rows, resume = _where_to_start(program, dataset, manifest, options)
    origin = "the stored state" if resume else "no stored state"
    reporter.note(f"replaying {show_count(len(rows), 'time')} from {dataset.grid.days[rows.start]}, with {origin}")
    with open_stream(program, dataset.reader, rows, options, engine, resume=resume) as stream:
        deque(stream, maxlen=0)
        is_sparse = stream.shape.widest_row is not None
        return LiveStream(engine, program, dataset.grid, stream.executor.snapshot(), is_sparse=is_sparse)


def _where_to_start(
    program: Program, dataset: Dataset, manifest: Manifest | None, options: Options
) -> tuple[range, Snapshot | None]:
    """Return the calendar rows to replay, and the stored state from before them, if one is of use."""
    last_row = range(dataset.horizon - 1, dataset.horizon)
    # The output's settings may leave it no rows, and a run may delete a checkpoint before all of it has been read.
    with suppress(UserError, OSError):
        if manifest:
            job = make_job(program, dataset, ThreadMap(options.threads))
            names = sound_checkpoints(job, manifest, options)
            rows, checkpoint, _ = find_start(job, last_row, program.config.state_path(), names)
            if checkpoint:
                state = checkpoint.snapshot(program.plan)
                return rows, replace(state, arrays=list(state.arrays))
    return program.with_warm_up(last_row), None
