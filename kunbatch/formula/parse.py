"""Parses a formula's text into a syntax tree.

The parser is table-driven, so long or deeply nested formulas cannot overflow Python's stack.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedToken
from lark.lexer import Lexer

from kunbatch.config import Text
from kunbatch.errors import LimitError, UserError
from kunbatch.formula import gtja_text, gtja_tree
from kunbatch.formula.terms import Form, Term
from kunbatch.util import limits

# The rules from `chain` to `atom` are the levels of precedence. Lark takes a step for each level that an operand
# passes, so the rules with a priority have a second line of shortcuts, which accept nothing new. The priorities make
# Lark take the longest shortcut. A CALL token is a function's name with its opening bracket.
_GRAMMAR = """
?formula.3: chain
     | sum | product | atom
?chain: choice | chain THEN choice -> binary
?choice: either | either QUESTION choice COLON choice -> ternary
?either: both | either OR both -> binary
?both: negation | both AND negation -> binary
?negation: comparison | NOT negation -> unary
?comparison: sum | sum COMPARE sum -> binary
?sum.2: product | sum SIGN product -> binary
     | atom
?product.1: signed | product TIMES signed -> binary
     | atom
?signed: atom | atom POWER signed -> binary | SIGN signed -> unary
?atom: NUMBER -> leaf | STRING -> leaf | NAME -> leaf | COLUMN -> leaf | LEVEL -> leaf
     | LPAR formula RPAR -> brackets
     | (CALL | open_call) argument? RPAR -> call
open_call: (CALL | open_call) argument COMMA
?argument.3: chain | NAME EQUAL chain -> keyword
     | atom | NUMBER -> leaf | NAME -> leaf | (CALL | open_call) argument? RPAR -> call

%declare LPAR RPAR COMMA NUMBER LEVEL OR AND NOT CALL NAME SIGN POWER TIMES THEN COMPARE EQUAL QUESTION COLON COLUMN
%declare STRING
"""
# The pattern of each type of token. The first that matches is taken, and its named group is the token's text. No rule
# accepts a STRAY token, and because of it only white space lies between matches.
_TOKENS = r"""
    (?P<RPAR>     \) )
  | (?P<COMMA>    , )
  | (?P<LPAR>     \( )
  | (?P<NUMBER>   (?: [0-9]+\.?[0-9]* | \.[0-9]+ ) (?: [eE][+-]?[0-9]+ )? )
  | (?P<LEVEL>    (?i:IndClass)\.\w+ )
  | (?P<OR>       \|\|? | or\b )
  | (?P<AND>      &&? | and\b )
  | (?P<NOT>      not\b )
  | (?P<CALL>     [^\W\d]\w*+ ) \s*+\(
  | (?P<NAME>     [^\W\d]\w* )
  | (?P<SIGN>     [+-] )
  | (?P<POWER>    \*\* | \^ )
  | (?P<TIMES>    [*/] )
  | (?P<THEN>     >> )
  | (?P<COMPARE>  [<>=!]= | [<>] )
  | (?P<EQUAL>    = )
  | (?P<QUESTION> \? )
  | (?P<COLON>    : )
  | (?P<COLUMN>   \$\w+ )
  | (?P<STRING>   "[^"]*" | '[^']*' )
  | (?P<STRAY>    \S )
"""
# Alternative signs, each with the name of the operator that it means.
_SPELLINGS = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "?": "where", "=": "=="}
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
_FORMS = {form.name: form for form in Form}


class _Token(Token):
    """A token that holds its type and its match, in place of its text and position. Most tokens are never read."""

    __slots__ = ("match",)
    # The constructor of `Token` is slow.
    __new__ = str.__new__  # type: ignore[assignment]
    start_pos = end_pos = line = column = end_line = end_column = None
    match: re.Match[str]


class _Lexer(Lexer):
    """The lexer that Lark calls. Lark's own lexer counts lines and columns, and is several times as slow."""

    flags = re.IGNORECASE
    tokens = _TOKENS

    def __init__(self, _configuration: object) -> None:
        # The look-ahead passes over a space without trying every pattern on it.
        self._pattern = re.compile(rf"(?=\S)(?:{self.tokens})", re.VERBOSE | self.flags)

    def lex(self, formula: str) -> Iterator[Token]:  # type: ignore[override]
        for match in self._pattern.finditer(formula):
            token = _Token()
            token.type = match.lastgroup
            token.match = match
            yield token


class _QlibLexer(_Lexer):
    """A lexer for which `and`, `or` and `not` are words only in lower case.

    Qlib's And, Or and Not are functions: `Not(a) * b` must not be read as `not (a * b)`.
    """

    flags = re.NOFLAG


class _AlphaGenLexer(_Lexer):
    """A lexer that reads a window such as 20d as the number 20."""

    tokens = _TOKENS.replace("[0-9]+ )? )", r"[0-9]+ )? ) (?: d\b )?")


class _GtjaLexer(_Lexer):
    """A lexer that reads = as a comparison, unless it passes an argument by name."""

    def lex(self, formula: str) -> Iterator[Token]:  # type: ignore[override]
        # For each open bracket, the function that it belongs to, if any.
        functions: list[str] = []
        previous_type = ""
        # The previous token, if it is a name at the start of an argument.
        name = ""
        token: Any
        for token in super().lex(formula):
            if token.type in ("CALL", "LPAR"):
                functions.append(token.match["CALL"] or "")
            elif token.type == "RPAR" and functions:
                functions.pop()
            elif token.type == "EQUAL" and not (name and gtja_text.is_keyword(name, functions[-1])):
                token.type = "COMPARE"
            name = token.match[0] if token.type == "NAME" and previous_type in ("CALL", "COMMA") else ""
            previous_type = token.type
            yield token


_LEXERS: dict[str | None, type[_Lexer]] = {"qlib": _QlibLexer, "gtja": _GtjaLexer, "alphagen": _AlphaGenLexer}


def _sign(token: _Token, *args: Term) -> Term:
    text = token.match[0]
    return Term(Form.SIGN, _SPELLINGS.get(text, text.lower()), token.match.span(), args)


class _TermBuilder(Transformer[Token, Term]):
    """The callbacks that build terms. For each grammar rule, Lark calls the method named after it or its `->`."""

    def leaf(self, children: list[_Token]) -> Term:
        [token] = children
        text = token.match[token.type]
        text = text[1:-1] if token.type == "STRING" else text.removeprefix("$")
        return Term(_FORMS[token.type], text, token.match.span())

    def brackets(self, children: tuple[_Token, Term, _Token]) -> Term:
        return children[1]

    def unary(self, children: tuple[_Token, Term]) -> Term:
        sign, x = children
        if sign.match[0] == "+":
            return x
        return Term(Form.SIGN, "unary -" if sign.type == "SIGN" else "not", sign.match.span(), (x,))

    def binary(self, children: tuple[Term, _Token, Term]) -> Term:
        a, sign, b = children
        return _sign(sign, a, b)

    def ternary(self, children: tuple[Term, _Token, Term, _Token, Term]) -> Term:
        condition, sign, a, _, b = children
        return _sign(sign, condition, a, b)

    def open_call(self, children: list[Any]) -> list[Any]:
        """Return a call's name, followed by its arguments so far."""
        before, argument, _ = children
        parts = before if type(before) is list else [before]
        parts.append(argument)
        return parts

    def call(self, children: list[Any]) -> Term:
        """Return a call from its name or `open_call`, its last argument if any, and its closing bracket."""
        before = children[0]
        parts = before + children[1:] if type(before) is list else children
        name = parts[0].match
        return Term(Form.CALL, name["CALL"], name.span("CALL"), tuple(parts[1:-1]))

    def keyword(self, children: tuple[_Token, _Token, Term]) -> Term:
        name, _, value = children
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
    if syntax != "gtja":
        return _parse(text.value, text, syntax)
    formula = gtja_text.normalise(text.value)
    gtja_text.refuse_misprints(formula, text)
    return gtja_tree.rewrite(_parse(formula, text, syntax), text)


def _parse(formula: str, text: Text, syntax: str | None) -> Term:
    """Return the syntax tree of `formula`. Errors point to the same positions in `text`, which the user wrote."""
    if len(formula) > limits.FORMULA_DEPTH and _bracket_depth(formula) > limits.FORMULA_DEPTH:
        raise LimitError(f"brackets are nested deeper than the limit of {limits.FORMULA_DEPTH:,}", at=text.span)
    try:
        return _parser(_LEXERS.get(syntax, _Lexer))(formula)
    except UnexpectedToken as error:
        token: Any = error.token
        if token.type == "$END":
            end = len(formula)
            hint = "close the bracket" if formula.count("(") > formula.count(")") else _COMPLETE_IT
            raise UserError("the formula ends too early", at=text.within(end, end), hint=hint) from None
        start, end = token.match.span(token.match.lastgroup)
        found = text.value[start:end]
        at = text.within(start, end)
        if token.type == "STRAY":
            hint = _CHARACTER_HINTS.get(found, "`kunbatch ops` lists the operators; they are all plain ASCII")
            raise UserError(f"unexpected character {found!r}", at=at, hint=hint) from None
        hints = {"COMPARE": "comparisons do not chain: write `a < b and b < c`", "EQUAL": "to compare, write =="}
        if formula[:start].rstrip()[-1:].isalpha():
            hints["NAME"] = hints["CALL"] = f"check the operators around it, or {_RENAME_IT}"
        raise UserError(f"unexpected {found!r}", at=at, hint=hints.get(token.type, _COMPLETE_IT)) from None
