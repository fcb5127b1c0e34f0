"""Divides a chunk into jobs for each kind of kernel, and sizes the thread blocks and scratch memory that they need.

A launch runs one job for each pair of an item and a task. A task is one of the kernel's groups of operators, and an
item is a part of the chunk: a tile of symbols, a time, a block of a tile's rows, or a stretch of a symbol's rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kunbatch.codegen.interface import (
    CROSS_SECTION_ARRAYS,
    GPU_MAX_THREADS,
    SCAN_BLOCK,
    SCORE_LANES,
    SCORE_SUMS,
    SUMMARIES_PER_BLOCK,
    TALLY_BYTES_PER_VALUE,
    TALLY_FIXED_BYTES,
    TILE,
    VALIDITY_JOB_BARS,
    WAVELET_ARRAYS,
    WORK_VALUE_BYTES,
    ScanPhase,
    summary_fields,
)
from kunbatch.codegen.layout import padded
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import KernelKind
from kunbatch.plan import Kernel, Plan
from kunbatch.runtime.device import ThreadBlock

# The fields of the kernel argument that differ from launch to launch.
LaunchFields = dict[str, int]

# The thread block of the kernels that copy look-back buffers and write validity bitmaps.
COPY_THREAD_BLOCK = ThreadBlock(256)
# A ring usually takes one load and one store, which is far less work than starting a job on the CPU.
_RINGS_PER_JOB = 16
# Several thread blocks per row keep a device busy on a short chunk.
_MAX_THREAD_BLOCKS_PER_ROW = 4
# The scorer's work arrays: one to count in, and the new ranks of the factor and of the label.
_SCORE_ARRAYS = 3
# A stretch is a run of one symbol's rows that are sorted together. It has at least this many rows, and is also at least
# as long as the window, so at most half of the sorted rows are look-back.
_MIN_STRETCH_ROWS = 1024
# With this much scratch memory per cell, long windows can process all symbols at once, provided that the chunk is as
# long as the windows.
_LONG_WINDOW_CELL_BYTES = 32


@dataclass(frozen=True)
class ChunkExtent:
    """The dimensions of one chunk, or of the largest chunk of a stream."""

    symbols: int
    # The number of rows in the chunk, with and without the look-ahead rows.
    rows: int
    own_rows: int
    # The number of the stream's rows that come before the chunk.
    rows_before: int
    # The largest of the symbols' anchors (see Band.anchors).
    anchor: int

    @property
    def tiles(self) -> int:
        return padded(self.symbols) // TILE

    def look_back(self, length: int) -> int:
        """Return how many rows before the chunk a window of this length reads."""
        return min(length - 1, self.rows_before)


def thread_blocks(symbols: int, item_bytes: int) -> dict[KernelKind, ThreadBlock]:
    """Return the thread block to request for each kind of kernel. Cell kernels have a fixed shape instead."""
    return {
        KernelKind.SYMBOLS: ThreadBlock(TILE),
        KernelKind.BLOCKS: ThreadBlock(TILE),
        KernelKind.TIMES: cross_section_thread_block(symbols, item_bytes),
        KernelKind.STRETCHES: ThreadBlock(512, 96 << 10),
    }


def cross_section_thread_block(symbols: int, item_bytes: int) -> ThreadBlock:
    """Return the thread block for cross-sections of up to this many symbols."""
    # A merge sort has two buffers, whose entries are each twice the size of a value.
    sort_bytes = 4 * item_bytes + 2
    # This allows for ranks in groups, and is also enough for two series in float64 with their partial sums.
    tally_bytes = 2 * item_bytes + TALLY_BYTES_PER_VALUE + 4
    fast_bytes = max(sort_bytes, tally_bytes) * symbols + TALLY_FIXED_BYTES + 256
    if symbols <= 1024:
        return ThreadBlock(128, fast_bytes)
    if fast_bytes <= 110 << 10:
        return ThreadBlock(GPU_MAX_THREADS // 2, fast_bytes)
    # Two blocks do not fit in a multiprocessor's shared memory, so a single block uses all of the multiprocessor's
    # threads.
    return ThreadBlock(GPU_MAX_THREADS, fast_bytes)


def score_thread_block(symbols: int) -> ThreadBlock:
    """Return the thread block of the scorer's kernel, which has a thread for each lane of its sums (see score.h)."""
    lanes = SCORE_LANES if symbols > 1024 else 128
    return ThreadBlock(lanes, lanes * SCORE_SUMS * WORK_VALUE_BYTES)


def score_arrays(symbols: int) -> LaunchFields:
    """Return the fields that size the scratch memory of a thread block that scores a factor against a label."""
    arrays = _work_arrays(_SCORE_ARRAYS, symbols)
    arrays["thread_block_bytes"] += SCORE_LANES * SCORE_SUMS * WORK_VALUE_BYTES
    return arrays


def cross_section_arrays(symbols: int, series: int) -> LaunchFields:
    """Return the fields that size the scratch memory of a thread block for a cross-section of this many series."""
    # `Values` in groups.h skips one place in every 17.
    return _work_arrays(CROSS_SECTION_ARRAYS + series, symbols + symbols // 16)


def launches(plan: Plan, kernel: Kernel, extent: ChunkExtent, scratch: int) -> Iterator[LaunchFields]:
    """Yield the fields of each launch that the kernel needs for a chunk, in order.

    A launch that sets `thread_block_bytes` may have only as many thread blocks as fit in the `scratch` bytes.
    """
    match kernel.kind:
        case KernelKind.CELLS:
            yield {"steps": extent.own_rows if plan.needs_only_bars(kernel) else extent.rows}
        case KernelKind.SYMBOLS:
            yield {"items": extent.tiles, "tasks": len(kernel.groups), "steps": 1}
        case KernelKind.TIMES:
            yield {"items": extent.rows, "tasks": len(kernel.groups), **_cross_section_arrays(kernel, extent.symbols)}
        case KernelKind.BLOCKS:
            for task, (window, *_) in enumerate(kernel.groups):
                for fields in _scan_launches(window, extent, scratch):
                    yield {"first_task": task, "tasks": 1, **fields}
        case KernelKind.STRETCHES:
            for task, length in enumerate(_window_lengths(kernel)):
                steps = math.ceil(extent.rows / max(length, _MIN_STRETCH_ROWS))
                fields = {"first_task": task, "tasks": 1, "items": steps * padded(extent.symbols), "steps": steps}
                yield fields | _wavelet_arrays(length, extent)


def with_thread_blocks(fields: LaunchFields, max_blocks: int, scratch: int) -> LaunchFields:
    """Return a launch's fields, with as many thread blocks as its jobs, the device and the `scratch` bytes allow."""
    count = min(fields["items"] * fields["tasks"], max_blocks)
    if "thread_block_bytes" in fields:
        count = min(count, scratch // fields["thread_block_bytes"])
    return fields | {"thread_blocks": count}


def validity_launch(outputs: int, stride: int) -> LaunchFields:
    """Return the fields of the launch that writes the outputs' validity bitmaps."""
    return {"items": math.ceil(stride / VALIDITY_JOB_BARS), "tasks": outputs}


def ring_launch(tiles: int, rings: int) -> LaunchFields:
    """Return the fields of the launch that advances the rings of a stream of single rows."""
    steps = max(1, math.ceil(rings / _RINGS_PER_JOB))
    return {"items": tiles * steps, "tasks": 1, "steps": steps}


def _window_lengths(kernel: Kernel) -> list[int]:
    return [group[0].attributes["n"] for group in kernel.groups]


def _work_arrays(count: int, length: int) -> LaunchFields:
    """Return the fields that give each thread block `count` work arrays of `length` values, plus a tile to spare."""
    size = (padded(length) + TILE) * WORK_VALUE_BYTES
    return {"array_bytes": size, "thread_block_bytes": count * size}


def _cross_section_arrays(kernel: Kernel, symbols: int) -> LaunchFields:
    return cross_section_arrays(symbols, max(len(node.series) for node in kernel.nodes))


def _wavelet_arrays(length: int, extent: ChunkExtent) -> LaunchFields:
    rows = min(extent.look_back(length) + extent.rows, length + max(length, _MIN_STRETCH_ROWS))
    return _work_arrays(WAVELET_ARRAYS, rows)


def _scan_blocks(length: int, extent: ChunkExtent) -> range:
    """Return the numbers of the blocks of rows that a long window may read in this chunk."""
    first = -extent.look_back(length) // SCAN_BLOCK
    return range(first, math.ceil((extent.rows + min(length, extent.anchor)) / SCAN_BLOCK))


def _scan_tile_bytes(window: Node, extent: ChunkExtent) -> int:
    """Return the bytes of scratch memory for a long window's float64 summaries of one tile."""
    summaries = len(_scan_blocks(window.window_length, extent)) * SUMMARIES_PER_BLOCK
    return summaries * summary_fields(window.window_kernel) * 8 * TILE


def _scan_launches(window: Node, extent: ChunkExtent, scratch: int) -> Iterator[LaunchFields]:
    """Yield every phase of a long window, for as many tiles at a time as fit in the scratch memory."""
    blocks = _scan_blocks(window.window_length, extent)
    at_once = scratch // _scan_tile_bytes(window, extent)
    for first in range(0, extent.tiles, at_once):
        items = min(at_once, extent.tiles - first) * len(blocks)
        fields = {"first_tile": first, "first_step": blocks.start, "steps": len(blocks), "items": items}
        for phase in ScanPhase:
            yield fields | {"phase": int(phase)}


def scratch_per_row(plan: Plan, symbols: int) -> int:
    """Return the bytes of scratch memory that the memory budget allows for each row of a chunk."""
    sizes = [0]
    for kernel in plan.kernels:
        if kernel.kind is KernelKind.TIMES:
            blocks = min(_MAX_THREAD_BLOCKS_PER_ROW, len(kernel.groups))
            sizes.append(blocks * _cross_section_arrays(kernel, symbols)["thread_block_bytes"])
        elif kernel.kind in (KernelKind.BLOCKS, KernelKind.STRETCHES):
            sizes.append(_LONG_WINDOW_CELL_BYTES * padded(symbols))
    return max(sizes)


def least_scratch(kernel: Kernel, extent: ChunkExtent) -> int:
    """Return the bytes of scratch memory that a kernel needs for one thread block, or for one tile of a scan."""
    match kernel.kind:
        case KernelKind.TIMES:
            return _cross_section_arrays(kernel, extent.symbols)["thread_block_bytes"]
        case KernelKind.BLOCKS:
            return max(_scan_tile_bytes(window, extent) for window, *_ in kernel.groups)
        case KernelKind.STRETCHES:
            return _wavelet_arrays(max(_window_lengths(kernel)), extent)["thread_block_bytes"]
    return 0


def scratch_bytes(
    plan: Plan, extent: ChunkExtent, max_thread_blocks: Mapping[KernelKind, int], least_budget: int = 0
) -> int:
    """Return the bytes of scratch memory to allocate: as many as the kernels can use, up to the chunk's budget.

    A kernel always gets enough for one tile or one thread block, even if that exceeds the budget.
    """
    required = [0]
    useful = [0]
    for kernel in plan.kernels:
        if least := least_scratch(kernel, extent):
            required.append(least)
            at_once = extent.tiles if kernel.kind is KernelKind.BLOCKS else max_thread_blocks[kernel.kind]
            useful.append(at_once * least)
    budget = max(least_budget, scratch_per_row(plan, extent.symbols) * extent.rows)
    return max(*required, min(max(useful), budget))
