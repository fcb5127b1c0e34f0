"""Reading several pieces of the input at once, and taking them in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.parquet_file import BATCH_ROWS

T = TypeVar("T")

# More would wait for the interpreter's lock, and each holds memory of its own.
MOST_READERS = 8
# While a batch is decoded, its pages and temporaries are about this many times its size.
_DECODING = 3


def read_in_order(
    file_batches: Sequence[FileBatch], read: Callable[[FileBatch], Iterator[T]], threads: int, most_rows: int
) -> Generator[Iterable[T], None, None]:
    """What `read` gives for each bundle. Those read ahead hold at most `most_rows`; a larger one is read lazily."""
    coming, started, room = deque(file_batches), deque[tuple[Future[list[T]], int]](), most_rows

    def start_more() -> None:
        nonlocal room
        while coming and (rows := coming[0].rows + _DECODING * min(coming[0].rows, BATCH_ROWS)) <= room:
            started.append((pool.submit(lambda file_batch: list(file_batch.apply(read)), coming.popleft()), rows))
            room -= rows

    is_remote = any(isinstance(file_batch.file.path, Url) for file_batch in file_batches)
    pool = ThreadPoolExecutor(object_store.REQUESTS if is_remote else min(threads, MOST_READERS))
    try:
        while coming or started:
            start_more()
            if started:
                room += started[0][1]
                yield started.popleft()[0].result()
            else:
                yield coming.popleft().apply(read)
    finally:
        pool.shutdown(cancel_futures=True)
