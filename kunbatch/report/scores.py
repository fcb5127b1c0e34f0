"""A factor's figures over time, summed up. Users script against the names in these classes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from kunbatch.report.metrics import FIGURES
from kunbatch.report.newey_west import LEVEL, lag_for, p_value, q_values, standard_error
from kunbatch.report.ranks import Numbers, Places


@dataclass(frozen=True)
class LabelFacts:
    name: str
    reach: int
    rows_without_label: int


@dataclass(frozen=True)
class Score:
    factor: str
    label: str
    group: str | None
    times: int
    ic: float
    ic_t: float
    rank_ic: float
    rank_ic_t: float
    rank_ic_ir: float
    lag: int
    p_value: float
    q_value: float
    significant: bool
    spread: float
    quantiles: Sequence[float]
    label_mean: float
    turnover: float
    coverage: float


@dataclass(frozen=True)
class Report:
    start: str
    end: str
    rows: int
    rows_in_universe: int
    labels: Sequence[LabelFacts]
    # By label, then the strongest first.
    scores: Sequence[Score]
    by: str | None
    # In the order of those, and then of the groups.
    groups: Sequence[Score]
    warnings: Sequence[str]

    def plain(self) -> dict[str, Any]:
        """For JSON, which has no NaN."""
        return asdict(self, dict_factory=lambda items: {name: _or_null(value) for name, value in items})


def _or_null(value: object) -> object:
    if isinstance(value, list):
        return list(map(_or_null, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class FactorSeries:
    """One factor against one label."""

    # [figure, section]
    figures: Numbers
    # For each section: the number of its time, and how many members it has.
    times: Places
    members: Places

    def __getitem__(self, figure: str) -> Numbers:
        return np.asarray(self.figures[FIGURES.index(figure)])

    def only(self, sections: Places) -> FactorSeries:
        return FactorSeries(self.figures[:, sections], self.times[sections], self.members[sections])


def _mean(values: Numbers) -> float:
    return float(present.mean()) if len(present := values[~np.isnan(values)]) else math.nan


def summarise(
    series: FactorSeries, factor: str, label: LabelFacts, group: str | None, calendar_rows: Places, lag: int | None
) -> Score:
    """Return a series' score, which has no q-value until `with_q_values` sets it against the other factors'.

    `calendar_rows` has one for each written time. `lag` replaces that of the label's reach.
    """
    is_scored = ~np.isnan(series["rank_ic"])
    ic, rank_ic = series["ic"][is_scored], series["rank_ic"][is_scored]
    lag = lag_for(calendar_rows[series.times[is_scored]], label.reach) if lag is None else lag
    with np.errstate(all="ignore"):
        ic_t, rank_ic_t = (float(np.divide(_mean(each), standard_error(each, lag))) for each in (ic, rank_ic))
        return Score(
            factor=factor,
            label=label.name,
            group=group,
            times=len(ic),
            ic=_mean(ic),
            ic_t=ic_t,
            rank_ic=_mean(rank_ic),
            rank_ic_t=rank_ic_t,
            rank_ic_ir=float(rank_ic.mean() / rank_ic.std(ddof=1)) if len(ic) > 1 else math.nan,
            lag=lag,
            p_value=p_value(rank_ic_t, lag, len(ic)),
            q_value=math.nan,
            significant=False,
            spread=_mean(series["spread"]),
            quantiles=list(map(_mean, series.figures[len(FIGURES) :])),
            label_mean=_mean(series["label_mean"]),
            turnover=_mean(series["turnover"]),
            coverage=float(np.average(series["coverage"], weights=series.members)),
        )


def with_q_values(scores: Sequence[Score]) -> list[Score]:
    """Return the scores with `q_value` and `significant`, over all factors for each label and group."""
    families = defaultdict(list)
    for place, score in enumerate(scores):
        families[score.label, score.group].append(place)
    adjusted = np.array([score.p_value for score in scores])
    for places in families.values():
        adjusted[places] = q_values(adjusted[places])
    pairs = zip(scores, adjusted.tolist(), strict=True)
    return [replace(score, q_value=q_value, significant=q_value <= LEVEL) for score, q_value in pairs]


def strength(score: Score) -> tuple[float, float]:
    """To sort by: a factor that is reliably wrong is as useful as one that is reliably right."""
    t, ic = (-1 if math.isnan(each) else abs(each) for each in (score.rank_ic_t, score.rank_ic))
    return -t, -ic
