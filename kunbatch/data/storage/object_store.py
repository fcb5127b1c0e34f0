"""Connects to S3 and Google Cloud Storage through pyarrow's file systems, lists objects, and explains failures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from kunbatch.config import Url
from kunbatch.errors import KunbatchError, MachineError, UserError

# pyarrow is imported only for a request, so that local files can be listed without it.
if TYPE_CHECKING:
    from pyarrow import fs

# The number of concurrent requests. It does not depend on the number of cores, as requests wait for the network.
_REQUESTS = 16
# Without a limit, Google's client retries for a quarter of an hour.
_DEFAULT_OPTIONS = {"s3": "", "gs": "retry_limit_seconds=20"}
# pyarrow reports a store's response only as text, so errors have to be classified by their messages.
_STORE_ERROR = re.compile(r"AWS Error|google::cloud|When resolving region|[Bb]ucket '[^']*' not found")
_TRANSIENT_ERROR = re.compile(
    r"NETWORK_CONNECTION|UNAVAILABLE|SLOW_DOWN|THROTTLING|TIMEOUT|INTERNAL|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED"
    r"|HTTP status (5|408|429)|curlCode|CURL error"
)


@contextmanager
def reading_pool(local_threads: int, *, is_remote: bool) -> Iterator[ThreadPoolExecutor]:
    """Provide the threads that read input files. Reads that have not started when the block ends are cancelled."""
    pool = ThreadPoolExecutor(_REQUESTS if is_remote else local_threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def store_error(error: Exception, url: Url) -> KunbatchError | None:
    """Return the error to report for an exception from pyarrow, or None if the object store did not cause it."""
    if not (isinstance(error, FileNotFoundError) or _STORE_ERROR.search(str(error))):
        return None
    message = f"cannot read {url}: {' '.join(str(error).split())}"
    if _TRANSIENT_ERROR.search(str(error)):
        return MachineError(message, hint="check the network and the endpoint, and run again")
    return UserError(message, hint="check the bucket's name, the credentials and the endpoint")


@contextmanager
def _requesting(url: Url) -> Iterator[None]:
    """Turn an exception that pyarrow raises during a request into an error that names the address."""
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise store_error(error, url) or UserError(f"cannot read {url}: {error}") from None


@cache
def _connect(bucket: Url) -> fs.FileSystem:
    """Return the file system for a bucket. Options in the address take precedence over the default options."""
    from pyarrow import fs

    credentials = ":".join(quote(unquote(part), safe="") for part in bucket.credentials.split(":", 1))
    authority = f"{credentials}@{bucket.bucket}" if credentials else bucket.bucket
    options = [bucket.options] if bucket.options else []
    default = _DEFAULT_OPTIONS[bucket.scheme]
    if default and default.partition("=")[0] not in bucket.options:
        options.append(default)
    uri = f"{bucket.scheme}://{authority}?{'&'.join(options)}"
    with _requesting(bucket), suppress(ValueError):
        return fs.FileSystem.from_uri(uri)[0]
    # pyarrow's own message is left out, because it repeats the credentials.
    hint = "use the options of pyarrow's URIs, as in ?endpoint_override=host:9000&scheme=http&region=eu-west-1"
    raise UserError(f"the options or credentials in the address of {bucket} are not understood", hint=hint)


def locate(url: Url) -> tuple[fs.FileSystem, str]:
    """Return the file system for an address, and the object's path in that file system."""
    return _connect(replace(url, key="")), f"{url.bucket}/{url.key}".rstrip("/")


def object_info(url: Url) -> fs.FileInfo | None:
    """Return the size and modification time of the object at an address, or None if there is no such object."""
    store, path = locate(url)
    with _requesting(url):
        info = store.get_file_info(path)
    return info if info.is_file else None


def first_bytes(url: Url, count: int) -> bytes:
    """Return the first `count` bytes of an object."""
    store, path = locate(url)
    with _requesting(url), store.open_input_file(path) as file:
        return bytes(file.read(count))


def objects_under(url: Url) -> list[fs.FileInfo]:
    """List the objects under an address, at any depth. This takes one request for every thousand objects."""
    from pyarrow import fs

    store, path = locate(url)
    with _requesting(url), suppress(FileNotFoundError, NotADirectoryError):
        return [info for info in store.get_file_info(fs.FileSelector(path, recursive=True)) if info.is_file]
    return []


def forget_connections() -> None:
    """Drop the cached connections, so that the next request reads its endpoint and credentials from the environment."""
    _connect.cache_clear()
