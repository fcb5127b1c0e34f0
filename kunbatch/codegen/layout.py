"""Computes the sizes and positions of a chunk's columns, panels and look-back buffers in a device's memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.chunk import Band, Chunk
from kunbatch.codegen.interface import LOOK_BACK_DTYPE, TILE
from kunbatch.ir.analysis import look_back_buffer_rows
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import is_long_window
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


def padded_size(band: Band) -> int:
    """Return the number of a band's cells once its lanes are rounded up to whole tiles."""
    return band.rows * padded(band.lanes)


def pad_to_tiles(band: Band, values: NDArray[Any], dtype: DTypeLike, padding: int = 0) -> NDArray[Any]:
    """Return a [row, lane] array of a band, which may be flattened, as rows of whole tiles."""
    grid = np.empty((values.size // band.lanes, padded(band.lanes)), dtype)
    grid[:, : band.lanes] = values.reshape(-1, band.lanes)
    grid[:, band.lanes :] = padding
    return grid


def history(band: Band, precision: str) -> NDArray[np.floating]:
    """Return the kernels' array `history`: the number of each symbol's rows before the band."""
    rows = np.clip(band.history, -_MAX_HISTORY, _MAX_HISTORY)
    return pad_to_tiles(band, rows, precision, -_MAX_HISTORY).ravel()


def per_lane(band: Band, values: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return a number for each lane, as the kernels' arrays `own_rows` and `anchors` hold it."""
    # Kernels have a fast path for a tile whose lanes all have the same number. Padding with the last lane's number lets
    # the last tile use that path too.
    return pad_to_tiles(band, values, np.float64, values[-1]).ravel()


def calendar_grid(chunk: Chunk, band: Band, node: Node, precision: str) -> NDArray[np.floating]:
    """Return a calendar input as the kernels read it, with a value for each cell of a band."""
    assert node.op.reference is not None
    values = np.broadcast_to(node.op.reference(chunk.calendar_of(band)), (band.rows, band.lanes))
    return pad_to_tiles(band, values, precision).ravel()


def column_stride(values: int) -> int:
    """Return the distance between two columns that each hold this many values."""
    # The distance is an odd number of tiles, so that a cell's outputs do not all fall in one set of the CPU's cache.
    return (math.ceil(values / TILE) | 1) * TILE


def output_bytes(plan: Plan, stride: int) -> int:
    """Return the size of a plan's outputs: their values, followed by a validity bit for each value."""
    return len(plan.outputs) * (stride * np.dtype(plan.precision).itemsize + stride // 8)


def split_outputs(
    plan: Plan, stride: int, outputs: NDArray[np.uint8]
) -> tuple[NDArray[np.floating], NDArray[np.uint8]]:
    """Return the values and the validity bitmaps in the bytes of a plan's outputs, each with a row for each output."""
    count = len(plan.outputs)
    value_bytes = count * stride * np.dtype(plan.precision).itemsize
    values = outputs[:value_bytes].view(plan.precision).reshape(count, stride)
    return values, outputs[value_bytes : output_bytes(plan, stride)].reshape(count, -1)


def least_look_back_lengths(plan: Plan) -> dict[Node, int]:
    """Return the number of rows that each series' look-back buffer has, however few rows have been computed.

    Short windows and shifts read those rows without a test. Long windows never read before the first computed row.
    """
    nodes = (node for kernel in plan.kernels for node in kernel.nodes if not is_long_window(node))
    read_untested = look_back_buffer_rows(nodes)
    return {series: min(read_untested.get(series, 0), SHORT_WINDOW) for series in plan.look_back_rows}


def look_back_lengths(plan: Plan, least: Mapping[Node, int], computed_rows: int) -> dict[Node, int]:
    """Return the length in rows of each series' look-back buffer, for symbols that have up to `computed_rows` rows.

    `least` is the result of `least_look_back_lengths`.
    """
    return {series: min(rows, max(1, least[series], computed_rows)) for series, rows in plan.look_back_rows.items()}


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
