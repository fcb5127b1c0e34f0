"""Tells whether a file that a command is asked to save would become part of a config's input."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from kunbatch.config import Config
from kunbatch.data.storage.file_names import is_hidden
from kunbatch.errors import UserError


def would_be_read(file: Path, config: Config) -> bool:
    """Return whether a run would read this file as bars or as a joined table.

    An input path that uses an unset environment variable cannot be checked.
    """
    roots = []
    with suppress(UserError):
        for path in config.source_paths():
            if isinstance(path, Path):
                roots.append(Path(str(path).partition("**")[0]).resolve())
    for path in (file, *file.parents):
        if any(path == root or path.match(str(root)) for root in roots):
            return True
        if is_hidden(path.name):
            break
    return False
