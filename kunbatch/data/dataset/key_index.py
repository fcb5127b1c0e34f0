"""One pass over a table's keys alone, which gives each piece's place in time; and for the bars, all times and symbols.

Given an earlier pass, only the pieces that reach the earliest time of a changed file are read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import NEVER, Keys, common_symbol_type, holds_fractions
from kunbatch.data.keys.market_hours import OUTSIDE
from kunbatch.data.keys.time_spans import Span, spans_in
from kunbatch.data.keys.zones import Times
from kunbatch.data.storage.file_batches import Bundle, bundled
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import InputFile, Piece, cast, is_text
from kunbatch.data.storage.prefetch import read_in_order
from kunbatch.errors import UserError
from kunbatch.util import limits
from kunbatch.util.parallel_map import Spread, shares

# Keys that may wait before they are merged; merging after every batch would be quadratic.
_PENDING = 1 << 18
# Pieces leave only their distinct keys, so that many may be read ahead.
_ROWS_AHEAD = 1 << 24
# In place of the offset of a time that is written with more than one.
SEVERAL_OFFSETS = NEVER


@dataclass(frozen=True)
class Entry:
    """A file, with a span for each of its pieces."""

    # None if it would not show a change.
    stamp: tuple[int, ...] | None
    spans: Sequence[Span]


Entries = Mapping[str, Entry]


@dataclass(frozen=True)
class Inventory:
    files: Entries
    # Sorted, each with the offset that it is written with: 0 unless it is text.
    times: Times
    offsets: Times
    # Sorted, each with the time of its first bar.
    symbols: pa.Array
    listings: Times

    def listed_before(self, time: int) -> tuple[pa.Array, Times]:
        return self.symbols.filter(self.listings < time), self.listings[self.listings < time]


def spans_of(files: Sequence[InputFile], entries: Entries) -> dict[Piece, Span]:
    return {piece: span for file in files for piece, span in zip(file.pieces, entries[file.name].spans, strict=True)}


def spans_with_rows(source: Source, entries: Entries) -> dict[Piece, Span]:
    """Return the spans of the pieces that have rows, and refuse a table that has none."""
    if spans := {piece: span for piece, span in spans_of(source.files, entries).items() if span.rows}:
        return spans
    if where := source.settings.where:
        raise UserError(f"`where` leaves no row of {source}", at=where.place, hint="it keeps the rows where it is true")
    raise UserError(f"no rows at all in {source}", hint="all its cells are empty")


def touched(before: Entries, now: Entries) -> list[Span]:
    """Those of the files that are new, gone or perhaps changed."""
    same = {name for name, entry in now.items() if entry.stamp and entry == before.get(name)}
    entries = [entry for files in (before, now) for name, entry in files.items() if name not in same]
    return [span for entry in entries for span in entry.spans if span.rows]


def first_touched(before: Entries, now: Entries) -> int:
    """Later than any time if nothing is."""
    return min((span.first for span in touched(before, now)), default=NEVER)


def bar_times(source: Source, keys: Keys, file: Location) -> Times:
    """For each distinct time, that of the bar which it goes into, or OUTSIDE."""
    if not source.clock.picks_bars:
        return keys.times
    if not pa.types.is_timestamp(keys.time_type):
        hint = "leave them out for daily bars, or name the column of timestamps in `input.time`"
        raise UserError(f"`session` and `resample` need times of day, and {file} has dates", hint=hint)
    return source.clock.bar_times(keys.times, keys.time_type, keys.offsets)


def _earliest(codes: NDArray[np.int32], times: Times, count: int) -> Times:
    """NEVER for a name that is only in a file's dictionary."""
    earliest = np.full(count, NEVER)
    np.minimum.at(earliest, codes, times)
    return earliest


@dataclass(frozen=True)
class _Seen:
    """What is kept of a batch."""

    spans: Mapping[Piece, Span]
    times: Times
    offsets: Times
    symbols: pa.Array
    listings: Times


def _look_at(source: Source, bundle: Bundle) -> Iterator[_Seen]:
    file = bundle.file
    for keys, _ in source.read(bundle):
        is_parsed = pa.types.is_timestamp(keys.time_type) and is_text(file.types[source.keys(file)[0] or ""])
        if is_parsed and bundle.pieces[1:]:
            # One file's text would decide how another's is read.
            yield from (seen for piece in bundle.pieces for seen in _look_at(source, Bundle([piece])))
            continue
        distinct = bar_times(source, keys, file.path)
        times, is_inside = distinct.take(keys.time_codes), distinct != OUTSIDE
        lows = np.where(times == OUTSIDE, NEVER, times) if source.clock.picks_bars else times
        spans = dict(zip(bundle.pieces, spans_in(keys, distinct, times, lows, source.clock), strict=True))
        listings = _earliest(keys.symbol_codes, lows, len(keys.symbols))
        offsets = np.zeros_like(distinct) if keys.offsets is None else keys.offsets
        yield _Seen(spans, distinct[is_inside], offsets[is_inside], keys.symbols, listings)


def _look_over(threads: int, tallies: bool, source: Source, numbers: Sequence[int]) -> tuple[list[Span], list[_Seen]]:
    """The spans of the pieces with these numbers and, if it `tallies`, their distinct keys."""
    every, tally = list(source.numbers), _Tally(source)
    pieces = [every[number] for number in numbers]
    spans = dict.fromkeys(pieces, Span())
    with closing(read_in_order(bundled(pieces), partial(_look_at, source), threads, _ROWS_AHEAD)) as looks:
        for seen in (seen for batches in looks for seen in batches):
            spans |= {piece: Span.total([spans[piece], span]) for piece, span in seen.spans.items()}
            if tallies:
                tally.add(seen)
    return [spans[piece] for piece in pieces], [tally.merge()] if tallies else []


def _read(source: Source, pieces: Sequence[Piece], spread: Spread, tally: _Tally | None) -> dict[Piece, Span]:
    parts = shares([source.numbers[piece] for piece in pieces], spread.workers)
    found = spread.map(partial(_look_over, spread.threads, tally is not None), source, parts)
    if tally:
        for seen in (seen for _, keys in found for seen in keys):
            tally.add(seen)
    return dict(zip(pieces, (span for spans, _ in found for span in spans), strict=True))


def _take(
    source: Source, spread: Spread, before: Entries, tally: _Tally | None
) -> tuple[dict[str, Entry], dict[Piece, Span]]:
    """With the spans of the files that were not read again."""
    same = [file for file in source.files if file.name in before and before[file.name].stamp == file.found.stamp]
    known = spans_of(same, before)
    unknown = [each for file in source.files for each in file.pieces if each not in known]
    spans = known | _read(source, unknown, spread, tally)
    entries = {
        file.name: Entry(file.found.stamp if file.found.is_settled else None, [spans[each] for each in file.pieces])
        for file in source.files
    }
    return entries, known


def take_entries(source: Source, spread: Spread, before: Entries) -> Entries:
    """Of a joined table, whose distinct times may be as many as its rows."""
    return _take(source, spread, before, None)[0]


def _distinct(times: Times, offsets: Times) -> tuple[Times, Times]:
    """Return the distinct times, each with its one offset or SEVERAL_OFFSETS."""
    distinct = np.unique(times)
    merged = np.zeros_like(distinct)
    if offsets.any():
        which = distinct.searchsorted(times)
        merged[which] = offsets
        merged[which[merged[which] != offsets]] = SEVERAL_OFFSETS
    return distinct, merged


class _Tally:
    """The distinct keys so far, in memory that grows with the calendar and the symbols, not with the bars."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.times, self.offsets, self.listings = ([np.empty(0, np.int64)] for _ in range(3))
        self.symbols: list[pa.Array] = []
        self._pending = 0

    def add(self, seen: _Seen) -> None:
        self.times.append(seen.times)
        self.offsets.append(seen.offsets)
        self.symbols.append(seen.symbols)
        self.listings.append(seen.listings)
        self._pending += len(seen.times) + len(seen.symbols)
        if self._pending > _PENDING + len(self.times[0]):
            self.merge()

    def merge(self) -> _Seen:
        kind = self._symbol_type
        parts = [pa.array([], kind), *(cast(part, kind, safe=False) for part in self.symbols)]
        symbols = pc.dictionary_encode(pa.concat_arrays(parts))
        listings = _earliest(symbols.indices.to_numpy(), np.concatenate(self.listings), len(symbols.dictionary))
        self.symbols, self.listings = [symbols.dictionary.filter(listings < NEVER)], [listings[listings < NEVER]]
        times, offsets = _distinct(np.concatenate(self.times), np.concatenate(self.offsets))
        self.times, self.offsets, self._pending = [times], [offsets], 0
        if len(self.symbols[0]) > limits.SYMBOLS:
            message = f"{self._source} has more symbols than the limit of {limits.SYMBOLS:,}"
            raise UserError(message, hint=f"check that {self._source.symbol!r} is the symbol, or split the market")
        return _Seen({}, times, offsets, self.symbols[0], self.listings[0])

    @cached_property
    def _symbol_type(self) -> pa.DataType:
        types: dict[pa.DataType, Location] = {}
        for file in self._source.samples:
            kind = file.types[self._source.keys(file)[1] or ""]
            # Any other type is refused when its file is read.
            if is_text(kind):
                types.setdefault(pa.string(), file.path)
            elif pa.types.is_integer(kind) or holds_fractions(kind):
                types.setdefault(pa.int64() if holds_fractions(kind) else kind, file.path)
        return common_symbol_type(types)


def take_inventory(source: Source, spread: Spread, earlier: Inventory | None) -> Inventory:
    tally, before = _Tally(source), earlier.files if earlier else {}
    files, known = _take(source, spread, before, tally)
    if earlier:
        since = first_touched(before, files)
        _read(source, [piece for piece, span in known.items() if span.last >= since], spread, tally)
        is_kept = earlier.times < since
        tally.add(_Seen({}, earlier.times[is_kept], earlier.offsets[is_kept], *earlier.listed_before(since)))
    keys = tally.merge()
    # What the readers have freed would otherwise stay with the process, on top of the budget.
    pa.default_memory_pool().release_unused()

    order = pc.sort_indices(keys.symbols)
    return Inventory(files, keys.times, keys.offsets, keys.symbols.take(order), keys.listings[order.to_numpy()])
