"""What the pass over a table's keys keeps of each piece's times."""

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
    """How many rows are at midnight on one clock, and the earliest time that is not."""

    rows: int = 0
    first_other: int = NEVER

    @classmethod
    def total(cls, parts: Sequence[Midnights]) -> Midnights:
        return cls(sum(part.rows for part in parts), min(part.first_other for part in parts))

    @property
    def are_all(self) -> bool:
        return self.first_other == NEVER


@dataclass(frozen=True)
class TimeSpan:
    """A piece's times. If it has none inside the session, the first is after the last."""

    first: int = NEVER
    last: int = OUTSIDE
    in_time_order: bool = True
    types: Sequence[pa.DataType] = ()
    rows: int = 0
    own_midnights: Midnights = Midnights()
    market_midnights: Midnights = Midnights()
    # The least and the greatest of the offsets that its times are written with, where they are text.
    offsets: tuple[int, int] = (0, 0)

    @classmethod
    def total(cls, parts: Iterable[TimeSpan]) -> TimeSpan:
        """Return the span of these rows, one part after another."""
        spans = [span for span in parts if span.rows]
        if len(spans) < 2:
            return spans[0] if spans else cls()
        inside = [span for span in spans if span.first <= span.last]
        follow_on = all(earlier.last <= later.first for earlier, later in pairwise(inside))
        return cls(
            min(span.first for span in spans),
            max(span.last for span in spans),
            follow_on and all(span.in_time_order for span in spans),
            tuple(dict.fromkeys(kind for span in spans for kind in span.types)),
            sum(span.rows for span in spans),
            Midnights.total([span.own_midnights for span in spans]),
            Midnights.total([span.market_midnights for span in spans]),
            (min(span.offsets[0] for span in spans), max(span.offsets[1] for span in spans)),
        )


def time_types(spans: Mapping[RowGroupRun, TimeSpan]) -> dict[pa.DataType, Location]:
    """Return the types of the times, each with a file that has it."""
    types: dict[pa.DataType, Location] = {}
    for group_run, span in spans.items():
        for kind in span.types:
            types.setdefault(kind, group_run.file.path)
    return types


def spans_in(keys: Keys, distinct: Times, times: Times, lows: Times, hours: MarketHours) -> list[TimeSpan]:
    """Return a span for each piece of a batch.

    `distinct` are the bar times of the keys' distinct times, and `times` those of the rows; both may hold OUTSIDE.
    `lows` are `times` with NEVER in its place.
    """
    lengths = list(filter(None, keys.lengths))
    starts = np.cumsum([0, *lengths[:-1]])
    if len(lengths) == 1:
        # From the distinct times, as each pass over all rows queues for the interpreter.
        inside = distinct[distinct != OUTSIDE]
        firsts, lasts = [int(inside.min(initial=NEVER))], [int(inside.max(initial=OUTSIDE))]
    else:
        firsts = np.minimum.reduceat(lows, starts).tolist()
        lasts = np.maximum.reduceat(times, starts).tolist()
    in_order = _in_order(times, starts, all_inside=not hours.picks_bars)

    own = market = _midnights(keys, keys.wall_times, starts, lengths)
    if hours.settings.timezone.market and hours.can_place(keys.time_type):
        market = _midnights(keys, hours.wall(keys.times, keys.time_type), starts, lengths)
    offsets = (0, 0) if keys.offsets is None else (int(keys.offsets.min()), int(keys.offsets.max()))

    spans = [TimeSpan()] * len(keys.lengths)
    for number, group_run in enumerate(compress(range(len(spans)), keys.lengths)):
        order = firsts[number], lasts[number], in_order[number]
        spans[group_run] = TimeSpan(*order, (keys.time_type,), lengths[number], own[number], market[number], offsets)
    return spans


def _midnights(keys: Keys, wall: Times, starts: NDArray[np.int64], lengths: Sequence[int]) -> list[Midnights]:
    is_midnight = wall % DAY == 0
    if is_midnight.all():
        return [Midnights(rows) for rows in lengths]
    others = np.where(is_midnight, NEVER, keys.times)
    if len(lengths) == 1 and not is_midnight.any():
        return [Midnights(0, int(others.min()))]
    counts = np.add.reduceat(is_midnight.take(keys.time_codes), starts, dtype=np.int64)
    return list(map(Midnights, counts.tolist(), np.minimum.reduceat(others.take(keys.time_codes), starts).tolist()))


def _in_order(times: Times, starts: NDArray[np.int64], *, all_inside: bool) -> list[bool]:
    """Return, for each piece, whether its times inside the session are in order."""
    if not all_inside:
        rows = np.flatnonzero(times != OUTSIDE)
        times, starts = times[rows], rows.searchsorted(starts)
    steps = np.flatnonzero(times[1:] < times[:-1]) + 1
    # A step back in time does no harm where a piece starts.
    return list((steps.searchsorted(starts, "right") >= steps.searchsorted([*starts[1:], len(times)])).tolist())
