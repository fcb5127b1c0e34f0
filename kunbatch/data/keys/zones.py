"""Converts between instants and local times in a time zone.

Both are counted in nanoseconds since 1970: an instant in UTC, and a local time as if its zone were UTC.
The zones' rules come from zoneinfo, which can use the tzdata package if the system has no zone database. pyarrow is not
used for this, as it knows only the system's zones.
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

# Nanoseconds since 1970, unless the code that uses the type says otherwise.
Times = NDArray[np.int64]

# Every exchange's offset from UTC is a multiple of this.
ZONE_STEP = 15 * MINUTE
_SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The first and the last whole year that a 64-bit count of nanoseconds can represent.
_YEARS = 1678, 2261


@dataclass(frozen=True, eq=False)
class Offsets:
    """A zone's offsets from UTC over time, as a step function."""

    # The instants at which the offset changes, sorted.
    changes: Times
    # The offset before the first change, followed by the offset after each change. All are in nanoseconds.
    offsets: Times

    @classmethod
    def fixed(cls, offset: int) -> Offsets:
        """Return a zone whose offset never changes."""
        return cls(np.empty(0, np.int64), np.array([offset]))

    @classmethod
    def observed(cls, instants: Times, offsets: Times) -> Offsets:
        """Return a zone that has these offsets at these sorted instants.

        Where two consecutive instants have different offsets, the change is placed halfway between them.
        """
        before = np.flatnonzero(np.diff(offsets))
        halfway = instants[before] + (instants[before + 1] - instants[before]) // 2 + 1
        return cls(halfway, offsets[np.append(0, before + 1)])


# A zone is either a name, such as America/New_York or +08:00, or the offsets found in times stored as text.
Zone: TypeAlias = str | Offsets


def zone_of(kind: pa.DataType) -> str | None:
    """Return the time zone of an Arrow type, or None if it has none."""
    return getattr(kind, "tz", None)


@cache
def rules_of(name: str) -> tzinfo | None:
    """Return the rules of a named zone or of a fixed offset such as +08:00, or None if there is no such zone."""
    if match := re.fullmatch(r"([+-])([01][0-9]):?([0-5][0-9])?", name):
        sign, hours, minutes = match.groups()
        offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
        return timezone(-offset if sign == "-" else offset)
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return None


def _offset_at(rules: tzinfo | None, second: int) -> int:
    """Return a zone's offset from UTC, in nanoseconds, at an instant given in seconds since 1970."""
    offset = (_EPOCH + timedelta(seconds=second)).astimezone(rules).utcoffset()
    assert rules is not None and offset is not None
    return int(offset.total_seconds()) * _SECOND


def _first_second(year: int) -> int:
    """Return the start of a year in UTC, in seconds since 1970."""
    return int((datetime(year, 1, 1, tzinfo=UTC) - _EPOCH).total_seconds())


@cache
def _changes_in(name: str, year: int) -> list[int]:
    """Return the instants at which a zone's offset changes during a year, in seconds since 1970.

    zoneinfo does not list the changes. So this function samples the offset at each midnight. If the offset changes
    during a day, a binary search finds the exact second.
    """
    rules = rules_of(name)
    midnights = range(_first_second(year), _first_second(year + 1) + 1, DAY // _SECOND)
    samples = ((second, _offset_at(rules, second)) for second in midnights)
    changes = []
    for (start, before), (stop, after) in pairwise(samples):
        if before != after:
            elapsed = bisect_left(range(start, stop), True, key=lambda second: _offset_at(rules, second) != before)
            changes.append(start + elapsed)
    return changes


@cache
def _offsets_in(name: str, years: range) -> Offsets:
    """Return a named zone's offsets during these years."""
    rules = rules_of(name)
    changes = []
    if isinstance(rules, ZoneInfo):
        for year in years:
            changes.extend(_changes_in(name, year))
    offsets = [_offset_at(rules, second) for second in (_first_second(years[0]), *changes)]
    return Offsets(np.array(changes, np.int64) * _SECOND, np.array(offsets))


def _offsets_around(zone: Zone, times: Times) -> Offsets:
    """Return a zone's offsets during the whole years that cover these times, with a day's margin at each end."""
    if isinstance(zone, Offsets):
        return zone
    days = np.array([times.min() // DAY - 1, times.max() // DAY + 1], "datetime64[D]")
    years = days.astype("datetime64[Y]").astype(int) + 1970
    first, last = years.clip(*_YEARS).tolist()
    return _offsets_in(zone, range(first, last + 1))


def to_local(instants: Times, zone: Zone | None) -> Times:
    """Convert instants to local times in a zone. Without a zone, return them unchanged."""
    if zone is None or zone == "UTC" or not len(instants):
        return instants
    steps = _offsets_around(zone, instants)
    return instants + steps.offsets[steps.changes.searchsorted(instants, "right")]


def to_instants(local: Times, zone: Zone | None, when_twice: str = "earliest") -> Times:
    """Convert local times in a zone to instants. Without a zone, return them unchanged.

    A local time that occurs twice, at the end of summer time, becomes the "earliest" or the "latest" of its instants,
    as `when_twice` says. A local time that is skipped, at the start of summer time, becomes the instant of the change.
    """
    if zone is None or zone == "UTC" or not len(local):
        return local
    steps = _offsets_around(zone, local)
    before, after = steps.offsets[:-1], steps.offsets[1:]
    local_at_changes = steps.changes + (before if when_twice == "earliest" else np.minimum(before, after))
    changes_passed = local_at_changes.searchsorted(local, "right")
    last_change = np.append(np.iinfo(np.int64).min, steps.changes)[changes_passed]
    return np.asarray(np.maximum(local - steps.offsets[changes_passed], last_change))


def offsets_used(zone: str, around: Times) -> list[int]:
    """Return the offsets that a zone uses in the years that the times `around` cover, taking each year in full."""
    return list(_offsets_around(zone, around).offsets.tolist())


def have_same_offsets(first: str, second: str, around: Times) -> bool:
    """Return whether two zones show the same local times throughout every year that the times `around` cover."""
    first_steps = _offsets_around(first, around)
    second_steps = _offsets_around(second, around)
    have_same_changes = np.array_equal(first_steps.changes, second_steps.changes)
    return have_same_changes and np.array_equal(first_steps.offsets, second_steps.offsets)
