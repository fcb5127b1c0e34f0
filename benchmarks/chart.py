"""Draws kunbatch's speed-up over each peer as a bar chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.figures import Row


def draw(rows: Sequence[Row], hardware: str, file: Path) -> None:
    """Save a chart of the rows that compare kunbatch with a peer and have a target."""
    ratios = {
        f"{row.work}\nagainst {row.against}": row.theirs.median / row.ours.median
        for row in rows
        if row.theirs and row.is_peer and row.target
    }
    figure = Figure((8, 1.2 + 0.48 * len(ratios)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="times as fast as the peer")
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
    axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios.values()], padding=3)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.suptitle(hardware, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kunbatch"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
