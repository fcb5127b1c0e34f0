"""Reading small files together, in one call into Arrow, so that a file costs the interpreter next to nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import fs

from kunbatch.config import Url
from kunbatch.data.storage import object_store, parquet_file
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import INT96_UNIT, InputFile, RowGroupRun, as_declared, reading
from kunbatch.errors import UserError

T = TypeVar("T")

_MOST_FILES = 64


def store_of(path: Location) -> Url | None:
    return replace(path, key="") if isinstance(path, Url) else None


def as_dataset(paths: Sequence[Location], schema: pa.Schema, encoded: Sequence[str] = ()) -> Any:
    """Of files in one store."""
    # A run without small files need not wait for it.
    import pyarrow.dataset as ds

    places = [object_store.locate(path) if isinstance(path, Url) else (None, str(path)) for path in paths]
    options = {"pre_buffer": bool(places[0][0]), "page_checksum_verification": True, "arrow_extensions_enabled": True}
    parquet = ds.ParquetFileFormat(dictionary_columns=encoded, coerce_int96_timestamp_unit=INT96_UNIT, **options)
    return ds.FileSystemDataset.from_paths(
        [each for _, each in places], schema, parquet, places[0][0] or fs.LocalFileSystem()
    )


@dataclass(frozen=True, eq=False)
class FileBatch:
    """One piece; or several, each a whole file, with the same columns and in the same store."""

    group_runs: Sequence[RowGroupRun]

    @property
    def file(self) -> InputFile:
        return self.group_runs[0].file

    @cached_property
    def rows(self) -> int:
        return sum(group_run.rows for group_run in self.group_runs)

    def lengths(self, rows: int) -> list[int]:
        """Each piece's share of a batch."""
        return [group_run.rows for group_run in self.group_runs] if self.group_runs[1:] else [rows]

    def apply(self, work: Callable[[FileBatch], Iterator[T]]) -> Iterator[T]:
        """If it fails for several files, it is done for each, so that the error names the right one."""
        if not self.group_runs[1:]:
            return work(self)
        try:
            return iter(list(work(self)))
        except UserError:
            return (each for group_run in self.group_runs for each in work(FileBatch([group_run])))

    def batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        """As a piece's. Several files come as one batch."""
        if not self.group_runs[1:]:
            yield from self.group_runs[0].batches(names)
            return
        with reading(self.file.path):
            table = self._read(self.file.stored(names), encoded := self.file.encoded(names[1]))
            if len(table) != self.rows:
                raise UserError(self.file.changed().message)
            columns = [self._column(table, name, names[1]) for name in names]
            kinds = [pa.null() if name is None else self.file.types[name] for name in names]
            kinds[1] = columns[1].type if encoded or names[1] in self.file.from_path else kinds[1]
            columns = list(map(as_declared, columns, kinds))
        yield columns

    def _read(self, names: Sequence[str], encoded: Sequence[str]) -> pa.Table:
        fields = [self.file.layout.stored.field(name) for name in names]
        kinds = [pa.dictionary(pa.int32(), pa.binary()) if e.name in encoded else e.type for e in fields]
        schema = pa.schema(zip(names, kinds, strict=True))
        return as_dataset([group_run.file.path for group_run in self.group_runs], schema, encoded).to_table(
            use_threads=False
        )

    def _column(self, table: pa.Table, name: str | None, symbol: str | None) -> pa.Array:
        if name is None:
            return pa.nulls(self.rows)
        if name not in self.file.from_path:
            return table.column(name).combine_chunks()
        values = pa.array([group_run.file.value_in_path(name, symbol) for group_run in self.group_runs], pa.string())
        return values.dictionary_encode().take(
            np.arange(len(self.group_runs), dtype=np.int32).repeat(self.lengths(self.rows))
        )


def _kin(group_run: RowGroupRun) -> object:
    """The same for pieces that can be read together."""
    file = group_run.file
    return (file.layout, store_of(file.path)) if len(file.group_runs) == 1 and not file.layout.wide else group_run


def batch_files(group_runs: Iterable[RowGroupRun]) -> list[FileBatch]:
    """In the same order."""
    groups: list[list[RowGroupRun]] = []
    rows, kin = 0, None
    for group_run in group_runs:
        rows += group_run.rows
        last_kin, kin = kin, _kin(group_run)
        if kin != last_kin or rows > parquet_file.GROUP_RUN_ROWS or len(groups[-1]) == _MOST_FILES:
            groups.append([])
            rows = group_run.rows
        groups[-1].append(group_run)
    return list(map(FileBatch, groups))
