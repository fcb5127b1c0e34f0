"""The one loop that runs a plan's kernels over a chunk, on either device."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.codegen import layout
from kunbatch.codegen.layout import TILE
from kunbatch.codegen.render import sources
from kunbatch.codegen.table_kernels import TABLED, tabulate
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import KernelKind
from kunbatch.plan import Plan
from kunbatch.runtime import kernel_cache, launch_config
from kunbatch.runtime.device import Buffer, Device, Launch, ThreadBlock
from kunbatch.runtime.engine import Engine, Snapshot, StreamShape

# Far beyond any window, and still counted exactly in float32 with a chunk's rows added.
_LONGEST_HISTORY = 1 << 23


def build_plan(plan: Plan, compiler: kernel_cache.Compiler, at_once: int) -> list[kernel_cache.Binary]:
    return kernel_cache.build(compiler, sources(plan), at_once)


class CompiledEngine(Engine, Device):
    """An engine that runs generated kernels. A subclass is the device."""

    compiler: kernel_cache.Compiler
    # How many may run at once.
    compilers: int

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: StreamShape) -> KernelExecutor:
        return KernelExecutor(self, plan, build_plan(plan, self.compiler, self.compilers), shape)


def _section_team(symbols: int, item: int) -> ThreadBlock:
    # Enough to rank by counting, and for a merge, which needs two each of a value and its place.
    fast_bytes = (4 * item + 2) * symbols + 4608
    # Where two teams do not fit a multiprocessor's shared memory, one takes all its threads.
    return ThreadBlock(128 if symbols <= 1024 else 512 if fast_bytes <= 112 << 10 else 1024, fast_bytes)


class _PinnedBufferPool:
    """Host memory for results, used again once nothing refers to it. Fresh memory costs more than filling it does."""

    def __init__(self, device: Device, size: int) -> None:
        self._device, self._size = device, size
        self._free: list[memoryview] = []

    def take(self) -> NDArray[np.uint8]:
        memory = self._free.pop() if self._free else self._device.host_memory(self._size)
        # Every view, and every Arrow array on one, keeps this array alive.
        landing = np.frombuffer(memory, np.uint8)
        weakref.finalize(landing, self._free.append, memory)
        return landing


class KernelExecutor:
    """A plan's memory on a device, and the state that it carries from chunk to chunk."""

    def __init__(self, device: Device, plan: Plan, binaries: Sequence[kernel_cache.Binary], shape: StreamShape) -> None:
        self._device, self._plan, self._symbols = device, plan, shape.symbols
        self._width, rows = layout.padded(shape.symbols), shape.chunk_rows + shape.look_ahead
        self._item = np.dtype(plan.precision).itemsize
        self.rows_before = 0
        self.kernels_compiled = sum(not binary.cached for binary in binaries)

        teams = {
            KernelKind.SYMBOLS: ThreadBlock(TILE),
            KernelKind.BLOCKS: ThreadBlock(TILE),
            KernelKind.TIMES: _section_team(shape.symbols, self._item),
            KernelKind.STRETCHES: ThreadBlock(512, 96 << 10),
        }
        self._launches = [
            device.load_cells(binary) if kernel.kind is KernelKind.CELLS else self._load(binary, teams[kernel.kind])
            for kernel, binary in zip(plan.kernels, binaries, strict=False)
        ]
        self._carry, self._mark = (self._load(binary, ThreadBlock(256)) for binary in binaries[-2:])

        tails = layout.tail_rows(plan, shape.rows)
        self._moves, self._moves_after = layout.moves(plan, tails)
        panel_ends = np.cumsum([0, *(room + rows for room in layout.tail_rooms(plan, tails))]) * TILE
        # A stream that starts late has its windows' rows before its first result, so no anchor matters beyond its size.
        largest = launch_config.ChunkExtent(shape.symbols, rows, rows, shape.rows, shape.rows)
        most_teams = {kernel_kind: device.most_teams(team) for kernel_kind, team in teams.items()}
        self._scratch = launch_config.scratch_bytes(plan, largest, most_teams)
        stride = layout.column_stride(rows * self._width)
        self._buffers = {
            "columns": device.zeros((plan.columns, stride), plan.precision),
            "panels": device.zeros((self._width // TILE, panel_ends[-1]), plan.precision),
            "panel_starts": self._uploaded((panel_ends[1:] - rows * TILE).astype(np.int64)),
            "bars": device.zeros((rows, self._width), np.int32),
            "history": device.zeros((self._width,), plan.precision),
            "own_rows": device.zeros((self._width,), np.float64),
            "anchors": device.zeros((self._width,), np.float64),
            "row_starts": device.zeros((rows + 1,), np.int32),
            "scratch": device.zeros((self._scratch,), np.uint8),
            "states": self._uploaded(np.full((plan.state_rows, self._width), np.nan)),
            "tails": self._uploaded(np.full((sum(tails.values()), self._width), np.nan, plan.precision)),
            "moves": self._uploaded(self._moves),
        }
        self._tables = [
            self._uploaded(tabulate(plan, each)[1]) if each.kind in TABLED else None for each in plan.kernels
        ]
        sizes = {"column_stride": stride, "tile_stride": int(panel_ends[-1]), "tiles": self._width // TILE}
        self._fixed = {name: device.address(buffer) for name, buffer in self._buffers.items()} | sizes
        self._landings = _PinnedBufferPool(device, self._output_bytes(stride))
        self._outputs = None if device.is_host else device.zeros((self._output_bytes(stride),), np.uint8)

    def _load(self, binary: kernel_cache.Binary, team: ThreadBlock) -> Launch:
        launch, most = self._device.load_teams(binary, team), self._device.most_teams(team)

        def with_teams(fields: dict[str, int]) -> None:
            fit = self._scratch // fields["team_bytes"] if "team_bytes" in fields else most
            launch(fields | {"teams": min(fields["items"] * fields["tasks"], most, fit)})

        return with_teams

    def _uploaded(self, values: NDArray[Any]) -> Buffer:
        buffer = self._device.zeros(values.shape, values.dtype)
        self._device.upload(buffer, values)
        return buffer

    def _output_bytes(self, stride: int) -> int:
        """The values, and then a bit for each."""
        return len(self._plan.outputs) * (stride * self._item + stride // 8)

    def _output_stride(self, chunk: Chunk) -> int:
        return layout.column_stride(chunk.all_rows * self._width if self._plan.per_cell else len(chunk.cells))

    def step(self, chunk: Chunk) -> Results:
        if not self._plan.outputs:
            self.upload(chunk)
            self.launch(chunk, self._buffers["scratch"])
            return Results([])
        plan, stride, landing = self._plan, self._output_stride(chunk), self._landings.take()
        outputs = landing if self._outputs is None else self._outputs
        self.upload(chunk)
        self._mark(self.launch(chunk, outputs) | launch_config.marking(len(plan.outputs), stride))
        used, count = self._output_bytes(stride), len(plan.outputs)
        self._device.download(outputs[:used], landing[:used])

        values = landing[: count * stride * self._item].view(plan.precision).reshape(count, stride)
        if plan.per_cell:
            grids = values[:, : chunk.all_rows * self._width].reshape(count, -1, self._width)[:, :, : chunk.symbols]
            return Results([chunk.unpack(grids[output].ravel()) for output in plan.roots])
        values, bitmaps = values[:, : chunk.bars], landing[values.nbytes : used].reshape(count, -1)
        return Results([values[output] for output in plan.roots], bitmaps[list(plan.roots)])

    def _carriers(self) -> Iterator[Buffer]:
        """What goes from chunk to chunk, each part as [tile][row][symbol of the tile]."""
        yield self._buffers["states"][None]
        for _, start, rows in self._moves.tolist():
            yield self._buffers["tails"][start : start + rows].reshape(-1, rows, TILE)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.rows_before, self._fetch_state())

    def _fetch_state(self) -> Iterator[NDArray[np.floating]]:
        """All that the next chunk needs of the earlier ones, as [row, symbol] arrays with the newest row last."""
        for buffer in self._carriers():
            yield self._device.fetch(buffer).swapaxes(0, 1).reshape(buffer.shape[1], self._width)[:, : self._symbols]

    def restore(self, snapshot: Snapshot) -> None:
        self.rows_before = snapshot.rows_before
        for buffer, saved in zip(self._carriers(), snapshot.arrays, strict=True):
            tiles, rows, width = buffer.shape
            # A tail is no longer than its stream, and the two streams differ.
            grid, shared = np.full((rows, self._width), np.nan, buffer.dtype), min(rows, len(saved))
            grid[rows - shared :, : self._symbols] = saved[len(saved) - shared :]
            self._device.upload(buffer, np.ascontiguousarray(grid.reshape(rows, tiles, width).swapaxes(0, 1)))

    def upload(self, chunk: Chunk) -> None:
        def widened(values: NDArray[Any], dtype: DTypeLike, padding: int = 0) -> NDArray[Any]:
            grid = np.full((len(values) // chunk.symbols, self._width), padding, dtype)
            grid[:, : chunk.symbols] = values.reshape(-1, chunk.symbols)
            return grid.ravel()

        upload, buffers, precision = self._device.upload, self._buffers, self._plan.precision
        clocks = [
            widened(chunk.pack(chunk.calendar_input(each.op.reference)), precision)
            for each in self._plan.calendar_inputs
        ]
        for index, values in enumerate([*chunk.values, *clocks]):
            upload(buffers["columns"][index, : len(values)], values)
        upload(buffers["bars"][: chunk.all_rows], widened(chunk.bar_numbers, np.int32, -1).reshape(-1, self._width))
        history = np.clip(chunk.before, -_LONGEST_HISTORY, _LONGEST_HISTORY)
        upload(buffers["history"], widened(history, precision, -_LONGEST_HISTORY))
        # Padded with the last symbol's, so that a tile whose symbols are in step stays so.
        upload(buffers["own_rows"], widened(chunk.own_rows, np.float64, chunk.own_rows[-1]))
        upload(buffers["anchors"], widened(chunk.anchors, np.float64, chunk.anchors[-1]))
        upload(buffers["row_starts"][: chunk.all_rows + 1], chunk.row_starts())

    def launch(self, chunk: Chunk, outputs: Buffer) -> dict[str, int]:
        """Start the plan's kernels on the uploaded chunk. Gives the fields that they all had."""
        extent = launch_config.ChunkExtent(
            chunk.symbols, chunk.all_rows, chunk.rows, self.rows_before, int(chunk.anchors.max())
        )
        fields = self._fixed | {
            "outputs": self._device.address(outputs),
            "output_stride": self._output_stride(chunk),
            "rows": chunk.all_rows,
            "rows_before": self.rows_before,
        }
        steps = zip(self._plan.kernels, self._launches, self._tables, self._moves_after, strict=True)
        for kernel, launch, table, moves in steps:
            fields["table"] = 0 if table is None else self._device.address(table)
            for work in launch_config.launches(self._plan, kernel, extent, self._scratch):
                launch(fields | work)
            if moves:
                self._carry(fields | {"items": extent.tiles, "first_task": moves.start, "tasks": len(moves)})
        self.rows_before += chunk.rows
        return fields
