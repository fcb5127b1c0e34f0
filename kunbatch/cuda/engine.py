"""Runs kernels on the first visible GPU. CuPy only allocates, copies and launches; it compiles nothing."""

from __future__ import annotations

import math
import mmap
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.codegen.layout import TILE, argument
from kunbatch.cuda import INSTALL_HINT
from kunbatch.cuda.compiler import NvrtcCompiler
from kunbatch.errors import EngineBusyError, EngineUnavailableError, MachineError
from kunbatch.runtime.device import Buffer, Launch, ThreadBlock
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.kernel_cache import Binary
from kunbatch.util.units import show_size

# As in include/target.h.
_BLOCK_ROWS = 16
# On each multiprocessor, at the 64 registers that include/team.h allows a thread.
_RESIDENT_THREADS = 1024
_TOUCHED_BY_ONE = 32 << 20
# Volta. Older cards cannot opt in to more shared memory, which cross-sections do.
_OLDEST_MAJOR = 7
# Beside a job's smallest chunks: for the kernels' code and stacks, and for chunks of a useful size.
_SPARE_BYTES = 256 << 20


class CudaEngine(CompiledEngine):
    name = "cuda"
    is_host = False

    def __init__(self, threads: int, compilers: int) -> None:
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
        if card["major"] < _OLDEST_MAJOR:
            message = f"the GPU ({self.description}) is older than sm_{_OLDEST_MAJOR}0"
            raise EngineUnavailableError(message, hint="use --engine cpu")
        self.compiler = NvrtcCompiler(self.arch)
        self.threads = threads
        self.compilers = compilers

    def try_out(self, least_memory: int) -> None:
        """Ask for the free memory, which takes a context, and so fails on a GPU that another process holds."""
        try:
            free = self.free_memory()
        except MachineError as error:
            raise EngineBusyError(f"the GPU is busy or full: {error.__cause__}") from error
        if free < (needed := least_memory + _SPARE_BYTES):
            raise EngineBusyError(f"the GPU is full: {show_size(free)} is free, and the job needs {show_size(needed)}")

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

        def launch(fields: dict[str, int]) -> None:
            blocks = math.ceil(fields["steps"] / _BLOCK_ROWS) * fields["tiles"]
            with self._guarded():
                kernel((blocks,), (TILE, _BLOCK_ROWS), (argument(fields),))

        return launch

    def load_teams(self, binary: Binary, team: ThreadBlock) -> Launch:
        kernel = self._load(binary)
        with self._guarded():
            room = self._card["sharedMemPerBlockOptin"] - kernel.shared_size_bytes
            shared = min(team.fast_bytes, room)
            kernel.max_dynamic_shared_size_bytes = room

        def launch(fields: dict[str, int]) -> None:
            with self._guarded():
                kernel((fields["teams"],), (team.threads,), (argument(fields),), shared_mem=shared)

        return launch

    def most_teams(self, team: ThreadBlock) -> int:
        return int(self._card["multiProcessorCount"]) * _RESIDENT_THREADS // team.threads

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        with self._guarded():
            return self._cupy.zeros(shape, dtype)

    def host_memory(self, size: int) -> memoryview:
        """Pinned. Huge pages that several threads have touched are pinned five times as fast as the driver's own."""
        whole = np.empty(size + 2 * mmap.PAGESIZE, np.uint8)
        pages = whole[-whole.ctypes.data % mmap.PAGESIZE :][: math.ceil(size / mmap.PAGESIZE) * mmap.PAGESIZE]
        parts = np.array_split(pages[:: mmap.PAGESIZE], min(self.threads, math.ceil(size / _TOUCHED_BY_ONE)))
        with ThreadPoolExecutor(len(parts)) as pool:
            list(pool.map(lambda part: np.copyto(part, 0), parts))
        with self._guarded():
            self._runtime.hostRegister(pages.ctypes.data, len(pages), 0)
        weakref.finalize(whole, self._unpin, self._runtime, pages.ctypes.data).atexit = False
        return pages[:size].data

    @staticmethod
    def _unpin(runtime: Any, address: int) -> None:
        # After the GPU has failed, every call does, and the first has been reported.
        with suppress(runtime.CUDARuntimeError):
            runtime.hostUnregister(address)

    def address(self, buffer: Buffer) -> int:
        return int(buffer.data.ptr)

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        with self._guarded():
            to.set(values)

    def fetch(self, buffer: Buffer) -> NDArray[Any]:
        with self._guarded():
            return np.asarray(buffer.get())

    def download(self, buffer: Buffer, to: NDArray[np.uint8]) -> None:
        with self._guarded():
            buffer.get(out=to)
