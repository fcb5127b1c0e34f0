"""Holds the rows of a joined table that later chunks may use, so that a chunk handles only its own symbols' rows."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.read.external_sort import run_starts


class CarriedRows:
    """Rows whose first column is the cell, which are taken out again by symbol."""

    def __init__(self, width: int) -> None:
        """`width` is the number of cells in a calendar row."""
        self._width = width
        # The batches, each sorted by symbol, and the number of rows before each. Taken rows stay in them for a while.
        self._batches: list[pa.RecordBatch] = []
        self._offsets = [0]
        # For each symbol, the position of its first row and its number of rows. `_total` is the sum of those numbers.
        self._starts = np.zeros(width, np.int64)
        self._counts = np.zeros(width, np.int64)
        self._total = 0

    def add(self, table: pa.Table) -> None:
        """Hold a table's rows. No rows of its symbols may be held already."""
        if self._offsets[-1] > 2 * self._total + self._width:
            # Most of the memory belongs to rows that have been taken.
            table = pa.Table.from_batches([*self.take(None), *table.to_batches()], table.schema)
        if not len(table):
            return
        symbols = table.column(0).to_numpy() % self._width
        order = symbols.argsort(kind="stable")
        symbols = symbols[order]
        starts = run_starts(symbols)
        self._starts[symbols[starts]] = self._offsets[-1] + starts
        self._counts[symbols[starts]] = np.diff(starts, append=len(symbols))
        self._total += len(table)
        for batch in table.take(order).combine_chunks().to_batches():
            self._batches.append(batch)
            self._offsets.append(self._offsets[-1] + len(batch))

    def take(self, symbols: NDArray[np.int64] | None) -> list[pa.RecordBatch]:
        """Remove and return the rows of these symbols, which may repeat. None stands for all symbols."""
        if symbols is None:
            symbols = np.flatnonzero(self._counts)
        else:
            symbols = np.sort(symbols[self._counts[symbols] > 0])
            symbols = symbols[run_starts(symbols)]
        counts = self._counts[symbols]
        positions = np.sort((self._starts[symbols] - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum()))
        bounds = pairwise(positions.searchsorted(self._offsets).tolist())
        taken = [
            batch.take(positions[start:stop] - offset)
            for batch, offset, (start, stop) in zip(self._batches, self._offsets, bounds, strict=False)
            if start < stop
        ]
        self._counts[symbols] = 0
        self._total -= len(positions)
        if not self._total:
            self._batches = []
            self._offsets = [0]
        return taken
