"""Divides the memory budget between a chunk of the output and the figures of the factors that are being scored.

Figures come out time by time, and are summarised factor by factor. So a pass over the output takes as many factors as
the budget has room for, which is usually all of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kunbatch.codegen.interface import TradeFigure
from kunbatch.errors import UserError
from kunbatch.pipeline.chunking import AMPLE_CHUNK_CELLS, split_by_size
from kunbatch.scoring.stream_scorer import Indices, ScoringSpec
from kunbatch.util.units import show_size

# A chunk's values are in two buffers on the host, and on the device as stored values, as members and as ranks.
_VALUE_COPIES = 5
# Summarising and saving one factor takes about this many copies of its figures.
_SUMMARY_COPIES = 5
# The bytes for a row's symbol, group and membership, with their temporary arrays.
_KEY_BYTES = 100
# What pyarrow holds of each column that is being read: a page, and its part of a batch.
_READER_BYTES_PER_COLUMN = 300 << 10
# Threads wait for each other after each chunk, so many threads need large chunks. Past these sizes, they gain nothing.
_AMPLE_BYTES_PER_THREAD = 64 << 20
_MOST_CHUNK_BYTES = 512 << 20
# The share of the budget that the figures always leave for a chunk.
_CHUNK_SHARE = 1 / 4
_SCRATCH_SHARE = 1 / 16
# What even the smallest report takes, mostly for the buffers of Parquet readers and writers.
_LEAST_BYTES = 24 << 20


@dataclass(frozen=True)
class ScanBudget:
    """The memory for scanning one output."""

    size: int
    threads: int
    # For each time: its number of rows, and its number of cross-sections in all the views.
    rows: Indices
    cross_sections: Indices
    # The first time of each file.
    file_starts: Sequence[int]
    # The bytes that the correlations take.
    reserved: int = 0

    @property
    def scratch_bytes(self) -> int:
        return int(self.size * _SCRATCH_SHARE)

    def require_one_time(self, spec: ScoringSpec) -> None:
        """Refuse a budget that does not hold a chunk of one factor at one time."""
        least = _LEAST_BYTES + self._time_bytes(replace(spec, factors=1)).max() / _CHUNK_SHARE
        if self.size < least:
            message = (
                f"the memory for scoring, {show_size(self.size)}, does not hold one time of {spec.widest:,} symbols"
            )
            raise UserError(message, hint=f"scoring takes at least {show_size(least * 1.01)}; raise --memory")

    def factors_per_pass(self, spec: ScoringSpec) -> int:
        """Return how many factors one pass can take. One factor is scored even if it does not fit."""
        one, two = (self._time_bytes(replace(spec, factors=factors)).max() for factors in (1, 2))
        in_chunk = 1 + (self._least_chunk_bytes - one) // (two - one)
        in_rest = (self._free_bytes(spec) - self._least_chunk_bytes) // self._factor_bytes(spec)
        return max(1, int(min(in_chunk, in_rest)))

    def chunks(self, spec: ScoringSpec) -> list[range]:
        """Return the range of times of each chunk. The chunks get what the factors leave."""
        sizes = self._time_bytes(spec)
        left = max(self._least_chunk_bytes, self._free_bytes(spec) - spec.factors * self._factor_bytes(spec))
        ample_cells_bytes = int(sizes.sum() / self.rows.sum() * AMPLE_CHUNK_CELLS)
        ample = min(self.threads * _AMPLE_BYTES_PER_THREAD, _MOST_CHUNK_BYTES, ample_cells_bytes)
        return split_by_size(sizes, min(left, ample), self.file_starts)

    def _free_bytes(self, spec: ScoringSpec) -> int:
        """Return the bytes that the chunk and the factors share."""
        return self.size - self.scratch_bytes - self.reserved - _SUMMARY_COPIES * self._figure_bytes(spec)

    @property
    def _least_chunk_bytes(self) -> int:
        return int(self.size * _CHUNK_SHARE)

    def _factor_bytes(self, spec: ScoringSpec) -> int:
        """Return the bytes that each factor takes throughout a pass."""
        return self._figure_bytes(spec) + spec.state_bytes + _READER_BYTES_PER_COLUMN

    def _figure_bytes(self, spec: ScoringSpec) -> int:
        """Return the bytes of one factor's figures over all the times."""
        figures = spec.labels * spec.figures * int(self.cross_sections.sum())
        if spec.trading:
            figures += len(TradeFigure) * spec.times
        return 8 * figures

    def _time_bytes(self, spec: ScoringSpec) -> Indices:
        """Return the bytes that each time adds to a chunk. Its figures are both on the device and on the host."""
        row_bytes = _VALUE_COPIES * spec.columns * np.dtype(spec.precision).itemsize + spec.views * _KEY_BYTES
        figures = spec.factors * (spec.labels * spec.figures + len(TradeFigure))
        return self.rows * row_bytes + self.cross_sections * 2 * 8 * figures
