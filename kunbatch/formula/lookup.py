"""Finds what a name or a call in a formula refers to: a definition, a prelude formula, an operator or a column."""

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
from kunbatch.formula.scope import Entry, Scope, helpers, prelude
from kunbatch.formula.terms import Form, Term
from kunbatch.ir.nodes import Node, Op

_OWN_SYNTAX = SYNTAXES[0]
# For each syntax, the operator signs that mean something different from the same sign in kunbatch. Each sign maps to
# the prelude function that implements it.
_SIGNS = {"qlib": {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}}
# For each syntax, the pattern of names that are short for a call with one number. For example, adv20 means adv(20).
_NUMBERED = {"alpha101": re.compile(r"(adv)([0-9]{1,9})")}
# Hints for functions of other syntaxes that, in lower case, are more likely a guess at one of kunbatch's operators.
_LOOKALIKES = {
    **{name: f"for a window, write ts_{name}(x, n)" for name in ("sum", "mean", "std")},
    **dict.fromkeys(["ma", "sma"], "for a plain moving average, write ts_mean(x, n)"),
    "corr": "for a window, write ts_corr(x, y, n)",
    "count": "to count the rows where c is true, write ts_sum(c != 0, n)",
}
_JOIN_AN_INDEX = (
    "join the benchmark's bars: `joins: [{path: index.parquet, symbol: none, columns: {index_open: open, index_close: "
    "close}}]`; or define both columns under `let`, or drop gtja075, gtja149, gtja181 and gtja182 with `output.select`"
)
_JOIN_FAMA_FRENCH = (
    "join the Fama-French returns: `joins: [{path: fama_french.parquet, symbol: none, columns: [mkt, smb, hml]}]`; "
    "or define the three columns under `let`, or drop gtja030 with `output.select`"
)
# Hints for the columns that Alpha191 reads and that bars do not have.
_JOINED_COLUMNS = {
    **dict.fromkeys(["index_open", "index_close"], _JOIN_AN_INDEX),
    **dict.fromkeys(["mkt", "smb", "hml"], _JOIN_FAMA_FRENCH),
}


class Names:
    """The names that formulas can use: the definitions in a scope, the built-in functions and the input's columns.

    In each method, `referrer` is the definition whose formula contains the name.
    """

    def __init__(self, scope: Scope, columns: Iterable[str] | None) -> None:
        """Index the names. If `columns` is None, every otherwise unknown name is accepted as a column."""
        self._scope = scope
        self._columns = None if columns is None else {name.casefold(): name for name in columns}
        # The nodes of the input's columns that formulas have used.
        self._nodes: dict[str, Node] = {}
        # For each syntax, the operators whose name or sign means that operator in every formula.
        self._operators: dict[str, dict[str, Op]] = {}

    def series(self, name: str, referrer: Entry) -> tuple[Entry, dict[str, Value]] | None:
        """Return the definition that a name refers to, with its arguments, or None if there is no such definition.

        If a definition uses its own name, that name means the input column, so the result is None in that case too.
        """
        syntax = referrer.definition.syntax
        key = name, False
        # Configs often have a `ret` or a `tr` of their own, and that must not change the values of Alpha191.
        if syntax == "gtja" and referrer.definition.built_in and key in prelude(syntax):
            return prelude(syntax)[key], {}
        if entry := self._scope.entries.get(key) or prelude(syntax).get(key):
            return None if entry is referrer else (entry, {})
        if syntax in _NUMBERED and (match := _NUMBERED[syntax].fullmatch(name)):
            entry = self._replacement(match[1], referrer) or prelude(syntax)[match[1], True]
            return entry, dict.fromkeys(entry.parameters or (), Fraction(match[2]))
        return None

    def _replacement(self, name: str, referrer: Entry) -> Entry | None:
        """Return the config's own function adv(d), if `name` is adv and the config defines it.

        Libraries use the config's adv(d) too, just as they use a series that the config redefines.
        """
        defined = self._scope.function(name) if name == "adv" else None
        if defined and defined is not referrer and len(defined.parameters or ()) == 1:
            return defined
        return None

    def column(self, term: Term, name: str, referrer: Entry, arguments: Iterable[str]) -> Node:
        """Return the node of an input column, or raise an error with a hint if the input has no such column."""
        if node := self._nodes.get(name):
            return node
        if self._columns is None:
            return ops.column(column=name)
        if name in self._columns:
            return self._nodes.setdefault(name, ops.column(column=name))
        if name == "in_universe" and term.form is Form.NAME:
            raise TermError(term, "a cycle: the universe depends on in_universe", "the input has no such column")
        if name in _JOINED_COLUMNS and (referrer.definition.built_in or referrer.definition.syntax == "gtja"):
            raise TermError(term, f"the input has no column {name!r}", _JOINED_COLUMNS[name])
        if referrer.definition.built_in:
            hint = f"define {name} under `let` or `input.columns`, or drop the factors that use it with `output.select`"
            raise TermError(term, f"the input has no column {name!r}", hint)
        columns = list(self._columns.values())
        series = [entry.name for entry in self._scope.all_series() if entry is not referrer]
        hint = self._unknown_name_hint(term.text, name, columns, [*arguments, *series])
        raise TermError(term, f"unknown name {term.text!r}: no definition or input column has it", hint)

    def _unknown_name_hint(self, spelling: str, name: str, columns: list[str], defined: list[str]) -> str:
        for column in columns:
            if _as_identifier(column) == name and column.casefold() != name:
                mapping = f"{{{spelling}: {column}}}"
                return f"to use this name for the column {column!r}, put `columns: {mapping}` under `input`"
        if name in ops.OPERATORS or self._scope.function(name):
            return f"{spelling} is a function: write {spelling}(...)"
        if name in ("nan", "null", "none", "true", "false"):
            return "the missing value is written `missing`; true and false are 1 and 0"
        if len(spelling) > 1 and spelling.isupper() and (syntaxes := _syntaxes_with(spelling, is_function=False)):
            return _syntax_hint(syntaxes)
        otherwise = f"the input's columns are {listing(columns)}"
        # If several column names are in capitals, they are probably tickers.
        if sum(column.isupper() for column in columns) > 1:
            otherwise += "; a table with a column for each symbol needs `wide`"
        return nearest(name, [*columns, *defined], otherwise)

    def callee(self, term: Term, referrer: Entry) -> Op | Entry:
        """Return the operator or function that a call or a sign refers to.

        The user's function takes precedence over an operator of the same name, so that a new operator cannot break a
        config. However, the operator takes precedence inside built-in formulas, and inside the body of the user's
        function.
        """
        name = term.text.casefold()
        syntax = referrer.definition.syntax
        if syntax not in self._operators:
            self._operators[syntax] = self._unhidden_operators(syntax)
        if op := self._operators[syntax].get(name):
            return op
        if term.form is Form.SIGN:
            function = _SIGNS.get(syntax, {}).get(name, "")
            return prelude(syntax).get((function, True)) or ops.OPERATORS[name]
        if replacement := self._replacement(name, referrer):
            return replacement
        built_in = _built_in(term, name, referrer)
        defined = self._scope.function(name)
        if defined and defined.is_private and not referrer.definition.built_in:
            defined = None
        if built_in and (referrer.definition.built_in or defined is referrer):
            return built_in
        if callee := defined or built_in:
            return callee
        raise TermError(term, f"unknown function {term.text!r}", self._unknown_function_hint(term.text, syntax))

    def _unhidden_operators(self, syntax: str) -> dict[str, Op]:
        """Return the operators whose name or sign is taken by no function of the scope or of this syntax."""
        functions = {name for name, is_function in (*self._scope.entries, *prelude(syntax)) if is_function}
        hidden = functions.union(_SIGNS.get(syntax, ()))
        return {name: op for name, op in ops.OPERATORS.items() if name not in hidden}

    def _unknown_function_hint(self, spelling: str, syntax: str) -> str:
        """Return a hint that names another syntax with this function, a translation or the closest spelling."""
        name = spelling.casefold()
        hints = []
        if name in _LOOKALIKES and spelling.islower():
            hints.append(_LOOKALIKES[name])
        if name not in helpers() and (syntaxes := _syntaxes_with(spelling, is_function=True)):
            hints.append(_syntax_hint(syntaxes))
        if translation := TRANSLATIONS.get(name):
            hints.append(translation.hint)
        if hints:
            return "; or ".join(hints)
        if (window := name.replace("rolling_", "ts_")) in ops.OPERATORS:
            return f"did you mean {window!r}?"
        defined = [*prelude(syntax).values(), *prelude(_OWN_SYNTAX).values(), *self._scope.entries.values()]
        known = [entry.name for entry in defined if entry.parameters is not None and not entry.is_private]
        if name.startswith("ta_") and not any(function.startswith("ta_") for function in known):
            return "TA-Lib's functions need `include: [ta]`"
        return nearest(name, [*ops.OPERATORS, *ops.STEPS, *known], "`kunbatch ops` lists them")


def _syntaxes_with(spelling: str, is_function: bool) -> list[str]:
    """Return the syntaxes that define a name. If some spell it in the same letter case, return only those.

    Qlib's Count and GTJA's COUNT differ in meaning, and only the letter case distinguishes them.
    """
    key = spelling.casefold(), is_function
    syntaxes = [syntax for syntax in SYNTAXES if key in prelude(syntax)]
    return [syntax for syntax in syntaxes if prelude(syntax)[key].name == spelling] or syntaxes


def _syntax_hint(syntaxes: Iterable[str]) -> str:
    settings = " or ".join(f"`syntax: {syntax}`" for syntax in syntaxes)
    return f"it belongs to {settings}, which you can set at the top of the file"


def _as_identifier(column: str) -> str:
    """Return the name that a user would probably write for a column, such as adj_close for "Adj Close"."""
    return "_".join(re.findall(r"\w+", column.casefold()))


def _built_in(call: Term, name: str, referrer: Entry) -> Op | Entry | None:
    """Return the operator or prelude function with this name. The file's own syntax takes precedence."""
    if name.startswith("_"):
        return helpers().get(name) if referrer.definition.built_in else None
    own = ops.OPERATORS.get(name) or ops.STEPS.get(name) or prelude(_OWN_SYNTAX).get((name, True))
    foreign = prelude(referrer.definition.syntax).get((name, True))
    if foreign and own and referrer.definition.role is Role.SETTING:
        # Settings such as `post` are not pasted from Qlib, and Qlib's Rank(x, n) would make `post: rank(x)` impossible
        # to write. So in a setting, the number of arguments chooses between the two functions.
        positional = sum(arg.keyword is None for arg in call.args)
        return foreign if positional >= len(foreign.parameters or ()) else own
    return foreign or own
