"""What the references of windows, running operators and cross-sections share: their result, and some arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from polars import Series


class Estimate(NamedTuple):
    """An operator's value, and the size of the terms that were summed for it, which rounding errors grow with."""

    value: Series
    scale: Callable[[], Series] | None = None


def only_where(x: Series, condition: Series) -> Series:
    """Null where the condition is false, or is null itself."""
    return x.set(~condition.fill_null(False), None)


def times_two_to(x: Series, exponent: Series) -> Series:
    """In two halves, since the power alone may not fit where the product does."""
    exponent = exponent.clip(-2000, 2000)
    half = (exponent * 0.5).floor()
    return x * 2.0**half * 2.0 ** (exponent - half)


def as_correlation(value: Series, count: Series) -> Series:
    """Without the rounding that would take it past a bound, or off the bound where there are only two points."""
    value = value.fill_nan(None).clip(-1, 1)
    return value.sign().zip_with(count == 2, value)
