"""Calendar inputs: series that are computed from the calendar, such as the minute of the day.

Each function returns an array that broadcasts to the [row, lane] grid of a band, with values that are exact in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.ops.declare import INTERNAL, calendar_input
from kunbatch.ops.inputs import date_part

# 1 January 1970 was a Thursday.
_DAYS_SINCE_MONDAY_IN_1970 = 3


class CalendarCells(Protocol):
    """The cells of a [row, lane] grid, each of which is one symbol on one calendar row."""

    @property
    def rows(self) -> NDArray[np.int64]:
        """The calendar row of each cell. The array broadcasts to the grid."""

    @property
    def symbols(self) -> NDArray[np.int64]:
        """Each lane's symbol, as a position in the sorted list of all symbols."""

    @property
    def has_bar(self) -> NDArray[np.bool_]:
        """Whether each cell has a bar."""

    @property
    def times(self) -> NDArray[np.datetime64]:
        """The local time of each row of the whole calendar."""

    @property
    def days(self) -> NDArray[np.datetime64]:
        """The trading day of each entry of `times`."""


def _by_row(
    calendar: CalendarCells, times: NDArray[np.datetime64], convert: Callable[[NDArray[np.datetime64]], NDArray[Any]]
) -> NDArray[Any]:
    """Return `convert` of each cell's entry in `times`. Converting is slow, so cells on one row share the work."""
    rows = calendar.rows
    first = rows.min()
    spanned = times[first : rows.max() + 1]
    return convert(spanned)[rows - first] if len(spanned) < rows.size else convert(times[rows])


def _on_bars(calendar: CalendarCells, values: NDArray[Any]) -> NDArray[Any]:
    """Return the values on the cells that have a bar, and NaN in gaps."""
    return np.where(calendar.has_bar, values, np.nan)


@calendar_input()
def minute_of_day(calendar: CalendarCells) -> NDArray[Any]:
    """The number of whole minutes since midnight in the market's time zone. For example, it is 570 at 09:30."""
    return _by_row(calendar, calendar.times, lambda times: times.astype("datetime64[m]").astype(np.int64) % (24 * 60))


def _count(calendar: CalendarCells, unit: str) -> NDArray[np.int64]:
    """Return the number of each cell's trading day, or of its month or year, since 1970. `unit` is a numpy unit."""
    return _by_row(calendar, calendar.days, lambda days: days.astype(f"datetime64[{unit}]").astype(np.int64))


@calendar_input()
def year(calendar: CalendarCells) -> NDArray[Any]:
    """The year of the trading day."""
    return _count(calendar, "Y") + 1970


@calendar_input()
def month_(calendar: CalendarCells) -> NDArray[Any]:
    """The month of the trading day, from 1 to 12."""
    return _count(calendar, "M") % 12 + 1


@calendar_input()
def day_of_week(calendar: CalendarCells) -> NDArray[Any]:
    """The weekday of the trading day, from 1 for Monday to 7 for Sunday."""
    return (_count(calendar, "D") + _DAYS_SINCE_MONDAY_IN_1970) % 7 + 1


@calendar_input(into=INTERNAL)
def day(calendar: CalendarCells) -> NDArray[Any]:
    """The number of days from 1 January 1970 to the bar's trading day. Missing in a gap."""
    return _on_bars(calendar, _count(calendar, "D"))


@calendar_input(into=INTERNAL)
def week(calendar: CalendarCells) -> NDArray[Any]:
    """The number of Mondays from 1 January 1970 to the bar's trading day. Missing in a gap."""
    return _on_bars(calendar, (_count(calendar, "D") + _DAYS_SINCE_MONDAY_IN_1970) // 7)


@calendar_input(into=INTERNAL)
def month(calendar: CalendarCells) -> NDArray[Any]:
    """The number of months from January 1970 to the month of the bar's trading day. Missing in a gap."""
    return _on_bars(calendar, _count(calendar, "M"))


def _time_part(calendar: CalendarCells, part: int) -> NDArray[Any]:
    parts = _by_row(
        calendar, calendar.times, lambda times: date_part(times.astype("datetime64[ns]").view(np.int64), part)
    )
    return _on_bars(calendar, parts)


@calendar_input(into=INTERNAL)
def time_days(calendar: CalendarCells) -> NDArray[Any]:
    """The whole days from 1 January 1970 to the bar's local time. Missing in a gap."""
    return _time_part(calendar, 0)


@calendar_input(into=INTERNAL)
def time_ticks(calendar: CalendarCells) -> NDArray[Any]:
    """The whole ticks from midnight to the bar's local time. Missing in a gap."""
    return _time_part(calendar, 1)


@calendar_input(into=INTERNAL)
def time_nanoseconds(calendar: CalendarCells) -> NDArray[Any]:
    """The nanoseconds from the last whole tick to the bar's local time. Missing in a gap."""
    return _time_part(calendar, 2)


# The bar's own time, in the parts that `date_part` defines.
TIME_PARTS = (time_days, time_ticks, time_nanoseconds)


@calendar_input(into=INTERNAL)
def rows_left(calendar: CalendarCells) -> NDArray[Any]:
    """The number of later rows in the calendar, capped at 2**24 so that it is exact in float32."""
    return np.minimum(len(calendar.times) - 1 - calendar.rows, 1 << 24)


@calendar_input(into=INTERNAL)
def symbol(calendar: CalendarCells) -> NDArray[Any]:
    """The symbol's position in the sorted list of all symbols."""
    return calendar.symbols
