"""Results as Parquet files in a staging folder, one per period, several written at once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from types import TracebackType

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.data.panel import Chunk
from kunbatch.data.survey import Survey

_PERIOD_UNITS = {"day": "D", "month": "M", "year": "Y"}


@dataclass(frozen=True)
class Target:
    """What is written, and how."""

    survey: Survey
    rows: range
    # Time, symbol, the kept columns, the factors, then the labels.
    schema: pa.Schema
    factors: int
    labels: int
    partition: str
    compression: str

    @property
    def computed(self) -> list[str]:
        return list(self.schema.names[-self.factors - self.labels :])

    def periods(self, rows: range) -> list[tuple[str, range]]:
        """The files that these calendar rows go to, each with its share of them."""
        start, stop = max(rows.start, self.rows.start), min(rows.stop, self.rows.stop)
        if start >= stop:
            return []
        periods = self.survey.days[start:stop].astype(f"datetime64[{_PERIOD_UNITS[self.partition]}]")
        cuts = [0, *np.flatnonzero(periods[1:] != periods[:-1]) + 1, len(periods)]
        return [(f"{periods[a]}.parquet", range(start + a, start + b)) for a, b in pairwise(cuts)]


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def left_out(folder: Path, name: str) -> Path:
    """Beside a staged file: the cells, as int64, of the bars that `output.where` kept out of it."""
    return folder / f"{name}.left-out"


def _nullable(values: NDArray[np.floating]) -> pa.Array:
    present = ~np.isnan(values)
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


class Writer:
    """Takes a stream's chunks in order. Each file is closed and synced once its last row is in."""

    def __init__(self, target: Target, folder: Path, threads: int) -> None:
        self._target, self._folder = target, folder
        self._last_rows = {name: rows.stop for name, rows in target.periods(target.rows)}
        self._pool = ThreadPoolExecutor(threads)
        self._open: dict[str, pq.ParquetWriter] = {}
        self._latest: dict[str, Future[int]] = {}

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._open.clear()

    def write(self, chunk: Chunk, results: Sequence[NDArray[np.floating]]) -> list[Future[int]]:
        """Starts the writing. A result past the computed columns says which bars to write. Each future counts rows."""
        futures = []
        for name, rows in self._target.periods(range(chunk.start, chunk.start + chunk.rows)):
            futures.append(self._pool.submit(self._append, name, rows, chunk, results, self._latest.get(name)))
            self._latest[name] = futures[-1]
        return futures

    def _append(
        self, name: str, rows: range, chunk: Chunk, results: Sequence[NDArray[np.floating]], before: Future[int] | None
    ) -> int:
        target, bars = self._target, slice(chunk.bars_before(rows.start), chunk.bars_before(rows.stop))
        cells, computed = chunk.cells[bars] + chunk.start * chunk.symbols, len(target.computed)
        row, column = np.divmod(cells, chunk.symbols)
        arrays = [target.survey.times.take(row), target.survey.symbols.take(column)]
        arrays += [kept[bars] for kept in chunk.kept]
        arrays += [_nullable(values[bars]) for values in results[:computed]]
        table = pa.Table.from_arrays(arrays, schema=target.schema)

        if before:
            before.result()
        else:
            # Dictionaries and statistics on factor columns would make writing twenty times slower, and files larger.
            others = target.schema.names[:-computed]
            self._open[name] = pq.ParquetWriter(
                self._folder / name,
                target.schema,
                compression=target.compression,
                use_dictionary=others,
                write_statistics=others,
            )
        for wanted in results[computed:]:
            table = table.filter(wanted[bars] == 1)
            with left_out(self._folder, name).open("ab") as file:
                file.write(cells[wanted[bars] != 1].tobytes())
        if len(table):
            self._open[name].write_table(table)
        if rows.stop == self._last_rows[name]:
            self._open.pop(name).close()
            sync(self._folder / name)
        return len(table)
