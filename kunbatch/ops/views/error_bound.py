"""The result type and numeric helpers shared by the references of windows, recursive operators and cross-sections."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from polars import Series


class Estimate(NamedTuple):
    """A reference's result: the operator's value, and a scale for bounding an engine's rounding error."""

    value: Series
    # Returns the size of the terms that were summed. Only validation calls it. The field is None if the operator sums
    # nothing.
    scale: Callable[[], Series] | None = None


def only_where(x: Series, condition: Series) -> Series:
    """Return x where the condition is true, and null where it is false or null."""
    return x.set(~condition.fill_null(False), None)


def times_two_to(x: Series, exponent: Series) -> Series:
    """Return x * 2**exponent.

    The power is applied in two halves, because 2**exponent may overflow even where the product does not.
    """
    exponent = exponent.clip(-2000, 2000)
    half = (exponent * 0.5).floor()
    return x * 2.0**half * 2.0 ** (exponent - half)


def as_correlation(value: Series, count: Series) -> Series:
    """Remove rounding errors from a correlation: clip it to [-1, 1], and make it exactly 1 or -1 for two points."""
    value = value.fill_nan(None).clip(-1, 1)
    return value.sign().zip_with(count == 2, value)
