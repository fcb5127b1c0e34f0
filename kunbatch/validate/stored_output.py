"""For `validate --written` and the report: the stored output against the files that a run would write now."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kunbatch.chunk import Chunk, Results
from kunbatch.data.write.diff import Change, ChangedValues, ChangeKind, Comparison, Days, comparing, every_row
from kunbatch.data.write.end_of_day import to_write
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.data.write.parquet_writer import Writer, left_out
from kunbatch.errors import UserError
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter, choose_schedule, stream_shape
from kunbatch.pipeline.overlap import read_ahead
from kunbatch.runtime.engine import Engine

# Says how a stored file differs, given its changed values.
Judge = Callable[[Comparison, Iterator[ChangedValues]], list[Change]]


class Audit:
    """Each file is compared and deleted as soon as it is whole, so the scratch folder never holds many."""

    def __init__(self, job: Job, rows: range, days: Days, scratch: Path, judge: Judge) -> None:
        self.found: list[Change] = []
        self._job, self._days, self._scratch, self._judge = job, days, scratch, judge
        self._folder = job.config.output_path()
        self._stored = OutputFolder(self._folder, job.config.state_path()).written()
        if not self._stored:
            raise UserError(f"nothing is written in {self._folder}", hint="`kunbatch run` the config first")
        self._target = replace(job.target, rows=rows)
        self._reduce = to_write(self._target)
        self.writer = Writer(self._target, scratch, job.threads, syncs=False)

    def add(self, chunk: Chunk, results: Results) -> None:
        for future in self.writer.write(*self._reduce(chunk, results)):
            future.result()
        for name, rows in self._target.periods(range(chunk.start, chunk.start + chunk.rows)):
            if rows.stop == self._target.files[name].stop:
                self._compare(name)
                for path in (self._scratch / name, left_out(self._scratch, name)):
                    path.unlink(missing_ok=True)

    def _compare(self, name: str) -> None:
        target = self._job.target
        if name in self._stored:
            with comparing(self._folder / name, target, self._job.config.output, self._days) as comparison:
                self.found += self._judge(comparison, comparison.meet_staged(self._scratch))
        else:
            self.found += every_row(self._scratch / name, ChangeKind.ADDED, target, self._days)

    def finish(self) -> None:
        for name in sorted(self._stored.keys() - self._job.target.files.keys()):
            self.found += every_row(self._folder / name, ChangeKind.DROPPED, self._job.target, self._days)


@contextmanager
def auditing(job: Job, rows: range, days: Days, judge: Judge = Comparison.differences) -> Iterator[Audit]:
    with tempfile.TemporaryDirectory(prefix="kunbatch-") as scratch:
        audit = Audit(job, rows, days, Path(scratch), judge)
        with audit.writer:
            yield audit
        audit.finish()


def first_difference(
    job: Job, engine: Engine, options: Options, reporter: Reporter, days: Days, judge: Judge
) -> Change | None:
    """Compute these days until a stored file differs, and return its earliest change; None if none differs."""
    judged = job.rows(*days)
    rows = job.with_warm_up(judged)
    needs = job.estimate_memory(job.plan, rows)
    schedule = choose_schedule(needs, rows, options, engine, job.target.file_starts)
    with (
        read_ahead(job.reader.chunks(schedule.ranges, schedule.scan_budget)) as chunks,
        auditing(job, judged, days, judge) as audit,
        reporter.progress("checking", len(rows)) as advance,
    ):
        compute = engine.prepare(job.roots, job.plan, stream_shape(needs, schedule)).step
        for chunk in chunks:
            audit.add(chunk, compute(chunk))
            advance(chunk.rows)
            if audit.found:
                break
    return min(audit.found, key=lambda change: change.time, default=None)
