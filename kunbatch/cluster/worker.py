"""The worker's side of every call: unpacks the call, checks that this node sees the shared storage, and runs it."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from kunbatch.data.storage.listing import ListedFile
from kunbatch.errors import NodeError
from kunbatch.util import process
from kunbatch.util.parallel_map import ThreadMap


@dataclass(frozen=True)
class WorkerSetup:
    """The settings that the driver sends with every call."""

    threads: int
    memory: int | None
    # One file of each table, as the driver saw it. The worker checks that it sees the same files.
    sample_files: Sequence[ListedFile]
    # This run's own folder on the shared storage, or None for a dry run.
    folder: Path | None


def pack(value: object) -> bytes:
    """Pickle a value for a worker. Paths become absolute, because a worker has a different working folder."""

    def reduce_path(path: Path) -> tuple[type[Path], tuple[str]]:
        return Path, (str(path.absolute()),)

    data = io.BytesIO()
    pickler = pickle.Pickler(data)
    pickler.dispatch_table = {type(Path()): reduce_path}
    pickler.dump(value)
    return data.getvalue()


# Most of a worker's calls share one job. The last job is cached, because building its graph takes a while.
_unpack_shared = lru_cache(maxsize=1)(pickle.loads)


@cache
def _configure_process(threads: int, memory: int | None) -> None:
    """Apply the run's thread and memory settings to this worker's process, once."""
    process.skip_pandas_import()
    pa.set_cpu_count(threads)
    if memory:
        process.release_freed_memory(memory)


def _check_shared_storage(setup: WorkerSetup) -> None:
    """Raise an error unless this node sees the same input files and staging folder as the driver."""
    unseen = [file.path for file in setup.sample_files if file.has_changed()]
    if setup.folder and not setup.folder.is_dir():
        unseen.append(setup.folder)
    if unseen:
        hint = "every node must have the input, the output and the state on shared storage, under the same paths"
        raise NodeError(f"{unseen[0]} is not there, or is another copy", hint=hint)


def serve(packed_call: bytes, packed_shared: bytes) -> Iterator[object]:
    """Run a call from the driver with its shared value, and yield the call's results."""
    setup, call = pickle.loads(packed_call)
    _configure_process(setup.threads, setup.memory)
    _check_shared_storage(setup)
    yield from call(_unpack_shared(packed_shared))


def map_items(work: Callable[[Any, Any], Any], items: Sequence[Any], threads: int, shared: object) -> Iterator[Any]:
    """Run `work(shared, item)` for each item on this worker's threads, and yield all the results as one list."""
    yield ThreadMap(threads).map(work, shared, items)
