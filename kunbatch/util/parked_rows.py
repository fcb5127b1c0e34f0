"""Keeps the last rows of several series for each symbol, in memory that follows the rows which the symbols have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Indices = NDArray[np.int64]


class ParkedSeries(NamedTuple):
    """A series of which each symbol keeps the last rows."""

    dtype: DTypeLike
    # A symbol keeps as many rows as it has, within these bounds.
    least_rows: int
    most_rows: int


class _Shelf:
    """The slots of the symbols that have up to a certain number of rows."""

    def __init__(self, series: Sequence[ParkedSeries], rows: int) -> None:
        # For each series, a [row, slot] array with the newest row last.
        self.arrays = [np.empty((min(most, max(least, rows)), 0), dtype) for dtype, least, most in series]
        # The symbol in each slot, or -1 for a free slot.
        self.symbols: Indices = np.empty(0, np.int64)
        # A stack of the free slots, which ends at `_free_count`.
        self._free: Indices = np.empty(0, np.int64)
        self._free_count = 0

    def occupy(self, symbols: Indices) -> Indices:
        """Return a free slot for each of these symbols."""
        if len(symbols) > self._free_count:
            self._grow(max(len(symbols) - self._free_count, len(self.symbols) // 2))
        self._free_count -= len(symbols)
        slots = np.sort(self._free[self._free_count :][: len(symbols)])
        self.symbols[slots] = symbols
        return slots

    def vacate(self, slots: Indices) -> None:
        self.symbols[slots] = -1
        self._free[self._free_count :][: len(slots)] = slots
        self._free_count += len(slots)

    def _grow(self, extra: int) -> None:
        size = len(self.symbols)
        for number, array in enumerate(self.arrays):
            self.arrays[number] = np.empty((len(array), size + extra), array.dtype)
            self.arrays[number][:, :size] = array
        self.symbols = np.append(self.symbols, np.full(extra, -1))
        self._free = np.append(self._free, np.empty(extra, np.int64))
        self.vacate(np.arange(size, size + extra)[::-1])


class Slots:
    """The slots of some symbols. Each symbol also has a lane, which is its column in the caller's arrays."""

    def __init__(self, parts: Sequence[tuple[_Shelf, Indices, Indices]]) -> None:
        # Each shelf that is involved, with slots on it and the lanes that they belong to.
        self._parts = parts

    def read(self, series: int, grid: NDArray[np.floating]) -> None:
        """Copy a series' rows to the end of a [row, lane] array. Cells for which there is no row stay as they are."""
        for shelf, slots, lanes in self._parts:
            array = shelf.arrays[series]
            common = min(len(array), len(grid))
            grid[len(grid) - common :, lanes] = array[len(array) - common :].take(slots, axis=1)

    def write(self, series: int, grid: NDArray[np.floating]) -> None:
        """Keep the last rows of a [row, lane] array as a series' rows. Any older rows become NaN."""
        for shelf, slots, lanes in self._parts:
            array = shelf.arrays[series]
            common = min(len(array), len(grid))
            array[: len(array) - common, slots] = np.nan
            array[len(array) - common :, slots] = grid[len(grid) - common :].take(lanes, axis=1)


class ParkedRows:
    """The last rows of several series, for any of a market's symbols.

    Symbols lie on shelves whose numbers of rows are powers of two, so a symbol takes at most twice the rows it has.
    """

    def __init__(self, symbols: int, series: Sequence[ParkedSeries]) -> None:
        self._series = series
        self._most_rows = max([1, *(most for _, least, most in series if most > least)])
        self._shelves: dict[int, _Shelf] = {}
        # For each symbol, the number of its shelf or 0 if it is not parked, and its slot on that shelf.
        self._shelf_numbers = np.zeros(symbols, np.int8)
        self._slots = np.zeros(symbols, np.int32)

    def find(self, symbols: Indices, lanes: Indices) -> Slots:
        """Return the slots of those symbols that are parked. `lanes` holds the lane of each symbol."""
        parts = [
            (self._shelves[number], self._slots[symbols[positions]].astype(np.int64), lanes[positions])
            for number, positions in _positions_by_number(self._shelf_numbers[symbols])
        ]
        return Slots(parts)

    def park(self, symbols: Indices, rows: Indices, lanes: Indices) -> Slots:
        """Return new slots for distinct symbols that have these numbers of rows. The caller must write every series."""
        self.drop(symbols)
        # Shelf n has 2 ** (n - 1) rows.
        numbers = (1 + np.frexp(np.clip(rows, 1, self._most_rows) - 1)[1]).astype(np.int8)
        self._shelf_numbers[symbols] = numbers
        parts = []
        for number, positions in _positions_by_number(numbers):
            if number not in self._shelves:
                self._shelves[number] = _Shelf(self._series, 1 << (number - 1))
            slots = self._shelves[number].occupy(symbols[positions])
            self._slots[symbols[positions]] = slots
            parts.append((self._shelves[number], slots, lanes[positions]))
        return Slots(parts)

    def drop(self, symbols: Indices) -> None:
        """Forget the rows of these distinct symbols, if they are parked."""
        for number, positions in _positions_by_number(self._shelf_numbers[symbols]):
            self._shelves[number].vacate(self._slots[symbols[positions]].astype(np.int64))
        self._shelf_numbers[symbols] = 0

    def groups(self) -> list[Indices]:
        """Return the parked symbols, in groups that keep the same numbers of rows."""
        return [shelf.symbols[slots] for shelf, slots in self._occupied()]

    def arrays(self) -> Iterator[NDArray[np.floating]]:
        """Yield a [row, symbol] array for each series of each of `groups`."""
        for shelf, slots in self._occupied():
            for array in shelf.arrays:
                yield array.take(slots, axis=1)

    def _occupied(self) -> list[tuple[_Shelf, Indices]]:
        """Return each shelf that holds a symbol, with its occupied slots."""
        shelves = ((shelf, np.flatnonzero(shelf.symbols >= 0)) for _, shelf in sorted(self._shelves.items()))
        return [(shelf, slots) for shelf, slots in shelves if len(slots)]


def _positions_by_number(numbers: NDArray[np.int8]) -> Iterator[tuple[int, Indices]]:
    """Yield each shelf number other than 0 that occurs in the array, with its positions there."""
    for number in np.flatnonzero(np.bincount(numbers)).tolist():
        if number:
            yield number, np.flatnonzero(numbers == number)
