"""`kunbatch run`: find what is to be redone, compute it into a staging folder, and publish only a run that finished."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import date

from kunbatch.checks import checked_rows, expect_bars
from kunbatch.data.journal import stamp_of
from kunbatch.data.keys import name_time
from kunbatch.data.publish import Output
from kunbatch.guards import count_restated
from kunbatch.job import Job
from kunbatch.matches import matches_of
from kunbatch.replay import Replay, Staged
from kunbatch.session import ENGINES, Options, Reporter, choose_engine
from kunbatch.state.fingerprint import fingerprint, keys_fingerprint
from kunbatch.state.manifest import Manifest, Period, save_manifest
from kunbatch.state.past import Past
from kunbatch.state.redo import Redo, decide, redo_all
from kunbatch.stopwatch import Stopwatch
from kunbatch.summary import Summary


@dataclass(frozen=True)
class Request:
    """The options that only `run` has."""

    full: bool = False
    until: date | None = None
    expect: date | None = None
    dry_run: bool = False
    drop_vanished: bool = False


def update(job: Job, options: Options, reporter: Reporter, request: Request) -> Summary:
    clock, output = Stopwatch(), Output(job.config.output_path(), job.config.state_path())
    for warning in job.warnings():
        reporter.warn(warning)
    with nullcontext() if request.dry_run else output.held():
        with clock.on("read"):
            past = Past(output)
            job = job if request.full else past.with_inventory(job)
            job = past.up_to(job, request.until) if request.until else job
            if request.expect:
                expect_bars(job, request.expect, reporter)
        return _Run(job, past, options, request, reporter, clock).run()


@dataclass(frozen=True)
class _Run:
    job: Job
    past: Past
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

        engine = choose_engine(options, ENGINES, self.reporter)
        if engine.name == "polars":
            redo = redo_all(job, "the polars engine recomputes everything")
        if request.dry_run or not redo.rows:
            return self._leave(engine.name, redo)
        for reason in redo.reasons:
            self.reporter.note(f"why: {reason}")
        replay = Replay(job, redo, past.store, options, self.reporter, self.clock)
        staged = replay.run(engine, checked_rows(job, None if request.full else past))
        with self.clock.on("write"):
            return self._publish(engine.name, redo, staged)

    def _leave(self, engine: str, redo: Redo) -> Summary:
        """The output as it is."""
        job, earlier = self.job, self.past.manifest
        seen = keys_fingerprint(job), job.inventory.files, job.entries
        if earlier and not self.request.dry_run and seen != (earlier.keys, earlier.inventory.files, earlier.joins):
            # Or the files that were only touched would be read again by every run.
            job.tables.check_unchanged()
            now = replace(earlier, keys=seen[0], inventory=job.inventory, joins=job.entries, footers=job.tables.footers)
            save_manifest(now, self.past.store)
        files = [name for name, _ in job.target.periods(redo.rows)]
        summary = self._summary(engine, redo, files, sum(self.past.lengths().values()))
        return replace(summary, joins=list(matches_of(job, earlier.ledger))) if earlier and not redo.rows else summary

    def _publish(self, engine: str, redo: Redo, staged: Staged) -> Summary:
        job, past, request, output = self.job, self.past, self.request, self.past.output
        # What watches or copies the folder need not hear of a file that has come out as it was.
        same = set() if request.full or engine == "polars" else output.staged_alike(past.written)
        arriving = [name for name in staged.lengths if name not in same]
        replaced = sorted({*arriving, *self._leaving} & past.written.keys())
        restated = count_restated(job, past, replaced, redo.sound, full=request.full, may_drop=request.drop_vanished)
        job.tables.check_unchanged()
        output.publish(arriving, self._leaving, past.written)

        lengths = {**past.lengths(job.target.files.keys() - staged.lengths.keys()), **staged.lengths}
        # Its last digits differ, so no other engine may go on from the polars engine's files.
        if engine != "polars":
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
