"""What a stream carries at the start of a period, saved so that a later run can go on from there."""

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
from kunbatch.ir.nodes import ALL_ROWS
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.stream import ResumePoint, StreamObserver
from kunbatch.plan import Plan
from kunbatch.runtime.engine import Executor, Snapshot

# Of the periods whose numbers are multiples of each, the last two are kept. Each divides the next, so one that is
# wanted tonight was kept last night, or is new.
_STRIDES = (1, 8, 64, 512)


def wanted_checkpoints(job: Job) -> set[int]:
    # What is carried may have read as far ahead as a label, so it is final only once those rows are there.
    starts = [row for row in job.output.file_starts if row + job.program.look_ahead <= job.dataset.horizon]
    # Without a look-back nothing is carried; and with a bounded one, reading it again serves an old correction.
    strides = _STRIDES if job.program.look_back == ALL_ROWS else _STRIDES[: job.program.look_back > 0]
    return {row for stride in strides for row in starts[::stride][-2:] if row}


@dataclass(frozen=True)
class Checkpoint:
    """For today's symbols. One that was not there has no bars before, and carries only missing values."""

    # Its record's.
    name: str
    row: int
    # The rows of the stream before it, and each symbol's.
    rows_before: int
    before: NDArray[np.int64]
    state: Iterator[NDArray[np.floating]]

    @property
    def resume_point(self) -> ResumePoint:
        return ResumePoint(Snapshot(self.rows_before, self.state), self.before)

    def moved(self, old: Plan, new: Plan) -> Checkpoint:
        """To a plan that shares series with its own. What only that one carries starts as missing."""
        saved, *tails = self.state
        states = np.full((new.state_rows, len(self.before)), np.nan)
        for node in new.states.keys() & old.states.keys():
            states[new.states[node] :][: node.state_rows] = saved[old.states[node] :][: node.state_rows]
        known = dict(zip(old.look_back_order, tails, strict=True))
        return replace(self, state=iter([states, *(known.get(series, states[:0]) for series in new.look_back_order)]))


def load_checkpoint(store: StateStore, name: str, symbols: pa.Array) -> Checkpoint | None:
    if not (record := store.load(name)):
        return None
    facts, arrays = record
    places = pc.index_in(symbols, pa.array(facts["symbols"], symbols.type)).fill_null(-1).to_numpy()

    def for_today(saved: NDArray[Any], absent: float) -> NDArray[Any]:
        values: NDArray[Any] = saved.take(places, axis=-1)
        values[..., places < 0] = absent
        return values

    before, carried = for_today(next(arrays), 0), (for_today(each, np.nan) for each in arrays)
    return Checkpoint(name, facts["row"], facts["rows_before"], before, carried)


def stage_checkpoint(
    store: StateStore, executor: Executor, row: int, before: NDArray[np.int64], symbols: pa.Array
) -> str:
    """Of a executor whose next chunk starts at this row. Gives the record's name."""
    snapshot = executor.snapshot()
    facts = {"row": row, "rows_before": snapshot.rows_before, "symbols": symbols.to_pylist()}
    return store.stage(facts, chain([before], snapshot.arrays))


class CheckpointTaker(StreamObserver):
    """Stages a checkpoint before each of the given calendar rows, at which a chunk must start."""

    def __init__(self, store: StateStore, rows: Collection[int], symbols: pa.Array) -> None:
        self._store = store
        self._rows = rows
        self._symbols = symbols
        # The name of each staged record, by its row.
        self.names: dict[int, str] = {}

    def before_step(self, chunk: Chunk, executor: Executor) -> None:
        if chunk.start in self._rows:
            self.names[chunk.start] = stage_checkpoint(self._store, executor, chunk.start, chunk.before, self._symbols)
