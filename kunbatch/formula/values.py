"""What a term can stand for, and how it takes the type of the slot that it is put in."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from fractions import Fraction

from kunbatch import limits, ops
from kunbatch.errors import UserError
from kunbatch.ir import Kind, Node, Op, Slot, topological
from kunbatch.ops import pointwise

# A number stays exact until its slot is known, so that 0.29 * 100 rows are 29 and not 28. A str is quoted text.
Value = Fraction | str | Node

MISSING = ops.constant(value=math.nan)
_EXACT = {
    pointwise.add: operator.add,
    pointwise.subtract: operator.sub,
    pointwise.multiply: operator.mul,
    pointwise.divide: operator.truediv,
    pointwise.negate: operator.neg,
}
_MOST_BITS = 4096


def number(literal: str) -> Value:
    rounded = float(literal)
    if math.isinf(rounded):
        return MISSING
    # Fraction would write out every digit of 1e-999999999.
    return Fraction(literal) if rounded and len(literal) < 100 else Fraction(rounded)


def fold(op: Op, values: Sequence[Value]) -> Value | None:
    """Arithmetic on numbers alone, done exactly."""
    if op not in _EXACT or not all(isinstance(value, Fraction) for value in values):
        return None
    try:
        result: Fraction = _EXACT[op](*values)  # type: ignore[operator]
        rounded = float(result)
    except (ZeroDivisionError, OverflowError):
        return MISSING
    return result if result.denominator.bit_length() < _MOST_BITS else Fraction(rounded)


def as_series(value: Value) -> Node:
    if isinstance(value, str):
        raise UserError(f"arithmetic on the text {value!r}", hint='text can only be compared: column == "text"')
    return ops.constant(value=float(value)) if isinstance(value, Fraction) else value


def is_constant(node: Node) -> bool:
    return all(each.kind in (Kind.CONSTANT, Kind.POINTWISE) for each in topological([node]))


def as_setting(value: Value, slot: Slot) -> int | float:
    exact = value if isinstance(value, Fraction) else _constant_value(as_series(value), slot)
    shown = f"{float(exact):.12g}"
    if slot is Slot.SHARE:
        if not 0 <= exact <= 1:
            raise UserError(f"the quantile {shown} is outside [0, 1]", hint="the 80th percentile is 0.8")
        return float(exact)
    if slot is Slot.LENGTH and exact < 1:
        raise UserError(f"the window length {shown} is below 1", hint="a window includes the current row")
    if exact < 0:
        hint = "a factor must not see later rows" if slot is Slot.LAG else "it must be 0 or more"
        raise UserError(f"{slot.value} cannot be negative, and this is {shown}", hint=hint)
    if exact >= limits.WINDOW + 1:
        raise UserError(f"{slot.value} of {shown} is past the limit of {limits.WINDOW:,}", hint="use fewer rows")
    return math.floor(exact)


def _constant_value(node: Node, slot: Slot) -> Fraction:
    """The value of a term such as sqrt(n), in float64."""
    if not is_constant(node):
        raise UserError(f"{slot.value} must be a constant", hint="use a number, or a name from `params` or `for`")
    from kunbatch.reference import evaluate_constant  # polars is slow to import, and most configs never get here

    value = evaluate_constant(node)
    if value is None:
        raise UserError(f"{slot.value} cannot be missing", hint="look for a division by 0")
    return Fraction(value)
