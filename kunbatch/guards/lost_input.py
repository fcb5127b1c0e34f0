"""Finds lost input that would change stored values without removing a stored row. restatement.py refuses the change.

Lost input of this kind is either a row of a joined table, or a bar that has no output row of its own. A bar has no
output row if it is in the warm-up, is after `output.end`, or fails `output.where`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.grid import Grid
from kunbatch.data.dataset.key_index import KeysByFile
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import as_times, iso_time
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.storage.file_batches import batch_files
from kunbatch.incremental.fingerprint import keys_fingerprint
from kunbatch.incremental.manifest import Manifest, join_sizes
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.ir.analysis import dependants, lookbacks
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.provenance import WHERE
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class Loss:
    """A part of the input that has disappeared, and the stored values that could change as a result."""

    # A description of the lost input. The error message starts with this text.
    message: str
    # The calendar rows that depend on the lost input, by the name of each affected output column. The key WHERE stands
    # for `output.where`.
    affected: Mapping[str, range]
    # False if there is no state to compare with, so that the loss is only suspected. It is then confirmed by values
    # that turn null although their formula is unchanged.
    is_certain: bool = True


def find_losses(job: Job, previous: PreviousRun, input_record: InputRecord) -> list[Loss]:
    """Return what the input has lost since the previous run. `input_record` belongs to the current run."""
    if not previous.written:
        return []
    manifest = previous.manifest
    if not manifest:
        return list(_suspected_losses(job, input_record))
    # If the key columns, the session or the bar width have changed, the two runs' counts cannot be compared.
    if manifest.keys_fingerprint != keys_fingerprint(job.dataset.tables):
        return []
    return [*_lost_bars(job, manifest, input_record), *_lost_joined_rows(job, manifest, input_record)]


def _find_shortfall(
    grid: Grid, read_rows: range, manifest: Manifest, old_counts: NDArray[np.int32], new_counts: NDArray[np.int32]
) -> tuple[int, int] | None:
    """Compare two runs' counts for each time.

    Return the total decrease and the first time with a decrease, or None if no count fell.

    Only the times that both runs read are compared. A time that has left the calendar now has a count of 0.
    """
    calendar = grid.calendar
    old_rows = slice(manifest.read_rows.start, manifest.read_rows.stop)
    times = manifest.calendar[old_rows]
    is_still_read = np.ones(len(times), bool)
    if read_rows.start > 0:
        is_still_read &= times >= calendar[read_rows.start]
    if read_rows.stop < len(calendar):
        is_still_read &= times <= calendar[read_rows.stop - 1]
    times = times[is_still_read]
    before = old_counts[old_rows][is_still_read]
    new_rows = grid.rows_of(times)
    after = np.where(new_rows >= 0, new_counts[new_rows], 0)
    decreases = np.maximum(before - after, 0)
    if not decreases.any():
        return None
    return int(decreases.sum()), int(times[np.flatnonzero(decreases)[0]])


def _lost_bars(job: Job, manifest: Manifest, input_record: InputRecord) -> Iterator[Loss]:
    """Yield one loss if any time has fewer bars than it had in the previous run."""
    grid = job.dataset.grid
    if shortfall := _find_shortfall(
        grid, job.read_rows, manifest, manifest.input_record.bar_counts, input_record.bar_counts
    ):
        count, time = shortfall
        message = f"the input has lost {show_count(count, 'bar')}, first at {_show_time(grid, time)}"
        columns = [*job.output.schema.names[2:], WHERE]
        yield Loss(message, dict.fromkeys(columns, _rows_depending_on(job, time)))


def _lost_joined_rows(job: Job, manifest: Manifest, input_record: InputRecord) -> Iterator[Loss]:
    """Yield a loss for each joined table that matches fewer bars, or has fewer rows, than in the previous run."""
    dataset = job.dataset
    grid = dataset.grid
    new_joins = zip(dataset.visibilities, join_sizes(dataset), input_record.match_counts, strict=True)
    for visibility, new_size, new_matches in new_joins:
        source = visibility.join.source
        settings = visibility.join.settings
        old_joins = zip(manifest.join_sizes, manifest.joins, manifest.input_record.match_counts, strict=True)
        for old_size, old_files, old_matches in old_joins:
            is_same_join = old_size.rules == new_size.rules and set(old_size.columns) & set(new_size.columns)
            if not is_same_join:
                continue
            # The matches of events are not compared: an event whose date is corrected only moves to another bar. Nor
            # are those of intervals, as an interval's end is often filled in after it has passed.
            shortfall = None
            if not (settings.events or settings.until):
                shortfall = _find_shortfall(grid, job.read_rows, manifest, old_matches, new_matches)
            if shortfall:
                count, time = shortfall
                message = f"{source} has lost the rows of {show_count(count, 'bar')}, first at {_show_time(grid, time)}"
                columns = _columns_depending_on(job.program, dataset, source)
                yield Loss(message, dict.fromkeys(columns, _rows_depending_on(job, time)))
            elif settings.asof or settings.events:
                # A bar that loses its as-of row still matches an older row, so the table's own rows are counted too.
                count = old_size.rows - _count_rows_in_old_range(visibility, old_files)
                if count > 0:
                    message = f"{source} has lost {show_count(count, 'row')}"
                    columns = _columns_depending_on(job.program, dataset, source)
                    yield Loss(message, dict.fromkeys(columns, job.read_rows))


def _count_rows_in_old_range(visibility: Visibility, old_files: KeysByFile) -> int:
    """Return the number of rows that a joined table has now, up to the last time that the previous run saw in it."""
    last_time = max(span.last for file_keys in old_files.values() for span in file_keys.spans)
    spans = visibility.spans
    count = sum(span.rows for span in spans.values() if span.last <= last_time)
    # Only the row-group runs that straddle that time have to be read.
    straddling = [group_run for group_run, span in spans.items() if span.first <= last_time < span.last]
    for file_batch in batch_files(straddling):
        for keys, _ in visibility.join.source.read(file_batch):
            count += int((keys.times <= last_time)[keys.time_codes].sum())
    return count


def _suspected_losses(job: Job, input_record: InputRecord) -> Iterator[Loss]:
    """Yield the losses that are possible when there is no state: bars of the warm-up, and rows of joined tables."""
    program = job.program
    output_settings = program.config.output
    if output_settings.start or output_settings.mask:
        first_row = job.output.rows.start
        # If a lost warm-up makes a recursive operator null on any row, the operator is null on the first output row. So
        # a look-back of 1 is enough here.
        look_backs = lookbacks(program.roots, recursive_look_back=1)
        nodes = _formula_nodes(program)
        affected = {name: range(first_row, first_row + look_backs[node]) for name, node in nodes.items()}
        yield Loss("bars of the warm-up seem to be lost", affected, is_certain=False)
    for visibility, match_counts in zip(job.dataset.visibilities, input_record.match_counts, strict=True):
        if (match_counts < input_record.bar_counts).any():
            source = visibility.join.source
            affected = dict.fromkeys(_columns_depending_on(program, job.dataset, source), job.read_rows)
            yield Loss(f"rows of {source} seem to be lost", affected, is_certain=False)


def _formula_nodes(program: Program) -> dict[str, Node]:
    """Return the node of each factor and label by its name, and the node of `output.where` under WHERE."""
    formulas = program.formulas
    nodes = {column.name: column.node for column in formulas.columns}
    if formulas.where:
        nodes[WHERE] = formulas.where.node
    return nodes


def _columns_depending_on(program: Program, inputs: Inputs, source: Source) -> list[str]:
    """Return the names of the output columns that depend on a joined table.

    The list includes WHERE if `output.where` depends on the table too.
    """
    tables = inputs.tables

    def is_joined_column(node: Node) -> bool:
        return node.kind is Kind.INPUT and tables.supplier(node.attributes["column"]) is source

    dependent_nodes = dependants(program.roots, is_joined_column)
    kept = [name for name, column in inputs.kept.items() if tables.supplier(column.name) is source]
    computed = [name for name, node in _formula_nodes(program).items() if node in dependent_nodes]
    return kept + computed


def _rows_depending_on(job: Job, time: int) -> range:
    """Return the calendar rows whose results can depend on this time, including earlier rows whose labels read it."""
    first_row = int(job.dataset.grid.calendar.searchsorted(time)) - job.program.look_ahead
    if job.output.is_daily:
        # With `output.every`, the output row for that day may come from the calendar row before this time.
        first_row -= 1
    return range(first_row, job.read_rows.stop)


def _show_time(grid: Grid, time: int) -> str:
    return iso_time(as_times(np.array([time]), grid.time_type), 0)
