"""Joins a table of events, each of which applies to one bar."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.keys.convert import iso_time
from kunbatch.data.read.carried_rows import CarriedRows
from kunbatch.data.read.external_sort import Cursors, run_starts
from kunbatch.data.read.join_scan import JoinScan
from kunbatch.errors import UserError


class EventJoin:
    """Applies each row to one bar: the first bar of the row's symbol that may use the row."""

    def __init__(self, scan: JoinScan, cursors: Cursors) -> None:
        self._scan = scan
        self._cursors = cursors
        # The state between chunks: the events that are visible, but still wait for their symbol's next bar.
        self.carried = CarriedRows(scan.width)

    def join_chunk(self, rows: range, cells: NDArray[np.int64]) -> list[pa.Array]:
        """Return the joined columns and the match mask for the bars of the next calendar rows."""
        scan = self._scan
        search = scan.search_among(cells, rows)
        events = scan.with_carried(list(self._cursors.take_before(rows.stop * scan.width)), self.carried, search)

        # Find each event's target: the position of its symbol's next bar, or `search.size` if this chunk has none.
        targets = search.next_bars(scan.row_positions(events, rows))

        # Events without a target wait for the next chunk. The stable sort keeps each bar's events in rank order.
        is_unexpired = events["expiry"].to_numpy() > rows.start + targets // scan.width
        self.carried.add(events.filter(is_unexpired & (targets == search.size)))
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
