"""The market's clock: a bar's time of day and its day, whether it is in the session, and which longer bar it joins.

Times stay as the files store them. Those without a zone are instants only if `timezone.stored` says where they are.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY, MINUTE
from kunbatch.config.settings import InputSettings
from kunbatch.data.keys.zones import Offsets, Times, Zone, to_instants, to_wall, zone_of
from kunbatch.errors import UserError

# The time of a row that no bar is made of.
OUTSIDE = np.iinfo(np.int64).min
# In a session that opens the evening before, the bars before this time of day are the night's.
_NIGHT_ENDS = 8 * 60 * MINUTE
# A night further than this from the next valid day is outside the calendar, and not before a holiday.
_LONGEST_CLOSURE_DAYS = 14


@dataclass(frozen=True)
class MarketHours:
    settings: InputSettings = field(default_factory=InputSettings)
    # By day since 1970, the time of day at which the session ends, where that is early.
    early_closes: Mapping[int, int] = field(default_factory=dict)
    # The days of `input.calendar`, since 1970 and sorted.
    valid_days: Times | None = None
    # For text with offsets: those offsets, which stand in for a zone.
    own_offsets: Offsets | None = None

    @property
    def picks_bars(self) -> bool:
        return bool(self.settings.session or self.settings.resample)

    @property
    def back(self) -> int:
        """From a bar's time to a moment inside it."""
        return int(self.settings.stamp == "end")

    @property
    def has_nights(self) -> bool:
        """Whether the session opens on the evening before its day."""
        return bool(self.settings.session) and self.settings.session[0][0] < 0

    def in_utc_by_default(self) -> MarketHours:
        """Return the clock for times that have no zone but are known to be UTC, unless the config says otherwise."""
        zones = self.settings.timezone
        if zones.stored or not zones.market:
            return self
        return replace(self, settings=replace(self.settings, timezone=replace(zones, stored="UTC")))

    def can_place(self, kind: pa.DataType) -> bool:
        return bool(zone_of(kind) or self.settings.timezone.stored or not self.settings.timezone.market)

    def _zones(self, kind: pa.DataType) -> tuple[Zone | None, Zone | None]:
        """That which turns stored times into instants, and that which turns those into the market's times of day."""
        zones = self.settings.timezone
        if not self.can_place(kind):
            raise UserError(
                f"the input's times have no zone, so they cannot be placed in {zones.market}",
                hint=f"say how they are stored, as in `timezone: {{stored: UTC, market: {zones.market}}}`",
            )
        if zone_of(kind):
            return None, zones.market or self.own_offsets or zone_of(kind)
        return (None, None) if zones.market in (None, zones.stored) else (zones.stored, zones.market)

    def wall(self, times: Times, kind: pa.DataType) -> Times:
        stored, market = self._zones(kind)
        return to_wall(to_instants(times, stored), market)

    def from_wall(self, wall: Times, kind: pa.DataType) -> Times:
        stored, market = self._zones(kind)
        return to_wall(to_instants(wall, market), stored)

    def session_days(self, wall: Times) -> Times:
        """Return the day, since 1970, on which each time's session would end if every day had one."""
        opening = self.settings.session[0][0] if self.has_nights else 0
        return (wall - self.back - opening) // DAY

    def is_night(self, wall: Times) -> NDArray[np.bool_]:
        return (wall - self.back - self.session_days(wall) * DAY < _NIGHT_ENDS) & self.has_nights

    def days(self, wall: Times) -> Times:
        """Return each time's trading day, since 1970. A night belongs to the next valid day: Friday's to Monday."""
        days = self.session_days(wall)
        if self.valid_days is None or not self.has_nights:
            return days
        next_valid = self.valid_days.take(self.valid_days.searchsorted(days), mode="clip")
        is_before_a_closure = (days < next_valid) & (next_valid - days <= _LONGEST_CLOSURE_DAYS)
        return np.where(self.is_night(wall) & is_before_a_closure, next_valid, days)

    def bar_times(self, times: Times, kind: pa.DataType, offsets: Times | None = None) -> Times:
        """Return, for each time, that of the bar which it goes into, or OUTSIDE. `offsets` are those of text."""
        if offsets is not None and not self.settings.timezone.market:
            bars = np.empty_like(times)
            for offset in np.unique(offsets).tolist():
                hours = replace(self, own_offsets=Offsets.fixed(offset))
                bars[offsets == offset] = hours.bar_times(times[offsets == offset], kind)
            return bars
        bars = self._in_session(times, kind)
        if self.settings.auction:
            # Of the rows outside, only one at an opening is inside a moment later.
            bars[bars == OUTSIDE] = self._in_session(times[bars == OUTSIDE] + 1, kind)
        return bars

    def _in_session(self, times: Times, kind: pa.DataType) -> Times:
        stored, market = self._zones(kind)
        instants = to_instants(times, stored)
        wall, inner = to_wall(instants, market), instants - self.back
        edges = self._edges(self.session_days(wall), market)
        bars = np.full(len(times), OUTSIDE)
        if self.settings.resample == DAY:
            whole_day = self._edges(self.days(wall), market)
            day_stamps = to_wall(whole_day[-1][1] if self.back else whole_day[0][0], stored)
        for opens, closes in edges:
            inside, own = (opens <= inner) & (inner < closes), times
            if self.settings.resample == DAY:
                own = day_stamps
            elif width := self.settings.resample:
                # By the time since the opening, so that a clock that is put back merges no two hours.
                own = to_wall(np.minimum(opens + ((inner - opens) // width + self.back) * width, closes), stored)
            bars[inside] = own[inside]
        return bars

    def _edges(self, days: Times, market: Zone | None) -> list[tuple[Times, Times]]:
        """Return, for each part of the session, the instants at which it opens and closes on these days."""
        distinct, which = np.unique(days, return_inverse=True)
        early = np.array([self.early_closes.get(day, DAY) for day in distinct.tolist()], np.int64)

        def instants(time_of_day: int | Times) -> Times:
            return to_instants(distinct * DAY + time_of_day, market)[which]

        parts = self.settings.session or ((0, DAY),)
        return [(instants(start), instants(np.minimum(end, early))) for start, end in parts]
