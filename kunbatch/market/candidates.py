"""Turns the formulas that a market is asked about into nodes that are ready to compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kunbatch.config import Text
from kunbatch.formula.lower import Factor, FormulaResolver
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.market.market_data import MarketData
from kunbatch.passes.simplify import simplify


class Candidate(NamedTuple):
    """A named formula to compute or score."""

    name: str
    formula: Text
    # The config's own factor, which is resolved already, or None for a formula that the config does not define.
    factor: Factor | None = None
    # The syntax of a formula that the config does not define, or None for the config's own syntax.
    syntax: str | None = None


class Resolved(NamedTuple):
    """A candidate's graph."""

    root: Node
    # All the nodes of the graph, inputs first.
    nodes: Sequence[Node]


class Combination(NamedTuple):
    """A series that is computed from a running total of one or more parts. Later calls may need the parts again."""

    root: Node
    parts: Sequence[Node]
    # The total after each part.
    totals: Sequence[Node]


def own_candidates(factors: Sequence[Factor]) -> list[Candidate]:
    """Return a config's own factors as candidates."""
    return [Candidate(factor.name, factor.definition.formula, factor) for factor in factors]


def resolve_candidate(candidate: Candidate, resolver: FormulaResolver, data: MarketData) -> Resolved:
    """Return a candidate's simplified graph. Raise a UserError if `run` would refuse the formula as a factor."""
    factor = candidate.factor or resolver.factor(candidate.name, candidate.formula, candidate.syntax)
    resolved = simplified(factor.node)
    data.check(factor, resolved.nodes)
    return resolved


def simplified(node: Node) -> Resolved:
    """Return a graph as a plan would compute it. Simplifying can decide whether a window counts as long."""
    (root,) = simplify([node])
    return Resolved(root, topological([root]))
