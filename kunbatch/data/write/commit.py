"""Changing several files of a folder as one: once the first has moved, this process or the next moves the rest."""

from __future__ import annotations

import errno
import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kunbatch.data.storage.local_file import LocalSignature, signature_of, sync

# By name: the file's stamp before and after, or None where there is no file.
_Moves = Mapping[str, tuple[LocalSignature | None, LocalSignature | None]]

_FORMAT = 1
_COPY = ".kunbatch-partial"


@dataclass(frozen=True)
class Journal:
    folder: Path
    staging: Path

    @property
    def _file(self) -> Path:
        return self.staging / "journal.json"

    def _source(self, name: str, copied: bool) -> Path:
        return self.folder / f".{name}{_COPY}" if copied else self.staging / name

    def apply(self, arriving: Iterable[str], leaving: Iterable[str]) -> None:
        """Move the staged files of these names in, and remove those."""
        arriving, leaving = sorted(arriving), sorted(leaving)
        try:
            self._apply(arriving, leaving, copied=False)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The folder is a mount point. All copies are made first, so a full disk leaves the earlier files alone.
            for name in arriving:
                sync(shutil.copyfile(self.staging / name, self._source(name, copied=True)))
            self._apply(arriving, leaving, copied=True)

    def _apply(self, arriving: Iterable[str], leaving: Iterable[str], *, copied: bool) -> None:
        after = {name: signature_of(self._source(name, copied)) for name in arriving} | dict.fromkeys(leaving)
        moves = {name: (signature_of(self.folder / name), signature) for name, signature in after.items()}
        self._file.write_text(json.dumps({"format": _FORMAT, "copied": copied, "moves": moves}))
        for path in (self._file, self.staging):
            sync(path)
        self._move(moves, copied)

    def _move(self, moves: _Moves, copied: bool) -> None:
        for name, (_, after) in moves.items():
            if after:
                self._source(name, copied).replace(self.folder / name)
            else:
                (self.folder / name).unlink()
        sync(self.folder)
        self._file.unlink()

    def _left_to_do(self) -> tuple[_Moves, bool] | None:
        """Of moves that have begun, if each file is as they found or made it: none but their own is ever replaced."""
        try:
            said = json.loads(self._file.read_bytes())
            moves, copied = said["moves"], said["copied"]
            left = {name: (old, new) for name, (old, new) in moves.items() if signature_of(self.folder / name) != new}
            is_intact = said["format"] == _FORMAT and all(
                signature_of(self.folder / name) == old and new in (None, signature_of(self._source(name, copied)))
                for name, (old, new) in left.items()
            )
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            return None
        return (left, copied) if is_intact and len(left) < len(moves) else None

    def settle(self) -> None:
        """Finish what has begun, and throw away what has not, with the staging folder."""
        if left := self._left_to_do():
            self._move(*left)
        shutil.rmtree(self.staging, ignore_errors=True)
        for path in self.folder.glob(f".*{_COPY}"):
            path.unlink()
