"""How much of each factor gaps blank, and the warnings that a run gives of its calendar."""

from __future__ import annotations

import math
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.errors import UserError
from kunbatch.guards.thin_times import thin_time_warning
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver

_NOTABLE_SHARE = 0.05
_REFUSED_SHARE = 0.9
# About so many bars are looked at, so that watching costs a large run nothing.
_SAMPLE = 20_000
_REMEDIES = "`gaps: skip` runs windows over a symbol's own bars; `coverage: 0.8` lets a fifth of one be missing"


def sampling_step(dataset: Dataset, rows: range) -> int:
    """In cells of the grid. It shares no divisor with the width, so that it comes to every symbol."""
    bars = sum(file.rows for file in dataset.tables.bars.files) * len(rows) / len(dataset.grid.calendar)
    return next(step for step in count(math.ceil(bars / _SAMPLE)) if math.gcd(step, len(dataset.grid.symbols)) == 1)


class GapWatch(StreamObserver):
    """Samples a stream, to see how much more often a factor is missing with a gap in its look-back than with none."""

    def __init__(self, program: Program, dataset: Dataset, rows: range, step: int) -> None:
        self._grid, self._rows, self._step = dataset.grid, rows, step
        # A running operator steps over gaps, so only windows count.
        self._reach = np.array([program.window_rows[each.node] for each in program.formulas.factors], np.float32)
        self._last_absent: NDArray[np.int64] = np.full(len(dataset.grid.symbols), -1)
        # Of the sampled bars, by chunk: the rows since a gap, the symbol's rows, its bit, and each factor's byte.
        self._samples: list[tuple[NDArray[Any], ...]] = []
        # The number on each calendar row that the stream has reached.
        self.bars = np.zeros(len(dataset.grid.calendar), np.int32)

    def after_step(self, computed: ComputedChunk) -> None:
        chunk = computed.chunk
        self.bars[chunk.start : chunk.start + chunk.rows] = np.diff(chunk.row_starts())[: chunk.rows]
        if self._reach.any():
            self._sample(chunk, computed.results.bitmaps)

    def _rows_since_a_gap(self, chunk: Chunk, row: NDArray[np.int64], symbol: NDArray[np.int64]) -> NDArray[np.float32]:
        """For these bars. The engine waits meanwhile, so the whole grid is gone over once, in a narrow type."""
        numbers = np.arange(1, chunk.rows + 1, dtype=np.min_scalar_type(chunk.rows))[:, None]
        absent, earlier = ~chunk.has_bar[: chunk.rows] * numbers, self._last_absent

        def calendar_rows(number: NDArray[np.integer], otherwise: NDArray[np.int64]) -> NDArray[np.int64]:
            return np.where(number, number.astype(np.int64) + (chunk.start - 1), otherwise)

        self._last_absent = calendar_rows(absent.max(axis=0), earlier)
        symbols, column = np.unique(symbol, return_inverse=True)
        last = calendar_rows(np.maximum.accumulate(absent[:, symbols])[row, column], earlier[symbol])
        return np.where(last > self._grid.first_rows[symbol], chunk.start + row - last, np.inf).astype(np.float32)

    def _sample(self, chunk: Chunk, bitmaps: NDArray[np.uint8]) -> None:
        """Counting waits for the end: while the writers run, each call on a large array queues for the interpreter."""
        cells = np.arange(-chunk.start * chunk.symbols % self._step, chunk.rows * chunk.symbols, self._step)
        bars = chunk.cells.searchsorted(cells[chunk.has_bar.ravel()[cells]])
        bars = bars[bars >= chunk.bars_before(self._rows.start)]
        row, symbol = np.divmod(chunk.cells[bars], chunk.symbols)
        since_gap, age = self._rows_since_a_gap(chunk, row, symbol), chunk.before[symbol] + row
        self._samples.append((since_gap, age, 1 << bars % 8, bitmaps[: len(self._reach)].take(bars // 8, axis=1)))

    def counts(self) -> NDArray[np.int64]:
        """Per factor: the sampled bars; those clear of gaps, and its nulls there; and the same near a gap."""
        if not self._samples:
            return np.zeros((len(self._reach), 5), np.int64)
        since_gap, age, bits, bytes_ = (np.concatenate(each, axis=-1) for each in zip(*self._samples, strict=True))
        age, bits, counts = age.astype(np.float32), bits.astype(np.uint8), []
        for reach, own in zip(self._reach, bytes_, strict=True):
            is_missing, is_near, is_old_enough = own & bits == 0, since_gap <= reach, age >= reach
            clear, near = is_old_enough & ~is_near, is_old_enough & is_near
            counts.append([len(age), *map(np.count_nonzero, (clear, clear & is_missing, near, near & is_missing))])
        return np.array(counts)


def gap_warnings(
    program: Program,
    dataset: Dataset,
    counts: NDArray[np.int64],
    bars: NDArray[np.int32],
    first_read: int,
    first_new: int,
) -> list[str]:
    """`bars` counts those of each row that the output depends on. Of those before `first_new`, a run has warned."""
    blanked = _blanked(program, counts, _NOTABLE_SHARE)
    warnings = (
        blanked and f"{blanked}\nhint: {_REMEDIES}",
        thin_time_warning(program, dataset, bars, first_read, first_new),
    )
    return [warning for warning in warnings if warning]


def refuse_blanked_factors(program: Program, counts: NDArray[np.int64]) -> None:
    """Refuse a factor that gaps leave almost empty, unless the config states `gaps`. `counts` are of all its rows."""
    if not program.config.settings.gaps and (blanked := _blanked(program, counts, _REFUSED_SHARE)):
        raise UserError(blanked, hint=f"{_REMEDIES}; `gaps: missing` writes the factor as it is")


def _blanked(program: Program, counts: NDArray[np.int64], least_share: float) -> str | None:
    """Return a message about the factors of which gaps blank at least this share, or None if there are none."""
    sampled, clear, clear_nulls, near, near_nulls = counts.T
    shares = (near_nulls - clear_nulls / np.maximum(clear, 1) * near) / np.maximum(sampled, 1)
    if not (affected := int((shares >= least_share).sum())):
        return None
    others = f"; {affected:,} factors lose {least_share:.0%} or more" if affected > 1 else ""
    return f"gaps blank about {shares.max():.0%} of factor {program.formulas.factors[shares.argmax()].name!r}{others}"
