"""For `validate --written` and the report: the stored output against the files that a run would write now."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kunbatch.data.write.diff import Change, ChangedValues, ChangeKind, Comparison, Days, comparing, every_row
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.data.write.parquet_writer import Writer, left_out
from kunbatch.errors import UserError
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.output_spec import output_rows
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver, open_stream
from kunbatch.runtime.engine import Engine

# Says how a stored file differs, given its changed values.
Judge = Callable[[Comparison, Iterator[ChangedValues]], list[Change]]


class Audit(StreamObserver):
    """Each file is compared and deleted as soon as it is whole, so the scratch folder never holds many."""

    def __init__(self, job: Job, rows: range, days: Days, scratch: Path, judge: Judge) -> None:
        self.found: list[Change] = []
        self._job, self._days, self._scratch, self._judge = job, days, scratch, judge
        self._folder = job.program.config.output_path()
        self._stored = OutputFolder(self._folder, job.program.config.state_path()).written()
        if not self._stored:
            raise UserError(f"nothing is written in {self._folder}", hint="`kunbatch run` the config first")
        self.output = replace(job.output, rows=rows)
        self.writer = Writer(self.output, scratch, job.parallel_map.threads, syncs=False)

    def after_step(self, computed: ComputedChunk) -> None:
        chunk = computed.chunk
        for future in self.writer.write(*computed.output):
            future.result()
        for name, rows in self.output.periods(range(chunk.start, chunk.start + chunk.rows)):
            if rows.stop == self.output.files[name].stop:
                self._compare(name)
                for path in (self._scratch / name, left_out(self._scratch, name)):
                    path.unlink(missing_ok=True)

    def _compare(self, name: str) -> None:
        target = self._job.output
        if name in self._stored:
            with comparing(self._folder / name, target, self._job.program.config.output, self._days) as comparison:
                self.found += self._judge(comparison, comparison.meet_staged(self._scratch))
        else:
            self.found += every_row(self._scratch / name, ChangeKind.ADDED, target, self._days)

    def finish(self) -> None:
        for name in sorted(self._stored.keys() - self._job.output.files.keys()):
            self.found += every_row(self._folder / name, ChangeKind.DROPPED, self._job.output, self._days)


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
    judged = output_rows(job.program.config, job.dataset, *days)
    rows = job.program.with_warm_up(judged)
    reader = job.dataset.reader
    with (
        auditing(job, judged, days, judge) as audit,
        open_stream(job.program, reader, rows, options, engine, observers=[audit], output=audit.output) as stream,
        reporter.progress("checking", len(rows)) as advance,
    ):
        for computed in stream:
            advance(computed.chunk.rows)
            if audit.found:
                break
    return min(audit.found, key=lambda change: change.time, default=None)
