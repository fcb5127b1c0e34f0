"""What an engine is, and the one loop that runs a plan's kernels over a chunk on either device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.data.panel import Chunk
from kunbatch.ir import Node
from kunbatch.kernels import cache
from kunbatch.kernels.layout import CHUNK, SHORT_WINDOW, TILE
from kunbatch.kernels.render import render
from kunbatch.plan import Plan

# A NumPy or a CuPy array.
Buffer = Any
Launch = Callable[[NDArray[np.void]], None]
# Takes a stream's chunks in order, and gives for each root one value per bar, NaN where it is missing.
Compute = Callable[[Chunk], Sequence[NDArray[np.floating]]]

# Far beyond any window, and still counted exactly in float32 with a chunk's rows added.
_LONGEST_HISTORY = 1 << 23


@dataclass(frozen=True)
class Shape:
    """The size of a stream."""

    symbols: int
    rows: int
    chunk_rows: int


class Engine(Protocol):
    name: str
    # What it runs on, for people.
    description: str

    def free_memory(self) -> int | None:
        """Of its own, if it has any apart from the host's."""

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: Shape) -> tuple[Compute, int]:
        """Get ready for one stream. Also says how many kernels had to be compiled."""


class CompiledEngine:
    """An engine that runs generated kernels. A subclass supplies the device."""

    name: str
    description: str
    compiler: cache.Compiler
    threads: int

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: Shape) -> tuple[Runner, int]:
        binaries = build_plan(plan, self.compiler, self.threads)
        runner = Runner(self, plan, [self.load(binary) for binary in binaries], shape)
        return runner, sum(not binary.cached for binary in binaries)

    def free_memory(self) -> int | None:
        return None

    def load(self, binary: cache.Binary) -> Launch:
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        raise NotImplementedError

    def address(self, buffer: Buffer) -> int:
        raise NotImplementedError

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        raise NotImplementedError

    def download(self, buffer: Buffer) -> NDArray[Any]:
        raise NotImplementedError

    def copy(self, to: Buffer, source: Buffer) -> None:
        """Between slices of rows of [tile, row, TILE] buffers."""
        raise NotImplementedError


def build_plan(plan: Plan, compiler: cache.Compiler, threads: int) -> list[cache.Binary]:
    return cache.build(compiler, [render(plan, kernel) for kernel in plan.kernels], threads)


def padded(symbols: int) -> int:
    return math.ceil(symbols / TILE) * TILE


def tail_rows(plan: Plan, stream_rows: int) -> dict[Node, int]:
    """No long window walks past the stream's first row, so no tail need be longer than the stream."""
    return {series: min(rows, max(SHORT_WINDOW, stream_rows)) for series, rows in plan.tails.items()}


def _column_stride(bars: int) -> int:
    # An odd number of tiles, so that a cell's outputs do not all fall in one set of the CPU's cache.
    return (math.ceil(bars / TILE) | 1) * TILE


class Runner:
    """A plan's memory on a device, and the state that it carries from chunk to chunk."""

    def __init__(self, device: CompiledEngine, plan: Plan, launches: Sequence[Launch], shape: Shape) -> None:
        self._device, self._plan, self._launches = device, plan, launches
        self._width = padded(shape.symbols)
        self._tiles = self._width // TILE
        self._capacity = _column_stride(shape.chunk_rows * shape.symbols)
        self._rows_before = 0

        self._tails = {}
        for series, rows in tail_rows(plan, shape.rows).items():
            self._tails[series] = device.empty((self._tiles, rows, TILE), plan.precision)
            device.upload(self._tails[series], np.full((self._tiles, rows, TILE), np.nan, plan.precision))
        self._tail = max((tail.shape[1] for tail in self._tails.values()), default=0)
        self._panels = device.empty((plan.panels, self._tiles, self._tail + shape.chunk_rows, TILE), plan.precision)
        self._inputs = device.empty((len(plan.inputs) * self._capacity,), plan.precision)
        self._bars = device.empty((shape.chunk_rows, self._width), np.int32)
        self._history = device.empty((self._width,), plan.precision)

    def __call__(self, chunk: Chunk) -> list[NDArray[np.floating]]:
        self.upload(chunk)
        outputs = self.launch(chunk, self.new_outputs())
        results = [self._device.download(outputs[index, : chunk.bars]) for index in range(len(outputs))]
        return [results[column] for column in self._plan.columns]

    def upload(self, chunk: Chunk) -> None:
        stride = _column_stride(chunk.bars)
        for index, values in enumerate(chunk.values):
            self._device.upload(self._inputs[index * stride :][: chunk.bars], values)
        self._device.upload(self._bars[: chunk.rows], chunk.places(self._width))
        history = np.full(self._width, -_LONGEST_HISTORY, self._plan.precision)
        history[: chunk.symbols] = np.clip(chunk.start - chunk.first_rows, -_LONGEST_HISTORY, _LONGEST_HISTORY)
        self._device.upload(self._history, history)

    def new_outputs(self) -> Buffer:
        """New for each chunk, as the writer may still hold the last; of one size, so that the allocator reuses it."""
        return self._device.empty((len(self._plan.outputs) * self._capacity,), self._plan.precision)

    def launch(self, chunk: Chunk, outputs: Buffer) -> Buffer:
        """Run the kernels on the uploaded chunk. The result is [output, bar], padded, and still on the device."""
        device, count, stride = self._device, len(self._plan.outputs), _column_stride(chunk.bars)
        addresses = map(device.address, (self._inputs, outputs, self._panels, self._bars, self._history))
        tile_stride = self._panels.shape[2] * TILE
        sizes = (stride, tile_stride * self._tiles, tile_stride, self._tail, chunk.rows, self._tiles, self._rows_before)
        argument = np.array((*addresses, *sizes), CHUNK)

        for kernel, launch in zip(self._plan.kernels, self._launches, strict=True):
            launch(argument)
            for series, number in kernel.stores.items():
                if series in self._tails:
                    self._exchange_tail(self._panels[number], self._tails[series], chunk.rows)
        self._rows_before += chunk.rows
        return outputs[: count * stride].reshape(count, stride)

    def _exchange_tail(self, panel: Buffer, tail: Buffer, rows: int) -> None:
        """Put the last chunk's tail before the new rows, then save the next: a short chunk's overlaps the last."""
        start = self._tail - tail.shape[1]
        self._device.copy(panel[:, start : self._tail], tail)
        self._device.copy(tail, panel[:, start + rows : self._tail + rows])
