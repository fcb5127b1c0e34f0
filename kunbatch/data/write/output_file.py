"""Opens a file of the output for reading."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq

# Each column is read through a buffer of this size. That keeps a page in the processor's cache, and lets a row group be
# larger than the memory budget.
_BUFFER_BYTES = 1 << 14


def open_output(path: Path, as_dictionaries: Sequence[str] = ()) -> pq.ParquetFile:
    """Open a stored or staged file, to read its columns page by page."""
    # Fetching a local column in advance only hands the work to another thread, and takes half as long again.
    return pq.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER_BYTES, read_dictionary=as_dictionaries)
