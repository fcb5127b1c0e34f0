"""Finds the row of a joined table that matches each bar, for exact, as-of and event joins.

The table is streamed alongside the bars, and about one row per symbol stays in memory between chunks. The rules for
when a row becomes visible and when it expires are in `point_in_time`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.grid import RowExtent
from kunbatch.data.keys.convert import Keys, as_times, iso_time
from kunbatch.data.read.bars import BarScan
from kunbatch.data.read.carried_rows import CarriedRows
from kunbatch.data.read.cell_search import CellSearch
from kunbatch.data.read.external_sort import Cursors, run_starts, sort_by_cell
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.read.scan import Scan, ScanBudget
from kunbatch.data.storage.parquet_file import GROUP_RUN_ROWS, InputFile, is_text
from kunbatch.errors import UserError

# A function that joins one chunk. It takes the next calendar rows and the cells of their bars. It returns the joined
# columns, with one value for each bar, followed by a mask of the bars that matched a row.
JoinChunk = Callable[[range, NDArray[np.int64]], list[pa.Array]]

# A join keeps this many copies of its rows in memory: the batches, their concatenation, the ranked table and the grid
# of ranks.
_JOIN_COPIES = 4


def with_period(visibility: Visibility, columns: Sequence[Column]) -> list[Column]:
    """Return the columns, followed by the join's `period` column if it has one.

    The added column is only used for ranking rows, and is not part of a chunk.
    """
    period = visibility.join.settings.period
    if not period:
        return list(columns)
    return [*columns, Column(period.value, visibility.join.source.key_type(period.value), is_exact=True)]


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
    def _result_names(self) -> Sequence[str]:
        """The names of the value columns that become part of a chunk: all except the period."""
        return self.value_names[:-1] if self.visibility.join.settings.period else self.value_names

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

    @contextmanager
    def stream(self, rows: range, budget: ScanBudget, bars: BarScan) -> Iterator[JoinChunk]:
        """Open the table for `rows`, and yield a function that joins it.

        Call the function with consecutive parts of `rows`.
        """
        settings = self.visibility.join.settings
        scan = self
        # Rows that became visible before this calendar row are not read.
        oldest_row = 0
        if settings.events and rows.start:
            if self.source.symbol:
                applied_through = bars.last_rows_before(rows, budget)
            else:
                applied_through = np.array([self.grid.last_row_with_bars(rows.start)])
            scan = replace(self, applied_through=applied_through)
            oldest_row = int(applied_through.min()) + 1

        extents = {}
        for group_run, first_visible, expiry, in_time_order in self.visibility.group_runs():
            overlaps = first_visible.start < rows.stop and first_visible.stop > oldest_row
            if overlaps and (expiry > rows.start or settings.period):
                calendar_rows = range(max(first_visible.start, rows.start), max(first_visible.stop, rows.start + 1))
                extents[group_run] = RowExtent(calendar_rows, in_time_order)
        with scan.cursors(extents, rows, budget) as cursors:
            join = _EventJoin(scan, cursors) if settings.events else _AsOfJoin(scan, cursors)
            yield join.join_chunk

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
        elif settings.asof and not settings.period:
            hint = f"if the rows are for different periods, set the join's `period`; otherwise {hint}"
        return self.duplicate_error(self.describe_row(duplicates, 0), duplicates["group_run"].to_pylist(), hint)

    def gather(self, table: pa.Table, indices: NDArray[np.integer]) -> list[pa.Array]:
        """Return the joined columns for a chunk's bars, followed by a mask of the bars that matched a row.

        `indices` holds each bar's row in `table`, or -1 for a bar without a row.
        """
        chosen = pa.array(indices, mask=indices < 0)
        return [*(table[name].take(chosen) for name in self._result_names), pa.array(indices >= 0)]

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


class _AsOfJoin:
    """Matches each bar to the highest-ranking visible row of its symbol, unless that row has expired.

    An exact join is the special case in which every row expires straight after the bar that it matches.
    """

    def __init__(self, scan: JoinScan, cursors: Cursors) -> None:
        self._scan = scan
        self._cursors = cursors
        # The state between chunks: the highest-ranking row so far of each symbol.
        self._best_rows = CarriedRows(scan.width)

    def join_chunk(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        """Return the joined columns and the match mask for the bars of the next calendar rows."""
        scan = self._scan
        search = scan.search_among(cells, rows)
        table = scan.with_carried(self._read_new(rows, len(cells)), self._best_rows, search)

        # A row's index in the table is its rank.
        chosen, best = search.latest(scan.row_positions(table, rows))
        # A bar without a row has the index -1, which selects the appended 0 and so counts as expired.
        expiry = np.append(table["expiry"].to_numpy(), 0)
        is_unexpired = expiry[chosen] > rows.start + search.bars // scan.width
        # With `period`, an expired row still outranks a restatement of an older period.
        self._best_rows.add(
            table.take(best if scan.visibility.join.settings.period else best[expiry[best] > rows.stop])
        )
        return scan.gather(table, np.where(is_unexpired, chosen, -1))

    def _read_new(self, rows: range, bars: int) -> list[pa.RecordBatch]:
        """Return the rows that become visible on `rows`, which have this many bars."""
        scan = self._scan
        batches = []
        buffered_rows = 0
        most_rows = bars + GROUP_RUN_ROWS
        for batch in self._cursors.take_before(rows.stop * scan.width):
            batches.append(batch)
            buffered_rows += len(batch)
            # There may be far more rows than cells. All history from before the scan falls on the scan's first calendar
            # row, and a table may have a higher frequency than the bars. To limit memory, keep only the best row of
            # each cell.
            if buffered_rows > most_rows:
                table = scan.ranked(batches)
                _, indices_from_end = np.unique(table["cell"].to_numpy()[::-1], return_index=True)
                batches = table.take(len(table) - 1 - indices_from_end).to_batches()
                buffered_rows = 0
                # The rows that remain are ranked again next time, so at least as many new rows must come first.
                most_rows = max(most_rows, len(indices_from_end))
        return batches


class _EventJoin:
    """Applies each row to one bar: the first bar of the row's symbol that may use the row."""

    def __init__(self, scan: JoinScan, cursors: Cursors) -> None:
        self._scan = scan
        self._cursors = cursors
        # The state between chunks: the events that are visible, but still wait for their symbol's next bar.
        self._waiting = CarriedRows(scan.width)

    def join_chunk(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        """Return the joined columns and the match mask for the bars of the next calendar rows."""
        scan = self._scan
        search = scan.search_among(cells, rows)
        events = scan.with_carried(list(self._cursors.take_before(rows.stop * scan.width)), self._waiting, search)

        # Find each event's target: the position of its symbol's next bar, or `search.size` if this chunk has none.
        targets = search.next_bars(scan.row_positions(events, rows))

        # Events without a target wait for the next chunk. The stable sort keeps each bar's events in rank order.
        is_unexpired = events["expiry"].to_numpy() > rows.start + targets // scan.width
        self._waiting.add(events.filter(is_unexpired & (targets == search.size)))
        order = np.flatnonzero(is_unexpired & (targets < search.size))
        order = order[np.argsort(targets[order], kind="stable")]
        events = events.take(order)
        targets = targets[order]
        if not scan.visibility.join.settings.combine:
            self._refuse_events_on_one_bar(events, targets + np.int64(rows.start * scan.width))

        starts = run_starts(targets)
        return scan.gather(self._merge_events(events, starts), search.indices_in(targets[starts]))

    def _merge_events(self, events: pa.Table, starts: NDArray[np.intp]) -> pa.Table:
        """Merge the events of each bar into one row. `starts` holds the index of each bar's first event."""
        last_events = np.append(starts[1:], len(events))[: len(starts)] - 1
        merged = []
        for name, column in zip(self._scan.value_names, self._scan.columns, strict=True):
            if column.rule == "last":
                # The last event's value is used even if it is null. `Column.merge` would skip a null.
                merged.append(events[name].take(last_events))
            else:
                merged.append(column.merge(events[name].combine_chunks(), starts))
        return pa.table(merged, self._scan.value_names)

    def _refuse_events_on_one_bar(self, events: pa.Table, cells: NDArray[np.int64]) -> None:
        """Refuse two events that fall on the same bar. `cells` holds the cell of each event's bar, sorted.

        A symbol's first bar is exempt, as all earlier events fall on it. That bar uses the latest event.
        """
        scan = self._scan
        rows, symbols = np.divmod(cells, scan.width)
        first_rows = scan.grid.first_rows[symbols] if scan.source.symbol else 0
        is_after_first_bar = rows > first_rows
        collides_with_next = (cells[1:] == cells[:-1]) & is_after_first_bar[1:]
        if collides_with_next.any():
            index = int(collides_with_next.argmax())
            both = f"{scan.describe_row(events, index)} and {scan.describe_row(events, index + 1)}"
            bar_time = iso_time(scan.grid.times, rows[index])
            hint = "set the join's `combine` to merge them: product for splits, sum for dividends, or last"
            raise UserError(f"two events of {scan.source}, {both}, fall on the same bar at {bar_time}", hint=hint)
