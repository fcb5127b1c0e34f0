"""Refuses a join that matches no bar, and measures the share of the bars that each join matches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from kunbatch.data.keys.convert import as_times, iso_time
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.errors import UserError
from kunbatch.pipeline.hash_input import read_input_record
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.summary import Match


def join_match_rates(job: Job, input_record: InputRecord) -> Iterator[Match]:
    """Yield each join's match rate over all the bars that the output depends on, and over only their last day."""
    grid = job.dataset.grid
    last_row = grid.last_row_with_bars(min(job.read_rows.stop, len(input_record.bar_counts)))
    all_rows = slice(job.read_rows.start, last_row + 1)
    last_day = slice(grid.day_start(last_row), last_row + 1)
    for join, match_counts in zip(job.dataset.tables.joins, input_record.match_counts, strict=True):
        bars = int(input_record.bar_counts[all_rows].sum())
        matched = int(match_counts[all_rows].sum())
        last_day_bars = int(input_record.bar_counts[last_day].sum())
        last_day_matched = int(match_counts[last_day].sum())
        yield Match(str(join.source), bars, matched, matched / max(bars, 1), last_day_matched / max(last_day_bars, 1))


def refuse_unmatched_joins(job: Job, input_record: InputRecord, options: Options, scratch: Path | None) -> None:
    """Refuse a join that matches no bar of the whole input.

    `output.start`, `output.end` and `--until` may exclude all the matches of a correct join. So if the rows that the
    run read have no match, the rest of the input is searched too.
    """
    dataset = job.dataset
    unmatched = np.flatnonzero(~input_record.match_counts.any(axis=1)).tolist()
    if unmatched and job.read_rows != range(len(dataset.grid.calendar)):
        (unmatched,) = job.parallel_map.map(partial(_never_matched, options, scratch), job, [unmatched])
    if unmatched:
        raise unmatched_join_error(dataset.visibilities[unmatched[0]])


def unmatched_join_error(visibility: Visibility) -> UserError:
    """Return the error for a join that matches no bar."""
    return UserError(f"the join of {visibility.join.source} matches no bar", hint=_describe_keys(visibility))


def _never_matched(options: Options, scratch: Path | None, job: Job, join_indices: list[int]) -> list[int]:
    """Return the indices of the joins, among these, that match no bar of the whole input."""
    dataset = job.dataset
    rows = range(len(dataset.grid.calendar))
    visibilities = [dataset.visibilities[index] for index in join_indices]
    reader = replace(dataset.reader.narrowed((), visibilities), horizon=rows.stop)
    with closing(read_input_record(job.program, reader, rows, options, scratch)) as steps:
        for _, input_record in steps:
            is_matched = [match_counts.any() for match_counts in input_record.match_counts]
            if all(is_matched):
                break
    return [index for index, has_match in zip(join_indices, is_matched, strict=True) if not has_match]


def _describe_keys(visibility: Visibility) -> str:
    """Return a hint with sample keys of the joined table and of the bars, so that the user can see how they differ."""
    source = visibility.join.source
    grid = visibility.grid
    parts = []
    if source.symbol:
        first_group_run = next(iter(visibility.spans))
        keys, _ = next(source.read(FileBatch([first_group_run])))
        joined_symbols = keys.symbols.take(np.unique(keys.symbol_codes)[:3]).to_pylist()
        bar_symbols = grid.symbols[:3].to_pylist()
        parts.append(f"its symbols are like {joined_symbols}, and the bars' like {bar_symbols}")
    if source.time:
        first = min(span.first for span in visibility.spans.values())
        last = max(span.last for span in visibility.spans.values())
        joined_times = as_times(np.array([first, last]), visibility.time_type)
        parts.append(f"its times go from {_time_range(joined_times)}, and the bars' from {_time_range(grid.times)}")
    return "; ".join(parts)


def _time_range(times: pa.Array) -> str:
    return f"{iso_time(times, 0)} to {iso_time(times, len(times) - 1)}"
