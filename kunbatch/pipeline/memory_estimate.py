"""Estimates the memory that a stream of chunks uses."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen import layout
from kunbatch.data.dataset.columns import EXACT_BYTES
from kunbatch.data.dataset.grid import Grid
from kunbatch.plan import Plan
from kunbatch.runtime import launch_config

# At least this many chunks may wait for the writer while the next chunk is computed.
MIN_WAITING_CHUNKS = 2
# The number of copies of a chunk's input that can be in memory at once. The chunk being read has two: Arrow batches and
# arrays. The chunk being computed has two: on the host and on the device. Each chunk being written has one.
_INPUT_COPIES = 4 + MIN_WAITING_CHUNKS
# The number of copies of a chunk's results that can be in memory at once: one on the device, one downloaded to the
# host, and one for each chunk being written.
_OUTPUT_COPIES = 2 + MIN_WAITING_CHUNKS
# The bytes for each bar's bookkeeping: its cell in the grid, its file and its position, with their temporary arrays.
_KEY_BYTES = 16
# The bytes of one float64 in a recursive operator's state.
_STATE_BYTES = 8


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a stream uses on the host and the device together, as a function of the chunk size.

    A sparse stream is estimated as a dense one that is as wide as its widest row, plus the state that it parks.
    """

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
    # The bytes that each symbol's lane takes for its state. They are part of `fixed`.
    lane_bytes: int
    # For a sparse stream: the part of `fixed` that is parked state, and the number of bars on each calendar row.
    parked: int = 0
    bar_counts: NDArray[np.int64] | None = field(default=None, compare=False)

    def total_bytes(self, chunk_rows: int) -> int:
        """Return the total bytes for chunks of this many rows."""
        return self.fixed + self.per_row * chunk_rows

    def cells(self, rows: range) -> int:
        """Return about how many cells a stream computes for these calendar rows."""
        if self.bar_counts is None:
            return len(rows) * layout.padded(self.symbols)
        return int(self.bar_counts[rows.start : rows.stop].sum())

    @property
    def cell_bytes(self) -> int:
        """The bytes that each cell of a chunk adds."""
        return math.ceil(self.per_row / layout.padded(self.symbols))

    def __add__(self, other: MemoryEstimate) -> MemoryEstimate:
        """Add the bytes that another estimate computes with. The other fields stay as they are."""
        return replace(
            self,
            fixed=self.fixed + other.fixed,
            per_row=self.per_row + other.per_row,
            lane_bytes=self.lane_bytes + other.lane_bytes,
            parked=self.parked + other.parked,
        )


def estimate_memory(plan: Plan, symbols: int, stream_rows: int, look_ahead: int, kept: int = 0) -> MemoryEstimate:
    """Estimate the memory for computing a plan over a stream. `kept` is the number of columns in `output.keep`."""
    value_bytes = np.dtype(plan.precision).itemsize
    width = layout.padded(symbols)

    # First count the bytes that each symbol keeps from one chunk to the next.
    look_back_rows = layout.look_back_lengths(plan, layout.least_look_back_lengths(plan), stream_rows + look_ahead)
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
        lane_bytes=state_bytes,
    )


def with_reused_columns(memory: MemoryEstimate, columns: int, precision: str) -> MemoryEstimate:
    """Add the memory for this many columns that the writer reads from the stored output."""
    row_bytes = columns * np.dtype(precision).itemsize * layout.padded(memory.symbols)
    per_row = memory.per_row + _OUTPUT_COPIES * row_bytes
    return replace(memory, per_row=per_row, waiting_per_row=memory.waiting_per_row + row_bytes)


def parked_bytes(plan: Plan, grid: Grid, widest_row: int, *, skips_gaps: bool) -> int:
    """Estimate the bytes of the state that a sparse stream keeps on the host for symbols between their bars."""
    symbols = len(grid.symbols)
    # A symbol's rows are rounded up to a power of two, and there are spare slots.
    rows = 2 * math.ceil(int(grid.bar_counts.sum()) / symbols)
    values = sum(min(rows, length) for length in plan.look_back_rows.values())
    if not (skips_gaps or plan.states):
        # A symbol's state is dropped once its last bar has left all the windows.
        listings = np.sort(grid.first_rows)
        listed_by_window_end = listings.searchsorted(listings + max(plan.look_back_rows.values(), default=0))
        symbols = min(symbols, widest_row + int((listed_by_window_end - np.arange(symbols)).max()))
    return int(symbols * (values * np.dtype(plan.precision).itemsize + plan.state_rows * _STATE_BYTES))
