"""Parses and formats byte sizes, and formats counts for messages."""

import math
import re

from kunbatch.errors import UserError

# Each unit is 1024 times the previous unit.
_UNITS = ("B", "KB", "MB", "GB", "TB")
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(text: str) -> int:
    """Return the number of bytes in a `--memory` value such as 512MB or 8GiB. Both KB and KiB mean 1024 bytes."""
    match = re.fullmatch(r"\s*([0-9]{1,18}\.?[0-9]{0,9})\s*(?:([kmgt])i?)?b?\s*", text, re.IGNORECASE)
    if not match or float(match[1]) * (1024 if match[2] else 1) < 1:
        raise UserError(f"--memory {text!r} is not a size", hint="write it as 512MB or 8GB")
    number, prefix = match.groups()
    power = _POWERS[prefix.lower()] if prefix else 0
    return int(float(number) * 1024.0**power)


def show_size(size: float) -> str:
    """Format a number of bytes with up to four significant digits, as in 1.5GB."""
    power = min(len(_UNITS) - 1, int(math.log(max(size, 1), 1024)))
    return f"{size / 1024**power:.4g}{_UNITS[power]}"


def show_count(number: int, noun: str) -> str:
    """Format a count with its noun, as in "1 row" or "1,200 rows"."""
    suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{suffix}"
