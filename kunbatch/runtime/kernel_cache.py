"""Compiled kernels on disk, by a hash of everything that decides their bytes."""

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

from kunbatch.config.paths import at_home
from kunbatch.errors import MachineError

SHARED_HEADERS = Path(__file__).parent.parent / "codegen" / "include"


class Compiler(Protocol):
    # The endings of its source and binary files.
    suffixes: tuple[str, str]
    # Its version, options and target, in full.
    identity: str
    headers: dict[str, str]

    def compile(self, source: str) -> tuple[bytes, dict[str, int]]:
        """The binary, and what the compiler reports of its resources."""


@dataclass(frozen=True)
class Binary:
    path: Path
    source: str
    resources: Mapping[str, int]
    seconds: float
    cached: bool


def read_headers(target: Path) -> dict[str, str]:
    paths = sorted([*SHARED_HEADERS.glob("*.h"), *target.glob("*.h")])
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def cache_folder() -> Path:
    return at_home(os.environ.get("KUNBATCH_CACHE") or platformdirs.user_cache_path("kunbatch")).absolute()


def build(compiler: Compiler, sources: Sequence[str], at_once: int) -> list[Binary]:
    distinct = list(dict.fromkeys(sources))
    with ThreadPoolExecutor(at_once) as pool:
        built = dict(zip(distinct, pool.map(lambda source: _build(compiler, source), distinct), strict=True))
    return [built[source] for source in sources]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _build(compiler: Compiler, source: str) -> Binary:
    key = _digest(json.dumps([source, compiler.identity, compiler.headers]).encode())
    path = cache_folder() / f"{key}{compiler.suffixes[1]}"
    record_path = path.with_suffix(".json")
    try:
        record = json.loads(record_path.read_bytes())
        if record["sha256"] == _digest(path.read_bytes()):
            return Binary(path, source, dict(record["resources"]), float(record["seconds"]), cached=True)
    except (OSError, ValueError, LookupError, TypeError):
        pass  # Absent or damaged: either way it is built again.

    start = time.perf_counter()
    binary, resources = compiler.compile(source)
    seconds = time.perf_counter() - start
    _write(path, binary)
    _write(record_path, json.dumps({"sha256": _digest(binary), "resources": resources, "seconds": seconds}).encode())
    return Binary(path, source, resources, seconds, cached=False)


def _write(path: Path, data: bytes) -> None:
    # By a rename, so that a run that has the old file loaded, or is reading it, never sees half of one.
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        hint = "set KUNBATCH_CACHE to a folder that can be written"
        raise MachineError(f"cannot write the kernel cache {path.parent}: {error.strerror}", hint=hint) from error
