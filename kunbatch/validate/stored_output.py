"""Compares the stored output with the files that a run would write now, for `validate --written` and the report."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kunbatch.data.write.diff import ChangedValues, Comparison, comparing
from kunbatch.data.write.file_rows import Change, ChangeKind, Days, whole_file_change
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.data.write.parquet_writer import Writer, left_out_path
from kunbatch.errors import UserError
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.output_spec import output_rows
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver, open_stream
from kunbatch.runtime.engine import Engine

# A function that takes the comparison of one stored file and its changed values, and returns the changes to report.
ChangeFinder = Callable[[Comparison, Iterator[ChangedValues]], list[Change]]


class StoredOutputCheck(StreamObserver):
    """Writes a stream's results to a scratch folder, and compares each file with the stored file of the same name.

    Each file is compared and deleted as soon as it is complete, so the scratch folder never holds many files.
    """

    def __init__(self, job: Job, rows: range, days: Days, scratch: Path, find_changes: ChangeFinder) -> None:
        config = job.program.config
        self._output_settings = config.output
        self._whole_output = job.output
        self._days = days
        self._scratch = scratch
        self._find_changes = find_changes
        self._folder = config.output_path()
        self._stored_files = OutputFolder(self._folder, config.state_path()).written()
        if not self._stored_files:
            raise UserError(f"nothing is written in {self._folder}", hint="run the config first, with `kunbatch run`")
        # The differences found so far.
        self.changes: list[Change] = []
        # The part of the output that is checked.
        self.output = replace(job.output, rows=rows)
        self.writer = Writer(self.output, scratch, job.parallel_map.threads, syncs=False)

    def after_step(self, computed: ComputedChunk) -> None:
        """Write the chunk's results, and compare each file that the chunk completes."""
        chunk = computed.chunk
        for future in self.writer.write(*computed.output):
            future.result()
        for name, rows in self.output.periods(range(chunk.start, chunk.start + chunk.rows)):
            is_complete = rows.stop == self.output.files[name].stop
            if is_complete:
                self._compare(name)
                for path in (self._scratch / name, left_out_path(self._scratch, name)):
                    path.unlink(missing_ok=True)

    def _compare(self, name: str) -> None:
        """Record how a file in the scratch folder differs from the stored file, which may not exist."""
        if name in self._stored_files:
            with comparing(self._folder / name, self._whole_output, self._output_settings, self._days) as comparison:
                self.changes += self._find_changes(comparison, comparison.compare_with_staged(self._scratch))
        else:
            self.changes += whole_file_change(self._scratch / name, ChangeKind.ADDED, self._whole_output, self._days)

    def finish(self) -> None:
        """Record the rows of the stored files that a run would remove."""
        for name in sorted(self._stored_files.keys() - self._whole_output.files.keys()):
            self.changes += whole_file_change(self._folder / name, ChangeKind.DROPPED, self._whole_output, self._days)


@contextmanager
def checking_stored_output(
    job: Job, rows: range, days: Days, find_changes: ChangeFinder = Comparison.differences
) -> Iterator[StoredOutputCheck]:
    """Yield a stream observer that checks these rows of the stored output. Its `changes` are complete on exit."""
    with tempfile.TemporaryDirectory(prefix="kunbatch-") as scratch:
        check = StoredOutputCheck(job, rows, days, Path(scratch), find_changes)
        with check.writer:
            yield check
        check.finish()


def first_stored_difference(
    job: Job, engine: Engine, options: Options, reporter: Reporter, days: Days, find_changes: ChangeFinder
) -> Change | None:
    """Compute these days until a stored file differs from the results, and return that file's earliest change.

    Return None if no file differs.
    """
    checked_rows = output_rows(job.program.config, job.dataset, *days)
    rows = job.program.with_warm_up(checked_rows)
    reader = job.dataset.reader
    with (
        checking_stored_output(job, checked_rows, days, find_changes) as check,
        open_stream(job.program, reader, rows, options, engine, observers=[check], output=check.output) as stream,
        reporter.progress("checking", len(rows)) as advance,
    ):
        for chunk in stream.chunks:
            stream.step(chunk)
            advance(chunk.rows)
            if check.changes:
                break
    return min(check.changes, key=lambda change: change.time, default=None)
