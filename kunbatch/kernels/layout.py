"""How a chunk lies in a device's memory. include/chunk.h declares the same."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kunbatch.fuse import Sweep
from kunbatch.ir import Node
from kunbatch.plan import Kernel, Plan

TILE = 32
# Up to this many rows, a window is walked with constant bounds, so the panels always hold that much of its tail.
SHORT_WINDOW = 256
# What every cross-section may take beside its operator's own: its groups, its members, and two buffers to sort in.
_SECTION_ARRAYS = 12

_POINTERS = ("columns", "outputs", "panels", "bars", "history", "own_rows", "row_starts", "states", "tails", "moves")
_CHUNK = np.dtype(
    [(name, np.uintp) for name in (*_POINTERS, "scratch")]
    + [(name, np.int64) for name in ("column_stride", "panel_stride", "tile_stride", "array_bytes", "team_bytes")]
    + [(name, np.int32) for name in ("tail", "rows", "rows_to_do", "tiles", "rows_before", "items", "tasks", "teams")],
    align=True,
)


def argument(fields: Mapping[str, int]) -> NDArray[np.void]:
    return np.array(tuple(fields[name] for name in _CHUNK.names or ()), _CHUNK)


def padded(symbols: int) -> int:
    return math.ceil(symbols / TILE) * TILE


def tail_rows(plan: Plan, stream_rows: int) -> dict[Node, int]:
    """No long window walks past the stream's first row, so no tail need be longer than the stream."""
    return {series: min(rows, max(SHORT_WINDOW, stream_rows)) for series, rows in plan.tails.items()}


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


def array_bytes(symbols: int) -> int:
    """A cross-section's work array has a float64 for each bar of a time, and a few to spare."""
    return (padded(symbols) + TILE) * 8


def _sections(plan: Plan) -> list[Kernel]:
    return [kernel for kernel in plan.kernels if kernel.sweep is Sweep.TIMES]


def team_bytes(plan: Plan, symbols: int) -> int:
    """The work arrays of one team of threads, which takes one time at once."""
    nodes = (node for kernel in _sections(plan) for node in kernel.nodes)
    return max((_SECTION_ARRAYS + node.op.memory + len(node.series) for node in nodes), default=0) * array_bytes(
        symbols
    )


def teams_per_row(plan: Plan) -> int:
    """More than one keeps a device busy on a short chunk. Each costs memory."""
    return min(4, max((len(kernel.groups) for kernel in _sections(plan)), default=0))
