"""Measures how long each phase of a run takes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

Phase = Literal["start", "read", "compile", "compute", "write"]


class Timer:
    """A record of the seconds that a run's driving thread spends in each phase.

    Only that thread may use the timer. Work on other threads counts only while the driving thread waits for it.
    """

    def __init__(self, seconds_before: float = 0) -> None:
        """`seconds_before` is the time that the run has already spent starting."""
        self._seconds = dict.fromkeys(get_args(Phase), 0.0)
        self._phase: Phase = "start"
        self._since = time.perf_counter() - seconds_before

    def _switch(self, phase: Phase) -> None:
        now = time.perf_counter()
        self._seconds[self._phase] += now - self._since
        self._phase = phase
        self._since = now

    @contextmanager
    def on(self, phase: Phase) -> Iterator[None]:
        """Count the time spent in the `with` block towards `phase`, and then return to the enclosing phase."""
        outer = self._phase
        self._switch(phase)
        yield
        self._switch(outer)

    def seconds(self) -> dict[str, float]:
        """Return the seconds spent in each phase so far, rounded to milliseconds."""
        self._switch(self._phase)
        return {phase: round(seconds, 3) for phase, seconds in self._seconds.items()}
