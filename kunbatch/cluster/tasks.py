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

from kunbatch.batch.task import Replay, Staged, Stint
from kunbatch.cluster.state_prepass import first_pass, first_plan
from kunbatch.errors import MachineError
from kunbatch.incremental.checkpoints import Checkpoint, load_checkpoint
from kunbatch.incremental.store import Store
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, open_candidate, open_engine
from kunbatch.runtime.engine import Engine
from kunbatch.util.timer import Stopwatch


@dataclass(frozen=True)
class Start:
    """A checkpoint in the shared storage."""

    record: Path
    is_of_first_pass: bool

    def load(self, job: Job) -> Checkpoint:
        folder = self.record.parent
        if not (found := load_checkpoint(Store(folder, folder), self.record.name, job.survey.symbols)):
            raise MachineError(f"{self.record} is damaged or gone", hint="check the shared storage, and run again")
        return found.moved(first_plan(job), job.plan) if self.is_of_first_pass else found


@dataclass(frozen=True)
class RemoteEngine:
    description: str


@dataclass(frozen=True)
class Reached:
    """A row that the first pass has got to, and what it has taken so far."""

    row: int
    start: Start
    kernels_compiled: int
    seconds: float


@dataclass(frozen=True)
class Computed:
    folder: Path
    staged: Staged
    seconds: float


def describe_engine(name: str, options: Options, _: None) -> Iterator[RemoteEngine]:
    yield RemoteEngine(open_candidate(name, options).description)


@dataclass(frozen=True)
class Computing:
    """`options` name the engine, and `folder` is the run's own, in the shared storage."""

    options: Options
    folder: Path

    def _begin(self) -> tuple[Engine, Store]:
        (own := self.folder / uuid.uuid4().hex).mkdir()
        return open_engine(self.options.engine, self.options.threads, self.options.memory), Store(own, own)

    def _progress(self, stint: Stint) -> Path:
        """Its size is the rows done, so that it is never seen half written."""
        return self.folder / f"{stint.rows.start}.progress"

    def rows_done(self, stint: Stint) -> int:
        return self._progress(stint).stat().st_size if self._progress(stint).exists() else 0

    def pass_first(self, row: int, start: Start | None, marks: Sequence[int], job: Job) -> Iterator[Reached]:
        began, (engine, store) = time.perf_counter(), self._begin()
        steps = first_pass(job, engine, store, self.options, row, start.load(job) if start else None, marks)
        for mark, name, compiled in steps:
            yield Reached(mark, Start(store.staging / name, True), compiled, time.perf_counter() - began)

    def compute(self, stint: Stint, start: Start | None, job: Job) -> Iterator[Computed]:
        began, (engine, store), done = time.perf_counter(), self._begin(), 0
        self._progress(stint).touch()

        def advance(rows: int) -> None:
            nonlocal done
            os.truncate(self._progress(stint), done := done + rows)

        replay = Replay(job, engine, store, self.options, Stopwatch())
        staged = replay.run(stint, start.load(job) if start else None, advance)
        yield Computed(store.staging, staged, time.perf_counter() - began)
