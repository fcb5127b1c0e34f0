"""Refuses a run if gaps in the bars make a factor almost entirely null, and warns if they make a smaller share null.

A gap is a time of the calendar at which a listed symbol has no bar. The share of values that gaps make null ("blank")
is estimated from a sample of the bars.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Band, Chunk
from kunbatch.errors import UserError
from kunbatch.guards.thin_times import thin_time_warning
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver

# A run warns if gaps blank this share of a factor's values.
_WARNING_SHARE = 0.05
# A run is refused at this share, unless the config sets `gaps`.
_REFUSED_SHARE = 0.9
# The approximate number of bars to sample. It is small, so that sampling adds no noticeable time to a large run.
_SAMPLE_SIZE = 20_000
_REMEDIES = "`gaps: skip` runs windows over a symbol's own bars; `coverage: 0.8` lets a fifth of a window be missing"


def sampling_step(dataset: Dataset, rows: range) -> int:
    """Return the distance, in cells of the grid, between the cells that GapWatch samples on these calendar rows.

    The step has no divisor in common with the number of symbols, so that the sample visits every symbol.
    """
    grid = dataset.grid
    total_bars = sum(file.rows for file in dataset.tables.bars.files)
    estimated_bars = total_bars * len(rows) / len(grid.calendar)
    smallest_step = math.ceil(estimated_bars / _SAMPLE_SIZE)
    return next(step for step in count(smallest_step) if math.gcd(step, len(grid.symbols)) == 1)


class GapWatch(StreamObserver):
    """Samples a stream to measure how much more often each factor is null when its look-back contains a gap."""

    def __init__(self, program: Program, dataset: Dataset, rows: range, step: int) -> None:
        grid = dataset.grid
        self._grid = grid
        self._rows = rows
        self._step = step
        # Each factor's look-back in calendar rows. Only windows count, because a recursive operator skips gaps.
        window_rows = [program.window_rows[factor.node] for factor in program.formulas.factors]
        self._look_backs = np.array(window_rows, np.float32)
        # For each symbol, the last calendar row so far on which it had no bar, or -1.
        self._last_absent: NDArray[np.int64] = np.full(len(grid.symbols), -1)
        # One tuple of four arrays for each chunk. For each sampled bar, the arrays hold the number of rows since the
        # symbol's last gap, the symbol's age in rows, the mask that selects the bar's bit in a validity bitmap, and the
        # byte of each factor's bitmap that contains that bit.
        self._samples: list[tuple[NDArray[Any], ...]] = []
        # The number of bars on each calendar row that the stream has passed.
        self.bar_counts = np.zeros(len(grid.calendar), np.int32)

    def after_step(self, computed: ComputedChunk) -> None:
        """Count a chunk's bars, and sample its results if any factor has a window."""
        chunk = computed.chunk
        self.bar_counts[chunk.start : chunk.start + chunk.rows] = np.diff(chunk.row_starts)[: chunk.rows]
        if self._look_backs.any():
            self._sample(chunk, computed.results.bitmaps)

    def _rows_since_gap(self, chunk: Chunk, bars: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return for each of these bars the number of rows since its symbol's last gap, or infinity if it had none."""
        rows, symbols = np.divmod(chunk.cells[bars], chunk.symbols)
        cells = chunk.bar_cells[bars]
        last_absent = self._last_absent[symbols]
        for band, first_cell in zip(chunk.bands, chunk.band_starts, strict=False):
            in_band = np.flatnonzero((cells >= first_cell) & (cells < first_cell + band.size))
            last_absent[in_band] = np.maximum(last_absent[in_band], self._watch_band(band, cells[in_band] - first_cell))
        # The rows before a symbol's first bar are not gaps.
        has_gap = last_absent > self._grid.first_rows[symbols]
        return np.where(has_gap, chunk.start + rows - last_absent, np.inf).astype(np.float32)

    def _watch_band(self, band: Band, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        """Note each symbol's last gap in a band, and return the calendar row of the last gap before each cell, or -1.

        The engine waits while this runs, so it makes one pass over the band's whole grid, in a narrow integer type.
        """
        own_rows = int(band.own_rows.max())
        # The band's rows are numbered from 1, so that 0 can mean that there is no such row.
        row_numbers = np.arange(1, own_rows + 1, dtype=np.min_scalar_type(own_rows))[:, None]
        # Each cell holds its row's number if it is a gap, and otherwise 0.
        absent = ~band.has_bar[:own_rows] * row_numbers
        if band.own_rows.min() < own_rows:
            absent[row_numbers > band.own_rows] = 0

        def to_calendar_rows(numbers: NDArray[np.integer], anchors: NDArray[np.int64]) -> NDArray[np.int64]:
            return np.where(numbers, numbers + (anchors - 1), -1)

        np.maximum.at(self._last_absent, band.symbols, to_calendar_rows(absent.max(axis=0, initial=0), band.anchors))
        rows, lanes = np.divmod(cells, band.lanes)
        distinct_lanes, columns = np.unique(lanes, return_inverse=True)
        return to_calendar_rows(np.maximum.accumulate(absent[:, distinct_lanes])[rows, columns], band.anchors[lanes])

    def _sampled_bars(self, chunk: Chunk) -> NDArray[np.int64]:
        """Return the chunk's bars that lie on the sampled cells of the grid."""
        first_bar = chunk.bars_before(self._rows.start)
        cells = chunk.cells[first_bar : chunk.bars]
        sampled = range(-chunk.start * chunk.symbols % self._step, chunk.rows * chunk.symbols, self._step)
        if len(sampled) >= len(cells):
            return first_bar + np.flatnonzero(cells % self._step == sampled.start)
        candidates = np.arange(sampled.start, sampled.stop, sampled.step)
        positions = np.minimum(cells.searchsorted(candidates), len(cells) - 1)
        return np.asarray(first_bar + positions[cells[positions] == candidates])

    def _sample(self, chunk: Chunk, bitmaps: Sequence[NDArray[np.uint8]]) -> None:
        """Record a sample of the chunk's bars.

        The samples are counted only when the stream ends. Counting them here would be slow, because each NumPy call on
        a large array waits for the GIL while the writer threads run.
        """
        bars = self._sampled_bars(chunk)
        rows, symbols = np.divmod(chunk.cells[bars], chunk.symbols)
        since_gap = self._rows_since_gap(chunk, bars)
        ages = chunk.start + rows + chunk.row_offsets[symbols]
        bit_masks = 1 << (bars % 8)
        positions = bars // 8
        validity_bytes = np.array([bitmap[positions] for bitmap in bitmaps[: len(self._look_backs)]])
        self._samples.append((since_gap, ages, bit_masks, validity_bytes))

    def counts(self) -> NDArray[np.int64]:
        """Return five counts of sampled bars for each factor.

        They are: all bars; the bars whose look-back is clear of gaps; the nulls among those; the bars whose look-back
        contains a gap; and the nulls among those. The last four counts leave out a bar if its symbol's history is still
        shorter than the look-back.
        """
        if not self._samples:
            return np.zeros((len(self._look_backs), 5), np.int64)
        since_gap, ages, bit_masks, validity_bytes = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*self._samples, strict=True)
        )
        ages = ages.astype(np.float32)
        bit_masks = bit_masks.astype(np.uint8)
        counts = []
        for look_back, factor_bytes in zip(self._look_backs, validity_bytes, strict=True):
            is_null = (factor_bytes & bit_masks) == 0
            has_gap = since_gap <= look_back
            is_old_enough = ages >= look_back
            is_clear = is_old_enough & ~has_gap
            is_near_gap = is_old_enough & has_gap
            subsets = is_clear, is_clear & is_null, is_near_gap, is_near_gap & is_null
            counts.append([len(ages), *map(np.count_nonzero, subsets)])
        return np.array(counts)


def gap_warnings(
    program: Program,
    dataset: Dataset,
    counts: NDArray[np.int64],
    bar_counts: NDArray[np.int32],
    first_read: int,
    first_new: int,
) -> list[str]:
    """Return the warnings about factors that gaps blank, and about times with very few bars.

    `counts` is from `GapWatch.counts`. `bar_counts` has the number of bars on each calendar row that the output depends
    on, and `first_read` is the first of those rows. An earlier run has warned about the rows before `first_new`.
    """
    warnings = []
    if message := _describe_blanked_factors(program, counts, _WARNING_SHARE):
        warnings.append(f"{message}\nhint: {_REMEDIES}")
    if warning := thin_time_warning(program, dataset.grid, bar_counts, first_read, first_new):
        warnings.append(warning)
    return warnings


def refuse_blanked_factors(program: Program, counts: NDArray[np.int64]) -> None:
    """Refuse the run if gaps make a factor almost entirely null, unless the config sets `gaps`.

    `counts` is from `GapWatch.counts`, and must cover all the rows of the output.
    """
    if program.config.settings.gaps:
        return
    if message := _describe_blanked_factors(program, counts, _REFUSED_SHARE):
        raise UserError(message, hint=f"{_REMEDIES}; `gaps: missing` writes the factor as it is")


def _describe_blanked_factors(program: Program, counts: NDArray[np.int64], min_share: float) -> str | None:
    """Return a message about the factors that lose at least this share of their values to gaps, or None if none do."""
    sampled, clear, clear_nulls, near_gap, near_gap_nulls = counts.T
    # A factor may be null for other reasons, so only the nulls beyond its usual rate are blamed on gaps.
    usual_null_rates = clear_nulls / np.maximum(clear, 1)
    shares = (near_gap_nulls - usual_null_rates * near_gap) / np.maximum(sampled, 1)
    affected = int((shares >= min_share).sum())
    if not affected:
        return None
    worst = program.formulas.factors[shares.argmax()]
    message = f"gaps blank about {shares.max():.0%} of factor {worst.name!r}"
    if affected > 1:
        message += f"; {affected:,} factors lose {min_share:.0%} or more"
    return message
