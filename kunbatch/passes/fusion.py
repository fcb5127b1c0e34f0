"""Decides which nodes share a kernel: splits the graph into stages, and packs each stage into a few kernels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from kunbatch.ir.analysis import current_inputs, per_row_terms, series_inputs, topological, walked_inputs
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind

# A group is a list of nodes that feed each other or read the same series, and so share loops and sorts. Each node comes
# after its inputs.
Group = tuple[Node, ...]

# The most that one group may cost. This bounds a kernel's registers and compile time, which both grow faster than the
# kernel's length.
_KERNEL_BUDGET = 640
# Unrelated groups share a kernel only up to this total cost, so that registers remain for their rarely taken branches.
_PACKING_BUDGET = 320
# Costs are in units of one simple pointwise operator.
_TRANSCENDENTAL_COST = 12
_WINDOW_COST = 6
_ACCUMULATOR_COST = 20
_RECURSIVE_COST = 12
_CROSS_SECTION_COST = 2
_LONG_WINDOW_COST = 100


class KernelKind(IntEnum):
    """The kind of a kernel, named after the items that it processes in parallel.

    The last stage has the first kind listed here, the stage before it has the second kind, and so on in a cycle. Empty
    stages are dropped.
    """

    # Each row of each symbol, for pointwise operators, shifts and short windows.
    CELLS = 0
    # Each time, for cross-sections.
    TIMES = 1
    # Each symbol, for recursive operators.
    SYMBOLS = 2
    # Each block of a symbol's rows, for long windows whose partial results can be merged.
    BLOCKS = 3
    # Each stretch of a symbol's rows, for long ranks and quantiles.
    STRETCHES = 4


@dataclass(frozen=True)
class PackedKernel:
    """The groups that share one kernel, before any buffers are assigned."""

    stage: int
    groups: list[Group]

    @property
    def nodes(self) -> list[Node]:
        return [node for group in self.groups for node in group]


def is_long_window(node: Node) -> bool:
    """Return whether a node is a window that is computed by scans or by sorting, instead of by walking its rows.

    A window whose argument uses now() or age() is walked at any length, because the values of its rows differ from one
    window to the next. A window over a constant is also always walked.
    """
    if node.kind is not Kind.WINDOW or node.window_length <= node.window_kernel.longest_walk:
        return False
    return not any(arg.unbound or arg.kind is Kind.CONSTANT for arg in node.args)


def kernel_kind(node: Node) -> KernelKind:
    """Return the kind of kernel that computes a node."""
    if is_long_window(node):
        return KernelKind.STRETCHES if node.window_kernel.sorting_class else KernelKind.BLOCKS
    if node.kind is Kind.CROSS_SECTION:
        return KernelKind.TIMES
    if node.kind is Kind.RECURSIVE:
        return KernelKind.SYMBOLS
    return KernelKind.CELLS


def is_directly_readable(series: Node, reader: Node) -> bool:
    """Return whether the kernel of the node `reader` can read the series' current row without computing it first."""
    if series.kind is Kind.CALENDAR:
        return reader.kind is not Kind.CROSS_SECTION
    return series.kind in (Kind.CONSTANT, Kind.INPUT)


def computed_inputs(node: Node) -> list[Node]:
    """Return the series that a node reads at the current time and that some kernel must compute."""
    return [series for series in current_inputs(node) if not is_directly_readable(series, node)]


def split_into_stages(outputs: Sequence[Node]) -> list[list[Node]]:
    """Return the nodes to compute, as stages in the order in which they run. Each stage has one kind of kernel.

    A series must be complete before a window, shift or cross-section reads it, so those operators go in a later stage
    than the series. Each node goes in the latest stage possible. As a result, windows over input columns share a stage
    with windows over computed series.
    """
    order = topological(outputs, series_inputs)
    # For each node to compute, the number of stages between its own and the last.
    distance = dict.fromkeys(outputs, 0)
    for node in reversed(order):
        if node not in distance:
            continue
        # If the node's stage has the wrong kind of kernel, move the node to the nearest earlier stage of the right
        # kind.
        distance[node] += (kernel_kind(node) - distance[node]) % len(KernelKind)
        for series in walked_inputs(node):
            distance[series] = max(distance.get(series, 0), distance[node] + 1)
        stages_earlier = 1 if node.kind is Kind.CROSS_SECTION else 0
        for series in computed_inputs(node):
            distance[series] = max(distance.get(series, 0), distance[node] + stages_earlier)

    stages = defaultdict(list)
    for node in order:
        if node in distance:
            stages[distance[node]].append(node)
    return [stages[stage_distance] for stage_distance in sorted(stages, reverse=True)]


def pack_into_kernels(stages: Sequence[Sequence[Node]]) -> list[PackedKernel]:
    """Return the kernels for all stages, in the order in which they run.

    Related nodes share a kernel if their cost is within its budget.
    """
    kernels: list[PackedKernel] = []
    for number, stage in enumerate(stages):
        # A kernel never spans two stages, so each stage starts with no budget left.
        budget = 0
        for related in _related_sets(stage):
            for group, cost in _split_by_budget(related):
                if cost > budget:
                    kernels.append(PackedKernel(number, []))
                    budget = _PACKING_BUDGET
                kernels[-1].groups.append(group)
                budget -= cost
    return kernels


def _related_sets(stage: Sequence[Node]) -> list[list[Node]]:
    """Partition a stage, by union-find, into sets of nodes that feed each other or share work."""
    parents = {node: node for node in stage}

    def find(node: Node) -> Node:
        while parents[node] is not node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    first_user: dict[object, Node] = {}
    for node in stage:
        linked = [series for series in computed_inputs(node) if series in parents]
        linked += [first_user.setdefault(work, node) for work in _shareable_work(node)]
        for other in linked:
            parents[find(other)] = find(node)

    sets = defaultdict(list)
    for node in stage:
        sets[find(node)].append(node)
    return list(sets.values())


def _shareable_work(node: Node) -> Sequence[object]:
    """Return a key for each scan, walk or sort that a node needs. Nodes with the same key can share that work."""
    if is_long_window(node):
        kernel = node.window_kernel
        return [] if kernel.sorting_class else [(kernel.shared_sums, node.args, node.window_length)]
    if node.kind is Kind.WINDOW:
        return walked_inputs(node)
    if node.kind is Kind.CROSS_SECTION:
        return [node.args]
    return []


def _split_by_budget(nodes: Sequence[Node]) -> Iterator[tuple[Group, int]]:
    """Split related nodes into consecutive groups that fit the kernel budget, and yield each group with its cost.

    Any two neighbouring groups together exceed the budget. So they go into different kernels, and any series that
    passes between them is stored in a buffer.
    """
    start = 0
    total = 0
    accumulators: set[object] = set()
    for index, node in enumerate(nodes):
        cost = _cost(node, accumulators)
        if total + cost > _KERNEL_BUDGET and index > start:
            yield tuple(nodes[start:index]), total
            start = index
            total = 0
            accumulators.clear()
            cost = _cost(node, accumulators)
        total += cost
    yield tuple(nodes[start:]), total


def _cost(node: Node, accumulators: set[object]) -> int:
    """Return the cost of adding a node to a group that already has these accumulators.

    If the node needs a new accumulator, also add it to `accumulators`.
    """
    if node.kind is Kind.CROSS_SECTION:
        return _CROSS_SECTION_COST
    if is_long_window(node):
        return _LONG_WINDOW_COST
    if node.kind is Kind.RECURSIVE:
        return _RECURSIVE_COST + len(per_row_terms(node.args))
    if node.kind is not Kind.WINDOW:
        # Only the transcendental functions, such as log and exp, have a non-zero `ulps`.
        return _TRANSCENDENTAL_COST if node.op.ulps else 1
    key = node.window_kernel.shared_sums, node.args
    if key in accumulators:
        return _WINDOW_COST
    accumulators.add(key)
    # An accumulator has a sum for each pair of its series.
    pairs = math.comb(len(node.args), 2)
    return _WINDOW_COST + _ACCUMULATOR_COST * max(1, pairs) + len(per_row_terms(node.args))
