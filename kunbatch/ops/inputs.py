"""Facts about input columns that both the formula front end and the reader use."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# For exact comparisons, a 64-bit integer is split into DIGITS digits in base DIGIT_BASE. Each digit has the integer's
# sign.
DIGITS = 3
DIGIT_BASE = 1 << 21

# A local time is split into DATE_PARTS parts that float32 holds exactly: its day since 1970, the ticks since that day's
# midnight, and the nanoseconds since that tick.
DATE_PARTS = 3
TICK_NANOSECONDS = 10_000_000
TICKS_PER_DAY = 8_640_000
# The years that nanoseconds since 1970 can count in full.
FIRST_YEAR = 1678
LAST_YEAR = 2261
DATE_HINT = 'compare or subtract dates, as in date >= "2024-01-31" or date - listed > 60; the difference is in days'


def within_years(time: np.datetime64) -> np.int64:
    """Return a time in nanoseconds. One outside the supported years becomes the nearest day outside them."""
    if time.astype("datetime64[Y]") < np.datetime64(str(FIRST_YEAR)):
        time = np.datetime64(f"{FIRST_YEAR - 1}-12-31")
    elif time.astype("datetime64[Y]") > np.datetime64(str(LAST_YEAR)):
        time = np.datetime64(f"{LAST_YEAR + 1}-01-01")
    return np.int64(time.astype("datetime64[ns]").astype(np.int64))


def date_part(nanoseconds: NDArray[np.int64] | np.int64, part: int) -> NDArray[np.int64]:
    """Return one of the DATE_PARTS parts of local times."""
    ticks, rest = np.divmod(nanoseconds, TICK_NANOSECONDS)
    return np.asarray((*np.divmod(ticks, TICKS_PER_DAY), rest)[part])


@dataclass(frozen=True)
class ColumnFacts:
    """The type and origin of an input column, according to the Parquet footers."""

    is_number: bool
    # Whether any file stores the column as text. If a formula computes with it, the text is parsed as numbers.
    is_text: bool = False
    # Whether any file stores the column as integers of 32 bits or more.
    is_integer: bool = False
    # Whether any file stores the column as float64.
    is_float64: bool = False
    # Whether any file stores the column with a date or timestamp type.
    is_date: bool = False
    # Whether the column's values could have a time of day, if they are read as dates.
    may_have_times: bool = True
    # Whether this is its table's time column, stored as text or as yyyymmdd.
    is_written_date: bool = False
    # Whether this is the time column of the bars, whose values the calendar already holds.
    is_bar_time: bool = False
    # Whether the column belongs to a join with `period`.
    has_periods: bool = False
    # The path of the kunbatch output in which this column is a label, if any. A label holds values from the future.
    label_of: str | None = None
