"""Tables with columns for each symbol, and how they become long ones.

There are two kinds: those of `input.wide`, which hold one field, and pandas' columns of two levels, as from yfinance.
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
from kunbatch.data.storage.listing import Location
from kunbatch.errors import UserError, listing

# pandas stores the column ("Close", "AAPL") under the text of that tuple.
_LEVEL = r"""(?:'([^']*)'|"([^"]*)"|([0-9]+))"""
_TWO_LEVELS = re.compile(rf"\({_LEVEL}, {_LEVEL}\)")
_FIELD_LEVEL_NAMES = ("price", "field", "attribute")


@dataclass(frozen=True, eq=False)
class Wide:
    symbols: Sequence[str]
    # By field, and then by symbol: the stored column.
    cells: Mapping[str, Mapping[str, str]]
    # The columns that all symbols share, such as the time: each name with its stored column.
    shared: Mapping[str, str]
    # Of the long table's columns, apart from the symbol's.
    types: Mapping[str, pa.DataType]

    def stored(self, names: Collection[str]) -> list[str]:
        """Return the columns to read for these names. All fields are read, as any of them makes a row a bar."""
        shared = [column for name, column in self.shared.items() if name in names]
        return shared + [column for columns in self.cells.values() for column in columns.values()]

    def melt(self, batch: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
        """Return the long form of some rows, with these columns. The one that is not stored is the symbol."""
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
        """Return a field's cells, one symbol after another."""
        own = {symbol: columns[column] for symbol, column in self.cells[field].items()}
        kind = self.types[field]
        parts = [own[symbol] if symbol in own else pa.nulls(rows, kind) for symbol in self.symbols]
        return pa.concat_arrays([part if part.type == kind else part.cast(kind, safe=False) for part in parts])


def _is_filled(cells: pa.Array) -> NDArray[np.bool_]:
    is_empty = pc.equal(cells, "").fill_null(True) if cells.type == pa.string() else cells.is_null(nan_is_null=True)
    return np.asarray(~is_empty.to_numpy(zero_copy_only=False))


def _wide(
    cells: Mapping[str, Mapping[str, str]], shared: Mapping[str, str], stored: Mapping[str, pa.DataType], file: Location
) -> Wide:
    types = {name: stored[column] for name, column in shared.items()}
    for field, columns in cells.items():
        by_type = {stored[column]: column for column in columns.values()}
        try:
            schemas = [pa.schema([(field, kind)]) for kind in by_type]
            types[field] = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            kinds = " and ".join(f"{column!r} holds {kind}" for kind, column in by_type.items())
            message = f"{file} is read as a column of {field!r} for each symbol, but {kinds}"
            raise UserError(message, hint="give all the symbols' columns one type") from None
    symbols = list(dict.fromkeys(symbol for columns in cells.values() for symbol in columns))
    return Wide(symbols, cells, shared, types)


def one_field(field: str, types: Mapping[str, pa.DataType], time_names: Collection[str], file: Location) -> Wide:
    """Return the layout that `wide` asks for: every column but the time is a symbol's."""

    def is_shared(name: str) -> bool:
        # TIME is a ticker too.
        is_time = name.casefold() in time_names and not pa.types.is_floating(types[name])
        return is_time or is_pandas_index(name) or pa.types.is_timestamp(types[name]) or pa.types.is_date(types[name])

    shared = {name: name for name in types if is_shared(name)}
    if not (symbols := [name for name in types if name not in shared]):
        raise UserError(f"{file} has no column besides {listing(shared)}", hint="`wide` needs one for each symbol")
    return _wide({field: {symbol: symbol for symbol in symbols}}, shared, types, file)


def levels_of(name: str) -> tuple[str, str] | None:
    """Return the two levels of a column's name, or None if it has not two."""
    if not (match := _TWO_LEVELS.fullmatch(name)):
        return None
    parts = match.groups("")
    return "".join(parts[:3]), "".join(parts[3:])


def two_levels(types: Mapping[str, pa.DataType], level_names: Sequence[str], file: Location) -> Wide | None:
    """Return the layout of columns that are named by a field and a symbol, in either order; or None if none is."""
    shared, pairs = {}, {}
    for name in types:
        levels = levels_of(name)
        if levels and all(levels):
            pairs[name] = levels
        else:
            # reset_index() gives the time an empty second level.
            shared["".join(levels or name)] = name
    if not pairs:
        return None
    field_level = _field_level(pairs, level_names, file)
    cells: dict[str, dict[str, str]] = {}
    for name, levels in pairs.items():
        cells.setdefault(levels[field_level], {})[levels[1 - field_level]] = name
    return _wide(cells, shared, types, file)


def _field_level(pairs: Mapping[str, tuple[str, str]], level_names: Sequence[str], file: Location) -> int:
    """Return which of the two levels names the fields."""
    for level, name in enumerate(name.casefold().removesuffix("s") for name in level_names[:2]):
        if name in SYMBOL_NAMES or name in _FIELD_LEVEL_NAMES:
            return 1 - level if name in SYMBOL_NAMES else level
    scores = []
    for labels in zip(*pairs.values(), strict=True):
        usual = [label for label in set(labels) if label.casefold().removeprefix("adj ") in USUAL_COLUMNS]
        # OPEN and LOW are tickers too, and tickers are written in capitals.
        scores.append((sum(not label.isupper() for label in usual), len(usual) / len(set(labels))))
    if scores[0] == scores[1]:
        message = f"{file} has columns of two levels, such as {next(iter(pairs))}, and either could be the symbol"
        raise UserError(
            message, hint="name the symbols' level Ticker in the frame's `columns.names`, and save it again"
        )
    return scores.index(max(scores))
