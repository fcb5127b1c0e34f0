"""Saves and loads checkpoints: a stream's state at the start of an output file, from which a later run resumes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.chunk import Chunk
from kunbatch.incremental.fingerprint import node_hashes
from kunbatch.incremental.store import Record, StateStore, load_record
from kunbatch.ir.analysis import ALL_ROWS
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.stream import StreamObserver
from kunbatch.plan import Plan
from kunbatch.runtime.engine import Executor, Snapshot

# A record starts with the snapshot's `history` and `depths`. The arrays of each group follow.
_PER_SYMBOL_ARRAYS = 2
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
class Contents:
    """The terms whose state a checkpoint holds, by the hashes of their graphs. So any plan can find its own terms."""

    # For each recursive operator, the first row and the number of rows of its state.
    states: Mapping[str, Sequence[int]]
    # For each look-back buffer in turn, the number of rows that the plan needs.
    buffers: Mapping[str, int]

    @classmethod
    def of(cls, plan: Plan) -> Contents:
        """Return the contents of a plan's checkpoints."""
        hashes = node_hashes([*plan.states, *plan.look_back_rows])
        states = {hashes[node]: (row, node.state_rows) for node, row in plan.states.items()}
        return cls(states, {hashes[series]: plan.look_back_rows[series] for series in plan.look_back_order})

    def without(self, other: Contents) -> Contents:
        """Return the terms that `other` lacks, or of which it has too few rows."""
        states = {key: rows for key, rows in self.states.items() if key not in other.states}
        return Contents(states, {key: rows for key, rows in self.buffers.items() if other.buffers.get(key, 0) < rows})

    def __bool__(self) -> bool:
        return bool(self.states or self.buffers)


@dataclass(frozen=True)
class Checkpoint:
    """A loaded checkpoint, with its symbols numbered as in this run. Snapshot describes the fields that it shares."""

    record: Record
    # The calendar row at which a stream resumes from it.
    row: int
    contents: Contents
    symbols: NDArray[np.int64]
    history: NDArray[np.int64]
    depths: NDArray[np.int64]
    group_sizes: Sequence[int]

    def snapshot(self, plan: Plan) -> Snapshot:
        """Return the state for a plan. A term that the checkpoint lacks starts with missing values."""
        wanted = Contents.of(plan)
        arrays = chain.from_iterable(self.arrays(group, wanted) for group in range(len(self.group_sizes)))
        return Snapshot(self.symbols, self.history, self.depths, self.group_sizes, arrays)

    def arrays(self, group: int, wanted: Contents) -> Iterator[NDArray[np.floating]]:
        """Read one group's states and then its look-back buffers, laid out as `wanted` describes."""
        first_array = _PER_SYMBOL_ARRAYS + group * (1 + len(self.contents.buffers))
        saved = self.record.array(first_array)
        states = np.full((sum(rows for _, rows in wanted.states.values()), self.group_sizes[group]), np.nan)
        for key in wanted.states.keys() & self.contents.states.keys():
            source, rows = self.contents.states[key]
            target, _ = wanted.states[key]
            states[target : target + rows] = saved[source : source + rows]
        yield states

        numbers = {key: number for number, key in enumerate(self.contents.buffers, first_array + 1)}
        for key in wanted.buffers:
            yield self.record.array(numbers[key]) if key in numbers else states[:0]


def load_checkpoint(path: Path, symbols: pa.Array) -> Checkpoint | None:
    """Load a checkpoint, or return None if its record is absent, damaged or has a symbol that is not in `symbols`."""
    if (record := load_record(path)) is None:
        return None
    header = record.header
    positions = pc.index_in(pa.array(header["symbols"], symbols.type), symbols)
    if positions.null_count:
        return None
    contents = Contents(header["states"], header["buffers"])
    history, depths = map(record.array, range(_PER_SYMBOL_ARRAYS))
    numbers = positions.to_numpy().astype(np.int64)
    return Checkpoint(record, header["row"], contents, numbers, history, depths, header["group_sizes"])


def stage_checkpoint(store: StateStore, snapshot: Snapshot, contents: Contents, row: int, symbols: pa.Array) -> str:
    """Write a snapshot to the staging folder, and return the record's name.

    `row` is the calendar row at which the next chunk starts, and `symbols` are all the market's symbols.
    """
    header = {"row": row, "symbols": symbols.take(snapshot.symbols).to_pylist(), "group_sizes": snapshot.group_sizes}
    return store.stage(header | vars(contents), chain([snapshot.history, snapshot.depths], snapshot.arrays))


class CheckpointTaker(StreamObserver):
    """Stages a checkpoint before each of the given calendar rows. A chunk must start at each of those rows."""

    def __init__(self, store: StateStore, plan: Plan, rows: Collection[int], symbols: pa.Array) -> None:
        self._store = store
        self._plan = plan
        self._rows = rows
        self._symbols = symbols
        # The name of each staged record, by its row.
        self.names: dict[int, str] = {}

    def before_step(self, chunk: Chunk, executor: Executor) -> None:
        self.take(chunk.start, executor)

    def take(self, row: int, executor: Executor) -> None:
        """Stage a checkpoint if one is due at this row, which the executor has reached."""
        # Chunks without rows may come first. They prepare for later bars, which a checkpoint must not depend on.
        if row in self._rows and row not in self.names:
            contents = Contents.of(self._plan)
            self.names[row] = stage_checkpoint(self._store, executor.snapshot(), contents, row, self._symbols)
