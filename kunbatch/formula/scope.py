"""Collects a config's definitions by name, and selects the factors to compute.

The config's own definitions override included definitions, and `--set` overrides both.
"""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from kunbatch.config import SYNTAXES, Config, Definition, Role, Text, read_prelude
from kunbatch.config.yaml_nodes import duplicate
from kunbatch.errors import Diagnostics, UserError, listing, nearest
from kunbatch.formula.parse import parse
from kunbatch.formula.terms import Form, Term


@dataclass(frozen=True, eq=False)
class Entry:
    """A definition whose head has been parsed into a name and, for a function, its parameters."""

    definition: Definition
    name: str
    # For a function, this maps each parameter's case-folded name to its default, or to None if it has no default. For a
    # series, the field itself is None.
    parameters: Mapping[str, Term | None] | None = None
    # Whether this is a further formula: one that the config does not define, such as one given to `screen -f`.
    is_further: bool = False

    @property
    def key(self) -> tuple[str, bool]:
        """The entry's key in a scope: its case-folded name, and whether it is a function.

        Functions and series have separate namespaces, so a factor named `sharpe` may call sharpe().
        """
        return self.name.casefold(), self.parameters is not None

    @cached_property
    def defaults(self) -> Mapping[str, Term]:
        """For a function, the default of each parameter that has one."""
        return {name: default for name, default in (self.parameters or {}).items() if default}

    @property
    def is_private(self) -> bool:
        """Whether this is a helper of the built-in formulas, and so not part of the public interface."""
        return self.definition.built_in and (self.name.startswith("_") or "__" in self.name)

    @property
    def is_unnamed(self) -> bool:
        """Whether this is a further formula whose name is only its own text. Errors do not repeat such a name."""
        return self.is_further and self.name == self.definition.formula.value

    @property
    def title(self) -> str:
        """The words that identify the definition in error messages, such as "factor 'mom'"."""
        if self.is_unnamed:
            return "the formula"
        if self.definition.role is Role.SETTING:
            return f"`{self.name}`"
        kinds = {Role.FACTOR: "factor ", Role.LABEL: "label ", Role.PARAM: "parameter "}
        return f"{kinds.get(self.definition.role, '')}{self.name!r}"

    def locate(self, message: str, user: Entry | None = None) -> str:
        """Return an error's message, prefixed with this definition and with the `user` that led to it, if any."""
        if self.is_unnamed:
            return message
        if user is None or user is self or user.is_unnamed:
            return f"in {self.title}: {message}"
        return f"in {self.title}, used by {user.title}: {message}"


@cache
def prelude(syntax: str) -> Mapping[tuple[str, bool], Entry]:
    """Return the definitions that a syntax provides without an `include`, by key.

    Preludes are themselves written in the kunbatch syntax. If a prelude does not define a name, the name has the same
    meaning as in the kunbatch syntax.
    """
    return {entry.key: entry for entry in map(read_head, read_prelude(syntax).definitions)}


@cache
def helpers() -> Mapping[str, Entry]:
    """Return the prelude functions whose names start with _. Only built-in formulas can call them."""
    found = {}
    for syntax in SYNTAXES:
        for (name, _), entry in prelude(syntax).items():
            if name.startswith("_"):
                found[name] = entry
    return found


@dataclass
class Scope:
    """The definitions that a config's formulas can use, by `Entry.key`. Look-ups ignore letter case."""

    entries: dict[tuple[str, bool], Entry] = field(default_factory=dict)

    def series(self, name: str) -> Entry | None:
        """Return the definition with this name that is not a function, if there is one."""
        return self.entries.get((name.casefold(), False))

    def function(self, name: str) -> Entry | None:
        """Return the function with this name, if there is one."""
        return self.entries.get((name.casefold(), True))

    def all_series(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.parameters is None]

    def with_role(self, role: Role) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.definition.role is role]


def read_head(definition: Definition) -> Entry:
    """Parse a definition's head. The head of a factor or a label is not parsed, because any text can name a column."""
    head = definition.head
    if definition.role.is_written:
        return Entry(definition, head.value)
    term = parse(head)
    if term.form is Form.NAME:
        return Entry(definition, term.text)
    if term.form is not Form.CALL or definition.role is Role.PARAM:
        hint = "a name is made of letters, digits and _; a function goes under `let`, as f(x, n=5)"
        raise UserError(f"{head.value!r} is not a name", at=head.span, hint=hint)
    parameters: dict[str, Term | None] = {}
    for arg in term.args:
        name = arg.keyword or arg
        if name.form is not Form.NAME or name.text.casefold() in parameters:
            hint = "write it as f(x, n=5)"
            raise UserError("each argument needs a name of its own", at=head.within(*name.span), hint=hint)
        parameters[name.text.casefold()] = arg if arg.keyword else None
    return Entry(definition, term.text, parameters)


def _file_entries(definitions: Iterable[Definition], diagnostics: Diagnostics) -> dict[tuple[str, bool], Entry]:
    """Return one file's definitions by key, and record an error for each duplicate name."""
    entries: dict[tuple[str, bool], Entry] = {}
    for definition in definitions:
        with diagnostics.gather():
            entry = read_head(definition)
            first = entries.setdefault(entry.key, entry).definition
            if first is not definition:
                error = duplicate("name", definition.head, first.head)
                if first.head.span == definition.head.span:
                    error.hint = "put each `for` name in the name, as in mom_{d}, and list each value once"
                raise error
    return entries


def _wording(entry: Entry) -> tuple[object, ...]:
    """Return a comparison key, which is equal for two definitions that have the same wording."""
    definition = entry.definition
    post = [definition.post] if definition.post else []
    texts = [definition.head, definition.formula, *post, *definition.bindings.values()]
    return definition.role, definition.syntax, *(_normalised(text.value) for text in texts)


def _normalised(formula: str) -> str:
    """Return a formula case-folded and without spaces.

    A formula that contains quoted text is returned unchanged, because spaces and letter case matter inside quotes.
    """
    if '"' in formula or "'" in formula:
        return formula
    return "".join(formula.casefold().split())


def build_scope(config: Config, diagnostics: Diagnostics) -> Scope:
    """Merge the included definitions, the config's own definitions and the `--set` values into one scope."""
    scope = Scope()
    own = _file_entries(config.own, diagnostics)
    for definitions in config.included:
        for key, entry in _file_entries(definitions, diagnostics).items():
            if key in own:
                continue
            first = scope.entries.setdefault(key, entry)
            if _wording(first) != _wording(entry):
                message = (
                    f"two includes define {entry.name!r} differently; the other is at {first.definition.head.span}"
                )
                hint = "define it in the config to replace both"
                diagnostics.add(UserError(message, at=entry.definition.head.span, hint=hint))
    scope.entries |= own
    for assignment in config.overrides.params:
        with diagnostics.gather():
            _set_param(scope, Text.from_option("--set", assignment))
    return scope


def _set_param(scope: Scope, assignment: Text) -> None:
    """Apply one `--set NAME=VALUE`, by replacing that parameter's formula."""
    name, _, value = assignment.value.partition("=")
    if not value.strip():
        raise UserError("--set takes NAME=VALUE", at=assignment.span, hint="for example --set n=30")
    entry = scope.series(name.strip())
    if entry is None or entry.definition.role is not Role.PARAM:
        params = [param.name for param in scope.with_role(Role.PARAM)]
        hint = nearest(name, params, f"`params` holds {listing(params) or 'nothing'}")
        raise UserError(f"unknown parameter {name.strip()!r}", at=assignment.within(0, len(name)), hint=hint)
    formula = Text(value, replace(assignment.span, start=len(name) + 1))
    definition = replace(entry.definition, formula=formula, built_in=False)
    scope.entries[entry.key] = replace(entry, definition=definition)


def matching_names(pattern: str, names: Collection[str]) -> list[str]:
    """Return the case-folded names that a pattern matches. A name such as a[1] matches only itself."""
    wanted = pattern.casefold()
    return [wanted] if wanted in names else fnmatch.filter(names, wanted)


def select_factors(scope: Scope, patterns: Sequence[Text] | None, diagnostics: Diagnostics) -> list[Entry]:
    """Return the factors that the patterns of `output.select` match, in the order of their definitions.

    A pattern may also match a label. That has no effect, because labels are always computed.
    """
    factors = scope.with_role(Role.FACTOR)
    if patterns is None:
        return factors
    written = {entry.name.casefold(): entry for entry in factors + scope.with_role(Role.LABEL)}
    chosen: set[Entry] = set()
    for pattern in patterns:
        matches = matching_names(pattern.value, written)
        if not matches:
            hint = nearest(pattern.value, (factor.name for factor in factors), "`kunbatch explain` lists the factors")
            diagnostics.add(UserError(f"no factor matches {pattern.value!r}", at=pattern.span, hint=hint))
        chosen.update(written[name] for name in matches)
    return [factor for factor in factors if factor in chosen]
