"""What can go wrong, with the exit status it earns and the place in a file that it points to."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from rich.cells import cell_len

_EXCERPT_MARGIN = 70
_MOST_SPELLINGS = 2000
# Before the @ of an address. No bucket's name holds a colon, and a secret may hold a slash or an @.
CREDENTIALS = r"(?:[^/:@\s]{0,300}:\S{0,3000}|[^/@\s]{1,300})"
_SECRETS = re.compile(rf"(?<=://){CREDENTIALS}(?=@)|(?<=://)[^/:@\s]{{1,300}}:[^\s'\"]+|(?<=\?)\w+=[^\s'\"]+")


def masked(text: str) -> str:
    """With a star for each character of an address's credentials and options."""
    return _SECRETS.sub(lambda secret: "*" * len(secret[0]), text) if "://" in text else text


@dataclass(frozen=True)
class SourceSpan:
    """A run of characters in a file's text."""

    file: str
    text: str = field(repr=False)
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The line, cut down if it is long, and carets under the place."""
        column = self.column - 1
        line = masked(self.text[self.start - column :].partition("\n")[0])
        before, rest = line[:column], line[column:]
        if len(before) > _EXCERPT_MARGIN:
            before = "..." + before[-_EXCERPT_MARGIN:]
        marked = rest[: min(self.end - self.start, _EXCERPT_MARGIN)]
        if len(rest) > len(marked) + _EXCERPT_MARGIN:
            rest = rest[: len(marked) + _EXCERPT_MARGIN] + "..."
        before, rest = ("".join(c if c.isprintable() else " " for c in part) for part in (before, rest))
        return f"  {before}{rest}\n  {' ' * cell_len(before)}{'^' * max(1, cell_len(marked))}"


class KunbatchError(Exception):
    """A failure that is explained to the user, without a traceback."""

    status: int

    def __init__(self, message: str, *, at: SourceSpan | None = None, hint: str | None = None) -> None:
        self.message, self.at, self.hint = masked(message), at, hint and masked(hint)
        super().__init__(self.message)

    def __str__(self) -> str:
        lines = [f"error: {self.at}: {self.message}", self.at.excerpt()] if self.at else [f"error: {self.message}"]
        return "\n".join([*lines, f"hint: {self.hint}"] if self.hint else lines)


class UserError(KunbatchError):
    """Bad usage, config or input: the same command will fail again."""

    status = 2


class BusyError(KunbatchError):
    """The same command may work later."""

    status = 3


class MachineError(KunbatchError):
    """The disk, the memory, the compiler or the GPU failed."""

    status = 4


class EngineUnavailableError(UserError):
    """This machine lacks what an engine needs."""


class EngineBusyError(MachineError):
    """Other programs hold the GPU, or its memory."""


class NodeError(UserError):
    """A node of a cluster is not set up as this machine is."""


class LimitError(UserError):
    """A config is too large. It is not gathered, as looking for more faults in it would take long."""


class GatheredErrors(UserError):
    """Several faults, so that one run shows them all."""

    SHOWN = 20

    def __init__(self, errors: list[UserError], *, are_all: bool) -> None:
        super().__init__(errors[0].message, at=errors[0].at, hint=errors[0].hint)
        self.errors, self.are_all = errors, are_all

    def __reduce__(self) -> tuple[object, ...]:
        """A pool of processes hangs on an exception that it cannot rebuild from its `args`."""
        return partial(GatheredErrors, are_all=self.are_all), (self.errors,)

    def __str__(self) -> str:
        shown = [str(error) for error in self.errors[: self.SHOWN]]
        hidden = len(self.errors) - len(shown)
        more = f"... and {hidden} more errors" if self.are_all else "... and perhaps more errors"
        return "\n\n".join([*shown, more] if hidden or not self.are_all else shown)


def explanation_of(error: Exception) -> KunbatchError | None:
    """None for a bug."""
    if isinstance(error, MemoryError):
        return MachineError("out of memory", hint="lower --memory or --chunk-rows")
    if isinstance(error, OSError):
        return MachineError(str(error), hint="check the disk's free space and the folder's permissions")
    return error if isinstance(error, KunbatchError) else None


@contextmanager
def placed_at(span: SourceSpan) -> Iterator[None]:
    """Points a fault that is found in the data to where the config asks for it."""
    try:
        yield
    except UserError as error:
        raise UserError(error.message, at=span, hint=error.hint) from None


class Diagnostics:
    """Collects user errors, to raise them together."""

    # Each takes a search for a hint, and more are of no use.
    _MOST = 200

    def __init__(self) -> None:
        self._errors: dict[object, UserError] = {}
        self._count = 0

    def add(self, error: UserError) -> None:
        for each in error.errors if isinstance(error, GatheredErrors) else [error]:
            # A `for` or a function meets the same fault at the same place many times.
            self._errors.setdefault((each.at, each.hint) if each.at else each.message, each)
            self._count += 1
        if self._count > self._MOST or (isinstance(error, GatheredErrors) and not error.are_all):
            self.raise_any(are_all=False)

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except UserError as error:
            self.add(error)

    def raise_any(self, *, are_all: bool = True) -> None:
        if self._errors:
            errors = sorted(self._errors.values(), key=lambda e: (0, e.at.file, e.at.start) if e.at else (1, "", 0))
            raise GatheredErrors(errors, are_all=are_all)


def nearest(word: str, known: Iterable[str], otherwise: str) -> str:
    """A hint that names the closest spelling, if there is a close one."""
    spellings = {name.casefold(): name for name in islice(known, _MOST_SPELLINGS)}
    close = difflib.get_close_matches(word[:200].casefold(), spellings, n=1)
    return f"did you mean {spellings[close[0]]!r}?" if close else otherwise


def some_of(items: Sequence[str], most: int) -> str:
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def listing(names: Iterable[str], most: int = 30) -> str:
    return some_of([name if name.isidentifier() else repr(name) for name in names], most)
