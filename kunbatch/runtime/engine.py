"""What an engine is, and what a device must supply to run generated kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan
from kunbatch.runtime.kernel_cache import Binary

# A NumPy or a CuPy array.
Buffer = Any
# Takes the fields of the kernel's argument.
Launch = Callable[[dict[str, int]], None]
# Takes a stream's chunks in order.
Compute = Callable[[Chunk], Results]


@dataclass(frozen=True)
class Shape:
    """The size of a stream."""

    symbols: int
    rows: int
    chunk_rows: int
    # The most rows that a chunk reads ahead.
    ahead: int = 0


@dataclass(frozen=True)
class Team:
    """What a kernel's teams would like of a device that has threads and fast memory to give them."""

    threads: int
    fast_bytes: int = 0


class Engine(Protocol):
    name: str
    # What it runs on, for people.
    description: str

    def free_memory(self) -> int | None:
        """Of its own, if it has any apart from the host's."""

    def try_out(self, least_memory: int) -> None:
        """Raise EngineUnavailableError or EngineBusyError if a job that needs this much memory would fail on it."""

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: Shape) -> tuple[Compute, int]:
        """Get ready for one stream. Also says how many kernels had to be compiled."""


class Device(Protocol):
    # Whether its kernels can write to the host's memory.
    is_host: bool

    def load_cells(self, binary: Binary) -> Launch: ...

    def load_teams(self, binary: Binary, team: Team) -> Launch: ...

    def most_teams(self, team: Team) -> int:
        """How many can work at once."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer: ...

    def host_memory(self, size: int) -> memoryview:
        """Bytes that results reach at full speed."""

    def address(self, buffer: Buffer) -> int: ...

    def upload(self, to: Buffer, values: NDArray[Any]) -> None: ...

    def fetch(self, buffer: Buffer) -> NDArray[Any]:
        """Its values, until the next kernel runs."""

    def download(self, buffer: Buffer, to: NDArray[np.uint8]) -> None:
        """Waits for the kernels before it."""
