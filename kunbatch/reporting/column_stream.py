"""Reads some columns of the written output from start to end, any number of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.output_file import open_output
from kunbatch.reporting.output_index import FileSlice
from kunbatch.util.parallel_map import split_evenly

# Smaller batches would have the threads wait for the GIL, and larger ones would not stay in the processor's cache.
_BATCH_VALUES = 1_000_000
_LEAST_BATCH_ROWS = 1 << 10
_MOST_BATCH_ROWS = 1 << 16
# Each stream opens every file for itself, so it should have this many columns unless threads would idle.
_COLUMNS_PER_STREAM = 40
# This keeps the number of open files low.
_MAX_STREAMS = 64
# More threads would only wait for the GIL.
_MAX_THREADS = 4


class ColumnStream:
    """The rows of some columns, in order. It may move from thread to thread, but serves only one at a time."""

    def __init__(
        self,
        files: Sequence[FileSlice],
        names: Sequence[str],
        *,
        as_dictionaries: Sequence[str] = (),
        use_threads: bool = False,
    ) -> None:
        """With `use_threads`, Arrow's own threads decode the columns."""
        self._batches = _batches(files, names, as_dictionaries, use_threads)
        # The rest of the latest batch.
        self._rest: pa.RecordBatch | None = None

    def take(self, rows: int) -> Iterator[pa.RecordBatch]:
        """Yield the next rows."""
        while rows:
            batch = self._rest or next(self._batches)
            self._rest = batch.slice(rows) if rows < len(batch) else None
            batch = batch.slice(0, rows)
            rows -= len(batch)
            yield batch

    def fill(self, values: NDArray[np.floating]) -> None:
        """Read the next rows of factors or labels into an array of [column, row], with NaN for null."""
        filled = 0
        for batch in self.take(values.shape[1]):
            # One call converts all the columns, without the GIL.
            tensor = batch.to_tensor(null_to_nan=True, row_major=False)
            values[:, filled : filled + len(batch)] = tensor.to_numpy().T
            filled += len(batch)

    def close(self) -> None:
        self._batches.close()


@contextmanager
def parallel_filler(
    files: Sequence[FileSlice], names: Sequence[str], threads: int
) -> Iterator[Callable[[NDArray[np.floating]], Iterator[None]]]:
    """Yield a function that starts reading the next rows into an array of [column, row], on several threads.

    The function returns at once, with an iterator. Exhaust that iterator to wait until the array is full.
    """
    # Arrow's threads do not wait for the GIL, but their number is set for the whole process.
    use_threads = _MAX_THREADS < pa.cpu_count() <= threads
    threads = min(threads, _MAX_THREADS)
    count = min(threads * math.ceil(len(names) / (threads * _COLUMNS_PER_STREAM)), _MAX_STREAMS)
    parts = [slice(part[0], part[-1] + 1) for part in split_evenly(range(len(names)), count)]
    with ExitStack() as stack:
        streams = [ColumnStream(files, names[part], use_threads=use_threads) for part in parts]
        for stream in streams:
            stack.callback(stream.close)
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        yield lambda values: pool.map(ColumnStream.fill, streams, [values[part] for part in parts])


def _batches(
    files: Sequence[FileSlice], names: Sequence[str], as_dictionaries: Sequence[str], use_threads: bool
) -> Generator[pa.RecordBatch]:
    batch_rows = min(max(_BATCH_VALUES // len(names), _LEAST_BATCH_ROWS), _MOST_BATCH_ROWS)
    for path, rows in files:
        with reading(path), open_output(path, as_dictionaries) as file:
            position = 0
            # Each row group has its own iterator, because pyarrow frees what it has read only when an iterator ends.
            for group in range(file.num_row_groups):
                group_rows = file.metadata.row_group(group).num_rows
                if position + group_rows <= rows.start or position >= rows.stop:
                    position += group_rows
                    continue
                for batch in file.iter_batches(batch_rows, [group], names, use_threads=use_threads):
                    if wanted := batch[max(0, rows.start - position) : max(0, rows.stop - position)]:
                        yield wanted
                    position += len(batch)
