"""Defines the table columns and the sentences that the terminal report and the HTML page share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from kunbatch.codegen.interface import MIN_CORRELATED
from kunbatch.reporting.results import LabelFacts, Portfolio, Report, Score, Trade
from kunbatch.scoring.newey_west import FALSE_DISCOVERY_RATE
from kunbatch.util.units import show_count

Record = TypeVar("Record", Score, Portfolio)


@dataclass(frozen=True)
class TableColumn:
    """A column of the table of scores, or of the table of portfolios."""

    # The field of Score or Portfolio that the column shows.
    field: str
    title: str
    # The format of the column's numbers. None if the figure is in the label's own unit. Such a figure may have any
    # magnitude, so the format is chosen from its values.
    format_spec: str | None
    # The explanation that the page shows as a tooltip and in its footer.
    meaning: str
    # Whether the page sorts by absolute value, because a large negative value is as good as a large positive value.
    sorts_by_magnitude: bool = True
    # What the figure is multiplied by before it is shown.
    scale: float = 1

    def texts(self, records: Sequence[Score | Portfolio]) -> list[str]:
        """Return this column's text for each record, all in one format. An undefined value is shown as a dash."""
        values = [getattr(record, self.field) for record in records]
        format_spec = self.format_spec or _format_spec_for(values)
        return ["-" if value is None else format(value * self.scale, format_spec) for value in values]


def _format_spec_for(values: Sequence[float | None]) -> str:
    """Return a format that shows at least three significant digits of the largest value."""
    largest = max((abs(value) for value in values if value is not None), default=0) or 1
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
NET_SHARPE = TableColumn(
    "net_sharpe", "net Sharpe", ".2f", "The annualised Sharpe ratio after costs", sorts_by_magnitude=False
)
PORTFOLIO_COLUMNS = (
    NET_SHARPE,
    TableColumn("sharpe", "Sharpe", ".2f", "The annualised Sharpe ratio before costs"),
    TableColumn("gross", "gross bps", ".2f", "The mean return at one time before costs, in basis points", scale=1e4),
    TableColumn(
        "net",
        "net bps",
        ".2f",
        "The mean return at one time after costs, in basis points",
        sorts_by_magnitude=False,
        scale=1e4,
    ),
    TableColumn(
        "traded",
        "traded",
        ".1%",
        "The sum of the weights' absolute changes, averaged over time. The absolute weights add up to 100%",
        sorts_by_magnitude=False,
    ),
    TableColumn("break_even_bps", "break-even bps", ",.1f", "The cost at which the net return would be 0"),
    TableColumn(
        "drawdown",
        "drawdown",
        ".1%",
        "The largest fall of the summed net return from an earlier peak",
        sorts_by_magnitude=False,
    ),
    TableColumn(
        "unlabelled",
        "unlabelled",
        ".1%",
        "The share of the weight that had no label, as before a delisting, and so earned nothing",
        sorts_by_magnitude=False,
    ),
)


def _scores_for(label: LabelFacts, report: Report) -> list[Score]:
    return [score for score in report.scores if score.label == label.name]


def _rows(records: Sequence[Record], columns: Sequence[TableColumn]) -> list[tuple[Record, tuple[str, ...]]]:
    texts_by_row = zip(*(column.texts(records) for column in columns), strict=True)
    return list(zip(records, texts_by_row, strict=True))


def score_rows(label: LabelFacts, report: Report) -> list[tuple[Score, tuple[str, ...]]]:
    """Return the rows of a label's table. Each row is a score, with its text for each column."""
    return _rows(_scores_for(label, report), COLUMNS)


def portfolio_rows(report: Report) -> list[tuple[Portfolio, tuple[str, ...]]]:
    """Return the rows of the table of portfolios. Each row is a portfolio, with its text for each column."""
    return _rows(report.portfolios, PORTFOLIO_COLUMNS)


def describe_rows(report: Report) -> str:
    """Describe the number of rows and the time range that the report covers."""
    text = f"{report.rows:,} rows from {report.start} to {report.end}"
    if report.rows_in_universe < report.rows:
        text += f", {report.rows_in_universe:,} of them in the universe"
    return text


def describe_label(label: LabelFacts, report: Report) -> str:
    """Describe a label's look-ahead and its missing rows. The text is meant to be printed after the label's name."""
    share = label.rows_without_label / report.rows_in_universe
    lookahead = show_count(label.reach, "row") if label.reach else "an unknown number of rows"
    return f"looks {lookahead} ahead; {label.rows_without_label:,} rows ({share:.1%}) have no label"


def significance_note(label: LabelFacts, report: Report) -> str:
    """Return the note under a label's table: how many factors are significant, or why none could be tested."""
    scores = _scores_for(label, report)
    if not any(score.times for score in scores):
        return (
            f"no time has an IC: an IC needs {MIN_CORRELATED} symbols with both a factor value and a label, "
            "and neither may be constant"
        )
    tested = sum(score.p_value is not None for score in scores)
    if not tested:
        return f"too few times for a t-statistic with a Newey-West lag of {max(score.lag for score in scores):,}"
    significant = sum(score.significant for score in scores)
    rate = f"{FALSE_DISCOVERY_RATE:.0%}"
    note = (
        f"* significant at a false discovery rate of {rate}: {significant:,} of {show_count(tested, 'factor')} tested"
    )
    if len(scores) < report.factors_scored:
        note += f", allowing for all {report.factors_scored:,} in the output"
    return note


def describe_trade(trade: Trade) -> str:
    """Describe how the factors were traded. The text is meant to be printed after the label's name."""
    held = f"with the mean weights of the last {trade.hold:,} times" if trade.hold > 1 else "rebalanced at every time"
    text = f"at a cost of {trade.cost_bps:g} bps, {held}, over {show_count(trade.times, 'time')}"
    return f"{text} ({trade.times_per_year:,.0f} a year)" if trade.times_per_year else text


def portfolio_note(trade: Trade, report: Report) -> str:
    """Return the note under the table of portfolios: how many earn more than their costs, or why none could."""
    if not trade.times:
        return "no member has the label at any time"
    earning = sum(portfolio.net is not None and portfolio.net > 0 for portfolio in report.portfolios)
    note = f"net return above 0: {earning:,} of {show_count(len(report.portfolios), 'factor')}"
    if trade.times_per_year is None:
        note += "; one day is too short for a Sharpe ratio"
    if any((portfolio.break_even_bps or 0) < -trade.cost_bps for portfolio in report.portfolios):
        note += f"; one whose break-even is below {0 - trade.cost_bps:g} bps would cover its costs if it were negated"
    return note
