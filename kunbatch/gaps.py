"""The warnings of a run: gaps that blank much of a factor, and times with very few bars."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.keys import name_time
from kunbatch.data.panel import Chunk, Results
from kunbatch.engine import Compute
from kunbatch.ir import lookbacks
from kunbatch.job import Job

_NOTABLE_SHARE = 0.05
# About so many bars are looked at, so that watching costs a large run nothing.
_SAMPLE = 20_000
# A time is thin with at most this share of the median count of bars among the times around it.
_THIN_SHARE = 0.25
_NEIGHBOURS = 10


class GapWatch:
    """Estimates what gaps blank: how much more often a factor is missing with a gap in reach than with none."""

    def __init__(self, job: Job, rows: range) -> None:
        self._job, self._rows = job, rows
        # A running operator steps over gaps.
        reach = lookbacks(job.roots, running=0)
        rows_back = [0 if job.config.settings.skips_gaps else reach[each.node] for each in job.program.factors]
        self._reach = np.array(rows_back, np.float32)
        bars = sum(file.rows for file in job.tables.bars.files) * len(rows) / len(job.survey.calendar)
        self._every = math.ceil(bars / _SAMPLE) | 1
        self._last_absent: NDArray[np.int64] = np.full(len(job.survey.symbols), -1)
        self._seen = 0
        # Of the sampled bars, by chunk: the rows since a gap, the symbol's rows, its bit, and each factor's byte.
        self._samples: list[tuple[NDArray[Any], ...]] = []

    def around(self, compute: Compute) -> Compute:
        def watched(chunk: Chunk) -> Results:
            results = compute(chunk)
            if self._reach.any():
                self._sample(chunk, results.bitmaps)
            return results

        return watched

    def _rows_since_a_gap(self, chunk: Chunk, row: NDArray[np.int64], symbol: NDArray[np.int64]) -> NDArray[np.float32]:
        """For these bars. The engine waits meanwhile, so the whole grid is gone over once, in a narrow type."""
        numbers = np.arange(1, chunk.rows + 1, dtype=np.min_scalar_type(chunk.rows))[:, None]
        absent, earlier = ~chunk.has_bar[: chunk.rows] * numbers, self._last_absent

        def calendar_rows(number: NDArray[np.integer], otherwise: NDArray[np.int64]) -> NDArray[np.int64]:
            return np.where(number, number.astype(np.int64) + (chunk.start - 1), otherwise)

        self._last_absent = calendar_rows(absent.max(axis=0), earlier)
        symbols, column = np.unique(symbol, return_inverse=True)
        last = calendar_rows(np.maximum.accumulate(absent[:, symbols])[row, column], earlier[symbol])
        return np.where(last > self._job.survey.first_rows[symbol], chunk.start + row - last, np.inf).astype(np.float32)

    def _sample(self, chunk: Chunk, bitmaps: NDArray[np.uint8]) -> None:
        """Counting waits for the end: while the writers run, each call on a large array queues for the interpreter."""
        bars = np.arange(-self._seen % self._every, chunk.bars, self._every)
        bars, self._seen = bars[bars >= chunk.bars_before(self._rows.start)], self._seen + chunk.bars
        row, symbol = np.divmod(chunk.cells[bars], chunk.symbols)
        since_gap, age = self._rows_since_a_gap(chunk, row, symbol), chunk.before[symbol] + row
        self._samples.append((since_gap, age, 1 << bars % 8, bitmaps[: len(self._reach)].take(bars // 8, axis=1)))

    def _blanked_shares(self) -> NDArray[np.float64]:
        since_gap, age, bits, bytes_ = (np.concatenate(each, axis=-1) for each in zip(*self._samples, strict=True))
        age, bits, shares = age.astype(np.float32), bits.astype(np.uint8), []
        for reach, own in zip(self._reach, bytes_, strict=True):
            is_missing, is_near, is_old_enough = own & bits == 0, since_gap <= reach, age >= reach
            clear, near = is_old_enough & ~is_near, is_old_enough & is_near
            usual = np.count_nonzero(clear & is_missing) / (np.count_nonzero(clear) or 1)
            shares.append((np.count_nonzero(near & is_missing) - usual * np.count_nonzero(near)) / max(len(age), 1))
        return np.array(shares)

    def warnings(self, bars: NDArray[np.int32], first_new: int) -> list[str]:
        """`bars` counts those of each row that the output depends on. Of those before `first_new`, a run has warned."""
        return [warning for warning in (self._blanked(), self._thin(bars, first_new)) if warning]

    def _blanked(self) -> str | None:
        shares = self._blanked_shares() if self._samples else np.zeros(0)
        if not (notable := int((shares >= _NOTABLE_SHARE).sum())):
            return None
        others = f"; {notable:,} factors lose {_NOTABLE_SHARE:.0%} or more" if notable > 1 else ""
        worst = self._job.program.factors[shares.argmax()].name
        return (
            f"gaps blank about {shares.max():.0%} of factor {worst!r}{others}\n"
            "hint: `gaps: skip` runs windows over a symbol's own bars; `coverage: 0.8` lets a fifth of one be missing"
        )

    def _thin(self, bars: NDArray[np.int32], first_new: int) -> str | None:
        if first_new >= self._rows.stop:
            return None
        start = max(self._job.read.start, first_new - _NEIGHBOURS)
        bars = bars[start : self._rows.stop]
        around = np.lib.stride_tricks.sliding_window_view(np.pad(bars, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
        usual = np.median(around, axis=1)
        thin = np.flatnonzero(bars <= _THIN_SHARE * usual)
        if not len(thin := thin[thin >= first_new - start]):
            return None
        first = thin[0]
        time = name_time(self._job.survey.times, start + first)
        others = f"; {len(thin) - 1:,} later times are as thin" if len(thin) > 1 else ""
        remedy = "" if self._job.config.settings.skips_gaps else "; until then `gaps: skip` keeps windows whole"
        return (
            f"{time} has very few bars: {bars[first]:,}, where the times around it have {usual[first]:,.0f}{others}\n"
            f"hint: remove stray bars, as on a holiday, or complete that time's input{remedy}"
        )
