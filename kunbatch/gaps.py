"""The warnings of a run: gaps that blank much of a factor, and times with very few bars."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.panel import Chunk
from kunbatch.data.survey import name_time
from kunbatch.engine import Compute
from kunbatch.ir import lookbacks
from kunbatch.job import Job

_NOTABLE_SHARE = 0.05
# About so many bars are looked at, so that watching costs a large run nothing.
_SAMPLE = 100_000
# A time is thin with at most this share of the median count of bars among the times around it.
_THIN_SHARE = 0.25
_NEIGHBOURS = 10


class GapWatch:
    """Estimates what gaps blank: how much more often a factor is missing with a gap in reach than with none."""

    def __init__(self, job: Job, rows: range) -> None:
        self._job, self._rows = job, rows
        # A running operator steps over gaps.
        reach = lookbacks(job.roots, running=0)
        self._reach = [0 if job.config.settings.skips_gaps else reach[each.node] for each in job.program.factors]
        self._every = math.ceil(sum(file.rows for file in job.source.files) / _SAMPLE) | 1
        self._last_gap = np.full(len(job.survey.symbols), -np.inf, np.float32)
        self._bars: list[NDArray[np.int32]] = []
        self._seen = self._sampled = 0
        # [factor, whether a gap is in reach, whether it is missing]
        self._counts = np.zeros((len(self._reach), 2, 2), np.int64)

    def around(self, compute: Compute) -> Compute:
        def watched(chunk: Chunk) -> Sequence[NDArray[np.floating]]:
            results = compute(chunk)
            self._bars.append(np.diff(chunk.row_starts())[: chunk.rows])
            if any(self._reach):
                self._count(chunk, results)
            return results

        return watched

    def _count(self, chunk: Chunk, results: Sequence[NDArray[np.floating]]) -> None:
        rows = np.arange(chunk.start, chunk.start + chunk.rows, dtype=np.float32)[:, None]
        is_gap = ~chunk.has_bar[: chunk.rows] & (rows > self._job.survey.first_rows)
        last_gaps = np.maximum(np.maximum.accumulate(np.where(is_gap, rows, -np.inf)), self._last_gap)
        self._last_gap = last_gaps[-1]

        bars = np.arange(-self._seen % self._every, chunk.bars, self._every)
        bars = bars[bars >= chunk.bars_before(self._rows.start)]
        self._seen, self._sampled = self._seen + chunk.bars, self._sampled + len(bars)
        row, symbol = np.divmod(chunk.cells[bars], chunk.symbols)
        since_gap, age = chunk.start + row - last_gaps[row, symbol], chunk.before[symbol] + row
        for counts, reach, values in zip(self._counts, self._reach, results, strict=False):
            kinds = 2 * (since_gap <= reach) + np.isnan(values[bars])
            counts += np.bincount(kinds[age >= reach], minlength=4).reshape(2, 2)

    def warnings(self) -> list[str]:
        return [warning for warning in (self._blanked(), self._thin()) if warning]

    def _blanked(self) -> str | None:
        clear, near = self._counts[:, 0], self._counts[:, 1]
        usual = clear[:, 1] / np.maximum(clear.sum(axis=1), 1)
        shares = (near[:, 1] - usual * near.sum(axis=1)) / max(self._sampled, 1)
        if not (notable := int((shares >= _NOTABLE_SHARE).sum())):
            return None
        others = f", and {_NOTABLE_SHARE:.0%} or more of {notable - 1} more" if notable > 1 else ""
        worst = self._job.program.factors[shares.argmax()].name
        return (
            f"gaps blank about {shares.max():.0%} of factor {worst!r}{others}\n"
            "hint: `gaps: skip` runs windows over a symbol's own bars; `coverage: 0.8` lets a fifth of one be missing"
        )

    def _thin(self) -> str | None:
        bars = np.concatenate(self._bars)
        around = np.lib.stride_tricks.sliding_window_view(np.pad(bars, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
        usual = np.median(around, axis=1)
        if not len(thin := np.flatnonzero(bars <= _THIN_SHARE * usual)):
            return None
        first = thin[0]
        time = name_time(self._job.survey.times, self._rows.stop - len(bars) + first)
        others = f"; {len(thin) - 1:,} later times are as thin" if len(thin) > 1 else ""
        remedy = "" if self._job.config.settings.skips_gaps else "; until then `gaps: skip` keeps windows whole"
        return (
            f"{time} has very few bars: {bars[first]:,}, where the times around it have {usual[first]:,.0f}{others}\n"
            f"hint: remove stray bars, as on a holiday, or complete that time's input{remedy}"
        )
