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
def one_ahead(items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """The same items, each made on another thread while the one before is in use."""

    def take() -> Item | None:
        return next(items, None)

    def look_ahead(coming: Future[Item | None]) -> Iterator[Item]:
        while (item := coming.result()) is not None:
            coming = pool.submit(take)
            yield item

    with ThreadPoolExecutor(1) as pool:
        yield look_ahead(pool.submit(take))


@contextmanager
def read_ahead(chunks: Generator[Chunk, None, None]) -> Iterator[Iterator[Chunk]]:
    """The same chunks, read one ahead, and closed at the end."""

    def placed(chunk: Chunk) -> Chunk:
        # The chunk keeps them, and the engine would otherwise wait while they are worked out.
        chunk.bar_numbers, chunk.has_bar  # noqa: B018
        return chunk

    with closing(chunks), one_ahead(map(placed, chunks)) as look_ahead:
        yield look_ahead


def stream(
    chunks: Iterator[Chunk],
    compute: Callable[[Chunk], tuple[Chunk, Results]],
    writer: Writer,
    waiting: int,
    advance: Callable[[int], None],
    timer: Timer,
) -> int:
    """Gives the bars computed.

    `compute` gives what is to be written of a chunk, and `advance` hears of calendar rows once they are.
    """
    computed = 0
    writing: deque[tuple[int, list[Future[None]]]] = deque()

    def wait_for_oldest() -> None:
        rows, futures = writing.popleft()
        for future in futures:
            future.result()
        advance(rows)

    while True:
        with timer.on("read"):
            chunk = next(chunks, None)
        if chunk is None:
            break
        with timer.on("compute"):
            writing.append((chunk.rows, writer.write(*compute(chunk))))
        computed += chunk.bars
        while len(writing) > waiting or (writing and all(future.done() for future in writing[0][1])):
            wait_for_oldest()
    while writing:
        wait_for_oldest()
    return computed
