"""Measurements, and the comparisons made of them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    values: Sequence[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __str__(self) -> str:
        scale, unit = (1e3, "ms") if self.unit == "s" and self.median < 1 else (1, self.unit)
        middle, low, high = (float(f"{each * scale:.3g}") for each in (self.median, min(self.values), max(self.values)))
        return f"{middle:,g} {unit} ({low:,g} to {high:,g})"


@dataclass(frozen=True)
class Row:
    work: str
    ours: Sample
    against: str
    # None where the peer cannot run here.
    theirs: Sample | None
    target: str = ""
    # The target, as the most that ours may be: so many times theirs, plus so much, and never above the cap.
    times: float = float("inf")
    plus: float = 0
    cap: float = float("inf")
    is_peer: bool = False

    @property
    def ratio(self) -> str:
        if not self.theirs:
            return "not measured" if self.against else ""
        ratio = self.ours.median / self.theirs.median
        return f"{1 / ratio:.1f} times as fast" if self.is_peer else f"{ratio:.2f} times as much"

    @property
    def verdict(self) -> str:
        limit = min(self.cap, self.times * self.theirs.median + self.plus) if self.theirs else self.cap
        return "" if limit == float("inf") else "met" if self.ours.median <= limit else "MISSED"


def faster(work: str, ours: Sample, peer: str, theirs: Sample | None, factor: float) -> Row:
    return Row(work, ours, peer, theirs, f"{factor} times as fast", 1 / factor, is_peer=True)


def at_most(work: str, ours: Sample, against: str, theirs: Sample, times: float, plus: float = 0) -> Row:
    return Row(work, ours, against, theirs, f"at most {times} times" + f", plus {plus} s" * bool(plus), times, plus)


def timed(call: Callable[[], object], runs: int, before: Callable[[], object] = lambda: None) -> Sample:
    """After a warm-up. `before` is not timed."""
    seconds = []
    for _ in range(1 + runs):
        before()
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return Sample(seconds[1:])
