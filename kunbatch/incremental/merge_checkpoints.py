"""Completes the checkpoint of a run that computed only some columns, with the other columns' earlier state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.incremental.checkpoints import Checkpoint, Contents
from kunbatch.runtime.engine import Snapshot

Numbers = NDArray[np.intp]


def merge_checkpoints(new: Checkpoint, earlier: Checkpoint | None, wanted: Contents) -> Snapshot | None:
    """Return the state of all the `wanted` terms, or None if two checkpoints of the same row do not make it up.

    A term's state does not depend on the other terms of its plan. But in a sparse market, two streams may have left a
    symbol at different rows, or only one of them may have kept it. Their states then do not fit together.
    """
    from_earlier = wanted.without(new.contents)
    if not from_earlier or not len(new.symbols):
        earlier = new
    elif earlier is None or from_earlier.without(earlier.contents):
        return None

    # For each of the new checkpoint's symbols, its position in the earlier checkpoint.
    _, shared, earlier_shared = np.intersect1d(new.symbols, earlier.symbols, return_indices=True)
    positions = earlier_shared[np.argsort(shared)]
    if len(positions) < len(new.symbols) or not np.array_equal(new.history, earlier.history[positions]):
        return None

    # The symbols of a merged group are in one group of each checkpoint.
    new_groups, new_lanes = _groups_and_lanes(new.group_sizes)
    earlier_groups, earlier_lanes = (values[positions] for values in _groups_and_lanes(earlier.group_sizes))
    pairs = new_groups * len(earlier.group_sizes) + earlier_groups
    groups = [np.flatnonzero(pairs == pair) for pair in np.unique(pairs)]

    def arrays() -> Iterator[NDArray[np.floating]]:
        for members in groups:
            new_arrays = (array[:, new_lanes[members]] for array in new.arrays(new_groups[members[0]], wanted))
            earlier_arrays = (
                array[:, earlier_lanes[members]] for array in earlier.arrays(earlier_groups[members[0]], wanted)
            )
            yield from _choose(new_arrays, earlier_arrays, wanted, from_earlier)

    order = np.concatenate([np.empty(0, np.intp), *groups])
    depths = np.maximum(new.depths, earlier.depths[positions])
    return Snapshot(new.symbols[order], new.history[order], depths[order], list(map(len, groups)), arrays())


def _groups_and_lanes(group_sizes: Sequence[int]) -> tuple[Numbers, Numbers]:
    """Return each symbol's group in a checkpoint, and its position within that group."""
    groups = np.arange(len(group_sizes)).repeat(group_sizes)
    return groups, np.arange(len(groups)) - np.cumsum([0, *group_sizes])[groups]


def _choose(
    new: Iterator[NDArray[np.floating]],
    earlier: Iterator[NDArray[np.floating]],
    wanted: Contents,
    from_earlier: Contents,
) -> Iterator[NDArray[np.floating]]:
    """Yield one group's arrays. The terms in `from_earlier` come from `earlier`, and the others from `new`."""
    states = next(new)
    earlier_states = next(earlier)
    for first_row, rows in from_earlier.states.values():
        states[first_row : first_row + rows] = earlier_states[first_row : first_row + rows]
    yield states
    for (key, rows), new_buffer, earlier_buffer in zip(wanted.buffers.items(), new, earlier, strict=True):
        buffer = earlier_buffer if key in from_earlier.buffers else new_buffer
        yield buffer[-rows:]
