"""Refuses a run with `--expect` if the expected day's bars are absent or incomplete.

A failure raises BusyError, because the bars may still arrive.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.grid import Grid
from kunbatch.errors import BusyError
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_chunks
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.program import Program

_HALF = Fraction(1, 2)
_HINT = "nothing was published; run again when the day is complete, or set a lower `checks.min_symbols`"


def expect_bars(program: Program, dataset: Dataset, day: date, options: Options, reporter: Reporter) -> None:
    """Raise BusyError if the day's bars are absent or incomplete. A day that is not in `input.calendar` passes."""
    valid_days = dataset.valid_days
    if valid_days is not None and np.datetime64(day) not in valid_days:
        calendar_range = f"{valid_days[0]} to {valid_days[-1]}"
        reporter.note(f"no bars are expected: {day} is not in the calendar, which goes from {calendar_range}")
        return
    grid = dataset.grid
    today = grid.rows_between(day, day)
    if not grid.has_bars(today):
        hint = f"its last day is {grid.days[-1]}; to skip holidays, name the valid days in `input.calendar`"
        raise BusyError(f"the input has no bars on {day}", hint=hint)
    previous_row = grid.last_row_with_bars(today.start)
    if previous_row >= 0 and program.config.checks.min_symbols != 0:
        previous_day = range(grid.day_start(previous_row), previous_row + 1)
        _refuse_incomplete_day(program, dataset, today, previous_day, options)


def _refuse_incomplete_day(
    program: Program, dataset: Dataset, today: range, previous_day: range, options: Options
) -> None:
    """Raise BusyError if today has far fewer bars than the previous day, or far fewer values in a column."""
    tables = dataset.tables
    grid = dataset.grid
    # Formulas may read one column in several ways. All those versions are missing on the same bars, so it is enough to
    # count one version.
    by_name = {column.name: column for column in dataset.wanted if tables.supplier(column.name) is tables.bars}
    columns = list(by_name.values())
    all_counts = _count_values(program, dataset, columns, range(previous_day.start, today.stop), options)
    todays_counts = all_counts[:, today.start - previous_day.start :]
    previous_days_counts = all_counts[:, : len(previous_day)][:, _is_before_todays_close(grid, today, previous_day)]
    previous_bar_count = int(previous_days_counts[0].sum())

    min_symbols = program.config.checks.min_symbols
    # `min_symbols` is a share of symbols, so it would be too strict as a share of values. A half day has all the
    # symbols but only half the bars. The required share of values is therefore at most a half.
    min_value_share = min(min_symbols or _HALF, _HALF)
    subjects = ["bars", *(f"values of {column.name!r}" for column in columns)]
    for subject, counts, previous_counts in zip(subjects, todays_counts, previous_days_counts, strict=True):
        is_mostly_null = previous_counts.sum() < _HALF * previous_bar_count
        has_few_values = counts.sum() < min_value_share * int(previous_counts.sum())
        has_few_symbols = counts.max() < (min_symbols or 0) * int(previous_counts.max(initial=0))
        if (has_few_values or has_few_symbols) and not is_mostly_null:
            message = (
                f"{grid.days[today.start]} is incomplete: it has {counts.sum():,} {subject}, "
                f"and {grid.days[previous_day.start]} has {previous_counts.sum():,}"
            )
            raise BusyError(message, hint=_HINT)


def _is_before_todays_close(grid: Grid, today: range, previous_day: range) -> NDArray[np.bool_]:
    """Return for each row of the previous day whether its time of day is before today's early close, if any."""
    early_close = grid.hours.early_closes.get(int(grid.days[today.start].astype(np.int64)))
    if early_close is None:
        return np.ones(len(previous_day), bool)
    since_midnight = grid.local_times[previous_day.start : previous_day.stop] - grid.days[previous_day.start]
    return np.asarray(since_midnight.astype(np.int64) - grid.hours.bar_end_offset < early_close)


def _count_values(
    program: Program, dataset: Dataset, columns: Sequence[Column], rows: range, options: Options
) -> NDArray[np.int64]:
    """Count the bars on each of these calendar rows, and the finite values of each column there.

    In the result, `[0]` has the bar counts and `[1 + i]` has the counts for `columns[i]`.
    """
    reader = replace(dataset.reader.narrowed(columns, ()), horizon=rows.stop)
    counts = []
    with closing(read_chunks(program, reader, rows, options, None)) as chunks:
        for chunk in chunks:
            row_starts = chunk.row_starts
            value_starts = (np.flatnonzero(np.isfinite(values)).searchsorted(row_starts) for values in chunk.values)
            counts.append(np.diff([row_starts, *value_starts]))
    return np.concatenate(counts, axis=1)
