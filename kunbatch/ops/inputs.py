"""What formulas and the reader agree on about input columns."""

from __future__ import annotations

from dataclasses import dataclass

# A 64-bit integer is compared as this many digits of this base. Each digit has the integer's sign.
DIGITS = 3
DIGIT_BASE = 1 << 21


@dataclass(frozen=True)
class ColumnFacts:
    """What the input's footers say of a column."""

    is_number: bool
    # Whether any file stores it as text, which is read as numbers where formulas compute with it.
    is_text: bool = False
    # Whether any file stores it as integers of 32 bits or more; and whether any stores it as float64.
    is_integer: bool = False
    is_float64: bool = False
    # The path of the kunbatch output in which it is a label, and so holds values from the future.
    label_of: str | None = None
