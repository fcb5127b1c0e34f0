"""Converts results to values that JSON can hold."""

from __future__ import annotations

import math


def finite_or_none(value: float) -> float | None:
    """Return a number, or None if it is NaN or infinite."""
    return value if math.isfinite(value) else None
