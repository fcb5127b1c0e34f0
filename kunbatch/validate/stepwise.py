"""`kunbatch validate`: an engine against the reference, one operator at a time.

A comparison turns a last-digit difference into a large one, so one end-to-end tolerance is either blind or always red.
Instead the engine runs twice. Once over the graph as written, reporting every operator's result, each of which is
checked against the reference applied to the engine's own inputs to that step. And once as `run` does, which must give
those same bits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.data.write.diff import Change
from kunbatch.errors import UserError
from kunbatch.guards.gaps import GapWatch, gap_warnings, sampling_step
from kunbatch.ir.nodes import Node, describe, series_inputs, topological
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.job import Job, scan_job
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.output_spec import output_rows
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import open_stream, stream_memory
from kunbatch.plan import make_plan
from kunbatch.reference import Floats, Reference, Step
from kunbatch.runtime.engine import CAPABILITIES, KERNEL_ENGINES
from kunbatch.validate.pointwise_probe import PointwiseProbe
from kunbatch.validate.stored_output import auditing


@dataclass
class Difference:
    """A step that is wrong, by its first wrong cell."""

    # "step" against the reference, or "fused" against the engine's own steps.
    check: str
    factors: list[str]
    operator: str
    term: str
    time: str
    symbol: str | int
    got: float | None
    expected: float | None
    tolerance: float
    cells: int = 0


@dataclass
class Drift:
    """A factor against the reference's own run from the inputs. It is shown, and decides nothing."""

    # Relative to the reference's value where that is above 1.
    largest_difference: float = 0.0
    missing_differs: int = 0


@dataclass
class ValidationResult:
    engine: str
    rows: int = 0
    # By operator: its steps, and the largest share of its tolerance that a cell within it used.
    steps: Counter[str] = field(default_factory=Counter)
    tolerance_used: dict[str, float] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    end_to_end: dict[str, Drift] = field(default_factory=dict)
    # How the stored output differs from the engine's, if that was asked.
    written: list[Change] | None = None

    @property
    def ok(self) -> bool:
        return not (self.differences or self.written)


def validate(
    program: Program,
    inputs: Inputs,
    options: Options,
    reporter: Reporter,
    start: date | None = None,
    end: date | None = None,
    *,
    written: bool = False,
) -> ValidationResult:
    """Compare an engine with the reference from `start` to `end`, and with `written` the stored output too."""
    if options.engine in CAPABILITIES and not CAPABILITIES[options.engine].runs_kernels:
        message = f"{options.engine} is the reference, so it cannot be checked against it"
        raise UserError(message, hint="use --engine cuda or cpu")
    engine = choose_engine(options, KERNEL_ENGINES, reporter)
    job = scan_job(program, inputs, options.threads)
    reader = job.dataset.reader
    judged = output_rows(program.config, job.dataset, start, end)
    rows = program.with_warm_up(judged)

    precision = program.plan.precision
    by_step = Reference(program.roots, precision, PointwiseProbe(engine, precision))
    whole = Reference(program.roots, precision)
    step_plan = make_plan(by_step.nodes, precision, stepwise=True)
    memory = stream_memory(program.plan, reader, rows) + stream_memory(step_plan, reader, rows)
    # Each of the two references keeps look-back buffers of its own.
    memory = replace(memory, fixed=3 * memory.fixed)

    judge = _Judge(job, judged, ValidationResult(engine.name, steps=Counter(map(_operator, by_step.nodes))))
    watch = GapWatch(program, job.dataset, judged, sampling_step(job.dataset, judged))
    with ExitStack() as stack:
        audit = stack.enter_context(auditing(job, judged, (start, end))) if written else None
        observers = [watch, audit] if audit else [watch]
        output = audit.output if audit else None
        stream = stack.enter_context(
            open_stream(program, reader, rows, options, engine, observers=observers, output=output, memory=memory)
        )
        stepwise = engine.prepare(by_step.nodes, step_plan, stream.shape)
        advance = stack.enter_context(reporter.progress("validate", len(rows)))
        for chunk in stream.chunks:
            columns = dict(zip(program.plan.inputs, map(chunk.scatter, chunk.values), strict=True))
            own = dict(zip(by_step.nodes, stepwise.step(chunk).values, strict=True))
            for step in by_step.advance(chunk, own | columns):
                judge.step(chunk, step, own[step.node])
            judge.fused(chunk, stream.step(chunk).results.values, own)
            for step in whole.advance(chunk, columns):
                judge.drift(chunk, step, own[step.node])
            advance(chunk.rows)
    for warning in gap_warnings(
        job.program, job.dataset, watch.counts(), watch.bars[: rows.stop], job.read_rows.start, judged.start
    ):
        reporter.warn(warning)
    return replace(judge.verdict, written=audit.found if audit else None)


def _operator(node: Node) -> str:
    return node.op.symbol or node.op.name


def _number(value: np.floating) -> float | None:
    return float(value) if np.isfinite(value) else None


class _Judge:
    def __init__(self, job: Job, rows: range, verdict: ValidationResult) -> None:
        self.verdict = verdict
        self._job, self._rows, self._stream_start = job, rows, job.program.with_warm_up(rows).start
        self._found: dict[tuple[str, Node], Difference] = {}
        self._names: dict[Node, list[str]] = {}
        for factor in job.program.formulas.results:
            self._names.setdefault(factor.node, []).append(factor.name)
            verdict.end_to_end[factor.name] = Drift()

    def step(self, chunk: Chunk, step: Step, got: Floats) -> None:
        # An input has no tolerance: the engine must hold what the reader gave it.
        tolerance = np.zeros(len(got)) if step.tolerance is None else step.tolerance
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            error = np.abs(got.astype(np.float64) - step.value)
            wrong = (np.isnan(got) != np.isnan(step.value)) | (error > tolerance) | np.isinf(got)
            # Warm-up rows lack their own look-back when the stream starts late, and then are nobody's result.
            judged = self._judged_from(chunk, step.node)
            wrong[:judged] = wrong[chunk.rows * chunk.symbols :] = False
            used = np.nan_to_num(error[judged:] / tolerance[judged:])[~wrong[judged:]].max(initial=0)
        name = _operator(step.node)
        self.verdict.tolerance_used[name] = max(self.verdict.tolerance_used.get(name, 0.0), float(used))
        self._record("step", step.node, chunk, np.flatnonzero(wrong), got, step.value, tolerance)

    def fused(self, chunk: Chunk, results: Sequence[Floats], own: Mapping[Node, Floats]) -> None:
        first = chunk.bars_before(self._rows.start)
        cells = chunk.cells[first : chunk.bars]
        self.verdict.rows += len(cells)
        for node, values in dict(zip(self._job.program.roots, results, strict=True)).items():
            got, expected = values[first:], own[node][cells]
            wrong = cells[(got != expected) & ~(np.isnan(got) & np.isnan(expected))]
            if len(wrong):
                self._record("fused", node, chunk, wrong, chunk.scatter(values), own[node], np.zeros(len(own[node])))

    def drift(self, chunk: Chunk, step: Step, got: Floats) -> None:
        cells = chunk.cells[chunk.bars_before(self._rows.start) : chunk.bars]
        for name in self._names.get(step.node, ()):
            drift, ours, theirs = self.verdict.end_to_end[name], got[cells].astype(np.float64), step.value[cells]
            with np.errstate(invalid="ignore", over="ignore"):
                largest = np.nan_to_num(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))).max(initial=0)
            drift.largest_difference = max(drift.largest_difference, float(largest))
            drift.missing_differs += int((np.isnan(ours) != np.isnan(theirs)).sum())

    def _judged_from(self, chunk: Chunk, node: Node) -> int:
        first_whole = self._stream_start + self._job.program.lookbacks[node] if self._stream_start else 0
        return max(0, first_whole - chunk.start) * chunk.symbols

    def _record(
        self,
        check: str,
        node: Node,
        chunk: Chunk,
        wrong: NDArray[np.int64],
        got: Floats,
        expected: Floats,
        tolerance: Floats,
    ) -> None:
        if not len(wrong):
            return
        if (check, node) not in self._found:
            cell = int(wrong[0])
            time, symbol = self._job.dataset.grid.name_cell(chunk.start * chunk.symbols + cell)
            factors = [
                each.name
                for each in self._job.program.formulas.results
                if node in topological([each.node], series_inputs)
            ]
            values = _number(got[cell]), _number(expected[cell]), float(np.nan_to_num(tolerance[cell]))
            self._found[check, node] = Difference(
                check, factors, _operator(node), describe(node), time, symbol, *values
            )
            self.verdict.differences.append(self._found[check, node])
        self._found[check, node].cells += len(wrong)
