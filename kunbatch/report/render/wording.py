"""A report's figures in words, which are the same in the terminal and on the page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kunbatch.report.metrics import MIN_SYMBOLS
from kunbatch.report.newey_west import LEVEL
from kunbatch.report.scores import LabelFacts, Report, Score
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class TableColumn:
    field: str
    title: str
    # None for a figure in the label's own unit, which may be of any size.
    style: str | None
    meaning: str
    # Whether one far below 0 is as good as one far above.
    either_sign: bool = True

    def value(self, score: Score) -> float:
        return float(getattr(score, self.field))

    def texts(self, scores: Sequence[Score]) -> list[str]:
        values = list(map(self.value, scores))
        largest = max((abs(each) for each in values if math.isfinite(each)), default=0) or 1
        style = self.style or (f".{max(0, 2 - math.floor(math.log10(largest)))}f" if 1e-7 < largest < 1e9 else ".2e")
        return [format(each, style) if math.isfinite(each) else "-" for each in values]


RANK_IC = TableColumn("rank_ic", "rank IC", ".4f", "The mean of each time's Spearman correlation with the label")
T = TableColumn("rank_ic_t", "t", ".2f", "Newey-West t of the rank IC")
COLUMNS = (
    RANK_IC,
    T,
    TableColumn("ic", "IC", ".4f", "The mean of each time's Pearson correlation with the label"),
    TableColumn("rank_ic_ir", "IR", ".2f", "The rank IC over its standard deviation, not annualised"),
    TableColumn("spread", "spread", None, "The top quantile's mean label less the bottom one's"),
    TableColumn(
        "turnover", "turnover", ".0%", "The share of the top quantile that is new since the time before", False
    ),
    TableColumn("coverage", "coverage", ".0%", "The share of the universe's rows that have the factor", False),
    TableColumn("times", "times", ",.0f", "How many have an IC", False),
)


def overview(label: LabelFacts, report: Report) -> list[tuple[Score, tuple[str, ...]]]:
    """Each of the label's scores, with its text in each column."""
    scores = [each for each in report.scores if each.label == label.name]
    return list(zip(scores, zip(*(column.texts(scores) for column in COLUMNS), strict=True), strict=True))


def extent(report: Report) -> str:
    inside = f", {report.rows_in_universe:,} of them in the universe" * (report.rows_in_universe < report.rows)
    return f"{report.rows:,} rows from {report.start} to {report.end}{inside}"


def about(label: LabelFacts, report: Report) -> str:
    share = label.rows_without_label / report.rows_in_universe
    reach = show_count(label.reach, "row")
    return f"looks {reach} ahead; {label.rows_without_label:,} rows ({share:.1%}) have no label"


def verdict(label: LabelFacts, report: Report) -> str:
    scores = [each for each in report.scores if each.label == label.name]
    if not any(each.times for each in scores):
        return f"no time has an IC, which needs {MIN_SYMBOLS} symbols with a factor and a label that are not all equal"
    if not (tested := sum(not math.isnan(each.rank_ic_t) for each in scores)):
        return f"too few times for a t with a lag of {max(each.lag for each in scores):,}"
    found = sum(score.significant for score in scores)
    return f"* significant at a false discovery rate of {LEVEL:.0%}: {found:,} of {tested:,}"
