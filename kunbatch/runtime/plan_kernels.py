"""Loads a plan's compiled kernels on a device, and launches each of them on buffers that the caller owns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kunbatch.codegen.interface import STRIP_ROWS, TILE, pack_argument
from kunbatch.codegen.operator_kernels import number_operands, takes_strips
from kunbatch.codegen.table_kernels import TABLE_KERNEL_KINDS, tabulate
from kunbatch.passes.fusion import KernelKind
from kunbatch.plan import OperatorCall, Place, Plan
from kunbatch.runtime import launch_config
from kunbatch.runtime.device import Device, ThreadBlock, to_device
from kunbatch.runtime.kernel_cache import Binary
from kunbatch.runtime.launch_config import ChunkExtent, LaunchFields

_Operands = Sequence[tuple[int, float]]
# Launches a loaded kernel, given the fields of its argument, its operands and the bytes of scratch memory.
_Launch = Callable[[LaunchFields, _Operands, int], None]


def load_copy_kernel(
    device: Device, binary: Binary, block: ThreadBlock = launch_config.COPY_THREAD_BLOCK
) -> Callable[[LaunchFields], None]:
    """Load a kernel that is no part of a plan and needs no scratch memory, such as the one that copies look-backs."""
    launch = _load_block_kernel(device, binary, block)
    return lambda fields: launch(fields, (), 0)


def _load_cell_kernel(device: Device, binary: Binary) -> _Launch:
    launch = device.load_cell_kernel(binary)
    return lambda fields, operands, _: launch(pack_argument(fields, operands))


def _load_block_kernel(device: Device, binary: Binary, block: ThreadBlock) -> _Launch:
    launch = device.load_block_kernel(binary, block)
    max_blocks = device.max_thread_blocks(block)
    return lambda fields, operands, scratch_bytes: launch(
        pack_argument(launch_config.with_thread_blocks(fields, max_blocks, scratch_bytes), operands)
    )


class PlanKernels:
    """A plan's kernels and their run-time tables, loaded on a device."""

    def __init__(self, device: Device, plan: Plan, binaries: Sequence[Binary], widest_row: int) -> None:
        """`binaries` has an entry for each kernel of the plan. `widest_row` is the most bars on one calendar row."""
        self._device = device
        self._plan = plan
        self._item_bytes = np.dtype(plan.precision).itemsize
        blocks = launch_config.thread_blocks(widest_row, self._item_bytes)
        # For each kind of kernel, the number of its thread blocks that can run at once.
        self.max_blocks = {kind: device.max_thread_blocks(block) for kind, block in blocks.items()}

        # Many of a plan's kernels may have the same binary, which is loaded once.
        kinds = {binary.path: (binary, kernel.kind) for kernel, binary in zip(plan.kernels, binaries, strict=True)}
        loaded = {
            path: _load_cell_kernel(device, binary)
            if kind is KernelKind.CELLS
            else _load_block_kernel(device, binary, blocks[kind])
            for path, (binary, kind) in kinds.items()
        }
        self._launches = [loaded[binary.path] for binary in binaries]
        self._tables = [
            to_device(device, tabulate(plan, kernel)[1])
            if kernel.kind in TABLE_KERNEL_KINDS and not kernel.call
            else None
            for kernel in plan.kernels
        ]

    def launch(
        self,
        number: int,
        extent: ChunkExtent,
        fields: LaunchFields,
        scratch_bytes: int,
        panel_starts: Sequence[int] = (),
    ) -> None:
        """Launch the plan's kernel with this number. Only a precompiled operator needs `panel_starts`."""
        plan = self._plan
        kernel = plan.kernels[number]
        if (table := self._tables[number]) is not None:
            fields = fields | {"table": self._device.address(table)}
        operands: _Operands = ()
        if kernel.call:
            (node,) = kernel.nodes
            operands = self._operands(kernel.call, fields, panel_starts)
            fields = fields | {"writes_column": bool(kernel.columns.stores or kernel.writes)}
            if node in plan.states:
                # The operator takes its state from the first row.
                fields["states"] += plan.states[node] * fields["tiles"] * TILE * np.dtype(np.float64).itemsize
            if takes_strips(node):
                strips, own_strips = (math.ceil(rows / STRIP_ROWS) for rows in (extent.rows, extent.own_rows))
                extent = replace(extent, rows=strips, own_rows=own_strips)
        for launch_fields in launch_config.launches(plan, kernel, extent, scratch_bytes):
            self._launches[number](fields | launch_fields, operands, scratch_bytes)

    def _operands(self, call: OperatorCall, fields: LaunchFields, panel_starts: Sequence[int]) -> _Operands:
        """Return the operands of a precompiled operator. It finds an output by its distance from the columns."""
        operands: list[tuple[int, float]] = []
        for place, number in call.buffers:
            match place:
                case Place.PANEL:
                    operands.append((panel_starts[int(number)], 0))
                case Place.COLUMN:
                    operands.append((int(number) * fields["column_stride"], 0))
                case Place.OUTPUT:
                    first_output = (fields["outputs"] - fields["columns"]) // self._item_bytes
                    operands.append((first_output + int(number) * fields["output_stride"], 0))
                case Place.CONSTANT:
                    operands.append((-1, number))
        return operands + number_operands(call.numbers)
