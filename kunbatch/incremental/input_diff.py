"""The first row at which the input differs from what the last run read."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.key_index import first_touched
from kunbatch.incremental.fingerprint import keys_fingerprint
from kunbatch.incremental.manifest import Manifest
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_input_record
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options


def first_change(job: Job, earlier: Manifest, options: Options, scratch: Path | None) -> int | None:
    """Among the rows that this run or that one reads; a row that only one has is a change. It starts a day."""
    grid, read = job.dataset.grid, job.read_rows
    # Of the rows before the warm-up, only their number and the symbols that they list have any effect.
    first_time = grid.calendar[read.start]
    (symbols, listings), (symbols_then, listings_then) = (
        each.listed_before(first_time) for each in (job.dataset.keys.bars, earlier.key_index)
    )
    if not (
        read.start == earlier.read.start and symbols.equals(symbols_then) and np.array_equal(listings, listings_then)
    ):
        return 0

    shared = min(read.stop, earlier.read.stop)
    moved = np.flatnonzero(grid.calendar[:shared] != earlier.calendar[:shared])
    is_same_calendar = not len(moved) and read == earlier.read
    stop = shared if is_same_calendar else grid.day_start(int(moved.min(initial=shared)))
    doubtful = range(max(read.start, grid.day_start(_first_touched_row(job.dataset, earlier))), stop)
    if doubtful and (row := _first_other_day(job, doubtful, earlier, options, scratch)) is not None:
        return row
    return None if is_same_calendar else stop


def _first_touched_row(dataset: Dataset, earlier: Manifest) -> int:
    if earlier.keys != keys_fingerprint(dataset.tables):
        return 0
    time = dataset.grid.meaning.as_written(np.array(first_touched(earlier.key_index.files, dataset.keys.bars.files)))
    bars = int(dataset.grid.calendar.searchsorted(time))
    return min(
        [bars, *(each.first_touched(before) for each, before in zip(dataset.visibilities, earlier.joins, strict=True))]
    )


def _first_other_day(job: Job, rows: range, earlier: Manifest, options: Options, scratch: Path | None) -> int | None:
    parts = [
        (part, earlier.input_record.part(part).hashes)
        for part in job.dataset.grid.whole_days(rows, job.parallel_map.workers)
    ]
    found = job.parallel_map.map(partial(_first_other_hash, options, scratch), job, parts)
    return next((job.dataset.grid.day_start(row) for row in found if row is not None), None)


def _first_other_hash(
    options: Options, scratch: Path | None, job: Job, part: tuple[range, NDArray[np.uint64]]
) -> int | None:
    rows, hashes = part
    with closing(read_input_record(job.program, job.dataset.reader, rows, options, scratch)) as steps:
        for own, input_record in steps:
            earlier = hashes[own.start - rows.start : own.stop - rows.start]
            if len(other := np.flatnonzero(input_record.hashes[own] != earlier)):
                return int(own.start + other[0])
    return None
