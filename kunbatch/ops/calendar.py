"""Inputs that the calendar gives. Each is an array that broadcasts to [time, symbol], exact in float32."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.ir.nodes import Kind
from kunbatch.ops.declare import INTERNAL, operator


class CalendarRows(Protocol):
    """A run of calendar rows."""

    @property
    def times(self) -> NDArray[np.datetime64]:
        """As a wall clock shows them, from the first of these rows to the end of the whole calendar."""

    @property
    def days(self) -> NDArray[np.datetime64]:
        """The market's day of each."""

    @property
    def has_bar(self) -> NDArray[np.bool_]: ...


def _period(calendar: CalendarRows, unit: str) -> NDArray[Any]:
    periods = calendar.days[: len(calendar.has_bar), None].astype(f"datetime64[{unit}]")
    return np.where(calendar.has_bar, periods.astype(np.int64), np.nan)


@operator(Kind.CALENDAR)
def minute_of_day(calendar: CalendarRows) -> NDArray[Any]:
    """Whole minutes since midnight, in the market's zone: 570 at 09:30."""
    return calendar.times[: len(calendar.has_bar), None].astype("datetime64[m]").astype(np.int64) % (24 * 60)


@operator(Kind.CALENDAR, into=INTERNAL)
def day(calendar: CalendarRows) -> NDArray[Any]:
    """The number of a bar's day; missing in a gap."""
    return _period(calendar, "D")


@operator(Kind.CALENDAR, into=INTERNAL)
def month(calendar: CalendarRows) -> NDArray[Any]:
    """The number of a bar's month; missing in a gap."""
    return _period(calendar, "M")


@operator(Kind.CALENDAR, into=INTERNAL)
def rows_left(calendar: CalendarRows) -> NDArray[Any]:
    """How many rows of the calendar come later, as far as float32 counts."""
    return np.minimum(len(calendar.times) - 1 - np.arange(len(calendar.has_bar)), 1 << 24)[:, None]


@operator(Kind.CALENDAR, into=INTERNAL)
def symbol(calendar: CalendarRows) -> NDArray[Any]:
    """The symbol's place among all, in their order."""
    return np.arange(calendar.has_bar.shape[1])
