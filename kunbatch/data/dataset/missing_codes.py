"""`missing`: turns the values that a vendor writes in place of null, such as -99, into nulls."""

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
    """Return the column with nulls for these codes. A code is rounded to the column's type, as its writer did."""
    if not codes or (is_code := _is_code(values, codes)) is None:
        return values
    return pc.if_else(is_code, pa.scalar(None, values.type), values)


def _is_code(values: pa.Array, codes: Sequence[str]) -> pa.Array | None:
    kind = values.type
    numbers = [Decimal(code) for code in codes if re.fullmatch(NUMBER, code)]
    if pa.types.is_floating(kind):
        stored = values.to_numpy(zero_copy_only=False)
        with np.errstate(over="ignore"):
            return pa.array(np.isin(stored, np.array(numbers, np.float64).astype(stored.dtype)))
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        exact = []
        for number in numbers:
            # A code that the type cannot hold is in no row.
            with suppress(pa.ArrowException, OverflowError):
                if pa.types.is_decimal(kind) or number == int(number):
                    exact.append(pa.scalar(number if pa.types.is_decimal(kind) else int(number), kind))
        return pc.is_in(values, pa.array(exact, kind))
    if kind == pa.string():
        texts = pc.utf8_trim_whitespace(values)
        as_numbers = pc.if_else(pc.match_substring_regex(texts, f"^{NUMBER}$"), texts, None).cast(pa.float64())
        return pc.or_(pc.is_in(texts, pa.array(codes)), _is_code(as_numbers, codes))
    return None
