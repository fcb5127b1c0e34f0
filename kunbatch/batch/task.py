"""Runs a task: one stream from the input to staged files. A local run has one task, and a cluster has many."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.operator_plan import operator_plan
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.write.parquet_writer import Writer
from kunbatch.data.write.restated_values import Restated
from kunbatch.data.write.reused_columns import ReusedColumns
from kunbatch.guards.checks import ResultChecker
from kunbatch.guards.gaps import GapWatch
from kunbatch.incremental.checkpoints import Checkpoint, CheckpointTaker
from kunbatch.incremental.compiled_graph import plan_to_recompute
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.hash_input import InputRecorder
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.overlap import write_chunks
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver, open_stream
from kunbatch.plan import Plan
from kunbatch.runtime.engine import Engine
from kunbatch.runtime.paired_executor import EarlierPlan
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
    # The rows before which to take a checkpoint. The stream's end may be among them.
    checkpoint_rows: frozenset[int]
    # GapWatch samples one grid cell out of this many, for the warning about gaps.
    sampling_step: int
    # The columns to take from the stored files. The task's checkpoints lack the state that only these columns need.
    reused: ReusedColumns | None = None
    # The last graph that ran on its own kernels. They may compute reused columns sooner than those could be read.
    compiled_graph: str | None = None

    def program_of(self, job: Job) -> Program:
        """Return the part of a job's program that this task computes."""
        return job.program.without(self.reused.names if self.reused else ())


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
    # The sampled counts for the warning about gaps, which are 0 for a factor that was read back. The counts of several
    # tasks can be added up.
    gap_counts: NDArray[np.int64]
    # Each factor's share of nulls at the output's last time, or None if the task did not write that time.
    last_missing: Mapping[str, float] | None
    # For each file that reuses columns, the changes to its stored rows.
    restated: Mapping[str, Restated]
    bars_computed: int
    kernels_compiled: int
    # Whether the whole program's own kernels are compiled, and did the work.
    ran_own_kernels: bool
    # The time spent on the warm-up, including the wait for its input.
    warm_up_seconds: float

    @classmethod
    def merge(cls, parts: Sequence[TaskResult]) -> TaskResult:
        """Merge the results of consecutive tasks."""
        return cls(
            lengths={name: length for part in parts for name, length in part.lengths.items()},
            checkpoints={row: name for part in parts for row, name in part.checkpoints.items()},
            input_record=InputRecord.concatenate([part.input_record for part in parts]),
            failed_check=next((part.failed_check for part in parts if part.failed_check), None),
            gap_counts=np.sum([part.gap_counts for part in parts], axis=0),
            last_missing=next((part.last_missing for part in parts if part.last_missing is not None), None),
            restated={name: counts for part in parts for name, counts in part.restated.items()},
            bars_computed=sum(part.bars_computed for part in parts),
            kernels_compiled=sum(part.kernels_compiled for part in parts),
            ran_own_kernels=any(part.ran_own_kernels for part in parts),
            warm_up_seconds=sum(part.warm_up_seconds for part in parts),
        )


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
        dataset = self.job.dataset
        with self.timer.on("compile"):
            program, earlier, read_back = self._divide_work(task, is_resumed=resumed is not None)
        output = replace(self.job.output, rows=task.rows, reused=read_back)
        # The part of the program whose results the stream returns.
        returned = self.job.program.without(read_back.names if read_back else ())

        recorder = InputRecorder(dataset.reader, range(task.hashed.start, self.job.read_rows.stop))
        checkpoints = CheckpointTaker(self.store, program.plan, task.checkpoint_rows, dataset.grid.symbols)
        gaps = GapWatch(returned, dataset, task.rows, task.sampling_step)
        checker = ResultChecker(returned, self.job.output, task.checked)
        warm_up = _WarmUpTimer(task.rows.start)

        with (
            open_stream(
                self.job.program,
                dataset.reader,
                task.stream,
                self.options,
                self.engine,
                observers=[recorder, checkpoints, gaps, checker, warm_up],
                output=output,
                resume=resumed.snapshot(program.plan) if resumed else None,
                breaks={task.rows.start, *task.checkpoint_rows},
                scratch=self.store.staging,
                plan=program.plan,
                earlier=earlier,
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
            checkpoints.take(task.stream.stop, stream.executor)
        return TaskResult(
            lengths=writer.lengths,
            checkpoints=checkpoints.names,
            input_record=recorder.input_record.part(task.hashed),
            failed_check=checker.failure,
            gap_counts=_for_all_factors(self.job.program, returned, gaps.counts()),
            last_missing=writer.last_missing,
            restated=writer.restated,
            bars_computed=bars_computed,
            kernels_compiled=stream.executor.kernels_compiled,
            ran_own_kernels=program is self.job.program and stream.plan is program.plan,
            warm_up_seconds=warm_up.seconds,
        )

    def _divide_work(self, task: Task, *, is_resumed: bool) -> tuple[Program, EarlierPlan | None, ReusedColumns | None]:
        """Return the program to compute, an earlier plan that computes more columns, and the columns to read back."""
        whole = self.job.program
        program = task.program_of(self.job)
        reused = task.reused
        # A checkpoint within an edit holds the state of the edited columns only.
        if not reused or is_resumed:
            return program, None, reused
        if self._has_kernels_only_for(whole.plan, program.plan):
            return whole, None, reused.without(reused.names)
        bars = int(self.job.dataset.grid.bar_counts[task.rows.start : task.rows.stop].sum())
        graph = task.compiled_graph
        if graph and (earlier := plan_to_recompute(graph, whole, reused.names, self.engine, task.stream, bars)):
            return program, earlier, reused.without(earlier.results)
        return program, None, reused

    def _has_kernels_only_for(self, whole: Plan, part: Plan) -> bool:
        """Return whether a part of a plan would need compiling but the whole would not, as after `kunbatch compile`."""
        ways = filter(None, [part, operator_plan(part)])
        return not any(map(self.engine.has_compiled, ways)) and self.engine.has_compiled(whole)


def _for_all_factors(whole: Program, part: Program, counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return counts with a row for each of a program's factors, given those for the factors of a part of it."""
    counted = {factor.name for factor in part.formulas.factors}
    all_counts = np.zeros((len(whole.formulas.factors), counts.shape[1]), np.int64)
    all_counts[[factor.name in counted for factor in whole.formulas.factors]] = counts
    return all_counts
