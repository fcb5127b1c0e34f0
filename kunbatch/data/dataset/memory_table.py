"""Wraps an in-memory table as one input file, so that it is read and checked exactly as a file would be."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.key_columns import find_keys
from kunbatch.data.dataset.table import Source
from kunbatch.data.storage.layouts import Layouts
from kunbatch.data.storage.listing import ListedFile
from kunbatch.data.storage.parquet_file import Footer, InputFile, RowGroupRun, as_declared
from kunbatch.data.storage.schema_notes import NotesReader
from kunbatch.errors import UserError

# Messages show this in place of a file's path.
FRAME_NAME = Path("the frame")
# The rows of a row-group run, which is read as one batch. Threads spend less time waiting for each other on long ones.
_RUN_ROWS = 1 << 19


@dataclass(frozen=True, eq=False)
class _MemoryFile(InputFile):
    """An input file whose rows are in memory."""

    table: pa.Table
    # If set, the file consists of the table's rows at these positions, in this order.
    positions: NDArray[np.int64] | None = None
    # The columns that have already been put in the order of `positions`, by name.
    reordered: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)

    @property
    def is_in_memory(self) -> bool:
        return True

    @cached_property
    def group_runs(self) -> list[RowGroupRun]:
        """The table's rows in runs that threads can read side by side. A run's `groups` are its stored rows."""
        stored_rows = sum(self.footer.row_group_sizes)
        # Each run of a reordered table would concatenate the columns again, and each run of a wide one would make many
        # calls into Arrow.
        step = stored_rows if self.positions is not None or self.layout.wide else _RUN_ROWS
        runs = (range(start, min(start + step, stored_rows)) for start in range(0, stored_rows, step))
        return [_MemoryGroupRun(self, rows, len(rows) * self.width) for rows in runs]

    def column_parts(self, name: str, rows: range, part_rows: int) -> Iterator[pa.Array]:
        """Yield these rows of a stored column in parts of `part_rows` rows."""
        values = self.reordered.get(name, self.table[name])
        # The layout of a wide file has the types of its long form, and not those of its stored columns.
        data_type = values.type if self.layout.wide else self.types[name]
        if self.positions is None or name in self.reordered:
            for start in rows[::part_rows]:
                part = as_declared(values[start : min(start + part_rows, rows.stop)], data_type)
                yield part.chunk(0) if part.num_chunks == 1 else part.combine_chunks()
            return
        # Arrow would concatenate the chunks again for every `take`.
        values = as_declared(values, data_type)
        whole = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        for start in rows[::part_rows]:
            yield whole.take(self.positions[start : start + part_rows])


@dataclass(frozen=True, eq=False)
class _MemoryGroupRun(RowGroupRun):
    """Consecutive rows of an in-memory file."""

    file: _MemoryFile

    @property
    def _stored_rows_per_batch(self) -> int:
        return super()._stored_rows_per_batch if self.file.layout.wide else _RUN_ROWS

    def _stored_batches(self, names: list[str], dictionary_columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield batches of the table's columns."""
        columns = [self.file.column_parts(name, self.groups, self._stored_rows_per_batch) for name in names]
        for parts in zip(*columns, strict=True):
            yield pa.record_batch(list(parts), names)


def memory_file(table: pa.Table, name: Path, layouts: Layouts) -> _MemoryFile:
    """Return a long or wide table as an input file. Messages show `name` in place of a path."""
    if not len(table):
        raise UserError(f"no rows at all in {name}")
    listed = ListedFile(name, str(name), (), (0, 0, 0), is_settled=False)
    footer = Footer(listed.signature, [len(table)], table.schema, NotesReader(table.schema).of_schema)
    file = layouts.file(listed, footer)
    return _MemoryFile(listed, footer, file.layout, file.from_path, table)


def long_form(table: pa.Table, settings: TableSettings) -> pa.Table | None:
    """Convert a wide table, which has columns for each symbol, to a long table. Return None if it is already long."""
    file = memory_file(table, FRAME_NAME, Layouts(settings))
    if not (wide := file.layout.wide):
        return None
    (batch,) = table.combine_chunks().to_batches()
    return pa.Table.from_batches([wide.melt(batch, file.types)])


def memory_source(table: pa.Table, settings: TableSettings) -> Source:
    """Return a `Source` that reads a long in-memory table."""
    settings = replace(settings, wide=None)
    file = memory_file(table, FRAME_NAME, Layouts(settings))
    return Source([FRAME_NAME], [file], settings, *find_keys(file, settings))


def take_rows(source: Source, positions: NDArray[np.int64]) -> Source:
    """Return a `Source` that reads only these rows of a `memory_source`, in this order.

    Only the keys are copied now, because every scan reads them. Any other column is reordered as it is read.
    """
    (file,) = source.files
    assert isinstance(file, _MemoryFile) and file.positions is None
    key_names = file.stored_columns(source.key_names(file))
    keys = {name: as_declared(file.table[name], file.types[name]).take(positions) for name in key_names}
    footer = replace(file.footer, row_group_sizes=[len(positions)])
    return replace(source, files=[replace(file, footer=footer, positions=positions, reordered=keys)])
