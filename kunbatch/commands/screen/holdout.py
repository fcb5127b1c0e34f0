"""Splits the times of a screening into those that score and pick formulas, and those that are held out to test them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kunbatch.errors import UserError
from kunbatch.market.rows import MarketRows
from kunbatch.scoring.labels import Label
from kunbatch.util.units import show_count

# The first day that is held out, or how to find it. None holds nothing out.
Holdout: TypeAlias = date | Literal["last quarter"] | None


class Sample(NamedTuple):
    """The calendar rows on which formulas are scored against a label."""

    label: Label
    rows: range
    # The first and the last day that have members on those rows.
    first: date
    last: date


class Split(NamedTuple):
    """The sample of each label, and the hold-out that follows them."""

    samples: list[Sample]
    # The first day that is held out, and the held-out calendar rows. Without a hold-out, None and no rows.
    holdout: date | None
    held_out: range


def parse_holdout(option: str | None, *, is_picking: bool) -> Holdout:
    """Return the hold-out that `--holdout` asks for, or the default if the option is absent."""
    if option is None:
        return "last quarter" if is_picking else None
    if option.casefold() == "none":
        return None
    try:
        return datetime.strptime(option, "%Y-%m-%d").date()
    except ValueError:
        raise UserError(f"--holdout {option!r} is not a date", hint="write it as 2024-01-31, or write none") from None


def split_times(
    market_rows: MarketRows, labels: Sequence[Label], start: date | None, end: date | None, holdout: Holdout
) -> Split:
    """Split the times from `start` to `end` at the hold-out.

    Raise a UserError if either side has no time, or if a label cannot be kept out of the hold-out.
    """
    rows = market_rows.between(start, end)
    times = market_rows.members.rows[market_rows.cross_sections_in(rows)]

    def day_of(row: int) -> date:
        day: date = market_rows.days_at(np.array([row]))[0].item()
        return day

    def sample(label: Label, own_times: NDArray[np.int64]) -> Sample:
        first, last = own_times[[0, -1]].tolist()
        return Sample(label, range(first, last + 1), day_of(first), day_of(last))

    if holdout is None:
        return Split([sample(label, times) for label in labels], None, range(0))

    first_day = holdout if isinstance(holdout, date) else day_of(times[len(times) * 3 // 4])
    held_out = range(market_rows.between(first_day, None).start, rows.stop)
    extent = f"the times go from {day_of(times[0])} to {day_of(times[-1])}"
    hint = f"{extent}; give --holdout a day well between them, or none"
    if first_day > day_of(times[-1]):
        raise UserError(f"a hold-out from {first_day} leaves no time to hold out", hint=hint)

    samples = []
    for label in labels:
        _require_look_ahead(label)
        own_times = times[times + label.look_ahead < held_out.start]
        if not len(own_times):
            message = f"a hold-out from {first_day} leaves no time to score"
            if times[0] < held_out.start:
                message += f", as label {label.name!r} looks {show_count(label.look_ahead, 'row')} ahead"
            raise UserError(message, hint=hint)
        samples.append(sample(label, own_times))
    return Split(samples, first_day, held_out)


def _require_look_ahead(label: Label) -> None:
    """Refuse a label whose look-ahead is unknown, because no gap before the hold-out is sure to be long enough."""
    if label.look_ahead:
        return
    if label.stored_label:
        hint = "write the label's formula in this config, with lead(), and join the bars that it needs"
    else:
        hint = "if a column y already looks 5 rows ahead, write the label as y + 0 * is_missing(lead(y, 5))"
    message = f"label {label.name!r} may reach into the hold-out: it {label.why_unknown}"
    raise UserError(message, hint=f"{hint}; or give --holdout none")
