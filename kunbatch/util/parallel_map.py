"""The parallel map: an interface for running bulk work on local threads or cluster workers, and its local version."""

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
    """A way to apply one function to many items in parallel."""

    @property
    def workers(self) -> int:
        """The number of processes. If the work starts its own threads, split it into this many parts."""

    @property
    def threads(self) -> int:
        """The number of threads in each process."""

    def map(self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        """Return `work(shared, item)` for each item, in order.

        All arguments and results must be picklable. `shared` may be large, so it is pickled only once.
        """


@dataclass(frozen=True)
class ThreadMap:
    """A parallel map that runs on threads of this process."""

    threads: int
    workers: int = 1

    def map(self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        if len(items) == 1:
            # A single item runs on the calling thread, so that Ctrl-C can interrupt it.
            return [work(shared, items[0])]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(partial(work, shared), items))


def split_evenly(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """Split the items into at most `count` consecutive, non-empty parts of nearly equal length."""
    ends = sorted({len(items) * number // count for number in range(count + 1)})
    return [items[start:stop] for start, stop in pairwise(ends)]
