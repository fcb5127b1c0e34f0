"""Moves staged files into the output folder as one change, using a journal to recover from interruptions.

The journal is written before any file moves. Once the first file has moved, either this process or the next run moves
the rest. If no file has moved, the next run discards the change.
"""

from __future__ import annotations

import errno
import json
import shutil
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kunbatch.data.storage.local_file import LocalSignature, signature_of, sync

# For each file name, the output file's signature before and after the change. None means that there is no file.
_Moves = Mapping[str, tuple[LocalSignature | None, LocalSignature | None]]

# The version of the journal's format.
_FORMAT = 1
# The suffix of a staged file's hidden copy inside the output folder.
_COPY_SUFFIX = ".kunbatch-partial"
_CLOSING_THREADS = 8
_MAX_OPEN_FILES = 64


@dataclass(frozen=True)
class Journal:
    """Applies a change to the output folder, and finishes or discards a change that was interrupted."""

    # The output folder.
    folder: Path
    # The staging folder, which contains the new files and the journal's own file.
    staging: Path

    @property
    def _file(self) -> Path:
        return self.staging / "journal.json"

    def _source(self, name: str, copied: bool) -> Path:
        """Return the path that a new file moves from: the staged file, or its hidden copy in the output folder."""
        return self.folder / f".{name}{_COPY_SUFFIX}" if copied else self.staging / name

    def apply(self, arriving: Iterable[str], leaving: Iterable[str]) -> None:
        """Move the staged files named in `arriving` into the output folder, and delete the files named in `leaving`."""
        arriving = sorted(arriving)
        leaving = sorted(leaving)
        try:
            self._record_and_move(arriving, leaving, copied=False)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The output folder is on a different file system from the staging folder, so the files must be copied
            # there. All copies are made before any file is replaced, so that a full disk leaves the existing output
            # intact.
            for name in arriving:
                sync(shutil.copyfile(self.staging / name, self._source(name, copied=True)))
            self._record_and_move(arriving, leaving, copied=True)

    def _record_and_move(self, arriving: Iterable[str], leaving: Iterable[str], *, copied: bool) -> None:
        """Write the journal, flush it to disk, and then make the moves that it lists."""
        after = {name: signature_of(self._source(name, copied)) for name in arriving} | dict.fromkeys(leaving)
        moves = {name: (signature_of(self.folder / name), signature) for name, signature in after.items()}
        self._file.write_text(json.dumps({"format": _FORMAT, "copied": copied, "moves": moves}))
        sync(self._file)
        sync(self.staging)
        self._move(moves, copied)

    def _move(self, moves: _Moves, copied: bool) -> None:
        """Replace or delete each file, flush the output folder, and delete the journal."""
        closing: deque[Future[None]] = deque()
        with ThreadPoolExecutor(_CLOSING_THREADS) as pool:
            for name, (before, after) in moves.items():
                # The system frees an old file's pages when its last user lets go, which takes a tenth of a second for
                # each GB. Holding the file open hands that work to the pool.
                old_file = (self.folder / name).open("rb") if before else None
                try:
                    self._move_one(name, copied, is_deleted=not after)
                finally:
                    if old_file:
                        closing.append(pool.submit(old_file.close))
                if len(closing) > _MAX_OPEN_FILES:
                    closing.popleft().result()
        sync(self.folder)
        self._file.unlink()

    def _move_one(self, name: str, copied: bool, *, is_deleted: bool) -> None:
        if is_deleted:
            (self.folder / name).unlink()
        else:
            self._source(name, copied).replace(self.folder / name)

    def _remaining_moves(self) -> tuple[_Moves, bool] | None:
        """Return the remaining moves of an interrupted change, and whether their sources are the hidden copies.

        Return None if there is no readable journal, if no file has moved yet, or if any file is not as the journal
        expects. The last rule ensures that a file which someone else has written since is never replaced.
        """
        try:
            journal = json.loads(self._file.read_bytes())
            moves = journal["moves"]
            copied = journal["copied"]
            if journal["format"] != _FORMAT:
                return None
            remaining = {}
            for name, (before, after) in moves.items():
                current = signature_of(self.folder / name)
                if current == after:
                    continue
                if current != before or after not in (None, signature_of(self._source(name, copied))):
                    return None
                remaining[name] = before, after
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            return None
        has_begun = len(remaining) < len(moves)
        return (remaining, copied) if has_begun else None

    def recover(self) -> None:
        """Finish a change whose moves have begun. Then delete the staging folder and any leftover copies."""
        if remaining := self._remaining_moves():
            self._move(*remaining)
        shutil.rmtree(self.staging, ignore_errors=True)
        for path in self.folder.glob(f".*{_COPY_SUFFIX}"):
            path.unlink()
