"""Calendar inputs: series that are computed from the calendar, such as the minute of the day.

Each function returns an array that broadcasts to the [row, lane] grid of a band, with values that are exact in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.ops.declare import INTERNAL, calendar_input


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


def _period(calendar: CalendarCells, unit: str) -> NDArray[Any]:
    """Return the number of each bar's day or month since 1970, and NaN in gaps. `unit` is a numpy datetime unit."""
    periods = _by_row(calendar, calendar.days, lambda days: days.astype(f"datetime64[{unit}]").astype(np.int64))
    return np.where(calendar.has_bar, periods, np.nan)


@calendar_input()
def minute_of_day(calendar: CalendarCells) -> NDArray[Any]:
    """The number of whole minutes since midnight in the market's time zone. For example, it is 570 at 09:30."""
    return _by_row(calendar, calendar.times, lambda times: times.astype("datetime64[m]").astype(np.int64) % (24 * 60))


@calendar_input(into=INTERNAL)
def day(calendar: CalendarCells) -> NDArray[Any]:
    """The number of days from 1 January 1970 to the bar's trading day. Missing in a gap."""
    return _period(calendar, "D")


@calendar_input(into=INTERNAL)
def month(calendar: CalendarCells) -> NDArray[Any]:
    """The number of months from January 1970 to the month of the bar's trading day. Missing in a gap."""
    return _period(calendar, "M")


@calendar_input(into=INTERNAL)
def rows_left(calendar: CalendarCells) -> NDArray[Any]:
    """The number of later rows in the calendar, capped at 2**24 so that it is exact in float32."""
    return np.minimum(len(calendar.times) - 1 - calendar.rows, 1 << 24)


@calendar_input(into=INTERNAL)
def symbol(calendar: CalendarCells) -> NDArray[Any]:
    """The symbol's position in the sorted list of all symbols."""
    return calendar.symbols
