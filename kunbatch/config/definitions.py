"""The `params`, `let`, `factors` and `labels` of a config or a library, with each `for` written out."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from kunbatch.config.field_types import choice
from kunbatch.config.yaml_nodes import Text, YamlNode, read_yaml
from kunbatch.errors import Diagnostics, LimitError, SourceSpan, UserError
from kunbatch.util import limits

_LIBRARY_FOLDER = Path(__file__).parent.parent / "library"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Role(Enum):
    """By the key that holds such definitions."""

    PARAM = "params"
    LET = "let"
    FACTOR = "factors"
    LABEL = "labels"
    # The one formula of `universe`, `post` or `output.where`.
    SETTING = None

    @property
    def is_written(self) -> bool:
        return self in (Role.FACTOR, Role.LABEL)


_SECTIONS = {role.value: role for role in Role if role.value}
KEYS = ("syntax", *_SECTIONS)
# The first is that of a file that does not say.
SYNTAXES = ("kunbatch", "alpha101", "qlib")
SYNTAX = choice(*SYNTAXES)
PARTS = {
    "formula": "What it computes",
    "for": "Makes one copy per combination of these values, with {name} filled into its name",
    "description": "For the reader",
    "post": "Replaces the config's `post`; `none` opts out",
}


def parts_of(role: Role) -> list[str]:
    """The keys of a definition that is written as a mapping."""
    return [] if role is Role.PARAM else [part for part in PARTS if part != "post" or role.is_written]


@dataclass(frozen=True, eq=False)
class Definition:
    role: Role
    # A name, or for a function its signature.
    head: Text
    formula: Text
    # The values that its `for` gave this copy, by case-folded name.
    bindings: Mapping[str, Text]
    syntax: str
    description: str = ""
    # Its own, in place of the config's.
    post: Text | None = None
    built_in: bool = False
    # For one from a library: the `include` that brought it, where its errors point.
    included_at: SourceSpan | None = None


@dataclass(frozen=True)
class Library:
    description: str
    definitions: tuple[Definition, ...]


def libraries() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_LIBRARY_FOLDER.glob("*.yaml"))}


def read_library(path: Path, included_at: SourceSpan | None = None) -> Library:
    diagnostics = Diagnostics()
    items = read_yaml(path, included_at).section(("description", *KEYS), diagnostics)
    definitions = read_definitions(items, diagnostics)
    diagnostics.raise_any()
    if path.is_relative_to(_LIBRARY_FOLDER):
        definitions = tuple(replace(each, built_in=True, included_at=included_at) for each in definitions)
    return Library(items["description"].text().value if "description" in items else "", definitions)


def read_prelude(syntax: str) -> Library:
    """The operators of a syntax that are formulas, and need no include."""
    return read_library(_LIBRARY_FOLDER / "syntax" / f"{syntax}.yaml")


def read_syntax(items: Mapping[str, YamlNode]) -> str:
    """A fault here is not gathered: every formula of the file would be reported with it."""
    return SYNTAX.read(items["syntax"]) if "syntax" in items else SYNTAXES[0]


class _Room(NamedTuple):
    """What the limits leave a file: so many more definitions, and characters of their names."""

    definitions: int
    characters: int


def read_definitions(items: Mapping[str, YamlNode], diagnostics: Diagnostics) -> tuple[Definition, ...]:
    definitions: list[Definition] = []
    syntax, characters = read_syntax(items), 0
    for key, role in _SECTIONS.items():
        with diagnostics.gather():
            for head, item in items[key].entries(diagnostics) if key in items else ():
                with diagnostics.gather():
                    room = _Room(limits.DEFINITIONS - len(definitions), limits.NAME_CHARACTERS - characters)
                    copies = _expand(role, syntax, head, item, room, diagnostics)
                    definitions += copies
                    characters += sum(len(each.head.value) for each in copies)
    return tuple(definitions)


def _expand(
    role: Role, syntax: str, head: Text, item: YamlNode, room: _Room, diagnostics: Diagnostics
) -> list[Definition]:
    parts = {"formula": item}
    if item.is_mapping and parts_of(role):
        parts = item.section(parts_of(role), diagnostics)
    if "formula" not in parts:
        raise UserError(f"{head.value!r} has no `formula`", at=head.span, hint="write `name: formula`")
    formula = parts["formula"].text()
    description = parts["description"].text().value if "description" in parts else ""
    post = parts["post"].text() if "post" in parts else None

    loops = (
        {name.value.casefold(): values for name, values in parts["for"].entries(diagnostics)} if "for" in parts else {}
    )
    choices = _choices(head, loops)
    _check_room(head, choices, room)
    copies = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    return [Definition(role, _fill_in(head, each), formula, each, syntax, description, post) for each in copies]


def _choices(head: Text, loops: Mapping[str, YamlNode]) -> dict[str, tuple[Text, ...]]:
    choices = {name: values.texts() for name, values in loops.items()}
    for name in _PLACEHOLDER.findall(head.value):
        if name.casefold() not in choices:
            hint = f'write `{{formula: "...", for: {{{name}: [5, 20]}}}}`'
            raise UserError(f"no `for` gives {{{name}}} its values", at=head.span, hint=hint)
    for name, texts in choices.items():
        if not texts:
            raise loops[name].error("a list with at least one value")
    return choices


def _check_room(head: Text, choices: Mapping[str, Sequence[Text]], room: _Room) -> None:
    """Before any copy is made, as a short `for` can stand for more than memory holds."""
    count = math.prod(map(len, choices.values()))
    if count > room.definitions:
        hint = "split the factors over several configs"
        raise LimitError(f"more definitions than the limit of {limits.DEFINITIONS:,}", at=head.span, hint=hint)
    if count * len(choices) > limits.TERMS:
        raise LimitError(f"the `for` expands to more than the limit of {limits.TERMS:,} terms", at=head.span)
    longest = {name: max(len(text.value) for text in texts) for name, texts in choices.items()}
    length = len(head.value) + sum(longest[name.casefold()] for name in _PLACEHOLDER.findall(head.value))
    if count * length > room.characters:
        message = f"the names expand to more than the limit of {limits.NAME_CHARACTERS:,} characters"
        raise LimitError(message, at=head.span, hint="use shorter names")


def _fill_in(head: Text, bindings: Mapping[str, Text]) -> Text:
    return replace(head, value=_PLACEHOLDER.sub(lambda name: bindings[name[1].casefold()].value.strip('"'), head.value))
