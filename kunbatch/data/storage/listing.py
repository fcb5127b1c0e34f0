"""Expands input paths, folders and globs into lists of files, and detects files that change afterwards."""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.data.storage.file_names import PARQUET_MAGIC, is_hidden, is_parquet, natural_order
from kunbatch.data.storage.lake_tables import refuse_local_tables, refuse_stored_tables
from kunbatch.errors import UserError

if TYPE_CHECKING:
    from pyarrow import fs

# A local path, or an address in an object store.
Location: TypeAlias = Path | Url
# A file's size, modification time and status change time (ctime), with the times in nanoseconds.
# An object in a store has no ctime, so its modification time appears twice.
FileSignature: TypeAlias = tuple[int, int, int]

_SECOND = 10**9
# The coarsest resolution with which a file system records times.
_COARSEST_RESOLUTION = 2 * _SECOND


@dataclass(frozen=True)
class ListedFile:
    """An input file as it was when it was listed. Its contents have not been read yet."""

    path: Location
    # The absolute path or full address. It does not depend on the working folder.
    name: str
    # The names of the enclosing folders that are searched for hive keys such as year=2024.
    folders: tuple[str, ...]
    signature: FileSignature
    # Whether any later change to the file is certain to alter its signature.
    is_settled: bool
    # Whether the file is skipped because its name starts with an underscore or a dot.
    is_hidden: bool = False

    @property
    def base_name(self) -> str:
        """The file's name without its folders."""
        return self.name.rpartition("/")[2]

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        return self.signature[0]

    def has_changed(self) -> bool:
        """Return whether the file has been changed or removed since it was listed."""
        if isinstance(self.path, Url):
            info = object_store.object_info(self.path)
            size, modified, _ = self.signature
            # A request for a single object returns its time in whole seconds, while a listing may be more precise.
            return not info or (info.size, info.mtime_ns // _SECOND) != (size, modified // _SECOND)
        try:
            return _signature_of(self.path) != self.signature
        except (FileNotFoundError, NotADirectoryError):
            return True


def is_glob(text: str) -> bool:
    """Return whether a path contains a glob wildcard."""
    return bool(re.search(r"[*?\[]", text))


def _signature_of(path: Path) -> FileSignature:
    """Return a local file's signature.

    It includes the ctime because a copy can preserve the modification time (`cp -p`), but cannot set the ctime.
    """
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(signature: FileSignature) -> bool:
    """Return whether any later change to a file is certain to alter this signature.

    On a file system that records whole seconds, two changes in quick succession can leave the same signature. So the
    ctime must either have a fraction of a second, or be old enough.
    """
    _, _, ctime = signature
    return bool(ctime % _SECOND) or time.time_ns() - ctime > _COARSEST_RESOLUTION


def list_files(paths: Sequence[Location], skipped: Collection[Path]) -> list[ListedFile]:
    """Return the files that the paths match: path by path, sorted by name within each path, and without duplicates.

    Hidden files are included, and marked as hidden. `skipped` holds the resolved paths of folders to ignore, such as
    the run's own output. Raise a UserError if a path matches no visible file.
    """
    found: dict[str, ListedFile] = {}
    for path in paths:
        matches = list(_list_objects(path) if isinstance(path, Url) else _list_local_files(path, skipped))
        if all(file.is_hidden for _, file in matches):
            raise _no_files(path, [file for _, file in matches])
        for identity, file in sorted(matches, key=lambda match: natural_order(match[1].name)):
            if identity not in found or found[identity].is_hidden:
                found[identity] = file
    return list(found.values())


def _no_files(path: Location, hidden: Sequence[ListedFile]) -> UserError:
    """Return the error for a path that matches no file, or only these hidden files."""
    if isinstance(path, Path) and path.is_dir():
        message = f"no Parquet file in {path}"
    else:
        message = f"the input {path} does not exist or matches nothing"
    if hidden:
        hint = f"{hidden[0].path} is hidden, and is read only if a path names it in full"
    elif isinstance(path, Url):
        hint = "check the bucket and the key"
    else:
        hint = "paths in a config are relative to the config file"
    return UserError(message, hint=hint)


def first_changed(paths: Sequence[Location], files: Sequence[ListedFile]) -> ListedFile | None:
    """Return the first of `files` that has changed since it was listed from `paths`, or None if none has.

    In an object store, the paths are listed again. One listing request covers a thousand objects, whereas checking them
    one by one would take a request each.
    """
    signatures = {}
    for path in paths:
        if isinstance(path, Url):
            signatures.update({name: file.signature for name, file in _list_objects(path, signatures_only=True)})
    for file in files:
        has_changed = signatures.get(file.name) != file.signature if isinstance(file.path, Url) else file.has_changed()
        if has_changed:
            return file
    return None


def _list_local_files(path: Path, skipped: Collection[Path]) -> Iterator[tuple[str, ListedFile]]:
    """Yield the files that a local path matches, each with its real path, which identifies it across symbolic links."""
    # The longest leading part of the path that exists. The rest is treated as a glob.
    root = next((ancestor for ancestor in (path, *path.parents) if ancestor.exists()), path)
    is_one_file = root == path and not path.is_dir()
    real_folders = set()
    for folder, names in _expand_glob(root, path.relative_to(root), skipped):
        # Path.resolve would follow links, which would change the order of the names.
        absolute_folder = os.path.abspath(folder)  # noqa: PTH100
        real_folder = folder.resolve()
        hive_folders = folder.relative_to(root.parent).parts
        for name in names:
            file = folder / name
            identity = str(file.resolve()) if file.is_symlink() else os.path.join(real_folder, name)  # noqa: PTH118
            full_name = os.path.join(absolute_folder, name)  # noqa: PTH118
            if is_hidden(name) and not is_one_file:
                yield identity, ListedFile(file, full_name, hive_folders, (0, 0, 0), is_settled=False, is_hidden=True)
                continue
            try:
                signature = _signature_of(file)
            except (FileNotFoundError, PermissionError) as error:
                raise UserError(f"cannot read {file}: {error.strerror}") from None
            real_folders.add(real_folder)
            yield identity, ListedFile(file, full_name, hive_folders, signature, _is_settled(signature))
    # A single file inside a lake table is allowed: the user may have asked the table format's own library which files
    # are live.
    if not is_one_file:
        refuse_local_tables(real_folders)


def _expand_glob(root: Path, pattern: Path, skipped: Collection[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Yield folders under `root`, each with the names of the files in it that the glob `pattern` matches."""
    patterns = [pattern]
    if pattern.name.startswith("*") and pattern.name != "**":
        # A glob's * does not match a leading dot, but hidden files must be listed too.
        patterns.append(pattern.with_name(f".{pattern.name}"))
    # Before Python 3.13, the ** of Path.glob matches only folders.
    search = partial(glob.glob, root_dir=root, recursive=True)
    globbed = chain.from_iterable(search(str(variant)) for variant in patterns)
    matches = map(Path, globbed) if pattern.parts else [pattern]
    for match in matches:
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
    """Yield `top` and each visible folder below it, with the names of its Parquet files. Links are followed."""

    def refuse(error: OSError) -> None:
        raise UserError(f"cannot list {error.filename}: {error.strerror}")

    seen = set(skipped)
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (resolved := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(resolved)
        subfolders[:] = sorted(name for name in subfolders if not is_hidden(name))
        yield Path(folder), [name for name in names if is_parquet(name, partial(_first_bytes, folder, name))]


def _first_bytes(*parts: str | Path) -> bytes:
    """Return enough of a local file's first bytes to recognise Parquet. `parts` are joined to form its path."""
    path = Path(*parts)
    # Opening a named pipe would block until something writes to it.
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(len(PARQUET_MAGIC))
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"cannot read {path} to see whether it is Parquet: {error.strerror}") from None


def _list_objects(url: Url, *, signatures_only: bool = False) -> Iterator[tuple[str, ListedFile]]:
    """Yield the objects that an address matches, each with its own address. The rules for local files apply.

    With `signatures_only`, no object is opened and lake tables are not refused. The result then also includes objects
    that are not Parquet.
    """

    def entry(info: fs.FileInfo, folders: Sequence[str], hidden: bool) -> tuple[str, ListedFile]:
        file = replace(url, key=_key_of(info))
        signature = info.size, info.mtime_ns, info.mtime_ns
        return str(file), ListedFile(file, str(file), tuple(folders), signature, _is_settled(signature), hidden)

    def first_bytes(info: fs.FileInfo) -> bytes:
        return object_store.first_bytes(replace(url, key=_key_of(info)), len(PARQUET_MAGIC)) if info.size else b""

    # The key is split into a prefix without wildcards, and the glob that follows it.
    parts = list(filter(None, url.key.split("/")))
    prefix = list(takewhile(lambda part: not is_glob(part), parts))
    pattern = parts[len(prefix) :]
    root = replace(url, key="/".join(prefix))
    # A user may have permission to read an object but not to list its bucket, so try the object first.
    if prefix and not pattern and not url.key.endswith("/") and (single := object_store.object_info(root)):
        yield entry(single, (), hidden=False)
        return
    listed = object_store.objects_under(root)
    matched = []
    for info in listed:
        below_root = info.path.split("/")[1 + len(prefix) :]
        *folders, name = below_root
        match_lengths = _match_lengths(below_root, pattern)
        if not match_lengths or any(map(is_hidden, folders)):
            continue
        # If the glob matches the file's own name and does not end in *, the file is selected whatever its suffix.
        is_named = len(below_root) in match_lengths and not url.key.endswith("*")
        if signatures_only or is_named or is_parquet(name, partial(first_bytes, info)):
            matched.append(_key_of(info))
            yield entry(info, [*prefix[-1:], *folders], is_hidden(name))
    if matched and not signatures_only:
        refuse_stored_tables(root, list(map(_key_of, listed)), matched)


def _key_of(info: fs.FileInfo) -> str:
    """Return an object's key, which is its path without the bucket."""
    return str(info.path.partition("/")[2])


def _match_lengths(names: Sequence[str], pattern: Sequence[str]) -> set[int]:
    """Return every n for which the glob `pattern` matches the first n parts of a path.

    The pattern and the path are both split at slashes.
    """
    lengths = {0}
    for part in pattern:
        if part == "**":
            shortest = min(lengths, default=len(names) + 1)
            lengths = set(range(shortest, len(names) + 1))
        else:
            lengths = {length + 1 for length in lengths if length < len(names) and fnmatchcase(names[length], part)}
    return lengths
