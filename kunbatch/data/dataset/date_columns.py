"""Reads a column of dates or times as the market's local times, in parts that are exact in float32."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.keys.convert import read_keys
from kunbatch.data.keys.zones import Times, to_instants, to_local, zone_of
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import is_text
from kunbatch.errors import UserError
from kunbatch.ops.inputs import FIRST_YEAR, LAST_YEAR, date_part, within_years

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Matches ISO text, and yyyymmdd as text, as an integer or as a decimal.
_YEAR_FIRST = r"^(?P<year>[0-9]{4})(?:-[0-9]{2}-[0-9]{2}.*|[0-9]{4}(?:\.0*)?)$"


@dataclass(frozen=True)
class DateReading:
    """How to read one part of a column of dates or times. `date_part` in ops/inputs.py defines the parts."""

    part: int
    # The unit of epoch integers. Without it, integers are yyyymmdd.
    unit: str | None
    # The zone of timestamps that are stored without one, and the zone to convert to.
    stored_zone: str | None
    market_zone: str | None
    # Whether a midnight is converted like any other time. If not, it counts as a date, and keeps its day.
    converts_midnights: bool

    def read(self, values: pa.Array, name: str, file: Location) -> NDArray[np.float64]:
        """Return the part of each value, or NaN where it is missing. Errors name the column and the file."""
        if is_text(values.type):
            values = pc.utf8_trim_whitespace(values.cast(pa.string()))
            values = pc.if_else(pc.equal(values, ""), None, values)
        years = self._years(values)
        is_present = ~values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        # Vendors write dates such as 9999-12-31 for "never", and nanoseconds cannot count that far.
        is_too_early = years < FIRST_YEAR
        is_parsed = is_present & ~is_too_early & ~(years > LAST_YEAR)
        times = np.where(is_too_early, within_years(np.datetime64("0001")), within_years(np.datetime64("9999")))
        if is_parsed.any():
            try:
                times[is_parsed] = self._local_times(values.filter(is_parsed), file)
            except UserError as error:
                raise UserError(f"column {name!r} is read as dates, but {error.message}", hint=error.hint) from None
        return np.where(is_present, date_part(times, self.part), np.nan)

    def _years(self, values: pa.Array) -> NDArray[np.floating]:
        """Return the year of each value, or NaN if it is not written as a date."""
        kind = values.type
        unit = kind.unit if pa.types.is_timestamp(kind) else self.unit
        if pa.types.is_date(kind):
            values = values.cast(pa.timestamp("s"))
            unit = "s"
        elif is_text(kind) or pa.types.is_null(kind) or not unit:
            text = values.cast(pa.int64(), safe=False) if pa.types.is_floating(kind) else values
            year = pc.struct_field(pc.extract_regex(text.cast(pa.string()), _YEAR_FIRST), "year")
            return np.asarray(year.cast(pa.float64()).to_numpy(zero_copy_only=False))
        counts = values.cast(pa.int64(), safe=False).fill_null(0).to_numpy()
        seconds = (counts // _UNITS_PER_SECOND[unit]).astype("datetime64[s]")
        return np.asarray(seconds.astype("datetime64[Y]").astype(np.float64) + 1970)

    def _local_times(self, values: pa.Array, file: Location) -> Times:
        keys = read_keys(values, None, self.unit, file)
        local = keys.local_times
        has_zone = bool(zone_of(keys.time_type))
        if self.market_zone and (has_zone or self.stored_zone) and pa.types.is_timestamp(keys.time_type):
            instants = keys.times if has_zone else to_instants(keys.times, self.stored_zone)
            is_converted = (local % DAY != 0) | self.converts_midnights
            local = np.where(is_converted, to_local(instants, self.market_zone), local)
        return np.asarray(local.take(keys.time_codes))
