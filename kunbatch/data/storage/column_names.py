"""Lists the column names that kunbatch recognises without any setting in the config."""

from __future__ import annotations

import re

TIME_NAMES = ("date", "datetime", "time", "timestamp", "trade_date")
SYMBOL_NAMES = ("symbol", "ticker", "instrument", "asset", "code", "ts_code")
# The usual columns of a bar, each with the rule by which `resample` merges its values.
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
    """Return a column's name in lower case and without Qlib's $, so that $Close becomes close."""
    return name.casefold().removeprefix("$")


def is_pandas_index(name: str) -> bool:
    """Return whether this is the name under which pandas stores an unnamed index."""
    return bool(re.fullmatch(r"__index_level_\d+__", name))
