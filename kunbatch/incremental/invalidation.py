"""Which files a run must make again, from where it computes them, and why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.errors import some_of
from kunbatch.incremental.checkpoints import Checkpoint, load_checkpoint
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
    reasons: Sequence[str]
    # The rows to write: from the start of a file to the end of the output, or none.
    rows: range
    # The rows to compute, and what the first of them goes on from.
    stream: range
    checkpoint: Checkpoint | None = None
    # The input before this row is as the last run read it, and as its ledger says.
    unchanged: int = 0
    input_record: InputRecord | None = None
    # The files that are as that run left them, from input that is as it was: they can only gain rows and labels.
    unchanged_files: frozenset[str] = frozenset()
    # Its checkpoints that still hold.
    checkpoints: Mapping[int, str] = field(default_factory=dict)


def recompute_all(program: Program, output: OutputSpec, reason: str) -> RecomputePlan:
    return RecomputePlan([reason], output.rows, program.with_warm_up(output.rows))


def decide(job: Job, previous: PreviousRun, options: Options, scratch: Path | None) -> RecomputePlan:
    earlier, written = previous.manifest, previous.written
    if not written:
        return recompute_all(job.program, job.output, "there is no output yet")
    if not earlier:
        return recompute_all(job.program, job.output, "the state is absent, damaged or from another release")
    # Its last digits differ, so no other engine may go on from its files.
    if not CAPABILITIES[earlier.engine].runs_kernels:
        return recompute_all(job.program, job.output, f"the {earlier.engine} engine wrote last")
    if edited := describe_changes(fingerprint(job), earlier.fingerprint):
        return recompute_all(job.program, job.output, f"changed since the last run: {some_of(edited, 5)}")

    output, reasons = job.output, []
    changed = first_change(job, earlier, options, scratch)
    unchanged = job.read_rows.stop if changed is None else changed
    # A label reaches back from the change; and so does what a checkpoint holds of one.
    final = unchanged if changed is None else changed - job.program.look_ahead
    if changed is not None:
        reasons.append(_input_reason(job, changed, earlier))

    periods = output.files
    intact = {name: period for name, period in earlier.periods.items() if written.get(name) == period.signature}
    if strays := sorted((earlier.periods.keys() | written.keys()) - intact.keys()):
        reasons.append(f"not as the last run left them: {some_of(strays, 3)}")
    done = {name: range(period.start, period.stop) for name, period in intact.items() if period.stop <= final}
    starts = [rows.start for name, rows in periods.items() if done.get(name) != rows]
    if not (starts or reasons or written.keys() - periods.keys()):
        nothing = range(output.rows.stop, output.rows.stop)
        return RecomputePlan([], nothing, nothing)

    rows = range(min(starts, default=output.file_starts[-1]), output.rows.stop)
    sound = frozenset(name for name, period in intact.items() if period.stop <= min(unchanged, rows.stop))
    held = {row: name for row, name in earlier.checkpoints.items() if row + job.program.look_ahead <= unchanged}
    warm = job.program.with_warm_up(rows)
    checkpoint = None
    for row in sorted((row for row in held if warm.start < row <= rows.start), reverse=True):
        if checkpoint := load_checkpoint(previous.store, held[row], job.dataset.grid.symbols):
            break
        reasons.append(f"the checkpoint at {job.dataset.grid.days[row]} is damaged or gone")
        del held[row]
    stream = range(checkpoint.row, rows.stop) if checkpoint else warm
    return RecomputePlan(
        reasons or ["the output's end has moved"],
        rows,
        stream,
        checkpoint,
        unchanged,
        earlier.input_record,
        sound,
        held,
    )


def _input_reason(job: Job, row: int, earlier: Manifest) -> str:
    days = job.dataset.grid.days
    if row >= job.read_rows.stop:
        return f"the input that is used now ends on {days[job.read_rows.stop - 1]}"
    if row >= earlier.read.stop:
        return f"new bars from {days[row]}"
    return f"the input has changed, first {f'on {days[row]}' if row >= job.read_rows.start else 'before the warm-up'}"
