"""Results as Parquet files in a staging folder, one per period, several written at once."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from threading import Lock
from types import TracebackType

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.keys.zones import Times
from kunbatch.data.storage.local_file import sync

_PERIOD_UNITS = {"day": "D", "month": "M", "year": "Y"}
_SYNCS_AT_ONCE = 16
# With pyarrow's 1,024, writing takes a tenth longer.
WRITE_BATCH_ROWS = 1 << 16


@dataclass(frozen=True)
class OutputSpec:
    """What is written, and how."""

    grid: Grid
    rows: range
    # Time, symbol, the kept columns, the factors, then the labels.
    schema: pa.Schema
    factors: int
    labels: int
    partition: str
    compression: str
    # Whether only each symbol's last bar of the day is written. It then counts as on the day's last row.
    is_daily: bool
    # Whether the result after the labels is `output.where`.
    is_filtered: bool

    @cached_property
    def times(self) -> pa.Array:
        """What is written for each calendar row."""
        return pa.array(self.grid.days) if self.is_daily else self.grid.times

    @cached_property
    def day_ends(self) -> NDArray[np.int64]:
        """For each calendar row, the last of its day that is computed."""
        return np.minimum(self.grid.days.searchsorted(self.grid.days, "right"), self.rows.stop) - 1

    def rows_of(self, times: Times) -> NDArray[np.int64]:
        """The calendar rows of an output file's distinct times, or -1."""
        if not self.is_daily:
            return self.grid.rows_of(times)
        days, known = self.grid.meaning.as_written(times).astype("datetime64[ns]"), self.grid.days
        rows = np.minimum(known.searchsorted(days.astype(known.dtype)), len(known) - 1)
        return np.where(known[rows] == days, np.maximum(self.day_ends[rows], rows), -1)

    @property
    def computed(self) -> list[str]:
        return list(self.schema.names[-self.factors - self.labels :])

    def wanted_bars(self, results: Results) -> NDArray[np.floating] | None:
        """Return the result that is 1 for the bars to write, or None if all are written."""
        return results.values[self.factors + self.labels] if self.is_filtered else None

    @cached_property
    def files(self) -> dict[str, range]:
        return dict(self.periods(self.rows))

    @property
    def file_starts(self) -> list[int]:
        return [rows.start for rows in self.files.values()]

    def periods(self, rows: range) -> list[tuple[str, range]]:
        """The files that these calendar rows go to, each with its share of them."""
        start, stop = max(rows.start, self.rows.start), min(rows.stop, self.rows.stop)
        if start >= stop:
            return []
        periods = self.grid.days[start:stop].astype(f"datetime64[{_PERIOD_UNITS[self.partition]}]")
        cuts = [0, *np.flatnonzero(periods[1:] != periods[:-1]) + 1, len(periods)]
        return [(f"{periods[a]}.parquet", range(start + a, start + b)) for a, b in pairwise(cuts)]


def left_out(folder: Path, name: str) -> Path:
    """Beside a staged file: the cells, as int64, of the bars that `output.where` kept out of it."""
    return folder / f"{name}.left-out"


def _column(kind: pa.DataType, values: NDArray[np.floating], bitmap: NDArray[np.uint8]) -> pa.Array:
    """On the engine's own memory."""
    column = pa.Array.from_buffers(kind, len(values), [pa.py_buffer(bitmap), pa.py_buffer(values)])
    # Asking for the count also stores it, and the Parquet writer takes a shortcut where it is known to be 0.
    column.null_count  # noqa: B018
    return column


def _made_once(make: Callable[[], pa.RecordBatch]) -> Callable[[], pa.RecordBatch]:
    """By the first writer that needs it, so that the engine does not wait for it."""
    lock, made = Lock(), cache(make)

    def get() -> pa.RecordBatch:
        with lock:
            return made()

    return get


class Writer:
    """Takes a stream's chunks in order. Each file is closed once its last row is in, and all are synced at the end."""

    def __init__(self, target: OutputSpec, folder: Path, threads: int, *, syncs: bool = True) -> None:
        self._target, self._folder, self._is_syncing = target, folder, syncs
        # Each file's rows so far.
        self.lengths = dict.fromkeys(target.files, 0)
        self._pool = ThreadPoolExecutor(threads)
        # Waiting for the disk takes neither a core nor a chunk's memory.
        self._disk = ThreadPoolExecutor(_SYNCS_AT_ONCE)
        self._syncs: list[Future[None]] = []
        self._open: dict[str, pq.ParquetWriter] = {}
        self._latest: dict[str, Future[None]] = {}

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._disk.shutdown(cancel_futures=error is not None)
        self._open.clear()
        for each in () if error else self._syncs:
            each.result()

    def write(self, chunk: Chunk, results: Results) -> list[Future[None]]:
        """Start writing a chunk's results, and return a future for each file that they go to."""
        batch, futures = _made_once(partial(self._batch, results)), []
        wanted = self._target.wanted_bars(results)
        for name, rows in self._target.periods(range(chunk.start, chunk.start + chunk.rows)):
            work = partial(self._append, name, rows, chunk, batch, wanted, self._latest.get(name))
            # A pool holds a task's arguments until after its future is done. The engine, which by then wants the
            # results' memory back, would allocate more. So the task takes its work out of a list.
            futures.append(self._pool.submit(lambda only: only.pop()(), [work]))
            self._latest[name] = futures[-1]
        return futures

    def _batch(self, results: Results) -> pa.RecordBatch:
        kind, computed = self._target.schema.types[-1], self._target.computed
        columns = [_column(kind, *each) for each in zip(results.values[: len(computed)], results.bitmaps, strict=False)]
        return pa.record_batch(columns, computed)

    def _append(
        self,
        name: str,
        rows: range,
        chunk: Chunk,
        batch: Callable[[], pa.RecordBatch],
        wanted: NDArray[np.floating] | None,
        before: Future[None] | None,
    ) -> None:
        target, bars = self._target, slice(chunk.bars_before(rows.start), chunk.bars_before(rows.stop))
        cells = chunk.cells[bars] + chunk.start * chunk.symbols
        row = cells // chunk.symbols
        keys = target.times.take(row), target.grid.symbols.take(cells - row * chunk.symbols)
        table = pa.Table.from_batches([batch()[bars]])
        for place, column in enumerate([*keys, *(kept[bars] for kept in chunk.kept)]):
            table = table.add_column(place, target.schema.field(place), column)

        if before:
            before.result()
        else:
            # Dictionaries and statistics on factor columns would make writing twenty times slower, and files larger.
            others = target.schema.names[: -len(target.computed)]
            self._open[name] = pq.ParquetWriter(
                self._folder / name,
                target.schema,
                compression=target.compression,
                use_dictionary=others,
                write_statistics=others,
                write_batch_size=WRITE_BATCH_ROWS,
            )
        if wanted is not None:
            table = table.filter(wanted[bars] == 1)
            with left_out(self._folder, name).open("ab") as file:
                file.write(cells[wanted[bars] != 1].tobytes())
        self.lengths[name] += len(table)
        if len(table):
            self._open[name].write_table(table)
        if rows.stop == target.files[name].stop:
            self._open.pop(name).close()
            if self._is_syncing:
                self._syncs.append(self._disk.submit(sync, self._folder / name))
