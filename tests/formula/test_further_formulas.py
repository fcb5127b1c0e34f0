"""Resolving further formulas against a config that was opened once."""

import gc
import sys
from contextlib import suppress
from itertools import count

import pytest

from kunbatch.config import Overrides, Text, load_config
from kunbatch.errors import Diagnostics, LimitError, UserError
from kunbatch.formula.lower import FormulaResolver, resolve
from kunbatch.formula.terms import Term
from kunbatch.ir.nodes import Node, describe
from kunbatch.ops.inputs import ColumnFacts

COLUMNS = {
    **dict.fromkeys(["open", "high", "low", "close", "target"], ColumnFacts(is_number=True)),
    "volume": ColumnFacts(is_number=True, is_integer=True),
    "sector": ColumnFacts(is_number=False, is_text=True),
    "listed": ColumnFacts(is_number=False),
    "stored": ColumnFacts(is_number=True, label_of="other"),
}
KEYS = {
    "include": ["alpha158"],
    "params": {"n": 5},
    "let": {"size": "demean(close * volume)", "smooth(x, d=n)": "ts_mean(x, d)", "age_in_days": "listed + 1"},
    "factors": {"mom": "delta(close, n)", "unselected": "absent * 2"},
    "labels": {"ahead": "lead(close, 1)", "given": "target", "copied": "stored"},
    "universe": "size > 0.2",
    "post": "zscore(x)",
    "output": {"select": ["mom"]},
}


def opened(build=FormulaResolver, **keys):
    diagnostics = Diagnostics()
    config = load_config({"input": {"path": "bars"}, **keys}, Overrides(), diagnostics)
    return build(config, COLUMNS, diagnostics)


def further(resolver, formula, name=None):
    return resolver.factor(name or formula, Text.from_option("formula", formula))


def refusal(resolver, formula, name=None):
    with pytest.raises(UserError) as raised:
        further(resolver, formula, name)
    return raised.value


@pytest.fixture(scope="module")
def resolver():
    return opened(**KEYS)


@pytest.mark.parametrize(
    ("syntax", "formula"),
    [
        ("kunbatch", "smooth(mom) + ROC5 * n"),
        ("kunbatch", "size + demean(close * volume)"),
        ("kunbatch", 'in_universe * (sector == "Energy")'),
        ("kunbatch", "delay(volume, 1) > 20240103"),
        ("kunbatch", "given"),
        ("kunbatch", "3"),
        ("qlib", "Rank($close, 5) > Ref($open, 1)"),
        ("alpha101", "IndNeutralize(adv20, IndClass.sector)"),
    ],
)
def test_a_further_formula_is_the_node_that_a_factor_would_be(syntax, formula):
    keys = {**KEYS, "syntax": syntax}
    written = opened(resolve, **keys | {"factors": KEYS["factors"] | {"f": formula}, "output": {"select": ["f"]}})
    assert further(opened(**keys), formula).node is written.factors[0].node


def test_a_config_may_have_no_factor_but_no_error_either():
    assert opened().formulas.columns == ()
    with pytest.raises(UserError, match="no factor to compute"):
        opened(resolve)
    with pytest.raises(UserError, match="unknown function 'nope'"):
        opened(let={"a": "nope(close)"})


def test_a_further_formula_hides_no_name_and_defines_none():
    resolver = opened(factors={"mom": "-close"})
    assert describe(further(resolver, "mom * 2", "mom").node) == "(- close) * 2"
    assert describe(further(resolver, "open * 2", "open").node) == "open * 2"
    assert further(resolver, "close", "first").name == "first"
    assert "unknown name 'first'" in refusal(resolver, "first").message


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (" ", "the formula is empty"),
        ("close +", "the formula ends too early"),
        ("clsoe", "unknown name 'clsoe'"),
        ("age()", "now() or age() stands outside"),
        ("VWAP0", "VWAP0: the input has no column 'vwap'"),
        ("unselected", "in factor 'unselected': unknown name 'absent'"),
        ("age_in_days", "in 'age_in_days': +: arithmetic on the column 'listed'"),
        ("smooth(close, 0)", "in 'smooth': ts_mean: the window length 0 is below 1"),
        ("lead(close, 1)", "the formula would see the future: lead"),
        ("smooth(ahead)", "the formula would see the future: ahead -> lead"),
        ("stored", "the formula would see the future: it reads 'stored', a label of other"),
        ("copied", "the formula would see the future: it reads 'stored', a label of other"),
    ],
)
def test_a_bad_formula_fails_alike_each_time_and_leaves_no_trace(resolver, formula, message):
    good = further(resolver, "smooth(close)").node
    first = refusal(resolver, formula)
    assert first.message.startswith(message)
    assert str(refusal(resolver, formula)) == str(first)
    assert further(resolver, "smooth(close)").node is good


def test_all_errors_of_a_formula_are_shown_under_its_name(resolver):
    errors = refusal(resolver, "clsoe + unselected", "f").errors
    assert sorted(error.message.partition(":")[0] for error in errors) == [
        "in factor 'f'",
        "in factor 'unselected', used by factor 'f'",
    ]


def test_the_limit_on_terms_applies_to_each_formula_alone(resolver, monkeypatch):
    monkeypatch.setattr("kunbatch.util.limits.TERMS", 50)
    assert isinstance(refusal(resolver, "smooth(" * 20 + "close" + ")" * 20), LimitError)
    for length in range(1, 50):
        further(resolver, f"smooth(close, {length})")


def test_an_interrupt_at_any_call_leaves_no_trace(resolver):
    def is_interrupted(formula, calls_before):
        calls = count()

        def interrupt(_frame, event, _argument):
            if event == "c_return" and next(calls) == calls_before:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            further(resolver, formula)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    formula = "smooth(ROC10, 7)"
    expected = describe(further(resolver, formula).node, 9)
    for calls_before in count():
        if not is_interrupted(formula, calls_before):
            break
        assert describe(further(resolver, formula).node, 9) == expected
    assert calls_before > 50


def test_nothing_of_a_formula_is_kept_even_without_the_garbage_collector(resolver):
    def live_objects_after(lengths):
        for length in lengths:
            further(resolver, f"smooth(delta(close, {length})) * (delay(volume, {length}) > {length}e9)")
            for bad in ("smooth(close, -{})", "lead(close, {})", "{} +", "{} ` 1"):
                with suppress(UserError):
                    further(resolver, bad.format(length))
        return sum(type(live) in (Node, Term, Text) for live in gc.get_objects())

    gc.disable()
    try:
        assert live_objects_after(range(1, 5)) == live_objects_after(range(5, 50))
    finally:
        gc.enable()
