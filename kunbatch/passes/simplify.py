"""Rewrites that change no bit of any result, missing values included. `x - x` is not 0, nor is `x * 0`.

The sign of a zero is not a bit of any result: no operator can tell -0 from 0, and the output holds only 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kunbatch.ir.nodes import Node, topological
from kunbatch.ops import pointwise, rolling
from kunbatch.ops.declare import ONE, ZERO

Rewrite = Callable[[Node], Node | None]
_REWRITES: list[Rewrite] = []


def rewrite(rule: Rewrite) -> Rewrite:
    _REWRITES.append(rule)
    return rule


@rewrite
def merge_delays(node: Node) -> Node | None:
    """Both forms read the same cell, so they are missing on the same rows."""
    match node:
        case Node(rolling.delay, [x], {"n": 0}):
            return x
        case Node(rolling.delay, [Node(rolling.delay, [x], {"n": inner})], {"n": outer}):
            return rolling.delay(x, n=inner + outer)
    return None


@rewrite
def drop_identities(node: Node) -> Node | None:
    """These round nothing, and are missing exactly where x is."""
    match node:
        case Node(pointwise.add | pointwise.subtract, [x, zero]) if zero is ZERO:
            return x
        case Node(pointwise.multiply | pointwise.divide, [x, one]) if one is ONE:
            return x
        case Node(pointwise.negate, [Node(pointwise.negate, [x])]):
            return x
    return None


@rewrite
def face_one_way(node: Node) -> Node | None:
    """`a > b` is `b < a`; written alike, they are one term."""
    match node:
        case Node(pointwise.greater, [a, b]):
            return pointwise.less(b, a)
        case Node(pointwise.at_least, [a, b]):
            return pointwise.at_most(b, a)
    return None


def simplify(roots: Sequence[Node]) -> list[Node]:
    simpler: dict[Node, Node] = {}
    for written in topological(roots):
        node = Node(written.op, [simpler[arg] for arg in written.args], written.attributes)
        simpler[written] = next(filter(None, (rule(node) for rule in _REWRITES)), node)
    return [simpler[root] for root in roots]
