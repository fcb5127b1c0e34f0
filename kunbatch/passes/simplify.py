"""Simplifies the graph with rewrites that keep every result bit-identical, including where it is missing.

For example, `x - x` and `x * 0` are not rewritten to 0, because both are missing where x is missing. A rewrite may
change the sign of a zero: no operator distinguishes -0 from 0, and the output contains only 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node, Op
from kunbatch.ops import pointwise, rolling
from kunbatch.ops.declare import ONE, ZERO

# A rewrite returns a simpler node with the same values, or None if it does not apply.
Rewrite = Callable[[Node], Node | None]
# The rewrites to try on a node, by the node's operator.
_REWRITES: dict[Op, list[Rewrite]] = {}


def rewrite(*operators: Op) -> Callable[[Rewrite], Rewrite]:
    """Register a rewrite for the nodes of these operators. Its docstring must say why it is exact."""

    def register(rule: Rewrite) -> Rewrite:
        for op in operators:
            _REWRITES.setdefault(op, []).append(rule)
        return rule

    return register


@rewrite(rolling.delay)
def merge_delays(node: Node) -> Node | None:
    """Rewrite delay(delay(x, a), b) to delay(x, a + b), and delay(x, 0) to x.

    This is exact because both forms read the same cell, so they are also missing on the same rows.
    """
    match node:
        case Node(rolling.delay, [x], {"n": 0}):
            return x
        case Node(rolling.delay, [Node(rolling.delay, [x], {"n": inner})], {"n": outer}):
            return rolling.delay(x, n=inner + outer)
    return None


@rewrite(pointwise.add, pointwise.subtract, pointwise.multiply, pointwise.divide, pointwise.negate)
def drop_identities(node: Node) -> Node | None:
    """Rewrite x + 0, x - 0, x * 1, x / 1 and -(-x) to x.

    This is exact because these operations never round, and their results are missing exactly where x is missing.
    """
    match node:
        case Node(pointwise.add | pointwise.subtract, [x, zero]) if zero is ZERO:
            return x
        case Node(pointwise.multiply | pointwise.divide, [x, one]) if one is ONE:
            return x
        case Node(pointwise.negate, [Node(pointwise.negate, [x])]):
            return x
    return None


@rewrite(pointwise.greater, pointwise.at_least)
def normalise_comparisons(node: Node) -> Node | None:
    """Rewrite a > b to b < a, and a >= b to b <= a, so that both spellings become one node.

    This is exact because comparisons never round, and both forms are missing where a or b is missing.
    """
    match node:
        case Node(pointwise.greater, [a, b]):
            return pointwise.less(b, a)
        case Node(pointwise.at_least, [a, b]):
            return pointwise.at_most(b, a)
    return None


def simplify(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with the rewrites applied from the inputs upwards. Each node takes the first that applies."""
    # Most nodes stay as they are, so this holds only those that change.
    simpler: dict[Node, Node] = {}
    for written in topological(roots):
        node = written
        if simpler and not simpler.keys().isdisjoint(written.args):
            node = Node(written.op, [simpler.get(arg, arg) for arg in written.args], written.attributes)
        for rule in _REWRITES.get(node.op, ()):
            if (result := rule(node)) is not None:
                node = result
                break
        if node is not written:
            simpler[written] = node
    return [simpler.get(root, root) for root in roots]
