"""Runs a task: one stream from the input to staged files. A local run has one task, and a cluster has many."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.write.parquet_writer import Writer
from kunbatch.guards.checks import ResultChecker
from kunbatch.guards.gaps import GapWatch
from kunbatch.incremental.checkpoints import Checkpoint, CheckpointTaker
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.hash_input import InputRecorder
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.overlap import write_chunks
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver, open_stream
from kunbatch.runtime.engine import Engine
from kunbatch.util.timer import Timer


@dataclass(frozen=True)
class Task:
    """A time range to compute and write as one stream. All the row numbers here are calendar rows."""

    # The rows to write. They cover whole output files.
    rows: range
    # The rows to compute. They end where `rows` ends, and start earlier if there is a warm-up.
    stream: range
    # The rows whose input is counted and hashed for the input record.
    hashed: range
    # The rows that the config's `checks` apply to.
    checked: range
    # The rows before which to take a checkpoint.
    checkpoint_rows: frozenset[int]
    # GapWatch samples one grid cell out of this many, for the warning about gaps.
    sampling_step: int


@dataclass(frozen=True)
class TaskResult:
    """The counts, records and timings from a finished task. Its files are in the staging folder."""

    # The number of rows in each staged file, by name.
    lengths: Mapping[str, int]
    # The name of each checkpoint's record, by calendar row.
    checkpoints: Mapping[int, str]
    # The row counts and day hashes of the task's `hashed` rows only.
    input_record: InputRecord
    # The message of the first check that the results failed.
    failed_check: str | None
    # The sampled counts for the warning about gaps. The counts of several tasks can be added up.
    gap_counts: NDArray[np.int64]
    bars_computed: int
    kernels_compiled: int
    # The time spent on the warm-up, including the wait for its input.
    warm_up_seconds: float


class _WarmUpTimer(StreamObserver):
    """Measures how long a stream takes to get to the first row that it writes."""

    def __init__(self, first_written_row: int) -> None:
        self._first_written_row = first_written_row
        self.start()

    def start(self) -> None:
        """Measure from now on."""
        self._started = time.perf_counter()
        self.seconds = 0.0

    def after_step(self, computed: ComputedChunk) -> None:
        if computed.chunk.start < self._first_written_row:
            self.seconds = time.perf_counter() - self._started


@dataclass(frozen=True)
class TaskRunner:
    """Runs tasks in this process, and leaves their files and checkpoints in the store's staging folder."""

    job: Job
    engine: Engine
    store: StateStore
    options: Options
    timer: Timer

    def run(self, task: Task, resumed: Checkpoint | None, advance: Callable[[int], None]) -> TaskResult:
        """Compute and write one task. `advance` is called with the number of calendar rows in each finished chunk."""
        program = self.job.program
        dataset = self.job.dataset
        output = replace(self.job.output, rows=task.rows)

        recorder = InputRecorder(dataset.reader, range(task.hashed.start, self.job.read_rows.stop))
        checkpoints = CheckpointTaker(self.store, task.checkpoint_rows, dataset.grid.symbols)
        gaps = GapWatch(program, dataset, task.rows, task.sampling_step)
        checker = ResultChecker(program, self.job.output, task.checked)
        warm_up = _WarmUpTimer(task.rows.start)

        with (
            open_stream(
                program,
                dataset.reader,
                task.stream,
                self.options,
                self.engine,
                observers=[recorder, checkpoints, gaps, checker, warm_up],
                output=output,
                resume=resumed.snapshot if resumed else None,
                breaks={task.rows.start, *task.checkpoint_rows},
                scratch=self.store.staging,
                timer=self.timer,
            ) as stream,
            self.timer.on("write"),
            Writer(output, self.store.staging, self.options.threads) as writer,
        ):
            warm_up.start()
            bars_computed = write_chunks(
                stream.chunks,
                lambda chunk: stream.step(chunk).output,
                writer,
                stream.schedule.waiting,
                advance,
                self.timer,
            )
        return TaskResult(
            lengths=writer.lengths,
            checkpoints=checkpoints.names,
            input_record=recorder.input_record.part(task.hashed),
            failed_check=checker.failure,
            gap_counts=gaps.counts(),
            bars_computed=bars_computed,
            kernels_compiled=stream.executor.kernels_compiled,
            warm_up_seconds=warm_up.seconds,
        )
