"""Renders report.html: a single file that embeds its data and its plotting library, so that it works offline."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.reporting.correlation import FactorCorrelation, clustered_order
from kunbatch.reporting.options import YEAR
from kunbatch.reporting.output_index import OutputFiles
from kunbatch.reporting.portfolios import times_per_year
from kunbatch.reporting.render import wording
from kunbatch.reporting.results import Report
from kunbatch.reporting.summaries import FactorDaily
from kunbatch.scoring.stream_scorer import Indices, Numbers
from kunbatch.version import __version__

if TYPE_CHECKING:
    from jinja2 import Template

# This text appears in the page's head. It identifies an existing page as a report, which may be overwritten.
PAGE_MARKER = "kunbatch-report"
# A plot is only a few hundred pixels wide, so more points would not show.
_MIN_POINTS_PER_PLOT = 50
_MAX_POINTS_PER_PLOT = 500
# The page's total number of points. With many plots, each plot gets fewer points, to keep the file small.
_POINTS_PER_PAGE = 250_000
# Two factors that correlate this much, in either sign, are near-duplicates. A factor's card lists all of its
# near-duplicates up to the most, and further factors up to the fewest.
_NEAR_DUPLICATE = 0.8
_FEWEST_ALIKE = 5
_MOST_ALIKE = 40
# The fields of a group's score that its bar shows.
_BAR_FIELDS = ("group", "rank_ic", "rank_ic_t", "significant", "times")


class _MostAlike(NamedTuple):
    """The factors that are most like one factor."""

    # Names and correlations, with the largest absolute correlation first.
    listed: Sequence[tuple[str, float]]
    # The number of near-duplicates, which may exceed the number listed.
    near_duplicates: int


class Page:
    """Collects each factor's curves, and then writes the page."""

    def __init__(self, title: str, written: OutputFiles, timeline: TimeAxis, factors: int) -> None:
        self._title = title
        self._footer = written.footers[-1]
        self._timeline = timeline
        plots = factors * len(written.names("labels"))
        points = np.clip(_POINTS_PER_PAGE // plots, _MIN_POINTS_PER_PLOT, _MAX_POINTS_PER_PLOT)
        self._plotted_times = np.unique(np.linspace(0, len(timeline.calendar) - 1, points).round().astype(np.int64))
        # For each factor and label, the summed rank IC and IC. For each factor, the summed net and gross return.
        self._ic_curves: dict[tuple[str, str], Numbers] = {}
        self._return_curves: dict[str, Numbers] = {}

    def add(self, daily: FactorDaily) -> None:
        """Record one factor's curves."""
        for label, series, _ in daily.labels:
            self._ic_curves[daily.factor, label] = self._summed([series["rank_ic"], series["ic"]], series.times)
        if returns := daily.returns:
            self._return_curves[daily.factor] = self._summed([returns.net, returns.gross], np.arange(len(returns.net)))

    def _summed(self, figures: Sequence[Numbers], times: Indices) -> Numbers:
        """Return each figure's running sum at the plotted times. A time without the figure adds 0."""
        with np.errstate(all="ignore"):
            totals = np.pad(np.nan_to_num(figures), ((0, 0), (1, 0))).cumsum(axis=1)
        return np.asarray(totals[:, times.searchsorted(self._plotted_times, "right")])

    def _data(self, report: Report, names: Sequence[str], correlation: FactorCorrelation) -> dict[str, Any]:
        """Return the data that the page's script draws.

        The user's names appear only as values and never as keys, because JavaScript treats `__proto__` specially.
        """
        bars = defaultdict(list)
        for score in report.groups:
            bars[score.factor, score.label].append({name: getattr(score, name) for name in _BAR_FIELDS})
        scores = []
        for score in report.scores:
            key = score.factor, score.label
            scores.append(vars(score) | {"curves": _rounded(self._ic_curves[key], 4), "groups": bars[key]})
        portfolios = [
            vars(portfolio) | {"curves": _rounded(self._return_curves[portfolio.factor], 6)}
            for portfolio in report.portfolios
        ]
        times = self._timeline.local_times if self._timeline.is_intraday else self._timeline.days
        matrix = correlation.matrix()
        order = clustered_order(matrix)
        is_by_year = report.by is not None and report.by.casefold() == YEAR
        return {
            "names": names,
            "labels": list(map(vars, report.labels)),
            "scores": scores,
            "tradedLabel": report.trade.label if report.trade else None,
            "portfolios": portfolios,
            "timesPerYear": times_per_year(self._timeline) if is_by_year else None,
            "times": np.datetime_as_string(times[self._plotted_times], "auto").tolist(),
            "correlationNames": [correlation.factors[number] for number in order],
            "correlations": _rounded(matrix[np.ix_(order, order)], 2),
            "nearDuplicates": [np.flatnonzero(_are_near(matrix[row, order])).tolist() for row in order],
        }

    def save(self, path: Path, template: Template, report: Report, correlation: FactorCorrelation) -> None:
        """Fill in the template, and write the page to `path`."""
        from plotly.offline import get_plotlyjs

        formulas = {score.factor: _formula_text(self._footer["factors"][score.factor]) for score in report.scores}
        values = {
            "marker": PAGE_MARKER,
            "version": __version__,
            "title": self._title,
            "report": report,
            "wording": wording,
            "factors": formulas,
            "numbers": {name: number for number, name in enumerate(formulas)},
            "labels": {name: _formula_text(definition) for name, definition in self._footer["labels"].items()},
            "portfolios": {portfolio.factor: texts for portfolio, texts in wording.portfolio_rows(report)},
            "correlation": correlation,
            "alike": _most_alike(correlation),
            "near_duplicate": _NEAR_DUPLICATE,
            "data": self._data(report, list(formulas), correlation),
            "plotly": get_plotlyjs(),
        }
        template.stream(values).dump(str(path), "utf-8", errors="backslashreplace")


def load_template() -> Template:
    """Compile the page's template."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html")


def _are_near(correlations: Numbers) -> NDArray[np.bool_]:
    """Return which correlations mark near-duplicates, as rounded on the page."""
    return np.asarray(np.abs(correlations).round(2) >= _NEAR_DUPLICATE)


def _most_alike(correlation: FactorCorrelation) -> dict[str, _MostAlike]:
    """Return the factors that are most like each factor of the matrix."""
    matrix = correlation.matrix()
    np.fill_diagonal(matrix, np.nan)
    alike = {}
    for name, row in zip(correlation.factors, matrix, strict=True):
        near_duplicates = int(np.count_nonzero(_are_near(row)))
        # NaN sorts last.
        closest = np.argsort(-np.abs(row), kind="stable")[: min(max(near_duplicates, _FEWEST_ALIKE), _MOST_ALIKE)]
        listed = [(correlation.factors[other], float(row[other])) for other in closest if not math.isnan(row[other])]
        alike[name] = _MostAlike(listed, near_duplicates)
    return alike


def _rounded(values: Numbers, decimals: int) -> list[Any]:
    """Return an array as nested lists of short numbers, with None for NaN."""
    with np.errstate(over="ignore"):
        rounded = values.round(decimals)
    return list(np.where(np.isfinite(rounded), rounded.astype(object), np.array(None)).tolist())


def _formula_text(definition: str | Mapping[str, Any]) -> str:
    """Return a definition from an output file's footer as text: its formula, and the values of its `for` variables."""
    if isinstance(definition, str):
        return definition
    bindings = [f"{name} = {values[0]}" for name, values in definition.get("for", {}).items()]
    return ", with ".join([definition["formula"], *bindings])
