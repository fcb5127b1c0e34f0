"""Defines the Scheduler protocol for computing a run's task, and the local scheduler, which works in this process."""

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
    """Computes a run's task, either in this process or on a cluster."""

    @property
    def engine_name(self) -> str:
        """The name of the engine that will compute the task. The first use of this property chooses the engine."""

    def stage(
        self, job: Job, task: Task, resumed: Checkpoint | None, store: StateStore, advance: Callable[[int], None]
    ) -> tuple[TaskResult, ClusterWork | None]:
        """Compute a task, and leave its files and checkpoints in the store's staging folder.

        `resumed` is the checkpoint to start from, if any. After each part of the work, `advance` is called with the
        number of calendar rows just finished.
        """


@dataclass(frozen=True)
class LocalScheduler:
    """Computes the whole task as one stream in this process."""

    job: Job
    options: Options
    reporter: Reporter
    timer: Timer

    @cached_property
    def _engine(self) -> Engine:
        memory = stream_memory(self.job.program.plan, self.job.dataset.reader, self.job.read_rows)
        return choose_engine(self.options, ENGINES, self.reporter, least_memory=memory.total_bytes(1))

    @property
    def engine_name(self) -> str:
        return self._engine.name

    def stage(
        self, job: Job, task: Task, resumed: Checkpoint | None, store: StateStore, advance: Callable[[int], None]
    ) -> tuple[TaskResult, None]:
        runner = TaskRunner(job, self._engine, store, self.options, self.timer)
        return runner.run(task, resumed, advance), None
