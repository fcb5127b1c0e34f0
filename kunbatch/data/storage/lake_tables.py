"""Refuses input that lies inside a Delta Lake, Iceberg or Hudi table.

Such a table keeps deleted and replaced files on disk, and only its log says which files are live. Reading all of its
Parquet files would therefore return rows that are no longer in the table.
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
class _TableFormat:
    """How to recognise the tables of one format, and what to suggest to the user."""

    name: str
    # The folder, directly under the table's root, that contains the log.
    log_folder: str
    # A regular expression for the names of the log's files.
    log_file: str
    # Python code that reads the live rows. The hint shows it.
    reader: str


_FORMATS = (
    _TableFormat("Delta Lake", "_delta_log", r".*", "polars.read_delta(table)"),
    _TableFormat("Iceberg", "metadata", r"[^/]*\.metadata\.json(\.gz)?", "polars.scan_iceberg(table).collect()"),
    _TableFormat("Hudi", ".hoodie", r".*", 'spark.read.format("hudi").load(table)'),
)


def _refuse_if_log(table: Path | Url, table_format: _TableFormat, file_names: Iterable[str]) -> None:
    """Raise a UserError if any of the files in a table's log folder is a log file of this format."""
    if any(re.fullmatch(table_format.log_file, name) for name in file_names):
        kind = table_format.name
        message = f"{table} is a table of {kind}, whose folder also holds the files of deleted and replaced rows"
        hint = f"read its live rows with {table_format.reader} and write them to a plain folder of Parquet files"
        raise UserError(message, hint=hint)


def refuse_local_tables(folders: Iterable[Path]) -> None:
    """Raise a UserError if any of these folders is a table or lies inside one. The paths must be resolved."""
    seen: set[Path] = set()
    for start in folders:
        folder = start
        while folder not in seen:
            seen.add(folder)
            for table_format in _FORMATS:
                with suppress(OSError):
                    names = os.listdir(f"{folder}/{table_format.log_folder}")  # noqa: PTH208 (quicker than pathlib)
                    _refuse_if_log(folder, table_format, names)
            folder = folder.parent


def refuse_stored_tables(root: Url, listed: Collection[str], matched: Iterable[str]) -> None:
    """Raise a UserError if any input file in an object store lies inside a table.

    `matched` holds the keys of the input files, and `listed` holds all the keys under `root`.
    """
    input_folders = {""}
    for key in matched:
        input_folders.update(key[: slash.end()] for slash in re.finditer("/", key))
    for table_format in _FORMATS:
        log_folder = f"/{table_format.log_folder}/"
        for key in listed:
            table, found, name = f"/{key}".partition(log_folder)
            if found and f"{table}/"[1:] in input_folders:
                _refuse_if_log(replace(root, key=table[1:]), table_format, [name])

    # The path may name a partition, or Iceberg's `data` folder. The log then lies above the keys that were listed.
    table = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", f"/{root.key}")[1:]
    if table != root.key:
        for table_format in _FORMATS:
            logs = []
            # A user may have permission to list a partition, but not the table that contains it.
            with suppress(UserError):
                logs = object_store.objects_under(replace(root, key=f"{table}/{table_format.log_folder}".lstrip("/")))
            _refuse_if_log(replace(root, key=table), table_format, (log.base_name for log in logs))
