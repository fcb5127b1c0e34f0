"""`input.calendar`: the days on which there may be bars, and should be."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.data.files import reading
from kunbatch.data.keys import as_times, local_days, local_nanoseconds, nanoseconds, read_keys
from kunbatch.data.source import TIME_NAMES
from kunbatch.errors import UserError, listing


def read_days(path: Path, time: str) -> NDArray[np.datetime64]:
    """Sorted. They stand in the file's one column, or in the one named like the input's time or like any."""
    with reading(path), pq.ParquetFile(path) as file:
        names, rows = file.schema_arrow.names, file.metadata.num_rows
        own, usual = ([name for name in names if name.casefold() in each] for each in ([time.casefold()], TIME_NAMES))
        if len(found := own or usual or names) != 1 or not rows:
            what = f"no one column of days among {listing(names)}" if rows else "no rows"
            hint = "give it a row for each valid day, in a column `date`"
            raise UserError(f"the calendar {path} has {what}", hint=hint)
        column = file.read(found).column(0).combine_chunks()
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    keys = read_keys(column, pa.array(np.arange(1, len(column) + 1)), None, path)
    return np.unique(local_days(as_times(keys.times, keys.time_type)))


def with_empty_days(times: pa.Array, valid: NDArray[np.datetime64]) -> NDArray[np.int64]:
    """The times, and for each valid day between them that has none, the times of day of the last one that has."""
    wall, days = local_nanoseconds(times).astype("datetime64[ns]"), np.maximum.accumulate(local_days(times))
    added = [wall[:0]]
    for day in np.setdiff1d(valid[(valid > days[0]) & (valid < days[-1])], days):
        stop = np.searchsorted(days, day)
        added.append(wall[np.searchsorted(days, days[stop - 1]) : stop] + (day - days[stop - 1]))
    extra = pa.array(np.concatenate(added))
    if zone := getattr(times.type, "tz", None):
        extra = pc.assume_timezone(extra, zone, ambiguous="earliest", nonexistent="latest")
    return np.union1d(nanoseconds(times), nanoseconds(extra))
