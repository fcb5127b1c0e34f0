"""The output folder: who holds it, what in it is ours, and moving a finished run's files in."""

from __future__ import annotations

import errno
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock

from kunbatch.data.files import PARQUET_SUFFIXES, is_hidden
from kunbatch.data.footer import read_footer
from kunbatch.data.write import sync
from kunbatch.errors import BusyError, UserError

# Tools that copy a table keep its metadata, so the footer alone does not make a file ours.
_OUR_NAME = re.compile(r"\d{4}(-\d\d){0,2}\.parquet")
_DATA_SUFFIXES = {*PARQUET_SUFFIXES, ".csv", ".tsv", ".arrow", ".feather", ".orc", ".h5", ".pkl", ".npy", ".xlsx"}
_PARTIAL = ".kunbatch-partial"


@dataclass(frozen=True)
class Output:
    folder: Path
    state: Path

    @property
    def staging(self) -> Path:
        # Outside the output: any stray file there breaks `pl.read_parquet(folder)`.
        return self.state / "kunbatch-staging"

    def written(self) -> list[Path]:
        """The files of earlier runs. Anyone else's data in the folder is a reason to stop."""
        if self.state.resolve().is_relative_to(self.folder.resolve()):
            raise UserError(f"the state folder {self.state} is inside the output", hint="move `output.state` elsewhere")
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"the output {self.folder} is a file", hint="name a folder; it gets a file per period")
        ours = []
        for path in sorted(self.folder.rglob("*")):
            parts = path.relative_to(self.folder).parts
            if any(map(is_hidden, parts)) or not _DATA_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
                continue
            if len(parts) > 1 or not _OUR_NAME.fullmatch(path.name) or read_footer(path) is None:
                message = f"the output folder holds {path}, which kunbatch did not write, or which is damaged"
                raise UserError(message, hint="choose another folder, or move the file away; it is never deleted")
            ours.append(path)
        return ours

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out, and gives this one an empty staging folder."""
        self.state.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.state / "kunbatch.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise BusyError(
                f"another run holds the output {self.folder}", hint="try again when it has finished"
            ) from None
        with lock:
            self._clear()
            self.staging.mkdir()
            try:
                yield
            finally:
                self._clear()

    def _clear(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
        for path in self.folder.glob(f".*{_PARTIAL}"):
            path.unlink()

    def publish(self) -> None:
        """Replace the earlier files with the staged ones, each by one rename."""
        earlier = self.written()
        self.folder.mkdir(parents=True, exist_ok=True)
        staged = {path.name: path for path in sorted(self.staging.glob("*.parquet"))}
        try:
            self._move_in(staged)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The output is a mount point. All copies are made first, so a full disk leaves the earlier files alone.
            copies = {name: self.folder / f".{name}{_PARTIAL}" for name in staged}
            for name, copy in copies.items():
                sync(shutil.copyfile(staged[name], copy))
            self._move_in(copies)
        for path in earlier:
            if path.name not in staged:
                path.unlink()
        sync(self.folder)

    def _move_in(self, files: dict[str, Path]) -> None:
        for name, path in files.items():
            path.replace(self.folder / name)
