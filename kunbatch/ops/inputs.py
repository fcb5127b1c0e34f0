"""Facts about input columns that both the formula front end and the reader use."""

from __future__ import annotations

from dataclasses import dataclass

# For exact comparisons, a 64-bit integer is split into DIGITS digits in base DIGIT_BASE. Each digit has the integer's
# sign.
DIGITS = 3
DIGIT_BASE = 1 << 21


@dataclass(frozen=True)
class ColumnFacts:
    """The type and origin of an input column, according to the Parquet footers."""

    is_number: bool
    # Whether any file stores the column as text. If a formula computes with it, the text is parsed as numbers.
    is_text: bool = False
    # Whether any file stores the column as integers of 32 bits or more.
    is_integer: bool = False
    # Whether any file stores the column as float64.
    is_float64: bool = False
    # The path of the kunbatch output in which this column is a label, if any. A label holds values from the future.
    label_of: str | None = None
