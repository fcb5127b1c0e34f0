"""Which files a path stands for, and whether they have changed."""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from pyarrow import fs

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.data.storage.file_names import PARQUET_MAGIC, is_hidden, is_parquet, natural_order
from kunbatch.data.storage.lake_tables import refuse_local_tables, refuse_stored_tables
from kunbatch.errors import UserError

Location: TypeAlias = Path | Url
FileSignature: TypeAlias = tuple[int, int, int]

_COARSEST_TICK = 2 * 10**9


@dataclass(frozen=True)
class ListedFile:
    path: Location
    # The same from any working folder.
    name: str
    # Those whose names are searched for hive keys.
    folders: tuple[str, ...]
    signature: FileSignature
    # Whether any later change would alter the stamp.
    is_settled: bool
    # Whether it is passed over for the _ or . that its name starts with.
    is_hidden: bool = False

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]

    def has_changed(self) -> bool:
        if isinstance(self.path, Url):
            # Asked for one object, a store gives whole seconds.
            info = object_store.one_object(self.path)
            return not info or (info.size, info.mtime_ns // 10**9) != (self.signature[0], self.signature[1] // 10**9)
        try:
            return _stamp(self.path) != self.signature
        except (FileNotFoundError, NotADirectoryError):
            return True


def is_pattern(text: str) -> bool:
    return bool(re.search(r"[*?\[]", text))


def _stamp(path: Path) -> FileSignature:
    """With the time of its last change of any kind, which a copy that keeps the modification time cannot set."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(signature: FileSignature) -> bool:
    """A file system that counts whole seconds gives a second change, soon after the first, the same stamp."""
    return bool(signature[2] % 10**9) or time.time_ns() - signature[2] > _COARSEST_TICK


def list_files(paths: Sequence[Location], skipped: Collection[Path]) -> list[ListedFile]:
    """Return each path's files in name order, and none twice. Hidden ones are included, and marked.

    `skipped` are resolved folders, such as the run's own output.
    """
    found: dict[str, ListedFile] = {}
    for path in paths:
        matches = list(_objects(path) if isinstance(path, Url) else _files(path, skipped))
        if all(file.is_hidden for _, file in matches):
            is_folder = isinstance(path, Path) and path.is_dir()
            message = (
                f"no Parquet file in {path}" if is_folder else f"the input {path} does not exist or matches nothing"
            )
            hint = "check the bucket and the key" if isinstance(path, Url) else None
            if matches:
                hint = f"{matches[0][1].path} is hidden, and is read only if a path names it in full"
            raise UserError(message, hint=hint or "paths in a config are relative to the config file")
        for identity, file in sorted(matches, key=lambda match: natural_order(match[1].name)):
            if identity not in found or found[identity].is_hidden:
                found[identity] = file
    return list(found.values())


def first_changed(paths: Sequence[Location], files: Sequence[ListedFile]) -> ListedFile | None:
    """A store is listed again, which takes a thousandth of the requests that asking for each object would."""
    urls = [path for path in paths if isinstance(path, Url)]
    listed = {name: found.signature for url in urls for name, found in _objects(url, stamps_only=True)}
    return next(
        (e for e in files if (listed.get(e.name) != e.signature if isinstance(e.path, Url) else e.has_changed())), None
    )


def _files(path: Path, skipped: Collection[Path]) -> Iterator[tuple[str, ListedFile]]:
    """Yield the files of a local path, each with its real path, which is the same by whatever link it is reached."""
    root = next((each for each in (path, *path.parents) if each.exists()), path)
    is_one_file = root == path and not path.is_dir()
    real_folders = set()
    for folder, names in _matches(root, path.relative_to(root), skipped):
        # Not Path.resolve, which would follow links, and change the order of names.
        absolute = os.path.abspath(folder)  # noqa: PTH100
        real = folder.resolve()
        parts = folder.relative_to(root.parent).parts
        for name in names:
            file = folder / name
            identity = str(file.resolve()) if file.is_symlink() else os.path.join(real, name)  # noqa: PTH118
            full_name = os.path.join(absolute, name)  # noqa: PTH118
            if is_hidden(name) and not is_one_file:
                yield identity, ListedFile(file, full_name, parts, (0, 0, 0), is_settled=False, is_hidden=True)
                continue
            try:
                signature = _stamp(file)
            except (FileNotFoundError, PermissionError) as error:
                raise UserError(f"cannot read {file}: {error.strerror}") from None
            real_folders.add(real)
            yield identity, ListedFile(file, full_name, parts, signature, _is_settled(signature))
    # A table's own library lists its live files, which may then be named one by one.
    if not is_one_file:
        refuse_local_tables(real_folders)


def _matches(root: Path, pattern: Path, skipped: Collection[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Yield folders under `root`, each with the names of the files in it that the glob stands for."""
    patterns = [pattern]
    if pattern.name.startswith("*") and pattern.name != "**":
        # A glob's * does not match a leading dot.
        patterns.append(pattern.with_name(f".{pattern.name}"))
    # Path.glob has no ** that matches files before Python 3.13.
    globbed = (match for each in patterns for match in glob.glob(str(each), root_dir=root, recursive=True))  # noqa: PTH207
    for match in map(Path, globbed) if pattern.parts else [pattern]:
        target = root / match
        is_folder = target.is_dir()
        is_in_hidden_folder = any(map(is_hidden, match.parts if is_folder else match.parts[:-1]))
        if is_in_hidden_folder or (match.parts and set(target.resolve().parents) & set(skipped)):
            continue
        if is_folder:
            yield from _walk(target, skipped)
        elif not pattern.name.endswith("*") or is_parquet(target.name, partial(_first_bytes, target)):
            yield target.parent, [target.name]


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
        yield Path(folder), [name for name in names if is_parquet(name, partial(_first_bytes, folder, name))]


def _first_bytes(*parts: str | Path) -> bytes:
    path = Path(*parts)
    # Opening a pipe would wait for its writer.
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(len(PARQUET_MAGIC))
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"cannot read {path} to see whether it is Parquet: {error.strerror}") from None


def _objects(url: Url, *, stamps_only: bool = False) -> Iterator[tuple[str, ListedFile]]:
    """Yield the objects that an address stands for, by the same rules as for files.

    With `stamps_only` it opens no object and looks for no table's log, and so also yields those that are not Parquet.
    """

    def found(info: fs.FileInfo, folders: Sequence[str], hidden: bool) -> tuple[str, ListedFile]:
        file = replace(url, key=_key_of(info))
        signature = info.size, info.mtime_ns, info.mtime_ns
        return str(file), ListedFile(file, str(file), tuple(folders), signature, _is_settled(signature), hidden)

    def first_bytes(info: fs.FileInfo) -> bytes:
        return object_store.first_bytes(replace(url, key=_key_of(info)), len(PARQUET_MAGIC)) if info.size else b""

    parts = list(filter(None, url.key.split("/")))
    plain = list(takewhile(lambda part: not is_pattern(part), parts))
    root, pattern = replace(url, key="/".join(plain)), parts[len(plain) :]
    # One who may read an object need not be allowed to list its bucket.
    if plain and not pattern and not url.key.endswith("/") and (single := object_store.one_object(root)):
        yield found(single, (), hidden=False)
        return
    listed, matched = object_store.objects_under(root), []
    for info in listed:
        below = info.path.split("/")[1 + len(plain) :]
        *folders, name = below
        ends = _ends_of_matches(below, pattern)
        is_taken = stamps_only or (len(below) in ends and not url.key.endswith("*"))
        if ends and not any(map(is_hidden, folders)) and (is_taken or is_parquet(name, partial(first_bytes, info))):
            matched.append(_key_of(info))
            yield found(info, [*plain[-1:], *folders], is_hidden(name))
    if matched and not stamps_only:
        refuse_stored_tables(root, list(map(_key_of, listed)), matched)


def _key_of(info: fs.FileInfo) -> str:
    return str(info.path.partition("/")[2])


def _ends_of_matches(names: Sequence[str], pattern: Sequence[str]) -> set[int]:
    """The numbers of leading names that the glob matches."""
    ends = {0}
    for part in pattern:
        if part == "**":
            ends = set(range(min(ends, default=len(names) + 1), len(names) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(names) and fnmatchcase(names[end], part)}
    return ends
