"""Which nodes share a kernel: the graph is cut into stages, and each stage packed into few kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum

from kunbatch.ir.nodes import Kind, Node, current_inputs, per_row_terms, series_inputs, topological, walked_inputs

# Nodes that feed one another or read the same series, in an order that computes them. They share loops and sorts.
Group = tuple[Node, ...]

# The budget bounds a kernel's registers and compile time, both of which grow faster than its length.
_KERNEL_BUDGET = 640
# Groups that share nothing are only put together up to this, which leaves their rare paths room in the registers.
_PACKING_BUDGET = 320
_TRANSCENDENTAL_COST = 12
_WINDOW_COST = 6
_ACCUMULATOR_COST = 20
_RUNNING_COST = 12
_SECTION_COST = 2
_LONG_WINDOW_COST = 100


class KernelKind(IntEnum):
    """What a kernel does in parallel. Counted back from the last stage, the stages take these in turn."""

    # Every row of every symbol: pointwise operators and windows.
    CELLS = 0
    # Every time: cross-sections.
    TIMES = 1
    # Every symbol: running operators.
    SYMBOLS = 2
    # Every block of a symbol's rows: long windows whose parts merge.
    BLOCKS = 3
    # Every stretch of a symbol's rows: long ranks and quantiles.
    STRETCHES = 4


def is_long(node: Node) -> bool:
    """Whether it is a window that is not walked. A custom reduction's rows differ from window to window, so it is."""
    if node.kind is not Kind.WINDOW or node.attributes["n"] <= node.method.longest_walk:
        return False
    return not any(arg.free or arg.kind is Kind.CONSTANT for arg in node.args)


def kernel_kind(node: Node) -> KernelKind:
    if is_long(node):
        return KernelKind.STRETCHES if node.method.in_order else KernelKind.BLOCKS
    return {Kind.CROSS_SECTION: KernelKind.TIMES, Kind.RECURSIVE: KernelKind.SYMBOLS}.get(node.kind, KernelKind.CELLS)


def is_at_hand(series: Node, reader: Node) -> bool:
    """Whether a kernel has a series' current row without another kernel's help."""
    return series.kind in (Kind.CONSTANT, Kind.INPUT) or (
        series.kind is Kind.CALENDAR and reader.kind is not Kind.CROSS_SECTION
    )


def computed_inputs(node: Node) -> list[Node]:
    return [series for series in current_inputs(node) if not is_at_hand(series, node)]


def stages(outputs: Sequence[Node]) -> list[list[Node]]:
    """A series must be complete before it is walked or ranked, so its readers come a stage later.

    Each node goes to the latest stage that allows, which brings windows over raw and over computed series together.
    """
    order = topological(outputs, series_inputs)
    distance = dict.fromkeys(outputs, 0)
    for node in reversed(order):
        if node not in distance:
            continue
        distance[node] += (kernel_kind(node) - distance[node]) % len(KernelKind)
        waits = [(series, 1) for series in walked_inputs(node)]
        waits += [(series, int(node.kind is Kind.CROSS_SECTION)) for series in computed_inputs(node)]
        for series, wait in waits:
            distance[series] = max(distance.get(series, 0), distance[node] + wait)
    by_distance = defaultdict(list)
    for node in order:
        if node in distance:
            by_distance[distance[node]].append(node)
    return [by_distance[each] for each in sorted(by_distance, reverse=True)]


def kernels(stage: Sequence[Node]) -> list[list[Group]]:
    packed: list[list[Group]] = []
    room = 0
    for related in _related(stage):
        for group, cost in _cut(related):
            if cost > room:
                packed.append([])
                room = _PACKING_BUDGET
            packed[-1].append(group)
            room -= cost
    return packed


def _related(stage: Sequence[Node]) -> list[list[Node]]:
    leaders = {node: node for node in stage}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    first_reader: dict[object, Node] = {}
    for node in stage:
        linked = [series for series in computed_inputs(node) if series in leaders]
        if is_long(node):
            shared = node if node.method.in_order else (node.method.accumulator, node.args, node.attributes["n"])
            linked.append(first_reader.setdefault(shared, node))
        elif node.kind is Kind.WINDOW:
            linked += [first_reader.setdefault(series, node) for series in walked_inputs(node)]
        elif node.kind is Kind.CROSS_SECTION:
            linked.append(first_reader.setdefault(node.args, node))
        for other in linked:
            leaders[leader(other)] = leader(node)
    sets = defaultdict(list)
    for node in stage:
        sets[leader(node)].append(node)
    return list(sets.values())


def _cut(nodes: Sequence[Node]) -> Iterator[tuple[Group, int]]:
    """Runs of nodes that fit the budget. No two of them fit it together, so what crosses a cut is stored."""
    start = total = 0
    accumulators: set[object] = set()
    for index, node in enumerate(nodes):
        cost = _cost(node, accumulators)
        if total + cost > _KERNEL_BUDGET and index > start:
            yield tuple(nodes[start:index]), total
            accumulators.clear()
            start, total, cost = index, 0, _cost(node, accumulators)
        total += cost
    yield tuple(nodes[start:]), total


def _cost(node: Node, accumulators: set[object]) -> int:
    if node.kind is Kind.CROSS_SECTION:
        return _SECTION_COST
    if is_long(node):
        return _LONG_WINDOW_COST
    if node.kind is Kind.RECURSIVE:
        return _RUNNING_COST + len(per_row_terms(node.args))
    if node.kind is not Kind.WINDOW:
        return _TRANSCENDENTAL_COST if node.op.ulps else 1
    key = node.method.accumulator, node.args
    if key in accumulators:
        return _WINDOW_COST
    accumulators.add(key)
    return _WINDOW_COST + _ACCUMULATOR_COST + len(per_row_terms(node.args))
