"""Builds the input record, the row counts and day hashes that let a later run detect changed input.

A day has a hash of its bars' keys, a hash for each column as the run reads it, and a hash of the bars that each join
matched. So two runs that read different columns can still compare those that both read. No hash depends on how the
input is split into files or chunks, nor on symbols that have no bar on that day.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_digest, xxh3_64_intdigest

from kunbatch.chunk import Chunk
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.storage.parquet_file import is_text

Values: TypeAlias = NDArray[Any] | pa.ChunkedArray


@dataclass(frozen=True)
class InputRecord:
    """Row counts and day hashes for each calendar row, up to the last row that was read. The manifest stores it."""

    # For each calendar row, the number of bars.
    bar_counts: NDArray[np.int32]
    # For each join and calendar row, the number of bars that the join matched.
    match_counts: NDArray[np.int32]
    # The last calendar row of each day that was hashed.
    day_ends: NDArray[np.int64]
    # For each of those days: the hash of the keys, and then one for each of the reader's columns and joins.
    hashes: NDArray[np.uint64]

    @classmethod
    def blank(cls, rows: int, columns: int, joins: int) -> InputRecord:
        """Return a record of this many calendar rows, with counts of 0 and no hashed day."""
        hashes = np.empty((0, 1 + columns + joins), np.uint64)
        return cls(np.zeros(rows, np.int32), np.zeros((joins, rows), np.int32), np.empty(0, np.int64), hashes)

    @classmethod
    def concatenate(cls, parts: Sequence[InputRecord]) -> InputRecord:
        """Concatenate the records of consecutive ranges of calendar rows."""
        starts = accumulate((len(part.bar_counts) for part in parts), initial=0)
        return cls(
            np.concatenate([part.bar_counts for part in parts]),
            np.concatenate([part.match_counts for part in parts], axis=-1),
            np.concatenate([part.day_ends + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.hashes for part in parts]),
        )

    def part(self, rows: range) -> InputRecord:
        """Return the record of only these calendar rows, which it numbers from 0."""
        selected = slice(rows.start, rows.stop)
        days = slice(*self.day_ends.searchsorted([rows.start, rows.stop]))
        day_ends = self.day_ends[days] - rows.start
        return InputRecord(self.bar_counts[selected], self.match_counts[:, selected], day_ends, self.hashes[days])

    def with_hashes(self, positions: Sequence[int]) -> InputRecord:
        """Return the record with only these of each day's hashes."""
        return replace(self, hashes=self.hashes[:, positions])

    def first_difference(self, other: InputRecord) -> int | None:
        """Return the first row on which the records' days end differently or with other hashes, or None."""
        common, own, others = np.intersect1d(self.day_ends, other.day_ends, return_indices=True)
        has_other_hashes = (self.hashes[own] != other.hashes[others]).any(axis=1)
        rows = np.concatenate([common[has_other_hashes], np.setxor1d(self.day_ends, other.day_ends)])
        return int(rows.min()) if len(rows) else None


class InputHasher:
    """Fills in an input record for `rows` from consecutive chunks."""

    def __init__(self, grid: Grid, rows: range, columns: int, joins: int) -> None:
        # The first calendar row that has not been added yet.
        self._next_row = rows.start
        self._ends_day = np.append(grid.ends_day[: max(rows.stop - 1, 0)], True)
        day_ends = np.flatnonzero(self._ends_day[rows.start : rows.stop]) + rows.start
        hashes = np.zeros((len(day_ends), 1 + columns + joins), np.uint64)
        self.input_record = replace(InputRecord.blank(rows.stop, columns, joins), day_ends=day_ends, hashes=hashes)
        self._days_done = 0
        # Days and local times are hashed too. A corrected calendar or UTC offset can move a bar to another day or time
        # of day without changing its values.
        self._calendar_columns = [grid.days.view(np.int64), grid.local_times.view(np.int64)]
        self._symbol_hashes = np.array(
            [xxh3_64_intdigest(str(symbol).encode()) for symbol in grid.symbols.to_pylist()], np.uint64
        )
        # If a day continues in the next chunk: for each of its hashes, a running hash of each of that hash's buffers.
        self._running_hashes: defaultdict[int, defaultdict[int, xxh3_64]] = defaultdict(lambda: defaultdict(xxh3_64))

    def add(self, chunk: Chunk, columns: Sequence[Values]) -> None:
        """Count and hash a chunk's rows, including its look-ahead rows. Rows that were already added are skipped.

        `columns` holds the columns that were read, followed by a mask of the matched bars for each join.
        """
        first = self._next_row
        stop = chunk.start + chunk.all_rows
        if first >= stop:
            return
        row_starts = chunk.row_starts
        new_row_starts = row_starts[first - chunk.start :]
        self.input_record.bar_counts[first:stop] = np.diff(new_row_starts)
        for counts, is_matched in zip(self.input_record.match_counts[::-1], columns[::-1], strict=False):
            counts[first:stop] = np.diff(np.flatnonzero(is_matched).searchsorted(new_row_starts))

        # The sum of the symbols' hashes identifies the set of symbols that have a bar on a row. A row's bars are sorted
        # by symbol, so the same set also determines which symbol each value belongs to.
        symbol_sums = self._symbol_sums(chunk)
        day_starts = np.flatnonzero(self._ends_day[first : stop - 1]) + first + 1
        for day_start, day_stop in pairwise([first, *day_starts.tolist(), stop]):
            rows = slice(day_start - chunk.start, day_stop - chunk.start)
            bars = slice(row_starts[rows.start], row_starts[rows.stop])
            keys = [symbol_sums[rows], *(column[day_start:day_stop] for column in self._calendar_columns)]
            all_buffers = [keys, *(_buffers_to_hash(column[bars]) for column in columns)]
            self._add_to_day(all_buffers, ends_day=self._ends_day[day_stop - 1])
        self._next_row = stop

    def _symbol_sums(self, chunk: Chunk) -> NDArray[np.uint64]:
        """Return, for each of a chunk's rows, the sum of the hashes of the symbols that have a bar."""
        sums = np.zeros(chunk.all_rows, np.uint64)
        rows = np.flatnonzero(np.diff(chunk.row_starts))
        sums[rows] = np.add.reduceat(self._symbol_hashes.take(chunk.symbol_of_each_bar()), chunk.row_starts[rows])
        return sums

    def _add_to_day(self, all_buffers: Sequence[Iterable[Any]], *, ends_day: bool) -> None:
        """Hash the next part of a day, given the buffers for each of the day's hashes.

        Each buffer is hashed by itself, as one hash over several would depend on where the chunks divide the day.
        """
        if ends_day and not self._running_hashes:
            # This gives the same digests as running hashes, in half the time.
            digests = [map(xxh3_64_digest, buffers) for buffers in all_buffers]
        else:
            for position, buffers in enumerate(all_buffers):
                for number, buffer in enumerate(buffers):
                    self._running_hashes[position][number].update(buffer)
            if not ends_day:
                return
            digests = [map(xxh3_64.digest, hashes.values()) for hashes in self._running_hashes.values()]
            self._running_hashes.clear()
        self.input_record.hashes[self._days_done] = [xxh3_64_intdigest(b"".join(parts)) for parts in digests]
        self._days_done += 1


def _buffers_to_hash(values: Values) -> Iterator[Any]:
    """Yield byte buffers that together determine the values.

    The buffers do not depend on how the values are sliced. For example, concatenating the first buffer of every slice
    produces the first buffer of the whole column.
    """
    if isinstance(values, np.ndarray):
        yield values
        return
    # Arrow leaves arbitrary bytes under a null, so the null mask and the valid values are hashed separately.
    array = values.combine_chunks()
    yield array.is_valid().to_numpy(zero_copy_only=False)
    if array.null_count == len(array):
        return
    data_type = array.type
    array = array.drop_null()
    if is_text(data_type) or pa.types.is_decimal(data_type):
        if pa.types.is_decimal(data_type):
            array = array.cast(pa.string())
        text = array.cast(pa.large_binary())
        _, offset_buffer, data_buffer = text.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, 8 * text.offset)
        yield np.diff(offsets)
        yield data_buffer[offsets[0] : offsets[-1]]
    elif pa.types.is_boolean(data_type):
        yield array.to_numpy(zero_copy_only=False)
    elif pa.types.is_primitive(data_type):
        yield array.buffers()[1].slice(array.offset * data_type.byte_width, len(array) * data_type.byte_width)
    else:
        yield "".join(f"{value!r}," for value in array.to_pylist()).encode()
