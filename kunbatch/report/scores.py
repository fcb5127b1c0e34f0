"""Summarises a factor's figures over time as a score, and defines the report's result.

The fields of Report, Score and LabelFacts are the fields of `--json`. Users' scripts depend on them, so keep their
names.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from kunbatch.report.metrics import FIGURES
from kunbatch.report.ranks import Indices, Numbers
from kunbatch.scoring.newey_west import FALSE_DISCOVERY_RATE, q_values, t_statistic
from kunbatch.scoring.summary import strength_key, summarise_ics
from kunbatch.util.json_values import finite_or_none


@dataclass(frozen=True)
class LabelFacts:
    """A label's look-ahead, and how often the label is missing."""

    name: str
    # The label's look-ahead, in calendar rows.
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
    ic: float
    ic_t: float
    # The mean Spearman correlation with the label, and its Newey-West t-statistic.
    rank_ic: float
    rank_ic_t: float
    # The mean rank IC divided by its standard deviation.
    rank_ic_ir: float
    # The Newey-West lag of both t-statistics.
    lag: int
    # The p-value of `rank_ic_t`, before and after the adjustment for the number of factors.
    p_value: float
    q_value: float
    # Whether `q_value` is at most the allowed false discovery rate.
    significant: bool
    # The mean label of the top quantile minus that of the bottom quantile.
    spread: float
    # The mean label of each quantile, from the lowest factor values to the highest.
    quantiles: Sequence[float]
    # The mean label of all rows in the universe that have both a factor value and a label.
    label_mean: float
    # The mean share of the top quantile that is new since the previous time.
    turnover: float
    # The share of the rows in the universe that have a factor value.
    coverage: float


@dataclass(frozen=True)
class Report:
    """The result of `kunbatch report`."""

    # The first and the last time that were read.
    start: str
    end: str
    rows: int
    rows_in_universe: int
    labels: Sequence[LabelFacts]
    # The scores for the whole universe, ordered by label, and then with the strongest factor first.
    scores: Sequence[Score]
    # The value of `--by`.
    by: str | None
    # The scores for each year or group, ordered like `scores`, and then by group.
    groups: Sequence[Score]
    warnings: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        """Return the report as dicts and lists for JSON. NaN and infinity become None, as JSON cannot hold them."""
        return asdict(self, dict_factory=lambda items: {name: finite_or_none(value) for name, value in items})


@dataclass(frozen=True)
class FactorSeries:
    """The figures for one factor and one label, in each cross-section."""

    # Indexed as [figure, cross-section].
    figures: Numbers
    # Each cross-section's time index, and its number of members.
    times: Indices
    members: Indices

    def __getitem__(self, figure: str) -> Numbers:
        return np.asarray(self.figures[FIGURES.index(figure)])

    def subset(self, cross_sections: Indices) -> FactorSeries:
        """Return the series for the given cross-sections only."""
        return FactorSeries(self.figures[:, cross_sections], self.times[cross_sections], self.members[cross_sections])


def _mean(values: Numbers) -> float:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    present = values[~np.isnan(values)]
    return float(present.mean()) if len(present) else math.nan


def summarise(
    series: FactorSeries, factor: str, label: LabelFacts, group: str | None, calendar_rows: Indices, lag: int | None
) -> Score:
    """Return the score of a series. Its q-value depends on the other factors, so `with_q_values` sets it later.

    `calendar_rows` holds the calendar row of each written time. If `lag` is None, the label's look-ahead sets the lag.
    """
    summary = summarise_ics(series["ic"], series["rank_ic"], calendar_rows[series.times], label.reach, lag)
    has_ic = ~np.isnan(series["rank_ic"])
    rank_ic = series["rank_ic"][has_ic]
    with np.errstate(all="ignore"):
        return Score(
            factor=factor,
            label=label.name,
            group=group,
            times=summary.times,
            ic=summary.ic,
            ic_t=t_statistic(series["ic"][has_ic], summary.lag),
            rank_ic=summary.rank_ic,
            rank_ic_t=summary.rank_ic_t,
            rank_ic_ir=float(rank_ic.mean() / rank_ic.std(ddof=1)) if summary.times > 1 else math.nan,
            lag=summary.lag,
            p_value=summary.p_value,
            q_value=math.nan,
            significant=False,
            spread=_mean(series["spread"]),
            quantiles=list(map(_mean, series.figures[len(FIGURES) :])),
            label_mean=_mean(series["label_mean"]),
            turnover=_mean(series["turnover"]),
            coverage=float(np.average(series["coverage"], weights=series.members)),
        )


def with_q_values(scores: Sequence[Score]) -> list[Score]:
    """Return the scores with `q_value` and `significant` set.

    The p-values of all factors are adjusted together, separately for each label and group.
    """
    families = defaultdict(list)
    for index, score in enumerate(scores):
        families[score.label, score.group].append(index)
    adjusted = np.array([score.p_value for score in scores])
    for indices in families.values():
        adjusted[indices] = q_values(adjusted[indices])
    pairs = zip(scores, adjusted.tolist(), strict=True)
    return [replace(score, q_value=q_value, significant=q_value <= FALSE_DISCOVERY_RATE) for score, q_value in pairs]


def strongest_first(score: Score) -> tuple[float, float]:
    """Return the key that sorts scores as `strength_key` describes."""
    return strength_key(score.rank_ic_t, score.rank_ic)
