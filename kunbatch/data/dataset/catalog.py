"""Opens the bars and the joined tables, and decides which table supplies each column name and how it is read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from kunbatch.config import Config, Text
from kunbatch.config.field_types import NUMBER
from kunbatch.config.settings import InputSettings, JoinSettings, Zones
from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.opener import Opener
from kunbatch.data.dataset.resampling import with_resampling_rule
from kunbatch.data.dataset.row_filter import RowFilter
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.trading_days import TradingDays, read_calendar
from kunbatch.data.storage.column_names import is_pandas_index
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.errors import Diagnostics, UserError, errors_at, listing, nearest, some_of
from kunbatch.formula.row_condition import resolve_row_condition
from kunbatch.ops.inputs import ColumnFacts


@dataclass(frozen=True, eq=False)
class Join:
    """An opened table that is joined to the bars, together with its settings from `joins` in the config."""

    source: Source
    settings: JoinSettings

    def is_flag(self, name: str) -> bool:
        """Return whether a name is that of the join's `flag`."""
        return self.settings.flag is not None and self.settings.flag.value.casefold() == name.casefold()

    def is_year_to_date(self, name: str) -> bool:
        """Return whether `year_to_date` lists a column, under its name in formulas or its name in the files."""
        stored_names = self.source.stored_names_for(name)
        return any(stored_names & self.source.stored_names_for(entry.value) for entry in self.settings.year_to_date)

    def columns(self) -> dict[str, ColumnFacts]:
        """Return the columns that the join offers to formulas, by name."""
        source = self.source
        # Formulas can use these two only if `columns` lists them. A row's last day is often not known at its start.
        hidden = {source.symbol.casefold()}
        if self.settings.until:
            hidden |= source.stored_names_for(self.settings.until.value)
        columns = {}
        for name, facts in source.columns.items():
            if name.casefold() not in hidden - source.aliases.keys():
                is_number = facts.is_number or self.is_year_to_date(name)
                columns[name] = replace(facts, is_number=is_number, has_periods=bool(self.settings.period))
        if self.settings.flag:
            columns[self.settings.flag.value] = ColumnFacts(is_number=True)
        return columns

    def with_periods(self, column: Column, period_lag: int | None, *, is_kept: bool = False) -> Column:
        """Return a column with the reporting period that it is read from, and with `year_to_date` applied."""
        if self.settings.counts_periods:
            period_lag = period_lag or 0
        column = replace(column, period_lag=period_lag)
        if is_kept or column.equals is not None or column.dates or not self.is_year_to_date(column.name):
            return column
        return replace(column, is_year_to_date=True, type=pa.float64() if column.is_exact else column.type)


@dataclass(frozen=True)
class Tables:
    """All input tables of a config: the bars, the joined tables and the trading calendar."""

    bars: Source
    joins: Sequence[Join]
    calendar: TradingDays | None

    @property
    def sources(self) -> list[Source]:
        """The bars, followed by the joined tables."""
        return [self.bars, *(join.source for join in self.joins)]

    @property
    def footers(self) -> dict[str, Footer]:
        """The Parquet footers that a later run may reuse, by file name.

        A file is left out if its signature (its size and timestamps) might not reveal a later change to the file.
        """
        return {file.name: file.footer for source in self.sources for file in source.files if file.listed.is_settled}

    def hidden_file_warnings(self) -> list[str]:
        """Return a warning for each table that skips hidden files whose names match `symbol_from`."""
        read_names = {file.name for source in self.sources for file in source.files}
        warnings = []
        for source in self.sources:
            if paths := [str(file.path) for file in source.hidden if file.name not in read_names]:
                hint = "to read a file whose name starts with . or _, add its full name to the list in `path`"
                warnings.append(f"hidden files are skipped, and not read as symbols: {some_of(paths, 5)}\nhint: {hint}")
        return warnings

    def check_unchanged(self) -> None:
        """Raise an error if any file of the bars or of a joined table has changed since it was listed."""
        for source in self.sources:
            source.check_unchanged()

    def in_memory(self, threads: int) -> Tables:
        """Return the tables with the bytes of all their files in memory."""
        bars = self.bars.in_memory(threads)
        joins = [replace(join, source=join.source.in_memory(threads)) for join in self.joins]
        return Tables(bars, joins, self.calendar)

    @cached_property
    def _joins(self) -> dict[Source, Join]:
        return {join.source: join for join in self.joins}

    @cached_property
    def _offered(self) -> dict[Source, dict[str, ColumnFacts]]:
        """The columns that each table offers to formulas, by name."""
        bars = self.bars
        own = {
            name: replace(facts, is_bar_time=bars.time.casefold() in bars.stored_names_for(name))
            for name, facts in bars.columns.items()
        }
        return {bars: own} | {join.source: join.columns() for join in self.joins}

    @cached_property
    def _suppliers(self) -> dict[str, list[tuple[Source, str]]]:
        """For each case-folded column name, the tables that have that column and how each table spells the name."""
        preferred: dict[str, list[tuple[Source, str]]] = {}
        fallbacks: dict[str, list[tuple[Source, str]]] = {}
        # The time columns of joins come last of all, so that they never make another column's name ambiguous.
        join_times: dict[str, list[tuple[Source, str]]] = {}
        for source, columns in self._offered.items():
            for name in columns:
                suppliers = preferred
                if self._is_fallback(source, name):
                    suppliers = join_times if name.casefold() == source.time.casefold() else fallbacks
                suppliers.setdefault(name.casefold(), []).append((source, name))
        for further in (fallbacks, join_times):
            preferred |= {name: sources for name, sources in further.items() if name not in preferred}
        return preferred

    def _is_fallback(self, source: Source, name: str) -> bool:
        """Return whether a table's column is used only when no other table supplies the same name."""
        folded = name.casefold()
        if folded in source.aliases or self._is_flag(source, name):
            return False
        if folded in source.implied_names:
            return True
        # A join with `time: none` or `symbol: none` may have an ordinary column with the same name as the bars' time or
        # symbol column, and several joins may have the same name for their times.
        is_named_like_a_key = folded in map(str.casefold, (self.bars.time, self.bars.symbol, source.time))
        lists_other_columns = bool(source.aliases)
        return source is not self.bars and (lists_other_columns or is_named_like_a_key)

    def _is_flag(self, source: Source, name: str) -> bool:
        """Return whether a table's column is the `flag` of its join, which no file holds."""
        return source in self._joins and self._joins[source].is_flag(name)

    def columns(self) -> dict[str, ColumnFacts]:
        """Return the columns that formulas can use, by name."""
        return {name: self._offered[source][name] for (source, name), *_ in self._suppliers.values()}

    def supplier(self, name: str) -> Source:
        """Return the table that supplies a column, and refuse a name that several tables supply.

        If the config has no joins, an unknown name is not refused here, and the bars are returned. The error comes
        later, when the column is looked up in a file.
        """
        if name.casefold() not in self._suppliers and self.joins:
            hint = nearest(name, self.columns(), f"their columns are {listing(self.columns())}")
            raise UserError(f"no input has a column {name!r}", hint=hint)
        (source, spelling), *others = self._suppliers.get(name.casefold(), [(self.bars, name)])
        if others:
            hint = f"in the join's `columns`, list the columns to take or rename them, as in {{other: {spelling}}}"
            raise UserError(f"column {spelling!r} is in both {source} and {others[0][0]}", hint=hint)
        return source

    def check_suppliers(self, diagnostics: Diagnostics) -> None:
        """Report each column name that several tables supply.

        Any table may have partition columns, a pandas index or a period column. A clash between such columns is an
        error only when a formula uses the name, so it is not reported here.
        """
        sample_files = [file for source in self.sources for file in source.sample_files]
        incidental = {name.casefold() for file in sample_files for name in file.from_path}
        incidental |= {join.settings.period.value.casefold() for join in self.joins if join.settings.period}
        for name, ((first, _), *others) in self._suppliers.items():
            if others and not (self._is_fallback(first, name) or name in incidental or is_pandas_index(name)):
                with diagnostics.gather():
                    self.supplier(name)

    def input_column(self, precision: str, column: str, period_lag: int | None = None, **attributes: Any) -> Column:
        """Return how to read the column of a formula's input node. The arguments are the attributes of `ops.column`."""
        source = self.supplier(column)
        if self._is_flag(source, column):
            if not attributes.keys() <= {"codes"}:
                raise UserError(f"the flag {column!r} holds 1 or 0", hint=f"use it as a condition, as in {column} == 1")
            return Column(column, pa.type_for_alias(precision), is_exact=bool(attributes), is_flag=True)
        read = _with_merge_rule(source, source.input_column(precision, column, **attributes), is_kept=False)
        return self._joins[source].with_periods(read, period_lag) if source in self._joins else read

    def kept_column(self, name: Text) -> tuple[str, Column]:
        """Return the output name of a column in `output.keep`, and how to read the column."""
        with errors_at(name.span):
            source = self.supplier(name.value)
            if self._is_flag(source, name.value):
                return name.value, Column(name.value, pa.int8(), is_exact=True, is_flag=True)
            field = source.field(name.value)
            column = _with_merge_rule(source, Column(name.value, field.type, is_exact=True), is_kept=True)
            if source in self._joins:
                column = self._joins[source].with_periods(column, None, is_kept=True)
            return field.name, column


def _with_merge_rule(source: Source, column: Column, *, is_kept: bool) -> Column:
    """Return the column with its rule for merging several rows that fall on one bar."""
    if not isinstance(source.settings, JoinSettings):
        return with_resampling_rule(source, column, is_kept=is_kept)
    is_text_or_group_key = not (is_kept or column.is_used_as_numbers)
    if is_text_or_group_key:
        return column.merged_by("last")
    return column.merged_by(source.settings.combine or "last")


def _check_named_columns(source: Source) -> None:
    """Refuse an entry of `missing` or `combine` that applies to no column, as the entry would silently do nothing."""
    facts = {name.casefold(): column for name, column in source.columns.items()}
    combine = source.hours.settings.combine
    names = [name for name, _ in source.settings.missing if name] + [name for name, _ in combine]
    for name in names:
        if name.value.casefold() not in facts:
            hint = nearest(name.value, source.columns, f"its columns are {listing(source.columns)}")
            raise UserError(f"{source} has no column {name.value!r}", at=name.span, hint=hint)
    for column, codes in source.settings.missing:
        for code in codes:
            if column and not (re.fullmatch(NUMBER, code.value) or facts[column.value.casefold()].is_text):
                message = f"{code.value!r} is no number, and column {column.value!r} holds no text"
                raise UserError(message, at=code.span, hint="write the code as the files store it, such as -99")
    for name, rule in combine:
        column_facts = facts[name.value.casefold()]
        if rule not in ("first", "last") and not (column_facts.is_number or column_facts.is_text):
            message = f"column {name.value!r} holds no numbers, so it has no {rule}"
            raise UserError(message, at=name.span, hint="set its rule in `input.combine` to first or last")


def with_hours_and_filter(source: Source, config: Config, hours: MarketHours) -> Source:
    """Return an opened table with its market hours and its `where` filter attached."""
    source = source.with_market_hours(hours)
    _check_named_columns(source)
    if not (formula := source.settings.where):
        return source
    config_key = "where" if isinstance(source.settings, JoinSettings) else "input.where"
    precision = config.settings.precision
    condition = resolve_row_condition(config, formula, config_key, source.columns)
    with errors_at(formula.span):
        return replace(source, where=RowFilter.of(condition, precision, partial(source.input_column, precision)))


def _open_join(config: Config, settings: JoinSettings, opener: Opener, bars: Source) -> Join:
    """Open one joined table, and check that it has the columns that its settings name."""
    zones = config.input.timezone
    hours = MarketHours(InputSettings(timezone=Zones(settings.timezone or zones.stored, zones.market)))
    source = opener.open_joined(config.paths(settings), settings, bars)
    if (settings.asof or settings.events) and not source.time:
        choices = listing(source.files[0].types)
        hint = f"`asof` and `events` need a time column: set the join's `time` to one of {choices}"
        raise UserError(f"{source} has no column named like a time", at=settings.path[0].span, hint=hint)
    names = [*(name for name, _ in settings.columns), settings.period, settings.until, *settings.year_to_date]
    for name in filter(None, names):
        with errors_at(name.span):
            source.stored_name(source.files[0], name.value)
    if settings.flag and settings.flag.value.casefold() in map(str.casefold, source.columns):
        message = f"{source} already has a column {settings.flag.value!r}"
        raise UserError(message, at=settings.flag.span, hint="`flag` names a new column, so choose another name")
    return Join(with_hours_and_filter(source, config, hours), settings)


def open_tables(config: Config, opener: Opener, diagnostics: Diagnostics) -> Tables | None:
    """Open the bars, the calendar and the joined tables.

    If a joined table cannot be opened, add its error to `diagnostics` and return None.
    """
    calendar_path = config.calendar_path()
    bars = opener.open_bars(config.input_paths(), config.input, calendar_path)
    calendar = read_calendar(calendar_path, bars.time, config.input) if calendar_path else None
    hours = calendar.hours(config.input) if calendar else MarketHours(config.input)
    return open_joins(config, with_hours_and_filter(bars, config, hours), calendar, opener, diagnostics)


def open_joins(
    config: Config, bars: Source, calendar: TradingDays | None, opener: Opener, diagnostics: Diagnostics
) -> Tables | None:
    """Open the joined tables, and return them with the bars and the calendar.

    If a joined table cannot be opened, add its error to `diagnostics` and return None.
    """
    joins = []
    for settings in config.joins:
        with diagnostics.gather():
            joins.append(_open_join(config, settings, opener, bars))
    if len(joins) < len(config.joins):
        return None
    tables = Tables(bars, joins, calendar)
    tables.check_suppliers(diagnostics)
    return tables
