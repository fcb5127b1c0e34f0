"""How many bars each join has a row for. One that has none for any is an error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from kunbatch.data.keys.convert import as_times, name_time
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.errors import UserError
from kunbatch.pipeline.hash_input import read_input_record
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.summary import Match


def matches_of(job: Job, input_record: InputRecord) -> Iterator[Match]:
    last = job.dataset.grid.last_busy_row(min(job.read_rows.stop, len(input_record.bars)))
    parts = slice(job.read_rows.start, last + 1), slice(job.dataset.grid.day_start(last), last + 1)
    for join, counts in zip(job.dataset.tables.joins, input_record.matches, strict=True):
        (bars, matched), (last_bars, last_matched) = (
            (int(input_record.bars[e].sum()), int(counts[e].sum())) for e in parts
        )
        yield Match(str(join.source), bars, matched, matched / max(bars, 1), last_matched / max(last_bars, 1))


def refuse_unmatched(job: Job, input_record: InputRecord, options: Options, scratch: Path | None) -> None:
    """`output.start`, `end` and `--until` may leave a join no match, so the rest of the input is searched for one."""
    doubtful = np.flatnonzero(~input_record.matches.any(axis=1)).tolist()
    if doubtful and job.read_rows != range(len(job.dataset.grid.calendar)):
        (doubtful,) = job.parallel_map.map(partial(_never_matched, options, scratch), job, [doubtful])
    if doubtful:
        visibility = job.dataset.visibilities[doubtful[0]]
        raise UserError(f"the join of {visibility.join.source} matches no bar", hint=_sides(visibility))


def _never_matched(options: Options, scratch: Path | None, job: Job, joins: list[int]) -> list[int]:
    rows = range(len(job.dataset.grid.calendar))
    reader = replace(
        job.dataset.reader.narrowed((), [job.dataset.visibilities[number] for number in joins]), horizon=rows.stop
    )
    with closing(read_input_record(job.program, reader, rows, options, scratch)) as steps:
        for _, input_record in steps:
            if all(is_matched := [counts.any() for counts in input_record.matches]):
                break
    return [number for number, has_match in zip(joins, is_matched, strict=True) if not has_match]


def _sides(visibility: Visibility) -> str:
    """Keys of both sides, in which a user can see what differs."""
    source, grid, facts = visibility.join.source, visibility.grid, []
    if source.symbol:
        keys, _ = next(source.read(FileBatch([next(iter(visibility.spans))])))
        theirs = keys.symbols.take(np.unique(keys.symbol_codes)[:3]).to_pylist()
        facts.append(f"its symbols are like {theirs}, and the bars' like {grid.symbols[:3].to_pylist()}")
    if source.time:
        spans = visibility.spans.values()
        times = as_times(
            np.array([min(each.first for each in spans), max(each.last for each in spans)]), visibility.time_type
        )
        ranges = (f"{name_time(each, 0)} to {name_time(each, len(each) - 1)}" for each in (times, grid.times))
        facts.append("its times go from {}, and the bars' from {}".format(*ranges))
    return "; ".join(facts)
