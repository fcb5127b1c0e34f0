"""Reads a table's rows in time order, whatever the order of its files, and tags each row with its cell in the grid.

This is the part of reading that the bars and the joined tables share.
"""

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
from kunbatch.data.read.external_sort import Cursors, external_sort, sort_by_cell
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import InputFile, RowGroupRun
from kunbatch.data.storage.prefetch import read_in_order
from kunbatch.errors import UserError

# Each open file batch keeps a batch of rows and a page of every column in memory. If more than this many file batches
# would be open at once, the table goes through an external sort instead.
_MAX_OPEN_FILE_BATCHES = 4


@dataclass(frozen=True)
class ScanBudget:
    """The memory that a scan may use, and the folder for its spill files."""

    # The bytes for row-group runs that are prefetched.
    prefetch_bytes: int
    # The bytes for the external sort of a table that is unsorted or split by symbol.
    sort_bytes: int
    # The parent folder for spill files. None means the system's temporary folder.
    scratch: Path | None = None


@dataclass(frozen=True)
class Scan(ABC):
    """Reads some columns of one table as batches in time order. A subclass decides the cell of each row.

    A batch has the columns `cell`, `group_run` (the number of the row's row-group run), `extra_columns` and
    `value_names`, in that order.
    """

    source: Source
    grid: Grid
    columns: Sequence[Column]
    threads: int

    @property
    def width(self) -> int:
        """The number of cells in a calendar row: one for each symbol, or just one if the table has no symbols."""
        return len(self.grid.symbols) if self.source.symbol else 1

    @property
    @abstractmethod
    def extra_columns(self) -> Sequence[str]:
        """The names of the int64 columns that the subclass adds to each batch."""

    @abstractmethod
    def locate(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        """Return the cell of each row of a batch, followed by the extra columns. A negative cell drops the row.

        `rows` are the calendar rows that the scan covers.
        """

    @cached_property
    def value_names(self) -> list[str]:
        """The name that each of `columns` has in a batch.

        The name is the column's position, because one stored column may be read in several ways.
        """
        return [str(index) for index in range(len(self.columns))]

    @cached_property
    def schema(self) -> pa.Schema:
        """The schema of the scan's batches."""
        extra_fields = [(name, pa.int64()) for name in self.extra_columns]
        value_fields = [(name, column.read_as) for name, column in zip(self.value_names, self.columns, strict=True)]
        return pa.schema([("cell", pa.int64()), ("group_run", pa.int32()), *extra_fields, *value_fields])

    @property
    def row_bytes(self) -> int:
        """The estimated size of one row of a batch. The columns `cell` and `group_run` take 12 bytes."""
        return 12 + 8 * len(self.extra_columns) + sum(column.bytes for column in self.columns)

    @contextmanager
    def cursors(self, extents: Mapping[RowGroupRun, RowExtent], rows: range, budget: ScanBudget) -> Iterator[Cursors]:
        """Open these row-group runs, and yield cursors over their rows that fall on the calendar rows `rows`.

        The files are streamed if their layout allows it. Otherwise they first go through an external sort.
        """
        file_batches = batch_files(sorted(extents, key=lambda group_run: extents[group_run].rows.start))
        first_rows = [extents[file_batch.group_runs[0]].rows.start for file_batch in file_batches]
        can_stream = self._can_stream(file_batches, extents)

        # An external sort ends before the first chunk is computed, so its prefetching can use the sort's memory budget.
        prefetch_bytes = budget.prefetch_bytes if can_stream else budget.sort_bytes // 3
        read = partial(self.read_batches, rows)
        streams = read_in_order(file_batches, read, self.threads, prefetch_bytes // self.row_bytes)
        with closing(streams), tempfile.TemporaryDirectory(prefix="kunbatch-", dir=budget.scratch) as folder:
            if can_stream:
                sorted_streams = (
                    self._sort_in_memory(stream) if len(file_batch.group_runs) > 1 else stream
                    for file_batch, stream in zip(file_batches, streams, strict=True)
                )
                yield Cursors(sorted_streams, [row * self.width for row in first_rows])
            else:
                total_rows = sum(group_run.rows for group_run in extents)
                sort_bytes = budget.sort_bytes - prefetch_bytes
                yield external_sort(chain.from_iterable(streams), total_rows, sort_bytes, Path(folder), self.threads)

    def _can_stream(self, file_batches: Sequence[FileBatch], extents: Mapping[RowGroupRun, RowExtent]) -> bool:
        """Return whether the files can be read in time order without an external sort.

        That requires that few file batches overlap in time, and that each is sorted by time or can be sorted in memory.
        """
        # For each calendar row, the running sum of this array is the number of file batches that would be partly read
        # if a chunk started at that row.
        open_changes = np.zeros(len(self.grid.calendar) + 2, np.int32)
        for file_batch in file_batches:
            start = extents[file_batch.group_runs[0]].rows.start
            stop = max(extents[group_run].rows.stop for group_run in file_batch.group_runs)
            open_changes[start + 1] += 1
            open_changes[stop] -= 1
        if open_changes.cumsum().max() > _MAX_OPEN_FILE_BATCHES:
            return False
        # A batch of several files is small and is read in one call, so the order of its rows does not matter.
        return all(
            len(file_batch.group_runs) > 1 or extents[file_batch.group_runs[0]].in_time_order
            for file_batch in file_batches
        )

    def _sort_in_memory(self, batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
        return list(sort_by_cell(pa.Table.from_batches(batches, self.schema)).to_batches())

    def read_batches(self, rows: range, file_batch: FileBatch) -> Iterator[pa.RecordBatch]:
        """Yield the rows of a file batch that fall on these calendar rows, as batches with the scan's schema."""
        file = file_batch.file
        start_cell = rows.start * self.width
        stop_cell = rows.stop * self.width
        numbers = np.array([self.source.group_run_numbers[group_run] for group_run in file_batch.group_runs], np.int32)
        for keys, stored in self.source.read(file_batch, [column.name for column in self.columns]):
            cells, *extras = self.locate(keys, file, rows)
            low, high = cells.min(), cells.max()
            if high < start_cell or low >= stop_cell:
                continue
            arrays = [pa.array(values) for values in (cells, numbers.repeat(keys.lengths), *extras)]
            arrays += [column.read(values, file.path) for column, values in zip(self.columns, stored, strict=True)]
            batch = pa.record_batch(arrays, schema=self.schema)
            if low < start_cell or high >= stop_cell:
                batch = batch.filter((cells >= start_cell) & (cells < stop_cell))
            if len(batch):
                yield batch

    def path_of(self, group_run_number: int) -> Location:
        """Return the path of the file that holds the row-group run with this number."""
        return list(self.source.group_run_numbers)[group_run_number].file.path

    def duplicate_error(self, row_description: str, group_run_numbers: Iterable[int], hint: str) -> UserError:
        """Return the error for a row that occurs twice. `group_run_numbers` identifies where the two copies are."""
        first, second = map(self.path_of, sorted(group_run_numbers))
        where = f"twice in {first}" if first == second else f"in both {first} and {second}"
        return UserError(f"duplicate row: {row_description} is {where}", hint=hint)
