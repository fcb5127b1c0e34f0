"""Which calendar rows can see a joined row. No bar can that might be earlier than it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.dataset.catalog import Join
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.dataset.key_index import KeysByFile, spans_with_rows, touched
from kunbatch.data.dataset.time_meaning import TimeKind, TimeMeaning, decide_meaning
from kunbatch.data.keys.convert import NEVER
from kunbatch.data.keys.time_spans import TimeSpan, time_types
from kunbatch.data.keys.zones import Times, to_instants, to_wall, zone_of
from kunbatch.data.storage.parquet_file import RowGroupRun
from kunbatch.errors import UserError

# From the first row that sees each, up to the first that no longer does.
VisibleRows = tuple[NDArray[np.int64], NDArray[np.int64]]

# Before the calendar, only a holiday this long can lie between a day and the next.
_LONGEST_HOLIDAY = 7


def _plus(times: Times, length: int) -> Times:
    return np.asarray(np.minimum(times, NEVER - 2 * DAY - length) + length)


@dataclass(frozen=True)
class Visibility:
    join: Join
    entries: KeysByFile
    grid: Grid

    @cached_property
    def spans(self) -> Mapping[RowGroupRun, TimeSpan]:
        return spans_with_rows(self.join.source, self.entries)

    @cached_property
    def meaning(self) -> TimeMeaning:
        return decide_meaning(self.join.source, self.spans)

    @property
    def time_type(self) -> pa.DataType:
        return self.meaning.stored_type

    def visible_rows(self, times: Times, kind: pa.DataType, offsets: Times | None) -> VisibleRows:
        """Return the rows that can see each of these times. `offsets` are those of text."""
        settings, rows = self.join.settings, len(self.grid.calendar)
        if not self.join.source.time:
            return np.zeros(len(times), np.int64), np.full(len(times), rows)
        are_times = self.grid.is_intraday and not self.meaning.are_dates
        first, exact, aged = self._by_time(times, kind) if are_times else self._by_day(times, kind, offsets)
        if not (settings.asof or settings.events):
            return first, exact
        return first, np.full(len(times), rows) if settings.max_age is None else aged

    def _by_time(self, times: Times, kind: pa.DataType) -> tuple[NDArray[np.int64], ...]:
        """The first row; and the end of an exact match, and of `max_age`."""
        settings, bars = self.join.settings, self.grid.calendar
        if self._instants is not None:
            bars, times = self._instants, to_instants(times, self._stored(kind), "latest")
        first, exact = bars.searchsorted(_plus(times, settings.lag)), bars.searchsorted(times, "right")
        return first, exact, bars.searchsorted(_plus(times, settings.max_age or 0), "right")

    def _stored(self, kind: pa.DataType) -> str | None:
        return None if zone_of(kind) else self.join.source.hours.settings.timezone.stored

    @cached_property
    def _instants(self) -> Times | None:
        """The calendar's. None if the bars and the table have zoneless times of one and the same clock."""
        grid, kinds = self.grid, (self.grid.time_type, self.time_type)
        stored = None if zone_of(kinds[0]) else grid.hours.settings.timezone.stored
        if not any(map(zone_of, kinds)) and stored == self._stored(kinds[1]):
            return None
        if not (zone_of(kinds[0]) or stored):
            hint = "say how the bars' are stored, as in `input.timezone: {stored: UTC, market: America/New_York}`"
            raise UserError(f"the times of {self.join.source} have a zone, and those of the bars have none", hint=hint)
        if not (zone_of(kinds[1]) or self._stored(kinds[1])):
            raise self._needs_zone("those of the bars have one")
        return to_instants(grid.calendar, stored)

    def _needs_zone(self, but: str) -> UserError:
        hint = "say how they are stored with the join's own `timezone`, such as UTC"
        return UserError(f"the times of {self.join.source} have no zone, and {but}", hint=hint)

    @cached_property
    def _bar_times(self) -> Times:
        """On the wall clock, a moment that is inside each bar. A daily bar may be anywhere in its day."""
        back = self.grid.hours.back * self.grid.is_intraday
        return np.maximum.accumulate(self.grid.wall_times.astype(np.int64) - back)

    @cached_property
    def _bar_days(self) -> Times:
        return self._bar_times // DAY

    def _wall(self, times: Times, kind: pa.DataType, offsets: Times | None, lag: int) -> Times:
        """Return the table's times on the market's clock; without one, on its own or the bars', whichever is ahead."""
        hours = self.join.source.hours
        if self.meaning.kind in (TimeKind.DATES, TimeKind.DATES_OF_SEVERAL_ZONES):
            return _plus(to_wall(times, zone_of(kind)) if offsets is None else times + offsets, lag)
        if not hours.can_place(kind):
            raise self._needs_zone("`input.timezone` names the market's")
        if self.meaning.kind is TimeKind.MARKET_DATES or not (zone := zone_of(kind) or self._stored(kind)):
            return _plus(hours.wall(times, kind), lag)
        instants = _plus(to_instants(times, self._stored(kind), "latest"), lag)
        if market := hours.settings.timezone.market:
            return to_wall(instants, market)
        own = to_wall(instants, zone) if offsets is None else instants + offsets
        return np.asarray(np.max([own, *(to_wall(instants, other) for other in self.grid.meaning.clocks)], axis=0))

    def _by_day(self, times: Times, kind: pa.DataType, offsets: Times | None) -> tuple[NDArray[np.int64], ...]:
        """Return the same as `_by_time`, where either side has dates."""
        settings, bars = self.join.settings, self._bar_times
        day = self._wall(times, kind, offsets, 0) // DAY
        known = self._wall(times, kind, offsets, settings.lag)

        def after(days: Times) -> NDArray[np.int64]:
            return self._bar_days.searchsorted(days, "right")

        aged = after(day + (settings.max_age or 0) // DAY)
        if not self.grid.is_intraday and self.meaning.are_dates:
            return bars.searchsorted(known), after(day), aged
        first = bars.searchsorted(_plus(known, DAY)) if self.grid.is_intraday else after(known // DAY)
        # Friday's row must last through Monday, though the first bars to see it may be those of a night before.
        row = np.minimum(first, len(bars) - 1)
        next_day = np.maximum(self._bar_days[row], self.grid.days[row].astype(np.int64))
        return first, np.where(day < self._bar_days[0] - _LONGEST_HOLIDAY, 0, after(next_day)), aged

    def _reach_of_ends(self, spans: Sequence[TimeSpan], kind: pa.DataType) -> tuple[VisibleRows, VisibleRows]:
        """Return bounds on the reach of these spans' earliest rows, and on that of their latest."""
        least, greatest = np.array([span.offsets for span in spans], np.int64).T
        has_offsets = least.any() or greatest.any()
        firsts, lasts = np.array([(span.first, span.last) for span in spans], np.int64).T
        earliest = self.visible_rows(firsts, kind, least if has_offsets else None)
        return earliest, self.visible_rows(lasts, kind, greatest if has_offsets else None)

    def group_runs(self) -> Iterator[tuple[RowGroupRun, range, int, bool]]:
        """Each with the rows at which its own come into sight, the end of their reach, and if they are in order."""
        for kind in time_types(self.spans):
            spans = {group_run: span for group_run, span in self.spans.items() if span.types[0] == kind}
            (first, _), (last, until) = self._reach_of_ends(list(spans.values()), kind)
            for group_run, low, high, end in zip(spans, first.tolist(), last.tolist(), until.tolist(), strict=True):
                # With several offsets, a later instant may be of an earlier day.
                least, greatest = spans[group_run].offsets
                yield group_run, range(low, high + 1), end, spans[group_run].in_time_order and least == greatest

    def first_touched(self, before: KeysByFile) -> int:
        """The first row that can see, or could, a file that has changed."""
        spans, row = touched(before, self.entries), len(self.grid.calendar)
        if any(bool(zone_of(span.types[0])) != bool(zone_of(self.time_type)) for span in spans):
            return 0
        for kind in {span.types[0] for span in spans}:
            (first, _), _ = self._reach_of_ends([span for span in spans if span.types[0] == kind], kind)
            row = min(row, int(first.min()))
        return row
