"""Finds the time column and the symbol column of a table."""

from __future__ import annotations

import pyarrow as pa

from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.columns import is_number
from kunbatch.data.storage.column_names import SYMBOL_NAMES, TIME_NAMES, USUAL_COLUMNS, bare_name, is_pandas_index
from kunbatch.data.storage.parquet_file import InputFile
from kunbatch.errors import Diagnostics, UserError, errors_at, listing


def find_keys(file: InputFile, settings: TableSettings, bar_keys: tuple[str, str] | None = None) -> tuple[str, str]:
    """Return the names of a file's time column and symbol column.

    For a joined table, pass the two key names of the bars as `bar_keys`, as the table may use the same names. A joined
    table may lack the time or the symbol column. The name of the missing column is returned as "".
    """
    bars_time, bars_symbol = bar_keys or (None, None)
    time = ""
    symbol = "symbol"
    diagnostics = Diagnostics()
    with diagnostics.gather():
        time = _find_key(file, settings, "time", bars_time)
    if not settings.symbol_from:
        with diagnostics.gather():
            symbol = _find_key(file, settings, "symbol", bars_symbol)
    diagnostics.raise_any()

    if not (time or symbol):
        message = f"{file.path} has no column named like a time or a symbol"
        raise UserError(message, hint=f"set the join's `time` or `symbol` to one of {listing(file.types)}")
    if time == symbol:
        raise UserError(f"{time!r} cannot be both the time and the symbol", hint="check `time` and `symbol`")
    if not symbol and file.width > 1:
        hint = "remove `symbol: none`, or store the columns of only one symbol"
        raise UserError(f"{file.path} has columns for {file.width:,} symbols", hint=hint)
    return time, symbol


def _find_key(file: InputFile, settings: TableSettings, role: str, name_in_bars: str | None) -> str:
    """Return the name of the column for a role, "time" or "symbol", or "" if a joined table has no such column.

    `name_in_bars` is set only for a joined table.
    """
    configured, usual_names = (settings.time, TIME_NAMES) if role == "time" else (settings.symbol, SYMBOL_NAMES)
    if settings.has_no_column(role):
        return ""
    if configured:
        with errors_at(configured.span):
            return file.find(configured.value, exact_first=True)
    if role == "symbol" and file.layout.symbol_of_columns:
        return file.layout.symbol_of_columns

    named_as_in_bars = [name for name in file.types if name_in_bars and name.casefold() == name_in_bars.casefold()]
    # If a column has the same name as the bars' symbol column, it is the symbol. The time has no such rule: a table may
    # have two times, such as a period's end and its publication date, and the config must then say which to use.
    if named_as_in_bars and role == "symbol":
        candidates = named_as_in_bars
    else:
        candidates = [name for name in file.types if name.casefold() in usual_names or name in named_as_in_bars]
    if len(candidates) == 1:
        return candidates[0]
    if name_in_bars and not candidates:
        return ""

    config_key = f"the join's `{role}`" if name_in_bars else f"`input.{role}`"
    hint = f"set {config_key} to one of {listing(file.types)}"
    if candidates:
        raise UserError(f"{file.path} has several columns that could be the {role}: {listing(candidates)}", hint=hint)
    if role == "symbol":
        if names := _columns_like_symbols(file):
            message = f"{file.path} looks like a wide table, with a column for each symbol: {listing(names, 5)}"
            hint = (
                "name the field that these columns hold, as in `input.wide: close`. "
                "If the table is not wide, set `input.symbol`"
            )
            raise UserError(message, hint=hint)
        hint += ", or set `input.symbol_from: filename`"
    raise UserError(f"{file.path} has no column named like a {role}", hint=hint)


def _columns_like_symbols(file: InputFile) -> list[str]:
    """Return the names of a file's value columns if they look like symbols, or else an empty list.

    The names look like symbols if all the columns hold numbers, and few of the names are usual field names such as
    volume.
    """
    names = [
        name
        for name, data_type in file.types.items()
        if not (name.casefold() in TIME_NAMES or pa.types.is_temporal(data_type) or is_pandas_index(name))
        if name not in file.from_path
    ]
    are_numbers = all(is_number(file.types[name]) or pa.types.is_null(file.types[name]) for name in names)
    usual_names = [name for name in names if bare_name(name) in USUAL_COLUMNS]
    are_mostly_unusual = len(names) > max(1, 2 * len(usual_names)) and "close" not in usual_names
    return names if are_numbers and are_mostly_unusual else []
