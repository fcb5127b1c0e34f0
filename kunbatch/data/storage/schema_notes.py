"""Finds the columns of a Parquet file that need special handling, from the metadata in its footer."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.data.storage.output_metadata import labels_in

_PANDAS_KEY = b"pandas"
_PANDAS_PERIOD = "pandas.period"
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}


@dataclass(frozen=True)
class SchemaNotes:
    """The names of a file's columns that need special handling, and what pandas recorded about the file."""

    # The label columns, which look into the future, if kunbatch wrote the file.
    labels: tuple[str, ...] = ()
    # The timestamp columns of the legacy INT96 type, which Spark writes and which has no time zone.
    int96: tuple[str, ...] = ()
    # The text columns with a delta encoding, which pyarrow cannot read as dictionary arrays.
    delta_encoded: tuple[str, ...] = ()
    # The columns of daily pandas Periods, which are stored as counts of days.
    day_periods: tuple[str, ...] = ()
    # If the file has pandas columns of two levels: the names of the levels, such as Price and Ticker.
    level_names: tuple[str, ...] = ()
    # Whether the file has pandas' metadata.
    is_from_pandas: bool = False


def is_period(kind: pa.DataType) -> bool:
    """Return whether a type is pandas' Period extension type."""
    return getattr(kind, "extension_name", None) == _PANDAS_PERIOD


def _is_day_period(field: pa.Field) -> bool:
    """Return whether a column holds pandas Periods of one day."""
    # pyarrow knows the extension type only once pandas has registered it. Until then, the type's name is found in the
    # field's metadata.
    if is_period(field.type):
        return bool(field.type.freq == "D")
    metadata = field.metadata or {}
    is_any_period = metadata.get(b"ARROW:extension:name") == _PANDAS_PERIOD.encode()
    return is_any_period and b'"D"' in metadata.get(b"ARROW:extension:metadata", b"")


def _level_names(schema: pa.Schema) -> tuple[str, ...]:
    """Return the level names of pandas' multi-level columns, provided that some column's name looks like a tuple."""
    if any(name.startswith("(") for name in schema.names):
        with suppress(ValueError, LookupError, TypeError):
            levels = json.loads(schema.metadata[_PANDAS_KEY])["column_indexes"]
            return tuple(str(level["name"]) for level in levels)
    return ()


def _physical_notes(schema: pa.Schema, metadata: pq.FileMetaData) -> tuple[list[str], list[str]]:
    """Return the names of the INT96 columns, and of the text columns that are delta-encoded in any row group."""
    int96 = []
    delta_encoded = []
    # Parquet stores a nested column as several leaf columns, and the metadata is indexed by leaf.
    leaves = schema.names
    if metadata.num_columns != len(leaves):
        leaves = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    types = dict(zip(schema.names, schema.types, strict=True))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    for index, name in enumerate(leaves):
        if name not in types or pa.types.is_floating(types[name]):
            continue
        physical_type = metadata.schema.column(index).physical_type
        if physical_type == "INT96":
            int96.append(name)
        elif physical_type == "BYTE_ARRAY":
            encodings = (group.column(index).encodings for group in groups)
            if any(map(_DELTA_ENCODINGS.intersection, encodings)):
                delta_encoded.append(name)
    return int96, delta_encoded


def notes_of(schema: pa.Schema, metadata: pq.FileMetaData | None) -> SchemaNotes:
    """Return the schema notes of a file. For a table in memory, pass None as `metadata`."""
    int96, delta_encoded = _physical_notes(schema, metadata) if metadata else ([], [])
    non_floats = [schema.field(index) for index, kind in enumerate(schema.types) if not pa.types.is_floating(kind)]
    return SchemaNotes(
        labels=labels_in(schema),
        int96=tuple(int96),
        delta_encoded=tuple(delta_encoded),
        day_periods=tuple(field.name for field in non_floats if _is_day_period(field)),
        level_names=_level_names(schema),
        is_from_pandas=_PANDAS_KEY in (schema.metadata or {}),
    )
