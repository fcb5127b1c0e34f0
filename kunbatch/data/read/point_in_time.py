"""Point-in-time rules for joins: the range of bars that may use each joined row.

No bar may use a row that could have become known after the bar. So if a date without a time of day leaves it unclear
whether the row or the bar came first, the row waits for a later bar. docs/joins.md lists the cases.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.dataset.catalog import Join
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.dataset.key_index import KeysByFile, changed_spans, spans_with_rows
from kunbatch.data.dataset.time_meaning import TimeKind, TimeMeaning, decide_meaning
from kunbatch.data.keys.convert import NEVER
from kunbatch.data.keys.time_spans import TimeSpan, time_types
from kunbatch.data.keys.zones import Times, to_instants, to_local, zone_of
from kunbatch.data.storage.parquet_file import RowGroupRun
from kunbatch.errors import UserError

Rows = NDArray[np.int64]
# For each joined row: the first calendar row that may use it, and its expiry. The expiry is the first calendar row that
# may no longer use the joined row.
VisibleRows = tuple[Rows, Rows]

# The trading days before the calendar starts are unknown. A row that is older than the first bar by more than this
# number of days is assumed not to be from the previous trading day.
_LONGEST_HOLIDAY_DAYS = 7


def _add_duration(times: Times, duration: int) -> Times:
    """Return the times plus a duration, capped two days below NEVER so that adding a UTC offset cannot overflow."""
    return np.asarray(np.minimum(times, NEVER - 2 * DAY - duration) + duration)


@dataclass(frozen=True)
class Visibility:
    """The point-in-time visibility of one joined table: maps the times of its rows to calendar rows of the bars."""

    join: Join
    # The index entries of the joined table's files.
    entries: KeysByFile
    # The grid of the bars.
    grid: Grid

    @cached_property
    def spans(self) -> Mapping[RowGroupRun, TimeSpan]:
        """The time span of each row-group run of the joined table that has rows."""
        return spans_with_rows(self.join.source, self.entries)

    @cached_property
    def meaning(self) -> TimeMeaning:
        """The interpretation of the joined table's times: dates or instants, and in which zone."""
        return decide_meaning(self.join.source, self.spans)

    @property
    def time_type(self) -> pa.DataType:
        """The type that can hold all of the joined table's times."""
        return self.meaning.stored_type

    def on(self, grid: Grid) -> Visibility:
        """Return the visibility for another grid of the same bars."""
        moved = replace(self, grid=grid)
        # These depend only on the table, and take long to find if it has many files.
        vars(moved).update(spans=self.spans, meaning=self.meaning)
        return moved

    def visible_rows(self, times: Times, time_type: pa.DataType, offsets: Times | None) -> VisibleRows:
        """Return the first calendar row and the expiry for joined rows with these times.

        `offsets` holds the UTC offsets of times that are stored as text.
        """
        settings = self.join.settings
        calendar_end = len(self.grid.calendar)
        if not self.join.source.time:
            return np.zeros(len(times), np.int64), np.full(len(times), calendar_end)
        if self.grid.is_intraday and not self.meaning.are_dates:
            first, exact_expiry, age_expiry = self._match_by_instant(times, time_type)
        else:
            first, exact_expiry, age_expiry = self._match_by_day(times, time_type, offsets)
        if not (settings.asof or settings.events):
            return first, exact_expiry
        if settings.max_age is None:
            return first, np.full(len(times), calendar_end)
        return first, age_expiry

    def _match_by_instant(self, times: Times, time_type: pa.DataType) -> tuple[Rows, Rows, Rows]:
        """Return the first visible row, the expiry in an exact join, and the expiry by `max_age`.

        This applies when both the bars and the joined table have times of day.
        """
        settings = self.join.settings
        bar_times = self.grid.calendar
        if self._bar_instants is not None:
            bar_times = self._bar_instants
            times = to_instants(times, self._configured_zone(time_type), "latest")
        first = bar_times.searchsorted(_add_duration(times, settings.lag))
        exact_expiry = bar_times.searchsorted(times, "right")
        age_expiry = bar_times.searchsorted(_add_duration(times, settings.max_age or 0), "right")
        return first, exact_expiry, age_expiry

    def _configured_zone(self, time_type: pa.DataType) -> str | None:
        """Return the zone that the config sets for the joined table's times, or None if the type has its own zone."""
        return None if zone_of(time_type) else self.join.source.hours.settings.timezone.stored

    @cached_property
    def _bar_instants(self) -> Times | None:
        """The calendar's times as UTC instants.

        Raise an error if the zone is known for only one side, the bars or the joined table. The result is None if
        neither side's type has a zone and both are stored in the same local time. Their times can then be compared
        without conversion.
        """
        bars_type_zone = zone_of(self.grid.time_type)
        bars_configured_zone = None if bars_type_zone else self.grid.hours.settings.timezone.stored
        table_type_zone = zone_of(self.time_type)
        table_configured_zone = self._configured_zone(self.time_type)
        if not (bars_type_zone or table_type_zone) and bars_configured_zone == table_configured_zone:
            return None
        if not (bars_type_zone or bars_configured_zone):
            hint = "set the zone of the bars' times, as in `input.timezone: {stored: UTC, market: America/New_York}`"
            raise UserError(f"the times of {self.join.source} have a zone, and those of the bars have none", hint=hint)
        if not (table_type_zone or table_configured_zone):
            raise self._missing_zone_error("those of the bars have one")
        return to_instants(self.grid.calendar, bars_configured_zone)

    def _missing_zone_error(self, conflict: str) -> UserError:
        hint = "set the join's own `timezone` to the zone in which they are stored, such as UTC"
        return UserError(f"the times of {self.join.source} have no zone, and {conflict}", hint=hint)

    @cached_property
    def _bar_local_times(self) -> Times:
        """For each calendar row, a local time inside its bar. For a daily bar, this may be any time of its day."""
        step_into_bar = self.grid.hours.bar_end_offset if self.grid.is_intraday else 0
        return np.maximum.accumulate(self.grid.local_times.astype(np.int64) - step_into_bar)

    @cached_property
    def _bar_days(self) -> Times:
        """For each calendar row, its local date in days since 1970. At night this may differ from the trading day."""
        return self._bar_local_times // DAY

    def _local_times(self, times: Times, time_type: pa.DataType, offsets: Times | None, lag: int) -> Times:
        """Return the joined table's times plus `lag`, in the market's local time.

        If the config names no market zone, use the table's zone or the bars' zone, whichever produces the later local
        time.
        """
        hours = self.join.source.hours
        if self.meaning.kind in (TimeKind.DATES, TimeKind.DATES_OF_SEVERAL_ZONES):
            midnights = to_local(times, zone_of(time_type)) if offsets is None else times + offsets
            return _add_duration(midnights, lag)
        if not hours.can_localise(time_type):
            raise self._missing_zone_error("`input.timezone` names the market's zone")
        zone = zone_of(time_type) or self._configured_zone(time_type)
        if self.meaning.kind is TimeKind.MARKET_DATES or not zone:
            return _add_duration(hours.to_local(times, time_type), lag)
        instants = _add_duration(to_instants(times, self._configured_zone(time_type), "latest"), lag)
        if market_zone := hours.settings.timezone.market:
            return to_local(instants, market_zone)
        in_table_zone = to_local(instants, zone) if offsets is None else instants + offsets
        in_bar_zones = [to_local(instants, bar_zone) for bar_zone in self.grid.meaning.all_zones]
        return np.asarray(np.max([in_table_zone, *in_bar_zones], axis=0))

    def _first_rows_after(self, days: Times) -> Rows:
        """Return, for each local date, the first calendar row on a later date."""
        return self._bar_days.searchsorted(days, "right")

    def _match_by_day(self, times: Times, time_type: pa.DataType, offsets: Times | None) -> tuple[Rows, Rows, Rows]:
        """Return the first visible row, the expiry in an exact join, and the expiry by `max_age`.

        This applies when the bars, the joined table or both have dates.
        """
        settings = self.join.settings
        bar_times = self._bar_local_times
        days = self._local_times(times, time_type, offsets, 0) // DAY
        known_at = self._local_times(times, time_type, offsets, settings.lag)
        age_expiry = self._first_rows_after(days + (settings.max_age or 0) // DAY)
        if not self.grid.is_intraday and self.meaning.are_dates:
            return bar_times.searchsorted(known_at), self._first_rows_after(days), age_expiry

        # Of the bars and the joined table, only one has times of day. So the order within a day is unknown and the row
        # waits for the next day.
        if self.grid.is_intraday:
            first = bar_times.searchsorted(_add_duration(known_at, DAY))
        else:
            first = self._first_rows_after(known_at // DAY)
        # In an exact join, the row lasts through the next trading day. Friday's row must last through Monday, even if
        # the first bars to use it are in a night session before Monday.
        first_in_calendar = np.minimum(first, len(bar_times) - 1)
        next_day = np.maximum(self._bar_days[first_in_calendar], self.grid.days[first_in_calendar].astype(np.int64))
        is_too_old = days < self._bar_days[0] - _LONGEST_HOLIDAY_DAYS
        return first, np.where(is_too_old, 0, self._first_rows_after(next_day)), age_expiry

    def _visibility_bounds(self, spans: Sequence[TimeSpan], time_type: pa.DataType) -> tuple[VisibleRows, VisibleRows]:
        """Return a lower and an upper bound on `visible_rows` for the rows of each span."""
        least_offsets, greatest_offsets = np.array([span.offsets for span in spans], np.int64).T
        has_offsets = least_offsets.any() or greatest_offsets.any()
        first_times, last_times = np.array([(span.first, span.last) for span in spans], np.int64).T
        lower = self.visible_rows(first_times, time_type, least_offsets if has_offsets else None)
        upper = self.visible_rows(last_times, time_type, greatest_offsets if has_offsets else None)
        return lower, upper

    def group_runs(self) -> Iterator[tuple[RowGroupRun, range, int, bool]]:
        """Yield each row-group run of the joined table, with three facts about its rows.

        The first fact is the range of calendar rows in which the rows become visible. The second is their latest
        expiry. The third is whether they are stored in the order in which they become visible.
        """
        for time_type in time_types(self.spans):
            spans = {group_run: span for group_run, span in self.spans.items() if span.types[0] == time_type}
            (firsts, _), (lasts, expiries) = self._visibility_bounds(list(spans.values()), time_type)
            bounds = zip(firsts.tolist(), lasts.tolist(), expiries.tolist(), strict=True)
            for (group_run, span), (first, last, expiry) in zip(spans.items(), bounds, strict=True):
                # With several UTC offsets, a later instant may have an earlier local date.
                least_offset, greatest_offset = span.offsets
                is_ordered = span.in_time_order and least_offset == greatest_offset
                yield group_run, range(first, last + 1), expiry, is_ordered

    def first_changed_row(self, before: KeysByFile) -> int:
        """Return the first calendar row that a change in the joined table's files since `before` can affect.

        This covers both the old and the new rows of those files. If no file has changed, return the length of the
        calendar.
        """
        spans = changed_spans(before, self.entries)
        # Times with a zone cannot be compared with times without a zone. So if the table has gained or lost its zone,
        # any row may differ.
        if any(bool(zone_of(span.types[0])) != bool(zone_of(self.time_type)) for span in spans):
            return 0
        first_row = len(self.grid.calendar)
        for time_type in {span.types[0] for span in spans}:
            spans_of_type = [span for span in spans if span.types[0] == time_type]
            (firsts, _), _ = self._visibility_bounds(spans_of_type, time_type)
            first_row = min(first_row, int(firsts.min()))
        return first_row
