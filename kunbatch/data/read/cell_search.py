"""Searches each symbol's cells in a chunk, to match the rows of a joined table with the bars.

A position is an index into the chunk's flattened [time, symbol] grid.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.read.external_sort import run_starts

Positions = NDArray[np.int64]

# Up to this many cells for each bar, passes over the whole grid are faster than sorting and binary searches.
MAX_CELLS_PER_BAR = 8


@dataclass(frozen=True)
class CellSearch:
    """The bars of one chunk, in a grid of `rows` by `width` cells."""

    rows: int
    width: int
    # The position of each bar, in ascending order. The bars of a time share a position if the table has no symbols.
    bars: Positions

    @property
    def size(self) -> int:
        return self.rows * self.width

    @property
    def is_dense(self) -> bool:
        """Whether work for every cell or every symbol takes no longer than the work for the bars."""
        return self.width == 1 or self.size <= MAX_CELLS_PER_BAR * len(self.bars)

    def _by_symbol(self, positions: Positions) -> Positions:
        """Convert positions to those of the transposed grid, in which each symbol's cells are consecutive."""
        rows, symbols = np.divmod(positions, self.width)
        return np.asarray(symbols * self.rows + rows)

    def latest(self, positions: Positions) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        """Find, among positions of the same symbol, the one with the highest index.

        Return two arrays of indices. The first has, for each bar, the highest at or before its time, or -1. The second
        has the highest of each symbol that has any.
        """
        count = len(positions)
        if self.is_dense:
            highest = np.full((self.rows, self.width), -1, np.int32)
            np.maximum.at(highest.ravel(), positions, np.arange(count, dtype=np.int32))
            np.maximum.accumulate(highest, axis=0, out=highest)
            return highest.ravel()[self.bars], highest[-1][highest[-1] >= 0]
        keys = self._by_symbol(positions)
        order = keys.argsort()
        keys = keys[order]
        symbols = keys // self.rows
        # Adding `count` for each symbol keeps the running maximum from passing from one symbol to the next.
        running = np.append(-1, np.maximum.accumulate(symbols * count + order))
        found = running[keys.searchsorted(self._by_symbol(self.bars), "right")] - self.bars % self.width * count
        symbol_stops = np.append(run_starts(symbols), count)[1:]
        return np.maximum(found, -1), running[symbol_stops] - symbols[symbol_stops - 1] * count

    def next_bars(self, positions: Positions) -> NDArray[np.integer]:
        """Return, for each position, that of its symbol's first bar at or after it, or `size` if there is none."""
        if self.is_dense:
            grid = np.full(self.size, self.size, np.int32)
            grid[self.bars] = self.bars
            grid = np.minimum.accumulate(grid.reshape(self.rows, -1)[::-1], axis=0)[::-1]
            return np.asarray(grid[np.divmod(positions, self.width)])
        keys = np.append(np.sort(self._by_symbol(self.bars)), self.size)
        symbols, rows = np.divmod(keys[keys.searchsorted(self._by_symbol(positions))], self.rows)
        return np.where(symbols == positions % self.width, rows * self.width + symbols, self.size)

    def indices_in(self, positions: NDArray[np.integer]) -> NDArray[np.integer]:
        """Return, for each bar, its index among some distinct positions of bars, or -1 if it is not among them."""
        indices = np.full(self.size if self.is_dense else len(self.bars), -1, np.int32)
        indices[positions if self.is_dense else self.bars.searchsorted(positions)] = np.arange(len(positions))
        return indices[self.bars] if self.is_dense else indices
