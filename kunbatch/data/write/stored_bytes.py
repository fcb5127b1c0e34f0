"""Compares two Parquet files, or one column of each, by their stored bytes and without decoding them.

Equal bytes prove equal values. Different bytes prove nothing, as the same values may be divided into other pages.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

# Files are compared in blocks of this size, which stay in the processor's cache.
_BLOCK_BYTES = 1 << 18
# Columns that differ usually do so from their start, so the first block is small.
_FIRST_BLOCK_BYTES = 1 << 12


def _are_equal(first: pa.NativeFile, first_start: int, second: pa.NativeFile, second_start: int, size: int) -> bool:
    """Return whether two open files have the same `size` bytes at these positions."""
    done = 0
    while done < size:
        count = min(size - done, _BLOCK_BYTES if done else _FIRST_BLOCK_BYTES)
        if first.read_at(count, first_start + done) != second.read_at(count, second_start + done):
            return False
        done += count
    return True


def are_identical(first_path: Path, second_path: Path) -> bool:
    """Return whether two files have exactly the same bytes."""
    with pa.OSFile(str(first_path)) as first, pa.OSFile(str(second_path)) as second:
        size = first.size()
        if size != second.size():
            return False
        # The footer records the formulas, so after an edit it differs even if most values do not.
        tail = max(0, size - _BLOCK_BYTES)
        return _are_equal(first, tail, second, tail, size - tail) and _are_equal(first, 0, second, 0, tail)


class _Extent(NamedTuple):
    """Where a file stores one row group of a column."""

    start: int
    size: int
    # What must also agree for equal bytes to mean equal values.
    form: tuple[object, ...]


def _extents(metadata: pq.FileMetaData, column: int) -> Iterator[_Extent]:
    """Yield a column's extent in each row group."""
    for number in range(metadata.num_row_groups):
        chunk = metadata.row_group(number).column(column)
        start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
        size = chunk.total_compressed_size
        yield _Extent(start, size, (size, chunk.physical_type, chunk.compression))


def _float_columns(metadata: pq.FileMetaData, names: Collection[str]) -> dict[str, int]:
    """Return the position of each named column that is a plain, nullable column of floats."""
    columns = enumerate(map(metadata.schema.column, range(metadata.num_columns)))
    return {
        column.name: position
        for position, column in columns
        if column.name in names
        and column.path == column.name
        and column.physical_type in ("FLOAT", "DOUBLE")
        and column.max_definition_level == 1
    }


def equal_columns(
    names: Collection[str], first_path: Path, first: pq.FileMetaData, second_path: Path, second: pq.FileMetaData
) -> set[str]:
    """Return those of the named columns that hold floats, and that two files store with the same bytes."""
    if first.num_row_groups != second.num_row_groups:
        return set()
    first_positions = _float_columns(first, names)
    second_positions = _float_columns(second, names)
    equal = set()
    with pa.OSFile(str(first_path)) as first_file, pa.OSFile(str(second_path)) as second_file:
        for name in first_positions.keys() & second_positions.keys():
            pairs = zip(_extents(first, first_positions[name]), _extents(second, second_positions[name]), strict=True)
            if all(
                one.form == other.form and _are_equal(first_file, one.start, second_file, other.start, one.size)
                for one, other in pairs
            ):
                equal.add(name)
    return equal
