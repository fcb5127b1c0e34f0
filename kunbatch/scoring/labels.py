"""Describes the labels that factors are scored against: how far each looks ahead, and how many rows it spans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kunbatch.errors import UserError, listing, nearest
from kunbatch.ir.analysis import ALL_ROWS, topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops import pointwise
from kunbatch.pipeline.program import Program

ADD_A_LABEL = "add one, such as `labels: {next_day: 'lead(close, 2) / lead(close, 1) - 1'}`"


class Label(NamedTuple):
    """A config's label."""

    name: str
    node: Node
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
        labels.append(Label(label.name, label.node, look_ahead, label.stored_label))
    return labels


def find_label(name: str, labels: Sequence[Label]) -> Label:
    """Return the label with this name, in any case, or raise a UserError."""
    for label in labels:
        if label.name.casefold() == name.casefold():
            return label
    known = [label.name for label in labels]
    raise UserError(f"unknown label {name!r}", hint=nearest(name, known, f"the config has {listing(known)}"))


class _Rows(NamedTuple):
    """The first and the last row whose values go into a term, counted from the current row."""

    first: int
    last: int


def rows_spanned(label: Node) -> int:
    """Return the distance between the first and the last row whose values make up a label.

    For example, it is 1 for `lead(close, 2) / lead(close, 1) - 1`, and 0 for `lead(close, 1) / lead(open, 1) - 1`.
    """
    nodes = topological([label], _value_arguments)
    led = {node.args[0] for node in nodes if node.look_ahead}
    spans: dict[Node, _Rows] = {}
    for node in nodes:
        arguments = [argument for argument in _value_arguments(node) if argument in spans]
        later = [spans[argument] for argument in arguments if argument.leads]
        if later and _joined(later).last > _joined(later).first:
            # The later rows already make a change. What is known beforehand, such as a beta, only scales or shifts it,
            # unless it is an earlier value of the same series.
            arguments = [argument for argument in arguments if argument.leads or argument in led]
        if node.kind is Kind.INPUT:
            spans[node] = _Rows(0, 0)
        elif arguments:
            first, last = _joined([spans[argument] for argument in arguments])
            look_back = ALL_ROWS if node.kind is Kind.RECURSIVE else node.look_back
            delay = look_back if node.kind is Kind.SHIFT else 0
            spans[node] = _Rows(first + node.look_ahead - look_back, last + node.look_ahead - delay)
    first, last = spans.get(label, _Rows(0, 0))
    return last - first


def _value_arguments(node: Node) -> Sequence[Node]:
    """Return the arguments whose values go into a node's value, without those that only pick rows or groups."""
    return node.args[1:] if node.op is pointwise.where else node.series


def _joined(spans: Sequence[_Rows]) -> _Rows:
    return _Rows(min(span.first for span in spans), max(span.last for span in spans))
