"""Divides the memory budget between a chunk of the output and the figures of the factors that are being scored.

Figures come out time by time, and are summarised factor by factor. So a pass over the output takes as many factors as
the budget has room for, which is usually all of them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kunbatch.codegen.interface import TradeFigure
from kunbatch.errors import UserError
from kunbatch.pipeline.chunking import AMPLE_CHUNK_CELLS, split_by_size
from kunbatch.scoring.stream_scorer import Indices, ScoringSpec
from kunbatch.util.units import show_size

# A chunk's values are in two buffers on the host, and on the device as stored values, as members and as ranks.
_VALUE_COPIES = 5
# The bytes for a row's symbol, group and membership, with their temporary arrays.
_KEY_BYTES = 100
# What pyarrow holds of each column that is being read: a page, and a part of a batch.
_READER_BYTES_PER_COLUMN = 400 << 10
# Larger chunks are no faster.
_AMPLE_CHUNK_BYTES = 128 << 20
_CHUNK_SHARE = 3 / 8
_SCRATCH_SHARE = 1 / 8
# What even the smallest report takes, mostly for the buffers of Parquet readers and writers.
_LEAST_BYTES = 24 << 20


@dataclass(frozen=True)
class ScanBudget:
    """The memory for scanning one output."""

    size: int
    # For each time: its number of rows, and its number of cross-sections in all the views.
    rows: Indices
    cross_sections: Indices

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

    def factors_per_pass(self, spec: ScoringSpec, reserved: int) -> int:
        """Return how many factors fit beside `reserved` other bytes. One factor is scored even if it does not fit."""
        one, two = (self._time_bytes(replace(spec, factors=factors)).max() for factors in (1, 2))
        in_chunk = 1 + (self.size * _CHUNK_SHARE - one) // (two - one)
        figures = spec.labels * spec.figures * int(self.cross_sections.sum())
        if spec.trading:
            figures += len(TradeFigure) * spec.times
        factor_bytes = 8 * figures + spec.state_bytes + _READER_BYTES_PER_COLUMN
        in_rest = (self.size - self._chunk_bytes - self.scratch_bytes - reserved) // factor_bytes
        return max(1, int(min(in_chunk, in_rest)))

    def chunks(self, spec: ScoringSpec) -> list[range]:
        """Return the range of times of each chunk."""
        sizes = self._time_bytes(spec)
        ample_bytes = int(sizes.sum() / self.rows.sum() * AMPLE_CHUNK_CELLS)
        return split_by_size(sizes, min(self._chunk_bytes, ample_bytes))

    @property
    def _chunk_bytes(self) -> int:
        return min(int(self.size * _CHUNK_SHARE), _AMPLE_CHUNK_BYTES)

    def _time_bytes(self, spec: ScoringSpec) -> Indices:
        """Return the bytes that each time adds to a chunk. Its figures are both on the device and on the host."""
        row_bytes = _VALUE_COPIES * spec.columns * np.dtype(spec.precision).itemsize + spec.views * _KEY_BYTES
        figures = spec.factors * (spec.labels * spec.figures + len(TradeFigure))
        return self.rows * row_bytes + self.cross_sections * 2 * 8 * figures
