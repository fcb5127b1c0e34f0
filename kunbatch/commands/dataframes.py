"""polars, pandas and Arrow tables: to Arrow, and results back to the kind that was given."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import pyarrow as pa

Frame = TypeVar("Frame")


def _is_from(library: str, frame: object) -> bool:
    """Without importing it: whoever has such a frame already has."""
    return library in sys.modules and isinstance(frame, sys.modules[library].DataFrame)


def to_arrow(frame: Any, *, is_wide: bool) -> pa.Table:
    if isinstance(frame, pa.Table):
        return frame
    if _is_from("polars", frame):
        return frame.to_arrow()
    if _is_from("pandas", frame):
        return _from_pandas(frame, is_wide)
    lazy = "; collect() it first" if hasattr(frame, "collect") else ""
    raise TypeError(f"compute() takes a polars or pandas DataFrame or an Arrow Table, not {type(frame).__name__}{lazy}")


def _from_pandas(frame: Any, is_wide: bool) -> pa.Table:
    """The index's named levels are columns too, as in Qlib's frames."""
    if frame.index.names == [None] and frame.index.dtype.kind == "M" and (is_wide or frame.columns.nlevels == 2):
        frame = frame.rename_axis("date")
    levels = [
        (name, frame.index.get_level_values(place))
        for place, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    named = [*levels, *frame.items()]
    table = pa.table([_pandas_column(values) for _, values in named], [str(name) for name, _ in named])
    # As in a file that pandas writes, the names of the columns' levels say which holds the symbols.
    level_names = [{"name": str(name)} for name in frame.columns.names]
    return table.replace_schema_metadata({"pandas": json.dumps({"column_indexes": level_names})})


def _pandas_column(values: Any) -> pa.Array:
    with suppress(pa.ArrowException, TypeError, OverflowError):
        column = pa.array(values, from_pandas=True)
        # Arrow would put times of several zones in the first one's. As text, each keeps its offset.
        is_zoned_objects = values.dtype == object and getattr(column.type, "tz", None)
        if not (is_zoned_objects and len({str(getattr(value, "tzinfo", None)) for value in values.dropna()}) > 1):
            return column
    # Mixed or foreign objects. As text they do no harm unused, and are read as numbers only if they are plain ones.
    return pa.array(values.astype("string"), from_pandas=True)


def of_same_kind(frame: Frame, table: pa.Table) -> Frame:
    """Return the table as a frame of the given one's library."""
    if _is_from("polars", frame):
        return cast(Frame, sys.modules["polars"].from_arrow(table, rechunk=False))
    return cast(Frame, table.to_pandas() if _is_from("pandas", frame) else table)


def beside_keys(frame: Frame, keys: Sequence[str], results: pa.Table) -> Frame:
    """The frame's own key columns, and then the results."""
    given: Any = frame
    if _is_from("polars", given):
        return cast(Frame, given[list(keys)].hstack(sys.modules["polars"].from_arrow(results, rechunk=False)))
    if _is_from("pandas", given):
        table = results.to_pandas().set_axis(given.index)
        for name, values in reversed(
            [(name, each) for key in keys for name, each in given.items() if str(name) == key]
        ):
            table.insert(0, name, values.array)
        return cast(Frame, table)
    return cast(Frame, pa.table([*given.select(keys).columns, *results.columns], [*keys, *results.column_names]))
