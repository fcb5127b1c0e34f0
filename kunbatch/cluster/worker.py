"""A worker's side of any task: is this node fit for it, and what was sent."""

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
    threads: int
    memory: int | None
    # A file of each table, and the run's own folder if it has one.
    inputs: Sequence[ListedFile]
    folder: Path | None


def packed(value: object) -> bytes:
    """With absolute paths, as a worker has another working folder."""
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.dispatch_table = {type(Path()): lambda path: (Path, (str(path.absolute()),))}
    pickler.dump(value)
    return data.getvalue()


# A worker's tasks mostly share one job, whose graph takes a while to make.
_unpacked = lru_cache(maxsize=1)(pickle.loads)


@cache
def _settle_in(threads: int, memory: int | None) -> None:
    process.spare_pandas()
    pa.set_cpu_count(threads)
    if memory:
        process.give_back_freed_memory(memory)


def serve(call: bytes, shared: bytes) -> Iterator[object]:
    setting, task = pickle.loads(call)
    _settle_in(setting.threads, setting.memory)
    unseen = [each.path for each in setting.inputs if each.has_changed()]
    if setting.folder and not setting.folder.is_dir():
        unseen.append(setting.folder)
    if unseen:
        hint = "every node must have the input, the output and the state on shared storage, under the same paths"
        raise NodeError(f"{unseen[0]} is not there, or is another copy", hint=hint)
    yield from task(_unpacked(shared))


def map_items(work: Callable[[Any, Any], Any], items: Sequence[Any], threads: int, shared: object) -> Iterator[Any]:
    yield ThreadMap(threads).map(work, shared, items)
