"""Operators over the reporting periods of a joined table, as they were known at each bar.

The reader supplies a column for each earlier period, so these operators have no kernel and no reference of their own.
"""

from __future__ import annotations

from functools import reduce

from kunbatch.errors import UserError
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops import pointwise
from kunbatch.ops.declare import Lag, Size, constant, over_periods
from kunbatch.util import limits

# These operators build a graph, so `Series` means a node here.
Series = Node


def _periods_earlier(x: Node, lags: range) -> list[Node]:
    """Return a pointwise expression once for each lag, with all its columns read that many periods earlier."""
    nodes = topological([x])
    deepest = max(node.attributes.get("period_lag", 0) for node in nodes) + lags[-1]
    if deepest > limits.PERIODS:
        message = f"reading {deepest:,} periods back is past the limit of {limits.PERIODS}"
        raise UserError(message, hint="use fewer periods")
    if len(nodes) * len(lags) > limits.PERIOD_TERMS:
        raise UserError(f"it expands to more than the limit of {limits.PERIOD_TERMS:,} terms", hint="use fewer periods")
    results = []
    for lag in lags:
        earlier: dict[Node, Node] = {}
        for node in nodes:
            attributes = node.attributes
            if node.kind is Kind.INPUT:
                attributes = attributes | {"period_lag": attributes.get("period_lag", 0) + lag}
            earlier[node] = Node(node.op, [earlier[arg] for arg in node.args], attributes)
        results.append(earlier[x])
    return results


def _sum_of_periods(x: Node, count: int) -> Node:
    return reduce(pointwise.add, _periods_earlier(x, range(count)))


@over_periods()
def period_lag(x: Series, k: Lag) -> Series:
    """The value of x for the period k periods before the latest known one. Missing if that period is not known."""
    return _periods_earlier(x, range(k, k + 1))[0]


@over_periods()
def period_sum(x: Series, n: Size) -> Series:
    """The sum of x over the last n periods, ending with the latest known one. Missing if any of them is not known."""
    return _sum_of_periods(x, n)


@over_periods()
def period_mean(x: Series, n: Size) -> Series:
    """The mean of x over the last n periods, ending with the latest known one. Missing if any of them is not known."""
    return pointwise.divide(_sum_of_periods(x, n), constant(value=float(n)))
