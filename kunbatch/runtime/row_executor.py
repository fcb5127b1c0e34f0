"""Runs a plan's kernels on one calendar row at a time, with as little delay as possible.

Each row has the same launches with the same arguments, so they are recorded once. All that differs from row to row
reaches the kernels through the device's memory.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Band, Chunk
from kunbatch.codegen import layout
from kunbatch.codegen.render import row_sources
from kunbatch.plan import Plan
from kunbatch.runtime import launch_config
from kunbatch.runtime.engine import Snapshot
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.launch_config import ChunkExtent
from kunbatch.runtime.plan_kernels import PlanKernels, load_copy_kernel
from kunbatch.runtime.rings import Rings
from kunbatch.runtime.stream_state import LaneState

# A chunk's scratch memory follows its rows. With one row's share, few cross-sections could run side by side.
_SCRATCH_BUDGET = 128 << 20


class RowExecutor:
    """Computes full grids of one row. It takes the same kernels and snapshots as KernelExecutor."""

    def __init__(self, engine: CompiledEngine, plan: Plan, lanes: int, rows: int) -> None:
        """`lanes` must be whole tiles, and `rows` is the most rows of a symbol. Call `restore` before the first row."""
        self._device = engine
        self._plan = plan
        self._rings = Rings(engine, plan, lanes, rows)
        self._state = LaneState(self._rings, 1 + len(self._rings), lanes)

        # These arrays are fields of the kernel argument. They are one struct, because each upload to a GPU takes time.
        fields = [
            ("own_rows", np.float64, (lanes,)),
            ("anchors", np.float64, (lanes,)),
            ("history", plan.precision, (lanes,)),
            ("bars", np.int32, (lanes,)),
            ("panel_starts", np.int64, (len(plan.kernels), plan.panels)),
            ("row_starts", np.int32, (2,)),
            ("table", np.int32, (len(self._rings), 3)),
        ]
        self._host_row = np.zeros(1, np.dtype(fields, align=True))
        self._row = engine.zeros((self._host_row.nbytes,), np.uint8)

        stride = layout.column_stride(lanes)
        self._host_inputs = np.zeros((len(plan.inputs) + len(plan.calendar_inputs), stride), plan.precision)
        self._columns = engine.zeros((plan.columns, stride), plan.precision)
        output_memory = engine.host_memory(len(plan.outputs) * stride * self._host_inputs.itemsize)
        self._host_outputs = np.frombuffer(output_memory, plan.precision).reshape(-1, stride)
        self._outputs = self._host_outputs if engine.is_host else engine.zeros(self._host_outputs.shape, plan.precision)

        *binaries, ring_binary = engine.build(row_sources(plan))
        self._kernels = PlanKernels(engine, plan, binaries, lanes)
        self._ring_kernel = load_copy_kernel(engine, ring_binary)
        # Rows that a symbol lacks are NaN in its rings, so the kernels may read as far back as the rings go.
        self._extent = ChunkExtent(lanes, rows=1, own_rows=1, rows_before=rows, anchor=rows)
        scratch_bytes = launch_config.scratch_bytes(plan, self._extent, self._kernels.max_blocks, _SCRATCH_BUDGET)
        self._scratch = engine.zeros((scratch_bytes,), np.uint8)
        self._compute = engine.record(self._launch_plan)
        self._advance_rings = engine.record(self._launch_ring_kernel)

    def _fields(self) -> dict[str, int]:
        """Return the fields of the argument that all the kernels have in common."""
        address = self._device.address
        row_fields = self._host_row.dtype.fields
        assert row_fields is not None
        return {
            **{name: address(self._row) + offset for name, (_, offset, *_) in row_fields.items()},
            **self._rings.fields,
            "columns": address(self._columns),
            "column_stride": self._columns.shape[1],
            "outputs": address(self._outputs),
            "output_stride": self._outputs.shape[1],
            "scratch": address(self._scratch),
            "rows": 1,
            "rows_before": self._extent.rows_before,
        }

    def _launch_plan(self) -> None:
        fields = self._fields()
        for number, panel_starts in enumerate(self._host_row["panel_starts"][0]):
            own_fields = fields | {"panel_starts": fields["panel_starts"] + number * panel_starts.nbytes}
            self._kernels.launch(number, self._extent, own_fields, len(self._scratch))

    def _launch_ring_kernel(self) -> None:
        self._ring_kernel(self._fields() | {"items": self._extent.tiles, "tasks": 1, "steps": len(self._rings)})

    def step(self, chunk: Chunk, band: Band, *, is_final: bool) -> NDArray[np.floating]:
        """Compute the next row, and return the plan's outputs as [output, bar]. The next step overwrites that array.

        `band` is the chunk's full grid. Unless the row is final, the state stays as it was.
        """
        self._upload(chunk, band, is_final)
        self._compute()
        self._device.download(self._outputs, self._host_outputs)
        if is_final:
            # A GPU does this while the host goes on with the results.
            self._advance_rings()
            self._rings.turn()
            self._state.advance(band)
        return self._host_outputs[:, : len(chunk.cells)]

    def _upload(self, chunk: Chunk, band: Band, is_final: bool) -> None:
        plan = self._plan
        row = self._host_row
        # Recursive operators save no state on a row that is not the symbol's own.
        row["own_rows"] = band.own_rows if is_final else 0
        row["anchors"] = band.anchors
        row["history"] = layout.history(band, plan.precision)
        row["bars"] = band.bar_numbers
        row["panel_starts"] = self._rings.panel_starts()
        row["row_starts"] = 0, len(chunk.cells)
        row["table"] = self._rings.table()
        self._device.upload(self._row, row.view(np.uint8))

        calendar_grids = [layout.calendar_grid(chunk, band, node, plan.precision) for node in plan.calendar_inputs]
        for column, values in zip(self._host_inputs, [*chunk.values, *calendar_grids], strict=True):
            column[: len(values)] = values
        self._device.upload(self._columns[: len(self._host_inputs)], self._host_inputs)

    def snapshot(self) -> Snapshot:
        """Return the state after the last final row."""
        return self._state.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of the same plan, in which no symbol lags behind."""
        self._state.restore(snapshot)
