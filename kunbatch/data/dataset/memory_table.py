"""Wraps an in-memory table as one input file, so that it is read and checked exactly as a file would be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.key_columns import find_keys
from kunbatch.data.dataset.table import Source
from kunbatch.data.storage.layouts import Layouts
from kunbatch.data.storage.listing import ListedFile
from kunbatch.data.storage.parquet_file import BATCH_ROWS, Footer, InputFile, RowGroupRun, as_declared
from kunbatch.data.storage.schema_notes import notes_of
from kunbatch.errors import UserError

# Messages show this in place of a file's path.
_NAME = Path("the frame")


@dataclass(frozen=True, eq=False)
class _MemoryFile(InputFile):
    """An input file whose rows are in memory."""

    table: pa.Table

    @cached_property
    def group_runs(self) -> list[RowGroupRun]:
        """One row-group run that covers the whole table."""
        return [_MemoryGroupRun(self, range(1), self.rows)]


@dataclass(frozen=True, eq=False)
class _MemoryGroupRun(RowGroupRun):
    """All rows of an in-memory file."""

    file: _MemoryFile

    def batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        """Yield the named columns, in batches of at most BATCH_ROWS rows."""
        table = self.file.table
        types = self.file.types
        for start in range(0, self.rows, BATCH_ROWS):
            yield [
                as_declared(table[name].slice(start, BATCH_ROWS), types[name]).combine_chunks()
                for name in names
                if name
            ]


def _as_file(table: pa.Table, settings: TableSettings) -> _MemoryFile:
    if not len(table):
        raise UserError(f"no rows at all in {_NAME}")
    listed = ListedFile(_NAME, str(_NAME), (), (0, 0, 0), is_settled=False)
    footer = Footer(listed.signature, [len(table)], table.schema, notes_of(table.schema, None))
    layout = Layouts(settings).file(listed, footer).layout
    return _MemoryFile(listed, footer, layout, {}, table)


def long_form(table: pa.Table, settings: TableSettings) -> pa.Table | None:
    """Convert a wide table, which has columns for each symbol, to a long table. Return None if it is already long."""
    file = _as_file(table, settings)
    if not (wide := file.layout.wide):
        return None
    (batch,) = table.combine_chunks().to_batches()
    return pa.Table.from_batches([wide.melt(batch, file.types)])


def memory_source(table: pa.Table, settings: TableSettings) -> Source:
    """Return a `Source` that reads a long in-memory table."""
    settings = replace(settings, wide=None)
    file = _as_file(table, settings)
    return Source([_NAME], [file], settings, *find_keys(file, settings))
