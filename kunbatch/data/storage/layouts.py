"""Works out which columns a file has when it is read as a long table, with one row for each time and symbol.

The columns come from the stored schema, from the file's path (hive folders and `symbol_from`), and, for a wide file,
from its conversion to long form.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from urllib.parse import unquote

import pyarrow as pa

from kunbatch.config.settings import TableSettings
from kunbatch.data.storage.column_names import SYMBOL_NAMES, TIME_NAMES
from kunbatch.data.storage.file_names import symbol_in, without_suffix
from kunbatch.data.storage.listing import ListedFile
from kunbatch.data.storage.parquet_file import Footer, InputFile, Layout, repeated_column
from kunbatch.data.storage.schema_notes import SchemaNotes, is_period
from kunbatch.data.storage.wide import Wide, levels_of, one_field_layout, two_level_layout
from kunbatch.errors import UserError

# The value in a hive folder's name that stands for null.
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _canonical_type(field: pa.Field, notes: SchemaNotes) -> pa.DataType:
    """Return the type in which a column is read. It does not depend on how the writer chose to encode the values."""
    if field.name in notes.day_periods:
        return pa.date32()
    if is_period(field.type):
        return pa.int64()
    value_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.string() if value_type in (pa.large_string(), pa.string_view()) else value_type


def _symbol_of(file: ListedFile, symbol_from: str) -> str:
    """Return the symbol in a file's name. Raise a UserError if the name does not match `symbol_from`."""
    if (symbol := symbol_in(file.base_name, symbol_from)) is None:
        message = f"the name of {file.path} does not match `symbol_from: {symbol_from}`"
        hint = f"make the pattern match all of {without_suffix(file.base_name)!r}, or leave the file out of `path`"
        raise UserError(message, hint=hint)
    return symbol


class Layouts:
    """Creates the InputFiles of one table. Files with the same columns share one Layout object."""

    def __init__(self, settings: TableSettings, bars_time: str | None = None) -> None:
        """`bars_time` names the bars' time column. It is set for a joined table, which may use the same name."""
        self._settings = settings
        time_names = [settings.time.value] if settings.time else [*TIME_NAMES, *filter(None, [bars_time])]
        self._time_names = {name.casefold() for name in time_names}
        self._symbol = settings.symbol.value if settings.symbol and not settings.has_no_column("symbol") else "symbol"
        self._symbol_names = {self._symbol.casefold(), *SYMBOL_NAMES}
        # The layouts created so far, by column names and schema notes. The layouts in one list have different stored
        # schemas.
        self._known: dict[object, list[Layout]] = {}

    def file(self, found: ListedFile, footer: Footer) -> InputFile:
        """Return the InputFile for a listed file and its footer."""
        names = footer.schema.names
        from_path = self._values_in_path(found, names)
        candidates = self._known.setdefault((tuple(names), tuple(from_path), footer.notes), [])
        layout = next((candidate for candidate in candidates if candidate.stored.equals(footer.schema)), None)
        if layout is None:
            layout = self._new_layout(found, footer, from_path)
            candidates.append(layout)
        if layout.symbol_of_columns:
            from_path.pop(layout.symbol_of_columns, None)
        # The files of a layout share its schema object instead of keeping a copy each.
        footer = Footer(footer.signature, footer.row_group_sizes, layout.stored, footer.notes)
        return InputFile(found, footer, layout, from_path)

    def _values_in_path(self, found: ListedFile, stored: Collection[str]) -> dict[str, str | None]:
        """Return the columns that a file's path supplies, with their values.

        A stored column takes precedence over a hive folder of the same name. `symbol_from` takes precedence over both.
        """
        values: dict[str, str | None] = {}
        for folder in found.folders:
            key, equals, value = folder.partition("=")
            if equals and unquote(key).casefold() not in map(str.casefold, stored):
                values[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
        if self._settings.symbol_from:
            values = {key: value for key, value in values.items() if key.casefold() != "symbol"}
            values["symbol"] = _symbol_of(found, self._settings.symbol_from)
        return values

    def _new_layout(self, found: ListedFile, footer: Footer, in_path: Collection[str]) -> Layout:
        """Build the layout of a file. `in_path` names the columns that its path supplies."""
        schema = footer.schema
        fields = [field for field in schema if not (self._settings.symbol_from and field.name.casefold() == "symbol")]
        types = {field.name: _canonical_type(field, footer.notes) for field in fields}
        repeated = [name for name in types if len(schema.get_all_field_indices(name)) > 1]
        path_types = dict.fromkeys(in_path, pa.string())
        wide = self._wide_layout(types, footer.notes, found)
        if not wide:
            return Layout(schema, types | path_types, repeated)
        if repeated:
            raise repeated_column(found.path, repeated[0])
        # The path can supply the symbol only if the file has columns for a single symbol.
        if len(wide.symbols) == 1 and self._symbol_names & set(map(str.casefold, in_path)):
            return Layout(schema, {**wide.types, **path_types}, (), wide)
        return Layout(schema, {**wide.types, **path_types, self._symbol: pa.string()}, (), wide, self._symbol)

    def _wide_layout(self, types: Mapping[str, pa.DataType], notes: SchemaNotes, found: ListedFile) -> Wide | None:
        """Return how a wide file's columns map to symbols and fields, or None if the file is already long."""
        if field := self._settings.wide:
            if any(map(levels_of, types)):
                hint = "leave `wide` out: such columns are read without it"
                raise UserError(f"{found.path} has columns of two levels, which name their own fields", hint=hint)
            return one_field_layout(field.value, types, self._time_names, found.path)
        # Two-level names such as ('Close', 'AAPL') count as ordinary names in two cases: the file also has a symbol
        # column, or the config's `columns` lists a two-level name.
        plain_names = {name.casefold() for name in types if not levels_of(name)}
        is_named_in_config = any(levels_of(column.value) for _, column in self._settings.columns)
        if is_named_in_config or plain_names & self._symbol_names:
            return None
        return two_level_layout(types, notes.level_names, found.path)
