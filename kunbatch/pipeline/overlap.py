"""Overlaps reading, computing and writing, with a bounded number of chunks in memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

from kunbatch.chunk import Chunk, Results
from kunbatch.data.write.parquet_writer import Writer
from kunbatch.util.timer import Timer

Item = TypeVar("Item")


@contextmanager
def prefetch(items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """Yield an iterator over the same items.

    It fetches the next item on another thread while the caller uses the current item.
    """

    def take() -> Item | None:
        return next(items, None)

    def prefetched(next_item: Future[Item | None]) -> Iterator[Item]:
        while (item := next_item.result()) is not None:
            next_item = pool.submit(take)
            yield item

    with ThreadPoolExecutor(1) as pool:
        yield prefetched(pool.submit(take))


@contextmanager
def prefetch_chunks(chunks: Generator[Chunk, None, None]) -> Iterator[Iterator[Chunk]]:
    """Yield an iterator that reads each next chunk on another thread. `chunks` is closed on exit."""

    def with_bar_indexes(chunk: Chunk) -> Chunk:
        # These are cached properties. Computing them on the reading thread saves the engine from waiting for them.
        for band in chunk.arranged or ():
            _ = band.bar_numbers
            if not chunk.skips_gaps:
                _ = band.has_bar
        return chunk

    with closing(chunks), prefetch(map(with_bar_indexes, chunks)) as prefetched:
        yield prefetched


def write_chunks(
    chunks: Iterator[Chunk],
    compute: Callable[[Chunk], tuple[Chunk, Results]],
    writer: Writer,
    waiting: int,
    advance: Callable[[int], None],
    timer: Timer,
) -> int:
    """Compute and write every chunk, and return the number of bars computed.

    `compute` returns the bars and results to write for a chunk. At most `waiting` chunks wait for the writer while the
    next chunk is computed. `advance` is called with each chunk's number of calendar rows once the chunk is written.
    """
    bars_computed = 0
    # For each chunk that is being written, oldest first: its number of rows, and its pending writes.
    writing: deque[tuple[int, list[Future[None]]]] = deque()

    def wait_for_oldest() -> None:
        rows, futures = writing.popleft()
        for future in futures:
            future.result()
        advance(rows)

    def is_oldest_written() -> bool:
        _, futures = writing[0]
        return all(future.done() for future in futures)

    while True:
        with timer.on("read"):
            chunk = next(chunks, None)
        if chunk is None:
            break
        with timer.on("compute"):
            writing.append((chunk.rows, writer.write(*compute(chunk))))
        bars_computed += chunk.bars
        while len(writing) > waiting or (writing and is_oldest_written()):
            wait_for_oldest()
    while writing:
        wait_for_oldest()
    return bars_computed
