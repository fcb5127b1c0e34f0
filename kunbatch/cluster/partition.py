"""A run's stint cut into ranges of time, each of which a worker can compute on its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from kunbatch.batch.task import Task
from kunbatch.pipeline.job import Job

# More than one range for each worker evens out their speeds, and loses less when one dies.
_MOST_ROUNDS = 4
# But only if a range stays so many times as long as what it reads beside its own rows, and is worth starting.
_ROWS_PER_EXTRA_ROW = 8
MIN_RANGE_CELLS = 1 << 25


def cut(job: Job, whole: Task, workers: int) -> list[Task]:
    """The first one's ledger starts with its stream, if that is later than the whole one's."""
    # Where gaps are skipped no replay is long enough, and the first pass supplies the windows' rows instead.
    replayed, tasks = max(job.program.window_rows.values()), list[Task]()
    for start, stop in pairwise([*_starts(job, whole.rows, workers, replayed), whole.rows.stop]):
        is_first, is_last, warm = start == whole.rows.start, stop == whole.rows.stop, max(0, start - replayed)
        # A day has one hash, and so one reader.
        stream = range(max(whole.stream.start, job.dataset.grid.day_start(warm) if is_first else warm), stop)
        hashed = range(stream.start if is_first else start, whole.hashed.stop if is_last else stop)
        whole_from = stream.start if is_first and stream.start == whole.stream.start else start
        due = frozenset(row for row in whole.due if whole_from <= row < stop)
        hashed, checked = _within(hashed, whole.hashed), _within(range(start, stop), whole.checked)
        tasks.append(replace(whole, rows=range(start, stop), stream=stream, hashed=hashed, checked=checked, due=due))
    return tasks


def _within(rows: range, bounds: range) -> range:
    start = max(rows.start, bounds.start)
    return range(start, max(start, min(rows.stop, bounds.stop)))


def _starts(job: Job, rows: range, workers: int, replayed: int) -> Sequence[int]:
    """Those of the files that lie nearest to even cuts."""
    # A piece of the input is decoded whole by each range that it reaches.
    group_run = max(len(each.rows) for each in job.dataset.grid.extents.values())
    fewest = max(
        _ROWS_PER_EXTRA_ROW * (replayed + job.program.look_ahead + group_run),
        MIN_RANGE_CELLS // len(job.dataset.grid.symbols),
    )
    count = workers * min(max(len(rows) // (workers * fewest), 1), _MOST_ROUNDS)
    files = np.array([row for row in job.output.file_starts if row in rows])
    even = (rows.start + len(rows) * number / count for number in range(count))
    return sorted({int(files[np.abs(files - each).argmin()]) for each in even})
