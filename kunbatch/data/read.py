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

from kunbatch.data.digests import Digests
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
# A bar's cell and piece; and a guess for a kept column, which may be text.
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
    # The later rows that each chunk brings with it, as far as the horizon, at which the input is taken to end.
    ahead: int
    horizon: int
    threads: int

    def reach(self, rows: range) -> range:
        """All that is read for these rows."""
        return range(rows.start, min(rows.stop + self.ahead, self.horizon))

    def chunks(
        self,
        cuts: Sequence[range],
        room: Room,
        scratch: Path | None,
        digests: Digests | None = None,
        earlier_bars: NDArray[np.int64] | None = None,
    ) -> Generator[Chunk, None, None]:
        """One for each of the cuts, which follow one another.

        `scratch` is for regrouping. `earlier_bars` counts each symbol's before the first cut, where gaps are skipped.
        """
        survey, symbols = self.survey, len(self.survey.symbols)
        read = self.reach(range(cuts[0].start, cuts[-1].stop))
        bars_so_far = np.zeros(symbols, np.int64) if earlier_bars is None else earlier_bars
        with self._cursors(read, room, scratch) as cursors:
            held: list[pa.RecordBatch] = []
            for cut in cuts:
                start, ahead = cut.start, min(self.ahead, read.stop - cut.stop)
                held += cursors.take_before((cut.stop + ahead) * symbols)
                table = self._distinct(by_cell(pa.Table.from_batches(held, self._schema)))
                cells, _, *columns = table.columns
                columns = [
                    each if kept else each.to_numpy() for each, kept in zip(columns, self._unchanged, strict=True)
                ]
                chunk = Chunk(
                    start,
                    len(cut),
                    bars_so_far if self.skips_gaps else start - survey.first_rows,
                    cells.to_numpy() - start * symbols,
                    tuple(
                        _codes(column, self.precision) if each.codes else column
                        for each, column in zip(self.wanted, columns, strict=False)
                    ),
                    tuple(columns[len(self.wanted) :]),
                    ahead,
                    self.skips_gaps,
                    survey.wall_times[start : self.horizon],
                )
                if digests:
                    digests.add(chunk, columns)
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
    def _schema(self) -> pa.Schema:
        """Of a batch: the cell, the piece's number, the wanted columns, the kept ones."""
        kinds = [pa.int64(), pa.int32(), *(field.type if field else self.precision for field in self._unchanged)]
        return pa.schema((str(index), kind) for index, kind in enumerate(kinds))

    @cached_property
    def _numbers(self) -> dict[Piece, int]:
        """By their files' names, and then as a file holds them."""
        files = sorted(self.source.files, key=lambda file: Path(file.name))
        return {piece: number for number, piece in enumerate(piece for file in files for piece in file.pieces)}

    def _batches(self, rows: range, piece: Piece) -> Iterator[pa.RecordBatch]:
        """The piece's bars on these rows."""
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
            arrays = [pa.array(cells), pa.array(np.full(len(cells), self._numbers[piece], np.int32))]
            arrays += [
                _cast_exactly(column, field, file) if field else self.wanted[index].convert(column, self.precision)
                for index, (column, field) in enumerate(zip(columns, self._unchanged, strict=True))
            ]
            batch = pa.record_batch(arrays, schema=self._schema)
            if low < first or high >= end:
                batch = batch.filter((cells >= first) & (cells < end))
            if len(batch):
                yield batch

    def _distinct(self, table: pa.Table) -> pa.Table:
        """Of rows sorted by cell. Those of one piece and cell are in the order that the piece has them."""
        cells = table.column(0).to_numpy()
        if not (repeats := cells[1:] == cells[:-1]).any():
            return table
        numbers = table.column(1).to_numpy()
        if self.source.last_wins:
            return table.take(np.lexsort((numbers, cells))[np.append(~repeats, True)])
        at, pieces = int(repeats.argmax()), list(self._numbers)
        time, symbol = self.survey.name_cell(cells[at])
        first, second = (pieces[number].file.path for number in sorted(numbers[at : at + 2]))
        where = f"twice in {first}" if first == second else f"in both {first} and {second}"
        hint = "keep one row per time and symbol, or let the later one count with `input.on_duplicate: last`"
        raise UserError(f"duplicate row: {symbol!r} at {time} is {where}", hint=hint)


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
