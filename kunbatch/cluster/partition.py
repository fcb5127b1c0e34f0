"""Splits a run's task into time ranges that workers compute independently."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from kunbatch.batch.task import Task
from kunbatch.data.dataset.grid import Grid
from kunbatch.pipeline.job import Job

# Giving each worker several ranges evens out differences in speed, and less work is lost when a worker dies.
_MAX_RANGES_PER_WORKER = 4
# A worker gets several ranges only if each range has this many rows of its own for every extra row that it reads, such
# as a warm-up row.
_ROWS_PER_EXTRA_ROW = 8
# Each of those ranges must also have this many bars, to be worth the time that it takes to start.
MIN_RANGE_BARS = 1 << 25


def split_task(job: Job, whole: Task, workers: int) -> list[Task]:
    """Split a task into time ranges that workers compute independently.

    The first range hashes input only from the start of its own warm-up. The caller must hash any earlier rows.
    """
    grid = job.dataset.grid
    # With `gaps: skip`, `warm_up_rows` is 0. No warm-up would be long enough, so the state pre-pass fills the windows
    # instead.
    warm_up_rows = max(job.program.window_rows.values())
    count = _range_count(grid, len(whole.rows), workers, warm_up_rows + job.program.look_ahead)
    starts = _range_starts(whole.rows, count, job.output.file_starts)
    return [
        _range_task(whole, range(start, stop), warm_up_rows, grid)
        for start, stop in pairwise([*starts, whole.rows.stop])
    ]


def _range_count(grid: Grid, rows: int, workers: int, overlap_rows: int) -> int:
    """Return how many ranges to aim for. `overlap_rows` is a range's warm-up plus its look-ahead."""
    # Each range decodes the whole of every row-group run that it overlaps.
    longest_group_run = max(len(extent.rows) for extent in grid.extents.values())
    extra_rows = overlap_rows + longest_group_run
    min_range_rows = max(_ROWS_PER_EXTRA_ROW * extra_rows, int(MIN_RANGE_BARS / grid.bar_counts.mean()))
    ranges_per_worker = rows // (workers * min_range_rows)
    return workers * min(max(ranges_per_worker, 1), _MAX_RANGES_PER_WORKER)


def _range_starts(rows: range, count: int, file_starts: Sequence[int]) -> list[int]:
    """Return the first rows of up to `count` ranges.

    The rows are split evenly, and then each boundary moves to the nearest start of an output file.
    """
    candidates = np.array([row for row in file_starts if row in rows])
    starts = set()
    for number in range(count):
        even_start = rows.start + len(rows) * number / count
        nearest = np.abs(candidates - even_start).argmin()
        starts.add(int(candidates[nearest]))
    return sorted(starts)


def _range_task(whole: Task, rows: range, warm_up_rows: int, grid: Grid) -> Task:
    """Return the part of the whole task that writes these calendar rows."""
    is_first = rows.start == whole.rows.start
    is_last = rows.stop == whole.rows.stop

    stream_start = max(0, rows.start - warm_up_rows)
    if is_first:
        # The first range also hashes its warm-up. A day has one hash, so a single reader must read the whole day.
        stream_start = grid.day_start(stream_start)
    stream_start = max(stream_start, whole.stream.start)

    hashed_start = stream_start if is_first else rows.start
    hashed_stop = whole.hashed.stop if is_last else rows.stop

    # The state during a warm-up is incomplete, unless the range starts where the whole task's stream starts.
    first_checkpoint_row = stream_start if is_first and stream_start == whole.stream.start else rows.start
    checkpoint_stop = rows.stop + 1 if is_last else rows.stop

    return replace(
        whole,
        rows=rows,
        stream=range(stream_start, rows.stop),
        hashed=_intersect(range(hashed_start, hashed_stop), whole.hashed),
        checked=_intersect(rows, whole.checked),
        checkpoint_rows=frozenset(
            row for row in whole.checkpoint_rows if first_checkpoint_row <= row < checkpoint_stop
        ),
    )


def _intersect(rows: range, bounds: range) -> range:
    """Return the rows that lie within `bounds`. If there are none, the empty range still has `start == stop`."""
    start = max(rows.start, bounds.start)
    stop = min(rows.stop, bounds.stop)
    return range(start, max(start, stop))
