"""Defines the values of a formula's terms, folds constant arithmetic exactly, and converts constant arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from kunbatch import ops
from kunbatch.errors import UserError
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind, ParameterType
from kunbatch.ops import pointwise
from kunbatch.ops.declare import MISSING
from kunbatch.ops.group_by import Chain
from kunbatch.util import limits

# The value of a term: a number, quoted text, a series or a grouping. A number stays an exact fraction until the type of
# its parameter is known, so that a window of 0.29 * 100 rows has 29 rows and not 28.
Value = Fraction | str | Node | Chain

# The operators that are folded exactly when all their arguments are numbers.
_EXACT = {
    pointwise.add: operator.add,
    pointwise.subtract: operator.sub,
    pointwise.multiply: operator.mul,
    pointwise.divide: operator.truediv,
    pointwise.negate: operator.neg,
    pointwise.less: operator.lt,
    pointwise.at_most: operator.le,
    pointwise.greater: operator.gt,
    pointwise.at_least: operator.ge,
    pointwise.equal: operator.eq,
    pointwise.unequal: operator.ne,
}
# A fraction whose denominator has this many bits is rounded to float64, so that folding stays fast.
_MOST_BITS = 4096
# The types of parameter, other than a quantile, whose argument is not rounded down.
_FRACTIONAL = (ParameterType.NUMBER, ParameterType.SPAN, ParameterType.HALFLIFE)


# Formulas repeat a few windows and constants, and Fraction parses text slowly.
@lru_cache(maxsize=1024)
def number(literal: str) -> Value:
    """Return the exact value of a numeric literal, or the missing value if it is too large for float64."""
    rounded = float(literal)
    if math.isinf(rounded):
        return MISSING
    # Use the rounded value for a very small or very long literal. Fraction would compute every digit of 1e-999999999.
    return Fraction(literal) if rounded and len(literal) < 100 else Fraction(rounded)


def fold(op: Op, values: Sequence[Value]) -> Value | None:
    """Return the exact result of arithmetic or a comparison on numbers alone, and None for anything else."""
    # These operators have one or two arguments. Fraction has an abstract base class, which makes isinstance slow.
    if op not in _EXACT or type(values[0]) is not Fraction or type(values[-1]) is not Fraction:
        return None
    try:
        result: Fraction | bool = _EXACT[op](*values)  # type: ignore[operator]
        rounded = float(result)
    except (ZeroDivisionError, OverflowError):
        return MISSING
    if isinstance(result, bool):
        return Fraction(result)
    return result if result.denominator.bit_length() < _MOST_BITS else Fraction(rounded)


def as_series(value: Value) -> Node:
    """Return a value as a node. Raise UserError for text, and for a grouping that is not also a series."""
    if isinstance(value, Node):
        return value
    if isinstance(value, str):
        raise UserError(f"arithmetic on the text {value!r}", hint='text can only be compared: column == "text"')
    if isinstance(value, Chain):
        if value.series is None:
            raise UserError("a grouping is not a series", hint="use it in by=, `universe` or `output.where`")
        return value.series
    return Node(ops.constant, (), {"value": float(value)})


def column_name(value: Value) -> str | None:
    """If the value is an input column, return the column's case-folded name. Otherwise return None."""
    if isinstance(value, Node) and value.op is ops.column and len(value.attributes) == 1:
        return str(value.attributes["column"])
    return None


def is_constant(value: Value) -> bool:
    """Return whether a value is a number, text, or a pointwise expression of numbers."""
    if isinstance(value, Node):
        return all(node.kind in (Kind.CONSTANT, Kind.POINTWISE) for node in topological([value]))
    return not isinstance(value, Chain)


def leads(value: Value) -> bool:
    """Return whether a value reads a later row."""
    if isinstance(value, Chain):
        return any(step.leads for step in value.steps)
    return isinstance(value, Node) and value.leads


def as_attribute(value: Value, parameter_type: ParameterType) -> int | float:
    """Convert a constant argument to its parameter's type. Raise UserError if it is out of range.

    Lengths, lags, counts and sizes are rounded down to whole numbers.
    """
    exact = exact_value(value, parameter_type)
    if parameter_type is ParameterType.SHARE:
        if not 0 <= exact <= 1:
            raise UserError(f"the quantile {_shown(exact)} is outside [0, 1]", hint="the 80th percentile is 0.8")
        return float(exact)
    if parameter_type is ParameterType.HALFLIFE and float(exact) <= 0:
        raise UserError(f"a half-life of {_shown(exact)} is not above 0", hint="it counts rows, and may be fractional")
    whole = math.floor(exact)
    # Every other type accepts this range, and an int is much quicker to compare than a fraction.
    if not 1 <= whole <= limits.WINDOW:
        _check_range(exact, parameter_type)
    return float(exact) if parameter_type in _FRACTIONAL else whole


def _check_range(exact: Fraction, parameter_type: ParameterType) -> None:
    """Raise UserError if a constant is too small or too large for its parameter's type."""
    shown = _shown(exact)
    if parameter_type is ParameterType.LENGTH and exact < 1:
        raise UserError(f"the window length {shown} is below 1", hint="a window includes the current row")
    if parameter_type in (ParameterType.SIZE, ParameterType.SPAN) and exact < 1:
        raise UserError(f"{parameter_type.value} of {shown} is below 1", hint="it must be 1 or more")
    if exact < 0:
        hint = (
            "to read later rows, use lead() in a label"
            if parameter_type is ParameterType.LAG
            else "it must be 0 or more"
        )
        raise UserError(f"{parameter_type.value} cannot be negative, and this is {shown}", hint=hint)
    if parameter_type is not ParameterType.NUMBER and exact >= limits.WINDOW + 1:
        raise UserError(
            f"{parameter_type.value} of {shown} is past the limit of {limits.WINDOW:,}", hint="use fewer rows"
        )


def _shown(exact: Fraction) -> str:
    return f"{float(exact):.12g}"


def exact_value(value: Value, parameter_type: ParameterType) -> Fraction:
    """Return a constant argument as a fraction. An expression such as sqrt(n) is evaluated in float64."""
    if isinstance(value, Fraction):
        return value
    if not is_constant(node := as_series(value)):
        raise UserError(
            f"{parameter_type.value} must be a constant", hint="use a number, or a name from `params` or `for`"
        )
    # polars is slow to import, and most configs never get here.
    from kunbatch.reference import evaluate_constant

    result = evaluate_constant(node)
    if result is None:
        raise UserError(f"{parameter_type.value} cannot be missing", hint="look for a division by 0")
    return Fraction(result)
