"""One stream of a run, from the input to files in a staging folder. A local run has one, and a cluster many."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.data.read.day_hashes import InputHasher, InputRecord
from kunbatch.data.write.end_of_day import to_write
from kunbatch.data.write.parquet_writer import Writer
from kunbatch.guards.checks import check_results
from kunbatch.guards.gaps import GapWatch
from kunbatch.incremental.checkpoints import Checkpoint, taking_checkpoints
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, choose_schedule, stream_shape
from kunbatch.pipeline.overlap import read_ahead, stream
from kunbatch.runtime.engine import Engine, Snapshot
from kunbatch.util.timer import Timer


@dataclass(frozen=True)
class Task:
    # The calendar rows to write, which are whole files; and those to compute, which end with them.
    rows: range
    stream: range
    # Those to fill the ledger in for, and those that `checks` cover.
    hashed: range
    checked: range
    # Those before which to take a checkpoint.
    due: frozenset[int]
    # Of how many cells one is sampled for the warning about gaps.
    sampled: int


@dataclass(frozen=True)
class TaskResult:
    """What a stint leaves, beside its files."""

    # Each file's rows.
    lengths: Mapping[str, int]
    checkpoints: Mapping[int, str]
    # Of the hashed rows alone.
    input_record: InputRecord
    # The message of the first check that the results failed.
    failed_check: str | None
    gap_counts: NDArray[np.int64]
    bars_computed: int
    kernels_compiled: int
    # What computing the rows before the first written one took, with the wait for their input.
    replay_seconds: float


@dataclass(frozen=True)
class TaskRunner:
    job: Job
    engine: Engine
    store: StateStore
    options: Options
    timer: Timer

    def run(self, task: Task, resumed: Checkpoint | None, advance: Callable[[int], None]) -> TaskResult:
        job, timer, target = self.job, self.timer, replace(self.job.target, rows=task.rows)
        rows_before, earlier_bars = (resumed.rows_before, resumed.before) if resumed else (0, None)
        needs = job.estimate_memory(job.plan, task.stream, rows_before)
        breaks = {task.rows.start, *task.due}
        schedule = choose_schedule(needs, task.stream, self.options, self.engine, target.file_starts, breaks)
        digests = InputHasher(job.grid, range(task.hashed.start, job.read.stop), len(job.visibilities))
        watch, reduce = GapWatch(job, task.rows, task.sampled), to_write(target)
        checkpoints: dict[int, str] = {}
        failed_check: str | None = None

        room = replace(schedule.scan_budget, scratch=self.store.staging)
        with read_ahead(job.reader.chunks(schedule.ranges, room, digests, earlier_bars)) as chunks:
            with timer.on("compile"):
                executor = self.engine.prepare(job.roots, job.plan, stream_shape(needs, schedule, rows_before))
            if resumed:
                with timer.on("read"):
                    executor.restore(Snapshot(rows_before, resumed.state))
            compiled = executor.kernels_compiled
            compute = taking_checkpoints(executor, task.due, job.grid.symbols, self.store, checkpoints)
            compute = watch.around(compute)
            started = warm = time.perf_counter()

            def written(chunk: Chunk) -> tuple[Chunk, Results]:
                nonlocal failed_check, warm
                reduced = reduce(chunk, compute(chunk))
                failed_check = failed_check or check_results(job, task.checked, *reduced)
                warm = time.perf_counter() if chunk.start < task.rows.start else warm
                return reduced

            with timer.on("write"), Writer(target, self.store.staging, self.options.threads) as writer:
                computed = stream(chunks, written, writer, schedule.waiting, advance, timer)
        input_record = digests.input_record.part(task.hashed)
        return TaskResult(
            writer.lengths, checkpoints, input_record, failed_check, watch.counts(), computed, compiled, warm - started
        )
