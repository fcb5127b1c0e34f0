"""Reads the written output in batches, one column at a time. The rows of one time are never split between batches."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.config import Config
from kunbatch.config.field_types import DAY
from kunbatch.data.keys.convert import nanoseconds
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.zones import to_local, zone_of
from kunbatch.data.storage.local_file import LocalSignature, signature_of
from kunbatch.data.storage.output_metadata import footer_in
from kunbatch.data.storage.parquet_file import BATCH_ROWS, opened, reading
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.errors import BusyError, UserError

RUN_FIRST = "`kunbatch run` the config first"
_MAX_OPEN_FILES = 32


class OutputBatch:
    """The output rows for a range of times, read one column at a time.

    Any thread may read a batch. Its files stay open as long as the batch exists.
    """

    def __init__(self, times: range, starts: NDArray[np.int64], rows_by_file: Mapping[Path, range]) -> None:
        self.times = times
        # Each time's first row in the batch, followed by the number of rows.
        self.starts = starts
        self._slices = [_FileSlice(path, rows) for path, rows in rows_by_file.items()]

    def column(self, name: str) -> pa.ChunkedArray:
        """Read a column as an Arrow array."""
        return pa.concat_tables(file_slice.read(name) for file_slice in self._slices).column(0)

    def numbers(self, name: str) -> NDArray[np.floating]:
        """Read a factor or a label as a NumPy array, with NaN for missing values."""
        return np.asarray(self.column(name).to_numpy())


class _FileSlice:
    """A range of rows in one open Parquet file."""

    def __init__(self, path: Path, rows: range) -> None:
        self._path = path
        with reading(path):
            self._file = pa.OSFile(str(path))
            self._metadata = pq.read_metadata(self._file)
        group_rows = [self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups)]
        starts = np.cumsum([0, *group_rows])
        self._row_groups = range(starts.searchsorted(rows.start, "right") - 1, starts.searchsorted(rows.stop))
        self._offset = rows.start - starts[self._row_groups.start]
        self._length = len(rows)
        # Threads may share an open file, but each thread must have its own Parquet reader.
        self._per_thread = threading.local()

    def read(self, name: str) -> pa.Table:
        with reading(self._path):
            if not hasattr(self._per_thread, "reader"):
                self._per_thread.reader = pq.ParquetFile(self._file, metadata=self._metadata, pre_buffer=False)
            table = self._per_thread.reader.read_row_groups(self._row_groups, [name], use_threads=False)
            return table.slice(self._offset, self._length)


@dataclass(frozen=True)
class OutputFiles:
    """The output's files and their metadata, which are known before any row is read."""

    output: OutputFolder
    # Each file's signature at the start of the report, by file name.
    signatures: Mapping[str, LocalSignature]
    schema: pa.Schema
    # The metadata that kunbatch wrote in the files' footers, newest last. Identical consecutive footers are listed
    # once.
    footers: Sequence[Mapping[str, Any]]

    def names(self, kind: str) -> list[str]:
        """Return the names of the written factors or labels. `kind` is "factors" or "labels"."""
        return list(self.footers[-1].get(kind, {}))

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise BusyError at the end of the block if any file has changed, even if the block itself failed.

        The report checks afterwards instead of locking the output, so that it never delays the nightly run.
        """
        try:
            yield
        except Exception:
            self._check_signatures()
            raise
        self._check_signatures()

    def _check_signatures(self) -> None:
        folder = self.output.folder
        if any(signature_of(folder / name) != signature for name, signature in self.signatures.items()):
            raise BusyError(f"the output {folder} changed during the report", hint="run the report again")


def find_output_files(config: Config) -> OutputFiles:
    """List the config's output files and read their footers. All the files must have the same columns."""
    output = OutputFolder(config.output_path(), config.state_path())
    signatures = output.written()
    if not signatures:
        raise UserError(f"nothing is written in {output.folder}", hint=RUN_FIRST)
    schema = None
    footers: list[Mapping[str, Any]] = []
    for name in signatures:
        path = output.folder / name
        with opened(path) as file:
            file_schema = file.schema_arrow
            footer = footer_in(file.metadata, path) or {}
        schema = schema or file_schema
        if file_schema != schema:
            raise UserError(f"{path} has other columns than the files before it", hint=RUN_FIRST)
        if not footers or footer != footers[-1]:
            footers.append(footer)
    return OutputFiles(output, signatures, schema, footers)


@dataclass(frozen=True)
class OutputReader:
    """An index of the written times between `--start` and `--end`, from which batches are read."""

    timeline: TimeAxis
    paths: Sequence[Path]
    # For each time: the index of its file in `paths`, its first row in that file, and its number of rows.
    files: NDArray[np.int64]
    first_rows: NDArray[np.int64]
    counts: NDArray[np.int64]

    def batch_ranges(self, max_rows: int) -> Iterator[range]:
        """Yield the range of times for each batch. A batch has at most `max_rows` rows.

        The exception is that a batch always holds all the rows of at least one time. Where possible, a batch ends at
        the end of a file, so that no row group is read twice.
        """
        row_starts = np.cumsum([0, *self.counts])
        start = 0
        while start < len(self.counts):
            stop = max(start + 1, int(row_starts.searchsorted(row_starts[start] + max_rows, "right")) - 1)
            stop = min(stop, int(self.files.searchsorted(self.files[start] + _MAX_OPEN_FILES)))
            if stop < len(self.files) and self.files[stop] > self.files[start]:
                stop = int(self.files.searchsorted(self.files[stop]))
            yield range(start, stop)
            start = stop

    def batch(self, times: range) -> OutputBatch:
        """Open the files that hold a range of times."""
        span = slice(times.start, times.stop)
        files = self.files[span]
        first_rows = self.first_rows[span]
        counts = self.counts[span]
        file_bounds = [0, *np.flatnonzero(np.diff(files)) + 1, len(files)]
        rows_by_file = {
            self.paths[files[start]]: range(first_rows[start], first_rows[stop - 1] + counts[stop - 1])
            for start, stop in pairwise(file_bounds)
        }
        return OutputBatch(times, np.cumsum([0, *counts]), rows_by_file)


def _read_times(path: Path, column: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return a file's distinct times in nanoseconds, and the number of rows at each time."""
    times = [np.empty(0, np.int64)]
    counts = [np.empty(0, np.int64)]
    with opened(path) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(BATCH_ROWS, [group], [column], use_threads=False):
                runs = pc.run_end_encode(batch.column(0))
                times.append(nanoseconds(runs.values))
                counts.append(np.diff(runs.run_ends.to_numpy(), prepend=0))
    distinct, inverse = np.unique(np.concatenate(times), return_inverse=True)
    return distinct, np.bincount(inverse, np.concatenate(counts)).astype(np.int64)


def _may_overlap(name: str, start: date | None, end: date | None) -> bool:
    """Return whether the file with this name may hold days between `start` and `end`.

    A file's name is a prefix of the ISO form of its days, such as 2024-03, so comparing strings is enough.
    """
    period = Path(name).stem
    return str(start or "")[: len(period)] <= period <= str(end or date.max)


@dataclass(frozen=True)
class _WrittenTimeline(TimeAxis):
    """A time axis that is rebuilt from the output's time column."""

    # For each time, the first and the last day of its file's period.
    file_days: NDArray[np.datetime64]

    @cached_property
    def days(self) -> NDArray[np.datetime64]:
        """Each time's day, limited to the period that its file covers.

        The output stores no calendar and no UTC offsets, so a day that is computed from the time alone could fall
        outside that period.
        """
        return np.asarray(super().days.clip(*self.file_days.T))


def _days_of_file(path: Path) -> NDArray[np.datetime64]:
    """Return the first and the last day of the period that a file is named after."""
    period = np.datetime64(path.stem)
    following = np.array(period.astype(np.int64) + 1).astype(period.dtype)
    return np.array([period.astype("datetime64[D]"), following.astype("datetime64[D]") - np.timedelta64(1, "D")])


def _written_timeline(
    times: NDArray[np.int64], time_type: pa.DataType, config: Config, file_days: NDArray[np.datetime64]
) -> _WrittenTimeline:
    """Build the time axis of the written times, and infer whether they are daily or intraday."""
    # A run converts times without a zone to the market's zone only if it knows that they are in UTC.
    hours = MarketHours(config.input).in_utc_by_default()
    is_intraday = pa.types.is_timestamp(time_type) and (hours.has_session_or_resample or config.input.intraday)
    if not is_intraday and not (to_local(times, zone_of(time_type)) % DAY).any():
        # Every time is at midnight, so these are daily bars, and market hours do not apply.
        return _WrittenTimeline(times, time_type, MarketHours(), False, file_days)
    is_intraday = is_intraday or bool((hours.to_local(times, time_type) % DAY).any())
    return _WrittenTimeline(times, time_type, hours, is_intraday, file_days)


def open_reader(written: OutputFiles, config: Config, start: date | None, end: date | None) -> OutputReader:
    """Read the output's time column, and return a reader for the days from `start` to `end`, inclusive."""
    time_field = written.schema.field(0)
    paths = [written.output.folder / name for name in written.signatures if _may_overlap(name, start, end)]
    if not paths:
        raise _no_rows_error(written, start, end)
    times_by_file, counts_by_file = zip(*(_read_times(path, time_field.name) for path in paths), strict=True)
    times = np.concatenate(times_by_file)
    if not len(times):
        raise _no_rows_error(written, start, end)

    counts = np.concatenate(counts_by_file)
    files = np.repeat(np.arange(len(paths)), [len(file_times) for file_times in times_by_file])
    first_rows = np.concatenate([file_counts.cumsum() - file_counts for file_counts in counts_by_file])
    file_days = np.array([_days_of_file(path) for path in paths])[files]
    timeline = _written_timeline(times, time_field.type, config, file_days)
    selected = timeline.rows_between(start, end)
    if not selected:
        raise _no_rows_error(written, start, end)

    span = slice(selected.start, selected.stop)
    timeline = replace(timeline, calendar=times[span], file_days=file_days[span])
    return OutputReader(timeline, paths, files[span], first_rows[span], counts[span])


def _no_rows_error(written: OutputFiles, start: date | None, end: date | None) -> UserError:
    message = f"{written.output.folder} has no rows"
    if start or end:
        message += " between --start and --end"
    first = Path(min(written.signatures)).stem
    last = Path(max(written.signatures)).stem
    return UserError(message, hint=f"its files cover {first} to {last}")
