"""Chooses the size of a stream's chunks from its memory budget, and how many may wait for the writer."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import TILE
from kunbatch.data.read.scan import ScanBudget
from kunbatch.errors import UserError
from kunbatch.pipeline.memory_estimate import MIN_WAITING_CHUNKS, MemoryEstimate
from kunbatch.util.machine import memory_limit
from kunbatch.util.units import show_size

# The default memory budget, for a run without --memory. A container's limit or a GPU's free memory may lower it.
USUAL_BUDGET = 2 << 30
# Roughly the peak memory of one run of g++.
_COMPILER_BYTES = 120 << 20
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
# A chunk's bands have gaps and padding besides its bars. Its number of bars is chosen to leave room for as many again.
_CELLS_PER_BAR = 2
# Without --memory, a sparse stream's chunks get this share of the budget even if the parked state takes all of it.
_LEAST_BAND_SHARE = 1 / 4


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
class BandLimit:
    """The size up to which the bands of one chunk fit the memory budget."""

    cells: int
    # A lane's state takes as much memory as this many cells.
    cells_per_lane: int
    # A chunk is not split into parts of fewer calendar rows than this, even if it does not fit.
    least_rows: int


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
    # None unless the stream is sparse.
    band_limit: BandLimit | None = None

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

    A sparse stream's chunks are sized by their bars, and `chunk_rows` is only an upper limit for them.

    `file_starts` are the rows at which output files start. A chunk always starts at each row in `breaks`.
    """
    if memory_budget and not chunk_rows:
        _require_one_row(memory, memory_budget)
    budget = memory_budget or default

    # 1. Set aside a part of the budget for prefetching input.
    free_bytes = max(0, budget - memory.total_bytes(1))
    prefetch_bytes = min(int(free_bytes * _PREFETCH_SHARE), _AMPLE_PREFETCH_BYTES)

    spans = [range(start, stop) for start, stop in pairwise(sorted({rows.start, *breaks, rows.stop}))]
    scan_budget = ScanBudget(prefetch_bytes, budget // 2)
    if memory.bar_counts is not None:
        free_bytes = budget - prefetch_bytes - memory.parked
        if not memory_budget:
            free_bytes = max(free_bytes, int(budget * _LEAST_BAND_SHARE))
        # As for full grids, a chunk may exceed the default budget to be as long as its look-ahead.
        least_rows = 1 if memory_budget else max(1, memory.look_ahead)
        limit = _band_limit(memory, free_bytes, least_rows)
        return _sparse_schedule(memory, spans, file_starts, chunk_rows, limit, scan_budget, threads)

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
        min_rows = memory.look_ahead

    # 3. Split the rows between each pair of breaks.
    ranges = [part for span in spans for part in _split_rows(span, lambda row: row + max_rows, min_rows, file_starts)]
    longest = max(map(len, ranges))
    size = memory.total_bytes(longest) + prefetch_bytes

    # 4. Spend what is left on more waiting chunks, so that more files are written at once. If the budget limited the
    # chunk size, what is left goes to the writers' own buffers instead.
    spare_bytes = budget - size if chunk_rows or max_rows >= ample_rows else 0
    waiting_chunk_bytes = memory.waiting_per_row * (longest + memory.look_ahead)
    useful_waiting = min(threads, len(ranges) - 1)
    extra_waiting = max(0, min(spare_bytes // waiting_chunk_bytes, useful_waiting - MIN_WAITING_CHUNKS))
    return ChunkSchedule(
        ranges=ranges,
        waiting=MIN_WAITING_CHUNKS + extra_waiting,
        scan_budget=scan_budget,
        size=size + extra_waiting * waiting_chunk_bytes,
    )


def _band_limit(memory: MemoryEstimate, free_bytes: int, least_rows: int) -> BandLimit:
    """Return the limit on a chunk's bands that keeps them within `free_bytes`."""
    # A band is at least a tile wide, so this also limits its rows.
    cells = min(free_bytes // memory.cell_bytes, TILE * MAX_CHUNK_ROWS)
    return BandLimit(max(TILE, cells), memory.lane_bytes // memory.cell_bytes, least_rows)


def _sparse_schedule(
    memory: MemoryEstimate,
    spans: Sequence[range],
    file_starts: Sequence[int],
    chunk_rows: int | None,
    limit: BandLimit,
    scan_budget: ScanBudget,
    threads: int,
) -> ChunkSchedule:
    """Split consecutive spans of calendar rows into chunks by their numbers of bars.

    The size of a chunk's bands is known only once it has been read. If they exceed `limit`, it is then split further.
    """
    assert memory.bar_counts is not None
    first_row = spans[0].start
    bars_before = np.append(0, memory.bar_counts[first_row : spans[-1].stop + memory.look_ahead].cumsum())
    most_bars = limit.cells // _CELLS_PER_BAR
    ample_bars = min(most_bars, _ample_cells(threads))

    def row_after(start: int, bars: int) -> int:
        return _row_after_bars(bars_before, start - first_row, bars) + first_row

    def stop_of(start: int) -> int:
        if chunk_rows:
            return start + min(chunk_rows, MAX_CHUNK_ROWS)
        # Each chunk moves the look-back buffers of the symbols that go on, as a full grid's chunk does.
        ample_rows = max(memory.longest_look_back, _AMPLE_ROWS_PER_LOOK_AHEAD_ROW * memory.look_ahead)
        stop = max(row_after(start, ample_bars), start + ample_rows)
        if bars_before[-1] - bars_before[start - first_row] > most_bars:
            stop = min(stop, row_after(start, most_bars) - memory.look_ahead)
        return min(max(stop, start + limit.least_rows), start + MAX_CHUNK_ROWS)

    min_rows = chunk_rows or max(1, memory.look_ahead)
    ranges = [part for span in spans for part in _split_rows(span, stop_of, min_rows, file_starts)]
    largest = max(int(bars_before[part.stop - first_row] - bars_before[part.start - first_row]) for part in ranges)
    chunk_bytes = min(_CELLS_PER_BAR * largest, limit.cells) * memory.cell_bytes
    size = memory.fixed + chunk_bytes + scan_budget.prefetch_bytes
    # As many more chunks may wait for the writer as the bars of the largest chunk leave room for.
    spare_chunks = most_bars // max(1, largest) - 1
    waiting = max(MIN_WAITING_CHUNKS, min(MIN_WAITING_CHUNKS + spare_chunks, threads, len(ranges) - 1))
    return ChunkSchedule(ranges, waiting, scan_budget, size, limit)


def _row_after_bars(bars_before: NDArray[np.int64], start: int, bars: int) -> int:
    """Return the last row that has at most `bars` bars between the row `start` and itself."""
    return int(bars_before.searchsorted(bars_before[start] + bars, "right")) - 1


def split_by_size(sizes: NDArray[np.int64], most: int, file_starts: Sequence[int] = ()) -> list[range]:
    """Split calendar rows of these sizes into ranges of at most the size `most`. A larger row is a range by itself.

    Where possible, a range ends at one of the rows at which files start.
    """
    sizes_before = np.append(0, sizes.cumsum())

    def stop_of(start: int) -> int:
        return max(start + 1, _row_after_bars(sizes_before, start, most))

    return _split_rows(range(len(sizes)), stop_of, 1, file_starts)


def reading_schedule(bar_counts: NDArray[np.int64], chunk_rows: int | None, memory_budget: int | None) -> ChunkSchedule:
    """Split calendar rows with these numbers of bars into chunks, for a caller that only reads and keeps no chunk."""
    budget = memory_budget or default_budget()
    prefetch_bytes = min(int(budget * _PREFETCH_SHARE), _AMPLE_PREFETCH_BYTES)
    if chunk_rows:
        ranges = _split_rows(range(len(bar_counts)), lambda start: start + chunk_rows, 1, ())
    else:
        ranges = split_by_size(bar_counts, AMPLE_CHUNK_CELLS)
    return ChunkSchedule(ranges, waiting=0, scan_budget=ScanBudget(prefetch_bytes, budget // 2), size=prefetch_bytes)


def _require_one_row(memory: MemoryEstimate, budget: int) -> None:
    """Raise an error if the budget from --memory is too small even for chunks of one row."""
    if memory.total_bytes(1) > budget:
        message = f"--memory {show_size(budget)} does not hold one row of {memory.symbols:,} symbols and its windows"
        raise UserError(
            message, hint=f"give at least {show_size(memory.total_bytes(1) * 1.01)}, or select fewer factors"
        )


def _ample_cells(threads: int) -> int:
    return min(AMPLE_CHUNK_CELLS, _AMPLE_CELLS_PER_THREAD * threads)


def _ample_rows(memory: MemoryEstimate, threads: int) -> int:
    """Return the chunk size beyond which larger chunks gain little speed."""
    return max(
        _ample_cells(threads) // memory.symbols,
        # Each chunk copies the look-back buffers, and long windows read their whole buffer again.
        memory.longest_look_back,
        _AMPLE_ROWS_PER_LOOK_AHEAD_ROW * memory.look_ahead,
    )


def _clamp_rows(chunk_rows: int, memory: MemoryEstimate) -> int:
    """Limit a chunk size to what the kernels can index, and to at least one row."""
    return max(1, min(chunk_rows, MAX_CHUNK_ROWS, MAX_CHUNK_CELLS // memory.symbols - memory.look_ahead))


def _split_rows(rows: range, stop_of: Callable[[int], int], min_rows: int, file_starts: Sequence[int]) -> list[range]:
    """Split calendar rows into ranges. `stop_of` returns the latest row at which a range with a given start may stop.

    A range ends early at the start of an output file, provided that the range keeps half of its rows, and at least
    `min_rows`. This helps because a file that lies within one chunk is written as one row group.
    """
    ranges = []
    start = rows.start
    while start < rows.stop:
        stop = min(stop_of(start), rows.stop)
        files_started = bisect_right(file_starts, stop)
        if stop < rows.stop and files_started:
            last_file_start = file_starts[files_started - 1]
            if last_file_start - start >= max(min_rows, (stop - start) / 2):
                stop = last_file_start
        ranges.append(range(start, stop))
        start = stop
    return ranges
