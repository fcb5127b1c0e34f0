"""Groups small Parquet files into batches that Arrow reads in one call, to avoid Python overhead for each file."""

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

_MAX_FILES_PER_BATCH = 64
# A batch of several files has at most as many rows as this many row-group runs.
_GROUP_RUNS_PER_BATCH = 2


def store_of(path: Location) -> Url | None:
    """Return the address of the bucket that contains a file, or None for a local file."""
    return replace(path, key="") if isinstance(path, Url) else None


def as_dataset(
    files: Sequence[Location] | Sequence[pa.Buffer], schema: pa.Schema, dictionary_columns: Sequence[str] = ()
) -> Any:
    """Return an Arrow dataset of Parquet files. The files must all be local, in one bucket, or given as their bytes."""
    # This import is slow, and a run without small files does not use it.
    import pyarrow.dataset as ds

    file_format = ds.ParquetFileFormat(
        dictionary_columns=dictionary_columns,
        coerce_int96_timestamp_unit=INT96_UNIT,
        pre_buffer=isinstance(files[0], Url),
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    if isinstance(files[0], pa.Buffer):
        return ds.FileSystemDataset([file_format.make_fragment(contents) for contents in files], schema, file_format)
    located = [object_store.locate(path) if isinstance(path, Url) else (None, str(path)) for path in files]
    store = located[0][0]
    names = [name for _, name in located]
    return ds.FileSystemDataset.from_paths(names, schema, file_format, store or fs.LocalFileSystem())


@dataclass(frozen=True, eq=False)
class FileBatch:
    """The rows that one thread reads at a time: a single row-group run, or several small files.

    If there are several files, each is one whole row-group run, and all have the same columns. They are all local, or
    all in the same bucket.
    """

    group_runs: Sequence[RowGroupRun]

    @property
    def file(self) -> InputFile:
        """The first file. All the files of the batch share its layout."""
        return self.group_runs[0].file

    @cached_property
    def rows(self) -> int:
        """The total number of rows. For a wide file, this is an upper limit."""
        return sum(group_run.rows for group_run in self.group_runs)

    @property
    def _has_several_files(self) -> bool:
        return len(self.group_runs) > 1

    def lengths(self, rows: int) -> list[int]:
        """Return how many rows each row-group run contributes to a batch of `rows` rows from `batches`."""
        return [group_run.rows for group_run in self.group_runs] if self._has_several_files else [rows]

    def apply(self, work: Callable[[FileBatch], Iterator[T]]) -> Iterator[T]:
        """Call `work` on this batch, and return its results.

        If the batch has several files and `work` raises a UserError, `work` is repeated file by file, so that the error
        names the right file.
        """
        if not self._has_several_files:
            return work(self)
        try:
            return iter(list(work(self)))
        except UserError:
            return (result for group_run in self.group_runs for result in work(FileBatch([group_run])))

    def batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        """Yield the named columns in batches, as `RowGroupRun.batches` does. Several files arrive as one batch."""
        if not self._has_several_files:
            yield from self.group_runs[0].batches(names)
            return
        symbol = names[1]
        with reading(self.file.path):
            dictionary_columns = self.file.dictionary_columns(symbol)
            table = self._read(self.file.stored_columns(names), dictionary_columns)
            if len(table) != self.rows:
                raise UserError(self.file.changed_error().message)
            columns = [self._column(table, name, symbol) for name in names]
            types = [pa.null() if name is None else self.file.types[name] for name in names]
            if dictionary_columns or symbol in self.file.from_path:
                # The symbol column is dictionary-encoded, and stays so.
                types[1] = columns[1].type
            columns = list(map(as_declared, columns, types))
        yield columns

    def _read(self, names: Sequence[str], dictionary_columns: Sequence[str]) -> pa.Table:
        """Read these stored columns from all the files, in one call into Arrow."""
        fields = [self.file.layout.stored.field(name) for name in names]
        dictionary_type = pa.dictionary(pa.int32(), pa.binary())
        types = [dictionary_type if field.name in dictionary_columns else field.type for field in fields]
        schema = pa.schema(zip(names, types, strict=True))
        files = [group_run.file for group_run in self.group_runs]
        sources = [file.contents if file.is_in_memory else file.path for file in files]
        return as_dataset(sources, schema, dictionary_columns).to_table(use_threads=False)

    def _column(self, table: pa.Table, name: str | None, symbol: str | None) -> pa.Array:
        """Return one column of the batch, from the stored data or the files' paths. If `name` is None, return nulls."""
        if name is None:
            return pa.nulls(self.rows)
        if name not in self.file.from_path:
            return table.column(name).combine_chunks()
        values = pa.array([group_run.file.value_in_path(name, symbol) for group_run in self.group_runs], pa.string())
        file_of_row = np.arange(len(self.group_runs), dtype=np.int32).repeat(self.lengths(self.rows))
        return values.dictionary_encode().take(file_of_row)


def _batching_key(group_run: RowGroupRun) -> object:
    """Return a value that is equal for two row-group runs only if they can be read together."""
    file = group_run.file
    if len(file.group_runs) == 1 and not file.layout.wide:
        return file.layout, store_of(file.path)
    return group_run


def batch_files(group_runs: Iterable[RowGroupRun]) -> list[FileBatch]:
    """Group consecutive row-group runs into file batches, keeping their order."""
    batches: list[list[RowGroupRun]] = []
    rows = 0
    previous_key = None
    most_rows = _GROUP_RUNS_PER_BATCH * parquet_file.GROUP_RUN_ROWS
    for group_run in group_runs:
        rows += group_run.rows
        key = _batching_key(group_run)
        if key != previous_key or rows > most_rows or len(batches[-1]) == _MAX_FILES_PER_BATCH:
            batches.append([])
            rows = group_run.rows
        batches[-1].append(group_run)
        previous_key = key
    return list(map(FileBatch, batches))
