"""Who computes a run: this process alone, or a cluster in its place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from kunbatch.batch.task import Task, TaskResult, TaskRunner
from kunbatch.incremental.checkpoints import Checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.stream import stream_memory
from kunbatch.pipeline.summary import ClusterWork
from kunbatch.runtime.engine import ENGINES, Engine
from kunbatch.util.timer import Timer


class Scheduler(Protocol):
    @property
    def engine_name(self) -> str:
        """The engine is chosen when this is first asked."""

    def stage(
        self, job: Job, task: Task, resumed: Checkpoint | None, store: StateStore, advance: Callable[[int], None]
    ) -> tuple[TaskResult, ClusterWork | None]:
        """Leaves the stint's files and checkpoints in the store's staging folder."""


@dataclass(frozen=True)
class LocalScheduler:
    job: Job
    options: Options
    reporter: Reporter
    timer: Timer

    @cached_property
    def _engine(self) -> Engine:
        least_memory = stream_memory(self.job.program.plan, self.job.dataset.reader, self.job.read_rows).of(1)
        return choose_engine(self.options, ENGINES, self.reporter, least_memory)

    @property
    def engine_name(self) -> str:
        return self._engine.name

    def stage(
        self, job: Job, task: Task, resumed: Checkpoint | None, store: StateStore, advance: Callable[[int], None]
    ) -> tuple[TaskResult, None]:
        return TaskRunner(job, self._engine, store, self.options, self.timer).run(task, resumed, advance), None
