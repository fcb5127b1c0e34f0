"""Step 4 of `kunbatch run`: computes the planned rows into the staging folder, and checks the input and the results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kunbatch.batch.scheduler import Scheduler
from kunbatch.batch.task import Task, TaskResult
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.guards.checks import apply_checks, checked_rows
from kunbatch.guards.gaps import gap_warnings, refuse_blanked_factors, sampling_step
from kunbatch.guards.join_coverage import refuse_unmatched_joins
from kunbatch.guards.thin_times import refuse_thin_times
from kunbatch.incremental.checkpoints import Contents, load_checkpoint, stage_checkpoint, wanted_checkpoints
from kunbatch.incremental.invalidation import RecomputePlan, find_start
from kunbatch.incremental.merge_checkpoints import merge_checkpoints
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.hash_input import hash_rows
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.summary import ClusterWork
from kunbatch.runtime.engine import CAPABILITIES

# A task's result, and the work of the cluster if one computed the task.
Staged = tuple[TaskResult, ClusterWork | None]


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

    def compute(self, scheduler: Scheduler, engine: str) -> Staged:
        """Compute the rows into the staging folder, and raise an error if they fail a check.

        The result is ready to publish: its input record starts at the calendar's first row, and its checkpoints
        include the earlier checkpoints that are still wanted. The second value is None unless a cluster did the work.
        """
        wanted = wanted_checkpoints(self.job) if CAPABILITIES[engine].can_resume else set()
        stage = self._stage_edit if self.recompute.reused else self._stage_rows
        with self.reporter.progress("run", len(self.recompute.stream)) as advance:
            staged, cluster_work = stage(scheduler, self.recompute, wanted, advance)
        staged = replace(staged, input_record=self._whole_input_record([staged.input_record]))
        self._check_results(staged)
        return staged, cluster_work

    def _stage_rows(
        self, scheduler: Scheduler, recompute: RecomputePlan, wanted: set[int], advance: Callable[[int], None]
    ) -> Staged:
        """Compute every column on a plan's rows, and take a checkpoint at each `wanted` row where that is possible."""
        kept = {row: name for row, name in recompute.checkpoints.items() if row in wanted}
        # The state is incomplete during a warm-up, so no checkpoint can be taken until the warm-up ends.
        starts_with_warm_up = recompute.stream.start > 0 and not recompute.checkpoint
        first_complete_row = recompute.rows.start if starts_with_warm_up else recompute.stream.start
        task = Task(
            rows=recompute.rows,
            stream=recompute.stream,
            hashed=self._hashed_rows(recompute),
            checked=self._checked_rows,
            checkpoint_rows=frozenset(row for row in wanted - kept.keys() if row >= first_complete_row),
            sampling_step=sampling_step(self.job.dataset, self.recompute.rows),
        )
        staged, cluster_work = scheduler.stage(self.job, task, recompute.checkpoint, self.previous.store, advance)
        return replace(staged, checkpoints={**kept, **staged.checkpoints}), cluster_work

    def _stage_edit(
        self, scheduler: Scheduler, recompute: RecomputePlan, wanted: set[int], advance: Callable[[int], None]
    ) -> Staged:
        """Compute only the new columns where the others are reused, and then every column on any later rows."""
        job = self.job
        store = self.previous.store
        reused_rows = recompute.reused_rows
        later_rows = range(reused_rows.stop, recompute.rows.stop)
        checkpoint_rows = {row for row in wanted if row <= reused_rows.stop}
        if later_rows and (starts := [row for row in recompute.checkpoints if row <= reused_rows.stop]):
            checkpoint_rows.add(max(starts))
        task = Task(
            rows=reused_rows,
            stream=range(recompute.stream.start, reused_rows.stop),
            hashed=range(job.read_rows.start, reused_rows.stop if later_rows else job.read_rows.stop),
            checked=range(0),
            checkpoint_rows=frozenset(checkpoint_rows),
            sampling_step=sampling_step(job.dataset, recompute.rows),
            reused=recompute.reused,
            compiled_graph=self.previous.manifest.compiled_graph if self.previous.manifest else None,
        )
        staged, cluster_work = scheduler.stage(job, task, None, store, advance)
        checkpoints = self._completed(staged.checkpoints)
        if not later_rows:
            return replace(staged, checkpoints=checkpoints), cluster_work

        stream, checkpoint, _ = find_start(job, later_rows, store.staging, checkpoints)
        rest = RecomputePlan([], later_rows, stream, checkpoint, later_rows.start, checkpoints=checkpoints)
        advance_later = _skipping(advance, later_rows.start - stream.start)
        later, later_work = self._stage_rows(scheduler, rest, wanted, advance_later)
        # A reused factor was sampled on the later rows alone, which do not stand for the whole output.
        gap_counts = later.gap_counts * staged.gap_counts.any(axis=1, keepdims=True)
        merged = TaskResult.merge([replace(staged, checkpoints={}), replace(later, gap_counts=gap_counts)])
        return merged, cluster_work + later_work if cluster_work and later_work else None

    def _completed(self, partial_names: Mapping[int, str]) -> dict[int, str]:
        """Add the reused columns' state to staged checkpoints, and return the names of those that are then complete."""
        store = self.previous.store
        symbols = self.job.dataset.grid.symbols
        contents = Contents.of(self.job.program.plan)
        names = {}
        for row, name in partial_names.items():
            new = load_checkpoint(store.staging / name, symbols)
            earlier_name = self.recompute.checkpoints.get(row)
            earlier = load_checkpoint(store.folder / earlier_name, symbols) if earlier_name else None
            if new and (snapshot := merge_checkpoints(new, earlier, contents)):
                names[row] = stage_checkpoint(store, snapshot, contents, row, symbols)
        return names

    def check_without_computing(self) -> InputRecord:
        """For a dry run, hash the input and apply the checks that use no results. Return the whole input record."""
        job = self.job
        hashed_rows = self._hashed_rows(self.recompute)
        ranges = job.dataset.grid.split_at_days(hashed_rows, job.parallel_map.workers)
        records = job.parallel_map.map(partial(hash_rows, self.options, None), job, ranges)
        input_record = self._whole_input_record(records)
        apply_checks(job.program, job.output, self._checked_rows, input_record.bar_counts, None)
        refuse_thin_times(
            job.program, job.dataset, input_record.bar_counts, job.read_rows.start, hashed_rows.start, self.options
        )
        refuse_unmatched_joins(job, input_record, self.options, None)
        return input_record

    def _check_results(self, staged: TaskResult) -> None:
        """Raise an error if the input or the staged results fail a check, and warn about gaps."""
        job = self.job
        bar_counts = staged.input_record.bar_counts
        first_hashed_row = self._hashed_rows(self.recompute).start
        apply_checks(job.program, job.output, self._checked_rows, bar_counts, staged.failed_check)
        refuse_thin_times(job.program, job.dataset, bar_counts, job.read_rows.start, first_hashed_row, self.options)
        recomputes_whole_output = self.recompute.rows == job.output.rows
        if recomputes_whole_output:
            refuse_blanked_factors(job.program, staged.gap_counts)
        refuse_unmatched_joins(job, staged.input_record, self.options, self.previous.store.staging)
        warnings = gap_warnings(
            job.program, job.dataset, staged.gap_counts, bar_counts, job.read_rows.start, first_hashed_row
        )
        for warning in warnings:
            self.reporter.warn(warning)

    def _hashed_rows(self, recompute: RecomputePlan) -> range:
        """Return the calendar rows whose input must be hashed. The earlier rows are unchanged, or are never read."""
        read_rows = self.job.read_rows
        return range(max(recompute.unchanged_before, read_rows.start), read_rows.stop)

    @property
    def _checked_rows(self) -> range:
        """The recomputed calendar rows that the config's `checks` apply to."""
        checked = checked_rows(self.job.program, self.job.output, None if self.is_full else self.previous)
        return range(max(checked.start, self.recompute.rows.start, self.recompute.reused_rows.stop), checked.stop)

    def _whole_input_record(self, hashed_parts: Sequence[InputRecord]) -> InputRecord:
        """Return the input record from the calendar's first row, given consecutive records of the hashed rows.

        The entries before the hashed rows come from the previous run's record. Rows that the previous run did not
        record get blank entries.
        """
        first_hashed_row = self._hashed_rows(self.recompute).start
        earlier_parts = []
        if self.recompute.input_record:
            earlier_parts.append(self.recompute.input_record.part(range(first_hashed_row)))
        unread_rows = first_hashed_row - sum(len(part.bar_counts) for part in earlier_parts)
        dataset = self.job.dataset
        unread_part = InputRecord.blank(unread_rows, len(dataset.column_names), len(dataset.visibilities))
        return InputRecord.concatenate([*earlier_parts, unread_part, *hashed_parts])


def _skipping(advance: Callable[[int], None], rows: int) -> Callable[[int], None]:
    """Return a progress callback that leaves out its first rows, which an earlier task has already counted."""
    rows_to_skip = rows

    def advance_later(count: int) -> None:
        nonlocal rows_to_skip
        skipped = min(count, rows_to_skip)
        rows_to_skip -= skipped
        if count > skipped:
            advance(count - skipped)

    return advance_later
