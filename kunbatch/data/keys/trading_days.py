"""Reads `input.calendar`, which lists the valid trading days and their early closes, and fills days without bars."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.config.settings import InputSettings
from kunbatch.data.keys.convert import nanoseconds, read_keys
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.zones import Times, to_local, zone_of
from kunbatch.data.storage.column_names import TIME_NAMES
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import as_declared, opened
from kunbatch.data.storage.schema_notes import NotesReader
from kunbatch.errors import UserError, listing

_CLOSE_NAMES = ("close", "market_close")


@dataclass(frozen=True)
class TradingDays:
    """The contents of `input.calendar`. Bars are allowed only on these days, and are expected on each of them."""

    # The valid days, sorted.
    days: NDArray[np.datetime64]
    # The closing time of each day that closes before the session's end. Keys are days since 1970, and values are
    # nanoseconds since midnight.
    early_closes: dict[int, int]

    def hours(self, settings: InputSettings) -> MarketHours:
        """Return the market hours of these settings, with this calendar's days and early closes."""
        return MarketHours(settings, self.early_closes, self.days.astype(np.int64))


def read_calendar(path: Location, time: str, settings: InputSettings) -> TradingDays:
    """Read the file of `input.calendar`. `time` is the name of the input's time column."""
    with opened(path) as file:
        schema = file.schema_arrow
        if not file.metadata.num_rows:
            raise _bad_calendar(path, "no rows")
        day_name = _day_column(schema.names, time, path)
        close_name = _close_column(schema) if settings.session else None
        table = file.read([day_name, close_name] if close_name else [day_name])

    column = table.column(day_name).combine_chunks()
    if day_name in NotesReader(schema).of_schema.day_periods:
        column = as_declared(column, pa.date32())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    # Row numbers take the place of symbols, so that the error for a null day shows its row.
    row_numbers = pa.array(np.arange(1, len(column) + 1))
    keys = read_keys(column, row_numbers, None, path)

    local = keys.local_times
    market_zone = settings.timezone.market
    # Convert to the market's zone, with two exceptions. Midnights stand for dates, and times without a zone are already
    # local.
    if market_zone and zone_of(keys.time_type) and (local % DAY).any():
        local = to_local(keys.times, market_zone)
    days = (local // DAY).astype("datetime64[D]")
    early_closes = {}
    if close_name:
        early_closes = _early_closes(days[keys.time_codes], table.column(close_name).combine_chunks(), settings)
    return TradingDays(np.unique(days), early_closes)


def _bad_calendar(path: Location, problem: str) -> UserError:
    return UserError(f"the calendar {path} has {problem}", hint="give it a row for each valid day, in a column `date`")


def _day_column(names: list[str], time: str, path: Location) -> str:
    """Return the name of the calendar's column of days.

    The first choice is the column with the same name as the input's time column. The second choice is a column with a
    usual name for a time. The last choice is the file's only column.
    """
    like_the_input = [name for name in names if name.casefold() == time.casefold()]
    usual = [name for name in names if name.casefold() in TIME_NAMES]
    candidates = like_the_input or usual or names
    if len(candidates) != 1:
        raise _bad_calendar(path, f"no one column of days among {listing(names)}")
    return candidates[0]


def _close_column(schema: pa.Schema) -> str | None:
    """Return the name of the calendar's column of closing times, or None if it has none."""
    for field in schema:
        holds_times = pa.types.is_timestamp(field.type) or pa.types.is_time(field.type)
        if holds_times and field.name.casefold() in _CLOSE_NAMES:
            return str(field.name)
    return None


def _early_closes(days: NDArray[np.datetime64], closes: pa.Array, settings: InputSettings) -> dict[int, int]:
    """Return the closing time of each day that closes before the session's end.

    `days` and `closes` each have one entry for each row of the calendar file.
    """
    has_close = closes.is_valid().to_numpy(zero_copy_only=False)
    day_numbers = days.astype(np.int64)[has_close]
    closes = closes.drop_null()
    if pa.types.is_time(closes.type):
        times_of_day = closes.cast(pa.time64("ns")).view(pa.int64()).to_numpy()
    else:
        # A timestamp without a zone is already in the market's local time.
        own_zone = zone_of(closes.type)
        zone = (settings.timezone.market or own_zone) if own_zone else None
        times_of_day = to_local(nanoseconds(closes), zone) - day_numbers * DAY
    _, session_end = settings.session[-1]
    is_early = times_of_day < session_end
    return dict(zip(day_numbers[is_early].tolist(), times_of_day[is_early].tolist(), strict=True))


def with_empty_days(axis: TimeAxis, valid: NDArray[np.datetime64]) -> Times:
    """Return the times of the axis, with times added for each valid day that has no bars.

    Only days between the first and the last day of the axis are filled. Such a day gets the same times of day as the
    latest earlier day that has bars.
    """
    local = axis.local_times.astype(np.int64)
    days = axis.days
    valid_between = valid[(valid > days[0]) & (valid < days[-1])]
    added = [np.empty(0, np.int64)]
    for empty_day in np.setdiff1d(valid_between, days):
        stop = np.searchsorted(days, empty_day)
        start = np.searchsorted(days, days[stop - 1])
        template = local[start:stop]
        template_days = axis.hours.session_days(template) if axis.is_intraday else template // DAY
        added.append(template + (empty_day.astype(np.int64) - template_days) * DAY)
    return np.union1d(axis.calendar, axis.from_local(np.concatenate(added)))
