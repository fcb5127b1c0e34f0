"""Runs kernels on the host's cores. ctypes releases the GIL during each call, so the threads run in parallel."""

from __future__ import annotations

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.codegen.interface import CPU_JOB_ROWS, CPU_JOB_TILES, Argument
from kunbatch.cpu.compiler import INSTALL_HINT, BuildError, CppCompiler
from kunbatch.errors import EngineUnavailableError, MachineError
from kunbatch.runtime.device import Buffer, Launch, ThreadBlock
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.kernel_cache import Binary, build
from kunbatch.util.units import show_count

_CACHE_LINE = 64
_EMPTY_KERNEL = 'using scalar = float;\n#include "cell.h"\n'


class CpuEngine(CompiledEngine):
    """The CPU as a device. A thread block is a single thread, and buffers are NumPy arrays."""

    name = "cpu"
    is_host = True

    def __init__(self, threads: int, compilers: int) -> None:
        self.compiler = compiler = CppCompiler()
        self.threads = threads
        self.compilers = compilers
        self.description = f"{compiler.program}, {show_count(threads, 'thread')}"
        self._pool = ThreadPoolExecutor(threads)

    def try_out(self, least_memory: int) -> None:
        """Check the compiler by building an empty kernel.

        A compiler that starts may still lack a language extension, an assembler or a linker.
        """
        try:
            build(self.compiler, [_EMPTY_KERNEL], 1)
        except BuildError as error:
            message = " ".join(error.message.split())[:300]
            raise EngineUnavailableError(message, hint=INSTALL_HINT) from error

    def load_block_kernel(self, binary: Binary, block: ThreadBlock) -> Launch:
        try:
            kernel = ctypes.CDLL(str(binary.path)).kernel
        except OSError as error:
            hint = "set KUNBATCH_CACHE to a folder from which programs may run"
            raise MachineError(f"cannot load a kernel: {error}", hint=hint) from error
        # The signature is that of JOBS_KERNEL in include/base.h.
        kernel.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
        kernel.restype = None

        def launch(argument: Argument) -> None:
            packed = argument.tobytes()
            next_job = ctypes.byref(ctypes.c_longlong())
            others = []
            try:
                for number in range(1, argument["thread_blocks"]):
                    others.append(self._pool.submit(kernel, packed, number, next_job))
            finally:
                # Wait for all the threads to finish even after Ctrl-C, so that no buffer is freed while another thread
                # is writing to it.
                try:
                    kernel(packed, 0, next_job)
                finally:
                    wait([future for future in others if not future.cancel()])

        return launch

    def load_cell_kernel(self, binary: Binary) -> Launch:
        launch = self.load_block_kernel(binary, ThreadBlock(1))

        def launch_jobs(argument: Argument) -> None:
            jobs = math.ceil(int(argument["steps"]) / CPU_JOB_ROWS) * math.ceil(int(argument["tiles"]) / CPU_JOB_TILES)
            argument["items"] = jobs
            argument["tasks"] = 1
            argument["thread_blocks"] = min(jobs, self.threads)
            launch(argument)

        return launch_jobs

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
