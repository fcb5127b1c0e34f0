"""Opens the listed input files by reading their Parquet footers, which hold the schema and the row counts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.data.storage.file_batches import as_dataset, store_of
from kunbatch.data.storage.layouts import Layouts
from kunbatch.data.storage.listing import ListedFile
from kunbatch.data.storage.parquet_file import Footer, InputFile, damaged_error, opened
from kunbatch.data.storage.prefetch import MAX_READERS
from kunbatch.data.storage.schema_notes import NotesReader

# The number of local footers that one call into Arrow reads.
_FOOTERS_PER_CALL = 64
# An input of at most this many files, all of them local, is read file by file and without threads.
_MAX_FILES_WITHOUT_THREADS = 256


def _footers(files: Iterable[tuple[ListedFile, pq.FileMetaData, pa.Schema]]) -> Iterator[Footer]:
    """Build each file's Footer from its Parquet metadata and its schema. Consecutive files often share the schema."""
    notes = None
    for file, metadata, schema in files:
        if not (notes and notes.schema.equals(schema, check_metadata=True)):
            notes = NotesReader(schema)
            bare_schema = schema.remove_metadata()
        yield Footer(file.signature, _group_rows(file, metadata), bare_schema, notes.of_file(metadata))


def _group_rows(file: ListedFile, metadata: pq.FileMetaData) -> list[int]:
    """Return the number of rows in each of a file's row groups, after checking that they add up to its total."""
    group_rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    if sum(group_rows) != metadata.num_rows:
        cause = f"its footer counts {metadata.num_rows:,} rows, and its row groups {sum(group_rows):,}"
        raise damaged_error(file.path, cause)
    return group_rows


def _read_one(file: ListedFile) -> Footer:
    with opened(file.path) as parquet:
        return next(_footers([(file, parquet.metadata, parquet.schema_arrow)]))


def _read_batch(files: Sequence[ListedFile]) -> list[Footer]:
    """Read several footers in one call. If that fails, read them one by one, so that the error names the right file."""
    if len(files) > 1:
        with suppress(pa.ArrowException, OSError, UnicodeError):
            dataset = as_dataset([file.path for file in files], pa.schema([]))
            # Counting the rows makes Arrow read every footer and cache it in the file's fragment.
            dataset.count_rows(use_threads=False)
            fragments = zip(files, dataset.get_fragments(), strict=True)
            return list(_footers((file, fragment.metadata, fragment.physical_schema) for file, fragment in fragments))
    return list(map(_read_one, files))


def _read_all(files: Sequence[ListedFile]) -> list[Footer]:
    """Return the files' footers in order. Threads read them if there are many files or any remote ones."""
    is_remote = any(isinstance(file.path, Url) for file in files)
    if len(files) <= _MAX_FILES_WITHOUT_THREADS and not is_remote:
        return list(map(_read_one, files))
    batches: list[list[ListedFile]] = []
    for store, group in groupby(files, lambda file: store_of(file.path)):
        same_store = list(group)
        size = 1 if store else _FOOTERS_PER_CALL
        batches.extend(same_store[start : start + size] for start in range(0, len(same_store), size))
    with object_store.reading_pool(MAX_READERS, is_remote=is_remote) as pool:
        return list(chain.from_iterable(pool.map(_read_batch, batches)))


def open_files(found: Sequence[ListedFile], known: Mapping[str, Footer], layouts: Layouts) -> list[InputFile]:
    """Return an InputFile for each listed file that has at least one row.

    `known` maps file names to the footers that an earlier run read. Such a footer is reused if the file's signature
    has not changed.
    """
    unread = [file for file in found if file.name not in known or known[file.name].signature != file.signature]
    footers = dict(known)
    for file, footer in zip(unread, _read_all(unread), strict=True):
        footers[file.name] = footer
    return [layouts.file(file, footers[file.name]) for file in found if any(footers[file.name].row_group_sizes)]
