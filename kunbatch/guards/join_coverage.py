"""How many bars each join has a row for. One that has none for any is an error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from kunbatch.data.keys.convert import as_times, name_time
from kunbatch.data.read.day_hashes import Ledger
from kunbatch.data.read.point_in_time import Sight
from kunbatch.data.storage.file_batches import Bundle
from kunbatch.errors import UserError
from kunbatch.pipeline.hash_input import read_ledger
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.summary import Match


def matches_of(job: Job, ledger: Ledger) -> Iterator[Match]:
    last = job.survey.last_busy_row(min(job.read.stop, len(ledger.bars)))
    parts = slice(job.read.start, last + 1), slice(job.survey.day_start(last), last + 1)
    for join, counts in zip(job.tables.joins, ledger.matches, strict=True):
        (bars, matched), (last_bars, last_matched) = ((int(ledger.bars[e].sum()), int(counts[e].sum())) for e in parts)
        yield Match(str(join.source), bars, matched, matched / max(bars, 1), last_matched / max(last_bars, 1))


def refuse_unmatched(job: Job, ledger: Ledger, options: Options, scratch: Path | None) -> None:
    """`output.start`, `end` and `--until` may leave a join no match, so the rest of the input is searched for one."""
    doubtful = np.flatnonzero(~ledger.matches.any(axis=1)).tolist()
    if doubtful and job.read != range(len(job.survey.calendar)):
        (doubtful,) = job.spread.map(partial(_never_matched, options, scratch), job, [doubtful])
    if doubtful:
        sight = job.sights[doubtful[0]]
        raise UserError(f"the join of {sight.join.source} matches no bar", hint=_sides(sight))


def _never_matched(options: Options, scratch: Path | None, job: Job, joins: list[int]) -> list[int]:
    rows = range(len(job.survey.calendar))
    reader = replace(job.reader.narrowed((), [job.sights[number] for number in joins]), horizon=rows.stop)
    with closing(read_ledger(job, reader, rows, options, scratch)) as steps:
        for _, ledger in steps:
            if all(is_matched := [counts.any() for counts in ledger.matches]):
                break
    return [number for number, has_match in zip(joins, is_matched, strict=True) if not has_match]


def _sides(sight: Sight) -> str:
    """Keys of both sides, in which a user can see what differs."""
    source, survey, facts = sight.join.source, sight.survey, []
    if source.symbol:
        keys, _ = next(source.read(Bundle([next(iter(sight.spans))])))
        theirs = keys.symbols.take(np.unique(keys.symbol_codes)[:3]).to_pylist()
        facts.append(f"its symbols are like {theirs}, and the bars' like {survey.symbols[:3].to_pylist()}")
    if source.time:
        spans = sight.spans.values()
        times = as_times(
            np.array([min(each.first for each in spans), max(each.last for each in spans)]), sight.time_type
        )
        ranges = (f"{name_time(each, 0)} to {name_time(each, len(each) - 1)}" for each in (times, survey.times))
        facts.append("its times go from {}, and the bars' from {}".format(*ranges))
    return "; ".join(facts)
