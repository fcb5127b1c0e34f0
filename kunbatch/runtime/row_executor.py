"""Runs a plan's kernels on one calendar row at a time, with as little delay as possible.

Each row has the same launches with the same arguments, so they are recorded once. All that differs from row to row
reaches the kernels through the device's memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Band, Chunk
from kunbatch.codegen import layout
from kunbatch.codegen.interface import TILE
from kunbatch.codegen.render import row_sources
from kunbatch.plan import Plan
from kunbatch.runtime import launch_config
from kunbatch.runtime.device import Buffer, ThreadBlock
from kunbatch.runtime.engine import Snapshot
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.launch_config import ChunkExtent
from kunbatch.runtime.pinned_buffers import PinnedBufferPool
from kunbatch.runtime.plan_kernels import PlanKernels, load_copy_kernel
from kunbatch.runtime.rings import Rings
from kunbatch.runtime.stream_state import LaneState

# A chunk's scratch memory follows its rows, and with one row's share few jobs could run side by side. On the CPU, more
# than fits in the cache would slow the long windows down.
_GPU_SCRATCH_BYTES = 128 << 20
_THREAD_SCRATCH_BYTES = 1 << 20
# The results of this many rows can be in use at once without having been copied. Pinned memory is scarce, and a caller
# may keep the results of every row.
_LENT_BUFFERS = 3


def _row_dtype(plan: Plan, lanes: int, rings: int) -> np.dtype[np.void]:
    """Return a struct of all the arrays that differ from row to row. Each is the kernel argument's field of that name.

    They are one struct because each upload to a GPU takes time. The input columns come last, so that the other columns
    can follow them on the device.
    """
    stride = layout.column_stride(lanes)
    # A tile's worth of entries keeps the next array aligned.
    return np.dtype(
        [
            ("own_rows", np.float64, (lanes,)),
            ("anchors", np.float64, (lanes,)),
            ("history", plan.precision, (lanes,)),
            ("bars", np.int32, (lanes,)),
            ("panel_starts", np.int64, (len(plan.kernels), layout.padded(plan.panels))),
            ("row_starts", np.int32, (layout.padded(2),)),
            ("table", np.int32, (layout.padded(1 + 3 * rings),)),
            ("columns", plan.precision, (len(plan.inputs) + len(plan.calendar_inputs), stride)),
        ]
    )


class RowExecutor:
    """Computes full grids of one row. It takes the same kernels and snapshots as KernelExecutor."""

    def __init__(self, engine: CompiledEngine, plan: Plan, lanes: int, rows: int) -> None:
        """`lanes` must be whole tiles, and `rows` is the most rows of a symbol. Call `restore` before the first row."""
        self._device = engine
        self._plan = plan
        self._rings = Rings(engine, plan, lanes, rows)
        self._state = LaneState(self._rings, 1 + len(self._rings), lanes)

        *binaries, ring_binary, validity_binary = engine.build(row_sources(plan))
        self._kernels = PlanKernels(engine, plan, binaries, lanes)
        self._ring_kernel = load_copy_kernel(engine, ring_binary, ThreadBlock(TILE))
        self._write_validity = load_copy_kernel(engine, validity_binary)
        # Rows that a symbol lacks are NaN in its rings, so the kernels may read as far back as the rings go.
        self._extent = ChunkExtent(lanes, rows=1, own_rows=1, rows_before=rows, anchor=rows)
        budget = engine.threads * _THREAD_SCRATCH_BYTES if engine.is_host else _GPU_SCRATCH_BYTES
        scratch_bytes = launch_config.scratch_bytes(plan, self._extent, self._kernels.max_blocks, budget)
        self._scratch = engine.zeros((scratch_bytes,), np.uint8)

        self._stride = layout.column_stride(lanes)
        dtype = _row_dtype(plan, lanes, len(self._rings))
        self._host_bytes = np.frombuffer(engine.host_memory(dtype.itemsize), np.uint8)
        self._host_bytes[:] = 0
        self._host_row = self._host_bytes.view(dtype)[0]
        columns = self._host_row["columns"]
        other_columns = (plan.columns - len(columns)) * self._stride * columns.itemsize
        self._row = engine.zeros((dtype.itemsize + other_columns,), np.uint8)[: dtype.itemsize]

        self._pool = PinnedBufferPool(engine, layout.output_bytes(plan, self._stride))
        host_buffers = [self._pool.take() for _ in range(1 + _LENT_BUFFERS)]
        self._spare_buffer = host_buffers[0]
        self._outputs = None if engine.is_host else engine.zeros((self._pool.size,), np.uint8)
        # The launches for each buffer that the kernels may write their outputs to, by its address.
        self._launches: dict[int, Callable[[], None]] = {
            address: engine.record(partial(self._launch_plan, address))
            for address in {engine.address(self._outputs_for(buffer)) for buffer in host_buffers}
        }
        ring_fields = self._fields() | launch_config.ring_launch(self._extent.tiles, len(self._rings))
        self._advance_rings = engine.record(partial(self._ring_kernel, ring_fields))

    def _outputs_for(self, host_buffer: NDArray[np.uint8]) -> Buffer:
        """Return the buffer that the kernels write to, for results that are to end up in a host buffer."""
        return host_buffer if self._outputs is None else self._outputs

    def _fields(self) -> dict[str, int]:
        """Return the fields of the argument that all the kernels have in common."""
        row_address = self._device.address(self._row)
        return {
            **{name: row_address + offset for name, (_, offset) in self._host_row.dtype.fields.items()},
            **self._rings.fields,
            "column_stride": self._stride,
            "output_stride": self._stride,
            "scratch": self._device.address(self._scratch),
            "rows": 1,
            "rows_before": self._extent.rows_before,
        }

    def _launch_plan(self, outputs: int) -> None:
        fields = self._fields() | {"outputs": outputs}
        for number, panel_starts in enumerate(self._host_row["panel_starts"]):
            own_fields = fields | {"panel_starts": fields["panel_starts"] + number * panel_starts.nbytes}
            self._kernels.launch(number, self._extent, own_fields, len(self._scratch))
        self._write_validity(fields | launch_config.validity_launch(len(self._plan.outputs), self._stride))

    def step(self, chunk: Chunk, band: Band, *, is_final: bool) -> tuple[NDArray[np.floating], NDArray[np.uint8]]:
        """Compute the next row, and return the plan's outputs as `layout.split_outputs` does.

        `band` is the chunk's full grid. Unless the row is final, the state stays as it was.
        """
        self._upload(chunk, band, is_final)
        is_lent = self._pool.has_free
        host_buffer = self._pool.take() if is_lent else self._spare_buffer
        outputs = self._outputs_for(host_buffer)
        self._launches[self._device.address(outputs)]()
        self._device.download(outputs, host_buffer)
        if is_final:
            # A GPU does this while the host goes on with the results.
            self._advance_rings()
            self._rings.turn()
            self._state.advance(band)
        return layout.split_outputs(self._plan, self._stride, host_buffer if is_lent else host_buffer.copy())

    def _upload(self, chunk: Chunk, band: Band, is_final: bool) -> None:
        plan = self._plan
        row = self._host_row
        # Recursive operators save no state on a row that is not the symbol's own.
        row["own_rows"][:] = band.own_rows if is_final else 0
        row["anchors"][:] = band.anchors
        row["history"][:] = layout.history(band, plan.precision)
        row["bars"][:] = band.bar_numbers
        row["panel_starts"][:, : plan.panels] = self._rings.panel_starts()
        row["row_starts"][1] = len(chunk.cells)
        row["table"][: 1 + 3 * len(self._rings)] = self._rings.table()
        calendar_grids = [layout.calendar_grid(chunk, band, node, plan.precision) for node in plan.calendar_inputs]
        for column, values in zip(row["columns"], [*chunk.values, *calendar_grids], strict=True):
            column[: len(values)] = values
        self._device.upload(self._row, self._host_bytes)

    def snapshot(self) -> Snapshot:
        """Return the state after the last final row."""
        return self._state.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of the same plan, in which no symbol lags behind."""
        self._state.restore(snapshot)
