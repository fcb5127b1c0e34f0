"""Which calendar rows can see a joined row. No bar can that might be earlier than it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.kinds import DAY
from kunbatch.data.clock import Times, to_instants, to_wall, zone_of
from kunbatch.data.files import Piece
from kunbatch.data.inventory import Entries, Span, spans_of, time_types, touched
from kunbatch.data.keys import NEVER, common_time_type
from kunbatch.data.survey import Survey
from kunbatch.data.tables import Join
from kunbatch.errors import UserError

# From the first row that sees each, up to the first that no longer does.
Reach = tuple[NDArray[np.int64], NDArray[np.int64]]

# Before the calendar, only a holiday this long can lie between a day and the next.
_LONGEST_HOLIDAY = 7


def _plus(times: Times, length: int) -> Times:
    return np.asarray(np.minimum(times, NEVER - 2 * DAY - length) + length)


@dataclass(frozen=True)
class Sight:
    join: Join
    entries: Entries
    survey: Survey

    @cached_property
    def spans(self) -> Mapping[Piece, Span]:
        return spans_of(self.join.source.files, self.entries)

    @cached_property
    def time_type(self) -> pa.DataType:
        return common_time_type(time_types(self.spans))

    @cached_property
    def midnights(self) -> tuple[bool, bool]:
        """With either, its times count as dates."""
        own, market = (all(span.midnights[which] for span in self.spans.values()) for which in (0, 1))
        return own, market

    def reach(self, times: Times, kind: pa.DataType) -> Reach:
        settings, rows = self.join.settings, len(self.survey.calendar)
        if not self.join.source.time:
            return np.zeros(len(times), np.int64), np.full(len(times), rows)
        are_times = self.survey.is_intraday and not any(self.midnights)
        first, exact, aged = (self._by_time if are_times else self._by_day)(times, kind)
        if not (settings.asof or settings.events):
            return first, exact
        return first, np.full(len(times), rows) if settings.max_age is None else aged

    def _by_time(self, times: Times, kind: pa.DataType) -> tuple[NDArray[np.int64], ...]:
        """The first row; and the end of an exact match, and of `max_age`."""
        settings, bars = self.join.settings, self.survey.calendar
        if self._instants is not None:
            bars, times = self._instants, to_instants(times, self._stored(kind), "latest")
        first, exact = bars.searchsorted(_plus(times, settings.lag)), bars.searchsorted(times, "right")
        return first, exact, bars.searchsorted(_plus(times, settings.max_age or 0), "right")

    def _stored(self, kind: pa.DataType) -> str | None:
        return None if zone_of(kind) else self.join.source.clock.settings.timezone.stored

    @cached_property
    def _instants(self) -> Times | None:
        """The calendar's. None if the bars and the table have zoneless times of one and the same clock."""
        survey, kinds = self.survey, (self.survey.time_type, self.time_type)
        stored = None if zone_of(kinds[0]) else survey.clock.settings.timezone.stored
        if not any(map(zone_of, kinds)) and stored == self._stored(kinds[1]):
            return None
        if not (zone_of(kinds[0]) or stored):
            hint = "say how the bars' are stored, as in `input.timezone: {stored: UTC, market: America/New_York}`"
            raise UserError(f"the times of {self.join.source} have a zone, and those of the bars have none", hint=hint)
        if not (zone_of(kinds[1]) or self._stored(kinds[1])):
            raise self._needs_zone("those of the bars have one")
        return to_instants(survey.calendar, stored)

    def _needs_zone(self, but: str) -> UserError:
        hint = "say how they are stored with the join's own `timezone`, such as UTC"
        return UserError(f"the times of {self.join.source} have no zone, and {but}", hint=hint)

    @cached_property
    def _bar_times(self) -> Times:
        """On the wall clock, a moment that is inside each bar. A daily bar may be anywhere in its day."""
        back = self.survey.clock.back * self.survey.is_intraday
        return np.maximum.accumulate(self.survey.wall_times.astype(np.int64) - back)

    @cached_property
    def _bar_days(self) -> Times:
        return self._bar_times // DAY

    def _wall(self, times: Times, kind: pa.DataType, lag: int) -> Times:
        """Of the table's times. Without a market's zone, by the one that is ahead: its own or the bars'."""
        clock, (own, _) = self.join.source.clock, self.midnights
        if own:
            return _plus(to_wall(times, zone_of(kind)), lag)
        if not clock.can_place(kind):
            raise self._needs_zone("`input.timezone` names the market's")
        if any(self.midnights) or not (zone := zone_of(kind) or self._stored(kind)):
            return _plus(clock.wall(times, kind), lag)
        instants, market = _plus(to_instants(times, self._stored(kind), "latest"), lag), clock.settings.timezone.market
        zones = [market] if market else [zone, zone_of(self.survey.time_type) or zone]
        return np.asarray(np.max([to_wall(instants, each) for each in zones], axis=0))

    def _by_day(self, times: Times, kind: pa.DataType) -> tuple[NDArray[np.int64], ...]:
        """The same, where either side has dates."""
        settings, bars = self.join.settings, self._bar_times
        day, known = self._wall(times, kind, 0) // DAY, self._wall(times, kind, settings.lag)

        def after(days: Times) -> NDArray[np.int64]:
            return self._bar_days.searchsorted(days, "right")

        aged = after(day + (settings.max_age or 0) // DAY)
        if not self.survey.is_intraday and any(self.midnights):
            return bars.searchsorted(known), after(day), aged
        first = bars.searchsorted(_plus(known, DAY)) if self.survey.is_intraday else after(known // DAY)
        next_day = self._bar_days[np.minimum(first, len(bars) - 1)]
        return first, np.where(day < self._bar_days[0] - _LONGEST_HOLIDAY, 0, after(next_day)), aged

    def pieces(self) -> Iterator[tuple[Piece, range, int, bool]]:
        """Each with the rows at which its own come into sight, the end of their reach, and if they are in order."""
        for kind in time_types(self.spans):
            spans = {piece: span for piece, span in self.spans.items() if span.types[0] == kind}
            first, _ = self.reach(np.array([span.first for span in spans.values()], np.int64), kind)
            last, until = self.reach(np.array([span.last for span in spans.values()], np.int64), kind)
            for piece, low, high, end in zip(spans, first.tolist(), last.tolist(), until.tolist(), strict=True):
                yield piece, range(low, high + 1), end, spans[piece].in_time_order

    def first_touched(self, before: Entries) -> int:
        """The first row that can see, or could, a file that has changed."""
        spans, rows = touched(before, self.entries), len(self.survey.calendar)
        if any(bool(zone_of(span.types[0])) != bool(zone_of(self.time_type)) for span in spans):
            return 0
        kinds = {span.types[0] for span in spans}
        earliest = {kind: min(span.first for span in spans if span.types[0] == kind) for kind in kinds}
        return min((int(self.reach(np.array([time]), kind)[0][0]) for kind, time in earliest.items()), default=rows)
