"""What a stream carries at the start of a period, saved so that a later run can go on from there."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.panel import Chunk, Results
from kunbatch.engine import Compute
from kunbatch.ir import ALL_ROWS
from kunbatch.job import Job
from kunbatch.runner import Runner
from kunbatch.state.store import Store

# Of the periods whose numbers are multiples of each, the last two are kept. Each divides the next, so one that is
# wanted tonight was kept last night, or is new.
_STRIDES = (1, 8, 64, 512)


def wanted_checkpoints(job: Job) -> set[int]:
    # What is carried may have read as far ahead as a label, so it is final only once those rows are there.
    starts = [row for row in job.target.file_starts if row + job.ahead <= job.horizon]
    # Without a look-back nothing is carried; and with a bounded one, reading it again serves an old correction.
    strides = _STRIDES if job.back == ALL_ROWS else _STRIDES[: job.back > 0]
    return {row for stride in strides for row in starts[::stride][-2:] if row}


@dataclass(frozen=True)
class Checkpoint:
    """For today's symbols. One that was not there has no bars before, and carries only missing values."""

    row: int
    # The rows of the stream before it, and each symbol's.
    rows_before: int
    before: NDArray[np.int64]
    carried: Iterator[NDArray[np.floating]]


def load_checkpoint(store: Store, name: str, symbols: pa.Array) -> Checkpoint | None:
    if not (record := store.load(name)):
        return None
    facts, arrays = record
    places = pc.index_in(symbols, pa.array(facts["symbols"], symbols.type)).fill_null(-1).to_numpy()

    def for_today(saved: NDArray[Any], absent: float) -> NDArray[Any]:
        values: NDArray[Any] = saved.take(places, axis=-1)
        values[..., places < 0] = absent
        return values

    before = for_today(next(arrays), 0)
    return Checkpoint(facts["row"], facts["rows_before"], before, (for_today(each, np.nan) for each in arrays))


def taking_checkpoints(
    runner: Runner, rows: Collection[int], symbols: pa.Array, store: Store, names: dict[int, str]
) -> Compute:
    """The runner, which also stages a checkpoint before each of the rows, and adds it to `names`."""

    def compute(chunk: Chunk) -> Results:
        if chunk.start in rows:
            facts = {"row": chunk.start, "rows_before": runner.rows_before, "symbols": symbols.to_pylist()}
            names[chunk.start] = store.stage(facts, chain([chunk.before], runner.carried()))
        return runner(chunk)

    return compute
