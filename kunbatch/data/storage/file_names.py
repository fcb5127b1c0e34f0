"""Interprets file names: which files count as input (Parquet only), how they sort, and which symbol a name holds."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq", ".pqt")
# The bytes with which every Parquet file starts.
PARQUET_MAGIC = b"PAR1"
_PARQUET = "|".join(map(re.escape, PARQUET_SUFFIXES))
# pandas' manual names its example file df.parquet.gzip. A file with such a suffix is ordinary Parquet with compressed
# pages.
_SUFFIX = re.compile(rf"({_PARQUET})(\.(gzip|gz|snappy|zstd|zst|lz4|brotli|br))?$", re.IGNORECASE)
# Hive writes files with names such as 000000_0, which have no suffix.
_HIVE_PART = re.compile(r"[0-9]{6}_[0-9]+(_copy_[0-9]+)?")
# Backups and unfinished downloads also start with the Parquet magic bytes, so they must be excluded by name.
_COPY = re.compile(rf"({_PARQUET})\W|~$|\.(tmp|temp|part|partial|bak|backup|old|orig|inprogress)$", re.IGNORECASE)
# These files are skipped without being opened, because opening each one would cost a request in an object store.
_OTHER_FORMAT = re.compile(r"\.(csv|tsv|json|jsonl|txt|md|log|ya?ml|zip|crc|checksum|avro)(\.\w+)?$", re.IGNORECASE)
_MAX_NAME_LENGTH = 255


def is_hidden(name: str) -> bool:
    """Return whether a file or folder is hidden, which means that its name starts with an underscore or a dot."""
    return name.startswith(("_", "."))


def has_parquet_suffix(name: str) -> bool:
    """Return whether a name ends in a Parquet suffix, optionally followed by a codec's suffix such as .gzip."""
    return bool(_SUFFIX.search(name))


def is_parquet(name: str, first_bytes: Callable[[], bytes]) -> bool:
    """Return whether a file in a folder counts as Parquet input.

    `first_bytes` reads the start of the file. It is called only if the name alone does not decide.
    """
    if has_parquet_suffix(name) or _HIVE_PART.fullmatch(name):
        return True
    if is_hidden(name) or _COPY.search(name) or _OTHER_FORMAT.search(name):
        return False
    return first_bytes() == PARQUET_MAGIC


def natural_order(path: str) -> tuple[list[str], str]:
    """Return a sort key that compares numbers by value, so that fix-10 comes after fix-9."""
    padded = re.sub(r"[0-9]+", lambda number: number[0].zfill(_MAX_NAME_LENGTH), path)
    return padded.split("/"), path


def without_suffix(name: str) -> str:
    """Return a file name without its Parquet suffix."""
    return _SUFFIX.sub("", name)


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Translate a `symbol_from` pattern into a regular expression whose first group captures the symbol."""
    wildcards = {"{symbol}": "(.+?)", "*": ".*", "?": "."}
    parts = re.split(r"(\{symbol\}|\*|\?)", pattern)
    return re.compile("".join(wildcards.get(part) or re.escape(part) for part in parts), re.DOTALL)


def symbol_in(name: str, symbol_from: str) -> str | None:
    """Return the symbol in a file's name, or None if the name does not match the `symbol_from` pattern."""
    pattern = "{symbol}" if symbol_from == "filename" else symbol_from
    match = _compile_pattern(pattern).fullmatch(without_suffix(name))
    return match[1] if match else None
