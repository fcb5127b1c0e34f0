"""Step 4 of `kunbatch run`: computes the planned rows into the staging folder, and checks the input and the results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from kunbatch.batch.scheduler import Scheduler
from kunbatch.batch.task import Task, TaskResult
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.guards.checks import apply_checks, checked_rows
from kunbatch.guards.gaps import gap_warnings, refuse_blanked_factors, sampling_step
from kunbatch.guards.join_coverage import refuse_unmatched_joins
from kunbatch.guards.thin_times import refuse_thin_times
from kunbatch.incremental.checkpoints import wanted_checkpoints
from kunbatch.incremental.invalidation import RecomputePlan
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.hash_input import hash_rows
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.summary import ClusterWork
from kunbatch.runtime.engine import CAPABILITIES
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class Stager:
    """Computes and checks the rows of a recompute plan. It never changes the published output."""

    job: Job
    previous: PreviousRun
    recompute: RecomputePlan
    options: Options
    reporter: Reporter
    # Whether `--full` was given.
    is_full: bool

    def compute(self, scheduler: Scheduler, engine: str) -> tuple[TaskResult, ClusterWork | None]:
        """Compute the rows into the staging folder, and raise an error if they fail a check.

        The result is ready to publish: its input record starts at the calendar's first row, and its checkpoints
        include the earlier checkpoints that are still wanted. The second value is None unless a cluster did the work.
        """
        job = self.job
        recompute = self.recompute
        kept_checkpoints, due_checkpoints = self._plan_checkpoints(engine)
        sampled = sampling_step(job.dataset, recompute.rows)
        task = Task(recompute.rows, recompute.stream, self._hashed_rows, self._checked_rows, due_checkpoints, sampled)

        with self.reporter.progress("run", len(recompute.stream)) as advance:
            staged, cluster_work = scheduler.stage(job, task, recompute.checkpoint, self.previous.store, advance)
        if staged.kernels_compiled:
            self.reporter.note(f"compiled {show_count(staged.kernels_compiled, 'kernel')}")

        staged = replace(
            staged,
            input_record=self._whole_input_record([staged.input_record]),
            checkpoints={**kept_checkpoints, **staged.checkpoints},
        )
        self._check_results(task, staged)
        return staged, cluster_work

    def check_without_computing(self) -> InputRecord:
        """For a dry run, hash the input and apply the checks that use no results. Return the whole input record."""
        job = self.job
        hashed_rows = self._hashed_rows
        ranges = job.dataset.grid.split_at_days(hashed_rows, job.parallel_map.workers)
        records = job.parallel_map.map(partial(hash_rows, self.options, None), job, ranges)
        input_record = self._whole_input_record(records)
        apply_checks(job.program, job.output, self._checked_rows, input_record.bar_counts, None)
        refuse_thin_times(
            job.program, job.dataset, input_record.bar_counts, job.read_rows.start, hashed_rows.start, self.options
        )
        refuse_unmatched_joins(job, input_record, self.options, None)
        return input_record

    def _check_results(self, task: Task, staged: TaskResult) -> None:
        """Raise an error if the input or the staged results fail a check, and warn about gaps."""
        job = self.job
        bar_counts = staged.input_record.bar_counts
        apply_checks(job.program, job.output, task.checked, bar_counts, staged.failed_check)
        refuse_thin_times(job.program, job.dataset, bar_counts, job.read_rows.start, task.hashed.start, self.options)
        recomputes_whole_output = task.rows == job.output.rows
        if recomputes_whole_output:
            refuse_blanked_factors(job.program, staged.gap_counts)
        refuse_unmatched_joins(job, staged.input_record, self.options, self.previous.store.staging)
        warnings = gap_warnings(
            job.program, job.dataset, staged.gap_counts, bar_counts, job.read_rows.start, task.hashed.start
        )
        for warning in warnings:
            self.reporter.warn(warning)

    def _plan_checkpoints(self, engine: str) -> tuple[dict[int, str], frozenset[int]]:
        """Return the names of the earlier checkpoints to keep, by row, and the rows at which to take new ones."""
        recompute = self.recompute
        wanted = wanted_checkpoints(self.job) if CAPABILITIES[engine].can_resume else set()
        kept = {row: name for row, name in recompute.checkpoints.items() if row in wanted}
        # The state is incomplete during a warm-up, so no checkpoint can be taken until the warm-up ends.
        starts_with_warm_up = recompute.stream.start > 0 and not recompute.checkpoint
        first_complete_row = recompute.rows.start if starts_with_warm_up else recompute.stream.start
        return kept, frozenset(row for row in wanted - kept.keys() if row >= first_complete_row)

    @property
    def _hashed_rows(self) -> range:
        """The calendar rows whose input must be hashed. The earlier rows are unchanged, or are never read."""
        read_rows = self.job.read_rows
        return range(max(self.recompute.unchanged_before, read_rows.start), read_rows.stop)

    @property
    def _checked_rows(self) -> range:
        """The recomputed calendar rows that the config's `checks` apply to."""
        checked = checked_rows(self.job.program, self.job.output, None if self.is_full else self.previous)
        return range(max(checked.start, self.recompute.rows.start), checked.stop)

    def _whole_input_record(self, hashed_parts: Sequence[InputRecord]) -> InputRecord:
        """Return the input record from the calendar's first row, given consecutive records of the hashed rows.

        The entries before the hashed rows come from the previous run's record. Rows that the previous run did not
        record get blank entries.
        """
        first_hashed_row = self._hashed_rows.start
        earlier_parts = []
        if self.recompute.input_record:
            earlier_parts.append(self.recompute.input_record.part(range(first_hashed_row)))
        unread_rows = first_hashed_row - sum(len(part.bar_counts) for part in earlier_parts)
        unread_part = InputRecord.blank(unread_rows, len(self.job.dataset.visibilities))
        return InputRecord.concatenate([*earlier_parts, unread_part, *hashed_parts])
