"""Finds the first calendar row at which the input differs from the input that the previous run read."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.key_index import first_changed_time
from kunbatch.incremental.fingerprint import keys_fingerprint
from kunbatch.incremental.manifest import Manifest
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_input_record
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options


def first_change(job: Job, earlier: Manifest, options: Options, scratch: Path | None) -> int | None:
    """Return the first calendar row of the first day whose input has changed, or None if nothing has changed.

    The comparison covers the rows that this run or the previous run reads. A row that only one of the two runs reads
    counts as a change.
    """
    grid = job.dataset.grid
    read_rows = job.read_rows
    if not _is_same_before_warm_up(job.dataset, read_rows.start, earlier):
        return 0

    # Find where the two calendars stop agreeing.
    common_stop = min(read_rows.stop, earlier.read_rows.stop)
    other_times = np.flatnonzero(grid.calendar[:common_stop] != earlier.calendar[:common_stop])
    is_same_calendar = not len(other_times) and read_rows == earlier.read_rows
    stop = common_stop if is_same_calendar else grid.day_start(int(other_times.min(initial=common_stop)))

    # Up to that row, hash the days that a new, modified or removed file may affect.
    start = max(read_rows.start, grid.day_start(_first_row_of_changed_files(job.dataset, earlier)))
    if start < stop:
        changed_row = _first_changed_day(job, range(start, stop), earlier, options, scratch)
        if changed_row is not None:
            return changed_row
    return None if is_same_calendar else stop


def _is_same_before_warm_up(dataset: Dataset, first_row: int, earlier: Manifest) -> bool:
    """Return whether the rows before the warm-up are unchanged in every way that affects the output.

    Only two things about those rows matter: how many there are, and the time of each symbol's first bar.
    """
    first_time = dataset.grid.calendar[first_row]
    symbols, first_bar_times = dataset.keys.bars.listed_before(first_time)
    earlier_symbols, earlier_first_bar_times = earlier.key_index.listed_before(first_time)
    return (
        first_row == earlier.read_rows.start
        and symbols.equals(earlier_symbols)
        and np.array_equal(first_bar_times, earlier_first_bar_times)
    )


def _first_row_of_changed_files(dataset: Dataset, earlier: Manifest) -> int:
    """Return the first calendar row that a new, modified or removed file of any table may affect."""
    if earlier.keys_fingerprint != keys_fingerprint(dataset.tables):
        return 0
    grid = dataset.grid
    first_time = first_changed_time(earlier.key_index.files, dataset.keys.bars.files)
    calendar_time = grid.meaning.as_written(np.array(first_time))
    row = int(grid.calendar.searchsorted(calendar_time))
    for visibility, earlier_files in zip(dataset.visibilities, earlier.joins, strict=True):
        row = min(row, visibility.first_changed_row(earlier_files))
    return row


def _first_changed_day(job: Job, rows: range, earlier: Manifest, options: Options, scratch: Path | None) -> int | None:
    """Hash these calendar rows in parallel, and return the first row of the first day whose hash has changed."""
    grid = job.dataset.grid
    ranges = grid.split_at_days(rows, job.parallel_map.workers)
    parts = [(part_rows, earlier.input_record.part(part_rows).hashes) for part_rows in ranges]
    for row in job.parallel_map.map(partial(_first_changed_hash, options, scratch), job, parts):
        if row is not None:
            return grid.day_start(row)
    return None


def _first_changed_hash(
    options: Options, scratch: Path | None, job: Job, part: tuple[range, NDArray[np.uint64]]
) -> int | None:
    """Read calendar rows until a hash differs from the previous run's, and return that row.

    `part` holds the rows to read and the previous run's hashes for them.
    """
    rows, earlier_hashes = part
    with closing(read_input_record(job.program, job.dataset.reader, rows, options, scratch)) as steps:
        for chunk_rows, input_record in steps:
            expected = earlier_hashes[chunk_rows.start - rows.start : chunk_rows.stop - rows.start]
            differing = np.flatnonzero(input_record.hashes[chunk_rows] != expected)
            if len(differing):
                return int(chunk_rows.start + differing[0])
    return None
