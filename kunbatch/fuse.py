"""Which nodes share a kernel: the graph is cut into stages, and each stage packed into few kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kunbatch.ir import Kind, Node, current_inputs, per_row_terms, series_inputs, topological, walked_inputs

# Nodes that feed one another or walk the same series, in an order that computes them. Their windows share loops.
Group = tuple[Node, ...]

# The budget bounds a kernel's registers and compile time, both of which grow faster than its length.
_KERNEL_BUDGET = 640
_TRANSCENDENTAL_COST = 12
_WINDOW_COST = 6
_ACCUMULATOR_COST = 20


def is_at_hand(node: Node) -> bool:
    """Every kernel has constants and the current row's inputs, without another kernel's help."""
    return node.kind in (Kind.CONSTANT, Kind.INPUT)


def stages(outputs: Sequence[Node]) -> list[list[Node]]:
    """A series must be complete before it is walked, so its readers come a stage later.

    Each node goes to the latest stage that allows, which brings windows over raw and over computed series together.
    """
    order = topological(outputs, series_inputs)
    distance = dict.fromkeys(outputs, 0)
    for node in reversed(order):
        for series in walked_inputs(node):
            distance[series] = max(distance.get(series, 0), distance[node] + 1)
        for series in current_inputs(node):
            if not is_at_hand(series):
                distance[series] = max(distance.get(series, 0), distance[node])
    result: list[list[Node]] = [[] for _ in range(max(distance.values()) + 1)]
    for node in order:
        if node in distance:
            result[-1 - distance[node]].append(node)
    return result


def kernels(stage: Sequence[Node]) -> list[list[Group]]:
    packed: list[list[Group]] = []
    room = 0
    for related in _related(stage):
        for group, cost in _cut(related):
            if cost > room:
                packed.append([])
                room = _KERNEL_BUDGET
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

    first_walker: dict[Node, Node] = {}
    for node in stage:
        linked = [series for series in current_inputs(node) if series in leaders and not is_at_hand(series)]
        if node.kind is Kind.WINDOW:
            linked += [first_walker.setdefault(series, node) for series in walked_inputs(node)]
        for other in linked:
            leaders[leader(other)] = leader(node)
    sets = defaultdict(list)
    for node in stage:
        sets[leader(node)].append(node)
    return list(sets.values())


def _cut(nodes: Sequence[Node]) -> Iterator[tuple[Group, int]]:
    """Runs of nodes that fit the budget. What crosses a cut goes through a panel."""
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
    if node.kind is not Kind.WINDOW:
        return _TRANSCENDENTAL_COST if node.op.ulps else 1
    key = node.method.accumulator, node.args
    if key in accumulators:
        return _WINDOW_COST
    accumulators.add(key)
    return _WINDOW_COST + _ACCUMULATOR_COST + len(per_row_terms(node.args))
