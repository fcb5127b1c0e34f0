"""Joins a table whose rows each hold until a later row supersedes them, or until they expire."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.read.carried_rows import CarriedRows
from kunbatch.data.read.external_sort import Cursors, run_starts
from kunbatch.data.read.join_scan import JoinScan
from kunbatch.data.storage.parquet_file import GROUP_RUN_ROWS

Indices = NDArray[np.integer]

# The last day of an interval that has no end. It is later than any date.
_NO_LAST_DAY = 1 << 24


def last_of_each(keys: NDArray[np.integer]) -> Indices:
    """Return the index of the last occurrence of each distinct key."""
    _, from_end = np.unique(keys[::-1], return_index=True)
    return np.asarray(len(keys) - 1 - from_end)


class AsOfJoin:
    """Matches each bar to the highest-ranking visible row of its symbol, unless that row has expired.

    An exact join is the special case in which every row expires straight after the bar that it matches.
    """

    def __init__(self, scan: JoinScan, cursors: Cursors) -> None:
        self._scan = scan
        self._cursors = cursors
        # The state between chunks: each symbol's rows that a later bar may still use.
        self.carried = CarriedRows(scan.width)

    def join_chunk(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        """Return the joined columns and the match mask for the bars of the next calendar rows."""
        scan = self._scan
        search = scan.search_among(cells, rows)
        table = scan.with_carried(self._read_new(rows, len(cells)), self.carried, search)

        # A row's index in the table is its rank.
        chosen, best = search.latest(scan.row_positions(table, rows))
        expiry = table["expiry"].to_numpy()
        # With `period`, an expired row still outranks a restatement of an older period.
        self.carried.add(table.take(best if scan.visibility.join.settings.period else best[expiry[best] > rows.stop]))
        return scan.gather(table, unexpired(chosen, expiry, rows.start + search.bars // scan.width))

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
            # row, and a table may have a higher frequency than the bars. To limit memory, drop what no bar can use.
            if buffered_rows > most_rows:
                table = scan.ranked(batches)
                usable = self._usable(table, table["cell"].to_numpy())
                batches = table.take(usable).to_batches()
                buffered_rows = 0
                # The rows that remain are ranked again next time, so at least as many new rows must come first.
                most_rows = max(most_rows, len(usable))
        return batches

    def _usable(self, table: pa.Table, keys: NDArray[np.int64]) -> Indices:
        """Return the ranked rows that a bar may use, if the rows with the same key all become visible together."""
        return last_of_each(keys)


def unexpired(chosen: Indices, expiry: NDArray[np.int64], calendar_rows: NDArray[np.int64]) -> Indices:
    """Return each chosen row, or -1 if it has expired by the matching calendar row."""
    # The index -1 stands for no row. It selects the appended 0, and so counts as expired.
    return np.where(np.append(expiry, 0)[chosen] > calendar_rows, chosen, -1)


class IntervalJoin(AsOfJoin):
    """Matches each bar to the row that started last, among those that hold it. This is the join with `until`.

    When a row ends, an earlier row that lasts longer takes over again.
    """

    def join_chunk(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        scan = self._scan
        search = scan.search_among(cells, rows)
        table = scan.with_carried(self._read_new(rows, len(cells)), self.carried, search)
        symbols = table["cell"].to_numpy() % scan.width
        expiry = self._expiry(table)
        usable = self._usable(table, symbols)
        self.carried.add(table.take(usable[expiry[usable] > rows.stop]))

        chosen, _ = search.latest(scan.row_positions(table, rows))
        calendar_rows = rows.start + search.bars // scan.width
        successors = _next_to_outlast(symbols, expiry)
        bars = np.flatnonzero(chosen >= 0)
        while len(bars := bars[expiry[chosen[bars]] <= calendar_rows[bars]]):
            chosen[bars] = successors[chosen[bars]]
            bars = bars[chosen[bars] >= 0]
        return scan.gather(table, chosen)

    def _expiry(self, table: pa.Table) -> NDArray[np.int64]:
        """Return the first calendar row that may no longer use each row, because of its last day or its age."""
        last_days = _last_days(table).astype("datetime64[D]")
        return np.asarray(np.minimum(self._scan.grid.days.searchsorted(last_days, "right"), table["expiry"].to_numpy()))

    def _usable(self, table: pa.Table, keys: NDArray[np.int64]) -> Indices:
        """Return the rows whose last day is later than those of all the higher-ranking rows with the same key.

        No other row can take over again, however the calendar goes on: a higher-ranking row is also younger.
        """
        order = keys.argsort(kind="stable")[::-1]
        # Each key's rows are lifted above those of the keys before it, so that one running maximum serves them all.
        lift = np.cumsum(np.diff(keys[order], prepend=-1) != 0) * 2 * _NO_LAST_DAY
        return order[run_starts(np.maximum.accumulate(lift + _last_days(table)[order]))]


def _last_days(table: pa.Table) -> NDArray[np.int64]:
    """Return the last day of each row of a join with `until`, in days since 1970."""
    return np.asarray(np.nan_to_num(table.column(-1).to_numpy(), nan=_NO_LAST_DAY), np.int64)


def _next_to_outlast(symbols: NDArray[np.int64], expiry: NDArray[np.int64]) -> Indices:
    """Return, for each ranked row, the highest-ranking earlier row of its symbol that expires later, or -1."""
    order = symbols.argsort(kind="stable")
    earlier = np.full(len(order), -1)
    earlier[order[1:]] = np.where(np.diff(symbols[order]) == 0, order[:-1], -1)
    rows = np.flatnonzero(earlier >= 0)
    while len(rows := rows[expiry[earlier[rows]] <= expiry[rows]]):
        earlier[rows] = earlier[earlier[rows]]
        rows = rows[earlier[rows] >= 0]
    return earlier
