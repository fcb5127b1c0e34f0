"""Identifies this release by its code, so that state from other code is not trusted."""

import os
from functools import cache
from pathlib import Path

from xxhash import xxh3_128

from kunbatch.version import __version__

_PACKAGE = Path(__file__).parent.parent


@cache
def source_hash() -> str:
    """Return a hash of kunbatch's own source files.

    The state records this hash instead of a version number, so that no developer has to judge whether a change to the
    code can alter a value.
    """
    hasher = xxh3_128()
    for folder, subfolders, names in os.walk(_PACKAGE):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".h", ".yaml")):
                hasher.update(Path(folder, name).read_bytes())
    return hasher.hexdigest()


def release_name() -> str:
    """Return the version and the start of the source hash, as shown in messages."""
    return f"kunbatch {__version__} (code {source_hash()[:12]})"
