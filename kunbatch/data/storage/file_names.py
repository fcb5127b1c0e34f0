"""What a file's name says: whether it is Parquet, where it sorts, and which symbol it holds."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq", ".pqt")
PARQUET_MAGIC = b"PAR1"
_PARQUET = "|".join(map(re.escape, PARQUET_SUFFIXES))
# pandas' manual names its example file df.parquet.gzip. The codec is that of the pages, not of the file.
_SUFFIX = re.compile(rf"({_PARQUET})(\.(gzip|gz|snappy|zstd|zst|lz4|brotli|br))?$", re.IGNORECASE)
_HIVE_PART = re.compile(r"[0-9]{6}_[0-9]+(_copy_[0-9]+)?")
# Backups and unfinished downloads start as Parquet files do, so their first bytes must not decide.
_COPY = re.compile(rf"({_PARQUET})\W|~$|\.(tmp|temp|part|partial|bak|backup|old|orig|inprogress)$", re.IGNORECASE)
# Looking into each would cost an object store a request.
_OTHER_FORMAT = re.compile(r"\.(csv|tsv|json|jsonl|txt|md|log|ya?ml|zip|crc|checksum|avro)(\.\w+)?$", re.IGNORECASE)
_LONGEST_NAME = 255


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def has_parquet_suffix(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def is_parquet(name: str, first_bytes: Callable[[], bytes]) -> bool:
    """Return whether a file in a folder is one to read. It is opened only if its name does not tell."""
    if has_parquet_suffix(name) or _HIVE_PART.fullmatch(name):
        return True
    if is_hidden(name) or _COPY.search(name) or _OTHER_FORMAT.search(name):
        return False
    return first_bytes() == PARQUET_MAGIC


def natural_order(path: str) -> tuple[list[str], str]:
    """Return a sort key that compares numbers by value, so that fix-10 comes after fix-9."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(_LONGEST_NAME), path).split("/"), path


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    wildcards = {"{symbol}": "(.+?)", "*": ".*", "?": "."}
    parts = re.split(r"(\{symbol\}|\*|\?)", pattern)
    return re.compile("".join(wildcards.get(part) or re.escape(part) for part in parts), re.DOTALL)


def symbol_in(name: str, symbol_from: str) -> str | None:
    """Return the symbol that a file's name holds, or None if the name does not match the pattern."""
    match = _regex("{symbol}" if symbol_from == "filename" else symbol_from).fullmatch(without_suffix(name))
    return match[1] if match else None
