"""`kunbatch run`: find what is to be redone, compute it into a staging folder, and publish only a run that finished."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from itertools import compress

from kunbatch.batch.scheduler import Alone, Crew
from kunbatch.batch.task import Staged, Stint
from kunbatch.cluster.options import Ray
from kunbatch.data.keys.convert import name_time
from kunbatch.data.read.day_hashes import Ledger
from kunbatch.data.storage.local_file import stamp_of
from kunbatch.data.write.output_folder import Output
from kunbatch.guards.checks import apply_checks, checked_rows
from kunbatch.guards.expected_day import expect_bars
from kunbatch.guards.findings import Accepted
from kunbatch.guards.gaps import gap_warnings, refuse_blanked_factors, sampling_step
from kunbatch.guards.join_coverage import matches_of, refuse_unmatched
from kunbatch.guards.lost_input import find_losses
from kunbatch.guards.restatement import Guards
from kunbatch.guards.thin_times import refuse_thin_times
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.guards.unclear_joins import refuse_unclear_joins
from kunbatch.incremental.checkpoints import wanted_checkpoints
from kunbatch.incremental.fingerprint import fingerprint, keys_fingerprint
from kunbatch.incremental.invalidation import Redo, decide, redo_all
from kunbatch.incremental.manifest import Manifest, Period, join_sizes, save_manifest
from kunbatch.incremental.previous_run import Past
from kunbatch.pipeline.hash_input import hash_rows
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.summary import ClusterWork, Summary
from kunbatch.util.timer import Stopwatch
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class Request:
    """The options that only `run` has."""

    full: bool = False
    until: date | None = None
    expect: date | None = None
    dry_run: bool = False
    drop_vanished: bool = False
    accept: Sequence[str] = ()
    accept_rows: bool = False
    ray: Ray | None = None

    @property
    def accepted(self) -> Accepted:
        if self.full:
            return Accepted(columns=["*"], rows=True, lost_input=True)
        return Accepted(columns=self.accept, rows=self.accept_rows, lost_input=self.drop_vanished)


def update(job: Job, options: Options, reporter: Reporter, request: Request) -> Summary:
    clock, output = Stopwatch(), Output(job.config.output_path(), job.config.state_path())
    job.refuse_reversed_columns()
    for warning in job.tables.hidden_file_warnings():
        reporter.warn(warning)
    with ExitStack() as stack:
        if not request.dry_run:
            stack.enter_context(output.held())
        with clock.on("read"):
            past = Past(output)
        crew: Crew | None = None
        if request.ray is not None:
            from kunbatch.cluster.connect import join_cluster
            from kunbatch.cluster.driver import Backfill

            scratch = None if request.dry_run else output.staging
            pool = stack.enter_context(join_cluster(request.ray, options, job.tables, scratch))
            job, options = replace(job, spread=pool), replace(options, threads=pool.threads)
            crew = Backfill(pool, options, reporter, clock)
        with clock.on("read"):
            job = past.manifest.with_inventory(job) if past.manifest and not request.full else job
            job = past.up_to(job, request.until) if request.until else job
            refuse_unclear_joins(job)
            refuse_unclear_days(job, options)
            if request.expect:
                expect_bars(job, request.expect, options, reporter)
        crew = crew or Alone(job, options, reporter, clock)
        return _Run(job, past, crew, options, request, reporter, clock).run()


@dataclass(frozen=True)
class _Run:
    job: Job
    past: Past
    crew: Crew
    options: Options
    request: Request
    reporter: Reporter
    clock: Stopwatch

    def run(self) -> Summary:
        job, past, options, request = self.job, self.past, self.options, self.request
        with self.clock.on("read"):
            scratch = None if request.dry_run else past.store.staging
            redo = redo_all(job, "--full was given") if request.full else decide(job, past, options, scratch)
        # Opening an engine would be most of a run with nothing to do, so the one that wrote the output is trusted.
        if not redo.rows and past.manifest and options.engine in ("auto", past.manifest.engine):
            return self._leave(past.manifest.engine, redo)

        engine = self.crew.engine_name
        if engine == "polars":
            redo = redo_all(job, "the polars engine recomputes everything")
        if not redo.rows:
            return self._leave(engine, redo)
        if request.dry_run:
            self._foresee(redo)
            return self._leave(engine, redo)
        with self.clock.on("read"):
            self._guards.refuse_early(self._at_stake(redo))
        for reason in redo.reasons:
            self.reporter.note(f"why: {reason}")
        staged, work = self._stage(engine, redo)
        with self.clock.on("write"):
            return replace(self._publish(engine, redo, staged), cluster=work)

    @cached_property
    def _guards(self) -> Guards:
        return Guards(self.job, self.past, self.request.accepted)

    def _at_stake(self, redo: Redo) -> list[str]:
        """Return the stored files that the run may take something from."""
        redone = {name for name, _ in self.job.target.periods(redo.rows)}
        return [name for name in sorted({*redone, *self._leaving} - redo.sound) if name in self.past.written]

    def _hashed_rows(self, redo: Redo) -> range:
        return range(max(redo.unchanged, self.job.read.start), self.job.read.stop)

    def _checked_rows(self, redo: Redo) -> range:
        checked = checked_rows(self.job, None if self.request.full else self.past)
        return range(max(checked.start, redo.rows.start), checked.stop)

    def _whole_ledger(self, redo: Redo, hashed: Sequence[Ledger]) -> Ledger:
        """Return the ledger from the calendar's start, given that of the hashed rows in parts."""
        start = self._hashed_rows(redo).start
        before = [redo.ledger.part(range(start))] if redo.ledger else []
        unread = Ledger.blank(start - sum(len(part.bars) for part in before), len(self.job.sights))
        return Ledger.end_to_end([*before, unread, *hashed])

    def _foresee(self, redo: Redo) -> None:
        """Raise what the run would, as far as that shows without computing."""
        job, hashed = self.job, self._hashed_rows(redo)
        with self.clock.on("read"):
            parts = job.survey.whole_days(hashed, job.spread.workers)
            ledger = self._whole_ledger(redo, job.spread.map(partial(hash_rows, self.options, None), job, parts))
            apply_checks(job, self._checked_rows(redo), ledger.bars, None)
            refuse_thin_times(job, ledger.bars, hashed.start, self.options)
            refuse_unmatched(job, ledger, self.options, None)
            self._guards.foresee(self._at_stake(redo))
        if self.past.manifest and not self.request.accepted.lost_input:
            for loss in find_losses(job, self.past, ledger):
                self.reporter.warn(f"{loss.message}; the run will be refused if that changes the output")

    def _stage(self, engine: str, redo: Redo) -> tuple[Staged, ClusterWork | None]:
        """What is fit to publish, with the whole ledger and the earlier checkpoints that are still wanted."""
        job, store, reporter = self.job, self.past.store, self.reporter
        wanted = set() if engine == "polars" else wanted_checkpoints(job)
        kept = {row: name for row, name in redo.checkpoints.items() if row in wanted}
        # During a warm-up, what the stream carries is not yet whole.
        whole_from = redo.rows.start if redo.stream.start and not redo.checkpoint else redo.stream.start
        due = frozenset(row for row in wanted - kept.keys() if row >= whole_from)
        hashed, checked = self._hashed_rows(redo), self._checked_rows(redo)
        stint = Stint(redo.rows, redo.stream, hashed, checked, due, sampling_step(job, redo.rows))

        with reporter.progress("run", len(redo.stream)) as advance:
            staged, work = self.crew.stage(job, stint, redo.checkpoint, store, advance)
        if staged.kernels_compiled:
            reporter.note(f"compiled {show_count(staged.kernels_compiled, 'kernel')}")
        ledger = self._whole_ledger(redo, [staged.ledger])

        apply_checks(job, checked, ledger.bars, staged.failed_check)
        refuse_thin_times(job, ledger.bars, hashed.start, self.options)
        if redo.rows == job.target.rows:
            refuse_blanked_factors(job, staged.gap_counts)
        refuse_unmatched(job, ledger, self.options, store.staging)
        for warning in gap_warnings(job, staged.gap_counts, ledger.bars, hashed.start):
            reporter.warn(warning)
        return replace(staged, ledger=ledger, checkpoints={**kept, **staged.checkpoints}), work

    def _leave(self, engine: str, redo: Redo) -> Summary:
        """The output as it is."""
        job, earlier = self.job, self.past.manifest
        seen = keys_fingerprint(job), job.inventory.files, job.entries
        if earlier and not self.request.dry_run and seen != (earlier.keys, earlier.inventory.files, earlier.joins):
            # Or the files that were only touched would be read again by every run.
            job.tables.check_unchanged()
            now = replace(earlier, keys=seen[0], inventory=job.inventory, joins=job.entries, footers=job.tables.footers)
            save_manifest(replace(now, join_sizes=join_sizes(job)), self.past.store)
        files = [name for name, _ in job.target.periods(redo.rows)]
        summary = self._summary(engine, redo, files, sum(self.past.lengths().values()))
        return replace(summary, joins=list(matches_of(job, earlier.ledger))) if earlier and not redo.rows else summary

    def _publish(self, engine: str, redo: Redo, staged: Staged) -> Summary:
        job, past, request, output = self.job, self.past, self.request, self.past.output
        # What watches or copies the folder need not hear of a file that has come out as it was.
        twins = [] if request.full or engine == "polars" else sorted(past.written.keys() & staged.lengths.keys())
        same = set(compress(twins, job.spread.map(Output.is_staged_alike, output, twins)))
        arriving = [name for name in staged.lengths if name not in same]
        replaced = sorted({*arriving, *self._leaving} & past.written.keys())
        losses = [] if request.accepted.lost_input else find_losses(job, past, staged.ledger)
        # A sound file keeps its rows and factors, but its last labels may have read what is lost.
        at_stake = [name for name in replaced if losses or name not in redo.sound]
        restated = self._guards.count_restated(at_stake, losses)
        self._guards.refuse_stale_rows(replaced)
        job.tables.check_unchanged()
        output.publish(arriving, self._leaving, past.written)

        lengths = {**past.lengths(job.target.files.keys() - staged.lengths.keys()), **staged.lengths}
        save_manifest(self._manifest(engine, staged, lengths), past.store)
        return replace(
            self._summary(engine, redo, arriving, sum(lengths.values())),
            rows_written=sum(lengths[name] for name in arriving),
            rows_computed=staged.bars_computed,
            restated=restated,
            kernels_compiled=staged.kernels_compiled,
            joins=list(matches_of(job, staged.ledger)),
        )

    @property
    def _leaving(self) -> list[str]:
        return sorted(self.past.written.keys() - self.job.target.files.keys())

    def _manifest(self, engine: str, staged: Staged, lengths: Mapping[str, int]) -> Manifest:
        job, folder = self.job, self.past.output.folder
        periods = {
            name: Period(rows.start, rows.stop, lengths[name], stamp_of(folder / name))
            for name, rows in job.target.files.items()
        }
        return Manifest(
            engine=engine,
            fingerprint=fingerprint(job),
            keys=keys_fingerprint(job),
            inventory=job.inventory,
            joins=job.entries,
            join_sizes=join_sizes(job),
            footers=job.tables.footers,
            calendar=job.survey.calendar[: job.read.stop],
            read=job.read,
            ledger=staged.ledger,
            periods=periods,
            checkpoints=staged.checkpoints,
        )

    def _summary(self, engine: str, redo: Redo, files: Sequence[str], rows_total: int) -> Summary:
        survey, target, phases = self.job.survey, self.job.target, self.clock.seconds()
        return Summary(
            engine=engine,
            rows_written=0,
            rows_computed=0,
            factors=target.factors,
            seconds=round(sum(phases.values()), 3),
            last_time=name_time(target.times, survey.last_busy_row(target.rows.stop)),
            restated=0,
            kernels_compiled=0,
            seconds_by_phase=phases,
            rows_total=rows_total,
            files=files,
            files_removed=self._leaving,
            computed_from=name_time(survey.times, redo.stream.start) if redo.stream else None,
            reasons=redo.reasons,
            joins=[],
        )
