"""Reads the formulas that `kunbatch screen` is given: those of a file or standard input, and those of `-f`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from yaml.reader import Reader

from kunbatch.config import Text
from kunbatch.config.paths import expand_home
from kunbatch.config.yaml_nodes import decode_text
from kunbatch.errors import SourceSpan, UserError
from kunbatch.market.candidates import Candidate

_STANDARD_INPUT = "-"
# The group is a line up to its comment. Joining files with `cat` leaves byte order marks at the start of later lines.
_LINE = re.compile(r"""^(?:\ufeff|[^\S\n])*((?:"[^"\n]*"|'[^'\n]*'|[^#\n])*+)""", re.MULTILINE)


class GivenFormulas(NamedTuple):
    """The formulas of a command line, each named by its text. With none, the config's own factors are screened."""

    candidates: list[Candidate]
    # The file that they were read from, unless that was standard input.
    file: Path | None


class _LenientReader(Reader):
    """A reader that refuses no control character but NUL, so that a stray one fails only the formula that holds it."""

    def check_printable(self, data: str) -> None:
        # A NUL means a binary file, or UTF-16 without a byte order mark.
        if "\0" in data:
            super().check_printable(data)


def read_formulas(file: str | None, options: Sequence[str], standard_input: TextIO | None) -> GivenFormulas:
    """Return the formulas of FILE, followed by those of the `-f` options."""
    path = None
    texts: list[Text] = []
    if file is not None:
        if file == _STANDARD_INPUT:
            name = "<stdin>"
            data = standard_input.buffer.read() if standard_input else b""
        else:
            name = file
            path = expand_home(file)
            data = _read(path)
        texts += _formulas_in(decode_text(data, name, _LenientReader), name)
        if not (texts or options):
            raise UserError(f"{name} holds no formula", hint="write one on each line, such as rank(-delta(close, 5))")
    for option in options:
        # Python keeps an argument's undecodable bytes as surrogates, which Parquet cannot store.
        texts.append(Text.from_option("-f", os.fsencode(option).decode(errors="replace").strip()))
    return GivenFormulas([Candidate(text.value, text) for text in texts], path)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        hint = "FILE has a formula on each line; to give a formula itself, write -f before it"
        raise UserError(f"cannot read {path}: {error.strerror}", hint=hint) from None


def _formulas_in(source: str, file: str) -> Iterator[Text]:
    """Yield each line's formula, without its comment and the spaces around it.

    All spans share the one source text, whose hash Python keeps. A line number is counted only when an error is shown.
    """
    for line in _LINE.finditer(source):
        if formula := line[1].rstrip():
            yield Text(formula, SourceSpan(file, source, line.start(1), line.start(1) + len(formula)))
