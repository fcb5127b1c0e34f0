"""The output folder: who holds it, and what in it is ours."""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.data.storage.file_names import PARQUET_SUFFIXES, is_hidden
from kunbatch.data.storage.local_file import LocalSignature, signature_of
from kunbatch.data.storage.output_metadata import added_columns, footer_in
from kunbatch.data.storage.parquet_file import opened
from kunbatch.data.write.commit import Journal
from kunbatch.errors import BusyError, UserError, listing

# Tools that copy a table keep its metadata, so the footer alone does not make a file ours.
_OUR_NAME = re.compile(r"\d{4}(-\d\d){0,2}\.parquet")
_OTHER_DATA = "arrow avro csv db duckdb feather h5 hdf5 ipc jsonl ndjson npy npz orc pickle pkl sqlite tsv xls xlsx"
_DATA_SUFFIXES = {*PARQUET_SUFFIXES, *(f".{each}" for each in _OTHER_DATA.split())}


def _foreign_file(path: Path) -> UserError:
    message = f"the output folder holds {path}, which kunbatch did not write, or which is damaged"
    return UserError(message, hint="choose another folder, or move the file away; it is never deleted")


def _refuse_foreign_data(path: Path) -> None:
    try:
        metadata = pq.read_metadata(path)
        names = metadata.schema.to_arrow_schema().names
    except (pa.ArrowException, OSError, ValueError):
        raise _foreign_file(path) from None
    if (footer := footer_in(metadata, path)) is None:
        raise _foreign_file(path)
    if added := added_columns(names, footer):
        message = f"{path} has columns that kunbatch did not write: {listing(added)}"
        raise UserError(message, hint="move them to a file outside the output, or move the file; it is never deleted")


@dataclass(frozen=True)
class OutputFolder:
    folder: Path
    state: Path

    def __post_init__(self) -> None:
        if self.state.resolve().is_relative_to(self.folder.resolve()):
            raise UserError(f"the state folder {self.state} is inside the output", hint="move `output.state` elsewhere")
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"the output {self.folder} is a file", hint="name a folder; it gets a file per period")

    @property
    def staging(self) -> Path:
        # Outside the output: any stray file there breaks `pl.read_parquet(folder)`.
        return self.state / "kunbatch-staging"

    def written(self, known: Mapping[str, LocalSignature | None] = {}) -> dict[str, LocalSignature]:
        """The files of earlier runs. Anyone else's data in the folder is a reason to stop. `known` are ours."""
        ours = {}
        for path in sorted(self.folder.rglob("*")):
            parts = path.relative_to(self.folder).parts
            if any(map(is_hidden, parts)) or not _DATA_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
                continue
            signature = signature_of(path) if len(parts) == 1 and _OUR_NAME.fullmatch(path.name) else None
            if not signature:
                raise _foreign_file(path)
            if signature != known.get(path.name):
                _refuse_foreign_data(path)
            ours[path.name] = signature
        return ours

    def last_time(self, names: Iterable[str]) -> pa.Array | None:
        """The latest time in these files, as an array of one."""
        for path in sorted((self.folder / name for name in names), reverse=True):
            with opened(path) as file:
                if len(times := file.read(file.schema_arrow.names[:1], use_threads=False).column(0)):
                    return times[-1:].combine_chunks()
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out, finishes one that was stopped, and gives this one an empty staging folder."""
        with ExitStack() as undo:
            self._lock(undo)
            journal = Journal(self.folder, self.staging)
            journal.settle()
            undo.callback(journal.settle)
            # A killed run's workers may still have been writing in their own folders there.
            self.staging.mkdir(exist_ok=True)
            yield

    def _lock(self, undo: ExitStack) -> None:
        """Both locks end with the process. The state's also holds across the hosts of a network disk.

        The folder's own holds against a config that names another state folder, and when the state folder is deleted.
        """
        busy = BusyError(f"another run holds the output {self.folder}", hint="try again when it has finished")
        self.state.mkdir(parents=True, exist_ok=True)
        try:
            undo.enter_context(filelock.FileLock(self.state / "kunbatch.lock").acquire(blocking=False))
        except filelock.Timeout:
            raise busy from None
        is_new = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        undo.callback(os.close, descriptor := os.open(self.folder, os.O_RDONLY))
        if not filelock.lock_descriptor(descriptor, blocking=False):
            raise busy
        if is_new:
            undo.callback(self._remove_if_empty)

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.folder.rmdir()

    def is_staged_alike(self, name: str) -> bool:
        """Whether a written file's staged twin has the same bytes."""
        return bool(filecmp.cmpfiles(self.folder, self.staging, [name], shallow=False)[0])

    def publish(self, arriving: Iterable[str], leaving: Iterable[str], written: Mapping[str, LocalSignature]) -> None:
        """`written` is what the run found at its start."""
        if self.written(written) != written:
            raise BusyError(f"the output {self.folder} changed during the run", hint="run again")
        Journal(self.folder, self.staging).apply(arriving, leaving)
