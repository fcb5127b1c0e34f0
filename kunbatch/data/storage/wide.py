"""Converts wide tables, which have columns for each symbol, to long tables with one row for each time and symbol.

There are two kinds of wide table. With `input.wide`, a table holds one field, such as close, and each column is named
after a symbol. A pandas table with columns of two levels, as from yfinance, has both a field and a symbol in each
column's name.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.storage.column_names import SYMBOL_NAMES, USUAL_COLUMNS, is_pandas_index
from kunbatch.data.storage.column_types import is_date_or_timestamp
from kunbatch.data.storage.listing import Location
from kunbatch.errors import UserError, listing

# pandas stores the column ("Close", "AAPL") with the text of that tuple as its name. Each level is quoted text or an
# integer.
_LEVEL = r"""(?:'([^']*)'|"([^"]*)"|([0-9]+))"""
_TWO_LEVELS = re.compile(rf"\({_LEVEL}, {_LEVEL}\)")
_FIELD_LEVEL_NAMES = ("price", "field", "attribute")


@dataclass(frozen=True, eq=False)
class Wide:
    """The mapping from the columns of a wide file to the symbols and fields of its long form."""

    symbols: Sequence[str]
    # `cells[field][symbol]` is the name of the stored column that has this field for this symbol.
    cells: Mapping[str, Mapping[str, str]]
    # The columns that all symbols share, such as the time. Maps each name in the long form to the stored name.
    shared: Mapping[str, str]
    # The types of the long form's columns, except for the symbol column.
    types: Mapping[str, pa.DataType]

    def stored(self, names: Collection[str]) -> list[str]:
        """Return the stored columns to read in order to produce these columns of the long form.

        All fields are always read, because a symbol has a bar at a time if any of its fields has a value.
        """
        stored_names = [column for name, column in self.shared.items() if name in names]
        for by_symbol in self.cells.values():
            stored_names.extend(by_symbol.values())
        return stored_names

    def melt(self, batch: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
        """Return the long form of a batch of stored rows, with the columns `names`.

        Any name in `names` that is neither a field nor a shared column is taken to be the symbol column.
        """
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        fields = {field: self._stacked(field, columns, len(batch)) for field in self.cells}
        has_bar = np.logical_or.reduce([_is_filled(values) for values in fields.values()])
        rows, symbols = np.nonzero(has_bar.reshape(len(self.symbols), len(batch)).T)
        long = {}
        for name in names:
            if name in fields:
                long[name] = fields[name].take(symbols * len(batch) + rows)
            elif name in self.shared:
                long[name] = columns[self.shared[name]].take(rows)
            else:
                long[name] = pa.DictionaryArray.from_arrays(symbols.astype(np.int32), self.symbols)
        return pa.record_batch(long)

    def _stacked(self, field: str, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """Return a field's columns as one array, symbol after symbol. A symbol that lacks the field has nulls."""
        by_symbol = {symbol: columns[column] for symbol, column in self.cells[field].items()}
        kind = self.types[field]
        parts = [by_symbol[symbol] if symbol in by_symbol else pa.nulls(rows, kind) for symbol in self.symbols]
        return pa.concat_arrays([part if part.type == kind else part.cast(kind, safe=False) for part in parts])


def _is_filled(cells: pa.Array) -> NDArray[np.bool_]:
    """Return for each cell whether it has a value. Null, NaN and empty text count as no value."""
    is_empty = pc.equal(cells, "").fill_null(True) if cells.type == pa.string() else cells.is_null(nan_is_null=True)
    return np.asarray(~is_empty.to_numpy(zero_copy_only=False))


def _build_layout(
    cells: Mapping[str, Mapping[str, str]],
    shared: Mapping[str, str],
    stored_types: Mapping[str, pa.DataType],
    file: Location,
) -> Wide:
    """Build a Wide, choosing for each field one type that can hold the columns of all its symbols."""
    types = {name: stored_types[column] for name, column in shared.items()}
    for field, by_symbol in cells.items():
        column_of_type = {stored_types[column]: column for column in by_symbol.values()}
        try:
            schemas = [pa.schema([(field, kind)]) for kind in column_of_type]
            types[field] = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            examples = " and ".join(f"{column!r} holds {kind}" for kind, column in column_of_type.items())
            message = f"{file} is read as a column of {field!r} for each symbol, but {examples}"
            raise UserError(message, hint="store all the symbols' columns with one type") from None
    symbols = list(dict.fromkeys(symbol for by_symbol in cells.values() for symbol in by_symbol))
    return Wide(symbols, cells, shared, types)


def one_field_layout(field: str, types: Mapping[str, pa.DataType], time_names: Collection[str], file: Location) -> Wide:
    """Return the layout for the `wide` setting, in which each column holds `field` for one symbol.

    Time columns and a pandas index are the exceptions.
    """

    def is_shared(name: str) -> bool:
        # TIME is also a ticker, so a column of floats is never taken for the time.
        is_time = name.casefold() in time_names and not pa.types.is_floating(types[name])
        return is_time or is_pandas_index(name) or is_date_or_timestamp(types[name])

    shared = {name: name for name in types if is_shared(name)}
    symbols = [name for name in types if name not in shared]
    if not symbols:
        hint = "with `wide`, the file needs a column for each symbol"
        raise UserError(f"{file} has no column besides {listing(shared)}", hint=hint)
    return _build_layout({field: {symbol: symbol for symbol in symbols}}, shared, types, file)


def levels_of(name: str) -> tuple[str, str] | None:
    """Return the two levels of a column name such as ('Close', 'AAPL'), or None for any other name."""
    if not (match := _TWO_LEVELS.fullmatch(name)):
        return None
    # The regular expression has three alternative groups for each level, and only one of them matches.
    groups = match.groups("")
    return "".join(groups[:3]), "".join(groups[3:])


def two_level_layout(types: Mapping[str, pa.DataType], level_names: Sequence[str], file: Location) -> Wide | None:
    """Return the layout of columns that name a field and a symbol, in either order. Return None if no column does."""
    shared = {}
    levels_by_column = {}
    for name in types:
        levels = levels_of(name)
        if levels and all(levels):
            levels_by_column[name] = levels
        else:
            # After pandas' reset_index(), the time column has two levels, of which the second is empty.
            shared["".join(levels or name)] = name
    if not levels_by_column:
        return None
    field_level = _field_level(levels_by_column, level_names, file)
    cells: dict[str, dict[str, str]] = {}
    for name, levels in levels_by_column.items():
        field = levels[field_level]
        symbol = levels[1 - field_level]
        cells.setdefault(field, {})[symbol] = name
    return _build_layout(cells, shared, types, file)


def _field_level(levels_by_column: Mapping[str, tuple[str, str]], level_names: Sequence[str], file: Location) -> int:
    """Return which level, 0 or 1, names the fields.

    If kunbatch recognises the names of the levels, those names decide. Otherwise choose the level whose labels look
    more like the usual columns of a bar.
    """
    for level, level_name in enumerate(level_names[:2]):
        singular = level_name.casefold().removesuffix("s")
        if singular in SYMBOL_NAMES:
            return 1 - level
        if singular in _FIELD_LEVEL_NAMES:
            return level
    scores = []
    for labels in zip(*levels_by_column.values(), strict=True):
        distinct = set(labels)
        usual = [label for label in distinct if label.casefold().removeprefix("adj ") in USUAL_COLUMNS]
        # OPEN and LOW are also tickers. As tickers are in capitals, a label such as Open is stronger evidence of a
        # field.
        not_in_capitals = sum(not label.isupper() for label in usual)
        scores.append((not_in_capitals, len(usual) / len(distinct)))
    if scores[0] == scores[1]:
        example = next(iter(levels_by_column))
        message = f"{file} has columns of two levels, such as {example}, and either could be the symbol"
        hint = "set the name of the symbols' level to Ticker in the frame's `columns.names`, and save it again"
        raise UserError(message, hint=hint)
    return scores.index(max(scores))
