"""Compares a stored output file, which an earlier run wrote, with the staged files that would replace it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.config.settings import OutputSettings
from kunbatch.data.storage.output_metadata import footer_in
from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.file_rows import Change, ChangeKind, Days, FileRows
from kunbatch.data.write.output_file import open_output
from kunbatch.data.write.parquet_writer import OutputSpec, left_out_path
from kunbatch.data.write.restated_values import Flags, differ
from kunbatch.data.write.stored_bytes import equal_columns

# Some of a file's rows, as their indices or as a slice.
Positions = NDArray[np.intp] | slice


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
        with open_output(path) as file:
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
    with reading(path), open_output(path) as file:
        yield Comparison(file, path, target, output, days)
