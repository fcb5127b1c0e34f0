"""Applies market hours to times: finds a row's local time, its trading day, and the bar that it belongs to, if any.

Times stay as the files store them. Times without a zone become instants only if `timezone.stored` names their zone.
A local time is a time in the market's zone, counted in nanoseconds since 1970 as if that zone were UTC.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY, MINUTE
from kunbatch.config.settings import InputSettings
from kunbatch.data.keys.zones import Offsets, Times, Zone, to_instants, to_local, zone_of
from kunbatch.errors import UserError

# The bar time of a row that lies outside the session, and so belongs to no bar.
OUTSIDE = np.iinfo(np.int64).min
# If a session opens on the evening before its trading day, its night lasts until this time of day.
_NIGHT_ENDS = 8 * 60 * MINUTE
# A night session before a holiday belongs to the next valid day, but only if that day is at most this many days away.
# Otherwise the night counts as outside the calendar.
_LONGEST_CLOSURE_DAYS = 14


@dataclass(frozen=True)
class MarketHours:
    """The rules for a market's times: the settings `timezone`, `session`, `resample`, `stamp`, `auction`, `calendar`.

    The methods that take a `kind` expect the Arrow type of the times, which says whether they have a zone.
    """

    settings: InputSettings = field(default_factory=InputSettings)
    # For each day that closes early, in days since 1970: the closing time, in nanoseconds since midnight.
    early_closes: Mapping[int, int] = field(default_factory=dict)
    # The days of `input.calendar`, sorted, in days since 1970.
    valid_days: Times | None = None
    # If the times are stored as text with UTC offsets, this holds those offsets. They are used in place of a zone.
    own_offsets: Offsets | None = None

    @property
    def has_session_or_resample(self) -> bool:
        """Whether `session` or `resample` is set, so that rows may be dropped or merged into longer bars."""
        return bool(self.settings.session or self.settings.resample)

    @property
    def bar_end_offset(self) -> int:
        """The nanoseconds to subtract from a bar's time to get a moment inside the bar: 1 for `stamp: end`, else 0."""
        return int(self.settings.stamp == "end")

    @property
    def has_nights(self) -> bool:
        """Whether the session opens on the evening before its trading day."""
        return bool(self.settings.session) and self.settings.session[0][0] < 0

    def in_utc_by_default(self) -> MarketHours:
        """Return the market hours for times that have no zone but are known to be UTC.

        `timezone.stored` becomes UTC if the config sets `timezone.market` and does not set `timezone.stored` itself.
        """
        zones = self.settings.timezone
        if zones.stored or not zones.market:
            return self
        return replace(self, settings=replace(self.settings, timezone=replace(zones, stored="UTC")))

    def can_localise(self, kind: pa.DataType) -> bool:
        """Return whether times of this type can be converted to the market's local time."""
        return bool(zone_of(kind) or self.settings.timezone.stored or not self.settings.timezone.market)

    def _zones(self, kind: pa.DataType) -> tuple[Zone | None, Zone | None]:
        """Return the zone that converts stored times to instants, and the zone that converts those to market time.

        A zone is None if its step needs no conversion.
        """
        zones = self.settings.timezone
        if not self.can_localise(kind):
            raise UserError(
                f"the input's times have no zone, so they cannot be placed in {zones.market}",
                hint=f"say how they are stored, as in `timezone: {{stored: UTC, market: {zones.market}}}`",
            )
        if zone_of(kind):
            return None, zones.market or self.own_offsets or zone_of(kind)
        if zones.market in (None, zones.stored):
            return None, None
        return zones.stored, zones.market

    def to_local(self, times: Times, kind: pa.DataType) -> Times:
        """Convert stored times to the market's local times."""
        stored_zone, market_zone = self._zones(kind)
        return to_local(to_instants(times, stored_zone), market_zone)

    def from_local(self, local: Times, kind: pa.DataType) -> Times:
        """Convert the market's local times to stored times."""
        stored_zone, market_zone = self._zones(kind)
        return to_local(to_instants(local, market_zone), stored_zone)

    def session_days(self, local: Times) -> Times:
        """Return the day on which each local time's session ends, in days since 1970, ignoring the calendar."""
        opening = self.settings.session[0][0] if self.has_nights else 0
        return (local - self.bar_end_offset - opening) // DAY

    def is_night(self, local: Times) -> NDArray[np.bool_]:
        """Return for each local time whether it lies in the night of a session that opens the evening before."""
        since_midnight = local - self.bar_end_offset - self.session_days(local) * DAY
        return (since_midnight < _NIGHT_ENDS) & self.has_nights

    def days(self, local: Times) -> Times:
        """Return each local time's trading day, in days since 1970.

        A night belongs to the next valid day of the calendar, so Friday night belongs to Monday.
        """
        days = self.session_days(local)
        if self.valid_days is None or not self.has_nights:
            return days
        next_valid = self.valid_days.take(self.valid_days.searchsorted(days), mode="clip")
        is_before_a_closure = (days < next_valid) & (next_valid - days <= _LONGEST_CLOSURE_DAYS)
        return np.where(self.is_night(local) & is_before_a_closure, next_valid, days)

    def bar_times(self, times: Times, kind: pa.DataType, offsets: Times | None = None) -> Times:
        """Return for each stored time the time of the bar that it belongs to, or OUTSIDE.

        For times stored as text, `offsets` holds the UTC offset that each time is written with.
        """
        if offsets is not None and not self.settings.timezone.market:
            bars = np.empty_like(times)
            for offset in np.unique(offsets).tolist():
                hours = replace(self, own_offsets=Offsets.fixed(offset))
                has_offset = offsets == offset
                bars[has_offset] = hours.bar_times(times[has_offset], kind)
            return bars
        bars = self._session_bar_times(times, kind)
        if self.settings.auction:
            # Try the rows outside the session again, with their times moved one nanosecond later. The only rows that
            # this admits are those exactly at an opening time.
            is_outside = bars == OUTSIDE
            bars[is_outside] = self._session_bar_times(times[is_outside] + 1, kind)
        return bars

    def _session_bar_times(self, times: Times, kind: pa.DataType) -> Times:
        """Return for each stored time the time of its bar, or OUTSIDE, using only `session` and `resample`."""
        stored_zone, market_zone = self._zones(kind)
        instants = to_instants(times, stored_zone)
        local = to_local(instants, market_zone)
        inside_bar = instants - self.bar_end_offset
        width = self.settings.resample
        bars = np.full(len(times), OUTSIDE)
        if width == DAY:
            day_parts = self._session_parts(self.days(local), market_zone)
            day_opens = day_parts[0][0]
            day_closes = day_parts[-1][1]
            daily_bar_times = to_local(day_closes if self.bar_end_offset else day_opens, stored_zone)
        for opens, closes in self._session_parts(self.session_days(local), market_zone):
            if width == DAY:
                bar_times = daily_bar_times
            elif width:
                # Bars are counted in elapsed time from the opening, so the end of summer time does not merge two hours.
                # With `stamp: end`, a bar's time is one width after its start, but no later than the close.
                widths_since_opening = (inside_bar - opens) // width + self.bar_end_offset
                bar_times = to_local(np.minimum(opens + widths_since_opening * width, closes), stored_zone)
            else:
                bar_times = times
            is_in_part = (opens <= inside_bar) & (inside_bar < closes)
            bars[is_in_part] = bar_times[is_in_part]
        return bars

    def _session_parts(self, days: Times, market_zone: Zone | None) -> list[tuple[Times, Times]]:
        """Return, for each part of the session, the instants at which it opens and closes on each of these days."""
        distinct_days, day_codes = np.unique(days, return_inverse=True)
        latest_closes = np.array([self.early_closes.get(day, DAY) for day in distinct_days.tolist()], np.int64)

        def instants(time_of_day: int | Times) -> Times:
            return to_instants(distinct_days * DAY + time_of_day, market_zone)[day_codes]

        parts = self.settings.session or ((0, DAY),)
        return [(instants(start), instants(np.minimum(end, latest_closes))) for start, end in parts]
