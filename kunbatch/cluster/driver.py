"""The cluster scheduler: hands a task's time ranges to workers, and merges their results as if from one stream."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kunbatch.batch.task import Task, TaskResult
from kunbatch.cluster.partition import split_task
from kunbatch.cluster.tasks import (
    PrepassProgress,
    RangeComputer,
    RangeResult,
    RemoteEngine,
    describe_engine,
)
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.errors import EngineUnavailableError
from kunbatch.incremental.checkpoints import Checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.ir.analysis import ALL_ROWS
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
    """Computes a run's task on the workers of a Ray cluster. It implements the Scheduler protocol."""

    pool: WorkerPool
    options: Options
    reporter: Reporter
    timer: Timer

    def _try_engine(self, name: str) -> RemoteEngine:
        """Open an engine on one worker, and return its description. Raise an error if it does not work there."""
        needs_gpu = CAPABILITIES[name].needs_gpu
        if needs_gpu and not self.pool.worker_count(on_gpu=True):
            hint = "check the cluster's GPUs with `ray status`, or use --engine cpu"
            raise EngineUnavailableError(f"no node has a GPU and {show_count(self.pool.threads, 'CPU')}", hint=hint)
        engines: list[RemoteEngine] = []
        call = partial(describe_engine, name, self.options)
        self.pool.start(call, self.pool.share(None), engines.append, on_gpu=needs_gpu)
        self.pool.finish()
        return engines[0]

    @cached_property
    def engine_name(self) -> str:
        """The name of the engine that the workers use. The first use of this property tries it on a worker."""
        candidates = [name for name, capabilities in CAPABILITIES.items() if capabilities.can_resume]
        name, _ = first_that_works(self.options.engine, candidates, self._try_engine, self.reporter, "on Ray")
        return name

    @property
    def _on_gpu(self) -> bool:
        return CAPABILITIES[self.engine_name].needs_gpu

    def stage(
        self, job: Job, task: Task, resumed: Checkpoint | None, store: StateStore, advance: Callable[[int], None]
    ) -> tuple[TaskResult, ClusterWork]:
        """Compute a task in time ranges, and leave its files and checkpoints in the store's staging folder."""
        # 1. Split the task into time ranges.
        workers = self.pool.worker_count(on_gpu=self._on_gpu)
        range_tasks = split_task(job, task, workers)

        # 2. Hash the rows before the first range's stream. The state pre-pass cannot do this, because it reads only
        # some of the columns.
        with self.timer.on("read"):
            early_rows = range(task.hashed.start, range_tasks[0].hashed.start)
            parts = job.dataset.grid.split_at_days(early_rows, self.pool.workers)
            early_records = self.pool.map(partial(hash_rows, self.options, self.pool.folder), job, parts)

        # 3. Compute the ranges.
        with self.timer.on("compute"):
            checkpoint = resumed.record.path if resumed else None
            prepass, range_results = self._compute(job, task, range_tasks, checkpoint, advance)

        # 4. Collect the files, and merge the results.
        with self.timer.on("write"):
            for range_result in range_results:
                _move_files(range_result.folder, store.staging)
        prepass_seconds = prepass.seconds if prepass else 0
        prepass_kernels = prepass.kernels_compiled if prepass else 0
        result = TaskResult.merge([part.task_result for part in range_results])
        result = replace(
            result,
            input_record=InputRecord.concatenate([*early_records, result.input_record]),
            kernels_compiled=prepass_kernels + result.kernels_compiled,
        )
        work = ClusterWork(
            workers=workers,
            ranges=len(range_tasks),
            worker_seconds=round(prepass_seconds + sum(part.seconds for part in range_results), 3),
            replay_seconds=round(result.warm_up_seconds, 3),
            first_pass_seconds=round(prepass_seconds, 3),
        )
        return result, work

    def _compute(
        self,
        job: Job,
        whole: Task,
        range_tasks: Sequence[Task],
        checkpoint: Path | None,
        advance: Callable[[int], None],
    ) -> tuple[PrepassProgress | None, list[RangeResult]]:
        """Run the ranges. Return the state pre-pass's last report (None without a pre-pass), and the ranges' results.

        Each range is submitted to Ray as soon as the state that it starts from exists.
        """
        computer = RangeComputer(replace(self.options, engine=self.engine_name), self.pool.folder)
        shared_job = self.pool.share(job)
        results: dict[Task, RangeResult] = {}
        prepass: PrepassProgress | None = None

        def submit_ranges(first_row: int, start_from: Path | None) -> None:
            for task in range_tasks:
                if task.stream.start == first_row:
                    call = partial(computer.compute, task, start_from)
                    self.pool.start(call, shared_job, partial(results.__setitem__, task), on_gpu=self._on_gpu)

        def on_prepass_progress(progress: PrepassProgress) -> None:
            nonlocal prepass
            prepass = progress
            submit_ranges(progress.row, progress.checkpoint)

        later_starts = sorted({task.stream.start for task in range_tasks} - {whole.stream.start})
        if later_starts and job.program.look_back == ALL_ROWS:
            # The look-back is unbounded, so no warm-up is long enough, and the later ranges wait for their state from
            # the pre-pass.
            prepass_call = partial(computer.run_prepass, whole, checkpoint, later_starts)
            self.pool.start(prepass_call, shared_job, on_prepass_progress, on_gpu=self._on_gpu)
            submit_ranges(whole.stream.start, checkpoint)
        else:
            submit_ranges(whole.stream.start, checkpoint)
            for row in later_starts:
                submit_ranges(row, None)

        self.pool.finish(_progress_poller(computer, whole, range_tasks, results, advance))
        return prepass, [results[task] for task in range_tasks]


def _progress_poller(
    computer: RangeComputer,
    whole: Task,
    range_tasks: Sequence[Task],
    finished: Collection[Task],
    advance: Callable[[int], None],
) -> Callable[[], None]:
    """Return a function that calls `advance` with the number of rows done since its last call.

    It counts each row of the whole task's stream once, as a local run would. A later range's warm-up is not counted,
    because those rows belong to the range before it.
    """
    rows_reported = 0

    def poll() -> None:
        nonlocal rows_reported
        rows_done = 0
        for task in range_tasks:
            first_counted_row = whole.stream.start if task is range_tasks[0] else task.rows.start
            next_row = task.stream.stop if task in finished else task.stream.start + computer.rows_done(task)
            rows_done += max(0, next_row - first_counted_row)
        if rows_done > rows_reported:
            advance(rows_done - rows_reported)
            rows_reported = rows_done

    return poll


def _move_files(source: Path, target: Path) -> None:
    for path in list(source.iterdir()):
        path.replace(target / path.name)
