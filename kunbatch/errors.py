"""What can go wrong, with the exit status it earns and the place in a file that it points to."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.cells import cell_len

_EXCERPT_MARGIN = 70


@dataclass(frozen=True)
class Place:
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
        before = self.text[self.start - self.column + 1 : self.start]
        rest = self.text[self.start :].partition("\n")[0]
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

    def __init__(self, message: str, *, at: Place | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.at, self.hint = message, at, hint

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


class LimitError(UserError):
    """A config is too large. It is not gathered, as looking for more faults in it would take long."""


class GatheredErrors(UserError):
    """Several faults, so that one run shows them all."""

    SHOWN = 20

    def __init__(self, errors: list[UserError]) -> None:
        super().__init__(errors[0].message, at=errors[0].at, hint=errors[0].hint)
        self.errors = errors

    def __str__(self) -> str:
        shown = [str(error) for error in self.errors[: self.SHOWN]]
        hidden = len(self.errors) - len(shown)
        return "\n\n".join([*shown, f"... and {hidden} more errors"] if hidden else shown)


class Problems:
    """Collects user errors, to raise them together."""

    def __init__(self) -> None:
        self._errors: dict[object, UserError] = {}

    def add(self, error: UserError) -> None:
        for each in error.errors if isinstance(error, GatheredErrors) else [error]:
            # A `for` or a function meets the same fault at the same place many times.
            self._errors.setdefault((each.at, each.hint) if each.at else each.message, each)

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except UserError as error:
            self.add(error)

    def raise_any(self) -> None:
        if self._errors:
            errors = self._errors.values()
            raise GatheredErrors(sorted(errors, key=lambda e: (0, e.at.file, e.at.start) if e.at else (1, "", 0)))


def nearest(word: str, known: Iterable[str], otherwise: str) -> str:
    """A hint that names the closest spelling, if there is a close one."""
    spellings = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), spellings, n=1)
    return f"did you mean {spellings[close[0]]!r}?" if close else otherwise


def some_of(items: Sequence[str], most: int) -> str:
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def listing(names: Iterable[str], most: int = 30) -> str:
    return some_of([name if name.isidentifier() else repr(name) for name in names], most)
