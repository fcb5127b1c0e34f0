"""polars, pandas and Arrow tables: to Arrow, and results back to the kind that was given."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import pyarrow as pa

Frame = TypeVar("Frame")


def _is_from(library: str, frame: object) -> bool:
    """Without importing it: whoever has such a frame already has."""
    return library in sys.modules and isinstance(frame, sys.modules[library].DataFrame)


def to_arrow(frame: Any) -> pa.Table:
    if isinstance(frame, pa.Table):
        return frame
    if _is_from("polars", frame):
        return frame.to_arrow()
    if _is_from("pandas", frame):
        return _from_pandas(frame)
    lazy = "; collect() it first" if hasattr(frame, "collect") else ""
    raise TypeError(f"compute() takes a polars or pandas DataFrame or an Arrow Table, not {type(frame).__name__}{lazy}")


def _from_pandas(frame: Any) -> pa.Table:
    """The index's named levels are columns too, as in Qlib's frames."""
    levels = [
        (name, frame.index.get_level_values(place))
        for place, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    named = [*levels, *frame.items()]
    return pa.table([_pandas_column(values) for _, values in named], [str(name) for name, _ in named])


def _pandas_column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        # Mixed or foreign objects. As text they do no harm unused, and are refused where numbers are needed.
        return pa.array(values.astype("string"), from_pandas=True)


def like(frame: Frame, keys: Sequence[str], results: pa.Table) -> Frame:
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
