"""How a run shares out its memory: the size of its chunks, and how many are in flight."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kunbatch.codegen import layout
from kunbatch.data.dataset.columns import EXACT_BYTES
from kunbatch.data.read.scan import ScanBudget
from kunbatch.errors import UserError
from kunbatch.plan import Plan
from kunbatch.runtime import launch_config
from kunbatch.util.machine import memory_limit
from kunbatch.util.units import show_size

USUAL_BUDGET = 2 << 30
# About what one run of g++ takes at its peak.
_COMPILER_BYTES = 120 << 20
# The fewest chunks that may wait for the writer while the next is computed.
_WAITING = 2
# The chunk that is read, as batches and as arrays; the one computed, and its copy on the device; those being written.
_INPUT_COPIES = 4 + _WAITING
# Computed on the device, downloaded, and being written.
_OUTPUT_COPIES = 2 + _WAITING
# A bar's cell, file and place, with their temporaries.
_KEY_BYTES = 16
_READING_SHARE = 1 / 8
# Keeps all readers busy.
_AMPLE_READING = 128 << 20
# Enough to fill a GPU. Beyond that, memory is better spent on more chunks, so that more files are written at once.
AMPLE_CHUNK_CELLS = 400_000
# With few cores, touching more memory for the first time costs more than larger chunks save.
_AMPLE_CELLS_PER_THREAD = 100_000
# The rows read ahead are computed twice.
_AMPLE_ROWS_PER_AHEAD = 8
# A bar's place is an int32, and a row's number must stay exact in float32.
_MOST_CELLS = 1 << 30
_MOST_ROWS = 1 << 22


def default_budget() -> int:
    """Return the budget where --memory is not given. Half of a container's limit is left for the interpreter."""
    limit = memory_limit()
    return USUAL_BUDGET if limit is None else min(USUAL_BUDGET, limit // 2)


def compilers_at_once(threads: int, budget: int | None) -> int:
    """Return how many compilers may run side by side. They finish before the chunks fill the budget."""
    return max(1, min(threads, (budget or default_budget()) // _COMPILER_BYTES))


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a stream holds, on the host and the device together."""

    symbols: int
    # The rows that each chunk reads ahead; `fixed` holds them.
    look_ahead: int
    fixed: int
    per_row: int
    # Of that, what a chunk still holds while it waits for the writer.
    waiting_per_row: int
    longest_look_back: int

    def of(self, chunk_rows: int) -> int:
        return self.fixed + self.per_row * chunk_rows

    def __add__(self, other: MemoryEstimate) -> MemoryEstimate:
        return replace(self, fixed=self.fixed + other.fixed, per_row=self.per_row + other.per_row)


def estimate_memory(plan: Plan, symbols: int, stream_rows: int, look_ahead: int, kept: int = 0) -> MemoryEstimate:
    item, tails = np.dtype(plan.precision).itemsize, layout.tail_rows(plan, stream_rows + look_ahead)
    carried = (sum(tails.values()) + sum(layout.tail_rooms(plan, tails))) * item + plan.state_rows * 8
    unchanged = kept + sum("codes" in node.attributes or "digit" in node.attributes for node in plan.inputs)
    width, outputs = layout.padded(symbols), len(plan.outputs) * item
    inputs = len(plan.inputs) * item + unchanged * EXACT_BYTES + _KEY_BYTES
    pooled = (plan.panels + plan.columns - len(plan.inputs)) * item
    per_row = (_INPUT_COPIES * inputs + pooled + _OUTPUT_COPIES * outputs) * width
    per_row += launch_config.scratch_per_row(plan, symbols)
    fixed = carried * width + look_ahead * per_row
    return MemoryEstimate(
        symbols, look_ahead, fixed, per_row, (inputs + outputs) * width, max(tails.values(), default=0)
    )


@dataclass(frozen=True)
class ChunkSchedule:
    ranges: Sequence[range]
    # The chunks that may wait for the writer.
    waiting: int
    scan_budget: ScanBudget
    # All of it together, but for regrouping, which is over before the first chunk.
    size: int

    @property
    def chunk_rows(self) -> int:
        return max(map(len, self.ranges))


def _cuts(rows: range, most: int, fewest: int, files: Sequence[int]) -> list[range]:
    """Where it can, a chunk ends where one of the output's files starts, which then is one row group."""
    cuts, start = [], rows.start
    while start < rows.stop:
        stop = min(start + most, rows.stop)
        if stop < rows.stop and (count := bisect_right(files, stop)):
            stop = files[count - 1] if files[count - 1] - start >= fewest else stop
        cuts.append(range(start, stop))
        start = stop
    return cuts


def schedule(
    needs: MemoryEstimate,
    rows: range,
    files: Sequence[int],
    *,
    asked: int | None,
    given: int | None,
    default: int,
    threads: int,
    breaks: Collection[int] = (),
) -> ChunkSchedule:
    """`--chunk-rows` decides if it is given, then `--memory`. `files` are the rows at which output files start,
    and `breaks` those at which a chunk must.

    The default budget stretches to hold one row, and as many as are read ahead: those are computed twice.
    """
    if given and not asked and needs.of(1) > given:
        message = f"--memory {show_size(given)} does not hold one row of {needs.symbols:,} symbols and its windows"
        raise UserError(message, hint=f"give at least {show_size(needs.of(1) * 1.01)}, or select fewer factors")
    budget = given or default
    reading = min(int(max(0, budget - needs.of(1)) * _READING_SHARE), _AMPLE_READING)
    cells = min(AMPLE_CHUNK_CELLS, _AMPLE_CELLS_PER_THREAD * threads)
    # Each chunk copies the tails, and long windows go over theirs again.
    ample = max(cells // needs.symbols, needs.longest_look_back, _AMPLE_ROWS_PER_AHEAD * needs.look_ahead)
    most = asked or max(min(ample, (budget - reading - needs.fixed) // needs.per_row), 0 if given else needs.look_ahead)
    most = max(1, min(most, _MOST_ROWS, _MOST_CELLS // needs.symbols - needs.look_ahead))
    fewest, ends = (
        most if asked else max(math.ceil(most / 2), needs.look_ahead),
        sorted({rows.start, *breaks, rows.stop}),
    )
    cuts = [cut for start, stop in pairwise(ends) for cut in _cuts(range(start, stop), most, fewest, files)]

    longest = max(map(len, cuts))
    size, chunk = needs.of(longest) + reading, needs.waiting_per_row * (longest + needs.look_ahead)
    # Of a budget that limits the chunks, what their cuts leave is for the writers' own buffers.
    spare = budget - size if asked or most >= ample else 0
    more = max(0, min(spare // chunk, threads - _WAITING, len(cuts) - 1 - _WAITING))
    return ChunkSchedule(cuts, _WAITING + more, ScanBudget(reading, budget // 2), size + more * chunk)
