"""A table in memory, made to look like one input file, so that it is read and refused as a file would be."""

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

# What messages call it.
_NAME = Path("the frame")


@dataclass(frozen=True, eq=False)
class _MemoryFile(InputFile):
    table: pa.Table

    @cached_property
    def group_runs(self) -> list[RowGroupRun]:
        return [_MemoryGroupRun(self, range(1), self.rows)]


@dataclass(frozen=True, eq=False)
class _MemoryGroupRun(RowGroupRun):
    file: _MemoryFile

    def batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        table, types = self.file.table, self.file.types
        for start in range(0, self.rows, BATCH_ROWS):
            parts = ((table[name].slice(start, BATCH_ROWS), types[name]) for name in names if name)
            yield [as_declared(values, kind).combine_chunks() for values, kind in parts]


def _file(table: pa.Table, settings: TableSettings) -> _MemoryFile:
    if not len(table):
        raise UserError(f"no rows at all in {_NAME}")
    found = ListedFile(_NAME, str(_NAME), (), (0, 0, 0), is_settled=False)
    footer = Footer(found.signature, [len(table)], table.schema, notes_of(table.schema, None))
    return _MemoryFile(found, footer, Layouts(settings).file(found, footer).layout, {}, table)


def long_form(table: pa.Table, settings: TableSettings) -> pa.Table | None:
    """Return a table that has columns for each symbol as a long one, or None if it is long."""
    file = _file(table, settings)
    if not (wide := file.layout.wide):
        return None
    (batch,) = table.combine_chunks().to_batches()
    return pa.Table.from_batches([wide.melt(batch, file.types)])


def memory_source(table: pa.Table, settings: TableSettings) -> Source:
    """Return a long table as a source."""
    settings = replace(settings, wide=None)
    file = _file(table, settings)
    return Source([_NAME], [file], settings, *find_keys(file, settings))
