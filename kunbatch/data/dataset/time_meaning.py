"""Decides whether a table's times are dates or instants, and in which zone. Bars and joins follow the same rules.

If all of a table's times are midnights, they count as dates. If only a few rows have another time of day, the table is
refused. Reading the whole table as instants would change the meaning of its earlier rows.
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
from kunbatch.data.keys.convert import NEVER, as_times, common_time_type, iso_time
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.time_spans import Midnights, TimeSpan, time_types
from kunbatch.data.keys.zones import ZONE_STEP, Offsets, Times, Zone, have_same_offsets, offsets_used, to_local, zone_of
from kunbatch.data.storage.parquet_file import RowGroupRun
from kunbatch.errors import UserError

Spans = Mapping[RowGroupRun, TimeSpan]

# A table is mostly dates if its midnights outnumber its other times by at least this factor. For 12-hour bars the
# factor is about 1.
_MIDNIGHTS_PER_OTHER_TIME = 4
_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# For each way of storing a time as an integer, the integers that stand for the years 1980 to 2100.
_PLAUSIBLE_INTEGERS = {
    "days": range(3_652, 47_482),
    "yyyymmdd": range(1980_01_01, 2100_01_01),
    "s": range(315 * 10**6, 4_102 * 10**6),
    "ms": range(315 * 10**9, 4_102 * 10**9),
    "us": range(315 * 10**12, 4_102 * 10**12),
}
_END_OF_1970 = 365 * DAY


class TimeKind(Enum):
    """Whether a table's times are instants or dates, and in which zone the dates are midnights."""

    INSTANTS = auto()
    # All times are midnights in the table's only zone, or the table has no zone.
    DATES = auto()
    # All times are midnights in the market's zone.
    MARKET_DATES = auto()
    # Each time is a midnight in its own zone, and the zones differ.
    DATES_OF_SEVERAL_ZONES = auto()


@dataclass(frozen=True)
class TimeMeaning:
    """The interpretation of a table's times: dates or instants, with their type and their zones."""

    kind: TimeKind
    # The type that can hold all times as they are stored. Text with UTC offsets is converted to UTC.
    stored_type: pa.DataType
    # The zones of the files' time types. If several zones show the same local times, only the first is listed.
    zones: Sequence[str]
    # The greatest UTC offset among the times that are stored as text. None if there is no offset other than 0.
    greatest_offset: int | None
    # Whether all times are known to be in UTC.
    is_utc: bool
    # The greatest UTC offset among the table's zones and its times stored as text. It is never less than 0.
    furthest_east: int
    # False if the times are instants in several zones and the config names no market zone. Days are then counted in the
    # zone of the first file.
    has_one_zone: bool = True

    @property
    def are_dates(self) -> bool:
        return self.kind is not TimeKind.INSTANTS

    @property
    def written_type(self) -> pa.DataType:
        """The type of the time column in the output."""
        return pa.date32() if self.kind is TimeKind.DATES_OF_SEVERAL_ZONES else self.stored_type

    @property
    def all_zones(self) -> list[Zone]:
        """The table's named zones. If times are stored as text with offsets, the greatest offset is added as a zone."""
        return [*self.zones] if self.greatest_offset is None else [*self.zones, Offsets.fixed(self.greatest_offset)]

    def as_written(self, times: Times) -> Times:
        """Convert stored times to the times in the output. Converting them a second time changes nothing.

        The conversion has an effect only if the times are midnights in several zones. Those times are written as plain
        dates.
        """
        if self.kind is not TimeKind.DATES_OF_SEVERAL_ZONES:
            return times
        # No zone is a whole day behind the easternmost zone, so converting a midnight to the easternmost zone keeps its
        # date.
        return np.asarray((np.minimum(times, NEVER - DAY) + self.furthest_east) // DAY * DAY)


def decide_meaning(source: Source, spans: Spans) -> TimeMeaning:
    """Return what a table's times mean, or refuse the table if that is unclear. Every span must have rows."""
    types = time_types(spans)
    total = TimeSpan.total(spans.values())
    stored_type = common_time_type(types)
    _refuse_wrong_units(source, spans, total)

    time_bounds = np.array([total.first, total.last])
    zones: list[str] = []
    for time_type in types:
        zone = zone_of(time_type)
        if zone and not any(have_same_offsets(zone, other, time_bounds) for other in zones):
            zones.append(zone)
    has_offsets = total.offsets != (0, 0)
    offsets = [0, *total.offsets]
    for zone in zones:
        offsets.extend(offsets_used(zone, time_bounds))

    if source.hours.has_session_or_resample or source.settings.intraday:
        kind = TimeKind.INSTANTS
    elif total.own_midnights.is_all_midnight and len(zones) < 2 and not has_offsets:
        kind = TimeKind.DATES
    elif total.market_midnights.is_all_midnight and source.hours.settings.timezone.market:
        kind = TimeKind.MARKET_DATES
    elif total.own_midnights.is_all_midnight:
        if max(offsets) - min(offsets) >= DAY:
            message = f"{source} has midnights of zones that are a whole day apart, so one instant may mean two dates"
            raise UserError(message, hint="store the times as dates")
        kind = TimeKind.DATES_OF_SEVERAL_ZONES
    else:
        _refuse_times_among_dates(source, spans, total, attrgetter("market_midnights"))
        _refuse_times_among_dates(source, spans, total, attrgetter("own_midnights"))
        kind = TimeKind.INSTANTS

    if zones:
        is_utc = not has_offsets and all(have_same_offsets(zone, "UTC", time_bounds) for zone in zones)
    else:
        stored_zone = source.hours.settings.timezone.stored
        is_utc = stored_zone == "UTC" if stored_zone else source.counts_in_utc
    greatest_offset = total.offsets[1] if has_offsets else None
    return TimeMeaning(kind, stored_type, zones, greatest_offset, is_utc, furthest_east=max(offsets))


def refuse_unknown_zone(source: Source, axis: TimeAxis, meaning: TimeMeaning, feature: str) -> None:
    """Refuse bars whose days depend on a zone that the config does not name.

    `feature` names the setting or function that uses the days, for the message.
    """
    if not meaning.has_one_zone:
        detail = f": {', '.join(sorted(meaning.zones))}" if len(meaning.zones) > 1 else ", judging by their offsets"
        hint = f"{feature} needs one zone: name the market's zone in `input.timezone`"
        raise UserError(f"{source} has times in several zones{detail}", hint=hint)
    if (
        meaning.are_dates
        or not meaning.is_utc
        or source.hours.settings.timezone.market
        or source.hours.has_session_or_resample
    ):
        return
    has_one_time_a_day = np.diff(axis.calendar // DAY).all()
    if has_one_time_a_day:
        message = (
            f"{source} has one time a day, in UTC, such as {iso_time(axis.times, 0)}. "
            f"If that is a local midnight, its local date may differ from its UTC date, and {feature} needs the day"
        )
        hint = (
            "name the market's zone, as in `input.timezone: {stored: UTC, market: Asia/Tokyo}`. "
            "If the UTC date is right, name UTC as the market's zone"
        )
        raise UserError(message, hint=hint)


def _format_time(time: int, span: TimeSpan) -> str:
    """Format a time of a span for a message: in its own zone if that is known, and otherwise as it is stored."""
    least_offset, greatest_offset = span.offsets
    zone = zone_of(span.types[0])
    if least_offset == greatest_offset and (least_offset or zone not in (None, "UTC")):
        local_time = to_local(np.array([time]), Offsets.fixed(least_offset) if least_offset else zone)
        return f"{iso_time(as_times(local_time, pa.timestamp('ns')), 0)} in its own zone"
    return iso_time(as_times(np.array([time]), pa.timestamp("ns", "UTC" if zone else None)), 0)


def _refuse_times_among_dates(
    source: Source, spans: Spans, total: TimeSpan, midnights_of: Callable[[TimeSpan], Midnights]
) -> None:
    """Refuse a table that seems to hold dates, but also has times other than midnight.

    A table seems to hold dates if it starts with dates, mostly holds dates, or has a whole file of dates.
    `midnights_of` selects the zone in which midnights are counted: the market's zone or the table's own zone.
    """
    midnights = midnights_of(total)
    starts_with_a_date = midnights.first_non_midnight - total.first >= DAY
    is_mostly_dates = midnights.rows >= _MIDNIGHTS_PER_OTHER_TIME * (total.rows - midnights.rows)
    files_of_dates = [
        group_run.file
        for group_run, span in spans.items()
        if midnights_of(span).is_all_midnight and span.last - span.first > DAY
    ]
    if not (starts_with_a_date or is_mostly_dates or files_of_dates):
        return
    group_run, span = min(spans.items(), key=lambda item: midnights_of(item[1]).first_non_midnight)
    if files_of_dates and files_of_dates[0] is not group_run.file:
        other_times = f"the times of {files_of_dates[0].path}"
    else:
        other_times = "other times"
    message = (
        f"{group_run.file.path} has the time {_format_time(midnights.first_non_midnight, span)}, "
        "which is not a midnight, "
        f"though {other_times} are midnights and so count as dates"
    )
    setting = "`input.intraday: true`" if isinstance(source.settings, InputSettings) else "the join's `intraday: true`"
    hint = (
        "correct or remove the rows that have a time of day. If all times are midnights in the market's zone, name "
        f"that zone in `input.timezone`. If the midnights are times of day too, set {setting}"
    )
    raise UserError(message, hint=hint)


def _refuse_wrong_units(source: Source, spans: Spans, total: TimeSpan) -> None:
    """Refuse a file whose times fall in 1970, but would be plausible if read in a larger unit or as yyyymmdd."""
    early = TimeSpan.total(span for span in spans.values() if span.first < _END_OF_1970)
    early_times_span_a_day = early.last - early.first >= DAY
    for group_run, span in spans.items():
        time = span.own_midnights.first_non_midnight
        time_type = span.types[0]
        if not (pa.types.is_timestamp(time_type) and 0 < time < _END_OF_1970):
            continue
        unit = _NANOSECONDS_PER_UNIT[time_type.unit]
        integer = time // unit
        likely_unit = next((name for name, integers in _PLAUSIBLE_INTEGERS.items() if integer in integers), None)
        # Times that start near 0 are accepted. They may be row numbers that serve as times, or real history that passes
        # through 1970.
        starts_near_zero = total.own_midnights.first_non_midnight < _PLAUSIBLE_INTEGERS["days"].start * unit
        # Real times are round, which here means a multiple of `step`. But if the unit is wrong, one day in 125 is round
        # by chance. So epoch times count as real only if they also span at least a day.
        step = ZONE_STEP if source.counts_in_utc else MINUTE
        is_round = time % step == 0 and span.last % step == 0
        looks_real = is_round and (early_times_span_a_day or not source.counts_in_utc)
        if not likely_unit or starts_near_zero or looks_real:
            continue

        if likely_unit not in _NANOSECONDS_PER_UNIT:
            hint = f"it seems to be {likely_unit}: store it as dates, and leave `time_unit` out"
        elif source.settings.time_unit:
            hint = f"it seems to count {likely_unit}: write all files in one unit, and name it in `time_unit`"
        else:
            hint = f"it seems to count {likely_unit}: convert it in that unit, or keep the integers and set `time_unit`"
        shown = _format_time(time, span)
        message = f"{group_run.file.path} has the time {integer}, which in {time_type.unit} is {shown}"
        raise UserError(message, hint=hint)
