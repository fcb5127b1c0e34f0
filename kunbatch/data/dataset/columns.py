"""Converts an input column to the type that a run uses, and merges several of its values that fall on one bar."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.config.field_types import NUMBER
from kunbatch.data.dataset.date_columns import DateReading
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import cast, is_text
from kunbatch.errors import SourceSpan, UserError
from kunbatch.ops.inputs import DIGIT_BASE, DIGITS

# The estimated size of one value of a group key or of a column in `output.keep`. It is a guess, as the column may be
# text.
EXACT_BYTES = 16
# The merge rules that compute a new value. The other rules choose one of the existing values.
_ARITHMETIC_RULES = ("sum", "mean", "product", "weighted")


def is_number(data_type: pa.DataType) -> bool:
    """Return whether the type holds integers, floats, decimals or booleans."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(data_type) for test in tests)


def is_wide_integer(data_type: pa.DataType) -> bool:
    """Return whether the type holds whole numbers that may be too large for float32 to represent exactly."""
    if pa.types.is_integer(data_type):
        return bool(data_type.bit_width >= 32)
    return bool(pa.types.is_decimal(data_type) and data_type.scale == 0)


def digit_of(values: pa.Array, digit: int) -> NDArray[np.float64]:
    """Return one digit of each value in base DIGIT_BASE, with the value's sign, or NaN for a null.

    Digit 0 is the least significant.
    """
    shifted = values.fill_null(0).to_numpy() if pa.types.is_integer(values.type) else as_float64(values)
    with np.errstate(invalid="ignore"):
        for _ in range(digit):
            shifted = (shifted - np.fmod(shifted, DIGIT_BASE)) // DIGIT_BASE
        digits = shifted if digit == DIGITS - 1 else np.fmod(shifted, DIGIT_BASE)
    return np.where(values.is_valid().to_numpy(zero_copy_only=False), digits, np.nan)


def _rounded(values: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Return the values cast to a type, rounded if the type cannot represent them exactly."""
    if pa.types.is_decimal(values.type):
        # Decimals are converted through text. The direct cast can miss the nearest float, and then a stored 10.07
        # would not equal the literal 10.07.
        values = values.cast(pa.string())
    return cast(values, data_type, safe=False)


def as_float64(values: pa.Array) -> NDArray[np.float64]:
    """Return the values as a NumPy array of float64, with NaN for a null."""
    return np.asarray(_rounded(values, pa.float64()).to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Column:
    """How to read one input column: its name, its target type, and its rule for merging rows."""

    name: str
    type: pa.DataType
    # True if the values must stay unchanged, as for a group key or an output column. If False, they are rounded to
    # `type`.
    is_exact: bool = False
    # If set, the column is read as 1 where it equals this text, and as 0 where it holds other text.
    equals: str | None = None
    # How to merge several values on one bar: first, last, max, min, sum, mean, product or weighted.
    rule: str = "last"
    # If set, formulas see only this digit of each value. See `digit_of`.
    digit: int | None = None
    # For a text column that is parsed as numbers: the name and source span of the first formula that reads the column.
    # Error messages point to that formula.
    first_formula: tuple[str, SourceSpan] | None = field(default=None, repr=False)
    # Stored fingerprints hold the repr of the columns of a `where`, so the fields below are left out of it.
    # If set, formulas see one part of each date or time.
    dates: DateReading | None = field(default=None, repr=False)
    # If set, a join takes the value from this many reporting periods before the latest known one.
    period_lag: int | None = field(default=None, repr=False)
    # Whether the stored values add up through the year, so that a join has to subtract those of the period before.
    is_year_to_date: bool = field(default=False, repr=False)
    # Whether this is a join's `flag`, which no file holds.
    is_flag: bool = field(default=False, repr=False)

    @property
    def is_used_as_numbers(self) -> bool:
        """Whether formulas use the column as numbers, rather than as text, as dates or as a group key."""
        return self.equals is None and not self.dates and (self.digit is not None or not self.is_exact)

    def merged_by(self, rule: str) -> Column:
        """Return the column with this merge rule, and with a type that can hold the merged values.

        A column that is not numeric accepts only the rule "first". With any other rule, such a column is returned
        unchanged.
        """
        if rule != "first" and (self.equals is not None or not is_number(self.type)):
            return self
        if self.is_exact and rule in _ARITHMETIC_RULES:
            stays_integer = pa.types.is_integer(self.type) and rule == "sum"
            return replace(self, rule=rule, type=pa.int64() if stays_integer else pa.float64())
        return replace(self, rule=rule)

    @property
    def read_as(self) -> pa.DataType:
        """The type of the values before merging. Arithmetic works in float64, and only its result is rounded."""
        is_computed_on = self.rule in _ARITHMETIC_RULES or self.is_year_to_date
        return pa.float64() if is_computed_on and not self.is_exact else self.type

    @property
    def bytes(self) -> int:
        """The estimated size of one value in memory."""
        return EXACT_BYTES if self.is_exact else int(self.read_as.byte_width)

    def read(self, values: pa.Array, file: Location) -> pa.Array:
        """Convert stored values to the type `read_as`. Errors name `file`."""
        if self.dates:
            values = pa.array(self.dates.read(values, self.name, file), from_pandas=True)
        elif self.equals is not None:
            values = pc.equal(values.cast(pa.binary()), self.equals.encode(errors="surrogatepass"))
        elif is_text(values.type) and is_number(self.type):
            return self._parse_numbers(values, file)
        if not self.is_exact or self.is_year_to_date or (self.rule in _ARITHMETIC_RULES and self.type == pa.float64()):
            return _rounded(values, self.read_as)
        try:
            return cast(values, self.type)
        except pa.ArrowException as error:
            message = f"column {self.name!r} of {file} cannot be read unchanged as {self.type}: {error}"
            raise UserError(message, hint="write the column with one type in all files") from None

    def _parse_numbers(self, texts: pa.Array, file: Location) -> pa.Array:
        """Parse numbers that are stored as text. Empty text becomes null."""
        with suppress(pa.ArrowInvalid):
            return texts.cast(self.read_as)
        texts = pc.replace_substring_regex(texts, r"^\s+|\s+$", "")
        texts = pc.if_else(pc.equal(pc.binary_length(texts), 0), None, texts)
        with suppress(pa.ArrowInvalid):
            return texts.cast(self.read_as)
        is_valid = pc.match_substring_regex(texts, f"^({NUMBER}|[+-]?(nan|inf))$", ignore_case=True)
        first_invalid = texts.filter(pc.invert(is_valid))[0].as_py()
        message = f"column {self.name!r} of {file} holds {first_invalid!r}, which is no plain decimal number"
        hint = (
            "write numbers as 1234.5, or list a code under `missing`, as in {ret: [C]}. Other text can be compared, "
            'as in column == "text", or go in by='
        )
        if not self.first_formula:
            raise UserError(message, hint=hint)
        formula_name, span = self.first_formula
        raise UserError(f"{message}; {formula_name!r} reads it", at=span, hint=hint)

    def for_formulas(self, values: pa.Array, precision: str) -> NDArray[np.floating]:
        """Convert the result of `read` to the numbers that formulas see: the values, or one digit of each value."""
        if self.digit is None:
            return np.asarray(values.to_numpy(zero_copy_only=False))
        with np.errstate(over="ignore"):
            return digit_of(values, self.digit).astype(precision)

    def merge(self, values: pa.Array, starts: NDArray[np.intp], weights: NDArray[np.float64] | None = None) -> pa.Array:
        """Merge each group of consecutive values into one value by the column's rule, skipping missing values.

        `starts` holds the index of each group's first value. A group's result depends only on the values in that group.
        """
        numbers = as_float64(values) if is_number(values.type) else None
        present = values.is_valid().to_numpy(zero_copy_only=False) if numbers is None else np.isfinite(numbers)
        if numbers is not None and self.rule in _ARITHMETIC_RULES:
            exact = values.fill_null(0).to_numpy() if pa.types.is_integer(values.type) else numbers
            return _rounded(self._aggregate(exact, present, starts, weights), self.type)

        # The remaining rules mark some values as candidates, and then choose each group's first or last candidate.
        is_candidate = present
        if numbers is not None and self.rule in ("max", "min"):
            extreme_of = np.fmax if self.rule == "max" else np.fmin
            extremes = extreme_of.reduceat(np.where(present, numbers, np.nan), starts)
            is_candidate = numbers == extremes.repeat(np.diff(starts, append=len(values)))
        choose, no_index = (np.minimum, len(values)) if self.rule == "first" else (np.maximum, -1)
        chosen = choose.reduceat(np.where(is_candidate, np.arange(len(values)), no_index), starts)
        return values.take(pa.array(chosen, mask=chosen == no_index))

    def _aggregate(
        self, numbers: NDArray[Any], present: NDArray[np.bool_], starts: NDArray[np.intp], weights: Any
    ) -> pa.Array:
        """Apply an arithmetic rule to each group. A group with no value, or with no finite result, produces null."""
        with np.errstate(all="ignore"):
            if self.rule == "weighted":
                present = present & np.isfinite(weights)
                total = np.add.reduceat(np.where(present, numbers * weights, 0), starts)
                result = total / np.add.reduceat(np.where(present, weights, 0), starts)
            elif self.rule == "mean":
                total = np.add.reduceat(np.where(present, numbers, 0), starts)
                result = total / np.add.reduceat(present, starts, dtype=np.int64)
            else:
                operation = np.add if self.rule == "sum" else np.multiply
                result = operation.reduceat(np.where(present, numbers, operation.identity), starts)
        has_value = np.logical_or.reduceat(present, starts)
        return pa.array(result, mask=~(has_value & np.isfinite(result)))
