"""The input as a stream of chunks: the bars, with the columns that are joined to them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.data.dataset.catalog import Tables
from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import group_keys
from kunbatch.data.read.bars import Bars, with_weights
from kunbatch.data.read.day_hashes import InputHasher
from kunbatch.data.read.join import JoinStream, with_period
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.read.scan import ScanBudget


@dataclass(frozen=True)
class Reader:
    tables: Tables
    grid: Grid
    # One for each join.
    visibilities: Sequence[Visibility]
    # The plan's inputs, of which the exact ones are group keys or integers to compare; and `output.keep`.
    wanted: Sequence[Column]
    kept: Sequence[Column]
    precision: str
    skips_gaps: bool
    # The later rows that each chunk brings with it, as far as the horizon, at which the input is taken to end.
    look_ahead: int
    horizon: int
    threads: int

    def rows_to_read(self, rows: range) -> range:
        """All that is read for these rows."""
        return range(rows.start, min(rows.stop + self.look_ahead, self.horizon))

    def narrowed(self, wanted: Sequence[Column], visibilities: Sequence[Visibility]) -> Reader:
        """For only these columns, and these of its joins."""
        tables = replace(self.tables, joins=[each.join for each in visibilities])
        return replace(self, tables=tables, visibilities=visibilities, wanted=wanted, kept=())

    @cached_property
    def _suppliers(self) -> list[Source]:
        return [self.tables.supplier(each.name) for each in (*self.wanted, *self.kept)]

    def _columns_of(self, source: Source) -> list[Column]:
        return [each for each, own in zip((*self.wanted, *self.kept), self._suppliers, strict=True) if own is source]

    @cached_property
    def _bars(self) -> Bars:
        return Bars(self.tables.bars, self.grid, with_weights(self._columns_of(self.tables.bars)), self.threads)

    @cached_property
    def _joins(self) -> list[JoinStream]:
        return [
            JoinStream(
                each.join.source, self.grid, with_period(each, self._columns_of(each.join.source)), self.threads, each
            )
            for each in self.visibilities
        ]

    @property
    def working_bytes(self) -> tuple[int, int]:
        """What resampling and joining hold: in any case, and for each calendar row of a chunk."""
        fixed, per_row = self._bars.working_bytes
        return fixed, per_row + max((each.working_bytes for each in self._joins), default=0)

    def chunks(
        self,
        cuts: Sequence[range],
        room: ScanBudget,
        digests: InputHasher | None = None,
        earlier_bars: NDArray[np.int64] | None = None,
    ) -> Generator[Chunk, None, None]:
        """One for each of the cuts, which follow one another.

        `earlier_bars` counts each symbol's before the first cut, where gaps are skipped.
        """
        grid, symbols, count = self.grid, len(self.grid.symbols), len(self.wanted)
        read = self.rows_to_read(range(cuts[0].start, cuts[-1].stop))
        bars_so_far = np.zeros(symbols, np.int64) if earlier_bars is None else earlier_bars
        with self._stream(read, room) as take:
            # The bars that were read ahead, and the row after them.
            held, reached = list[pa.Table](), read.start
            for cut in cuts:
                start, look_ahead = cut.start, min(self.look_ahead, read.stop - cut.stop)
                if new := range(reached, cut.stop + look_ahead):
                    held.append(take(new))
                reached = new.stop
                cells, *columns = (table := pa.concat_tables(held)).columns
                exact = [each.is_exact for each in (*self.wanted, *self.kept)] + [False] * len(self.visibilities)
                columns = [each if is_exact else each.to_numpy() for each, is_exact in zip(columns, exact, strict=True)]
                chunk = Chunk(
                    start,
                    len(cut),
                    bars_so_far if self.skips_gaps else start - grid.first_rows,
                    cells.to_numpy() - start * symbols,
                    tuple(
                        _as_numbers(each, column, self.precision) if each.is_exact else column
                        for each, column in zip(self.wanted, columns, strict=False)
                    ),
                    tuple(columns[count : count + len(self.kept)]),
                    look_ahead,
                    self.skips_gaps,
                    grid.wall_times[start : self.horizon],
                    grid.days[start : self.horizon],
                )
                if digests:
                    digests.add(chunk, columns)
                held = [table.slice(chunk.bars)] if look_ahead else []
                if self.skips_gaps:
                    bars_so_far = bars_so_far + chunk.own_rows
                yield chunk

    @contextmanager
    def _stream(self, rows: range, room: ScanBudget) -> Iterator[Callable[[range], pa.Table]]:
        """For one part of the rows after another: the cells, the columns, and for each join whether it had a row."""
        room = replace(room, look_ahead=room.look_ahead // (1 + len(self._joins)))
        with ExitStack() as stack:
            joins = [stack.enter_context(each.stream(rows, room, self._bars)) for each in self._joins]
            bars = stack.enter_context(self._bars.stream(rows, room))

            def take(part: range) -> pa.Table:
                cells, *own = bars(part).columns
                cells = cells.to_numpy()
                joined = [attach(part, cells) for attach in joins]
                supplies = dict(zip(self.tables.sources, map(iter, [own, *joined]), strict=True))
                columns = [cells, *(next(supplies[source]) for source in self._suppliers), *(e[-1] for e in joined)]
                return pa.table(columns, list(map(str, range(len(columns)))))

            yield take


def _as_numbers(column: Column, values: pa.ChunkedArray, precision: str) -> NDArray[np.floating]:
    """Return what kernels see of a column that was read unrounded."""
    if column.digit is None:
        return _codes(values, precision)
    return column.for_formulas(values.combine_chunks(), precision)


def _codes(keys: pa.ChunkedArray, precision: str) -> NDArray[np.floating]:
    """A number for each distinct key. They hold within one chunk, which is all that a cross-section sees."""
    keys = group_keys(keys.combine_chunks())
    numbers = pc.dictionary_encode(keys).indices.fill_null(0).to_numpy()
    # Successive floats from 1 up: there are 2^30 of them, where whole numbers are exact only up to 2^24.
    codes = (numbers + np.float32(1).view(np.int32)).view(np.float32).astype(precision)
    return np.where(keys.is_valid().to_numpy(zero_copy_only=False), codes, np.nan)
