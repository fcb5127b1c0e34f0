"""Refuses, or warns about, a thin time: a time that has very few bars compared with the times around it.

One stray bar on a holiday adds such a time to the calendar, and so puts a gap into every other symbol's history.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.grid import Grid
from kunbatch.data.keys.convert import iso_time
from kunbatch.errors import BusyError, UserError
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_chunks
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program

# A time is thin if it has at most this share of the median number of bars at the times around it.
_THIN_SHARE = 0.25
# The median is taken over the time itself and this many calendar rows on each side.
_NEIGHBOURS = 10


@dataclass(frozen=True)
class _ThinTimes:
    """Some thin times, and the neighbours that they were compared with."""

    # The calendar row of each thin time.
    rows: NDArray[np.intp]
    # For each thin time, the calendar rows around it.
    neighbours: NDArray[np.intp]
    # For each thin time, the median number of bars on those rows.
    medians: NDArray[np.floating]

    def only(self, chosen: NDArray[np.bool_]) -> _ThinTimes:
        """Return the subset of these times that `chosen` selects."""
        return _ThinTimes(self.rows[chosen], self.neighbours[chosen], self.medians[chosen])

    def describe(self, grid: Grid, bar_counts: NDArray[np.int32]) -> str:
        """Return a message that names the first thin time and counts the others."""
        first_row = self.rows[0]
        counts = f"{bar_counts[first_row]:,}, where the times around it have {self.medians[0]:,.0f}"
        message = f"{iso_time(grid.times, first_row)} has very few bars: {counts}"
        if len(self.rows) > 1:
            message += f"; {len(self.rows) - 1:,} later times are as thin"
        return message


def _find_thin_times(bar_counts: NDArray[np.int32], first_read: int, first_checked: int) -> _ThinTimes:
    """Return the thin times from the calendar row `first_checked` on.

    `bar_counts` has the number of bars on each calendar row. The counts before the row `first_read` are not valid.
    """
    first_neighbour = min(first_checked, len(bar_counts) - 1) - _NEIGHBOURS
    rows = np.arange(max(first_read, first_neighbour), len(bar_counts))
    neighbours = np.lib.stride_tricks.sliding_window_view(np.pad(rows, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    # No median exceeds the highest count. A first comparison with the highest count therefore rules out almost every
    # row, without computing its median.
    is_candidate = (rows >= first_checked) & (bar_counts[rows] <= _THIN_SHARE * bar_counts[rows].max())
    medians = np.median(bar_counts[neighbours[is_candidate]], axis=1)
    candidates = _ThinTimes(rows[is_candidate], neighbours[is_candidate], medians)
    return candidates.only(bar_counts[candidates.rows] <= _THIN_SHARE * candidates.medians)


def thin_time_warning(
    program: Program, grid: Grid, bar_counts: NDArray[np.int32], first_read: int, first_new: int
) -> str | None:
    """Return a warning about the thin times from the calendar row `first_new` on, or None if there are none."""
    thin = _find_thin_times(bar_counts, first_read, first_new)
    if not len(thin.rows):
        return None
    hint = "remove stray bars, as on a holiday, or complete that time's input"
    if not program.config.settings.skips_gaps:
        hint += "; until then `gaps: skip` keeps windows whole"
    return f"{thin.describe(grid, bar_counts)}\nhint: {hint}"


def refuse_thin_times(
    program: Program, dataset: Dataset, bar_counts: NDArray[np.int32], first_read: int, first_new: int, options: Options
) -> None:
    """Refuse a thin time among the new rows, unless the config sets `gaps` or `input.calendar`.

    A time is not refused if it is thin only because the other symbols were listed later.
    """
    grid = dataset.grid
    if program.config.settings.gaps or dataset.valid_days is not None:
        return
    # The last rows of the previous run are checked again. They may look thin only now, next to the new rows.
    thin = _find_thin_times(bar_counts, first_read, first_new - _NEIGHBOURS)
    listing_rows = np.sort(grid.first_rows)
    listed_at_neighbours = listing_rows.searchsorted(thin.neighbours, "right")
    listed_at_thin_times = listing_rows.searchsorted(thin.rows, "right")[:, None]
    listed_later = np.maximum(listed_at_neighbours - listed_at_thin_times, 0)
    medians_among_listed = np.median(bar_counts[thin.neighbours] - listed_later, axis=1)
    thin = thin.only(bar_counts[thin.rows] <= _THIN_SHARE * medians_among_listed)
    if not len(thin.rows):
        return

    row = int(thin.rows[0])
    symbol = _some_symbol(program, dataset, row, options)
    message = f"{thin.describe(grid, bar_counts)}. {symbol!r} has one, and the others would get a gap"
    hint = (
        "remove stray bars, or complete that time's input. If the input is correct, name the valid days in "
        "`input.calendar`, or set `gaps: skip` to keep windows whole, or set `gaps: missing`"
    )
    if row == dataset.horizon - 1:
        # The remaining bars of the last time may still arrive, so a later run may succeed.
        raise BusyError(message, hint=hint)
    raise UserError(message, hint=hint)


def _some_symbol(program: Program, dataset: Dataset, row: int, options: Options) -> str | int:
    """Return a symbol that has a bar on this calendar row."""
    keys_reader = dataset.reader.narrowed((), ())
    with closing(read_chunks(program, keys_reader, range(row, row + 1), options, None)) as chunks:
        symbol: str | int = dataset.grid.symbols[next(chunks).cells[0]].as_py()
    return symbol
