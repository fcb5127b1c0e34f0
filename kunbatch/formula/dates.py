"""Builds comparisons and differences of dates, which are exact although engines compute in floats.

The reader splits each date or time into parts that float32 holds exactly, and the result is computed from the
differences of the parts.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np

from kunbatch import ops
from kunbatch.errors import UserError
from kunbatch.formula.constants import Value, column_name
from kunbatch.formula.integers import COPYING
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node, Op
from kunbatch.ops import calendar, cross_section, pointwise
from kunbatch.ops.declare import MISSING, ONE, ZERO
from kunbatch.ops.inputs import (
    DATE_HINT,
    DATE_PARTS,
    TICK_NANOSECONDS,
    TICKS_PER_DAY,
    ColumnFacts,
    date_part,
    within_years,
)

# The operators through which a date stays a date, each with the positions of the arguments that it copies.
_COPYING = {**COPYING, cross_section.lead: (0,)}
_ISO_TEXT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,9})?)?)?")
# What a column is taken for if the input is not known.
_UNKNOWN = ColumnFacts(is_number=True)
_TICKS_PER_DAY = ops.constant(value=float(TICKS_PER_DAY))
_TICK_NANOSECONDS = ops.constant(value=float(TICK_NANOSECONDS))


def _written_time(value: Value) -> np.int64 | None:
    """Return ISO text, or yyyymmdd as text or a number, in nanoseconds since 1970. Return None for anything else."""
    if isinstance(value, str | Fraction):
        text = re.sub(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", r"\1-\2-\3", str(value))
        with suppress(ValueError):
            return within_years(np.datetime64(text)) if _ISO_TEXT.fullmatch(text) else None
    return None


def _copied_arguments(node: Node) -> list[Node]:
    return [node.args[position] for position in _COPYING.get(node.op, ())]


class DateArithmetic:
    """Recognises the comparisons and differences that are about dates, and builds them."""

    def __init__(self, columns: Mapping[str, ColumnFacts]) -> None:
        """`columns` is keyed by case-folded column name."""
        self._columns = columns
        # For each series seen so far, the columns whose values it copies, or None if it computes its values.
        self._sources: dict[Node, frozenset[ColumnFacts] | None] = {}

    def passes_through(self, op: Op, position: int, value: Value) -> bool:
        """Return whether an argument is a column of dates that the operator only copies."""
        return position in _COPYING.get(op, ()) and self._columns.get(column_name(value) or "", _UNKNOWN).is_date

    def is_missing(self, x: Value) -> Node | None:
        """Return the node for is_missing of a series with a date type, or None if x is anything else."""
        if isinstance(x, Node) and any(facts.is_date for facts in self._copied_columns(x) or ()):
            return pointwise.is_missing(self._part(x, 0))
        return None

    def apply(self, op: Op, values: Sequence[Value]) -> Node | None:
        """Return the node for a comparison or a subtraction, or None if its operands are not dates."""
        sides = [self._copied_columns(value) if isinstance(value, Node) else None for value in values]
        columns = [facts for side in sides for facts in side or ()]
        if not columns:
            return None
        has_date_type = any(facts.is_date for facts in columns)
        if not (has_date_type or self._means_dates(op, values, columns)):
            return None
        times = [_written_time(value) for value in values]
        for value, side, time in zip(values, sides, times, strict=True):
            if side or time is not None:
                continue
            if not has_date_type:
                return None
            if isinstance(value, str):
                hint = 'write it as "2024-01-31" or "2024-01-31 09:30", in the market\'s local time'
                raise UserError(f"{value!r} is not a date", hint=hint)
            raise UserError("only one side is a date", hint=DATE_HINT)

        has_times = any(facts.may_have_times for facts in columns)
        has_times |= any(time is not None and time % (TICKS_PER_DAY * TICK_NANOSECONDS) != 0 for time in times)
        differences = [
            pointwise.subtract(*(self._side_part(value, time, part) for value, time in zip(values, times, strict=True)))
            for part in range(DATE_PARTS if has_times else 1)
        ]
        return _days(*differences) if op is pointwise.subtract else op(_with_same_sign(*differences), ZERO)

    def _means_dates(self, op: Op, values: Sequence[Value], columns: Sequence[ColumnFacts]) -> bool:
        """Return whether an operation on columns of text or numbers could be about dates, and would be wrong if not."""
        is_time_column = any(facts.is_written_date for facts in columns)
        if any(isinstance(value, str) for value in values):
            # Other text is equal only to the same text.
            is_equality = op in (pointwise.equal, pointwise.unequal)
            return not is_equality or any(facts.is_written_date or facts.is_integer for facts in columns)
        # Numbers written as yyyymmdd already compare as dates do.
        return is_time_column and (op is pointwise.subtract or any(facts.is_text for facts in columns))

    def _copied_columns(self, root: Node) -> frozenset[ColumnFacts] | None:
        """Return the columns whose values a series copies, or None if it computes its values."""
        if root.op is not ops.column and root.op not in _COPYING:
            return None
        sources = self._sources
        if root not in sources:
            for node in topological([root], lambda node: [] if node in sources else _copied_arguments(node)):
                if node not in sources:
                    sources[node] = self._own_columns(node)
        return sources[root]

    def _own_columns(self, node: Node) -> frozenset[ColumnFacts] | None:
        """Return the result of `_copied_columns` for a node whose arguments already have theirs."""
        if name := column_name(node):
            return frozenset([self._columns.get(name, _UNKNOWN)])
        if node is MISSING:
            return frozenset()
        copied = [self._sources[arg] for arg in _copied_arguments(node)]
        return frozenset().union(*filter(None, copied)) if copied and None not in copied else None

    def _side_part(self, value: Value, time: np.int64 | None, part: int) -> Node:
        if isinstance(value, Node):
            return self._part(value, part)
        assert time is not None
        return ops.constant(value=float(date_part(time, part)))

    def _part(self, root: Node, part: int) -> Node:
        """Return the series that holds one part of a series of dates."""
        parts: dict[Node, Node] = {}
        for node in topological([root], _copied_arguments):
            if name := column_name(node):
                parts[node] = self._column_part(name, part)
            else:
                copied = _COPYING.get(node.op, ())
                args = [parts[arg] if position in copied else arg for position, arg in enumerate(node.args)]
                parts[node] = Node(node.op, args, node.attributes)
        return parts[root]

    def _column_part(self, name: str, part: int) -> Node:
        facts = self._columns.get(name, _UNKNOWN)
        if facts.is_bar_time:
            return calendar.TIME_PARTS[part]()
        if part and not facts.may_have_times:
            # This is 0, and missing where the date is.
            return pointwise.multiply(ops.column(column=name, date_part=0), ZERO)
        return ops.column(column=name, date_part=part)


def _ticks(days: Node, ticks: Node) -> Node:
    return pointwise.add(pointwise.multiply(days, _TICKS_PER_DAY), ticks)


def _with_same_sign(days: Node, ticks: Node | None = None, nanoseconds: Node = ZERO) -> Node:
    """Return a series with the sign of a difference. It is rounded only where no lower part can change that sign."""
    if ticks is None:
        return days
    return pointwise.add(pointwise.multiply(_ticks(days, ticks), _TICK_NANOSECONDS), nanoseconds)


def _days(days: Node, ticks: Node | None = None, nanoseconds: Node = ZERO) -> Node:
    """Return a difference in days."""
    if ticks is None:
        return days
    part_of_tick = pointwise.divide(nanoseconds, _TICK_NANOSECONDS)
    # Counting ticks keeps the digits of a short time across midnight. Counting days keeps whole days whole.
    by_ticks = pointwise.divide(pointwise.add(_ticks(days, ticks), part_of_tick), _TICKS_PER_DAY)
    by_days = pointwise.add(days, pointwise.divide(pointwise.add(ticks, part_of_tick), _TICKS_PER_DAY))
    return pointwise.where(pointwise.at_most(pointwise.abs_(days), ONE), by_ticks, by_days)
