"""Pointwise operators: arithmetic, comparisons, logic and functions of one row of one symbol.

In the references, a missing value is null. Arithmetic in polars propagates nulls.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from kunbatch.ops.declare import pointwise

if TYPE_CHECKING:
    from polars import Series


def _choose(condition: Series, a: Series, b: Series) -> Series:
    """Return a where the condition is true, b where it is false, and null where it is null."""
    return a.zip_with(condition, b).set(condition.is_null(), None)


def _is_true(x: Series) -> Series:
    # This returns a number, because polars' boolean logic would make `null | true` true instead of missing.
    return (x != 0).cast(float)


@pointwise("finite({0} + {1})", symbol="+")
def add(a: Series, b: Series) -> Series:
    """The sum of a and b."""
    return a + b


@pointwise("finite({0} - {1})", symbol="-")
def subtract(a: Series, b: Series) -> Series:
    """a minus b."""
    return a - b


@pointwise("finite({0} * {1})", symbol="*")
def multiply(a: Series, b: Series) -> Series:
    """The product of a and b."""
    return a * b


@pointwise("finite({0} / {1})", symbol="/")
def divide(a: Series, b: Series) -> Series:
    """a divided by b. Missing where b is 0."""
    return a / b


@pointwise("power({0}, {1})", symbol="**", ulps=2)
def power(a: Series, b: Series) -> Series:
    """a to the power of b, also written a ^ b. Missing if a is negative and b is not a whole number."""
    return a.pow(b)


@pointwise("-{0}", symbol="-", name="unary -")
def negate(x: Series) -> Series:
    """x with its sign reversed."""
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
    """1 if a equals b, else 0. You can also compare a text column with "text"."""
    return a == b


@pointwise("truth({0} != {1}, {0}, {1})", symbol="!=")
def unequal(a: Series, b: Series) -> Series:
    """1 if a differs from b, else 0. You can also compare a text column with "text"."""
    return a != b


@pointwise("truth(({0} != 0) & ({1} != 0), {0}, {1})", symbol="and")
def and_(a: Series, b: Series) -> Series:
    """1 if both a and b are non-zero, else 0. Also written & or &&."""
    return _is_true(a) * _is_true(b)


@pointwise("truth(({0} != 0) | ({1} != 0), {0}, {1})", symbol="or")
def or_(a: Series, b: Series) -> Series:
    """1 if a or b is non-zero, else 0. Also written | or ||."""
    return (_is_true(a) + _is_true(b)) > 0


@pointwise("truth({0} == 0, {0}, {0})", symbol="not")
def not_(x: Series) -> Series:
    """1 if x is 0, else 0."""
    return x == 0


@pointwise("magnitude({0})")
def abs_(x: Series) -> Series:
    """The absolute value of x."""
    return x.abs()


@pointwise("sign_of({0})")
def sign(x: Series) -> Series:
    """-1 if x is negative, 0 if it is 0, and 1 if it is positive."""
    return x.sign()


@pointwise("logarithm({0})", ulps=1)
def log(x: Series) -> Series:
    """The natural logarithm of x. Missing if x is 0 or negative."""
    return x.log()


@pointwise("logarithm_1p({0})", ulps=2)
def log1p(x: Series) -> Series:
    """log(1 + x), computed so that it stays accurate for small x."""
    return x.log1p()


@pointwise("exponential({0})", ulps=2)
def exp(x: Series) -> Series:
    """e to the power of x."""
    return x.exp()


@pointwise("root({0})")
def sqrt(x: Series) -> Series:
    """The square root of x. Missing if x is negative."""
    return x.sqrt()


@pointwise("hyperbolic_tangent({0})", ulps=4)
def tanh(x: Series) -> Series:
    """The hyperbolic tangent of x."""
    return x.tanh()


@pointwise("normal_cdf({0})", ulps=8)
def norm_cdf(x: Series) -> Series:
    """The probability that a standard normal variable is at most x."""
    depth = x.abs().clip(upper_bound=40).to_numpy()
    scaled = depth / math.sqrt(2)
    # The rounding of `scaled` would cost the far tail three digits, so its effect on the exponent is found and undone.
    # The square of a float32 is exact in float64.
    depth_head, scaled_head = (values.astype(np.float32).astype(np.float64) for values in (depth, scaled))
    excess = scaled_head**2 - depth_head**2 / 2
    excess += (scaled - scaled_head) * (scaled + scaled_head) - (depth - depth_head) * (depth + depth_head) / 2
    tail = type(x)(np.array([math.erfc(value) for value in scaled.tolist()]) / 2 * (1 + excess))
    return _choose(x < 0, tail, 1 - tail)


@pointwise("normal_quantile({0})", ulps=8)
def norm_ppf(p: Series) -> Series:
    """The x for which norm_cdf(x) is p. Missing unless p is above 0 and below 1."""
    from statistics import NormalDist

    inverse = NormalDist().inv_cdf
    return type(p)(np.array([inverse(share) if 0 < share < 1 else math.nan for share in p.to_numpy().tolist()]))


@pointwise("round_down({0})")
def floor(x: Series) -> Series:
    """x rounded down to a whole number."""
    return x.floor()


@pointwise("-round_down(-{0})")
def ceil(x: Series) -> Series:
    """x rounded up to a whole number."""
    return x.ceil()


@pointwise("only_if(present({0}) & present({1}), smaller({0}, {1}))")
def min_(a: Series, b: Series) -> Series:
    """The smaller of a and b. For the smallest value in a window, use ts_min."""
    return _choose(a < b, a, b)


@pointwise("only_if(present({0}) & present({1}), larger({0}, {1}))")
def max_(a: Series, b: Series) -> Series:
    """The larger of a and b. For the largest value in a window, use ts_max."""
    return _choose(a > b, a, b)


@pointwise("only_if(present({0}), select({0} != 0, {1}, {2}))")
def where(c: Series, a: Series, b: Series) -> Series:
    """a where c is non-zero, else b.

    A missing value in the branch that is not taken does not affect the result. Also written c ? a : b.
    """
    return _choose(c != 0, a, b)


@pointwise("select(present({0}), {0}, {1})")
def fill(x: Series, v: Series) -> Series:
    """x, with its missing values replaced by v."""
    return x.zip_with(x.is_not_null(), v)


@pointwise("select(present({0}), real(0), real(1))")
def is_missing(x: Series) -> Series:
    """1 where x is missing, else 0."""
    return x.is_null()
