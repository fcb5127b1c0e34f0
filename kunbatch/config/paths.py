"""What a path in a config stands for: a local one, or an address in an object store."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from kunbatch.config.yaml_nodes import Text
from kunbatch.errors import CREDENTIALS, UserError

_SCHEMES = ("s3", "gs")
# A ? is a glob's, unless options follow it.
_URL = re.compile(rf"(\w+)://({CREDENTIALS}@)?([^/?]*)/*(.*?)(\?\w+=.*)?", re.DOTALL)


@dataclass(frozen=True)
class Url:
    """It shows neither its credentials nor its options, so that it can go into a message or the state."""

    scheme: str
    bucket: str
    key: str
    credentials: str = field(default="", repr=False)
    options: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"


def _expanded(text: Text) -> str:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            at = text.within(*match.span())
            raise UserError(f"the environment variable {match[1]} is not set", at=at, hint="cron sets almost none")
        return os.environ[match[1]]

    value = re.sub(r"\$\{(\w+)\}", variable, text.value)
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", value):
        raise UserError("a path cannot hold a NUL character, or half of one", at=text.span)
    return value


def at_home(path: str | os.PathLike[str]) -> Path:
    """With a leading ~ written out."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def any_path(text: Text, folder: Path) -> Path | Url:
    if not (url := _URL.fullmatch(value := _expanded(text))):
        return folder / at_home(value)
    scheme, credentials, bucket, key, options = url.groups("")
    if scheme.lower() not in _SCHEMES:
        raise UserError(f"a path on {scheme}:// is not supported", at=text.span, hint="use a folder, s3:// or gs://")
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise UserError("the address names no bucket", at=text.span, hint=f"write it as {scheme}://bucket/bars/")
    return Url(scheme.lower(), bucket, key, credentials.removesuffix("@"), options.removeprefix("?"))


def local_path(text: Text, folder: Path) -> Path:
    if isinstance(path := any_path(text, folder), Url):
        hint = "only input, joins and the calendar can be in an object store; name a local or mounted path"
        raise UserError(f"a path on {path.scheme}:// is not supported here", at=text.span, hint=hint)
    return path
