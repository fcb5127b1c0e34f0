"""Of a file that kunbatch has written: whether it is still the same, and getting it onto the disk."""

import os
from pathlib import Path

# Size and modification time, which a rename, a backup and a change of owner all leave as they are.
LocalSignature = str


def signature_of(path: Path) -> LocalSignature | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
