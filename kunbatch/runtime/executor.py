"""Runs a plan's compiled kernels over each chunk of a stream, on either the CPU or the GPU."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.codegen import layout
from kunbatch.codegen.interface import TILE, pack_argument
from kunbatch.codegen.render import sources
from kunbatch.codegen.table_kernels import TABLE_KERNEL_KINDS, tabulate
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import KernelKind
from kunbatch.plan import Plan
from kunbatch.runtime import kernel_cache, launch_config
from kunbatch.runtime.device import Buffer, Device, ThreadBlock, to_device
from kunbatch.runtime.engine import Engine, Snapshot, StreamShape

# Launches a loaded kernel, given the fields of its argument.
_LaunchWithFields = Callable[[dict[str, int]], None]


def build_plan(plan: Plan, compiler: kernel_cache.Compiler, at_once: int) -> list[kernel_cache.Binary]:
    """Return the binaries of the plan's kernels, and compile those that are not cached, `at_once` at a time."""
    return kernel_cache.build(compiler, sources(plan), at_once)


class CompiledEngine(Engine, Device):
    """An engine that runs generated kernels. Each subclass implements one device."""

    compiler: kernel_cache.Compiler
    # The number of the host's threads that the engine may use.
    threads: int
    # The number of kernels that may be compiled at once.
    compilers: int

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: StreamShape) -> KernelExecutor:
        return KernelExecutor(self, plan, build_plan(plan, self.compiler, self.compilers), shape)


class _PinnedBufferPool:
    """A pool of host buffers for results. Allocating a buffer costs more than filling it, so buffers are reused."""

    def __init__(self, device: Device, size: int) -> None:
        self._device = device
        self._size = size
        self._free: list[memoryview] = []

    def take(self) -> NDArray[np.uint8]:
        """Return a buffer, which goes back to the pool once nothing refers to it."""
        memory = self._free.pop() if self._free else self._device.host_memory(self._size)
        # Every view of this array, and every Arrow array on such a view, keeps it alive.
        buffer = np.frombuffer(memory, np.uint8)
        weakref.finalize(buffer, self._free.append, memory)
        return buffer


class KernelExecutor:
    """Runs one plan's kernels on a device. It owns the device's buffers, including the state between chunks."""

    def __init__(self, device: Device, plan: Plan, binaries: Sequence[kernel_cache.Binary], shape: StreamShape) -> None:
        self._device = device
        self._plan = plan
        self._symbols = shape.symbols
        self._width = layout.padded(shape.symbols)
        self._item_bytes = np.dtype(plan.precision).itemsize
        self.rows_before = 0
        self.kernels_compiled = sum(not binary.cached for binary in binaries)

        blocks = launch_config.thread_blocks(shape.symbols, self._item_bytes)
        *plan_binaries, look_back_binary, validity_binary = binaries
        self._launches = [
            self._load_cell_kernel(binary)
            if kernel.kind is KernelKind.CELLS
            else self._load_block_kernel(binary, blocks[kernel.kind])
            for kernel, binary in zip(plan.kernels, plan_binaries, strict=True)
        ]
        self._exchange_look_backs = self._load_block_kernel(look_back_binary, launch_config.COPY_THREAD_BLOCK)
        self._write_validity = self._load_block_kernel(validity_binary, launch_config.COPY_THREAD_BLOCK)

        rows = shape.chunk_rows + shape.look_ahead
        look_backs = layout.look_back_lengths(plan, shape.rows)
        self._look_back_table, self._look_backs_by_kernel = layout.look_back_table(plan, look_backs)
        panel_rows = [reserved + rows for reserved in layout.reserved_look_back_rows(plan, look_backs)]
        panel_ends = np.cumsum([0, *panel_rows]) * TILE
        # If a stream starts late in the calendar, its anchors (see Chunk.anchors) can exceed its length. They need no
        # extra scratch memory, because the stream includes all the warm-up rows that its windows read.
        largest = launch_config.ChunkExtent(shape.symbols, rows, rows, shape.rows, shape.rows)
        max_blocks = {kind: device.max_thread_blocks(block) for kind, block in blocks.items()}
        self._scratch_bytes = launch_config.scratch_bytes(plan, largest, max_blocks)
        stride = layout.column_stride(rows * self._width)
        # The keys are fields of the kernel argument, which codegen/interface.py describes.
        self._buffers = {
            "columns": device.zeros((plan.columns, stride), plan.precision),
            "panels": device.zeros((self._width // TILE, panel_ends[-1]), plan.precision),
            "panel_starts": to_device(device, (panel_ends[1:] - rows * TILE).astype(np.int64)),
            "bars": device.zeros((rows, self._width), np.int32),
            "history": device.zeros((self._width,), plan.precision),
            "own_rows": device.zeros((self._width,), np.float64),
            "anchors": device.zeros((self._width,), np.float64),
            "row_starts": device.zeros((rows + 1,), np.int32),
            "scratch": device.zeros((self._scratch_bytes,), np.uint8),
            "states": to_device(device, np.full((plan.state_rows, self._width), np.nan)),
            "look_backs": to_device(device, np.full((sum(look_backs.values()), self._width), np.nan, plan.precision)),
            # CuPy has no arrays of structs, so the table travels as bytes.
            "look_back_table": to_device(device, self._look_back_table.view(np.uint8)),
        }
        self._tables = [
            to_device(device, tabulate(plan, kernel)[1]) if kernel.kind in TABLE_KERNEL_KINDS else None
            for kernel in plan.kernels
        ]
        sizes = {"column_stride": stride, "tile_stride": int(panel_ends[-1]), "tiles": self._width // TILE}
        self._stream_fields = {name: device.address(buffer) for name, buffer in self._buffers.items()} | sizes
        self._host_buffers = _PinnedBufferPool(device, self._output_bytes(stride))
        self._outputs = None if device.is_host else device.zeros((self._output_bytes(stride),), np.uint8)

    def _load_cell_kernel(self, binary: kernel_cache.Binary) -> _LaunchWithFields:
        launch = self._device.load_cell_kernel(binary)
        return lambda fields: launch(pack_argument(fields))

    def _load_block_kernel(self, binary: kernel_cache.Binary, block: ThreadBlock) -> _LaunchWithFields:
        launch = self._device.load_block_kernel(binary, block)
        max_blocks = self._device.max_thread_blocks(block)
        return lambda fields: launch(
            pack_argument(launch_config.with_thread_blocks(fields, max_blocks, self._scratch_bytes))
        )

    def _output_bytes(self, stride: int) -> int:
        """Return the size of all outputs: their values, followed by a validity bit for each value."""
        return len(self._plan.outputs) * (stride * self._item_bytes + stride // 8)

    def _output_stride(self, chunk: Chunk) -> int:
        return layout.column_stride(chunk.all_rows * self._width if self._plan.per_cell else len(chunk.cells))

    def step(self, chunk: Chunk) -> Results:
        """Compute the next chunk of the stream: upload it, launch the kernels, and download the outputs."""
        plan = self._plan
        if not plan.outputs:
            self.upload(chunk)
            self.launch(chunk, self._buffers["scratch"])
            return Results([])
        count = len(plan.outputs)
        stride = self._output_stride(chunk)
        host_buffer = self._host_buffers.take()
        outputs = host_buffer if self._outputs is None else self._outputs

        self.upload(chunk)
        fields = self.launch(chunk, outputs)
        self._write_validity(fields | launch_config.validity_launch(count, stride))
        used = self._output_bytes(stride)
        self._device.download(outputs[:used], host_buffer[:used])

        value_bytes = count * stride * self._item_bytes
        values = host_buffer[:value_bytes].view(plan.precision).reshape(count, stride)
        if plan.per_cell:
            grids = values[:, : chunk.all_rows * self._width].reshape(count, -1, self._width)[:, :, : chunk.symbols]
            return Results([chunk.unpack(grids[output].ravel()) for output in plan.roots])
        values = values[:, : chunk.bars]
        bitmaps = host_buffer[value_bytes:used].reshape(count, -1)
        return Results([values[output] for output in plan.roots], bitmaps[list(plan.roots)])

    def _state_buffers(self) -> Iterator[Buffer]:
        """Yield the recursive operators' states and then each look-back buffer, as [tile][row][symbol in the tile]."""
        yield self._buffers["states"][None]
        for start, rows in self._look_back_table[["start", "rows"]].tolist():
            yield self._buffers["look_backs"][start : start + rows].reshape(-1, rows, TILE)

    def snapshot(self) -> Snapshot:
        """Return the state after the last step."""
        return Snapshot(self.rows_before, self._fetch_state())

    def _fetch_state(self) -> Iterator[NDArray[np.floating]]:
        """Yield each state buffer on the host, as a [row, symbol] array with the newest row last."""
        for buffer in self._state_buffers():
            yield self._device.fetch(buffer).swapaxes(0, 1).reshape(buffer.shape[1], self._width)[:, : self._symbols]

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of the same plan and symbols."""
        self.rows_before = snapshot.rows_before
        for buffer, saved in zip(self._state_buffers(), snapshot.arrays, strict=True):
            tiles, rows, width = buffer.shape
            # A look-back buffer's length depends on its stream's length, so the saved buffer may be longer or shorter.
            common = min(rows, len(saved))
            grid = np.full((rows, self._width), np.nan, buffer.dtype)
            grid[rows - common :, : self._symbols] = saved[len(saved) - common :]
            self._device.upload(buffer, np.ascontiguousarray(grid.reshape(rows, tiles, width).swapaxes(0, 1)))

    def upload(self, chunk: Chunk) -> None:
        """Copy the chunk's inputs, its grid of bars and its row counts to the device."""
        upload = self._device.upload
        buffers = self._buffers
        precision = self._plan.precision
        calendar_inputs = [layout.calendar_grid(chunk, node, precision) for node in self._plan.calendar_inputs]
        for index, values in enumerate([*chunk.values, *calendar_inputs]):
            upload(buffers["columns"][index, : len(values)], values)
        upload(buffers["bars"][: chunk.all_rows], layout.pad_to_tiles(chunk, chunk.bar_numbers, np.int32, -1))
        upload(buffers["history"], layout.history(chunk, precision))
        # Kernels have a fast path for a tile whose symbols all have the same value in these arrays. Padding with the
        # last symbol's value lets the last tile use that path too.
        upload(buffers["own_rows"], layout.pad_to_tiles(chunk, chunk.own_rows, np.float64, chunk.own_rows[-1])[0])
        upload(buffers["anchors"], layout.pad_to_tiles(chunk, chunk.anchors, np.float64, chunk.anchors[-1])[0])
        upload(buffers["row_starts"][: chunk.all_rows + 1], chunk.row_starts())

    def launch(self, chunk: Chunk, outputs: Buffer) -> dict[str, int]:
        """Launch the plan's kernels on the uploaded chunk, and return the argument fields that they have in common."""
        extent = launch_config.ChunkExtent(
            chunk.symbols, chunk.all_rows, chunk.rows, self.rows_before, int(chunk.anchors.max())
        )
        fields = self._stream_fields | {
            "outputs": self._device.address(outputs),
            "output_stride": self._output_stride(chunk),
            "rows": chunk.all_rows,
            "rows_before": self.rows_before,
        }
        stages = zip(self._plan.kernels, self._launches, self._tables, self._look_backs_by_kernel, strict=True)
        for kernel, launch, table, look_backs in stages:
            fields["table"] = 0 if table is None else self._device.address(table)
            for launch_fields in launch_config.launches(self._plan, kernel, extent, self._scratch_bytes):
                launch(fields | launch_fields)
            if look_backs:
                jobs = {"items": extent.tiles, "first_task": look_backs.start, "tasks": len(look_backs)}
                self._exchange_look_backs(fields | jobs)
        self.rows_before += chunk.rows
        return fields
