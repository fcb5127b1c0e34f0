"""Reads and writes the records in the state folder.

A record is a file of NumPy arrays, one after another, and it is named by the hash of its bytes. Its first array holds a
JSON header. An index file names the record of the manifest, and the manifest names the records of the checkpoints.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from xxhash import xxh3_128

from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.version import __version__

FORMAT = 1
_INDEX = "kunbatch-state.json"
_RECORD_GLOB = "kunbatch-*.arrays"


def _record_name(hasher: xxh3_128) -> str:
    return _RECORD_GLOB.replace("*", hasher.hexdigest())


class Record:
    """A record's JSON header, and its arrays, each of which is read when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets = []
        with path.open("rb") as file:
            self.header: Any = json.loads(np.load(file, allow_pickle=False).tobytes())
            while file.peek(1):
                self._offsets.append(file.tell())
                npy.read_magic(file)
                shape, _, dtype = npy.read_array_header_1_0(file)
                file.seek(math.prod(shape) * dtype.itemsize, io.SEEK_CUR)

    def __len__(self) -> int:
        return len(self._offsets)

    def array(self, number: int) -> NDArray[Any]:
        """Read the array with this number. The first array after the header is number 0."""
        with self.path.open("rb") as file:
            file.seek(self._offsets[number])
            return np.asarray(np.load(file, allow_pickle=False))


def load_record(path: Path) -> Record | None:
    """Return the record at a path, or None if it is absent or damaged."""
    try:
        with path.open("rb") as file:
            is_intact = _record_name(hashlib.file_digest(file, xxh3_128)) == path.name
        return Record(path) if is_intact else None
    except OSError:
        return None


@dataclass(frozen=True)
class StateStore:
    """The records of one state folder.

    Writes are not synced to disk. A record that a power cut damages fails its hash check, and then counts as absent.
    """

    folder: Path
    # The folder in which new records wait for `commit`.
    staging: Path

    @classmethod
    def of(cls, output: OutputFolder) -> StateStore:
        """Return the store that belongs to an output folder."""
        return cls(output.state, output.staging)

    def stage(self, header: object, arrays: Iterable[NDArray[Any]]) -> str:
        """Write a record to the staging folder, and return its name. `header` is any value that JSON can hold."""
        path = self.staging / "record"
        hasher = xxh3_128()
        header_array = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with path.open("wb") as file:
            for array in map(np.ascontiguousarray, chain([header_array], arrays)):
                # This writes the same bytes as np.save, but hashes them in the same pass. That saves time, which
                # matters because the engine waits for this write.
                npy_header = io.BytesIO()
                npy.write_array_header_1_0(npy_header, npy.header_data_from_array_1_0(array))
                for data in (npy_header.getbuffer(), array.ravel().data):
                    hasher.update(data)
                    file.write(data)
        return path.replace(self.staging / _record_name(hasher)).name

    def commit(self, manifest: str, checkpoints: Collection[str]) -> None:
        """Move the staged records into the state folder, point the index at `manifest`, and delete old records.

        Only the records named by `manifest` and `checkpoints` remain.
        """
        for path in self.staging.glob(_RECORD_GLOB):
            path.replace(self.folder / path.name)
        index = self.staging / _INDEX
        index.write_text(json.dumps({"format": FORMAT, "version": __version__, "manifest": manifest}))
        index.replace(self.folder / _INDEX)
        for path in self.folder.glob(_RECORD_GLOB):
            if path.name != manifest and path.name not in checkpoints:
                path.unlink()

    def load_indexed(self) -> Record | None:
        """Return the record that the index names, or None if it is absent, damaged or in another format."""
        try:
            index = json.loads((self.folder / _INDEX).read_bytes())
            return load_record(self.folder / index["manifest"]) if index["format"] == FORMAT else None
        except (OSError, ValueError, LookupError, TypeError):
            return None
