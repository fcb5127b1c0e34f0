"""The input as one table: which columns are its keys, and what each name means in each file."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from kunbatch.config import Text
from kunbatch.config.settings import InputSettings
from kunbatch.data.files import InputFile, cast, find_files, is_text, reading
from kunbatch.errors import Problems, UserError, listing

TIME_NAMES = ("date", "datetime", "time", "timestamp", "trade_date")
_SYMBOL_NAMES = ("symbol", "ticker", "instrument", "asset", "code", "ts_code")


@dataclass(frozen=True)
class Wanted:
    """A column as numbers; with `equals`, as whether it holds that text; with `codes`, as a key to group by."""

    column: str
    equals: str | None = None
    codes: bool = False

    def convert(self, values: pa.Array, precision: str) -> pa.Array:
        if self.equals is not None:
            values = pc.equal(values.cast(pa.binary()), self.equals.encode(errors="surrogatepass"))
        elif pa.types.is_decimal(values.type):
            # Through text: the direct cast can miss the nearest float, and then 10.07 is not equal to its literal.
            values = values.cast(pa.string()).cast(pa.float64())
        return cast(values, pa.type_for_alias(precision), safe=False)


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


@dataclass(frozen=True)
class Source:
    files: Sequence[InputFile]
    # As the first file spells them, and so does the output.
    time: str
    symbol: str
    time_unit: str | None
    # Whether of two rows with the same keys the later counts, and is no error.
    last_wins: bool
    # By case-folded name: the name as the config spells it, and the files' column.
    aliases: Mapping[str, tuple[str, str]]

    def keys(self, file: InputFile) -> list[str]:
        return [file.find(name, exact_first=True) for name in (self.time, self.symbol)]

    def column(self, file: InputFile, name: str) -> str:
        alias = self.aliases.get(name.casefold())
        return file.find(alias[1] if alias else name, exact_first=alias is not None)

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()

    def columns(self) -> dict[str, bool]:
        """The names that formulas can use, and whether each holds numbers. `check` goes through file by file."""
        kinds: dict[str, set[pa.DataType]] = {}
        spellings: dict[str, str] = {}
        for file in self.files:
            for name, kind in file.types.items():
                kinds.setdefault(spellings.setdefault(name.casefold(), name), set()).add(kind)
        numeric = {name: any(map(_is_number, each)) or each == {pa.null()} for name, each in kinds.items()}
        aliased = {
            name: numeric.get(spellings.get(column.casefold(), ""), True) for name, column in self.aliases.values()
        }
        return {name: holds for name, holds in numeric.items() if name.casefold() not in self.aliases} | aliased

    def check(self, wanted: Sequence[Wanted], problems: Problems) -> None:
        for each in wanted:
            with problems.gather():
                if each.codes:
                    self.key_field(each.column)
                    continue
                for file in self.files:
                    name = self.column(file, each.column)
                    kind, as_text = file.types[name], each.equals is not None
                    if not (pa.types.is_null(kind) or (is_text(kind) if as_text else _is_number(kind))):
                        message = f"column {name!r} of {file.path} holds {kind}, not {'text' if as_text else 'numbers'}"
                        hint = "compare numbers without quotes" if as_text else "store it as a numeric type"
                        raise UserError(message, hint=hint)

    def _field(self, name: str) -> pa.Field:
        """A column's name in the output, and the one type that holds all its values unchanged."""
        fields = [(column := self.column(file, name), file.types[column]) for file in self.files]
        schemas = [pa.schema([(name, kind)]) for kind in {kind for _, kind in fields}]
        try:
            kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException as error:
            message = f"the files give {name!r} types that do not mix: {error}"
            raise UserError(message, hint="write it with one type in all files") from None
        return pa.field(self.aliases.get(name.casefold(), fields[0])[0], kind)

    def kept_field(self, name: Text) -> pa.Field:
        try:
            return self._field(name.value)
        except UserError as error:
            raise UserError(error.message, at=name.place, hint=error.hint) from None

    def key_field(self, name: str) -> pa.Field:
        field = self._field(name)
        if pa.types.is_nested(field.type):
            message = f"column {field.name!r} holds {field.type}, which cannot be grouped by"
            raise UserError(message, hint="a group's key is text, a number or a date")
        return field.with_type(pa.float64()) if pa.types.is_floating(field.type) else field


def _without_calendar(files: list[InputFile], calendar: Path) -> list[InputFile]:
    """It may lie among the bars. It may also be bars itself, such as an index's, and then shares more than a time."""
    with reading(calendar):
        own = [file for file in files if calendar.samefile(file.path)]
    others = [file for file in files if file not in own]
    columns = {name.casefold() for file in others for name in file.types if name not in file.from_path}
    return others if own and others and sum(name.casefold() in columns for name in own[0].types) < 2 else files


def open_source(
    paths: Sequence[Path], settings: InputSettings, skipped: Collection[Path], calendar: Path | None
) -> Source:
    files = find_files(paths, skipped, symbol_from_name=settings.symbol_from is not None)
    files = _without_calendar(files, calendar) if calendar else files
    problems = Problems()
    time = symbol = "symbol"
    with problems.gather():
        time = _key(files[0], "time", settings.time, TIME_NAMES)
    with problems.gather():
        symbol = symbol if settings.symbol_from else _key(files[0], "symbol", settings.symbol, _SYMBOL_NAMES)
    problems.raise_any()
    if time == symbol:
        raise UserError(
            f"{time!r} cannot be both the time and the symbol", hint="check `input.time` and `input.symbol`"
        )
    aliases = {name.value.casefold(): (name.value, column.value) for name, column in settings.columns}
    return Source(files, time, symbol, settings.time_unit, settings.on_duplicate == "last", aliases)


def _key(file: InputFile, role: str, given: Text | None, usual: Sequence[str]) -> str:
    if given:
        try:
            return file.find(given.value, exact_first=True)
        except UserError as error:
            raise UserError(error.message, at=given.place, hint=error.hint) from None
    found = [name for name in file.types if name.casefold() in usual]
    if len(found) == 1:
        return found[0]
    which = f"several columns that could be the {role}: {listing(found)}" if found else f"no column named like a {role}"
    other_way = ", or set `input.symbol_from: filename`" if role == "symbol" and not found else ""
    raise UserError(f"{file.path} has {which}", hint=f"set `input.{role}` to one of {listing(file.types)}{other_way}")
