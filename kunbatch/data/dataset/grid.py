"""The input's grid: the calendar, the symbols, and the rows that each piece covers."""

from __future__ import annotations

from collections.abc import Mapping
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
from kunbatch.data.keys.convert import Keys, as_times, name_time, nanoseconds
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.time_spans import TimeSpan
from kunbatch.data.keys.trading_days import with_empty_days
from kunbatch.data.keys.zones import Offsets, Times
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import RowGroupRun, cast
from kunbatch.errors import UserError
from kunbatch.util.parallel_map import shares


@dataclass(frozen=True)
class RowExtent:
    rows: range
    in_time_order: bool


@dataclass(frozen=True)
class Grid(TimeAxis):
    # Sorted; a symbol's position here is its column in every panel.
    symbols: pa.Array
    first_rows: NDArray[np.int64]
    # The rows that have bars: all, but for the empty days of `input.calendar`.
    busy_rows: NDArray[np.int64]
    extents: Mapping[RowGroupRun, RowExtent]
    meaning: TimeMeaning

    def rows_of(self, times: Times) -> NDArray[np.int64]:
        return super().rows_of(self.meaning.as_written(times))

    def rows_through(self, time: pa.Array) -> int:
        return super().rows_through(self._as_written(time))

    def days_of(self, times: pa.Array) -> NDArray[np.datetime64]:
        return super().days_of(self._as_written(times))

    def _as_written(self, times: pa.Array) -> pa.Array:
        """Return an earlier output's timestamps as dates, if the input's midnights are now written so."""
        if self.meaning.written_type == self.meaning.stored_type or pa.types.is_date(times.type):
            return times
        return as_times(self.meaning.as_written(nanoseconds(times)), self.time_type)

    def last_busy_row(self, stop: int) -> int:
        """Before `stop`, or -1."""
        count = self.busy_rows.searchsorted(stop)
        return int(self.busy_rows[count - 1]) if count else -1

    def has_bars(self, rows: range) -> bool:
        return self.last_busy_row(rows.stop) >= rows.start

    def whole_days(self, rows: range, count: int) -> list[range]:
        """The rows in at most so many parts, each of which but the first starts a day."""
        starts = {max(rows.start, self.day_start(part[0])) for part in shares(rows, count)}
        return [range(*ends) for ends in pairwise([*sorted(starts), rows.stop])]

    def columns_of(self, symbols: pa.Array) -> NDArray[np.int64]:
        """Return each symbol's position, or -1. An integer matches its plain text, as in a folder permno=10001."""
        kind = pa.string() if pa.string() in (symbols.type, self.symbols.type) else pa.int64()
        kind = symbols.type if symbols.type == self.symbols.type else kind
        found = pc.index_in(cast(symbols, kind, safe=False), cast(self.symbols, kind, safe=False))
        return np.asarray((found.fill_null(-1) if found.null_count else found).to_numpy(), np.int64)

    def refuse_padded_symbols(self, symbols: pa.Array, file: Location) -> None:
        """Refuse a joined file whose symbols would match the bars' only without their leading zeros."""
        if (symbols.type == pa.string()) == (self.symbols.type == pa.string()):
            return
        texts, numbers = (symbols, self.symbols) if symbols.type == pa.string() else (self.symbols, symbols)
        padded = texts.filter(pc.match_substring_regex(texts, r"^0[0-9]+$"))
        if len(alike := padded.filter(pc.is_in(pc.utf8_ltrim(padded, "0"), numbers.cast(pa.string())))):
            text = alike[0].as_py()
            ours, theirs = (text, int(text)) if texts is symbols else (int(text), text)
            message = f"{file} has the symbol {ours!r}, and the bars have {theirs!r}"
            raise UserError(message, hint="they may or may not be one symbol: write both with one type")

    def cells_of(self, keys: Keys, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each row's place in the flattened [time, symbol] grid, or -1. `rows` are those of the distinct times."""
        columns, nowhere = self.columns_of(keys.symbols), -(1 << 62)
        cells = np.where(rows >= 0, rows * len(self.symbols), nowhere).take(keys.time_codes)
        cells += np.where(columns >= 0, columns, nowhere).take(keys.symbol_codes)
        return np.asarray(np.maximum(cells, -1, out=cells))

    def name_cell(self, cell: int) -> tuple[str, str | int]:
        row, column = divmod(cell, len(self.symbols))
        return name_time(self.times, row), self.symbols[column].as_py()


def build_grid(source: Source, key_index: KeyIndex, valid_days: NDArray[np.datetime64] | None) -> Grid:
    spans = spans_with_rows(source, key_index.files)
    meaning = decide_meaning(source, spans)
    if not len(key_index.times):
        hint = "check `session`; and if the times are not the market's own, give `input.timezone`"
        raise UserError(f"no bar of {source} is inside `input.session`", hint=hint)
    hours = _one_clock(source.hours, meaning, key_index)
    meaning = replace(meaning, has_one_zone=hours is not None)
    busy_times = np.unique(meaning.as_written(key_index.times)) if meaning.are_dates else key_index.times
    timeline = TimeAxis(busy_times, meaning.written_type, hours or source.hours, not meaning.are_dates)
    if source.hours.picks_bars:
        user = "`input.session`" if source.hours.settings.session else "`input.resample`"
        refuse_unknown_zone(source, timeline, meaning, user)
    calendar = busy_times
    if valid_days is not None:
        refuse_unknown_zone(source, timeline, meaning, "`input.calendar`")
        _refuse_invalid_days(source, timeline, valid_days, spans, meaning)
        calendar = with_empty_days(timeline, valid_days)

    inside = {group_run: span for group_run, span in spans.items() if span.first <= span.last}
    ends = calendar.searchsorted(meaning.as_written(np.array([(span.first, span.last) for span in inside.values()])))
    extents = {
        group_run: RowExtent(range(first, last + 1), span.in_time_order)
        for (group_run, span), (first, last) in zip(inside.items(), ends.tolist(), strict=True)
    }
    return Grid(
        calendar=calendar,
        time_type=timeline.time_type,
        hours=timeline.hours,
        is_intraday=timeline.is_intraday,
        symbols=key_index.symbols,
        first_rows=calendar.searchsorted(meaning.as_written(key_index.listings)),
        busy_rows=calendar.searchsorted(busy_times),
        extents=extents,
        meaning=meaning,
    )


def _one_clock(hours: MarketHours, meaning: TimeMeaning, key_index: KeyIndex) -> MarketHours | None:
    """Return the clock on which the bars' days are counted, or None if their own zones disagree."""
    if meaning.kind in (TimeKind.DATES, TimeKind.DATES_OF_SEVERAL_ZONES):
        return MarketHours()
    if hours.settings.timezone.market or (len(meaning.zones) < 2 and meaning.greatest_offset is None):
        return hours
    if len(meaning.zones) > 1 or (key_index.offsets == SEVERAL_OFFSETS).any():
        return None
    steps = np.diff(hours.days(key_index.times + key_index.offsets))
    # An offset tells nothing of when the clock was changed, which decides where that day's longer bars start.
    changes_within_a_day = ((steps == 0) & (np.diff(key_index.offsets) != 0)).any()
    if (steps < 0).any() or (hours.settings.resample and changes_within_a_day):
        return None
    return replace(hours, own_offsets=Offsets.observed(key_index.times, key_index.offsets))


def _refuse_invalid_days(
    source: Source,
    timeline: TimeAxis,
    valid_days: NDArray[np.datetime64],
    spans: Mapping[RowGroupRun, TimeSpan],
    meaning: TimeMeaning,
) -> None:
    # Not `timeline.days`, which never go back, and so would hide a Saturday's bar behind Friday's night.
    days = timeline.days_of(timeline.times)
    if not len(invalid := np.flatnonzero(~np.isin(days, valid_days))):
        return
    time = timeline.calendar[invalid[0]]
    file = next(
        group_run.file.path
        for group_run, span in spans.items()
        if span.first - DAY <= time <= span.last + DAY
        for keys, _ in source.read(FileBatch([group_run]))
        if time in meaning.as_written(bar_times(source, keys, group_run.file.path))
    )
    message = f"{file} has a bar at {name_time(timeline.times, invalid[0])}, which is on no day of `input.calendar`"
    hint = f"remove the bar, or add its day to the calendar, which goes from {valid_days[0]} to {valid_days[-1]}"
    raise UserError(message, hint=hint)
