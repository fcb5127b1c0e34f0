"""Finds lost input that changes stored values without removing a stored row.

That is bars in the warm-up, after `output.end` or outside `output.where`, and rows of a joined table.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.key_index import KeysByFile
from kunbatch.data.keys.convert import as_times, name_time
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.storage.file_batches import batch_files
from kunbatch.incremental.fingerprint import keys_fingerprint
from kunbatch.incremental.manifest import Manifest, join_sizes
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.ir.nodes import Kind, Node, lookbacks, topological
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.provenance import WHERE
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class Loss:
    """Input that is gone, and the stored values that it could change."""

    message: str
    # For each output column that depends on it, and for WHERE: the calendar rows that do.
    affected: Mapping[str, range]
    # Without the state, a loss is only suspected. It is then known by values that turn null under the same formula.
    is_certain: bool = True


def find_losses(job: Job, previous: PreviousRun, input_record: InputRecord) -> list[Loss]:
    """Return what the input has lost since the last run. `ledger` is this run's."""
    if not previous.written:
        return []
    if not previous.manifest:
        return list(_suspected(job, input_record))
    # With other keys, another session or another bar width, the counts cannot be compared.
    if previous.manifest.keys != keys_fingerprint(job.dataset.tables):
        return []
    return [*_lost_bars(job, previous.manifest, input_record), *_lost_joined_rows(job, previous.manifest, input_record)]


def _shortfalls(job: Job, earlier: Manifest, then: NDArray[np.int32], now: NDArray[np.int32]) -> tuple[int, int] | None:
    """Compare two runs' counts for each time. Return the total fall and the first time that fell, or None."""
    calendar, read = job.dataset.grid.calendar, job.read_rows
    own = slice(earlier.read.start, earlier.read.stop)
    times, then = earlier.calendar[own], then[own]
    is_read = np.ones(len(times), bool)
    if read.start > 0:
        is_read &= times >= calendar[read.start]
    if read.stop < len(calendar):
        is_read &= times <= calendar[read.stop - 1]
    times, then = times[is_read], then[is_read]
    rows = job.dataset.grid.rows_of(times)
    fallen = np.maximum(then - np.where(rows >= 0, now[rows], 0), 0)
    return (int(fallen.sum()), int(times[np.flatnonzero(fallen)[0]])) if fallen.any() else None


def _lost_bars(job: Job, earlier: Manifest, input_record: InputRecord) -> Iterator[Loss]:
    if found := _shortfalls(job, earlier, earlier.input_record.bars, input_record.bars):
        count, time = found
        message = f"the input has lost {show_count(count, 'bar')}, first at {_name(job.dataset, time)}"
        names = [*job.output.schema.names[2:], WHERE]
        yield Loss(message, dict.fromkeys(names, _rows_from(job, time)))


def _lost_joined_rows(job: Job, earlier: Manifest, input_record: InputRecord) -> Iterator[Loss]:
    for visibility, size, matches in zip(
        job.dataset.visibilities, join_sizes(job.dataset), input_record.matches, strict=True
    ):
        source, settings = visibility.join.source, visibility.join.settings
        for then, entries, matches_then in zip(
            earlier.join_sizes, earlier.joins, earlier.input_record.matches, strict=True
        ):
            if then.rules != size.rules or not set(then.columns) & set(size.columns):
                continue
            # An event whose date is corrected moves to another bar, and is not lost.
            if not settings.events and (found := _shortfalls(job, earlier, matches_then, matches)):
                count, time = found
                message = (
                    f"{source} has lost the rows of {show_count(count, 'bar')}, first at {_name(job.dataset, time)}"
                )
                yield Loss(
                    message, dict.fromkeys(_readers(job.program, job.dataset, visibility), _rows_from(job, time))
                )
            # A bar that loses its as-of row falls back on an older one, and still has a match.
            elif (settings.asof or settings.events) and (count := then.rows - _rows_within(visibility, entries)) > 0:
                message = f"{source} has lost {show_count(count, 'row')}"
                yield Loss(message, dict.fromkeys(_readers(job.program, job.dataset, visibility), job.read_rows))


def _rows_within(visibility: Visibility, earlier: KeysByFile) -> int:
    """Return how many rows a joined table has now, leaving out those later than any that the last run saw."""
    source = visibility.join.source
    last = max(span.last for entry in earlier.values() for span in entry.spans)
    whole = sum(span.rows for span in visibility.spans.values() if span.last <= last)
    astride = batch_files([group_run for group_run, span in visibility.spans.items() if span.first <= last < span.last])
    batches = (keys for file_batch in astride for keys, _ in source.read(file_batch))
    return whole + sum(int((keys.times <= last)[keys.time_codes].sum()) for keys in batches)


def _suspected(job: Job, input_record: InputRecord) -> Iterator[Loss]:
    output, first = job.program.config.output, job.output.rows.start
    if output.start or output.mask:
        # A running operator that lacks its warm-up is null on the first row, if anywhere.
        back = lookbacks(job.program.roots, running=1)
        affected = {name: range(first, first + back[node]) for name, node in _formulas(job.program).items()}
        yield Loss("bars of the warm-up seem to be lost", affected, is_certain=False)
    for visibility, matches in zip(job.dataset.visibilities, input_record.matches, strict=True):
        if (matches < input_record.bars).any():
            affected = dict.fromkeys(_readers(job.program, job.dataset, visibility), job.read_rows)
            yield Loss(f"rows of {visibility.join.source} seem to be lost", affected, is_certain=False)


def _formulas(program: Program) -> dict[str, Node]:
    """Return the graph of each factor and label, and that of `output.where` under WHERE."""
    nodes = {column.name: column.node for column in program.formulas.columns}
    return nodes | {WHERE: program.formulas.where.node} if program.formulas.where else nodes


def _readers(program: Program, dataset: Dataset, visibility: Visibility) -> list[str]:
    """Return the output columns that depend on a joined table, and WHERE if that does."""
    source, reading = visibility.join.source, set[Node]()
    for node in topological(program.roots):
        is_its_column = node.kind is Kind.INPUT and dataset.tables.supplier(node.attributes["column"]) is source
        if is_its_column or not reading.isdisjoint(node.args):
            reading.add(node)
    kept = [name for name, column in dataset.kept.items() if dataset.tables.supplier(column.name) is source]
    return kept + [name for name, node in _formulas(program).items() if node in reading]


def _rows_from(job: Job, time: int) -> range:
    """Return the calendar rows whose results can depend on this time, to which labels look ahead."""
    row = int(job.dataset.grid.calendar.searchsorted(time))
    # With `output.every`, the row that stands for the time's day may be the one before it.
    return range(row - job.program.look_ahead - int(job.output.is_daily), job.read_rows.stop)


def _name(dataset: Dataset, time: int) -> str:
    return name_time(as_times(np.array([time]), dataset.grid.time_type), 0)
