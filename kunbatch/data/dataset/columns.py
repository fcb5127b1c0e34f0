"""A column as a run needs it: its type, and what becomes of several of its values that fall on one bar."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.config.field_types import NUMBER
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import cast, is_text
from kunbatch.errors import SourceSpan, UserError
from kunbatch.ops.inputs import DIGIT_BASE, DIGITS

# A guess, for a column that is kept or grouped by, which may be text.
EXACT_BYTES = 16
_ARITHMETIC = ("sum", "mean", "product", "weighted")


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def is_wide_integer(kind: pa.DataType) -> bool:
    """Return whether the type holds whole numbers, of which a float32 would round some."""
    return bool(kind.bit_width >= 32 if pa.types.is_integer(kind) else pa.types.is_decimal(kind) and kind.scale == 0)


def digit_of(values: pa.Array, digit: int) -> NDArray[np.float64]:
    """Return one digit of each value, with the value's sign, and NaN for a null. Digit 0 is the lowest."""
    rest = values.fill_null(0).to_numpy() if pa.types.is_integer(values.type) else floats(values)
    with np.errstate(invalid="ignore"):
        for _ in range(digit):
            rest = (rest - np.fmod(rest, DIGIT_BASE)) // DIGIT_BASE
        own = rest if digit == DIGITS - 1 else np.fmod(rest, DIGIT_BASE)
    return np.where(values.is_valid().to_numpy(zero_copy_only=False), own, np.nan)


def _rounded(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(values.type):
        # Through text: the direct cast can miss the nearest float, and then 10.07 is not equal to its literal.
        values = values.cast(pa.string())
    return cast(values, kind, safe=False)


def floats(values: pa.Array) -> NDArray[np.float64]:
    return np.asarray(_rounded(values, pa.float64()).to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    # Whether it keeps its values, as a key or for the output. If not, it is rounded to `type`.
    is_exact: bool = False
    # With this, it is 1 where it holds that text.
    equals: str | None = None
    # Of several values: first, last, max, min, sum, mean, product or weighted.
    rule: str = "last"
    # With this, formulas see only that digit of it.
    digit: int | None = None
    # For text that is read as numbers: the first formula that does so, and where it is written.
    reader: tuple[str, SourceSpan] | None = field(default=None, repr=False)

    @property
    def is_computed_with(self) -> bool:
        """Whether formulas take it as numbers, and not as text or a group's key."""
        return self.equals is None and (self.digit is not None or not self.is_exact)

    def merged_by(self, rule: str) -> Column:
        if rule != "first" and (self.equals is not None or not is_number(self.type)):
            return self
        if self.is_exact and rule in _ARITHMETIC:
            is_whole = pa.types.is_integer(self.type) and rule == "sum"
            return replace(self, rule=rule, type=pa.int64() if is_whole else pa.float64())
        return replace(self, rule=rule)

    @property
    def read_as(self) -> pa.DataType:
        """What is added up is rounded only afterwards."""
        return pa.float64() if self.rule in _ARITHMETIC and not self.is_exact else self.type

    @property
    def bytes(self) -> int:
        return EXACT_BYTES if self.is_exact else int(self.read_as.byte_width)

    def read(self, values: pa.Array, file: Location) -> pa.Array:
        if self.equals is not None:
            values = pc.equal(values.cast(pa.binary()), self.equals.encode(errors="surrogatepass"))
        elif is_text(values.type) and is_number(self.type):
            return self._parsed(values, file)
        if not self.is_exact or (self.rule in _ARITHMETIC and self.type == pa.float64()):
            return _rounded(values, self.read_as)
        try:
            return cast(values, self.type)
        except pa.ArrowException as error:
            message = f"column {self.name!r} of {file} cannot be read unchanged as {self.type}: {error}"
            raise UserError(message, hint="give it one type in all files") from None

    def _parsed(self, texts: pa.Array, file: Location) -> pa.Array:
        """Return numbers that are stored as text. Empty text is missing."""
        with suppress(pa.ArrowInvalid):
            return texts.cast(self.read_as)
        texts = pc.replace_substring_regex(texts, r"^\s+|\s+$", "")
        texts = pc.if_else(pc.equal(pc.binary_length(texts), 0), None, texts)
        with suppress(pa.ArrowInvalid):
            return texts.cast(self.read_as)
        odd = texts.filter(pc.invert(pc.match_substring_regex(texts, f"^({NUMBER}|[+-]?(nan|inf))$", ignore_case=True)))
        message = f"column {self.name!r} of {file} holds {odd[0].as_py()!r}, which is no plain decimal number"
        hint = (
            "write numbers as 1234.5, or list a code under `missing`, as in {ret: [C]}. Other text can be compared, "
            'as in column == "text", or go in by='
        )
        if not self.reader:
            raise UserError(message, hint=hint)
        raise UserError(f"{message}; {self.reader[0]!r} reads it", at=self.reader[1], hint=hint)

    def for_formulas(self, values: pa.Array, precision: str) -> NDArray[np.floating]:
        """Return the numbers that formulas see of what was read: the values, or one digit of each."""
        if self.digit is None:
            return np.asarray(values.to_numpy(zero_copy_only=False))
        with np.errstate(over="ignore"):
            return digit_of(values, self.digit).astype(precision)

    def merge(self, values: pa.Array, starts: NDArray[np.intp], weights: NDArray[np.float64] | None = None) -> pa.Array:
        """One value for each run of them, from those that are present. It depends on nothing outside the run."""
        numbers = floats(values) if is_number(values.type) else None
        present = values.is_valid().to_numpy(zero_copy_only=False) if numbers is None else np.isfinite(numbers)
        if numbers is not None and self.rule in _ARITHMETIC:
            exact = values.fill_null(0).to_numpy() if pa.types.is_integer(values.type) else numbers
            return _rounded(self._add_up(exact, present, starts, weights), self.type)
        if numbers is not None and self.rule in ("max", "min"):
            best = (np.fmax if self.rule == "max" else np.fmin).reduceat(np.where(present, numbers, np.nan), starts)
            present = numbers == best.repeat(np.diff(starts, append=len(values)))
        choose, absent = (np.minimum, len(values)) if self.rule == "first" else (np.maximum, -1)
        chosen = choose.reduceat(np.where(present, np.arange(len(values)), absent), starts)
        return values.take(pa.array(chosen, mask=chosen == absent))

    def _add_up(
        self, numbers: NDArray[Any], present: NDArray[np.bool_], starts: NDArray[np.intp], weights: Any
    ) -> pa.Array:
        with np.errstate(all="ignore"):
            if self.rule == "weighted":
                present = present & np.isfinite(weights)
                total, weight = (np.add.reduceat(np.where(present, x, 0), starts) for x in (numbers * weights, weights))
                result = total / weight
            elif self.rule == "mean":
                total = np.add.reduceat(np.where(present, numbers, 0), starts)
                result = total / np.add.reduceat(present, starts, dtype=np.int64)
            else:
                step = np.add if self.rule == "sum" else np.multiply
                result = step.reduceat(np.where(present, numbers, step.identity), starts)
        return pa.array(result, mask=~(np.logical_or.reduceat(present, starts) & np.isfinite(result)))
