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
from kunbatch.data.storage.parquet_file import INT96_UNIT, InputFile, Piece, as_declared, reading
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
class Bundle:
    """One piece; or several, each a whole file, with the same columns and in the same store."""

    pieces: Sequence[Piece]

    @property
    def file(self) -> InputFile:
        return self.pieces[0].file

    @cached_property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def lengths(self, rows: int) -> list[int]:
        """Each piece's share of a batch."""
        return [piece.rows for piece in self.pieces] if self.pieces[1:] else [rows]

    def apply(self, work: Callable[[Bundle], Iterator[T]]) -> Iterator[T]:
        """If it fails for several files, it is done for each, so that the error names the right one."""
        if not self.pieces[1:]:
            return work(self)
        try:
            return iter(list(work(self)))
        except UserError:
            return (each for piece in self.pieces for each in work(Bundle([piece])))

    def batches(self, names: Sequence[str | None]) -> Iterator[list[pa.Array]]:
        """As a piece's. Several files come as one batch."""
        if not self.pieces[1:]:
            yield from self.pieces[0].batches(names)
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
        return as_dataset([piece.file.path for piece in self.pieces], schema, encoded).to_table(use_threads=False)

    def _column(self, table: pa.Table, name: str | None, symbol: str | None) -> pa.Array:
        if name is None:
            return pa.nulls(self.rows)
        if name not in self.file.from_path:
            return table.column(name).combine_chunks()
        values = pa.array([piece.file.value_in_path(name, symbol) for piece in self.pieces], pa.string())
        return values.dictionary_encode().take(
            np.arange(len(self.pieces), dtype=np.int32).repeat(self.lengths(self.rows))
        )


def _kin(piece: Piece) -> object:
    """The same for pieces that can be read together."""
    file = piece.file
    return (file.layout, store_of(file.path)) if len(file.pieces) == 1 and not file.layout.wide else piece


def bundled(pieces: Iterable[Piece]) -> list[Bundle]:
    """In the same order."""
    groups: list[list[Piece]] = []
    rows, kin = 0, None
    for piece in pieces:
        rows += piece.rows
        last_kin, kin = kin, _kin(piece)
        if kin != last_kin or rows > parquet_file.PIECE_ROWS or len(groups[-1]) == _MOST_FILES:
            groups.append([])
            rows = piece.rows
        groups[-1].append(piece)
    return list(map(Bundle, groups))
