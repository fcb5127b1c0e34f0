"""The chunk of bars that every layer passes on, and the results that an engine computes for it.

A chunk's values have two layouts:

- Columns: one value per bar, sorted by time and then by symbol. Inputs, results and cross-sections use these.
- Cells: the grids of the chunk's bands, each flattened as [symbol's row, symbol], one after another. Windows and
  recursive operators use these.

"A symbol's rows" are the rows that its windows count. By default, they are all the calendar rows from the symbol's
first bar onwards. With `gaps: skip`, they are only the rows on which the symbol has a bar.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# One binary search among a chunk's bars takes about as long as counting this many of them.
_BARS_PER_SEARCH = 8


@dataclass(frozen=True)
class Results:
    """The values that an engine computed for one chunk, with one array per root of the graph.

    Normally each array has one value per bar. A plan for validation instead reports one value per cell, and has no
    bitmaps.
    """

    # Per root: one value per bar, not counting look-ahead bars. A missing value is NaN.
    values: Sequence[NDArray[np.floating]]
    # Per root: the Arrow validity bitmap, in which a set bit marks a value that is present.
    bitmaps: Sequence[NDArray[np.uint8]] = ()

    @classmethod
    def with_bitmaps(cls, values: Sequence[NDArray[np.floating]]) -> Results:
        """Return results with these values, and with bitmaps that are computed on the host."""
        return cls(values, list(map(_bitmap_of, values)))


def _bitmap_of(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    return np.packbits(values == values, bitorder="little")


def with_nulls(values: NDArray[np.floating], bitmap: NDArray[np.uint8] | None = None) -> pa.Array:
    """Wrap a column as an Arrow array without copying it. Each NaN becomes a null, as `bitmap` says if it is given."""
    is_valid = _bitmap_of(values) if bitmap is None else bitmap
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [*map(pa.py_buffer, (is_valid, values))]
    )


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

    @cached_property
    def widest(self) -> int:
        """The largest number of bars in one cross-section."""
        return int(np.diff(self.bounds).max(initial=0))

    def take(self, column: NDArray[Any]) -> NDArray[Any]:
        """Return the selected bars' values from a column of all the chunk's bars."""
        return column if self.bars is None else column[self.bars]

    def row_of_each_bar(self) -> NDArray[np.int64]:
        """Return the calendar row of each selected bar."""
        return self.rows.repeat(np.diff(self.bounds))


@dataclass(frozen=True, eq=False)
class Band:
    """A [row, lane] grid, in which each lane holds consecutive rows of one symbol.

    A chunk of a dense market has one band, the full grid, with a lane for every symbol. A chunk of a sparse market has
    lanes only around its bars, and puts lanes of similar lengths in the same band (see pipeline/arrange.py).
    """

    # The number of rows, which is the length of the longest lane. A lane's rows after its own rows are look-ahead or
    # padding, and change no state.
    rows: int
    # Per lane: its symbol.
    symbols: NDArray[np.int64]
    # Per lane: the number of the symbol's rows before row 0. A value of -n means that its first bar is on row n.
    history: NDArray[np.int64]
    # Per lane: how many of those rows have gone into the state that it starts from. With 0, it starts afresh.
    depths: NDArray[np.int64]
    # Per lane: the number of its own rows, which the symbol's next lane does not compute again.
    own_rows: NDArray[np.int64]
    # Per lane: a number for its row 0 that does not depend on the chunks. With `gaps: skip`, it equals `history`.
    # Otherwise it is the calendar row.
    anchors: NDArray[np.int64]
    # Per lane: whether a later lane may continue from its state.
    is_continued: NDArray[np.bool_]
    # The index of each of the band's bars in the chunk's columns, or None if it has them all, in their own order.
    bars: NDArray[np.int64] | None
    # For each of those bars, its index in the flattened grid.
    cells: NDArray[np.int64]

    @property
    def lanes(self) -> int:
        """The number of lanes."""
        return len(self.symbols)

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.rows * self.lanes

    @cached_property
    def depths_after(self) -> NDArray[np.int64]:
        """For each lane, the number of the symbol's rows that have gone into its state after its own rows."""
        return np.maximum(0, np.minimum(self.depths, self.history) + self.own_rows)

    @cached_property
    def has_bar(self) -> NDArray[np.bool_]:
        """A [row, lane] array that is True where the symbol has a bar."""
        grid = np.zeros((self.rows, self.lanes), bool)
        grid.ravel()[self.cells] = True
        return grid

    @cached_property
    def bar_numbers(self) -> NDArray[np.int32]:
        """For each cell, the index of its bar in the chunk's columns, or -1 if it has no bar."""
        numbers = np.full(self.size, -1, np.int32)
        numbers[self.cells] = np.arange(len(self.cells), dtype=np.int32) if self.bars is None else self.bars
        return numbers

    def take(self, column: NDArray[Any]) -> NDArray[Any]:
        """Return the values of the band's bars from a column of all the chunk's bars."""
        return column if self.bars is None else column[self.bars]


@dataclass(frozen=True)
class BandCalendar:
    """The place of each of a band's cells in the calendar. It implements ops.calendar.CalendarCells."""

    band: Band
    rows: NDArray[np.int64]
    times: NDArray[np.datetime64]
    days: NDArray[np.datetime64]

    @property
    def symbols(self) -> NDArray[np.int64]:
        return self.band.symbols

    @property
    def has_bar(self) -> NDArray[np.bool_]:
        return self.band.has_bar


@dataclass(frozen=True)
class Chunk:
    """The bars of consecutive calendar rows, sorted by time and then by symbol.

    A chunk may have no rows and no bars. Its bands then only bring the state of absent symbols forward.
    """

    # The calendar row at which the chunk starts.
    start: int
    # The number of calendar rows, not counting look-ahead rows.
    rows: int
    # Per symbol of the whole market: minus the calendar row of its first bar. Adding a calendar row gives the number of
    # rows since that bar.
    row_offsets: NDArray[np.int64]
    # Per bar: its row in the chunk times the market's number of symbols, plus its symbol.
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
    # The local time and the trading day of each row of the whole calendar.
    times: NDArray[np.datetime64] = field(default_factory=lambda: np.empty(0, "datetime64[ns]"))
    days: NDArray[np.datetime64] = field(default_factory=lambda: np.empty(0, "datetime64[D]"))
    # The bands that a stream has laid the chunk out in. See `bands`.
    arranged: tuple[Band, ...] | None = None
    # The symbols whose state from earlier chunks is not needed after this chunk.
    expired: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def symbols(self) -> int:
        """The number of symbols in the whole market."""
        return len(self.row_offsets)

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

    @cached_property
    def row_starts(self) -> NDArray[np.int32]:
        """The index of each calendar row's first bar, followed by the total number of bars."""
        if len(self.cells) < _BARS_PER_SEARCH * self.all_rows:
            counts = np.bincount(self.cells // self.symbols + 1, minlength=self.all_rows + 1)
            return counts.cumsum(dtype=np.int32)
        return np.searchsorted(self.cells, np.arange(self.all_rows + 1) * self.symbols).astype(np.int32)

    @cached_property
    def all_bars(self) -> Selection:
        """The selection of every bar, with a cross-section for each calendar row."""
        return Selection(None, self.start + np.arange(self.all_rows), self.row_starts)

    def symbol_of_each_bar(self) -> NDArray[np.int64]:
        """Return the symbol of each bar."""
        # This is several times as fast as NumPy's remainder. Unlike `repeat`, it lets other threads run meanwhile.
        row_cells = self.cells // self.symbols
        row_cells *= self.symbols
        return np.subtract(self.cells, row_cells, out=row_cells)

    def part(self, rows: range, look_ahead: int) -> Chunk:
        """Return the chunk of some of these calendar rows, with up to `look_ahead` further rows and without bands."""
        look_ahead = min(look_ahead, self.start + self.all_rows - rows.stop)
        bars = slice(self.bars_before(rows.start), self.bars_before(rows.stop + look_ahead))
        return replace(
            self,
            start=rows.start,
            rows=len(rows),
            cells=self.cells[bars] - (rows.start - self.start) * self.symbols,
            values=tuple(column[bars] for column in self.values),
            kept=tuple(column[bars] for column in self.kept),
            look_ahead=look_ahead,
            arranged=None,
        )

    @cached_property
    def bands(self) -> tuple[Band, ...]:
        """The chunk's bands. A chunk that no stream has arranged stands alone, as a full grid with no earlier state."""
        if self.arranged is not None:
            return self.arranged
        return (self.full_grid(np.zeros(self.symbols, np.int64)),)

    def full_grid(self, depths: NDArray[np.int64]) -> Band:
        """Return a band that has a lane for every symbol. `depths` is the band's field of that name."""
        symbols = np.arange(self.symbols)
        is_continued = np.ones(self.symbols, bool)
        if not self.skips_gaps:
            own_rows = np.full(self.symbols, self.rows)
            anchors = np.full(self.symbols, self.start)
            history = anchors + self.row_offsets
            return Band(self.all_rows, symbols, history, depths, own_rows, anchors, is_continued, None, self.cells)
        has_bar = np.zeros((self.all_rows, self.symbols), bool)
        has_bar.ravel()[self.cells] = True
        counts = has_bar.cumsum(axis=0, dtype=np.int32)
        cells = (counts.ravel()[self.cells] - 1).astype(np.int64) * self.symbols + self.symbol_of_each_bar()
        own_rows = counts[self.rows - 1].astype(np.int64)
        # With `gaps: skip`, a state covers all of its symbol's earlier bars, so the depths are also the history.
        rows = max(1, int(counts[-1].max()))
        return Band(rows, symbols, depths, depths, own_rows, depths, is_continued, None, cells)

    @cached_property
    def band_starts(self) -> list[int]:
        """The index of each band's first cell among the cells of all the bands, followed by their total number."""
        return [0, *accumulate(band.size for band in self.bands)]

    @cached_property
    def bar_cells(self) -> NDArray[np.int64]:
        """The index of each bar among the cells of all the bands."""
        if len(self.bands) == 1 and self.bands[0].bars is None:
            return self.bands[0].cells
        cells = np.empty(len(self.cells), np.int64)
        for band, start in zip(self.bands, self.band_starts, strict=False):
            cells[band.bars] = band.cells + start
        return cells

    def scatter(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return a column's values laid out on the cells of all the bands, with NaN where there is no bar."""
        grid = np.full(self.band_starts[-1], np.nan, values.dtype)
        grid[self.bar_cells[: len(values)]] = values
        return grid

    def calendar_of(self, band: Band) -> BandCalendar:
        """Return the place of each of a band's cells in the calendar."""
        if self.skips_gaps:
            rows = np.full((band.rows, band.lanes), self.start)
            rows.ravel()[band.cells] = band.take(self.cells) // self.symbols + self.start
            return BandCalendar(band, rows, self.times, self.days)
        is_aligned = (band.anchors == band.anchors[0]).all()
        rows = np.arange(band.rows)[:, None] + (band.anchors[:1] if is_aligned else band.anchors)
        # A band's padding may go past the end of the calendar.
        return BandCalendar(band, np.minimum(rows, len(self.times) - 1), self.times, self.days)
