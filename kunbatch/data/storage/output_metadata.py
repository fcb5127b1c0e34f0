"""The note in each output file's metadata that says kunbatch wrote it, and from what."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import dropwhile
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


def footer_of(schema: pa.Schema) -> dict[str, Any]:
    """Return the footer that files of this schema get."""
    return dict(json.loads(schema.metadata[_KEY]))


def added_columns(names: Sequence[str], footer: Mapping[str, Any]) -> list[str]:
    """Return those of a file's columns that kunbatch did not write."""
    computed = {*footer.get("factors", ()), *footer.get("labels", ())}
    if footer.get("version") == "0.1.0":
        # That release does not list the kept columns, which come between the keys and the computed ones.
        return [name for name in dropwhile(lambda name: name not in computed, names) if name not in computed]
    others = [name for name in names if name not in computed and name not in footer.get("keep", ())]
    # The first two are the time and the symbol.
    return others[2:]


def footer_in(metadata: pq.FileMetaData, path: Path) -> dict[str, Any] | None:
    """Return the footer in a file's metadata, or None if kunbatch did not write the file."""
    try:
        footer = dict(json.loads((metadata.metadata or {})[_KEY]))
        version = int(footer["format"])
    except (LookupError, ValueError, TypeError):
        return None
    if version > FORMAT:
        message = f"{path} has output format {version}, and this release knows formats up to {FORMAT}"
        raise UserError(message, hint="upgrade kunbatch, or write to another folder")
    return footer


def labels_in(schema: pa.Schema) -> tuple[str, ...]:
    """Return the columns that look ahead, if the schema is that of a kunbatch output of any format."""
    return _labels((schema.metadata or {}).get(_KEY, b"{}"))


# The files of one output mostly share a footer, which may hold thousands of formulas.
@lru_cache(maxsize=8)
def _labels(text: bytes) -> tuple[str, ...]:
    try:
        footer = dict(json.loads(text))
        return tuple(map(str, [*footer.get("labels", ()), *footer.get("kept_labels", ())]))
    except (ValueError, TypeError):
        return ()
