"""A joined table's row for each bar. It streams beside the bars, and holds about one row per symbol between chunks."""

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
from kunbatch.data.keys.convert import Keys, as_times, name_time
from kunbatch.data.read.bars import Bars
from kunbatch.data.read.external_sort import Cursors, by_cell, run_starts
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.read.scan import Scan, ScanBudget
from kunbatch.data.storage.parquet_file import GROUP_RUN_ROWS, InputFile, is_text
from kunbatch.errors import UserError

# From some calendar rows and their bars' cells: the columns, and then whether each bar has a row.
Attach = Callable[[range, NDArray[np.int64]], list[pa.Array]]

# As batches, joined up, ranked, and the grid of ranks.
_COPIES = 4


def with_period(visibility: Visibility, columns: Sequence[Column]) -> list[Column]:
    """It is read last, and is not handed on."""
    period = visibility.join.settings.period
    return [*columns, *([Column(period.value, visibility.join.source.key_type(period.value), True)] if period else [])]


@dataclass(frozen=True)
class JoinStream(Scan):
    """A row's cell is on the first calendar row that sees it, or on the stream's first if that is later."""

    visibility: Visibility
    # For events: per symbol, the last calendar row whose events have had their bar before the stream starts.
    delivered: NDArray[np.int64] | None = None

    @property
    def notes(self) -> Sequence[str]:
        return "time", "until"

    @property
    def working_bytes(self) -> int:
        """For each calendar row of a chunk."""
        return _COPIES * self.row_bytes * self.width

    @cached_property
    def _own(self) -> Sequence[Column]:
        return self.columns[: -1 if self.visibility.join.settings.period else None]

    def place(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        if self.source.symbol:
            self.grid.refuse_padded_symbols(keys.symbols, file.path)
        first, until = self.visibility.visible_rows(keys.times, keys.time_type, keys.offsets)
        # An expired row can still hide the restatement of an older period.
        is_used = (until > np.maximum(first, rows.start)) | bool(self.visibility.join.settings.period)
        row = np.where(is_used, np.maximum(first, rows.start), -1)
        cells = self.grid.cells_of(keys, row) if self.source.symbol else row.take(keys.time_codes)
        if self.delivered is not None:
            cells[first.take(keys.time_codes) <= self.delivered[cells % self.width]] = -1
        return [cells, keys.times.take(keys.time_codes), until.take(keys.time_codes)]

    @contextmanager
    def stream(self, rows: range, room: ScanBudget, bars: Bars) -> Iterator[Attach]:
        """For one part of the rows after another."""
        settings, scan, oldest = self.visibility.join.settings, self, 0
        if settings.events and rows.start:
            by_time = np.array([self.grid.last_busy_row(rows.start)])
            delivered = bars.last_rows_before(rows, room) if self.source.symbol else by_time
            scan, oldest = replace(self, delivered=delivered), int(delivered.min()) + 1
        extents = {
            group_run: RowExtent(range(max(seen.start, rows.start), max(seen.stop, rows.start + 1)), in_time_order)
            for group_run, seen, until, in_time_order in self.visibility.group_runs()
            if seen.start < rows.stop and seen.stop > oldest and (until > rows.start or settings.period)
        }
        with scan.cursors(extents, rows, room) as cursors:
            yield (_Events if settings.events else _Latest)(scan, cursors).attach

    def ranked(self, table: pa.Table) -> pa.Table:
        """In an order in which each row replaces those of its symbol before it."""
        cells, period = table["cell"].to_numpy(), self.visibility.join.settings.period
        # A later cell of a symbol has a later time.
        if not period and (cells[1:] > cells[:-1]).all():
            return table
        keys = [cells % self.width, table["time"].to_numpy(), *([self._period_ranks(table)] if period else [])]
        order = np.lexsort((table["group_run"].to_numpy(), *keys))
        repeats = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
        if repeats.any() and not self.source.last_wins:
            raise self._duplicate(table.take(order[int(repeats.argmax()) :][:2]))
        return table.take(order[np.append(~repeats, True)] if len(order) else order)

    def _period_ranks(self, table: pa.Table) -> NDArray[np.uint64]:
        periods = table.column(-1).combine_chunks()
        is_sound = pc.invert(periods.is_null(nan_is_null=True))
        if is_text(periods.type):
            # Q1 2024 and 03/31/2024 do not sort in time order.
            is_sound = pc.match_substring_regex(periods, r"^[A-Za-z ]*[0-9]{4}").fill_null(False)
        if (at := pc.index(is_sound, False).as_py()) >= 0:
            file = list(self.source.numbers)[table["group_run"][at].as_py()].file.path
            hint = "a period is a date, a number, or text that starts with its year, such as 2024Q1"
            raise UserError(f"{file} has the period {periods[at].as_py()!r} for {self.name(table[at:])}", hint=hint)
        return np.asarray(pc.rank(periods, tiebreaker="dense"))

    def name(self, table: pa.Table) -> str:
        """Of the first row."""
        symbol = repr(self.grid.symbols[table["cell"][0].as_py() % self.width].as_py())
        time = self.source.time and name_time(as_times(table["time"][:1].to_numpy(), self.visibility.time_type), 0)
        return " at ".join(filter(None, [self.source.symbol and symbol, time]))

    def _duplicate(self, twins: pa.Table) -> UserError:
        hint = "keep one row for each, or let the later one count with the join's `on_duplicate: last`"
        if absent := "time" * (not self.source.time) or "symbol" * (not self.source.symbol):
            hint = (
                f"no column is named like a {absent}; if there is one, set the join's `{absent}`, and otherwise {hint}"
            )
        elif self.visibility.join.settings.asof and not self.visibility.join.settings.period:
            hint = f"if they are for different periods, set the join's `period`; otherwise {hint}"
        return self.duplicate(self.name(twins), twins["group_run"].to_pylist(), hint)

    def columns_at(self, table: pa.Table, rows: NDArray[np.integer]) -> list[pa.Array]:
        """A bar without a row has -1."""
        chosen = pa.array(rows, mask=rows < 0)
        return [*(table[str(index)].take(chosen) for index in range(len(self._own))), pa.array(rows >= 0)]

    def local(self, cells: NDArray[np.int64], rows: range) -> NDArray[np.int64]:
        """The bars' places in this table's grid for these rows."""
        return (cells if self.source.symbol else cells // len(self.grid.symbols)) - rows.start * self.width

    def own_places(self, table: pa.Table, rows: range) -> NDArray[np.int64]:
        """Those of its own rows; one that has waited is on the first."""
        cells = table["cell"].to_numpy()
        return np.asarray(np.maximum(cells - rows.start * self.width, cells % self.width))


class _Latest:
    """Each bar gets its symbol's highest-ranking row so far, unless it has expired, as an exact one does at once."""

    def __init__(self, scan: JoinStream, cursors: Cursors) -> None:
        self._scan, self._cursors, self._held = scan, cursors, scan.schema.empty_table()

    def _ranked(self, batches: Sequence[pa.RecordBatch]) -> pa.Table:
        return self._scan.ranked(by_cell(pa.Table.from_batches(batches, self._scan.schema)))

    def attach(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        scan, batches, count = self._scan, self._held.to_batches(), 0
        grid = np.full((len(rows), scan.width), -1, np.int32)
        for batch in self._cursors.take_before(rows.stop * scan.width):
            batches.append(batch)
            # All the history before the stream falls on its first row; and a table may be finer than the bars.
            if (count := count + len(batch)) > grid.size + GROUP_RUN_ROWS:
                table = self._ranked(batches)
                _, from_the_end = np.unique(table["cell"].to_numpy()[::-1], return_index=True)
                batches, count = table.take(len(table) - 1 - from_the_end).to_batches(), 0
        table = self._ranked(batches)

        np.maximum.at(grid.ravel(), scan.own_places(table, rows), np.arange(len(table), dtype=np.int32))
        np.maximum.accumulate(grid, axis=0, out=grid)
        self._held = table.take(np.sort(grid[-1][grid[-1] >= 0]))
        places = scan.local(cells, rows)
        chosen, until = grid.ravel()[places], np.append(table["until"].to_numpy(), 0)
        return scan.columns_at(table, np.where(until[chosen] > rows.start + places // scan.width, chosen, -1))


class _Events:
    """Each row goes to one bar: its symbol's next."""

    def __init__(self, scan: JoinStream, cursors: Cursors) -> None:
        self._scan, self._cursors, self._waiting = scan, cursors, scan.schema.empty_table()

    def attach(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        scan, combine = self._scan, self._scan.visibility.join.settings.combine
        batches = [*self._waiting.to_batches(), *self._cursors.take_before(rows.stop * scan.width)]
        table = scan.ranked(by_cell(pa.Table.from_batches(batches, scan.schema)))
        places, size = scan.local(cells, rows), len(rows) * scan.width
        next_bars = np.full(size, size, np.int32)
        next_bars[places] = places
        next_bars = np.minimum.accumulate(next_bars.reshape(len(rows), -1)[::-1], axis=0)[::-1]
        targets = next_bars[np.divmod(scan.own_places(table, rows), scan.width)]

        is_fresh = table["until"].to_numpy() > rows.start + targets // scan.width
        self._waiting = table.filter(is_fresh & (targets == size))
        order = np.flatnonzero(is_fresh & (targets < size))
        order = order[np.argsort(targets[order], kind="stable")]
        table, targets = table.take(order), targets[order]
        starts = run_starts(targets)
        if not combine:
            self._refuse_crowds(table, targets + np.int64(rows.start * scan.width))
        ends = np.append(starts[1:], len(table))[: len(starts)] - 1
        merged = [
            table[str(index)].take(ends)
            if each.rule == "last"
            else each.merge(table[str(index)].combine_chunks(), starts)
            for index, each in enumerate(scan.columns)
        ]
        grid = np.full(size, -1, np.int32)
        grid[targets[starts]] = np.arange(len(starts))
        return scan.columns_at(pa.table(merged, scan.schema.names[4:]), grid[places])

    def _refuse_crowds(self, table: pa.Table, cells: NDArray[np.int64]) -> None:
        """But on a symbol's first bar, which gets all that came before it. There the latest counts."""
        scan, grid = self._scan, self._scan.grid
        rows, symbols = np.divmod(cells, scan.width)
        is_later = rows > (grid.first_rows[symbols] if scan.source.symbol else 0)
        if (crowded := (cells[1:] == cells[:-1]) & is_later[1:]).any():
            at = int(crowded.argmax())
            events = " and ".join(scan.name(table[each:]) for each in (at, at + 1))
            bar = name_time(grid.times, rows[at])
            hint = "say what the bar gets with the join's `combine`: product for splits, sum for dividends, or last"
            raise UserError(f"two events of {scan.source}, {events}, fall on the one bar at {bar}", hint=hint)
