"""Builds the [time, symbol] grid of the bars, and maps times and symbols to its rows, columns and cells.

A calendar row is an index into the sorted, distinct times of the bars. A cell is an index into the flattened grid:
calendar row * number of symbols + the symbol's column.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.dataset.key_index import SEVERAL_OFFSETS, KeyIndex, bar_times, spans_with_rows
from kunbatch.data.dataset.table import Source
from kunbatch.data.dataset.time_meaning import TimeKind, TimeMeaning, decide_meaning, refuse_unknown_zone
from kunbatch.data.keys.convert import Keys, as_times, iso_time, nanoseconds
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.time_spans import TimeSpan
from kunbatch.data.keys.trading_days import with_empty_days
from kunbatch.data.keys.zones import Offsets, Times
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import RowGroupRun, cast
from kunbatch.errors import UserError
from kunbatch.util.parallel_map import split_evenly

# Stands for an unknown row or column while a cell is computed. Any sum that includes it is negative, and adding it to
# itself does not overflow.
_OFF_GRID = -(1 << 62)
# One binary search among the grid's symbols takes about as long as putting this many of them in a hash table.
_SYMBOLS_PER_SEARCH = 16
# Starting the searches takes many calls into Arrow, and as long as putting this many symbols in a hash table.
_SEARCH_START = 20_000


@dataclass(frozen=True)
class RowExtent:
    """The calendar rows that a row-group run covers, and whether its rows are sorted by time."""

    rows: range
    in_time_order: bool


@dataclass(frozen=True)
class Grid(TimeAxis):
    """The calendar rows and the symbols of the bars, and the rows that each row-group run covers."""

    # The symbols, sorted. A symbol's position here is its column in every [time, symbol] array.
    symbols: pa.Array
    # For each symbol, the calendar row of its first bar.
    first_rows: NDArray[np.int64]
    # The calendar rows that have a bar. A row has no bar only if `input.calendar` lists a day that the input lacks.
    rows_with_bars: NDArray[np.int64]
    # For each calendar row, an upper bound on its number of bars. It is exact for most inputs (see KeyIndex).
    bar_counts: NDArray[np.int64]
    # For each row-group run that has a bar, the calendar rows that it covers.
    extents: Mapping[RowGroupRun, RowExtent]
    meaning: TimeMeaning

    def rows_of(self, times: Times) -> NDArray[np.int64]:
        """Return the calendar row of each stored time, or -1 if the calendar lacks the time."""
        return super().rows_of(self.meaning.as_written(times))

    def rows_through(self, time: pa.Array) -> int:
        """Return the number of calendar rows up to and including `time`, which comes from an output file."""
        return super().rows_through(self._as_written(time))

    def days_of(self, times: pa.Array) -> NDArray[np.datetime64]:
        """Return the trading day for each time from an output file."""
        return super().days_of(self._as_written(times))

    def _as_written(self, times: pa.Array) -> pa.Array:
        """Convert an earlier output's timestamps to dates, if the input's midnights are now written as dates."""
        if self.meaning.written_type == self.meaning.stored_type or pa.types.is_date(times.type):
            return times
        return as_times(self.meaning.as_written(nanoseconds(times)), self.time_type)

    def last_row_with_bars(self, stop: int) -> int:
        """Return the last calendar row before `stop` that has a bar, or -1 if there is none."""
        count = self.rows_with_bars.searchsorted(stop)
        return int(self.rows_with_bars[count - 1]) if count else -1

    def has_bars(self, rows: range) -> bool:
        """Return whether any of these calendar rows has a bar."""
        return self.last_row_with_bars(rows.stop) >= rows.start

    def split_at_days(self, rows: range, count: int) -> list[range]:
        """Split calendar rows into at most `count` ranges, without splitting a day between two ranges."""
        starts = {max(rows.start, self.day_start(part[0])) for part in split_evenly(rows, count)}
        return [range(start, stop) for start, stop in pairwise([*sorted(starts), rows.stop])]

    def columns_of(self, symbols: pa.Array) -> NDArray[np.int64]:
        """Return each symbol's column in the grid, or -1 if the bars lack the symbol.

        An integer symbol matches the same number written as text. For example, 10001 matches the text "10001" from the
        folder name permno=10001.
        """
        if symbols.type == self.symbols.type:
            if _SEARCH_START + len(symbols) * _SYMBOLS_PER_SEARCH < len(self.symbols) and not symbols.null_count:
                return _search_sorted(self.symbols, symbols)
            common_type = symbols.type
        elif pa.string() in (symbols.type, self.symbols.type):
            common_type = pa.string()
        else:
            common_type = pa.int64()
        columns = pc.index_in(cast(symbols, common_type, safe=False), cast(self.symbols, common_type, safe=False))
        if columns.null_count:
            columns = columns.fill_null(-1)
        return np.asarray(columns.to_numpy(), np.int64)

    def refuse_padded_symbols(self, symbols: pa.Array, file: Location) -> None:
        """Refuse a joined file whose symbols match those of the bars only if leading zeros are ignored."""
        file_has_text = symbols.type == pa.string()
        if file_has_text == (self.symbols.type == pa.string()):
            return
        texts, numbers = (symbols, self.symbols) if file_has_text else (self.symbols, symbols)
        padded = texts.filter(pc.match_substring_regex(texts, r"^0[0-9]+$"))
        ambiguous = padded.filter(pc.is_in(pc.utf8_ltrim(padded, "0"), numbers.cast(pa.string())))
        if len(ambiguous):
            text = ambiguous[0].as_py()
            in_file, in_bars = (text, int(text)) if file_has_text else (int(text), text)
            message = f"{file} has the symbol {in_file!r}, and the bars have {in_bars!r}"
            hint = "they may or may not be the same symbol: write the symbols of both tables with one type"
            raise UserError(message, hint=hint)

    def cells_of(self, keys: Keys, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the cell of each row of a batch, or -1 if its time or symbol is not in the grid.

        `rows` holds the calendar row of each distinct time in `keys`, or -1 for a time that has no row.
        """
        columns = self.columns_of(keys.symbols)
        cells = np.where(rows >= 0, rows * len(self.symbols), _OFF_GRID).take(keys.time_codes)
        cells += np.where(columns >= 0, columns, _OFF_GRID).take(keys.symbol_codes)
        return np.asarray(np.maximum(cells, -1, out=cells))

    def describe_cell(self, cell: int) -> tuple[str, str | int]:
        """Return a cell's time and symbol, for a message."""
        row, column = divmod(cell, len(self.symbols))
        return iso_time(self.times, row), self.symbols[column].as_py()


def _search_sorted(known: pa.Array, wanted: pa.Array) -> NDArray[np.int64]:
    """Return the index of each wanted value in a sorted array, or -1 if it is not there."""
    indices = np.zeros(len(wanted), np.int64)
    for bit in reversed(range(len(known).bit_length())):
        probes = np.minimum(indices + (1 << bit), len(known) - 1)
        indices = np.where(pc.less_equal(known.take(probes), wanted).to_numpy(zero_copy_only=False), probes, indices)
    return np.where(pc.equal(known.take(indices), wanted).to_numpy(zero_copy_only=False), indices, -1)


def build_grid(source: Source, key_index: KeyIndex, valid_days: NDArray[np.datetime64] | None) -> Grid:
    """Build the grid from the key index of the bars. `valid_days` holds the days of `input.calendar`, if it is set."""
    spans = spans_with_rows(source, key_index.files)
    meaning = decide_meaning(source, spans)
    if not len(key_index.times):
        hint = "check `session`. If the times are not in the market's local time, set `input.timezone`"
        raise UserError(f"no bar of {source} is inside `input.session`", hint=hint)

    hours = _hours_in_one_zone(source.hours, meaning, key_index)
    meaning = replace(meaning, has_one_zone=hours is not None)
    times_with_bars = np.unique(meaning.as_written(key_index.times)) if meaning.are_dates else key_index.times
    axis = TimeAxis(times_with_bars, meaning.written_type, hours or source.hours, is_intraday=not meaning.are_dates)
    if source.hours.has_session_or_resample:
        feature = "`input.session`" if source.hours.settings.session else "`input.resample`"
        refuse_unknown_zone(source, axis, meaning, feature)

    calendar = times_with_bars
    if valid_days is not None:
        refuse_unknown_zone(source, axis, meaning, "`input.calendar`")
        _refuse_invalid_days(source, axis, valid_days, spans, meaning)
        calendar = with_empty_days(axis, valid_days)

    if calendar is key_index.times:
        rows_with_bars = np.arange(len(calendar))
        bar_counts = key_index.bar_counts
    else:
        rows_with_bars = calendar.searchsorted(times_with_bars)
        rows_of_times = calendar.searchsorted(meaning.as_written(key_index.times))
        bar_counts = np.bincount(rows_of_times, key_index.bar_counts, len(calendar)).astype(np.int64)
    return Grid(
        calendar=calendar,
        time_type=axis.time_type,
        hours=axis.hours,
        is_intraday=axis.is_intraday,
        symbols=key_index.symbols,
        first_rows=calendar.searchsorted(meaning.as_written(key_index.first_bar_times)),
        rows_with_bars=rows_with_bars,
        bar_counts=np.minimum(bar_counts, len(key_index.symbols)),
        extents=_row_extents(spans, calendar, meaning),
        meaning=meaning,
    )


def _row_extents(
    spans: Mapping[RowGroupRun, TimeSpan], calendar: Times, meaning: TimeMeaning
) -> dict[RowGroupRun, RowExtent]:
    """Return the calendar rows of each row-group run that has a bar inside the session."""
    in_session = {group_run: span for group_run, span in spans.items() if span.first <= span.last}
    time_bounds = np.array([(span.first, span.last) for span in in_session.values()])
    row_bounds = calendar.searchsorted(meaning.as_written(time_bounds))
    return {
        group_run: RowExtent(range(first, last + 1), span.in_time_order)
        for (group_run, span), (first, last) in zip(in_session.items(), row_bounds.tolist(), strict=True)
    }


def _hours_in_one_zone(hours: MarketHours, meaning: TimeMeaning, key_index: KeyIndex) -> MarketHours | None:
    """Return the market hours that define the bars' days, or None if the bars' own zones or offsets disagree."""
    if meaning.kind in (TimeKind.DATES, TimeKind.DATES_OF_SEVERAL_ZONES):
        return MarketHours()
    if hours.settings.timezone.market or (len(meaning.zones) < 2 and meaning.greatest_offset is None):
        return hours
    if len(meaning.zones) > 1 or (key_index.offsets == SEVERAL_OFFSETS).any():
        return None
    day_steps = np.diff(hours.days(key_index.times + key_index.offsets))
    # UTC offsets do not reveal the exact moment at which daylight saving began or ended. If the offset changed within a
    # trading day, the boundaries of that day's resampled bars are unknown.
    changes_within_a_day = ((day_steps == 0) & (np.diff(key_index.offsets) != 0)).any()
    if (day_steps < 0).any() or (hours.settings.resample and changes_within_a_day):
        return None
    return replace(hours, own_offsets=Offsets.observed(key_index.times, key_index.offsets))


def _refuse_invalid_days(
    source: Source,
    axis: TimeAxis,
    valid_days: NDArray[np.datetime64],
    spans: Mapping[RowGroupRun, TimeSpan],
    meaning: TimeMeaning,
) -> None:
    """Refuse a bar whose day is not in `input.calendar`."""
    # `axis.days` would be wrong here, as its days never decrease. Friday's night session belongs to Monday, so
    # `axis.days` would put a stray bar from Saturday on Monday too.
    days = axis.days_of(axis.times)
    invalid_rows = np.flatnonzero(~np.isin(days, valid_days))
    if not len(invalid_rows):
        return
    file = next(_files_with_time(source, spans, meaning, axis.calendar[invalid_rows[0]]))
    message = f"{file} has a bar at {iso_time(axis.times, invalid_rows[0])}, which is on no day of `input.calendar`"
    hint = f"remove the bar, or add its day to the calendar, which goes from {valid_days[0]} to {valid_days[-1]}"
    raise UserError(message, hint=hint)


def _files_with_time(
    source: Source, spans: Mapping[RowGroupRun, TimeSpan], meaning: TimeMeaning, time: int
) -> Iterator[Location]:
    """Yield the files that have a bar at this time. Finding them reads their key columns again."""
    for group_run, span in spans.items():
        if span.first - DAY <= time <= span.last + DAY:
            for keys, _ in source.read(FileBatch([group_run])):
                if time in meaning.as_written(bar_times(source, keys, group_run.file.path)):
                    yield group_run.file.path
