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
from kunbatch.data.keys.time_spans import TimeSpan, spans_in
from kunbatch.data.keys.zones import Times
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import InputFile, RowGroupRun, cast, is_text
from kunbatch.data.storage.prefetch import read_in_order
from kunbatch.errors import UserError
from kunbatch.util import limits
from kunbatch.util.parallel_map import ParallelMap, shares

# Keys that may wait before they are merged; merging after every batch would be quadratic.
_PENDING = 1 << 18
# Pieces leave only their distinct keys, so that many may be read ahead.
_ROWS_AHEAD = 1 << 24
# In place of the offset of a time that is written with more than one.
SEVERAL_OFFSETS = NEVER


@dataclass(frozen=True)
class FileKeys:
    """A file, with a span for each of its pieces."""

    # None if it would not show a change.
    signature: tuple[int, ...] | None
    spans: Sequence[TimeSpan]


KeysByFile = Mapping[str, FileKeys]


@dataclass(frozen=True)
class KeyIndex:
    files: KeysByFile
    # Sorted, each with the offset that it is written with: 0 unless it is text.
    times: Times
    offsets: Times
    # Sorted, each with the time of its first bar.
    symbols: pa.Array
    listings: Times

    def listed_before(self, time: int) -> tuple[pa.Array, Times]:
        return self.symbols.filter(self.listings < time), self.listings[self.listings < time]


def spans_of(files: Sequence[InputFile], entries: KeysByFile) -> dict[RowGroupRun, TimeSpan]:
    return {
        group_run: span
        for file in files
        for group_run, span in zip(file.group_runs, entries[file.name].spans, strict=True)
    }


def spans_with_rows(source: Source, entries: KeysByFile) -> dict[RowGroupRun, TimeSpan]:
    """Return the spans of the pieces that have rows, and refuse a table that has none."""
    if spans := {group_run: span for group_run, span in spans_of(source.files, entries).items() if span.rows}:
        return spans
    if where := source.settings.where:
        raise UserError(f"`where` leaves no row of {source}", at=where.span, hint="it keeps the rows where it is true")
    raise UserError(f"no rows at all in {source}", hint="all its cells are empty")


def touched(before: KeysByFile, now: KeysByFile) -> list[TimeSpan]:
    """Those of the files that are new, gone or perhaps changed."""
    same = {name for name, entry in now.items() if entry.signature and entry == before.get(name)}
    entries = [entry for files in (before, now) for name, entry in files.items() if name not in same]
    return [span for entry in entries for span in entry.spans if span.rows]


def first_touched(before: KeysByFile, now: KeysByFile) -> int:
    """Later than any time if nothing is."""
    return min((span.first for span in touched(before, now)), default=NEVER)


def bar_times(source: Source, keys: Keys, file: Location) -> Times:
    """For each distinct time, that of the bar which it goes into, or OUTSIDE."""
    if not source.hours.picks_bars:
        return keys.times
    if not pa.types.is_timestamp(keys.time_type):
        hint = "leave them out for daily bars, or name the column of timestamps in `input.time`"
        raise UserError(f"`session` and `resample` need times of day, and {file} has dates", hint=hint)
    return source.hours.bar_times(keys.times, keys.time_type, keys.offsets)


def _earliest(codes: NDArray[np.int32], times: Times, count: int) -> Times:
    """NEVER for a name that is only in a file's dictionary."""
    earliest = np.full(count, NEVER)
    np.minimum.at(earliest, codes, times)
    return earliest


@dataclass(frozen=True)
class _Seen:
    """What is kept of a batch."""

    spans: Mapping[RowGroupRun, TimeSpan]
    times: Times
    offsets: Times
    symbols: pa.Array
    listings: Times


def _look_at(source: Source, file_batch: FileBatch) -> Iterator[_Seen]:
    file = file_batch.file
    for keys, _ in source.read(file_batch):
        is_parsed = pa.types.is_timestamp(keys.time_type) and is_text(file.types[source.keys(file)[0] or ""])
        if is_parsed and file_batch.group_runs[1:]:
            # One file's text would decide how another's is read.
            yield from (
                seen for group_run in file_batch.group_runs for seen in _look_at(source, FileBatch([group_run]))
            )
            continue
        distinct = bar_times(source, keys, file.path)
        times, is_inside = distinct.take(keys.time_codes), distinct != OUTSIDE
        lows = np.where(times == OUTSIDE, NEVER, times) if source.hours.picks_bars else times
        spans = dict(zip(file_batch.group_runs, spans_in(keys, distinct, times, lows, source.hours), strict=True))
        listings = _earliest(keys.symbol_codes, lows, len(keys.symbols))
        offsets = np.zeros_like(distinct) if keys.offsets is None else keys.offsets
        yield _Seen(spans, distinct[is_inside], offsets[is_inside], keys.symbols, listings)


def _look_over(
    threads: int, tallies: bool, source: Source, numbers: Sequence[int]
) -> tuple[list[TimeSpan], list[_Seen]]:
    """The spans of the pieces with these numbers and, if it `tallies`, their distinct keys."""
    every, tally = list(source.numbers), _Tally(source)
    group_runs = [every[number] for number in numbers]
    spans = dict.fromkeys(group_runs, TimeSpan())
    with closing(read_in_order(batch_files(group_runs), partial(_look_at, source), threads, _ROWS_AHEAD)) as looks:
        for seen in (seen for batches in looks for seen in batches):
            spans |= {group_run: TimeSpan.total([spans[group_run], span]) for group_run, span in seen.spans.items()}
            if tallies:
                tally.add(seen)
    return [spans[group_run] for group_run in group_runs], [tally.merge()] if tallies else []


def _read(
    source: Source, group_runs: Sequence[RowGroupRun], parallel_map: ParallelMap, tally: _Tally | None
) -> dict[RowGroupRun, TimeSpan]:
    parts = shares([source.numbers[group_run] for group_run in group_runs], parallel_map.workers)
    found = parallel_map.map(partial(_look_over, parallel_map.threads, tally is not None), source, parts)
    if tally:
        for seen in (seen for _, keys in found for seen in keys):
            tally.add(seen)
    return dict(zip(group_runs, (span for spans, _ in found for span in spans), strict=True))


def _take(
    source: Source, parallel_map: ParallelMap, before: KeysByFile, tally: _Tally | None
) -> tuple[dict[str, FileKeys], dict[RowGroupRun, TimeSpan]]:
    """With the spans of the files that were not read again."""
    same = [
        file for file in source.files if file.name in before and before[file.name].signature == file.found.signature
    ]
    known = spans_of(same, before)
    unknown = [each for file in source.files for each in file.group_runs if each not in known]
    spans = known | _read(source, unknown, parallel_map, tally)
    entries = {
        file.name: FileKeys(
            file.found.signature if file.found.is_settled else None, [spans[each] for each in file.group_runs]
        )
        for file in source.files
    }
    return entries, known


def index_files(source: Source, parallel_map: ParallelMap, before: KeysByFile) -> KeysByFile:
    """Of a joined table, whose distinct times may be as many as its rows."""
    return _take(source, parallel_map, before, None)[0]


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


def build_key_index(source: Source, parallel_map: ParallelMap, earlier: KeyIndex | None) -> KeyIndex:
    tally, before = _Tally(source), earlier.files if earlier else {}
    files, known = _take(source, parallel_map, before, tally)
    if earlier:
        since = first_touched(before, files)
        _read(source, [group_run for group_run, span in known.items() if span.last >= since], parallel_map, tally)
        is_kept = earlier.times < since
        tally.add(_Seen({}, earlier.times[is_kept], earlier.offsets[is_kept], *earlier.listed_before(since)))
    keys = tally.merge()
    # What the readers have freed would otherwise stay with the process, on top of the budget.
    pa.default_memory_pool().release_unused()

    order = pc.sort_indices(keys.symbols)
    return KeyIndex(files, keys.times, keys.offsets, keys.symbols.take(order), keys.listings[order.to_numpy()])
