"""Refuses new rows that fail the config's `checks`: too few symbols, too many nulls, or a condition that is false.

A failure raises BusyError, because the same run may succeed later, when the input is complete.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.config.settings import Checks
from kunbatch.data.keys.convert import iso_time
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.errors import BusyError
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import ComputedChunk, StreamObserver

_HINT = "nothing was published; run again when the input is complete, or relax the check"


def checked_rows(program: Program, output: OutputSpec, previous: PreviousRun | None) -> range:
    """Return the calendar rows that `checks` apply to, which are the rows after the last written time.

    If no output exists yet, only the last row that has bars is checked.
    """
    if program.config.checks == Checks():
        return range(0)
    grid = output.grid
    if previous and previous.last_time is not None:
        return range(grid.rows_through(previous.last_time), output.rows.stop)
    last_row = grid.last_row_with_bars(output.rows.stop)
    return range(last_row, last_row + 1)


def apply_checks(
    program: Program, output: OutputSpec, rows: range, bar_counts: NDArray[np.int32], failed_check: str | None
) -> None:
    """Raise BusyError if these calendar rows fail a check.

    `bar_counts` has the number of bars on each calendar row. `failed_check` is the `failure` of a ResultChecker.
    """
    if min_share := program.config.checks.min_symbols:
        _check_min_symbols(output, rows, bar_counts, min_share)
    if failed_check:
        raise BusyError(failed_check, hint=_HINT)


def _check_min_symbols(output: OutputSpec, rows: range, bar_counts: NDArray[np.int32], min_share: Fraction) -> None:
    """Raise BusyError if a time has too few symbols, compared with the previous time that has bars.

    For a daily output, whole days are compared instead. A day's symbol count is the highest count at any of its times.
    """
    grid = output.grid

    def period_start(row: int) -> int:
        return grid.day_start(row) if output.is_daily else row

    def symbol_count(row: int) -> int:
        return int(bar_counts[period_start(row) : row + 1].max())

    for row in rows:
        if output.is_daily and output.day_ends[row] != row:
            continue
        previous_row = grid.last_row_with_bars(period_start(row))
        if previous_row < 0:
            continue
        count = symbol_count(row)
        previous_count = symbol_count(previous_row)
        if count < min_share * previous_count:
            time = iso_time(output.times, row)
            previous_time = iso_time(output.times, previous_row)
            counts = f"{time} has {count:,} symbols, and {previous_time} has {previous_count:,}"
            raise BusyError(f"`checks.min_symbols: {float(min_share):g}` failed: {counts}", hint=_HINT)


class _CheckedBars:
    """The bars of one chunk that lie on checked calendar rows. Only the bars that will be written can fail a check."""

    def __init__(self, output: OutputSpec, rows: range, chunk: Chunk, results: Results) -> None:
        self.rows = rows
        row_starts = chunk.row_starts[rows.start - chunk.start : rows.stop - chunk.start + 1]
        # The position of these bars among all the bars of the chunk.
        self._slice = slice(row_starts[0], row_starts[-1])
        self._row_starts = row_starts - row_starts[0]
        self._symbols = chunk.cells[self._slice] % chunk.symbols
        wanted = output.wanted_bars(results)
        self._is_written = np.ones(len(self._symbols), bool) if wanted is None else wanted[self._slice] == 1
        # For each checked row, the number of its bars that will be written.
        self.written_counts = self.count_per_row(self._is_written)

    def nulls(self, values: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Return for each bar whether it will be written and its value is null."""
        return np.asarray(np.isnan(values[self._slice]) & self._is_written)

    def zeros(self, values: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Return for each bar whether it will be written and its value is zero, which means false."""
        return np.asarray((values[self._slice] == 0) & self._is_written)

    def count_per_row(self, flags: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Return the number of flagged bars on each checked row."""
        return np.asarray(np.diff(np.flatnonzero(flags).searchsorted(self._row_starts)))

    def first_symbol(self, flags: NDArray[np.bool_]) -> int:
        """Return the symbol of the first flagged bar, as a column of the grid."""
        return int(self._symbols[flags.argmax()])


class ResultChecker(StreamObserver):
    """Applies `checks.require` and `checks.max_missing` to a stream's results on the checked calendar rows."""

    def __init__(self, program: Program, output: OutputSpec, rows: range) -> None:
        self._program = program
        self._output = output
        self._rows = rows
        # The message of the check that failed at the earliest time, or None if no check has failed.
        self.failure: str | None = None

    def after_step(self, computed: ComputedChunk) -> None:
        """Check one chunk's results, unless an earlier chunk has already failed."""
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
    """For each condition of `checks.require` that fails, yield the index of its first failing row and a message."""
    conditions = program.formulas.conditions
    # The conditions are the last of the results.
    condition_values = results.values[len(results.values) - len(conditions) :]
    for condition, values in zip(conditions, condition_values, strict=True):
        fails = bars.zeros(values)
        if not fails.any():
            continue
        counts = bars.count_per_row(fails)
        index = int(np.flatnonzero(counts)[0])
        time = iso_time(output.times, bars.rows[index])
        symbol = output.grid.symbols[bars.first_symbol(fails)].as_py()
        detail = f"it does not hold in {counts[index]:,} of {bars.written_counts[index]:,} rows, first for {symbol!r}"
        yield index, f"`{condition.name}` failed: at {time}, {detail}"


def _too_many_nulls(
    program: Program, output: OutputSpec, bars: _CheckedBars, results: Results
) -> Iterator[tuple[int, str]]:
    """If a row fails `checks.max_missing`, yield the index of the first such row and a message."""
    max_share = program.config.checks.max_missing
    if max_share >= 1:
        return
    factors = program.formulas.factors
    allowed_counts = np.array([int(max_share * count) for count in bars.written_counts.tolist()])
    # The first axis is the factor, and the second is the checked row.
    null_counts = np.array([bars.count_per_row(bars.nulls(values)) for values in results.values[: len(factors)]])
    fails = null_counts > allowed_counts
    if not fails.any():
        return
    index = int(fails.any(axis=0).argmax())
    worst = int(null_counts[:, index].argmax())
    time = iso_time(output.times, bars.rows[index])
    counts = f"{null_counts[worst, index]:,} of {bars.written_counts[index]:,} rows"
    detail = f"factor {factors[worst].name!r} is null in {counts}"
    other_failures = int(fails[:, index].sum()) - 1
    if other_failures:
        detail += f"; {other_failures:,} more fail there"
    yield index, f"`checks.max_missing: {float(max_share):g}` failed: at {time}, {detail}"
