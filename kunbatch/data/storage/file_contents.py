"""Loads the bytes of input files into memory, so that later reads do not depend on the files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.data.storage.parquet_file import InputFile, reading
from kunbatch.errors import UserError


def load_files(files: Sequence[InputFile], threads: int) -> list[InputFile]:
    """Return the files with their bytes in memory. The caller must check afterwards that no file has changed."""
    is_remote = any(file.is_remote for file in files)
    with object_store.reading_pool(threads, is_remote=is_remote) as pool:
        return list(pool.map(_load, files))


def _load(file: InputFile) -> InputFile:
    if file.is_in_memory:
        return file
    try:
        with reading(file.path), _open(file) as stream:
            return replace(file, contents=stream.read_buffer(file.listed.size))
    except UserError:
        if file.has_changed():
            raise file.changed_error() from None
        raise


def _open(file: InputFile) -> pa.NativeFile:
    if isinstance(file.path, Url):
        store, name = object_store.locate(file.path)
        return store.open_input_file(name)
    # A memory map would save a copy, but would show later changes to the file.
    return pa.OSFile(str(file.path))
