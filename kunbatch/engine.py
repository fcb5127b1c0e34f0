"""What an engine is, and the one loop that runs a plan's kernels over a chunk on either device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.data.panel import Chunk
from kunbatch.fuse import Sweep
from kunbatch.ir import Node
from kunbatch.kernels import cache, layout
from kunbatch.kernels.layout import TILE
from kunbatch.kernels.render import sources
from kunbatch.plan import Plan

# A NumPy or a CuPy array.
Buffer = Any
Launch = Callable[[NDArray[np.void]], None]
# Takes a stream's chunks in order, and gives for each root one value per own bar, NaN where it is missing. For a plan
# that reports every cell, one per cell of the flattened [time, symbol] grid.
Compute = Callable[[Chunk], Sequence[NDArray[np.floating]]]

# Far beyond any window, and still counted exactly in float32 with a chunk's rows added.
_LONGEST_HISTORY = 1 << 23


@dataclass(frozen=True)
class Shape:
    """The size of a stream."""

    symbols: int
    rows: int
    chunk_rows: int
    # The most rows that a chunk reads ahead.
    ahead: int = 0


@dataclass(frozen=True)
class Team:
    """What a kernel's teams would like of a device that has threads and fast memory to give them."""

    threads: int
    sort_bytes: int = 0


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
        return Runner(self, plan, binaries, shape), sum(not binary.cached for binary in binaries)

    def free_memory(self) -> int | None:
        return None

    def load_cells(self, binary: cache.Binary) -> Launch:
        raise NotImplementedError

    def load_teams(self, binary: cache.Binary, team: Team) -> Launch:
        raise NotImplementedError

    def most_teams(self, team: Team) -> int:
        """How many can work at once."""
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        raise NotImplementedError

    def address(self, buffer: Buffer) -> int:
        raise NotImplementedError

    def upload(self, to: Buffer, values: NDArray[Any]) -> None:
        raise NotImplementedError

    def download(self, buffer: Buffer) -> NDArray[Any]:
        raise NotImplementedError


def build_plan(plan: Plan, compiler: cache.Compiler, threads: int) -> list[cache.Binary]:
    return cache.build(compiler, sources(plan), threads)


def _column_stride(cells: int) -> int:
    # An odd number of tiles, so that a cell's outputs do not all fall in one set of the CPU's cache.
    return (math.ceil(cells / TILE) | 1) * TILE


class Runner:
    """A plan's memory on a device, and the state that it carries from chunk to chunk."""

    def __init__(self, device: CompiledEngine, plan: Plan, binaries: Sequence[cache.Binary], shape: Shape) -> None:
        self._device, self._plan = device, plan
        self._width, rows = layout.padded(shape.symbols), shape.chunk_rows + shape.ahead
        self._tiles, self._stride = self._width // TILE, _column_stride(rows * self._width)
        self._rows_before = 0

        # An entry of a sort is a value and its bar, and a merge needs two of each.
        sorting = Team(128 if shape.symbols <= 1024 else 512, 4 * np.dtype(plan.precision).itemsize * shape.symbols)
        # None is the last binary, which carries the tails.
        teams = {Sweep.SYMBOLS: Team(TILE), Sweep.TIMES: sorting, None: Team(256)}
        sweeps = [*(kernel.sweep for kernel in plan.kernels), None]
        self._launches = [
            device.load_cells(binary) if sweep is Sweep.CELLS else device.load_teams(binary, teams[sweep])
            for sweep, binary in zip(sweeps, binaries, strict=False)
        ]
        self._most_teams = {sweep: device.most_teams(team) for sweep, team in teams.items()}
        self._most_teams[Sweep.TIMES] = min(self._most_teams[Sweep.TIMES], rows * layout.teams_per_row(plan))

        tails = layout.tail_rows(plan, shape.rows)
        moves, self._moves_after = layout.moves(plan, tails)
        tail, team_bytes = max(tails.values(), default=0), layout.team_bytes(plan, shape.symbols)
        self._buffers = {
            "columns": device.empty((plan.columns, self._stride), plan.precision),
            "panels": device.empty((plan.panels, self._tiles, tail + rows, TILE), plan.precision),
            "bars": device.empty((rows, self._width), np.int32),
            "history": device.empty((self._width,), plan.precision),
            "own_rows": device.empty((self._width,), np.float64),
            "row_starts": device.empty((rows + 1,), np.int32),
            "scratch": device.empty((self._most_teams[Sweep.TIMES], team_bytes), np.uint8),
            "states": self._uploaded(np.full((plan.carried, self._width), np.nan)),
            "tails": self._uploaded(np.full((sum(tails.values()), self._width), np.nan, plan.precision)),
            "moves": self._uploaded(moves),
        }
        self._fixed = {name: device.address(buffer) for name, buffer in self._buffers.items()} | {
            "column_stride": self._stride,
            "panel_stride": (tail + rows) * self._width,
            "tile_stride": (tail + rows) * TILE,
            "array_bytes": layout.array_bytes(shape.symbols),
            "team_bytes": team_bytes,
            "tail": tail,
            "tiles": self._tiles,
        }

    def _uploaded(self, values: NDArray[Any]) -> Buffer:
        buffer = self._device.empty(values.shape, values.dtype)
        self._device.upload(buffer, values)
        return buffer

    def __call__(self, chunk: Chunk) -> list[NDArray[np.floating]]:
        self.upload(chunk)
        outputs = self.launch(chunk, self.new_outputs())
        size = chunk.all_rows * self._width if self._plan.per_cell else chunk.bars
        results = [self._device.download(outputs[index, :size]) for index in range(len(outputs))]
        if self._plan.per_cell:
            results = [chunk.unpack(each.reshape(-1, self._width)[:, : chunk.symbols].ravel()) for each in results]
        return [results[output] for output in self._plan.roots]

    def upload(self, chunk: Chunk) -> None:
        def widened(values: NDArray[Any], dtype: DTypeLike, padding: int = 0) -> NDArray[Any]:
            grid = values.reshape(-1, chunk.symbols).astype(dtype)
            return np.pad(grid, [(0, 0), (0, self._width - chunk.symbols)], constant_values=padding).ravel()

        upload, buffers, precision = self._device.upload, self._buffers, self._plan.precision
        clocks = [widened(chunk.pack(chunk.clock(each.op.reference)), precision) for each in self._plan.clocks]
        for index, values in enumerate([*chunk.values, *clocks]):
            upload(buffers["columns"][index, : len(values)], values)
        upload(buffers["bars"][: chunk.all_rows], chunk.places(self._width))
        history = np.clip(chunk.before, -_LONGEST_HISTORY, _LONGEST_HISTORY)
        upload(buffers["history"], widened(history, precision, -_LONGEST_HISTORY))
        upload(buffers["own_rows"], widened(chunk.own_rows, np.float64))
        upload(buffers["row_starts"][: chunk.all_rows + 1], chunk.row_starts())

    def new_outputs(self) -> Buffer:
        """New for each chunk, as the writer may still hold the last; of one size, so that the allocator reuses it."""
        return self._device.empty((len(self._plan.outputs), self._stride), self._plan.precision)

    def launch(self, chunk: Chunk, outputs: Buffer) -> Buffer:
        """Run the kernels on the uploaded chunk. The result is [output, bar], padded, and still on the device."""
        fields = self._fixed | {"outputs": self._device.address(outputs), "rows_before": self._rows_before}

        def start(launch: Launch, sweep: Sweep | None, tasks: int, **others: int) -> None:
            items = chunk.all_rows if sweep is Sweep.TIMES else self._tiles
            work = {"items": items, "tasks": tasks, "teams": min(items * tasks, self._most_teams.get(sweep, 0))}
            launch(layout.argument({**fields, "rows": chunk.all_rows, **work, **others}))

        for kernel, launch, moves in zip(self._plan.kernels, self._launches, self._moves_after, strict=False):
            rows = chunk.rows if self._plan.needs_only_bars(kernel) else chunk.all_rows
            start(launch, kernel.sweep, len(kernel.groups), rows_to_do=rows)
            if moves:
                first = self._device.address(self._buffers["moves"][moves.start :])
                start(self._launches[-1], None, len(moves), moves=first, rows_to_do=0)
        self._rows_before += chunk.rows
        return outputs
