"""Compares a stored output file, which an earlier run wrote, with the staged files that would replace it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.config.settings import OutputSettings
from kunbatch.data.keys.convert import Keys, as_times, iso_time, read_keys
from kunbatch.data.storage.output_metadata import footer_in
from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.parquet_writer import OutputSpec, left_out_path
from kunbatch.data.write.restated_values import Flags, differ
from kunbatch.data.write.stored_bytes import equal_columns
from kunbatch.util.units import show_count

# The first and the last trading day of a range, both included. None means no limit.
Days = tuple[date | None, date | None]
# Some of a file's rows, as their indices or as a slice.
Positions = NDArray[np.intp] | slice

# The columns are read page by page through a buffer of this size, which keeps each page in the processor's cache.
_BUFFER_BYTES = 1 << 14
_VALUES_PER_READ = 1 << 19


class ChangeKind(StrEnum):
    """The ways in which a row of the output can change. `validate --json` prints these values."""

    # The row's bar is no longer in the input.
    VANISHED = "vanished"
    # The config no longer selects the row.
    DROPPED = "dropped"
    # The row is new.
    ADDED = "added"
    # A factor has different values in the stored file and the staged file.
    FACTOR = "factor"
    # A label or a kept column has different values in the two files.
    OTHER = "other"
    # A factor is no longer written.
    FACTOR_GONE = "factor_gone"
    # The columns differ in some other way.
    COLUMNS = "columns"


_DESCRIPTIONS = {
    ChangeKind.VANISHED: "a row's bar is no longer in the input",
    ChangeKind.DROPPED: "a row no longer belongs in the file",
    ChangeKind.ADDED: "a row is yet to be written",
    ChangeKind.FACTOR: "factor {} now has another value",
    ChangeKind.OTHER: "column {} now has another value",
    ChangeKind.FACTOR_GONE: "factor {} is no longer computed",
    ChangeKind.COLUMNS: "the config now produces other columns",
}


@dataclass(frozen=True)
class Change:
    """One kind of change to one file: the number of rows that it affects, and the first of those rows."""

    kind: ChangeKind
    # The file's name, without its folder.
    file: str
    # The number of affected rows.
    rows: int
    # The time (as ISO text), the symbol and the trading day of the first affected row.
    time: str
    symbol: str | int
    day: str
    # The column that changes in that row, if the change concerns a column.
    column: str | None = None

    @property
    def row(self) -> str:
        """The symbol and the time of the first affected row, for a message."""
        return f"{self.symbol!r} at {self.time}"

    @property
    def summary(self) -> str:
        """A message that describes the change and names its first row, without the number of rows."""
        description = _DESCRIPTIONS[self.kind].format(repr(self.column))
        return f"{self.file}: {description}, first for {self.row}"

    def __str__(self) -> str:
        return f"{self.summary}; {show_count(self.rows, 'row')} in all"


def combined(changes: Sequence[Change]) -> Change:
    """Return the earliest of the changes, with its number of rows set to the total of all of them."""
    earliest = min(changes, key=lambda change: change.time)
    return replace(earliest, rows=sum(change.rows for change in changes))


@dataclass(frozen=True)
class _LocatedRows:
    """A file's key columns, and the place of each of its rows in the current run's grid."""

    times: pa.Array
    symbols: pa.Array
    keys: Keys
    # Each row's cell in the grid, and its calendar row. Both are negative if the grid has no place for the row.
    cells: NDArray[np.int64]
    rows: NDArray[np.int64]
    # Each row's trading day.
    days: NDArray[np.datetime64]


class FileRows:
    """The rows of an open output file.

    Only the time and the symbol are kept in memory, and they are read only when a row must be located. Other columns
    are read a few at a time, so memory use does not grow with the number of factors.
    """

    def __init__(self, file: pq.ParquetFile, path: Path, target: OutputSpec, days: Days) -> None:
        self._file = file
        self._target = target
        self.path = path
        self.metadata = file.metadata
        self.schema = file.schema_arrow
        self.names: list[str] = self.schema.names
        self.count: int = self.metadata.num_rows
        self._located: _LocatedRows | None = None
        # Whether each row lies within `days`. Changes to other rows are not reported.
        self.counted = self.between(days) if any(days) else np.ones(self.count, bool)

    @property
    def located(self) -> _LocatedRows:
        """The rows' keys, and their places in the grid."""
        # Before Python 3.12, `cached_property` would let only one thread at a time read its file.
        if self._located is None:
            target = self._target
            times, symbols = self.columns(self.names[:2])
            keys = read_keys(times, symbols, None, self.path)
            rows = target.rows_of(keys.times)
            days = target.grid.days_of(as_times(keys.times, keys.time_type))
            cells = target.grid.cells_of(keys, rows)
            self._located = _LocatedRows(times, symbols, keys, cells, rows[keys.time_codes], days[keys.time_codes])
        return self._located

    def columns(self, names: Sequence[str]) -> Iterator[pa.Array]:
        """Read these columns in turn. Short ones are read several at a time, which saves calls into Arrow."""
        at_once = max(1, _VALUES_PER_READ // max(1, self.count))
        for start in range(0, len(names), at_once):
            part = names[start : start + at_once]
            table = self._file.read(part, use_threads=False)
            for column in map(table.column, part):
                # `combine_chunks` would copy even a single chunk.
                yield column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def between(self, days: Days) -> Flags:
        """Return for each row whether its trading day lies in this range."""
        first, last = days
        own_days = self.located.days
        return (own_days >= np.datetime64(first or date.min)) & (own_days <= np.datetime64(last or date.max))

    def changes(self, kind: ChangeKind, where: Flags | bool, column: str | None = None) -> list[Change]:
        """Return a list with one Change that covers the rows which `where` selects within `days`, or [] if none."""
        is_selected = self.counted & where
        if not is_selected.any():
            return []
        first = int(is_selected.argmax())
        change = Change(
            kind=kind,
            file=self.path.name,
            rows=int(np.count_nonzero(is_selected)),
            time=iso_time(self.located.times, first),
            symbol=self.located.symbols[first].as_py(),
            day=str(self.located.days[first]),
            column=column,
        )
        return [change]


def _open(path: Path) -> pq.ParquetFile:
    # Fetching a local column in advance only hands the work to another thread, and takes half as long again.
    return pq.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER_BYTES)


def whole_file_change(path: Path, kind: ChangeKind, target: OutputSpec, days: Days) -> list[Change]:
    """Return a change that covers all of a file's rows within `days`.

    This is for a stored file without a staged counterpart, or a staged file without a stored counterpart.
    """
    with reading(path), _open(path) as file:
        return FileRows(file, path, target, days).changes(kind, True)


@dataclass(frozen=True)
class _Pairs:
    """The rows that have the same keys in a stored file and in a staged file."""

    stored_rows: int
    stored: Positions
    staged: Positions

    @classmethod
    def in_place(cls, count: int) -> _Pairs:
        """Pair each of this many stored rows with the staged row at the same position."""
        return cls(count, slice(count), slice(count))

    @classmethod
    def of(cls, stored: FileRows, staged: FileRows) -> _Pairs:
        """Pair the rows by their keys."""
        count = stored.count
        stored_cells = stored.located.cells
        staged_cells = staged.located.cells
        # Usually the staged file has the stored rows in their old places, and any new rows after them.
        if np.array_equal(stored_cells, staged_cells[:count]):
            return cls.in_place(count)
        _, stored_positions, staged_positions = np.intersect1d(stored_cells, staged_cells, return_indices=True)
        return cls(count, stored_positions, staged_positions)

    def on_stored_rows(self, flags: Flags) -> Flags:
        """Turn a flag for each pair into a flag for each stored row, which is false if the row has no pair."""
        if isinstance(self.stored, slice):
            return flags
        spread = np.zeros(self.stored_rows, bool)
        spread[self.stored] = flags
        return spread


@dataclass(frozen=True)
class ChangedValues:
    """The rows of a stored file in which one column would get a different value. Flags are for each stored row."""

    column: str
    is_factor: bool
    is_changed: Flags
    _before: pa.Array
    _after: pa.Array
    _pairs: _Pairs

    @property
    def was_null(self) -> Flags:
        """Whether the stored value is null."""
        return _nulls(self._before)

    @property
    def is_null(self) -> Flags:
        """Whether the new value is null."""
        return self._pairs.on_stored_rows(_nulls(self._after)[self._pairs.staged])

    def only(self, chosen: Flags) -> ChangedValues:
        """Return the changes in the rows that `chosen` selects."""
        return replace(self, is_changed=self.is_changed & chosen)


class RowTally:
    """Collects the stored rows that change in any of several columns.

    It also records which column changes in the first such row within the reported days.
    """

    def __init__(self, stored: FileRows) -> None:
        self._stored = stored
        # For each stored row, whether `add` has recorded a change in it.
        self.flags = np.zeros(stored.count, bool)
        # The position and the column of the first changed row that is within the reported days.
        self._first: tuple[int, str] | None = None

    def add(self, column: str, is_changed: Flags) -> None:
        """Record that a column changes in these stored rows."""
        self.flags |= is_changed
        counted = is_changed & self._stored.counted
        if counted.any():
            candidate = int(counted.argmax()), column
            self._first = min(self._first or candidate, candidate)

    def changes(self, kind: ChangeKind) -> list[Change]:
        """Return a list of one Change for the collected rows, or an empty list if none is in the reported days."""
        if not self._first:
            return []
        _, column = self._first
        return self._stored.changes(kind, self.flags, column)


def _take(values: pa.Array, positions: Positions) -> pa.Array:
    if not isinstance(positions, slice):
        return values.take(positions)
    return values if positions.stop == len(values) else values[positions]


def _nulls(values: pa.Array) -> Flags:
    return np.asarray(values.is_null().to_numpy(zero_copy_only=False))


class Comparison:
    """Compares the rows of one stored file with the rows that the current run would write."""

    def __init__(
        self, file: pq.ParquetFile, path: Path, target: OutputSpec, output: OutputSettings, days: Days
    ) -> None:
        self._path = path
        self._target = target
        self._output = output
        self._days = days
        stored = FileRows(file, path, target, days)
        self.stored = stored
        self.footer = footer_in(file.metadata, path) or {}
        self._removed: Flags | None = None
        # For each stored row, whether it is removed because `output.where` now excludes its bar.
        self.filtered = np.zeros(stored.count, bool)
        # A Change for the new rows in the staged file of the same name. The list is empty if there are no new rows.
        self.added: list[Change] = []
        self._new_schema = stored.schema

    @property
    def removed(self) -> Flags:
        """For each stored row, whether the run would remove it.

        Until `compare_with_staged` has run, this marks only the rows whose time or symbol has no place in the output.
        """
        if self._removed is None:
            located = self.stored.located
            rows = self._target.rows
            self._removed = (located.cells < 0) | (located.rows < rows.start) | (located.rows >= rows.stop)
        return self._removed

    def compare_with_staged(self, staging: Path) -> Iterator[ChangedValues]:
        """Compare the stored file with the files in the staging folder, and yield the changed values column by column.

        `removed`, `filtered` and `added` are complete only after the iterator is exhausted.
        """
        stored = self.stored
        self._removed = np.ones(stored.count, bool)
        own_name = self._path.name
        yield from self._compare_with(staging, own_name)
        if self._removed.any():
            for name in sorted(self._successors() - {own_name}):
                yield from self._compare_with(staging, name)

    def _compare_with(self, staging: Path, name: str) -> Iterator[ChangedValues]:
        """Compare the stored file with the staged file of this name, if there is one."""
        stored = self.stored
        path = staging / name
        if not path.exists():
            return
        with _open(path) as file:
            staged = FileRows(file, path, self._target, self._days)
            self._new_schema = staged.schema
            names = set(stored.names[2:]).intersection(staged.names[2:])
            key_names = stored.names[:2]
            if staged.names[:2] == key_names and len(equal_columns(key_names, stored, staged)) == len(key_names):
                pairs = _Pairs.in_place(stored.count)
                names -= equal_columns(names, stored, staged)
            else:
                pairs = _Pairs.of(stored, staged)
                if (side_file := left_out_path(staging, name)).exists():
                    self.filtered |= np.isin(stored.located.cells, np.fromfile(side_file, np.int64))
            self.removed[pairs.stored] = False
            if name == self._path.name:
                is_added = np.ones(staged.count, bool)
                is_added[pairs.staged] = False
                self.added = staged.changes(ChangeKind.ADDED, is_added)
            yield from self._changed_values(staged, pairs, names)

    def _successors(self) -> set[str]:
        """Return the names of the files that now cover the stored file's times.

        A new `partition` changes these names.
        """
        stored_rows = self.stored.located.rows
        known = stored_rows[stored_rows >= 0]
        rows = range(known.min(initial=self._target.rows.stop), known.max(initial=0) + 1)
        return {name for name, _ in self._target.periods(rows)}

    def _changed_values(self, staged: FileRows, pairs: _Pairs, names: Collection[str]) -> Iterator[ChangedValues]:
        """Yield the changed values of each of these columns, in the order of the staged file."""
        stored = self.stored
        factors = {*self._target.computed[: self._target.factors], *self.footer.get("factors", ())}
        ordered = [name for name in staged.names if name in names]
        for column, before, after in zip(ordered, stored.columns(ordered), staged.columns(ordered), strict=True):
            differs = differ(_take(before, pairs.stored), _take(after, pairs.staged))
            if differs.any():
                yield ChangedValues(column, column in factors, pairs.on_stored_rows(differs), before, after, pairs)

    @property
    def dropped_columns(self) -> list[str]:
        """The stored file's columns that the run no longer writes."""
        new_names = set(self._target.schema.names[2:])
        return [name for name in self.stored.names[2:] if name not in new_names]

    @property
    def unwanted(self) -> Flags:
        """The stored rows that are removed because of `start`, `end`, `mask`, `every`, `session` or `resample`."""
        if not self.removed.any():
            return self.removed
        return self.removed & self._outside_the_config & ~self.filtered

    @cached_property
    def _outside_the_config(self) -> Flags:
        """For each stored row, whether the current settings exclude it, whatever the input contains."""
        stored = self.stored
        located = stored.located
        output = self._output
        hours = self._target.grid.hours
        if self.footer.get("every") != output.every:
            return np.ones(stored.count, bool)
        excluded = ~stored.between((output.start, output.end))
        # Rows count as excluded by `mask` only if the setting has grown. If an unchanged `mask` now hides stored rows,
        # the reason is that the input has lost earlier times.
        if output.mask > self.footer.get("mask", 0):
            excluded |= (located.rows >= 0) & (located.rows < output.mask)
        times = located.keys.times
        time_type = located.keys.time_type
        if hours.has_session_or_resample and pa.types.is_timestamp(time_type) and hours.can_localise(time_type):
            is_no_bar_time = hours.bar_times(times, time_type) != times
            excluded |= is_no_bar_time[located.keys.time_codes]
        return excluded

    @property
    def vanished(self) -> Flags:
        """The stored rows that are removed because their bars are no longer in the input."""
        return self.removed & ~self.unwanted & ~self.filtered

    def differences(self, values: Iterator[ChangedValues]) -> list[Change]:
        """Return one Change for each way in which the file differs.

        `values` is the iterator that `compare_with_staged` returns.
        """
        factors = RowTally(self.stored)
        others = RowTally(self.stored)
        for changed in values:
            tally = factors if changed.is_factor else others
            tally.add(changed.column, changed.is_changed)
        vanished = self.vanished
        changes = [
            *self.added,
            *self.stored.changes(ChangeKind.VANISHED, vanished),
            *self.stored.changes(ChangeKind.DROPPED, self.removed & ~vanished),
            *factors.changes(ChangeKind.FACTOR),
            *others.changes(ChangeKind.OTHER),
        ]
        dropped_factors = [name for name in self.dropped_columns if name in self.footer.get("factors", ())]
        if dropped_factors:
            changes += self.stored.changes(ChangeKind.FACTOR_GONE, True, dropped_factors[0])
        elif not self.stored.schema.equals(self._new_schema):
            changes += self.stored.changes(ChangeKind.COLUMNS, True)
        return changes


@contextmanager
def comparing(
    path: Path, target: OutputSpec, output: OutputSettings, days: Days = (None, None)
) -> Iterator[Comparison]:
    """Open a stored file for comparison. Only changes to rows within `days` are reported."""
    with reading(path), _open(path) as file:
        yield Comparison(file, path, target, output, days)
