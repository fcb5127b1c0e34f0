"""Summarises the times in each row-group run for the key index: their range, order, types and midnights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.keys.convert import NEVER, Keys
from kunbatch.data.keys.market_hours import OUTSIDE, MarketHours
from kunbatch.data.keys.zones import Times
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import RowGroupRun


@dataclass(frozen=True)
class Midnights:
    """A count of the rows whose time is midnight in one zone. It shows whether timestamps really stand for dates."""

    # The number of rows at midnight.
    rows: int = 0
    # The earliest time that is not a midnight, or NEVER if there is none.
    first_non_midnight: int = NEVER

    @classmethod
    def total(cls, parts: Sequence[Midnights]) -> Midnights:
        """Combine the counts of several sets of rows."""
        return cls(sum(part.rows for part in parts), min(part.first_non_midnight for part in parts))

    @property
    def is_all_midnight(self) -> bool:
        """Whether every row is at midnight."""
        return self.first_non_midnight == NEVER


@dataclass(frozen=True)
class TimeSpan:
    """A summary of the times in a row-group run. The manifest stores it for the next run."""

    # The earliest and the latest bar time. If no row is inside the session, `first` is greater than `last`.
    first: int = NEVER
    last: int = OUTSIDE
    # Whether the rows inside the session are sorted by bar time.
    in_time_order: bool = True
    # The types that the times were parsed as.
    types: tuple[pa.DataType, ...] = ()
    # The number of rows, including those outside the session.
    rows: int = 0
    # The count of midnights in the times' own zone, and the count in the market's zone.
    own_midnights: Midnights = Midnights()
    market_midnights: Midnights = Midnights()
    # For times stored as text: the least and the greatest UTC offset that they are written with.
    offsets: tuple[int, int] = (0, 0)

    @classmethod
    def total(cls, parts: Iterable[TimeSpan]) -> TimeSpan:
        """Combine the spans of consecutive sets of rows, given in row order."""
        spans = [span for span in parts if span.rows]
        if len(spans) < 2:
            return spans[0] if spans else cls()
        in_session = [span for span in spans if span.first <= span.last]
        are_ascending = all(earlier.last <= later.first for earlier, later in pairwise(in_session))
        return cls(
            first=min(span.first for span in spans),
            last=max(span.last for span in spans),
            in_time_order=are_ascending and all(span.in_time_order for span in spans),
            types=tuple(dict.fromkeys(kind for span in spans for kind in span.types)),
            rows=sum(span.rows for span in spans),
            own_midnights=Midnights.total([span.own_midnights for span in spans]),
            market_midnights=Midnights.total([span.market_midnights for span in spans]),
            offsets=(min(span.offsets[0] for span in spans), max(span.offsets[1] for span in spans)),
        )


def time_types(spans: Mapping[RowGroupRun, TimeSpan]) -> dict[pa.DataType, Location]:
    """Return the types of the times in these spans, each with the first file that has it."""
    types: dict[pa.DataType, Location] = {}
    for group_run, span in spans.items():
        for kind in span.types:
            types.setdefault(kind, group_run.file.path)
    return types


def spans_in(keys: Keys, distinct: Times, times: Times, times_for_min: Times, hours: MarketHours) -> list[TimeSpan]:
    """Return one span for each row-group run of a batch.

    `distinct` holds the bar time of each of the keys' distinct times, and `times` holds the bar time of each row. Both
    may contain OUTSIDE. `times_for_min` is `times` with NEVER in place of OUTSIDE, so that a minimum skips those rows.
    """
    # The lengths and first rows of the row-group runs that have any rows.
    lengths = list(filter(None, keys.lengths))
    starts = np.cumsum([0, *lengths[:-1]])
    if len(lengths) == 1:
        # Work on the few distinct times, not on all rows. After every pass over all rows, a thread has to wait for
        # Python's global interpreter lock again.
        in_session = distinct[distinct != OUTSIDE]
        firsts = [int(in_session.min(initial=NEVER))]
        lasts = [int(in_session.max(initial=OUTSIDE))]
    else:
        firsts = np.minimum.reduceat(times_for_min, starts).tolist()
        lasts = np.maximum.reduceat(times, starts).tolist()
    in_order = _in_order(times, starts, all_in_session=not hours.has_session_or_resample)

    own_midnights = _count_midnights(keys, keys.local_times, starts, lengths)
    if hours.settings.timezone.market and hours.can_localise(keys.time_type):
        market_midnights = _count_midnights(keys, hours.to_local(keys.times, keys.time_type), starts, lengths)
    else:
        market_midnights = own_midnights
    offsets = (0, 0) if keys.offsets is None else (int(keys.offsets.min()), int(keys.offsets.max()))

    spans = [TimeSpan()] * len(keys.lengths)
    non_empty_positions = compress(range(len(spans)), keys.lengths)
    for index, position in enumerate(non_empty_positions):
        spans[position] = TimeSpan(
            first=firsts[index],
            last=lasts[index],
            in_time_order=in_order[index],
            types=(keys.time_type,),
            rows=lengths[index],
            own_midnights=own_midnights[index],
            market_midnights=market_midnights[index],
            offsets=offsets,
        )
    return spans


def _count_midnights(keys: Keys, local: Times, starts: NDArray[np.int64], lengths: Sequence[int]) -> list[Midnights]:
    """Count the midnights in each row-group run. `local` holds the local time of each of the keys' distinct times."""
    is_midnight = local % DAY == 0
    if is_midnight.all():
        return [Midnights(rows) for rows in lengths]
    other_times = np.where(is_midnight, NEVER, keys.times)
    if len(lengths) == 1 and not is_midnight.any():
        return [Midnights(0, int(other_times.min()))]
    counts = np.add.reduceat(is_midnight.take(keys.time_codes), starts, dtype=np.int64)
    first_others = np.minimum.reduceat(other_times.take(keys.time_codes), starts)
    return list(map(Midnights, counts.tolist(), first_others.tolist()))


def _in_order(times: Times, starts: NDArray[np.int64], *, all_in_session: bool) -> list[bool]:
    """Return for each row-group run whether its rows inside the session are sorted by time."""
    if not all_in_session:
        rows = np.flatnonzero(times != OUTSIDE)
        times = times[rows]
        starts = rows.searchsorted(starts)
    stops = [*starts[1:], len(times)]
    # Find the rows whose time is earlier than that of the row before. A row-group run is sorted if it has no such row
    # after its first row.
    descents = np.flatnonzero(times[1:] < times[:-1]) + 1
    is_sorted = descents.searchsorted(starts, "right") >= descents.searchsorted(stops)
    return list(is_sorted.tolist())
