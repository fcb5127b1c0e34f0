"""What the last finished run read, and what it made of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.digests import Ledger
from kunbatch.data.inventory import Entry, Inventory, Span
from kunbatch.data.journal import Stamp
from kunbatch.state.fingerprint import release
from kunbatch.state.store import Store


@dataclass(frozen=True)
class Period:
    """A file of the output."""

    # Its calendar rows.
    start: int
    stop: int
    length: int
    stamp: Stamp | None


@dataclass(frozen=True)
class Manifest:
    engine: str
    fingerprint: Mapping[str, str]
    keys: str
    inventory: Inventory
    # The rows that the output depends on, the calendar up to their end, and what they held.
    read: range
    calendar: NDArray[np.int64]
    ledger: Ledger
    periods: Mapping[str, Period]
    # By row, their records.
    checkpoints: Mapping[int, str]

    @property
    def stamps(self) -> dict[str, Stamp | None]:
        return {name: period.stamp for name, period in self.periods.items()}


def _span(first: int, last: int, in_time_order: bool, types: list[Any]) -> Span:
    return Span(first, last, in_time_order, [pa.timestamp(*each) if each else pa.date32() for each in types])


def _plain(span: Span) -> list[object]:
    types = [[each.unit, each.tz] if pa.types.is_timestamp(each) else None for each in span.types]
    return [span.first, span.last, span.in_time_order, types]


def save_manifest(manifest: Manifest, store: Store) -> None:
    inventory, ledger = manifest.inventory, manifest.ledger
    facts = {
        "release": release(),
        "engine": manifest.engine,
        "fingerprint": manifest.fingerprint,
        "keys": manifest.keys,
        "files": {name: [entry.stamp, list(map(_plain, entry.spans))] for name, entry in inventory.files.items()},
        "symbols": [inventory.symbols.to_pylist(), str(inventory.symbols.type)],
        "read": [manifest.read.start, manifest.read.stop],
        "periods": {name: astuple(period) for name, period in manifest.periods.items()},
        "checkpoints": list(manifest.checkpoints.items()),
    }
    arrays = inventory.times, inventory.listings, manifest.calendar, ledger.bars, ledger.hashes
    store.commit(store.stage(facts, arrays), manifest.checkpoints.values())


def load_manifest(store: Store) -> Manifest | None:
    """None if it is absent, damaged or another release's."""
    if not (record := store.load_first()) or record[0]["release"] != release():
        return None
    facts, (times, listings, calendar, bars, hashes) = record
    files = {
        name: Entry(stamp and tuple(stamp), [_span(*each) for each in spans])
        for name, (stamp, spans) in facts["files"].items()
    }
    return Manifest(
        facts["engine"],
        facts["fingerprint"],
        facts["keys"],
        Inventory(files, times, pa.array(*facts["symbols"]), listings),
        range(*facts["read"]),
        calendar,
        Ledger(bars, hashes),
        {name: Period(*each) for name, each in facts["periods"].items()},
        dict(facts["checkpoints"]),
    )
