"""Reads the footers of the input's files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, groupby

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.data.storage.file_batches import as_dataset, store_of
from kunbatch.data.storage.layouts import Layouts
from kunbatch.data.storage.listing import ListedFile
from kunbatch.data.storage.parquet_file import Footer, InputFile, damaged, opened
from kunbatch.data.storage.prefetch import MOST_READERS
from kunbatch.data.storage.schema_notes import notes_of

# From a disk, so many are read in one call into Arrow; but not if they are few in all.
_AT_ONCE, _FEW = 64, 256


def _footer(file: ListedFile, metadata: pq.FileMetaData, schema: pa.Schema) -> Footer:
    group_rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    if sum(group_rows) != metadata.num_rows:
        raise damaged(
            file.path, f"its footer counts {metadata.num_rows:,} rows, and its row groups {sum(group_rows):,}"
        )
    return Footer(file.signature, group_rows, schema.remove_metadata(), notes_of(schema, metadata))


def _read_one(file: ListedFile) -> Footer:
    with opened(file.path) as parquet:
        return _footer(file, parquet.metadata, parquet.schema_arrow)


def _read_some(files: Sequence[ListedFile]) -> list[Footer]:
    """If that fails they are read one by one, so that the error names the right one."""
    if files[1:]:
        with suppress(pa.ArrowException, OSError, UnicodeError):
            dataset = as_dataset([file.path for file in files], pa.schema([]))
            # It leaves each fragment its footer.
            dataset.count_rows(use_threads=False)
            fragments = zip(files, dataset.get_fragments(), strict=True)
            return [_footer(file, each.metadata, each.physical_schema) for file, each in fragments]
    return list(map(_read_one, files))


def _read_all(files: Sequence[ListedFile]) -> list[Footer]:
    is_remote = any(isinstance(file.path, Url) for file in files)
    if len(files) <= _FEW and not is_remote:
        return list(map(_read_one, files))
    runs = [(1 if store else _AT_ONCE, list(run)) for store, run in groupby(files, lambda file: store_of(file.path))]
    parts = [run[start : start + size] for size, run in runs for start in range(0, len(run), size)]
    pool = ThreadPoolExecutor(object_store.REQUESTS if is_remote else MOST_READERS)
    try:
        return list(chain.from_iterable(pool.map(_read_some, parts)))
    finally:
        pool.shutdown(cancel_futures=True)


def open_files(found: Sequence[ListedFile], known: Mapping[str, Footer], layouts: Layouts) -> list[InputFile]:
    """Those that hold rows. `known` are an earlier run's footers, by their files' names."""
    unknown = [file for file in found if file.name not in known or known[file.name].signature != file.signature]
    footers = {**known, **{file.name: each for file, each in zip(unknown, _read_all(unknown), strict=True)}}
    return [layouts.file(file, footers[file.name]) for file in found if any(footers[file.name].group_rows)]
