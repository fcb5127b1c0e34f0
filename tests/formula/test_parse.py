"""Parsing formulas: precedence, and the positions that errors point to."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kunbatch.config import Text
from kunbatch.errors import UserError
from kunbatch.formula.parse import parse


def tree(formula, syntax=None):
    def shape(term):
        return (term.text, *map(shape, term.args)) if term.args else term.text

    return shape(parse(Text.from_option("formula", formula), syntax))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a - b - c", "(a - b) - c"),
        ("a / b * c", "(a / b) * c"),
        ("a + b * c", "a + (b * c)"),
        ("a ** b ^ c", "a ** (b ** c)"),
        ("-a ** 2", "-(a ** 2)"),
        ("a ** -b * c", "(a ** (-b)) * c"),
        ("a + 1 < b * 2", "(a + 1) < (b * 2)"),
        ("a < b & c < d | e", "((a < b) and (c < d)) or e"),
        ("a || b && c", "a OR (b AND c)"),
        ("not a == b and c", "(not (a == b)) and c"),
        ("a or b ? c : d ? e : f", "where(a or b, c, where(d, e, f))"),
        ("notional + order + android", "((notional) + (order)) + (android)"),
        ("a > 1 >> b ? c : d >> e", "((a > 1) >> (b ? c : d)) >> e"),
        ("+a", "a"),
        ("f(a,\n  b,)", "f(a, b)"),
        ("f (a * b + c, -1 ** d, g(e) < 2)", "f(((a * b) + c), (-(1 ** d)), ((g(e)) < 2))"),
        ("not(a) * b", "not (a * b)"),
    ],
)
def test_precedence_and_spelling(written, meant):
    assert tree(written) == tree(meant)


@pytest.mark.parametrize(
    ("formula", "column", "hint"),
    [
        ("a < b < c", 7, "do not chain"),
        ("a = b", 3, "=="),
        ("f(a", 4, "close the bracket"),
        ("a b", 3, "operators"),
        ("a b(c)", 3, "rename a column"),
        ("f(,)", 3, "commas"),
        ("a[1]", 2, "delay"),
        ("a and !b", 7, "`not`"),
        ("a \N{MINUS SIGN} b", 3, "ASCII"),
        ("f(a, {d})", 6, "without braces"),
        ("a.__class__", 2, "operators"),
    ],
)
def test_a_slip_is_pointed_at(formula, column, hint):
    with pytest.raises(UserError) as raised:
        tree(formula)
    assert raised.value.at.column == column and hint in raised.value.hint


@pytest.mark.parametrize("syntax", [None, "gtja"])
def test_nesting_does_not_meet_the_stack(syntax):
    assert tree("(" * 20_000 + "a" + ")" * 20_000, syntax) == "a"
    assert parse(Text.from_option("formula", "-" * 2_000 + "SELF"), syntax).args


@settings(max_examples=300)
@given(st.text(" ab1.e+-*/^()<>=!&|?:,;$\"'\n\N{FULLWIDTH COMMA}", max_size=12), st.sampled_from([None, "gtja"]))
def test_any_text_parses_or_is_pointed_at(formula, syntax):
    try:
        start, end = parse(Text.from_option("formula", formula), syntax).span
    except UserError as error:
        start, end = error.at.start, error.at.end
    assert 0 <= start <= end <= len(formula)
