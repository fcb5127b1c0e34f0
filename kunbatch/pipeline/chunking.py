"""Estimates a stream's memory, and chooses the size of its chunks and how many may wait for the writer."""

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

# The default memory budget, for a run without --memory. A container's limit or a GPU's free memory may lower it.
USUAL_BUDGET = 2 << 30
# Roughly the peak memory of one run of g++.
_COMPILER_BYTES = 120 << 20
# At least this many chunks may wait for the writer while the next chunk is computed.
_MIN_WAITING_CHUNKS = 2
# The number of copies of a chunk's input that can be in memory at once. The chunk being read has two: Arrow batches and
# arrays. The chunk being computed has two: on the host and on the device. Each chunk being written has one.
_INPUT_COPIES = 4 + _MIN_WAITING_CHUNKS
# The number of copies of a chunk's results that can be in memory at once: one on the device, one downloaded to the
# host, and one for each chunk being written.
_OUTPUT_COPIES = 2 + _MIN_WAITING_CHUNKS
# The bytes for each bar's bookkeeping: its cell in the grid, its file and its position, with their temporary arrays.
_KEY_BYTES = 16
# The bytes of one float64 in a recursive operator's state.
_STATE_BYTES = 8
# The share of the free budget that goes to prefetching input.
_PREFETCH_SHARE = 1 / 8
# This much prefetched input keeps all the reading threads busy.
_AMPLE_PREFETCH_BYTES = 128 << 20
# A chunk of this many cells fills a GPU. Further memory is better spent on more waiting chunks, so that more files are
# written at once.
AMPLE_CHUNK_CELLS = 400_000
# A machine with few cores gets smaller chunks. There, first touching the memory of a larger chunk would take more time
# than the larger chunk saves.
_AMPLE_CELLS_PER_THREAD = 100_000
# Look-ahead rows are computed twice, so a chunk should be several times as long as its look-ahead.
_AMPLE_ROWS_PER_LOOK_AHEAD_ROW = 8
# A bar's position in its chunk must fit an int32.
MAX_CHUNK_CELLS = 1 << 30
# A row's number in its chunk must stay exact in float32.
MAX_CHUNK_ROWS = 1 << 22


def default_budget() -> int:
    """Return the memory budget to use without --memory. Half of a container's limit is left for the interpreter."""
    limit = memory_limit()
    return USUAL_BUDGET if limit is None else min(USUAL_BUDGET, limit // 2)


def compilers_at_once(threads: int, budget: int | None) -> int:
    """Return how many compilers may run side by side.

    The compilers may use the whole memory budget, because they finish before the chunks need that memory.
    """
    return max(1, min(threads, (budget or default_budget()) // _COMPILER_BYTES))


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a stream uses on the host and the device together, as a function of the chunk size."""

    symbols: int
    # The number of look-ahead rows that each chunk reads after its own rows. Their bytes are part of `fixed`.
    look_ahead: int
    # The bytes that do not depend on the chunk size.
    fixed: int
    # The bytes that each row of a chunk adds.
    per_row: int
    # The part of `per_row` that a chunk still uses while it waits for the writer.
    waiting_per_row: int
    # The number of rows in the longest look-back buffer.
    longest_look_back: int

    def total_bytes(self, chunk_rows: int) -> int:
        """Return the total bytes for chunks of this many rows."""
        return self.fixed + self.per_row * chunk_rows

    def __add__(self, other: MemoryEstimate) -> MemoryEstimate:
        """Add the `fixed` and `per_row` bytes of another estimate. The other fields stay as they are."""
        return replace(self, fixed=self.fixed + other.fixed, per_row=self.per_row + other.per_row)


def estimate_memory(plan: Plan, symbols: int, stream_rows: int, look_ahead: int, kept: int = 0) -> MemoryEstimate:
    """Estimate the memory for computing a plan over a stream. `kept` is the number of columns in `output.keep`."""
    value_bytes = np.dtype(plan.precision).itemsize
    width = layout.padded(symbols)

    # First count the bytes that each symbol keeps from one chunk to the next.
    look_back_rows = layout.look_back_lengths(plan, stream_rows + look_ahead)
    buffer_rows = sum(look_back_rows.values()) + sum(layout.reserved_look_back_rows(plan, look_back_rows))
    state_bytes = buffer_rows * value_bytes + plan.state_rows * _STATE_BYTES

    # Then count the bytes for one cell of a chunk, which is one symbol at one time. Some columns are also read with
    # their exact, unrounded values.
    exact_columns = kept + sum("codes" in node.attributes or "digit" in node.attributes for node in plan.inputs)
    input_bytes = len(plan.inputs) * value_bytes + exact_columns * EXACT_BYTES + _KEY_BYTES
    intermediate_bytes = (plan.panels + plan.columns - len(plan.inputs)) * value_bytes
    output_bytes = len(plan.outputs) * value_bytes
    cell_bytes = _INPUT_COPIES * input_bytes + intermediate_bytes + _OUTPUT_COPIES * output_bytes

    per_row = cell_bytes * width + launch_config.scratch_per_row(plan, symbols)
    return MemoryEstimate(
        symbols=symbols,
        look_ahead=look_ahead,
        fixed=state_bytes * width + look_ahead * per_row,
        per_row=per_row,
        waiting_per_row=(input_bytes + output_bytes) * width,
        longest_look_back=max(look_back_rows.values(), default=0),
    )


@dataclass(frozen=True)
class ChunkSchedule:
    """How a stream is split into chunks, and how its memory budget is divided."""

    # The calendar rows of each chunk.
    ranges: Sequence[range]
    # How many chunks may wait for the writer.
    waiting: int
    scan_budget: ScanBudget
    # The stream's total bytes. An external sort is not included, because it finishes before the first chunk.
    size: int

    @property
    def chunk_rows(self) -> int:
        """The number of rows in the longest chunk."""
        return max(map(len, self.ranges))


def schedule(
    memory: MemoryEstimate,
    rows: range,
    file_starts: Sequence[int],
    *,
    chunk_rows: int | None,
    memory_budget: int | None,
    default: int,
    threads: int,
    breaks: Collection[int] = (),
) -> ChunkSchedule:
    """Split calendar rows into chunks that stay within a memory budget.

    If `chunk_rows` (the value of --chunk-rows) is set, it is the chunk size. Otherwise the size is derived from the
    budget, which is `memory_budget` (the value of --memory) or, if that is not set, `default`.

    `file_starts` are the rows at which output files start. A chunk always starts at each row in `breaks`.
    """
    if memory_budget and not chunk_rows:
        _require_one_row(memory, memory_budget)
    budget = memory_budget or default

    # 1. Set aside a part of the budget for prefetching input.
    free_bytes = max(0, budget - memory.total_bytes(1))
    prefetch_bytes = min(int(free_bytes * _PREFETCH_SHARE), _AMPLE_PREFETCH_BYTES)

    # 2. Choose the size of a chunk.
    ample_rows = _ample_rows(memory, threads)
    if chunk_rows:
        max_rows = _clamp_rows(chunk_rows, memory)
        min_rows = max_rows
    else:
        max_rows = min(ample_rows, (budget - prefetch_bytes - memory.fixed) // memory.per_row)
        if not memory_budget:
            # Look-ahead rows are computed twice, so a chunk should have at least as many rows of its own. A chunk may
            # exceed the default budget to reach that length, or to hold even a single row.
            max_rows = max(max_rows, memory.look_ahead)
        max_rows = _clamp_rows(max_rows, memory)
        min_rows = max(math.ceil(max_rows / 2), memory.look_ahead)

    # 3. Split the rows between each pair of breaks.
    ranges = []
    for start, stop in pairwise(sorted({rows.start, *breaks, rows.stop})):
        ranges += _split_rows(range(start, stop), max_rows, min_rows, file_starts)
    longest = max(map(len, ranges))
    size = memory.total_bytes(longest) + prefetch_bytes

    # 4. Spend what is left on more waiting chunks, so that more files are written at once. If the budget limited the
    # chunk size, what is left goes to the writers' own buffers instead.
    spare_bytes = budget - size if chunk_rows or max_rows >= ample_rows else 0
    waiting_chunk_bytes = memory.waiting_per_row * (longest + memory.look_ahead)
    useful_waiting = min(threads, len(ranges) - 1)
    extra_waiting = max(0, min(spare_bytes // waiting_chunk_bytes, useful_waiting - _MIN_WAITING_CHUNKS))
    return ChunkSchedule(
        ranges=ranges,
        waiting=_MIN_WAITING_CHUNKS + extra_waiting,
        scan_budget=ScanBudget(prefetch_bytes, budget // 2),
        size=size + extra_waiting * waiting_chunk_bytes,
    )


def reading_schedule(symbols: int, rows: int, chunk_rows: int | None, memory_budget: int | None) -> ChunkSchedule:
    """Split the first `rows` calendar rows into chunks, for a caller that only reads them and keeps no chunk."""
    budget = memory_budget or default_budget()
    step = chunk_rows or max(1, AMPLE_CHUNK_CELLS // symbols)
    prefetch_bytes = min(int(budget * _PREFETCH_SHARE), _AMPLE_PREFETCH_BYTES)
    ranges = _split_rows(range(rows), step, step, ())
    return ChunkSchedule(ranges, waiting=0, scan_budget=ScanBudget(prefetch_bytes, budget // 2), size=prefetch_bytes)


def _require_one_row(memory: MemoryEstimate, budget: int) -> None:
    """Raise an error if the budget from --memory is too small even for chunks of one row."""
    if memory.total_bytes(1) > budget:
        message = f"--memory {show_size(budget)} does not hold one row of {memory.symbols:,} symbols and its windows"
        raise UserError(
            message, hint=f"give at least {show_size(memory.total_bytes(1) * 1.01)}, or select fewer factors"
        )


def _ample_rows(memory: MemoryEstimate, threads: int) -> int:
    """Return the chunk size beyond which larger chunks gain little speed."""
    cells = min(AMPLE_CHUNK_CELLS, _AMPLE_CELLS_PER_THREAD * threads)
    return max(
        cells // memory.symbols,
        # Each chunk copies the look-back buffers, and long windows read their whole buffer again.
        memory.longest_look_back,
        _AMPLE_ROWS_PER_LOOK_AHEAD_ROW * memory.look_ahead,
    )


def _clamp_rows(chunk_rows: int, memory: MemoryEstimate) -> int:
    """Limit a chunk size to what the kernels can index, and to at least one row."""
    return max(1, min(chunk_rows, MAX_CHUNK_ROWS, MAX_CHUNK_CELLS // memory.symbols - memory.look_ahead))


def _split_rows(rows: range, max_rows: int, min_rows: int, file_starts: Sequence[int]) -> list[range]:
    """Split calendar rows into ranges of at most `max_rows`.

    A range ends early at the start of an output file, provided that the range keeps at least `min_rows` rows. This
    helps because a file that lies within one chunk is written as one row group.
    """
    ranges = []
    start = rows.start
    while start < rows.stop:
        stop = min(start + max_rows, rows.stop)
        files_started = bisect_right(file_starts, stop)
        if stop < rows.stop and files_started:
            last_file_start = file_starts[files_started - 1]
            if last_file_start - start >= min_rows:
                stop = last_file_start
        ranges.append(range(start, stop))
        start = stop
    return ranges
