"""Files as one table: which columns are its keys, and what each name means in each file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.columns import Column, is_number, is_wide_integer
from kunbatch.data.dataset.missing_codes import without_codes
from kunbatch.data.dataset.row_filter import RowFilter
from kunbatch.data.keys.convert import Keys, read_keys
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.storage.column_names import USUAL_COLUMNS, bare_name
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.file_names import natural_order
from kunbatch.data.storage.listing import ListedFile, Location, first_changed
from kunbatch.data.storage.parquet_file import InputFile, Layout, RowGroupRun, changed, is_text
from kunbatch.errors import UserError, some_of
from kunbatch.ops.inputs import ColumnFacts

_NO_CLOCK = MarketHours()


@dataclass(frozen=True, eq=False)
class Source:
    paths: Sequence[Location]
    files: Sequence[InputFile]
    settings: TableSettings
    # As the first file spells them, and so does the output. A joined table may lack one, which is then empty.
    time: str
    symbol: str
    hours: MarketHours = _NO_CLOCK
    # Files that would each be a symbol, but are passed over for their names.
    hidden: Sequence[ListedFile] = ()
    where: RowFilter | None = None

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
    def numbers(self) -> dict[RowGroupRun, int]:
        """By their files' names, and then as a file holds them."""
        files = sorted(self.files, key=lambda file: natural_order(file.name))
        return {
            group_run: number
            for number, group_run in enumerate(group_run for file in files for group_run in file.group_runs)
        }

    def keys(self, file: InputFile) -> list[str | None]:
        return [file.find(name, exact_first=True) if name else None for name in (self.time, self.symbol)]

    def column(self, file: InputFile, name: str) -> str:
        alias = self.aliases.get(name.casefold())
        return file.find(alias[1] if alias else name, exact_first=alias is not None)

    def read(self, file_batch: FileBatch, names: Sequence[str] = ()) -> Iterator[tuple[Keys, list[pa.Array]]]:
        """Yield batches of the rows that `where` lets through: their keys, and these columns."""
        for columns, passes in self.read_all_rows(file_batch, names):
            lengths = file_batch.lengths(len(columns[0]))
            if passes is not None:
                lengths = np.add.reduceat(passes, np.cumsum([0, *lengths[:-1]]), dtype=np.int64).tolist()
                columns = [values.filter(passes) for values in columns]
            if any(lengths):
                time, symbol, *values = columns
                own = time if self.time else None, symbol if self.symbol else None
                yield replace(read_keys(*own, self.settings.time_unit, file_batch.file.path), lengths=lengths), values

    def read_all_rows(
        self, file_batch: FileBatch, names: Sequence[str] = ()
    ) -> Iterator[tuple[list[pa.Array], NDArray[np.bool_] | None]]:
        """Yield batches of the time, the symbol and these columns; each with the rows that pass `where`, if any."""
        file, keys = file_batch.file, self.keys(file_batch.file)
        tested = [column.name for column in self.where.columns] if self.where else []
        stored = [self.column(file, name) for name in (*names, *tested)]
        for time, symbol, *columns in file_batch.batches([*keys, *stored]):
            columns = [
                values if name in keys else without_codes(values, self._codes(name))
                for name, values in zip(stored, columns, strict=True)
            ]
            passes = self.where.passes(columns[len(names) :], len(time), file.path) if self.where else None
            yield [time, symbol, *columns[: len(names)]], passes

    def names_for(self, name: str) -> set[str]:
        """Return the case-folded names that the files may have for a name in the config."""
        if alias := self.aliases.get(name.casefold()):
            return {alias[1].casefold(), f"${alias[1].casefold()}"}
        return {name.casefold(), f"${name.casefold()}"}

    def _codes(self, column: str) -> list[str]:
        """Return the values that `missing` lists for a column of a file."""
        return [
            code.value
            for name, codes in self.settings.missing
            if name is None or column.casefold() in self.names_for(name.value)
            for code in codes
        ]

    @cached_property
    def counts_in_utc(self) -> bool:
        """Whether the times are of a kind that has no zone but counts in UTC: epoch integers, or INT96."""

        def counts_in_utc(file: InputFile) -> bool:
            time = self.keys(file)[0] or ""
            return time in file.footer.notes.int96 or bool(self.settings.time_unit and is_number(file.types[time]))

        return bool(self.time) and all(map(counts_in_utc, self.samples))

    def with_clock(self, hours: MarketHours) -> Source:
        """Return the table on this clock, and stored as UTC if its times are known to be."""
        # pandas writes its own times without a zone as INT96 too, whichever clock they are of.
        is_doubtful = any(file.footer.notes.int96 and file.footer.notes.is_from_pandas for file in self.samples)
        return replace(self, hours=hours.in_utc_by_default() if self.counts_in_utc and not is_doubtful else hours)

    def check_unchanged(self) -> None:
        if found := first_changed(self.paths, [file.found for file in self.files]):
            raise changed(found.path)

    @cached_property
    def implied_names(self) -> set[str]:
        """The case-folded names that no column has, but that stand for one of Qlib's: close for $close."""
        stored = {name.casefold() for file in self.samples for name in file.types}
        return set(map(bare_name, stored)) - stored - self.aliases.keys()

    @cached_property
    def columns(self) -> dict[str, ColumnFacts]:
        """The columns that formulas can use, by name. `check` goes through file by file."""
        kinds: dict[str, set[pa.DataType]] = {}
        spellings: dict[str, str] = {}
        for file in self.samples:
            for name, kind in file.types.items():
                for spelling in [name, name[1:]] if bare_name(name) in self.implied_names else [name]:
                    kinds.setdefault(spellings.setdefault(spelling.casefold(), spelling), set()).add(kind)
        labels = {name.casefold() for file in self.samples for name in file.footer.notes.labels}
        stored = {
            name: ColumnFacts(
                is_number=any(map(is_number, types)) or types == {pa.null()},
                is_text=any(map(is_text, types)),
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
        columns = {name: facts for name, facts in stored.items() if name.casefold() not in self.aliases} | aliased
        # Text under a name such as close is numbers to is_missing() too, so that empty text is missing.
        prices = [name for name, facts in columns.items() if facts.is_text and bare_name(name) in USUAL_COLUMNS]
        return columns | {name: replace(columns[name], is_number=True) for name in prices}

    def check(self, column: str, *, as_text: bool) -> None:
        for file in self.samples:
            kind = file.types[name := self.column(file, column)]
            if not (pa.types.is_null(kind) or is_text(kind) or (is_number(kind) and not as_text)):
                message = f"column {name!r} of {file.path} holds {kind}, not {'text' if as_text else 'numbers'}"
                raise UserError(
                    message, hint="compare numbers without quotes" if as_text else "store it as a numeric type"
                )

    def wanted(
        self, precision: str, column: str, equals: str | None = None, codes: bool = False, digit: int | None = None
    ) -> Column:
        """Return how to read the column for an input node with these settings, which `ops.column` describes."""
        if codes:
            return Column(column, self.key_type(column), True)
        self.check(column, as_text=equals is not None)
        if digit is None:
            return Column(column, pa.type_for_alias(precision), equals=equals)
        has_text = any(is_text(file.types[self.column(file, column)]) for file in self.samples)
        kind = pa.float64() if has_text else self.key_type(column)
        kind = pa.int64() if pa.types.is_decimal(kind) and kind.scale == 0 else kind
        return Column(column, kind, True, digit=digit)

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
