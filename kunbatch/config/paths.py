"""Resolves a path in a config to a local path or to a URL in an object store."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from kunbatch.config.yaml_nodes import Text
from kunbatch.errors import CREDENTIALS, UserError

_SCHEMES = ("s3", "gs")
# A ? starts the query options only if `name=` follows it. Any other ? is a glob wildcard.
_URL = re.compile(rf"(\w+)://({CREDENTIALS}@)?([^/?]*)/*(.*?)(\?\w+=.*)?", re.DOTALL)


@dataclass(frozen=True)
class Url:
    """An address in an object store.

    Its `str` and `repr` omit the credentials and options, so that it is safe to put in a message or in the state.
    """

    scheme: str
    bucket: str
    key: str
    credentials: str = field(default="", repr=False)
    options: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"


def _expand_variables(text: Text) -> str:
    """Return a path with each ${NAME} replaced by the value of that environment variable."""

    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            at = text.within(*match.span())
            hint = "export it before running. Under cron, set it in the crontab, as cron does not load your profile"
            raise UserError(f"the environment variable {match[1]} is not set", at=at, hint=hint)
        return os.environ[match[1]]

    value = re.sub(r"\$\{(\w+)\}", variable, text.value)
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", value):
        raise UserError("a path cannot hold a NUL character, or half of a surrogate pair", at=text.span)
    return value


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Return the path with a leading ~ expanded to the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def any_path(text: Text, folder: Path) -> Path | Url:
    """Resolve a path that may be local or in an object store. A relative path starts from `folder`."""
    value = _expand_variables(text)
    url = _URL.fullmatch(value)
    if not url:
        return folder / expand_home(value)
    scheme, credentials, bucket, key, options = url.groups("")
    if scheme.lower() not in _SCHEMES:
        raise UserError(f"a path on {scheme}:// is not supported", at=text.span, hint="use a folder, s3:// or gs://")
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise UserError("the address names no bucket", at=text.span, hint=f"write it as {scheme}://bucket/bars/")
    return Url(scheme.lower(), bucket, key, credentials.removesuffix("@"), options.removeprefix("?"))


def local_path(text: Text, folder: Path) -> Path:
    """Resolve a path as `any_path` does, but refuse a path in an object store."""
    path = any_path(text, folder)
    if isinstance(path, Url):
        hint = "only input, joins and the calendar can be in an object store; name a local or mounted path"
        raise UserError(f"a path on {path.scheme}:// is not supported here", at=text.span, hint=hint)
    return path
