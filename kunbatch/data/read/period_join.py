"""Joins filings by reporting period: a bar gets its latest known period and those before it, as known at the bar.

What is known changes only where a filing becomes visible. So the rows are looked up once for each such cell, and the
bars then take the results.
"""

from __future__ import annotations

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column
from kunbatch.data.keys.periods import PERIODS_PER_YEAR, Periods, read_periods
from kunbatch.data.read.asof_join import AsOfJoin, Indices, last_of_each, unexpired
from kunbatch.data.read.cell_search import CellSearch
from kunbatch.data.read.join_scan import or_null
from kunbatch.errors import UserError

# A symbol may have period ends in two months of one period, if it moved its fiscal year. With this many, its reports
# are more frequent than `frequency` says.
_TOO_MANY_MONTHS = 3


class _Versions:
    """The versions of each symbol's periods, among the ranked rows of one chunk."""

    def __init__(
        self, table: pa.Table, numbers: NDArray[np.int64], positions: NDArray[np.int64], grid: CellSearch
    ) -> None:
        """`numbers` holds each row's period, and `positions` its cell in the chunk's `grid`."""
        self._rows = grid.rows
        times, symbols = np.divmod(positions, grid.width)
        # From the lowest rank to the highest, within each symbol. The sort is stable, so the table's own order breaks
        # ties.
        self._by_rank = np.lexsort((table["time"].to_numpy(), numbers, symbols))
        # The cells on which a row becomes visible, and the latest period's newest row there.
        self.changes = np.unique(positions)
        ranks, _ = CellSearch(grid.rows, grid.width, self.changes).latest(positions[self._by_rank])
        self.latest = self._by_rank[ranks]

        self._numbers = numbers
        self._symbols = symbols
        self._change_times = self.changes // grid.width
        # A group is one period of one symbol.
        self._known_numbers = np.unique(numbers)
        self._groups, row_groups = np.unique(self._group_keys(symbols, numbers), return_inverse=True)
        keys = (row_groups * grid.rows + times)[self._by_rank]
        by_time = keys.argsort(kind="stable")
        self._keys = keys[by_time]
        # For each of those keys, the newest row of its group that is visible by its time.
        self._newest = self._by_rank[np.maximum.accumulate(by_time)]

    def _group_keys(self, symbols: NDArray[np.int64], numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(symbols * len(self._known_numbers) + self._known_numbers.searchsorted(numbers))

    def earlier(self, periods: int) -> Indices:
        """Return, for each change, the newest visible row of the period that many before the latest, or -1."""
        symbols = self._symbols[self.latest]
        wanted = self._numbers[self.latest] - periods
        groups = self._groups.searchsorted(self._group_keys(symbols, wanted))
        # If the wanted period has no visible row, this finds a row of another group.
        places = self._keys.searchsorted(groups * self._rows + self._change_times, "right") - 1
        found = self._newest[places]
        is_wanted = (places >= 0) & (self._symbols[found] == symbols) & (self._numbers[found] == wanted)
        return np.where(is_wanted, found, -1)


class PeriodJoin(AsOfJoin):
    """An as-of join that also counts periods, for the columns that have a `period_lag`.

    The other columns come from the row that an ordinary as-of join would choose, so that no factor depends on whether
    another one counts periods.
    """

    def join_chunk(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        scan = self._scan
        search = scan.search_among(cells, rows)
        table = scan.with_carried(self._read_new(rows, len(cells)), self.carried, search)
        positions = scan.row_positions(table, rows)
        periods = self._periods(table)
        expiry = table["expiry"].to_numpy()
        calendar_rows = rows.start + search.bars // scan.width
        as_stored, best = search.latest(positions)
        self._carry(table, periods, best)
        *columns, is_matched = scan.gather(table, unexpired(as_stored, expiry, calendar_rows))

        versions = _Versions(table, periods.numbers, positions, search)
        earlier = cache(versions.earlier)
        # Each bar takes its symbol's last change, unless the latest period has expired. The others do not expire.
        changes = unexpired(search.latest(versions.changes)[0], expiry[versions.latest], calendar_rows)
        by_bar = or_null(changes)
        for index, column in enumerate(scan.joined_columns):
            if column.period_lag is None:
                continue
            stored = table[scan.value_names[index]].combine_chunks()
            own_rows = earlier(column.period_lag)
            values = stored.take(or_null(own_rows))
            if column.is_year_to_date:
                so_far = stored.take(or_null(earlier(column.period_lag + 1)))
                values = _own_part(column, values, so_far, periods.starts_year[own_rows])
            columns[index] = values.take(by_bar)
        return [*columns, by_bar.is_valid() if scan.visibility.join.settings.counts_periods else is_matched]

    def _periods(self, table: pa.Table) -> Periods:
        """Return the period of each row, and refuse periods that cannot be counted as the settings say."""
        scan = self._scan
        settings = scan.visibility.join.settings
        frequency = settings.frequency or "quarter"
        periods = read_periods(table.column(-1).combine_chunks(), frequency, str(scan.source))
        if settings.year_to_date and PERIODS_PER_YEAR[frequency] > 1 and periods.is_counted.any():
            example = table.column(-1)[int(periods.is_counted.argmax())].as_py()
            message = f"{scan.source} has the period {example!r}, which does not say where in its year it lies"
            raise UserError(message, hint="`year_to_date` needs a date, yyyymm, or text such as 2024Q1")

        symbols = table["cell"].to_numpy() % scan.width
        order = np.lexsort((periods.months, periods.numbers, symbols))
        is_same_period = (np.diff(symbols[order]) == 0) & (np.diff(periods.numbers[order]) == 0)
        starts = np.flatnonzero(np.append(True, ~is_same_period)[: len(order)])
        is_new_month = np.append(True, ~is_same_period | (np.diff(periods.months[order]) != 0))[: len(order)]
        crowded = starts[np.add.reduceat(is_new_month, starts, dtype=np.int64) >= _TOO_MANY_MONTHS]
        if len(crowded):
            index = int(order[crowded[0]])
            message = (
                f"{scan.source} has periods in {_TOO_MANY_MONTHS} different months that would all count as one "
                f"{frequency}, such as {table.column(-1)[index].as_py()} for {scan.describe_row(table, index)}"
            )
            raise UserError(message, hint="set the join's `frequency`, or leave the shorter periods out with `where`")
        return periods

    def _carry(self, table: pa.Table, periods: Periods, best: Indices) -> None:
        """Hold the rows that later chunks may read: the newest versions of each symbol's last periods."""
        scan = self._scan
        depth = max((column.period_lag or 0) + column.is_year_to_date for column in scan.columns)
        symbols = table["cell"].to_numpy() % scan.width
        newest = self._usable(table, symbols)
        # The symbols of `best` are in ascending order.
        latest_numbers = periods.numbers[best][symbols[best].searchsorted(symbols[newest])]
        self.carried.add(table.take(newest[periods.numbers[newest] >= latest_numbers - depth]))

    def _usable(self, table: pa.Table, keys: NDArray[np.int64]) -> Indices:
        """Return the highest-ranking row of each stored period of each key."""
        codes = pc.dictionary_encode(table.column(-1).combine_chunks()).indices.to_numpy()
        _, dense_keys = np.unique(keys, return_inverse=True)
        return last_of_each(dense_keys * len(table) + codes)


def _own_part(column: Column, through: pa.Array, before: pa.Array, starts_year: NDArray[np.bool_]) -> pa.Array:
    """Return each period's own amount: its year-to-date total minus the previous period's, except at a year's start."""
    return pc.subtract(through, pc.if_else(starts_year, 0.0, before)).cast(column.type, safe=False)
