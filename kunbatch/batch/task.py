"""One stream of a run, from the input to files in a staging folder. A local run has one, and a cluster many."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.data.read.day_hashes import Digests, Ledger
from kunbatch.data.write.end_of_day import to_write
from kunbatch.data.write.parquet_writer import Writer
from kunbatch.guards.checks import check_results
from kunbatch.guards.gaps import GapWatch
from kunbatch.incremental.checkpoints import Checkpoint, taking_checkpoints
from kunbatch.incremental.store import Store
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, choose_pace, stream_shape
from kunbatch.pipeline.overlap import read_ahead, stream
from kunbatch.runtime.engine import Engine
from kunbatch.runtime.executor import Runner
from kunbatch.util.timer import Stopwatch


@dataclass(frozen=True)
class Stint:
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
class Staged:
    """What a stint leaves, beside its files."""

    # Each file's rows.
    lengths: Mapping[str, int]
    checkpoints: Mapping[int, str]
    # Of the hashed rows alone.
    ledger: Ledger
    # The message of the first check that the results failed.
    failed_check: str | None
    gap_counts: NDArray[np.int64]
    bars_computed: int
    kernels_compiled: int
    # What computing the rows before the first written one took, with the wait for their input.
    replay_seconds: float


@dataclass(frozen=True)
class Replay:
    job: Job
    engine: Engine
    store: Store
    options: Options
    clock: Stopwatch

    def run(self, stint: Stint, resumed: Checkpoint | None, advance: Callable[[int], None]) -> Staged:
        job, clock, target = self.job, self.clock, replace(self.job.target, rows=stint.rows)
        rows_before, earlier_bars = (resumed.rows_before, resumed.before) if resumed else (0, None)
        needs = job.footprint(job.plan, stint.stream, rows_before)
        breaks = {stint.rows.start, *stint.due}
        pace = choose_pace(needs, stint.stream, self.options, self.engine, target.file_starts, breaks)
        digests = Digests(job.survey, range(stint.hashed.start, job.read.stop), len(job.sights))
        watch, reduce = GapWatch(job, stint.rows, stint.sampled), to_write(target)
        checkpoints: dict[int, str] = {}
        failed_check: str | None = None

        room = replace(pace.room, scratch=self.store.staging)
        with read_ahead(job.reader.chunks(pace.cuts, room, digests, earlier_bars)) as chunks:
            with clock.on("compile"):
                compute, compiled = self.engine.prepare(job.roots, job.plan, stream_shape(needs, pace, rows_before))
            if isinstance(compute, Runner):
                if resumed:
                    with clock.on("read"):
                        compute.resume(rows_before, resumed.carried)
                compute = taking_checkpoints(compute, stint.due, job.survey.symbols, self.store, checkpoints)
            compute = watch.around(compute)
            started = warm = time.perf_counter()

            def written(chunk: Chunk) -> tuple[Chunk, Results]:
                nonlocal failed_check, warm
                reduced = reduce(chunk, compute(chunk))
                failed_check = failed_check or check_results(job, stint.checked, *reduced)
                warm = time.perf_counter() if chunk.start < stint.rows.start else warm
                return reduced

            with clock.on("write"), Writer(target, self.store.staging, self.options.threads) as writer:
                computed = stream(chunks, written, writer, pace.waiting, advance, clock)
        ledger = digests.ledger.part(stint.hashed)
        return Staged(
            writer.lengths, checkpoints, ledger, failed_check, watch.counts(), computed, compiled, warm - started
        )
