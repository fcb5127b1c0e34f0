"""Continues a stream one calendar row at a time, with symbols that were not known when it started.

The symbols are numbered in the order in which they arrive. A chunk's bars are still sorted by name, as cross-sections
add them up in that order, so its cells do not ascend. With a single row, nothing depends on that.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.codegen import layout
from kunbatch.data.dataset.grid import Grid
from kunbatch.ir.analysis import ALL_ROWS
from kunbatch.live.factors import Factors
from kunbatch.pipeline.arrange import BandArranger, has_few_bars
from kunbatch.pipeline.program import Program
from kunbatch.runtime.engine import Snapshot, StreamShape
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.row_executor import RowExecutor

Numbers = NDArray[np.int64]

# There is room for this share of further symbols. Spare lanes slow down every row, and running out slows down one.
_SPARE_SHARE = 1 / 32
# Windows longer than this get more memory only as their rows arrive.
_LEAST_ROWS = 1024


@dataclass(frozen=True)
class Row:
    """One time's bars, and the calendar rows that lead up to it."""

    # The local time and the trading day of each new calendar row. The bars are on the last, and the others have none.
    times: NDArray[np.datetime64]
    days: NDArray[np.datetime64]
    # The number of each bar's symbol. New symbols take the next unused numbers.
    symbols: Numbers
    # The values of each of the plan's inputs.
    values: tuple[NDArray[np.floating], ...]


class _FullGrids:
    """Computes a dense market, whose state stays on the device."""

    def __init__(
        self, engine: CompiledEngine, program: Program, first_rows: Numbers, rows: int, state: Snapshot
    ) -> None:
        self._outputs = program.plan.roots[: len(program.formulas.factors)]
        self._reads_calendar = bool(program.plan.calendar_inputs)
        self.executor = RowExecutor(engine, program.plan, len(first_rows), rows)
        self.executor.restore(state)
        self._depths = np.zeros(len(first_rows), np.int64)
        self._depths[state.symbols] = state.depths

    def compute(self, chunk: Chunk, row: Row, *, is_final: bool) -> Factors:
        """Return the factors of a chunk that holds the row's bars."""
        # With `gaps: skip`, a calendar row without bars is no row of any symbol.
        empty_rows = 0 if chunk.skips_gaps else len(row.times) - 1
        depths = self._depths
        saved = None
        if empty_rows and not is_final:
            state = self.executor.snapshot()
            saved = replace(state, arrays=list(map(np.copy, state.arrays)))

        for back in range(empty_rows, 0, -1):
            no_values = tuple(values[:0] for values in chunk.values)
            empty = replace(chunk, start=chunk.start - back, cells=chunk.cells[:0], values=no_values)
            self._step(empty, row.times[-1 - back], row.days[-1 - back], is_final=True)
        factors = self._step(chunk, row.times[-1], row.days[-1], is_final=is_final)

        if saved:
            self.executor.restore(saved)
            self._depths = depths
        return factors

    def _step(self, chunk: Chunk, time: np.datetime64, day: np.datetime64, *, is_final: bool) -> Factors:
        band = chunk.full_grid(self._depths)
        if self._reads_calendar:
            # A full grid reads only its own row of the calendar, so the earlier rows need not be kept.
            rows = chunk.start + 1
            chunk = replace(chunk, times=np.broadcast_to(time, rows), days=np.broadcast_to(day, rows))
        values, bitmaps = self.executor.step(chunk, band, is_final=is_final)
        if is_final:
            self._depths = band.depths_after
        return Factors(values, len(chunk.cells), self._outputs, bitmaps)


class _Bands:
    """Computes a sparse market, in which only the symbols that have a bar are brought up to date."""

    def __init__(
        self, engine: CompiledEngine, program: Program, first_rows: Numbers, state: Snapshot, calendar: _Calendar
    ) -> None:
        self._factors = len(program.formulas.factors)
        self._calendar = calendar
        shape = StreamShape(len(first_rows), ALL_ROWS, chunk_rows=1, widest_row=len(first_rows))
        self.executor = engine.prepare(program.roots, program.plan, shape)
        self.executor.restore(state)
        skips_gaps = program.config.settings.skips_gaps
        self._arranger = BandArranger(first_rows, program.look_back, 0, state, skips_gaps=skips_gaps)

    def compute(self, chunk: Chunk, row: Row, *, is_final: bool) -> Factors:
        """Return the factors of a chunk that holds the row's bars."""
        chunk = self._calendar.extended(chunk, row)
        if is_final:
            results = self.executor.step(self._arranger.arrange_whole(chunk))
        else:
            results = self.executor.compute(self._arranger.preview(chunk))
        return Factors.of(np.array(results.values[: self._factors]))


@dataclass
class _Calendar:
    """The local time and the trading day of each calendar row, for symbols that catch up on the rows they missed."""

    times: NDArray[np.datetime64]
    days: NDArray[np.datetime64]

    def extended(self, chunk: Chunk, row: Row) -> Chunk:
        """Add a row's times, and return its chunk with the whole calendar."""
        stop = chunk.start + 1
        if stop > len(self.times):
            self.times = np.resize(self.times, 2 * stop)
            self.days = np.resize(self.days, 2 * stop)
        self.times[stop - len(row.times) : stop] = row.times
        self.days[stop - len(row.days) : stop] = row.days
        return replace(chunk, times=self.times[:stop], days=self.days[:stop])


class LiveStream:
    """A stream that has computed all of a grid's rows, and takes further ones."""

    def __init__(
        self, engine: CompiledEngine, program: Program, grid: Grid, state: Snapshot, *, is_sparse: bool
    ) -> None:
        """`state` is from the grid's end. `is_sparse` says that it comes from bands, so that symbols may lag behind."""
        self._engine = engine
        self._program = program
        self._is_sparse = is_sparse
        self._calendar = _Calendar(grid.local_times.copy(), grid.days.copy())
        # The numbers of calendar rows, symbols and bars so far.
        self._rows = len(grid.calendar)
        self._symbols = len(grid.symbols)
        self._bars = int(grid.bar_counts.sum())
        self._longest_look_back = max(program.plan.look_back_rows.values(), default=0)
        self._first_rows = grid.first_rows
        self._start(state, self._symbols, self._rows)

    def _start(self, state: Snapshot, symbols: int, rows: int) -> None:
        """Continue from a state on a new executor, which has room for more than these symbols and rows."""
        lanes = max(len(self._first_rows), layout.padded(math.ceil(symbols * (1 + _SPARE_SHARE))))
        self._first_rows = np.append(self._first_rows, np.full(lanes - len(self._first_rows), ALL_ROWS))
        self._most_rows = max(2 * rows, _LEAST_ROWS)
        self._layout: _FullGrids | _Bands
        if self._is_sparse:
            self._layout = _Bands(self._engine, self._program, self._first_rows, state, self._calendar)
        else:
            self._layout = _FullGrids(self._engine, self._program, self._first_rows, self._most_rows, state)

    def _make_room(self, symbols: int, rows: int) -> None:
        """Move to a larger executor if this one cannot hold so many symbols and rows."""
        outgrows_look_backs = self._most_rows < min(rows, self._longest_look_back) and not self._is_sparse
        if symbols > len(self._first_rows) or outgrows_look_backs:
            self._is_sparse |= has_few_bars(self._bars, self._rows, self._symbols)
            self._start(self._layout.executor.snapshot(), symbols, rows)

    def step(self, row: Row, *, is_final: bool) -> Factors:
        """Return the factors of the next bars. Only a final row changes the state."""
        symbols = max(self._symbols, int(row.symbols.max()) + 1)
        rows = self._rows + len(row.times)
        self._make_room(symbols, rows)
        new_symbols = slice(self._symbols, symbols)
        self._first_rows[new_symbols] = rows - 1
        skips_gaps = self._program.config.settings.skips_gaps
        chunk = Chunk(rows - 1, 1, -self._first_rows, row.symbols, row.values, skips_gaps=skips_gaps)
        factors = self._layout.compute(chunk, row, is_final=is_final)
        if is_final:
            self._rows = rows
            self._symbols = symbols
            self._bars += len(row.symbols)
        else:
            self._first_rows[new_symbols] = ALL_ROWS
        return factors
