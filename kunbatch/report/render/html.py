"""Renders report.html: a single file that embeds its data and its plotting library, so that it works offline."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.report.correlation import FactorCorrelation, clustered_order
from kunbatch.report.output_reader import OutputFiles
from kunbatch.report.ranks import Numbers
from kunbatch.report.render import wording
from kunbatch.report.scores import FactorSeries, Report
from kunbatch.version import __version__

# This text appears in the page's head. It identifies an existing page as a report, which may be overwritten.
PAGE_MARKER = "kunbatch-report"
# A plot is only a few hundred pixels wide, so more points would not show.
_MIN_POINTS_PER_PLOT = 50
_MAX_POINTS_PER_PLOT = 500
# The page's total number of points. With many plots, each plot gets fewer points, to keep the file small.
_POINTS_PER_PAGE = 250_000


class Page:
    """Collects the cumulative IC of each factor and label, and then writes the page."""

    def __init__(self, title: str, written: OutputFiles, timeline: TimeAxis) -> None:
        self._title = title
        self._footer = written.footers[-1]
        self._timeline = timeline
        self._factors = written.names("factors")
        plots = len(self._factors) * len(written.names("labels"))
        points = np.clip(_POINTS_PER_PAGE // plots, _MIN_POINTS_PER_PLOT, _MAX_POINTS_PER_PLOT)
        self._plotted_times = np.unique(np.linspace(0, len(timeline.calendar) - 1, points).round().astype(np.int64))
        # For each factor and label: the cumulative rank IC and the cumulative IC, at the plotted times.
        self._curves: dict[tuple[str, str], Numbers] = {}

    def add(self, factor: str, label: str, series: FactorSeries) -> None:
        """Record the cumulative rank IC and IC for one factor and one label. A time without an IC adds 0."""
        daily = np.nan_to_num([series["rank_ic"], series["ic"]])
        totals = np.pad(daily, ((0, 0), (1, 0))).cumsum(axis=1)
        self._curves[factor, label] = totals[:, series.times.searchsorted(self._plotted_times, "right")]

    def _data(self, report: Report, correlation: FactorCorrelation) -> dict[str, Any]:
        """Return the data that the page's script draws.

        The user's names appear only as values and never as keys, because JavaScript treats `__proto__` specially.
        """
        fields = report.to_json()
        groups: dict[tuple[str, str], list[object]] = {}
        for score in fields["groups"]:
            groups.setdefault((score["factor"], score["label"]), []).append([score["group"], score["rank_ic"]])
        for score in fields["scores"]:
            key = score["factor"], score["label"]
            score.update(curves=self._curves[key].round(4).tolist(), groups=groups.get(key, []))
        times = self._timeline.local_times if self._timeline.is_intraday else self._timeline.days
        matrix = correlation.matrix()
        order = clustered_order(matrix)
        return {
            "labels": fields["labels"],
            "scores": fields["scores"],
            "by": report.by,
            "times": np.datetime_as_string(times[self._plotted_times], "auto").tolist(),
            "correlationNames": [self._factors[number] for number in order],
            "correlations": [_rounded(matrix[row, order]) for row in order],
        }

    def save(self, path: Path, report: Report, correlation: FactorCorrelation) -> None:
        """Fill in the template, and write the page to `path`."""
        from jinja2 import Environment, PackageLoader, StrictUndefined
        from plotly.offline import get_plotlyjs

        environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        values = {
            "marker": PAGE_MARKER,
            "version": __version__,
            "title": self._title,
            "report": report,
            "wording": wording,
            "factors": {score.factor: _formula_text(self._footer["factors"][score.factor]) for score in report.scores},
            "labels": {name: _formula_text(definition) for name, definition in self._footer["labels"].items()},
            "correlation": correlation,
            "data": self._data(report, correlation),
            "plotly": get_plotlyjs(),
        }
        environment.get_template("report.html").stream(values).dump(str(path), "utf-8", errors="backslashreplace")


def _rounded(correlations: Numbers) -> list[float | None]:
    """Return the correlations rounded to two decimals, with None for NaN."""
    return [None if math.isnan(value) else round(value, 2) for value in correlations.tolist()]


def _formula_text(definition: str | Mapping[str, Any]) -> str:
    """Return a definition from an output file's footer as text: its formula, and the values of its `for` variables."""
    if isinstance(definition, str):
        return definition
    bindings = [f"{name} = {values[0]}" for name, values in definition.get("for", {}).items()]
    return ", with ".join([definition["formula"], *bindings])
