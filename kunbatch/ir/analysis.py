"""Analyses of the graph: topological order, the inputs of a node, look-back and look-ahead."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind

# The look-back of a series that depends on a symbol's whole history. No calendar has this many rows.
ALL_ROWS = 1 << 40
# A node, or anything else that has inputs.
Item = TypeVar("Item")
_ARGS = attrgetter("args")


def topological(roots: Iterable[Item], inputs: Callable[[Item], Sequence[Item]] = _ARGS) -> list[Item]:
    """Return the roots and all the nodes that they depend on. Each node appears once, after its inputs."""
    order: list[Item] = []
    seen: set[Item] = set()
    # Each entry is a node that awaits its inputs, with the siblings that remain to be visited after it.
    stack: list[tuple[Item, Iterator[Item]]] = []
    unvisited = iter(list(roots))
    while True:
        for node in unvisited:
            if node in seen:
                continue
            seen.add(node)
            if children := inputs(node):
                stack.append((node, unvisited))
                unvisited = iter(children)
                break
            order.append(node)
        else:
            if not stack:
                return order
            node, unvisited = stack.pop()
            order.append(node)


def dependants(roots: Iterable[Node], is_source: Callable[[Node], bool]) -> set[Node]:
    """Return the nodes under `roots` that satisfy `is_source`, and those that depend on any of them."""
    nodes: set[Node] = set()
    for node in topological(roots):
        if is_source(node) or not nodes.isdisjoint(node.args):
            nodes.add(node)
    return nodes


def per_row_terms(args: Iterable[Node]) -> list[Node]:
    """Return the terms that an operator with these arguments evaluates on each row that it visits.

    These are the arguments, the unbound expressions inside them, and the series that those expressions read directly.
    """
    return topological(args, lambda node: node.args if node.unbound and node.kind is Kind.POINTWISE else ())


def walked_inputs(node: Node) -> list[Node]:
    """Return the series that a window or shift reads on rows other than the current one."""
    if node.kind not in (Kind.SHIFT, Kind.WINDOW):
        return []
    return [term for term in per_row_terms(node.args) if not term.unbound and term.kind is not Kind.CONSTANT]


def current_inputs(node: Node) -> list[Node]:
    """Return the series that a node reads only at the current time. For a window, these are the arguments of now()."""
    if node.kind is Kind.RECURSIVE:
        return [term for term in per_row_terms(node.args) if not term.unbound]
    if node.kind not in (Kind.SHIFT, Kind.WINDOW):
        return list(node.args)
    return [arg for term in per_row_terms(node.args) if term.kind is Kind.VARIABLE for arg in term.args]


def series_inputs(node: Node) -> list[Node]:
    """Return the series that a node reads. Unbound expressions in its arguments count as part of the node itself."""
    return walked_inputs(node) + current_inputs(node)


def look_back_buffer_rows(nodes: Iterable[Node]) -> dict[Node, int]:
    """Return, for each series that these windows and shifts read, the most earlier rows that any of them reads."""
    rows: dict[Node, int] = {}
    for node in nodes:
        for series in walked_inputs(node):
            rows[series] = max(rows.get(series, 0), node.look_back)
    return rows


def lookbacks(roots: Iterable[Node], recursive_look_back: int = ALL_ROWS) -> dict[Node, int]:
    """Return, for each series, the number of a symbol's earlier rows that it can depend on.

    Each recursive operator is assumed to look back `recursive_look_back` rows.
    """
    rows: dict[Node, int] = {}
    for node in topological(roots, series_inputs):
        through_walk = node.look_back + max((rows[series] for series in walked_inputs(node)), default=0)
        through_current_row = max((rows[series] for series in current_inputs(node)), default=0)
        through_state = recursive_look_back if node.kind is Kind.RECURSIVE else 0
        rows[node] = min(ALL_ROWS, max(through_walk, through_current_row, through_state))
    return rows


def lookaheads(roots: Iterable[Node]) -> dict[Node, int]:
    """Return, for each series that uses lead(), the number of later calendar rows that it can depend on."""

    def leading(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node.leads]

    rows: dict[Node, int] = {}
    for node in topological(leading(roots), lambda node: leading(node.args)):
        through_arguments = max(rows.get(arg, 0) for arg in node.args)
        delay = node.look_back if node.kind is Kind.SHIFT else 0
        rows[node] = max(0, through_arguments + node.look_ahead - delay)
    return rows
