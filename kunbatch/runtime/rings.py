"""The panels of a stream that is computed one row at a time, laid out so that no look-back buffer is ever copied.

A series that looks back n rows has a ring of n + 1 slots, and the current row takes the slots in turn. The ring is
stored twice, one copy after the other. Kernels write the current row to the second copy, so the n rows before it always
lie just in front of it, as in any panel. ring.h then repeats that row in the first copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen import layout
from kunbatch.codegen.interface import TILE
from kunbatch.plan import Plan
from kunbatch.runtime.device import Device, to_device


class Rings:
    """A device's panels and recursive states for one row. The state has the same arrays as that of BandBuffers."""

    def __init__(self, device: Device, plan: Plan, lanes: int, rows: int) -> None:
        """`rows` is the most rows that a symbol can have. The state must be loaded before the first row."""
        self._device = device
        self._width = layout.padded(lanes)
        look_backs = layout.look_back_lengths(plan, layout.least_look_back_lengths(plan), rows)
        self._slots = np.array([look_backs[series] + 1 for series in plan.look_back_order], np.int64)
        # A tile starts with one row for each of the plan's panels, which serve the series that have no ring.
        bounds = plan.panels + np.cumsum([0, *(2 * self._slots)])
        self._first_rows = bounds[:-1]
        self._rows_done = 0
        self._panels = device.zeros((self._width // TILE, int(bounds[-1]), TILE), plan.precision)
        self._states = to_device(device, np.full((plan.state_rows, self._width), np.nan))
        # The fields of the kernel argument that describe these buffers.
        self.fields = {
            "panels": device.address(self._panels),
            "states": device.address(self._states),
            "tile_stride": int(bounds[-1]) * TILE,
            "tiles": self._width // TILE,
        }

        # The plan reuses a panel for several series, but each series has a ring of its own. So every kernel gets its
        # own table of where its panels start. `_places` indexes the panels' rows, followed by the rings' current rows.
        ring_places = {series: plan.panels + number for number, series in enumerate(plan.look_back_order)}
        self._panel_rows = np.arange(plan.panels)
        self._places = np.tile(self._panel_rows, (len(plan.kernels), 1))
        for places, kernel in zip(self._places, plan.kernels, strict=True):
            for series, panel in (*kernel.panels.loads.items(), *kernel.panels.stores.items()):
                places[panel] = ring_places.get(series, panel)

    def __len__(self) -> int:
        return len(self._slots)

    def _current_rows(self) -> NDArray[np.int64]:
        """Return the row of a tile in which each ring holds the current row."""
        return np.asarray(self._first_rows + self._slots + self._rows_done % self._slots)

    def panel_starts(self) -> NDArray[np.int64]:
        """Return the kernels' array `panel_starts` for the current row, as [kernel, panel]."""
        return np.concatenate([self._panel_rows, self._current_rows()])[self._places] * TILE

    def table(self) -> NDArray[np.int64]:
        """Return the table that ring.h reads for the current row."""
        return np.append(len(self), np.array([self._first_rows, self._slots, self._rows_done % self._slots]).T)

    def turn(self) -> None:
        """Move on to the next row, once the kernel of ring.h has been launched for the current one."""
        self._rows_done += 1

    def fetch_state(self) -> Iterator[NDArray[np.floating]]:
        """Yield each array of the state on the host, as [row, lane] with the newest row last and lanes of padding."""
        yield self._device.fetch(self._states)
        panels = self._device.fetch(self._panels)
        for current, slots in zip(self._current_rows(), self._slots, strict=True):
            yield panels[:, current - slots + 1 : current].swapaxes(0, 1).reshape(-1, self._width)

    def load_state(self, fill: Callable[[int, NDArray[np.floating]], None]) -> None:
        """Replace the state. `fill` is called with each array's number, and a [row, lane] array of NaN to write to."""
        states = np.full(self._states.shape, np.nan)
        fill(0, states)
        self._device.upload(self._states, states)

        # With the current row in slot 0, a ring's look-back rows are the last ones of its first copy.
        self._rows_done = 0
        panels = np.full(self._panels.shape, np.nan, self._panels.dtype)
        for number, (current, slots) in enumerate(zip(self._current_rows(), self._slots, strict=True), 1):
            grid = np.full((slots - 1, self._width), np.nan, panels.dtype)
            fill(number, grid)
            panels[:, current - slots + 1 : current] = grid.reshape(len(grid), -1, TILE).swapaxes(0, 1)
        self._device.upload(self._panels, panels)
