"""Calendar inputs: series that are computed from the calendar, such as the minute of the day.

Each function returns an array that broadcasts to [time, symbol], with values that are exact in float32.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.ops.declare import INTERNAL, calendar_input


class CalendarRows(Protocol):
    """Consecutive rows of the calendar, such as those of a chunk."""

    @property
    def all_rows(self) -> int:
        """The number of rows."""

    @property
    def symbols(self) -> int:
        """The number of symbols."""

    @property
    def times(self) -> NDArray[np.datetime64]:
        """The local time of each row, from the first of these rows to the end of the whole calendar."""

    @property
    def days(self) -> NDArray[np.datetime64]:
        """The trading day of each entry of `times`."""

    @property
    def has_bar(self) -> NDArray[np.bool_]:
        """Whether each cell of the [time, symbol] grid has a bar."""


def _period(calendar: CalendarRows, unit: str) -> NDArray[Any]:
    """Return the number of each bar's day or month since 1970, and NaN in gaps. `unit` is a numpy datetime unit."""
    periods = calendar.days[: calendar.all_rows, None].astype(f"datetime64[{unit}]")
    return np.where(calendar.has_bar, periods.astype(np.int64), np.nan)


@calendar_input()
def minute_of_day(calendar: CalendarRows) -> NDArray[Any]:
    """The number of whole minutes since midnight in the market's time zone. For example, it is 570 at 09:30."""
    times = calendar.times[: calendar.all_rows, None]
    return times.astype("datetime64[m]").astype(np.int64) % (24 * 60)


@calendar_input(into=INTERNAL)
def day(calendar: CalendarRows) -> NDArray[Any]:
    """The number of days from 1 January 1970 to the bar's trading day. Missing in a gap."""
    return _period(calendar, "D")


@calendar_input(into=INTERNAL)
def month(calendar: CalendarRows) -> NDArray[Any]:
    """The number of months from January 1970 to the month of the bar's trading day. Missing in a gap."""
    return _period(calendar, "M")


@calendar_input(into=INTERNAL)
def rows_left(calendar: CalendarRows) -> NDArray[Any]:
    """The number of later rows in the calendar, capped at 2**24 so that it is exact in float32."""
    later_rows = len(calendar.times) - 1 - np.arange(calendar.all_rows)
    return np.minimum(later_rows, 1 << 24)[:, None]


@calendar_input(into=INTERNAL)
def symbol(calendar: CalendarRows) -> NDArray[Any]:
    """The symbol's position in the sorted list of all symbols."""
    return np.arange(calendar.symbols)
