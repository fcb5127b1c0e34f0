"""Exact comparisons of integer columns, on engines that compute in floats.

A float32 cannot tell 20240103 from 20240104. So the reader splits an integer into digits that a float32 does hold, and
a comparison goes by the difference of each digit.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from kunbatch import ops
from kunbatch.formula.constants import Value, column_name
from kunbatch.ir.nodes import Kind, Node, Op, topological
from kunbatch.ops import pointwise, recursive, rolling
from kunbatch.ops.declare import ZERO
from kunbatch.ops.inputs import DIGIT_BASE, DIGITS, ColumnFacts

_COMPARISONS = (
    pointwise.equal,
    pointwise.unequal,
    pointwise.less,
    pointwise.at_most,
    pointwise.greater,
    pointwise.at_least,
)
# Operators that work digit by digit, with the positions of the arguments that they copy or add up.
_COPYING = {
    rolling.delay: (0,),
    rolling.lead: (0,),
    recursive.ffill: (0,),
    recursive.hold: (0,),
    pointwise.fill: (0, 1),
    pointwise.where: (1, 2),
}
_ADDING = {pointwise.add: (0, 1), pointwise.subtract: (0, 1), pointwise.negate: (0,)}
# The digits of more integers could add up to more than a float32 holds exactly.
_MOST_ADDED = 4
_LARGEST_EXACT_FLOAT32 = 1 << 24
_LARGEST_EXACT_FLOAT64 = 1 << 53


@dataclass(frozen=True)
class _Digits:
    """An integer series as its digits, the lowest first."""

    series: Sequence[Node]
    # Whether a float32 could round it, and how many integers were added up to make it.
    is_wide: bool
    added: int = 1


def _of_constant(value: Fraction) -> _Digits:
    rest, lowest = divmod(abs(value), DIGIT_BASE)
    if lowest.denominator > 1 and np.float32(lowest).is_integer():
        # All numbers between the same two integers compare alike with an integer, and this one is not rounded.
        lowest = math.floor(lowest) + Fraction(1, 2)
    highest, middle = divmod(rest, DIGIT_BASE)
    sign = -1 if value < 0 else 1
    series = [ops.constant(value=float(sign * digit)) for digit in (lowest, middle, highest)]
    return _Digits(series, is_wide=not _is_safe_to_round(value))


def _of_column(name: str) -> _Digits:
    return _Digits([ops.column(column=name, digit=digit) for digit in range(DIGITS)], is_wide=True)


def _is_safe_to_round(constant: Fraction) -> bool:
    """Return whether every integer compares with the constant in float32 as it does exactly."""
    if abs(constant) >= _LARGEST_EXACT_FLOAT32:
        return False
    return constant.denominator == 1 or not np.float32(constant).is_integer()


def _integer_arguments(node: Node) -> dict[int, Node]:
    """Return, by position, the arguments that the node copies or adds up."""
    return {position: node.args[position] for position in _COPYING.get(node.op) or _ADDING.get(node.op, ())}


class IntegerComparer:
    def __init__(self, columns: Mapping[str, ColumnFacts]) -> None:
        """`columns` are by case-folded name."""
        self._columns = columns
        # None for a series that is not made of integers alone.
        self._digits: dict[Node, _Digits | None] = {}

    def compare(self, op: Op, values: Sequence[Value]) -> Node | None:
        """Return the exact comparison, or None if it is not one of integers, or is exact in floats too."""
        if op not in _COMPARISONS:
            return None
        left, right = self._side(*values), self._side(*reversed(values))
        if not (left and right and (left.is_wide or right.is_wide)) or left.added + right.added > _MOST_ADDED:
            return None
        # A partial result is exact unless it is so large that no lower digit can change its sign.
        *lower, difference = map(pointwise.subtract, left.series, right.series)
        for digit in reversed(lower):
            shifted = pointwise.multiply(difference, ops.constant(value=float(DIGIT_BASE)))
            difference = pointwise.add(shifted, digit)
        return op(difference, ZERO)

    def _side(self, value: Value, other: Value) -> _Digits | None:
        """Return the digits of one side of a comparison, or None if it has none or needs none."""
        if isinstance(value, Fraction):
            return _of_constant(value)
        if not isinstance(value, Node):
            return None
        digits = self._split(value)
        if isinstance(other, Fraction) and _is_safe_to_round(other):
            return digits if digits and digits.added > 1 else None
        # pandas saves a column of integers as float64 as soon as it holds a null.
        facts = self._columns.get(name := column_name(value) or "")
        if facts and (facts.is_float64 or facts.is_text) and self._is_wide_integer(other):
            return _of_column(name)
        # Two columns of text may both be dates, such as 20240103.
        others = self._columns.get(column_name(other) or "")
        if facts and others and facts.is_text and others.is_text:
            return _of_column(name)
        return digits

    def _is_wide_integer(self, value: Value) -> bool:
        if isinstance(value, Fraction):
            # A float64 holds a larger number, such as the marker 1e30, only rounded, so it must meet the rounded one.
            return value.denominator == 1 and abs(value) <= _LARGEST_EXACT_FLOAT64
        digits = self._split(value) if isinstance(value, Node) else None
        return bool(digits and digits.is_wide)

    def _split(self, root: Node) -> _Digits | None:
        def unsplit_arguments(node: Node) -> list[Node]:
            return [] if node in self._digits else list(_integer_arguments(node).values())

        for node in topological([root], unsplit_arguments):
            if node not in self._digits:
                self._digits[node] = self._split_one(node)
        return self._digits[root]

    def _split_one(self, node: Node) -> _Digits | None:
        if name := column_name(node):
            return _of_column(name) if name in self._columns and self._columns[name].is_integer else None
        if node.kind is Kind.CONSTANT:
            value = node.attributes["value"]
            if math.isnan(value):
                return _Digits([node] * DIGITS, is_wide=False)
            return _of_constant(Fraction(value)) if value.is_integer() else None

        arguments = _integer_arguments(node)
        parts = {position: digits for position, arg in arguments.items() if (digits := self._digits[arg])}
        if not arguments or len(parts) < len(arguments):
            return None
        counts = [digits.added for digits in parts.values()]
        added = sum(counts) if node.op in _ADDING else max(counts)
        if added > _MOST_ADDED:
            return None
        series = []
        for digit in range(DIGITS):
            args = [parts[at].series[digit] if at in parts else arg for at, arg in enumerate(node.args)]
            series.append(node.op(*args, **node.attributes))
        return _Digits(series, any(digits.is_wide for digits in parts.values()), added)
