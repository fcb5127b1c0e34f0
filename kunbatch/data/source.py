"""Files as one table: which columns are its keys, and what each name means in each file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from kunbatch.config import Url
from kunbatch.config.settings import TableSettings
from kunbatch.data.bundles import Bundle
from kunbatch.data.clock import Clock
from kunbatch.data.columns import is_number, is_wide_integer
from kunbatch.data.file_names import has_parquet_suffix, natural_order, symbol_in
from kunbatch.data.files import Footer, InputFile, Layout, Piece, changed, is_text, reading
from kunbatch.data.key_columns import find_keys
from kunbatch.data.keys import Keys, read_keys
from kunbatch.data.layouts import Layouts
from kunbatch.data.listing import Found, Location, first_changed, list_files
from kunbatch.data.opening import open_files
from kunbatch.errors import UserError, some_of
from kunbatch.ops.inputs import ColumnFacts


@dataclass(frozen=True, eq=False)
class Source:
    paths: Sequence[Location]
    files: Sequence[InputFile]
    settings: TableSettings
    # As the first file spells them, and so does the output. A joined table may lack one, which is then empty.
    time: str
    symbol: str
    clock: Clock
    # Files that would each be a symbol, but are passed over for their names.
    hidden: Sequence[Found] = ()

    def __str__(self) -> str:
        return some_of(list(map(str, self.paths)), 3)

    @cached_property
    def aliases(self) -> dict[str, tuple[str, str]]:
        """By case-folded name: the name as the config spells it, and the files' column."""
        return {name.value.casefold(): (name.value, column.value) for name, column in self.settings.columns}

    @property
    def last_wins(self) -> bool:
        """Whether of two rows with the same keys the later counts, and is no error."""
        return self.settings.on_duplicate == "last"

    @cached_property
    def samples(self) -> list[InputFile]:
        """The first file of each layout."""
        firsts: dict[Layout, InputFile] = {}
        for file in self.files:
            firsts.setdefault(file.layout, file)
        return list(firsts.values())

    @cached_property
    def numbers(self) -> dict[Piece, int]:
        """By their files' names, and then as a file holds them."""
        files = sorted(self.files, key=lambda file: natural_order(file.name))
        return {piece: number for number, piece in enumerate(piece for file in files for piece in file.pieces)}

    def keys(self, file: InputFile) -> list[str | None]:
        return [file.find(name, exact_first=True) if name else None for name in (self.time, self.symbol)]

    def column(self, file: InputFile, name: str) -> str:
        alias = self.aliases.get(name.casefold())
        return file.find(alias[1] if alias else name, exact_first=alias is not None)

    def read(self, bundle: Bundle, names: Sequence[str] = ()) -> Iterator[tuple[Keys, list[pa.Array]]]:
        file = bundle.file
        for time, symbol, *columns in bundle.batches([*self.keys(file), *(self.column(file, each) for each in names)]):
            keys = time if self.time else None, symbol if self.symbol else None
            yield read_keys(*keys, self.settings.time_unit, file.path), columns

    def check_unchanged(self) -> None:
        if found := first_changed(self.paths, [file.found for file in self.files]):
            raise changed(found.path)

    @cached_property
    def implied_names(self) -> set[str]:
        """The case-folded names that no column has, but that stand for one of Qlib's: close for $close."""
        stored = {name.casefold() for file in self.samples for name in file.types}
        return set(map(_bare, stored)) - stored - self.aliases.keys()

    @cached_property
    def columns(self) -> dict[str, ColumnFacts]:
        """The columns that formulas can use, by name. `check` goes through file by file."""
        kinds: dict[str, set[pa.DataType]] = {}
        spellings: dict[str, str] = {}
        for file in self.samples:
            for name, kind in file.types.items():
                for spelling in [name, name[1:]] if _bare(name) in self.implied_names else [name]:
                    kinds.setdefault(spellings.setdefault(spelling.casefold(), spelling), set()).add(kind)
        labels = {name.casefold() for file in self.samples for name in file.footer.notes.labels}
        stored = {
            name: ColumnFacts(
                is_number=any(map(is_number, types)) or types == {pa.null()},
                is_integer=any(map(is_wide_integer, types)),
                is_float64=pa.float64() in types,
                label_of=str(self) if name.casefold() in labels else None,
            )
            for name, types in kinds.items()
        }
        aliased = {
            name: stored.get(spellings.get(column.casefold(), ""), ColumnFacts(is_number=True))
            for name, column in self.aliases.values()
        }
        return {name: facts for name, facts in stored.items() if name.casefold() not in self.aliases} | aliased

    def check(self, column: str, *, as_text: bool) -> None:
        for file in self.samples:
            kind = file.types[name := self.column(file, column)]
            if not (pa.types.is_null(kind) or (is_text(kind) if as_text else is_number(kind))):
                message = f"column {name!r} of {file.path} holds {kind}, not {'text' if as_text else 'numbers'}"
                raise UserError(
                    message, hint="compare numbers without quotes" if as_text else "store it as a numeric type"
                )

    def field(self, name: str) -> pa.Field:
        """A column's name in the output, and the one type that holds all its values unchanged."""
        fields = [(column := self.column(file, name), file.types[column]) for file in self.samples]
        kind = fields[0][1]
        for file, (_, other) in zip(self.samples, fields, strict=True):
            try:
                schemas = [pa.schema([(name, each)]) for each in (kind, other)]
                kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            except pa.ArrowException:
                message = f"the files give {name!r} types that do not mix: {other} in {file.path}, and {kind} before"
                raise UserError(message, hint="write it with one type in all files") from None
        spelling = name if name.casefold() in self.implied_names else fields[0][0]
        return pa.field(self.aliases.get(name.casefold(), [spelling])[0], kind)

    def key_type(self, name: str) -> pa.DataType:
        field = self.field(name)
        if pa.types.is_nested(field.type):
            message = f"column {field.name!r} holds {field.type}, which cannot be grouped by"
            raise UserError(message, hint="a group's key is text, a number or a date")
        return pa.float64() if pa.types.is_floating(field.type) else field.type


def _bare(name: str) -> str:
    return name.casefold().removeprefix("$")


def _is_same(path: Location, other: Location) -> bool:
    return str(path) == str(other) if isinstance(path, Url) or isinstance(other, Url) else path.samefile(other)


def _without_calendar(files: list[InputFile], calendar: Location) -> list[InputFile]:
    """It may lie among the bars. It may also be bars itself, such as an index's, and then shares more than a time."""
    with reading(calendar):
        own = [file for file in files if _is_same(calendar, file.path)]
    others = [file for file in files if file not in own]
    columns = {name.casefold() for file in others for name in file.types if name not in file.from_path}
    return others if own and others and sum(name.casefold() in columns for name in own[0].types) < 2 else files


@dataclass(frozen=True)
class Opener:
    # Resolved folders that hold no input, and an earlier run's footers.
    skipped: Collection[Path]
    footers: Mapping[str, Footer]

    def bars(self, paths: Sequence[Location], clock: Clock, calendar: Location | None) -> Source:
        files, hidden = self._files(paths, clock.settings, None)
        files = _without_calendar(files, calendar) if calendar else files
        return Source(paths, files, clock.settings, *find_keys(files[0], clock.settings), clock, hidden)

    def joined(self, paths: Sequence[Location], settings: TableSettings, clock: Clock, bars: Source) -> Source:
        files, hidden = self._files(paths, settings, bars.time)
        return Source(paths, files, settings, *find_keys(files[0], settings, (bars.time, bars.symbol)), clock, hidden)

    def _files(
        self, paths: Sequence[Location], settings: TableSettings, bars_time: str | None
    ) -> tuple[list[InputFile], list[Found]]:
        """Return the files that hold rows, and the hidden ones that look like a symbol's."""
        found = list_files(paths, self.skipped)
        visible = [file for file in found if not file.is_hidden]
        if not (files := open_files(visible, self.footers, Layouts(settings, bars_time))):
            raise UserError(f"no rows at all in {', '.join(map(str, paths))}", hint="check the job that writes them")
        return files, [file for file in found if file.is_hidden and _names_a_symbol(file, settings.symbol_from)]


def _names_a_symbol(file: Found, symbol_from: str | None) -> bool:
    # macOS leaves a file ._NAME beside each that it copies to another file system.
    if not symbol_from or file.base_name.startswith("._"):
        return False
    return has_parquet_suffix(file.base_name) and symbol_in(file.base_name, symbol_from) is not None
