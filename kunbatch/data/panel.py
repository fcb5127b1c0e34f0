"""A chunk of bars, and its two shapes: long columns, and a [time, symbol] grid."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Chunk:
    """The bars of a run of calendar rows, sorted by time, then symbol."""

    start: int
    rows: int
    # Per symbol: the calendar row of its first bar.
    first_rows: NDArray[np.int64]
    # Per bar: its place in the flattened grid, its inputs (NaN where null), and its `keep` columns.
    cells: NDArray[np.int64]
    values: tuple[NDArray[np.floating], ...]
    kept: tuple[pa.ChunkedArray, ...] = ()

    @property
    def symbols(self) -> int:
        return len(self.first_rows)

    @property
    def bars(self) -> int:
        return len(self.cells)

    def bars_before(self, row: int) -> int:
        return int(np.searchsorted(self.cells, (row - self.start) * self.symbols))

    def places(self, width: int) -> NDArray[np.int32]:
        """[time, width]: each cell's place among the bars, or -1."""
        places = np.full((self.rows, width), -1, np.int32)
        padding = self.cells // self.symbols * (width - self.symbols)
        places.ravel()[self.cells + padding] = np.arange(self.bars, dtype=np.int32)
        return places

    def history(self) -> NDArray[np.int64]:
        """[time, symbol]: the rows since the symbol's first bar, counting both; below 1 before it."""
        return np.arange(self.start + 1, self.start + self.rows + 1)[:, None] - self.first_rows

    def spread(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """A column on the flattened grid, NaN where there is no bar."""
        grid = np.full(self.rows * self.symbols, np.nan, values.dtype)
        grid[self.cells] = values
        return grid

    def with_gaps_as_bars(self) -> Chunk:
        """The same rows, with a bar of missing inputs in each gap, so that an engine reports its values there too."""
        cells = np.flatnonzero(self.history() > 0)
        return replace(self, cells=cells, values=tuple(self.spread(values)[cells] for values in self.values), kept=())
