"""Writes and reads the JSON record in an output file's metadata, which says how kunbatch produced the file.

The record also marks the file as kunbatch's own. The functions here call the record the footer, as it is stored in the
file's Parquet footer.
"""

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

# The version of the output format.
FORMAT = 1
_KEY = b"kunbatch"


def make_footer(contents: Mapping[str, object]) -> dict[bytes, bytes]:
    """Return the schema metadata for an output file: `contents`, with the output format and kunbatch's version."""
    return {_KEY: json.dumps({"format": FORMAT, "version": __version__, **contents}).encode()}


def footer_of(schema: pa.Schema) -> dict[str, Any]:
    """Return the footer of an output schema whose metadata came from `make_footer`."""
    return dict(json.loads(schema.metadata[_KEY]))


def added_columns(names: Sequence[str], footer: Mapping[str, Any]) -> list[str]:
    """Return the columns of an output file that kunbatch did not write. `names` lists all of the file's columns."""
    computed = {*footer.get("factors", ()), *footer.get("labels", ())}
    if footer.get("version") == "0.1.0":
        # A footer from version 0.1.0 does not list the kept columns. They come between the keys and the computed
        # columns.
        from_first_computed = dropwhile(lambda name: name not in computed, names)
        return [name for name in from_first_computed if name not in computed]
    unlisted = [name for name in names if name not in computed and name not in footer.get("keep", ())]
    # The first two columns are the time and the symbol.
    return unlisted[2:]


def footer_in(metadata: pq.FileMetaData, path: Path) -> dict[str, Any] | None:
    """Return the footer in a file's metadata, or None if kunbatch did not write the file.

    Raise a UserError if the file has a newer output format than this release knows.
    """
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
    """Return the names of the label columns in a kunbatch output of any format version. Other files have no labels."""
    return _parse_labels((schema.metadata or {}).get(_KEY, b"{}"))


# Most files of one output have the same footer, which may hold thousands of formulas and is slow to parse.
@lru_cache(maxsize=8)
def _parse_labels(text: bytes) -> tuple[str, ...]:
    try:
        footer = dict(json.loads(text))
        return tuple(map(str, [*footer.get("labels", ()), *footer.get("kept_labels", ())]))
    except (ValueError, TypeError):
        return ()
