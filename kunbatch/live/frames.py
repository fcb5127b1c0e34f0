"""Reads a pushed table with the config's `input` settings, as a run would read the same rows from a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import Text
from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.catalog import Tables
from kunbatch.data.dataset.columns import Column, as_float64
from kunbatch.data.dataset.memory_table import FRAME_NAME, long_form, memory_source
from kunbatch.data.dataset.missing_codes import without_codes
from kunbatch.data.dataset.resampling import with_resampling_rule
from kunbatch.data.dataset.table import Source
from kunbatch.data.read.bars import WEIGHTS
from kunbatch.data.storage.parquet_file import as_declared
from kunbatch.errors import UserError
from kunbatch.ir.nodes import Node


@dataclass(frozen=True)
class PushedRows:
    """The rows of a pushed table that pass `input.where`."""

    # The pushed table or, if it was wide, its long form.
    table: pa.Table
    is_wide: bool
    # The names of the table's time column and symbol column.
    key_names: list[str]
    # The position of each row in the table, or None if all its rows pass.
    positions: NDArray[np.int64] | None
    times: pa.Array
    symbols: pa.Array
    # For each input node that the table supplies: how it was read, and its values.
    inputs: Mapping[Node, tuple[Column, pa.Array]]


@dataclass(frozen=True)
class _StoredColumn:
    """A column of the pushed tables that have one schema."""

    name: str
    # The type that a file's layout would declare for it, and the codes that `missing` lists for it.
    type: pa.DataType
    missing_codes: Sequence[str] = ()

    def values(self, table: pa.Table, positions: NDArray[np.int64] | None = None) -> pa.Array:
        """Return the column's values in a table, or only those at these positions."""
        chunks = table.column(self.name)
        values = as_declared(chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks(), self.type)
        return without_codes(values if positions is None else values.take(positions), self.missing_codes)


@dataclass(frozen=True)
class _Binding:
    """How to read the tables that have one schema. Working that out takes longer than reading a table."""

    schema: pa.Schema
    is_wide: bool
    keys: Sequence[_StoredColumn]
    # The columns that `input.where` reads.
    where: Sequence[_StoredColumn]
    inputs: Mapping[Node, tuple[Column, _StoredColumn]]
    # The volume, if `resample` weights a column by it.
    weights: _StoredColumn | None


class FrameReader:
    """Reads the columns of some input nodes from pushed tables."""

    def __init__(self, tables: Tables, columns: Mapping[Node, Column], precision: str) -> None:
        """`columns` says how each input node is read from the config's own tables."""
        self._tables = tables
        self._columns = columns
        self._precision = precision
        self._binding: _Binding | None = None

    def read(self, table: pa.Table) -> PushedRows:
        """Return a table's rows, and refuse a table that lacks a column or has values that cannot be read."""
        if not (self._binding and self._binding.schema.equals(table.schema, check_metadata=True) and len(table)):
            self._binding = self._bind(table)
        binding = self._binding
        if binding.is_wide:
            table = long_form(table, self._settings_for(table))

        bars = self._tables.bars
        positions = None
        if bars.where:
            conditions = [stored.values(table) for stored in binding.where]
            positions = np.flatnonzero(bars.where.passes(conditions, len(table), FRAME_NAME))
        times, symbols = (key.values(table, positions) for key in binding.keys)

        weights = (
            as_float64(WEIGHTS.read(binding.weights.values(table, positions), FRAME_NAME)) if binding.weights else None
        )
        inputs = {}
        for node, (column, stored) in binding.inputs.items():
            values = column.read(stored.values(table, positions), FRAME_NAME)
            if bars.hours.settings.resample and len(values):
                # A run merges even a bar that has one row, which rounds it and can make its vwap missing.
                values = column.merge(values, np.arange(len(values)), weights)
            inputs[node] = column, values
        key_names = [key.name for key in binding.keys]
        return PushedRows(table, binding.is_wide, key_names, positions, times, symbols, inputs)

    def _settings_for(self, table: pa.Table) -> TableSettings:
        """Return the input's settings for a table. It has no file name, and may be long even if the input is wide."""
        bars = self._tables.bars
        names = set(map(str.casefold, table.column_names))
        settings = replace(bars.settings, symbol_from=None)
        if bars.time.casefold() in names:
            settings = replace(settings, time=settings.time or Text.from_option("time", bars.time))
        if bars.symbol.casefold() in names:
            settings = replace(settings, symbol=settings.symbol or Text.from_option("symbol", bars.symbol), wide=None)
        return settings

    def _bind(self, table: pa.Table) -> _Binding:
        bars = self._tables.bars
        settings = self._settings_for(table)
        long_table = long_form(table, settings)
        source = memory_source(table if long_table is None else long_table, settings)
        source = replace(source, hours=bars.hours)
        (file,) = source.files
        keys = [_StoredColumn(name, file.types[name]) for name in (source.time, source.symbol)]

        def stored(column: Column) -> _StoredColumn:
            name = source.stored_name(file, column.name)
            is_key = name in (source.time, source.symbol)
            return _StoredColumn(name, file.types[name], () if is_key else source.missing_codes(name))

        inputs = {}
        for node, configured in self._columns.items():
            if self._tables.supplier(configured.name) is bars:
                column = with_resampling_rule(source, self._column(source, node), is_kept=False)
                inputs[node] = column, stored(column)
            elif configured.name.casefold() in map(str.casefold, file.types):
                _refuse_earlier_period(configured)
                # The codes of `input.missing` are those of the bars' vendor.
                inputs[node] = self._column(source, node), replace(stored(configured), missing_codes=())
        where = list(map(stored, bars.where.columns)) if bars.where else []
        weights = stored(WEIGHTS) if any(column.rule == "weighted" for column, _ in inputs.values()) else None
        return _Binding(table.schema, long_table is not None, keys, where, inputs, weights)

    def _column(self, source: Source, node: Node) -> Column:
        """Return how to read an input node from a pushed table, whose types may differ from those of the files."""
        attributes = {name: value for name, value in node.attributes.items() if name != "period_lag"}
        column = source.input_column(self._precision, **attributes)
        # The zone in which dates are read follows from the input's files.
        return replace(column, dates=self._columns[node].dates)


def _refuse_earlier_period(column: Column) -> None:
    if column.period_lag:
        message = f"{FRAME_NAME} has the joined column {column.name!r}, of which a formula also reads earlier periods"
        raise UserError(
            message, hint="a pushed value has no period: leave the column out, so that the join supplies it"
        )
