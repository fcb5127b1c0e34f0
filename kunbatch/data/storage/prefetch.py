"""Reads several file batches in parallel, within a memory budget, and returns the results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from kunbatch.data.storage import object_store
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.parquet_file import BATCH_ROWS

T = TypeVar("T")

# More threads would only wait for Python's global interpreter lock, and each thread uses memory of its own.
MAX_READERS = 8
# While a batch is being decoded, its pages and temporary arrays take about this many times the batch's own memory.
_DECODING_OVERHEAD = 3


def read_in_order(
    file_batches: Sequence[FileBatch], read: Callable[[FileBatch], Iterator[T]], threads: int, most_rows: int
) -> Generator[Iterable[T], None, None]:
    """Yield the results of `read` for each file batch in order, while threads prefetch the following batches.

    The prefetched batches together take at most the memory of `most_rows` rows. A batch that exceeds this budget on
    its own is not prefetched: it is read lazily, as the caller iterates over its results.
    """
    waiting = deque(file_batches)
    # The future of each prefetched batch, with the share of the budget that the batch takes.
    started: deque[tuple[Future[list[T]], int]] = deque()
    budget = most_rows

    def read_whole(file_batch: FileBatch) -> list[T]:
        return list(file_batch.apply(read))

    is_remote = any(file_batch.file.is_remote for file_batch in file_batches)
    with object_store.reading_pool(min(threads, MAX_READERS), is_remote=is_remote) as pool:
        while waiting or started:
            while waiting and (cost := _cost_in_rows(waiting[0])) <= budget:
                started.append((pool.submit(read_whole, waiting.popleft()), cost))
                budget -= cost
            if started:
                budget += started[0][1]
                # No variable refers to the future, so its result is freed as soon as the caller is done with it.
                yield started.popleft()[0].result()
            else:
                yield waiting.popleft().apply(read)


def _cost_in_rows(file_batch: FileBatch) -> int:
    """Return the memory that prefetching a file batch takes, measured in rows."""
    return file_batch.rows + _DECODING_OVERHEAD * min(file_batch.rows, BATCH_ROWS)
