"""The bars and the tables joined to them: which of them supplies each name, and as what it is read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from kunbatch.config import Config, Text
from kunbatch.config.field_types import NUMBER
from kunbatch.config.settings import InputSettings, JoinSettings, Zones
from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.opener import Opener
from kunbatch.data.dataset.resampling import resampled
from kunbatch.data.dataset.row_filter import RowFilter
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.trading_days import TradingDays, read_calendar
from kunbatch.data.storage.column_names import is_pandas_index
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.errors import Diagnostics, UserError, listing, nearest, placed_at, some_of
from kunbatch.formula.row_condition import resolve_row_condition
from kunbatch.ops.inputs import ColumnFacts


@dataclass(frozen=True, eq=False)
class Join:
    source: Source
    settings: JoinSettings


@dataclass(frozen=True)
class Tables:
    bars: Source
    joins: Sequence[Join]
    calendar: TradingDays | None

    @property
    def sources(self) -> list[Source]:
        return [self.bars, *(join.source for join in self.joins)]

    @property
    def footers(self) -> dict[str, Footer]:
        """Those that a later run can trust."""
        return {file.name: file.footer for each in self.sources for file in each.files if file.found.is_settled}

    def hidden_file_warnings(self) -> list[str]:
        """Return a warning for each table whose `symbol_from` would make a symbol of a hidden file."""
        used = {file.name for source in self.sources for file in source.files}
        warnings = []
        for source in self.sources:
            if paths := [str(file.path) for file in source.hidden if file.name not in used]:
                hint = "to read a file whose name starts with . or _, add its full name to the list in `path`"
                warnings.append(f"passed over as hidden, and so not a symbol: {some_of(paths, 5)}\nhint: {hint}")
        return warnings

    def check_unchanged(self) -> None:
        for source in self.sources:
            source.check_unchanged()

    @cached_property
    def _suppliers(self) -> dict[str, list[tuple[Source, str]]]:
        """By case-folded name, the tables that supply it, each with its spelling."""
        claims: dict[str, list[tuple[Source, str]]] = {}
        spare: dict[str, list[tuple[Source, str]]] = {}
        for source in self.sources:
            is_joined = source is not self.bars
            keys = {source.time.casefold(), source.symbol.casefold()} - source.aliases.keys() if is_joined else set()
            for name in (name for name in source.columns if name.casefold() not in keys):
                (spare if self._yields(source, name) else claims).setdefault(name.casefold(), []).append((source, name))
        return claims | {name: each for name, each in spare.items() if name not in claims}

    def _yields(self, source: Source, name: str) -> bool:
        """Return whether a table's column gives way to one of the same name in another table."""
        folded = name.casefold()
        if folded in source.aliases:
            return False
        # A join with `time: none` or `symbol: none` may have a column that is named like that key of the bars.
        is_named_like_a_key = folded in (self.bars.time.casefold(), self.bars.symbol.casefold())
        is_spare = source is not self.bars and (bool(source.aliases) or is_named_like_a_key)
        return is_spare or folded in source.implied_names

    def columns(self) -> dict[str, ColumnFacts]:
        """Return the columns that formulas can use, by name."""
        return {name: source.columns[name] for (source, name), *_ in self._suppliers.values()}

    def supplier(self, name: str) -> Source:
        if name.casefold() not in self._suppliers and self.joins:
            hint = nearest(name, self.columns(), f"their columns are {listing(self.columns())}")
            raise UserError(f"no input has a column {name!r}", hint=hint)
        (source, spelling), *others = self._suppliers.get(name.casefold(), [(self.bars, name)])
        if others:
            hint = f"give the join `columns`, which lists those to take or renames them, as in {{other: {spelling}}}"
            raise UserError(f"column {spelling!r} is in both {source} and {others[0][0]}", hint=hint)
        return source

    def check_suppliers(self, diagnostics: Diagnostics) -> None:
        """What tools and folders add to any table is only at fault where a formula uses it."""
        incidental = {name.casefold() for each in self.sources for file in each.samples for name in file.from_path}
        incidental |= {join.settings.period.value.casefold() for join in self.joins if join.settings.period}
        for name, ((first, _), *others) in self._suppliers.items():
            if others and not (self._yields(first, name) or name in incidental or is_pandas_index(name)):
                with diagnostics.gather():
                    self.supplier(name)

    def wanted(self, precision: str, column: str, **settings: Any) -> Column:
        """Return how to read the column for an input node with these settings, which `ops.column` describes."""
        source = self.supplier(column)
        return _merged(source, source.wanted(precision, column, **settings), is_kept=False)

    def kept(self, name: Text) -> tuple[str, Column]:
        """Return a kept column's name in the output, and how to read it."""
        with placed_at(name.span):
            source = self.supplier(name.value)
            field = source.field(name.value)
            return field.name, _merged(source, Column(name.value, field.type, True), is_kept=True)


def _merged(source: Source, column: Column, *, is_kept: bool) -> Column:
    """Return the column with its rule for several rows that fall on one bar."""
    if not isinstance(source.settings, JoinSettings):
        return resampled(source, column, is_kept=is_kept)
    is_group_key = not (is_kept or column.is_computed_with)
    return column.merged_by("last" if is_group_key else source.settings.combine or "last")


def _check_named_columns(source: Source) -> None:
    """Refuse an entry of `missing` or `combine` that fits no column, as it would otherwise do nothing."""
    facts = {name.casefold(): column for name, column in source.columns.items()}
    combine = source.hours.settings.combine
    for name in (*(name for name, _ in source.settings.missing if name), *(name for name, _ in combine)):
        if name.value.casefold() not in facts:
            hint = nearest(name.value, source.columns, f"its columns are {listing(source.columns)}")
            raise UserError(f"{source} has no column {name.value!r}", at=name.span, hint=hint)
    for column, codes in source.settings.missing:
        for code in codes:
            if column and not (re.fullmatch(NUMBER, code.value) or facts[column.value.casefold()].is_text):
                message = f"{code.value!r} is no number, and column {column.value!r} holds no text"
                raise UserError(message, at=code.span, hint="write a code as it is stored, such as -99")
    for name, rule in combine:
        own = facts[name.value.casefold()]
        if rule not in ("first", "last") and not (own.is_number or own.is_text):
            message = f"column {name.value!r} holds no numbers, so it has no {rule}"
            raise UserError(message, at=name.span, hint="give it first or last")


def prepared(source: Source, config: Config, hours: MarketHours) -> Source:
    """Return an opened table with its clock and its `where`."""
    source = source.with_clock(hours)
    _check_named_columns(source)
    if not (formula := source.settings.where):
        return source
    key, precision = "where" if isinstance(source.settings, JoinSettings) else "input.where", config.settings.precision
    condition = resolve_row_condition(config, formula, key, source.columns)
    with placed_at(formula.span):
        return replace(source, where=RowFilter.of(condition, precision, partial(source.wanted, precision)))


def _join(config: Config, settings: JoinSettings, opener: Opener, bars: Source) -> Join:
    zones = config.input.timezone
    hours = MarketHours(InputSettings(timezone=Zones(settings.timezone or zones.stored, zones.market)))
    source = opener.joined(config.paths(settings), settings, bars)
    if (settings.asof or settings.events) and not source.time:
        hint = f"`asof` and `events` need one: set the join's `time` to one of {listing(source.files[0].types)}"
        raise UserError(f"{source} has no column named like a time", at=settings.path[0].span, hint=hint)
    for name in (*(name for name, _ in settings.columns), *filter(None, [settings.period])):
        with placed_at(name.span):
            source.column(source.files[0], name.value)
    return Join(prepared(source, config, hours), settings)


def open_tables(config: Config, opener: Opener, diagnostics: Diagnostics) -> Tables | None:
    """None if a joined one cannot be opened."""
    path = config.calendar_path()
    bars = opener.bars(config.input_paths(), config.input, path)
    calendar = read_calendar(path, bars.time, config.input) if path else None
    bars = prepared(bars, config, calendar.hours(config.input) if calendar else MarketHours(config.input))
    joins = []
    for settings in config.joins:
        with diagnostics.gather():
            joins.append(_join(config, settings, opener, bars))
    if len(joins) < len(config.joins):
        return None
    (tables := Tables(bars, joins, calendar)).check_suppliers(diagnostics)
    return tables
