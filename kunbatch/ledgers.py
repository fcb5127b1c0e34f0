"""Reading the input only for its ledger: each row's bars and matches, and each day's hash."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kunbatch.data.digests import Digests, Ledger
from kunbatch.data.read import Reader
from kunbatch.job import Job
from kunbatch.session import Options, choose_pace


def read_ledger(
    job: Job, reader: Reader, rows: range, options: Options, scratch: Path | None
) -> Generator[tuple[slice, Ledger], None, None]:
    """After each chunk: its rows, and the ledger so far."""
    pace = choose_pace(job.footprint(job.plan, rows), rows, options, None)
    digests = Digests(job.survey, rows, len(reader.sights))
    with closing(replace(reader, ahead=0).chunks(pace.cuts, replace(pace.room, scratch=scratch), digests)) as chunks:
        for chunk in chunks:
            yield slice(chunk.start, chunk.start + chunk.rows), digests.ledger
