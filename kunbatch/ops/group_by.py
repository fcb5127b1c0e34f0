"""Groups, and the steps of a `by=` chain. A step takes the groups of the step before and returns new ones.

A step is written with `split`, `among` and any cross-section, so it needs no kernel and no reference of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from kunbatch.ir.nodes import Kind, Node, Op
from kunbatch.ops import cross_section, pointwise
from kunbatch.ops.declare import INTERNAL, MISSING, ONE, STEPS, ZERO, Size, operator

# A step's series are nodes, where a reference's are columns.
Series = Node


@dataclass(frozen=True)
class Groups:
    """By default, one group of every symbol with a bar."""

    # With a time's bars ordered by group: where each one's group starts, and its own place. Missing without a group.
    # Both are series like any other, so a grouping is sorted once for all that use it.
    start: Node = ZERO
    place: Node = ZERO
    # The condition for being a member. Those that fail it keep their group, and so get its cs_* figures.
    member: Node | None = None

    def apply(self, op: Op, x: Node, *others: Node, min_count: int = 0, **settings: Any) -> Node:
        """A cross-section of the members."""
        assert op.fewest is not None
        members = x if self.member is None else pointwise.where(self.member, x, MISSING)
        return op(members, *others, self.start, self.place, needed=max(min_count, op.fewest()), **settings)

    def split(self, key: Node) -> Groups:
        everyone = replace(self, member=None)
        return replace(
            self, start=everyone.apply(cross_section.split, key), place=everyone.apply(cross_section.place, key)
        )

    def among(self, condition: Node) -> Groups:
        return replace(self, member=condition if self.member is None else pointwise.and_(self.member, condition))

    def membership(self) -> Node:
        """1 for the members of any group, else 0."""
        grouped = self if self.start is ZERO else self.among(pointwise.at_least(self.start, ZERO))
        return ONE if grouped.member is None else pointwise.fill(pointwise.unequal(grouped.member, ZERO), ZERO)


@dataclass(frozen=True)
class Chain:
    """Steps that wait for the groups to start from."""

    steps: tuple[Node, ...]
    # What it stands for outside a chain, if its one step is an operator too.
    series: Node | None = None

    def after(self, groups: Groups) -> Groups:
        return reduce(_take_step, self.steps, groups)


def _take_step(groups: Groups, step: Node) -> Groups:
    assert step.op.reference is not None
    result: Groups = step.op.reference(groups, *step.args, **step.attributes)
    return result


@operator(Kind.STEP, into=INTERNAL)
def by_value(groups: Groups, key: Series) -> Groups:
    """Splits each group by value: what a column or a series does in a chain."""
    return groups.split(key)


@operator(Kind.STEP, into=STEPS)
def only(groups: Groups, c: Series) -> Groups:
    """In a by= chain or the universe: drops the members for which c does not hold."""
    return groups.among(c)


@operator(Kind.STEP, into=STEPS)
def top(groups: Groups, x: Series, n: Size) -> Groups:
    """In a by= chain or the universe: keeps each group's n largest; of equal ones, the first by symbol."""
    return groups.among(groups.apply(cross_section.among_smallest, pointwise.negate(x), n=n))


@operator(Kind.STEP, into=STEPS)
def bucket(groups: Groups, x: Series, n: Size, min_count: Size = 1) -> Groups:
    """In a by= chain: splits each group into n by its own quantiles."""
    return groups.split(groups.apply(cross_section.bucket, x, n=n, min_count=min_count))
