"""`output.every: day`: each symbol's last bar of the day, however the chunks cut the day."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kunbatch.chunk import Chunk, Results
from kunbatch.data.write.parquet_writer import OutputSpec


def to_write(target: OutputSpec) -> Callable[[Chunk, Results], tuple[Chunk, Results]]:
    """What the output holds of each of a stream's chunks, which it must be given in order."""
    return _DayEnds(target) if target.is_daily else lambda chunk, results: (chunk, results)


class _DayEnds:
    """Leaves only those bars, moved to the last row of their day."""

    def __init__(self, target: OutputSpec) -> None:
        self._target = target
        # Of the day that goes on in the next chunk: the cells that they are moved to, the results and the kept columns.
        self._cells = np.empty(0, np.int64)
        self._values = np.empty((0, 0))
        self._kept: list[list[pa.Array]] = []

    def __call__(self, chunk: Chunk, results: Results) -> tuple[Chunk, Results]:
        symbols, first = chunk.symbols, chunk.start * chunk.symbols
        warm_up = min(chunk.bars_before(self._target.rows.start), chunk.bars)
        rows, columns = np.divmod(chunk.cells[warm_up : chunk.bars], symbols)
        moved = self._target.day_ends[chunk.start + rows] * symbols + columns
        # The first of each from the end. Those held from earlier chunks count as before all of this one's.
        cells, from_the_end = np.unique(np.concatenate([self._cells, moved])[::-1], return_index=True)
        is_held = from_the_end >= len(moved)
        chosen = chunk.bars - 1 - from_the_end
        places = chosen + len(self._cells) - warm_up * is_held

        values = np.empty((len(results.values), len(cells)), results.values[0].dtype)
        for own, result in zip(values, results.values, strict=True):
            own[~is_held] = result[chosen[~is_held]]
        if is_held.any():
            values[:, is_held] = self._values[:, places[is_held]]
        held = self._kept or [[] for _ in chunk.kept]
        kept = [pa.chunked_array([*a, *b.chunks], b.type).take(places) for a, b in zip(held, chunk.kept, strict=True)]

        done = int(cells.searchsorted(first + chunk.rows * symbols))
        self._cells, self._values, self._kept = cells[done:], values[:, done:], [each[done:].chunks for each in kept]
        ended = replace(
            chunk, cells=cells[:done] - first, values=(), kept=tuple(each[:done] for each in kept), look_ahead=0
        )
        bitmaps = np.packbits(~np.isnan(values[:, :done]), axis=1, bitorder="little")
        return ended, Results(list(values[:, :done]), bitmaps)
