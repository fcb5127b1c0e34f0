"""The figures of one factor in each cross-section, as `daily.parquet` has them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kunbatch.codegen.interface import Figure, QuantileFigure
from kunbatch.reporting.cross_sections import ViewKeys
from kunbatch.scoring.stream_scorer import Indices, Numbers

# The figures' names, which are also columns of daily.parquet. In an array of figures, these come first, followed by the
# mean label of each quantile.
FIGURES = ("ic", "rank_ic", "spread", "turnover", "coverage", "symbols", "label_mean")


@dataclass(frozen=True)
class FactorSeries:
    """The figures for one factor and one label, in each cross-section that has members."""

    # Indexed as [figure, cross-section]. A figure that is undefined is NaN.
    figures: Numbers
    # For each cross-section: the index of its time, the number of its group, and its number of members.
    times: Indices
    groups: Indices
    members: Indices

    def __getitem__(self, figure: str) -> Numbers:
        return np.asarray(self.figures[FIGURES.index(figure)])

    def subset(self, cross_sections: Indices) -> FactorSeries:
        """Return the series for the given cross-sections only."""
        keys = self.times, self.groups, self.members
        return FactorSeries(self.figures[:, cross_sections], *(key[cross_sections] for key in keys))


def series_of(scored: Numbers, keys: ViewKeys) -> list[FactorSeries]:
    """Return a factor's series for each label, given the scorer's [label, figure, cross-section] of a whole view."""
    # Turnover is undefined if no group had a top quantile one step before.
    new_shares = scored[0, QuantileFigure.NEW_SHARE]
    has_top = np.bincount(keys.steps, ~np.isnan(new_shares)) > 0
    turnover = np.where(has_top[keys.steps - 1], new_shares, np.nan)

    series = []
    for own in scored:
        named = {
            "ic": own[Figure.IC],
            "rank_ic": own[Figure.RANK_IC],
            "spread": own[QuantileFigure.SPREAD],
            "turnover": turnover,
            "coverage": own[Figure.WITH_FACTOR] / np.maximum(1, keys.members),
            "symbols": own[Figure.WITH_BOTH],
            "label_mean": own[QuantileFigure.LABEL_MEAN],
        }
        figures = np.vstack([*(named[name] for name in FIGURES), own[QuantileFigure.FIRST_MEAN :]])
        # A sum of huge labels may overflow.
        figures[np.isinf(figures)] = np.nan
        every = FactorSeries(figures, keys.times, keys.groups, keys.members)
        series.append(every if keys.members.all() else every.subset(np.flatnonzero(keys.members)))
    return series
