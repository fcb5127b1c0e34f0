"""A hash of each day's bars, as a run reads them. It depends on no file, chunk or symbol without a bar that day."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from kunbatch.chunk import Chunk
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.storage.parquet_file import is_text

Values: TypeAlias = NDArray[Any] | pa.ChunkedArray


@dataclass(frozen=True)
class InputRecord:
    """For each calendar row up to the last that was read: its bars, those that each join matched, and, on a day's
    last row, that day's hash.
    """

    bars: NDArray[np.int32]
    matches: NDArray[np.int32]
    hashes: NDArray[np.uint64]

    @classmethod
    def blank(cls, rows: int, joins: int) -> InputRecord:
        return cls(np.zeros(rows, np.int32), np.zeros((joins, rows), np.int32), np.zeros(rows, np.uint64))

    @classmethod
    def end_to_end(cls, parts: Sequence[InputRecord]) -> InputRecord:
        columns = zip(*((each.bars, each.matches, each.hashes) for each in parts), strict=True)
        return cls(*(np.concatenate(each, axis=-1) for each in columns))

    def part(self, rows: range) -> InputRecord:
        own = slice(rows.start, rows.stop)
        return InputRecord(self.bars[own], self.matches[:, own], self.hashes[own])


class InputHasher:
    """Fills in a ledger for `rows` from a stream's chunks."""

    def __init__(self, grid: Grid, rows: range, joins: int) -> None:
        self.input_record = InputRecord.blank(rows.stop, joins)
        # The first row that is yet to be added.
        self._reached = rows.start
        self._ends_day = np.append(grid.ends_day[: max(rows.stop - 1, 0)], True)
        # A corrected calendar or offset can move a bar to another day or time of day, and leave its values.
        self._clock = [grid.days.view(np.int64), grid.wall_times.view(np.int64)]
        self._names = np.array([xxh3_64_intdigest(str(each).encode()) for each in grid.symbols.to_pylist()], np.uint64)
        # A day may go on in the next chunk, so each run of bytes has a hash of its own until the day ends.
        self._open: defaultdict[tuple[int, int], xxh3_64] = defaultdict(xxh3_64)

    def add(self, chunk: Chunk, columns: Sequence[Values]) -> None:
        """Takes the rows read ahead too, and passes over those that it has. The joins' matches are the last columns."""
        first, stop = self._reached, chunk.start + chunk.all_rows
        if first >= stop:
            return
        # A time's bars are in the order of their symbols, so the sum of the names' hashes says whose each is.
        starts, whose = chunk.row_starts(), np.einsum("ts,s->t", chunk.has_bar, self._names)
        self.input_record.bars[first:stop] = np.diff(starts[first - chunk.start :])
        for counts, matched in zip(self.input_record.matches[::-1], columns[::-1], strict=False):
            counts[first:stop] = np.diff(np.flatnonzero(matched).searchsorted(starts[first - chunk.start :]))
        cuts = [first, *(np.flatnonzero(self._ends_day[first : stop - 1]) + first + 1).tolist(), stop]
        for low, high in pairwise(cuts):
            rows = slice(low - chunk.start, high - chunk.start)
            bars = slice(starts[rows.start], starts[rows.stop])
            hours = [times[low:high] for times in self._clock]
            for number, values in enumerate([whose[rows], *hours, *(each[bars] for each in columns)]):
                for part, run in enumerate(_runs(values)):
                    self._open[number, part].update(run)
            if self._ends_day[high - 1]:
                parts = (self._open.pop(key).digest() for key in sorted(self._open))
                self.input_record.hashes[high - 1] = xxh3_64_intdigest(b"".join(parts))
        self._reached = stop


def _runs(values: Values) -> Iterator[Any]:
    """Runs of bytes that say all of the values, and that go on in the same way however the values are cut."""
    if isinstance(values, np.ndarray):
        yield values
        return
    # What lies under a null is arbitrary.
    array = values.combine_chunks()
    yield array.is_valid().to_numpy(zero_copy_only=False)
    if array.null_count == len(array):
        return
    array, kind = array.drop_null(), array.type
    if is_text(kind) or pa.types.is_decimal(kind):
        text = (array if is_text(kind) else array.cast(pa.string())).cast(pa.large_binary())
        ends = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, 8 * text.offset)
        yield from (np.diff(ends), text.buffers()[2][ends[0] : ends[-1]])
    elif pa.types.is_boolean(kind):
        yield array.to_numpy(zero_copy_only=False)
    elif pa.types.is_primitive(kind):
        yield array.buffers()[1].slice(array.offset * kind.byte_width, len(array) * kind.byte_width)
    else:
        yield "".join(f"{value!r}," for value in array.to_pylist()).encode()
