"""Parses a formula's text into a syntax tree.

The parser is table-driven, so long or deeply nested formulas cannot overflow Python's stack.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import accumulate

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from kunbatch.config import Text
from kunbatch.errors import LimitError, UserError
from kunbatch.util import limits

_GRAMMAR = r"""
?start: chain
?chain: choice | chain THEN choice -> binary
?choice: either | either QUESTION choice ":" choice -> ternary
?either: both | either OR both -> binary | either PIPE both -> binary
?both: negation | both AND negation -> binary | both AMPERSAND negation -> binary
?negation: comparison | NOT negation -> unary
?comparison: sum | sum COMPARE sum -> binary
?sum: product | sum SIGN product -> binary
?product: signed | product TIMES signed -> binary
?signed: power | SIGN signed -> unary
?power: atom | atom POWER signed -> binary
?atom: NUMBER -> leaf | STRING -> leaf | NAME -> leaf | COLUMN -> leaf | LEVEL -> leaf
     | "(" chain ")"
     | NAME "(" (argument ("," argument)* ","?)? ")" -> call
?argument: chain | NAME "=" chain -> keyword

QUESTION: "?"
PIPE: /\|\|?/
AMPERSAND: /&&?/
THEN.2: ">>"
COMPARE.1: /[<>=!]=|[<>]/
POWER.1: /\*\*|\^/
TIMES: /[*\/]/
SIGN: /[+-]/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
STRING: /"[^"]*"|'[^']*'/
NAME: /[^\W\d]\w*/i
COLUMN: /\$\w+/
LEVEL.1: /IndClass\.\w+/i
%ignore /\s+/
"""
_WORDS = ("or", "and", "not")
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


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A node of a formula's syntax tree."""

    form: Form
    # The literal, name or sign, without quotes or a leading $.
    text: str
    # The start and end of the term's own token in the formula. It does not cover the arguments.
    span: tuple[int, int]
    args: tuple[Term, ...] = ()
    # For a keyword argument: the name before the =.
    keyword: Term | None = None


def _term(form: Form, token: Token, text: str, *args: Term) -> Term:
    return Term(form, text, (token.start_pos or 0, token.end_pos or 0), args)


def _sign(token: Token, *args: Term) -> Term:
    return _term(Form.SIGN, token, _SPELLINGS.get(token.value, token.value.lower()), *args)


@v_args(inline=True)
class _TermBuilder(Transformer[Token, Term]):
    """The callbacks that build terms. For each grammar rule, Lark calls the method named after the rule's `->`."""

    def leaf(self, token: Token) -> Term:
        form = Form[token.type]
        return _term(form, token, token[1:-1] if form is Form.STRING else token.removeprefix("$"))

    def unary(self, sign: Token, x: Term) -> Term:
        if sign == "+":
            return x
        return _term(Form.SIGN, sign, "unary -" if sign == "-" else "not", x)

    def binary(self, a: Term, sign: Token, b: Term) -> Term:
        return _sign(sign, a, b)

    def ternary(self, condition: Term, sign: Token, a: Term, b: Term) -> Term:
        return _sign(sign, condition, a, b)

    def call(self, name: Token, *args: Term) -> Term:
        return _term(Form.CALL, name, name.value, *args)

    def keyword(self, name: Token, value: Term) -> Term:
        return replace(value, keyword=_term(Form.NAME, name, name.value))


@cache
def _parser(words_in_any_case: bool) -> Callable[[str], Term]:
    """Return a parse function. `words_in_any_case` sets whether `and`, `or` and `not` ignore letter case."""
    flag = "i" if words_in_any_case else ""
    grammar = _GRAMMAR + "".join(f'{word.upper()}: "{word}"{flag}\n' for word in _WORDS)
    return Lark(grammar, parser="lalr", lexer="basic", transformer=_TermBuilder()).parse  # type: ignore[return-value]


def _bracket_depth(formula: str) -> int:
    """Return the deepest nesting of brackets in a formula."""
    return max(accumulate((character == "(") - (character == ")") for character in formula))


def parse(text: Text, syntax: str | None = None) -> Term:
    """Return a formula's syntax tree, or raise a user error that points to the first syntax error."""
    if len(text.value) > limits.FORMULA_DEPTH and _bracket_depth(text.value) > limits.FORMULA_DEPTH:
        raise LimitError(f"brackets are nested deeper than the limit of {limits.FORMULA_DEPTH:,}", at=text.span)
    try:
        # Qlib's And, Or and Not are functions: `Not(a) * b` must not be read as `not (a * b)`.
        return _parser(syntax != "qlib")(text.value)
    except UnexpectedCharacters as error:
        start = error.pos_in_stream or 0
        hint = _CHARACTER_HINTS.get(error.char, "`kunbatch ops` lists the operators; they are all plain ASCII")
        raise UserError(f"unexpected character {error.char!r}", at=text.within(start, start + 1), hint=hint) from None
    except UnexpectedToken as error:
        token = error.token
        if token.type == "$END":
            end = len(text.value)
            hint = "close the bracket" if text.value.count("(") > text.value.count(")") else _COMPLETE_IT
            raise UserError("the formula ends too early", at=text.within(end, end), hint=hint) from None
        hints = {"COMPARE": "comparisons do not chain: write `a < b and b < c`", "EQUAL": "to compare, write =="}
        if text.value[: token.start_pos].rstrip()[-1:].isalpha():
            hints["NAME"] = f"check the operators around it, or {_RENAME_IT}"
        at = text.within(token.start_pos, token.end_pos)
        raise UserError(f"unexpected {token.value!r}", at=at, hint=hints.get(token.type, _COMPLETE_IT)) from None
