"""`input.calendar`: the days on which there may be bars, and should be; and when each of them closes."""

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
from kunbatch.data.keys.zones import Times, to_wall, zone_of
from kunbatch.data.storage.column_names import TIME_NAMES
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import as_declared, opened
from kunbatch.data.storage.schema_notes import notes_of
from kunbatch.errors import UserError, listing

_CLOSE_NAMES = ("close", "market_close")


@dataclass(frozen=True)
class TradingDays:
    # Sorted.
    days: NDArray[np.datetime64]
    # By day since 1970: the time of day at which it closes, where that is before the session's end.
    early_closes: dict[int, int]

    def hours(self, settings: InputSettings) -> MarketHours:
        return MarketHours(settings, self.early_closes, self.days.astype(np.int64))


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_time(kind))


def read_calendar(path: Location, time: str, settings: InputSettings) -> TradingDays:
    """The days stand in the file's one column, or in the one named like the input's time or like any."""
    with opened(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        names = schema.names
        own, usual = ([name for name in names if name.casefold() in each] for each in ([time.casefold()], TIME_NAMES))
        if len(found := own or usual or names) != 1 or not rows:
            what = f"no one column of days among {listing(names)}" if rows else "no rows"
            hint = "give it a row for each valid day, in a column `date`"
            raise UserError(f"the calendar {path} has {what}", hint=hint)
        closes = [e.name for e in schema if settings.session and e.name.casefold() in _CLOSE_NAMES and _is_time(e.type)]
        table = file.read([*found, *closes[:1]])
    column = table.column(found[0]).combine_chunks()
    column = as_declared(column, pa.date32()) if found[0] in notes_of(schema, None).day_periods else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    keys = read_keys(column, pa.array(np.arange(1, len(column) + 1)), None, path)
    wall, market = keys.wall_times, settings.timezone.market
    # Midnights are dates, and a calendar without a zone is in the market's own time.
    if market and zone_of(keys.time_type) and (wall % DAY).any():
        wall = to_wall(keys.times, market)
    days = (wall // DAY).astype("datetime64[D]")
    early = _early_closes(days[keys.time_codes], table.column(closes[0]).combine_chunks(), settings) if closes else {}
    return TradingDays(np.unique(days), early)


def _early_closes(days: NDArray[np.datetime64], closes: pa.Array, settings: InputSettings) -> dict[int, int]:
    numbers, closes = days.astype(np.int64)[closes.is_valid().to_numpy(zero_copy_only=False)], closes.drop_null()
    if pa.types.is_time(closes.type):
        times = closes.cast(pa.time64("ns")).view(pa.int64()).to_numpy()
    else:
        zone = zone_of(closes.type)
        times = to_wall(nanoseconds(closes), zone and (settings.timezone.market or zone)) - numbers * DAY
    early = times < settings.session[-1][1]
    return dict(zip(numbers[early].tolist(), times[early].tolist(), strict=True))


def with_empty_days(timeline: TimeAxis, valid: NDArray[np.datetime64]) -> Times:
    """The times, and for each valid day between them that has none, the times of day of the last one that has."""
    wall, days = timeline.wall_times.astype(np.int64), timeline.days
    added = [wall[:0]]
    for day in np.setdiff1d(valid[(valid > days[0]) & (valid < days[-1])], days):
        stop = np.searchsorted(days, day)
        model = wall[np.searchsorted(days, days[stop - 1]) : stop]
        own_days = timeline.hours.session_days(model) if timeline.is_intraday else model // DAY
        added.append(model + (day.astype(np.int64) - own_days) * DAY)
    return np.union1d(timeline.calendar, timeline.from_wall(np.concatenate(added)))
