"""How each kind of kernel cuts a chunk into jobs, and the work space that they need."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kunbatch.codegen.layout import TILE, padded
from kunbatch.passes.fusion import KernelKind
from kunbatch.plan import Kernel, Plan

# The fields of Chunk that differ from launch to launch.
Work = dict[str, int]

# What every cross-section may take beside its operator's own: its groups, its members, and two buffers, to sort in or
# to line series up in.
_SECTION_ARRAYS = 12
# More than one keeps a device busy on a short chunk.
_MOST_TEAMS_PER_ROW = 4
# As in include/scan.h: two summaries for each block of each symbol.
_BLOCK = 16
_BLOCK_BYTES = 2 * 10 * 8 * TILE
_SUM_BLOCKS, _SCAN_RUNS, _FINISH_ROWS = range(3)
# What include/wavelet.h takes. A stretch is no shorter than the window, so at most half of what it sorts is overlap.
_ORDER_ARRAYS = 12
_SHORTEST_STRETCH = 1024
# Enough for long windows to take all symbols at once, in a chunk as long as they are.
_LONG_WINDOW_CELL_BYTES = 32
# As in include/validity.h.
_MARKED_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class ChunkExtent:
    """A chunk, or the largest of a stream."""

    symbols: int
    # With those read ahead, and without.
    rows: int
    own_rows: int
    # The stream's rows before it, and the largest of its anchors.
    rows_before: int
    anchor: int

    @property
    def tiles(self) -> int:
        return padded(self.symbols) // TILE

    def back(self, length: int) -> int:
        return min(length - 1, self.rows_before)


def launches(plan: Plan, kernel: Kernel, extent: ChunkExtent, scratch: int) -> Iterator[Work]:
    """In order. One with `team_bytes` may have only as many teams as fit the scratch."""
    match kernel.kind:
        case KernelKind.CELLS:
            yield {"steps": extent.own_rows if plan.needs_only_bars(kernel) else extent.rows}
        case KernelKind.SYMBOLS:
            yield {"items": extent.tiles, "tasks": len(kernel.groups), "steps": 1}
        case KernelKind.TIMES:
            yield {"items": extent.rows, "tasks": len(kernel.groups), **_section_arrays(kernel, extent.symbols)}
        case KernelKind.BLOCKS:
            for task, length in enumerate(_lengths(kernel)):
                yield from ({"first_task": task, "tasks": 1, **work} for work in _scan(length, extent, scratch))
        case KernelKind.STRETCHES:
            for task, length in enumerate(_lengths(kernel)):
                steps = math.ceil(extent.rows / max(length, _SHORTEST_STRETCH))
                work = {"first_task": task, "tasks": 1, "items": steps * padded(extent.symbols), "steps": steps}
                yield work | _order_arrays(length, extent)


def marking(outputs: int, stride: int) -> Work:
    return {"items": math.ceil(stride / _MARKED_AT_ONCE), "tasks": outputs}


def _lengths(kernel: Kernel) -> list[int]:
    return [group[0].attributes["n"] for group in kernel.groups]


def _arrays(count: int, length: int) -> Work:
    """A work array has a float64 for each of so many values, and a few to spare."""
    size = (padded(length) + TILE) * 8
    return {"array_bytes": size, "team_bytes": count * size}


def _section_arrays(kernel: Kernel, symbols: int) -> Work:
    return _arrays(_SECTION_ARRAYS + max(node.work_arrays for node in kernel.nodes), symbols)


def _order_arrays(length: int, extent: ChunkExtent) -> Work:
    return _arrays(_ORDER_ARRAYS, min(extent.back(length) + extent.rows, length + max(length, _SHORTEST_STRETCH)))


def _blocks(length: int, extent: ChunkExtent) -> range:
    return range(-extent.back(length) // _BLOCK, math.ceil((extent.rows + min(length, extent.anchor)) / _BLOCK))


def _scan(length: int, extent: ChunkExtent, scratch: int) -> Iterator[Work]:
    blocks = _blocks(length, extent)
    at_once = scratch // (len(blocks) * _BLOCK_BYTES)
    for first in range(0, extent.tiles, at_once):
        work = {"first_tile": first, "first_step": blocks.start, "steps": len(blocks)}
        for phase in (_SUM_BLOCKS, _SCAN_RUNS, _FINISH_ROWS):
            yield work | {"phase": phase, "items": min(at_once, extent.tiles - first) * len(blocks)}


def scratch_per_row(plan: Plan, symbols: int) -> int:
    """What a chunk's row adds to the work space."""
    sizes = [0]
    for kernel in plan.kernels:
        if kernel.kind is KernelKind.TIMES:
            sizes.append(min(_MOST_TEAMS_PER_ROW, len(kernel.groups)) * _section_arrays(kernel, symbols)["team_bytes"])
        elif kernel.kind in (KernelKind.BLOCKS, KernelKind.STRETCHES):
            sizes.append(_LONG_WINDOW_CELL_BYTES * padded(symbols))
    return max(sizes)


def scratch_bytes(plan: Plan, extent: ChunkExtent, most_teams: Mapping[KernelKind, int]) -> int:
    """As much as is of use, within the rows' share. Long windows always get enough for one tile or team."""
    least, useful = [0], [0]
    for kernel in plan.kernels:
        if kernel.kind is KernelKind.TIMES:
            useful.append(most_teams[kernel.kind] * _section_arrays(kernel, extent.symbols)["team_bytes"])
        elif kernel.kind is KernelKind.BLOCKS:
            least.append(len(_blocks(max(_lengths(kernel)), extent)) * _BLOCK_BYTES)
            useful.append(extent.tiles * least[-1])
        elif kernel.kind is KernelKind.STRETCHES:
            least.append(_order_arrays(max(_lengths(kernel)), extent)["team_bytes"])
            useful.append(most_teams[kernel.kind] * least[-1])
    return max(*least, min(max(useful), scratch_per_row(plan, extent.symbols) * extent.rows))
