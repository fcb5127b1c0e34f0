"""The written output, read a slab of whole times at once and a column at a time."""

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
from kunbatch.data.keys.zones import to_wall, zone_of
from kunbatch.data.storage.local_file import LocalSignature, signature_of
from kunbatch.data.storage.output_metadata import footer_in
from kunbatch.data.storage.parquet_file import BATCH_ROWS, opened, reading
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.errors import BusyError, UserError

RUN_FIRST = "`kunbatch run` the config first"
_MOST_OPEN_FILES = 32


class OutputBatch:
    """Any thread may read it. Its files stay open as long as it lives."""

    def __init__(self, times: range, starts: NDArray[np.int64], parts: Mapping[Path, range]) -> None:
        self.times = times
        # Each time's first row, and then the number of rows.
        self.starts = starts
        self._parts = [_Part(path, rows) for path, rows in parts.items()]

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.concat_tables(part.read(name) for part in self._parts).column(0)

    def numbers(self, name: str) -> NDArray[np.floating]:
        return np.asarray(self.column(name).to_numpy())


class _Part:
    def __init__(self, path: Path, rows: range) -> None:
        with reading(path):
            self._file = pa.OSFile(str(path))
            self._metadata = pq.read_metadata(self._file)
        starts = np.cumsum([0, *(self._metadata.row_group(e).num_rows for e in range(self._metadata.num_row_groups))])
        self._groups = range(starts.searchsorted(rows.start, "right") - 1, starts.searchsorted(rows.stop))
        self._path, self._first, self._rows = path, rows.start - starts[self._groups.start], len(rows)
        # Threads may share a file, but not its reader.
        self._own = threading.local()

    def read(self, name: str) -> pa.Table:
        with reading(self._path):
            if not hasattr(self._own, "reader"):
                self._own.reader = pq.ParquetFile(self._file, metadata=self._metadata, pre_buffer=False)
            table = self._own.reader.read_row_groups(self._groups, [name], use_threads=False)
            return table.slice(self._first, self._rows)


@dataclass(frozen=True)
class OutputFiles:
    """The output's files, before any row is read."""

    output: OutputFolder
    signatures: Mapping[str, LocalSignature]
    schema: pa.Schema
    # The distinct ones, the newest last.
    footers: Sequence[Mapping[str, Any]]

    def names(self, kind: str) -> list[str]:
        """Of the `factors` or the `labels`."""
        return list(self.footers[-1].get(kind, {}))

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """No lock is taken, so that a report never holds up the nightly run."""
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        if any(signature_of(self.output.folder / name) != signature for name, signature in self.signatures.items()):
            raise BusyError(f"the output {self.output.folder} changed during the report", hint="ask for it again")


def find_written(config: Config) -> OutputFiles:
    output = OutputFolder(config.output_path(), config.state_path())
    if not (signatures := output.written()):
        raise UserError(f"nothing is written in {output.folder}", hint=RUN_FIRST)
    schema, footers = None, list[Mapping[str, Any]]()
    for path in (output.folder / name for name in signatures):
        with opened(path) as file:
            own, footer = file.schema_arrow, footer_in(file.metadata, path) or {}
        schema = schema or own
        if own != schema:
            raise UserError(f"{path} has other columns than the files before it", hint=RUN_FIRST)
        if footer not in footers[-1:]:
            footers.append(footer)
    return OutputFiles(output, signatures, schema, footers)


@dataclass(frozen=True)
class OutputReader:
    """The written times between two days."""

    timeline: TimeAxis
    paths: Sequence[Path]
    # For each time: the number of its file, its first row there, and how many it has.
    files: NDArray[np.int64]
    firsts: NDArray[np.int64]
    counts: NDArray[np.int64]

    def cuts(self, most_rows: int) -> Iterator[range]:
        """Of the times. Where it can, a slab ends with a file, so that no row group is read twice."""
        starts, start = np.cumsum([0, *self.counts]), 0
        while start < len(self.counts):
            stop = max(start + 1, int(starts.searchsorted(starts[start] + most_rows, "right")) - 1)
            stop = min(stop, int(self.files.searchsorted(self.files[start] + _MOST_OPEN_FILES)))
            if stop < len(self.files) and self.files[stop] > self.files[start]:
                stop = int(self.files.searchsorted(self.files[stop]))
            yield range(start, stop)
            start = stop

    def batch(self, times: range) -> OutputBatch:
        files, firsts, counts = (each[times.start : times.stop] for each in (self.files, self.firsts, self.counts))
        edges = [0, *np.flatnonzero(np.diff(files)) + 1, len(files)]
        parts = {self.paths[files[a]]: range(firsts[a], firsts[b - 1] + counts[b - 1]) for a, b in pairwise(edges)}
        return OutputBatch(times, np.cumsum([0, *counts]), parts)


def _times_in(path: Path, column: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The distinct ones, and the rows of each."""
    times, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    with opened(path) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(BATCH_ROWS, [group], [column], use_threads=False):
                runs = pc.run_end_encode(batch.column(0))
                times.append(nanoseconds(runs.values))
                counts.append(np.diff(runs.run_ends.to_numpy(), prepend=0))
    distinct, which = np.unique(np.concatenate(times), return_inverse=True)
    return distinct, np.bincount(which, np.concatenate(counts)).astype(np.int64)


def _may_hold(name: str, start: date | None, end: date | None) -> bool:
    """A file's name is the start of the ISO form of its days."""
    period = Path(name).stem
    return str(start or "")[: len(period)] <= period <= str(end or date.max)


@dataclass(frozen=True)
class _WrittenTimeline(TimeAxis):
    # For each time: the first and the last day of its file.
    file_days: NDArray[np.datetime64]

    @cached_property
    def days(self) -> NDArray[np.datetime64]:
        """Each time's day, kept within its file's period, as the output holds no calendar and no offsets."""
        return np.asarray(super().days.clip(*self.file_days.T))


def _days_of_file(path: Path) -> NDArray[np.datetime64]:
    period = np.datetime64(path.stem)
    following = np.array(period.astype(np.int64) + 1).astype(period.dtype)
    return np.array([period.astype("datetime64[D]"), following.astype("datetime64[D]") - np.timedelta64(1, "D")])


def _written_timeline(
    times: NDArray[np.int64], kind: pa.DataType, config: Config, file_days: NDArray[np.datetime64]
) -> _WrittenTimeline:
    # A run takes a market's zone for times without a zone only if they are known to be UTC.
    clock = MarketHours(config.input).in_utc_by_default()
    is_intraday = pa.types.is_timestamp(kind) and (clock.picks_bars or config.input.intraday)
    if not is_intraday and not (to_wall(times, zone_of(kind)) % DAY).any():
        return _WrittenTimeline(times, kind, MarketHours(), False, file_days)
    return _WrittenTimeline(times, kind, clock, is_intraday or bool((clock.wall(times, kind) % DAY).any()), file_days)


def open_stored(written: OutputFiles, config: Config, start: date | None, end: date | None) -> OutputReader:
    folder, time = written.output.folder, written.schema.field(0)
    paths = [folder / name for name in written.signatures if _may_hold(name, start, end)]
    if found := [_times_in(path, time.name) for path in paths]:
        times, counts = map(np.concatenate, zip(*found, strict=True))
        files = np.repeat(np.arange(len(found)), [len(own) for own, _ in found])
        firsts = np.concatenate([own.cumsum() - own for _, own in found])
        if len(times):
            file_days = np.array([_days_of_file(path) for path in paths])[files]
            whole = _written_timeline(times, time.type, config, file_days)
            if rows := whole.rows_between(start, end):
                own = slice(rows.start, rows.stop)
                timeline = replace(whole, calendar=times[own], file_days=file_days[own])
                return OutputReader(timeline, paths, files[own], firsts[own], counts[own])
    first, last = (Path(name).stem for name in (min(written.signatures), max(written.signatures)))
    between = " between --start and --end" * bool(start or end)
    raise UserError(f"{folder} has no rows{between}", hint=f"its files go from {first} to {last}")
