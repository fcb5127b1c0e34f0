"""Rewrites comparisons of integer columns so that they are exact, although engines compute in floats.

In float32, 20240103 and 20240104 are the same number. So the reader splits each integer into digits that are exact in
float32, and the comparison is computed from the differences of the digits.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from kunbatch import ops
from kunbatch.formula.constants import Value, column_name
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind
from kunbatch.ops import pointwise, recursive, rolling
from kunbatch.ops.declare import ZERO
from kunbatch.ops.inputs import DIGIT_BASE, DIGITS, ColumnFacts

COMPARISONS = (
    pointwise.equal,
    pointwise.unequal,
    pointwise.less,
    pointwise.at_most,
    pointwise.greater,
    pointwise.at_least,
)
# The operators that can be applied to each digit separately. Each maps to the positions of the arguments that it copies
# or adds.
COPYING = {
    rolling.delay: (0,),
    rolling.lead: (0,),
    recursive.ffill: (0,),
    recursive.hold: (0,),
    pointwise.fill: (0, 1),
    pointwise.where: (1, 2),
}
_ADDING = {pointwise.add: (0, 1), pointwise.subtract: (0, 1), pointwise.negate: (0,)}
# If more integers than this were added, a sum of their digits might not be exact in float32.
_MOST_ADDED = 4
_LARGEST_EXACT_FLOAT32 = 1 << 24
_LARGEST_EXACT_FLOAT64 = 1 << 53


@dataclass(frozen=True)
class _Digits:
    """An integer series, split into one series per digit, with the lowest digit first."""

    series: Sequence[Node]
    # Whether float32 might round the whole integer.
    is_wide: bool
    # The number of integers that were added to produce the series.
    added: int = 1


def _of_constant(value: Fraction) -> _Digits:
    """Return the digits of a constant. Any fractional part stays in the lowest digit."""
    rest, lowest = divmod(abs(value), DIGIT_BASE)
    if lowest.denominator > 1 and np.float32(lowest).is_integer():
        # float32 would round this digit to an integer, so use the midpoint of the two nearest integers, which float32
        # holds exactly. This changes no comparison with an integer: for example, n < 2.01 exactly when n < 2.5.
        lowest = math.floor(lowest) + Fraction(1, 2)
    highest, middle = divmod(rest, DIGIT_BASE)
    sign = -1 if value < 0 else 1
    series = [ops.constant(value=float(sign * digit)) for digit in (lowest, middle, highest)]
    return _Digits(series, is_wide=not _is_safe_to_round(value))


def _of_column(name: str) -> _Digits:
    return _Digits([ops.column(column=name, digit=digit) for digit in range(DIGITS)], is_wide=True)


def _is_safe_to_round(constant: Fraction) -> bool:
    """Return whether float32 compares this constant with every integer as exact arithmetic would."""
    if abs(constant) >= _LARGEST_EXACT_FLOAT32:
        return False
    return constant.denominator == 1 or not np.float32(constant).is_integer()


def _integer_arguments(node: Node) -> dict[int, Node]:
    """Return, by position, the arguments that the node copies or adds up."""
    return {position: node.args[position] for position in COPYING.get(node.op) or _ADDING.get(node.op, ())}


class IntegerComparer:
    """Builds exact comparisons of integer series, and caches the digits of each series that it has split."""

    def __init__(self, columns: Mapping[str, ColumnFacts]) -> None:
        """`columns` is keyed by case-folded column name."""
        self._columns = columns
        # The digits of each series seen so far, or None if it is not built from integers alone.
        self._digits: dict[Node, _Digits | None] = {}

    def compare(self, op: Op, values: Sequence[Value]) -> Node | None:
        """Return a node that compares two integer values exactly.

        `op` is one of `COMPARISONS`. Return None unless both are integers, or if comparing floats is already exact.
        """
        left = self._side(values[0], values[1])
        right = self._side(values[1], values[0])
        if left is None or right is None:
            return None
        if not (left.is_wide or right.is_wide) or left.added + right.added > _MOST_ADDED:
            return None
        # Combine the digits' differences from the highest down. A partial result is rounded only when it is so large
        # that no lower digit can change its sign, so the sign is always exact.
        *lower, difference = map(pointwise.subtract, left.series, right.series)
        for digit in reversed(lower):
            shifted = pointwise.multiply(difference, ops.constant(value=float(DIGIT_BASE)))
            difference = pointwise.add(shifted, digit)
        return op(difference, ZERO)

    def _side(self, value: Value, other: Value) -> _Digits | None:
        """Return the digits of `value` for a comparison with `other`, or None if it cannot or need not be split."""
        if isinstance(value, Fraction):
            return _of_constant(value)
        if not isinstance(value, Node):
            return None
        digits = self._split(value)
        if isinstance(other, Fraction) and _is_safe_to_round(other):
            return digits if digits and digits.added > 1 else None
        name = column_name(value) or ""
        facts = self._columns.get(name)
        # A float64 column may hold integers: pandas saves an integer column as float64 if it has any null.
        if facts and (facts.is_float64 or facts.is_text) and self._is_wide_integer(other):
            return _of_column(name)
        # Two text columns may both hold dates such as 20240103, so they are compared as integers.
        other_facts = self._columns.get(column_name(other) or "")
        if facts and other_facts and facts.is_text and other_facts.is_text:
            return _of_column(name)
        return digits

    def _is_wide_integer(self, value: Value) -> bool:
        """Return whether a value is an integer that float32 might round."""
        if isinstance(value, Fraction):
            # Above _LARGEST_EXACT_FLOAT64, a float64 column holds a number such as the marker 1e30 only in rounded
            # form. A constant that large must therefore be rounded too, and compared as a float.
            return value.denominator == 1 and abs(value) <= _LARGEST_EXACT_FLOAT64
        digits = self._split(value) if isinstance(value, Node) else None
        return bool(digits and digits.is_wide)

    def _split(self, root: Node) -> _Digits | None:
        """Return the digits of a series, or None if it is not built from integers alone."""

        def unsplit_arguments(node: Node) -> list[Node]:
            return [] if node in self._digits else list(_integer_arguments(node).values())

        for node in topological([root], unsplit_arguments):
            if node not in self._digits:
                self._digits[node] = self._split_one(node)
        return self._digits[root]

    def _split_one(self, node: Node) -> _Digits | None:
        """Return the digits of a node whose arguments have already been split."""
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
            args = list(node.args)
            for position, part in parts.items():
                args[position] = part.series[digit]
            series.append(node.op(*args, **node.attributes))
        return _Digits(series, any(digits.is_wide for digits in parts.values()), added)
