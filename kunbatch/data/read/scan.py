"""A table's rows in time order, whatever the order of its files, each with its cell in the grid."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.grid import Extent, Survey
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import Keys
from kunbatch.data.read.external_sort import Cursors, by_cell, regroup
from kunbatch.data.storage.file_batches import Bundle, bundled
from kunbatch.data.storage.parquet_file import InputFile, Piece
from kunbatch.data.storage.prefetch import read_in_order
from kunbatch.errors import UserError

# Each open piece holds a batch and a page of every column. With more at one time, the table is regrouped instead.
_MOST_OPEN_PIECES = 4


@dataclass(frozen=True)
class Room:
    """Bytes for pieces that are read ahead; and for regrouping a table that is split by symbol or unsorted."""

    ahead: int
    regrouping: int
    scratch: Path | None = None


@dataclass(frozen=True)
class Scan(ABC):
    """Its batches have the columns `cell` and `piece`, then `notes`, then the table's own."""

    source: Source
    survey: Survey
    columns: Sequence[Column]
    threads: int

    @property
    def width(self) -> int:
        """The cells of a calendar row."""
        return len(self.survey.symbols) if self.source.symbol else 1

    @property
    @abstractmethod
    def notes(self) -> Sequence[str]:
        """The names of further int64 columns."""

    @abstractmethod
    def place(self, keys: Keys, file: InputFile, rows: range) -> list[NDArray[np.int64]]:
        """Each row's cell, which is negative if it has none, and its notes."""

    @cached_property
    def schema(self) -> pa.Schema:
        own = [(str(index), each.read_as) for index, each in enumerate(self.columns)]
        return pa.schema([("cell", pa.int64()), ("piece", pa.int32()), *((e, pa.int64()) for e in self.notes), *own])

    @property
    def row_bytes(self) -> int:
        return 12 + 8 * len(self.notes) + sum(each.bytes for each in self.columns)

    @contextmanager
    def cursors(self, extents: Mapping[Piece, Extent], rows: range, room: Room) -> Iterator[Cursors]:
        """Over what these pieces hold for these calendar rows."""
        bundles = bundled(sorted(extents, key=lambda piece: extents[piece].rows.start))
        starts = [extents[bundle.pieces[0]].rows.start for bundle in bundles]
        # Those that a cut before each row would leave half read.
        opened = np.zeros(len(self.survey.calendar) + 2, np.int32)
        for start, bundle in zip(starts, bundles, strict=True):
            opened[start + 1] += 1
            opened[max(extents[piece].rows.stop for piece in bundle.pieces)] -= 1
        streams = opened.cumsum().max() <= _MOST_OPEN_PIECES and all(
            each.pieces[1:] or extents[each.pieces[0]].in_time_order for each in bundles
        )

        # Regrouping is over before the first chunk, and so has its room to itself.
        ahead = room.ahead if streams else room.regrouping // 3
        batches = read_in_order(bundles, partial(self._batches, rows), self.threads, ahead // self.row_bytes)
        with closing(batches), tempfile.TemporaryDirectory(prefix="kunbatch-", dir=room.scratch) as folder:
            if streams:
                ordered = (
                    self._sorted(e) if bundle.pieces[1:] else e for bundle, e in zip(bundles, batches, strict=True)
                )
                yield Cursors(ordered, [start * self.width for start in starts])
            else:
                total = sum(piece.rows for piece in extents)
                yield regroup(chain.from_iterable(batches), total, room.regrouping - ahead, Path(folder), self.threads)

    def _sorted(self, batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
        return list(by_cell(pa.Table.from_batches(batches, self.schema)).to_batches())

    def _batches(self, rows: range, bundle: Bundle) -> Iterator[pa.RecordBatch]:
        file, first, end = bundle.file, rows.start * self.width, rows.stop * self.width
        numbers = np.array([self.source.numbers[piece] for piece in bundle.pieces], np.int32)
        for keys, values in self.source.read(bundle, [each.name for each in self.columns]):
            cells, *notes = self.place(keys, file, rows)
            low, high = cells.min(), cells.max()
            if high < first or low >= end:
                continue
            arrays = [pa.array(each) for each in (cells, numbers.repeat(keys.lengths), *notes)]
            arrays += [each.read(column, file.path) for each, column in zip(self.columns, values, strict=True)]
            batch = pa.record_batch(arrays, schema=self.schema)
            if low < first or high >= end:
                batch = batch.filter((cells >= first) & (cells < end))
            if len(batch):
                yield batch

    def duplicate(self, what: str, numbers: Iterable[int], hint: str) -> UserError:
        """`numbers` are those of the two pieces."""
        pieces = list(self.source.numbers)
        first, second = (pieces[number].file.path for number in sorted(numbers))
        where = f"twice in {first}" if first == second else f"in both {first} and {second}"
        return UserError(f"duplicate row: {what} is {where}", hint=hint)
