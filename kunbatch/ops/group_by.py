"""Groupings of symbols, and the steps of a `by=` chain that build them.

A step takes the previous step's groups and returns new ones. Each step is built from `split`, `among` and cross-section
operators, so it has no kernel and no reference of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from kunbatch.ir.nodes import Node, Op
from kunbatch.ops import cross_section, pointwise
from kunbatch.ops.declare import INTERNAL, MISSING, ONE, ZERO, Size, chain_step

# A step builds a graph, so `Series` means a node here. In the references of other operators, it means a polars series.
Series = Node


@dataclass(frozen=True)
class Groups:
    """A grouping of the symbols at each time. The default is one group of every symbol that has a bar."""

    # Imagine the bars at one time, sorted by group. For each bar, `start` is the position at which its group begins,
    # and `place` is the bar's own position. Both are missing for a bar that has no group. They are ordinary series, so
    # a grouping is sorted only once, even if many factors use it.
    start: Node = ZERO
    place: Node = ZERO
    # The condition for being a member. A symbol that fails it stays in its group, and still receives the group's cs_*
    # statistics.
    member: Node | None = None

    def apply(self, op: Op, x: Node, *others: Node, min_count: int = 0, **attributes: Any) -> Node:
        """Return the node that applies a cross-section operator to the members of each group."""
        members = x if self.member is None else pointwise.where(self.member, x, MISSING)
        min_count = max(min_count, op.cross_section.min_count)
        return op(members, *others, self.start, self.place, min_count=min_count, **attributes)

    def split(self, key: Node) -> Groups:
        """Return these groups, each split by the value of `key`. Non-members are split too."""
        everyone = replace(self, member=None)
        start = everyone.apply(cross_section.split, key)
        place = everyone.apply(cross_section.place, key)
        return replace(self, start=start, place=place)

    def among(self, condition: Node) -> Groups:
        """Return these groups with only the members for which `condition` is true."""
        return replace(self, member=condition if self.member is None else pointwise.and_(self.member, condition))

    def membership(self) -> Node:
        """Return a series that is 1 for the members of any group, else 0."""
        grouped = self if self.start is ZERO else self.among(pointwise.at_least(self.start, ZERO))
        return ONE if grouped.member is None else pointwise.fill(pointwise.unequal(grouped.member, ZERO), ZERO)


@dataclass(frozen=True)
class Chain:
    """The steps of a `by=` chain, before they are applied to any groups."""

    steps: tuple[Node, ...]
    # The series that the chain means outside `by=`. It is set only if the chain is a single step that is also an
    # operator, such as bucket(x, n).
    series: Node | None = None

    def after(self, groups: Groups) -> Groups:
        """Return the groups that result from applying the steps in order, starting from `groups`."""
        return reduce(_take_step, self.steps, groups)


def _take_step(groups: Groups, step: Node) -> Groups:
    assert step.op.reference is not None
    result: Groups = step.op.reference(groups, *step.args, **step.attributes)
    return result


@chain_step(into=INTERNAL)
def by_value(groups: Groups, key: Series) -> Groups:
    """Splits each group by the value of key. Writing a column or series in a chain is short for this step."""
    return groups.split(key)


@chain_step()
def only(groups: Groups, c: Series) -> Groups:
    """In a by= chain or the universe: keeps only the members for which c is true."""
    return groups.among(c)


@chain_step()
def top(groups: Groups, x: Series, n: Size) -> Groups:
    """In a by= chain or the universe: keeps the n members of each group with the largest x. In a tie, the symbol that
    sorts first is kept.
    """
    return groups.among(groups.apply(cross_section.among_smallest, pointwise.negate(x), n=n))


@chain_step()
def bucket(groups: Groups, x: Series, n: Size, min_count: Size = 1) -> Groups:
    """In a by= chain: splits each group into n buckets, at that group's quantiles of x. A group with fewer than
    min_count members is dropped.
    """
    return groups.split(groups.apply(cross_section.bucket, x, n=n, min_count=min_count))
