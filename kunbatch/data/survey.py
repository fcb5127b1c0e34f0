"""The input's grid: the calendar, the symbols, and the rows that each piece covers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.calendar import with_empty_days
from kunbatch.data.files import Piece, cast
from kunbatch.data.inventory import Inventory, Span
from kunbatch.data.keys import (
    DAY,
    Keys,
    as_times,
    common_time_type,
    local_days,
    local_nanoseconds,
    name_time,
    read_keys,
)
from kunbatch.data.source import Source
from kunbatch.errors import UserError


@dataclass(frozen=True)
class Extent:
    rows: range
    in_time_order: bool


@dataclass(frozen=True)
class Survey:
    calendar: NDArray[np.int64]
    time_type: pa.DataType
    # Sorted; a symbol's position here is its column in every panel.
    symbols: pa.Array
    first_rows: NDArray[np.int64]
    # The rows that have bars: all, but for the empty days of `input.calendar`.
    busy_rows: NDArray[np.int64]
    extents: Mapping[Piece, Extent]

    @cached_property
    def times(self) -> pa.Array:
        """The calendar as the output holds it."""
        return as_times(self.calendar, self.time_type)

    @cached_property
    def wall_times(self) -> NDArray[np.datetime64]:
        return local_nanoseconds(self.times).astype("datetime64[ns]")

    @cached_property
    def is_intraday(self) -> bool:
        return bool((self.wall_times.astype(np.int64) % DAY).any())

    @cached_property
    def days(self) -> NDArray[np.datetime64]:
        # A clock that is put back across midnight must not reopen yesterday's file.
        return np.maximum.accumulate(self.wall_times.astype("datetime64[D]"))

    def rows_between(self, start: date | None, end: date | None) -> range:
        first = np.searchsorted(self.days, np.datetime64(start)) if start else 0
        return range(first, np.searchsorted(self.days, np.datetime64(end), "right") if end else len(self.calendar))

    def day_start(self, row: int) -> int:
        """The first row of this row's day. The row after the calendar starts one too."""
        return int(self.days.searchsorted(self.days[row])) if row < len(self.days) else row

    def last_busy_row(self, stop: int) -> int:
        """Before `stop`, or -1."""
        count = self.busy_rows.searchsorted(stop)
        return int(self.busy_rows[count - 1]) if count else -1

    def has_bars(self, rows: range) -> bool:
        return self.last_busy_row(rows.stop) >= rows.start

    def rows_of(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Calendar rows, or -1."""
        rows = np.minimum(np.searchsorted(self.calendar, times), len(self.calendar) - 1)
        return np.where(self.calendar[rows] == times, rows, -1)

    def cells_of(self, keys: Keys) -> NDArray[np.int64]:
        """Each row's place in the flattened [time, symbol] grid, or -1 if the input has no such time or symbol."""
        if pa.types.is_integer(keys.symbols.type) != pa.types.is_integer(self.symbols.type):
            return np.full(len(keys.time_codes), -1)
        rows, nowhere = self.rows_of(keys.times), -len(self.calendar) * len(self.symbols)
        found = pc.index_in(cast(keys.symbols, self.symbols.type, safe=False), self.symbols)
        cells = np.where(rows >= 0, rows * len(self.symbols), nowhere).take(keys.time_codes)
        cells += (
            (found.cast(pa.int64()).fill_null(nowhere) if found.null_count else found)
            .to_numpy()
            .take(keys.symbol_codes)
        )
        return np.asarray(np.maximum(cells, -1, out=cells))

    def name_cell(self, cell: int) -> tuple[str, str | int]:
        row, column = divmod(cell, len(self.symbols))
        return name_time(self.times, row), self.symbols[column].as_py()


def survey_source(source: Source, inventory: Inventory, valid_days: NDArray[np.datetime64] | None) -> Survey:
    spans, calendar = inventory.spans(source.files), inventory.times
    types: dict[pa.DataType, Path] = {}
    for piece, span in spans.items():
        for kind in span.types:
            types.setdefault(kind, piece.file.path)
    time_type = common_time_type(types)
    if valid_days is not None:
        times = as_times(calendar, time_type)
        if len(off := np.flatnonzero(~np.isin(local_days(times), valid_days))):
            file = _file_with(calendar[off[0]], source, spans)
            message = f"{file} has a bar at {name_time(times, off[0])}, which is on no day of `input.calendar`"
            hint = (
                f"remove the bar, or add its day to the calendar, which goes from {valid_days[0]} to {valid_days[-1]}"
            )
            raise UserError(message, hint=hint)
        calendar = with_empty_days(times, valid_days)

    extents = {
        piece: Extent(
            range(calendar.searchsorted(span.first), calendar.searchsorted(span.last) + 1), span.in_time_order
        )
        for piece, span in spans.items()
    }
    first_rows, busy_rows = (calendar.searchsorted(each) for each in (inventory.listings, inventory.times))
    return Survey(calendar, time_type, inventory.symbols, first_rows, busy_rows, extents)


def _file_with(time: int, source: Source, spans: Mapping[Piece, Span]) -> Path:
    return next(
        piece.file.path
        for piece, span in spans.items()
        if span.first <= time <= span.last
        for times, symbols in piece.batches(source.keys(piece.file))
        if time in read_keys(times, symbols, source.time_unit, piece.file.path).times
    )
