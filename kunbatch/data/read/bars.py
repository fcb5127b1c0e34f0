"""The bars of a run of calendar rows: one to a cell, inside the session, and merged into longer ones if asked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column, floats
from kunbatch.data.dataset.key_index import bar_times
from kunbatch.data.keys.convert import Keys, as_times, name_time
from kunbatch.data.keys.market_hours import OUTSIDE
from kunbatch.data.read.external_sort import Cursors, by_cell, run_starts
from kunbatch.data.read.scan import Scan, ScanBudget
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.parquet_file import InputFile
from kunbatch.data.storage.prefetch import read_in_order

_WEIGHTS = Column("volume", pa.float64())
# As batches, joined up, sorted, and the sort's own indices.
_RAW_COPIES = 4


def with_weights(columns: Sequence[Column]) -> list[Column]:
    """They are read last, and are not handed on."""
    return [*columns, *[_WEIGHTS] * any(each.rule == "weighted" for each in columns)]


@dataclass(frozen=True)
class Bars(Scan):
    @property
    def _is_resampled(self) -> bool:
        return bool(self.source.hours.settings.resample)

    @property
    def notes(self) -> Sequence[str]:
        return ["time"] * self._is_resampled

    @cached_property
    def _fan(self) -> int:
        """About how many rows of the files make one bar."""
        return math.ceil(sum(file.rows for file in self.source.files) / len(self.grid.busy_rows) / self.width)

    @property
    def working_bytes(self) -> tuple[int, int]:
        """What resampling holds: in any case, and for each calendar row of a chunk."""
        row = _RAW_COPIES * self.row_bytes * self.width * self._is_resampled
        return row * self._fan, row

    def place(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        times = bar_times(self.source, keys, file.path)
        cells = self.grid.cells_of(keys, self.grid.rows_of(times))
        if cells.min() < 0 and (times != OUTSIDE)[keys.time_codes[cells < 0]].any():
            raise file.changed()
        return [cells, keys.times.take(keys.time_codes)] if self._is_resampled else [cells]

    @contextmanager
    def stream(self, rows: range, room: ScanBudget) -> Iterator[Callable[[range], pa.Table]]:
        """Gives the bars of one part of the rows after another, sorted: their cells, and then the columns."""
        extents = self.grid.extents.items()
        reached = {group_run: e for group_run, e in extents if e.rows.start < rows.stop and e.rows.stop > rows.start}
        with self.cursors(reached, rows, room) as cursors:
            yield lambda part: (self._resampled if self._is_resampled else self._plain)(cursors, part)

    def _take(self, cursors: Cursors, stop: int) -> pa.Table:
        return pa.Table.from_batches(cursors.take_before(stop * self.width), self.schema)

    def _plain(self, cursors: Cursors, rows: range) -> pa.Table:
        return self._distinct(by_cell(self._take(cursors, rows.stop)), ["cell"]).remove_column(1)

    def _resampled(self, cursors: Cursors, rows: range) -> pa.Table:
        """In steps that each hold no more rows of the files than the chunk has cells."""
        step, parts = max(1, len(rows) // self._fan), []
        for start in range(rows.start, rows.stop, step):
            table = by_cell(self._take(cursors, min(start + step, rows.stop)))
            cells, times = (table[name].to_numpy() for name in ("cell", "time"))
            if ((cells[1:] == cells[:-1]) & (times[1:] < times[:-1])).any():
                table = table.take(np.lexsort((times, cells)))
            cell, _, _, *columns = (each.combine_chunks() for each in self._distinct(table, ["cell", "time"]).columns)
            starts = run_starts(cell.to_numpy())
            weights = floats(columns[-1]) if _WEIGHTS in self.columns[-1:] else None
            merged = [each.merge(values, starts, weights) for each, values in zip(self.columns, columns, strict=True)]
            parts.append(pa.table([cell.take(starts), *merged], ["cell", *self.schema.names[3:]]))
        return pa.concat_tables(parts)

    def _distinct(self, table: pa.Table, by: Sequence[str]) -> pa.Table:
        """Of rows sorted by these columns. Those that tie within a piece are in the order that the piece has them."""
        keys = [table[name].to_numpy() for name in by]
        if not (repeats := np.logical_and.reduce([key[1:] == key[:-1] for key in keys])).any():
            return table
        numbers = table["group_run"].to_numpy()
        if self.source.last_wins:
            return table.take(np.lexsort((numbers, *keys[::-1]))[np.append(~repeats, True)])
        at = int(repeats.argmax())
        time, symbol = self.grid.name_cell(keys[0][at])
        time = name_time(as_times(keys[1][at : at + 1], self.grid.time_type), 0) if keys[1:] else time
        hint = "keep one row per time and symbol, or let the later one count with `input.on_duplicate: last`"
        raise self.duplicate(f"{symbol!r} at {time}", numbers[at : at + 2], hint)

    def last_rows_before(self, stream: range, room: ScanBudget) -> NDArray[np.int64]:
        """Per symbol, that of its last bar before the stream, or -1. For one with no bar in it, perhaps a later row.

        It reads keys alone, from the stream's end back as far as the longest gap.
        """
        grid, row = self.grid, stream.start
        extents = {group_run: each for group_run, each in grid.extents.items() if each.rows.start < stream.stop}
        last, goes_on = np.full(self.width, -1), np.zeros(self.width, bool)

        def cells(file_batch: FileBatch) -> Iterator[NDArray[np.int64]]:
            return (self.place(keys, file_batch.file, range(0))[0] for keys, _ in self.source.read(file_batch))

        file_batches = batch_files(sorted(extents, key=lambda group_run: -extents[group_run].rows.stop))
        with closing(read_in_order(file_batches, cells, self.threads, room.look_ahead // self.row_bytes)) as found:
            for file_batch in file_batches:
                stop = extents[file_batch.group_runs[0]].rows.stop
                if stop <= row and (last[goes_on & (grid.first_rows < row)] >= stop - 1).all():
                    break
                for each in next(found):
                    rows, symbols = np.divmod(each[each >= 0], self.width)
                    goes_on[symbols[rows >= row]] = True
                    np.maximum.at(last, symbols[rows < row], rows[rows < row])
        return np.where(goes_on, last, len(grid.calendar))
