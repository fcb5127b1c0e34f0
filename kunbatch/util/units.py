"""Sizes and counts, as people write and read them."""

import math
import re

from kunbatch.errors import UserError


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,18}\.?[0-9]{0,9})\s*(?:([kmgt])i?)?b?\s*", text, re.IGNORECASE)
    if not match or float(match[1]) * (1024 if match[2] else 1) < 1:
        raise UserError(f"--memory {text!r} is not a size", hint="write it as 512MB or 8GB")
    return int(float(match[1]) * 1024.0 ** " kmgt".index((match[2] or " ").lower()))


def show_size(size: float) -> str:
    scale = min(4, int(math.log(max(size, 1), 1024)))
    return f"{size / 1024**scale:.4g}{('B', 'KB', 'MB', 'GB', 'TB')[scale]}"


def show_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
