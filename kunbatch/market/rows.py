"""Finds the bars of a market that a run would write, and among them the members of the universe, which are scored."""

from __future__ import annotations

from dataclasses import replace
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results, Selection
from kunbatch.data.read.external_sort import run_starts
from kunbatch.data.write.end_of_day import output_reducer
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.errors import UserError
from kunbatch.formula.lower import Factor, Formulas
from kunbatch.market.candidates import simplified
from kunbatch.resident.protocol import MarketEvaluator


class MarketRows:
    """The rows of a market's results, and their times. Each selection of bars is made when it is first used."""

    def __init__(self, chunk: Chunk, output: OutputSpec, formulas: Formulas, evaluator: MarketEvaluator) -> None:
        self._chunk = chunk
        self._output = output
        self._formulas = formulas
        self._evaluator = evaluator
        # The names of the time column and the symbol column.
        self.key_names: list[str] = output.schema.names[:2]

    @cached_property
    def written(self) -> Selection:
        """The bars that a run would write."""
        return self._where(_output_bars(self._chunk, self._output), self._formulas.where)

    @cached_property
    def members(self) -> Selection:
        """The written bars that are in the universe. Raise a UserError if there are none."""
        members = self._where(self.written, self._formulas.universe)
        if not members.size:
            raise UserError("no row is in the universe", hint="loosen `universe` or `output.where`")
        return members

    @cached_property
    def member_counts(self) -> NDArray[np.int32]:
        """The number of members in each of their cross-sections."""
        return np.diff(self.members.bounds)

    @property
    def members_share_their_times(self) -> bool:
        """Whether the members of each cross-section have the same time. With `output.every`, they may not."""
        rows = self.members.take(self._chunk.cells) // self._chunk.symbols
        starts = self.members.bounds[:-1][self.member_counts > 0]
        return np.array_equal(np.minimum.reduceat(rows, starts), np.maximum.reduceat(rows, starts))

    def symbol_numbers(self, selection: Selection) -> NDArray[np.int64]:
        """Return the number of each selected bar's symbol."""
        cells: NDArray[np.int64] = selection.take(self._chunk.cells)
        return cells % self._chunk.symbols

    def symbols_at(self, numbers: NDArray[np.int64]) -> pa.Array:
        """Return the symbols with these numbers."""
        return self._output.grid.symbols.take(numbers)

    def _where(self, selection: Selection, condition: Factor | None) -> Selection:
        if not condition:
            return selection
        root, nodes = simplified(condition.node)
        self._evaluator.compile(nodes)
        try:
            holds = self._evaluator.values(root, self._chunk.all_bars)
        except BaseException:
            # Otherwise a term that Ctrl-C has left half computed would be taken for a finished one.
            self._evaluator.recover()
            raise
        return _narrowed(selection, holds)

    def keys(self) -> pa.Table:
        """Return the time and the symbol of each written bar."""
        symbols = self.symbols_at(self.symbol_numbers(self.written))
        return pa.table([self.times_at(self.written.row_of_each_bar()), symbols], self.key_names)

    def times_at(self, rows: NDArray[np.int64]) -> pa.Array:
        """Return the output's time for each of these calendar rows."""
        return self._output.times.take(rows)

    def days_at(self, rows: NDArray[np.int64]) -> NDArray[np.datetime64]:
        """Return the trading day of each of these calendar rows."""
        return self._output.grid.days[rows]

    def between(self, start: date | None, end: date | None) -> range:
        """Return the calendar rows of the days from `start` to `end`, both included. None means no limit."""
        return self._output.grid.rows_between(start, end)

    def cross_sections_in(self, rows: range) -> NDArray[np.int64]:
        """Return the indices of the cross-sections that have members on these calendar rows, or refuse if none has."""
        own_rows = self.members.rows
        has_members = self.member_counts > 0
        indices = np.flatnonzero(has_members & (own_rows >= rows.start) & (own_rows < rows.stop))
        if not len(indices):
            first, last = self.days_at(own_rows[has_members][[0, -1]])
            raise UserError("`start` and `end` leave no time to score", hint=f"the times go from {first} to {last}")
        return indices


def _output_bars(chunk: Chunk, output: OutputSpec) -> Selection:
    """Return the bars of a whole market that `start`, `end`, `mask` and `every` leave, in the output's order."""
    if output.is_daily:
        # Reducing the bars' own numbers, as if they were a factor, shows which bar each row of the output comes from.
        # A run's stream ends with the output's last row, so the chunk is cut there too.
        streamed = replace(chunk, rows=output.rows.stop)
        reduced, numbers = output_reducer(output)(streamed, Results([np.arange(streamed.bars, dtype=np.float64)]))
        return _selection(numbers.values[0].astype(np.int64), reduced.cells // chunk.symbols)
    if len(output.rows) == chunk.rows:
        return chunk.all_bars
    bars = np.arange(chunk.bars_before(output.rows.start), chunk.bars_before(output.rows.stop))
    return _selection(bars, chunk.cells[bars] // chunk.symbols)


def _narrowed(selection: Selection, condition: NDArray[np.floating]) -> Selection:
    """Return the selected bars on which a condition is 1. `condition` has a value for every bar of the market."""
    holds = selection.take(condition) == 1
    if holds.all():
        return selection
    bars = np.flatnonzero(holds) if selection.bars is None else selection.bars[holds]
    return _selection(bars, selection.row_of_each_bar()[holds])


def _selection(bars: NDArray[np.int64], rows: NDArray[np.int64]) -> Selection:
    """Return the selection of these bars, given the calendar row of each."""
    starts = run_starts(rows)
    return Selection(bars, rows[starts], np.append(starts, len(bars)).astype(np.int32))
