"""Refuses the folders of Delta Lake, Iceberg and Hudi tables.

Such a table keeps deleted and replaced files on disk, and only its log says which files are live.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kunbatch.config import Url
from kunbatch.data.storage import object_store
from kunbatch.errors import UserError


@dataclass(frozen=True)
class _Format:
    name: str
    # A folder in the table's root, and the names that show a file in it to be the table's log.
    log_folder: str
    log_file: str
    # Python that reads the live rows.
    reader: str


_FORMATS = (
    _Format("Delta Lake", "_delta_log", r".*", "polars.read_delta(table)"),
    _Format("Iceberg", "metadata", r"[^/]*\.metadata\.json(\.gz)?", "polars.scan_iceberg(table).collect()"),
    _Format("Hudi", ".hoodie", r".*", 'spark.read.format("hudi").load(table)'),
)


def _refuse(table: Path | Url, kind: _Format, log_files: Iterable[str]) -> None:
    if any(re.fullmatch(kind.log_file, name) for name in log_files):
        message = f"{table} is a table of {kind.name}, whose folder also holds the files of deleted and replaced rows"
        hint = f"read its live rows with {kind.reader} and write them to a plain folder of Parquet files"
        raise UserError(message, hint=hint)


def refuse_local_tables(folders: Iterable[Path]) -> None:
    """Refuse if one of these resolved folders is in a table."""
    seen: set[Path] = set()
    for start in folders:
        folder = start
        while folder not in seen:
            seen.add(folder)
            for kind in _FORMATS:
                with suppress(OSError):
                    _refuse(folder, kind, os.listdir(f"{folder}/{kind.log_folder}"))  # noqa: PTH208 (it is quicker)
            folder = folder.parent


def refuse_stored_tables(root: Url, listed: Collection[str], matched: Iterable[str]) -> None:
    """Refuse if one of the `matched` keys is in a table. `listed` are all the keys under `root`."""
    folders = {key[: slash.end()] for key in matched for slash in re.finditer("/", key)} | {""}
    for kind in _FORMATS:
        log = f"/{kind.log_folder}/"
        for key in listed:
            table, found, name = f"/{key}".partition(log)
            if found and f"{table}/"[1:] in folders:
                _refuse(replace(root, key=table[1:]), kind, [name])

    # A path may name a partition, or Iceberg's `data`, and the log is then above what was listed.
    table = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", f"/{root.key}")[1:]
    if table != root.key:
        for kind in _FORMATS:
            logs = []
            # One who may list a partition need not be allowed to list its table.
            with suppress(UserError):
                logs = object_store.objects_under(replace(root, key=f"{table}/{kind.log_folder}".lstrip("/")))
            _refuse(replace(root, key=table), kind, (log.base_name for log in logs))
