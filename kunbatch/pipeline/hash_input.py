"""Reading the input without computing, such as for its ledger: each row's bars and matches, and each day's hash."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kunbatch.chunk import Chunk
from kunbatch.data.read.day_hashes import InputHasher, InputRecord
from kunbatch.data.read.reader import Reader
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, choose_schedule


def read_chunks(
    job: Job, reader: Reader, rows: range, options: Options, scratch: Path | None, digests: InputHasher | None = None
) -> Generator[Chunk, None, None]:
    """Return the input's chunks for these rows, with no look-ahead."""
    schedule = choose_schedule(job.estimate_memory(job.plan, rows), rows, options, None)
    return replace(reader, look_ahead=0).chunks(
        schedule.ranges, replace(schedule.scan_budget, scratch=scratch), digests
    )


def read_input_record(
    job: Job, reader: Reader, rows: range, options: Options, scratch: Path | None
) -> Generator[tuple[slice, InputRecord], None, None]:
    """After each chunk: its rows, and the ledger so far."""
    digests = InputHasher(job.grid, rows, len(reader.visibilities))
    with closing(read_chunks(job, reader, rows, options, scratch, digests)) as chunks:
        for chunk in chunks:
            yield slice(chunk.start, chunk.start + chunk.rows), digests.input_record


def hash_rows(options: Options, scratch: Path | None, job: Job, rows: range) -> InputRecord:
    """Return the ledger of these rows alone."""
    ((_, input_record),) = deque(read_input_record(job, job.reader, rows, options, scratch), maxlen=1)
    return input_record.part(rows)
