"""Streams of rows in time order: cutting one at a time, and making some from rows in any order, out of core.

Rows are Arrow tables whose first column is the cell, that is, calendar row times symbols plus symbol.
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

_DENSE = 4
_MOST_SORTERS = 4
# Short runs are sorted while the next are read, and in the processor's cache. But each costs every chunk a step.
_AMPLE_RUN, _FEW_RUNS = 1 << 19, 64


class _Cursor:
    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches = iter(batches)
        self._held: pa.RecordBatch | None = None

    @property
    def has_more(self) -> bool:
        return self._held is not None

    def take_before(self, cell: int) -> Iterator[pa.RecordBatch]:
        while (batch := self._held or next(self._batches, None)) is not None:
            # Symbols may be in any order within a time. `cell` starts a time, so a binary search still finds it.
            count = int(np.searchsorted(batch.column(0).to_numpy(), cell))
            self._held = batch.slice(count) or None
            if count:
                yield batch.slice(0, count)
            if self._held:
                return


class Cursors:
    """Hands out the rows of some streams up to a time. They come by their first cells, and none is opened early."""

    def __init__(self, streams: Iterator[Iterable[pa.RecordBatch]], first_cells: Iterable[int]) -> None:
        self._streams, self._first_cells = streams, deque(first_cells)
        self._open: list[_Cursor] = []

    def take_before(self, cell: int) -> Iterator[pa.RecordBatch]:
        """To be taken to its end."""
        earlier, self._open = self._open, []
        for cursor in chain(earlier, self._opening_before(cell)):
            yield from cursor.take_before(cell)
            self._open += [cursor] * cursor.has_more

    def _opening_before(self, cell: int) -> Iterator[_Cursor]:
        while self._first_cells and self._first_cells[0] < cell:
            self._first_cells.popleft()
            yield _Cursor(next(self._streams))


def run_starts(values: NDArray[np.integer]) -> NDArray[np.intp]:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.diff(values, prepend=values[:1] - 1))


def by_cell(table: pa.Table) -> pa.Table:
    """Rows with the same cell keep their order."""
    cells = table.column(0).to_numpy()
    if (cells[1:] >= cells[:-1]).all():
        return table
    low, high = int(cells.min()), int(cells.max())
    if high - low < _DENSE * len(cells) < 1 << 31:
        # Putting each in its place is several times faster than sorting, and works if no two have the same.
        order = np.full(high - low + 1, -1, np.int32)
        order[cells - low] = np.arange(len(cells), dtype=np.int32)
        if len(order := order[order >= 0]) == len(cells):
            return table.take(order)
    return table.take(np.argsort(cells, kind="stable"))


def regroup(batches: Iterable[pa.RecordBatch], rows: int, memory: int, scratch: Path, threads: int) -> Cursors:
    """Sorts a part of the rows at a time, and leaves each such run in a file. `rows` is at least the total."""
    sorters, runs = min(threads, _MOST_SORTERS), list[Future[Iterator[pa.RecordBatch]]]()
    with ThreadPoolExecutor(sorters) as pool:
        # Sorting needs the rows three times over: as read, joined up, and in order.
        for number, part in enumerate(_parts(batches, rows, memory // (3 * sorters + 1))):
            if number >= sorters:
                runs[number - sorters].result()
            runs.append(pool.submit(_spill, part, rows, scratch / f"{number}.arrow"))
    pa.default_memory_pool().release_unused()
    return Cursors((run.result() for run in runs), [0] * len(runs))


def _parts(batches: Iterable[pa.RecordBatch], rows: int, most_bytes: int) -> Iterator[list[pa.RecordBatch]]:
    part, size, count = [], 0, 0
    for batch in batches:
        part.append(batch)
        size, count = size + batch.nbytes, count + len(batch)
        if size > most_bytes or count > max(_AMPLE_RUN, rows // _FEW_RUNS):
            yield part
            part, size, count = [], 0, 0
    if part:
        yield part


def _spill(part: list[pa.RecordBatch], rows: int, path: Path) -> Iterator[pa.RecordBatch]:
    table = pa.Table.from_batches(part).combine_chunks()
    part.clear()
    table = by_cell(table)
    ends = [0]
    with pa.OSFile(str(path), "wb") as file:
        # One batch of every run together is then no larger than one run.
        for batch in table.to_batches(max(256, len(table) ** 2 // rows)):
            ends.append(ends[-1] + file.write(batch.serialize()))
    return _read_run(path, table.schema, ends)


def _read_run(path: Path, schema: pa.Schema, ends: list[int]) -> Iterator[pa.RecordBatch]:
    for start, end in pairwise(ends):
        # Opened for each batch, as there may be more runs than a process can have open files.
        with pa.OSFile(str(path)) as file:
            file.seek(start)
            data = file.read_buffer(end - start)
        yield pa.ipc.read_record_batch(data, schema)
