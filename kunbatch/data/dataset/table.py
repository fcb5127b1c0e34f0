"""Presents a set of files as one table: resolves column names and types across the files, and reads batches of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.settings import JoinSettings, TableSettings
from kunbatch.data.dataset.columns import Column, is_number, is_wide_integer
from kunbatch.data.dataset.date_columns import DateReading
from kunbatch.data.dataset.missing_codes import without_codes
from kunbatch.data.dataset.row_filter import RowFilter
from kunbatch.data.keys.convert import Keys, read_keys
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.zones import zone_of
from kunbatch.data.storage.column_names import USUAL_COLUMNS, bare_name
from kunbatch.data.storage.column_types import is_date_or_timestamp
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.file_contents import load_files
from kunbatch.data.storage.file_names import natural_order
from kunbatch.data.storage.listing import ListedFile, Location, first_changed
from kunbatch.data.storage.parquet_file import InputFile, Layout, RowGroupRun, changed_error, is_text
from kunbatch.errors import UserError, some_of
from kunbatch.ops.inputs import DATE_HINT, ColumnFacts

_DEFAULT_HOURS = MarketHours()


def _may_hold_times(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or is_text(data_type))


@dataclass(frozen=True, eq=False)
class Source:
    """One input table, either the bars or a joined table: its files, its key columns and its settings."""

    paths: Sequence[Location]
    files: Sequence[InputFile]
    settings: TableSettings
    # The names of the key columns, as the first file spells them. The output uses the same spelling. A joined table may
    # lack the time or the symbol column. The name of the missing column is "".
    time: str
    symbol: str
    hours: MarketHours = _DEFAULT_HOURS
    # The hidden files whose names match `symbol_from`. They are skipped because their names start with . or _.
    hidden: Sequence[ListedFile] = ()
    where: RowFilter | None = None
    # For a joined table, the zone in the type of the bars' times, if they have one.
    bars_zone: str | None = None

    def __str__(self) -> str:
        return some_of(list(map(str, self.paths)), 3)

    @cached_property
    def aliases(self) -> dict[str, tuple[str, str]]:
        """The entries of the setting `columns`, as pairs of the name in formulas and the name in the files.

        The dict's key is the case-folded name in formulas.
        """
        return {name.value.casefold(): (name.value, column.value) for name, column in self.settings.columns}

    @property
    def own_zone(self) -> str | None:
        """The zone in the type of the first file's time column, if it has one."""
        file = self.files[0]
        time, _ = self.key_names(file)
        return zone_of(file.types[time]) if time else None

    @property
    def last_wins(self) -> bool:
        """Whether the later of two rows with the same keys is used. If not, such rows are an error."""
        return self.settings.on_duplicate == "last"

    @cached_property
    def sample_files(self) -> list[InputFile]:
        """The first file of each layout.

        Files that share a layout have the same columns, so one file represents all.
        """
        first_files: dict[Layout, InputFile] = {}
        for file in self.files:
            first_files.setdefault(file.layout, file)
        return list(first_files.values())

    @cached_property
    def group_run_numbers(self) -> dict[RowGroupRun, int]:
        """A number for each row-group run. Runs are numbered by file, in natural name order, and then by position."""
        files = sorted(self.files, key=lambda file: natural_order(file.name))
        group_runs = (group_run for file in files for group_run in file.group_runs)
        return {group_run: number for number, group_run in enumerate(group_runs)}

    def key_names(self, file: InputFile) -> list[str | None]:
        """Return a file's names for the time and the symbol column, with None for a key that the table lacks."""
        return [file.find(name, exact_first=True) if name else None for name in (self.time, self.symbol)]

    def stored_name(self, file: InputFile, name: str) -> str:
        """Return a file's name for the column that formulas call `name`, and refuse a file that lacks the column."""
        if alias := self.aliases.get(name.casefold()):
            _, stored_name = alias
            return file.find(stored_name, exact_first=True)
        return file.find(name, exact_first=False)

    def read(self, file_batch: FileBatch, names: Sequence[str] = ()) -> Iterator[tuple[Keys, list[pa.Array]]]:
        """Yield batches of the rows that pass `where`, each as its keys and the named columns."""
        for columns, passes in self.read_all_rows(file_batch, names):
            lengths = file_batch.lengths(len(columns[0]))
            if passes is not None:
                starts = np.cumsum([0, *lengths[:-1]])
                lengths = np.add.reduceat(passes, starts, dtype=np.int64).tolist()
                columns = [values.filter(passes) for values in columns]
            if any(lengths):
                times, symbols, *values = columns
                keys = read_keys(
                    times if self.time else None,
                    symbols if self.symbol else None,
                    self.settings.time_unit,
                    file_batch.file.path,
                )
                yield replace(keys, lengths=lengths), values

    def read_all_rows(
        self, file_batch: FileBatch, names: Sequence[str] = ()
    ) -> Iterator[tuple[list[pa.Array], NDArray[np.bool_] | None]]:
        """Yield unfiltered batches, each as its columns and a mask of the rows that pass `where`.

        The columns are the time, the symbol and then the named columns. The mask is None if the table has no `where`.
        """
        file = file_batch.file
        key_names = self.key_names(file)
        where_names = [column.name for column in self.where.columns] if self.where else []
        stored_names = [self.stored_name(file, name) for name in (*names, *where_names)]
        for times, symbols, *columns in file_batch.batches([*key_names, *stored_names]):
            columns = [
                values if name in key_names else without_codes(values, self.missing_codes(name))
                for name, values in zip(stored_names, columns, strict=True)
            ]
            passes = self.where.passes(columns[len(names) :], len(times), file.path) if self.where else None
            yield [times, symbols, *columns[: len(names)]], passes

    def stored_names_for(self, name: str) -> set[str]:
        """Return the case-folded names that the files may use for a column that the config calls `name`."""
        if alias := self.aliases.get(name.casefold()):
            _, name = alias
        return {name.casefold(), f"${name.casefold()}"}

    def missing_codes(self, stored_name: str) -> list[str]:
        """Return the codes that `missing` lists for a column of a file."""
        return [
            code.value
            for name, codes in self.settings.missing
            if name is None or stored_name.casefold() in self.stored_names_for(name.value)
            for code in codes
        ]

    @cached_property
    def counts_in_utc(self) -> bool:
        """Whether all times are stored as epoch integers or INT96.

        These types name no zone, but are UTC by convention.
        """

        def counts_in_utc(file: InputFile) -> bool:
            time = self.key_names(file)[0] or ""
            return time in file.footer.notes.int96 or bool(self.settings.time_unit and is_number(file.types[time]))

        return bool(self.time) and all(map(counts_in_utc, self.sample_files))

    def with_market_hours(self, hours: MarketHours) -> Source:
        """Return the table with these market hours. If its times are known to be UTC, their zone defaults to UTC."""
        # pandas also writes times without a zone as INT96, and those may be local times.
        may_be_local = any(file.footer.notes.int96 and file.footer.notes.is_from_pandas for file in self.sample_files)
        if self.counts_in_utc and not may_be_local:
            hours = hours.in_utc_by_default()
        return replace(self, hours=hours)

    def check_unchanged(self) -> None:
        """Raise an error if any of the table's files has changed since it was listed."""
        stored = [file.listed for file in self.files if not file.is_in_memory]
        if stored and (changed_file := first_changed(self.paths, stored)):
            raise changed_error(changed_file.path)

    def in_memory(self, threads: int) -> Source:
        """Return the table with its files' bytes in memory, and refuse a file that has changed since it was listed."""
        files = load_files(self.files, threads)
        self.check_unchanged()
        return replace(self, files=files)

    @cached_property
    def implied_names(self) -> set[str]:
        """The case-folded short names of Qlib columns, such as close for $close, unless another column has the name."""
        stored_names = {name.casefold() for file in self.sample_files for name in file.types}
        return set(map(bare_name, stored_names)) - stored_names - self.aliases.keys()

    @cached_property
    def columns(self) -> dict[str, ColumnFacts]:
        """The columns that formulas can use, by name.

        A column is included if any file has it. `check_type` later checks that every file has it, with a usable type.
        """
        stored = self._stored_columns()
        by_folded_name = {name.casefold(): facts for name, facts in stored.items()}
        columns = {name: facts for name, facts in stored.items() if name.casefold() not in self.aliases}
        for name, stored_name in self.aliases.values():
            columns[name] = by_folded_name.get(stored_name.casefold(), ColumnFacts(is_number=True))
        # A text column with a usual name, such as close, counts as numbers. is_missing() then parses it too, and so
        # treats empty text as missing.
        prices = [name for name, facts in columns.items() if facts.is_text and bare_name(name) in USUAL_COLUMNS]
        return columns | {name: replace(columns[name], is_number=True) for name in prices}

    def _stored_columns(self) -> dict[str, ColumnFacts]:
        """Return the columns of all files, each under its first spelling and under its short Qlib name, if any."""
        types_by_name: dict[str, set[pa.DataType]] = {}
        first_spellings: dict[str, str] = {}
        for file in self.sample_files:
            for name, data_type in file.types.items():
                spellings = [name, name[1:]] if bare_name(name) in self.implied_names else [name]
                for spelling in spellings:
                    first_spelling = first_spellings.setdefault(spelling.casefold(), spelling)
                    types_by_name.setdefault(first_spelling, set()).add(data_type)
        labels = {name.casefold() for file in self.sample_files for name in file.footer.notes.labels}
        return {
            name: ColumnFacts(
                is_number=any(map(is_number, types)) or types == {pa.null()},
                is_text=any(map(is_text, types)),
                is_integer=any(map(is_wide_integer, types)),
                is_float64=pa.float64() in types,
                is_date=any(map(is_date_or_timestamp, types)),
                may_have_times=self._counts_time(name) or any(map(_may_hold_times, types)),
                is_written_date=name.casefold() == self.time.casefold() and not self.settings.time_unit,
                label_of=str(self) if name.casefold() in labels else None,
            )
            for name, types in types_by_name.items()
        }

    def _counts_time(self, stored_name: str) -> bool:
        """Return whether `time_unit` is set and applies to a column. It applies to the time and to a join's `until`."""
        until = self.settings.until if isinstance(self.settings, JoinSettings) else None
        names = {self.time.casefold(), *(self.stored_names_for(until.value) if until else ())}
        return bool(self.settings.time_unit) and stored_name.casefold() in names

    def check_type(self, column: str, *, as_text: bool) -> None:
        """Refuse a file in which a column is absent or has an unusable type.

        The column must be readable as text if `as_text` is true, and as numbers otherwise.
        """
        for file in self.sample_files:
            stored_name = self.stored_name(file, column)
            data_type = file.types[stored_name]
            if pa.types.is_null(data_type) or is_text(data_type) or (is_number(data_type) and not as_text):
                continue
            expected = "text" if as_text else "numbers"
            hint = "compare numbers without quotes" if as_text else "store it as a numeric type"
            if is_date_or_timestamp(data_type):
                hint = DATE_HINT
            raise UserError(f"column {stored_name!r} of {file.path} holds {data_type}, not {expected}", hint=hint)

    def input_column(
        self,
        precision: str,
        column: str,
        equals: str | None = None,
        codes: bool = False,
        digit: int | None = None,
        date_part: int | None = None,
    ) -> Column:
        """Return how to read the column of a formula's input node. The arguments are the attributes of `ops.column`."""
        if codes:
            return Column(column, self.key_type(column), is_exact=True)
        if date_part is not None:
            return Column(column, pa.type_for_alias(precision), dates=self._date_reading(column, date_part))
        self.check_type(column, as_text=equals is not None)
        if digit is None:
            return Column(column, pa.type_for_alias(precision), equals=equals)
        has_text = any(is_text(file.types[self.stored_name(file, column)]) for file in self.sample_files)
        data_type = pa.float64() if has_text else self.key_type(column)
        if pa.types.is_decimal(data_type) and data_type.scale == 0:
            data_type = pa.int64()
        return Column(column, data_type, is_exact=True, digit=digit)

    def _date_reading(self, column: str, part: int) -> DateReading:
        """Return how to read one part of a column's dates, and refuse a file whose type cannot hold any."""
        for file in self.sample_files:
            stored_name = self.stored_name(file, column)
            data_type = file.types[stored_name]
            tests = (is_date_or_timestamp, is_text, is_number, pa.types.is_null)
            if not any(test(data_type) for test in tests):
                raise UserError(f"column {stored_name!r} of {file.path} holds {data_type}, not dates", hint=DATE_HINT)
        zones = self.hours.settings.timezone
        is_key = stored_name.casefold() == self.time.casefold()
        return DateReading(
            part=part,
            unit=self.settings.time_unit if self._counts_time(stored_name) else None,
            stored_zone=zones.stored,
            market_zone=zones.market or self.bars_zone or self.own_zone,
            converts_midnights=is_key and (self.settings.intraday or self.hours.has_session_or_resample),
        )

    def field(self, name: str) -> pa.Field:
        """Return a column's name in the output, with a type that holds the values of all files unchanged."""
        stored_names = [self.stored_name(file, name) for file in self.sample_files]
        common_type = self.sample_files[0].types[stored_names[0]]
        for file, stored_name in zip(self.sample_files, stored_names, strict=True):
            file_type = file.types[stored_name]
            try:
                schemas = [pa.schema([(name, common_type)]), pa.schema([(name, file_type)])]
                common_type = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            except pa.ArrowException:
                message = (
                    f"column {name!r} has types that do not mix: {file_type} in {file.path}, "
                    f"and {common_type} in earlier files"
                )
                raise UserError(message, hint="write the column with one type in all files") from None
        if alias := self.aliases.get(name.casefold()):
            output_name, _ = alias
        elif name.casefold() in self.implied_names:
            output_name = name
        else:
            output_name = stored_names[0]
        return pa.field(output_name, common_type)

    def key_type(self, name: str) -> pa.DataType:
        """Return the type in which to read a column whose values are compared exactly, such as a group key."""
        field = self.field(name)
        if pa.types.is_nested(field.type):
            message = f"column {field.name!r} holds {field.type}, which cannot be grouped by"
            raise UserError(message, hint="group by a column of text, numbers or dates")
        return pa.float64() if pa.types.is_floating(field.type) else field.type
