"""What a device must supply to run generated kernels. The CPU and the GPU each implement it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.runtime.kernel_cache import Binary

# A NumPy or a CuPy array.
Buffer = Any
# Takes the fields of the kernel's argument.
Launch = Callable[[dict[str, int]], None]


@dataclass(frozen=True)
class ThreadBlock:
    """What a kernel's teams would like of a device that has threads and fast memory to give them."""

    threads: int
    fast_bytes: int = 0


class Device(Protocol):
    # Whether its kernels can write to the host's memory.
    is_host: bool

    def load_cells(self, binary: Binary) -> Launch: ...

    def load_teams(self, binary: Binary, team: ThreadBlock) -> Launch: ...

    def most_teams(self, team: ThreadBlock) -> int:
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
