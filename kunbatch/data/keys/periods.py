"""Numbers reporting periods, so that consecutive periods have consecutive numbers."""

from __future__ import annotations

import re
from calendar import monthrange
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.errors import UserError

PERIODS_PER_YEAR = {"year": 1, "quarter": 4, "month": 12}
# A period as a month, a day or a quarter, or else as a count. Each may follow letters such as FY.
_MONTH_OR_DAY = re.compile(r"[A-Z ]*([12][0-9]{3})[-/. ]?M?(0[1-9]|1[0-2])(?:[-/.]?([0-3][0-9])(?:[ T].*)?)?")
_QUARTER = re.compile(r"[A-Z ]*([0-9]{4})[-/._ ]?Q([1-4])")
_COUNT = re.compile(r"[A-Z ]*(-?[0-9]{1,15})")


class Periods(NamedTuple):
    """The period of each row of a table."""

    numbers: NDArray[np.int64]
    # The month whose end is nearest to the stored period. For a period that is only a count, it is that count.
    months: NDArray[np.int64]
    is_counted: NDArray[np.bool_]
    # Whether the period is the first of its calendar year.
    starts_year: NDArray[np.bool_]


def read_periods(values: pa.Array, frequency: str, table: str) -> Periods:
    """Number the periods that a column holds. None of them may be null. `table` names the table in errors."""
    per_year = PERIODS_PER_YEAR[frequency]
    encoded = pc.dictionary_encode(values)
    distinct = encoded.dictionary
    if pa.types.is_timestamp(distinct.type):
        distinct = distinct.cast(pa.date32(), safe=False)
    found = []
    for value in distinct.to_pylist():
        match _parse(value):
            case date() as day:
                found.append((_nearest_period(day, per_year), _nearest_period(day, 12), False))
            case int(count):
                found.append((count, count, True))
            case _:
                hint = "a period is a date, a whole number, or text such as 2024Q1, 2024-03 or FY2024"
                raise UserError(f"{table} has the period {value!r}, from which no periods can be counted", hint=hint)
    numbers, months, is_counted = np.array(found, np.int64).reshape(-1, 3)[encoded.indices.to_numpy()].T
    return Periods(numbers, months, is_counted.astype(bool), numbers % per_year == 0)


def _parse(value: object) -> date | int | None:
    """Return a stored period as its date or its count, or None if it is neither."""
    if isinstance(value, date):
        return value
    if isinstance(value, float | Decimal) and value % 1 == 0:
        value = int(value)
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip().upper()
    with suppress(ValueError):
        if match := _MONTH_OR_DAY.fullmatch(text):
            year, month = int(match[1]), int(match[2])
            return date(year, month, int(match[3])) if match[3] else _month_end(12 * year + month - 1)
        if match := _QUARTER.fullmatch(text):
            return _month_end(12 * int(match[1]) + 3 * int(match[2]) - 1)
        if match := _COUNT.fullmatch(text):
            return int(match[1])
    return None


def _month_end(month: int) -> date:
    """Return the last day of a month, which is counted from January of the year 0."""
    year, earlier_months = divmod(month, 12)
    return date(year, earlier_months + 1, monthrange(year, earlier_months + 1)[1])


def _nearest_period(day: date, per_year: int) -> int:
    """Return the number of the calendar period whose end is nearest to a day. In a tie, it is the day's own period."""
    months = 12 // per_year
    own = (12 * day.year + day.month - 1) // months
    start = date(day.year, own % per_year * months + 1, 1)
    days_since_last_end = (day - start).days + 1
    days_to_own_end = (_month_end((own + 1) * months - 1) - day).days
    return own - 1 if days_since_last_end < days_to_own_end else own
