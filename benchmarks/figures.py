"""Defines a measurement and a row of the results table, and compares each result with its target."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    """The values of one measurement over repeated runs."""

    values: Sequence[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __str__(self) -> str:
        scale, unit = (1e3, "ms") if self.unit == "s" and self.median < 1 else (1, self.unit)

        def show(value: float) -> str:
            three_digits = float(f"{value * scale:.3g}")
            return f"{three_digits:,g}"

        return f"{show(self.median)} {unit} ({show(min(self.values))} to {show(max(self.values))})"


@dataclass(frozen=True)
class Row:
    """A row of the results table: kunbatch's measurement, a baseline, and a target."""

    # A description of the work that was measured.
    work: str
    ours: Sample
    # The name of the baseline, or an empty string if there is no baseline.
    against: str
    # The baseline's measurement. None if there is no baseline, or if the peer cannot run on this machine.
    theirs: Sample | None
    # The target in words.
    target: str = ""
    # The target is met if `ours` is at most `times * theirs + plus`, and at most `cap`.
    times: float = float("inf")
    plus: float = 0
    cap: float = float("inf")
    # Whether the baseline is another product. The ratio is then shown as a speed-up.
    is_peer: bool = False

    @property
    def ratio(self) -> str:
        """The ratio between the two medians, in words."""
        if not self.theirs:
            return "not measured" if self.against else ""
        ratio = self.ours.median / self.theirs.median
        return f"{1 / ratio:.1f} times as fast" if self.is_peer else f"{ratio:.2f} times as much"

    @property
    def outcome(self) -> str:
        """Whether the target is met, in words. Empty if there is no target to check."""
        limit = min(self.cap, self.times * self.theirs.median + self.plus) if self.theirs else self.cap
        if limit == float("inf"):
            return ""
        return "met" if self.ours.median <= limit else "MISSED"


def faster(work: str, ours: Sample, peer: str, theirs: Sample | None, factor: float) -> Row:
    """Return a row whose target is to be `factor` times as fast as a peer."""
    return Row(work, ours, peer, theirs, f"{factor} times as fast", 1 / factor, is_peer=True)


def at_most(work: str, ours: Sample, against: str, theirs: Sample, times: float, plus: float = 0) -> Row:
    """Return a row whose target is at most `times` the baseline, plus `plus` seconds."""
    target = f"at most {times} times"
    if plus:
        target += f", plus {plus} s"
    return Row(work, ours, against, theirs, target, times, plus)


def timed(call: Callable[[], object], runs: int, before: Callable[[], object] = lambda: None) -> Sample:
    """Time `runs` calls, after one discarded call. `before` runs before each call, and is not timed."""
    seconds = []
    for _ in range(1 + runs):
        before()
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return Sample(seconds[1:])
