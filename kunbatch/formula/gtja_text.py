"""Reads the typography of Guotai Junan's report, for `syntax: gtja`, and refuses its garbled formulas."""

from __future__ import annotations

import re
import string
from functools import cache

from kunbatch.config import Text, read_prelude
from kunbatch.errors import UserError

# The report's words that mean the same in kunbatch, or that `gtja_tree` rewrites. The prelude has the others.
_OTHER_WORDS = (
    *("OPEN", "HIGH", "LOW", "CLOSE", "VWAP", "VOLUME", "AMOUNT", "MKT", "SMB", "HML", "SELF"),
    *("RANK", "DELTA", "ABS", "LOG", "SIGN"),
)
# Unicode has a full-width form of each ASCII character at this distance from it.
_FULL_WIDTH = 0xFEE0
_TO_ASCII = str.maketrans(
    {chr(ord(sign) + _FULL_WIDTH): sign for sign in string.punctuation if sign not in "\"'"}
    | dict.fromkeys("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}", "-")
)
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')""")
# The dot of MATLAB's .* ./ and .^, and the semicolon that ends a statement there.
_MATLAB = re.compile(r"\.(?=[*/^])|;(?=\s*\Z)")
# The places where the report has a misplaced sign: the alpha's number, the printed text, and the repair. An omitted
# argument needs no entry, because the usual error names it.
_MISPRINTS = (
    (10, "MAX(((RET<0)?STD(RET,20):CLOSE)^2),5)", "MAX(((RET<0)?STD(RET,20):CLOSE)^2,5))"),
    (23, "STD(CLOSE:20),0", "STD(CLOSE,20):0"),
    (36, "CORR(RANK(VOLUME),RANK(VWAP)),6),2)", "CORR(RANK(VOLUME),RANK(VWAP),6),2))"),
    (166, "(20-2)(SUM((CLOSE/DELAY(CLOSE,1),20)", "(20-2)*(SUM(MEAN(CLOSE/DELAY(CLOSE,1),20)"),
    (
        180,
        "((-1*TSRANK(ABS(DELTA(CLOSE,7)),60))*SIGN(DELTA(CLOSE,7)):(-1*VOLUME))",
        "((-1*TSRANK(ABS(DELTA(CLOSE,7)),60))*SIGN(DELTA(CLOSE,7))):(-1*VOLUME)",
    ),
)


@cache
def _words() -> frozenset[str]:
    """Return the names of the report's functions and series."""
    heads = (definition.head.value for definition in read_prelude("gtja").definitions)
    return frozenset(head.partition("(")[0] for head in heads if not head.startswith("_")).union(_OTHER_WORDS)


def _spaced(text: str) -> str:
    """Return a pattern that matches the text with any white space between its characters."""
    return r"\s*".join(map(re.escape, text))


@cache
def _broken_word() -> re.Pattern[str]:
    # The longest come first, so that VOL UME is not taken for VOL.
    words = sorted(_words(), key=len, reverse=True)
    return re.compile(rf"\b(?:{'|'.join(map(_spaced, words))})\b")


def _join_word(match: re.Match[str]) -> str:
    return "".join(match[0].split()).rjust(len(match[0]))


def normalise(formula: str) -> str:
    """Return a formula with ASCII signs, and with the words that the report breaks across lines joined again.

    The text keeps its length, so that errors point to the right place. Quoted text is left as it is.
    """
    parts = _QUOTED.split(formula)
    for position in range(0, len(parts), 2):
        part = _MATLAB.sub(" ", parts[position].translate(_TO_ASCII))
        parts[position] = _broken_word().sub(_join_word, part)
    return "".join(parts)


def is_keyword(name: str, function: str) -> bool:
    """Return whether `name=` at the start of an argument of this function passes that argument by name.

    Otherwise it starts a comparison, as in COUNT(CLOSE=OPEN, 5). Where both are possible it is taken as a keyword,
    because a wrong keyword is an error, and a wrong comparison would be a number.
    """
    return name.islower() or function.upper() not in _words()


def refuse_misprints(formula: str, text: Text) -> None:
    """Raise UserError if a normalised formula has one of the report's misplaced signs. It points into `text`."""
    for alpha, printed, repaired in _MISPRINTS:
        if match := re.search(_spaced(printed), formula):
            message = f"the report misprints alpha {alpha} here: its brackets and signs do not fit together"
            hint = f"gtja{alpha:03} of `include: [alpha191]` reads it as {repaired}"
            raise UserError(message, at=text.within(*match.span()), hint=hint)
