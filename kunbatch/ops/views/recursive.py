"""The polars view that the references of recursive operators use: each symbol's rows in order, with state."""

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
    """A block of every symbol's rows, with scans (cumulative functions) that continue from the previous block.

    Every series here is flattened as [row, symbol], and is null where a value is missing.
    """

    # The number of rows in the block, including the look-ahead rows.
    rows: int
    # For each symbol, the number of rows that belong to this block. Later rows are look-ahead, and change no state.
    own_rows: NDArray[np.int64]
    # The state of each scan at the end of the previous block. Scans are matched to their states by the order of the
    # calls, which is the same in every block. A state is a [value, symbol] array, with NaN for null.
    states: list[NDArray[np.floating]]
    _calls: int = field(default=0, init=False)

    def _next_state_index(self, size: int) -> int:
        """Return the index of this call's state in `states`. In the first block, also add its initial value."""
        if self._calls == len(self.states):
            self.states.append(np.full((size, len(self.own_rows)), np.nan))
        self._calls += 1
        return self._calls - 1

    def scan(self, x: Series, function: Callable[[Expr], Expr], reset: Series | None = None) -> Series:
        """Apply a cumulative polars function to each symbol's rows, continuing from its result in the previous block.

        The function restarts on each row where `reset` is true. Where x is missing, the previous result is repeated.
        """
        return self._scan(x, function, reset)[len(self.own_rows) :]

    def latest(self, x: Series, reset: Series | None = None) -> Series:
        """Return the last present value up to each row, ignoring all values before a row where `reset` is true."""
        return self.scan(x, lambda values: values, reset)

    def previous(self, x: Series) -> Series:
        """Return the last present value before each row."""
        return self._scan(x, lambda values: values, None)[: len(x)]

    def _scan(self, x: Series, function: Callable[[Expr], Expr], reset: Series | None) -> Series:
        """Return the result of `scan`, preceded by one row with the previous block's last result."""
        import polars as pl

        symbols = len(self.own_rows)
        index = self._next_state_index(1)
        values = pl.concat([pl.Series(self.states[index][0], nan_to_null=True), x.cast(pl.Float64)])
        starts = np.zeros(len(values), bool)
        if reset is not None:
            starts[symbols:] = (reset != 0).fill_null(False).to_numpy()
        # Number each run of one symbol's rows between two resets, so that the function restarts in each run.
        runs = starts.reshape(-1, symbols).cumsum(axis=0) * symbols + np.arange(symbols)
        frame = pl.DataFrame({"x": values, "run": runs.ravel()})
        result = frame.select(function(pl.col("x")).forward_fill().over("run")).to_series()
        self.states[index] = result.gather(self.own_rows * symbols + np.arange(symbols)).to_numpy()[None]
        return result

    def row_by_row(self, step: Callable[[Any, slice], tuple[Any, NDArray[Any]]], state_size: int = 1) -> NDArray[Any]:
        """Run a recursion for which polars has no function, one row at a time, and return all its results.

        `step` takes the state, shaped [state_size, symbol], and the slice of one row's cells. It returns the next state
        and that row's results.
        """
        symbols = len(self.own_rows)
        index = self._next_state_index(state_size)
        state = self.states[index]
        results = []
        for row in range(self.rows):
            state, result = step(state, slice(row * symbols, (row + 1) * symbols))
            self.states[index] = np.where(row < self.own_rows, state, self.states[index])
            results.append(result)
        return np.concatenate(results)
