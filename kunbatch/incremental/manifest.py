"""What the last finished run read, and what it made of it."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.dataset.key_index import Entries, Entry, Inventory
from kunbatch.data.keys.time_spans import Midnights, Span
from kunbatch.data.read.day_hashes import Ledger
from kunbatch.data.storage.local_file import Stamp
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.data.storage.schema_notes import SchemaNotes
from kunbatch.incremental.fingerprint import join_rules, keys_fingerprint, release
from kunbatch.incremental.store import Store
from kunbatch.pipeline.job import Job


@dataclass(frozen=True)
class Period:
    """A file of the output."""

    # Its calendar rows.
    start: int
    stop: int
    length: int
    stamp: Stamp | None


@dataclass(frozen=True)
class JoinSize:
    """How many rows a joined table had, and what a later run knows the join by."""

    rules: str
    # Those that were read.
    columns: Sequence[str]
    rows: int


@dataclass(frozen=True)
class Manifest:
    engine: str
    fingerprint: Mapping[str, str]
    keys: str
    inventory: Inventory
    joins: Sequence[Entries]
    join_sizes: Sequence[JoinSize]
    footers: Mapping[str, Footer]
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

    def with_inventory(self, job: Job) -> Job:
        """Return the job with the keys that the last run read, so that unchanged files are not read again."""
        if self.keys != keys_fingerprint(job):
            return job
        return replace(job, known=self.inventory, known_joins=self.joins)


def join_sizes(job: Job) -> list[JoinSize]:
    """Return the size of each of the job's joined tables."""
    sizes = []
    for number, sight in enumerate(job.sights, 1):
        columns = [name for name, supplier in job.joined_columns.items() if supplier == number]
        sizes.append(JoinSize(ascii(join_rules(sight)), columns, sum(span.rows for span in sight.spans.values())))
    return sizes


def _span(plain: Sequence[Any]) -> Span:
    first, last, in_time_order, types, rows, own, market, offsets = plain
    kinds = tuple(pa.timestamp(*kind) if kind else pa.date32() for kind in types)
    return Span(first, last, in_time_order, kinds, rows, Midnights(*own), Midnights(*market), tuple(offsets))


def _plain_span(span: Span) -> list[object]:
    types = [[kind.unit, kind.tz] if pa.types.is_timestamp(kind) else None for kind in span.types]
    own, market = ([counted.rows, counted.first_other] for counted in (span.own_midnights, span.market_midnights))
    return [span.first, span.last, span.in_time_order, types, span.rows, own, market, span.offsets]


def _entries(plain: Mapping[str, Any]) -> Entries:
    return {name: Entry(stamp and tuple(stamp), list(map(_span, spans))) for name, (stamp, spans) in plain.items()}


def _plain_entries(entries: Entries) -> dict[str, object]:
    return {name: [entry.stamp, list(map(_plain_span, entry.spans))] for name, entry in entries.items()}


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _footers(plain: Sequence[Any]) -> dict[str, Footer]:
    footers: dict[str, Footer] = {}
    for text, noted, files in plain:
        schema = pa.ipc.read_schema(pa.py_buffer(b64decode(text)))
        notes = SchemaNotes(**{key: _frozen(value) for key, value in noted.items()})
        footers |= {name: Footer(tuple(stamp), rows, schema, notes) for name, stamp, rows in files}
    return footers


def _plain_footers(footers: Mapping[str, Footer]) -> list[object]:
    """Group the footers by their schema and notes, which the files of one layout share."""
    groups: dict[int, tuple[str, object, list[object]]] = {}
    for name, footer in footers.items():
        if id(footer.schema) not in groups:
            groups[id(footer.schema)] = b64encode(footer.schema.serialize()).decode(), asdict(footer.notes), []
        groups[id(footer.schema)][2].append([name, footer.stamp, footer.group_rows])
    return list(groups.values())


def save_manifest(manifest: Manifest, store: Store) -> None:
    inventory, ledger = manifest.inventory, manifest.ledger
    facts = {
        "release": release(),
        "engine": manifest.engine,
        "fingerprint": manifest.fingerprint,
        "keys": manifest.keys,
        "files": list(map(_plain_entries, [inventory.files, *manifest.joins])),
        "join_sizes": list(map(astuple, manifest.join_sizes)),
        "footers": _plain_footers(manifest.footers),
        "symbols": [inventory.symbols.to_pylist(), str(inventory.symbols.type)],
        "read": [manifest.read.start, manifest.read.stop],
        "periods": {name: astuple(period) for name, period in manifest.periods.items()},
        "checkpoints": list(manifest.checkpoints.items()),
    }
    keys = inventory.times, inventory.offsets, inventory.listings
    arrays = *keys, manifest.calendar, ledger.bars, ledger.matches, ledger.hashes
    store.commit(store.stage(facts, arrays), manifest.checkpoints.values())


def load_manifest(store: Store) -> Manifest | None:
    """None if it is absent, damaged or another release's."""
    if not (record := store.load_first()) or record[0]["release"] != release():
        return None
    facts, (times, offsets, listings, calendar, *ledger) = record
    files, *joins = map(_entries, facts["files"])
    return Manifest(
        facts["engine"],
        facts["fingerprint"],
        facts["keys"],
        Inventory(files, times, offsets, pa.array(*facts["symbols"]), listings),
        joins,
        [JoinSize(*size) for size in facts["join_sizes"]],
        _footers(facts["footers"]),
        range(*facts["read"]),
        calendar,
        Ledger(*ledger),
        {name: Period(*each) for name, each in facts["periods"].items()},
        dict(facts["checkpoints"]),
    )
