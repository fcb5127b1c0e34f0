"""Decides what a table's times mean: dates or instants, and on which clock. Bars and joined tables are judged alike.

Times that are all midnights are dates. A table that looks like dates but for some rows is refused, because reading
all of it as instants would change what its earlier rows meant.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter

import numpy as np
import pyarrow as pa

from kunbatch.config.field_types import DAY, MINUTE
from kunbatch.config.settings import InputSettings
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import NEVER, as_times, common_time_type, name_time
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.time_spans import Midnights, TimeSpan, time_types
from kunbatch.data.keys.zones import ZONE_STEP, Offsets, Times, Zone, are_alike, offsets_used, to_wall, zone_of
from kunbatch.data.storage.parquet_file import RowGroupRun
from kunbatch.errors import UserError

Spans = Mapping[RowGroupRun, TimeSpan]

# Midnights with this many rows for each other row are dates. Bars of 12 hours have about one.
_MOSTLY = 4
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# The integers that stand for the years 1980 to 2100, by what they count.
_PLAUSIBLE = {
    "days": range(3_652, 47_482),
    "yyyymmdd": range(1980_01_01, 2100_01_01),
    "s": range(315 * 10**6, 4_102 * 10**6),
    "ms": range(315 * 10**9, 4_102 * 10**9),
    "us": range(315 * 10**12, 4_102 * 10**12),
}


class TimeKind(Enum):
    INSTANTS = auto()
    # Midnights: in the table's one zone, or with none; in the market's zone; or each in one of several zones.
    DATES = auto()
    MARKET_DATES = auto()
    DATES_OF_SEVERAL_ZONES = auto()


@dataclass(frozen=True)
class TimeMeaning:
    kind: TimeKind
    # The one type that holds all the times as they are stored. Text with offsets is held in UTC.
    stored_type: pa.DataType
    # The zones of those types, of which none shows the same clock as another.
    zones: Sequence[str]
    # The greatest offset in text, if any text has one besides that of UTC.
    greatest_offset: int | None
    is_utc: bool
    # The greatest offset of any zone or text, and at least 0.
    furthest_east: int
    # False if instants are of several zones and the config names none. Days are then counted in the first file's.
    has_one_zone: bool = True

    @property
    def are_dates(self) -> bool:
        return self.kind is not TimeKind.INSTANTS

    @property
    def written_type(self) -> pa.DataType:
        return pa.date32() if self.kind is TimeKind.DATES_OF_SEVERAL_ZONES else self.stored_type

    @property
    def clocks(self) -> list[Zone]:
        """The table's zones, and for text a fixed zone with its greatest offset."""
        return [*self.zones] if self.greatest_offset is None else [*self.zones, Offsets.fixed(self.greatest_offset)]

    def as_written(self, times: Times) -> Times:
        """Return stored times as the output has them. Those that already are so stay as they are."""
        if self.kind is not TimeKind.DATES_OF_SEVERAL_ZONES:
            return times
        # No zone is a day behind the furthest east, so each one's midnight is still that date there.
        return np.asarray((np.minimum(times, NEVER - DAY) + self.furthest_east) // DAY * DAY)


def decide_meaning(source: Source, spans: Spans) -> TimeMeaning:
    """Return what the table's times mean, or refuse them if that is not clear. `spans` all have rows."""
    types, whole = time_types(spans), TimeSpan.total(spans.values())
    stored_type = common_time_type(types)
    _refuse_wrong_units(source, spans, whole)

    ends = np.array([whole.first, whole.last])
    zones: list[str] = []
    for zone in filter(None, map(zone_of, types)):
        if not any(are_alike(zone, other, ends) for other in zones):
            zones.append(zone)
    has_offsets = whole.offsets != (0, 0)
    offsets = [0, *whole.offsets, *(offset for zone in zones for offset in offsets_used(zone, ends))]

    if source.hours.picks_bars or source.settings.intraday:
        kind = TimeKind.INSTANTS
    elif whole.own_midnights.are_all and len(zones) < 2 and not has_offsets:
        kind = TimeKind.DATES
    elif whole.market_midnights.are_all and source.hours.settings.timezone.market:
        kind = TimeKind.MARKET_DATES
    elif whole.own_midnights.are_all:
        if max(offsets) - min(offsets) >= DAY:
            message = f"{source} has midnights of zones that are a whole day apart, so an instant may be of two dates"
            raise UserError(message, hint="store the times as dates")
        kind = TimeKind.DATES_OF_SEVERAL_ZONES
    else:
        for midnights_of in map(attrgetter, ("market_midnights", "own_midnights")):
            _refuse_strays(source, spans, whole, midnights_of)
        kind = TimeKind.INSTANTS

    if zones:
        is_utc = not has_offsets and all(are_alike(zone, "UTC", ends) for zone in zones)
    else:
        stored = source.hours.settings.timezone.stored
        is_utc = stored == "UTC" if stored else source.counts_in_utc
    return TimeMeaning(kind, stored_type, zones, whole.offsets[1] if has_offsets else None, is_utc, max(offsets))


def refuse_unknown_zone(source: Source, timeline: TimeAxis, meaning: TimeMeaning, user: str) -> None:
    """Refuse bars whose days depend on a zone that the config does not name. `user` is what needs their days."""
    if not meaning.has_one_zone:
        zones = f": {', '.join(sorted(meaning.zones))}" if len(meaning.zones) > 1 else ", going by their offsets"
        hint = f"{user} needs one: name the market's in `input.timezone`"
        raise UserError(f"{source} has times in several zones{zones}", hint=hint)
    if meaning.are_dates or not meaning.is_utc or source.hours.settings.timezone.market or source.hours.picks_bars:
        return
    if np.diff(timeline.calendar // DAY).all():
        message = (
            f"{source} has one time a day, in UTC, such as {name_time(timeline.times, 0)}. "
            f"If that is a local midnight it may be of another day, and {user} needs the day"
        )
        hint = "name the market's zone, as in `input.timezone: {stored: UTC, market: Asia/Tokyo}`; UTC if that is meant"
        raise UserError(message, hint=hint)


def _shown(time: int, span: TimeSpan) -> str:
    """Return one of a span's times as its file has it, where the span tells its offset."""
    least, greatest = span.offsets
    zone = zone_of(span.types[0])
    if least == greatest and (least or zone not in (None, "UTC")):
        wall = to_wall(np.array([time]), Offsets.fixed(least) if least else zone)
        return f"{name_time(as_times(wall, pa.timestamp('ns')), 0)} in its own zone"
    return name_time(as_times(np.array([time]), pa.timestamp("ns", zone and "UTC")), 0)


def _refuse_strays(
    source: Source, spans: Spans, whole: TimeSpan, midnights_of: Callable[[TimeSpan], Midnights]
) -> None:
    """Refuse times of day in a table that starts with dates, mostly holds dates, or has a file of dates."""
    midnights = midnights_of(whole)
    starts_with_a_date = midnights.first_other - whole.first >= DAY
    is_mostly_dates = midnights.rows >= _MOSTLY * (whole.rows - midnights.rows)
    dated = [
        group_run for group_run, span in spans.items() if midnights_of(span).are_all and span.last - span.first > DAY
    ]
    if not (starts_with_a_date or is_mostly_dates or dated):
        return
    group_run, span = min(spans.items(), key=lambda item: midnights_of(item[1]).first_other)
    others = f"those of {dated[0].file.path}" if dated and dated[0].file is not group_run.file else "other times"
    message = (
        f"{group_run.file.path} has the time {_shown(midnights.first_other, span)}, which is no midnight, "
        f"though {others} are midnights and so count as dates"
    )
    switch = "`input.intraday: true`" if isinstance(source.settings, InputSettings) else "the join's `intraday: true`"
    hint = (
        "correct or remove the rows that have a time of day. If all are midnights in the market's zone, name it in "
        f"`input.timezone`; if the midnights are times of day too, set {switch}"
    )
    raise UserError(message, hint=hint)


def _refuse_wrong_units(source: Source, spans: Spans, whole: TimeSpan) -> None:
    """Refuse a file whose times are in 1970, and would be plausible if they counted something larger."""
    early = TimeSpan.total(span for span in spans.values() if span.first < 365 * DAY)
    is_history = early.last - early.first >= DAY
    for group_run, span in spans.items():
        time, time_type = span.own_midnights.first_other, span.types[0]
        if not (pa.types.is_timestamp(time_type) and 0 < time < 365 * DAY):
            continue
        unit = _NANOSECONDS[time_type.unit]
        # A count of rows starts near 0, and so does history that passes through 1970. Real times are round.
        starts_earlier = whole.own_midnights.first_other < _PLAUSIBLE["days"].start * unit
        step = ZONE_STEP if source.counts_in_utc else MINUTE
        # One day in 125 is round by chance, so epochs must also go on for more than a day.
        is_round = not (time % step or span.last % step) and (is_history or not source.counts_in_utc)
        counted = next((name for name, integers in _PLAUSIBLE.items() if time // unit in integers), None)
        if counted and not starts_earlier and not is_round:
            shown = _shown(time, span)
            message = f"{group_run.file.path} has the time {time // unit}, which in {time_type.unit} is {shown}"
            hint = f"it seems to count {counted}: give all files one unit, and name it in `time_unit`"
            if counted not in _NANOSECONDS:
                hint = f"it seems to be {counted}: store it as dates, and leave `time_unit` out"
            elif not source.settings.time_unit:
                hint = f"it seems to count {counted}: convert it in that unit, or keep the integers and set `time_unit`"
            raise UserError(message, hint=hint)
