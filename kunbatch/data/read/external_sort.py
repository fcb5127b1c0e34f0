"""Sorts rows by cell, and reads sorted streams up to a given time.

Rows that exceed the memory budget are sorted through temporary spill files. Rows are Arrow tables or batches whose
first column is the cell: calendar row * number of symbols + the symbol's column.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# If the rows' range of cells has fewer than this many cells per row, each row is written straight to its position
# instead of being sorted.
_MAX_CELLS_PER_ROW = 4
_MAX_SORT_THREADS = 4
# Short sorted runs are fast: they stay in the processor's cache, and are sorted while the next rows are read. But every
# chunk has to visit every run. So each run has about _TARGET_RUN_ROWS rows. Runs are made longer if there would
# otherwise be more than _TARGET_RUNS of them.
_TARGET_RUN_ROWS = 1 << 19
_TARGET_RUNS = 64
_MIN_SPILL_BATCH_ROWS = 256


class _Cursor:
    """A read position in one stream of batches that is sorted by time."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches = iter(batches)
        # The rows of the current batch that have not been taken yet.
        self._remainder: pa.RecordBatch | None = None

    @property
    def has_more(self) -> bool:
        """Whether the last call of `take_before` stopped before the end of the stream."""
        return self._remainder is not None

    def take_before(self, cell: int) -> Iterator[pa.RecordBatch]:
        """Yield the remaining rows before `cell`, which must be the first cell of a calendar row."""
        while (batch := self._remainder or next(self._batches, None)) is not None:
            # Symbols may be in any order within a time. A binary search still works, because `cell` is the first cell
            # of a time.
            count = int(np.searchsorted(batch.column(0).to_numpy(), cell))
            self._remainder = batch.slice(count) or None
            if count:
                yield batch.slice(0, count)
            if self._remainder:
                return


class Cursors:
    """Reads several streams of batches together, up to a given time. Each stream must be sorted by time.

    `first_cells` holds a lower bound on each stream's cells, in ascending order. A stream is opened only once reading
    passes its bound.
    """

    def __init__(self, streams: Iterator[Iterable[pa.RecordBatch]], first_cells: Iterable[int]) -> None:
        self._streams = streams
        self._first_cells = deque(first_cells)
        self._open: list[_Cursor] = []

    def take_before(self, cell: int) -> Iterator[pa.RecordBatch]:
        """Yield the remaining rows before `cell`, stream by stream. The caller must exhaust the iterator."""
        already_open = self._open
        self._open = []
        for cursor in chain(already_open, self._open_streams_before(cell)):
            yield from cursor.take_before(cell)
            if cursor.has_more:
                self._open.append(cursor)

    def _open_streams_before(self, cell: int) -> Iterator[_Cursor]:
        """Yield a cursor for each unopened stream that may start before `cell`."""
        while self._first_cells and self._first_cells[0] < cell:
            self._first_cells.popleft()
            yield _Cursor(next(self._streams))


def run_starts(values: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the index at which each run of equal values starts."""
    return np.flatnonzero(np.diff(values, prepend=values[:1] - 1))


def sort_by_cell(table: pa.Table) -> pa.Table:
    """Return the table sorted by its first column, the cell. Rows with the same cell keep their order."""
    cells = table.column(0).to_numpy()
    if (cells[1:] >= cells[:-1]).all():
        return table
    low, high = int(cells.min()), int(cells.max())
    if high - low < _MAX_CELLS_PER_ROW * len(cells) < 1 << 31:
        # Scattering each row to its position is several times faster than sorting. It works if all cells are distinct.
        order = np.full(high - low + 1, -1, np.int32)
        order[cells - low] = np.arange(len(cells), dtype=np.int32)
        order = order[order >= 0]
        if len(order) == len(cells):
            return table.take(order)
    return table.take(np.argsort(cells, kind="stable"))


def external_sort(
    batches: Iterable[pa.RecordBatch], total_rows: int, budget_bytes: int, scratch: Path, threads: int
) -> Cursors:
    """Split rows into runs, sort each run into a spill file in `scratch`, and return cursors over the sorted runs.

    `total_rows` is an upper bound on the number of rows.
    """
    sort_threads = min(threads, _MAX_SORT_THREADS)
    # Each thread has three copies of its run: as read, concatenated and sorted. Meanwhile, one more run is being read.
    max_run_bytes = budget_bytes // (3 * sort_threads + 1)
    sorted_runs: list[Future[Iterator[pa.RecordBatch]]] = []
    with ThreadPoolExecutor(sort_threads) as pool:
        for index, run in enumerate(_split_into_runs(batches, total_rows, max_run_bytes)):
            if index >= sort_threads:
                # Waiting for a free thread keeps unsorted runs from piling up in memory.
                sorted_runs[index - sort_threads].result()
            sorted_runs.append(pool.submit(_sort_and_spill, run, total_rows, scratch / f"{index}.arrow"))
    pa.default_memory_pool().release_unused()
    return Cursors((sorted_run.result() for sorted_run in sorted_runs), [0] * len(sorted_runs))


def _split_into_runs(
    batches: Iterable[pa.RecordBatch], total_rows: int, max_bytes: int
) -> Iterator[list[pa.RecordBatch]]:
    """Yield consecutive lists of batches. A list ends once it exceeds `max_bytes` or the target number of rows."""
    max_rows = max(_TARGET_RUN_ROWS, total_rows // _TARGET_RUNS)
    run = []
    run_bytes = run_rows = 0
    for batch in batches:
        run.append(batch)
        run_bytes += batch.nbytes
        run_rows += len(batch)
        if run_bytes > max_bytes or run_rows > max_rows:
            yield run
            run = []
            run_bytes = run_rows = 0
    if run:
        yield run


def _sort_and_spill(run: list[pa.RecordBatch], total_rows: int, path: Path) -> Iterator[pa.RecordBatch]:
    """Sort a run, write it to a spill file, and return an iterator over the file. `run` is emptied to free memory."""
    table = pa.Table.from_batches(run).combine_chunks()
    run.clear()
    table = sort_by_cell(table)
    # The reader keeps one batch of every run in memory. With this batch size, those batches together take about as much
    # memory as one run.
    batch_rows = max(_MIN_SPILL_BATCH_ROWS, len(table) ** 2 // total_rows)
    offsets = [0]
    with pa.OSFile(str(path), "wb") as file:
        for batch in table.to_batches(batch_rows):
            offsets.append(offsets[-1] + file.write(batch.serialize()))
    return _read_spill_file(path, table.schema, offsets)


def _read_spill_file(path: Path, schema: pa.Schema, offsets: list[int]) -> Iterator[pa.RecordBatch]:
    """Yield the batches of a spill file. `offsets` holds the byte boundaries of the batches."""
    for start, end in pairwise(offsets):
        # The file is opened again for each batch, as the number of runs may exceed the limit on open files.
        with pa.OSFile(str(path)) as file:
            file.seek(start)
            data = file.read_buffer(end - start)
        yield pa.ipc.read_record_batch(data, schema)
