"""Figures on disk. They are made time by time and summed up factor by factor, and may be more than memory holds."""

from __future__ import annotations

import os
from typing import IO

import numpy as np

from kunbatch.report.cross_sections import CrossSectionLayout
from kunbatch.report.ranks import Numbers, Places
from kunbatch.report.scores import FactorSeries


class SpillFile:
    """Each slab is a block of [factor, label, figure, section]."""

    def __init__(self, file: IO[bytes], factors: int, labels: int, figures: int) -> None:
        self._descriptor, self._factors, self._labels = file.fileno(), factors, labels
        self._figures, self._end = figures, 0
        # Each block's start and its sections.
        self._blocks: list[tuple[int, int]] = []
        self._keys: list[Places] = [np.empty((3, 0), np.int64)]

    def begin(self, sections: CrossSectionLayout) -> None:
        self._blocks.append((self._end, len(sections.times)))
        self._keys.append(np.stack([sections.times, sections.groups, np.diff(sections.bounds)]))
        self._end += self._factors * self._labels * self._bytes(len(sections.times))

    def _bytes(self, sections: int) -> int:
        return 8 * self._figures * sections

    def write(self, factor: int, figures: Numbers) -> None:
        """Into the last block, from any thread."""
        at, data = self._blocks[-1][0] + factor * figures.nbytes, figures.data.cast("B")
        # On a full disk the first write is only short, and the second says why.
        while data:
            done = os.pwrite(self._descriptor, data, at)
            at, data = at + done, data[done:]

    def keys(self) -> Places:
        """Three rows: each section's time, group and members."""
        self._keys = [np.concatenate(self._keys, axis=1)] if self._keys[1:] else self._keys
        return self._keys[0]

    def read(self, factor: int, label: int) -> FactorSeries:
        times, _, members = self.keys()
        figures, done = np.empty((self._figures, len(times))), 0
        for start, sections in self._blocks:
            size = self._bytes(sections)
            data = os.pread(self._descriptor, size, start + (factor * self._labels + label) * size)
            figures[:, done : done + sections] = np.frombuffer(data).reshape(-1, sections)
            done += sections
        return FactorSeries(figures, times, members)
