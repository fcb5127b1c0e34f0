"""How a file that an earlier run wrote differs from the staged ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from kunbatch.data.keys.convert import as_times, name_time, read_keys
from kunbatch.data.storage.output_metadata import footer_in
from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.parquet_writer import OutputSpec, left_out
from kunbatch.util.units import show_count


class ChangeKind(StrEnum):
    """What happens to a row. `validate --json` prints these."""

    # Its bar is no longer in the input; or the config no longer asks for it.
    VANISHED = "vanished"
    DROPPED = "dropped"
    ADDED = "added"
    # A factor that both runs hold gets another value; or a label or a kept column does.
    FACTOR = "factor"
    OTHER = "other"
    # A factor is no longer written; or the columns differ in another way.
    FACTOR_GONE = "factor_gone"
    COLUMNS = "columns"


_WORDS = {
    ChangeKind.VANISHED: "a row's bar is no longer in the input",
    ChangeKind.DROPPED: "a row no longer belongs in the file",
    ChangeKind.ADDED: "a row is yet to be written",
    ChangeKind.FACTOR: "factor {} now has another value",
    ChangeKind.OTHER: "column {} now has another value",
    ChangeKind.FACTOR_GONE: "factor {} is no longer computed",
    ChangeKind.COLUMNS: "the config now gives other columns",
}


@dataclass(frozen=True)
class Change:
    """The rows of one file that differ in one way, by the first of them."""

    kind: ChangeKind
    file: str
    rows: int
    time: str
    symbol: str | int
    # The market's.
    day: str
    column: str | None = None

    @property
    def row(self) -> str:
        return f"{self.symbol!r} at {self.time}"

    @property
    def first(self) -> str:
        """What happens, and to which row first."""
        return f"{self.file}: {_WORDS[self.kind].format(repr(self.column))}, first for {self.row}"

    def __str__(self) -> str:
        return f"{self.first}; {show_count(self.rows, 'row')} in all"


def combined(changes: Sequence[Change]) -> Change:
    """Return the earliest of the changes, with the rows of all of them."""
    return replace(min(changes, key=lambda change: change.time), rows=sum(change.rows for change in changes))


Days = tuple[date | None, date | None]
Flags = NDArray[np.bool_]
Positions = NDArray[np.intp]


class FileRows:
    """A file's keys. Its other columns are read one at a time, so that memory does not grow with their number."""

    def __init__(self, file: pq.ParquetFile, path: Path, target: OutputSpec, days: Days) -> None:
        self._file, self._path, self.schema = file, path, file.schema_arrow
        self._times, self._symbols = map(self.column, self.schema.names[:2])
        self.keys = keys = read_keys(self._times, self._symbols, None, path)
        rows = target.rows_of(keys.times)
        self.cells, self.rows = target.grid.cells_of(keys, rows), rows[keys.time_codes]
        self._days = target.grid.days_of(as_times(keys.times, keys.time_type))[keys.time_codes]
        self.counted = self.between(days)

    def column(self, name: str) -> pa.Array:
        return self._file.read([name], use_threads=False).column(name).combine_chunks()

    def between(self, days: Days) -> Flags:
        return (self._days >= np.datetime64(days[0] or date.min)) & (self._days <= np.datetime64(days[1] or date.max))

    def changes(self, kind: ChangeKind, where: Flags | bool, column: str | None = None) -> list[Change]:
        """Return one change for these rows, or none if there are none."""
        if not len(rows := np.flatnonzero(self.counted & where)):
            return []
        time, symbol, day = name_time(self._times, rows[0]), self._symbols[rows[0]].as_py(), str(self._days[rows[0]])
        return [Change(kind, self._path.name, len(rows), time, symbol, day, column)]


def every_row(path: Path, kind: ChangeKind, target: OutputSpec, days: Days) -> list[Change]:
    """Return the change for a file that only one side has."""
    with reading(path), pq.ParquetFile(path) as file:
        return FileRows(file, path, target, days).changes(kind, True)


@dataclass(frozen=True)
class ChangedValues:
    """The stored rows in which a column gets another value."""

    column: str
    is_factor: bool
    positions: Positions
    # For each of them.
    was_null: Flags
    is_null: Flags

    def only(self, chosen: Flags) -> ChangedValues:
        rows = self.positions[chosen], self.was_null[chosen], self.is_null[chosen]
        return ChangedValues(self.column, self.is_factor, *rows)


class RowTally:
    """Collects stored rows over several columns, and remembers the column of the first."""

    def __init__(self, stored: FileRows) -> None:
        self._stored = stored
        self.flags = np.zeros(len(stored.cells), bool)
        self._first: tuple[int, str] | None = None

    def add(self, column: str, positions: Positions) -> None:
        self.flags[positions] = True
        if len(counted := positions[self._stored.counted[positions]]):
            found = int(counted[0]), column
            self._first = min(self._first or found, found)

    def changes(self, kind: ChangeKind) -> list[Change]:
        return self._stored.changes(kind, self.flags, self._first[1]) if self._first else []


def _differ(before: pa.Array, after: pa.Array, here: Positions, there: Positions) -> Flags:
    if pa.types.is_floating(before.type) and pa.types.is_floating(after.type):
        old, new = before.to_numpy(zero_copy_only=False)[here], after.to_numpy(zero_copy_only=False)[there]
        return np.asarray((old != new) & ~(np.isnan(old) & np.isnan(new)))
    before, after = before.take(here), after.take(there)
    if before.equals(after):
        return np.zeros(len(here), bool)
    # By repr, as a NaN in a list is not equal to itself.
    return np.array([repr(a) != repr(b) for a, b in zip(before.to_pylist(), after.to_pylist(), strict=True)], bool)


def _nulls(values: pa.Array, positions: Positions) -> Flags:
    return np.asarray(values.is_null().to_numpy(zero_copy_only=False)[positions])


class Comparison:
    """A stored file's rows, set against those that a run would leave."""

    def __init__(
        self, file: pq.ParquetFile, path: Path, target: OutputSpec, output: OutputSettings, days: Days
    ) -> None:
        self._path, self._target, self._output, self._days = path, target, output, days
        self.stored = stored = FileRows(file, path, target, days)
        self.footer = footer_in(file.metadata, path) or {}
        # Until it meets the staged files, it knows only the rows whose time or symbol has no place in the output.
        self.gone = (stored.cells < 0) | (stored.rows < target.rows.start) | (stored.rows >= target.rows.stop)
        # Of those that go, the ones whose bars `output.where` now keeps out.
        self.filtered = np.zeros(len(stored.cells), bool)
        self.added: list[Change] = []
        self._schema = stored.schema

    def meet_staged(self, staging: Path) -> Iterator[ChangedValues]:
        """Yield the changed values, a column at a time. Afterwards, `gone`, `filtered` and `added` are complete."""
        self.gone[:] = True
        for name in sorted(name for name in {*self._successors(), self._path.name} if (staging / name).exists()):
            if left_out(staging, name).exists():
                self.filtered |= np.isin(self.stored.cells, np.fromfile(left_out(staging, name), np.int64))
            with pq.ParquetFile(staging / name) as file:
                staged = FileRows(file, staging / name, self._target, self._days)
                _, here, there = np.intersect1d(self.stored.cells, staged.cells, return_indices=True)
                self.gone[here] = False
                self._schema = staged.schema
                if name == self._path.name:
                    is_added = np.ones(len(staged.cells), bool)
                    is_added[there] = False
                    self.added = staged.changes(ChangeKind.ADDED, is_added)
                yield from self._changed_values(staged, here, there)

    def _successors(self) -> set[str]:
        """Return the files that its times go to, which have other names after a change of `partition`."""
        known = self.stored.rows[self.stored.rows >= 0]
        rows = range(known.min(initial=self._target.rows.stop), known.max(initial=0) + 1)
        return {name for name, _ in self._target.periods(rows)}

    def _changed_values(self, staged: FileRows, here: Positions, there: Positions) -> Iterator[ChangedValues]:
        factors = {*self._target.computed[: self._target.factors], *self.footer.get("factors", ())}
        stored_names = set(self.stored.schema.names[2:])
        for column in (name for name in self._target.schema.names[2:] if name in stored_names):
            before, after = self.stored.column(column), staged.column(column)
            if (differs := _differ(before, after, here, there)).any():
                was_null, is_null = _nulls(before, here[differs]), _nulls(after, there[differs])
                yield ChangedValues(column, column in factors, here[differs], was_null, is_null)

    @property
    def dropped_columns(self) -> list[str]:
        wanted = set(self._target.schema.names[2:])
        return [name for name in self.stored.schema.names[2:] if name not in wanted]

    @property
    def unwanted(self) -> Flags:
        """The rows that go because of `start`, `end`, `mask`, `every`, `session` or `resample`."""
        return self.gone & self._outside_the_config & ~self.filtered

    @cached_property
    def _outside_the_config(self) -> Flags:
        stored, output, hours = self.stored, self._output, self._target.grid.hours
        if self.footer.get("every") != output.every:
            return np.ones(len(stored.cells), bool)
        unwanted = ~stored.between((output.start, output.end))
        # The same mask hides stored rows only if the calendar has lost times before them.
        if output.mask > self.footer.get("mask", 0):
            unwanted |= (stored.rows >= 0) & (stored.rows < output.mask)
        times, kind = stored.keys.times, stored.keys.time_type
        if hours.picks_bars and pa.types.is_timestamp(kind) and hours.can_place(kind):
            unwanted |= (hours.bar_times(times, kind) != times)[stored.keys.time_codes]
        return unwanted

    @property
    def vanished(self) -> Flags:
        """The rows that go because bars have left the input."""
        return self.gone & ~self.unwanted & ~self.filtered

    def differences(self, values: Iterator[ChangedValues]) -> list[Change]:
        """Return one change for each way in which the file differs. `values` are from `meet_staged`."""
        factors, others = RowTally(self.stored), RowTally(self.stored)
        for changed in values:
            (factors if changed.is_factor else others).add(changed.column, changed.positions)
        vanished = self.vanished
        found = [
            *self.added,
            *self.stored.changes(ChangeKind.VANISHED, vanished),
            *self.stored.changes(ChangeKind.DROPPED, self.gone & ~vanished),
            *factors.changes(ChangeKind.FACTOR),
            *others.changes(ChangeKind.OTHER),
        ]
        if lost := [name for name in self.dropped_columns if name in self.footer.get("factors", ())]:
            return found + self.stored.changes(ChangeKind.FACTOR_GONE, True, lost[0])
        return found + self.stored.changes(ChangeKind.COLUMNS, not self.stored.schema.equals(self._schema))


@contextmanager
def comparing(
    path: Path, target: OutputSpec, output: OutputSettings, days: Days = (None, None)
) -> Iterator[Comparison]:
    """Open a stored file for comparison. Only rows of these days are reported."""
    with reading(path), pq.ParquetFile(path) as file:
        yield Comparison(file, path, target, output, days)
