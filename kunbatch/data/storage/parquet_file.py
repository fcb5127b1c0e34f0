"""Reads the columns of one Parquet input file. Other input formats subclass its InputFile and RowGroupRun."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.data.storage.listing import FileSignature, ListedFile, Location
from kunbatch.data.storage.schema_notes import SchemaNotes
from kunbatch.data.storage.wide import Wide
from kunbatch.errors import BusyError, MachineError, UserError, listing, nearest

# The number of rows that one call into Arrow decodes. The number is large because every call hands Python's global
# interpreter lock to another thread. That handover takes longer than decoding a small batch.
BATCH_ROWS = 1 << 17
# Consecutive row groups are combined into one row-group run until it has at least this many rows.
GROUP_RUN_ROWS = 1 << 16
# In an object store, each row group is fetched whole if its row-group run has at most this many rows.
_MAX_PRE_BUFFERED_ROWS = 1 << 20
# The sizes of the read buffers. Larger row groups in an object store are fetched one buffer at a time.
_REMOTE_BUFFER_BYTES = 4 << 20
_LOCAL_BUFFER_BYTES = 1 << 18
_MIN_BUFFER_BYTES = 1 << 12
# The minimum number of stored rows in a batch of a wide file. Smaller batches would be slow, because each of the many
# columns costs a call into Arrow.
MIN_WIDE_ROWS = 256
# The unit for INT96 timestamps. In pyarrow's default, nanoseconds, Spark's 9999-12-31 overflows and becomes 1816.
INT96_UNIT = "us"
_TEXT_TYPE_IDS = {
    kind.id
    for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
}


def is_text(kind: pa.DataType) -> bool:
    """Return whether a type is one of Arrow's string or binary types."""
    return kind.id in _TEXT_TYPE_IDS


def cast(values: pa.Array, kind: pa.DataType, *, safe: bool = True) -> pa.Array:
    """Cast an array to a type. If it has that type already, skip the call into Arrow."""
    return values if values.type == kind else values.cast(kind, safe=safe)


def as_declared(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert a stored column to the type that its file's Layout declares for it."""
    if kind == pa.date32() and not pa.types.is_date(values.type) and not pa.types.is_dictionary(values.type):
        # The column is a pandas Period, stored as a 64-bit count of days. Arrow casts only 32-bit integers to dates.
        values = values.cast(pa.int64()).cast(pa.int32())
    elif pa.types.is_dictionary(values.type) and values.type.value_type == pa.string_view():
        # The column is a polars Categorical, which Arrow cannot decode as it is.
        values = values.cast(pa.dictionary(values.type.index_type, pa.string()))
    return cast(values, kind)


def damaged_error(path: Location, cause: str) -> UserError:
    """Return the error for a file that cannot be decoded as Parquet."""
    hint = "if it is still being copied, run again when the copy is complete; otherwise fetch it again or remove it"
    return UserError(f"{path} is damaged or not Parquet: {cause}", hint=hint)


def changed_error(path: Location) -> BusyError:
    """Return the error for an input file that has changed since the run listed it."""
    return BusyError(f"{path} changed during the run", hint="run again once the input is complete")


def repeated_column(path: Location, name: str) -> UserError:
    """Return the error for a file in which two columns have the same name."""
    return UserError(f"{path} has two columns named {name!r}", hint="write it again with one column of that name")


@contextmanager
def reading(path: Location) -> Iterator[None]:
    """Turn an exception that pyarrow raises while reading a file into an error that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(path, Url) and (store_error := object_store.store_error(error, path)):
            raise store_error from error
        # pyarrow also reports a damaged file as an OSError, but then without an errno.
        if isinstance(error, OSError) and error.errno:
            error_class = UserError if isinstance(error, FileNotFoundError | PermissionError) else MachineError
            raise error_class(f"cannot read {path}: {os.strerror(error.errno)}") from error
        cause = " ".join(str(error).split())
        if isinstance(error, pa.ArrowNotImplementedError) or "Not yet implemented" in cause:
            hint = "write it again with your library's default settings"
            raise UserError(f"{path} uses a part of Parquet that pyarrow cannot read: {cause}", hint=hint) from error
        raise damaged_error(path, cause) from error


@contextmanager
def opened(path: Location, *, contents: pa.Buffer | None = None, **options: Any) -> Iterator[pq.ParquetFile]:
    """Open a local or remote Parquet file, with errors that name it. `options` are passed to `pq.ParquetFile`.

    If `contents` holds the file's bytes, they are decoded and the file itself is not touched.
    """
    if contents is None:
        store, source = object_store.locate(path) if isinstance(path, Url) else (None, path)
    else:
        store, source = None, pa.BufferReader(contents)
    with (
        reading(path),
        pq.ParquetFile(source, filesystem=store, coerce_int96_timestamp_unit=INT96_UNIT, **options) as file,
    ):
        yield file


@dataclass(frozen=True)
class Footer:
    """The parts of an input file's Parquet footer that kunbatch uses. The manifest stores them for the next run."""

    # The footer is valid for as long as the file has this signature.
    signature: FileSignature
    # The number of rows in each row group.
    row_group_sizes: Sequence[int]
    schema: pa.Schema
    notes: SchemaNotes


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a file. All the files of a table that have the same columns share one Layout."""

    # The schema as the file stores it.
    stored: pa.Schema
    # The type of every column of the long table, including the columns that come from the file's path.
    types: Mapping[str, pa.DataType]
    # The names that more than one stored column has.
    repeated: Collection[str]
    # For a wide file: how its columns map to symbols and fields.
    wide: Wide | None = None
    # For a wide file: the name that the symbol column has once the file is converted to long form. None if the path
    # supplies the symbol.
    symbol_of_columns: str | None = None
    # A cache of the results of `InputFile.find`, by its arguments.
    spellings: dict[tuple[str, bool], str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class InputFile:
    """An input file whose footer has been read. Its rows are read through its `group_runs`."""

    listed: ListedFile
    footer: Footer
    layout: Layout
    # The columns that the file's path supplies, each with its value.
    from_path: Mapping[str, str | None]
    # The file's bytes, if they are kept in memory. See file_contents.py.
    contents: pa.Buffer | None = field(default=None, kw_only=True, repr=False)

    @property
    def path(self) -> Location:
        return self.listed.path

    @property
    def name(self) -> str:
        """The file's absolute path or full address."""
        return self.listed.name

    @property
    def is_in_memory(self) -> bool:
        """Whether the rows can be read without touching a disk or an object store."""
        return self.contents is not None

    @property
    def is_remote(self) -> bool:
        """Whether reading the rows takes requests to an object store."""
        return isinstance(self.path, Url) and not self.is_in_memory

    def has_changed(self) -> bool:
        """Return whether the file has changed since it was listed. A file in memory never changes."""
        return not self.is_in_memory and self.listed.has_changed()

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        """The type of every column of the file as a long table, by name."""
        return self.layout.types

    @property
    def width(self) -> int:
        """The most long-form rows that one stored row can produce: 1, or for a wide file its number of symbols."""
        return len(self.layout.wide.symbols) if self.layout.wide else 1

    @property
    def rows(self) -> int:
        """The number of rows as a long table. For a wide file this is an upper limit, as empty cells produce no row."""
        return sum(self.footer.row_group_sizes) * self.width

    def find(self, name: str, *, exact_first: bool) -> str:
        """Return the file's own spelling of a column name. Raise a UserError unless exactly one column matches.

        Case is ignored, but with `exact_first` a column with exactly this spelling is preferred. The name close also
        finds Qlib's $close, if no other column matches close.
        """
        if cached := self.layout.spellings.get((name, exact_first)):
            return cached
        matches = [column for column in self.types if column.casefold() == name.casefold()]
        if exact_first and name in matches:
            matches = [name]
        if not matches:
            matches = [column for column in self.types if column.casefold() == f"${name.casefold()}"]
        if not matches:
            hint = nearest(name, self.types, f"its columns are {listing(self.types)}")
            raise UserError(f"{self.path} has no column {name!r}", hint=hint)
        if len(matches) > 1:
            message = f"{self.path} has several columns that {name!r} could mean: {listing(matches)}"
            raise UserError(message, hint="name the column to use, in its exact spelling, under `input.columns`")
        if matches[0] in self.layout.repeated:
            raise repeated_column(self.path, matches[0])
        return self.layout.spellings.setdefault((name, exact_first), matches[0])

    @cached_property
    def group_runs(self) -> list[RowGroupRun]:
        """The file's row groups, combined into runs. Each run but the last has at least GROUP_RUN_ROWS rows."""
        group_runs = []
        start = 0
        rows = 0
        for stop, stored_rows in enumerate(self.footer.row_group_sizes, 1):
            rows += stored_rows * self.width
            is_last = stop == len(self.footer.row_group_sizes)
            if rows >= GROUP_RUN_ROWS or (rows and is_last):
                group_runs.append(RowGroupRun(self, range(start, stop), rows))
                start = stop
                rows = 0
        return group_runs

    @cached_property
    def metadata(self) -> pq.FileMetaData | None:
        """The parsed Parquet footer, kept so that each row-group run need not parse it.

        None if the file has only one row-group run.
        """
        if len(self.group_runs) == 1:
            return None
        with opened(self.path, contents=self.contents) as file:
            return file.metadata

    def stored_columns(self, names: Sequence[str | None]) -> list[str]:
        """Return the names that must be read from the file's data rather than from its path, without duplicates."""
        return list(dict.fromkeys(name for name in names if name is not None and name not in self.from_path))

    def dictionary_columns(self, symbol: str | None) -> list[str]:
        """Return the columns to read as dictionary arrays. Only a symbol column that is stored as text can qualify.

        Reusing the file's own dictionary saves hashing the symbol of every row.
        """
        if not symbol or self.layout.wide or symbol in self.from_path or symbol in self.footer.notes.delta_encoded:
            return []
        return [symbol] if is_text(self.types[symbol]) else []

    def value_in_path(self, name: str, symbol: str | None) -> str | None:
        """Return the value that the file's path supplies for a column. `symbol` names the symbol column.

        DuckDB writes a null as NULL in a folder's name. In the symbol column NULL stays text, as it may be a ticker.
        """
        value = self.from_path[name]
        return None if value == "NULL" and name != symbol else value

    def changed_error(self) -> BusyError:
        """Return the error to raise if this file has changed during the run."""
        return changed_error(self.path)


@dataclass(frozen=True, eq=False)
class RowGroupRun:
    """Consecutive row groups of one file: the smallest amount of input that is worth handing to a thread."""

    file: InputFile
    # The indices of the row groups.
    groups: range
    # The number of rows as a long table. For a wide file this is an upper limit.
    rows: int

    def batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        """Yield the rows in batches, each with one array for each of the named columns.

        The first two names are the time and the symbol. A joined table may lack one of the two. The missing column's
        name is then None, and its array holds nulls. Raise a BusyError if the file has changed since it was listed.
        """
        file = self.file
        # A remote file is not checked first, as that would cost one more request for each row-group run.
        if not file.is_remote and file.has_changed():
            raise file.changed_error()
        try:
            yield from self._long_batches(names)
        except UserError:
            if file.has_changed():
                raise file.changed_error() from None
            raise

    def _long_batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        """Yield the named columns in batches, converting a wide file to long form."""
        file = self.file
        wide = file.layout.wide
        from_data = file.stored_columns(names)
        stored_names = wide.stored(from_data) if wide else from_data
        for batch in self._stored_batches(stored_names, file.dictionary_columns(names[1])):
            if wide:
                batch = wide.melt(batch, from_data)
            if batch.num_rows:
                yield [self._column(batch, names, position) for position in range(len(names))]

    @property
    def _stored_rows_per_batch(self) -> int:
        return max(BATCH_ROWS // self.file.width, MIN_WIDE_ROWS) if self.file.layout.wide else BATCH_ROWS

    def _stored_batches(self, names: list[str], dictionary_columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield batches of columns as the file stores them, checking that the file still matches its footer."""
        file = self.file
        # Reading goes through a buffer, page by page, so a row group may be larger than memory.
        buffer_bytes = _REMOTE_BUFFER_BYTES if file.is_remote else _LOCAL_BUFFER_BYTES
        options = {
            # Each column has a buffer of its own, and a wide file has thousands of columns.
            # Bytes that are already in memory need no buffer.
            "buffer_size": 0 if file.is_in_memory else max(buffer_bytes // file.width, _MIN_BUFFER_BYTES),
            "contents": file.contents,
            "pre_buffer": file.is_remote and self.rows <= _MAX_PRE_BUFFERED_ROWS,
            "page_checksum_verification": True,
        }
        with opened(file.path, metadata=file.metadata, read_dictionary=dictionary_columns, **options) as parquet:
            group_rows = file.footer.row_group_sizes
            if parquet.metadata.num_rows != sum(group_rows) or parquet.num_row_groups != len(group_rows):
                raise file.changed_error()
            # Each row group has its own iterator, because pyarrow frees what it has read only when an iterator ends.
            for group in self.groups:
                rows = 0
                for batch in parquet.iter_batches(self._stored_rows_per_batch, [group], names, use_threads=False):
                    if not set(names) <= set(batch.schema.names):
                        raise file.changed_error()
                    rows += batch.num_rows
                    yield batch
                if rows != group_rows[group]:
                    raise damaged_error(
                        file.path, f"its footer counts {group_rows[group]:,} rows in a row group of {rows:,}"
                    )

    def _column(self, batch: pa.RecordBatch, names: Sequence[str | None], position: int) -> pa.Array:
        """Return the column `names[position]` for a batch: from the batch itself, from the path, or as nulls."""
        if (name := names[position]) is None:
            return pa.nulls(batch.num_rows)
        if name in self.file.from_path:
            return pa.repeat(pa.scalar(self.file.value_in_path(name, names[1]), pa.string()), batch.num_rows)
        values = batch.column(name)
        declared_type = self.file.types[name]
        is_encoded_symbol = position == 1 and pa.types.is_dictionary(values.type) and is_text(declared_type)
        return values if is_encoded_symbol else as_declared(values, declared_type)
