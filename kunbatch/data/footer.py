"""The note in each output file's metadata that says kunbatch wrote it, and from what."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.errors import UserError
from kunbatch.version import __version__

FORMAT = 1
_KEY = b"kunbatch"


def make_footer(contents: Mapping[str, object]) -> dict[bytes, bytes]:
    return {_KEY: json.dumps({"format": FORMAT, "version": __version__, **contents}).encode()}


def read_footer(path: Path) -> dict[str, Any] | None:
    """None for a file that is not whole Parquet written by kunbatch."""
    try:
        metadata = pq.read_metadata(path)
    except (pa.ArrowException, OSError, ValueError):
        return None
    return footer_in(metadata, path)


def footer_in(metadata: pq.FileMetaData, path: Path) -> dict[str, Any] | None:
    """The same, of a file that is already open."""
    try:
        footer = dict(json.loads((metadata.metadata or {})[_KEY]))
        version = int(footer["format"])
    except (LookupError, ValueError, TypeError):
        return None
    if version > FORMAT:
        message = f"{path} has output format {version}, and this release knows formats up to {FORMAT}"
        raise UserError(message, hint="upgrade kunbatch, or write to another folder")
    return footer
