"""Builds the key index, in one pass over the time and symbol columns of a table.

For every table, the pass finds the time span of each row-group run. For the bars, it also collects all distinct times
and symbols. If the index of a previous run is available, the pass reads less. It reads the changed files, and finds the
earliest time in them. Of the other files, it reads only the row-group runs that end at or after that time.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import NEVER, Keys, common_symbol_type
from kunbatch.data.keys.market_hours import OUTSIDE
from kunbatch.data.keys.time_spans import TimeSpan, spans_in
from kunbatch.data.keys.zones import Times
from kunbatch.data.storage.column_types import is_float_or_decimal
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import InputFile, RowGroupRun, cast, is_text
from kunbatch.data.storage.prefetch import read_in_order
from kunbatch.errors import UserError
from kunbatch.util import limits
from kunbatch.util.parallel_map import ParallelMap, split_evenly

# The number of keys that may be buffered before they are merged. Merging after every batch would take quadratic time.
_MAX_UNMERGED_KEYS = 1 << 18
# The number of rows that may be prefetched. It can be large, as only the distinct keys of a batch stay in memory.
_PREFETCH_ROWS = 1 << 24
# A marker that stands in for the UTC offset of a time, if the files write that time with several offsets.
SEVERAL_OFFSETS = NEVER


@dataclass(frozen=True)
class FileKeys:
    """The index entry of one file: its signature and its time spans. The manifest stores these fields."""

    # The file's size and timestamps, or None if they might not reveal a later change.
    signature: tuple[int, ...] | None
    # The time span of each of the file's row-group runs.
    spans: Sequence[TimeSpan]


# The index entries of a table, by file name.
KeysByFile = Mapping[str, FileKeys]


@dataclass(frozen=True)
class KeyIndex:
    """The distinct times and symbols of the bars, and an entry for each file. The manifest stores these fields."""

    files: KeysByFile
    # The distinct bar times, sorted.
    times: Times
    # For each time, the UTC offset that the files write it with. The offset is 0 unless the time is stored as text.
    offsets: Times
    # The distinct symbols, sorted.
    symbols: pa.Array
    # For each symbol, the time of its first bar.
    first_bar_times: Times
    # For each time, the number of its bars or more: a bar is counted again if it has a duplicate, or if it is resampled
    # from the rows of several batches.
    bar_counts: NDArray[np.int64]

    def listed_before(self, time: int) -> tuple[pa.Array, Times]:
        """Return the symbols whose first bar is before `time`, and the times of those first bars."""
        is_earlier = self.first_bar_times < time
        return self.symbols.filter(is_earlier), self.first_bar_times[is_earlier]


def _spans_of(files: Sequence[InputFile], entries: KeysByFile) -> dict[RowGroupRun, TimeSpan]:
    """Return the indexed time span of each row-group run in these files."""
    return {
        group_run: span
        for file in files
        for group_run, span in zip(file.group_runs, entries[file.name].spans, strict=True)
    }


def spans_with_rows(source: Source, entries: KeysByFile) -> dict[RowGroupRun, TimeSpan]:
    """Return the time spans of the row-group runs that have rows, and refuse a table that has no rows."""
    if spans := {group_run: span for group_run, span in _spans_of(source.files, entries).items() if span.rows}:
        return spans
    if where := source.settings.where:
        hint = "check the condition: `where` keeps only the rows for which it is true"
        raise UserError(f"`where` leaves no row of {source}", at=where.span, hint=hint)
    raise UserError(f"no rows at all in {source}", hint="all its cells are empty")


def changed_spans(before: KeysByFile, now: KeysByFile) -> list[TimeSpan]:
    """Return the old and the new time spans of the files that were added, removed or possibly changed."""
    unchanged = {name for name, entry in now.items() if entry.signature and entry == before.get(name)}
    changed = [entry for name, entry in (*before.items(), *now.items()) if name not in unchanged]
    return [span for entry in changed for span in entry.spans if span.rows]


def first_changed_time(before: KeysByFile, now: KeysByFile) -> int:
    """Return the earliest time in a file that was added, removed or possibly changed, or NEVER if there is none."""
    return min((span.first for span in changed_spans(before, now)), default=NEVER)


def bar_times(source: Source, keys: Keys, file: Location) -> Times:
    """Return, for each distinct time in `keys`, the time of the bar that it belongs to.

    A time outside the session maps to OUTSIDE.
    """
    if not source.hours.has_session_or_resample:
        return keys.times
    if not pa.types.is_timestamp(keys.time_type):
        hint = "remove both keys for daily bars, or name the column of timestamps in `input.time`"
        raise UserError(f"`session` and `resample` need times of day, and {file} has dates", hint=hint)
    return source.hours.bar_times(keys.times, keys.time_type, keys.offsets)


def _first_times(symbol_codes: NDArray[np.int32], times: Times, symbol_count: int) -> Times:
    """Return each symbol's earliest time, or NEVER for a symbol that is in a file's dictionary but has no row."""
    first_times = np.full(symbol_count, NEVER)
    np.minimum.at(first_times, symbol_codes, times)
    return first_times


@dataclass(frozen=True)
class _KeySummary:
    """The time spans and the distinct keys of some rows. The keys are stored as in `KeyIndex`, but unsorted."""

    spans: Mapping[RowGroupRun, TimeSpan]
    times: Times
    offsets: Times
    symbols: pa.Array
    listings: Times
    bar_counts: NDArray[np.int64]


def _count_bars(source: Source, keys: Keys, times: Times) -> NDArray[np.int64]:
    """Return the number of bars at each distinct time in `keys`. `times` holds the bar time of each.

    A resampled bar is counted at the first of the times that belong to it.
    """
    if not source.hours.settings.resample:
        return np.bincount(keys.time_codes, minlength=len(times))
    _, first_codes, bar_codes = np.unique(times, return_index=True, return_inverse=True)
    width = len(keys.symbols)
    cells = bar_codes.take(keys.time_codes) * width + keys.symbol_codes
    is_compact = len(first_codes) * width <= len(cells)
    distinct_cells = np.flatnonzero(np.bincount(cells)) if is_compact else pc.unique(cells).to_numpy()
    return np.bincount(first_codes[distinct_cells // width], minlength=len(times))


def _summarise_batches(source: Source, file_batch: FileBatch) -> Iterator[_KeySummary]:
    """Read the keys of a file batch, and yield a summary of each batch of rows."""
    file = file_batch.file
    for keys, _ in source.read(file_batch):
        is_parsed = pa.types.is_timestamp(keys.time_type) and is_text(file.types[source.key_names(file)[0] or ""])
        if is_parsed and len(file_batch.group_runs) > 1:
            # Times that are stored as text are parsed file by file. Otherwise the format in one file would affect how
            # the times of another file are parsed.
            for group_run in file_batch.group_runs:
                yield from _summarise_batches(source, FileBatch([group_run]))
            continue
        distinct_times = bar_times(source, keys, file.path)
        row_times = distinct_times.take(keys.time_codes)
        # OUTSIDE is less than every time, so it has to be replaced, or it would be taken as the earliest time.
        times_for_min = (
            np.where(row_times == OUTSIDE, NEVER, row_times) if source.hours.has_session_or_resample else row_times
        )
        spans = spans_in(keys, distinct_times, row_times, times_for_min, source.hours)
        offsets = np.zeros_like(distinct_times) if keys.offsets is None else keys.offsets
        in_session = distinct_times != OUTSIDE
        yield _KeySummary(
            spans=dict(zip(file_batch.group_runs, spans, strict=True)),
            times=distinct_times[in_session],
            offsets=offsets[in_session],
            symbols=keys.symbols,
            listings=_first_times(keys.symbol_codes, times_for_min, len(keys.symbols)),
            bar_counts=_count_bars(source, keys, distinct_times)[in_session],
        )


def _read_keys_on_worker(
    threads: int, collects_keys: bool, source: Source, group_run_numbers: Sequence[int]
) -> tuple[list[TimeSpan], _KeySummary | None]:
    """Return the time spans of the row-group runs with these numbers and, if `collects_keys`, their distinct keys."""
    all_group_runs = list(source.group_run_numbers)
    group_runs = [all_group_runs[number] for number in group_run_numbers]
    spans = dict.fromkeys(group_runs, TimeSpan())
    collector = _KeyCollector(source)
    summaries = read_in_order(batch_files(group_runs), partial(_summarise_batches, source), threads, _PREFETCH_ROWS)
    with closing(summaries):
        for summary in chain.from_iterable(summaries):
            for group_run, span in summary.spans.items():
                spans[group_run] = TimeSpan.total([spans[group_run], span])
            if collects_keys:
                collector.add(summary)
    return [spans[group_run] for group_run in group_runs], collector.merge() if collects_keys else None


def _read_keys(
    source: Source, group_runs: Sequence[RowGroupRun], parallel_map: ParallelMap, collector: _KeyCollector | None
) -> dict[RowGroupRun, TimeSpan]:
    """Read the keys of row-group runs in parallel, add them to `collector` if it is set, and return the time spans."""
    numbers_by_worker = split_evenly(
        [source.group_run_numbers[group_run] for group_run in group_runs], parallel_map.workers
    )
    read = partial(_read_keys_on_worker, parallel_map.threads, collector is not None)
    spans = []
    for worker_spans, summary in parallel_map.map(read, source, numbers_by_worker):
        spans += worker_spans
        if collector and summary:
            collector.add(summary)
    return dict(zip(group_runs, spans, strict=True))


def _update_entries(
    source: Source, parallel_map: ParallelMap, before: KeysByFile, collector: _KeyCollector | None
) -> tuple[dict[str, FileKeys], dict[RowGroupRun, TimeSpan]]:
    """Read the keys of the new and the changed files.

    Return an entry for every file of the table, and the spans that were reused from `before` without reading.
    """
    unchanged = [
        file for file in source.files if file.name in before and before[file.name].signature == file.listed.signature
    ]
    reused = _spans_of(unchanged, before)
    to_read = [group_run for file in source.files for group_run in file.group_runs if group_run not in reused]
    spans = reused | _read_keys(source, to_read, parallel_map, collector)
    entries = {}
    for file in source.files:
        signature = file.listed.signature if file.listed.is_settled else None
        entries[file.name] = FileKeys(signature, [spans[group_run] for group_run in file.group_runs])
    return entries, reused


def index_files(source: Source, parallel_map: ParallelMap, before: KeysByFile) -> KeysByFile:
    """Return the index entries of a joined table, reusing those in `before` for unchanged files.

    The distinct keys are not collected, as a joined table may have as many distinct times as rows.
    """
    entries, _ = _update_entries(source, parallel_map, before, None)
    return entries


def _distinct_times(
    times: Times, offsets: Times, bar_counts: NDArray[np.int64]
) -> tuple[Times, Times, NDArray[np.int64]]:
    """Return the distinct times, their offsets and their total numbers of bars.

    A time that has more than one offset gets SEVERAL_OFFSETS.
    """
    if (times[1:] > times[:-1]).all():
        return times, offsets, bar_counts
    # The times are usually a few sorted runs, which the stable sort merges in linear time.
    order = times.argsort(kind="stable")
    times = times[order]
    offsets = offsets[order]
    starts = np.flatnonzero(np.append(True, times[1:] != times[:-1]))
    agrees = np.minimum.reduceat(offsets, starts) == np.maximum.reduceat(offsets, starts)
    return times[starts], np.where(agrees, offsets[starts], SEVERAL_OFFSETS), np.add.reduceat(bar_counts[order], starts)


class _KeyCollector:
    """Collects distinct times and symbols. Its memory grows with the number of distinct keys, not of bars."""

    def __init__(self, source: Source) -> None:
        self._source = source
        # Each list holds the result of the last merge, followed by the arrays that were added since.
        self._times: list[Times] = [np.empty(0, np.int64)]
        self._offsets: list[Times] = [np.empty(0, np.int64)]
        self._listings: list[Times] = [np.empty(0, np.int64)]
        self._bar_counts: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        self._symbols: list[pa.Array] = []
        self._unmerged_keys = 0

    def add(self, summary: _KeySummary) -> None:
        """Buffer the keys of a summary, and merge the buffers once they are large."""
        self._times.append(summary.times)
        self._offsets.append(summary.offsets)
        self._bar_counts.append(summary.bar_counts)
        self._unmerged_keys += len(summary.times)
        # Consecutive files often list the same symbols.
        if self._symbols and self._symbols[-1].equals(summary.symbols):
            self._listings[-1] = np.minimum(self._listings[-1], summary.listings)
        else:
            self._symbols.append(summary.symbols)
            self._listings.append(summary.listings)
            self._unmerged_keys += len(summary.symbols)
        if self._unmerged_keys > _MAX_UNMERGED_KEYS + len(self._times[0]) + len(self._listings[0]):
            self.merge()

    def forget_counts_before(self, time: int) -> None:
        """Set the numbers of bars that have been collected for earlier times to 0, so that no bar is counted twice."""
        buffers = zip(self._times, self._bar_counts, strict=True)
        self._bar_counts = [np.where(times < time, 0, bar_counts) for times, bar_counts in buffers]

    def merge(self) -> _KeySummary:
        """Remove duplicates from the buffers, and return all distinct keys so far."""
        symbol_type = self._symbol_type
        parts = [pa.array([], symbol_type), *(cast(part, symbol_type, safe=False) for part in self._symbols)]
        encoded = pc.dictionary_encode(pa.concat_arrays(parts))
        first_times = _first_times(encoded.indices.to_numpy(), np.concatenate(self._listings), len(encoded.dictionary))
        has_bar = first_times < NEVER
        symbols = encoded.dictionary.filter(has_bar)
        listings = first_times[has_bar]
        times, offsets, bar_counts = _distinct_times(
            *map(np.concatenate, (self._times, self._offsets, self._bar_counts))
        )

        self._times = [times]
        self._offsets = [offsets]
        self._symbols = [symbols]
        self._listings = [listings]
        self._bar_counts = [bar_counts]
        self._unmerged_keys = 0
        if len(symbols) > limits.SYMBOLS:
            message = f"{self._source} has more symbols than the limit of {limits.SYMBOLS:,}"
            hint = f"check that {self._source.symbol!r} is the symbol column, or split the market"
            raise UserError(message, hint=hint)
        return _KeySummary({}, times, offsets, symbols, listings, bar_counts)

    @cached_property
    def _symbol_type(self) -> pa.DataType:
        """The type that can hold the symbols of all files."""
        types: dict[pa.DataType, Location] = {}
        for file in self._source.sample_files:
            data_type = file.types[self._source.key_names(file)[1] or ""]
            # If no branch matches the type, the error is raised later, when the file is read.
            if is_text(data_type):
                types.setdefault(pa.string(), file.path)
            elif is_float_or_decimal(data_type):
                types.setdefault(pa.int64(), file.path)
            elif pa.types.is_integer(data_type):
                types.setdefault(data_type, file.path)
        return common_symbol_type(types)


def build_key_index(source: Source, parallel_map: ParallelMap, earlier: KeyIndex | None) -> KeyIndex:
    """Return the key index of the bars. An `earlier` index supplies the keys from before the first changed time."""
    collector = _KeyCollector(source)
    before = earlier.files if earlier else {}
    files, reused = _update_entries(source, parallel_map, before, collector)
    if earlier:
        # The index does not record which file a key came from. So all keys from the first changed time onwards are read
        # again, even from unchanged files.
        first_change = first_changed_time(before, files)
        overlapping = [group_run for group_run, span in reused.items() if span.last >= first_change]
        _read_keys(source, overlapping, parallel_map, collector)
        symbols, listings = earlier.listed_before(first_change)
        unchanged = slice(earlier.times.searchsorted(first_change))
        collector.forget_counts_before(first_change)
        times, offsets, bar_counts = earlier.times[unchanged], earlier.offsets[unchanged], earlier.bar_counts[unchanged]
        collector.add(_KeySummary({}, times, offsets, symbols, listings, bar_counts))
    keys = collector.merge()
    # Arrow would otherwise keep the memory that the reader threads have freed, and the run would use that memory on top
    # of its budget.
    pa.default_memory_pool().release_unused()

    order = pc.sort_indices(keys.symbols)
    listings = keys.listings[order.to_numpy()]
    return KeyIndex(files, keys.times, keys.offsets, keys.symbols.take(order), listings, keys.bar_counts)
