"""Summarises a factor's figures over time as a score, and tests all the factors' scores together."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kunbatch.reporting.results import Score
from kunbatch.reporting.series import FIGURES, FactorSeries
from kunbatch.scoring.labels import Label
from kunbatch.scoring.newey_west import FALSE_DISCOVERY_RATE, q_values, t_statistic
from kunbatch.scoring.stream_scorer import Indices, Numbers
from kunbatch.scoring.summary import strength_key, summarise_ics
from kunbatch.util.json_values import finite_or_none


def mean_of(values: Numbers) -> float | None:
    """Return the mean of the values that are not NaN, or None if there are none."""
    present = values[~np.isnan(values)]
    with np.errstate(all="ignore"):
        return finite_or_none(float(present.sum() / len(present)))


def mean_over_deviation(values: Numbers) -> float | None:
    """Return the values' mean divided by their standard deviation (ddof 1), or None if they do not vary."""
    with np.errstate(all="ignore"):
        return finite_or_none(float(values.mean() / values.std(ddof=1))) if len(values) > 1 else None


def summarise(
    series: FactorSeries, factor: str, label: Label, group: str | None, calendar_rows: Indices, lag: int | None
) -> Score:
    """Return the score of a series. Its q-value depends on the other factors, so `with_q_values` sets it later.

    `calendar_rows` holds the calendar row of each written time. If `lag` is None, the label's look-ahead sets the lag.
    """
    summary = summarise_ics(series["ic"], series["rank_ic"], calendar_rows[series.times], label.look_ahead, lag)
    has_ic = ~np.isnan(series["rank_ic"])
    return Score(
        factor=factor,
        label=label.name,
        group=group,
        times=summary.times,
        ic=finite_or_none(summary.ic),
        ic_t=finite_or_none(t_statistic(series["ic"][has_ic], summary.lag)),
        rank_ic=finite_or_none(summary.rank_ic),
        rank_ic_t=finite_or_none(summary.rank_ic_t),
        rank_ic_ir=mean_over_deviation(series["rank_ic"][has_ic]),
        lag=summary.lag,
        p_value=finite_or_none(summary.p_value),
        q_value=None,
        significant=False,
        spread=mean_of(series["spread"]),
        quantiles=list(map(mean_of, series.figures[len(FIGURES) :])),
        label_mean=mean_of(series["label_mean"]),
        turnover=mean_of(series["turnover"]),
        coverage=float(np.average(series["coverage"], weights=series.members)),
    )


def with_q_values(scores: Sequence[Score]) -> list[Score]:
    """Return the scores with `q_value` and `significant` set.

    The p-values of all factors are adjusted together, separately for each label and group.
    """
    families = defaultdict(list)
    for index, score in enumerate(scores):
        families[score.label, score.group].append(index)
    adjusted = np.array([score.p_value for score in scores], float)
    for indices in families.values():
        adjusted[indices] = q_values(adjusted[indices])
    return [
        replace(score, q_value=finite_or_none(q_value), significant=q_value <= FALSE_DISCOVERY_RATE)
        for score, q_value in zip(scores, adjusted.tolist(), strict=True)
    ]


def size_of_t(score: Score) -> float:
    """Return the absolute t-statistic of the rank IC. It is infinite for a constant IC, and NaN if it is undefined."""
    if score.rank_ic_t is not None:
        return abs(score.rank_ic_t)
    return math.nan if score.p_value is None else math.inf


def strongest_first(score: Score) -> tuple[float, float]:
    """Return the key that sorts scores as `strength_key` describes."""
    return strength_key(size_of_t(score), math.nan if score.rank_ic is None else score.rank_ic)
