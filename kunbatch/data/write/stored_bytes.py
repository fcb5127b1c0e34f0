"""Compares two Parquet files, or one column of each, by their stored bytes and without decoding them.

Equal bytes prove equal values. Different bytes prove nothing, as the same values may be divided into other pages.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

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


class StoredFile(Protocol):
    """A Parquet file whose footer has been read."""

    path: Path
    metadata: pq.FileMetaData
    schema: pa.Schema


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


def equal_columns(names: Collection[str], first: StoredFile, second: StoredFile) -> set[str]:
    """Return those of the named columns that two files store with the same type and the same bytes."""
    # A struct is stored as several columns, which shifts the positions of the later ones.
    has_structs = any(file.metadata.num_columns != len(file.schema) for file in (first, second))
    if has_structs or first.metadata.num_row_groups != second.metadata.num_row_groups:
        return set()
    equal = set()
    with pa.OSFile(str(first.path)) as first_file, pa.OSFile(str(second.path)) as second_file:
        for name in names:
            position = first.schema.get_field_index(name)
            other_position = second.schema.get_field_index(name)
            if min(position, other_position) < 0 or first.schema.field(position) != second.schema.field(other_position):
                continue
            pairs = zip(_extents(first.metadata, position), _extents(second.metadata, other_position), strict=True)
            if all(
                one.form == other.form and _are_equal(first_file, one.start, second_file, other.start, one.size)
                for one, other in pairs
            ):
                equal.add(name)
    return equal
