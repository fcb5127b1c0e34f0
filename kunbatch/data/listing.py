"""Which files a path stands for, and whether they have changed."""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from pyarrow import fs

from kunbatch.config import Url
from kunbatch.data import stores
from kunbatch.errors import UserError

Location: TypeAlias = Path | Url
Stamp: TypeAlias = tuple[int, int, int]

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_COARSEST_TICK = 2 * 10**9


@dataclass(frozen=True)
class Found:
    path: Location
    # The same from any working folder.
    name: str
    # Those whose names are searched for hive keys.
    folders: tuple[str, ...]
    stamp: Stamp
    # Whether any later change would alter the stamp.
    is_settled: bool

    def has_changed(self) -> bool:
        if isinstance(self.path, Url):
            # Asked for one object, a store gives whole seconds.
            info = stores.one_object(self.path)
            return not info or (info.size, info.mtime_ns // 10**9) != (self.stamp[0], self.stamp[1] // 10**9)
        try:
            return _stamp(self.path) != self.stamp
        except (FileNotFoundError, NotADirectoryError):
            return True


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def is_parquet(name: str) -> bool:
    return name.lower().endswith(PARQUET_SUFFIXES)


def is_pattern(text: str) -> bool:
    return bool(re.search(r"[*?\[]", text))


def _stamp(path: Path) -> Stamp:
    """With the time of its last change of any kind, which a copy that keeps the modification time cannot set."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(stamp: Stamp) -> bool:
    """A file system that counts whole seconds gives a second change, soon after the first, the same stamp."""
    return bool(stamp[2] % 10**9) or time.time_ns() - stamp[2] > _COARSEST_TICK


def list_files(paths: Sequence[Location], skipped: Collection[Path]) -> list[Found]:
    """Each path's in name order, and none twice. `skipped` are resolved folders, such as the run's own output."""
    found: dict[str, Found] = {}
    for path in paths:
        matches = list(_objects(path) if isinstance(path, Url) else _files(path, skipped))
        if not matches:
            is_folder = isinstance(path, Path) and path.is_dir()
            message = (
                f"no Parquet file in {path}" if is_folder else f"the input {path} does not exist or matches nothing"
            )
            hint = "check the bucket and the key" if isinstance(path, Url) else None
            raise UserError(message, hint=hint or "paths in a config are relative to the config file")
        for identity, file in sorted(matches, key=lambda match: match[1].name.split("/")):
            found.setdefault(identity, file)
    return list(found.values())


def first_changed(paths: Sequence[Location], files: Sequence[Found]) -> Found | None:
    """A store is listed again, which takes a thousandth of the requests that asking for each object would."""
    listed = {name: each.stamp for path in paths if isinstance(path, Url) for name, each in _objects(path)}
    return next(
        (e for e in files if (listed.get(e.name) != e.stamp if isinstance(e.path, Url) else e.has_changed())), None
    )


def _files(path: Path, skipped: Collection[Path]) -> Iterator[tuple[str, Found]]:
    """Each with what it is, by whatever link it is reached."""
    root = next((each for each in (path, *path.parents) if each.exists()), path)
    pattern = str(path.relative_to(root))
    # Path.glob has no ** that matches files before Python 3.13.
    for match in [Path()] if root == path else map(Path, glob.glob(pattern, root_dir=root, recursive=True)):  # noqa: PTH207
        target = root / match
        if any(map(is_hidden, match.parts)) or (match.parts and set(target.resolve().parents) & set(skipped)):
            continue
        if target.is_dir():
            folders = _walk(target, skipped)
        elif not pattern.endswith("*") or is_parquet(target.name):
            folders = iter([(target.parent, [target.name])])
        else:
            continue
        for folder, names in folders:
            # Not Path.resolve, which would follow links, and change the order of names.
            absolute, real = os.path.abspath(folder), folder.resolve()  # noqa: PTH100
            parts = folder.relative_to(root.parent).parts
            for name in names:
                file = folder / name
                identity = str(file.resolve()) if file.is_symlink() else os.path.join(real, name)  # noqa: PTH118
                try:
                    stamp = _stamp(file)
                except (FileNotFoundError, PermissionError) as error:
                    raise UserError(f"cannot read {file}: {error.strerror}") from None
                yield identity, Found(file, os.path.join(absolute, name), parts, stamp, _is_settled(stamp))  # noqa: PTH118


def _walk(top: Path, skipped: Collection[Path]) -> Iterator[tuple[Path, list[str]]]:
    def refuse(error: OSError) -> None:
        raise UserError(f"cannot list {error.filename}: {error.strerror}")

    seen = set(skipped)
    for folder, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (resolved := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(resolved)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield Path(folder), [name for name in names if not is_hidden(name) and is_parquet(name)]


def _objects(url: Url) -> Iterator[tuple[str, Found]]:
    """As for files."""

    def found(info: fs.FileInfo, folders: Sequence[str]) -> tuple[str, Found]:
        file, stamp = replace(url, key=info.path.partition("/")[2]), (info.size, info.mtime_ns, info.mtime_ns)
        return str(file), Found(file, str(file), tuple(folders), stamp, _is_settled(stamp))

    parts = list(filter(None, url.key.split("/")))
    plain = list(takewhile(lambda part: not is_pattern(part), parts))
    root, pattern = replace(url, key="/".join(plain)), parts[len(plain) :]
    # One who may read an object need not be allowed to list its bucket.
    if plain and not pattern and not url.key.endswith("/") and (single := stores.one_object(root)):
        yield found(single, ())
        return
    for info in stores.objects_under(root):
        below = info.path.split("/")[1 + len(plain) :]
        ends = _ends_of_matches(below, pattern)
        is_named = len(below) in ends and not url.key.endswith("*")
        if ends and not any(map(is_hidden, below)) and (is_named or is_parquet(below[-1])):
            yield found(info, [*plain[-1:], *below[:-1]])


def _ends_of_matches(names: Sequence[str], pattern: Sequence[str]) -> set[int]:
    """The numbers of leading names that the glob matches."""
    ends = {0}
    for part in pattern:
        if part == "**":
            ends = set(range(min(ends, default=len(names) + 1), len(names) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(names) and fnmatchcase(names[end], part)}
    return ends
