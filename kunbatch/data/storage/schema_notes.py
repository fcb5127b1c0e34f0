"""Finds the columns of a Parquet file that need special handling, from the metadata in its footer."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace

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


class NotesReader:
    """Finds the schema notes of files that all have one schema. What the schema alone decides is worked out once."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        non_floats = [field for field in schema if not pa.types.is_floating(field.type)]
        # The notes of a table in memory, which has no physical types or encodings.
        self.of_schema = SchemaNotes(
            labels=labels_in(schema),
            day_periods=tuple(field.name for field in non_floats if _is_day_period(field)),
            level_names=_level_names(schema),
            is_from_pandas=_PANDAS_KEY in (schema.metadata or {}),
        )
        self._names = schema.names
        self._non_float_names = {field.name for field in non_floats}

    def of_file(self, metadata: pq.FileMetaData) -> SchemaNotes:
        """Return the notes of a file, which include its INT96 columns and its delta-encoded text columns."""
        int96 = []
        delta_encoded = []
        # Parquet stores a nested column as several leaf columns, and the metadata is indexed by leaf.
        leaves = self._names
        if metadata.num_columns != len(leaves):
            leaves = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
        for index, name in enumerate(leaves):
            if name not in self._non_float_names:
                continue
            physical_type = metadata.schema.column(index).physical_type
            if physical_type == "INT96":
                int96.append(name)
            elif physical_type == "BYTE_ARRAY":
                groups = map(metadata.row_group, range(metadata.num_row_groups))
                if any(_DELTA_ENCODINGS.intersection(group.column(index).encodings) for group in groups):
                    delta_encoded.append(name)
        if not (int96 or delta_encoded):
            return self.of_schema
        return replace(self.of_schema, int96=tuple(int96), delta_encoded=tuple(delta_encoded))
