"""Lists the written output's files, and indexes its times and symbols."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.config import Config
from kunbatch.config.field_types import DAY
from kunbatch.data.keys.convert import nanoseconds
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.zones import to_local, zone_of
from kunbatch.data.storage.local_file import LocalSignature, signature_of
from kunbatch.data.storage.parquet_file import BATCH_ROWS, opened
from kunbatch.data.write.output_folder import OutputFolder, read_own_footer
from kunbatch.errors import BusyError, UserError
from kunbatch.util.parallel_map import ThreadMap

RUN_FIRST = "`kunbatch run` the config first"
_FILES_AT_ONCE = 128
# Reading the footers and the keys takes many short calls, so more threads would only wait for the GIL.
_MAX_THREADS = 4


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

    @property
    def precision(self) -> str:
        """The type of the written factors and labels."""
        return "float32" if self.schema.field(self.names("labels")[0]).type == pa.float32() else "float64"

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
    signatures = output.listed()
    if not signatures:
        raise UserError(f"nothing is written in {output.folder}", hint=RUN_FIRST)
    schema = None
    footers: list[Mapping[str, Any]] = []
    for name in signatures:
        path = output.folder / name
        file_schema, footer = read_own_footer(path)
        schema = schema or file_schema
        if file_schema != schema:
            raise UserError(f"{path} has other columns than the files before it", hint=RUN_FIRST)
        if not footers or footer != footers[-1]:
            footers.append(footer)
    return OutputFiles(output, signatures, schema, footers)


class FileSlice(NamedTuple):
    """Consecutive rows of one output file."""

    path: Path
    rows: range


@dataclass(frozen=True)
class OutputIndex:
    """The written times between `--start` and `--end`, and where their rows are."""

    timeline: TimeAxis
    # The number of rows at each time.
    counts: NDArray[np.int64]
    # The rows of those times, in order.
    files: Sequence[FileSlice]
    # The distinct symbols of those files. A symbol's position here is its number.
    symbols: pa.Array

    @property
    def file_starts(self) -> list[int]:
        """The index of each file's first time."""
        rows_before = np.cumsum([0, *(len(file.rows) for file in self.files[:-1])])
        return list(self.counts.cumsum().searchsorted(rows_before, "right").tolist())


class _FileKeys(NamedTuple):
    """A file's distinct times in nanoseconds, the number of rows at each time, and its distinct symbols."""

    times: NDArray[np.int64]
    counts: NDArray[np.int64]
    symbols: pa.Array


def _read_keys(schema: pa.Schema, path: Path) -> _FileKeys:
    key_names = schema.names[:2]
    times = [np.empty(0, np.int64)]
    counts = [np.empty(0, np.int64)]
    symbols = []
    with opened(path, pre_buffer=False, read_dictionary=key_names[1:]) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(BATCH_ROWS, [group], key_names, use_threads=False):
                runs = pc.run_end_encode(batch.column(0))
                times.append(nanoseconds(runs.values))
                counts.append(np.diff(runs.run_ends.to_numpy(), prepend=0))
                symbols.append(pc.dictionary_encode(batch.column(1)).dictionary)
    distinct, inverse = np.unique(np.concatenate(times), return_inverse=True)
    return _FileKeys(distinct, np.bincount(inverse, np.concatenate(counts)).astype(np.int64), _distinct(symbols))


def _distinct(arrays: Sequence[pa.Array]) -> pa.Array:
    """Return the distinct values of several arrays. An empty array may have any type."""
    filled = [array for array in arrays if len(array)]
    return pa.chunked_array(filled).unique() if filled else pa.nulls(0)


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


def index_output(
    written: OutputFiles, config: Config, start: date | None, end: date | None, threads: int
) -> OutputIndex:
    """Read the output's keys, and return an index of the days from `start` to `end`, inclusive."""
    paths = [written.output.folder / name for name in written.signatures if _may_overlap(name, start, end)]
    keys = []
    symbols = pa.nulls(0)
    # Each file lists most of the symbols again, so only a few files' lists are kept at a time.
    for first in range(0, len(paths), _FILES_AT_ONCE):
        some = ThreadMap(min(threads, _MAX_THREADS)).map(
            _read_keys, written.schema, paths[first : first + _FILES_AT_ONCE]
        )
        symbols = _distinct([symbols, *(file.symbols for file in some)])
        keys += [file._replace(symbols=None) for file in some]
    if not len(symbols):
        raise _no_rows_error(written, start, end)

    times = np.concatenate([file.times for file in keys])
    counts = np.concatenate([file.counts for file in keys])
    file_days = np.array([_days_of_file(path) for path in paths]).repeat([len(file.times) for file in keys], axis=0)
    timeline = _written_timeline(times, written.schema.field(0).type, config, file_days)
    selected = timeline.rows_between(start, end)
    if not selected:
        raise _no_rows_error(written, start, end)

    files = []
    first_row, stop_row = (int(counts[:time].sum()) for time in (selected.start, selected.stop))
    rows_before = 0
    for path, file in zip(paths, keys, strict=True):
        size = int(file.counts.sum())
        if rows := range(max(0, first_row - rows_before), min(size, stop_row - rows_before)):
            files.append(FileSlice(path, rows))
        rows_before += size
    span = slice(selected.start, selected.stop)
    timeline = replace(timeline, calendar=times[span], file_days=file_days[span])
    return OutputIndex(timeline, counts[span], files, symbols)


def _no_rows_error(written: OutputFiles, start: date | None, end: date | None) -> UserError:
    message = f"{written.output.folder} has no rows"
    if start or end:
        message += " between --start and --end"
    first = Path(min(written.signatures)).stem
    last = Path(max(written.signatures)).stem
    return UserError(message, hint=f"its files cover {first} to {last}")
