"""One of the input's Parquet files, and reading columns from it."""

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

# Large, as each call into Arrow hands the interpreter's lock to another thread, which costs more than a small one does.
BATCH_ROWS = 1 << 17
GROUP_RUN_ROWS = 1 << 16
# A store is asked for a row group of up to so many rows at once, and for a larger one in parts of so many bytes.
_FETCHED_ROWS, _FETCHED_BYTES = 1 << 20, 4 << 20
_BUFFER_BYTES, _SMALLEST_BUFFER_BYTES = 1 << 18, 1 << 12
# A batch of a wide file has at least so many rows, as each of its columns costs a call into Arrow.
MIN_WIDE_ROWS = 256
# pyarrow's default is nanoseconds, in which Spark's 9999-12-31 wraps round to 1816.
INT96_UNIT = "us"
_MAP_IT = "name the one to use, in its exact spelling, under `input.columns`"


def is_text(kind: pa.DataType) -> bool:
    texts = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in texts


def cast(values: pa.Array, kind: pa.DataType, *, safe: bool = True) -> pa.Array:
    """Without a call into Arrow where there is nothing to do."""
    return values if values.type == kind else values.cast(kind, safe=safe)


def as_declared(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return a stored column in the type that its file's Layout gives it."""
    if kind == pa.date32() and not pa.types.is_date(values.type) and not pa.types.is_dictionary(values.type):
        # A pandas Period. Arrow casts only 32-bit integers to dates.
        values = values.cast(pa.int64()).cast(pa.int32())
    return cast(values, kind)


def damaged(path: Location, cause: str) -> UserError:
    hint = "if it is still being copied, run again when it is whole; otherwise fetch it again or remove it"
    return UserError(f"{path} is damaged or not Parquet: {cause}", hint=hint)


@contextmanager
def reading(path: Location) -> Iterator[None]:
    """Turns what pyarrow raises for a file into an error that names it."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(path, Url) and (failure := object_store.failure(error, path)):
            raise failure from error
        # pyarrow reports damage as an OSError too, but without a number.
        if isinstance(error, OSError) and error.errno:
            kind = UserError if isinstance(error, FileNotFoundError | PermissionError) else MachineError
            raise kind(f"cannot read {path}: {os.strerror(error.errno)}") from error
        cause = " ".join(str(error).split())
        if isinstance(error, pa.ArrowNotImplementedError) or "Not yet implemented" in cause:
            hint = "write it again with your library's default settings"
            raise UserError(f"{path} uses a part of Parquet that pyarrow cannot read: {cause}", hint=hint) from error
        raise damaged(path, cause) from error


@contextmanager
def opened(path: Location, **options: Any) -> Iterator[pq.ParquetFile]:
    store, name = object_store.locate(path) if isinstance(path, Url) else (None, path)
    with (
        reading(path),
        pq.ParquetFile(name, filesystem=store, coerce_int96_timestamp_unit=INT96_UNIT, **options) as file,
    ):
        yield file


@dataclass(frozen=True)
class Footer:
    """What is used of one. It holds as long as the file has this stamp."""

    signature: FileSignature
    group_rows: Sequence[int]
    schema: pa.Schema
    notes: SchemaNotes


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of all the files that have the same ones."""

    stored: pa.Schema
    # Every column, those that only a file's path gives included.
    types: Mapping[str, pa.DataType]
    repeated: Collection[str]
    # For files with columns for each symbol; and the name of the symbol in their long form, unless the path gives it.
    wide: Wide | None = None
    symbol_of_columns: str | None = None
    spellings: dict[tuple[str, bool], str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class InputFile:
    found: ListedFile
    footer: Footer
    layout: Layout
    from_path: Mapping[str, str | None]

    @property
    def path(self) -> Location:
        return self.found.path

    @property
    def name(self) -> str:
        return self.found.name

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return self.layout.types

    @property
    def width(self) -> int:
        """How many rows of the long table a stored row can give."""
        return len(self.layout.wide.symbols) if self.layout.wide else 1

    @property
    def rows(self) -> int:
        """At most so many, as a wide file's empty cells give none."""
        return sum(self.footer.group_rows) * self.width

    def find(self, name: str, *, exact_first: bool) -> str:
        """Return the file's own spelling of a column. Qlib's $close is found as close, if no other column is."""
        if known := self.layout.spellings.get((name, exact_first)):
            return known
        found = [each for each in self.types if each.casefold() == name.casefold()]
        found = [name] if exact_first and name in found else found
        found = found or [column for column in self.types if column.casefold() == f"${name.casefold()}"]
        if not found:
            hint = nearest(name, self.types, f"its columns are {listing(self.types)}")
            raise UserError(f"{self.path} has no column {name!r}", hint=hint)
        if len(found) > 1:
            raise UserError(f"{self.path} has several columns that {name!r} could mean: {listing(found)}", hint=_MAP_IT)
        if found[0] in self.layout.repeated:
            raise UserError(f"{self.path} has two columns named {found[0]!r}", hint="write it again with one")
        return self.layout.spellings.setdefault((name, exact_first), found[0])

    @cached_property
    def group_runs(self) -> list[RowGroupRun]:
        group_runs, first, rows = [], 0, 0
        for group, size in enumerate(self.footer.group_rows, 1):
            rows += size * self.width
            if rows >= GROUP_RUN_ROWS or (rows and group == len(self.footer.group_rows)):
                group_runs.append(RowGroupRun(self, range(first, group), rows))
                first, rows = group, 0
        return group_runs

    @cached_property
    def metadata(self) -> pq.FileMetaData | None:
        """Only of a file with several pieces, each of which would parse it again."""
        if len(self.group_runs) == 1:
            return None
        with opened(self.path) as file:
            return file.metadata

    def stored(self, names: Sequence[str | None]) -> list[str]:
        """Those that the file itself holds, each once."""
        return list(dict.fromkeys(name for name in names if name is not None and name not in self.from_path))

    def encoded(self, symbol: str | None) -> list[str]:
        """Return the columns to read as the file's dictionary: a symbol that is text, which spares hashing it."""
        if not symbol or self.layout.wide or symbol in self.from_path or symbol in self.footer.notes.delta_encoded:
            return []
        return [symbol] if is_text(self.types[symbol]) else []

    def value_in_path(self, name: str, symbol: str | None) -> str | None:
        """Return what the path says of a column. DuckDB names the folder of nulls NULL, which may be a ticker too."""
        value = self.from_path[name]
        return None if value == "NULL" and name != symbol else value

    def changed(self) -> BusyError:
        return changed(self.path)


def changed(path: Location) -> BusyError:
    return BusyError(f"{path} changed during the run", hint="run again once the input is complete")


@dataclass(frozen=True, eq=False)
class RowGroupRun:
    """Row groups of one file: as few as are worth a thread's while."""

    file: InputFile
    groups: range
    rows: int

    def batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        """The first two are the time and the symbol. A joined table may lack one, which then comes as nulls."""
        file, is_remote = self.file, isinstance(self.file.path, Url)
        # To ask a store first would be one more request for each piece.
        if not is_remote and file.found.has_changed():
            raise file.changed()
        try:
            yield from self._batches(names, is_remote)
        except UserError:
            if file.found.has_changed():
                raise file.changed() from None
            raise

    def _batches(self, names: Sequence[str | None], is_remote: bool) -> Iterator[list[pa.Array]]:
        file, wide = self.file, self.file.layout.wide
        own = file.stored(names)
        for batch in self._stored_batches(wide.stored(own) if wide else own, file.encoded(names[1]), is_remote):
            if wide:
                batch = wide.melt(batch, own)
            if batch.num_rows:
                yield [self._column(batch, names, position) for position in range(len(names))]

    def _stored_batches(self, stored: list[str], encoded: list[str], is_remote: bool) -> Iterator[pa.RecordBatch]:
        file = self.file
        # Buffered page by page, so that a row group larger than memory is no obstacle.
        buffer_bytes = _FETCHED_BYTES if is_remote else _BUFFER_BYTES
        options = {
            # Each column has a buffer of its own, and a wide file has thousands.
            "buffer_size": max(buffer_bytes // file.width, _SMALLEST_BUFFER_BYTES),
            "pre_buffer": is_remote and self.rows <= _FETCHED_ROWS,
            "page_checksum_verification": True,
        }
        batch_rows = max(BATCH_ROWS // file.width, MIN_WIDE_ROWS) if file.layout.wide else BATCH_ROWS
        with opened(file.path, metadata=file.metadata, read_dictionary=encoded, **options) as parquet:
            group_rows = file.footer.group_rows
            if parquet.metadata.num_rows != sum(group_rows) or parquet.num_row_groups != len(group_rows):
                raise file.changed()
            # pyarrow holds on to what it has read until its iterator ends.
            for group in self.groups:
                rows = 0
                for batch in parquet.iter_batches(batch_rows, [group], stored, use_threads=False):
                    if not set(stored) <= set(batch.schema.names):
                        raise file.changed()
                    rows += batch.num_rows
                    yield batch
                if rows != group_rows[group]:
                    raise damaged(file.path, f"its footer counts {group_rows[group]:,} rows in a row group of {rows:,}")

    def _column(self, batch: pa.RecordBatch, names: Sequence[str | None], position: int) -> pa.Array:
        if (name := names[position]) is None:
            return pa.nulls(batch.num_rows)
        if name in self.file.from_path:
            return pa.repeat(pa.scalar(self.file.value_in_path(name, names[1]), pa.string()), batch.num_rows)
        values, kind = batch.column(name), self.file.types[name]
        is_encoded_symbol = position == 1 and pa.types.is_dictionary(values.type) and is_text(kind)
        return values if is_encoded_symbol else as_declared(values, kind)
