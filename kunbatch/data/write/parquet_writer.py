"""Writes results to Parquet files in a staging folder: one file for each period, and several files in parallel."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from threading import Lock
from types import TracebackType

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results, with_nulls
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.keys.zones import Times
from kunbatch.data.storage.local_file import sync
from kunbatch.data.write.restated_values import Restated
from kunbatch.data.write.reused_columns import ReusedColumns, ReusedFile

# numpy's datetime unit for each value of `output.partition`.
_PERIOD_UNITS = {"day": "D", "month": "M", "year": "Y"}
_SYNC_THREADS = 16
# A file's time column has a dictionary only if a time has at least this many bars on average.
_MIN_BARS_PER_TIME = 2
# The number of values that pyarrow encodes at a time. With its default of 1,024, writing takes 10% longer.
WRITE_BATCH_ROWS = 1 << 16


@dataclass(frozen=True)
class OutputSpec:
    """Describes the output: its rows and columns, and how they are divided into files."""

    grid: Grid
    # The calendar rows to write.
    rows: range
    # The columns, in this order: the time, the symbol, the kept columns, the factors, the labels.
    schema: pa.Schema
    # The number of factors, and the number of labels.
    factors: int
    labels: int
    # The period that one file covers: "day", "month" or "year".
    partition: str
    compression: str
    # Whether only each symbol's last bar of the day is written. That bar is then placed on the day's last calendar row.
    is_daily: bool
    # Whether `output.where` is set. If so, the engine returns the condition's values as an extra result, after the
    # labels.
    is_filtered: bool
    # The calendar row that holds the whole output's last time.
    last_row: int
    # The factors and labels that the engine does not return, if there are any.
    reused: ReusedColumns | None = None

    @cached_property
    def times(self) -> pa.Array:
        """The value of the output's time column for each calendar row."""
        return pa.array(self.grid.days) if self.is_daily else self.grid.times

    @cached_property
    def day_ends(self) -> NDArray[np.int64]:
        """For each calendar row, the last row of its trading day, but no later than the last row to write."""
        day_stops = self.grid.days.searchsorted(self.grid.days, "right")
        return np.minimum(day_stops, self.rows.stop) - 1

    def rows_of(self, times: Times) -> NDArray[np.int64]:
        """Return the calendar row of each of an output file's distinct times, or -1 if it is not in the calendar."""
        if not self.is_daily:
            return self.grid.rows_of(times)
        file_days = self.grid.meaning.as_written(times).astype("datetime64[ns]")
        grid_days = self.grid.days
        rows = np.minimum(grid_days.searchsorted(file_days.astype(grid_days.dtype)), len(grid_days) - 1)
        return np.where(grid_days[rows] == file_days, np.maximum(self.day_ends[rows], rows), -1)

    @cached_property
    def computed(self) -> list[str]:
        """The names of the factors, followed by the names of the labels."""
        return list(self.schema.names[len(self.schema) - self.factors - self.labels :])

    @cached_property
    def from_engine(self) -> list[str]:
        """The names of the factors and labels that the engine returns, in order."""
        reused = self.reused.names if self.reused else ()
        return [name for name in self.computed if name not in reused]

    def wanted_bars(self, results: Results) -> NDArray[np.floating] | None:
        """Return the values of `output.where`, which are 1 for the bars to write, or None if all bars are written."""
        return results.values[len(self.from_engine)] if self.is_filtered else None

    @cached_property
    def files(self) -> dict[str, range]:
        """The calendar rows of each output file, by file name and in time order."""
        return dict(self.periods(self.rows))

    @property
    def file_starts(self) -> list[int]:
        """The first calendar row of each output file."""
        return [rows.start for rows in self.files.values()]

    def periods(self, rows: range) -> list[tuple[str, range]]:
        """Split calendar rows by output file, and return each file's name and rows.

        Rows that are not part of the output are left out.
        """
        start = max(rows.start, self.rows.start)
        stop = min(rows.stop, self.rows.stop)
        if start >= stop:
            return []
        periods = self.grid.days[start:stop].astype(f"datetime64[{_PERIOD_UNITS[self.partition]}]")
        period_starts = np.flatnonzero(periods[1:] != periods[:-1]) + 1
        boundaries = [0, *period_starts, len(periods)]
        return [(f"{periods[low]}.parquet", range(start + low, start + high)) for low, high in pairwise(boundaries)]


def left_out_path(folder: Path, name: str) -> Path:
    """Return the path of the side file that lists the bars which `output.where` excluded from a staged file.

    The side file contains the bars' cells in the grid, as raw int64 values.
    """
    return folder / f"{name}.left-out"


def _wrap_column(values: NDArray[np.floating], bitmap: NDArray[np.uint8]) -> pa.Array:
    """Wrap an engine's result and its bitmap of non-null values as an Arrow array, without copying them."""
    column = with_nulls(values, bitmap)
    # Reading the null count also caches it, and the Parquet writer is faster if it knows that the count is 0.
    column.null_count  # noqa: B018
    return column


def _lazily(make: Callable[[], pa.RecordBatch]) -> Callable[[], pa.RecordBatch]:
    """Return a thread-safe function that calls `make` on its first use, and afterwards returns the same batch."""
    lock = Lock()
    cached = cache(make)

    def get() -> pa.RecordBatch:
        with lock:
            return cached()

    return get


class Writer:
    """Writes the results of a stream's chunks to staged files, on background threads. Use it as a context manager.

    The chunks must be passed in order. Each file is closed after its last row. With `syncs`, the file is then flushed
    to disk, and leaving the context waits for all the flushes.
    """

    def __init__(self, target: OutputSpec, folder: Path, threads: int, *, syncs: bool = True) -> None:
        self._target = target
        self._folder = folder
        self._is_syncing = syncs
        # The number of rows written to each file so far.
        self.lengths = dict.fromkeys(target.files, 0)
        # Once the output's last time is written, each factor's share of nulls then. Empty if that time has no rows.
        self.last_missing: dict[str, float] | None = None
        # For each finished file that reuses columns, the changes to its stored rows.
        self.restated: dict[str, Restated] = {}
        self._write_pool = ThreadPoolExecutor(threads)
        # Flushes have a pool of their own, because waiting for the disk uses neither a core nor a chunk's memory.
        self._sync_pool = ThreadPoolExecutor(_SYNC_THREADS)
        self._syncs: list[Future[None]] = []
        self._open_files: dict[str, pq.ParquetWriter] = {}
        self._reused_files: dict[str, ReusedFile] = {}
        # The most recent write to each file. The next write to that file waits for it, which keeps the rows in order.
        self._last_writes: dict[str, Future[None]] = {}

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._write_pool.shutdown(cancel_futures=True)
        self._sync_pool.shutdown(cancel_futures=error is not None)
        self._open_files.clear()
        self._reused_files.clear()
        if not error:
            for future in self._syncs:
                future.result()

    def write(self, chunk: Chunk, results: Results) -> list[Future[None]]:
        """Start writing a chunk's results, and return one future for each file that they go to."""
        # The first writer thread that uses the batch builds it, so that the engine does not have to wait for that.
        get_batch = _lazily(partial(self._computed_columns, results))
        wanted = self._target.wanted_bars(results)
        futures = []
        for name, rows in self._target.periods(range(chunk.start, chunk.start + chunk.rows)):
            work = partial(self._append, name, rows, chunk, get_batch, wanted, self._last_writes.get(name))
            # A pool keeps a reference to a task's arguments for a moment after the task's future is done. That
            # reference would stop the engine from reusing the results' memory, so the engine would allocate more. So
            # the task pops its work from a list, which leaves the pool with a reference to an empty list only.
            future = self._write_pool.submit(lambda box: box.pop()(), [work])
            self._last_writes[name] = future
            futures.append(future)
        return futures

    def _computed_columns(self, results: Results) -> pa.RecordBatch:
        """Return a chunk's factors and labels as a record batch, without copying them."""
        names = self._target.from_engine
        pairs = zip(results.values[: len(names)], results.bitmaps, strict=False)
        return pa.record_batch([_wrap_column(values, bitmap) for values, bitmap in pairs], names)

    def _append(
        self,
        name: str,
        rows: range,
        chunk: Chunk,
        get_batch: Callable[[], pa.RecordBatch],
        wanted: NDArray[np.floating] | None,
        previous_write: Future[None] | None,
    ) -> None:
        """Append a chunk's bars in these calendar rows to one file, opening or closing the file where necessary."""
        target = self._target
        bars = slice(chunk.bars_before(rows.start), chunk.bars_before(rows.stop))
        cells = chunk.cells[bars] + chunk.start * chunk.symbols
        calendar_rows = cells // chunk.symbols
        times = target.times.take(calendar_rows)
        symbols = target.grid.symbols.take(cells - calendar_rows * chunk.symbols)
        kept = [column[bars] for column in chunk.kept]
        own_columns = [times, symbols, *kept]
        if target.from_engine:
            table = pa.Table.from_batches([get_batch()[bars]])
            for position, column in enumerate(own_columns):
                table = table.add_column(position, target.schema.field(position), column)
        else:
            table = pa.table(own_columns, target.schema.names[: len(own_columns)])

        if previous_write:
            previous_write.result()
        else:
            self._open_files[name] = self._create_file(name)
        if wanted is not None:
            is_wanted = wanted[bars] == 1
            table = table.filter(is_wanted)
            calendar_rows = calendar_rows[is_wanted]
            with left_out_path(self._folder, name).open("ab") as file:
                file.write(cells[~is_wanted].tobytes())
        self.lengths[name] += len(table)
        if len(table):
            table = self._with_reused_columns(name, table)
            self._open_files[name].write_table(table)
        if target.last_row in rows:
            self.last_missing = self._null_shares(table[int(calendar_rows.searchsorted(target.last_row)) :])
        if rows.stop == target.files[name].stop:
            self._close_file(name)

    def _with_reused_columns(self, name: str, table: pa.Table) -> pa.Table:
        """Return the next rows of a file with all their columns, given those that do not come from the stored file."""
        target = self._target
        if not target.reused:
            return table
        if name not in self._reused_files:
            self._reused_files[name] = ReusedFile(target.reused, name, len(table))
        return self._reused_files[name].complete(table, target.schema)

    def _null_shares(self, table: pa.Table) -> dict[str, float]:
        """Return each factor's share of nulls in a table, or nothing if the table has no rows."""
        factors = self._target.computed[: self._target.factors]
        return {name: table[name].null_count / len(table) for name in factors} if len(table) else {}

    def _close_file(self, name: str) -> None:
        self._open_files.pop(name).close()
        if name in self._reused_files:
            reused_file = self._reused_files.pop(name)
            reused_file.close()
            self.restated[name] = reused_file.restated
        if self._is_syncing:
            self._syncs.append(self._sync_pool.submit(sync, self._folder / name))

    def _create_file(self, name: str) -> pq.ParquetWriter:
        """Create a staged file and return its Parquet writer."""
        target = self._target
        # Dictionaries and statistics on factor columns would make writing twenty times slower, and the files larger.
        keys_and_kept = target.schema.names[: -len(target.computed)]
        rows = target.files[name]
        # A dictionary is also wasted on the times of ticks, few of which repeat.
        times_repeat = target.is_daily or target.grid.bar_counts[rows.start : rows.stop].mean() >= _MIN_BARS_PER_TIME
        return pq.ParquetWriter(
            self._folder / name,
            target.schema,
            compression=target.compression,
            use_dictionary=keys_and_kept if times_repeat else keys_and_kept[1:],
            write_statistics=keys_and_kept,
            write_batch_size=WRITE_BATCH_ROWS,
        )
