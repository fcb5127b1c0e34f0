"""What a worker is asked to do. Each task yields its results, and may be tried again.

Every try writes in a new folder, so that one which was taken for dead can never touch another's files.
"""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kunbatch.batch.task import Task, TaskResult, TaskRunner
from kunbatch.cluster.state_prepass import prepass_plan, run_state_prepass
from kunbatch.errors import MachineError
from kunbatch.incremental.checkpoints import Checkpoint, load_checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, open_candidate, open_engine
from kunbatch.runtime.engine import Engine
from kunbatch.util.timer import Timer


@dataclass(frozen=True)
class SharedCheckpoint:
    """A checkpoint in the shared storage."""

    record: Path
    is_of_first_pass: bool

    def load(self, job: Job) -> Checkpoint:
        folder = self.record.parent
        if not (found := load_checkpoint(StateStore(folder, folder), self.record.name, job.dataset.grid.symbols)):
            raise MachineError(f"{self.record} is damaged or gone", hint="check the shared storage, and run again")
        return found.moved(prepass_plan(job.program), job.program.plan) if self.is_of_first_pass else found


@dataclass(frozen=True)
class RemoteEngine:
    description: str


@dataclass(frozen=True)
class PrepassProgress:
    """A row that the first pass has got to, and what it has taken so far."""

    row: int
    start: SharedCheckpoint
    kernels_compiled: int
    seconds: float


@dataclass(frozen=True)
class RangeResult:
    folder: Path
    staged: TaskResult
    seconds: float


def describe_engine(name: str, options: Options, _: None) -> Iterator[RemoteEngine]:
    yield RemoteEngine(open_candidate(name, options).description)


@dataclass(frozen=True)
class RangeComputer:
    """`options` name the engine, and `folder` is the run's own, in the shared storage."""

    options: Options
    folder: Path

    def _begin(self) -> tuple[Engine, StateStore]:
        (own := self.folder / uuid.uuid4().hex).mkdir()
        return open_engine(self.options.engine, self.options.threads, self.options.memory), StateStore(own, own)

    def _progress(self, task: Task) -> Path:
        """Its size is the rows done, so that it is never seen half written."""
        return self.folder / f"{task.rows.start}.progress"

    def rows_done(self, task: Task) -> int:
        return self._progress(task).stat().st_size if self._progress(task).exists() else 0

    def pass_first(
        self, row: int, start: SharedCheckpoint | None, marks: Sequence[int], job: Job
    ) -> Iterator[PrepassProgress]:
        began, (engine, store) = time.perf_counter(), self._begin()
        steps = run_state_prepass(
            job.program, job.dataset, engine, store, self.options, row, start.load(job) if start else None, marks
        )
        for mark, name, compiled in steps:
            yield PrepassProgress(
                mark, SharedCheckpoint(store.staging / name, True), compiled, time.perf_counter() - began
            )

    def compute(self, task: Task, start: SharedCheckpoint | None, job: Job) -> Iterator[RangeResult]:
        began, (engine, store), done = time.perf_counter(), self._begin(), 0
        self._progress(task).touch()

        def advance(rows: int) -> None:
            nonlocal done
            os.truncate(self._progress(task), done := done + rows)

        replay = TaskRunner(job, engine, store, self.options, Timer())
        staged = replay.run(task, start.load(job) if start else None, advance)
        yield RangeResult(store.staging, staged, time.perf_counter() - began)
