"""Where work on bulk data is done: in this process's threads, or by the workers of a cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeVar

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


class ParallelMap(Protocol):
    @property
    def workers(self) -> int:
        """Processes, and so the parts to cut work into that has threads of its own."""

    @property
    def threads(self) -> int:
        """Of each."""

    def map(self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        """All of it may be pickled; `shared`, which may be large, only once."""


@dataclass(frozen=True)
class ThreadMap:
    threads: int
    workers: int = 1

    def map(self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        if len(items) == 1:
            # On this thread, where Ctrl-C can stop it.
            return [work(shared, items[0])]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(partial(work, shared), items))


def shares(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """At most so many runs of them, as even as can be, and none empty."""
    ends = sorted({len(items) * number // count for number in range(count + 1)})
    return [items[start:stop] for start, stop in pairwise(ends)]
