"""A table's rows in time order, whatever the order of its files, each with its cell in the grid."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.grid import Grid, RowExtent
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import Keys
from kunbatch.data.read.external_sort import Cursors, by_cell, regroup
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.parquet_file import InputFile, RowGroupRun
from kunbatch.data.storage.prefetch import read_in_order
from kunbatch.errors import UserError

# Each open piece holds a batch and a page of every column. With more at one time, the table is regrouped instead.
_MOST_OPEN_GROUP_RUNS = 4


@dataclass(frozen=True)
class ScanBudget:
    """Bytes for pieces that are read ahead; and for regrouping a table that is split by symbol or unsorted."""

    look_ahead: int
    regrouping: int
    scratch: Path | None = None


@dataclass(frozen=True)
class Scan(ABC):
    """Its batches have the columns `cell` and `group_run`, then `notes`, then the table's own."""

    source: Source
    grid: Grid
    columns: Sequence[Column]
    threads: int

    @property
    def width(self) -> int:
        """The cells of a calendar row."""
        return len(self.grid.symbols) if self.source.symbol else 1

    @property
    @abstractmethod
    def notes(self) -> Sequence[str]:
        """The names of further int64 columns."""

    @abstractmethod
    def place(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        """Each row's cell, which is negative if it has none, and its notes."""

    @cached_property
    def schema(self) -> pa.Schema:
        own = [(str(index), each.read_as) for index, each in enumerate(self.columns)]
        return pa.schema(
            [("cell", pa.int64()), ("group_run", pa.int32()), *((e, pa.int64()) for e in self.notes), *own]
        )

    @property
    def row_bytes(self) -> int:
        return 12 + 8 * len(self.notes) + sum(each.bytes for each in self.columns)

    @contextmanager
    def cursors(self, extents: Mapping[RowGroupRun, RowExtent], rows: range, room: ScanBudget) -> Iterator[Cursors]:
        """Over what these pieces hold for these calendar rows."""
        file_batches = batch_files(sorted(extents, key=lambda group_run: extents[group_run].rows.start))
        starts = [extents[file_batch.group_runs[0]].rows.start for file_batch in file_batches]
        # Those that a cut before each row would leave half read.
        opened = np.zeros(len(self.grid.calendar) + 2, np.int32)
        for start, file_batch in zip(starts, file_batches, strict=True):
            opened[start + 1] += 1
            opened[max(extents[group_run].rows.stop for group_run in file_batch.group_runs)] -= 1
        streams = opened.cumsum().max() <= _MOST_OPEN_GROUP_RUNS and all(
            each.group_runs[1:] or extents[each.group_runs[0]].in_time_order for each in file_batches
        )

        # Regrouping is over before the first chunk, and so has its room to itself.
        look_ahead = room.look_ahead if streams else room.regrouping // 3
        batches = read_in_order(file_batches, partial(self._batches, rows), self.threads, look_ahead // self.row_bytes)
        with closing(batches), tempfile.TemporaryDirectory(prefix="kunbatch-", dir=room.scratch) as folder:
            if streams:
                ordered = (
                    self._sorted(e) if file_batch.group_runs[1:] else e
                    for file_batch, e in zip(file_batches, batches, strict=True)
                )
                yield Cursors(ordered, [start * self.width for start in starts])
            else:
                total = sum(group_run.rows for group_run in extents)
                yield regroup(
                    chain.from_iterable(batches), total, room.regrouping - look_ahead, Path(folder), self.threads
                )

    def _sorted(self, batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
        return list(by_cell(pa.Table.from_batches(batches, self.schema)).to_batches())

    def _batches(self, rows: range, file_batch: FileBatch) -> Iterator[pa.RecordBatch]:
        file, first, end = file_batch.file, rows.start * self.width, rows.stop * self.width
        numbers = np.array([self.source.numbers[group_run] for group_run in file_batch.group_runs], np.int32)
        for keys, values in self.source.read(file_batch, [each.name for each in self.columns]):
            cells, *notes = self.place(keys, file, rows)
            low, high = cells.min(), cells.max()
            if high < first or low >= end:
                continue
            arrays = [pa.array(each) for each in (cells, numbers.repeat(keys.lengths), *notes)]
            arrays += [each.read(column, file.path) for each, column in zip(self.columns, values, strict=True)]
            batch = pa.record_batch(arrays, schema=self.schema)
            if low < first or high >= end:
                batch = batch.filter((cells >= first) & (cells < end))
            if len(batch):
                yield batch

    def duplicate(self, what: str, numbers: Iterable[int], hint: str) -> UserError:
        """`numbers` are those of the two pieces."""
        group_runs = list(self.source.numbers)
        first, second = (group_runs[number].file.path for number in sorted(numbers))
        where = f"twice in {first}" if first == second else f"in both {first} and {second}"
        return UserError(f"duplicate row: {what} is {where}", hint=hint)
