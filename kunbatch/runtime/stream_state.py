"""Carries the symbols' state from chunk to chunk: on the device for full grids, and on the host for bands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kunbatch.chunk import Band, Chunk
from kunbatch.codegen import layout
from kunbatch.plan import Plan
from kunbatch.runtime.band_buffers import BandBuffers
from kunbatch.runtime.device import Buffer, Device
from kunbatch.runtime.engine import Snapshot, StreamShape
from kunbatch.util.parked_rows import ParkedRows, ParkedSeries

# Every buffer starts at a multiple of this many bytes, which suits both devices' widest loads.
_ALIGNMENT = 256
# When memory has to grow, it grows to this many times what is needed, so that it seldom grows again.
HEADROOM = 1.25


class StreamState(Protocol):
    """The state of a stream's symbols between its chunks."""

    def load(self, chunk: Chunk) -> Sequence[BandBuffers]:
        """Return buffers for each of a chunk's bands, which hold the state that the band starts from."""

    def keep(self, chunk: Chunk, buffers: Sequence[BandBuffers]) -> None:
        """Take over the state that the kernels have left in a chunk's buffers."""

    def snapshot(self) -> Snapshot:
        """Return the state of all the symbols that have one."""

    def restore(self, snapshot: Snapshot) -> None:
        """Take over the state of another stream, before the first chunk."""


class _Progress:
    """For each symbol, the fields `history` and `depths` of a snapshot."""

    def __init__(self, symbols: int) -> None:
        self.history = np.zeros(symbols, np.int64)
        self.depths = np.zeros(symbols, np.int64)

    def restore(self, snapshot: Snapshot) -> None:
        self.history[snapshot.symbols] = snapshot.history
        self.depths[snapshot.symbols] = snapshot.depths


class _StateBuffers(Protocol):
    """A device's buffers that hold a state, as BandBuffers does."""

    def fetch_state(self) -> Iterator[NDArray[np.floating]]: ...

    def load_state(self, fill: Callable[[int, NDArray[np.floating]], None]) -> None: ...


class LaneState:
    """A state in which each symbol keeps its lane, so that the state never leaves the device."""

    def __init__(self, buffers: _StateBuffers, array_count: int, symbols: int) -> None:
        self._buffers = buffers
        self._array_count = array_count
        self._progress = _Progress(symbols)

    def advance(self, band: Band) -> None:
        """Note that the kernels have computed a full grid."""
        self._progress.history = band.history + band.own_rows
        self._progress.depths = band.depths_after

    def snapshot(self) -> Snapshot:
        progress = self._progress
        symbols = np.flatnonzero(progress.depths)
        # A slice copies nothing, and usually all the symbols have been listed.
        lanes = slice(len(symbols)) if len(symbols) == len(progress.depths) else symbols
        arrays = (array[:, lanes] for array in self._buffers.fetch_state())
        return Snapshot(symbols, progress.history[symbols], progress.depths[symbols], [len(symbols)], arrays)

    def restore(self, snapshot: Snapshot) -> None:
        self._progress.restore(snapshot)
        groups = snapshot.groups
        # A single group's arrays are in the order in which they are needed, so they can be read one at a time.
        arrays = iter(snapshot.arrays)
        earlier_groups = [[next(arrays) for _ in range(self._array_count)] for _ in groups[:-1]]

        def fill(number: int, grid: NDArray[np.floating]) -> None:
            for group, saved in zip(groups, chain((own[number] for own in earlier_groups), arrays), strict=False):
                # A look-back buffer's length depends on its stream, so the saved buffer may be longer or shorter.
                common = min(len(grid), len(saved))
                grid[len(grid) - common :, snapshot.symbols[group]] = saved[len(saved) - common :]

        self._buffers.load_state(fill)


class FullGridState(LaneState, StreamState):
    """The state of a stream of full grids."""

    def __init__(self, device: Device, plan: Plan, shape: StreamShape) -> None:
        look_backs = layout.look_back_lengths(plan, layout.least_look_back_lengths(plan), shape.rows)
        rows = shape.chunk_rows + shape.look_ahead
        self._grid = BandBuffers(device, device.zeros, plan, shape.symbols, rows, look_backs)
        super().__init__(self._grid, 1 + len(look_backs), shape.symbols)

    def load(self, chunk: Chunk) -> Sequence[BandBuffers]:
        return [self._grid]

    def keep(self, chunk: Chunk, buffers: Sequence[BandBuffers]) -> None:
        self.advance(*chunk.bands)


class _Arena:
    """Hands out parts of one buffer, which is reused for each chunk. Allocating afresh would cost more than filling."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory = device.zeros((0,), np.uint8)
        self._used = 0

    def reset(self) -> None:
        """Take back all the parts. If they did not fit, grow so that they would."""
        if self._used > len(self._memory):
            self._memory = None
            self._device.release_memory()
            self._memory = self._device.zeros((int(self._used * HEADROOM),), np.uint8)
        self._used = 0

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Return a buffer with any contents, which is valid until the next `reset`."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        start = self._used
        self._used += math.ceil(size / _ALIGNMENT) * _ALIGNMENT
        if not size or self._used > len(self._memory):
            return self._device.zeros(shape, dtype)
        return self._memory[start : start + size].view(dtype).reshape(shape)


class ParkedState(StreamState):
    """The state of a stream of bands. A symbol's state waits on the host until one of its lanes continues from it."""

    def __init__(self, device: Device, plan: Plan, shape: StreamShape) -> None:
        self._plan = plan
        self._least_look_backs = layout.least_look_back_lengths(plan)
        self._arena = _Arena(device)
        self._new_buffers = partial(BandBuffers, device, self._arena.allocate, plan)
        states = ParkedSeries(np.float64, plan.state_rows, plan.state_rows)
        look_backs = [ParkedSeries(plan.precision, 0, plan.look_back_rows[series]) for series in plan.look_back_order]
        self._array_count = 1 + len(look_backs)
        self._parked = ParkedRows(shape.symbols, [states, *look_backs])
        self._progress = _Progress(shape.symbols)

    def load(self, chunk: Chunk) -> Sequence[BandBuffers]:
        self._arena.reset()
        all_buffers = []
        for band in chunk.bands:
            look_backs = layout.look_back_lengths(self._plan, self._least_look_backs, int(band.depths_after.max()))
            buffers = self._new_buffers(band.lanes, band.rows, look_backs)
            lanes = np.flatnonzero(band.depths)
            if len(lanes):
                buffers.load_state(self._parked.find(band.symbols[lanes], lanes).read)
            all_buffers.append(buffers)
        return all_buffers

    def keep(self, chunk: Chunk, buffers: Sequence[BandBuffers]) -> None:
        self._parked.drop(chunk.expired)
        for band, band_buffers in zip(chunk.bands, buffers, strict=True):
            lanes = np.flatnonzero(band.is_continued)
            if not len(lanes):
                continue
            symbols = band.symbols[lanes]
            depths = band.depths_after[lanes]
            self._progress.history[symbols] = band.history[lanes] + band.own_rows[lanes]
            self._progress.depths[symbols] = depths
            slots = self._parked.park(symbols, depths, lanes)
            for number, array in enumerate(band_buffers.fetch_state()):
                slots.write(number, array)

    def snapshot(self) -> Snapshot:
        groups = self._parked.groups()
        symbols = np.concatenate([np.empty(0, np.int64), *groups])
        history = self._progress.history[symbols]
        depths = self._progress.depths[symbols]
        return Snapshot(symbols, history, depths, list(map(len, groups)), self._parked.arrays())

    def restore(self, snapshot: Snapshot) -> None:
        self._progress.restore(snapshot)
        arrays = iter(snapshot.arrays)
        for group in snapshot.groups:
            symbols = snapshot.symbols[group]
            slots = self._parked.park(symbols, snapshot.depths[group], np.arange(len(symbols)))
            for number in range(self._array_count):
                slots.write(number, next(arrays))
