"""report.html: one file, with its data and its plotting library inside."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.report.correlation import FactorCorrelation, alike_together
from kunbatch.report.output_reader import OutputFiles
from kunbatch.report.ranks import Numbers
from kunbatch.report.render import wording
from kunbatch.report.scores import FactorSeries, Report
from kunbatch.version import __version__

# In the page's head. An earlier page is known by it.
MARK = "kunbatch-report"
# A plot is some hundred pixels wide, and all of them together must not weigh the page down.
_FEWEST_POINTS, _MOST_POINTS, _ALL_POINTS = 50, 500, 250_000


class Page:
    def __init__(self, title: str, written: OutputFiles, timeline: TimeAxis) -> None:
        self._title, self._formulas, self._timeline = title, written.footers[-1], timeline
        self._factors, times = written.names("factors"), len(timeline.calendar)
        points = np.clip(
            _ALL_POINTS // (len(self._factors) * len(written.names("labels"))), _FEWEST_POINTS, _MOST_POINTS
        )
        self._shown = np.unique(np.linspace(0, times - 1, points).round().astype(np.int64))
        self._curves: dict[tuple[str, str], Numbers] = {}

    def add(self, factor: str, label: str, series: FactorSeries) -> None:
        daily = np.nan_to_num([series["rank_ic"], series["ic"]])
        totals = np.pad(daily, ((0, 0), (1, 0))).cumsum(axis=1)
        self._curves[factor, label] = totals[:, series.times.searchsorted(self._shown, "right")]

    def _data(self, report: Report, likeness: FactorCorrelation) -> dict[str, Any]:
        """What the page's script draws. Names are only ever values, so that none can be `__proto__`."""
        plain, matrix = report.plain(), likeness.matrix()
        order, groups = alike_together(matrix), dict[tuple[str, str], list[object]]()
        for each in plain["groups"]:
            groups.setdefault((each["factor"], each["label"]), []).append([each["group"], each["rank_ic"]])
        for each in plain["scores"]:
            key = each["factor"], each["label"]
            each.update(curves=self._curves[key].round(4).tolist(), groups=groups.get(key, []))
        times = self._timeline.wall_times if self._timeline.is_intraday else self._timeline.days
        return {
            "labels": plain["labels"],
            "scores": plain["scores"],
            "by": report.by,
            "times": np.datetime_as_string(times[self._shown], "auto").tolist(),
            "alike": [self._factors[each] for each in order],
            "likeness": [
                [None if math.isnan(e) else round(e, 2) for e in matrix[row, order].tolist()] for row in order
            ],
        }

    def save(self, path: Path, report: Report, likeness: FactorCorrelation) -> None:
        from jinja2 import Environment, PackageLoader, StrictUndefined
        from plotly.offline import get_plotlyjs

        environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        values = {
            "mark": MARK,
            "version": __version__,
            "title": self._title,
            "report": report,
            "wording": wording,
            "factors": {e.factor: _formula(self._formulas["factors"][e.factor]) for e in report.scores},
            "labels": {name: _formula(each) for name, each in self._formulas["labels"].items()},
            "likeness": likeness,
            "data": self._data(report, likeness),
            "plotly": get_plotlyjs(),
        }
        environment.get_template("report.html").stream(values).dump(str(path), "utf-8", errors="backslashreplace")


def _formula(written: str | Mapping[str, Any]) -> str:
    """From a file's footer."""
    if isinstance(written, str):
        return written
    return ", with ".join([written["formula"], *(f"{name} = {e[0]}" for name, e in written.get("for", {}).items())])
