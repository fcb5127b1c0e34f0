"""Runs kernels on the host's cores. ctypes releases the interpreter's lock for the length of a call."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.cpu.compiler import CppCompiler
from kunbatch.engine import Buffer, CompiledEngine, Launch, Team
from kunbatch.errors import MachineError
from kunbatch.kernels.cache import Binary

# A task's windows stay in the L2 cache, and it is still long enough to hide the cost of calling it.
_TASK_TILES = 8
_TASK_ROWS = 128
_CACHE_LINE = 64


class CpuEngine(CompiledEngine):
    name = "cpu"

    def __init__(self, threads: int) -> None:
        self.compiler = compiler = CppCompiler()
        self.threads = threads
        self.description = f"{compiler.program}, {threads} thread{'s' * (threads > 1)}"

    def _load(self, binary: Binary, numbers: int) -> Callable[[NDArray[np.void], Sequence[tuple[int, ...]]], None]:
        """A function that calls the kernel once for each tuple of so many numbers."""
        try:
            kernel = ctypes.CDLL(str(binary.path)).kernel
        except OSError as error:
            hint = "set KUNBATCH_CACHE to a folder from which programs may run"
            raise MachineError(f"cannot load a kernel: {error}", hint=hint) from error
        kernel.argtypes, kernel.restype = [ctypes.c_void_p, *[ctypes.c_int] * numbers], None

        def call(argument: NDArray[np.void], tasks: Sequence[tuple[int, ...]]) -> None:
            if len(tasks) == 1:
                kernel(argument.ctypes.data, *tasks[0])
                return
            # Leaving the pool waits for running tasks, so not even Ctrl-C frees a buffer that one is writing.
            with ThreadPoolExecutor(self.threads) as pool:
                list(pool.map(lambda task: kernel(argument.ctypes.data, *task), tasks))

        return call

    def load_cells(self, binary: Binary) -> Launch:
        call = self._load(binary, 4)

        def launch(argument: NDArray[np.void]) -> None:
            rows, tiles = int(argument["rows_to_do"]), int(argument["tiles"])
            tasks = [
                (row, min(row + _TASK_ROWS, rows), tile, min(tile + _TASK_TILES, tiles))
                for tile in range(0, tiles, _TASK_TILES)
                for row in range(0, rows, _TASK_ROWS)
            ]
            call(argument, tasks)

        return launch

    def load_teams(self, binary: Binary, team: Team) -> Launch:
        call = self._load(binary, 1)
        return lambda argument: call(argument, [(number,) for number in range(argument["teams"])])

    def most_teams(self, team: Team) -> int:
        return self.threads

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)

    def address(self, buffer: Buffer) -> int:
        return int(buffer.ctypes.data)

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        to[...] = values

    def download(self, buffer: Buffer) -> NDArray[Any]:
        return np.asarray(buffer)
