"""The calls that workers run: trying an engine, the state pre-pass, and computing a time range.

Each call yields its results, and Ray may retry it. Every attempt writes to a new folder, so attempts never touch each
other's files, even if Ray retries a call that is in fact still running.
"""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kunbatch.batch.task import Task, TaskResult, TaskRunner
from kunbatch.cluster.state_prepass import run_state_prepass
from kunbatch.errors import MachineError
from kunbatch.incremental.checkpoints import Checkpoint, load_checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, open_candidate, open_engine
from kunbatch.runtime.engine import Engine
from kunbatch.util.timer import Timer


def _load_shared(path: Path | None, job: Job) -> Checkpoint | None:
    """Load the checkpoint at a path on the shared storage, if a path is given."""
    if path is None:
        return None
    if not (checkpoint := load_checkpoint(path, job.dataset.grid.symbols)):
        raise MachineError(f"{path} is damaged or gone", hint="check the shared storage, and run again")
    return checkpoint


@dataclass(frozen=True)
class RemoteEngine:
    """The description of an engine that a worker has opened."""

    description: str


@dataclass(frozen=True)
class PrepassProgress:
    """The state pre-pass's report that it has staged the checkpoint for a calendar row."""

    row: int
    checkpoint: Path
    # The next two fields are totals since the pre-pass started.
    kernels_compiled: int
    seconds: float


@dataclass(frozen=True)
class RangeResult:
    """A worker's report that it has finished a time range."""

    # The folder that holds the range's files and checkpoints.
    folder: Path
    task_result: TaskResult
    seconds: float


def describe_engine(name: str, options: Options, _: None) -> Iterator[RemoteEngine]:
    """Open an engine on this worker, and yield its description."""
    yield RemoteEngine(open_candidate(name, options).description)


@dataclass(frozen=True)
class RangeComputer:
    """Runs time ranges and the state pre-pass on a worker. The driver itself calls only `rows_done`."""

    # `options.engine` is the engine that the driver chose, never `auto`.
    options: Options
    # This run's own folder on the shared storage.
    folder: Path

    def _start_attempt(self) -> tuple[Engine, StateStore]:
        """Open the engine, and make a new folder for this attempt's files."""
        attempt_folder = self.folder / uuid.uuid4().hex
        attempt_folder.mkdir()
        engine = open_engine(self.options.engine, self.options.threads, self.options.memory)
        return engine, StateStore(attempt_folder, attempt_folder)

    def _progress_file(self, task: Task) -> Path:
        """Return the path of a task's progress file, whose size in bytes is the number of rows done.

        The count is stored as a size because a reader can never see a size half written.
        """
        return self.folder / f"{task.rows.start}.progress"

    def rows_done(self, task: Task) -> int:
        """Return how many rows of the task's stream a worker has finished."""
        path = self._progress_file(task)
        return path.stat().st_size if path.exists() else 0

    def run_prepass(
        self, whole: Task, start_from: Path | None, checkpoint_rows: Sequence[int], job: Job
    ) -> Iterator[PrepassProgress]:
        """Run the state pre-pass for a whole task, and yield a report at each of `checkpoint_rows`."""
        started = time.perf_counter()
        engine, store = self._start_attempt()
        steps = run_state_prepass(
            job, whole, engine, store, self.options, _load_shared(start_from, job), checkpoint_rows
        )
        for row, name, kernels_compiled in steps:
            yield PrepassProgress(row, store.staging / name, kernels_compiled, time.perf_counter() - started)

    def compute(self, task: Task, start_from: Path | None, job: Job) -> Iterator[RangeResult]:
        """Compute and write one time range, and yield its result."""
        started = time.perf_counter()
        engine, store = self._start_attempt()
        progress_file = self._progress_file(task)
        progress_file.touch()
        rows_done = 0

        def advance(rows: int) -> None:
            nonlocal rows_done
            rows_done += rows
            os.truncate(progress_file, rows_done)

        resumed = _load_shared(start_from, job)
        result = TaskRunner(job, engine, store, self.options, Timer()).run(task, resumed, advance)
        yield RangeResult(store.staging, result, time.perf_counter() - started)
