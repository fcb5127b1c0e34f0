"""Streams of rows in time order: cutting one at a time, and making some from rows in any order, out of core.

Rows are Arrow tables whose first column is the cell, that is, calendar row times symbols plus symbol.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa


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

    def take_before(self, cell: int) -> list[pa.RecordBatch]:
        taken = [batch for cursor in self._open for batch in cursor.take_before(cell)]
        while self._first_cells and self._first_cells[0] < cell:
            self._first_cells.popleft()
            self._open.append(_Cursor(next(self._streams)))
            taken += self._open[-1].take_before(cell)
        self._open = [cursor for cursor in self._open if cursor.has_more]
        return taken


def by_cell(table: pa.Table) -> pa.Table:
    cells = table.column(0).to_numpy()
    return table if (cells[1:] >= cells[:-1]).all() else table.take(np.argsort(cells, kind="stable"))


def regroup(batches: Iterable[pa.RecordBatch], rows: int, memory: int, scratch: Path) -> Cursors:
    """Sorts as much as fits in memory at a time, and leaves each such run in a file. `rows` is at least the total."""
    runs: list[Path] = []
    held: list[pa.RecordBatch] = []
    size = 0

    def spill() -> None:
        table = by_cell(pa.Table.from_batches(held))
        runs.append(scratch / f"{len(runs)}.arrow")
        with pa.ipc.new_stream(str(runs[-1]), table.schema) as file:
            # One batch of every run together is then no larger than one run.
            file.write_table(table, max_chunksize=max(256, len(table) ** 2 // rows))
        held.clear()

    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        # Sorting needs the rows three times over: as read, joined up, and in order.
        if 3 * size > memory:
            spill()
            size = 0
    if held:
        spill()
    return Cursors(map(_read_run, runs), [0] * len(runs))


def _read_run(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        yield from pa.ipc.open_stream(file)
