"""Turns a plan of fused kernels into one that calls a precompiled operator for each node, and so compiles little.

Both plans take the same chunks, compute bit-identical results, and lay out their state in the same way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kunbatch.codegen.operator_kernels import FROM_COLUMN, FROM_GRID, FROM_PANEL, operand_series, operator_kernel
from kunbatch.ir.analysis import walked_inputs
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.passes.insert_copies import COPIES, SCATTER
from kunbatch.plan import BufferPool, BufferUse, Kernel, OperatorCall, Place, Plan

# A series, and where it is.
Placed = tuple[Node, Place]
# The operator that copies each kind of input from its column to a panel.
_LOADS = {Kind.INPUT: FROM_COLUMN, Kind.CALENDAR: FROM_GRID}
# The panel for results that nothing reads, as in a plan that is run only for its state.
_UNREAD_PANEL = 0


@dataclass(frozen=True)
class _Step:
    """One call of an operator, before any buffers are assigned."""

    # The node whose operator is called.
    node: Node
    result: Placed
    operands: Sequence[Placed]


def operator_plan(plan: Plan) -> Plan | None:
    """Return the plan with precompiled operators in place of its kernels, or None if they cannot compute it."""
    nodes = [node for kernel in plan.kernels for node in kernel.nodes]
    # Such an operator reads its constant from a panel, which would need a look-back buffer that `plan` does not have.
    walks_a_constant = (
        node.kind in (Kind.WINDOW, Kind.SHIFT) and any(series.kind is Kind.CONSTANT for series in operand_series(node))
        for node in nodes
    )
    if plan.per_cell or any(walks_a_constant):
        return None
    writer = _StepWriter()
    for kernel in plan.kernels:
        for node in kernel.nodes:
            writer.add(node, kernel)
    return _assign_buffers(plan, writer.steps)


class _StepWriter:
    """Collects the steps that compute a plan's nodes, and that copy each one to wherever it is read."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        # The inputs that have been copied to a panel for their current rows.
        self._loaded: set[Node] = set()

    def add(self, node: Node, kernel: Kernel) -> None:
        """Add the steps for one node of a fused kernel."""
        if node.kind is Kind.CROSS_SECTION:
            operands = [_in_place(series, Place.COLUMN) for series in operand_series(node)]
            self.steps.append(_Step(node, (node, Place.OUTPUT if node in kernel.writes else Place.COLUMN), operands))
            return
        self.steps.append(self._into_panel(node))
        for place, nodes in ((Place.COLUMN, kernel.columns.stores), (Place.OUTPUT, kernel.writes)):
            if node in nodes:
                self.steps.append(_Step(FROM_PANEL(node), (node, place), [(node, Place.PANEL)]))

    def _into_panel(self, node: Node) -> _Step:
        """Return the step that computes a node into a panel."""
        result = node, Place.PANEL
        if node.kind in _LOADS:
            return _Step(_LOADS[node.kind](node), result, [(node, Place.COLUMN)])
        if node.kind is Kind.CONSTANT:
            return _Step(FROM_PANEL(node), result, [(node, Place.CONSTANT)])
        if node.op is SCATTER:
            return _Step(FROM_COLUMN(*node.args), result, [(node.args[0], Place.COLUMN)])
        called = FROM_PANEL(*node.args) if node.op in COPIES else node
        walked = walked_inputs(node)
        operands = [
            (series, Place.PANEL) if series in walked else self._current(series) for series in operand_series(node)
        ]
        return _Step(called, result, operands)

    def _current(self, series: Node) -> Placed:
        """Return where an operator finds a series' current row, and add a step that puts it there if necessary."""
        if series.kind not in _LOADS:
            return _in_place(series, Place.PANEL)
        # The input's own panel may be filled only later, as the look-back buffers must keep their order.
        copy = _LOADS[series.kind](series)
        if series not in self._loaded:
            self._loaded.add(series)
            self.steps.append(_Step(copy, (copy, Place.PANEL), [(series, Place.COLUMN)]))
        return copy, Place.PANEL


def _in_place(series: Node, place: Place) -> Placed:
    return series, Place.CONSTANT if series.kind is Kind.CONSTANT else place


def _pooled_reads(step: _Step, place: Place) -> list[Node]:
    """Return the series that a step reads from the pool of panels, or from the pool of columns."""
    read = [series for series, own_place in step.operands if own_place is place]
    if place is Place.PANEL:
        return read
    # A cross-section reads a copy of a calendar input, as that input's own column has a value for each cell.
    return [] if step.node.op is FROM_GRID else [series for series in read if series.kind is not Kind.INPUT]


def _assign_buffers(plan: Plan, steps: Sequence[_Step]) -> Plan:
    """Return a plan with a kernel for each step."""
    input_columns = {node: number for number, node in enumerate(plan.inputs + plan.calendar_inputs)}
    outputs = {node: number for number, node in enumerate(plan.outputs)}

    def reads(place: Place) -> list[list[Node]]:
        return [_pooled_reads(step, place) for step in steps]

    panel_pool = BufferPool(reads(Place.PANEL), reserved=_UNREAD_PANEL + 1, look_back_rows=plan.look_back_rows)
    column_pool = BufferPool(reads(Place.COLUMN), reserved=len(input_columns), look_back_rows={})
    kernels = []
    for index, step in enumerate(steps):
        result, place = step.result
        panels = panel_pool.assign(index, [result] if place is Place.PANEL else [])
        columns = column_pool.assign(index, [result] if place is Place.COLUMN else [])
        writes = {result: outputs[result]} if place is Place.OUTPUT else {}
        result_buffer = {**panels.stores, **columns.stores, **writes}.get(result, _UNREAD_PANEL)
        buffers = [
            (place, result_buffer),
            *(_buffer(operand, panels, columns, input_columns) for operand in step.operands),
        ]
        operator = operator_kernel(step.node, plan.precision)
        call = OperatorCall(operator.source, buffers, operator.numbers)
        kernels.append(Kernel(index, ((step.node,),), panels, columns, writes, call))
    return replace(plan, kernels=tuple(kernels), panels=panel_pool.size, columns=column_pool.size)


def _buffer(
    operand: Placed, panels: BufferUse, columns: BufferUse, input_columns: dict[Node, int]
) -> tuple[Place, float]:
    """Return an operand's place, and the number of its buffer or else its value."""
    series, place = operand
    if place is Place.CONSTANT:
        return place, series.attributes["value"]
    if place is Place.PANEL:
        return place, panels.loads[series]
    return place, columns.loads[series] if series in columns.loads else input_columns[series]
