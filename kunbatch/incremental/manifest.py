"""What the last finished run read, and what it made of it."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.dataset.key_index import FileKeys, KeyIndex, KeysByFile
from kunbatch.data.keys.time_spans import Midnights, TimeSpan
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.storage.local_file import LocalSignature
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.data.storage.schema_notes import SchemaNotes
from kunbatch.incremental.fingerprint import join_rules, keys_fingerprint, release
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.job import Job


@dataclass(frozen=True)
class Period:
    """A file of the output."""

    # Its calendar rows.
    start: int
    stop: int
    length: int
    signature: LocalSignature | None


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
    key_index: KeyIndex
    joins: Sequence[KeysByFile]
    join_sizes: Sequence[JoinSize]
    footers: Mapping[str, Footer]
    # The rows that the output depends on, the calendar up to their end, and what they held.
    read: range
    calendar: NDArray[np.int64]
    input_record: InputRecord
    periods: Mapping[str, Period]
    # By row, their records.
    checkpoints: Mapping[int, str]

    @property
    def signatures(self) -> dict[str, LocalSignature | None]:
        return {name: period.signature for name, period in self.periods.items()}

    def with_key_index(self, job: Job) -> Job:
        """Return the job with the keys that the last run read, so that unchanged files are not read again."""
        if self.keys != keys_fingerprint(job):
            return job
        return replace(job, known=self.key_index, known_joins=self.joins)


def join_sizes(job: Job) -> list[JoinSize]:
    """Return the size of each of the job's joined tables."""
    sizes = []
    for number, visibility in enumerate(job.visibilities, 1):
        columns = [name for name, supplier in job.joined_columns.items() if supplier == number]
        sizes.append(
            JoinSize(ascii(join_rules(visibility)), columns, sum(span.rows for span in visibility.spans.values()))
        )
    return sizes


def _span(plain: Sequence[Any]) -> TimeSpan:
    first, last, in_time_order, types, rows, own, market, offsets = plain
    kinds = tuple(pa.timestamp(*kind) if kind else pa.date32() for kind in types)
    return TimeSpan(first, last, in_time_order, kinds, rows, Midnights(*own), Midnights(*market), tuple(offsets))


def _plain_span(span: TimeSpan) -> list[object]:
    types = [[kind.unit, kind.tz] if pa.types.is_timestamp(kind) else None for kind in span.types]
    own, market = ([counted.rows, counted.first_other] for counted in (span.own_midnights, span.market_midnights))
    return [span.first, span.last, span.in_time_order, types, span.rows, own, market, span.offsets]


def _entries(plain: Mapping[str, Any]) -> KeysByFile:
    return {
        name: FileKeys(signature and tuple(signature), list(map(_span, spans)))
        for name, (signature, spans) in plain.items()
    }


def _plain_entries(entries: KeysByFile) -> dict[str, object]:
    return {name: [entry.signature, list(map(_plain_span, entry.spans))] for name, entry in entries.items()}


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _footers(plain: Sequence[Any]) -> dict[str, Footer]:
    footers: dict[str, Footer] = {}
    for text, noted, files in plain:
        schema = pa.ipc.read_schema(pa.py_buffer(b64decode(text)))
        notes = SchemaNotes(**{key: _frozen(value) for key, value in noted.items()})
        footers |= {name: Footer(tuple(signature), rows, schema, notes) for name, signature, rows in files}
    return footers


def _plain_footers(footers: Mapping[str, Footer]) -> list[object]:
    """Group the footers by their schema and notes, which the files of one layout share."""
    groups: dict[int, tuple[str, object, list[object]]] = {}
    for name, footer in footers.items():
        if id(footer.schema) not in groups:
            groups[id(footer.schema)] = b64encode(footer.schema.serialize()).decode(), asdict(footer.notes), []
        groups[id(footer.schema)][2].append([name, footer.signature, footer.group_rows])
    return list(groups.values())


def save_manifest(manifest: Manifest, store: StateStore) -> None:
    key_index, input_record = manifest.key_index, manifest.input_record
    facts = {
        "release": release(),
        "engine": manifest.engine,
        "fingerprint": manifest.fingerprint,
        "keys": manifest.keys,
        "files": list(map(_plain_entries, [key_index.files, *manifest.joins])),
        "join_sizes": list(map(astuple, manifest.join_sizes)),
        "footers": _plain_footers(manifest.footers),
        "symbols": [key_index.symbols.to_pylist(), str(key_index.symbols.type)],
        "read": [manifest.read.start, manifest.read.stop],
        "periods": {name: astuple(period) for name, period in manifest.periods.items()},
        "checkpoints": list(manifest.checkpoints.items()),
    }
    keys = key_index.times, key_index.offsets, key_index.listings
    arrays = *keys, manifest.calendar, input_record.bars, input_record.matches, input_record.hashes
    store.commit(store.stage(facts, arrays), manifest.checkpoints.values())


def load_manifest(store: StateStore) -> Manifest | None:
    """None if it is absent, damaged or another release's."""
    if not (record := store.load_first()) or record[0]["release"] != release():
        return None
    facts, (times, offsets, listings, calendar, *input_record) = record
    files, *joins = map(_entries, facts["files"])
    return Manifest(
        facts["engine"],
        facts["fingerprint"],
        facts["keys"],
        KeyIndex(files, times, offsets, pa.array(*facts["symbols"]), listings),
        joins,
        [JoinSize(*size) for size in facts["join_sizes"]],
        _footers(facts["footers"]),
        range(*facts["read"]),
        calendar,
        InputRecord(*input_record),
        {name: Period(*each) for name, each in facts["periods"].items()},
        dict(facts["checkpoints"]),
    )
