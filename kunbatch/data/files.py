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
from kunbatch.data import stores
from kunbatch.data.listing import Found, Location, Stamp
from kunbatch.errors import BusyError, MachineError, UserError, listing, nearest

# Large, as each call into Arrow hands the interpreter's lock to another thread, which costs more than a small one does.
BATCH_ROWS = 1 << 17
PIECE_ROWS = 1 << 16
# A store is asked for a row group of up to so many rows at once, and for a larger one in parts of so many bytes.
_FETCHED_ROWS, _FETCHED_BYTES = 1 << 20, 4 << 20
_MAP_IT = "name the one to use, in its exact spelling, under `input.columns`"


def is_text(kind: pa.DataType) -> bool:
    texts = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in texts


def cast(values: pa.Array, kind: pa.DataType, *, safe: bool = True) -> pa.Array:
    """Without a call into Arrow where there is nothing to do."""
    return values if values.type == kind else values.cast(kind, safe=safe)


@contextmanager
def reading(path: Location) -> Iterator[None]:
    """Turns what pyarrow raises for a file into an error that names it."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(path, Url) and (failure := stores.failure(error, path)):
            raise failure from error
        # pyarrow reports damage as an OSError too, but without a number.
        if isinstance(error, OSError) and error.errno:
            kind = UserError if isinstance(error, FileNotFoundError | PermissionError) else MachineError
            raise kind(f"cannot read {path}: {os.strerror(error.errno)}") from error
        hint = "if it is still being copied, run again when it is whole; otherwise fetch it again or remove it"
        raise UserError(f"{path} is damaged or not Parquet: {' '.join(str(error).split())}", hint=hint) from error


@contextmanager
def opened(path: Location, **options: Any) -> Iterator[pq.ParquetFile]:
    store, name = stores.locate(path) if isinstance(path, Url) else (None, path)
    with reading(path), pq.ParquetFile(name, filesystem=store, **options) as file:
        yield file


@dataclass(frozen=True)
class Footer:
    """What is used of one. It holds as long as the file has this stamp."""

    stamp: Stamp
    group_rows: Sequence[int]
    schema: pa.Schema


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of all the files that have the same ones."""

    stored: pa.Schema
    # Every column, those that only a file's path gives included.
    types: Mapping[str, pa.DataType]
    repeated: Collection[str]
    # In files that kunbatch wrote: the columns that look ahead.
    labels: Sequence[str]
    spellings: dict[tuple[str, bool], str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class InputFile:
    found: Found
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
    def rows(self) -> int:
        return sum(self.footer.group_rows)

    def find(self, name: str, *, exact_first: bool) -> str:
        """The file's own spelling of a column."""
        if known := self.layout.spellings.get((name, exact_first)):
            return known
        found = [each for each in self.types if each.casefold() == name.casefold()]
        found = [name] if exact_first and name in found else found
        if not found:
            hint = nearest(name, self.types, f"its columns are {listing(self.types)}")
            raise UserError(f"{self.path} has no column {name!r}", hint=hint)
        if len(found) > 1:
            raise UserError(f"{self.path} has several columns that {name!r} could mean: {listing(found)}", hint=_MAP_IT)
        if found[0] in self.layout.repeated:
            raise UserError(f"{self.path} has two columns named {found[0]!r}", hint="write it again with one")
        return self.layout.spellings.setdefault((name, exact_first), found[0])

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces, first, rows = [], 0, 0
        for group, size in enumerate(self.footer.group_rows, 1):
            rows += size
            if rows >= PIECE_ROWS or (rows and group == len(self.footer.group_rows)):
                pieces.append(Piece(self, range(first, group), rows))
                first, rows = group, 0
        return pieces

    @cached_property
    def metadata(self) -> pq.FileMetaData | None:
        """Only of a file with several pieces, each of which would parse it again."""
        if len(self.pieces) == 1:
            return None
        with opened(self.path) as file:
            return file.metadata

    def stored(self, names: Sequence[str | None]) -> list[str]:
        """Those that the file itself holds, each once."""
        return list(dict.fromkeys(name for name in names if name is not None and name not in self.from_path))

    def encoded(self, symbol: str | None) -> list[str]:
        """A symbol that is text is read as the file's dictionary, which spares hashing it."""
        return [symbol] if symbol and symbol not in self.from_path and is_text(self.types[symbol]) else []

    def changed(self) -> BusyError:
        return changed(self.path)


def changed(path: Location) -> BusyError:
    return BusyError(f"{path} changed during the run", hint="run again once the input is complete")


@dataclass(frozen=True, eq=False)
class Piece:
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
        file, stored, encoded = self.file, self.file.stored(names), self.file.encoded(names[1])
        # Buffered page by page, so that a row group larger than memory is no obstacle.
        options = {
            "buffer_size": _FETCHED_BYTES if is_remote else 1 << 18,
            "pre_buffer": is_remote and self.rows <= _FETCHED_ROWS,
            "page_checksum_verification": True,
        }
        with opened(file.path, metadata=file.metadata, read_dictionary=encoded, **options) as parquet:
            if parquet.metadata.num_rows != file.rows or parquet.num_row_groups != len(file.footer.group_rows):
                raise file.changed()
            # pyarrow holds on to what it has read until its iterator ends.
            for group in self.groups:
                for batch in parquet.iter_batches(BATCH_ROWS, [group], stored, use_threads=False):
                    if batch.num_rows:
                        symbols = batch.column(names[1]) if encoded else self._column(batch, names[1])
                        times, *others = (self._column(batch, name) for name in (names[0], *names[2:]))
                        yield [times, symbols, *others]

    def _column(self, batch: pa.RecordBatch, name: str | None) -> pa.Array:
        if name is None:
            return pa.nulls(batch.num_rows)
        if name in self.file.from_path:
            return pa.repeat(pa.scalar(self.file.from_path[name], pa.string()), batch.num_rows)
        if batch.schema.get_field_index(name) < 0:
            raise self.file.changed()
        return cast(batch.column(name), self.file.types[name])
