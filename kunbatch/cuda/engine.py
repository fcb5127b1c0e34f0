"""Runs kernels on the first visible GPU. CuPy only allocates, copies and launches; it compiles nothing."""

from __future__ import annotations

import math
import mmap
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.codegen.dense_path import has_dense_path
from kunbatch.codegen.interface import GPU_DENSE_BLOCK_ROWS, GPU_MAX_THREADS, TILE, Argument
from kunbatch.cuda import INSTALL_HINT
from kunbatch.cuda.compiler import NvrtcCompiler
from kunbatch.errors import EngineBusyError, EngineUnavailableError, MachineError
from kunbatch.runtime.device import Buffer, Launch, ThreadBlock
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.kernel_cache import Binary
from kunbatch.util.units import show_size

# Before host memory is pinned, several threads touch its pages. Each thread handles about this many bytes.
_BYTES_PER_THREAD = 32 << 20
# This is the compute capability of Volta. Older cards cannot opt in to the larger shared memory that cross-sections
# use.
_MIN_MAJOR_VERSION = 7
# The GPU memory that must be free in addition to the memory for a job's smallest chunks. It holds the kernels' code and
# stacks, and allows chunks of a useful size.
_SPARE_BYTES = 256 << 20


class CudaEngine(CompiledEngine):
    """An NVIDIA GPU as a device. Buffers are CuPy arrays."""

    name = "cuda"
    is_host = False

    def __init__(self, threads: int, compilers: int) -> None:
        try:
            import cupy
        except ImportError as error:
            reason = "is not installed" if error.name == "cupy" else f"cannot be loaded: {' '.join(str(error).split())}"
            raise EngineUnavailableError(f"CuPy {reason}", hint=INSTALL_HINT) from None
        self._cupy = cupy
        self._runtime = cupy.cuda.runtime
        try:
            self._card = card = self._runtime.getDeviceProperties(self._runtime.getDevice())
        except RuntimeError as error:
            hint = "check the driver with nvidia-smi, or use --engine cpu"
            raise EngineUnavailableError(f"no usable GPU: {error}", hint=hint) from None
        self.arch = f"sm_{card['major']}{card['minor']}"
        self.description = f"{card['name'].decode()}, {self.arch}"
        if card["major"] < _MIN_MAJOR_VERSION:
            message = f"the GPU ({self.description}) is older than sm_{_MIN_MAJOR_VERSION}0"
            raise EngineUnavailableError(message, hint="use --engine cpu")
        self.compiler = NvrtcCompiler(self.arch)
        self.threads = threads
        self.compilers = compilers

    def try_out(self, least_memory: int) -> None:
        """Check the GPU's free memory.

        The check creates a CUDA context, so it also fails if another process has locked the GPU.
        """
        try:
            free = self.free_memory()
        except MachineError as error:
            raise EngineBusyError(f"the GPU is busy or full: {error.__cause__}") from error
        required = least_memory + _SPARE_BYTES
        if free < required:
            message = f"the GPU is full: {show_size(free)} is free, and the job needs {show_size(required)}"
            raise EngineBusyError(message)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn CuPy's errors into MachineError."""
        try:
            yield
        except self._cupy.cuda.memory.OutOfMemoryError as error:
            raise MachineError(f"the GPU is out of memory: {error}", hint="lower --memory") from error
        except (self._runtime.CUDARuntimeError, self._cupy.cuda.driver.CUDADriverError) as error:
            raise MachineError(f"the GPU failed: {error}") from error

    def free_memory(self) -> int:
        with self._translate_errors():
            return int(self._runtime.memGetInfo()[0])

    def _load(self, binary: Binary) -> Any:
        with self._translate_errors():
            return self._cupy.RawModule(path=str(binary.path)).get_function("kernel")

    def load_cell_kernel(self, binary: Binary) -> Launch:
        kernel = self._load(binary)
        with self._translate_errors():
            warps = kernel.max_threads_per_block // TILE
        rows = GPU_DENSE_BLOCK_ROWS if has_dense_path(binary.source) else warps

        def launch(argument: Argument) -> None:
            blocks = math.ceil(int(argument["steps"]) / rows) * int(argument["tiles"])
            self._launch(kernel, blocks, (TILE, warps), argument)

        return launch

    def load_block_kernel(self, binary: Binary, block: ThreadBlock) -> Launch:
        kernel = self._load(binary)
        with self._translate_errors():
            available = self._card["sharedMemPerBlockOptin"] - kernel.shared_size_bytes
            shared = min(block.fast_bytes, available)
            kernel.max_dynamic_shared_size_bytes = available

        def launch(argument: Argument) -> None:
            self._launch(kernel, int(argument["thread_blocks"]), (block.threads,), argument, shared)

        return launch

    def _launch(self, kernel: Any, blocks: int, threads: tuple[int, ...], argument: Argument, shared: int = 0) -> None:
        # CuPy would have NumPy describe each of the struct's fields, which takes five times as long as the launch.
        opaque = argument.view(f"V{argument.itemsize}")
        with self._translate_errors():
            kernel((blocks,), threads, (opaque,), shared_mem=shared)

    def record(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        """Capture the launches as a CUDA graph."""
        with self._translate_errors(), self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                launch_all()
            finally:
                graph = stream.end_capture()

        def repeat() -> None:
            with self._translate_errors():
                graph.launch()

        return repeat

    def max_thread_blocks(self, block: ThreadBlock) -> int:
        # The kernels use so many registers that a multiprocessor runs only as many threads as the largest block has.
        return int(self._card["multiProcessorCount"]) * GPU_MAX_THREADS // block.threads

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        with self._translate_errors():
            return self._cupy.zeros(shape, dtype)

    def release_memory(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()

    def host_memory(self, size: int) -> memoryview:
        """Allocate pinned host memory.

        Several threads first touch the memory, so that the system allocates its huge pages. Pinning those pages is five
        times as fast as having the driver allocate pinned memory.
        """
        whole = np.empty(size + 2 * mmap.PAGESIZE, np.uint8)
        pages = whole[-whole.ctypes.data % mmap.PAGESIZE :][: math.ceil(size / mmap.PAGESIZE) * mmap.PAGESIZE]
        parts = np.array_split(pages[:: mmap.PAGESIZE], min(self.threads, math.ceil(size / _BYTES_PER_THREAD)))
        with ThreadPoolExecutor(len(parts)) as pool:
            list(pool.map(lambda part: np.copyto(part, 0), parts))
        with self._translate_errors():
            self._runtime.hostRegister(pages.ctypes.data, len(pages), 0)
        weakref.finalize(whole, self._unpin, self._runtime, pages.ctypes.data).atexit = False
        return pages[:size].data

    @staticmethod
    def _unpin(runtime: Any, address: int) -> None:
        # Once the GPU has failed, every call fails. The first failure has already been reported.
        with suppress(runtime.CUDARuntimeError):
            runtime.hostUnregister(address)

    def address(self, buffer: Buffer) -> int:
        return int(buffer.data.ptr)

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        with self._translate_errors():
            to.set(values)

    def fetch(self, buffer: Buffer) -> NDArray[Any]:
        with self._translate_errors():
            return np.asarray(buffer.get())

    def download(self, buffer: Buffer, to: NDArray[Any]) -> None:
        with self._translate_errors():
            buffer.get(out=to)
