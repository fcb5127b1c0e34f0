"""Reads the rows of an output file, and describes a change to some of them by its kind and its first row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.data.keys.convert import Keys, as_times, iso_time, read_keys
from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.output_file import open_output
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.data.write.restated_values import Flags
from kunbatch.util.units import show_count

# The first and the last trading day of a range, both included. None means no limit.
Days = tuple[date | None, date | None]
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


def whole_file_change(path: Path, kind: ChangeKind, target: OutputSpec, days: Days) -> list[Change]:
    """Return a change that covers all of a file's rows within `days`.

    This is for a stored file without a staged counterpart, or a staged file without a stored counterpart.
    """
    with reading(path), open_output(path) as file:
        return FileRows(file, path, target, days).changes(kind, True)
