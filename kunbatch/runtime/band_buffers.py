"""The buffers in which a device computes one band of a chunk: its panels, its grid of bars and its state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.chunk import Band
from kunbatch.codegen import layout
from kunbatch.codegen.interface import TILE
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan
from kunbatch.runtime.device import Buffer, Device

# Returns a buffer of a given shape and type, with any contents.
Allocate = Callable[[tuple[int, ...], DTypeLike], Buffer]


class BandBuffers:
    """The device's buffers for bands of a given number of lanes, and up to a given number of rows.

    The state consists of numbered arrays: the recursive operators' states, and then each look-back buffer.
    """

    def __init__(
        self, device: Device, allocate: Allocate, plan: Plan, lanes: int, rows: int, look_backs: Mapping[Node, int]
    ) -> None:
        """`look_backs` holds the length of each look-back buffer. The state starts as missing values."""
        self._device = device
        self._precision = plan.precision
        self._width = width = layout.padded(lanes)
        self._look_back_table, self.look_backs_by_kernel = layout.look_back_table(plan, look_backs)
        panel_rows = [reserved + rows for reserved in layout.reserved_look_back_rows(plan, look_backs)]
        panel_ends = np.cumsum([0, *panel_rows]) * TILE
        # For each panel, the offset of its row 0 within a tile.
        self.panel_starts: list[int] = (panel_ends[1:] - rows * TILE).tolist()

        def copy_of(values: NDArray[Any]) -> Buffer:
            buffer = allocate(values.shape, values.dtype)
            device.upload(buffer, values)
            return buffer

        # The keys are fields of the kernel argument, which codegen/interface.py describes.
        self._buffers = {
            "panels": allocate((width // TILE, int(panel_ends[-1])), plan.precision),
            "panel_starts": copy_of(np.array(self.panel_starts, np.int64)),
            "bars": allocate((rows, width), np.int32),
            "history": allocate((width,), plan.precision),
            "own_rows": allocate((width,), np.float64),
            "anchors": allocate((width,), np.float64),
            "states": copy_of(np.full((plan.state_rows, width), np.nan)),
            "look_backs": copy_of(np.full((sum(look_backs.values()), width), np.nan, plan.precision)),
            # CuPy has no arrays of structs, so the table travels as bytes.
            "look_back_table": copy_of(self._look_back_table.view(np.uint8)),
        }
        sizes = {"tile_stride": int(panel_ends[-1]), "tiles": width // TILE}
        self.fields = {name: device.address(buffer) for name, buffer in self._buffers.items()} | sizes

    def upload(self, band: Band) -> None:
        """Copy a band's grid of bars and its row counts to the device."""
        upload = self._device.upload
        upload(self._buffers["bars"][: band.rows], layout.pad_to_tiles(band, band.bar_numbers, np.int32, -1))
        upload(self._buffers["history"], layout.history(band, self._precision))
        upload(self._buffers["own_rows"], layout.per_lane(band, band.own_rows))
        upload(self._buffers["anchors"], layout.per_lane(band, band.anchors))

    def _state_buffers(self) -> Iterator[Buffer]:
        """Yield each array of the state, as [tile][row][lane in the tile]."""
        yield self._buffers["states"][None]
        for start, rows in self._look_back_table[["start", "rows"]].tolist():
            yield self._buffers["look_backs"][start : start + rows].reshape(-1, rows, TILE)

    def fetch_state(self) -> Iterator[NDArray[np.floating]]:
        """Yield each array of the state on the host, as [row, lane] with the newest row last and lanes of padding."""
        for buffer in self._state_buffers():
            yield self._device.fetch(buffer).swapaxes(0, 1).reshape(buffer.shape[1], self._width)

    def load_state(self, fill: Callable[[int, NDArray[np.floating]], None]) -> None:
        """Replace the state. `fill` is called with each array's number, and a [row, lane] array of NaN to write to."""
        for number, buffer in enumerate(self._state_buffers()):
            tiles, rows, width = buffer.shape
            grid = np.full((rows, self._width), np.nan, buffer.dtype)
            fill(number, grid)
            self._device.upload(buffer, np.ascontiguousarray(grid.reshape(rows, tiles, width).swapaxes(0, 1)))
