"""What a Parquet footer says about a file's columns besides their names and types."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.data.storage.output_metadata import labels_in

_PANDAS_KEY = b"pandas"
_PANDAS_PERIOD = "pandas.period"
_DELTA = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}


@dataclass(frozen=True)
class SchemaNotes:
    """The columns of a file that need special reading, by name, and what pandas recorded about the file."""

    # In files that kunbatch wrote: those that look ahead.
    labels: tuple[str, ...] = ()
    # Timestamps of the legacy type that Spark writes, which has no zone.
    int96: tuple[str, ...] = ()
    # Text that pyarrow cannot read as a dictionary.
    delta_encoded: tuple[str, ...] = ()
    # pandas Periods of a day, which are stored as counts of days.
    day_periods: tuple[str, ...] = ()
    # The names of the two levels of its columns, such as Price and Ticker.
    level_names: tuple[str, ...] = ()
    is_from_pandas: bool = False


def is_period(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == _PANDAS_PERIOD


def _is_day_period(field: pa.Field) -> bool:
    # pyarrow knows the type only once pandas has registered it. Until then it is in the field's metadata.
    if is_period(field.type):
        return bool(field.type.freq == "D")
    metadata = field.metadata or {}
    is_any_period = metadata.get(b"ARROW:extension:name") == _PANDAS_PERIOD.encode()
    return is_any_period and b'"D"' in metadata.get(b"ARROW:extension:metadata", b"")


def _level_names(schema: pa.Schema) -> tuple[str, ...]:
    if any(name.startswith("(") for name in schema.names):
        with suppress(ValueError, LookupError, TypeError):
            return tuple(str(level["name"]) for level in json.loads(schema.metadata[_PANDAS_KEY])["column_indexes"])
    return ()


def _physical_notes(schema: pa.Schema, metadata: pq.FileMetaData) -> tuple[list[str], list[str]]:
    """Return the columns that are INT96, and those that have a delta encoding of text in any row group."""
    int96, delta_encoded = [], []
    leaves = schema.names
    if metadata.num_columns != len(leaves):
        leaves = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    types = dict(zip(schema.names, schema.types, strict=True))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    for index, name in enumerate(leaves):
        if name in types and not pa.types.is_floating(types[name]):
            physical_type = metadata.schema.column(index).physical_type
            if physical_type == "INT96":
                int96.append(name)
            elif physical_type == "BYTE_ARRAY" and any(_DELTA & set(group.column(index).encodings) for group in groups):
                delta_encoded.append(name)
    return int96, delta_encoded


def notes_of(schema: pa.Schema, metadata: pq.FileMetaData | None) -> SchemaNotes:
    """Return the notes of a file or, without `metadata`, of a table in memory."""
    int96, delta_encoded = _physical_notes(schema, metadata) if metadata else ([], [])
    counts = [index for index, kind in enumerate(schema.types) if not pa.types.is_floating(kind)]
    is_from_pandas = _PANDAS_KEY in (schema.metadata or {})
    return SchemaNotes(
        labels=labels_in(schema),
        int96=tuple(int96),
        delta_encoded=tuple(delta_encoded),
        day_periods=tuple(schema.field(index).name for index in counts if _is_day_period(schema.field(index))),
        level_names=_level_names(schema),
        is_from_pandas=is_from_pandas,
    )
