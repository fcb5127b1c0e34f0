"""Implements `missing`: replaces the codes that a vendor writes for a missing value, such as -99, with nulls."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kunbatch.config.field_types import NUMBER


def without_codes(values: pa.Array, codes: Sequence[str]) -> pa.Array:
    """Return the column with null in place of each of these codes.

    For a float column, a code is first rounded to the column's type, just as it was when the file was written.
    """
    if not codes:
        return values
    is_code = _is_code(values, codes)
    if is_code is None:
        return values
    return pc.if_else(is_code, pa.scalar(None, values.type), values)


def _is_code(values: pa.Array, codes: Sequence[str]) -> pa.Array | None:
    """Return whether each value is one of the codes, or None if the column holds neither numbers nor text."""
    data_type = values.type
    numbers = [Decimal(code) for code in codes if re.fullmatch(NUMBER, code)]
    if pa.types.is_floating(data_type):
        stored = values.to_numpy(zero_copy_only=False)
        with np.errstate(over="ignore"):
            return pa.array(np.isin(stored, np.array(numbers, np.float64).astype(stored.dtype)))
    if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type):
        exact_codes = []
        for number in numbers:
            # A code that the type cannot represent cannot be in any row.
            with suppress(pa.ArrowException, OverflowError):
                if pa.types.is_decimal(data_type):
                    exact_codes.append(pa.scalar(number, data_type))
                elif number == int(number):
                    exact_codes.append(pa.scalar(int(number), data_type))
        return pc.is_in(values, pa.array(exact_codes, data_type))
    if data_type == pa.string():
        # Text is also compared as a number, so that the code -99 matches "-99.0".
        texts = pc.utf8_trim_whitespace(values)
        is_numeric = pc.match_substring_regex(texts, f"^{NUMBER}$")
        as_numbers = pc.if_else(is_numeric, texts, None).cast(pa.float64())
        return pc.or_(pc.is_in(texts, pa.array(codes)), _is_code(as_numbers, codes))
    return None
