"""Reads the input as a stream of chunks: the bars, together with the columns that are joined to them."""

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
from kunbatch.data.read.bars import BarScan, with_weights
from kunbatch.data.read.day_hashes import Values
from kunbatch.data.read.join import stream_join
from kunbatch.data.read.join_scan import JoinScan, with_rule_column
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.read.scan import ScanBudget


@dataclass(frozen=True)
class Reader:
    """Reads a chosen set of columns from the input tables into chunks."""

    tables: Tables
    grid: Grid
    # The point-in-time visibility of each join.
    visibilities: Sequence[Visibility]
    # The plan's input columns. Those marked `is_exact` are group keys, or integers that formulas compare.
    wanted: Sequence[Column]
    # The columns in `output.keep`.
    kept: Sequence[Column]
    precision: str
    skips_gaps: bool
    # The number of later calendar rows that each chunk includes, for lead() to read.
    look_ahead: int
    # The calendar row at which the input is treated as ending. The look-ahead stops there too.
    horizon: int
    threads: int

    def rows_to_read(self, rows: range) -> range:
        """Return these calendar rows, extended by the look-ahead."""
        return range(rows.start, min(rows.stop + self.look_ahead, self.horizon))

    def narrowed(self, wanted: Sequence[Column], visibilities: Sequence[Visibility]) -> Reader:
        """Return a reader for only these columns and these joins, without the columns in `output.keep`."""
        tables = replace(self.tables, joins=[visibility.join for visibility in visibilities])
        return replace(self, tables=tables, visibilities=visibilities, wanted=wanted, kept=())

    @cached_property
    def _columns(self) -> list[Column]:
        """All columns that are read: the plan's inputs, followed by the kept columns."""
        return [*self.wanted, *self.kept]

    @cached_property
    def _suppliers(self) -> list[Source]:
        """The table that supplies each of `_columns`."""
        return [self.tables.supplier(column.name) for column in self._columns]

    @cached_property
    def _row_offsets(self) -> NDArray[np.int64]:
        return -self.grid.first_rows

    def _columns_of(self, source: Source) -> list[Column]:
        """Return the columns that are read from a table's files."""
        supplied = zip(self._columns, self._suppliers, strict=True)
        return [column for column, supplier in supplied if supplier is source and not column.is_flag]

    @cached_property
    def bar_scan(self) -> BarScan:
        return BarScan(self.tables.bars, self.grid, with_weights(self._columns_of(self.tables.bars)), self.threads)

    @cached_property
    def join_scans(self) -> list[JoinScan]:
        scans = []
        for visibility in self.visibilities:
            source = visibility.join.source
            columns = with_rule_column(visibility, self._columns_of(source))
            scans.append(JoinScan(source, self.grid, columns, self.threads, visibility))
        return scans

    def working_bytes(self, width: int) -> tuple[int, int]:
        """Return the memory estimate for resampling and joining, if a calendar row has up to `width` bars.

        The estimate is a pair: fixed bytes, and further bytes per calendar row of a chunk.
        """
        fixed, per_row = self.bar_scan.working_bytes(width)
        return fixed, per_row + max((join.working_bytes(width) for join in self.join_scans), default=0)

    def chunks(
        self,
        ranges: Sequence[range],
        budget: ScanBudget,
        after_read: Callable[[Chunk, Sequence[Values]], None] | None = None,
    ) -> Generator[Chunk, None, None]:
        """Yield a chunk for each range of calendar rows. The ranges must be consecutive.

        `after_read` is called with each chunk and its unrounded columns.
        """
        rows_to_read = self.rows_to_read(range(ranges[0].start, ranges[-1].stop))
        # Exact columns stay Arrow arrays. The other columns and the joins' match masks become NumPy arrays.
        stays_arrow = [column.is_exact for column in self._columns] + [False] * len(self.visibilities)
        with self._stream(rows_to_read, budget) as read:
            # A chunk's look-ahead bars are also the first bars of the next chunk, so they are buffered.
            buffered: list[pa.Table] = []
            next_row = rows_to_read.start
            for rows in ranges:
                look_ahead = min(self.look_ahead, rows_to_read.stop - rows.stop)
                new_rows = range(next_row, rows.stop + look_ahead)
                if new_rows:
                    buffered.append(read(new_rows))
                next_row = new_rows.stop

                table = pa.concat_tables(buffered)
                cells, *columns = table.columns
                columns = [
                    values if is_arrow else values.to_numpy()
                    for values, is_arrow in zip(columns, stays_arrow, strict=True)
                ]
                chunk = self._make_chunk(rows, look_ahead, cells, columns)
                if after_read:
                    after_read(chunk, columns)

                buffered = [table.slice(chunk.bars)] if look_ahead else []
                yield chunk

    def _make_chunk(
        self,
        rows: range,
        look_ahead: int,
        cells: pa.ChunkedArray,
        columns: Sequence[Values],
    ) -> Chunk:
        """Return the chunk for `rows`. `columns` starts with the values of each of `_columns`."""
        grid = self.grid
        own_cells = cells.to_numpy() - rows.start * len(grid.symbols)
        inputs = tuple(
            as_numbers(column, values.combine_chunks(), own_cells // len(grid.symbols), self.precision)
            if isinstance(values, pa.ChunkedArray)
            else values
            for column, values in zip(self.wanted, columns, strict=False)
        )
        return Chunk(
            start=rows.start,
            rows=len(rows),
            row_offsets=self._row_offsets,
            cells=own_cells,
            values=inputs,
            kept=tuple(columns[len(self.wanted) : len(self._columns)]),
            look_ahead=look_ahead,
            skips_gaps=self.skips_gaps,
            times=grid.local_times[: self.horizon],
            days=grid.days[: self.horizon],
        )

    @contextmanager
    def _stream(self, rows: range, budget: ScanBudget) -> Iterator[Callable[[range], pa.Table]]:
        """Open all tables for `rows`, and yield a function that reads them.

        Call the function with consecutive parts of `rows`. It returns a table with a row for each bar: its cell,
        `_columns`, and whether each join matched it.
        """
        budget = replace(budget, prefetch_bytes=budget.prefetch_bytes // (1 + len(self.join_scans)))
        with ExitStack() as stack:
            joins = [stack.enter_context(stream_join(scan, rows, budget, self.bar_scan)) for scan in self.join_scans]
            read_bars = stack.enter_context(self.bar_scan.stream(rows, budget))

            def read(part: range) -> pa.Table:
                cells, *bar_columns = read_bars(part).columns
                cells = cells.to_numpy()
                join_results = [join_chunk(part, cells) for join_chunk in joins]
                # Each table returns its columns in the order of `_columns`, so they can be taken one by one.
                unused = dict(zip(self.tables.sources, map(iter, [bar_columns, *join_results]), strict=True))
                match_masks = {
                    scan.source: result[-1] for scan, result in zip(self.join_scans, join_results, strict=True)
                }
                values = [
                    match_masks[source].cast(column.type) if column.is_flag else next(unused[source])
                    for column, source in zip(self._columns, self._suppliers, strict=True)
                ]
                columns = [cells, *values, *match_masks.values()]
                return pa.table(columns, [str(index) for index in range(len(columns))])

            yield read


def as_numbers(column: Column, values: pa.Array, rows: NDArray[np.int64], precision: str) -> NDArray[np.floating]:
    """Convert a column to the floats that kernels read: its values, group codes, or one digit of each integer.

    `rows` holds each bar's calendar row.
    """
    if column.is_exact and column.digit is None:
        return _group_codes(values, rows, precision)
    return column.for_formulas(values, precision)


def _group_codes(keys: pa.Array, rows: NDArray[np.int64], precision: str) -> NDArray[np.floating]:
    """Return a float that identifies each bar's group at its time, or NaN if the bar's key is missing.

    `rows` holds each bar's calendar row. A regression adds up the groups in the order of their codes, so that order
    must not depend on where a chunk starts. At each time, the groups are therefore numbered by their first symbols.
    """
    keys = group_keys(keys)
    key_numbers = pc.dictionary_encode(keys, null_encoding="encode").indices.to_numpy()
    indices = pc.dictionary_encode(rows * len(keys) + key_numbers).indices.to_numpy()
    # The codes are consecutive float32 values from 1 upwards. There are 2^30 such values, whereas whole numbers are
    # exact in float32 only up to 2^24.
    codes = (indices + np.float32(1).view(np.int32)).view(np.float32).astype(precision)
    return np.where(keys.is_valid().to_numpy(zero_copy_only=False), codes, np.nan)
