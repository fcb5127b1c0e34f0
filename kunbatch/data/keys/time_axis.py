"""The calendar's rows, and the market's day and time of day for each."""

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
from kunbatch.data.keys.zones import Times, to_wall, zone_of


@dataclass(frozen=True)
class TimeAxis:
    # Sorted, as the files store them.
    calendar: Times
    time_type: pa.DataType
    # For midnights in their own zone it is a plain one, as no zone moves a date.
    hours: MarketHours
    is_intraday: bool

    @cached_property
    def times(self) -> pa.Array:
        return as_times(self.calendar, self.time_type)

    @cached_property
    def wall_times(self) -> NDArray[np.datetime64]:
        return self.hours.wall(self.calendar, self.time_type).astype("datetime64[ns]")

    def from_wall(self, wall: Times) -> Times:
        return self.hours.from_wall(wall, self.time_type)

    def _days(self, wall: Times) -> NDArray[np.datetime64]:
        return (self.hours.days(wall) if self.is_intraday else wall // DAY).astype("datetime64[D]")

    @cached_property
    def days(self) -> NDArray[np.datetime64]:
        # A clock that is put back across midnight must not reopen yesterday's file.
        return np.maximum.accumulate(self._days(self.wall_times.astype(np.int64)))

    @cached_property
    def ends_day(self) -> NDArray[np.bool_]:
        return np.append(self.days[1:] != self.days[:-1], True)

    def days_of(self, times: pa.Array) -> NDArray[np.datetime64]:
        """Of times in an output file, which another config may have given another type."""
        kind, stored = times.type, nanoseconds(times)
        if pa.types.is_timestamp(kind) and bool(zone_of(kind)) == bool(zone_of(self.time_type)):
            return self._days(self.hours.wall(stored, kind))
        return (to_wall(stored, zone_of(kind)) // DAY).astype("datetime64[D]")

    def rows_through(self, time: pa.Array) -> int:
        """How many there are up to an output file's one time. A date counts whole."""
        if pa.types.is_date(time.type):
            return int(self.days.searchsorted(self.days_of(time)[0], "right"))
        return int(self.calendar.searchsorted(nanoseconds(time)[0], "right"))

    def rows_between(self, start: date | None, end: date | None) -> range:
        first = np.searchsorted(self.days, np.datetime64(start)) if start else 0
        return range(first, np.searchsorted(self.days, np.datetime64(end), "right") if end else len(self.calendar))

    def day_start(self, row: int) -> int:
        """The first row of this row's day. The row after the calendar starts one too."""
        return int(self.days.searchsorted(self.days[row])) if row < len(self.days) else row

    def rows_of(self, times: Times) -> NDArray[np.int64]:
        """Calendar rows, or -1."""
        rows = np.minimum(np.searchsorted(self.calendar, times), len(self.calendar) - 1)
        return np.where(self.calendar[rows] == times, rows, -1)
