"""Reads a joined table's rows in the order in which they become visible, and ranks them. All kinds of join share it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column
from kunbatch.data.keys.convert import Keys, as_times, iso_time
from kunbatch.data.read.carried_rows import CarriedRows
from kunbatch.data.read.cell_search import CellSearch
from kunbatch.data.read.external_sort import sort_by_cell
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.read.scan import Scan
from kunbatch.data.storage.parquet_file import InputFile, is_text
from kunbatch.errors import UserError

# A join keeps this many copies of its rows in memory: the batches, their concatenation, the ranked table and the grid
# of ranks.
_JOIN_COPIES = 4


def with_rule_column(visibility: Visibility, columns: Sequence[Column]) -> list[Column]:
    """Return the columns, followed by the join's `period` or `until` column if it has one.

    The added column only decides which row a bar gets, and is not part of a chunk.
    """
    join = visibility.join
    if period := join.settings.period:
        return [*columns, Column(period.value, join.source.key_type(period.value), is_exact=True)]
    if until := join.settings.until:
        return [*columns, join.source.input_column("float64", until.value, date_part=0)]
    return list(columns)


def or_null(indices: NDArray[np.integer]) -> pa.Array:
    """Return the indices as an Arrow array, with null in place of -1."""
    return pa.array(indices, mask=indices < 0)


@dataclass(frozen=True)
class JoinScan(Scan):
    """A scan of a joined table, which puts each row on the first calendar row that may use it.

    A row that became visible before the scan's first calendar row is put on that first row.
    """

    visibility: Visibility
    # This is set for an event join that starts after the first calendar row. It holds the calendar row of each symbol's
    # last bar before the scan. An event that was visible on that row has already been applied to an earlier bar.
    applied_through: NDArray[np.int64] | None = None

    @property
    def extra_columns(self) -> Sequence[str]:
        """Two columns: `time` is each row's stored time, and `expiry` is the first calendar row that may not use it."""
        return "time", "expiry"

    def working_bytes(self, width: int) -> int:
        """Return the memory estimate for the join, in bytes for each calendar row of up to `width` bars."""
        return _JOIN_COPIES * self.row_bytes * min(width, self.width)

    @cached_property
    def joined_columns(self) -> Sequence[Column]:
        """The columns that become part of a chunk: all except the one that `with_rule_column` adds."""
        settings = self.visibility.join.settings
        return self.columns[:-1] if settings.period or settings.until else self.columns

    def locate(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        """Return the cell of each row of a batch, or -1 if no bar can use the row, followed by the extra columns."""
        if self.source.symbol:
            self.grid.refuse_padded_symbols(keys.symbols, file.path)
        first_visible, expiry = self.visibility.visible_rows(keys.times, keys.time_type, keys.offsets)
        calendar_rows = np.maximum(first_visible, rows.start)
        # With `period`, expired rows are kept, because an expired row still outranks a restatement of an older period.
        if not self.visibility.join.settings.period:
            calendar_rows = np.where(expiry > calendar_rows, calendar_rows, -1)
        cells = self.grid.cells_of(keys, calendar_rows) if self.source.symbol else calendar_rows.take(keys.time_codes)
        if self.applied_through is not None:
            is_applied = first_visible.take(keys.time_codes) <= self.applied_through[cells % self.width]
            cells[is_applied] = -1
        return [cells, keys.times.take(keys.time_codes), expiry.take(keys.time_codes)]

    def ranked(self, batches: Sequence[pa.RecordBatch]) -> pa.Table:
        """Return the rows in rank order, in which each row supersedes the earlier rows of its symbol.

        Rows rank by period, if the join has one, and then by time. Duplicates are refused, unless `on_duplicate` says
        to keep the last.
        """
        table = sort_by_cell(pa.Table.from_batches(batches, self.schema))
        cells = table["cell"].to_numpy()
        has_period = bool(self.visibility.join.settings.period)
        # For one symbol, a later cell always has a later time. So if all cells are distinct, the rows are already in
        # rank order.
        if not has_period and (cells[1:] > cells[:-1]).all():
            return table
        # lexsort sorts by its last key first.
        keys = [cells % self.width, table["time"].to_numpy()]
        if has_period:
            keys.append(self._period_ranks(table))
        order = np.lexsort((table["group_run"].to_numpy(), *keys))
        equals_next = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
        if equals_next.any() and not self.source.last_wins:
            index = int(equals_next.argmax())
            raise self._duplicate_rows_error(table.take(order[index : index + 2]))
        if len(order):
            order = order[np.append(~equals_next, True)]
        return table.take(order)

    def _period_ranks(self, table: pa.Table) -> NDArray[np.uint64]:
        """Return the dense rank of each row's period, and refuse a period that is missing or cannot be ordered."""
        periods = table.column(-1).combine_chunks()
        if is_text(periods.type):
            # The year must come first, as text such as Q1 2024 or 03/31/2024 does not sort in time order.
            is_valid = pc.match_substring_regex(periods, r"^[A-Za-z ]*[0-9]{4}").fill_null(False)
        else:
            is_valid = pc.invert(periods.is_null(nan_is_null=True))
        index = pc.index(is_valid, False).as_py()
        if index >= 0:
            file = self.path_of(table["group_run"][index].as_py())
            message = f"{file} has the period {periods[index].as_py()!r} for {self.describe_row(table, index)}"
            hint = "a period is a date, a number, or text that starts with its year, such as 2024Q1"
            raise UserError(message, hint=hint)
        return np.asarray(pc.rank(periods, tiebreaker="dense"))

    def describe_row(self, table: pa.Table, index: int) -> str:
        """Return a row's keys for a message, such as "'A' at 2024-01-02"."""
        keys = []
        if self.source.symbol:
            keys.append(repr(self.grid.symbols[table["cell"][index].as_py() % self.width].as_py()))
        if self.source.time:
            time = table["time"][index : index + 1].to_numpy()
            keys.append(iso_time(as_times(time, self.visibility.time_type), 0))
        return " at ".join(keys)

    def _duplicate_rows_error(self, duplicates: pa.Table) -> UserError:
        """Return the error for two rows with the same keys, with a hint at the likeliest cause."""
        settings = self.visibility.join.settings
        hint = "keep one of the rows, or set the join's `on_duplicate: last` to use the later row"
        if not (self.source.time and self.source.symbol):
            key = "symbol" if self.source.time else "time"
            hint = f"no column is named like a {key}; if the table has one, set the join's `{key}`; otherwise {hint}"
        elif settings.asof and not (settings.period or settings.until):
            hint = f"if the rows are for different periods, set the join's `period`; otherwise {hint}"
        return self.duplicate_error(self.describe_row(duplicates, 0), duplicates["group_run"].to_pylist(), hint)

    def gather(self, table: pa.Table, indices: NDArray[np.integer]) -> list[pa.Array]:
        """Return the joined columns for a chunk's bars, followed by a mask of the bars that matched a row.

        `indices` holds each bar's row in `table`, or -1 for a bar without a row.
        """
        chosen = or_null(indices)
        names = self.value_names[: len(self.joined_columns)]
        return [*(table[name].take(chosen) for name in names), pa.array(indices >= 0)]

    def search_among(self, cells: NDArray[np.int64], rows: range) -> CellSearch:
        """Return a search among the bars of a chunk, whose grid has the flattened shape [len(rows), width]."""
        if not self.source.symbol:
            cells = cells // len(self.grid.symbols)
        return CellSearch(len(rows), self.width, cells - rows.start * self.width)

    def with_carried(self, new: list[pa.RecordBatch], carried: CarriedRows, search: CellSearch) -> pa.Table:
        """Return a chunk's new rows in rank order, with the carried rows of symbols that have a new row or a bar."""
        if search.is_dense:
            return self.ranked([*carried.take(None), *new])
        symbols = np.concatenate([search.bars, *(batch["cell"].to_numpy() for batch in new)]) % self.width
        return self.ranked([*carried.take(symbols), *new])

    def row_positions(self, table: pa.Table, rows: range) -> NDArray[np.int64]:
        """Return each joined row's position in the chunk's grid.

        A row that became visible in an earlier chunk is placed on this chunk's first calendar row.
        """
        cells = table["cell"].to_numpy()
        return np.asarray(np.maximum(cells - rows.start * self.width, cells % self.width))
