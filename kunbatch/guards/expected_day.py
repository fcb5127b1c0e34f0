"""`--expect`: whether a day's bars have arrived. If not, they may later."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column
from kunbatch.errors import BusyError
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_chunks
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.program import Program

_HALF = Fraction(1, 2)
_HINT = "nothing was published; run again when the day is complete, or set a lower `checks.min_symbols`"


def expect_bars(program: Program, dataset: Dataset, day: date, options: Options, reporter: Reporter) -> None:
    """Raise BusyError if the day's bars are absent or incomplete. A day that is not in the calendar passes."""
    valid, grid = dataset.valid_days, dataset.grid
    if valid is not None and np.datetime64(day) not in valid:
        reporter.note(f"no bars are expected: {day} is not in the calendar, which goes from {valid[0]} to {valid[-1]}")
        return
    today = grid.rows_between(day, day)
    if not grid.has_bars(today):
        hint = f"its last day is {grid.days[-1]}; to pass over holidays, name the valid days in `input.calendar`"
        raise BusyError(f"the input has no bars on {day}", hint=hint)
    last_before = grid.last_busy_row(today.start)
    if last_before >= 0 and program.config.checks.min_symbols != 0:
        _compare_days(program, dataset, today, range(grid.day_start(last_before), last_before + 1), options)


def _compare_days(program: Program, dataset: Dataset, today: range, before: range, options: Options) -> None:
    tables = dataset.tables
    # A formula may read one column in several ways, which are all missing on the same bars.
    by_name = {column.name: column for column in dataset.wanted if tables.supplier(column.name) is tables.bars}
    columns = list(by_name.values())
    counts = _count_values(program, dataset, columns, range(before.start, today.stop), options)
    counts_today = counts[:, today.start - before.start :]
    counts_before = counts[:, : len(before)][:, _is_open_on(dataset, today, before)]

    share = program.config.checks.min_symbols
    subjects = ["bars", *(f"values of {column.name!r}" for column in columns)]
    for subject, now, then in zip(subjects, counts_today, counts_before, strict=True):
        is_mostly_null = then.sum() < _HALF * int(counts_before[0].sum())
        # `min_symbols` is about symbols. A half day has all of them, but only half the bars.
        has_few_values = now.sum() < min(share or _HALF, _HALF) * int(then.sum())
        has_few_symbols = now.max() < (share or 0) * int(then.max(initial=0))
        if (has_few_values or has_few_symbols) and not is_mostly_null:
            day, earlier = dataset.grid.days[today.start], dataset.grid.days[before.start]
            message = f"{day} is incomplete: it has {now.sum():,} {subject}, and {earlier} has {then.sum():,}"
            raise BusyError(message, hint=_HINT)


def _is_open_on(dataset: Dataset, today: range, before: range) -> NDArray[np.bool_]:
    """Return, for each row of the day before, whether its time of day is before today's early close."""
    grid = dataset.grid
    closes = grid.hours.early_closes.get(int(grid.days[today.start].astype(np.int64)))
    if closes is None:
        return np.ones(len(before), bool)
    since_midnight = grid.wall_times[before.start : before.stop] - grid.days[before.start]
    return np.asarray(since_midnight.astype(np.int64) - grid.hours.back < closes)


def _count_values(
    program: Program, dataset: Dataset, columns: Sequence[Column], rows: range, options: Options
) -> NDArray[np.int64]:
    """Return, for each of the rows, the number of its bars, and then of the values in each column."""
    reader = replace(dataset.reader.narrowed(columns, ()), horizon=rows.stop)
    counts = []
    with closing(read_chunks(program, reader, rows, options, None)) as chunks:
        for chunk in chunks:
            starts = chunk.row_starts()
            present = (np.flatnonzero(np.isfinite(values)).searchsorted(starts) for values in chunk.values)
            counts.append(np.diff([starts, *present]))
    return np.concatenate(counts, axis=1)
