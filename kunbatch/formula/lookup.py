"""What a name or a call in a formula means: a definition, a word of the file's syntax, an operator or a column."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fractions import Fraction

from kunbatch import ops
from kunbatch.config import SYNTAXES, Role
from kunbatch.errors import listing, nearest
from kunbatch.formula.arguments import TermError
from kunbatch.formula.constants import Value
from kunbatch.formula.foreign import TRANSLATIONS
from kunbatch.formula.parse import Form, Term
from kunbatch.formula.scope import Entry, Scope, helpers, prelude
from kunbatch.ir.nodes import Node, Op

_OWN_SYNTAX = SYNTAXES[0]
# The signs that a syntax gives another meaning, each with the function that has it.
_SIGNS = {"qlib": {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}}
# The series that a syntax names by a function and its one argument: adv20 is adv(20).
_NUMBERED = {"alpha101": re.compile(r"(adv)([0-9]{1,9})")}


class Names:
    def __init__(self, scope: Scope, columns: Iterable[str] | None) -> None:
        """Without `columns`, any name that nothing else has is taken for a column."""
        self._scope = scope
        self._columns = None if columns is None else {name.casefold(): name for name in columns}

    def series(self, name: str, user: Entry) -> tuple[Entry, dict[str, Value]] | None:
        """The definition that a name stands for inside `user`, with its arguments."""
        syntax = user.definition.syntax
        if entry := self._scope.series(name) or prelude(syntax).get((name, False)):
            return None if entry is user else (entry, {})
        if syntax in _NUMBERED and (match := _NUMBERED[syntax].fullmatch(name)):
            entry = self._replacement(match[1], user) or prelude(syntax)[match[1], True]
            return entry, dict.fromkeys(entry.parameters or (), Fraction(match[2]))
        return None

    def _replacement(self, name: str, user: Entry) -> Entry | None:
        """Return the config's own adv(d), if it has one. Like a series, it holds inside libraries too."""
        defined = self._scope.function(name) if name == "adv" else None
        return defined if defined and defined is not user and len(defined.parameters or ()) == 1 else None

    def column(self, term: Term, name: str, user: Entry, arguments: Iterable[str]) -> Node:
        if self._columns is None or name in self._columns:
            return ops.column(column=name)
        if name == "in_universe" and term.form is Form.NAME:
            raise TermError(term, "a cycle: the universe depends on in_universe", "the input has no such column")
        if user.definition.built_in:
            hint = f"define {name} under `let` or `input.columns`, or leave out what needs it with `output.select`"
            raise TermError(term, f"the input has no column {name!r}", hint)
        columns = self._columns.values()
        known = [*columns, *arguments, *(each.name for each in self._scope.all_series() if each is not user)]
        in_capitals = [column for column in columns if column.isupper()]
        if_wide = "; a table with a column for each symbol needs `wide`" if len(in_capitals) > 1 else ""
        hint = nearest(name, known, f"the input's columns are {listing(columns)}{if_wide}")
        if odd := next((each for each in columns if _as_a_name(each) == name and each.casefold() != name), None):
            hint = f"to call the column {odd!r} that, put `columns: {{{term.text}: {odd}}}` under `input`"
        elif name in ops.OPERATORS or self._scope.function(name):
            hint = f"{term.text} is a function: write {term.text}(...)"
        elif name in ("nan", "null", "none", "true", "false"):
            hint = "the missing value is written `missing`; true and false are 1 and 0"
        raise TermError(term, f"unknown name {term.text!r}: no definition or input column has it", hint)

    def callee(self, term: Term, user: Entry) -> Op | Entry:
        """A definition comes before an operator, so that a new operator breaks no config."""
        name, syntax = term.text.casefold(), user.definition.syntax
        if term.form is Form.SIGN:
            return prelude(syntax).get((_SIGNS.get(syntax, {}).get(name, ""), True)) or ops.OPERATORS[name]
        if replacement := self._replacement(name, user):
            return replacement
        built_in, defined = _built_in(term, name, user), self._scope.function(name)
        if defined and defined.is_private and not user.definition.built_in:
            defined = None
        if built_in and (user.definition.built_in or defined is user):
            return built_in
        if callee := defined or built_in:
            return callee
        raise TermError(term, f"unknown function {term.text!r}", self._hint(term.text, syntax))

    def _hint(self, spelling: str, syntax: str) -> str:
        name = spelling.casefold()
        translation = TRANSLATIONS.get(name)
        owners = [other for other in SYNTAXES if (name, True) in prelude(other) and name not in helpers()]
        if translation:
            # Qlib's Count and GTJA's COUNT differ in meaning, and only the letter case tells them apart.
            owners = [other for other in owners if prelude(other)[name, True].name == spelling]
        hints = [f"it belongs to `syntax: {owner}`, which a file sets at its top" for owner in owners[:1]]
        if translation and (not owners or translation.call.startswith(spelling)):
            hints.append(translation.hint)
        if hints:
            return "; or ".join(hints)
        if (window := name.replace("rolling_", "ts_")) in ops.OPERATORS:
            return f"did you mean {window!r}?"
        defined = [*prelude(syntax).values(), *prelude(_OWN_SYNTAX).values(), *self._scope.entries.values()]
        known = [each.name for each in defined if each.parameters is not None and not each.is_private]
        if name.startswith("ta_") and not any(each.startswith("ta_") for each in known):
            return "TA-Lib's functions need `include: [ta]`"
        return nearest(name, [*ops.OPERATORS, *ops.STEPS, *known], "`kunbatch ops` lists them")


def _as_a_name(column: str) -> str:
    return "_".join(re.findall(r"\w+", column.casefold()))


def _built_in(call: Term, name: str, user: Entry) -> Op | Entry | None:
    if name.startswith("_"):
        return helpers().get(name) if user.definition.built_in else None
    own = ops.OPERATORS.get(name) or ops.STEPS.get(name) or prelude(_OWN_SYNTAX).get((name, True))
    foreign = prelude(user.definition.syntax).get((name, True))
    if foreign and own and user.definition.role is Role.SETTING:
        # Nobody pastes these from Qlib, whose Rank(x, n) would leave `post: rank(x)` no way to be said.
        return foreign if sum(arg.keyword is None for arg in call.args) >= len(foreign.parameters or ()) else own
    return foreign or own
