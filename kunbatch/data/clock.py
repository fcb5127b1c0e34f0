"""The market's clock: a bar's time of day and its day, whether it is in the session, and which longer bar it joins.

Times stay as the files store them. Those without a zone are instants only if `timezone.stored` says where they are.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.config.kinds import DAY
from kunbatch.config.settings import InputSettings
from kunbatch.errors import UserError

Times = NDArray[np.int64]

# The time of a row that no bar is made of.
OUTSIDE = np.iinfo(np.int64).min


def to_wall(instants: Times, zone: str | None) -> Times:
    if zone in (None, "UTC"):
        return instants
    return np.asarray(pc.local_timestamp(pa.array(instants, pa.timestamp("ns", zone))).view(pa.int64()))


def to_instants(wall: Times, zone: str | None, when_twice: str = "earliest") -> Times:
    if zone in (None, "UTC"):
        return wall
    stamps = pc.assume_timezone(pa.array(wall, pa.timestamp("ns")), zone, ambiguous=when_twice, nonexistent="latest")
    return np.asarray(stamps.view(pa.int64()))


def zone_of(kind: pa.DataType) -> str | None:
    return getattr(kind, "tz", None)


@dataclass(frozen=True)
class Clock:
    settings: InputSettings = field(default_factory=InputSettings)
    # By day since 1970, the time of day at which the session ends, where that is early.
    early_closes: Mapping[int, int] = field(default_factory=dict)

    @property
    def picks_bars(self) -> bool:
        return bool(self.settings.session or self.settings.resample)

    @property
    def back(self) -> int:
        """From a bar's time to a moment inside it."""
        return int(self.settings.stamp == "end")

    def can_place(self, kind: pa.DataType) -> bool:
        return bool(zone_of(kind) or self.settings.timezone.stored or not self.settings.timezone.market)

    def _zones(self, kind: pa.DataType) -> tuple[str | None, str | None]:
        """That which turns stored times into instants, and that which turns those into the market's times of day."""
        zones = self.settings.timezone
        if not self.can_place(kind):
            raise UserError(
                f"the input's times have no zone, so they cannot be placed in {zones.market}",
                hint=f"say how they are stored, as in `timezone: {{stored: UTC, market: {zones.market}}}`",
            )
        if zone_of(kind):
            return None, zones.market or zone_of(kind)
        return (None, None) if zones.market in (None, zones.stored) else (zones.stored, zones.market)

    def midnights(self, times: Times, kind: pa.DataType) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which are, in their own zone and in the market's."""
        own = to_wall(times, zone_of(kind)) % DAY == 0
        is_moved = self.settings.timezone.market and pa.types.is_timestamp(kind) and self.can_place(kind)
        return own, self.wall(times, kind) % DAY == 0 if is_moved else own

    def wall(self, times: Times, kind: pa.DataType) -> Times:
        stored, market = self._zones(kind)
        return to_wall(to_instants(times, stored), market)

    def from_wall(self, wall: Times, kind: pa.DataType) -> Times:
        stored, market = self._zones(kind)
        return to_wall(to_instants(wall, market), stored)

    def days(self, wall: Times) -> Times:
        """Since 1970. A session over midnight belongs to the day on which it ends."""
        opening = min(0, self.settings.session[0][0]) if self.settings.session else 0
        return (wall - self.back - opening) // DAY

    def bar_times(self, times: Times, kind: pa.DataType) -> Times:
        """For each row, the time of the bar that it goes into, or OUTSIDE."""
        (stored, market), settings = self._zones(kind), self.settings
        instants = to_instants(times, stored)
        days, which = np.unique(self.days(to_wall(instants, market)), return_inverse=True)
        parts = settings.session or ((0, DAY),)
        early = np.array([self.early_closes.get(day, DAY) for day in days.tolist()], np.int64)
        edges = [
            [to_instants(days * DAY + each, market)[which] for each in (start, np.minimum(end, early))]
            for start, end in parts
        ]
        bars, inner = np.full(len(times), OUTSIDE), instants - self.back
        for opens, closes in edges:
            inside, own = (opens <= inner) & (inner < closes), times
            if settings.resample == DAY:
                own = to_wall(edges[-1][1] if self.back else edges[0][0], stored)
            elif width := settings.resample:
                # By the time since the opening, so that a clock that is put back merges no two hours.
                own = to_wall(np.minimum(opens + ((inner - opens) // width + self.back) * width, closes), stored)
            bars[inside] = own[inside]
        return bars
