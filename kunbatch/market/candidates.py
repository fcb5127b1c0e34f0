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
from kunbatch.pipeline.program import Program


class Candidate(NamedTuple):
    """A named formula to compute or score."""

    name: str
    formula: Text
    # The config's own factor, which is resolved already, or None for a formula that the config does not define.
    factor: Factor | None = None


class Resolved(NamedTuple):
    """A candidate's graph."""

    root: Node
    # All the nodes of the graph, inputs first.
    nodes: Sequence[Node]


class Label(NamedTuple):
    """A config's label, ready to score against."""

    name: str
    graph: Resolved
    # The number of later calendar rows that it reads, or 0 if that is unknown.
    look_ahead: int
    # A column that it reads and that another output wrote as a label.
    stored_label: str | None

    @property
    def why_unknown(self) -> str:
        """The reason why the look-ahead is unknown, such as "has no lead()"."""
        return f"reads {self.stored_label!r}, a label of another output" if self.stored_label else "has no lead()"


def labels_of(program: Program) -> list[Label]:
    """Return a program's labels."""
    labels = []
    for label in program.formulas.labels:
        # Another output's label looks ahead too, by rows of that output's calendar.
        look_ahead = 0 if label.stored_label else program.label_look_aheads[label.name]
        labels.append(Label(label.name, simplified(label.node), look_ahead, label.stored_label))
    return labels


def own_candidates(factors: Sequence[Factor]) -> list[Candidate]:
    """Return a config's own factors as candidates."""
    return [Candidate(factor.name, factor.definition.formula, factor) for factor in factors]


def resolve_candidate(candidate: Candidate, resolver: FormulaResolver, data: MarketData) -> Resolved:
    """Return a candidate's simplified graph. Raise a UserError if `run` would refuse the formula as a factor."""
    factor = candidate.factor or resolver.factor(candidate.name, candidate.formula)
    resolved = simplified(factor.node)
    data.check(factor, resolved.nodes)
    return resolved


def simplified(node: Node) -> Resolved:
    """Return a graph as a plan would compute it. Simplifying can decide whether a window counts as long."""
    (root,) = simplify([node])
    return Resolved(root, topological([root]))
