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
from kunbatch.pipeline.hash_input import read_ledger
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options


def first_change(job: Job, earlier: Manifest, options: Options, scratch: Path | None) -> int | None:
    """Among the rows that this run or that one reads; a row that only one has is a change. It starts a day."""
    survey, read = job.survey, job.read
    # Of the rows before the warm-up, only their number and the symbols that they list have any effect.
    first_time = survey.calendar[read.start]
    (symbols, listings), (symbols_then, listings_then) = (
        each.listed_before(first_time) for each in (job.inventory, earlier.inventory)
    )
    if not (
        read.start == earlier.read.start and symbols.equals(symbols_then) and np.array_equal(listings, listings_then)
    ):
        return 0

    shared = min(read.stop, earlier.read.stop)
    moved = np.flatnonzero(survey.calendar[:shared] != earlier.calendar[:shared])
    is_same_calendar = not len(moved) and read == earlier.read
    stop = shared if is_same_calendar else survey.day_start(int(moved.min(initial=shared)))
    doubtful = range(max(read.start, survey.day_start(_first_touched_row(job, earlier))), stop)
    if doubtful and (row := _first_other_day(job, doubtful, earlier, options, scratch)) is not None:
        return row
    return None if is_same_calendar else stop


def _first_touched_row(job: Job, earlier: Manifest) -> int:
    if earlier.keys != keys_fingerprint(job):
        return 0
    time = job.survey.meaning.as_written(np.array(first_touched(earlier.inventory.files, job.inventory.files)))
    bars = int(job.survey.calendar.searchsorted(time))
    return min([bars, *(each.first_touched(before) for each, before in zip(job.sights, earlier.joins, strict=True))])


def _first_other_day(job: Job, rows: range, earlier: Manifest, options: Options, scratch: Path | None) -> int | None:
    parts = [(part, earlier.ledger.part(part).hashes) for part in job.survey.whole_days(rows, job.spread.workers)]
    found = job.spread.map(partial(_first_other_hash, options, scratch), job, parts)
    return next((job.survey.day_start(row) for row in found if row is not None), None)


def _first_other_hash(
    options: Options, scratch: Path | None, job: Job, part: tuple[range, NDArray[np.uint64]]
) -> int | None:
    rows, hashes = part
    with closing(read_ledger(job, job.reader, rows, options, scratch)) as steps:
        for own, ledger in steps:
            earlier = hashes[own.start - rows.start : own.stop - rows.start]
            if len(other := np.flatnonzero(ledger.hashes[own] != earlier)):
                return int(own.start + other[0])
    return None
