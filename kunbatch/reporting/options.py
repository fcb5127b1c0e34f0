"""The options of `kunbatch report` and `kunbatch.report`, which say what to score and where to save the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Integral, Real
from pathlib import Path

from kunbatch.errors import UserError
from kunbatch.util import limits

QUANTILES = 5
COST_BPS = 5.0
YEAR = "year"
_MAX_QUANTILES = 100
_MAX_LAG = 10_000_000
# A trade cannot cost more than the whole of its value.
_MAX_COST_BPS = 10_000


@dataclass(frozen=True)
class ReportOptions:
    """A report's options. Making them raises a UserError if one is out of range."""

    # What to group the scores by: "year", the name of a column, or None for no groups.
    by: str | None
    # The first and the last day to score. None means no limit.
    start: date | None
    end: date | None
    # The names or patterns of the factors to show. With none, all are shown.
    factors: Sequence[str]
    # The number of quantiles that each cross-section is split into.
    quantiles: int
    # The Newey-West lag for t-statistics, in rows. None means twice the label's look-ahead.
    lag: int | None
    # The label to trade the factors on, or None. The other two options say how.
    trade: str | None
    cost_bps: float
    hold: int
    # The folder to save the report in, or None if the report is not saved.
    out: Path | None
    # Whether to score the output as it is, without checking that it is up to date.
    as_written: bool

    def __post_init__(self) -> None:
        _require("--quantiles", self.quantiles, Integral, 2, _MAX_QUANTILES)
        _require("--lag", self.lag or 0, Integral, 0, _MAX_LAG)
        _require("--hold", self.hold, Integral, 1, limits.WINDOW)
        _require("--cost-bps", self.cost_bps, Real, 0, _MAX_COST_BPS)
        if self.trade is None and (self.hold, self.cost_bps) != (1, COST_BPS):
            hint = "add --trade with the name of a label that is one row's return"
            raise UserError("--cost-bps and --hold apply only to a report that trades the factors", hint=hint)

    @property
    def column(self) -> str | None:
        """The column to group by, or None if the scores are grouped by year or not at all."""
        return None if self.by is None or self.by.casefold() == YEAR else self.by


def _require(option: str, value: float, kind: type, least: int, most: int) -> None:
    if not (isinstance(value, kind) and least <= value <= most):
        number = "a whole number" if kind is Integral else "a number"
        raise UserError(f"{option} must be {number} from {least} to {most:,}, not {value!r}")
