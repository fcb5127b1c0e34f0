"""Streams of rows in time order: cutting one at a time, and making some from rows in any order, out of core.

Rows are Arrow tables whose first column is the cell, that is, calendar row times symbols plus symbol.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa


class Cursor:
    """Hands out a stream's rows up to a time. Nothing is opened before its first row is due."""

    def __init__(self, batches: Iterator[pa.RecordBatch], first_cell: int = 0) -> None:
        self._batches, self._first_cell = batches, first_cell
        self._held: pa.RecordBatch | None = None

    def take_before(self, cell: int) -> Iterator[pa.RecordBatch]:
        if cell <= self._first_cell:
            return
        while (batch := self._held or next(self._batches, None)) is not None:
            # Symbols may be in any order within a time. `cell` starts a time, so a binary search still finds it.
            count = int(np.searchsorted(batch.column(0).to_numpy(), cell))
            self._held = batch.slice(count) or None
            if count:
                yield batch.slice(0, count)
            if self._held:
                return


def by_cell(table: pa.Table) -> pa.Table:
    cells = table.column(0).to_numpy()
    return table if (cells[1:] >= cells[:-1]).all() else table.take(np.argsort(cells, kind="stable"))


def regroup(batches: Iterable[pa.RecordBatch], rows: int, memory: int, scratch: Path) -> list[Cursor]:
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
    return [Cursor(_read_run(path)) for path in runs]


def _read_run(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        yield from pa.ipc.open_stream(file)
