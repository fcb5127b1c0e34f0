"""Locks the output folder, checks that kunbatch wrote all the data in it, and publishes staged files to it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.data.storage.file_names import PARQUET_SUFFIXES, is_hidden
from kunbatch.data.storage.local_file import STAGING_FOLDER, LocalSignature, signature_of
from kunbatch.data.storage.output_metadata import added_columns, footer_in
from kunbatch.data.storage.parquet_file import opened
from kunbatch.data.write.commit import Journal
from kunbatch.data.write.stored_bytes import are_identical
from kunbatch.errors import BusyError, UserError, listing

# An output file is named after its year, month or day. Checking the footer alone is not enough. Tools that copy a table
# keep its metadata, so a user's own copy can have kunbatch's footer.
_OUTPUT_NAME = re.compile(r"\d{4}(-\d\d){0,2}\.parquet")
_OTHER_FORMATS = "arrow avro csv db duckdb feather h5 hdf5 ipc jsonl ndjson npy npz orc pickle pkl sqlite tsv xls xlsx"
# Files with these suffixes count as data. Other files in the output folder, such as a README, are ignored.
_DATA_SUFFIXES = {*PARQUET_SUFFIXES, *(f".{suffix}" for suffix in _OTHER_FORMATS.split())}


def _foreign_file(path: Path) -> UserError:
    """Return the error for a data file in the output folder that is not a readable kunbatch output."""
    message = f"the output folder holds {path}, which kunbatch did not write, or which is damaged"
    return UserError(message, hint="choose another folder, or move the file away; it is never deleted")


def read_own_footer(path: Path) -> tuple[pa.Schema, dict[str, Any]]:
    """Return an output file's schema and footer. Raise a UserError unless kunbatch wrote it and all of its columns."""
    try:
        # `metadata.schema` would make a reference cycle, which keeps the whole footer until the next collection.
        with pq.ParquetFile(path) as file:
            metadata = file.metadata
            schema = file.schema_arrow
    except (pa.ArrowException, OSError, ValueError):
        raise _foreign_file(path) from None
    if (footer := footer_in(metadata, path)) is None:
        raise _foreign_file(path)
    if added := added_columns(schema.names, footer):
        message = f"{path} has columns that kunbatch did not write: {listing(added)}"
        raise UserError(message, hint="move them to a file outside the output, or move the file; it is never deleted")
    return schema, footer


@dataclass(frozen=True)
class OutputFolder:
    """The output folder, together with its state folder, which contains the lock file and the staging folder."""

    folder: Path
    state: Path

    def __post_init__(self) -> None:
        if self.state.resolve().is_relative_to(self.folder.resolve()):
            raise UserError(f"the state folder {self.state} is inside the output", hint="move `output.state` elsewhere")
        if self.folder.exists() and not self.folder.is_dir():
            hint = "name a folder instead: kunbatch writes one file for each period into it"
            raise UserError(f"the output {self.folder} is a file", hint=hint)

    @property
    def staging(self) -> Path:
        """The folder in which a run writes its files before it publishes them."""
        # Staging happens outside the output folder, as a stray file in that folder would break
        # `pl.read_parquet(folder)`.
        return self.state / STAGING_FOLDER

    def written(self, known: Mapping[str, LocalSignature | None] = {}) -> dict[str, LocalSignature]:
        """Return the signatures of the files that earlier runs wrote, by file name.

        Raise a UserError if the folder contains data that kunbatch did not write. A file whose signature matches the
        entry in `known` is trusted without being opened.
        """
        signatures = self.listed()
        for name, signature in signatures.items():
            if signature != known.get(name):
                read_own_footer(self.folder / name)
        return signatures

    def listed(self) -> dict[str, LocalSignature]:
        """Return each output file's signature without opening it. Raise a UserError for data with any other name."""
        signatures = {}
        for path in sorted(self.folder.rglob("*")):
            parts = path.relative_to(self.folder).parts
            if any(map(is_hidden, parts)) or not _DATA_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
                continue
            has_output_name = len(parts) == 1 and _OUTPUT_NAME.fullmatch(path.name)
            signature = signature_of(path) if has_output_name else None
            if not signature:
                raise _foreign_file(path)
            signatures[path.name] = signature
        return signatures

    def last_time(self, names: Iterable[str]) -> pa.Array | None:
        """Return the latest time in these output files as an array of one element, or None if they have no rows."""
        for path in sorted((self.folder / name for name in names), reverse=True):
            with opened(path) as file:
                times = file.read(file.schema_arrow.names[:1], use_threads=False).column(0)
            if len(times):
                return times[-1:].combine_chunks()
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the output against other runs, finish any interrupted commit, and create an empty staging folder.

        On exit, the staging folder is deleted and the locks are released.
        """
        with ExitStack() as cleanup:
            self._lock(cleanup)
            journal = Journal(self.folder, self.staging)
            journal.recover()
            cleanup.callback(journal.recover)
            # The folder may still exist, if the workers of a killed run kept writing to their subfolders while it was
            # being deleted.
            self.staging.mkdir(exist_ok=True)
            yield

    def _lock(self, cleanup: ExitStack) -> None:
        """Lock both the state folder and the output folder, or raise a BusyError. The locks end when the process exits.

        The lock file in the state folder also excludes runs on other hosts that share a network disk. The lock on the
        output folder also excludes a run whose config names another state folder. That lock still works if the state
        folder has been deleted.
        """
        busy = BusyError(f"another run holds the output {self.folder}", hint="try again when it has finished")
        self.state.mkdir(parents=True, exist_ok=True)
        try:
            cleanup.enter_context(filelock.FileLock(self.state / "kunbatch.lock").acquire(blocking=False))
        except filelock.Timeout:
            raise busy from None
        is_new = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        if not filelock.lock_descriptor(descriptor, blocking=False):
            raise busy
        if is_new:
            cleanup.callback(self._remove_if_empty)

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.folder.rmdir()

    def is_staged_identical(self, name: str) -> bool:
        """Return whether the staged file of this name has exactly the same bytes as the file in the output folder."""
        with suppress(FileNotFoundError):
            return are_identical(self.folder / name, self.staging / name)
        # `publish` reports a file that was deleted during the run.
        return False

    def publish(self, arriving: Iterable[str], leaving: Iterable[str], written: Mapping[str, LocalSignature]) -> None:
        """Move the staged files named in `arriving` into the output and delete those in `leaving`, as one change.

        `written` holds the signatures that the run found at its start. Raise a BusyError if the folder has changed.
        """
        if self.written(written) != written:
            raise BusyError(f"the output {self.folder} changed during the run", hint="run again")
        Journal(self.folder, self.staging).apply(arriving, leaving)
