"""Decides which output files and columns a run must recompute, where computing starts, and why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kunbatch.data.dataset.grid import Grid
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.data.write.reused_columns import ReusedColumns
from kunbatch.errors import some_of
from kunbatch.incremental.checkpoints import Checkpoint, load_checkpoint
from kunbatch.incremental.column_reuse import reusable_columns
from kunbatch.incremental.fingerprint import describe_changes, fingerprint
from kunbatch.incremental.input_diff import first_change
from kunbatch.incremental.manifest import Manifest
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program
from kunbatch.runtime.engine import CAPABILITIES


@dataclass(frozen=True)
class RecomputePlan:
    """The rows that a run must compute and write, and what it can reuse from the previous run."""

    # Why there is work to do, as text for the user.
    reasons: Sequence[str]
    # The calendar rows to write, from the start of a file to the end of the output. Empty if there is nothing to do.
    rows: range
    # The calendar rows to compute. They start at the checkpoint or, without a checkpoint, at the start of the warm-up.
    stream: range
    checkpoint: Checkpoint | None = None
    # The input before this calendar row has not changed since the previous run.
    unchanged_before: int = 0
    # The previous run's input record, which is still valid before the row `unchanged_before`.
    input_record: InputRecord | None = None
    # The output files that nobody has modified and whose input has not changed. Recomputing such a file can only add
    # rows and fill in labels.
    unchanged_files: frozenset[str] = frozenset()
    # The record names of the previous run's checkpoints that are still valid, by calendar row.
    checkpoints: Mapping[int, str] = field(default_factory=dict)
    # After an edit: the columns that keep their stored values, and the leading part of `rows` on which they do so.
    # Every column is computed on the later rows. `checkpoints` then hold the state from before the edit.
    reused: ReusedColumns | None = None
    reused_rows: range = range(0)

    def computed_columns(self, output: OutputSpec) -> list[str]:
        """Return the names of the factors and labels that are computed on any row."""
        if not self.rows:
            return []
        return replace(output, reused=self.reused).from_engine if self.reused_rows == self.rows else output.computed


def recompute_all(program: Program, output: OutputSpec, reason: str) -> RecomputePlan:
    """Return a plan that recomputes the whole output and reuses nothing."""
    return RecomputePlan([reason], output.rows, program.with_warm_up(output.rows))


def plan_recompute(job: Job, previous: PreviousRun, options: Options, scratch: Path | None) -> RecomputePlan:
    """Compare a job with the previous run, and return what must be recomputed.

    This reads and hashes the input that may have changed. `scratch` is the folder for an external sort.
    """
    program = job.program
    output = job.output
    grid = job.dataset.grid

    # 1. Recompute everything if the previous run cannot be continued.
    if reason := _reason_to_recompute_all(previous):
        return recompute_all(program, output, reason)
    earlier = previous.manifest
    assert earlier is not None, "a missing manifest is a reason to recompute everything"
    now = fingerprint(job)
    reasons = []
    reusable = {}
    if edits := describe_changes(now, earlier.fingerprint):
        reasons.append(f"changed since the last run: {some_of(edits, 5)}")
        reusable = reusable_columns(job, now, earlier.fingerprint)
        if not reusable:
            return recompute_all(program, output, reasons[0])

    # 2. Find the first change to the input. Rows before `unchanged` have the same input, and rows before `final` also
    # have the same results. `final` may be earlier, because labels look ahead into the changed rows.
    changed_row = first_change(job, now, earlier, options, scratch)
    if changed_row is None:
        unchanged = job.read_rows.stop
        final = unchanged
    else:
        unchanged = changed_row
        final = changed_row - program.look_ahead
        reasons.append(_describe_input_change(grid, job.read_rows, changed_row, earlier))

    # 3. Find the output files that were added, modified or deleted since the previous run.
    written = previous.written
    intact = {name: period for name, period in earlier.periods.items() if written.get(name) == period.signature}
    if altered := sorted((earlier.periods.keys() | written.keys()) - intact.keys()):
        reasons.append(f"not as the last run left them: {some_of(altered, 3)}")

    # 4. Find the files that are out of date, and the checkpoints that are not.
    final_rows = {name: range(period.start, period.stop) for name, period in intact.items() if period.stop <= final}
    outdated_starts = [rows.start for name, rows in output.files.items() if final_rows.get(name) != rows]
    checkpoints = _checkpoints_before(unchanged, program, earlier)
    surplus_files = written.keys() - output.files.keys()
    if not (outdated_starts or reasons or surplus_files):
        nothing = range(output.rows.stop, output.rows.stop)
        return RecomputePlan([], nothing, nothing)

    # 5. After an edit, write every file, but reuse columns up to the first file that is out of date.
    if edits:
        whole = RecomputePlan(reasons, output.rows, program.with_warm_up(output.rows))
        reused_rows = range(output.rows.start, min(outdated_starts, default=output.rows.stop))
        if not reused_rows:
            return whole
        factors = {**now.factors, **earlier.fingerprint.factors}
        compared = tuple(name for name in output.schema.names if name in factors and reusable.get(name) != name)
        reused = ReusedColumns(previous.output.folder, tuple(reusable.items()), compared)
        return replace(whole, checkpoints=checkpoints, reused=reused, reused_rows=reused_rows)

    # 6. Otherwise write from the first file that is out of date, or else only the last file. Resume from the latest
    # checkpoint that shortens the warm-up.
    rows = range(min(outdated_starts, default=output.file_starts[-1]), output.rows.stop)
    stream, checkpoint, damaged_rows = find_start(job, rows, previous.store.folder, checkpoints)
    for row in damaged_rows:
        reasons.append(f"the checkpoint at {grid.days[row]} is damaged or gone")
        del checkpoints[row]

    unchanged_stop = min(unchanged, rows.stop)
    return RecomputePlan(
        reasons=reasons or ["the output's end has moved"],
        rows=rows,
        stream=stream,
        checkpoint=checkpoint,
        # If the warm-up has moved, the earlier record may not cover it.
        unchanged_before=unchanged if job.read_rows.start == earlier.read_rows.start else 0,
        input_record=earlier.input_record,
        unchanged_files=frozenset(name for name, period in intact.items() if period.stop <= unchanged_stop),
        checkpoints=checkpoints,
    )


def sound_checkpoints(job: Job, earlier: Manifest, options: Options) -> dict[int, str]:
    """Return the names of an earlier run's checkpoints from which this job may continue, by calendar row."""
    now = fingerprint(job)
    if not earlier.checkpoints or describe_changes(now, earlier.fingerprint):
        return {}
    changed_row = first_change(job, now, earlier, options, None)
    return _checkpoints_before(job.read_rows.stop if changed_row is None else changed_row, job.program, earlier)


def _checkpoints_before(stop: int, program: Program, earlier: Manifest) -> dict[int, str]:
    """Return the checkpoints that depend only on rows before `stop`. Like a label, a state may look ahead."""
    return {row: name for row, name in earlier.checkpoints.items() if row + program.look_ahead <= stop}


def _reason_to_recompute_all(previous: PreviousRun) -> str | None:
    """Return why nothing from the previous run can be reused, or None if the run can be continued."""
    earlier = previous.manifest
    if not previous.written:
        return "there is no output yet"
    if not earlier:
        return "the state is absent, damaged or from another release"
    # An engine that runs no kernels, such as polars, computes values that differ from the kernels' values in their last
    # digits. No other engine may therefore continue its files.
    if not CAPABILITIES[earlier.engine].runs_kernels:
        return f"the {earlier.engine} engine wrote last"
    return None


def find_start(
    job: Job, rows: range, folder: Path, names: Mapping[int, str]
) -> tuple[range, Checkpoint | None, list[int]]:
    """Return the calendar rows to compute in order to write `rows`, and the checkpoint that they start from, if any.

    `names` are the checkpoints in `folder`, by row. Also return the rows of any that would do better but are damaged.
    """
    stream = job.program.with_warm_up(rows)
    damaged_rows: list[int] = []
    for row in sorted((row for row in names if stream.start < row <= rows.start), reverse=True):
        if checkpoint := load_checkpoint(folder / names[row], job.dataset.grid.symbols):
            return range(row, rows.stop), checkpoint, damaged_rows
        damaged_rows.append(row)
    return stream, None, damaged_rows


def _describe_input_change(grid: Grid, read_rows: range, changed_row: int, earlier: Manifest) -> str:
    """Return the reason to show the user when the input first differs at `changed_row`."""
    if changed_row >= read_rows.stop:
        return f"the input that is used now ends on {grid.days[read_rows.stop - 1]}"
    if changed_row >= earlier.read_rows.stop:
        return f"new bars from {grid.days[changed_row]}"
    if changed_row >= read_rows.start:
        return f"the input has changed, first on {grid.days[changed_row]}"
    return "the input has changed, first before the warm-up"
