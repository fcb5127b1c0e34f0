"""Saves and loads checkpoints: a stream's state at the start of an output file, from which a later run resumes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.incremental.store import StateStore
from kunbatch.ir.analysis import ALL_ROWS
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.stream import ResumePoint, StreamObserver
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
    """A loaded checkpoint, rearranged for this run's symbols.

    If a symbol is not in the checkpoint, it starts with no earlier rows, and with missing values as its state.
    """

    # The name of its record in the state store.
    name: str
    # The calendar row at which a stream resumes from it.
    row: int
    # The number of rows that the stream had computed before `row`.
    rows_before: int
    # For each symbol, how many rows it has before `row`. With `gaps: skip`, only its own bars count.
    symbol_rows: NDArray[np.int64]
    # The recursive operators' states, then each look-back buffer. The arrays are read from the file one at a time, and
    # can be iterated over only once.
    arrays: Iterator[NDArray[np.floating]]

    @property
    def resume_point(self) -> ResumePoint:
        """The checkpoint in the form that `open_stream` takes."""
        return ResumePoint(Snapshot(self.rows_before, self.arrays), self.symbol_rows)

    def for_plan(self, old: Plan, new: Plan) -> Checkpoint:
        """Convert a checkpoint of the `old` plan for a `new` plan that shares series with it.

        Any state or look-back buffer that only the new plan has starts with missing values.
        """
        old_states, *old_buffers = self.arrays
        states = np.full((new.state_rows, len(self.symbol_rows)), np.nan)
        for node in new.states.keys() & old.states.keys():
            source = old.states[node]
            target = new.states[node]
            states[target : target + node.state_rows] = old_states[source : source + node.state_rows]

        buffer_by_series = dict(zip(old.look_back_order, old_buffers, strict=True))
        empty_buffer = states[:0]
        buffers = [buffer_by_series.get(series, empty_buffer) for series in new.look_back_order]
        return replace(self, arrays=iter([states, *buffers]))


def load_checkpoint(store: StateStore, name: str, symbols: pa.Array) -> Checkpoint | None:
    """Load a checkpoint for these symbols, or return None if its record is absent or damaged."""
    if not (record := store.load(name)):
        return None
    header, arrays = record
    saved_symbols = pa.array(header["symbols"], symbols.type)
    # Each symbol's position in the saved arrays, or -1 for a new symbol.
    positions = pc.index_in(symbols, saved_symbols).fill_null(-1).to_numpy()

    def rearrange(saved: NDArray[Any], fill_value: float) -> NDArray[Any]:
        values: NDArray[Any] = saved.take(positions, axis=-1)
        values[..., positions < 0] = fill_value
        return values

    symbol_rows = rearrange(next(arrays), 0)
    state_arrays = (rearrange(array, np.nan) for array in arrays)
    return Checkpoint(name, header["row"], header["rows_before"], symbol_rows, state_arrays)


def stage_checkpoint(
    store: StateStore, executor: Executor, row: int, symbol_rows: NDArray[np.int64], symbols: pa.Array
) -> str:
    """Write an executor's state to the staging folder, and return the record's name.

    `row` is the calendar row at which the executor's next chunk starts.
    """
    snapshot = executor.snapshot()
    header = {"row": row, "rows_before": snapshot.rows_before, "symbols": symbols.to_pylist()}
    return store.stage(header, chain([symbol_rows], snapshot.arrays))


class CheckpointTaker(StreamObserver):
    """Stages a checkpoint before each of the given calendar rows. A chunk must start at each of those rows."""

    def __init__(self, store: StateStore, rows: Collection[int], symbols: pa.Array) -> None:
        self._store = store
        self._rows = rows
        self._symbols = symbols
        # The name of each staged record, by its row.
        self.names: dict[int, str] = {}

    def before_step(self, chunk: Chunk, executor: Executor) -> None:
        if chunk.start in self._rows:
            self.names[chunk.start] = stage_checkpoint(
                self._store, executor, chunk.start, chunk.symbol_rows_before, self._symbols
            )
