"""`kunbatch run`: find what is to be redone, compute it into a staging folder, and publish only a run that finished."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from itertools import compress

from kunbatch.batch.scheduler import LocalScheduler, Scheduler
from kunbatch.batch.task import Task, TaskResult
from kunbatch.cluster.options import RayOptions
from kunbatch.data.keys.convert import name_time
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.storage.local_file import signature_of
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.guards.checks import apply_checks, checked_rows
from kunbatch.guards.expected_day import expect_bars
from kunbatch.guards.findings import Accepted
from kunbatch.guards.gaps import gap_warnings, refuse_blanked_factors, sampling_step
from kunbatch.guards.join_coverage import matches_of, refuse_unmatched
from kunbatch.guards.lost_input import find_losses
from kunbatch.guards.restatement import Guards
from kunbatch.guards.reversed_columns import refuse_reversed_columns
from kunbatch.guards.thin_times import refuse_thin_times
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.guards.unclear_joins import refuse_unclear_joins
from kunbatch.incremental.checkpoints import wanted_checkpoints
from kunbatch.incremental.fingerprint import fingerprint, keys_fingerprint
from kunbatch.incremental.invalidation import RecomputePlan, decide, recompute_all
from kunbatch.incremental.manifest import Manifest, Period, join_sizes, save_manifest
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.dataset import scan_dataset
from kunbatch.pipeline.hash_input import hash_rows
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.job import Job, make_job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.summary import ClusterWork, Summary
from kunbatch.runtime.engine import CAPABILITIES
from kunbatch.util.parallel_map import ParallelMap, ThreadMap
from kunbatch.util.timer import Timer
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class RunRequest:
    """The options that only `run` has."""

    full: bool = False
    until: date | None = None
    expect: date | None = None
    dry_run: bool = False
    drop_vanished: bool = False
    accept: Sequence[str] = ()
    accept_rows: bool = False
    ray: RayOptions | None = None

    @property
    def accepted(self) -> Accepted:
        if self.full:
            return Accepted(columns=["*"], rows=True, lost_input=True)
        return Accepted(columns=self.accept, rows=self.accept_rows, lost_input=self.drop_vanished)


def update(program: Program, inputs: Inputs, options: Options, reporter: Reporter, request: RunRequest) -> Summary:
    """Bring the output up to date with the input, and return what was done.

    1. Lock the output folder, and load what the previous run left.
    2. Scan the input's keys, and refuse input that is unclear or incomplete.
    3. Decide which rows to recompute. Stop here if there are none, or for a dry run.
    4. Compute those rows into the staging folder, here or on a cluster, and apply the checks.
    5. Refuse losses that the user has not accepted. Then publish the files and save the manifest.
    """
    timer = Timer()
    folder = OutputFolder(program.config.output_path(), program.config.state_path())
    refuse_reversed_columns(inputs)
    for warning in inputs.tables.hidden_file_warnings():
        reporter.warn(warning)

    with ExitStack() as stack:
        # Step 1.
        if not request.dry_run:
            stack.enter_context(folder.locked())
        with timer.on("read"):
            previous = PreviousRun(folder)

        parallel_map: ParallelMap = ThreadMap(options.threads)
        scheduler: Scheduler | None = None
        if request.ray is not None:
            from kunbatch.cluster.connect import join_cluster
            from kunbatch.cluster.driver import ClusterScheduler

            scratch = None if request.dry_run else folder.staging
            parallel_map = pool = stack.enter_context(join_cluster(request.ray, options, inputs.tables, scratch))
            options = replace(options, threads=pool.threads)
            scheduler = ClusterScheduler(pool, options, reporter, timer)

        # Step 2.
        with timer.on("read"):
            known = previous.manifest.known_keys(inputs.tables) if previous.manifest and not request.full else None
            cutoff = previous.cutoff(request.until) if request.until else None
            dataset = scan_dataset(program, inputs, parallel_map, known, cutoff)
            refuse_unclear_joins(dataset, known)
            refuse_unclear_days(program, dataset, options)
            if request.expect:
                expect_bars(program, dataset, request.expect, options, reporter)
            job = make_job(program, dataset, parallel_map)

        # Steps 3 to 5.
        scheduler = scheduler or LocalScheduler(job, options, reporter, timer)
        return _Run(job, previous, scheduler, options, request, reporter, timer).run()


@dataclass(frozen=True)
class _Run:
    job: Job
    previous: PreviousRun
    scheduler: Scheduler
    options: Options
    request: RunRequest
    reporter: Reporter
    timer: Timer

    def run(self) -> Summary:
        job, previous, options, request = self.job, self.previous, self.options, self.request
        with self.timer.on("read"):
            scratch = None if request.dry_run else previous.store.staging
            recompute = (
                recompute_all(job.program, job.output, "--full was given")
                if request.full
                else decide(job, previous, options, scratch)
            )
        # Opening an engine would be most of a run with nothing to do, so the one that wrote the output is trusted.
        if not recompute.rows and previous.manifest and options.engine in ("auto", previous.manifest.engine):
            return self._leave(previous.manifest.engine, recompute)

        engine = self.scheduler.engine_name
        if not CAPABILITIES[engine].can_resume:
            recompute = recompute_all(job.program, job.output, f"the {engine} engine recomputes everything")
        if not recompute.rows:
            return self._leave(engine, recompute)
        if request.dry_run:
            self._foresee(recompute)
            return self._leave(engine, recompute)
        with self.timer.on("read"):
            self._guards.refuse_early(self._at_stake(recompute))
        for reason in recompute.reasons:
            self.reporter.note(f"why: {reason}")
        staged, work = self._stage(engine, recompute)
        with self.timer.on("write"):
            return replace(self._publish(engine, recompute, staged), cluster=work)

    @cached_property
    def _guards(self) -> Guards:
        return Guards(self.job, self.previous, self.request.accepted)

    def _at_stake(self, recompute: RecomputePlan) -> list[str]:
        """Return the stored files that the run may take something from."""
        redone = {name for name, _ in self.job.output.periods(recompute.rows)}
        return [
            name
            for name in sorted({*redone, *self._leaving} - recompute.unchanged_files)
            if name in self.previous.written
        ]

    def _hashed_rows(self, recompute: RecomputePlan) -> range:
        return range(max(recompute.unchanged, self.job.read_rows.start), self.job.read_rows.stop)

    def _checked_rows(self, recompute: RecomputePlan) -> range:
        checked = checked_rows(self.job.program, self.job.output, None if self.request.full else self.previous)
        return range(max(checked.start, recompute.rows.start), checked.stop)

    def _whole_input_record(self, recompute: RecomputePlan, hashed: Sequence[InputRecord]) -> InputRecord:
        """Return the ledger from the calendar's start, given that of the hashed rows in parts."""
        start = self._hashed_rows(recompute).start
        before = [recompute.input_record.part(range(start))] if recompute.input_record else []
        unread = InputRecord.blank(start - sum(len(part.bars) for part in before), len(self.job.dataset.visibilities))
        return InputRecord.end_to_end([*before, unread, *hashed])

    def _foresee(self, recompute: RecomputePlan) -> None:
        """Raise what the run would, as far as that shows without computing."""
        job, hashed = self.job, self._hashed_rows(recompute)
        with self.timer.on("read"):
            parts = job.dataset.grid.whole_days(hashed, job.parallel_map.workers)
            input_record = self._whole_input_record(
                recompute, job.parallel_map.map(partial(hash_rows, self.options, None), job, parts)
            )
            apply_checks(job.program, job.output, self._checked_rows(recompute), input_record.bars, None)
            refuse_thin_times(job, input_record.bars, hashed.start, self.options)
            refuse_unmatched(job, input_record, self.options, None)
            self._guards.foresee(self._at_stake(recompute))
        if self.previous.manifest and not self.request.accepted.lost_input:
            for loss in find_losses(job, self.previous, input_record):
                self.reporter.warn(f"{loss.message}; the run will be refused if that changes the output")

    def _stage(self, engine: str, recompute: RecomputePlan) -> tuple[TaskResult, ClusterWork | None]:
        """What is fit to publish, with the whole ledger and the earlier checkpoints that are still wanted."""
        job, store, reporter = self.job, self.previous.store, self.reporter
        wanted = wanted_checkpoints(job) if CAPABILITIES[engine].can_resume else set()
        kept = {row: name for row, name in recompute.checkpoints.items() if row in wanted}
        # During a warm-up, what the stream carries is not yet whole.
        whole_from = (
            recompute.rows.start if recompute.stream.start and not recompute.checkpoint else recompute.stream.start
        )
        due = frozenset(row for row in wanted - kept.keys() if row >= whole_from)
        hashed, checked = self._hashed_rows(recompute), self._checked_rows(recompute)
        task = Task(recompute.rows, recompute.stream, hashed, checked, due, sampling_step(job.dataset, recompute.rows))

        with reporter.progress("run", len(recompute.stream)) as advance:
            staged, work = self.scheduler.stage(job, task, recompute.checkpoint, store, advance)
        if staged.kernels_compiled:
            reporter.note(f"compiled {show_count(staged.kernels_compiled, 'kernel')}")
        input_record = self._whole_input_record(recompute, [staged.input_record])

        apply_checks(job.program, job.output, checked, input_record.bars, staged.failed_check)
        refuse_thin_times(job, input_record.bars, hashed.start, self.options)
        if recompute.rows == job.output.rows:
            refuse_blanked_factors(job.program, staged.gap_counts)
        refuse_unmatched(job, input_record, self.options, store.staging)
        for warning in gap_warnings(
            job.program, job.dataset, staged.gap_counts, input_record.bars, job.read_rows.start, hashed.start
        ):
            reporter.warn(warning)
        return replace(staged, input_record=input_record, checkpoints={**kept, **staged.checkpoints}), work

    def _leave(self, engine: str, recompute: RecomputePlan) -> Summary:
        """The output as it is."""
        job, earlier = self.job, self.previous.manifest
        seen = keys_fingerprint(job.dataset.tables), job.dataset.keys.bars.files, job.dataset.keys.joins
        if earlier and not self.request.dry_run and seen != (earlier.keys, earlier.key_index.files, earlier.joins):
            # Or the files that were only touched would be read again by every run.
            job.dataset.tables.check_unchanged()
            now = replace(
                earlier,
                keys=seen[0],
                key_index=job.dataset.keys.bars,
                joins=job.dataset.keys.joins,
                footers=job.dataset.tables.footers,
            )
            save_manifest(replace(now, join_sizes=join_sizes(job.dataset)), self.previous.store)
        files = [name for name, _ in job.output.periods(recompute.rows)]
        summary = self._summary(engine, recompute, files, sum(self.previous.lengths().values()))
        return (
            replace(summary, joins=list(matches_of(job, earlier.input_record)))
            if earlier and not recompute.rows
            else summary
        )

    def _publish(self, engine: str, recompute: RecomputePlan, staged: TaskResult) -> Summary:
        job, previous, request, output = self.job, self.previous, self.request, self.previous.output
        # What watches or copies the folder need not hear of a file that has come out as it was.
        keeps_files = CAPABILITIES[engine].runs_kernels and not request.full
        twins = [] if not keeps_files else sorted(previous.written.keys() & staged.lengths.keys())
        same = set(compress(twins, job.parallel_map.map(OutputFolder.is_staged_alike, output, twins)))
        arriving = [name for name in staged.lengths if name not in same]
        replaced = sorted({*arriving, *self._leaving} & previous.written.keys())
        losses = [] if request.accepted.lost_input else find_losses(job, previous, staged.input_record)
        # A sound file keeps its rows and factors, but its last labels may have read what is lost.
        at_stake = [name for name in replaced if losses or name not in recompute.unchanged_files]
        restated = self._guards.count_restated(at_stake, losses)
        self._guards.refuse_stale_rows(replaced)
        job.dataset.tables.check_unchanged()
        output.publish(arriving, self._leaving, previous.written)

        lengths = {**previous.lengths(job.output.files.keys() - staged.lengths.keys()), **staged.lengths}
        save_manifest(self._manifest(engine, staged, lengths), previous.store)
        return replace(
            self._summary(engine, recompute, arriving, sum(lengths.values())),
            rows_written=sum(lengths[name] for name in arriving),
            rows_computed=staged.bars_computed,
            restated=restated,
            kernels_compiled=staged.kernels_compiled,
            joins=list(matches_of(job, staged.input_record)),
        )

    @property
    def _leaving(self) -> list[str]:
        return sorted(self.previous.written.keys() - self.job.output.files.keys())

    def _manifest(self, engine: str, staged: TaskResult, lengths: Mapping[str, int]) -> Manifest:
        job, folder = self.job, self.previous.output.folder
        periods = {
            name: Period(rows.start, rows.stop, lengths[name], signature_of(folder / name))
            for name, rows in job.output.files.items()
        }
        return Manifest(
            engine=engine,
            fingerprint=fingerprint(job),
            keys=keys_fingerprint(job.dataset.tables),
            key_index=job.dataset.keys.bars,
            joins=job.dataset.keys.joins,
            join_sizes=join_sizes(job.dataset),
            footers=job.dataset.tables.footers,
            calendar=job.dataset.grid.calendar[: job.read_rows.stop],
            read=job.read_rows,
            input_record=staged.input_record,
            periods=periods,
            checkpoints=staged.checkpoints,
        )

    def _summary(self, engine: str, recompute: RecomputePlan, files: Sequence[str], rows_total: int) -> Summary:
        grid, target, phases = self.job.dataset.grid, self.job.output, self.timer.seconds()
        return Summary(
            engine=engine,
            rows_written=0,
            rows_computed=0,
            factors=target.factors,
            seconds=round(sum(phases.values()), 3),
            last_time=name_time(target.times, grid.last_busy_row(target.rows.stop)),
            restated=0,
            kernels_compiled=0,
            seconds_by_phase=phases,
            rows_total=rows_total,
            files=files,
            files_removed=self._leaving,
            computed_from=name_time(grid.times, recompute.stream.start) if recompute.stream else None,
            reasons=recompute.reasons,
            joins=[],
        )
