"""Converts results to values that JSON can hold."""

from __future__ import annotations

import math


def finite_or_none(value: object) -> object:
    """Return the value, or None if it is NaN or infinite. A list is converted item by item."""
    if isinstance(value, list):
        return list(map(finite_or_none, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
