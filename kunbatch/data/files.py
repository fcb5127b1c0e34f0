"""Finding the input's files, and reading columns from one."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.errors import BusyError, MachineError, UserError, listing, nearest

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Large, as each call into Arrow hands the interpreter's lock to another thread, which costs more than a small one does.
BATCH_ROWS = 1 << 17
_PIECE_ROWS = 1 << 16
_COARSEST_TICK = 2 * 10**9
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAP_IT = "name the one to use, in its exact spelling, under `input.columns`"


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def is_text(kind: pa.DataType) -> bool:
    texts = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in texts


def cast(values: pa.Array, kind: pa.DataType, *, safe: bool = True) -> pa.Array:
    """Without a call into Arrow where there is nothing to do."""
    return values if values.type == kind else values.cast(kind, safe=safe)


def _plain(kind: pa.DataType) -> pa.DataType:
    """One type for the same values, however the writer chose to hold them."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _stamp(path: Path) -> tuple[int, int, int]:
    """With the time of its last change of any kind, which a copy that keeps the modification time cannot set."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(stamp: tuple[int, int, int]) -> bool:
    """A file system that counts whole seconds gives a second change, soon after the first, the same stamp."""
    return bool(stamp[2] % 10**9) or time.time_ns() - stamp[2] > _COARSEST_TICK


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what pyarrow raises for a file into an error that names it."""
    try:
        yield
    except MemoryError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"cannot read {path}: {os.strerror(error.errno or 0)}") from error
    except (pa.ArrowException, OSError, UnicodeError) as error:
        # pyarrow reports damage as an OSError too, but without a number.
        if isinstance(error, OSError) and error.errno:
            raise MachineError(f"cannot read {path}: {os.strerror(error.errno)}") from error
        hint = "if it is still being copied, run again when it is whole; otherwise fetch it again or remove it"
        raise UserError(f"{path} is damaged or not Parquet: {' '.join(str(error).split())}", hint=hint) from error


@dataclass(frozen=True, eq=False)
class InputFile:
    path: Path
    group_rows: Sequence[int]
    # Every column, those that only its path gives included.
    types: Mapping[str, pa.DataType]
    from_path: Mapping[str, str | None]
    repeated: Collection[str]
    stamp: tuple[int, int, int]
    # Whether any later change would alter the stamp.
    is_settled: bool
    # Only of a file with several pieces, each of which would parse it again.
    footer: pq.FileMetaData | None

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    @cached_property
    def name(self) -> str:
        """The same from any working folder."""
        return os.path.abspath(self.path)  # noqa: PTH100 (Path.resolve would follow links, and change the order of names)

    def find(self, name: str, *, exact_first: bool) -> str:
        """The file's own spelling of a column."""
        found = [each for each in self.types if each.casefold() == name.casefold()]
        found = [name] if exact_first and name in found else found
        if not found:
            hint = nearest(name, self.types, f"its columns are {listing(self.types)}")
            raise UserError(f"{self.path} has no column {name!r}", hint=hint)
        if len(found) > 1:
            raise UserError(f"{self.path} has several columns that {name!r} could mean: {listing(found)}", hint=_MAP_IT)
        if found[0] in self.repeated:
            raise UserError(f"{self.path} has two columns named {found[0]!r}", hint="write it again with one")
        return found[0]

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces, first, rows = [], 0, 0
        for group, size in enumerate(self.group_rows, 1):
            rows += size
            if rows >= _PIECE_ROWS or (rows and group == len(self.group_rows)):
                pieces.append(Piece(self, range(first, group), rows))
                first, rows = group, 0
        return pieces

    def check_unchanged(self) -> None:
        if not self.path.exists() or _stamp(self.path) != self.stamp:
            raise self.changed()

    def changed(self) -> BusyError:
        return BusyError(f"{self.path} changed during the run", hint="run again once the input is complete")


@dataclass(frozen=True, eq=False)
class Piece:
    """Row groups of one file: as few as are worth a thread's while."""

    file: InputFile
    groups: range
    rows: int

    def batches(self, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        """The first two are the keys. A symbol that is text comes as the file's dictionary, which spares hashing it."""
        file, symbol = self.file, names[1]
        encoded = [symbol] if symbol not in file.from_path and is_text(file.types[symbol]) else []
        stored = list(dict.fromkeys(name for name in names if name not in file.from_path))
        file.check_unchanged()
        # Buffered page by page, so that a row group larger than memory is no obstacle.
        options = {"buffer_size": 1 << 18, "pre_buffer": False, "page_checksum_verification": True}
        with (
            reading(file.path),
            pq.ParquetFile(file.path, metadata=file.footer, read_dictionary=encoded, **options) as opened,
        ):
            # pyarrow holds on to what it has read until its iterator ends.
            for group in self.groups:
                for batch in opened.iter_batches(BATCH_ROWS, [group], stored, use_threads=False):
                    if batch.num_rows:
                        symbols = batch.column(symbol) if encoded else self._column(batch, symbol)
                        times, *others = (self._column(batch, name) for name in (names[0], *names[2:]))
                        yield [times, symbols, *others]

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        if name in self.file.from_path:
            return pa.repeat(pa.scalar(self.file.from_path[name], pa.string()), batch.num_rows)
        return cast(batch.column(name), self.file.types[name])


def find_files(paths: Sequence[Path], skipped: Collection[Path], *, symbol_from_name: bool) -> list[InputFile]:
    """The files that hold rows, in name order. `skipped` are resolved folders, such as the run's own output."""
    found: dict[Path, tuple[Path, Path]] = {}
    for path in paths:
        matches = sorted(_matches(path, skipped))
        if not matches:
            message = (
                f"no Parquet file in {path}" if path.is_dir() else f"the input {path} does not exist or matches nothing"
            )
            raise UserError(message, hint="paths in a config are relative to the config file")
        for file, root in matches:
            found.setdefault(file.resolve(), (file, root))
    files = [each for file, root in found.values() if (each := _open(file, root, symbol_from_name)).rows]
    if not files:
        raise UserError(f"no rows at all in {', '.join(map(str, paths))}", hint="check the job that writes the input")
    return files


def _matches(path: Path, skipped: Collection[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file, with the folder below which names are searched for hive keys."""
    root = next((each for each in (path, *path.parents) if each.exists()), path)
    pattern = str(path.relative_to(root))
    # Path.glob has no ** that matches files before Python 3.13.
    for match in [Path()] if root == path else map(Path, glob.glob(pattern, root_dir=root, recursive=True)):  # noqa: PTH207
        target = root / match
        if any(map(is_hidden, match.parts)) or (match.parts and set(target.resolve().parents) & set(skipped)):
            continue
        if target.is_dir():
            yield from ((file, root.parent) for file in _walk(target, skipped))
        elif not pattern.endswith("*") or target.suffix.lower() in PARQUET_SUFFIXES:
            yield target, root.parent


def _walk(top: Path, skipped: Collection[Path]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"cannot list {error.filename}: {error.strerror}")

    seen = set(skipped)
    for folder, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (resolved := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(resolved)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield from (
            Path(folder, name) for name in names if not is_hidden(name) and name.lower().endswith(PARQUET_SUFFIXES)
        )


def _open(path: Path, root: Path, symbol_from_name: bool) -> InputFile:
    with reading(path):
        is_settled = _is_settled(stamp := _stamp(path))
        with pq.ParquetFile(path) as file:
            schema, footer = file.schema_arrow, file.metadata
    rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    types = {field.name: _plain(field.type) for field in schema}
    repeated = [name for name in types if len(schema.get_all_field_indices(name)) > 1]

    from_path: dict[str, str | None] = {}
    for key, equals, value in (part.partition("=") for part in path.relative_to(root).parts[:-1]):
        if equals and unquote(key).casefold() not in map(str.casefold, types):
            from_path[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
    if symbol_from_name:
        types, from_path = ({k: v for k, v in each.items() if k.casefold() != "symbol"} for each in (types, from_path))
        from_path["symbol"] = path.stem if path.suffix.lower() in PARQUET_SUFFIXES else path.name
    types |= dict.fromkeys(from_path, pa.string())
    footer = footer if sum(rows[:-1]) >= _PIECE_ROWS else None
    return InputFile(path, rows, types, from_path, repeated, stamp, is_settled, footer)
