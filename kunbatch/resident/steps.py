"""Works out the operators to run for a term, and an order to run them in.

A term is a node's values in one layout: a panel, or a column of some selection of bars. Cross-sections read and write
columns of all bars, and every other operator reads panels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kunbatch.chunk import Selection
from kunbatch.codegen.operator_kernels import FROM_COLUMN, FROM_GRID, FROM_PANEL, has_variables, operand_series
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops import cross_section
from kunbatch.ops.declare import ZERO
from kunbatch.passes.fusion import is_long_window

# A node, and the selection of bars that its column holds. None stands for a panel.
Term = tuple[Node, Selection | None]

# Stands for the layout in which an input arrives from the host, before its infinities are made missing.
UPLOADED = Selection(None, np.empty(0, np.int64), np.zeros(1, np.int32))
# A kernel depends only on its operator, so these nodes stand for the three ways to move any series.
PANEL_COPY = FROM_PANEL(ZERO)
COLUMN_COPY = FROM_COLUMN(ZERO)
GRID_COPY = FROM_GRID(ZERO)
# Ranks within the cross-sections of whichever selection it is computed for, instead of among all bars.
_RANK_WITHIN = replace(cross_section.rank, name="rank_within")


class OperatorStep(NamedTuple):
    """How to compute a term."""

    # The node whose kernel is run, or None if the term is uploaded from the host.
    node: Node | None
    # For each of the kernel's series, the term that holds it, or the value of a constant.
    operands: Sequence[Term | float]
    # The operands that are terms, without repeats.
    inputs: Sequence[Term]


class Route(NamedTuple):
    """The way to a term from those that are on the device."""

    # The terms that are involved, each after its inputs. The last one is the goal.
    order: Sequence[Term]
    # A step for each of those terms that is not on the device.
    steps: dict[Term, OperatorStep]

    def deepest_first(self) -> Route:
        """Return the route in an order that holds fewer terms at once.

        Each operator's deepest input is computed first, so that its other inputs do not wait in slots meanwhile.
        """
        depths: dict[Term, int] = {}

        def inputs(term: Term) -> list[Term]:
            return sorted(self.steps[term].inputs, key=lambda source: -depths[source]) if term in self.steps else []

        for term in self.order:
            depths[term] = 1 + max((depths[source] for source in inputs(term)), default=0)
        return Route(topological(self.order[-1:], inputs), self.steps)

    def most_at_once(self) -> int:
        """Return the largest number of newly computed terms that are held at once."""
        readers = Counter(source for step in self.steps.values() for source in step.inputs)
        held = most = 0
        for term in filter(self.steps.__contains__, self.order):
            held += 1
            most = max(most, held)
            readers.subtract(self.steps[term].inputs)
            held -= sum(source in self.steps and not readers[source] for source in self.steps[term].inputs)
        return most


def rank_within(node: Node) -> Node:
    """Return a node whose column for any selection holds the ranks of `node` within that selection's cross-sections."""
    return _RANK_WITHIN(node, ZERO, ZERO, min_count=1)


def route_to(goal: Term, on_device: Container[Term], all_bars: Selection) -> Route:
    """Return the steps that compute a term, given the terms that need no computing."""
    steps = {}

    def missing_inputs(term: Term) -> Sequence[Term]:
        if term in on_device:
            return ()
        step = steps[term] = _step(*term, on_device, all_bars)
        return step.inputs

    return Route(topological([goal], missing_inputs), steps)


def slots_needed(root: Node) -> int:
    """Return the number of slots in which a root's column can be computed, if nothing is on the device."""
    all_bars = replace(UPLOADED)
    return route_to((root, all_bars), (), all_bars).deepest_first().most_at_once()


def _step(node: Node, selection: Selection | None, on_device: Container[Term], all_bars: Selection) -> OperatorStep:
    """Return the step that computes a node into a column of the selected bars or, without any, into a panel."""
    if selection is UPLOADED:
        return OperatorStep(None, (), ())
    match node.kind:
        case Kind.CONSTANT:
            return OperatorStep(PANEL_COPY, [node.attributes["value"]], ())
        case Kind.INPUT if selection is None:
            return _copy(COLUMN_COPY, (node, UPLOADED))
        case Kind.CALENDAR if selection is None:
            return _copy(GRID_COPY, (node, UPLOADED))
        case Kind.CROSS_SECTION if selection is None:
            return _copy(COLUMN_COPY, (node, all_bars))
        case Kind.CROSS_SECTION if selection is all_bars or node.op is _RANK_WITHIN:
            return _own_kernel(node, selection)
        case Kind.INPUT | Kind.CALENDAR | Kind.CROSS_SECTION:
            return _copy(PANEL_COPY, (node, None))
    # The kernels of long windows, and of operators with variables, write only panels.
    if selection and ((node, None) in on_device or is_long_window(node) or has_variables(node)):
        return _copy(PANEL_COPY, (node, None))
    return _own_kernel(node, None)


def _copy(node: Node, source: Term) -> OperatorStep:
    return OperatorStep(node, [source], [source])


def _own_kernel(node: Node, selection: Selection | None) -> OperatorStep:
    """Return the step that runs a node's own kernel, on series that are panels or columns of the selected bars."""
    # Windows and shifts read other rows, on which even a constant may be missing, so they need it as a panel.
    takes_constants = node.kind not in (Kind.WINDOW, Kind.SHIFT)
    operands: list[Term | float] = []
    inputs: dict[Term, None] = {}
    for series in operand_series(node):
        if takes_constants and series.kind is Kind.CONSTANT:
            operands.append(series.attributes["value"])
        else:
            operands.append((series, selection))
            inputs[series, selection] = None
    return OperatorStep(node, operands, list(inputs))
