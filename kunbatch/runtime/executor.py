"""Runs a plan's compiled kernels over each chunk of a stream, on either the CPU or the GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Band, Chunk, Results
from kunbatch.codegen import layout
from kunbatch.codegen.render import sources
from kunbatch.ir.analysis import series_inputs
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import KernelKind
from kunbatch.plan import Kernel, Plan
from kunbatch.runtime import kernel_cache, launch_config
from kunbatch.runtime.band_buffers import BandBuffers
from kunbatch.runtime.device import Buffer, Device
from kunbatch.runtime.engine import Engine, Snapshot, StreamShape
from kunbatch.runtime.launch_config import ChunkExtent
from kunbatch.runtime.pinned_buffers import PinnedBufferPool
from kunbatch.runtime.plan_choice import PlanChooser, not_compiled
from kunbatch.runtime.plan_kernels import PlanKernels, load_copy_kernel
from kunbatch.runtime.stream_state import HEADROOM, FullGridState, ParkedState, StreamState


def build_plan(
    plan: Plan,
    compiler: kernel_cache.Compiler,
    at_once: int,
    progress: kernel_cache.CompileProgress = kernel_cache.no_progress,
) -> list[kernel_cache.Binary]:
    """Return the binaries of the plan's kernels, and compile those that are not cached, `at_once` at a time."""
    return kernel_cache.build(compiler, sources(plan), at_once, progress)


class CompiledEngine(Engine, Device):
    """An engine that runs generated kernels. Each subclass implements one device."""

    compiler: kernel_cache.Compiler
    # The number of the host's threads that the engine may use.
    threads: int
    # The number of kernels that may be compiled at once.
    compilers: int
    _progress: kernel_cache.CompileProgress | None = None

    def show_compiling(self, progress: kernel_cache.CompileProgress) -> None:
        self._progress = progress

    def has_compiled(self, plan: Plan) -> bool:
        return not not_compiled(self.compiler, plan)

    def quicker_plan(self, plan: Plan, cells: int, chunks: int) -> Plan | None:
        chooser = PlanChooser(self.compiler, self.compilers, self.threads if self.is_host else None)
        return chooser.quicker_plan(plan, cells, chunks)

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: StreamShape) -> KernelExecutor:
        return KernelExecutor(self, plan, self.build(sources(plan)), shape)

    def build(self, kernel_sources: Sequence[str]) -> list[kernel_cache.Binary]:
        """Return the binary of each source, and show progress through those that must be compiled."""
        progress = self._progress or kernel_cache.no_progress
        return kernel_cache.build(self.compiler, kernel_sources, self.compilers, progress)


@dataclass(frozen=True)
class _UploadedBand:
    """A band whose buffers are ready for the kernels."""

    buffers: BandBuffers
    extent: ChunkExtent
    # The position of the band's first cell in an output that has a value for each cell.
    first_cell: int
    # The band's calendar inputs, by the numbers of their columns.
    calendar_grids: dict[int, NDArray[np.floating]]


def _band_extent(band: Band) -> ChunkExtent:
    # A kernel needs at least one row to run over, even if all of a band's bars are look-ahead.
    own_rows = max(1, int(band.own_rows.max()))
    return ChunkExtent(band.lanes, band.rows, own_rows, int(band.depths.max()), int(band.anchors.max()))


class KernelExecutor:
    """Runs one plan's kernels on a device.

    Cross-sections run once for a chunk, on its columns. Every other kernel runs once for each of the chunk's bands.
    """

    def __init__(self, device: Device, plan: Plan, binaries: Sequence[kernel_cache.Binary], shape: StreamShape) -> None:
        self._device = device
        self._plan = plan
        self._item_bytes = np.dtype(plan.precision).itemsize
        self._has_full_grids = shape.widest_row is None
        self.kernels_compiled = len({binary.path for binary in binaries if not binary.cached})

        *plan_binaries, look_back_binary, validity_binary = binaries
        self._kernels = PlanKernels(device, plan, plan_binaries, shape.widest_row or shape.symbols)
        self._exchange_look_backs = load_copy_kernel(device, look_back_binary)
        self._write_validity = load_copy_kernel(device, validity_binary)
        nodes = [node for kernel in plan.kernels for node in kernel.nodes]
        read = {*nodes, *(series for node in nodes for series in series_inputs(node))}
        # The chunks may have further inputs, which only other columns need.
        self._read_inputs = [column for column, node in enumerate(plan.inputs) if node in read]
        self._calendar_columns = [_calendar_columns(plan, kernel) for kernel in plan.kernels]

        self._state: StreamState = (FullGridState if self._has_full_grids else ParkedState)(device, plan, shape)
        self._bands: list[_UploadedBand] = []
        self._columns = device.zeros((plan.columns, 0), plan.precision)
        self._row_starts = device.zeros((shape.chunk_rows + shape.look_ahead + 1,), np.int32)
        self._scratch = device.zeros((0,), np.uint8)
        self._host_buffers = PinnedBufferPool(device, 0)
        self._outputs: Buffer = None
        if self._has_full_grids:
            self._allocate_for_full_grids(shape)

    def _allocate_for_full_grids(self, shape: StreamShape) -> None:
        """Allocate the buffers that all the bands share, for the stream's largest chunk."""
        rows = shape.chunk_rows + shape.look_ahead
        # If a stream starts late in the calendar, its anchors (see Band.anchors) can exceed its length. They need no
        # extra scratch memory, because the stream includes all the warm-up rows that its windows read.
        largest = ChunkExtent(shape.symbols, rows, rows, shape.rows, shape.rows)
        cells = rows * layout.padded(shape.symbols)
        scratch_bytes = launch_config.scratch_bytes(self._plan, largest, self._kernels.max_blocks)
        self._reserve(cells, cells, scratch_bytes, headroom=1)

    def _allocate_for_bands(self, chunk: Chunk) -> None:
        """Make the buffers that all the bands share large enough for this chunk."""
        plan = self._plan
        max_blocks = self._kernels.max_blocks
        over_times = tuple(kernel for kernel in plan.kernels if kernel.kind is KernelKind.TIMES)
        over_bands = replace(
            plan, kernels=tuple(kernel for kernel in plan.kernels if kernel.kind is not KernelKind.TIMES)
        )
        sizes = [launch_config.scratch_bytes(over_bands, band.extent, max_blocks) for band in self._bands]
        if chunk.all_bars.widest:
            # The memory budget allows for the chunk's bars, so it is spent as if they filled rows of the widest kind.
            rows = len(chunk.cells) // chunk.all_bars.widest
            extent = ChunkExtent(chunk.all_bars.widest, rows, rows, rows_before=0, anchor=0)
            sizes.append(launch_config.scratch_bytes(replace(plan, kernels=over_times), extent, max_blocks))
        calendar_cells = (layout.padded_size(band) for band in chunk.bands if plan.calendar_inputs)
        column_values = max([len(chunk.cells), *calendar_cells])
        self._reserve(column_values, self._output_values(chunk), max(sizes, default=0), HEADROOM)

    def _reserve(self, column_values: int, output_values: int, scratch_bytes: int, headroom: float) -> None:
        """Replace each shared buffer that is too small for these sizes with one that has `headroom` times the size."""
        device = self._device
        if self._columns.shape[1] < layout.column_stride(column_values):
            stride = layout.column_stride(int(column_values * headroom))
            self._columns = device.zeros((self._plan.columns, stride), self._plan.precision)
        if self._host_buffers.size < layout.output_bytes(self._plan, layout.column_stride(output_values)):
            size = layout.output_bytes(self._plan, layout.column_stride(int(output_values * headroom)))
            self._host_buffers = PinnedBufferPool(device, size)
            self._outputs = None if device.is_host else device.zeros((size,), np.uint8)
        if len(self._scratch) < scratch_bytes:
            self._scratch = device.zeros((int(scratch_bytes * headroom),), np.uint8)

    def _output_values(self, chunk: Chunk) -> int:
        """Return the number of values in each of a chunk's outputs."""
        return sum(map(layout.padded_size, chunk.bands)) if self._plan.per_cell else len(chunk.cells)

    def step(self, chunk: Chunk) -> Results:
        """Compute the next chunk of the stream."""
        results = self.compute(chunk)
        self._state.keep(chunk, [band.buffers for band in self._bands])
        return results

    def compute(self, chunk: Chunk) -> Results:
        """Upload a chunk, launch the kernels, and download the outputs. A parked state stays as it was."""
        self.upload(chunk)
        plan = self._plan
        if not plan.outputs:
            self.launch(chunk, self._scratch)
            return Results([])
        stride = layout.column_stride(self._output_values(chunk))
        host_buffer = self._host_buffers.take()
        outputs = host_buffer if self._outputs is None else self._outputs

        fields = self.launch(chunk, outputs)
        self._write_validity(fields | launch_config.validity_launch(len(plan.outputs), stride))
        used = layout.output_bytes(plan, stride)
        self._device.download(outputs[:used], host_buffer[:used])

        values, bitmaps = layout.split_outputs(plan, stride, host_buffer)
        if plan.per_cell:
            return Results([self._without_padding(chunk, values[output]) for output in plan.roots])
        values = values[:, : chunk.bars]
        return Results([values[output] for output in plan.roots], [bitmaps[output] for output in plan.roots])

    def _without_padding(self, chunk: Chunk, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return an output that has a value for each cell, without the lanes that fill up the bands' last tiles."""
        grids = [
            values[uploaded.first_cell :][: layout.padded_size(band)].reshape(band.rows, -1)[:, : band.lanes].ravel()
            for band, uploaded in zip(chunk.bands, self._bands, strict=True)
        ]
        return grids[0] if len(grids) == 1 else np.concatenate([values[:0], *grids])

    def snapshot(self) -> Snapshot:
        """Return the state after the last step."""
        return self._state.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of the same plan."""
        self._state.restore(snapshot)

    def upload(self, chunk: Chunk) -> None:
        """Copy the chunk's inputs, and each band's grid of bars, row counts and state, to the device."""
        plan = self._plan
        self._bands = []
        first_cell = 0
        for band, buffers in zip(chunk.bands, self._state.load(chunk), strict=True):
            buffers.upload(band)
            calendar_grids = {
                column: layout.calendar_grid(chunk, band, node, plan.precision)
                for column, node in enumerate(plan.calendar_inputs, len(plan.inputs))
            }
            self._bands.append(_UploadedBand(buffers, _band_extent(band), first_cell, calendar_grids))
            first_cell += layout.padded_size(band)
        if not self._has_full_grids:
            self._allocate_for_bands(chunk)

        columns = {column: chunk.values[column] for column in self._read_inputs}
        if len(self._bands) == 1:
            columns |= self._bands[0].calendar_grids
        for column, values in columns.items():
            self._upload_column(column, values)
        self._device.upload(self._row_starts[: chunk.all_rows + 1], chunk.row_starts)

    def _upload_column(self, column: int, values: NDArray[np.floating]) -> None:
        if len(values):
            self._device.upload(self._columns[column, : len(values)], values)

    def launch(self, chunk: Chunk, outputs: Buffer) -> dict[str, int]:
        """Launch the plan's kernels on the uploaded chunk, and return the argument fields that they have in common."""
        address = self._device.address
        fields = {
            "columns": address(self._columns),
            "column_stride": self._columns.shape[1],
            "outputs": address(outputs),
            "output_stride": layout.column_stride(self._output_values(chunk)),
            "row_starts": address(self._row_starts),
            "scratch": address(self._scratch),
        }
        for number, kernel in enumerate(self._plan.kernels):
            if kernel.kind is not KernelKind.TIMES:
                for band in self._bands:
                    self._launch_on_band(number, band, fields)
            elif len(chunk.cells):
                symbols = chunk.symbols if self._has_full_grids else chunk.all_bars.widest
                extent = ChunkExtent(symbols, chunk.all_rows, chunk.rows, rows_before=0, anchor=0)
                self._kernels.launch(number, extent, fields | {"rows": chunk.all_rows}, len(self._scratch))
        return fields

    def _launch_on_band(self, number: int, band: _UploadedBand, shared: dict[str, int]) -> None:
        """Launch the plan's kernel with this number on a band, and exchange the look-back buffers that it fills."""
        if len(self._bands) > 1:
            # A kernel finds a calendar input by the cell's index in its own band, so the bands take turns in a column.
            for column in self._calendar_columns[number]:
                self._upload_column(column, band.calendar_grids[column])
        fields = shared | band.buffers.fields | {"rows": band.extent.rows, "rows_before": band.extent.rows_before}
        if self._plan.per_cell:
            fields["outputs"] += band.first_cell * self._item_bytes
        self._kernels.launch(number, band.extent, fields, len(self._scratch), band.buffers.panel_starts)
        if look_backs := band.buffers.look_backs_by_kernel[number]:
            jobs = {"items": band.extent.tiles, "first_task": look_backs.start, "tasks": len(look_backs)}
            self._exchange_look_backs(fields | jobs)


def _calendar_columns(plan: Plan, kernel: Kernel) -> list[int]:
    """Return the columns of the calendar inputs that a kernel may read."""
    if not plan.calendar_inputs:
        return []
    read = {series for node in kernel.nodes for series in (node, *series_inputs(node))}
    return [column for column, node in enumerate(plan.calendar_inputs, len(plan.inputs)) if node in read]
