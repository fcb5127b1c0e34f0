"""Reads the definitions (`params`, `let`, `factors` and `labels`) of a config or a library, and expands each `for`."""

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
    """The purpose of a definition. Each role's value is the config key under which its definitions are listed."""

    PARAM = "params"
    LET = "let"
    FACTOR = "factors"
    LABEL = "labels"
    # A formula that is the value of a setting, such as `universe`, `post` or `output.where`.
    SETTING = None

    @property
    def is_written(self) -> bool:
        """Whether definitions with this role become output columns."""
        return self in (Role.FACTOR, Role.LABEL)


_SECTIONS = {role.value: role for role in Role if role.value}
# The top-level keys that both a config and a library may have.
KEYS = ("syntax", *_SECTIONS)
# The first syntax is the default.
SYNTAXES = ("kunbatch", "alpha101", "qlib", "gtja", "alphagen")
SYNTAX = choice(*SYNTAXES)
# The keys of a definition that is written as a mapping, each with the help that editors show.
PARTS = {
    "formula": "The formula to compute.",
    "for": (
        "Variables with lists of values. The definition is copied for each combination of values, and {name} in "
        "its name is replaced by that variable's value."
    ),
    "description": "Text that describes the definition. It does not affect any value.",
    "post": "Replaces the config's `post` for this definition. Write `none` to apply no `post`.",
}


def parts_of(role: Role) -> list[str]:
    """Return the keys that a definition with this role may have when it is written as a mapping."""
    if role is Role.PARAM:
        return []
    return [part for part in PARTS if part != "post" or role.is_written]


@dataclass(frozen=True, eq=False)
class Definition:
    """A named formula as it is written in a config or a library. Each copy made by a `for` is its own definition."""

    role: Role
    # The head: the text before the colon. It is the definition's name or, for a function, its signature.
    head: Text
    formula: Text
    # The value of each `for` variable in this copy, by case-folded variable name.
    bindings: Mapping[str, Text]
    syntax: str
    description: str = ""
    # The definition's own `post`, which replaces the config's.
    post: Text | None = None
    # Whether the definition ships with kunbatch.
    built_in: bool = False
    # If the definition comes from a built-in library, this is the `include` entry that names the library. Errors in the
    # definition point to that entry.
    included_at: SourceSpan | None = None

    @property
    def error_span(self) -> SourceSpan:
        """The place that an error about the whole formula points to."""
        return self.included_at or self.formula.span


@dataclass(frozen=True)
class Library:
    """The contents of a formula file, either built in or the user's own."""

    description: str
    definitions: tuple[Definition, ...]


def libraries() -> dict[str, Path]:
    """Return the file of each built-in library, by library name."""
    return {path.stem: path for path in sorted(_LIBRARY_FOLDER.glob("*.yaml"))}


def read_library(path: Path, included_at: SourceSpan | None = None) -> Library:
    """Read a formula file, and raise all of its errors together."""
    diagnostics = Diagnostics()
    items = read_yaml(path, included_at).section(("description", *KEYS), diagnostics)
    definitions = read_definitions(items, diagnostics)
    diagnostics.raise_any()
    if path.is_relative_to(_LIBRARY_FOLDER):
        definitions = tuple(replace(definition, built_in=True, included_at=included_at) for definition in definitions)
    description = items["description"].text().value if "description" in items else ""
    return Library(description, definitions)


def read_prelude(syntax: str) -> Library:
    """Read a syntax's prelude: the formulas that every file in that syntax can use without an `include`."""
    return read_library(_LIBRARY_FOLDER / "syntax" / f"{syntax}.yaml")


def read_syntax(items: Mapping[str, YamlNode]) -> str:
    """Return the syntax that a file's top-level keys select.

    An invalid `syntax` value raises an error at once. If checking went on, every formula in the file would also be
    reported as wrong.
    """
    return SYNTAX.read(items["syntax"]) if "syntax" in items else SYNTAXES[0]


class _Budget(NamedTuple):
    """The number of definitions, and of characters in their names, that a file may still add within the limits."""

    definitions: int
    characters: int


def read_definitions(items: Mapping[str, YamlNode], diagnostics: Diagnostics) -> tuple[Definition, ...]:
    """Return all definitions under a file's top-level keys. Errors are recorded in `diagnostics`."""
    definitions: list[Definition] = []
    syntax = read_syntax(items)
    characters = 0
    for key, role in _SECTIONS.items():
        if key not in items:
            continue
        with diagnostics.gather():
            for head, item in items[key].entries(diagnostics):
                with diagnostics.gather():
                    budget = _Budget(limits.DEFINITIONS - len(definitions), limits.NAME_CHARACTERS - characters)
                    copies = _expand(role, syntax, head, item, budget, diagnostics)
                    definitions += copies
                    characters += sum(len(copy.head.value) for copy in copies)
    return tuple(definitions)


def _expand(
    role: Role, syntax: str, head: Text, item: YamlNode, budget: _Budget, diagnostics: Diagnostics
) -> list[Definition]:
    """Read one entry, and return a definition for each combination of its `for` values."""
    parts = {"formula": item}
    if item.is_mapping and parts_of(role):
        parts = item.section(parts_of(role), diagnostics)
    if "formula" not in parts:
        raise UserError(f"{head.value!r} has no `formula`", at=head.span, hint="write `name: formula`")
    formula = parts["formula"].text()
    description = parts["description"].text().value if "description" in parts else ""
    post = parts["post"].text() if "post" in parts else None

    loops = {}
    if "for" in parts:
        loops = {name.value.casefold(): values for name, values in parts["for"].entries(diagnostics)}
    choices = _loop_values(head, loops)
    _check_budget(head, choices, budget)

    copies = []
    for values in itertools.product(*choices.values()):
        bindings = dict(zip(choices, values, strict=True))
        copies.append(Definition(role, _fill_in(head, bindings), formula, bindings, syntax, description, post))
    return copies


def _loop_values(head: Text, loops: Mapping[str, YamlNode]) -> dict[str, tuple[Text, ...]]:
    """Return the values of each `for` variable, and check that every {name} in the head has values."""
    choices = {name: values.texts() for name, values in loops.items()}
    for name in _PLACEHOLDER.findall(head.value):
        if name.casefold() not in choices:
            hint = f'write `{{formula: "...", for: {{{name}: [5, 20]}}}}`'
            raise UserError(f"no `for` gives {{{name}}} its values", at=head.span, hint=hint)
    for name, texts in choices.items():
        if not texts:
            raise loops[name].error("a list with at least one value")
    return choices


def _check_budget(head: Text, choices: Mapping[str, Sequence[Text]], budget: _Budget) -> None:
    """Refuse a `for` that would exceed a size limit.

    This runs before any copy is made, because a short `for` can expand to more than fits in memory.
    """
    count = math.prod(map(len, choices.values()))
    if count > budget.definitions:
        hint = "split the factors over several configs"
        raise LimitError(f"more definitions than the limit of {limits.DEFINITIONS:,}", at=head.span, hint=hint)
    if count * len(choices) > limits.TERMS:
        raise LimitError(f"the `for` expands to more than the limit of {limits.TERMS:,} terms", at=head.span)
    longest = {name: max(len(text.value) for text in texts) for name, texts in choices.items()}
    length = len(head.value) + sum(longest[name.casefold()] for name in _PLACEHOLDER.findall(head.value))
    if count * length > budget.characters:
        message = f"the names expand to more than the limit of {limits.NAME_CHARACTERS:,} characters"
        raise LimitError(message, at=head.span, hint="use shorter names")


def _fill_in(head: Text, bindings: Mapping[str, Text]) -> Text:
    """Return the head with each {name} replaced by that variable's value, without its double quotes."""
    name = _PLACEHOLDER.sub(lambda match: bindings[match[1].casefold()].value.strip('"'), head.value)
    return replace(head, value=name)
