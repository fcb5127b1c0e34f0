"""A chunk of bars, and its shapes: long columns, a [time, symbol] grid, and each symbol's rows packed together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Results:
    """For each root, one value per own bar of a chunk, NaN where it is missing; and Arrow's bitmap of the others.

    A plan that reports every cell gives one value per cell of the flattened [time, symbol] grid, and no bitmaps.
    """

    values: Sequence[NDArray[np.floating]]
    bitmaps: NDArray[np.uint8] = field(default_factory=lambda: np.empty((0, 0), np.uint8))


@dataclass(frozen=True)
class Chunk:
    """The bars of a run of calendar rows, sorted by time, then symbol.

    A symbol's rows are what its windows count: the calendar's from its first bar on or, if gaps are skipped, its bars.
    """

    start: int
    rows: int
    # Per symbol: its rows before this chunk; negative if its first bar is that many calendar rows away.
    before: NDArray[np.int64]
    # Per bar: its place in the flattened grid, its inputs (NaN where null), and its `keep` columns.
    cells: NDArray[np.int64]
    values: tuple[NDArray[np.floating], ...]
    kept: tuple[pa.ChunkedArray, ...] = ()
    # Further calendar rows, for lead() to read. The arrays hold their bars too, and the next chunk brings them again.
    look_ahead: int = 0
    skips_gaps: bool = False
    # From `start` to the end of the calendar: as a wall clock shows them, and the market's day of each.
    times: NDArray[np.datetime64] = field(default_factory=lambda: np.empty(0, "datetime64[ns]"))
    days: NDArray[np.datetime64] = field(default_factory=lambda: np.empty(0, "datetime64[D]"))

    @property
    def symbols(self) -> int:
        return len(self.before)

    @property
    def all_rows(self) -> int:
        return self.rows + self.look_ahead

    @property
    def bars(self) -> int:
        """Its own, without those read ahead."""
        return self.bars_before(self.start + self.rows)

    def bars_before(self, row: int) -> int:
        return int(np.searchsorted(self.cells, (row - self.start) * self.symbols))

    def row_starts(self) -> NDArray[np.int32]:
        """Each time's first bar, and then the number of bars."""
        return np.searchsorted(self.cells, np.arange(self.all_rows + 1) * self.symbols).astype(np.int32)

    @cached_property
    def has_bar(self) -> NDArray[np.bool_]:
        grid = np.zeros((self.all_rows, self.symbols), bool)
        grid.ravel()[self.cells] = True
        return grid

    @cached_property
    def own_rows(self) -> NDArray[np.int64]:
        """Per symbol: its rows in this chunk, without those read ahead."""
        if self.skips_gaps:
            return np.bincount(self.cells[: self.bars] % self.symbols, minlength=self.symbols)
        return np.full(self.symbols, self.rows)

    @property
    def anchors(self) -> NDArray[np.int64]:
        """Per symbol: a number for its first row here, which is the same however the history is cut."""
        return self.before if self.skips_gaps else np.full(self.symbols, self.start)

    @cached_property
    def packed_cells(self) -> NDArray[np.int64]:
        """Per bar: its place in the flattened [symbol's row, symbol] grid."""
        if not self.skips_gaps:
            return self.cells
        rows = self.has_bar.cumsum(axis=0, dtype=np.int32).ravel()[self.cells] - 1
        return np.asarray(rows.astype(np.int64) * self.symbols + self.cells % self.symbols)

    @cached_property
    def bar_numbers(self) -> NDArray[np.int32]:
        """Per cell of the flattened [symbol's row, symbol] grid: its place among the bars, or -1."""
        places = np.full(self.all_rows * self.symbols, -1, np.int32)
        places[self.packed_cells] = np.arange(len(self.cells), dtype=np.int32)
        return places

    def history(self) -> NDArray[np.int64]:
        """Per cell of the grid: the symbol's rows so far, counting this one; below 1 where it is none of them."""
        if self.skips_gaps:
            return np.where(self.has_bar, self.before + self.has_bar.cumsum(axis=0), 0).ravel()
        return (np.arange(1, self.all_rows + 1)[:, None] + self.before).ravel()

    def scatter(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """A column on the flattened grid, NaN where there is no bar."""
        return self._grid(self.cells, values)

    def pack(self, grid: NDArray[np.floating]) -> NDArray[np.floating]:
        """From the flattened [time, symbol] grid to [symbol's row, symbol]."""
        return self._grid(self.packed_cells, grid[self.cells]) if self.skips_gaps else grid

    def unpack(self, packed: NDArray[np.floating]) -> NDArray[np.floating]:
        return self.scatter(packed[self.packed_cells]) if self.skips_gaps else packed

    def calendar_input(self, read: Callable[[Chunk], NDArray[Any]] | None) -> NDArray[np.float64]:
        """On the flattened grid, from a function whose result broadcasts to [time, symbol]."""
        assert read is not None
        return np.broadcast_to(read(self), (self.all_rows, self.symbols)).astype(np.float64).ravel()

    def _grid(self, cells: NDArray[np.int64], values: NDArray[np.floating]) -> NDArray[np.floating]:
        grid = np.full(self.all_rows * self.symbols, np.nan, values.dtype)
        grid[cells[: len(values)]] = values
        return grid
