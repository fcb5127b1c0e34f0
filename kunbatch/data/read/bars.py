"""Reads the bars of a range of calendar rows: applies the session, resolves duplicates and resamples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from kunbatch.data.dataset.columns import Column, as_float64
from kunbatch.data.dataset.key_index import bar_times
from kunbatch.data.keys.convert import Keys, as_times, iso_time
from kunbatch.data.keys.market_hours import OUTSIDE
from kunbatch.data.read.external_sort import Cursors, run_starts, sort_by_cell
from kunbatch.data.read.scan import Scan, ScanBudget
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.parquet_file import InputFile
from kunbatch.data.storage.prefetch import read_in_order

# The column by which resampling weights vwap.
WEIGHTS = Column("volume", pa.float64())
# Resampling keeps this many copies of its input in memory: the batches, their concatenation, the sorted table and the
# sort's indices.
_RESAMPLING_COPIES = 4


def with_weights(columns: Sequence[Column]) -> list[Column]:
    """Return the columns, followed by the volume if any of them is resampled by a weighted mean.

    The added column is only used for merging, and is not part of a chunk.
    """
    if any(column.rule == "weighted" for column in columns):
        return [*columns, WEIGHTS]
    return list(columns)


@dataclass(frozen=True)
class BarScan(Scan):
    """A scan of the bars, which produces at most one bar for each cell of the grid."""

    @property
    def _is_resampled(self) -> bool:
        return bool(self.source.hours.settings.resample)

    @property
    def extra_columns(self) -> Sequence[str]:
        """When resampling, the extra column `time` holds each row's stored time, which orders the rows within a bar."""
        return ["time"] if self._is_resampled else []

    @cached_property
    def _rows_per_bar(self) -> int:
        """An estimate of how many rows of the files are merged into one bar."""
        return math.ceil(sum(file.rows for file in self.source.files) / int(self.grid.bar_counts.sum()))

    def working_bytes(self, width: int) -> tuple[int, int]:
        """Return the memory estimate for resampling, if a calendar row has up to `width` bars.

        The estimate is a pair: fixed bytes, and further bytes per calendar row of a chunk.
        """
        if not self._is_resampled:
            return 0, 0
        per_row = _RESAMPLING_COPIES * self.row_bytes * width
        return per_row * self._rows_per_bar, per_row

    def locate(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        """Return the cell of each row of a batch, or -1 outside the session, followed by the extra columns."""
        times = bar_times(self.source, keys, file.path)
        cells = self.grid.cells_of(keys, self.grid.rows_of(times))
        # The grid was built from these files. So if a row inside the session has no cell, its file has changed since.
        if cells.min() < 0 and (times != OUTSIDE)[keys.time_codes[cells < 0]].any():
            raise file.changed_error()
        return [cells, keys.times.take(keys.time_codes)] if self._is_resampled else [cells]

    @contextmanager
    def stream(self, rows: range, budget: ScanBudget) -> Iterator[Callable[[range], pa.Table]]:
        """Open the bars of `rows`, and yield a function that reads them.

        Call the function with consecutive parts of `rows`. It returns a table that is sorted by cell. Its first column
        is the cell, and `columns` follow.
        """
        overlapping = {
            group_run: extent
            for group_run, extent in self.grid.extents.items()
            if extent.rows.start < rows.stop and extent.rows.stop > rows.start
        }
        read = self._read_resampled if self._is_resampled else self._read_unchanged
        with self.cursors(overlapping, rows, budget) as cursors:
            yield partial(read, cursors)

    def _take_sorted(self, cursors: Cursors, stop: int) -> pa.Table:
        """Take the remaining rows before the calendar row `stop`, and sort them by cell."""
        table = pa.Table.from_batches(cursors.take_before(stop * self.width), self.schema)
        # Three steps read the cells as one array, and each would otherwise concatenate them again.
        return sort_by_cell(table.set_column(0, "cell", table["cell"].combine_chunks()))

    def _read_unchanged(self, cursors: Cursors, rows: range) -> pa.Table:
        """Return the bars of the next calendar rows, without resampling."""
        return self._without_duplicates(self._take_sorted(cursors, rows.stop), ["cell"]).drop_columns("group_run")

    def _read_resampled(self, cursors: Cursors, rows: range) -> pa.Table:
        """Return the resampled bars of the next calendar rows.

        To limit memory, the work is done in steps. Each step reads about as many stored rows as the chunk has bars.
        """
        step = max(1, len(rows) // self._rows_per_bar)
        parts = []
        for start in range(rows.start, rows.stop, step):
            table = self._take_sorted(cursors, min(start + step, rows.stop))
            cells = table["cell"].to_numpy()
            times = table["time"].to_numpy()
            is_unordered_within_a_bar = ((cells[1:] == cells[:-1]) & (times[1:] < times[:-1])).any()
            if is_unordered_within_a_bar:
                table = table.take(np.lexsort((times, cells)))
            table = self._without_duplicates(table, ["cell", "time"])

            cell_column = table["cell"].combine_chunks()
            arrays = [table[name].combine_chunks() for name in self.value_names]
            starts = run_starts(cell_column.to_numpy())
            weights = as_float64(arrays[-1]) if WEIGHTS in self.columns[-1:] else None
            merged = [column.merge(array, starts, weights) for column, array in zip(self.columns, arrays, strict=True)]
            parts.append(pa.table([cell_column.take(starts), *merged], ["cell", *self.value_names]))
        return pa.concat_tables(parts)

    def _without_duplicates(self, table: pa.Table, key_names: Sequence[str]) -> pa.Table:
        """Keep the last of several rows with the same keys if `on_duplicate` allows duplicates, or else raise an error.

        The table must be sorted by the key columns. Duplicates within a row-group run must be in their stored order.
        """
        keys = [table[name].to_numpy() for name in key_names]
        equals_next = np.logical_and.reduce([key[1:] == key[:-1] for key in keys])
        if not equals_next.any():
            return table
        group_run_numbers = table["group_run"].to_numpy()
        if self.source.last_wins:
            # lexsort sorts by its last key first.
            order = np.lexsort((group_run_numbers, *keys[::-1]))
            return table.take(order[np.append(~equals_next, True)])
        index = int(equals_next.argmax())
        time, symbol = self.grid.describe_cell(keys[0][index])
        if len(keys) > 1:
            # When resampling, the message names the row's stored time, not the time of its bar.
            time = iso_time(as_times(keys[1][index : index + 1], self.grid.time_type), 0)
        hint = "keep one row per time and symbol, or set `input.on_duplicate: last` to use the later row"
        raise self.duplicate_error(f"{symbol!r} at {time}", group_run_numbers[index : index + 2], hint)

    def last_rows_before(self, rows: range, budget: ScanBudget, also_wanted: ArrayLike = ()) -> NDArray[np.int64]:
        """Return, for each symbol, the calendar row of its last bar before `rows`, or -1 if it has no such bar.

        For a symbol that has no bar in `rows` and is not `also_wanted`, the result is instead the length of the
        calendar. Only the key columns are read. Reading goes backwards from the end of `rows`, and only as far as the
        longest gap in a symbol's bars requires.
        """
        grid = self.grid
        extents = {group_run: extent for group_run, extent in grid.extents.items() if extent.rows.start < rows.stop}
        last_rows = np.full(self.width, -1)
        is_wanted = np.isin(np.arange(self.width), also_wanted)
        # The symbols whose last bar before `rows` may still be unread. It is None until all later bars have been read.
        unsettled: NDArray[np.int64] | None = None

        def read_cells(file_batch: FileBatch) -> Iterator[NDArray[np.int64]]:
            return (self.locate(keys, file_batch.file, range(0))[0] for keys, _ in self.source.read(file_batch))

        latest_first = batch_files(sorted(extents, key=lambda group_run: -extents[group_run].rows.stop))
        prefetch_rows = budget.prefetch_bytes // self.row_bytes
        with closing(read_in_order(latest_first, read_cells, self.threads, prefetch_rows)) as results:
            for file_batch in latest_first:
                # All unread bars are before `stop`. Only the wanted symbols that have a bar before `rows` matter here.
                # Reading ends once no unread bar can be later than the last bar found for any such symbol.
                stop = extents[file_batch.group_runs[0]].rows.stop
                if stop <= rows.start:
                    if unsettled is None:
                        unsettled = np.flatnonzero(is_wanted & (grid.first_rows < rows.start))
                    unsettled = unsettled[last_rows[unsettled] < stop - 1]
                    if not len(unsettled):
                        break
                for cells in next(results):
                    bar_rows, symbols = np.divmod(cells[cells >= 0], self.width)
                    is_earlier = bar_rows < rows.start
                    is_wanted[symbols[~is_earlier]] = True
                    np.maximum.at(last_rows, symbols[is_earlier], bar_rows[is_earlier])
        return np.where(is_wanted, last_rows, len(grid.calendar))
