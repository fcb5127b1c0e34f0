"""Maps between the rows of the calendar, their stored times, and the market's local times and trading days."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.keys.convert import as_times, nanoseconds
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.zones import Times, to_local, zone_of


@dataclass(frozen=True)
class TimeAxis:
    """The calendar: the sorted, distinct times of the bars. A calendar row is an index into these times."""

    # The times as the files store them, in nanoseconds since 1970.
    calendar: Times
    time_type: pa.DataType
    # The market hours. If all times are midnights in their own zone, they are dates, and the market hours then have no
    # zone, so that no conversion can move a date to another day.
    hours: MarketHours
    is_intraday: bool

    @cached_property
    def times(self) -> pa.Array:
        """The time of each calendar row, as an Arrow array of `time_type`."""
        return as_times(self.calendar, self.time_type)

    @cached_property
    def local_times(self) -> NDArray[np.datetime64]:
        """The market's local time for each calendar row."""
        return self.hours.to_local(self.calendar, self.time_type).astype("datetime64[ns]")

    def from_local(self, local: Times) -> Times:
        """Convert the market's local times to stored times."""
        return self.hours.from_local(local, self.time_type)

    def _days(self, local: Times) -> NDArray[np.datetime64]:
        """Return the trading day of each local time."""
        days = self.hours.days(local) if self.is_intraday else local // DAY
        return days.astype("datetime64[D]")

    @cached_property
    def days(self) -> NDArray[np.datetime64]:
        """The trading day of each calendar row. The days never decrease."""
        # The end of summer time can move local time across midnight. Such a row must not return to the previous day,
        # whose output file is already closed.
        return np.maximum.accumulate(self._days(self.local_times.astype(np.int64)))

    @cached_property
    def ends_day(self) -> NDArray[np.bool_]:
        """For each calendar row, whether it is the last row of its trading day."""
        return np.append(self.days[1:] != self.days[:-1], True)

    def days_of(self, times: pa.Array) -> NDArray[np.datetime64]:
        """Return the trading days of times from an output file. Their type may differ if another config wrote them."""
        kind = times.type
        stored = nanoseconds(times)
        if pa.types.is_timestamp(kind) and bool(zone_of(kind)) == bool(zone_of(self.time_type)):
            return self._days(self.hours.to_local(stored, kind))
        return (to_local(stored, zone_of(kind)) // DAY).astype("datetime64[D]")

    def rows_through(self, time: pa.Array) -> int:
        """Return the number of calendar rows up to and including a time.

        `time` is an array of one element, from an output file. If it is a date, all the rows of that day are counted.
        """
        if pa.types.is_date(time.type):
            return int(self.days.searchsorted(self.days_of(time)[0], "right"))
        return int(self.calendar.searchsorted(nanoseconds(time)[0], "right"))

    def rows_between(self, start: date | None, end: date | None) -> range:
        """Return the calendar rows of the trading days from `start` to `end`, both included. None means no limit."""
        first = np.searchsorted(self.days, np.datetime64(start)) if start else 0
        stop = np.searchsorted(self.days, np.datetime64(end), "right") if end else len(self.calendar)
        return range(first, stop)

    def day_start(self, row: int) -> int:
        """Return the first row of this row's trading day. A row after the calendar's end is returned unchanged."""
        return int(self.days.searchsorted(self.days[row])) if row < len(self.days) else row

    def rows_of(self, times: Times) -> NDArray[np.int64]:
        """Return the calendar row of each time, or -1 for a time that is not in the calendar."""
        # A batch of a sorted file usually has consecutive times, which need only one search.
        first = int(self.calendar.searchsorted(times[0])) if len(times) else 0
        if np.array_equal(self.calendar[first : first + len(times)], times):
            return np.arange(first, first + len(times))
        rows = np.minimum(np.searchsorted(self.calendar, times), len(self.calendar) - 1)
        return np.where(self.calendar[rows] == times, rows, -1)
