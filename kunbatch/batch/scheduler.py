"""Who computes a run: this process alone, or a cluster in its place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from kunbatch.batch.task import Replay, Staged, Stint
from kunbatch.incremental.checkpoints import Checkpoint
from kunbatch.incremental.store import Store
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import ENGINES, Options, Reporter, choose_engine
from kunbatch.pipeline.summary import ClusterWork
from kunbatch.runtime.engine import Engine
from kunbatch.util.timer import Stopwatch


class Crew(Protocol):
    @property
    def engine_name(self) -> str:
        """The engine is chosen when this is first asked."""

    def stage(
        self, job: Job, stint: Stint, resumed: Checkpoint | None, store: Store, advance: Callable[[int], None]
    ) -> tuple[Staged, ClusterWork | None]:
        """Leaves the stint's files and checkpoints in the store's staging folder."""


@dataclass(frozen=True)
class Alone:
    job: Job
    options: Options
    reporter: Reporter
    clock: Stopwatch

    @cached_property
    def _engine(self) -> Engine:
        least_memory = self.job.footprint(self.job.plan, self.job.read).of(1)
        return choose_engine(self.options, ENGINES, self.reporter, least_memory)

    @property
    def engine_name(self) -> str:
        return self._engine.name

    def stage(
        self, job: Job, stint: Stint, resumed: Checkpoint | None, store: Store, advance: Callable[[int], None]
    ) -> tuple[Staged, None]:
        return Replay(job, self._engine, store, self.options, self.clock).run(stint, resumed, advance), None
