"""Implements `output.every: day`: keeps each symbol's last bar of the day, even if the day spans several chunks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kunbatch.chunk import Chunk, Results
from kunbatch.data.write.parquet_writer import OutputSpec


def output_reducer(target: OutputSpec) -> Callable[[Chunk, Results], tuple[Chunk, Results]]:
    """Return a function that reduces a chunk and its results to the bars that belong in the output.

    The function must be called with a stream's chunks in order. It changes nothing unless `output.every` is `day`.
    """
    if target.is_daily:
        return _LastBarOfDay(target)
    return lambda chunk, results: (chunk, results)


class _LastBarOfDay:
    """Keeps only each symbol's last bar of the day, and moves that bar to the day's last calendar row."""

    def __init__(self, target: OutputSpec) -> None:
        self._target = target
        self._value_type = np.float32 if target.schema.types[-1] == pa.float32() else np.float64
        # If a day continues in the next chunk, each symbol's latest bar so far is buffered here. The buffers hold the
        # cell that the bar moves to (counted from the start of the calendar), the bar's results, and its kept columns.
        self._buffered_cells = np.empty(0, np.int64)
        self._buffered_values = np.empty((0, 0))
        self._buffered_kept: list[list[pa.Array]] = []

    def __call__(self, chunk: Chunk, results: Results) -> tuple[Chunk, Results]:
        """Return the last bars of the days that end in this chunk, with their results."""
        symbols = chunk.symbols
        first_cell = chunk.start * symbols

        # 1. Move every bar after the warm-up to its symbol's cell in the last row of its day.
        warm_up_bars = min(chunk.bars_before(self._target.rows.start), chunk.bars)
        rows, columns = np.divmod(chunk.cells[warm_up_bars : chunk.bars], symbols)
        moved = self._target.day_ends[chunk.start + rows] * symbols + columns

        # 2. Choose the last bar in each cell. np.unique finds first occurrences, so the bars are reversed for it.
        # The buffered bars are earlier than all of this chunk's bars.
        candidates = np.concatenate([self._buffered_cells, moved])
        cells, from_the_end = np.unique(candidates[::-1], return_index=True)
        is_buffered = from_the_end >= len(moved)
        # Each chosen bar's index in the chunk. This is meaningful only for the bars that are not buffered.
        in_chunk = chunk.bars - 1 - from_the_end
        # Each chosen bar's index in a combined list: first the buffered bars, and then all of the chunk's bars,
        # including its warm-up.
        in_both = in_chunk + len(self._buffered_cells)
        in_both[is_buffered] -= warm_up_bars

        # 3. Gather the results and the kept columns of the chosen bars.
        values = np.empty((len(results.values), len(cells)), self._value_type)
        for chosen_values, result in zip(values, results.values, strict=True):
            chosen_values[~is_buffered] = result[in_chunk[~is_buffered]]
        if is_buffered.any():
            values[:, is_buffered] = self._buffered_values[:, in_both[is_buffered]]
        buffered_kept = self._buffered_kept or [[] for _ in chunk.kept]
        kept = [
            pa.chunked_array([*buffered, *column.chunks], column.type).take(in_both)
            for buffered, column in zip(buffered_kept, chunk.kept, strict=True)
        ]

        # 4. Buffer the bars of a day that ends after this chunk, and return the others.
        finished = int(cells.searchsorted(first_cell + chunk.rows * symbols))
        self._buffered_cells = cells[finished:]
        self._buffered_values = values[:, finished:]
        self._buffered_kept = [column[finished:].chunks for column in kept]
        finished_kept = tuple(column[:finished] for column in kept)
        reduced = replace(chunk, cells=cells[:finished] - first_cell, values=(), kept=finished_kept, look_ahead=0)
        bitmaps = np.packbits(~np.isnan(values[:, :finished]), axis=1, bitorder="little")
        return reduced, Results(list(values[:, :finished]), list(bitmaps))
