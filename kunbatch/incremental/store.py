"""The state folder's files. Each is a row of NumPy arrays, named by the hash of its bytes; an index names the first."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Collection, Iterable, Iterator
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
_RECORDS = "kunbatch-*.arrays"

# What fits JSON, and then arrays, each of which is read when it is asked for.
Record = tuple[Any, Iterator[NDArray[Any]]]


def _name(digest: xxh3_128) -> str:
    return _RECORDS.replace("*", digest.hexdigest())


def _arrays(path: Path) -> Iterator[NDArray[Any]]:
    with path.open("rb") as file:
        while file.peek(1):
            yield np.load(file, allow_pickle=False)


@dataclass(frozen=True)
class StateStore:
    """Nothing is synced: what a power cut damages fails its hash, and then counts as absent."""

    folder: Path
    staging: Path

    @classmethod
    def of(cls, output: OutputFolder) -> StateStore:
        return cls(output.state, output.staging)

    def stage(self, facts: object, arrays: Iterable[NDArray[Any]]) -> str:
        """Gives the record's name."""
        path, digest = self.staging / "record", xxh3_128()
        first = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        with path.open("wb") as file:
            for array in map(np.ascontiguousarray, chain([first], arrays)):
                # As np.save would, but hashed on the way: the engine waits meanwhile.
                npy.write_array_header_1_0(header := io.BytesIO(), npy.header_data_from_array_1_0(array))
                for data in (header.getbuffer(), array.ravel().data):
                    digest.update(data)
                    file.write(data)
        return path.replace(self.staging / _name(digest)).name

    def commit(self, first: str, others: Collection[str]) -> None:
        """Make these the only records."""
        for path in self.staging.glob(_RECORDS):
            path.replace(self.folder / path.name)
        index = self.staging / _INDEX
        index.write_text(json.dumps({"format": FORMAT, "version": __version__, "manifest": first}))
        index.replace(self.folder / _INDEX)
        for path in self.folder.glob(_RECORDS):
            if path.name != first and path.name not in others:
                path.unlink()

    def load(self, name: str) -> Record | None:
        """None if it is absent or damaged."""
        try:
            with (self.folder / name).open("rb") as file:
                if _name(hashlib.file_digest(file, xxh3_128)) != name:
                    return None
            arrays = _arrays(self.folder / name)
            return json.loads(next(arrays).tobytes()), arrays
        except OSError:
            return None

    def load_first(self) -> Record | None:
        """None too for another format."""
        try:
            index = json.loads((self.folder / _INDEX).read_bytes())
            return self.load(index["manifest"]) if index["format"] == FORMAT else None
        except (OSError, ValueError, LookupError, TypeError):
            return None
