"""The chunk of bars that every layer passes on, and the results that an engine computes for it.

A chunk's values have three layouts:

- Columns: one value per bar, sorted by time and then by symbol.
- The grid: a flattened [time, symbol] array, with NaN where a symbol has no bar.
- The packed grid: a flattened [symbol's row, symbol] array. With `gaps: skip`, each symbol's bars move up to close
  its gaps. Otherwise it equals the grid.
"""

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
    """The values that an engine computed for one chunk, with one array per root of the graph.

    Normally each array has one value per bar. A plan for validation instead reports one value per cell of the grid, and
    has no bitmaps.
    """

    # Per root: one value per bar, not counting look-ahead bars. A missing value is NaN.
    values: Sequence[NDArray[np.floating]]
    # Per root: the Arrow validity bitmap, in which a set bit marks a value that is present.
    bitmaps: NDArray[np.uint8] = field(default_factory=lambda: np.empty((0, 0), np.uint8))

    @classmethod
    def with_bitmaps(cls, values: Sequence[NDArray[np.floating]]) -> Results:
        """Return results with these values, and with bitmaps that are computed on the host."""
        return cls(values, np.stack([np.packbits(~np.isnan(column), bitorder="little") for column in values]))


@dataclass(frozen=True, eq=False)
class Selection:
    """Some of a chunk's bars, in an order that divides them into cross-sections."""

    # The index of each selected bar in the chunk's columns, or None if all the bars are selected, in their own order.
    bars: NDArray[np.int64] | None
    # The calendar row of each cross-section.
    rows: NDArray[np.int64]
    # The position at which each cross-section starts, followed by the number of selected bars.
    bounds: NDArray[np.int32]

    @property
    def size(self) -> int:
        """The number of selected bars."""
        return int(self.bounds[-1])

    def take(self, column: NDArray[Any]) -> NDArray[Any]:
        """Return the selected bars' values from a column of all the chunk's bars."""
        return column if self.bars is None else column[self.bars]

    def row_of_each_bar(self) -> NDArray[np.int64]:
        """Return the calendar row of each selected bar."""
        return self.rows.repeat(np.diff(self.bounds))


@dataclass(frozen=True)
class Chunk:
    """The bars of consecutive calendar rows, sorted by time and then by symbol.

    "A symbol's rows" are the rows that its windows count. By default, they are all the calendar rows from the symbol's
    first bar onwards. With `gaps: skip`, they are only the rows on which the symbol has a bar.
    """

    # The calendar row at which the chunk starts.
    start: int
    # The number of calendar rows, not counting look-ahead rows.
    rows: int
    # Per symbol: the number of its rows before this chunk. A value of -n means that its first bar is n calendar rows
    # after `start`.
    symbol_rows_before: NDArray[np.int64]
    # Per bar: its index in the grid.
    cells: NDArray[np.int64]
    # The input columns, with one value per bar and NaN for null.
    values: tuple[NDArray[np.floating], ...]
    # The columns of `output.keep`, with one value per bar.
    kept: tuple[pa.ChunkedArray, ...] = ()
    # The number of extra calendar rows at the end, for lead() to read. The per-bar arrays include their bars, and the
    # next chunk repeats those bars.
    look_ahead: int = 0
    # Whether the config sets `gaps: skip`.
    skips_gaps: bool = False
    # The local time and the trading day of each calendar row, from `start` to the end of the calendar.
    times: NDArray[np.datetime64] = field(default_factory=lambda: np.empty(0, "datetime64[ns]"))
    days: NDArray[np.datetime64] = field(default_factory=lambda: np.empty(0, "datetime64[D]"))

    @property
    def symbols(self) -> int:
        """The number of symbols."""
        return len(self.symbol_rows_before)

    @property
    def all_rows(self) -> int:
        """The number of calendar rows, including look-ahead rows."""
        return self.rows + self.look_ahead

    @property
    def bars(self) -> int:
        """The number of bars, not counting look-ahead bars."""
        return self.bars_before(self.start + self.rows)

    def bars_before(self, row: int) -> int:
        """Return the number of this chunk's bars that come before a calendar row."""
        return int(np.searchsorted(self.cells, (row - self.start) * self.symbols))

    def row_starts(self) -> NDArray[np.int32]:
        """Return the index of each calendar row's first bar, followed by the total number of bars."""
        return np.searchsorted(self.cells, np.arange(self.all_rows + 1) * self.symbols).astype(np.int32)

    @cached_property
    def all_bars(self) -> Selection:
        """The selection of every bar, with a cross-section for each calendar row."""
        return Selection(None, self.start + np.arange(self.all_rows), self.row_starts())

    @cached_property
    def has_bar(self) -> NDArray[np.bool_]:
        """A [time, symbol] array that is True where the symbol has a bar."""
        grid = np.zeros((self.all_rows, self.symbols), bool)
        grid.ravel()[self.cells] = True
        return grid

    @cached_property
    def own_rows(self) -> NDArray[np.int64]:
        """The number of each symbol's rows in this chunk, not counting look-ahead rows."""
        if self.skips_gaps:
            return np.bincount(self.cells[: self.bars] % self.symbols, minlength=self.symbols)
        return np.full(self.symbols, self.rows)

    @property
    def anchors(self) -> NDArray[np.int64]:
        """For each symbol, a row number for its first row in this chunk. It does not depend on the sizes of chunks.

        With `gaps: skip`, it is the number of the symbol's earlier rows. Otherwise it is the calendar row `start`.
        """
        return self.symbol_rows_before if self.skips_gaps else np.full(self.symbols, self.start)

    @cached_property
    def packed_cells(self) -> NDArray[np.int64]:
        """The index of each bar in the packed grid."""
        if not self.skips_gaps:
            return self.cells
        rows = self.has_bar.cumsum(axis=0, dtype=np.int32).ravel()[self.cells] - 1
        return np.asarray(rows.astype(np.int64) * self.symbols + self.cells % self.symbols)

    @cached_property
    def bar_numbers(self) -> NDArray[np.int32]:
        """The index of the bar in each cell of the packed grid, or -1 where the cell has no bar."""
        numbers = np.full(self.all_rows * self.symbols, -1, np.int32)
        numbers[self.packed_cells] = np.arange(len(self.cells), dtype=np.int32)
        return numbers

    def history(self) -> NDArray[np.int64]:
        """Return, for each cell of the grid, the number of the symbol's rows up to and including that cell.

        The number is below 1 for a cell that is not one of the symbol's rows.
        """
        if self.skips_gaps:
            return np.where(self.has_bar, self.symbol_rows_before + self.has_bar.cumsum(axis=0), 0).ravel()
        return (np.arange(1, self.all_rows + 1)[:, None] + self.symbol_rows_before).ravel()

    def scatter(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return a column's values laid out on the grid, with NaN where there is no bar."""
        return self._grid(self.cells, values)

    def pack(self, grid: NDArray[np.floating]) -> NDArray[np.floating]:
        """Convert values from the grid to the packed grid."""
        return self._grid(self.packed_cells, grid[self.cells]) if self.skips_gaps else grid

    def unpack(self, packed: NDArray[np.floating]) -> NDArray[np.floating]:
        """Convert values from the packed grid to the grid."""
        return self.scatter(packed[self.packed_cells]) if self.skips_gaps else packed

    def calendar_input(self, read: Callable[[Chunk], NDArray[Any]] | None) -> NDArray[Any]:
        """Return a calendar input as a read-only [time, symbol] array. The result of `read` must broadcast to that."""
        assert read is not None
        return np.broadcast_to(read(self), (self.all_rows, self.symbols))

    def _grid(self, cells: NDArray[np.int64], values: NDArray[np.floating]) -> NDArray[np.floating]:
        grid = np.full(self.all_rows * self.symbols, np.nan, values.dtype)
        grid[cells[: len(values)]] = values
        return grid
