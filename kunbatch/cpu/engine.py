"""Runs kernels on the host's cores. ctypes releases the interpreter's lock for the length of a call."""

from __future__ import annotations

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.codegen import layout
from kunbatch.cpu.compiler import BuildError, CppCompiler
from kunbatch.errors import EngineUnavailableError, MachineError
from kunbatch.runtime.device import Buffer, Launch, ThreadBlock
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.kernel_cache import Binary, build
from kunbatch.util.units import show_count

# As in include/target.h.
_JOB_ROWS = 64
_JOB_TILES = 8
_CACHE_LINE = 64
_TRIAL = 'using scalar = float;\n#include "cell.h"\n'


class CpuEngine(CompiledEngine):
    name = "cpu"
    is_host = True

    def __init__(self, threads: int, compilers: int) -> None:
        self.compiler = compiler = CppCompiler()
        self.threads = threads
        self.compilers = compilers
        self.description = f"{compiler.program}, {show_count(threads, 'thread')}"
        self._pool = ThreadPoolExecutor(threads)

    def try_out(self, least_memory: int) -> None:
        """Build an empty kernel, as a compiler may start and yet lack an extension, its assembler or its linker."""
        try:
            build(self.compiler, [_TRIAL], 1)
        except BuildError as error:
            message = " ".join(error.message.split())[:300]
            raise EngineUnavailableError(message, hint="install g++ or clang++, or name one in CXX") from error

    def load_teams(self, binary: Binary, team: ThreadBlock) -> Launch:
        try:
            kernel = ctypes.CDLL(str(binary.path)).kernel
        except OSError as error:
            hint = "set KUNBATCH_CACHE to a folder from which programs may run"
            raise MachineError(f"cannot load a kernel: {error}", hint=hint) from error
        kernel.argtypes, kernel.restype = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p], None

        def launch(fields: dict[str, int]) -> None:
            argument, next_job = layout.argument(fields).tobytes(), ctypes.byref(ctypes.c_longlong())
            others = []
            try:
                for number in range(1, fields["teams"]):
                    others.append(self._pool.submit(kernel, argument, number, next_job))
            finally:
                # Even after Ctrl-C, which must not free a buffer that another thread is writing.
                try:
                    kernel(argument, 0, next_job)
                finally:
                    wait([each for each in others if not each.cancel()])

        return launch

    def load_cells(self, binary: Binary) -> Launch:
        launch = self.load_teams(binary, ThreadBlock(1))

        def in_jobs(fields: dict[str, int]) -> None:
            jobs = math.ceil(fields["steps"] / _JOB_ROWS) * math.ceil(fields["tiles"] / _JOB_TILES)
            launch(fields | {"items": jobs, "tasks": 1, "teams": min(jobs, self.threads)})

        return in_jobs

    def most_teams(self, team: ThreadBlock) -> int:
        return self.threads

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.zeros(size + _CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)

    def host_memory(self, size: int) -> memoryview:
        return memoryview(self.zeros((size,), np.uint8))

    def address(self, buffer: Buffer) -> int:
        return int(buffer.ctypes.data)

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        to[...] = values

    def fetch(self, buffer: Buffer) -> NDArray[Any]:
        return np.asarray(buffer)

    def download(self, buffer: Buffer, to: NDArray[np.uint8]) -> None:
        """The kernels have written there themselves."""
