"""Lends out the host buffers that a device copies its results to."""

from __future__ import annotations

import weakref

import numpy as np
from numpy.typing import NDArray

from kunbatch.runtime.device import Device


class PinnedBufferPool:
    """A pool of host buffers for results. Allocating a buffer costs more than filling it, so buffers are reused."""

    def __init__(self, device: Device, size: int) -> None:
        self._device = device
        self.size = size
        self._free: list[memoryview] = []

    @property
    def has_free(self) -> bool:
        """Whether `take` can return a buffer without allocating one."""
        return bool(self._free)

    def take(self) -> NDArray[np.uint8]:
        """Return a buffer, which goes back to the pool once nothing refers to it."""
        memory = self._free.pop() if self._free else self._device.host_memory(self.size)
        # Every view of this array, and every Arrow array on such a view, keeps it alive.
        buffer = np.frombuffer(memory, np.uint8)
        weakref.finalize(buffer, self._free.append, memory)
        return buffer
