"""A run's stint, computed in ranges by a cluster and put together as if by one stream."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kunbatch.batch.task import Task, TaskResult
from kunbatch.cluster.partition import cut
from kunbatch.cluster.tasks import (
    PrepassProgress,
    RangeComputer,
    RangeResult,
    RemoteEngine,
    SharedCheckpoint,
    describe_engine,
)
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.errors import EngineUnavailableError
from kunbatch.incremental.checkpoints import Checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.ir.nodes import ALL_ROWS
from kunbatch.pipeline.hash_input import hash_rows
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter, first_that_works
from kunbatch.pipeline.summary import ClusterWork
from kunbatch.runtime.engine import CAPABILITIES
from kunbatch.util.timer import Timer
from kunbatch.util.units import show_count

if TYPE_CHECKING:
    from kunbatch.cluster.pool import WorkerPool


@dataclass(frozen=True)
class ClusterScheduler:
    pool: WorkerPool
    options: Options
    reporter: Reporter
    timer: Timer

    def _try_engine(self, name: str) -> RemoteEngine:
        needs_gpu = CAPABILITIES[name].needs_gpu
        if needs_gpu and not self.pool.slots(on_gpu=True):
            hint = "`ray status` shows what there is; or use --engine cpu"
            raise EngineUnavailableError(f"no node has a GPU and {show_count(self.pool.threads, 'CPU')}", hint=hint)
        found: list[RemoteEngine] = []
        task = partial(describe_engine, name, self.options)
        self.pool.start(task, self.pool.share(None), found.append, on_gpu=needs_gpu)
        self.pool.finish()
        return found[0]

    @cached_property
    def engine_name(self) -> str:
        candidates = [name for name, capabilities in CAPABILITIES.items() if capabilities.can_resume]
        name, _ = first_that_works(self.options.engine, candidates, self._try_engine, self.reporter, "on Ray")
        return name

    def stage(
        self, job: Job, task: Task, resumed: Checkpoint | None, store: StateStore, advance: Callable[[int], None]
    ) -> tuple[TaskResult, ClusterWork]:
        workers = self.pool.slots(on_gpu=CAPABILITIES[self.engine_name].needs_gpu)
        tasks = cut(job, task, workers)
        with self.timer.on("read"):
            # The first pass goes through what lies before the first range's stream, but reads only some columns.
            passed = job.dataset.grid.whole_days(range(task.hashed.start, tasks[0].hashed.start), self.pool.workers)
            input_records = self.pool.map(partial(hash_rows, self.options, self.pool.folder), job, passed)
        with self.timer.on("compute"):
            start = SharedCheckpoint(store.folder / resumed.name, False) if resumed else None
            reached, computed = self._compute(job, task, tasks, start, advance)
        with self.timer.on("write"):
            for each in computed:
                _move_files(each.folder, store.staging)

        prepass_seconds, compiled = (reached[-1].seconds, reached[-1].kernels_compiled) if reached else (0, 0)
        staged = _end_to_end([each.staged for each in computed], input_records, compiled)
        seconds = prepass_seconds + sum(each.seconds for each in computed), staged.replay_seconds, prepass_seconds
        return staged, ClusterWork(workers, len(tasks), *(round(each, 3) for each in seconds))

    def _compute(
        self,
        job: Job,
        whole: Task,
        tasks: Sequence[Task],
        start: SharedCheckpoint | None,
        advance: Callable[[int], None],
    ) -> tuple[list[PrepassProgress], list[RangeResult]]:
        """Each range is handed to Ray as soon as what it starts from is there."""
        computer = RangeComputer(replace(self.options, engine=self.engine_name), self.pool.folder)
        reached, computed = list[PrepassProgress](), dict[Task, RangeResult]()
        submit = partial(self.pool.start, shared=self.pool.share(job), on_gpu=CAPABILITIES[self.engine_name].needs_gpu)

        def begin(row: int, start: SharedCheckpoint | None) -> None:
            for task in (each for each in tasks if each.stream.start == row):
                submit(partial(computer.compute, task, start), hear=partial(computed.__setitem__, task))

        def go_on(found: PrepassProgress) -> None:
            reached.append(found)
            begin(found.row, found.start)

        later = sorted({each.stream.start for each in tasks} - {whole.stream.start})
        if later and job.program.look_back == ALL_ROWS:
            submit(partial(computer.pass_first, whole.stream.start, start, later), hear=go_on)
            later = []
        begin(whole.stream.start, start)
        for row in later:
            begin(row, None)

        self.pool.finish(_teller(computer, whole, tasks, computed, advance))
        return reached, [computed[each] for each in tasks]


def _teller(
    computer: RangeComputer,
    whole: Task,
    tasks: Sequence[Task],
    finished: Collection[Task],
    advance: Callable[[int], None],
) -> Callable[[], None]:
    """Tells of the whole stream's rows, as a local run would: what a range replays is another's."""
    told = 0

    def tell() -> None:
        nonlocal told
        done = 0
        for task in tasks:
            row = task.stream.stop if task in finished else task.stream.start + computer.rows_done(task)
            done += max(0, row - (whole.stream.start if task is tasks[0] else task.rows.start))
        if done > told:
            advance(done - told)
            told = done

    return tell


def _move_files(folder: Path, to: Path) -> None:
    for path in list(folder.iterdir()):
        path.replace(to / path.name)


def _end_to_end(parts: Sequence[TaskResult], earlier: Sequence[InputRecord], compiled: int) -> TaskResult:
    return TaskResult(
        lengths={name: rows for each in parts for name, rows in each.lengths.items()},
        checkpoints={row: name for each in parts for row, name in each.checkpoints.items()},
        input_record=InputRecord.end_to_end([*earlier, *(each.input_record for each in parts)]),
        failed_check=next(filter(None, (part.failed_check for part in parts)), None),
        gap_counts=np.sum([each.gap_counts for each in parts], axis=0),
        bars_computed=sum(each.bars_computed for each in parts),
        kernels_compiled=compiled + sum(each.kernels_compiled for each in parts),
        replay_seconds=sum(each.replay_seconds for each in parts),
    )
