"""Turns a graph into a plan: the kernels in order, the buffers between them, and the state kept between chunks.

A plan is plain data. It is the same for the cuda and cpu engines, and for any size of input.

Kernels pass series to each other in two kinds of buffer. A panel has a value for each row of each symbol, preceded by
a look-back buffer of earlier rows. A column has one value for each bar.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kunbatch.ir.analysis import look_back_buffer_rows, topological, walked_inputs
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops import rolling
from kunbatch.passes import fusion
from kunbatch.passes.fusion import KernelKind
from kunbatch.passes.insert_copies import SCATTER, insert_copies
from kunbatch.passes.share_regressions import share_regressions
from kunbatch.passes.simplify import simplify


@dataclass(frozen=True)
class BufferUse:
    """One kernel's reads and writes in a pool of buffers. Both map a series to the number of its buffer."""

    # The series that the kernel reads, which earlier kernels wrote.
    loads: Mapping[Node, int]
    # The series that the kernel writes for later kernels.
    stores: Mapping[Node, int]


class Place(Enum):
    """Where a precompiled operator finds one of its series, or leaves its result."""

    PANEL = auto()
    COLUMN = auto()
    OUTPUT = auto()
    CONSTANT = auto()


@dataclass(frozen=True)
class OperatorCall:
    """A precompiled operator, with the operands that make it compute one node (see codegen/operator_kernels.py)."""

    source: str
    # The result and then each series: its place, and the number of its buffer or else its value.
    buffers: Sequence[tuple[Place, float]]
    numbers: Sequence[float]


@dataclass(frozen=True)
class Kernel:
    """One kernel of a plan: the nodes that it computes, and the buffers that it reads and writes."""

    # The number of its stage. All kernels of a stage have the same kind.
    stage: int
    groups: tuple[fusion.Group, ...]
    panels: BufferUse
    columns: BufferUse
    # The outputs that it computes, each with the number of its output column.
    writes: Mapping[Node, int]
    # The precompiled operator that does the work, or None if the kernel is generated for this plan.
    call: OperatorCall | None = None

    @property
    def nodes(self) -> list[Node]:
        return [node for group in self.groups for node in group]

    @property
    def kind(self) -> KernelKind:
        return fusion.kernel_kind(self.groups[0][0])


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that an engine requires to compute a graph, one chunk at a time."""

    precision: str
    # The inputs fill the first columns, in this order. The calendar inputs fill the next columns, and the pooled
    # columns come last.
    inputs: tuple[Node, ...]
    calendar_inputs: tuple[Node, ...]
    # The distinct results. Roots that simplify to the same node share an output.
    outputs: tuple[Node, ...]
    # For each root, the index of its result in `outputs`.
    roots: tuple[int, ...]
    # Whether the outputs have a value for each cell, including gaps and look-ahead rows. If not, they have a value for
    # each bar.
    per_cell: bool
    kernels: tuple[Kernel, ...]
    # The numbers of panels and of columns to allocate.
    panels: int
    columns: int
    # For each series that has a look-back buffer, the number of its last rows that the next chunk reads.
    look_back_rows: Mapping[Node, int]
    # For each recursive operator, the offset of its state among the values that are kept for each symbol.
    states: Mapping[Node, int]

    @property
    def state_rows(self) -> int:
        """The number of float64 values that all the recursive operators together keep for each symbol."""
        return sum(node.state_rows for node in self.states)

    @property
    def look_back_order(self) -> list[Node]:
        """The series that have look-back buffers, in the order in which kernels fill their panels.

        The buffers lie in this order both in memory and in a checkpoint.
        """
        return [series for kernel in self.kernels for series in kernel.panels.stores if series in self.look_back_rows]

    def needs_only_bars(self, kernel: Kernel) -> bool:
        """Return whether a kernel may skip gaps and look-ahead rows, because nothing reads its results there."""
        return not (self.per_cell or kernel.panels.stores or kernel.columns.stores)


def make_plan(roots: Sequence[Node], precision: str, *, stepwise: bool = False, inputs: Sequence[Node] = ()) -> Plan:
    """Return the plan that computes the roots.

    1. Simplify the graph, using only rewrites that keep every result bit-identical.
    2. Insert a copy wherever a series must move between a column and a panel.
    3. Split the graph into stages, so that a series is complete before a window or cross-section reads it.
    4. Pack each stage into as few kernels as the budget allows, and merge the regressions that can share work.
    5. Assign a pooled buffer to each series that passes between kernels, and a position to each recursive state.

    A `stepwise` plan is for validation. It skips step 1, so that the graph stays as written, and it reports every cell.
    `inputs` are further inputs that the chunks have, although the roots do not read them.
    """
    simplified = roots if stepwise else simplify(roots)
    results = insert_copies(simplified, per_cell=stepwise)
    stages = fusion.split_into_stages(results)
    packed = share_regressions(fusion.pack_into_kernels(stages))
    read = [*roots, *inputs]
    return _assign_buffers(stages, packed, roots=read, results=results, precision=precision, per_cell=stepwise)


def state_plan(plan: Plan, *, with_look_back_buffers: bool) -> Plan:
    """Return the part of a plan that computes its recursive states. The new plan has no outputs.

    With `with_look_back_buffers`, it also fills all of the plan's look-back buffers.
    """
    roots = list(plan.states)
    if with_look_back_buffers:
        # To make the new plan keep a look-back buffer, add a delay that is as long as that buffer.
        roots += [rolling.delay(series, n=rows) for series, rows in plan.look_back_rows.items()]
    stages = fusion.split_into_stages(roots)
    packed = fusion.pack_into_kernels(stages)
    return _assign_buffers(stages, packed, roots=roots, results=[], precision=plan.precision, per_cell=False)


def inputs_of(roots: Sequence[Node], kind: Kind = Kind.INPUT) -> tuple[Node, ...]:
    """Return the nodes of the given kind that the roots depend on. By default, these are the input nodes.

    They are sorted by name and attributes. No rewrite changes that order, so all plans for the same roots accept the
    same chunks.
    """
    found = (node for node in topological(roots) if node.kind is kind)
    return tuple(sorted(found, key=lambda node: (node.op.name, sorted(map(repr, node.attributes.items())))))


def _assign_buffers(
    stages: Sequence[Sequence[Node]],
    packed: Sequence[fusion.PackedKernel],
    *,
    roots: Sequence[Node],
    results: Sequence[Node],
    precision: str,
    per_cell: bool,
) -> Plan:
    """Assign buffers to the packed kernels, and return a plan that reads the inputs of `roots` and writes `results`."""
    inputs = inputs_of(roots)
    calendar_inputs = inputs_of(roots, Kind.CALENDAR)
    outputs = {node: index for index, node in enumerate(dict.fromkeys(results))}
    nodes = [node for stage in stages for node in stage]
    look_back_rows = {series: rows for series, rows in look_back_buffer_rows(nodes).items() if rows}

    reads = [_buffer_reads(kernel.nodes) for kernel in packed]
    panel_pool = BufferPool([panels for panels, _ in reads], reserved=0, look_back_rows=look_back_rows)
    reserved = len(inputs) + len(calendar_inputs)
    column_pool = BufferPool([columns for _, columns in reads], reserved=reserved, look_back_rows={})
    kernels = []
    for index, kernel in enumerate(packed):
        panels = panel_pool.assign(index, kernel.nodes)
        columns = column_pool.assign(index, kernel.nodes)
        writes = {node: outputs[node] for node in kernel.nodes if node in outputs}
        kernels.append(Kernel(kernel.stage, tuple(kernel.groups), panels, columns, writes))

    return Plan(
        precision=precision,
        inputs=inputs,
        calendar_inputs=calendar_inputs,
        outputs=tuple(outputs),
        roots=tuple(outputs[node] for node in results),
        per_cell=per_cell,
        kernels=tuple(kernels),
        panels=panel_pool.size,
        columns=column_pool.size,
        look_back_rows=look_back_rows,
        states=_state_offsets(nodes),
    )


def _state_offsets(nodes: Iterable[Node]) -> dict[Node, int]:
    """Lay the states of the recursive operators end to end, and return the offset of each."""
    offsets = {}
    offset = 0
    for node in nodes:
        if node.kind is Kind.RECURSIVE:
            offsets[node] = offset
            offset += node.state_rows
    return offsets


def _buffer_reads(nodes: Collection[Node]) -> tuple[list[Node], list[Node]]:
    """Return the series that a kernel of these nodes reads from panels, and those that it reads from columns."""
    own = set(nodes)
    panels: list[Node] = []
    columns: list[Node] = []
    for node in nodes:
        panels += walked_inputs(node)
        from_other_kernels = [series for series in fusion.computed_inputs(node) if series not in own]
        if node.kind is Kind.CROSS_SECTION or node.op is SCATTER:
            columns += from_other_kernels
        else:
            panels += from_other_kernels
    return panels, columns


class BufferPool:
    """Assigns numbered buffers to series, and reuses a buffer after the last kernel that reads it."""

    def __init__(self, reads: Sequence[Sequence[Node]], reserved: int, look_back_rows: Mapping[Node, int]) -> None:
        """`reads` lists the series that each kernel reads. The first `reserved` buffers are never assigned."""
        self.size = reserved
        self._reads = reads
        self._look_back_rows = look_back_rows
        self._last_reader = {series: index for index, loaded in enumerate(reads) for series in loaded}
        self._buffers: dict[Node, int] = {}
        # For each buffer, the number of look-back rows that it has space for.
        self._capacities: dict[int, int] = {}
        # The unused buffers, as sorted pairs of (capacity, buffer).
        self._unused: list[tuple[int, int]] = []

    def assign(self, kernel: int, nodes: Iterable[Node]) -> BufferUse:
        """Return the buffers of the kernel with this index, which computes `nodes`. Call it for each kernel in turn."""
        loads = {series: self._buffers[series] for series in self._reads[kernel]}
        stores = {node: self._allocate(node) for node in nodes if node in self._last_reader}
        # Release buffers only after allocating: a kernel must not write to a buffer that its other threads still read.
        for series in loads:
            if self._last_reader[series] == kernel:
                buffer = self._buffers.pop(series)
                insort(self._unused, (self._capacities[buffer], buffer))
        return BufferUse(loads, stores)

    def _allocate(self, series: Node) -> int:
        """Take the smallest unused buffer that is large enough.

        Failing that, grow the largest unused buffer. If no buffer is unused, add a new buffer.
        """
        rows = self._look_back_rows.get(series, 0)
        if self._unused:
            best = min(bisect_left(self._unused, (rows, 0)), len(self._unused) - 1)
            _, buffer = self._unused.pop(best)
        else:
            buffer = self.size
            self.size += 1
        self._buffers[series] = buffer
        self._capacities[buffer] = max(self._capacities.get(buffer, 0), rows)
        return buffer
