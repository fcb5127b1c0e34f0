"""The result of `kunbatch report`.

The fields of these classes are the fields of `--json`. Users' scripts depend on them, so keep their names. A figure
that is undefined or infinite is None.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelFacts:
    """A label's look-ahead, and how often the label is missing."""

    name: str
    # The label's look-ahead, in calendar rows, or 0 if that is unknown.
    reach: int
    # The number of rows in the universe that have no value for the label.
    rows_without_label: int


@dataclass(frozen=True)
class Score:
    """How well one factor predicts one label. Each mean skips the times at which its figure is undefined."""

    factor: str
    label: str
    # The year or the value of the `--by` column, or None for the whole universe.
    group: str | None
    # The number of times that have an IC.
    times: int
    # The mean Pearson correlation with the label, and its Newey-West t-statistic.
    ic: float | None
    ic_t: float | None
    # The mean Spearman correlation with the label, and its Newey-West t-statistic.
    rank_ic: float | None
    rank_ic_t: float | None
    # The mean rank IC divided by its standard deviation.
    rank_ic_ir: float | None
    # The Newey-West lag of both t-statistics.
    lag: int
    # The p-value of `rank_ic_t`, before and after the adjustment for the number of factors.
    p_value: float | None
    q_value: float | None
    # Whether `q_value` is at most the allowed false discovery rate.
    significant: bool
    # The mean label of the top quantile minus that of the bottom quantile.
    spread: float | None
    # The mean label of each quantile, from the lowest factor values to the highest.
    quantiles: list[float | None]
    # The mean label of all rows in the universe that have both a factor value and a label.
    label_mean: float | None
    # The mean share of the top quantile that is new since the previous time.
    turnover: float | None
    # The share of the rows in the universe that have a factor value.
    coverage: float


@dataclass(frozen=True)
class Trade:
    """How the factors were traded."""

    label: str
    # The cost of trading a weight of 1, in basis points.
    cost_bps: float
    # The number of times whose weights are averaged.
    hold: int
    # The number of times at which some member has the label. The portfolios' figures are over these times.
    times: int
    # The number of times in a year of the data, which annualises the Sharpe ratios.
    times_per_year: float | None


@dataclass(frozen=True)
class Portfolio:
    """What trading one factor would have earned, with absolute weights that sum to at most 1."""

    factor: str
    # The mean return at one time, before and after costs, and the mean sum of the weights' absolute changes.
    gross: float | None
    net: float | None
    traded: float | None
    # The annualised Sharpe ratios of those two returns.
    sharpe: float | None
    net_sharpe: float | None
    # The largest fall of the summed net return from an earlier peak, or from 0.
    drawdown: float | None
    # The cost at which the net return would be 0.
    break_even_bps: float | None
    # The share of the weight that had no label, and so earned nothing.
    unlabelled: float | None


@dataclass(frozen=True)
class Report:
    """The scores of an output's factors against its labels."""

    # The first and the last time that were read.
    start: str
    end: str
    rows: int
    rows_in_universe: int
    # The number of written factors, which `q_value` allows for. `--factor` may show fewer.
    factors_scored: int
    labels: list[LabelFacts]
    # The scores for the whole universe, ordered by label, and then with the strongest factor first.
    scores: list[Score]
    # The value of `--by`.
    by: str | None
    # The scores for each year or group, ordered like `scores`, and then by group.
    groups: list[Score]
    # With `--trade`: how the factors were traded, and their portfolios, with the highest net Sharpe ratio first.
    trade: Trade | None
    portfolios: list[Portfolio]
    warnings: list[str]
