"""Converts the polars, pandas or Arrow frames of the Python interface to Arrow, and results to the same type."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pyarrow as pa

if TYPE_CHECKING:
    from kunbatch.pipeline.frame_input import ComputedTable

Frame = TypeVar("Frame")


def _is_from(library: str, frame: object) -> bool:
    """Return whether `frame` is a DataFrame of the library.

    The library is not imported here, because a caller with such a frame has already imported it.
    """
    return library in sys.modules and isinstance(frame, sys.modules[library].DataFrame)


def to_arrow(frame: Any, *, is_wide: bool, taker: str = "compute()") -> pa.Table:
    """Convert the caller's frame to an Arrow table. `is_wide` means that the frame has a column for each symbol.

    `taker` names the function or keyword that was given the frame, for an error message.
    """
    if isinstance(frame, pa.Table):
        return frame
    if _is_from("polars", frame):
        # At the newest level, text stays in polars' own layout instead of being copied. A wide frame has too little
        # text for that to matter.
        return frame.to_arrow(compat_level=None if is_wide else sys.modules["polars"].CompatLevel.newest())
    if _is_from("pandas", frame):
        return _from_pandas(frame, is_wide)
    message = f"{taker} takes a polars or pandas DataFrame or an Arrow Table, not {type(frame).__name__}"
    if hasattr(frame, "collect"):
        message += "; collect() it first"
    raise TypeError(message)


def detached(frame: Any) -> Any:
    """Return a copy of a pandas frame, or any other frame as it is.

    Arrow shares a pandas frame's memory, which the caller may change in place while a market still reads from it.
    """
    return frame.copy() if _is_from("pandas", frame) else frame


def joins_to_arrow(joins: object) -> object:
    """Return a value of `joins` with each of its frames detached, and converted to an Arrow table."""
    if isinstance(joins, list | tuple):
        return [joins_to_arrow(entry) for entry in joins]
    if isinstance(joins, Mapping):
        return {**joins, "path": _paths_to_arrow(joins.get("path"), is_wide=bool(joins.get("wide")))}
    return _paths_to_arrow(joins, is_wide=False)


def _paths_to_arrow(paths: object, *, is_wide: bool) -> object:
    """Return a join's `path` with each of its frames converted to an Arrow table."""
    if isinstance(paths, list | tuple):
        return [_paths_to_arrow(path, is_wide=is_wide) for path in paths]
    if paths is None or isinstance(paths, str | PathLike):
        return paths
    return to_arrow(detached(paths), is_wide=is_wide, taker="in place of a path, `joins`")


def _from_pandas(frame: Any, is_wide: bool) -> pa.Table:
    """Convert a pandas frame to Arrow.

    Named index levels become columns, because Qlib's frames keep the time and the symbol in the index.
    """
    has_unnamed_time_index = frame.index.names == [None] and frame.index.dtype.kind == "M"
    if has_unnamed_time_index and (is_wide or frame.columns.nlevels == 2):
        frame = frame.rename_axis("date")
    index_columns = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    columns = [*index_columns, *frame.items()]
    table = pa.table([_pandas_column(values) for _, values in columns], [str(name) for name, _ in columns])
    # Store the names of the column levels as pandas does in a Parquet file. They show which level holds the symbols.
    level_names = [{"name": str(name)} for name in frame.columns.names]
    return table.replace_schema_metadata({"pandas": json.dumps({"column_indexes": level_names})})


def _pandas_column(values: Any) -> pa.Array:
    """Convert a pandas column to an Arrow array. A column that Arrow cannot represent faithfully becomes text."""
    with suppress(pa.ArrowException, TypeError, OverflowError):
        column = pa.array(values, from_pandas=True)
        # Arrow converts times in several zones to the first time's zone. As text, each time keeps its own offset.
        if not _has_several_zones(values, column.type):
            return column
    # Text is harmless if no formula uses the column. If a formula does use it, only plain numbers are accepted.
    return pa.array(values.astype("string"), from_pandas=True)


def _has_several_zones(values: Any, arrow_type: pa.DataType) -> bool:
    """Return whether a pandas column holds datetime objects in more than one time zone."""
    if values.dtype != object or not getattr(arrow_type, "tz", None):
        return False
    zones = {str(getattr(value, "tzinfo", None)) for value in values.dropna()}
    return len(zones) > 1


def from_computed(frame: Frame, computed: ComputedTable) -> Frame:
    """Return the keys and the results that were computed for a frame, in the same type as that frame."""
    if computed.is_row_for_row:
        return _with_key_columns(frame, computed.key_names, computed.results)
    return _to_same_type(frame, computed.results)


def _to_same_type(frame: Frame, columns: pa.StructArray) -> Frame:
    """Convert columns to the same type as `frame`: polars, pandas or Arrow."""
    if _is_from("polars", frame):
        return cast(Frame, sys.modules["polars"].Series(columns).struct.unnest())
    table = pa.Table.from_struct_array(columns)
    return cast(Frame, table.to_pandas() if _is_from("pandas", frame) else table)


def _with_key_columns(frame: Frame, keys: Sequence[str], columns: pa.StructArray) -> Frame:
    """Return the frame's key columns followed by the result columns, in the same type as `frame`."""
    original: Any = frame
    results = _to_same_type(original, columns)
    if _is_from("polars", original):
        for key in reversed(keys):
            results.insert_column(0, original.get_column(key))
        return cast(Frame, results)
    if _is_from("pandas", original):
        table = results.set_axis(original.index)
        # If a key is an index level, no column has its name, so the key stays in the index.
        for key in reversed(keys):
            matches = [(name, values) for name, values in original.items() if str(name) == key]
            for name, values in reversed(matches):
                table.insert(0, name, values.array)
        return cast(Frame, table)
    return cast(Frame, pa.table([*original.select(keys).columns, *results.columns], [*keys, *results.column_names]))
