"""Converts between instants and a zone's wall clock. Both are nanoseconds since 1970.

The rules come from zoneinfo, which has the tzdata package to fall back on. pyarrow knows only the system's zones.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from itertools import pairwise
from typing import TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY, MINUTE

Times = NDArray[np.int64]

# Every exchange's offset from UTC is a multiple of this.
ZONE_STEP = 15 * MINUTE
_SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Those that 64 bits of nanoseconds hold in full.
_YEARS = 1678, 2261


@dataclass(frozen=True, eq=False)
class Offsets:
    """A clock's offsets from UTC: one before the first change, and one from each change on."""

    changes: Times
    offsets: Times

    @classmethod
    def fixed(cls, offset: int) -> Offsets:
        return cls(np.empty(0, np.int64), np.array([offset]))

    @classmethod
    def observed(cls, instants: Times, offsets: Times) -> Offsets:
        """Return a clock that has these offsets at these sorted instants, and changes halfway between two of them."""
        before = np.flatnonzero(np.diff(offsets))
        halfway = instants[before] + (instants[before + 1] - instants[before]) // 2 + 1
        return cls(halfway, offsets[np.append(0, before + 1)])


# A name, such as America/New_York or +08:00; or the offsets that text was written with.
Zone: TypeAlias = str | Offsets


def zone_of(kind: pa.DataType) -> str | None:
    return getattr(kind, "tz", None)


@cache
def rules_of(name: str) -> tzinfo | None:
    """Return a zone's rules, or None if there is no such zone."""
    if offset := re.fullmatch(r"([+-])([01][0-9]):?([0-5][0-9])?", name):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-length if offset[1] == "-" else length)
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return None


def _offset_at(rules: tzinfo | None, second: int) -> int:
    offset = (_EPOCH + timedelta(seconds=second)).astimezone(rules).utcoffset()
    assert rules is not None and offset is not None
    return int(offset.total_seconds()) * _SECOND


def _first_second(year: int) -> int:
    return int((datetime(year, 1, 1, tzinfo=UTC) - _EPOCH).total_seconds())


@cache
def _changes_in(name: str, year: int) -> list[int]:
    """Return the seconds at which a zone's offset changes in a year. zoneinfo does not list them."""
    rules, changes = rules_of(name), []
    midnights = range(_first_second(year), _first_second(year + 1) + 1, DAY // _SECOND)
    for (start, before), (stop, after) in pairwise((second, _offset_at(rules, second)) for second in midnights):
        if before != after:
            passed = bisect_left(range(start, stop), True, key=lambda second: _offset_at(rules, second) != before)
            changes.append(start + passed)
    return changes


@cache
def _offsets_in(name: str, years: range) -> Offsets:
    rules = rules_of(name)
    changes = [second for year in years for second in _changes_in(name, year)] if isinstance(rules, ZoneInfo) else []
    offsets = [_offset_at(rules, second) for second in (_first_second(years[0]), *changes)]
    return Offsets(np.array(changes, np.int64) * _SECOND, np.array(offsets))


def _offsets_around(zone: Zone, times: Times) -> Offsets:
    if isinstance(zone, Offsets):
        return zone
    days = np.array([times.min() // DAY - 1, times.max() // DAY + 1], "datetime64[D]")
    first, last = (days.astype("datetime64[Y]").astype(int) + 1970).clip(*_YEARS).tolist()
    return _offsets_in(zone, range(first, last + 1))


def to_wall(instants: Times, zone: Zone | None) -> Times:
    if zone is None or zone == "UTC" or not len(instants):
        return instants
    hours = _offsets_around(zone, instants)
    return instants + hours.offsets[hours.changes.searchsorted(instants, "right")]


def to_instants(wall: Times, zone: Zone | None, when_twice: str = "earliest") -> Times:
    """Return the instants at which the zone's clock shows these times. One that it skips gives the change's instant."""
    if zone is None or zone == "UTC" or not len(wall):
        return wall
    hours = _offsets_around(zone, wall)
    before, after = hours.offsets[:-1], hours.offsets[1:]
    shown_at_change = hours.changes + (before if when_twice == "earliest" else np.minimum(before, after))
    passed = shown_at_change.searchsorted(wall, "right")
    last_change = np.append(np.iinfo(np.int64).min, hours.changes)[passed]
    return np.asarray(np.maximum(wall - hours.offsets[passed], last_change))


def offsets_used(zone: str, around: Times) -> list[int]:
    """Return the offsets that a zone has in all the years from one of these times to another."""
    return list(_offsets_around(zone, around).offsets.tolist())


def are_alike(first: str, second: str, around: Times) -> bool:
    """Return whether two zones show the same clock through all the years from one of these times to another."""
    one, other = _offsets_around(first, around), _offsets_around(second, around)
    return np.array_equal(one.changes, other.changes) and np.array_equal(one.offsets, other.offsets)
