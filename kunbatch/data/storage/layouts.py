"""The columns that each file has as a long table: its own, those of its path, and those of a wide file's long form."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from urllib.parse import unquote

import pyarrow as pa

from kunbatch.config.settings import TableSettings
from kunbatch.data.storage.column_names import SYMBOL_NAMES, TIME_NAMES
from kunbatch.data.storage.file_names import symbol_in, without_suffix
from kunbatch.data.storage.listing import ListedFile
from kunbatch.data.storage.parquet_file import Footer, InputFile, Layout
from kunbatch.data.storage.schema_notes import SchemaNotes, is_period
from kunbatch.data.storage.wide import Wide, levels_of, one_field, two_levels
from kunbatch.errors import UserError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _plain(field: pa.Field, notes: SchemaNotes) -> pa.DataType:
    """Return one type for the same values, however the writer chose to hold them."""
    if field.name in notes.day_periods:
        return pa.date32()
    if is_period(field.type):
        return pa.int64()
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _symbol_of(file: ListedFile, symbol_from: str) -> str:
    if (symbol := symbol_in(file.base_name, symbol_from)) is None:
        message = f"the name of {file.path} does not match `symbol_from: {symbol_from}`"
        hint = f"the pattern must match all of {without_suffix(file.base_name)!r}; or leave the file out of `path`"
        raise UserError(message, hint=hint)
    return symbol


class Layouts:
    """Gives all the files of a table that have the same columns one Layout."""

    def __init__(self, settings: TableSettings, bars_time: str | None = None) -> None:
        """`bars_time` is the name of the bars' time, which a joined table may use too."""
        self._settings = settings
        time_names = [settings.time.value] if settings.time else [*TIME_NAMES, *filter(None, [bars_time])]
        self._time_names = {name.casefold() for name in time_names}
        self._symbol = settings.symbol.value if settings.symbol and not settings.lacks("symbol") else "symbol"
        self._symbol_names = {self._symbol.casefold(), *SYMBOL_NAMES}
        self._known: dict[object, list[Layout]] = {}

    def file(self, found: ListedFile, footer: Footer) -> InputFile:
        names = footer.schema.names
        from_path = self._values_in_path(found, names)
        alike = self._known.setdefault((tuple(names), tuple(from_path), footer.notes), [])
        if not (layout := next((layout for layout in alike if layout.stored.equals(footer.schema)), None)):
            alike.append(layout := self._layout(found, footer, from_path))
        if layout.symbol_of_columns:
            from_path.pop(layout.symbol_of_columns, None)
        return InputFile(
            found, Footer(footer.signature, footer.group_rows, layout.stored, footer.notes), layout, from_path
        )

    def _values_in_path(self, found: ListedFile, stored: Collection[str]) -> dict[str, str | None]:
        values: dict[str, str | None] = {}
        for key, equals, value in (part.partition("=") for part in found.folders):
            if equals and unquote(key).casefold() not in map(str.casefold, stored):
                values[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
        if self._settings.symbol_from:
            values = {key: value for key, value in values.items() if key.casefold() != "symbol"}
            values["symbol"] = _symbol_of(found, self._settings.symbol_from)
        return values

    def _layout(self, found: ListedFile, footer: Footer, in_path: Collection[str]) -> Layout:
        schema = footer.schema
        fields = [field for field in schema if not (self._settings.symbol_from and field.name.casefold() == "symbol")]
        types = {field.name: _plain(field, footer.notes) for field in fields}
        repeated = [name for name in types if len(schema.get_all_field_indices(name)) > 1]
        path_types = dict.fromkeys(in_path, pa.string())
        if not (wide := self._wide(types, footer.notes, found)):
            return Layout(schema, types | path_types, repeated)
        if repeated:
            raise UserError(f"{found.path} has two columns named {repeated[0]!r}", hint="write it again with one")
        # A path can name the symbol only if the file has a single one.
        if len(wide.symbols) == 1 and self._symbol_names & set(map(str.casefold, in_path)):
            return Layout(schema, {**wide.types, **path_types}, (), wide)
        return Layout(schema, {**wide.types, **path_types, self._symbol: pa.string()}, (), wide, self._symbol)

    def _wide(self, types: Mapping[str, pa.DataType], notes: SchemaNotes, found: ListedFile) -> Wide | None:
        if field := self._settings.wide:
            if any(map(levels_of, types)):
                hint = "leave `wide` out: such columns are read without it"
                raise UserError(f"{found.path} has columns of two levels, which name their own fields", hint=hint)
            return one_field(field.value, types, self._time_names, found.path)
        # Two levels that stand beside a symbol column, or that the config spells out, are plain names.
        plain_names = {name.casefold() for name in types if not levels_of(name)}
        is_spelled_out = any(levels_of(column.value) for _, column in self._settings.columns)
        if is_spelled_out or plain_names & self._symbol_names:
            return None
        return two_levels(types, notes.level_names, found.path)
