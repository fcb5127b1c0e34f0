"""One pass over the input's keys alone, which gives its times, its symbols, and each piece's place in time.

Given an earlier pass, only the pieces that reach the earliest time of a changed file are read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.files import InputFile, Piece, cast, is_text
from kunbatch.data.keys import common_symbol_type, read_keys
from kunbatch.data.parallel import read_in_order
from kunbatch.data.source import Source

# Keys that may wait before they are merged; merging after every batch would be quadratic.
_PENDING = 1 << 18
# Later than any time. It is the listing of a name that is only in a file's dictionary.
_NEVER = np.iinfo(np.int64).max
# Pieces leave only their distinct keys, so that many may be read ahead.
_ROWS_AHEAD = 1 << 24


@dataclass(frozen=True)
class Span:
    """A piece's times."""

    first: int
    last: int
    in_time_order: bool
    types: Sequence[pa.DataType]


@dataclass(frozen=True)
class Entry:
    """A file, with a span for each of its pieces."""

    # None if it would not show a change.
    stamp: tuple[int, ...] | None
    spans: Sequence[Span]


@dataclass(frozen=True)
class Inventory:
    files: Mapping[str, Entry]
    # Both sorted. A listing is the time of a symbol's first bar.
    times: NDArray[np.int64]
    symbols: pa.Array
    listings: NDArray[np.int64]

    def spans(self, files: Sequence[InputFile]) -> dict[Piece, Span]:
        return {
            piece: span for file in files for piece, span in zip(file.pieces, self.files[file.name].spans, strict=True)
        }

    def listed_before(self, time: int) -> tuple[pa.Array, NDArray[np.int64]]:
        return self.symbols.filter(self.listings < time), self.listings[self.listings < time]


def first_touched(before: Mapping[str, Entry], now: Mapping[str, Entry]) -> int:
    """The earliest time in a file that is new, gone or perhaps changed; later than any if there is none."""
    same = {name for name, entry in now.items() if entry.stamp and entry == before.get(name)}
    touched = (entry for files in (before, now) for name, entry in files.items() if name not in same)
    return min((span.first for entry in touched for span in entry.spans), default=_NEVER)


def _earliest(codes: NDArray[np.int32], times: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    earliest = np.full(count, _NEVER)
    np.minimum.at(earliest, codes, times)
    return earliest


@dataclass(frozen=True)
class _Seen:
    """What is kept of a batch."""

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

    def __init__(self, source: Source, threads: int) -> None:
        self._source, self._threads = source, threads
        self.times: list[NDArray[np.int64]] = []
        self.symbols: list[pa.Array] = []
        self.listings: list[NDArray[np.int64]] = []
        self._pending = 0

    def read(self, pieces: Sequence[Piece]) -> dict[Piece, Span]:
        spans = {}
        looks = read_in_order(pieces, lambda piece: _look_at(self._source, piece), self._threads, _ROWS_AHEAD)
        with closing(looks):
            for piece, batches in zip(pieces, looks, strict=True):
                low, high, ordered, types = _NEVER, -_NEVER, True, dict[pa.DataType, None]()
                for seen in batches:
                    ordered = ordered and seen.in_time_order and int(seen.times.min()) >= high
                    low, high = min(low, int(seen.times.min())), max(high, int(seen.times.max()))
                    types[seen.time_type] = None
                    self.add(seen.times, seen.symbols, seen.listings)
                spans[piece] = Span(low, high, ordered, list(types))
        return spans

    def add(self, times: NDArray[np.int64], symbols: pa.Array, listings: NDArray[np.int64]) -> None:
        self.times.append(times)
        self.symbols.append(symbols)
        self.listings.append(listings)
        self._pending += len(times) + len(symbols)
        if self._pending > _PENDING + len(self.times[0]):
            self.merge()

    def merge(self) -> None:
        kind = self._symbol_type
        symbols = pc.dictionary_encode(pa.concat_arrays([cast(each, kind, safe=False) for each in self.symbols]))
        self.listings = [_earliest(symbols.indices.to_numpy(), np.concatenate(self.listings), len(symbols.dictionary))]
        self.times, self.symbols, self._pending = [np.unique(np.concatenate(self.times))], [symbols.dictionary], 0

    @cached_property
    def _symbol_type(self) -> pa.DataType:
        types: dict[pa.DataType, Path] = {}
        for file in self._source.files:
            kind = file.types[self._source.keys(file)[1]]
            # Any other type is refused when its file is read.
            if is_text(kind) or pa.types.is_integer(kind):
                types.setdefault(pa.string() if is_text(kind) else kind, file.path)
        return common_symbol_type(types)


def take_inventory(source: Source, threads: int, earlier: Inventory | None) -> Inventory:
    tally, before = _Tally(source, threads), earlier.files if earlier else {}
    same = [file for file in source.files if file.name in before and before[file.name].stamp == file.stamp]
    known = earlier.spans(same) if earlier else {}
    spans = known | tally.read([piece for file in source.files for piece in file.pieces if piece not in known])
    files = {
        file.name: Entry(file.stamp if file.is_settled else None, [spans[piece] for piece in file.pieces])
        for file in source.files
    }
    if earlier:
        since = first_touched(before, files)
        tally.read([piece for piece, span in known.items() if span.last >= since])
        tally.add(earlier.times[earlier.times < since], *earlier.listed_before(since))
    tally.merge()
    # What the readers have freed would otherwise stay with the process, on top of the budget.
    pa.default_memory_pool().release_unused()

    (times,), (symbols,), (listings,) = tally.times, tally.symbols, tally.listings
    symbols, listings = symbols.filter(listings < _NEVER), listings[listings < _NEVER]
    order = pc.sort_indices(symbols)
    return Inventory(files, times, symbols.take(order), listings[order.to_numpy()])
