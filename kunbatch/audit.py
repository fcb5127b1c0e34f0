"""`validate --written`: the stored output against the files that a run would write now."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kunbatch.data.changes import Change, Days, Kind, compare, every_row
from kunbatch.data.day_ends import to_write
from kunbatch.data.panel import Chunk, Results
from kunbatch.data.publish import Output
from kunbatch.data.write import Writer, left_out
from kunbatch.errors import UserError
from kunbatch.job import Job


class Audit:
    """Each file is compared and deleted as soon as it is whole, so the scratch folder never holds many."""

    def __init__(self, job: Job, rows: range, days: Days, scratch: Path) -> None:
        self.found: list[Change] = []
        self._job, self._days, self._scratch = job, days, scratch
        self._folder = job.config.output_path()
        self._stored = Output(self._folder, job.config.state_path()).written()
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
        output, target = self._job.config.output, self._job.target
        if name in self._stored:
            changes = compare(self._folder / name, self._scratch, target, (output.start, output.end), self._days)
            self.found += changes.found
        else:
            self.found += every_row(self._scratch / name, Kind.ADDED, target, self._days)

    def finish(self) -> None:
        for name in sorted(self._stored.keys() - self._job.target.files.keys()):
            self.found += every_row(self._folder / name, Kind.DROPPED, self._job.target, self._days)


@contextmanager
def auditing(job: Job, rows: range, days: Days) -> Iterator[Audit]:
    with tempfile.TemporaryDirectory(prefix="kunbatch-") as scratch:
        audit = Audit(job, rows, days, Path(scratch))
        with audit.writer:
            yield audit
        audit.finish()
