"""Finds the first calendar row at which the input differs from the input that the previous run read."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from kunbatch.data.dataset.key_index import first_changed_time
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.incremental.fingerprint import READING_SETTINGS, Fingerprint, changed_settings, keys_fingerprint
from kunbatch.incremental.manifest import Manifest
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_input_record
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options


def first_change(job: Job, now: Fingerprint, earlier: Manifest, options: Options, scratch: Path | None) -> int | None:
    """Return the first calendar row of the first day whose input has changed, or None if nothing has changed.

    The comparison covers the columns that both this run and the previous run read, from the later of their first rows.
    A later row that only one of the two runs reads counts as a change. `now` is the job's fingerprint.
    """
    grid = job.dataset.grid
    read_rows = job.read_rows
    # An edit may have changed the length of the warm-up, but the columns that it left alone need only the shorter one.
    first_row = max(read_rows.start, earlier.read_rows.start)
    if first_row >= read_rows.stop or not _is_same_before_warm_up(job.dataset, first_row, earlier):
        return 0

    # Find where the two calendars stop agreeing.
    common_stop = min(read_rows.stop, earlier.read_rows.stop)
    other_times = np.flatnonzero(grid.calendar[:common_stop] != earlier.calendar[:common_stop])
    is_same_calendar = not len(other_times) and read_rows.stop == earlier.read_rows.stop
    stop = common_stop if is_same_calendar else grid.day_start(int(other_times.min(initial=common_stop)))

    # Up to that row, hash the days that a new, modified or removed file may affect.
    start = max(first_row, grid.day_start(_first_row_of_changed_files(job.dataset, now, earlier)))
    if start < stop:
        changed_row = _first_changed_day(job, range(start, stop), now.inputs, earlier, options, scratch)
        if changed_row is not None:
            return changed_row
    return None if is_same_calendar else stop


def _is_same_before_warm_up(dataset: Dataset, first_row: int, earlier: Manifest) -> bool:
    """Return whether the rows before the warm-up are unchanged in every way that affects the output.

    Apart from the calendar, only the time of each symbol's first bar matters.
    """
    first_time = dataset.grid.calendar[first_row]
    symbols, first_bar_times = dataset.keys.bars.listed_before(first_time)
    earlier_symbols, earlier_first_bar_times = earlier.key_index.listed_before(first_time)
    return symbols.equals(earlier_symbols) and np.array_equal(first_bar_times, earlier_first_bar_times)


def _first_row_of_changed_files(dataset: Dataset, now: Fingerprint, earlier: Manifest) -> int:
    """Return the first calendar row that a new, modified or removed file of any table may affect."""
    is_read_otherwise = READING_SETTINGS.intersection(changed_settings(now.settings, earlier.fingerprint.settings))
    if is_read_otherwise or earlier.keys_fingerprint != keys_fingerprint(dataset.tables):
        return 0
    grid = dataset.grid
    first_time = first_changed_time(earlier.key_index.files, dataset.keys.bars.files)
    calendar_time = grid.meaning.as_written(np.array(first_time))
    row = int(grid.calendar.searchsorted(calendar_time))
    for visibility, earlier_files in zip(dataset.visibilities, earlier.joins, strict=True):
        row = min(row, visibility.first_changed_row(earlier_files))
    return row


def _first_changed_day(
    job: Job, rows: range, inputs: Sequence[str], earlier: Manifest, options: Options, scratch: Path | None
) -> int | None:
    """Hash these calendar rows in parallel, and return the first row of the first day whose hash has changed."""
    grid = job.dataset.grid
    ranges = grid.split_at_days(rows, job.parallel_map.workers)
    earlier_positions = {key: position for position, key in enumerate(earlier.fingerprint.inputs)}
    shared = {position: key for position, key in enumerate(inputs) if key in earlier_positions}
    expected = earlier.input_record.with_hashes([earlier_positions[key] for key in shared.values()])
    parts = [(part_rows, expected.part(part_rows)) for part_rows in ranges]
    for row in job.parallel_map.map(partial(_first_changed_hash, options, scratch, list(shared)), job, parts):
        if row is not None:
            return grid.day_start(row)
    return None


def _first_changed_hash(
    options: Options, scratch: Path | None, positions: Sequence[int], job: Job, part: tuple[range, InputRecord]
) -> int | None:
    """Read calendar rows until one of the hashes at `positions` differs from the previous run's, and return that row.

    `part` holds the rows to read and the previous run's record of them, with only those hashes.
    """
    rows, expected = part
    with closing(read_input_record(job.program, job.dataset.reader, rows, options, scratch)) as steps:
        for chunk_rows, input_record in steps:
            expected_part = expected.part(range(chunk_rows.start - rows.start, chunk_rows.stop - rows.start))
            row = input_record.part(chunk_rows).with_hashes(positions).first_difference(expected_part)
            if row is not None:
                return chunk_rows.start + row
    return None
