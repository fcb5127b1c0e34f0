"""Runs kernels on the first visible GPU. CuPy only allocates, copies and launches; it compiles nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.cuda import INSTALL_HINT
from kunbatch.cuda.compiler import NvrtcCompiler
from kunbatch.engine import Buffer, CompiledEngine, Launch, Team
from kunbatch.errors import EngineUnavailableError, MachineError
from kunbatch.kernels.cache import Binary
from kunbatch.kernels.layout import TILE

# As in include/target.h.
_BLOCK_ROWS = 16
# On each multiprocessor, at the 64 registers that include/team.h allows a thread.
_RESIDENT_THREADS = 1024


class CudaEngine(CompiledEngine):
    name = "cuda"

    def __init__(self, threads: int) -> None:
        try:
            import cupy
        except ImportError as error:
            reason = "is not installed" if error.name == "cupy" else f"cannot be loaded: {' '.join(str(error).split())}"
            raise EngineUnavailableError(f"CuPy {reason}", hint=INSTALL_HINT) from None
        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        try:
            self._card = card = self._runtime.getDeviceProperties(self._runtime.getDevice())
        except RuntimeError as error:
            hint = "check the driver with nvidia-smi, or use --engine cpu"
            raise EngineUnavailableError(f"no usable GPU: {error}", hint=hint) from None
        self.arch = f"sm_{card['major']}{card['minor']}"
        self.description = f"{card['name'].decode()}, {self.arch}"
        self.compiler = NvrtcCompiler(self.arch)
        self.threads = threads

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except self._cupy.cuda.memory.OutOfMemoryError as error:
            raise MachineError(f"the GPU is out of memory: {error}", hint="lower --memory") from error
        except (self._runtime.CUDARuntimeError, self._cupy.cuda.driver.CUDADriverError) as error:
            raise MachineError(f"the GPU failed: {error}") from error

    def free_memory(self) -> int:
        with self._guarded():
            return int(self._runtime.memGetInfo()[0])

    def _load(self, binary: Binary) -> Any:
        with self._guarded():
            return self._cupy.RawModule(path=str(binary.path)).get_function("kernel")

    def load_cells(self, binary: Binary) -> Launch:
        kernel = self._load(binary)

        def launch(argument: NDArray[np.void]) -> None:
            blocks = math.ceil(int(argument["rows_to_do"]) / _BLOCK_ROWS) * int(argument["tiles"])
            with self._guarded():
                kernel((blocks,), (TILE, _BLOCK_ROWS), (argument,))

        return launch

    def load_teams(self, binary: Binary, team: Team) -> Launch:
        kernel = self._load(binary)
        with self._guarded():
            room = self._card["sharedMemPerBlockOptin"] - kernel.shared_size_bytes
            # Where all symbols do not fit, a time's members still may. Half leaves room for a second block.
            shared = team.sort_bytes if team.sort_bytes <= room else room // 2 - 1024
            kernel.max_dynamic_shared_size_bytes = room

        def launch(argument: NDArray[np.void]) -> None:
            with self._guarded():
                kernel((int(argument["teams"]),), (team.threads,), (argument,), shared_mem=shared)

        return launch

    def most_teams(self, team: Team) -> int:
        return int(self._card["multiProcessorCount"]) * _RESIDENT_THREADS // team.threads

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        with self._guarded():
            return self._cupy.empty(shape, dtype)

    def address(self, buffer: Buffer) -> int:
        return int(buffer.data.ptr)

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        with self._guarded():
            to.set(values)

    def download(self, buffer: Buffer) -> NDArray[Any]:
        with self._guarded():
            return np.asarray(buffer.get())
