"""Detects changes to the local files that kunbatch writes, and flushes those files to disk."""

import os
from pathlib import Path

# A file's size and modification time, as text. A rename, a backup or a change of owner leaves both unchanged.
LocalSignature = str
# The name of the folder, inside the state folder, in which a run writes its files before it publishes them.
STAGING_FOLDER = "kunbatch-staging"


def signature_of(path: Path) -> LocalSignature | None:
    """Return a file's signature, or None if the file does not exist."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def sync(path: Path) -> None:
    """Flush a file, or the entries of a folder, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
