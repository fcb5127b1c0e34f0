"""How a chunk lies in a device's memory. include/chunk.h declares the same."""

import numpy as np

TILE = 32
# Up to this many rows, a window is walked with constant bounds, so the panels always hold that much of its tail.
SHORT_WINDOW = 256

CHUNK = np.dtype(
    [(name, np.uintp) for name in ("inputs", "outputs", "panels", "bars", "history")]
    + [(name, np.int64) for name in ("column_stride", "panel_stride", "tile_stride")]
    + [(name, np.int32) for name in ("tail", "rows", "tiles", "rows_before")],
    align=True,
)
