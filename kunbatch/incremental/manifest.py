"""Saves and loads the manifest, which records what the last finished run read and wrote."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.dataset.catalog import Tables
from kunbatch.data.dataset.key_index import KeyIndex, KeysByFile
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.storage.local_file import LocalSignature
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.incremental.fingerprint import Fingerprint, join_rules, keys_fingerprint
from kunbatch.incremental.release import source_hash
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.dataset import Dataset, ScannedKeys


@dataclass(frozen=True)
class Period:
    """One output file, as the run left it."""

    # The range of calendar rows that the file covers.
    start: int
    stop: int
    # The number of rows in the file.
    length: int
    signature: LocalSignature | None


@dataclass(frozen=True)
class JoinSize:
    """The number of rows in a joined table, with the facts that a later run uses to recognise the join."""

    # The join's settings, from `join_rules`.
    rules: str
    # The names of the columns that were read from the table.
    columns: Sequence[str]
    rows: int


@dataclass(frozen=True)
class Manifest:
    """The record of a finished run.

    msgspec uses the type annotations of these fields, and of the dataclasses within them, to save and load the
    manifest. msgspec loads a `Sequence` as a list, so annotate a field that holds a tuple as a tuple.
    """

    engine: str
    fingerprint: Fingerprint
    # The `keys_fingerprint` of the settings with which the keys were scanned.
    keys_fingerprint: str
    # The scanned keys of the bars, and of each joined table.
    key_index: KeyIndex
    joins: Sequence[KeysByFile]
    join_sizes: Sequence[JoinSize]
    # The footers of the input files, so that a later run does not open unchanged files.
    footers: Mapping[str, Footer]
    # The calendar rows that the output depends on.
    read_rows: range
    # The time of each calendar row, up to the end of `read_rows`.
    calendar: NDArray[np.int64]
    # The row counts and day hashes of the input that was read.
    input_record: InputRecord
    # The output files, by name.
    periods: Mapping[str, Period]
    # The name of each checkpoint's record, by calendar row.
    checkpoints: Mapping[int, str]
    # Each factor's share of nulls at the output's last time. Empty if that time has no rows.
    last_missing: Mapping[str, float]
    # The last graph that ran on its own fused kernels, from `dump_graph`. It may be older than the last run's.
    compiled_graph: str | None

    @property
    def signatures(self) -> dict[str, LocalSignature | None]:
        """The file signature of each output file, by name."""
        return {name: period.signature for name, period in self.periods.items()}

    def known_keys(self, tables: Tables) -> ScannedKeys | None:
        """Return the keys saved in this manifest, or None if the current settings would read them differently."""
        return ScannedKeys(self.key_index, self.joins) if self.keys_fingerprint == keys_fingerprint(tables) else None


def join_sizes(dataset: Dataset) -> list[JoinSize]:
    """Return the size of each of the dataset's joined tables."""
    sizes = []
    for number, visibility in enumerate(dataset.visibilities, 1):
        columns = [name for name, supplier in dataset.joined_columns.items() if supplier == number]
        rows = sum(span.rows for span in visibility.spans.values())
        sizes.append(JoinSize(ascii(join_rules(visibility)), columns, rows))
    return sizes


class _Attachments:
    """The values that JSON cannot hold. Each is stored once as an array, and the JSON refers to it by its position."""

    def __init__(self, arrays: Iterable[NDArray[Any]] = ()) -> None:
        self.arrays = list(arrays)
        self._positions: dict[object, int] = {}
        self._decoded: dict[int, object] = {}

    def encode(self, value: object) -> int:
        """Attach a value, unless it is attached already, and return its position."""
        # Files with the same layout share one schema object, so identity finds repeated schemas. Each file has its own
        # object for the type of its times, so types are compared by value.
        key = value if isinstance(value, pa.DataType) else id(value)
        position = self._positions.setdefault(key, len(self.arrays))
        if position == len(self.arrays):
            self.arrays.append(_to_array(value))
        return position

    def decode(self, kind: type, position: int) -> object:
        """Return the value at a position. Every call for the same position returns the same object."""
        if position not in self._decoded:
            self._decoded[position] = _from_array(kind, self.arrays[position])
        return self._decoded[position]


def _to_array(value: object) -> NDArray[Any]:
    """Return a value as a NumPy array. An Arrow value becomes the bytes of Arrow's IPC format."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, range):
        return np.array([value.start, value.stop, value.step])
    if isinstance(value, pa.Schema):
        return np.frombuffer(value.serialize(), np.uint8)
    if isinstance(value, pa.DataType):
        return _to_array(pa.schema([("", value)]))
    if isinstance(value, pa.Array):
        batch = pa.record_batch([value], [""])
        return np.frombuffer(b"".join([batch.schema.serialize(), batch.serialize()]), np.uint8)
    raise TypeError(f"a manifest cannot hold a {type(value).__name__}")


def _from_array(kind: type, array: NDArray[Any]) -> Any:
    """Return the value of this type that `_to_array` turned into the array."""
    if kind is range:
        return range(*array.tolist())
    if kind is pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(array))
    if kind is pa.DataType:
        return _from_array(pa.Schema, array).field(0).type
    if kind is pa.Array:
        return pa.ipc.open_stream(pa.py_buffer(array)).read_next_batch().column(0)
    return array


def save_manifest(manifest: Manifest, store: StateStore) -> None:
    """Make this manifest and its checkpoints the store's only records."""
    attachments = _Attachments()
    # The store writes the JSON, because msgspec's own encoder refuses a path that is not valid UTF-8.
    plain = msgspec.to_builtins(manifest, enc_hook=attachments.encode)
    name = store.stage({"release": source_hash(), "manifest": plain}, attachments.arrays)
    store.commit(name, manifest.checkpoints.values())


def load_manifest(store: StateStore) -> Manifest | None:
    """Return the stored manifest, or None if it is absent, damaged or from another release."""
    if (record := store.load_indexed()) is None:
        return None
    if record.header["release"] != source_hash():
        return None
    attachments = _Attachments(map(record.array, range(len(record))))
    return msgspec.convert(record.header["manifest"], Manifest, dec_hook=attachments.decode, str_keys=True)
