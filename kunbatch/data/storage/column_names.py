"""The names by which columns are known without a word in the config."""

from __future__ import annotations

import re

TIME_NAMES = ("date", "datetime", "time", "timestamp", "trade_date")
SYMBOL_NAMES = ("symbol", "ticker", "instrument", "asset", "code", "ts_code")
# Each with how `resample` merges it.
USUAL_COLUMNS = {
    "open": "first",
    "high": "max",
    "low": "min",
    "close": "last",
    "volume": "sum",
    "amount": "sum",
    "vwap": "weighted",
}


def bare_name(name: str) -> str:
    """Return a column's name in lower case and without Qlib's $, so that $Close is close."""
    return name.casefold().removeprefix("$")


def is_pandas_index(name: str) -> bool:
    """Return whether pandas made this name up, for an index that had none."""
    return bool(re.fullmatch(r"__index_level_\d+__", name))
