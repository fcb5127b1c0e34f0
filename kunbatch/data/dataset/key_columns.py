"""Finds which columns of a table are its time and its symbol."""

from __future__ import annotations

import pyarrow as pa

from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.columns import is_number
from kunbatch.data.storage.column_names import SYMBOL_NAMES, TIME_NAMES, USUAL_COLUMNS, bare_name, is_pandas_index
from kunbatch.data.storage.parquet_file import InputFile
from kunbatch.errors import Diagnostics, UserError, listing, placed_at


def find_keys(file: InputFile, settings: TableSettings, of_bars: tuple[str, str] | None = None) -> tuple[str, str]:
    """Return the names of the time and the symbol.

    A joined table may name them as the bars do, whose keys are `of_bars`. It may lack one, which is then empty.
    """
    diagnostics, time, symbol = Diagnostics(), "", "symbol"
    with diagnostics.gather():
        time = _key(file, settings, "time", of_bars and of_bars[0])
    if not settings.symbol_from:
        with diagnostics.gather():
            symbol = _key(file, settings, "symbol", of_bars and of_bars[1])
    diagnostics.raise_any()
    if not (time or symbol):
        message = f"{file.path} has no column named like a time or a symbol"
        raise UserError(message, hint=f"set the join's `time` or `symbol` to one of {listing(file.types)}")
    if time == symbol:
        raise UserError(f"{time!r} cannot be both the time and the symbol", hint="check `time` and `symbol`")
    if not symbol and file.width > 1:
        hint = "take `symbol: none` out, or keep the columns of one symbol"
        raise UserError(f"{file.path} has columns for {file.width:,} symbols", hint=hint)
    return time, symbol


def _key(file: InputFile, settings: TableSettings, role: str, of_bars: str | None) -> str:
    given, usual = (settings.time, TIME_NAMES) if role == "time" else (settings.symbol, SYMBOL_NAMES)
    if settings.lacks(role):
        return ""
    if given:
        with placed_at(given.span):
            return file.find(given.value, exact_first=True)
    if role == "symbol" and file.layout.symbol_of_columns:
        return file.layout.symbol_of_columns
    # A table with two times, such as a period's date and its publication's, must say which is meant.
    alike = [name for name in file.types if of_bars and name.casefold() == of_bars.casefold()]
    found = [name for name in file.types if name.casefold() in usual or name in alike]
    found = alike if alike and role == "symbol" else found
    if len(found) == 1 or (of_bars and not found):
        return next(iter(found), "")
    key = f"the join's `{role}`" if of_bars else f"`input.{role}`"
    hint = f"set {key} to one of {listing(file.types)}"
    if found:
        raise UserError(f"{file.path} has several columns that could be the {role}: {listing(found)}", hint=hint)
    if role == "symbol" and (names := _columns_like_symbols(file)):
        message = f"{file.path} looks like a wide table, with a column for each symbol: {listing(names, 5)}"
        hint = "name the field that they hold, as in `input.wide: close`; if it is not wide, set `input.symbol`"
        raise UserError(message, hint=hint)
    other_way = ", or set `input.symbol_from: filename`" if role == "symbol" else ""
    raise UserError(f"{file.path} has no column named like a {role}", hint=hint + other_way)


def _columns_like_symbols(file: InputFile) -> list[str]:
    """Return a file's columns besides the time if they are all numbers with unusual names; otherwise none."""
    names = [
        name
        for name, kind in file.types.items()
        if not (name.casefold() in TIME_NAMES or pa.types.is_temporal(kind) or is_pandas_index(name))
        if name not in file.from_path
    ]
    are_numbers = all(is_number(file.types[name]) or pa.types.is_null(file.types[name]) for name in names)
    usual = [name for name in names if bare_name(name) in USUAL_COLUMNS]
    return names if are_numbers and len(names) > max(1, 2 * len(usual)) and "close" not in usual else []
