"""How a chunk lies in a device's memory. include/chunk.h declares the same."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan

TILE = 32
# Up to this many rows, a window is walked with constant bounds, so the panels always hold that much of its tail.
SHORT_WINDOW = 256

_FIELDS = {
    np.uintp: "columns outputs panels panel_starts bars history own_rows anchors row_starts states tails moves table"
    " scratch",
    np.int64: "column_stride output_stride tile_stride array_bytes team_bytes",
    np.int32: "rows tiles rows_before items first_task tasks teams phase first_tile first_step steps",
}
_CHUNK = np.dtype([(name, kind) for kind, names in _FIELDS.items() for name in names.split()], align=True)


def argument(fields: Mapping[str, int]) -> NDArray[np.void]:
    """Fields that a kernel does not read may be left out."""
    return np.array(tuple(fields.get(name, 0) for name in _CHUNK.names or ()), _CHUNK)


def padded(symbols: int) -> int:
    return math.ceil(symbols / TILE) * TILE


def column_stride(values: int) -> int:
    # An odd number of tiles, so that a cell's outputs do not all fall in one set of the CPU's cache.
    return (math.ceil(values / TILE) | 1) * TILE


def tail_rows(plan: Plan, stream_rows: int) -> dict[Node, int]:
    """No long window reads past the stream's first row, so no tail need be longer than the stream."""
    return {series: min(rows, max(SHORT_WINDOW, stream_rows)) for series, rows in plan.look_back_rows.items()}


def tail_rooms(plan: Plan, tails: Mapping[Node, int]) -> list[int]:
    """For each panel, the longest tail of the series that it holds in turn."""
    rooms = [0] * plan.panels
    for kernel in plan.kernels:
        for series, panel in kernel.panels.stores.items():
            rooms[panel] = max(rooms[panel], tails.get(series, 0))
    return rooms


def moves(plan: Plan, tails: Mapping[Node, int]) -> tuple[NDArray[np.int64], list[range]]:
    """A Move for each tail, and for each kernel those of the panels that it fills."""
    table: list[tuple[int, int, int]] = []
    after, start = [], 0
    for kernel in plan.kernels:
        first = len(table)
        for series, panel in kernel.panels.stores.items():
            if series in tails:
                table.append((panel, start, tails[series]))
                start += tails[series]
        after.append(range(first, len(table)))
    return np.array(table, np.int64).reshape(-1, 3), after
