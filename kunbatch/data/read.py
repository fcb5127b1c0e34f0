"""The input as a stream of chunks."""

from __future__ import annotations

import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.files import InputFile, Piece, cast
from kunbatch.data.keys import read_keys
from kunbatch.data.panel import Chunk
from kunbatch.data.parallel import read_in_order
from kunbatch.data.regroup import Cursors, by_cell, regroup
from kunbatch.data.source import Source, Wanted
from kunbatch.data.survey import Survey
from kunbatch.errors import UserError

# Each open piece holds a batch and a page of every column. With more at one time, the input is regrouped instead.
_MOST_OPEN_PIECES = 4
# A bar's cell and file; and a guess for a kept column, which may be text.
_KEY_BYTES = 12
KEPT_BYTES = 16


@dataclass(frozen=True)
class Room:
    """Bytes for pieces that are read ahead; and for regrouping input that is split by symbol or unsorted."""

    ahead: int
    regrouping: int


@dataclass(frozen=True)
class Reader:
    source: Source
    survey: Survey
    wanted: Sequence[Wanted]
    # By the name in the config.
    kept: Mapping[str, pa.Field]
    precision: str
    skips_gaps: bool
    # The later rows that each chunk brings with it, as far as the calendar has them.
    ahead: int
    threads: int

    def chunks(self, cuts: Sequence[range], room: Room, scratch: Path | None) -> Generator[Chunk, None, None]:
        """One for each of the cuts, which follow one another. `scratch` is for regrouping."""
        survey, symbols = self.survey, len(self.survey.symbols)
        read = range(cuts[0].start, min(cuts[-1].stop + self.ahead, len(survey.calendar)))
        bars_so_far = np.zeros(symbols, np.int64)
        with self._cursors(read, room, scratch) as cursors:
            held: list[pa.RecordBatch] = []
            for cut in cuts:
                start, own, ahead = cut.start, len(cut), min(self.ahead, read.stop - cut.stop)
                held += cursors.take_before((cut.stop + ahead) * symbols)
                table = by_cell(pa.Table.from_batches(held))
                before = bars_so_far if self.skips_gaps else start - survey.first_rows
                chunk = Chunk(
                    start, own, before, *self._columns(table, start), ahead, self.skips_gaps, survey.wall_times[start:]
                )
                held = table.slice(chunk.bars).to_batches() if ahead else []
                if self.skips_gaps:
                    bars_so_far = bars_so_far + chunk.own_rows
                yield chunk

    @contextmanager
    def _cursors(self, rows: range, room: Room, scratch: Path | None) -> Iterator[Cursors]:
        extents = {
            piece: extent
            for piece, extent in sorted(self.survey.extents.items(), key=lambda item: item[1].rows.start)
            if extent.rows.start < rows.stop and extent.rows.stop > rows.start
        }
        # Those that a cut before each row would leave half read.
        left_open = np.zeros(len(self.survey.calendar), np.int32)
        for extent in extents.values():
            left_open[extent.rows.start + 1 : extent.rows.stop] += 1

        row_bytes = _KEY_BYTES + np.dtype(self.precision).itemsize * len(self.wanted) + KEPT_BYTES * len(self.kept)
        pieces = read_in_order(list(extents), partial(self._batches, rows), self.threads, room.ahead // row_bytes)
        with closing(pieces), tempfile.TemporaryDirectory(prefix="kunbatch-", dir=scratch) as folder:
            if left_open.max() <= _MOST_OPEN_PIECES and all(extent.in_time_order for extent in extents.values()):
                yield Cursors(pieces, [each.rows.start * len(self.survey.symbols) for each in extents.values()])
            else:
                total = sum(piece.rows for piece in extents)
                yield regroup(chain.from_iterable(pieces), total, room.regrouping, Path(folder))

    @cached_property
    def _unchanged(self) -> list[pa.Field | None]:
        """For each column read, the type that it keeps, if it is not turned into numbers at once."""
        keys = [self.source.key_field(each.column) if each.codes else None for each in self.wanted]
        return [*keys, *self.kept.values()]

    @cached_property
    def _numbers(self) -> dict[InputFile, int]:
        return {file: number for number, file in enumerate(self.source.files)}

    def _batches(self, rows: range, piece: Piece) -> Iterator[pa.RecordBatch]:
        """The piece's bars on these rows, as: cell, file number, the wanted columns, the kept ones."""
        file = piece.file
        names = [self.source.column(file, name) for name in (*(each.column for each in self.wanted), *self.kept)]
        first, end = (row * len(self.survey.symbols) for row in (rows.start, rows.stop))
        for time, symbol, *columns in piece.batches([*self.source.keys(file), *names]):
            cells = self.survey.cells_of(read_keys(time, symbol, self.source.time_unit, file.path))
            low, high = cells.min(), cells.max()
            if low < 0:
                raise file.changed()
            if high < first or low >= end:
                continue
            arrays = [pa.array(cells), pa.array(np.full(len(cells), self._numbers[file], np.int32))]
            arrays += [
                _cast_exactly(column, field, file) if field else self.wanted[index].convert(column, self.precision)
                for index, (column, field) in enumerate(zip(columns, self._unchanged, strict=True))
            ]
            batch = pa.record_batch(arrays, names=[str(index) for index in range(len(arrays))])
            if low < first or high >= end:
                batch = batch.filter((cells >= first) & (cells < end))
            if len(batch):
                yield batch

    def _columns(
        self, table: pa.Table, start: int
    ) -> tuple[NDArray[np.int64], tuple[NDArray[np.floating], ...], tuple[pa.ChunkedArray, ...]]:
        """The cells, the wanted columns and the kept ones."""
        cells, files, *columns = table.columns
        cells = cells.to_numpy()
        if len(repeats := np.flatnonzero(cells[1:] == cells[:-1])):
            time, symbol = self.survey.name_cell(cells[repeats[0]])
            numbers = sorted(files[repeats[0] + step].as_py() for step in (0, 1))
            first, second = (self.source.files[number].path for number in numbers)
            where = f"twice in {first}" if first == second else f"in both {first} and {second}"
            raise UserError(f"duplicate row: {symbol!r} at {time} is {where}", hint="keep one row per time and symbol")
        values = tuple(
            _codes(column, self.precision) if each.codes else column.to_numpy()
            for each, column in zip(self.wanted, columns, strict=False)
        )
        return cells - start * len(self.survey.symbols), values, tuple(columns[len(self.wanted) :])


def _codes(keys: pa.ChunkedArray, precision: str) -> NDArray[np.floating]:
    """A number for each distinct key. They hold within one chunk, which is all that a cross-section sees."""
    if pa.types.is_floating(keys.type):
        # Adding 0 turns -0 into 0.
        keys = pc.if_else(pc.is_finite(keys), pc.add(keys, 0.0), None)
    numbers = pc.dictionary_encode(keys.combine_chunks()).indices.fill_null(0).to_numpy()
    # Successive floats from 1 up: there are 2^30 of them, where whole numbers are exact only up to 2^24.
    codes = (numbers + np.float32(1).view(np.int32)).view(np.float32).astype(precision)
    return np.where(keys.is_valid().to_numpy(), codes, np.nan)


def _cast_exactly(values: pa.Array, field: pa.Field, file: InputFile) -> pa.Array:
    try:
        return cast(values, field.type)
    except pa.ArrowException as error:
        message = f"column {field.name!r} of {file.path} cannot be read unchanged as {field.type}: {error}"
        raise UserError(message, hint="give it one type in all files") from None
