"""Collects the scores and the portfolio of each factor as the scan yields it, and ranks them at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.reporting.options import ReportOptions
from kunbatch.reporting.portfolios import Returns, best_first, returns_of, summarise_portfolio, times_per_year
from kunbatch.reporting.results import Portfolio, Score, Trade
from kunbatch.reporting.scan import OutputScan, ScoredFactor
from kunbatch.reporting.scores import strongest_first, summarise, with_q_values
from kunbatch.reporting.series import FactorSeries
from kunbatch.scoring.labels import Label
from kunbatch.scoring.stream_scorer import Indices, Trading


class LabelSeries(NamedTuple):
    """A factor's series against one label: for the whole universe, and for each year or group."""

    label: str
    whole: FactorSeries
    groups: Mapping[str, FactorSeries]


class FactorDaily(NamedTuple):
    """The series behind one factor's scores and portfolio."""

    factor: str
    labels: Sequence[LabelSeries]
    returns: Returns | None


class Summaries:
    """The scores and portfolios of the factors that have been added."""

    def __init__(
        self,
        scan: OutputScan,
        timeline: TimeAxis,
        calendar_rows: Indices,
        labels: Sequence[Label],
        trading: Trading | None,
        asked: ReportOptions,
    ) -> None:
        """`calendar_rows` holds the calendar row of each written time."""
        self._scan = scan
        self._timeline = timeline
        self._calendar_rows = calendar_rows
        self._labels = labels
        self._trading = trading
        self._asked = asked
        self._scores: list[Score] = []
        self._portfolios: list[Portfolio] = []
        # The cross-sections of each year or group, in the last view. They are the same for every factor.
        self._groups: Mapping[str, Indices] | None = None

    @cached_property
    def trade(self) -> Trade | None:
        """How the factors are traded. It is known once the scan has yielded a factor."""
        if not self._trading:
            return None
        label, hold = self._trading
        times = int(np.count_nonzero(self._scan.labelled[label]))
        return Trade(self._labels[label].name, float(self._asked.cost_bps), hold, times, times_per_year(self._timeline))

    def add(self, factor: ScoredFactor) -> FactorDaily:
        """Summarise a factor, and return the series behind its summaries."""
        if self._groups is None:
            self._groups = self._find_groups(factor.views[-1][0])
        by_label = []
        for label, whole, grouped in zip(self._labels, factor.views[0], factor.views[-1], strict=True):
            groups = {name: grouped.subset(indices) for name, indices in self._groups.items()}
            by_label.append(LabelSeries(label.name, whole, groups))
            for group, series in [(None, whole), *groups.items()]:
                self._scores.append(summarise(series, factor.name, label, group, self._calendar_rows, self._asked.lag))

        returns = None
        if self._trading and self.trade and factor.trades is not None:
            returns = returns_of(factor.trades, self._scan.labelled[self._trading.label] > 0, self.trade)
            self._portfolios.append(summarise_portfolio(factor.name, returns, factor.trades, self.trade))
        return FactorDaily(factor.name, by_label, returns)

    def _find_groups(self, series: FactorSeries) -> dict[str, Indices]:
        """Return the years or groups in order, each with its name and the indices of its cross-sections."""
        if self._scan.grouping:
            names = self._scan.grouping.codes.names()
            return {name: np.flatnonzero(series.groups == code) for code, name in names.items()}
        if not self._asked.by:
            return {}
        years = self._timeline.days[series.times].astype("datetime64[Y]")
        return {str(year): np.flatnonzero(years == year) for year in np.unique(years)}

    def ranked(self, shown: Sequence[str]) -> tuple[list[Score], list[Score], list[Portfolio]]:
        """Return these factors' scores in the whole universe, their scores in the groups, and their portfolios."""
        names = set(shown)
        scores = [score for score in with_q_values(self._scores) if score.factor in names]
        label_order = {label.name: position for position, label in enumerate(self._labels)}
        whole = [score for score in scores if score.group is None]
        whole.sort(key=lambda score: (label_order[score.label], strongest_first(score)))
        positions = {(score.factor, score.label): position for position, score in enumerate(whole)}
        groups = [score for score in scores if score.group is not None]
        groups.sort(key=lambda score: positions[score.factor, score.label])
        portfolios = [portfolio for portfolio in self._portfolios if portfolio.factor in names]
        return whole, groups, sorted(portfolios, key=best_first)
