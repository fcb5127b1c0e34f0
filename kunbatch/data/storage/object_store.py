"""Object stores, through pyarrow's file systems."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from kunbatch.config import Url
from kunbatch.errors import KunbatchError, MachineError, UserError

# Requests at one time. They wait for the network, not for a core.
REQUESTS = 16
# Google's client would go on trying for a quarter of an hour.
_DEFAULT_OPTIONS = {"s3": "", "gs": "retry_limit_seconds=20"}
# pyarrow gives a store's answer only as text.
_FROM_A_STORE = re.compile(r"AWS Error|google::cloud|When resolving region|[Bb]ucket '[^']*' not found")
_PASSING = re.compile(
    r"NETWORK_CONNECTION|UNAVAILABLE|SLOW_DOWN|THROTTLING|TIMEOUT|INTERNAL|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED"
    r"|HTTP status (5|408|429)|curlCode|CURL error"
)


def failure(error: Exception, url: Url) -> KunbatchError | None:
    """None if it is not the store's."""
    if not (isinstance(error, FileNotFoundError) or _FROM_A_STORE.search(str(error))):
        return None
    message = f"cannot read {url}: {' '.join(str(error).split())}"
    if _PASSING.search(str(error)):
        return MachineError(message, hint="check the network and the endpoint, and run again")
    return UserError(message, hint="check the bucket's name, the credentials and the endpoint")


@contextmanager
def _asking(url: Url) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise failure(error, url) or UserError(f"cannot read {url}: {error}") from None


@cache
def _connect(bucket: Url) -> fs.FileSystem:
    credentials = ":".join(quote(unquote(part), safe="") for part in bucket.credentials.split(":", 1))
    default = _DEFAULT_OPTIONS[bucket.scheme]
    options = "&".join(filter(None, [bucket.options, default * (default.partition("=")[0] not in bucket.options)]))
    uri = f"{bucket.scheme}://{credentials}{'@' * bool(credentials)}{bucket.bucket}?{options}"
    with _asking(bucket), suppress(ValueError):
        return fs.FileSystem.from_uri(uri)[0]
    # Not with pyarrow's message, which repeats the credentials.
    hint = "they are those of pyarrow's addresses, as in ?endpoint_override=host:9000&scheme=http&region=eu-west-1"
    raise UserError(f"the options or credentials in the address of {bucket} are not understood", hint=hint)


def locate(url: Url) -> tuple[fs.FileSystem, str]:
    """The file system, and the path in it."""
    return _connect(replace(url, key="")), f"{url.bucket}/{url.key}".rstrip("/")


def one_object(url: Url) -> fs.FileInfo | None:
    store, path = locate(url)
    with _asking(url):
        return info if (info := store.get_file_info(path)).is_file else None


def first_bytes(url: Url, count: int) -> bytes:
    store, path = locate(url)
    with _asking(url), store.open_input_file(path) as file:
        return bytes(file.read(count))


def objects_under(url: Url) -> list[fs.FileInfo]:
    """At any depth, a thousand to a request."""
    store, path = locate(url)
    with _asking(url), suppress(FileNotFoundError, NotADirectoryError):
        return [info for info in store.get_file_info(fs.FileSelector(path, recursive=True)) if info.is_file]
    return []


def forget_connections() -> None:
    """A connection keeps the endpoint and the credentials that the environment gave it."""
    _connect.cache_clear()
