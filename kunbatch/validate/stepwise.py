"""`kunbatch validate`: checks an engine against the reference, one step at a time. A step is one use of an operator.

A comparison or a rank can turn a rounding difference into a large one. A single tolerance on the final factors would
therefore either miss real errors or always fail. So the engine runs twice:

1. It computes the graph as written, and returns the result of every step. The reference recomputes each step from the
   inputs that the engine used for that step, and the two results must agree within the step's tolerance.
2. It runs the fused kernels that `run` uses. Their results must be bit-identical to the results of the first run.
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
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.write.file_rows import Change
from kunbatch.errors import UserError
from kunbatch.guards.gaps import GapWatch, gap_warnings, sampling_step
from kunbatch.ir.analysis import ALL_ROWS, series_inputs, topological
from kunbatch.ir.nodes import Node, describe
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.job import scan_job
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.output_spec import output_rows
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import StreamObserver, open_stream, stream_memory
from kunbatch.plan import make_plan
from kunbatch.reference import Floats, Reference, Step
from kunbatch.runtime.engine import CAPABILITIES, KERNEL_ENGINES
from kunbatch.validate.pointwise_probe import PointwiseProbe
from kunbatch.validate.stored_output import checking_stored_output


@dataclass
class Difference:
    """A step whose result is wrong, and its first wrong cell. The field names are those of `--json`."""

    # "step" if the step differs from the reference, or "fused" if the fused kernels differ from the engine's own steps.
    check: str
    # The names of the factors and labels that depend on the step.
    factors: list[str]
    operator: str
    # The step, written as a formula.
    term: str
    # The next five fields describe the first wrong cell. A value that is missing or infinite is None.
    time: str
    symbol: str | int
    got: float | None
    expected: float | None
    tolerance: float
    # The total number of wrong cells.
    cells: int = 0


@dataclass
class Drift:
    """How far a factor is from the result that the reference computes on its own, from the input columns.

    Drift is reported, but never fails validation.
    """

    # The difference is relative where the reference's magnitude is above 1, and absolute elsewhere.
    largest_difference: float = 0.0
    # The number of bars on which only one of the two results is missing.
    missing_differs: int = 0


@dataclass
class ValidationResult:
    """What `kunbatch validate` found. The field names are those of `--json`."""

    engine: str
    # The number of bars checked.
    rows: int = 0
    # For each operator, the number of steps that use it.
    steps: Counter[str] = field(default_factory=Counter)
    # For each operator, the largest error of any passing cell, as a share of its tolerance.
    tolerance_used: dict[str, float] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    # The drift of each factor and label, by name.
    end_to_end: dict[str, Drift] = field(default_factory=dict)
    # How the stored output differs from the engine's results. None without `--written`.
    written: list[Change] | None = None

    @property
    def ok(self) -> bool:
        """Whether validation passed."""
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
    """Compare an engine with the reference from `start` to `end`. With `written`, check the stored output too."""
    if options.engine in CAPABILITIES and not CAPABILITIES[options.engine].runs_kernels:
        message = f"{options.engine} is the reference, so it cannot be checked against the reference"
        raise UserError(message, hint="use --engine cuda or cpu")
    engine = choose_engine(options, KERNEL_ENGINES, reporter)
    job = scan_job(program, inputs, options.threads)
    dataset = job.dataset
    reader = dataset.reader
    checked_rows = output_rows(program.config, dataset, start, end)
    rows = program.with_warm_up(checked_rows)

    precision = program.plan.precision
    step_reference = Reference(program.roots, precision, PointwiseProbe(engine, precision))
    end_to_end_reference = Reference(program.roots, precision)
    step_nodes = step_reference.nodes
    step_plan = make_plan(step_nodes, precision, stepwise=True)
    memory = stream_memory(program.plan, reader, rows) + stream_memory(step_plan, reader, rows)
    # Each of the two references keeps look-back buffers of its own.
    memory = replace(memory, fixed=3 * memory.fixed, lane_bytes=3 * memory.lane_bytes, parked=3 * memory.parked)

    result = ValidationResult(engine.name, steps=Counter(map(_operator_name, step_nodes)))
    comparer = _Comparer(program, dataset.grid, checked_rows, result)
    gaps = GapWatch(program, dataset, checked_rows, sampling_step(dataset, checked_rows))
    with ExitStack() as stack:
        observers: list[StreamObserver] = [gaps]
        stored_check = None
        output = None
        if written:
            stored_check = stack.enter_context(checking_stored_output(job, checked_rows, (start, end)))
            observers.append(stored_check)
            output = stored_check.output
        stream = stack.enter_context(
            open_stream(program, reader, rows, options, engine, observers=observers, output=output, memory=memory)
        )
        step_executor = engine.prepare(step_nodes, step_plan, stream.shape)
        advance = stack.enter_context(reporter.progress("validate", len(rows)))

        for chunk in stream.chunks:
            input_columns = dict(zip(program.plan.inputs, map(chunk.scatter, chunk.values), strict=True))
            engine_steps = dict(zip(step_nodes, step_executor.step(chunk).values, strict=True))
            known_rows = _known_rows(chunk)
            for step in step_reference.advance(chunk, engine_steps | input_columns):
                comparer.check_step(chunk, step, engine_steps[step.node], known_rows)
            comparer.check_fused(chunk, stream.step(chunk).results.values, engine_steps)
            for step in end_to_end_reference.advance(chunk, input_columns):
                comparer.measure_drift(chunk, step, engine_steps[step.node])
            advance(chunk.rows)

    bar_counts = gaps.bar_counts[: rows.stop]
    for warning in gap_warnings(program, dataset, gaps.counts(), bar_counts, job.read_rows.start, checked_rows.start):
        reporter.warn(warning)
    if stored_check:
        result.written = stored_check.changes
    return result


def _operator_name(node: Node) -> str:
    """Return a node's operator as a formula writes it, such as `+` or `ts_sum`."""
    return node.op.symbol or node.op.name


def _finite_or_none(value: np.floating) -> float | None:
    return float(value) if np.isfinite(value) else None


def _known_rows(chunk: Chunk) -> NDArray[np.int64]:
    """Return, for each cell of a chunk, the look-back that a node may have for its value there to be checked.

    If a lane's state does not go back to its symbol's first bar, the lane's first values lack part of their look-back.
    No result reads those values. Look-ahead rows and padding get -1, as they are never checked.
    """
    grids = [np.empty(0, np.int64)]
    for band in chunk.bands:
        rows = np.arange(band.rows)[:, None]
        known_rows = np.where(band.depths >= band.history, ALL_ROWS, band.depths + rows)
        grids.append(np.where(rows < band.own_rows, known_rows, -1).ravel())
    return np.concatenate(grids)


def _market_cells(chunk: Chunk) -> NDArray[np.int64]:
    """Return, for each cell of a chunk, its index in the whole market's flattened [time, symbol] grid."""
    grids = []
    for band in chunk.bands:
        cells = chunk.calendar_of(band).rows * chunk.symbols + band.symbols
        grids.append(cells.ravel())
    return np.concatenate(grids)


class _Comparer:
    """Compares each chunk's results with the expected values, and adds what it finds to a validation result."""

    def __init__(self, program: Program, grid: Grid, checked_rows: range, result: ValidationResult) -> None:
        self._program = program
        self._grid = grid
        self._checked_rows = checked_rows
        self._result = result
        # The differences found so far, by the kind of check and the node.
        self._differences: dict[tuple[str, Node], Difference] = {}
        # Factors with the same formula share a root.
        self._names_by_root: dict[Node, list[str]] = {}
        for factor in program.formulas.results:
            self._names_by_root.setdefault(factor.node, []).append(factor.name)
            result.end_to_end[factor.name] = Drift()

    def check_step(self, chunk: Chunk, step: Step, got: Floats, known_rows: NDArray[np.int64]) -> None:
        """Check the engine's result of one step against the reference's, in every cell that has its whole look-back."""
        # An input column has no tolerance: the engine must hold exactly the values that were read.
        tolerance = np.zeros(len(got)) if step.tolerance is None else step.tolerance
        is_checked = known_rows >= self._program.lookbacks[step.node]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            error = np.abs(got.astype(np.float64) - step.value)
            is_wrong = ((np.isnan(got) != np.isnan(step.value)) | (error > tolerance) | np.isinf(got)) & is_checked
            largest_share = float(np.nan_to_num(error / tolerance)[is_checked & ~is_wrong].max(initial=0))
        operator = _operator_name(step.node)
        tolerance_used = self._result.tolerance_used
        tolerance_used[operator] = max(tolerance_used.get(operator, 0.0), largest_share)
        self._record("step", step.node, chunk, np.flatnonzero(is_wrong), got, step.value, tolerance)

    def check_fused(self, chunk: Chunk, fused: Sequence[Floats], engine_steps: Mapping[Node, Floats]) -> None:
        """Check that the results of the fused kernels equal the engine's step-by-step results, on every bar."""
        first_bar = chunk.bars_before(self._checked_rows.start)
        cells = chunk.bar_cells[first_bar : chunk.bars]
        self._result.rows += len(cells)
        # A dict, so that a root that several factors share is checked only once.
        fused_by_root = dict(zip(self._program.roots, fused, strict=True))
        for root, values in fused_by_root.items():
            stepwise = engine_steps[root]
            got = values[first_bar:]
            expected = stepwise[cells]
            wrong_cells = cells[(got != expected) & ~(np.isnan(got) & np.isnan(expected))]
            if len(wrong_cells):
                no_tolerance = np.zeros(len(stepwise))
                self._record("fused", root, chunk, wrong_cells, chunk.scatter(values), stepwise, no_tolerance)

    def measure_drift(self, chunk: Chunk, step: Step, got: Floats) -> None:
        """If this step is a factor or a label, update its distance from the reference's end-to-end result."""
        cells = chunk.bar_cells[chunk.bars_before(self._checked_rows.start) : chunk.bars]
        for name in self._names_by_root.get(step.node, ()):
            engine_values = got[cells].astype(np.float64)
            reference_values = step.value[cells]
            with np.errstate(invalid="ignore", over="ignore"):
                differences = np.abs(engine_values - reference_values) / np.maximum(1, np.abs(reference_values))
                largest = float(np.nan_to_num(differences).max(initial=0))
            drift = self._result.end_to_end[name]
            drift.largest_difference = max(drift.largest_difference, largest)
            drift.missing_differs += int((np.isnan(engine_values) != np.isnan(reference_values)).sum())

    def _record(
        self,
        check: str,
        node: Node,
        chunk: Chunk,
        wrong_cells: NDArray[np.int64],
        got: Floats,
        expected: Floats,
        tolerance: Floats,
    ) -> None:
        """Count a node's wrong cells.

        The first time that a node fails a check, also add a Difference that describes the first wrong cell.
        """
        if not len(wrong_cells):
            return
        if (check, node) not in self._differences:
            market_cells = _market_cells(chunk)[wrong_cells]
            cell = int(wrong_cells[market_cells.argmin()])
            time, symbol = self._grid.describe_cell(int(market_cells.min()))
            difference = Difference(
                check=check,
                factors=self._factors_that_read(node),
                operator=_operator_name(node),
                term=describe(node),
                time=time,
                symbol=symbol,
                got=_finite_or_none(got[cell]),
                expected=_finite_or_none(expected[cell]),
                tolerance=float(np.nan_to_num(tolerance[cell])),
            )
            self._differences[check, node] = difference
            self._result.differences.append(difference)
        self._differences[check, node].cells += len(wrong_cells)

    def _factors_that_read(self, node: Node) -> list[str]:
        """Return the names of the factors and labels that depend on a node."""
        factors = self._program.formulas.results
        return [factor.name for factor in factors if node in topological([factor.node], series_inputs)]
