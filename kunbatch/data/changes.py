"""How a file that an earlier run wrote differs from the staged ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.data.files import reading
from kunbatch.data.footer import read_footer
from kunbatch.data.keys import as_times, name_time, read_keys
from kunbatch.data.write import Target, left_out
from kunbatch.sizes import show_count


class Kind(StrEnum):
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
    Kind.VANISHED: "a row's bar is no longer in the input",
    Kind.DROPPED: "a row no longer belongs in the file",
    Kind.ADDED: "a row is yet to be written",
    Kind.FACTOR: "factor {} now has another value",
    Kind.OTHER: "column {} now has another value",
    Kind.FACTOR_GONE: "factor {} is no longer computed",
    Kind.COLUMNS: "the config now gives other columns",
}


@dataclass(frozen=True)
class Change:
    """The rows of one file that differ in one way, by the first of them."""

    kind: Kind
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

    def __str__(self) -> str:
        what = _WORDS[self.kind].format(repr(self.column))
        return f"{self.file}: {what}, first for {self.row}; {show_count(self.rows, 'row')} in all"


@dataclass(frozen=True)
class Changes:
    # Rows that go, or in which a factor that both runs hold gets another value.
    restated: int
    found: Sequence[Change]


Days = tuple[date | None, date | None]


class _Rows:
    """A file's keys. Its other columns are read one at a time, so that memory does not grow with their number."""

    def __init__(self, file: pq.ParquetFile, path: Path, target: Target, days: Days) -> None:
        self._file, self._path, self.schema = file, path, file.schema_arrow
        self._times, self._symbols = map(self.column, self.schema.names[:2])
        keys = read_keys(self._times, self._symbols, None, path)
        rows = target.rows_of(keys.times)
        self.cells, self.rows = target.survey.cells_of(keys, rows), rows[keys.time_codes]
        self._days = target.survey.days_of(as_times(keys.times, keys.time_type))[keys.time_codes]
        self.counted = self.between(days)

    def column(self, name: str) -> pa.Array:
        return self._file.read([name], use_threads=False).column(name).combine_chunks()

    def between(self, days: Days) -> NDArray[np.bool_]:
        return (self._days >= np.datetime64(days[0] or date.min)) & (self._days <= np.datetime64(days[1] or date.max))

    def changes(self, kind: Kind, where: NDArray[np.bool_] | bool, column: str | None = None) -> list[Change]:
        if not len(rows := np.flatnonzero(self.counted & where)):
            return []
        time, symbol, day = name_time(self._times, rows[0]), self._symbols[rows[0]].as_py(), str(self._days[rows[0]])
        return [Change(kind, self._path.name, len(rows), time, symbol, day, column)]


def _differ(before: pa.Array, after: pa.Array, here: NDArray[np.intp], there: NDArray[np.intp]) -> NDArray[np.bool_]:
    if pa.types.is_floating(before.type) and pa.types.is_floating(after.type):
        old, new = before.to_numpy(zero_copy_only=False)[here], after.to_numpy(zero_copy_only=False)[there]
        return np.asarray((old != new) & ~(np.isnan(old) & np.isnan(new)))
    before, after = before.take(here), after.take(there)
    if before.equals(after):
        return np.zeros(len(here), bool)
    # By repr, as a NaN in a list is not equal to itself.
    return np.array([repr(a) != repr(b) for a, b in zip(before.to_pylist(), after.to_pylist(), strict=True)], bool)


def every_row(path: Path, kind: Kind, target: Target, days: Days) -> list[Change]:
    """Of a file that only one side has."""
    with reading(path), pq.ParquetFile(path) as file:
        return _Rows(file, path, target, days).changes(kind, True)


class _Comparison:
    """An earlier file's rows, set against one staged file after another."""

    def __init__(self, old: _Rows, target: Target) -> None:
        self._old, self._target = old, target
        self.gone, self.filtered = np.ones(len(old.cells), bool), np.zeros(len(old.cells), bool)
        self.differs = {kind: np.zeros(len(old.cells), bool) for kind in (Kind.FACTOR, Kind.OTHER)}
        # For each kind, its first row and that row's column.
        self.firsts: dict[Kind, tuple[int, str]] = {}
        self.schema = old.schema

    def meet(self, new: _Rows) -> NDArray[np.bool_]:
        """Gives which of the new rows the earlier file lacks."""
        old, factors = self._old, set(self._target.computed[: self._target.factors])
        _, here, there = np.intersect1d(old.cells, new.cells, return_indices=True)
        self.gone[here], self.schema = False, new.schema
        for column in (name for name in self._target.schema.names[2:] if name in old.schema.names):
            kind = Kind.FACTOR if column in factors else Kind.OTHER
            rows = here[_differ(old.column(column), new.column(column), here, there)]
            self.differs[kind][rows] = True
            if len(rows := rows[old.counted[rows]]):
                self.firsts[kind] = min(self.firsts.get(kind, (len(old.cells), "")), (int(rows[0]), column))
        is_new = np.ones(len(new.cells), bool)
        is_new[there] = False
        return is_new

    def changes(self, configured: Days) -> list[Change]:
        old = self._old
        masked = (old.rows >= 0) & (old.rows < self._target.rows.start)
        vanished = self.gone & old.between(configured) & ~masked & ~self.filtered
        found = old.changes(Kind.VANISHED, vanished) + old.changes(Kind.DROPPED, self.gone & ~vanished)
        for kind, (_, column) in self.firsts.items():
            found += old.changes(kind, self.differs[kind], column)
        return found


def _successors(old: _Rows, target: Target) -> set[str]:
    """With another `partition`, its rows are in files of other names."""
    known = old.rows[old.rows >= 0]
    return {name for name, _ in target.periods(range(known.min(initial=target.rows.stop), known.max(initial=0) + 1))}


def compare(earlier: Path, staging: Path, target: Target, configured: Days, days: Days) -> Changes:
    """`configured` are `output.start` and `output.end`. Only rows of these `days` are reported."""
    found: list[Change] = []
    with reading(earlier), pq.ParquetFile(earlier) as file:
        old = _Rows(file, earlier, target, days)
        both = _Comparison(old, target)
        for name in sorted(each for each in {*_successors(old, target), earlier.name} if (staging / each).exists()):
            if left_out(staging, name).exists():
                both.filtered |= np.isin(old.cells, np.fromfile(left_out(staging, name), np.int64))
            with pq.ParquetFile(staging / name) as staged:
                new = _Rows(staged, staging / name, target, days)
                found += new.changes(Kind.ADDED, both.meet(new) & (name == earlier.name))

    found += both.changes(configured)
    lost = [name for name in (read_footer(earlier) or {}).get("factors", ()) if name not in target.schema.names]
    if lost or not old.schema.equals(both.schema):
        found += old.changes(Kind.FACTOR_GONE if lost else Kind.COLUMNS, True, next(iter(lost), None))
    return Changes(int((both.gone | both.differs[Kind.FACTOR]).sum()), found)
