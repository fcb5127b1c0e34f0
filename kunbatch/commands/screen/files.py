"""Checks the paths of `screen --emit` and `--out` before the work starts, and replaces those files atomically."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from kunbatch.commands.screen.emit import MARKER
from kunbatch.commands.screen.formulas import GivenFormulas
from kunbatch.config import Config, Definition
from kunbatch.errors import UserError
from kunbatch.guards.saved_files import would_be_read
from kunbatch.market.opening import OpenedInput

_ELSEWHERE = "name another file"


def check_paths(emit: Path | None, out: Path | None, opened: OpenedInput, given: GivenFormulas) -> None:
    """Raise a UserError if a file cannot be saved, or if saving it would harm the config, its input or its output."""
    if emit and out and emit.resolve() == out.resolve():
        raise UserError(f"--emit and --out both name {out}", hint=_ELSEWHERE)
    for option, path in (("--emit", emit), ("--out", out)):
        if not path:
            continue
        try:
            problem = _harm(path, opened, given, is_emit=option == "--emit") or _obstacle(path)
        except OSError as error:
            problem = f"cannot be written: {error.strerror}"
        if problem:
            raise UserError(f"{option} {path} {problem}", hint=_ELSEWHERE)


def _harm(path: Path, opened: OpenedInput, given: GivenFormulas, *, is_emit: bool) -> str | None:
    """Return the harm that saving a file at this path would do, in words that follow the path, or None."""
    config = opened.program.config
    if _is_same_file(path, config.file):
        return "would overwrite the config"
    if _is_same_file(path, given.file):
        return "would overwrite the formulas"
    for included in filter(None, config.included):
        source = included[0].head.span
        if not _is_same_file(path, Path(source.file)):
            continue
        if not (is_emit and source.text.startswith(MARKER)):
            return "would overwrite a file that the config includes"
        if _are_used(included, config, given):
            return "would overwrite earlier picks, which the config or the formulas use"
    inputs = [file.path for source in opened.inputs.tables.sources for file in source.files]
    if path.exists() and any(_is_same_file(path, other) for other in (*inputs, config.calendar_path())):
        return "would overwrite a file of the input"
    # A run passes over YAML files in the input's folders, so the picks may be saved beside a config that lies there.
    is_passed_over = is_emit and path.suffix in (".yaml", ".yml")
    if not is_passed_over and would_be_read(path.resolve(), config):
        return "is in the input, where it would be read as data"
    # A config needs no output to be screened.
    with suppress(UserError):
        if any(
            path.resolve().is_relative_to(folder.resolve()) for folder in (config.output_path(), config.state_path())
        ):
            return "is in the folder of the output or its state, which may hold nothing else"
    return None


def _is_same_file(path: Path, other: object) -> bool:
    with suppress(OSError):
        return isinstance(other, Path) and path.samefile(other)
    return False


def _are_used(earlier_picks: Sequence[Definition], config: Config, given: GivenFormulas) -> bool:
    """Return whether a new pick could depend on these definitions, or the config would break without them."""
    if not given.candidates:
        return True
    definitions = [*config.own, *chain.from_iterable(other for other in config.included if other is not earlier_picks)]
    texts = [
        *(candidate.formula for candidate in given.candidates),
        *(text for definition in definitions for text in (definition.formula, definition.post)),
        *(condition for _, condition in config.checks.require),
        *(config.settings.universe, config.settings.post, config.output.where),
    ]
    words = {word for text in filter(None, texts) for word in re.findall(r"\w+", text.value.casefold())}
    return any(definition.head.value.casefold() in words for definition in earlier_picks)


def _obstacle(path: Path) -> str | None:
    """Return why no file can be saved at this path, or None. A trial file is written, which may raise an OSError."""
    if path.exists() and not path.is_file():
        return "is a folder" if path.is_dir() else "is not a regular file"
    if path.exists() and not os.access(path, os.W_OK):
        return "is read-only"
    if not path.resolve().parent.is_dir():
        return f"cannot be written: there is no folder {path.parent}"
    with _staged(path) as staged:
        staged.touch()
    return None


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Yield a temporary path on the same file system as `path`."""
    with TemporaryDirectory(prefix=".kunbatch-", dir=path.resolve().parent) as folder:
        yield Path(folder, path.name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the block succeeds, that file takes the place of `path` in one step."""
    with _staged(path) as staged:
        yield staged
        staged.replace(path.resolve())
