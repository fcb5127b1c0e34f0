"""Draws kunbatch's speed-up over each peer as a bar chart.

`python -m benchmarks.chart CHART.svg RUN.json...` draws the saved figures of several runs, with a panel per machine.
"""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.figures import Row, Sample


def _speed_ups(rows: Sequence[Row]) -> dict[str, float]:
    """Return the speed-up of each row that compares kunbatch with a peer and has a target, by the row's label."""
    return {
        f"{row.work}\nagainst {row.against}": row.theirs.median / row.ours.median
        for row in rows
        if row.theirs and row.is_peer and row.target
    }


def draw(machines: Mapping[str, Sequence[Row]], file: Path) -> None:
    """Save a chart with a panel for the rows of each machine."""
    panels = {hardware: _speed_ups(rows) for hardware, rows in machines.items()}
    heights = [0.5 + 0.4 * len(ratios) for ratios in panels.values()]
    figure = Figure((9, 0.5 + sum(heights)), layout="constrained")
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (hardware, ratios) in zip(all_axes, panels.items(), strict=True):
        axes.set_xscale("log")
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios.values()], padding=3)
        axes.margins(x=0.12, y=0.02)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="y", labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.invert_yaxis()
        axes.set_title(hardware, fontsize=9, loc="right")
    all_axes[-1].set_xlabel("times as fast as the peer")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kunbatch"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def main(chart: str, *runs: str) -> None:
    machines = defaultdict(list)
    for run in runs:
        saved = json.loads(Path(run).read_bytes())
        for fields in saved["rows"]:
            samples = {side: fields[side] and Sample(**fields[side]) for side in ("ours", "theirs")}
            machines[saved["hardware"]].append(Row(**fields | samples))
    draw(machines, Path(chart))


if __name__ == "__main__":
    main(*sys.argv[1:])
