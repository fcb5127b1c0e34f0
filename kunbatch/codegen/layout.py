"""Computes the sizes and positions of a chunk's columns, panels and look-back buffers in a device's memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.chunk import Chunk
from kunbatch.codegen.interface import LOOK_BACK_DTYPE, TILE
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan

# A window of up to this many rows is looped over with constant bounds. Its panel must therefore hold its whole
# look-back, even if the stream is shorter.
SHORT_WINDOW = 256
# A symbol's row count is clipped to this limit. The limit is far longer than any window, yet small enough that float32
# holds the count exactly even after a chunk's rows are added.
_MAX_HISTORY = 1 << 23


def padded(symbols: int) -> int:
    """Round a number of symbols up to whole tiles."""
    return math.ceil(symbols / TILE) * TILE


def pad_to_tiles(chunk: Chunk, values: NDArray[Any], dtype: DTypeLike, padding: int = 0) -> NDArray[Any]:
    """Return a [row, symbol] array of a chunk, which may be flattened, as rows of whole tiles."""
    grid = np.empty((values.size // chunk.symbols, padded(chunk.symbols)), dtype)
    grid[:, : chunk.symbols] = values.reshape(-1, chunk.symbols)
    grid[:, chunk.symbols :] = padding
    return grid


def history(chunk: Chunk, precision: str) -> NDArray[np.floating]:
    """Return the kernels' array `history`: the number of each symbol's rows before the chunk."""
    rows = np.clip(chunk.symbol_rows_before, -_MAX_HISTORY, _MAX_HISTORY)
    return pad_to_tiles(chunk, rows, precision, -_MAX_HISTORY).ravel()


def calendar_grid(chunk: Chunk, node: Node, precision: str) -> NDArray[np.floating]:
    """Return a calendar input as the kernels read it, with a value for each row of each symbol."""
    values = chunk.calendar_input(node.op.reference)
    if chunk.skips_gaps:
        values = chunk.pack(values.astype(precision).ravel())
    return pad_to_tiles(chunk, values, precision).ravel()


def column_stride(values: int) -> int:
    """Return the distance between two columns that each hold this many values."""
    # The distance is an odd number of tiles, so that a cell's outputs do not all fall in one set of the CPU's cache.
    return (math.ceil(values / TILE) | 1) * TILE


def look_back_lengths(plan: Plan, stream_rows: int) -> dict[Node, int]:
    """Return the length in rows of each series' look-back buffer.

    A long window never reads before the stream's first row, so its buffer need not be longer than the stream.
    """
    return {series: min(rows, max(SHORT_WINDOW, stream_rows)) for series, rows in plan.look_back_rows.items()}


def reserved_look_back_rows(plan: Plan, look_backs: Mapping[Node, int]) -> list[int]:
    """Return the number of look-back rows to reserve in each panel, which is enough for every series stored in it."""
    reserved = [0] * plan.panels
    for kernel in plan.kernels:
        for series, panel in kernel.panels.stores.items():
            reserved[panel] = max(reserved[panel], look_backs.get(series, 0))
    return reserved


def look_back_table(plan: Plan, look_backs: Mapping[Node, int]) -> tuple[NDArray[np.void], list[range]]:
    """Return a table with one LookBackBuffer struct per buffer, and the buffers that belong to each kernel.

    A buffer belongs to the kernel that fills its panel.
    """
    entries: list[tuple[int, int, int]] = []
    by_kernel = []
    start = 0
    for kernel in plan.kernels:
        first = len(entries)
        for series, panel in kernel.panels.stores.items():
            if series in look_backs:
                entries.append((panel, start, look_backs[series]))
                start += look_backs[series]
        by_kernel.append(range(first, len(entries)))
    table = np.zeros(len(entries), LOOK_BACK_DTYPE)
    # The fields are set by name, so their order in the struct does not matter.
    table["panel"], table["start"], table["rows"] = np.array(entries, np.int64).reshape(-1, 3).T
    return table, by_kernel
