"""Numbers the symbols of pushed bars, and sorts the bars by symbol."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.dataset.memory_table import FRAME_NAME
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import common_symbol_type, read_keys
from kunbatch.errors import UserError
from kunbatch.util import limits


@dataclass(frozen=True)
class SortedBars:
    """The bars of one push, sorted by symbol."""

    # The position of each bar among the pushed rows, or None if those are the bars, in this order.
    positions: NDArray[np.int64] | None
    # Each bar's symbol, and that symbol's number.
    symbols: pa.Array
    numbers: NDArray[np.int64]
    # The numbers of the symbols that have had no bar so far.
    new: Mapping[str | int, int]


class LiveSymbols:
    """The symbols that have had a bar. The input's keep the numbers of its grid, and later ones follow."""

    def __init__(self, bars: Source, symbols: pa.Array) -> None:
        self._bars = bars
        self._type = symbols.type
        self._numbers: dict[str | int, int] = dict(zip(symbols.to_pylist(), count()))
        # A feed usually sends the same symbols in the same order, so the last column is kept with its result.
        self._last: tuple[pa.Array, SortedBars] | None = None

    def sort(self, column: pa.Array) -> SortedBars:
        """Return the bars of a pushed symbol column. The new symbols' numbers hold only until the next final push."""
        if self._last and self._last[0].equals(column):
            return self._last[1]
        keys = read_keys(None, column, None, FRAME_NAME)
        common_symbol_type({self._type: self._bars.files[0].path, keys.symbols.type: FRAME_NAME})
        positions, symbols = self._sorted(keys.symbols.take(keys.symbol_codes))

        names = symbols.to_numpy(zero_copy_only=False).tolist()
        numbers = np.fromiter(map(self._numbers.get, names, repeat(-1)), np.int64, len(names))
        unknown = np.flatnonzero(numbers < 0)
        numbers[unknown] = len(self._numbers) + np.arange(len(unknown))
        if len(self._numbers) + len(unknown) > limits.SYMBOLS:
            raise UserError(f"with {FRAME_NAME}, there would be more symbols than the limit of {limits.SYMBOLS:,}")
        bars = SortedBars(positions, symbols, numbers, {names[bar]: int(numbers[bar]) for bar in unknown})
        if not bars.new:
            # The caller may reuse the memory of its column, so this keeps a copy.
            self._last = pa.concat_arrays([column]), bars
        return bars

    def add(self, bars: SortedBars) -> None:
        """Keep the numbers of a final push's new symbols."""
        self._numbers.update(bars.new)

    def _sorted(self, symbols: pa.Array) -> tuple[NDArray[np.int64] | None, pa.Array]:
        """Return the fields `positions` and `symbols` of SortedBars, and refuse a symbol that has two rows."""
        if not pc.greater_equal(symbols[:-1], symbols[1:]).true_count:
            return None, symbols
        positions = pc.sort_indices(symbols).to_numpy().astype(np.int64)
        symbols = symbols.take(positions)
        equals_next = pc.equal(symbols[:-1], symbols[1:]).to_numpy(zero_copy_only=False)
        if not equals_next.any():
            return positions, symbols
        if not self._bars.last_wins:
            message = f"duplicate row: {symbols[int(equals_next.argmax())].as_py()!r} is twice in {FRAME_NAME}"
            raise UserError(message, hint="push one row for each symbol")
        # The sort is stable, so the last of a symbol's rows is the one that was pushed last.
        is_last = np.append(~equals_next, True)
        return positions[is_last], symbols.filter(is_last)
