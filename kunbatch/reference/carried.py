"""The reference's state between chunks: each symbol's look-back rows, and the states of its recursive operators."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from kunbatch.chunk import Band, Chunk
from kunbatch.ir.nodes import Node
from kunbatch.reference.block import Floats
from kunbatch.util.parked_rows import ParkedRows, ParkedSeries, Slots


class CarriedState:
    """Hands each band the state that its lanes continue from, and keeps the state that they end with.

    Call `load` before a chunk's nodes are evaluated, and `keep` afterwards. A symbol may have lanes in several bands,
    so nothing is kept until they have all read the old state.
    """

    def __init__(self, symbols: int, look_back_rows: Mapping[Node, int], precision: str) -> None:
        self._symbols = symbols
        self._look_back_rows = look_back_rows
        self._numbers = {series: number for number, series in enumerate(look_back_rows)}
        self._parked = ParkedRows(symbols, [ParkedSeries(precision, 0, rows) for rows in look_back_rows.values()])
        # For each recursive operator, the state of each of its scans as [value, symbol].
        self._states: dict[Node, list[Floats]] = {}
        # For each band of the current chunk: where its look-back rows are parked, and the state that it ends with.
        self._slots: dict[Band, Slots] = {}
        self._next_look_backs: dict[tuple[Band, Node], Floats] = {}
        self._next_states: dict[tuple[Band, Node], list[Floats]] = {}

    def load(self, chunk: Chunk) -> None:
        for band in chunk.bands:
            lanes = np.flatnonzero(band.depths)
            self._slots[band] = self._parked.find(band.symbols[lanes], lanes)

    def after_look_back(self, band: Band, series: Node, values: Floats) -> Floats:
        """Return a series' [row, lane] grid on a band, preceded by its look-back rows."""
        length = min(self._look_back_rows[series], int(band.depths.max()))
        buffer = np.full((length, band.lanes), np.nan, values.dtype)
        self._slots[band].read(self._numbers[series], buffer)
        rows = np.concatenate([buffer, values.reshape(-1, band.lanes)])
        # The next buffer ends at each lane's last own row.
        next_length = min(self._look_back_rows[series], length + int(band.own_rows.max()))
        wanted = length + band.own_rows + np.arange(-next_length, 0)[:, None]
        next_buffer = np.where(wanted >= 0, np.take_along_axis(rows, wanted.clip(0), axis=0), np.nan)
        self._next_look_backs[band, series] = next_buffer
        return rows

    def recursive_states(self, band: Band, node: Node) -> list[Floats]:
        """Return a recursive operator's states on a band, for the caller to update. At first, the list is empty."""
        states = [np.where(band.depths > 0, state[:, band.symbols], np.nan) for state in self._states.get(node, ())]
        self._next_states[band, node] = states
        return states

    def keep(self, chunk: Chunk) -> None:
        self._parked.drop(chunk.expired)
        for band in chunk.bands:
            lanes = np.flatnonzero(band.is_continued)
            slots = self._parked.park(band.symbols[lanes], band.depths_after[lanes], lanes)
            for series, number in self._numbers.items():
                slots.write(number, self._next_look_backs.pop((band, series)))
        for (band, node), states in self._next_states.items():
            if node not in self._states:
                self._states[node] = [np.full((len(state), self._symbols), np.nan) for state in states]
            for kept, state in zip(self._states[node], states, strict=True):
                kept[:, band.symbols[band.is_continued]] = state[:, band.is_continued]
        self._slots.clear()
        self._next_states.clear()
