"""`checks` and `--expect`: whether tonight's input is fit to publish. If not, it may be later."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from kunbatch.config.settings import Checks
from kunbatch.data.keys import name_time
from kunbatch.data.panel import Chunk, Results
from kunbatch.errors import BusyError
from kunbatch.job import Job
from kunbatch.session import Reporter
from kunbatch.state.past import Past

_HINT = "nothing was published; run again when the input is complete, or relax the check"


@dataclass(frozen=True)
class Shortfall:
    """A calendar row that fails `max_missing`: its worst factor's nulls among the rows to write, and how many more."""

    row: int
    factor: int
    missing: int
    written: int
    others: int


def expect_bars(job: Job, day: date, reporter: Reporter) -> None:
    valid = job.valid_days
    if valid is not None and np.datetime64(day) not in valid:
        reporter.note(f"no bars are expected: {day} is not in the calendar, which goes from {valid[0]} to {valid[-1]}")
    elif not job.survey.has_bars(job.survey.rows_between(day, day)):
        hint = f"its last day is {job.survey.days[-1]}; to pass over holidays, name the valid days in `input.calendar`"
        raise BusyError(f"the input has no bars on {day}", hint=hint)


def checked_rows(job: Job, past: Past | None) -> range:
    """Those after the last written one or, if there is none, the last."""
    if job.config.checks == Checks():
        return range(0)
    rows, survey = job.target.rows, job.survey
    if past and past.last_time is not None:
        return range(survey.rows_through(past.last_time), rows.stop)
    return range(last := survey.last_busy_row(rows.stop), last + 1)


def apply_checks(job: Job, rows: range, bars: NDArray[np.int32], shortfall: Shortfall | None) -> None:
    """To these rows, once they are staged. `bars` counts each row's."""
    if job.config.checks.min_symbols:
        _check_symbols(job, rows, bars)
    if shortfall:
        share, factor = float(job.config.checks.max_missing), job.program.factors[shortfall.factor].name
        what = f"factor {factor!r} is null in {shortfall.missing:,} of {shortfall.written:,} rows"
        more = f"; {shortfall.others:,} more fail there" if shortfall.others else ""
        time = name_time(job.target.times, shortfall.row)
        raise BusyError(f"`checks.max_missing: {share:g}` failed: at {time}, {what}{more}", hint=_HINT)


def _check_symbols(job: Job, rows: range, bars: NDArray[np.int32]) -> None:
    share, survey, target = job.config.checks.min_symbols, job.survey, job.target

    def start(row: int) -> int:
        return survey.day_start(row) if target.is_daily else row

    for row in (row for row in rows if not target.is_daily or target.day_ends[row] == row):
        if (before := survey.last_busy_row(start(row))) >= 0:
            # A day has as many as its busiest time.
            now, then = (int(bars[start(each) : each + 1].max()) for each in (row, before))
            if now < share * then:
                time, earlier = (name_time(target.times, each) for each in (row, before))
                counts = f"{time} has {now:,} symbols, and {earlier} has {then:,}"
                raise BusyError(f"`checks.min_symbols: {float(share):g}` failed: {counts}", hint=_HINT)


def find_shortfall(job: Job, checked: range, chunk: Chunk, results: Results) -> Shortfall | None:
    """The first in what is written of a chunk."""
    share, program = job.config.checks.max_missing, job.program
    rows = range(max(checked.start, chunk.start), min(checked.stop, chunk.start + chunk.rows))
    if share >= 1 or not rows:
        return None
    starts = chunk.row_starts()[rows.start - chunk.start : rows.stop - chunk.start + 1]
    own = slice(starts[0], starts[-1])
    is_written = results.values[-1][own] == 1 if program.where else np.ones(own.stop - own.start, bool)

    def per_row(flags: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.asarray(np.diff(np.flatnonzero(flags).searchsorted(starts - starts[0])))

    written = per_row(is_written)
    allowed = np.array([int(share * count) for count in written.tolist()])
    missing = np.array(
        [per_row(np.isnan(values[own]) & is_written) for values in results.values[: len(program.factors)]]
    )
    if not (fails := missing > allowed).any():
        return None
    row = int(fails.any(axis=0).argmax())
    worst = int(missing[:, row].argmax())
    return Shortfall(rows[row], worst, int(missing[worst, row]), int(written[row]), int(fails[:, row].sum()) - 1)
