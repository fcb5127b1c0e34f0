"""One pass over the input's keys alone, which gives the calendar, the symbols, and each piece's place in time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.files import Piece, cast
from kunbatch.data.keys import DAY, Keys, common_symbol_type, common_time_type, nanoseconds, read_keys
from kunbatch.data.parallel import read_in_order
from kunbatch.data.source import Source

# Keys that may wait before they are merged; merging after every batch would be quadratic.
_PENDING = 1 << 18
# The listing of a name that is only in a file's dictionary.
_NEVER = np.iinfo(np.int64).max
# Pieces leave only their distinct keys, so that many may be read ahead.
_ROWS_AHEAD = 1 << 24


@dataclass(frozen=True)
class Extent:
    rows: range
    in_time_order: bool


@dataclass(frozen=True)
class Survey:
    calendar: NDArray[np.int64]
    time_type: pa.DataType
    # Sorted; a symbol's position here is its column in every panel.
    symbols: pa.Array
    first_rows: NDArray[np.int64]
    extents: Mapping[Piece, Extent]

    @cached_property
    def times(self) -> pa.Array:
        """The calendar as the output holds it."""
        return (
            pa.array(self.calendar).cast(pa.timestamp("ns", getattr(self.time_type, "tz", None))).cast(self.time_type)
        )

    @cached_property
    def wall_times(self) -> NDArray[np.datetime64]:
        return local_nanoseconds(self.times).astype("datetime64[ns]")

    @cached_property
    def is_intraday(self) -> bool:
        return bool((self.wall_times.astype(np.int64) % DAY).any())

    @cached_property
    def days(self) -> NDArray[np.datetime64]:
        # A clock that is put back across midnight must not reopen yesterday's file.
        return np.maximum.accumulate(self.wall_times.astype("datetime64[D]"))

    def rows_between(self, start: date | None, end: date | None) -> range:
        first = np.searchsorted(self.days, np.datetime64(start)) if start else 0
        return range(first, np.searchsorted(self.days, np.datetime64(end), "right") if end else len(self.calendar))

    def rows_of(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Calendar rows, or -1."""
        rows = np.minimum(np.searchsorted(self.calendar, times), len(self.calendar) - 1)
        return np.where(self.calendar[rows] == times, rows, -1)

    def cells_of(self, keys: Keys) -> NDArray[np.int64]:
        """Each row's place in the flattened [time, symbol] grid, or -1 if the input has no such time or symbol."""
        if pa.types.is_integer(keys.symbols.type) != pa.types.is_integer(self.symbols.type):
            return np.full(len(keys.time_codes), -1)
        rows, nowhere = self.rows_of(keys.times), -len(self.calendar) * len(self.symbols)
        found = pc.index_in(cast(keys.symbols, self.symbols.type, safe=False), self.symbols)
        cells = np.where(rows >= 0, rows * len(self.symbols), nowhere).take(keys.time_codes)
        cells += (
            (found.cast(pa.int64()).fill_null(nowhere) if found.null_count else found)
            .to_numpy()
            .take(keys.symbol_codes)
        )
        return np.asarray(np.maximum(cells, -1, out=cells))

    def name_cell(self, cell: int) -> tuple[str, str | int]:
        row, column = divmod(cell, len(self.symbols))
        return name_time(self.times, row), self.symbols[column].as_py()


def name_time(times: pa.Array, index: int) -> str:
    """In ISO form. By way of microseconds: with nanoseconds, pyarrow's answer depends on whether pandas is there."""
    time = times.slice(index, 1)
    if pa.types.is_timestamp(time.type):
        time = time.cast(pa.timestamp("us", time.type.tz), safe=False)
    return str(time[0].as_py().isoformat())


def local_nanoseconds(times: pa.Array) -> NDArray[np.int64]:
    return nanoseconds(pc.local_timestamp(times) if getattr(times.type, "tz", None) else times)


def local_days(times: pa.Array) -> NDArray[np.datetime64]:
    return (local_nanoseconds(times) // DAY).astype("datetime64[D]")


def _earliest(codes: NDArray[np.int32], times: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    earliest = np.full(count, _NEVER)
    np.minimum.at(earliest, codes, times)
    return earliest


@dataclass(frozen=True)
class _Seen:
    """What the survey keeps of a batch."""

    time_type: pa.DataType
    times: NDArray[np.int64]
    in_time_order: bool
    symbols: pa.Array
    listings: NDArray[np.int64]


def _look_at(source: Source, piece: Piece) -> Iterator[_Seen]:
    for time, symbol in piece.batches(source.keys(piece.file)):
        keys = read_keys(time, symbol, source.time_unit, piece.file.path)
        times = keys.times.take(keys.time_codes)
        listings = _earliest(keys.symbol_codes, times, len(keys.symbols))
        yield _Seen(keys.time_type, keys.times, bool((times[1:] >= times[:-1]).all()), keys.symbols, listings)


class _Tally:
    """The distinct keys so far, in memory that grows with the calendar and the symbols, not with the bars."""

    def __init__(self) -> None:
        self.time_types: dict[pa.DataType, Path] = {}
        self.symbol_types: dict[pa.DataType, Path] = {}
        self.times: list[NDArray[np.int64]] = []
        self.symbols: list[pa.Array] = []
        self.listings: list[NDArray[np.int64]] = []
        self._pending = 0

    def add(self, keys: _Seen, file: Path) -> None:
        self.time_types.setdefault(keys.time_type, file)
        self.symbol_types.setdefault(keys.symbols.type, file)
        self.times.append(keys.times)
        self.symbols.append(keys.symbols)
        self.listings.append(keys.listings)
        self._pending += len(keys.times) + len(keys.symbols)
        if self._pending > _PENDING + len(self.times[0]):
            self.merge()

    def merge(self) -> None:
        kind = common_symbol_type(self.symbol_types)
        symbols = pc.dictionary_encode(pa.concat_arrays([cast(each, kind, safe=False) for each in self.symbols]))
        self.listings = [_earliest(symbols.indices.to_numpy(), np.concatenate(self.listings), len(symbols.dictionary))]
        self.times, self.symbols, self._pending = [np.unique(np.concatenate(self.times))], [symbols.dictionary], 0


def survey_source(source: Source, threads: int) -> Survey:
    tally = _Tally()
    spans = {}
    pieces = [piece for file in source.files for piece in file.pieces()]
    with closing(read_in_order(pieces, lambda piece: _look_at(source, piece), threads, _ROWS_AHEAD)) as looks:
        for piece, batches in zip(pieces, looks, strict=True):
            low, high, ordered = np.iinfo(np.int64).max, np.iinfo(np.int64).min, True
            for seen in batches:
                ordered = ordered and seen.in_time_order and seen.times.min() >= high
                low, high = min(low, seen.times.min()), max(high, seen.times.max())
                tally.add(seen, piece.file.path)
            spans[piece] = low, high, ordered
    tally.merge()
    # What the readers have freed would otherwise stay with the process, on top of the budget.
    pa.default_memory_pool().release_unused()

    (calendar,), (symbols,), (listings,) = tally.times, tally.symbols, tally.listings
    symbols, listings = symbols.filter(listings < _NEVER), listings[listings < _NEVER]
    order = pc.sort_indices(symbols)
    extents = {
        piece: Extent(range(np.searchsorted(calendar, low), np.searchsorted(calendar, high) + 1), ordered)
        for piece, (low, high, ordered) in spans.items()
    }
    first_rows = np.searchsorted(calendar, listings[order.to_numpy()])
    return Survey(calendar, common_time_type(tally.time_types), symbols.take(order), first_rows, extents)
