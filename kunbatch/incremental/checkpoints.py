"""Saves and loads checkpoints: a stream's state at the start of an output file, from which a later run resumes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.incremental.store import StateStore
from kunbatch.ir.analysis import ALL_ROWS
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.stream import StreamObserver
from kunbatch.plan import Plan
from kunbatch.runtime.engine import Executor, Snapshot

# Older checkpoints are kept more sparsely. For each stride, take the output files whose numbers are multiples of the
# stride, and keep the checkpoints of the last two. Each stride divides the next stride, so any checkpoint that this run
# wants is either new or was kept by the previous run.
_STRIDES = (1, 8, 64, 512)


def wanted_checkpoints(job: Job) -> set[int]:
    """Return the calendar rows that should have a checkpoint after this run."""
    program = job.program
    if program.look_back == 0:
        # The stream keeps no state between chunks.
        return set()
    # If the look-back is bounded, old checkpoints are not kept: a run that finds old input corrected just warms up
    # again.
    strides = _STRIDES if program.look_back == ALL_ROWS else _STRIDES[:1]
    # The state may depend on a label's look-ahead rows, so it is final only once the input has those rows.
    starts = [row for row in job.output.file_starts if row + program.look_ahead <= job.dataset.horizon]
    rows: set[int] = set()
    for stride in strides:
        rows.update(starts[::stride][-2:])
    # There is no state before the first row.
    return rows - {0}


@dataclass(frozen=True)
class Checkpoint:
    """A loaded checkpoint, with its symbols numbered as in this run."""

    # The name of its record in the state store.
    name: str
    # The calendar row at which a stream resumes from it.
    row: int
    # Its arrays are read from the file one at a time, and can be iterated over only once.
    snapshot: Snapshot

    def for_plan(self, old: Plan, new: Plan) -> Checkpoint:
        """Convert a checkpoint of the `old` plan for a `new` plan that shares series with it.

        Any state or look-back buffer that only the new plan has starts with missing values.
        """
        old_arrays = iter(self.snapshot.arrays)
        arrays: list[NDArray[np.floating]] = []
        for symbols in self.snapshot.group_sizes:
            old_states, *old_buffers = islice(old_arrays, 1 + len(old.look_back_rows))
            states = np.full((new.state_rows, symbols), np.nan)
            for node in new.states.keys() & old.states.keys():
                source = old.states[node]
                target = new.states[node]
                states[target : target + node.state_rows] = old_states[source : source + node.state_rows]

            buffer_by_series = dict(zip(old.look_back_order, old_buffers, strict=True))
            empty_buffer = states[:0]
            arrays += [states, *(buffer_by_series.get(series, empty_buffer) for series in new.look_back_order)]
        return replace(self, snapshot=replace(self.snapshot, arrays=arrays))


def load_checkpoint(store: StateStore, name: str, symbols: pa.Array) -> Checkpoint | None:
    """Load a checkpoint, or return None if its record is absent, damaged or has a symbol that is not in `symbols`."""
    if not (record := store.load(name)):
        return None
    header, arrays = record
    positions = pc.index_in(pa.array(header["symbols"], symbols.type), symbols)
    if positions.null_count:
        return None
    history, depths = islice(arrays, 2)
    snapshot = Snapshot(positions.to_numpy().astype(np.int64), history, depths, header["group_sizes"], arrays)
    return Checkpoint(name, header["row"], snapshot)


def stage_checkpoint(store: StateStore, executor: Executor, row: int, symbols: pa.Array) -> str:
    """Write an executor's state to the staging folder, and return the record's name.

    `row` is the calendar row at which the executor's next chunk starts, and `symbols` are all the market's symbols.
    """
    snapshot = executor.snapshot()
    header = {"row": row, "symbols": symbols.take(snapshot.symbols).to_pylist(), "group_sizes": snapshot.group_sizes}
    return store.stage(header, chain([snapshot.history, snapshot.depths], snapshot.arrays))


class CheckpointTaker(StreamObserver):
    """Stages a checkpoint before each of the given calendar rows. A chunk must start at each of those rows."""

    def __init__(self, store: StateStore, rows: Collection[int], symbols: pa.Array) -> None:
        self._store = store
        self._rows = rows
        self._symbols = symbols
        # The name of each staged record, by its row.
        self.names: dict[int, str] = {}

    def before_step(self, chunk: Chunk, executor: Executor) -> None:
        # Chunks without rows may come first. They prepare for later bars, which a checkpoint must not depend on.
        if chunk.start in self._rows and chunk.start not in self.names:
            self.names[chunk.start] = stage_checkpoint(self._store, executor, chunk.start, self._symbols)
