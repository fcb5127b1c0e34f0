"""Joins a table that was read at opening to pushed bars, with the rules and the code of a run.

A join places its rows on the calendar, and the later calendar is not known at opening. So the rows that a later bar may
use are kept with their stored times, and each push places them again, on a calendar of only the times that matter.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.keys.convert import Keys
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.keys.time_spans import time_types
from kunbatch.data.keys.zones import Times
from kunbatch.data.read.bars import BarScan
from kunbatch.data.read.external_sort import Cursors
from kunbatch.data.read.join import kind_of_join
from kunbatch.data.read.join_scan import JoinScan, or_null
from kunbatch.data.read.point_in_time import VisibleRows
from kunbatch.data.read.scan import ScanBudget
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.parquet_file import InputFile
from kunbatch.data.storage.prefetch import read_in_order

# At opening, the rows that no later bar can use are dropped whenever this many more have been read.
_BUFFERED_ROWS = 1 << 18
# The columns that together decide when a row is visible.
_TIME_COLUMNS = ["time", "time_type", "offset"]


@dataclass(frozen=True)
class _UnplacedScan(JoinScan):
    """A scan whose rows are on no calendar row yet, so that a row's cell is the number of its symbol.

    The grid's symbols are those of the joined table, as text, because it may have some that have had no bar.
    """

    # The types of the table's times. The column `time_type` holds an index into them.
    types: Sequence[pa.DataType] = ()

    @property
    def extra_columns(self) -> Sequence[str]:
        return [*_TIME_COLUMNS, "expiry"]

    def locate(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        zeros = np.zeros_like(keys.times)
        offsets = zeros if keys.offsets is None else keys.offsets
        by_time = keys.times, zeros + self.types.index(keys.time_type), offsets, zeros
        symbols = self.grid.columns_of(keys.symbols).take(keys.symbol_codes)
        return [symbols, *(values.take(keys.time_codes) for values in by_time)]

    def tables(self, file_batches: Sequence[FileBatch], budget: ScanBudget) -> Iterator[pa.Table]:
        """Yield all the rows of these file batches, in parts."""
        read = partial(self.read_batches, range(1))
        with closing(read_in_order(file_batches, read, self.threads, budget.prefetch_bytes // self.row_bytes)) as parts:
            for batch in chain.from_iterable(parts):
                yield pa.Table.from_batches([batch])

    def on(self, times: Times, hours: MarketHours, has_had_bar: NDArray[np.bool_]) -> _UnplacedScan:
        """Return the scan on a calendar of these times, which ends with the time of the bars to join.

        That time is repeated, so that the join carries every row that has not expired by then.
        """
        first_rows = np.where(has_had_bar, 0, len(times) - 1)
        grid = replace(self.grid, calendar=np.append(times, times[-1]), hours=hours, first_rows=first_rows)
        return replace(self, grid=grid, visibility=self.visibility.on(grid))

    @property
    def row(self) -> int:
        """The calendar row of the bars to join."""
        return len(self.grid.calendar) - 2

    def visible_rows(self, table: pa.Table) -> VisibleRows:
        """Return the first calendar row that may use each of a table's rows, and its expiry."""
        times, types, offsets = (table[name].to_numpy() for name in _TIME_COLUMNS)
        first, expiry = np.empty((2, len(table)), np.int64)
        for number, time_type in enumerate(self.types):
            own = np.flatnonzero(types == number)
            own_offsets = offsets[own] if offsets[own].any() else None
            first[own], expiry[own] = self.visibility.visible_rows(times[own], time_type, own_offsets)
        return first, expiry

    def join(self, table: pa.Table, symbols: NDArray[np.int64]) -> tuple[pa.Table, pa.Table]:
        """Join rows to the bars of these ascending symbols. Return the join's results, and the rows to keep."""
        first, expiry = self.visible_rows(table)
        is_visible = first <= self.row
        # With `period`, an expired row still outranks a restatement of an older period.
        is_usable = is_visible if self.visibility.join.settings.period else is_visible & (expiry > self.row)
        first_cell = self.row * self.width
        placed = _with_column(_with_column(table, "cell", table["cell"].to_numpy() + first_cell), "expiry", expiry)
        join = kind_of_join(self)(self, Cursors(iter([placed.filter(is_usable).to_batches()]), [first_cell]))
        columns = join.join_chunk(range(self.row, self.row + 1), first_cell + symbols)
        results = pa.table(columns, [str(index) for index in range(len(columns))])

        carried = pa.Table.from_batches(join.carried.take(None), self.schema)
        carried = _with_column(carried, "cell", carried["cell"].to_numpy() - first_cell)
        return results, pa.concat_tables([carried, table.filter(~is_visible)]).combine_chunks()


def _with_column(table: pa.Table, name: str, values: NDArray[np.int64]) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


@dataclass(frozen=True)
class LiveJoin:
    """A joined table as it stands after some time's bars."""

    scan: _UnplacedScan
    # The rows that have been visible, and that a later bar may still use.
    current: pa.Table
    # The rows that have not been visible, sorted by time, and the distinct values of their _TIME_COLUMNS.
    future: pa.Table
    future_times: pa.Table
    # The earlier times that the rules can depend on: the calendar's first, and the first to see each current row.
    times: Times
    # For each of the table's symbols, whether it has had a bar.
    has_had_bar: NDArray[np.bool_]

    def join(self, axis: TimeAxis, symbols: pa.Array) -> tuple[list[pa.Array], LiveJoin]:
        """Return the joined columns and the match mask for bars at the axis's last time, and the join after them."""
        scan = self.scan.on(np.union1d(self.times, axis.calendar), axis.hours, self.has_had_bar)
        future_times = self.future_times["time"].to_numpy()
        first, _ = scan.visible_rows(self.future_times)
        is_due = future_times <= future_times[first <= scan.row].max(initial=np.iinfo(np.int64).min)
        due_rows = int(self.future_times["count_all"].to_numpy()[is_due].sum())

        numbers = scan.grid.columns_of(symbols) if scan.source.symbol else np.zeros(len(symbols), np.int64)
        distinct, positions = np.unique(numbers, return_inverse=True)
        known = distinct[distinct >= 0]
        results, current = scan.join(pa.concat_tables([self.current, self.future[:due_rows]]), known)
        # A symbol that the table lacks has the number -1, and so comes first.
        by_bar = or_null(positions - (len(distinct) - len(known)))
        *columns, is_matched = (values.take(by_bar).combine_chunks() for values in results.columns)

        has_had_bar = self.has_had_bar.copy()
        has_had_bar[known] = True
        future = self.future[due_rows:], self.future_times[int(is_due.sum()) :]
        after = LiveJoin(self.scan, current, *future, _times_that_matter(scan, current), has_had_bar)
        return [*columns, is_matched.fill_null(False)], after


def _times_that_matter(scan: _UnplacedScan, current: pa.Table) -> Times:
    first, _ = scan.visible_rows(current)
    return scan.grid.calendar.take(np.union1d([0], np.minimum(first, scan.row)))


def open_live_join(whole: JoinScan, bars: BarScan, budget: ScanBudget) -> LiveJoin:
    """Read the rows of a joined table that a bar after the input's last may use."""
    grid = whole.grid
    settings = whole.visibility.join.settings
    last_row = len(grid.calendar) - 1
    file_batches = batch_files(
        group_run for group_run, _, expiry, _ in whole.visibility.group_runs() if expiry > last_row or settings.period
    )
    symbols = _symbols_in(whole, file_batches)
    bar_columns = grid.columns_of(symbols) if whole.source.symbol else np.zeros(1, np.int64)
    types = list(time_types(whole.visibility.spans))
    scan = _UnplacedScan(
        whole.source, replace(grid, symbols=symbols), whole.columns, whole.threads, whole.visibility, types=types
    ).on(grid.calendar, grid.hours, bar_columns >= 0)

    no_bars = np.empty(0, np.int64)
    past = [scan.schema.empty_table()]
    future = [scan.schema.empty_table()]
    buffered_rows = 0
    for table in scan.tables(file_batches, budget):
        is_visible = scan.visible_rows(table)[0] <= last_row
        past.append(table.filter(is_visible))
        future.append(table.filter(~is_visible))
        buffered_rows += len(past[-1])
        if buffered_rows > _BUFFERED_ROWS + len(past[0]):
            past = [scan.join(pa.concat_tables(past), no_bars)[1]]
            buffered_rows = 0
    _, current = scan.join(pa.concat_tables(past), no_bars)
    if settings.events:
        current = _waiting_events(scan, current, bars, bar_columns, budget)

    future_rows = pa.concat_tables(future).sort_by("time")
    future_times = future_rows.group_by(_TIME_COLUMNS).aggregate([([], "count_all")]).sort_by("time")
    return LiveJoin(scan, current, future_rows, future_times, _times_that_matter(scan, current), bar_columns >= 0)


def _symbols_in(scan: JoinScan, file_batches: Sequence[FileBatch]) -> pa.Array:
    """Return the sorted, distinct symbols of these file batches as text. There is always at least one."""
    source = scan.source
    parts = [pa.array([""])]
    for file_batch in file_batches if source.symbol else ():
        for keys, _ in source.read(file_batch):
            scan.grid.refuse_padded_symbols(keys.symbols, file_batch.file.path)
            symbols = keys.symbols.cast(pa.string())
            if not symbols.equals(parts[-1]):
                parts.append(symbols)
    return pc.unique(pa.chunked_array(parts)).sort()


def _waiting_events(
    scan: _UnplacedScan, events: pa.Table, bars: BarScan, bar_columns: NDArray[np.int64], budget: ScanBudget
) -> pa.Table:
    """Return the visible events that no bar of the input has taken. `bar_columns` maps symbols to the bars' grid."""
    if not scan.source.symbol:
        return events[:0]
    columns = bar_columns[events["cell"].to_numpy()]
    stop = len(bars.grid.calendar)
    last_rows = bars.last_rows_before(range(stop, stop), budget, also_wanted=columns[columns >= 0])
    first, _ = scan.visible_rows(events)
    return events.filter((columns < 0) | (first > last_rows[columns]))
