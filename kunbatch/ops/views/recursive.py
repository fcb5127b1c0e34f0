"""The reference's view of every symbol's rows in order, with what it carries from one block of rows to the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from polars import Expr, Series


@dataclass
class Histories:
    """A series here is flattened as [row, symbol], and null where absent."""

    rows: int
    # Per symbol: the rows that belong to this block. Later ones are read ahead, and leave nothing behind.
    own_rows: NDArray[np.int64]
    # What each scan left in the block before, in the order of the calls, which is the same in every block.
    carried: list[Any]
    _calls: int = field(default=0, init=False)

    def _slot(self, first: Any) -> int:
        if self._calls == len(self.carried):
            self.carried.append(first)
        self._calls += 1
        return self._calls - 1

    def scan(self, x: Series, function: Callable[[Expr], Expr], reset: Series | None = None) -> Series:
        """A cumulative function of polars that goes on from its own last result, and afresh where `reset` holds.

        The result is repeated on the rows where x is missing.
        """
        return self._scan(x, function, reset)[len(self.own_rows) :]

    def latest(self, x: Series, reset: Series | None = None) -> Series:
        """The last present value up to each row, but none from before a row where `reset` holds."""
        return self.scan(x, lambda each: each, reset)

    def previous(self, x: Series) -> Series:
        """The last present value before each row."""
        return self._scan(x, lambda each: each, None)[: len(x)]

    def _scan(self, x: Series, function: Callable[[Expr], Expr], reset: Series | None) -> Series:
        """With the carried row first."""
        import polars as pl

        symbols = len(self.own_rows)
        parameter_type = self._slot(pl.Series([None] * symbols, dtype=pl.Float64))
        values = pl.concat([self.carried[parameter_type], x.cast(pl.Float64)])
        starts = np.zeros(len(values), bool)
        if reset is not None:
            starts[symbols:] = (reset != 0).fill_null(False).to_numpy()
        runs = starts.reshape(-1, symbols).cumsum(axis=0) * symbols + np.arange(symbols)
        frame = pl.DataFrame({"x": values, "run": runs.ravel()})
        result = frame.select(function(pl.col("x")).forward_fill().over("run")).to_series()
        self.carried[parameter_type] = result.gather(self.own_rows * symbols + np.arange(symbols))
        return result

    def row_by_row(self, step: Callable[[Any, slice], tuple[Any, NDArray[Any]]], carries: int = 1) -> NDArray[Any]:
        """For what polars has no function: `step` takes the state, [carries, symbol], and one row's cells."""
        symbols = len(self.own_rows)
        parameter_type = self._slot(np.full((carries, symbols), np.nan))
        state, results = self.carried[parameter_type], []
        for row in range(self.rows):
            state, result = step(state, slice(row * symbols, (row + 1) * symbols))
            self.carried[parameter_type] = np.where(row < self.own_rows, state, self.carried[parameter_type])
            results.append(result)
        return np.concatenate(results)
