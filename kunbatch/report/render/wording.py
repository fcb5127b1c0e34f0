"""Defines the table columns and the sentences that the terminal report and the HTML page share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kunbatch.codegen.interface import MIN_CORRELATED
from kunbatch.report.scores import LabelFacts, Report, Score
from kunbatch.scoring.newey_west import FALSE_DISCOVERY_RATE
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class TableColumn:
    """A column of the table of factors."""

    # The field of Score that the column shows.
    field: str
    title: str
    # The format of the column's numbers. None if the figure is in the label's own unit. Such a figure may have any
    # magnitude, so the format is chosen from its values.
    format_spec: str | None
    # The explanation that the page shows as a tooltip and in its footer.
    meaning: str
    # Whether the page sorts by absolute value, because a large negative value is as good as a large positive value.
    sorts_by_magnitude: bool = True

    def value(self, score: Score) -> float:
        return float(getattr(score, self.field))

    def texts(self, scores: Sequence[Score]) -> list[str]:
        """Return this column's text for each score, all in one format. An undefined value is shown as a dash."""
        values = list(map(self.value, scores))
        format_spec = self.format_spec or _format_spec_for(values)
        return [format(value, format_spec) if math.isfinite(value) else "-" for value in values]


def _format_spec_for(values: Sequence[float]) -> str:
    """Return a format that shows at least three significant digits of the largest value."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0) or 1
    if not 1e-7 < largest < 1e9:
        return ".2e"
    decimals = max(0, 2 - math.floor(math.log10(largest)))
    return f".{decimals}f"


RANK_IC = TableColumn(
    "rank_ic", "rank IC", ".4f", "The Spearman correlation of factor and label across symbols, averaged over time"
)
T = TableColumn("rank_ic_t", "t", ".2f", "The Newey-West t-statistic of the mean rank IC")
COLUMNS = (
    RANK_IC,
    T,
    TableColumn("ic", "IC", ".4f", "The Pearson correlation of factor and label across symbols, averaged over time"),
    TableColumn("rank_ic_ir", "IR", ".2f", "The mean rank IC divided by its standard deviation, not annualised"),
    TableColumn(
        "spread", "spread", None, "The top quantile's mean label minus the bottom quantile's, averaged over time"
    ),
    TableColumn(
        "turnover",
        "turnover",
        ".0%",
        "The share of the top quantile's symbols that were not in it at the previous time, averaged over time",
        sorts_by_magnitude=False,
    ),
    TableColumn(
        "coverage",
        "coverage",
        ".0%",
        "The share of the rows in the universe that have a factor value",
        sorts_by_magnitude=False,
    ),
    TableColumn("times", "times", ",.0f", "The number of dates or bar times that have an IC", sorts_by_magnitude=False),
)


def _scores_for(label: LabelFacts, report: Report) -> list[Score]:
    return [score for score in report.scores if score.label == label.name]


def overview(label: LabelFacts, report: Report) -> list[tuple[Score, tuple[str, ...]]]:
    """Return the rows of a label's table. Each row is a score, with its text for each column."""
    scores = _scores_for(label, report)
    texts_by_column = [column.texts(scores) for column in COLUMNS]
    texts_by_row = zip(*texts_by_column, strict=True)
    return list(zip(scores, texts_by_row, strict=True))


def describe_rows(report: Report) -> str:
    """Describe the number of rows and the time range that the report covers."""
    text = f"{report.rows:,} rows from {report.start} to {report.end}"
    if report.rows_in_universe < report.rows:
        text += f", {report.rows_in_universe:,} of them in the universe"
    return text


def describe_label(label: LabelFacts, report: Report) -> str:
    """Describe a label's look-ahead and its missing rows. The text is meant to be printed after the label's name."""
    share = label.rows_without_label / report.rows_in_universe
    lookahead = show_count(label.reach, "row")
    return f"looks {lookahead} ahead; {label.rows_without_label:,} rows ({share:.1%}) have no label"


def significance_note(label: LabelFacts, report: Report) -> str:
    """Return the note under a label's table: how many factors are significant, or why none could be tested."""
    scores = _scores_for(label, report)
    if not any(score.times for score in scores):
        return (
            f"no time has an IC: an IC needs {MIN_CORRELATED} symbols with both a factor value and a label, "
            "and neither may be constant"
        )
    tested = sum(not math.isnan(score.rank_ic_t) for score in scores)
    if not tested:
        return f"too few times for a t-statistic with a Newey-West lag of {max(score.lag for score in scores):,}"
    significant = sum(score.significant for score in scores)
    rate = f"{FALSE_DISCOVERY_RATE:.0%}"
    return (
        f"* significant at a false discovery rate of {rate}: {significant:,} of {show_count(tested, 'factor')} tested"
    )
