"""Parses a formula's text into a syntax tree.

The parser is table-driven, so long or deeply nested formulas cannot overflow Python's stack.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import accumulate
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedToken
from lark.lexer import Lexer

from kunbatch.config import Text
from kunbatch.errors import LimitError, UserError
from kunbatch.util import limits

# The rules from `chain` to `atom` are the levels of precedence. A `formula` is any chain. Its other alternatives accept
# nothing more: they are shortcuts, which spare an argument from being reduced once for every level. The priority makes
# Lark take them.
_GRAMMAR = """
?formula.2: chain | sum | product | signed | atom
?chain: choice | chain THEN choice -> binary
?choice: either | either QUESTION choice ":" choice -> ternary
?either: both | either OR both -> binary
?both: negation | both AND negation -> binary
?negation: comparison | NOT negation -> unary
?comparison: sum | sum COMPARE sum -> binary
?sum: product | sum SIGN product -> binary
?product: signed | product TIMES signed -> binary
?signed: atom | atom POWER signed -> binary | SIGN signed -> unary
?atom: NUMBER -> leaf | STRING -> leaf | NAME -> leaf | COLUMN -> leaf | LEVEL -> leaf
     | "(" formula ")"
     | NAME "(" (formula "," | keyword ",")* (formula | keyword)? ")" -> call
keyword: NAME "=" formula

%declare THEN QUESTION OR AND NOT COMPARE SIGN TIMES POWER NUMBER STRING NAME COLUMN LEVEL
"""
# The pattern of each type of token. The first that matches is taken. LPAR, RPAR, COMMA, COLON and EQUAL are Lark's
# names for the signs that the grammar quotes.
_TOKENS = {
    "LPAR": r"\(",
    "RPAR": r"\)",
    "COMMA": ",",
    "NUMBER": r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?",
    "LEVEL": r"(?i:IndClass)\.\w+",
    "OR": r"\|\|?|or\b",
    "AND": r"&&?|and\b",
    "NOT": r"not\b",
    "NAME": r"[^\W\d]\w*",
    "SIGN": "[+-]",
    "POWER": r"\*\*|\^",
    "TIMES": "[*/]",
    "THEN": ">>",
    "COMPARE": "[<>=!]=|[<>]",
    "EQUAL": "=",
    "QUESTION": r"\?",
    "COLON": ":",
    "COLUMN": r"\$\w+",
    "STRING": "\"[^\"]*\"|'[^']*'",
    # No rule accepts this token. Because of it, only white space lies between matches.
    "STRAY": r"\S",
}
# Alternative signs, each with the name of the operator that it means.
_SPELLINGS = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "?": "where"}
_RENAME_IT = "rename a column with a space in its name: `columns: {adj_close: Adj Close}` under `input`"
_CHARACTER_HINTS = {
    "!": "to negate, write `not`",
    "{": "in a formula, write a `for` name without braces",
    '"': "close the quote",
    "'": "close the quote",
    "$": "a column is $name; Qlib's point-in-time fields, $$name, have no match in kunbatch",
    "[": "for an earlier row, write delay(x, n); for two keys, by=a >> b",
    ".": "there are no methods: for x.rolling(n).mean(), write ts_mean(x, n); `kunbatch ops` lists the operators",
    "`": _RENAME_IT,
    "#": "inside quotes or a block, # does not start a comment",
}
_COMPLETE_IT = "check the brackets, the commas and the operators around it"


class Form(Enum):
    """The kind of a term in a syntax tree."""

    NUMBER = auto()
    STRING = auto()
    NAME = auto()
    # An explicit input column, such as $close.
    COLUMN = auto()
    # An industry level in the alpha101 syntax, such as IndClass.sector.
    LEVEL = auto()
    # An operator written as a sign or a keyword, such as + or `and`. A config cannot redefine these operators.
    SIGN = auto()
    CALL = auto()


# The class is not frozen, because that makes a term four times as slow to create.
@dataclass(eq=False, repr=False, slots=True)
class Term:
    """A node of a formula's syntax tree. Trees are cached and shared, so never change a term."""

    form: Form
    # The literal, name or sign, without quotes or a leading $.
    text: str
    # The start and end of the term's own token in the formula. It does not cover the arguments.
    span: tuple[int, int]
    args: tuple[Term, ...] = ()
    # For a keyword argument: the name before the =.
    keyword: Term | None = None


_FORMS = {form.name: form for form in Form}


class _Token(Token):
    """A token without a line or a column. It bypasses the constructor of `Token`, which is slow."""

    __slots__ = ()
    __new__ = str.__new__  # type: ignore[assignment]
    line = column = end_line = end_column = None
    start_pos: int
    end_pos: int


class _Lexer(Lexer):
    """The lexer that Lark calls. Lark's own lexer counts lines and columns, and is several times as slow."""

    flags = re.IGNORECASE

    def __init__(self, _configuration: object) -> None:
        alternatives = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _TOKENS.items())
        self._pattern = re.compile(rf"(?=\S)(?:{alternatives})", self.flags)

    def lex(self, formula: str) -> Iterator[Token]:  # type: ignore[override]
        for match in self._pattern.finditer(formula):
            text = match[0]
            token = _Token(text)  # type: ignore[call-overload]
            token.type = match.lastgroup
            token.value = text
            token.start_pos, token.end_pos = match.span()
            yield token


class _QlibLexer(_Lexer):
    """A lexer for which `and`, `or` and `not` are words only in lower case.

    Qlib's And, Or and Not are functions: `Not(a) * b` must not be read as `not (a * b)`.
    """

    flags = re.NOFLAG


def _sign(token: _Token, *args: Term) -> Term:
    text = _SPELLINGS.get(token.value, token.value.lower())
    return Term(Form.SIGN, text, (token.start_pos, token.end_pos), args)


class _TermBuilder(Transformer[Token, Term]):
    """The callbacks that build terms. For each grammar rule, Lark calls the method named after the rule's `->`."""

    def leaf(self, children: list[_Token]) -> Term:
        [token] = children
        text = token.value[1:-1] if token.type == "STRING" else token.value.removeprefix("$")
        return Term(_FORMS[token.type], text, (token.start_pos, token.end_pos))

    def unary(self, children: tuple[_Token, Term]) -> Term:
        sign, x = children
        if sign.value == "+":
            return x
        return Term(Form.SIGN, "unary -" if sign.value == "-" else "not", (sign.start_pos, sign.end_pos), (x,))

    def binary(self, children: tuple[Term, _Token, Term]) -> Term:
        a, sign, b = children
        return _sign(sign, a, b)

    def ternary(self, children: tuple[Term, _Token, Term, Term]) -> Term:
        condition, sign, a, b = children
        return _sign(sign, condition, a, b)

    def call(self, children: list[Any]) -> Term:
        name = children[0]
        return Term(Form.CALL, name.value, (name.start_pos, name.end_pos), tuple(children[1:]))

    def keyword(self, children: tuple[_Token, Term]) -> Term:
        name, value = children
        return replace(value, keyword=self.leaf([name]))


@cache
def _parser(lexer: type[Lexer]) -> Callable[[str], Term]:
    """Return a parse function that reads its tokens from this lexer."""
    parser = Lark(_GRAMMAR, start="formula", parser="lalr", lexer=lexer, transformer=_TermBuilder())
    return parser.parse  # type: ignore[return-value]


def _bracket_depth(formula: str) -> int:
    """Return the deepest nesting of brackets in a formula."""
    return max(accumulate((character == "(") - (character == ")") for character in formula))


def parse(text: Text, syntax: str | None = None) -> Term:
    """Return a formula's syntax tree, or raise a user error that points to the first syntax error."""
    if len(text.value) > limits.FORMULA_DEPTH and _bracket_depth(text.value) > limits.FORMULA_DEPTH:
        raise LimitError(f"brackets are nested deeper than the limit of {limits.FORMULA_DEPTH:,}", at=text.span)
    try:
        return _parser(_QlibLexer if syntax == "qlib" else _Lexer)(text.value)
    except UnexpectedToken as error:
        token = error.token
        if token.type == "$END":
            end = len(text.value)
            hint = "close the bracket" if text.value.count("(") > text.value.count(")") else _COMPLETE_IT
            raise UserError("the formula ends too early", at=text.within(end, end), hint=hint) from None
        at = text.within(token.start_pos, token.end_pos)
        if token.type == "STRAY":
            hint = _CHARACTER_HINTS.get(token.value, "`kunbatch ops` lists the operators; they are all plain ASCII")
            raise UserError(f"unexpected character {token.value!r}", at=at, hint=hint) from None
        hints = {"COMPARE": "comparisons do not chain: write `a < b and b < c`", "EQUAL": "to compare, write =="}
        if text.value[: token.start_pos].rstrip()[-1:].isalpha():
            hints["NAME"] = f"check the operators around it, or {_RENAME_IT}"
        raise UserError(f"unexpected {token.value!r}", at=at, hint=hints.get(token.type, _COMPLETE_IT)) from None
