"""Stores the figures of every cross-section in a temporary file.

The scan produces figures in time order, but they are summarised one factor at a time. Together they may be too large to
keep in memory.
"""

from __future__ import annotations

import os
from typing import IO

import numpy as np

from kunbatch.report.cross_sections import CrossSectionLayout
from kunbatch.report.ranks import Indices, Numbers
from kunbatch.report.scores import FactorSeries


class SpillFile:
    """A file of float64 figures, with one block of [factor, label, figure, cross-section] for each batch."""

    def __init__(self, file: IO[bytes], factors: int, labels: int, figures: int) -> None:
        self._descriptor = file.fileno()
        self._factors = factors
        self._labels = labels
        self._figures = figures
        self._size = 0
        # Each block's byte offset, and its number of cross-sections.
        self._blocks: list[tuple[int, int]] = []
        self._keys: list[Indices] = [np.empty((3, 0), np.int64)]

    def begin_batch(self, layout: CrossSectionLayout) -> None:
        """Reserve a block for the figures of a batch."""
        self._blocks.append((self._size, len(layout.times)))
        self._keys.append(np.stack([layout.times, layout.groups, np.diff(layout.bounds)]))
        self._size += self._factors * self._labels * self._series_bytes(len(layout.times))

    def _series_bytes(self, cross_sections: int) -> int:
        """Return the size of the figures for one factor and one label in a block."""
        return 8 * self._figures * cross_sections

    def write(self, factor: int, figures: Numbers) -> None:
        """Write one factor's [label, figure, cross-section] into the latest block. Any thread may call this."""
        block_offset, _ = self._blocks[-1]
        offset = block_offset + factor * figures.nbytes
        data = figures.data.cast("B")
        # On a full disk, the first write just stores fewer bytes. Only the next write raises the error.
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            offset += written
            data = data[written:]

    def keys(self) -> Indices:
        """Return an array of three rows: each cross-section's time index, group number and number of members."""
        if len(self._keys) > 1:
            self._keys = [np.concatenate(self._keys, axis=1)]
        return self._keys[0]

    def read(self, factor: int, label: int) -> FactorSeries:
        """Read the figures for one factor and one label from all blocks."""
        times, _, members = self.keys()
        figures = np.empty((self._figures, len(times)))
        filled = 0
        for block_offset, cross_sections in self._blocks:
            size = self._series_bytes(cross_sections)
            data = os.pread(self._descriptor, size, block_offset + (factor * self._labels + label) * size)
            figures[:, filled : filled + cross_sections] = np.frombuffer(data).reshape(-1, cross_sections)
            filled += cross_sections
        return FactorSeries(figures, times, members)
