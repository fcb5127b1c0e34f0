"""Continues the input's calendar with pushed times, and refuses those that a run would read in another way."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.dataset.key_index import bar_times
from kunbatch.data.dataset.memory_table import FRAME_NAME
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import Keys, as_times, iso_time, read_keys
from kunbatch.data.keys.market_hours import OUTSIDE, MarketHours
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.trading_days import with_empty_days
from kunbatch.data.keys.zones import Offsets, Times, zone_of
from kunbatch.errors import UserError


@dataclass(frozen=True)
class NewRows:
    """The calendar rows that a pushed time adds: any of `input.calendar` that have no bars, and then its own."""

    # A few earlier rows, followed by the new ones.
    axis: TimeAxis
    count: int


class LiveCalendar:
    """The end of a calendar. It keeps only the rows that decide the trading days of later ones."""

    def __init__(self, bars: Source, axis: TimeAxis, valid_days: NDArray[np.datetime64] | None) -> None:
        self._bars = bars
        self._valid_days = valid_days
        # With `input.calendar`: the times of the last day, which a day without bars repeats.
        self._day_times: list[int] = []
        time_type = axis.time_type
        if axis.is_intraday:
            # A pushed time may have a finer unit than the input's.
            time_type = pa.timestamp("ns", zone_of(time_type))
        whole = TimeAxis(axis.calendar, time_type, axis.hours, axis.is_intraday)
        self.advance(NewRows(whole, len(whole.calendar)))

    def advance(self, rows: NewRows) -> None:
        """Move the calendar's end to the last of these rows."""
        axis = rows.axis
        day_start = axis.day_start(len(axis.calendar) - 1)
        first_new = len(axis.calendar) - rows.count
        if day_start >= first_new:
            self._day_times = []
        if self._valid_days is not None:
            self._day_times += axis.calendar[max(day_start, first_new) :].tolist()
        self._end = TimeAxis(axis.calendar.take([day_start, -1]), axis.time_type, axis.hours, axis.is_intraday)

    @property
    def _last_time(self) -> str:
        """The calendar's last time, as ISO text."""
        return self._show(self._end.calendar[-1])

    def rows_to(self, column: pa.Array) -> NewRows | None:
        """Return the rows that the bars with these times add, or None if they are outside the session."""
        # The times are nearly always equal, and comparing them is much faster than finding the distinct ones.
        distinct = column[:1] if column[1:].equals(column[:-1]) else column
        keys = read_keys(distinct, None, self._bars.settings.time_unit, FRAME_NAME)
        end = self._end
        times = self._instants(keys) if end.is_intraday else self._dates(keys)
        is_in_session = self._is_in_session(keys)
        time = int(times[0])
        if len(times) > 1 and (times != time).any():
            message = f"{FRAME_NAME} has several times, from {self._show(times.min())} to {self._show(times.max())}"
            raise UserError(message, hint="push one time's bars at a time")
        if time <= end.calendar[-1]:
            message = f"{FRAME_NAME} has the time {self._show(time)}, which is not later than {self._last_time}"
            hint = "that is the last time of the input or of a final push. Push unfinished bars with final=False"
            raise UserError(message, hint=hint)
        if not is_in_session:
            return None

        axis = TimeAxis(np.append(end.calendar, time), end.time_type, self._hours_at(keys), end.is_intraday)
        if self._valid_days is None:
            return NewRows(axis, 1)
        return self._with_empty_days(axis, self._valid_days)

    def _instants(self, keys: Keys) -> Times:
        """Return the pushed times for an input that has times of day."""
        if not (pa.types.is_timestamp(keys.time_type) or self._bars.settings.intraday):
            message = f"{FRAME_NAME} has dates, and the input has times of day, such as {self._last_time}"
            raise UserError(message, hint="give each bar the timestamp that it will have in the output")
        if bool(zone_of(keys.time_type)) != bool(zone_of(self._end.time_type)):
            having, lacking = (FRAME_NAME, "the input") if zone_of(keys.time_type) else ("the input", FRAME_NAME)
            message = f"the times of {having} have a zone, and those of {lacking} have none"
            raise UserError(message, hint="push the times as the input's files store them")
        return keys.times

    def _dates(self, keys: Keys) -> Times:
        """Return the pushed times as a daily input stores them. Each must be a midnight in its or the input's zone."""
        end = self._end
        readings = [keys.local_times]
        if pa.types.is_timestamp(keys.time_type) and bool(zone_of(keys.time_type)) == bool(zone_of(end.time_type)):
            readings.insert(0, end.hours.to_local(keys.times, end.time_type))
        for local in readings:
            if not (local % DAY).any():
                return end.from_local(local)
        example = iso_time(as_times(keys.times, keys.time_type), int((keys.local_times % DAY).argmax()))
        message = f"{FRAME_NAME} has the time {example}, which is not a midnight, though the input has dates"
        raise UserError(message, hint="give each bar the date of its day, even if it is not finished")

    def _is_in_session(self, keys: Keys) -> bool:
        """Return whether the pushed times are inside the session, and refuse one that `resample` would move."""
        if not self._bars.hours.has_session_or_resample:
            return True
        times = bar_times(self._bars, keys, FRAME_NAME)
        for time, bar_time in zip(keys.times, times, strict=True):
            if bar_time not in (time, OUTSIDE):
                message = (
                    f"{FRAME_NAME} has the time {self._show(time)}, "
                    f"which is only a part of the resampled bar at {self._show(bar_time)}"
                )
                hint = "with `input.resample`, push whole bars of that length, at the times that the output has"
                raise UserError(message, hint=hint)
        return OUTSIDE not in times

    def _hours_at(self, keys: Keys) -> MarketHours:
        """Return the market hours. If the input's UTC offsets take the place of a zone, they gain the pushed one."""
        hours = self._end.hours
        known = hours.own_offsets
        if known is None or (offset := keys.local_times[0] - keys.times[0]) == known.offsets[-1]:
            return hours
        step = Offsets.observed(
            np.array([self._end.calendar[-1], keys.times[0]]), np.array([known.offsets[-1], offset])
        )
        offsets = Offsets(np.append(known.changes, step.changes), np.append(known.offsets, offset))
        return replace(hours, own_offsets=offsets)

    def _with_empty_days(self, axis: TimeAxis, valid_days: NDArray[np.datetime64]) -> NewRows:
        """Return an axis's last row, preceded by the rows of the valid days that lie between it and the row before."""
        day = axis.days_of(as_times(axis.calendar[-1:], self._end.time_type))[0]
        if day not in valid_days:
            message = (
                f"{FRAME_NAME} has the time {self._show(axis.calendar[-1])}, which is on no day of `input.calendar`"
            )
            raise UserError(message, hint=f"the calendar was read at opening, and goes up to {valid_days[-1]}")
        if axis.days[-1] == axis.days[-2]:
            return NewRows(axis, 1)
        calendar = with_empty_days(replace(axis, calendar=np.append(self._day_times, axis.calendar[-1])), valid_days)
        return NewRows(replace(axis, calendar=calendar), len(calendar) - len(self._day_times))

    def _show(self, time: int | np.int64) -> str:
        return iso_time(as_times(np.array([time]), self._end.time_type), 0)
