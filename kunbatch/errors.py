"""The errors that users see, their exit statuses and source spans, and helpers for writing hints."""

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
# Matches the part of a URL before its @. A secret may contain a slash or an @, but no bucket name contains a colon.
CREDENTIALS = r"(?:[^/:@\s]{0,300}:\S{0,3000}|[^/@\s]{1,300})"
_SECRETS = re.compile(rf"(?<=://){CREDENTIALS}(?=@)|(?<=://)[^/:@\s]{{1,300}}:[^\s'\"]+|(?<=\?)\w+=[^\s'\"]+")


def mask_secrets(text: str) -> str:
    """Return the text with each character of a URL's credentials and query options replaced by a star."""
    return _SECRETS.sub(lambda secret: "*" * len(secret[0]), text) if "://" in text else text


@dataclass(frozen=True)
class SourceSpan:
    """A range of characters in a file, or in a command-line option, that an error can point to."""

    file: str
    # The whole text of the file. `start` and `end` are offsets into it.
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
        """Return the span's line, shortened if it is long, above a line of carets that mark the span."""
        column = self.column - 1
        line = mask_secrets(self.text[self.start - column :].partition("\n")[0])
        before, rest = line[:column], line[column:]
        if len(before) > _EXCERPT_MARGIN:
            before = "..." + before[-_EXCERPT_MARGIN:]
        marked = rest[: min(self.end - self.start, _EXCERPT_MARGIN)]
        if len(rest) > len(marked) + _EXCERPT_MARGIN:
            rest = rest[: len(marked) + _EXCERPT_MARGIN] + "..."
        before, rest = _printable(before), _printable(rest)
        indent = " " * cell_len(before)
        carets = "^" * max(1, cell_len(marked))
        return f"  {before}{rest}\n  {indent}{carets}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


class KunbatchError(Exception):
    """A failure that is explained to the user, without a traceback."""

    # The exit status of the command.
    status: int

    def __init__(self, message: str, *, at: SourceSpan | None = None, hint: str | None = None) -> None:
        self.message = mask_secrets(message)
        self.at = at
        self.hint = hint and mask_secrets(hint)
        super().__init__(self.message)

    def __str__(self) -> str:
        lines = [f"error: {self.at}: {self.message}", self.at.excerpt()] if self.at else [f"error: {self.message}"]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class UserError(KunbatchError):
    """A mistake in the command line, the config or the input. The same command will fail again."""

    status = 2


class BusyError(KunbatchError):
    """A temporary obstacle, such as another run's lock. The same command may work later."""

    status = 3


class MachineError(KunbatchError):
    """A failure of the disk, the memory, the compiler or the GPU."""

    status = 4


class EngineUnavailableError(UserError):
    """An engine cannot run, because this machine lacks its hardware or software."""


class EngineBusyError(MachineError):
    """Other programs are using the GPU or its memory."""


class NodeError(UserError):
    """A cluster node is set up differently from this machine."""


class LimitError(UserError):
    """A config exceeds a size limit.

    `Diagnostics` does not collect this error but lets it propagate at once, because searching such a config for more
    errors would be slow.
    """


class GatheredErrors(UserError):
    """Several user errors raised together, so that one run shows them all.

    `are_all` is False if checking stopped early, so that the config may have further errors.
    """

    SHOWN = 20

    def __init__(self, errors: list[UserError], *, are_all: bool) -> None:
        super().__init__(errors[0].message, at=errors[0].at, hint=errors[0].hint)
        self.errors = errors
        self.are_all = are_all

    def __reduce__(self) -> tuple[object, ...]:
        """Make the error picklable. A process pool hangs on an exception that it cannot rebuild from its `args`."""
        return partial(GatheredErrors, are_all=self.are_all), (self.errors,)

    def __str__(self) -> str:
        shown = [str(error) for error in self.errors[: self.SHOWN]]
        hidden = len(self.errors) - len(shown)
        if not self.are_all:
            shown.append("... and perhaps more errors")
        elif hidden:
            shown.append(f"... and {hidden} more errors")
        return "\n\n".join(shown)


def explain_error(error: Exception) -> KunbatchError | None:
    """Return the error to show the user for an exception, or None if the exception is a bug in kunbatch."""
    if isinstance(error, MemoryError):
        return MachineError("out of memory", hint="lower --memory or --chunk-rows")
    if isinstance(error, OSError):
        return MachineError(str(error), hint="check the disk's free space and the folder's permissions")
    return error if isinstance(error, KunbatchError) else None


@contextmanager
def errors_at(span: SourceSpan) -> Iterator[None]:
    """Make any user error raised in the block point to `span`, such as the config key that names a bad column."""
    try:
        yield
    except UserError as error:
        raise UserError(error.message, at=span, hint=error.hint) from None


class Diagnostics:
    """A collector of user errors, which raises them together."""

    # Checking stops after this many errors. Each error costs a search for a hint, and more errors would not help the
    # user.
    _MAX_ERRORS = 200

    def __init__(self) -> None:
        self._errors: dict[object, UserError] = {}
        self._count = 0

    def add(self, error: UserError) -> None:
        """Record an error. If there are too many errors to go on checking, raise them all now."""
        errors = error.errors if isinstance(error, GatheredErrors) else [error]
        for single in errors:
            # A `for` or a function can repeat one error at one source span many times. Only the first is kept.
            key = (single.at, single.hint) if single.at else single.message
            self._errors.setdefault(key, single)
            self._count += 1
        if self._count > self._MAX_ERRORS or (isinstance(error, GatheredErrors) and not error.are_all):
            self.raise_any(are_all=False)

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Record a user error raised in the block, and continue after the block. A `LimitError` is not caught."""
        try:
            yield
        except LimitError:
            raise
        except UserError as error:
            self.add(error)

    def raise_any(self, *, are_all: bool = True) -> None:
        """Raise the recorded errors as one `GatheredErrors`, if there are any."""
        if self._errors:
            raise GatheredErrors(sorted(self._errors.values(), key=_source_order), are_all=are_all)


def _source_order(error: UserError) -> tuple[int, str, int]:
    """Return a key that sorts errors by file and position. Errors without a source span come last."""
    return (0, error.at.file, error.at.start) if error.at else (1, "", 0)


def nearest(word: str, known: Iterable[str], otherwise: str) -> str:
    """Return a hint that suggests the known name closest to `word`, or `otherwise` if no name is close."""
    spellings = {name.casefold(): name for name in islice(known, _MOST_SPELLINGS)}
    close = difflib.get_close_matches(word[:200].casefold(), spellings, n=1)
    return f"did you mean {spellings[close[0]]!r}?" if close else otherwise


def some_of(items: Sequence[str], most: int) -> str:
    """Return the first `most` items joined by commas, followed by a count of the rest."""
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def listing(names: Iterable[str], most: int = 30) -> str:
    """Return a list of names for a message, as `some_of` does. Names that are not identifiers are quoted."""
    return some_of([name if name.isidentifier() else repr(name) for name in names], most)
