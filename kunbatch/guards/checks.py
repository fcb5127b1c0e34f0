"""`checks`: whether tonight's rows are fit to publish. If not, they may be later."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.config.settings import Checks
from kunbatch.data.keys.convert import name_time
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.errors import BusyError
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver

_HINT = "nothing was published; run again when the input is complete, or relax the check"


def checked_rows(program: Program, output: OutputSpec, previous: PreviousRun | None) -> range:
    """Those after the last written one or, if there is none, the last."""
    if program.config.checks == Checks():
        return range(0)
    rows, grid = output.rows, output.grid
    if previous and previous.last_time is not None:
        return range(grid.rows_through(previous.last_time), rows.stop)
    return range(last := grid.last_busy_row(rows.stop), last + 1)


def apply_checks(
    program: Program, output: OutputSpec, rows: range, bars: NDArray[np.int32], failed_check: str | None
) -> None:
    """Raise if these rows fail a check. `bars` counts each row's, and `failed_check` is from a ResultChecker."""
    if share := program.config.checks.min_symbols:
        _check_symbols(output, rows, bars, share)
    if failed_check:
        raise BusyError(failed_check, hint=_HINT)


def _check_symbols(output: OutputSpec, rows: range, bars: NDArray[np.int32], share: Fraction) -> None:
    grid = output.grid

    def start(row: int) -> int:
        return grid.day_start(row) if output.is_daily else row

    for row in (row for row in rows if not output.is_daily or output.day_ends[row] == row):
        if (before := grid.last_busy_row(start(row))) >= 0:
            # A day has as many as its busiest time.
            now, then = (int(bars[start(each) : each + 1].max()) for each in (row, before))
            if now < share * then:
                time, earlier = (name_time(output.times, each) for each in (row, before))
                counts = f"{time} has {now:,} symbols, and {earlier} has {then:,}"
                raise BusyError(f"`checks.min_symbols: {float(share):g}` failed: {counts}", hint=_HINT)


class _CheckedBars:
    """The bars of a chunk that are on checked rows and are to be written."""

    def __init__(self, output: OutputSpec, rows: range, chunk: Chunk, results: Results) -> None:
        self.rows = rows
        starts = chunk.row_starts()[rows.start - chunk.start : rows.stop - chunk.start + 1]
        self._own = slice(starts[0], starts[-1])
        self._starts = starts - starts[0]
        self._symbols = chunk.cells[self._own] % chunk.symbols
        wanted = output.wanted_bars(results)
        self._is_written = np.ones(len(self._symbols), bool) if wanted is None else wanted[self._own] == 1
        self.written = self.per_row(self._is_written)

    def nulls(self, values: NDArray[np.floating]) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(values[self._own]) & self._is_written)

    def zeros(self, values: NDArray[np.floating]) -> NDArray[np.bool_]:
        return np.asarray((values[self._own] == 0) & self._is_written)

    def per_row(self, flags: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.asarray(np.diff(np.flatnonzero(flags).searchsorted(self._starts)))

    def first_symbol(self, flags: NDArray[np.bool_]) -> int:
        return int(self._symbols[flags.argmax()])


class ResultChecker(StreamObserver):
    """Applies `checks.require` and `checks.max_missing` to a stream's results on the checked calendar rows."""

    def __init__(self, program: Program, output: OutputSpec, rows: range) -> None:
        self._program = program
        self._output = output
        self._rows = rows
        # The message of the check that failed at the earliest time.
        self.failure: str | None = None

    def after_step(self, computed: ComputedChunk) -> None:
        chunk, results = computed.output
        rows = range(max(self._rows.start, chunk.start), min(self._rows.stop, chunk.start + chunk.rows))
        if self.failure or not rows:
            return
        bars = _CheckedBars(self._output, rows, chunk, results)
        failures = [
            *_unmet_conditions(self._program, self._output, bars, results),
            *_too_many_nulls(self._program, self._output, bars, results),
        ]
        if failures:
            _, self.failure = min(failures, key=lambda failure: failure[0])


def _unmet_conditions(
    program: Program, output: OutputSpec, bars: _CheckedBars, results: Results
) -> Iterator[tuple[int, str]]:
    """Yield the first failing row of each condition, with its message."""
    conditions = program.formulas.conditions
    for condition, values in zip(conditions, results.values[len(results.values) - len(conditions) :], strict=True):
        if (fails := bars.zeros(values)).any():
            counts = bars.per_row(fails)
            at = int(np.flatnonzero(counts)[0])
            time = name_time(output.times, bars.rows[at])
            symbol = output.grid.symbols[bars.first_symbol(fails)].as_py()
            what = f"it does not hold in {counts[at]:,} of {bars.written[at]:,} rows, first for {symbol!r}"
            yield at, f"`{condition.name}` failed: at {time}, {what}"


def _too_many_nulls(
    program: Program, output: OutputSpec, bars: _CheckedBars, results: Results
) -> Iterator[tuple[int, str]]:
    """Yield the first row that fails `max_missing`, with its message."""
    share, factors = program.config.checks.max_missing, program.formulas.factors
    if share >= 1:
        return
    allowed = np.array([int(share * count) for count in bars.written.tolist()])
    missing = np.array([bars.per_row(bars.nulls(values)) for values in results.values[: len(factors)]])
    if (fails := missing > allowed).any():
        at = int(fails.any(axis=0).argmax())
        worst = int(missing[:, at].argmax())
        time = name_time(output.times, bars.rows[at])
        what = f"factor {factors[worst].name!r} is null in {missing[worst, at]:,} of {bars.written[at]:,} rows"
        others = int(fails[:, at].sum()) - 1
        more = f"; {others:,} more fail there" if others else ""
        yield at, f"`checks.max_missing: {float(share):g}` failed: at {time}, {what}{more}"
