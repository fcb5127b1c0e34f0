"""Streams a joined table alongside the bars, and finds each bar's row in the way that the join's settings ask for.

Only a few rows per symbol stay in memory between chunks. The rules for when a row becomes visible and when it expires
are in `point_in_time`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.dataset.grid import RowExtent
from kunbatch.data.read.asof_join import AsOfJoin, IntervalJoin
from kunbatch.data.read.bars import BarScan
from kunbatch.data.read.event_join import EventJoin
from kunbatch.data.read.join_scan import JoinScan
from kunbatch.data.read.period_join import PeriodJoin
from kunbatch.data.read.scan import ScanBudget

# A function that joins one chunk. It takes the next calendar rows and the cells of their bars. It returns the joined
# columns, with one value for each bar, followed by a mask of the bars that matched a row.
JoinChunk = Callable[[range, NDArray[np.int64]], list[pa.Array]]


def kind_of_join(scan: JoinScan) -> type[AsOfJoin | EventJoin]:
    """Return the class that finds each bar's row in the way that the join's settings ask for."""
    settings = scan.visibility.join.settings
    if settings.events:
        return EventJoin
    if settings.until:
        return IntervalJoin
    if settings.counts_periods or any(column.period_lag is not None for column in scan.columns):
        return PeriodJoin
    return AsOfJoin


@contextmanager
def stream_join(scan: JoinScan, rows: range, budget: ScanBudget, bars: BarScan) -> Iterator[JoinChunk]:
    """Open a joined table for `rows`, and yield a function that joins it.

    Call the function with consecutive parts of `rows`.
    """
    settings = scan.visibility.join.settings
    # Rows that became visible before this calendar row are not read.
    oldest_row = 0
    if settings.events and rows.start:
        if scan.source.symbol:
            applied_through = bars.last_rows_before(rows, budget)
        else:
            applied_through = np.array([scan.grid.last_row_with_bars(rows.start)])
        scan = replace(scan, applied_through=applied_through)
        oldest_row = int(applied_through.min()) + 1

    extents = {}
    for group_run, first_visible, expiry, in_time_order in scan.visibility.group_runs():
        overlaps = first_visible.start < rows.stop and first_visible.stop > oldest_row
        if overlaps and (expiry > rows.start or settings.period):
            calendar_rows = range(max(first_visible.start, rows.start), max(first_visible.stop, rows.start + 1))
            extents[group_run] = RowExtent(calendar_rows, in_time_order)
    with scan.cursors(extents, rows, budget) as cursors:
        yield kind_of_join(scan)(scan, cursors).join_chunk
