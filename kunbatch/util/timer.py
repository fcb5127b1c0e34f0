"""Where a run's time goes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

Phase = Literal["start", "read", "compile", "compute", "write"]


class Timer:
    """For the one thread that drives a run. What other threads do meanwhile counts only where it waits for them."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(get_args(Phase), 0.0)
        self._phase: Phase = "start"
        self._since = time.perf_counter()

    def _switch(self, phase: Phase) -> None:
        now = time.perf_counter()
        self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    @contextmanager
    def on(self, phase: Phase) -> Iterator[None]:
        outer = self._phase
        self._switch(phase)
        yield
        self._switch(outer)

    def seconds(self) -> dict[str, float]:
        self._switch(self._phase)
        return {phase: round(seconds, 3) for phase, seconds in self._seconds.items()}
