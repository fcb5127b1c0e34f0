"""Caches compiled kernels on disk, under a hash of their source, their headers and the compiler's identity."""

from __future__ import annotations

import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import platformdirs

from kunbatch.codegen import interface
from kunbatch.config.paths import expand_home
from kunbatch.errors import MachineError

SHARED_HEADERS = Path(__file__).parent.parent / "codegen" / "include"
# Given a number of kernels that must be compiled, shows progress through them. It yields a callback that takes the
# number of kernels just finished.
CompileProgress = Callable[[int], AbstractContextManager[Callable[[int], None]]]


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


def no_progress(kernels: int) -> AbstractContextManager[Callable[[int], None]]:
    """Show nothing while kernels are compiled."""
    return nullcontext(lambda count: None)


def build(
    compiler: Compiler, sources: Sequence[str], at_once: int, progress: CompileProgress = no_progress
) -> list[Binary]:
    """Return a binary for each source, and compile those that are not cached, `at_once` at a time."""
    paths = binary_paths(compiler, sources)
    binaries = {source: binary for source, path in paths.items() if (binary := _load(path, source))}
    # The longest go first, so that no compiler starts on a long one when the others are about to finish.
    missing = sorted(paths.keys() - binaries.keys(), key=len, reverse=True)
    if missing:
        with progress(len(missing)) as advance, ThreadPoolExecutor(at_once) as pool:
            futures = [pool.submit(_compile, compiler, source, paths[source]) for source in missing]
            try:
                for future in as_completed(futures):
                    binaries[future.result().source] = future.result()
                    advance(1)
            finally:
                pool.shutdown(cancel_futures=True)
    return [binaries[source] for source in sources]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def binary_paths(compiler: Compiler, sources: Iterable[str]) -> dict[str, Path]:
    """Return the path at which the cache keeps each distinct source's binary, whether or not it is there yet."""
    folder = cache_folder()
    shared = _sha256(json.dumps([compiler.identity, compiler.headers]).encode())
    _, suffix = compiler.suffixes
    return {source: folder / f"{_sha256((shared + source).encode())}{suffix}" for source in dict.fromkeys(sources)}


def _load(path: Path, source: str) -> Binary | None:
    """Return the binary at a path in the cache, or None if it is absent or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(path.with_suffix(".json").read_bytes())
        if record["sha256"] == _sha256(path.read_bytes()):
            return Binary(path, source, dict(record["resources"]), float(record["seconds"]), cached=True)
    return None


def _compile(compiler: Compiler, source: str, path: Path) -> Binary:
    start = time.perf_counter()
    binary, resources = compiler.compile(source)
    seconds = time.perf_counter() - start
    _write_atomically(path, binary)
    record = {"sha256": _sha256(binary), "resources": resources, "seconds": seconds}
    _write_atomically(path.with_suffix(".json"), json.dumps(record).encode())
    return Binary(path, source, resources, seconds, cached=False)


def add_to_total(paths: Iterable[Path], seconds: float) -> float:
    """Add to the time that all runs have lost for want of this set of binaries, and return the new total."""
    path = cache_folder() / "waiting" / _sha256("".join(sorted(path.name for path in paths)).encode())
    with suppress(OSError, ValueError):
        seconds += float(path.read_bytes())
    # A cache that is only read may hold the precompiled operators, and they still work then.
    with suppress(MachineError):
        _write_atomically(path, repr(seconds).encode())
    return seconds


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
