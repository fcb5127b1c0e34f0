"""A graph as a plan: kernels in order, the panels and columns between them, and what is carried from chunk to chunk.

A plan is plain data, the same for the cuda and cpu engines and for any size of input.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from kunbatch.ir.nodes import Kind, Node, Op, reaches, topological, walked_inputs
from kunbatch.ops import rolling
from kunbatch.passes import fusion
from kunbatch.passes.fusion import KernelKind
from kunbatch.passes.simplify import simplify

# A cross-section's result has one value per bar. This is that result on a symbol's rows, missing in gaps.
_spread = Op("spread", Kind.POINTWISE, code="{0}")
# A long window's kernel only fills a panel. This takes its result to a column.
_copy = Op("copy", Kind.POINTWISE, code="{0}")


@dataclass(frozen=True)
class BufferUse:
    """Series by their place in a pool: those that earlier kernels left, and those that this one leaves."""

    loads: Mapping[Node, int]
    stores: Mapping[Node, int]


@dataclass(frozen=True)
class Kernel:
    stage: int
    groups: tuple[fusion.Group, ...]
    # A panel has a value for each row of each symbol, after a tail of earlier rows. A column has one for each bar.
    panels: BufferUse
    columns: BufferUse
    # Series by their output column.
    writes: Mapping[Node, int]

    @property
    def nodes(self) -> list[Node]:
        return [node for group in self.groups for node in group]

    @property
    def kind(self) -> KernelKind:
        return fusion.kernel_kind(self.groups[0][0])


@dataclass(frozen=True)
class Plan:
    precision: str
    # The first columns, in this order; the pooled ones follow.
    inputs: tuple[Node, ...]
    calendar_inputs: tuple[Node, ...]
    # Each distinct result once, and for each root the one that it is.
    outputs: tuple[Node, ...]
    roots: tuple[int, ...]
    # Whether the outputs have a value for each cell, gaps and rows read ahead included, and not for each bar.
    per_cell: bool
    kernels: tuple[Kernel, ...]
    panels: int
    columns: int
    # For each walked series, how many of its last rows the next chunk needs.
    look_back_rows: Mapping[Node, int]
    # For each running operator, the first of the values that it carries.
    states: Mapping[Node, int]

    @property
    def state_rows(self) -> int:
        return sum(node.op.memory for node in self.states)

    @property
    def look_back_order(self) -> list[Node]:
        """As their panels are filled, which is also how they lie in memory and in a checkpoint."""
        return [series for kernel in self.kernels for series in kernel.panels.stores if series in self.look_back_rows]

    def needs_only_bars(self, kernel: Kernel) -> bool:
        """Whether nothing reads its results in gaps or on the rows read ahead."""
        return not (self.per_cell or kernel.panels.stores or kernel.columns.stores)


def inputs_of(roots: Sequence[Node], kind: Kind = Kind.INPUT) -> tuple[Node, ...]:
    """In an order that no rewrite changes, so that every plan of the same roots takes the same chunks."""
    found = (node for node in topological(roots) if node.kind is kind)
    return tuple(sorted(found, key=lambda node: (node.op.name, sorted(map(repr, node.attributes.items())))))


def make_plan(roots: Sequence[Node], precision: str, *, stepwise: bool = False) -> Plan:
    """A stepwise plan is for checking: it keeps the graph as written, and reports every cell."""
    results = _with_spreads(roots if stepwise else simplify(roots))
    return _plan(roots, results, results, precision, stepwise)


def state_plan(plan: Plan, *, with_tails: bool) -> Plan:
    """The part of a plan that its running operators depend on, and if asked its tails. It has no outputs."""
    ends = [
        *plan.states,
        *(rolling.delay(series, n=rows) for series, rows in plan.look_back_rows.items() if with_tails),
    ]
    return _plan(ends, ends, [], plan.precision, False)


def _plan(roots: Sequence[Node], ends: Sequence[Node], results: Sequence[Node], precision: str, per_cell: bool) -> Plan:
    """It reads the inputs of `roots`, computes `ends`, and puts out `results`."""
    outputs = {node: index for index, node in enumerate(dict.fromkeys(results))}
    inputs, calendar_inputs = inputs_of(roots), inputs_of(roots, Kind.CALENDAR)
    stages = fusion.stages(list(dict.fromkeys(ends)))
    packed = [(number, groups) for number, stage in enumerate(stages) for groups in fusion.kernels(stage)]
    nodes = [dict.fromkeys(node for group in groups for node in group) for _, groups in packed]
    reads = list(map(_reads, nodes))
    panel_reads, column_reads = [each for each, _ in reads], [each for _, each in reads]

    planned = [node for stage in stages for node in stage]
    tails = {series: rows for series, rows in reaches(planned).items() if rows}
    panels, columns = _Pool(panel_reads, 0, tails), _Pool(column_reads, len(inputs) + len(calendar_inputs), {})
    kernels = []
    for index, ((stage, groups), own) in enumerate(zip(packed, nodes, strict=True)):
        writes = {node: outputs[node] for node in own if node in outputs}
        kernels.append(Kernel(stage, tuple(groups), panels.serve(index, own), columns.serve(index, own), writes))

    running = [node for node in planned if node.kind is Kind.RECURSIVE]
    return Plan(
        precision=precision,
        inputs=inputs,
        calendar_inputs=calendar_inputs,
        outputs=tuple(outputs),
        roots=tuple(outputs[node] for node in results),
        per_cell=per_cell,
        kernels=tuple(kernels),
        panels=panels.size,
        columns=columns.size,
        look_back_rows=tails,
        states=dict(zip(running, accumulate((node.op.memory for node in running), initial=0), strict=False)),
    )


def _with_spreads(roots: Sequence[Node]) -> list[Node]:
    """Only cross-sections and spreads then read a cross-section, and no column is a long window."""
    made: dict[Node, Node] = {}

    def seen_by(reader: Node | None, series: Node) -> Node:
        by_section = reader is not None and reader.kind is Kind.CROSS_SECTION
        if fusion.is_long(series) and (by_section or reader is None):
            return _copy(made[series])
        return _spread(made[series]) if series.kind is Kind.CROSS_SECTION and not by_section else made[series]

    for node in topological(roots):
        made[node] = Node(node.op, [seen_by(node, arg) for arg in node.args], node.attributes)
    return [seen_by(None, root) for root in roots]


def _reads(nodes: Mapping[Node, None]) -> tuple[list[Node], list[Node]]:
    """The panels and the columns that a kernel of these nodes needs."""
    panels, columns = list[Node](), list[Node]()
    for node in nodes:
        panels += walked_inputs(node)
        pool = columns if node.kind is Kind.CROSS_SECTION or node.op is _spread else panels
        pool += [series for series in fusion.computed_inputs(node) if series not in nodes]
    return panels, columns


class _Pool:
    """Gives a series a place from its kernel to its last reader."""

    def __init__(self, reads: Sequence[Sequence[Node]], reserved: int, tails: Mapping[Node, int]) -> None:
        self.size = reserved
        self._reads, self._tails = reads, tails
        self._last_reader = {series: index for index, loaded in enumerate(reads) for series in loaded}
        self._places: dict[Node, int] = {}
        # Each place's room for a tail; and the free ones, by that.
        self._rooms: dict[int, int] = {}
        self._free: list[tuple[int, int]] = []

    def serve(self, kernel: int, nodes: Iterable[Node]) -> BufferUse:
        loads = {series: self._places[series] for series in self._reads[kernel]}
        stores = {node: self._take(node) for node in nodes if node in self._last_reader}
        # Only now: a kernel must not write where its other threads still read.
        for series in loads:
            if self._last_reader[series] == kernel:
                place = self._places.pop(series)
                insort(self._free, (self._rooms[place], place))
        return BufferUse(loads, stores)

    def _take(self, series: Node) -> int:
        """The free place with the least room that is enough, or else with the most."""
        tail = self._tails.get(series, 0)
        fitting = min(bisect_left(self._free, (tail, 0)), len(self._free) - 1)
        room, place = self._free.pop(fitting) if self._free else (0, self.size)
        self._places[series], self._rooms[place], self.size = place, max(room, tail), max(self.size, place + 1)
        return place
