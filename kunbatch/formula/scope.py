"""Which definition a name means, once includes, the config's own and `--set` are laid over one another."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from kunbatch.config import SYNTAXES, Config, Definition, Role, Text, read_prelude
from kunbatch.config.yaml_nodes import duplicate
from kunbatch.errors import Diagnostics, UserError, listing, nearest
from kunbatch.formula.parse import Form, Term, parse


@dataclass(frozen=True, eq=False)
class Entry:
    """A definition, with its head understood."""

    definition: Definition
    name: str
    # For a function: its arguments' case-folded names, each with its default if it has one.
    parameters: Mapping[str, Term | None] | None = None

    @property
    def key(self) -> tuple[str, bool]:
        # Functions and series have names of their own, so a factor may be called `sharpe` and use sharpe().
        return self.name.casefold(), self.parameters is not None

    @property
    def is_private(self) -> bool:
        """A built-in formula's helper, which is no part of the public interface."""
        return self.definition.built_in and (self.name.startswith("_") or "__" in self.name)

    @property
    def title(self) -> str:
        if self.definition.role is Role.SETTING:
            return f"`{self.name}`"
        kinds = {Role.FACTOR: "factor ", Role.LABEL: "label ", Role.PARAM: "parameter "}
        return f"{kinds.get(self.definition.role, '')}{self.name!r}"


@cache
def prelude(syntax: str) -> Mapping[tuple[str, bool], Entry]:
    """What a syntax defines. Its own formulas are in kunbatch's, which every other falls back on."""
    return {entry.key: entry for entry in map(read_head, read_prelude(syntax).definitions)}


@cache
def helpers() -> Mapping[str, Entry]:
    """The preludes' functions whose names start with _, which only built-in formulas see."""
    return {name: each for syntax in SYNTAXES for (name, _), each in prelude(syntax).items() if name.startswith("_")}


@dataclass
class Scope:
    entries: dict[tuple[str, bool], Entry] = field(default_factory=dict)

    def series(self, name: str) -> Entry | None:
        return self.entries.get((name.casefold(), False))

    def function(self, name: str) -> Entry | None:
        return self.entries.get((name.casefold(), True))

    def all_series(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.parameters is None]

    def with_role(self, role: Role) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.definition.role is role]


def read_head(definition: Definition) -> Entry:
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
    definition = entry.definition
    texts = (definition.head, definition.formula, *filter(None, [definition.post]), *definition.bindings.values())
    # Letter case only counts between quotes.
    plain = [text.value if {'"', "'"} & set(text.value) else "".join(text.value.casefold().split()) for text in texts]
    return definition.role, definition.syntax, *plain


def build_scope(config: Config, diagnostics: Diagnostics) -> Scope:
    scope = Scope()
    own = _file_entries(config.own, diagnostics)
    for definitions in config.included:
        for key, entry in _file_entries(definitions, diagnostics).items():
            if key not in own and _wording(first := scope.entries.setdefault(key, entry)) != _wording(entry):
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
    name, _, value = assignment.value.partition("=")
    if not value.strip():
        raise UserError("--set takes NAME=VALUE", at=assignment.span, hint="for example --set n=30")
    entry = scope.series(name.strip())
    if entry is None or entry.definition.role is not Role.PARAM:
        params = [each.name for each in scope.with_role(Role.PARAM)]
        hint = nearest(name, params, f"`params` holds {listing(params) or 'nothing'}")
        raise UserError(f"unknown parameter {name.strip()!r}", at=assignment.within(0, len(name)), hint=hint)
    formula = Text(value, replace(assignment.span, start=len(name) + 1))
    scope.entries[entry.key] = replace(entry, definition=replace(entry.definition, formula=formula, built_in=False))


def select_factors(scope: Scope, patterns: Sequence[Text] | None, diagnostics: Diagnostics) -> list[Entry]:
    """The factors to compute, in the order of their definitions. Labels are always computed, but may be named."""
    factors = scope.with_role(Role.FACTOR)
    written = {each.key[0]: each for each in factors + scope.with_role(Role.LABEL)}
    if patterns is None:
        return factors
    chosen: set[Entry] = set()
    for pattern in patterns:
        wanted = pattern.value.casefold()
        matches = [wanted] if wanted in written else fnmatch.filter(written, wanted)
        if not matches:
            hint = nearest(wanted, (each.name for each in factors), "`kunbatch explain` lists the factors")
            diagnostics.add(UserError(f"no factor matches {pattern.value!r}", at=pattern.span, hint=hint))
        chosen.update(written[name] for name in matches)
    return [each for each in factors if each in chosen]
