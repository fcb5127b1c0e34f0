"""What a run may not do to the rows that are written: drop them with their input, restate them, or leave them stale."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from functools import partial

from kunbatch.data.changes import Change, Changes, Days, Kind, compare
from kunbatch.data.publish import Output
from kunbatch.errors import UserError
from kunbatch.job import Job
from kunbatch.state.past import Past

_RESTATING = (Kind.VANISHED, Kind.DROPPED, Kind.FACTOR, Kind.FACTOR_GONE)


def count_restated(
    job: Job, past: Past, replaced: Sequence[str], sound: Collection[str], *, full: bool, may_drop: bool
) -> int:
    """The rows that replacing or removing these files would restate, unless that is refused.

    `sound` files can only gain rows and labels.
    """
    changes = _compare(job, past, [name for name in replaced if name not in sound], (None, None))
    if not (full or may_drop) and (vanished := _of(changes, [Kind.VANISHED])):
        first, count = vanished[0], sum(each.rows for each in vanished)
        message = f"{count:,} rows of {past.output.folder} are no longer in the input, first {first.row}"
        raise UserError(message, hint="restore the input, or give --drop-vanished or --full to drop them")
    if not full and (restating := _of(changes, _RESTATING)) and not _may_restate(job, past, restating[0]):
        message = f"`output.restate: {job.config.output.restate}` refuses this change to {restating[0]}"
        raise UserError(message, hint="undo the change to the input or the config, or give --full to accept it")
    if job.until and (last_day := _last_day(job, past)) and job.until < last_day:
        for first in _of(_compare(job, past, replaced, (job.until + timedelta(days=1), None)), Kind)[:1]:
            hint = f"the output goes on to {last_day}: run up to that day or further"
            raise UserError(f"--until {job.until} would leave later rows stale, as in {first}", hint=hint)
    return sum(each.restated for each in changes)


def _last_day(job: Job, past: Past) -> date | None:
    return None if past.last_time is None else job.survey.days_of(past.last_time)[0].item()


def _may_restate(job: Job, past: Past, first: Change) -> bool:
    if (restate := job.config.output.restate) in ("all", "never"):
        return restate == "all"
    last_day = _last_day(job, past)
    assert last_day is not None
    return (last_day - date.fromisoformat(first.day)).days <= int(restate.removesuffix("d"))


def _compare(job: Job, past: Past, names: Sequence[str], days: Days) -> list[Changes]:
    return job.spread.map(partial(_compare_file, past.output, days), job, names)


def _compare_file(output: Output, days: Days, job: Job, name: str) -> Changes:
    configured = job.config.output.start, job.config.output.end
    return compare(output.folder / name, output.staging, job.target, configured, days)


def _of(changes: Iterable[Changes], kinds: Iterable[Kind]) -> list[Change]:
    """The earliest first."""
    return sorted((one for each in changes for one in each.found if one.kind in kinds), key=lambda one: one.time)
