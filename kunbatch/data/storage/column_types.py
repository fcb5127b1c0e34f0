"""Tells which family of Arrow types a column's type belongs to."""

from __future__ import annotations

import pyarrow as pa


def is_date_or_timestamp(kind: pa.DataType) -> bool:
    """Return whether a type is a date or a timestamp."""
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def is_float_or_decimal(kind: pa.DataType) -> bool:
    """Return whether a type is a float or a decimal."""
    return bool(pa.types.is_floating(kind) or pa.types.is_decimal(kind))
