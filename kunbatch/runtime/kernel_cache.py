"""Caches compiled kernels on disk, under a hash of their source, their headers and the compiler's identity."""

from __future__ import annotations

import hashlib
import json
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import platformdirs

from kunbatch.codegen import interface
from kunbatch.config.paths import expand_home
from kunbatch.errors import MachineError

SHARED_HEADERS = Path(__file__).parent.parent / "codegen" / "include"


class Compiler(Protocol):
    """Compiles kernel source for one device."""

    # The suffixes of its source files and of its binary files.
    suffixes: tuple[str, str]
    # The compiler's full version, options and target.
    identity: str
    # The text of each header that a kernel may include, by file name.
    headers: dict[str, str]

    def compile(self, source: str) -> tuple[bytes, dict[str, int]]:
        """Return the binary, and the resources that the compiler says it uses, such as registers."""


@dataclass(frozen=True)
class Binary:
    """A compiled kernel in the cache."""

    path: Path
    source: str
    resources: Mapping[str, int]
    # The time that it took to compile, whether in this run or an earlier run.
    seconds: float
    # Whether it was in the cache already.
    cached: bool


def read_headers(target: Path) -> dict[str, str]:
    """Return every header by name: the shared headers, those in the `target` folder, and the generated header."""
    paths = sorted([*SHARED_HEADERS.glob("*.h"), *target.glob("*.h")])
    headers = {path.name: path.read_text(encoding="utf-8") for path in paths}
    return headers | {interface.HEADER_NAME: interface.render_header()}


def cache_folder() -> Path:
    """Return the kernel cache's folder, which is $KUNBATCH_CACHE or else the user's cache folder."""
    return expand_home(os.environ.get("KUNBATCH_CACHE") or platformdirs.user_cache_path("kunbatch")).absolute()


def build(compiler: Compiler, sources: Sequence[str], at_once: int) -> list[Binary]:
    """Return a binary for each source, and compile those that are not cached, `at_once` at a time."""
    distinct = list(dict.fromkeys(sources))
    with ThreadPoolExecutor(at_once) as pool:
        built = dict(zip(distinct, pool.map(lambda source: _build(compiler, source), distinct), strict=True))
    return [built[source] for source in sources]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def binary_path(compiler: Compiler, source: str) -> Path:
    """Return the path at which the cache keeps a kernel's binary, whether or not it is there yet."""
    key = _sha256(json.dumps([source, compiler.identity, compiler.headers]).encode())
    return cache_folder() / f"{key}{compiler.suffixes[1]}"


def _build(compiler: Compiler, source: str) -> Binary:
    path = binary_path(compiler, source)
    record_path = path.with_suffix(".json")
    try:
        record = json.loads(record_path.read_bytes())
        if record["sha256"] == _sha256(path.read_bytes()):
            return Binary(path, source, dict(record["resources"]), float(record["seconds"]), cached=True)
    except (OSError, ValueError, LookupError, TypeError):
        pass  # The entry is absent or damaged. Either way, it is built again.

    start = time.perf_counter()
    binary, resources = compiler.compile(source)
    seconds = time.perf_counter() - start
    _write_atomically(path, binary)
    record = {"sha256": _sha256(binary), "resources": resources, "seconds": seconds}
    _write_atomically(record_path, json.dumps(record).encode())
    return Binary(path, source, resources, seconds, cached=False)


def _write_atomically(path: Path, data: bytes) -> None:
    # Another run may be reading the old file or have it loaded. Renaming ensures that it never sees half a file.
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        hint = "set KUNBATCH_CACHE to a folder that can be written"
        raise MachineError(f"cannot write the kernel cache {path.parent}: {error.strerror}", hint=hint) from error
