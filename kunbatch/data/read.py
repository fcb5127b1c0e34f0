"""The input as a stream of chunks."""

from __future__ import annotations

import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kunbatch.data.files import InputFile
from kunbatch.data.keys import read_keys
from kunbatch.data.panel import Chunk
from kunbatch.data.regroup import Cursor, by_cell, regroup
from kunbatch.data.source import Source, Wanted
from kunbatch.data.survey import Survey
from kunbatch.errors import UserError

# Each open file holds a batch and a page of every column. With more at one time, the input is regrouped instead.
_MOST_OPEN_FILES = 4


@dataclass(frozen=True)
class Reader:
    source: Source
    survey: Survey
    wanted: Sequence[Wanted]
    # By the name in the config.
    kept: Mapping[str, pa.Field]
    precision: str

    def chunks(self, rows: range, chunk_rows: int, memory: int, scratch: Path | None) -> Generator[Chunk, None, None]:
        """`memory` and `scratch` are for regrouping input that is split by symbol or unsorted."""
        symbols = len(self.survey.symbols)
        extents = {
            file: extent
            for file, extent in self.survey.extents.items()
            if extent.rows.start < rows.stop and extent.rows.stop > rows.start
        }
        open_files = np.zeros(len(self.survey.calendar), np.int32)
        for extent in extents.values():
            open_files[extent.rows.start : extent.rows.stop] += 1

        with tempfile.TemporaryDirectory(prefix="kunbatch-", dir=scratch) as folder:
            if open_files.max() <= _MOST_OPEN_FILES and all(extent.in_time_order for extent in extents.values()):
                cursors = [
                    Cursor(self._batches(file, rows), each.rows.start * symbols) for file, each in extents.items()
                ]
            else:
                batches = (batch for file in extents for batch in self._batches(file, rows))
                cursors = regroup(batches, sum(file.rows for file in extents), memory, Path(folder))
            for start in range(rows.start, rows.stop, chunk_rows):
                stop = min(start + chunk_rows, rows.stop)
                yield self._chunk(
                    start, stop, [batch for each in cursors for batch in each.take_before(stop * symbols)]
                )

    @cached_property
    def _numbers(self) -> dict[InputFile, int]:
        return {file: number for number, file in enumerate(self.source.files)}

    def _batches(self, file: InputFile, rows: range) -> Iterator[pa.RecordBatch]:
        """The file's bars on these rows, as: cell, file number, the wanted columns, the kept ones."""
        names = [self.source.column(file, name) for name in (*(each.column for each in self.wanted), *self.kept)]
        symbols = len(self.survey.symbols)
        for time, symbol, *columns in file.batches([*self.source.keys(file), *names]):
            cells = self.survey.cells_of(read_keys(time, symbol, self.source.time_unit, file.path))
            if cells.min() < 0:
                raise file.changed()
            inside = (cells >= rows.start * symbols) & (cells < rows.stop * symbols)
            if not inside.any():
                continue
            arrays = [pa.array(cells), pa.array(np.full(len(cells), self._numbers[file], np.int32))]
            arrays += [each.convert(column, self.precision) for each, column in zip(self.wanted, columns, strict=False)]
            arrays += [
                _as_kept(*each, file) for each in zip(columns[len(self.wanted) :], self.kept.values(), strict=True)
            ]
            batch = pa.record_batch(arrays, names=[str(index) for index in range(len(arrays))])
            yield batch if inside.all() else pc.filter(batch, inside)

    def _chunk(self, start: int, stop: int, batches: list[pa.RecordBatch]) -> Chunk:
        cells, files, *columns = by_cell(pa.Table.from_batches(batches)).columns
        cells = cells.to_numpy()
        if len(repeats := np.flatnonzero(cells[1:] == cells[:-1])):
            time, symbol = self.survey.name_cell(cells[repeats[0]])
            first, second = (self.source.files[files[repeats[0] + step].as_py()].path for step in (0, 1))
            where = f"twice in {first}" if first == second else f"in both {first} and {second}"
            raise UserError(f"duplicate row: {symbol!r} at {time} is {where}", hint="keep one row per time and symbol")
        values = tuple(column.to_numpy() for column in columns[: len(self.wanted)])
        cells = cells - start * len(self.survey.symbols)
        return Chunk(start, stop - start, self.survey.first_rows, cells, values, tuple(columns[len(self.wanted) :]))


def _as_kept(values: pa.Array, field: pa.Field, file: InputFile) -> pa.Array:
    try:
        return values.cast(field.type)
    except pa.ArrowException as error:
        message = f"column {field.name!r} of {file.path} cannot be kept unchanged as {field.type}: {error}"
        raise UserError(message, hint="give it one type in all files") from None
