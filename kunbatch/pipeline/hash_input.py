"""Reading the input without computing, such as for its ledger: each row's bars and matches, and each day's hash."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kunbatch.chunk import Chunk
from kunbatch.data.read.day_hashes import Digests, Ledger
from kunbatch.data.read.reader import Reader
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, choose_pace


def read_chunks(
    job: Job, reader: Reader, rows: range, options: Options, scratch: Path | None, digests: Digests | None = None
) -> Generator[Chunk, None, None]:
    """Return the input's chunks for these rows, with no look-ahead."""
    pace = choose_pace(job.footprint(job.plan, rows), rows, options, None)
    return replace(reader, ahead=0).chunks(pace.cuts, replace(pace.room, scratch=scratch), digests)


def read_ledger(
    job: Job, reader: Reader, rows: range, options: Options, scratch: Path | None
) -> Generator[tuple[slice, Ledger], None, None]:
    """After each chunk: its rows, and the ledger so far."""
    digests = Digests(job.survey, rows, len(reader.sights))
    with closing(read_chunks(job, reader, rows, options, scratch, digests)) as chunks:
        for chunk in chunks:
            yield slice(chunk.start, chunk.start + chunk.rows), digests.ledger


def hash_rows(options: Options, scratch: Path | None, job: Job, rows: range) -> Ledger:
    """Return the ledger of these rows alone."""
    ((_, ledger),) = deque(read_ledger(job, job.reader, rows, options, scratch), maxlen=1)
    return ledger.part(rows)
