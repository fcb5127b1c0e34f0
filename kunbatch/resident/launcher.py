"""Owns a market's memory on a device, and compiles, loads and launches the precompiled operators on it."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Band, Chunk, Selection
from kunbatch.codegen import layout
from kunbatch.codegen.interface import CHUNK_DTYPE, STRIP_ROWS, TILE, pack_argument
from kunbatch.codegen.operator_kernels import (
    FROM_GRID,
    has_variables,
    number_operands,
    operand_series,
    operator_kernel,
    single_node_plan,
    takes_strips,
)
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops import OPERATORS
from kunbatch.passes.fusion import KernelKind
from kunbatch.runtime import kernel_cache, launch_config
from kunbatch.runtime.device import Buffer, Launch, ThreadBlock, to_device
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.launch_config import ChunkExtent, LaunchFields
from kunbatch.util.parallel_map import ThreadMap

# A window over now() or age() is a fused kernel, which reads up to this many values before a panel and ignores them.
_MARGIN = layout.SHORT_WINDOW * TILE
# Scratch memory for each cell, and in all. Either is enough for the thread blocks that fill a GPU with cross-sections.
_SCRATCH_CELL_BYTES = 64
_MAX_SCRATCH_BYTES = 192 << 20
# The host's memory for each cell: several arrays of int64 that index the bars, and temporary grids.
_HOST_CELL_BYTES = 48
# The number of bars that a thread places in a grid at a time.
_BARS_PER_JOB = 1 << 18
# When this many calls are prepared, they are all dropped, so that memory stays flat.
_MAX_CALLS = 4096
_MAX_STATE_SIZE = max(op.recursive.state_size for op in OPERATORS.values() if op.kind is Kind.RECURSIVE)


@dataclass(frozen=True)
class ResidentShape:
    """The size of a market on a device. A slot holds one series, as a panel or as a column."""

    rows: int
    symbols: int
    precision: str
    # The number of cells in all the bands, including the lanes that fill up their last tiles.
    cells: int

    @classmethod
    def of_full_grid(cls, rows: int, symbols: int, precision: str) -> ResidentShape:
        return cls(rows, symbols, precision, rows * layout.padded(symbols))

    @classmethod
    def of(cls, chunk: Chunk, precision: str) -> ResidentShape:
        """Return the shape of the market that a chunk holds."""
        return cls(chunk.rows, chunk.symbols, precision, sum(map(layout.padded_size, chunk.bands)))

    @property
    def slot_values(self) -> int:
        return layout.column_stride(self.cells)

    @property
    def slot_bytes(self) -> int:
        return self.slot_values * np.dtype(self.precision).itemsize

    @property
    def scratch_bytes(self) -> int:
        return min(_SCRATCH_CELL_BYTES * self.cells, _MAX_SCRATCH_BYTES)

    @property
    def host_bytes(self) -> int:
        """The host's bytes for the market's bookkeeping."""
        return _HOST_CELL_BYTES * self.cells

    def device_bytes(self, slots: int, selections: int) -> int:
        """Return the bytes of this many slots, the scratch memory, and a grid of int32 for each selection of bars."""
        return slots * self.slot_bytes + self.scratch_bytes + selections * 4 * self.cells


class KernelCall:
    """A kernel's launches with their arguments ready. Only the first operands, which are buffers, change."""

    def __init__(
        self, launch: Launch, launches: Iterable[LaunchFields], buffers: int, numbers: Sequence[float], scratch: Buffer
    ) -> None:
        operands = [(0, 0.0)] * buffers + number_operands(numbers)
        arguments = [pack_argument(fields, operands) for fields in launches]
        self._launch = launch
        self._arguments = [(argument, argument.reshape(1).view(np.uint8).data) for argument in arguments]
        self._pack_into = struct.Struct("qd" * buffers).pack_into
        # The arguments point into this buffer, so it must live as long as they do.
        self._scratch = scratch

    def __call__(self, operands: Sequence[float]) -> None:
        """Launch the kernel. For each buffer in turn, `operands` has its offset and 0, or -1 and a constant."""
        for argument, memory in self._arguments:
            self._pack_into(memory, CHUNK_DTYPE.itemsize, *operands)
            self._launch(argument)


class _ResidentBand:
    """One band of a market on a device. Its panels start at the same position in every slot."""

    def __init__(self, engine: CompiledEngine, band: Band, precision: str, first_cell: int) -> None:
        self.first_cell = first_cell
        width = layout.padded(band.lanes)
        self.extent = ChunkExtent(band.lanes, band.rows, band.rows, rows_before=0, anchor=int(band.anchors.max()))
        self._buffers = {
            "history": to_device(engine, layout.history(band, precision)),
            # No row is a symbol's last own row, so a recursive operator never saves its state and always starts afresh.
            "own_rows": engine.zeros((width,), np.float64),
            "states": to_device(engine, np.full((_MAX_STATE_SIZE, width), np.nan)),
            "anchors": to_device(engine, layout.per_lane(band, band.anchors)),
        }
        sizes = {"rows": band.rows, "tiles": width // TILE, "tile_stride": band.rows * TILE}
        self.fields = {name: engine.address(buffer) for name, buffer in self._buffers.items()} | sizes


class OperatorLauncher:
    """A market's slots on a device, and the kernels that work on them."""

    def __init__(self, engine: CompiledEngine, chunk: Chunk, precision: str, slots: int) -> None:
        """`chunk` is the whole market. Its `values` are not read."""
        self.engine = engine
        self.shape = shape = ResidentShape.of(chunk, precision)
        self.kernels_compiled = 0
        self._chunk = chunk
        self._slot_values = shape.slot_values
        self._memory = engine.zeros((_MARGIN + slots * shape.slot_values,), precision)[_MARGIN:]
        self._scratch = engine.zeros((shape.scratch_bytes,), np.uint8)
        self._bands: list[_ResidentBand] = []
        first_cell = 0
        for band in chunk.bands:
            self._bands.append(_ResidentBand(engine, band, precision, first_cell))
            first_cell += layout.padded_size(band)
        # For each selection, the buffers that a kernel knows as `bars` and `row_starts`.
        self._selections: dict[Selection, tuple[Buffer, Buffer]] = {}
        self._binaries: dict[str, kernel_cache.Binary] = {}
        self._launches: dict[tuple[str, ThreadBlock | None], Launch] = {}
        self._calls: dict[object, KernelCall] = {}

    def offset(self, slot: int) -> int:
        """Return the operand that stands for a slot."""
        return slot * self._slot_values

    def upload(self, slot: int, values: NDArray[np.floating]) -> None:
        """Copy values from the host to the start of a slot."""
        self.engine.upload(self._memory[self.offset(slot) :][: len(values)], values)

    def download(self, slot: int, count: int) -> NDArray[np.floating]:
        """Return a copy of a slot's first values on the host."""
        values = self.engine.fetch(self._memory[self.offset(slot) :][:count])
        return values.copy() if self.engine.is_host else values

    def compile(self, nodes: Iterable[Node], sources: Iterable[str] = ()) -> None:
        """Compile these nodes' operators for every window length, and any further `sources`, in parallel."""
        wanted = list(sources)
        for node in nodes:
            kernel = operator_kernel(node, self.shape.precision)
            wanted += [kernel.source, *kernel.related]
        if new := [source for source in dict.fromkeys(wanted) if source not in self._binaries]:
            binaries = kernel_cache.build(self.engine.compiler, new, self.engine.compilers)
            self.kernels_compiled += sum(not binary.cached for binary in binaries)
            self._binaries.update(zip(new, binaries, strict=True))

    def call(self, node: Node, selection: Selection | None) -> KernelCall:
        """Return the call that computes a node into a column of the selected bars or, without any, into a panel."""
        if has_variables(node):
            key: object = node, selection
        else:
            # A window over a constant has another kernel than the same window over a series.
            constants = [arg.kind is Kind.CONSTANT for arg in node.args]
            key = node.op, selection, *constants, *node.attributes.items()
        call = self._calls.get(key)
        if call is None:
            if len(self._calls) >= _MAX_CALLS:
                self._calls.clear()
            call = self._calls[key] = self._prepare(node, selection)
        return call

    def _prepare(self, node: Node, selection: Selection | None) -> KernelCall:
        operator = operator_kernel(node, self.shape.precision)
        self.compile([], [operator.source, *operator.related])
        plan = single_node_plan(node, self.shape.precision)
        (kernel,) = plan.kernels
        bars = selection or self._chunk.all_bars
        # Each part of the work has an extent, and the fields that locate it.
        if kernel.kind is KernelKind.TIMES:
            times = len(bars.rows)
            parts = [(ChunkExtent(bars.widest, times, times, rows_before=0, anchor=0), {"rows": times})]
        else:
            parts = [(band.extent, self._band_fields(band, node, bars)) for band in self._bands]
        if takes_strips(node):
            parts = [(replace(extent, rows=math.ceil(extent.rows / STRIP_ROWS)), fields) for extent, fields in parts]
        scratch = self.scratch(max(launch_config.least_scratch(kernel, extent) for extent, _ in parts))
        launches = [
            fields | launch_fields
            for extent, fields in parts
            for launch_fields in launch_config.launches(plan, kernel, extent, len(scratch))
        ]
        buffers = 1 + len(operand_series(node))
        block = launch_config.thread_blocks(bars.widest, self._memory.itemsize).get(kernel.kind)
        return self.prepare_call(operator.source, block, launches, selection, scratch, buffers, operator.numbers)

    def _band_fields(self, band: _ResidentBand, node: Node, selection: Selection) -> LaunchFields:
        """Return the fields that make a node's kernel work on one band, with the grid of these bars."""
        grid, _ = self._selection_buffers(selection)
        panels = self.engine.address(self._memory[band.first_cell :])
        fields = band.fields | {"panels": panels, "bars": self.engine.address(grid[band.first_cell :])}
        if node.op is FROM_GRID:
            # This kernel finds its operand in `columns`, by the cell's index in its own band.
            fields["columns"] = panels
        return fields

    def scratch(self, least_bytes: int) -> Buffer:
        """Return scratch memory of at least this size. Only a very short or narrow market has too little of it."""
        if len(self._scratch) < least_bytes:
            self._scratch = self.engine.zeros((least_bytes,), np.uint8)
        return self._scratch

    def prepare_call(
        self,
        source: str,
        block: ThreadBlock | None,
        launches: Iterable[LaunchFields],
        selection: Selection | None,
        scratch: Buffer,
        buffers: int,
        numbers: Sequence[float] = (),
    ) -> KernelCall:
        """Return a call of a kernel that `compile` has built. `block` is None for a kernel over cells."""
        engine = self.engine
        if (source, block) not in self._launches:
            binary = self._binaries[source]
            self._launches[source, block] = (
                engine.load_block_kernel(binary, block) if block else engine.load_cell_kernel(binary)
            )
        _, row_starts = self._selection_buffers(selection or self._chunk.all_bars)
        named = {"columns": self._memory, "row_starts": row_starts, "scratch": scratch}
        shared = {name: engine.address(buffer) for name, buffer in named.items()}
        shared["writes_column"] = selection is not None
        if block:
            max_blocks = engine.max_thread_blocks(block)
            launches = [launch_config.with_thread_blocks(fields, max_blocks, len(scratch)) for fields in launches]
        launch = self._launches[source, block]
        return KernelCall(launch, [shared | fields for fields in launches], buffers, numbers, scratch)

    def _selection_buffers(self, selection: Selection) -> tuple[Buffer, Buffer]:
        """Return a selection's grid and bounds on the device. Writing a column through that grid selects the bars."""
        if selection not in self._selections:
            grid = _grid_of(selection, self._chunk, self.engine.threads)
            self._selections[selection] = to_device(self.engine, grid), to_device(self.engine, selection.bounds)
        return self._selections[selection]


def _grid_of(selection: Selection, chunk: Chunk, threads: int) -> NDArray[np.int32]:
    """Return each cell's position among the selected bars, or -1, for each band in turn as rows of whole tiles."""
    positions = np.arange(selection.size, dtype=np.int32)
    if selection.bars is not None:
        selected = positions
        positions = np.full(len(chunk.cells), -1, np.int32)
        positions[selection.bars] = selected

    def place(grid: NDArray[np.int32], job: tuple[int, Band, int]) -> None:
        first_cell, band, first_bar = job
        part = slice(first_bar, first_bar + _BARS_PER_JOB)
        cells = band.cells[part]
        padding = layout.padded(band.lanes) - band.lanes
        grid[first_cell:][cells + cells // band.lanes * padding] = positions[
            part if band.bars is None else band.bars[part]
        ]

    starts = [0, *accumulate(map(layout.padded_size, chunk.bands))]
    jobs = [
        (first_cell, band, first_bar)
        for first_cell, band in zip(starts, chunk.bands, strict=False)
        for first_bar in range(0, len(band.cells), _BARS_PER_JOB)
    ]
    grid = np.full(starts[-1], -1, np.int32)
    ThreadMap(threads).map(place, grid, jobs)
    return grid
