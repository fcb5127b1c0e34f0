"""Operators on one cell. In the references a missing value is null, which polars' arithmetic passes on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kunbatch.ops.declare import pointwise

if TYPE_CHECKING:
    from polars import Series


def _choose(condition: Series, a: Series, b: Series) -> Series:
    return a.zip_with(condition, b).set(condition.is_null(), None)


def _holds(x: Series) -> Series:
    # A number, not a boolean: polars' own logic has `null | true` true.
    return (x != 0).cast(float)


@pointwise("finite({0} + {1})", symbol="+")
def add(a: Series, b: Series) -> Series:
    """Sum."""
    return a + b


@pointwise("finite({0} - {1})", symbol="-")
def subtract(a: Series, b: Series) -> Series:
    """Difference."""
    return a - b


@pointwise("finite({0} * {1})", symbol="*")
def multiply(a: Series, b: Series) -> Series:
    """Product."""
    return a * b


@pointwise("finite({0} / {1})", symbol="/")
def divide(a: Series, b: Series) -> Series:
    """Quotient; missing where b is 0."""
    return a / b


@pointwise("power({0}, {1})", symbol="**", ulps=2)
def power(a: Series, b: Series) -> Series:
    """Power, also written ^; missing for a negative base and a fractional exponent."""
    return a.pow(b)


@pointwise("-{0}", symbol="-", name="unary -")
def negate(x: Series) -> Series:
    """The opposite."""
    return -x


@pointwise("truth({0} < {1}, {0}, {1})", symbol="<")
def less(a: Series, b: Series) -> Series:
    """1 if a is less than b, else 0."""
    return a < b


@pointwise("truth({0} <= {1}, {0}, {1})", symbol="<=")
def at_most(a: Series, b: Series) -> Series:
    """1 if a is at most b, else 0."""
    return a <= b


@pointwise("truth({0} > {1}, {0}, {1})", symbol=">")
def greater(a: Series, b: Series) -> Series:
    """1 if a is greater than b, else 0."""
    return a > b


@pointwise("truth({0} >= {1}, {0}, {1})", symbol=">=")
def at_least(a: Series, b: Series) -> Series:
    """1 if a is at least b, else 0."""
    return a >= b


@pointwise("truth({0} == {1}, {0}, {1})", symbol="==")
def equal(a: Series, b: Series) -> Series:
    """1 if they are equal, else 0; also compares a text column with "text"."""
    return a == b


@pointwise("truth({0} != {1}, {0}, {1})", symbol="!=")
def unequal(a: Series, b: Series) -> Series:
    """1 if they differ, else 0; also compares a text column with "text"."""
    return a != b


@pointwise("truth(({0} != 0) & ({1} != 0), {0}, {1})", symbol="and")
def and_(a: Series, b: Series) -> Series:
    """1 if neither is 0, else 0; also written & or &&."""
    return _holds(a) * _holds(b)


@pointwise("truth(({0} != 0) | ({1} != 0), {0}, {1})", symbol="or")
def or_(a: Series, b: Series) -> Series:
    """0 if both are 0, else 1; also written | or ||."""
    return (_holds(a) + _holds(b)) > 0


@pointwise("truth({0} == 0, {0}, {0})", symbol="not")
def not_(x: Series) -> Series:
    """1 if x is 0, else 0."""
    return x == 0


@pointwise("magnitude({0})")
def abs_(x: Series) -> Series:
    """Absolute value."""
    return x.abs()


@pointwise("sign_of({0})")
def sign(x: Series) -> Series:
    """-1, 0 or 1."""
    return x.sign()


@pointwise("logarithm({0})", ulps=1)
def log(x: Series) -> Series:
    """Natural logarithm; missing unless x is above 0."""
    return x.log()


@pointwise("logarithm_1p({0})", ulps=2)
def log1p(x: Series) -> Series:
    """log(1 + x), accurate for small x."""
    return x.log1p()


@pointwise("exponential({0})", ulps=2)
def exp(x: Series) -> Series:
    """e to the power of x."""
    return x.exp()


@pointwise("root({0})")
def sqrt(x: Series) -> Series:
    """Square root; missing below 0."""
    return x.sqrt()


@pointwise("hyperbolic_tangent({0})", ulps=4)
def tanh(x: Series) -> Series:
    """Hyperbolic tangent."""
    return x.tanh()


@pointwise("round_down({0})")
def floor(x: Series) -> Series:
    """The largest whole number not above x."""
    return x.floor()


@pointwise("-round_down(-{0})")
def ceil(x: Series) -> Series:
    """The smallest whole number not below x."""
    return x.ceil()


@pointwise("only_if(present({0}) & present({1}), smaller({0}, {1}))")
def min_(a: Series, b: Series) -> Series:
    """The smaller of two values. For the smallest in a window, see ts_min."""
    return _choose(a < b, a, b)


@pointwise("only_if(present({0}) & present({1}), larger({0}, {1}))")
def max_(a: Series, b: Series) -> Series:
    """The larger of two values. For the largest in a window, see ts_max."""
    return _choose(a > b, a, b)


@pointwise("only_if(present({0}), select({0} != 0, {1}, {2}))")
def where(c: Series, a: Series, b: Series) -> Series:
    """a where c is not 0, else b; the branch not taken may be missing. Also written c ? a : b."""
    return _choose(c != 0, a, b)


@pointwise("select(present({0}), {0}, {1})")
def fill(x: Series, v: Series) -> Series:
    """x, or v where x is missing."""
    return x.zip_with(x.is_not_null(), v)


@pointwise("select(present({0}), real(0), real(1))")
def is_missing(x: Series) -> Series:
    """1 where x is missing, else 0."""
    return x.is_null()
