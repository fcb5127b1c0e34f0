"""Runs kernels on the host's cores. ctypes releases the GIL during each call, so other threads go on meanwhile."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.codegen.interface import CPU_JOB_ROWS, Argument
from kunbatch.cpu import thread_pool
from kunbatch.cpu.compiler import INSTALL_HINT, BuildError, CppCompiler
from kunbatch.errors import EngineUnavailableError, MachineError
from kunbatch.runtime.device import Buffer, Launch, ThreadBlock
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.kernel_cache import Binary, build
from kunbatch.util.units import show_count

_CACHE_LINE = 64
# A wide job of a cell kernel shares few of its outputs' cache lines with other jobs. Jobs are narrower only if there
# would otherwise be too few of them to keep all the threads busy.
_MOST_JOB_TILES = 16
_FEWEST_JOB_TILES = 4
_JOBS_PER_THREAD = 4
_EMPTY_KERNEL = 'using scalar = float;\n#include "cell.h"\n'


def _load(binary: Binary) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(binary.path))
    except OSError as error:
        hint = "set KUNBATCH_CACHE to a folder from which programs may run"
        raise MachineError(f"cannot load a kernel: {error}", hint=hint) from error


class CpuEngine(CompiledEngine):
    """The CPU as a device. A thread block is a single thread, and buffers are NumPy arrays."""

    name = "cpu"
    is_host = True

    def __init__(self, threads: int, compilers: int) -> None:
        self.compiler = compiler = CppCompiler()
        self.threads = threads
        self.compilers = compilers
        self.description = f"{compiler.program}, {show_count(threads, 'thread')}"
        self._pool: thread_pool.ThreadPool | None = None
        # While launches are being recorded, they are collected here instead of running.
        self._recorded: list[Callable[[], None]] | None = None

    def try_out(self, least_memory: int) -> None:
        """Check the compiler by building an empty kernel and the thread pool.

        A compiler that starts may still lack a language extension, an assembler or a linker.
        """
        try:
            build(self.compiler, [_EMPTY_KERNEL, thread_pool.SOURCE], self.compilers)
        except BuildError as error:
            message = " ".join(error.message.split())[:300]
            raise EngineUnavailableError(message, hint=INSTALL_HINT) from error

    def _thread_pool(self) -> thread_pool.ThreadPool:
        if self._pool is None or self._pool.process != os.getpid():
            (binary,) = build(self.compiler, [thread_pool.SOURCE], 1)
            self._pool = thread_pool.ThreadPool(_load(binary))
        return self._pool

    def load_block_kernel(self, binary: Binary, block: ThreadBlock) -> Launch:
        kernel = _load(binary).kernel
        # The signature is that of JOBS_KERNEL in include/base.h.
        kernel.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
        kernel.restype = None

        def run(argument: bytes, thread_blocks: int) -> None:
            if thread_blocks > 1:
                self._thread_pool().launch(kernel, argument, thread_blocks)
            else:
                kernel(argument, 0, ctypes.byref(ctypes.c_longlong()))

        def launch(argument: Argument) -> None:
            call = partial(run, argument.tobytes(), int(argument["thread_blocks"]))
            if self._recorded is None:
                call()
            else:
                self._recorded.append(call)

        return launch

    def load_cell_kernel(self, binary: Binary) -> Launch:
        launch = self.load_block_kernel(binary, ThreadBlock(1))

        def launch_jobs(argument: Argument) -> None:
            jobs = self._cell_jobs(int(argument["steps"]), int(argument["tiles"]))
            argument["items"] = jobs
            argument["tasks"] = 1
            argument["thread_blocks"] = min(jobs, self.threads)
            launch(argument)

        return launch_jobs

    def _cell_jobs(self, rows: int, tiles: int) -> int:
        """Return the number of jobs for a cell kernel. Each run of CPU_JOB_ROWS rows has the same number of them."""
        down = math.ceil(rows / CPU_JOB_ROWS)
        job_tiles = down * tiles // (_JOBS_PER_THREAD * self.threads)
        return down * math.ceil(tiles / min(max(job_tiles, _FEWEST_JOB_TILES), _MOST_JOB_TILES))

    def record(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        calls: list[Callable[[], None]] = []
        self._recorded = calls
        try:
            launch_all()
        finally:
            self._recorded = None

        def repeat() -> None:
            for call in calls:
                call()

        return repeat

    def max_thread_blocks(self, block: ThreadBlock) -> int:
        return self.threads

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Allocate an array of zeros that starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.zeros(size + _CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)

    def release_memory(self) -> None:
        """Do nothing, because NumPy frees an array as soon as it is no longer in use."""

    def host_memory(self, size: int) -> memoryview:
        return memoryview(self.zeros((size,), np.uint8))

    def address(self, buffer: Buffer) -> int:
        return int(buffer.ctypes.data)

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        to[...] = values

    def fetch(self, buffer: Buffer) -> NDArray[Any]:
        return np.asarray(buffer)

    def download(self, buffer: Buffer, to: NDArray[Any]) -> None:
        """Do nothing, because the kernels have written their results straight to the host's buffer."""
