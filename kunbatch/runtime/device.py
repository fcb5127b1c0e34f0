"""The Device protocol: what the CPU and the GPU each implement in order to run generated kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import DTypeLike, NDArray

from kunbatch.codegen.interface import Argument
from kunbatch.runtime.kernel_cache import Binary

# An array in the device's memory, from NumPy or CuPy.
Buffer = Any
# Launches a loaded kernel with an argument (see codegen/interface.py). The argument may be reused once this returns.
Launch = Callable[[Argument], None]


@dataclass(frozen=True)
class ThreadBlock:
    """The threads and fast memory that a kernel requests for each thread block. The CPU ignores the request."""

    threads: int
    fast_bytes: int = 0


class Device(Protocol):
    """A processor that loads kernels, and owns the memory that they work on."""

    # Whether the device's kernels can write to the host's memory.
    is_host: bool

    def load_cell_kernel(self, binary: Binary) -> Launch:
        """Load a kernel that has one thread or SIMD lane per cell."""

    def load_block_kernel(self, binary: Binary, block: ThreadBlock) -> Launch:
        """Load a kernel whose jobs are shared among thread blocks."""

    def record(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        """Return a function that makes the same launches as `launch_all`, with less overhead.

        None of them runs now. The caller must keep the loaded kernels and their buffers.
        """

    def max_thread_blocks(self, block: ThreadBlock) -> int:
        """Return how many such thread blocks can run at once."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Allocate a buffer that is filled with zeros."""

    def release_memory(self) -> None:
        """Give the memory of the buffers that are no longer in use back to the system."""

    def host_memory(self, size: int) -> memoryview:
        """Allocate host memory that the device can copy results to at full speed."""

    def address(self, buffer: Buffer) -> int:
        """Return the address at which a kernel finds the buffer."""

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        """Copy values from the host to a buffer."""

    def fetch(self, buffer: Buffer) -> NDArray[Any]:
        """Return a buffer's values on the host. The array is valid only until the next kernel runs."""

    def download(self, buffer: Buffer, to: NDArray[Any]) -> None:
        """Wait for the kernels that have been launched, and copy their results to the host."""


def to_device(device: Device, values: NDArray[Any]) -> Buffer:
    """Return a new buffer that holds a copy of the values."""
    buffer = device.zeros(values.shape, values.dtype)
    device.upload(buffer, values)
    return buffer
