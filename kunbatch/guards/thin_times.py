"""Times with very few bars. A stray bar on a holiday makes one, and with it a gap for every other symbol."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.grid import Grid
from kunbatch.data.keys.convert import name_time
from kunbatch.errors import BusyError, UserError
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_chunks
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program

# A time is thin with at most this share of the median count of bars among the times around it.
_THIN_SHARE = 0.25
_NEIGHBOURS = 10


@dataclass(frozen=True)
class _ThinTimes:
    rows: NDArray[np.intp]
    # For each: the calendar rows around it, and their median count of bars.
    around: NDArray[np.intp]
    usual: NDArray[np.floating]

    def only(self, chosen: NDArray[np.bool_]) -> _ThinTimes:
        return _ThinTimes(self.rows[chosen], self.around[chosen], self.usual[chosen])

    def describe(self, grid: Grid, bars: NDArray[np.int32]) -> str:
        time = name_time(grid.times, self.rows[0])
        others = f"; {len(self.rows) - 1:,} later times are as thin" if len(self.rows) > 1 else ""
        counts = f"{bars[self.rows[0]]:,}, where the times around it have {self.usual[0]:,.0f}"
        return f"{time} has very few bars: {counts}{others}"


def _find(bars: NDArray[np.int32], first_read: int, first: int) -> _ThinTimes:
    """Return the thin times from this row on. `bars` counts those of each calendar row up to the last that was read."""
    rows = np.arange(max(first_read, min(first, len(bars) - 1) - _NEIGHBOURS), len(bars))
    around = np.lib.stride_tricks.sliding_window_view(np.pad(rows, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    # No median is above the highest count, so this spares taking that of almost every row.
    suspects = (rows >= first) & (bars[rows] <= _THIN_SHARE * bars[rows].max())
    found = _ThinTimes(rows[suspects], around[suspects], np.median(bars[around[suspects]], axis=1))
    return found.only(bars[found.rows] <= _THIN_SHARE * found.usual)


def thin_time_warning(
    program: Program, dataset: Dataset, bars: NDArray[np.int32], first_read: int, first_new: int
) -> str | None:
    """Return a warning of the thin times from `first_new` on, or None. `bars` counts those of each calendar row."""
    thin = _find(bars, first_read, first_new)
    if not len(thin.rows):
        return None
    remedy = "" if program.config.settings.skips_gaps else "; until then `gaps: skip` keeps windows whole"
    return f"{thin.describe(dataset.grid, bars)}\nhint: remove stray bars, as on a holiday, or complete that time's input{remedy}"


def refuse_thin_times(job: Job, bars: NDArray[np.int32], first_new: int, options: Options) -> None:
    """Refuse a thin time, unless the config states `gaps`, names the valid days, or its symbols are yet to list."""
    if job.program.config.settings.gaps or job.dataset.valid_days is not None:
        return
    # New rows are neighbours of the last old ones, which may only now turn out to be thin.
    thin = _find(bars, job.read_rows.start, first_new - _NEIGHBOURS)
    listings = np.sort(job.dataset.grid.first_rows)
    listed_since = listings.searchsorted(thin.around, "right") - listings.searchsorted(thin.rows, "right")[:, None]
    usual_among_listed = np.median(bars[thin.around] - np.maximum(listed_since, 0), axis=1)
    thin = thin.only(bars[thin.rows] <= _THIN_SHARE * usual_among_listed)
    if not len(thin.rows):
        return

    row = int(thin.rows[0])
    message = f"{thin.describe(job.dataset.grid, bars)}. {_some_symbol(job.program, job.dataset, row, options)!r} has one, and the others would get a gap"
    hint = (
        "remove stray bars, or complete that time's input. If it is right as it is, name the valid days in "
        "`input.calendar`, or state `gaps: skip` to keep windows whole, or `gaps: missing`"
    )
    # The rest of the last time's bars may be on their way.
    raise (BusyError if row == job.dataset.horizon - 1 else UserError)(message, hint=hint)


def _some_symbol(program: Program, dataset: Dataset, row: int, options: Options) -> str | int:
    """Return a symbol that has a bar on this row."""
    with closing(read_chunks(program, dataset.reader.narrowed((), ()), range(row, row + 1), options, None)) as chunks:
        symbol: str | int = dataset.grid.symbols[next(chunks).cells[0]].as_py()
    return symbol
