"""Keeps a precompiled copy of <immintrin.h> in the kernel cache, so that the compiler need not parse it per kernel.

It is the only system header that kernels include. With g++ 12, parsing it takes about 0.6 s of the 0.75 s that a small
kernel needs. Precompiling it takes about 1.1 s, so it saves time once two kernels have been compiled into the same
cache.

The file is only a cache. If it cannot be built, read or used, kernels compile without it, to the same machine code.
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import threading
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kunbatch.runtime.kernel_cache import cache_folder

# The header's whole text is one #include. That line is passed as a compiler flag, and the source itself is empty. The
# other ways do not work: g++ cannot precompile standard input, and clang++ refuses a precompiled header once its source
# file has been deleted or touched.
_SOURCE = ("-include", "immintrin.h", "-x", "c++-header", os.devnull)
# Given `-include NAME.h`, both g++ and clang++ look for NAME.h.gch first.
_SUFFIX = ".h.gch"
# A file takes 27 MB with g++ and 4 MB with clang++, and each compiler, version and set of flags needs its own.
MAX_FILES = 3


class PrecompiledHeader:
    """The precompiled header of one compiler, which is built when a kernel first needs it.

    The file's name holds a hash of the compiler's identity and of the header's text, and then a checksum of the file's
    own bytes. The checksum is necessary because g++ does not check the contents, and might compile a damaged file.
    """

    def __init__(self, command: Sequence[str], identity: str) -> None:
        self._command = command
        self._key = hashlib.sha256(f"{identity}\n{_SOURCE}".encode()).hexdigest()
        self._lock = threading.Lock()
        self._enabled = True

    def get(self) -> Path | None:
        """Return the path of an intact file, and build the file if necessary. Return None if that is not possible."""
        folder = cache_folder() / "precompiled"
        with self._lock:
            if not self._enabled:
                return None
            try:
                return self._find(folder) or self._build(folder)
            except (OSError, subprocess.CalledProcessError):
                self._enabled = False
                return None

    def discard(self, path: Path) -> None:
        """Delete a file that the compiler has refused, and stop using the header. A later run builds it again."""
        self._enabled = False
        _delete(path)

    def _name_for(self, path: Path) -> str:
        """Return the name that the file should have, according to its contents."""
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
        return f"{self._key}-{checksum:08x}{_SUFFIX}"

    def _find(self, folder: Path) -> Path | None:
        """Return this compiler's first intact file in name order, and delete its other files.

        Processes that build the header at the same time each leave a file. They all choose the same file to keep.
        """
        found = None
        for path in sorted(folder.glob(f"{self._key}-*{_SUFFIX}")):
            with suppress(FileNotFoundError):
                if found is None and path.name == self._name_for(path):
                    found = path
                else:
                    _delete(path)
        return found

    def _build(self, folder: Path) -> Path | None:
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{uuid.uuid4().hex}.partial"
        try:
            subprocess.run([*self._command, *_SOURCE, "-o", str(partial)], capture_output=True, check=True)
            # The rename is atomic, so other processes never see half a file.
            partial.replace(folder / self._name_for(partial))
        finally:
            _delete(partial)
        found = self._find(folder)
        _delete_oldest(folder)
        return found


def include_flags(path: Path) -> list[str]:
    """Return the compiler flags that load the precompiled header at `path`."""
    return ["-include", str(path.with_suffix(""))]


def _delete_oldest(folder: Path) -> None:
    """Keep only the newest files. This also clears away the partial files of runs that were killed."""
    # Another process may be deleting files too, and will then finish the job.
    with suppress(FileNotFoundError):
        newest_first = sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns, reverse=True)
        for path in newest_first[MAX_FILES:]:
            _delete(path)


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
