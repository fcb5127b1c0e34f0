"""Resolving the names and the arguments in formulas."""

import pyarrow as pa
import pytest
from helpers import assert_says, cli, evaluate, one_symbol

from kunbatch.ir.nodes import describe

BARS = one_symbol(close=[1, 2, 4], volume=[5, 6, 7]).append_column("sector", pa.array(["Energy", None, "energy"]))


def meanings(project, *params, **keys):
    return {name: describe(node, 9) for name, node in project.config(**keys).nodes(*params).items()}


def test_definitions_may_come_in_any_order_and_any_letter_case(project):
    found = meanings(project, factors={"a": "B + Ret", "b": "TS_MEAN(ret, N)"}, let={"RET": "Close"}, params={"n": 3})
    assert found == {"a": "ts_mean(close, 3) + close", "b": "ts_mean(close, 3)"}


def test_a_definition_hides_a_column_except_from_itself_and_from_a_dollar(project):
    found = meanings(project, let={"close": "close * 2"}, factors={"a": "close", "b": "$close", "volume": "-volume"})
    assert found == {"a": "close * 2", "b": "close", "volume": "- volume"}


def test_functions_take_defaults_and_names(project):
    let = {"f(x, n=5, m=2 * n)": "ts_sum(x, n) - ts_sum(x, m)", "twice(close)": "close + close"}
    assert meanings(project, let=let, factors={"a": "f(close)", "b": "f(m=7, x=twice(volume))"}) == {
        "a": "ts_sum(close, 5) - ts_sum(close, 10)",
        "b": "ts_sum(volume + volume, 5) - ts_sum(volume + volume, 7)",
    }


def test_a_function_may_wrap_the_operator_whose_name_it_takes_but_not_inside_a_library(project):
    keys = {"let": {"delay(x, n)": "delay(x, n + 1)"}, "include": ["alpha158"], "output": {"select": ["ROC5", "a"]}}
    found = meanings(project, factors={"a": "delay(close, 5)"}, **keys)
    assert found == {"ROC5": "delay(close, 5) / close", "a": "delay(close, 6)"}


def test_for_writes_out_every_combination_in_order(project):
    factors = {"{x}_{d}": {"formula": "delay(x, d)", "for": {"x": ["high", "low"], "d": [1, 2]}}}
    found = meanings(project, factors=factors)
    assert list(found.items()) == [(f"{x}_{d}", f"delay({x}, {d})") for x in ("high", "low") for d in (1, 2)]


def test_arithmetic_on_constants_is_exact(project):
    found = meanings(project, factors={"a": "ts_sum(x, 0.29 * 100)", "b": "ts_sum(x, sqrt(n))"}, params={"n": 17})
    assert found == {"a": "ts_sum(x, 29)", "b": "ts_sum(x, 4)"}


def test_set_replaces_a_parameter_and_those_made_from_it(project):
    assert meanings(project, "N=3", params={"n": 1, "m": "2 * n"}, factors={"a": "delay(x, m)"}) == {"a": "delay(x, 6)"}


def test_included_factors_come_first_and_own_definitions_replace_theirs(project):
    (project.folder / "ours.yaml").write_text("let: {base: close}\nfactors: {a: base, b: base + 1, c: base + 2}")
    (project.folder / "same.yaml").write_text("factors: {c: BASE+2}")
    keys = {"include": ["./ours.yaml", "same.yaml"], "let": {"base": "vwap"}}
    found = meanings(project, factors={"z": "a", "b": "low"}, **keys)
    assert list(found.items()) == [("a", "vwap"), ("c", "vwap + 2"), ("z", "vwap"), ("b", "low")]


def test_post_wraps_every_factor_that_does_not_opt_out_and_others_see_the_value_before_it(project):
    factors = {"a": "close", "b": {"formula": "a + x", "post": "None"}, "c{k}": {"formula": "a", "for": {"k": 2}}}
    factors["c{k}"]["post"] = "x * k + $x"
    found = meanings(
        project, factors=factors, post="abs(x)", include="alpha158", output={"select": ["KLEN", "?", "c2"]}
    )
    assert found == {"KLEN": "abs((high - low) / open)", "a": "abs(close)", "b": "close + x", "c2": "(close * 2) + x"}


def test_all_libraries_can_be_included_together(project):
    assert len(project.config(include=["alpha101", "alpha158", "alpha360", "ta"]).nodes()) == 101 + 158 + 360 - 4


def test_two_includes_must_agree(project):
    project.bars(BARS)
    (project.folder / "ours.yaml").write_text("factors: {MA5: close}")
    project.config(include=["alpha158", "./ours.yaml"], output={"select": "MA5"})
    assert "two includes define 'MA5' differently" in project.refusal()


def test_only_selected_factors_need_their_columns(project):
    project.bars(BARS)
    assert project.config(include="alpha158", output={"select": ["vma?", "MA5"]}).run().column_names[2:] == [
        "MA5",
        "VMA5",
    ]
    message = project.config(include="alpha158").refusal()
    assert "no column 'vwap'" in message and "output.select" in message
    message = project.config(include="alpha101", output={"select": "alpha056"}).refusal()
    assert_says(message, "alpha056", "no column 'cap'", "`let`", "output.select")


def test_a_text_column_can_be_compared(any_engine):
    formulas = ['sector == "Energy"', "'energy' != sector", "ts_sum(sector == s, 3, min_periods=1)"]
    results = evaluate(any_engine, BARS, formulas, params={"s": '"Energy"'})
    assert list(results.values()) == [[1, None, 0], [1, None, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("ts_meen(close, 5)", ["unknown function", "'ts_mean'"]),
        ("fill(NaN, close)", ["`missing`"]),
        ("ts_mean", ["is a function"]),
        ("ts_mean(close)", ["ts_mean lacks its argument 'n'"]),
        ("abs(close, 2)", ["too many"]),
        ("ts_std(close, 5, dof=0)", ["'ddof'"]),
        ("ts_sum(close, 5, n=5)", ["twice"]),
        ("ts_mean(close, 0.9)", ["ts_mean", "below 1"]),
        ("ts_mean(close, volume)", ["ts_mean", "must be a constant"]),
        ("ts_mean(close, 1 / 0)", ["cannot be missing"]),
        ("ts_mean(close, 5, min_periods=6)", ["min_periods is 6"]),
        ("delay(close, -1)", ["delay", "negative"]),
        ("delta(close, -0.5)", ["delta", "negative"]),
        ("ts_quantile(close, 5, 80)", ["ts_quantile", "outside [0, 1]"]),
        ("date + 1", ["'date'", "does not hold numbers"]),
        ("date", ["'date'", "does not hold numbers"]),
        ('close * "2"', ["arithmetic on the text"]),
        ("close - now(close)", ["now() or age() stands outside"]),
        ("ts_sum(delay(age(), 1), 5)", ["delay", "now() or age()"]),
        ("ts_sum(rank(now(close)), 5)", ["rank", "now() or age()"]),
        ("ts_sum(recur(prev() + age(), 0), 5)", ["recur", "now() or age()"]),
        ("close + prev()", ["prev() stands outside"]),
        ("recur(close, prev())", ["recur", "first argument"]),
        ("recur(ts_sum(prev(), 2), close)", ["ts_sum", "prev()"]),
        ("ema(close, 0.5)", ["ema", "below 1"]),
        ("lead(close, -1)", ["lead", "negative"]),
        ("winsorize(close, 0.9, 0.1)", ["lo is above hi"]),
        ("winsorize(close, 1, 99)", ["winsorize", "outside [0, 1]"]),
        ("bucket(close, 0)", ["bucket", "below 1"]),
        ("rank(close, sector)", ["too many", "by="]),
        ("rank(close, by='sector')", ["rank", "without quotes"]),
        ("rank(close, by=sectr)", ["'sector'"]),
        ("neutralize(close, date)", ["neutralize", "go in by="]),
        ("top(close, 3)", ["a grouping is not a series"]),
        ("(sector >> close) + 1", ["a grouping is not a series"]),
        (f"rank(close, by={' >> '.join(['sector'] * 101)})", ["limit of 100 steps"]),
        ("loop", ["a cycle: f -> loop -> f"]),
        ("again(close)", ["a cycle: again -> again"]),
    ],
)
def test_a_bad_formula_names_the_factor_and_the_cause(project, formula, words):
    project.bars(BARS)
    message = project.config(factors={"f": formula}, let={"loop": "f + 1", "again(x)": "again(x)"}).refusal()
    assert_says(message, "factor 'f'", *words)


@pytest.mark.parametrize(
    ("assignment", "words"),
    [("nn=3", "did you mean 'n'"), ("n", "NAME=VALUE"), ("n=close", "not a constant"), ("n=0", "below 1")],
)
def test_a_bad_set_names_its_cause(project, assignment, words):
    project.bars(BARS)
    assert words in project.config(params={"n": 2}, factors=["ts_sum(close, n)"]).refusal("--set", assignment)


def test_a_slip_in_an_unselected_factor_is_found(project):
    project.bars(BARS)
    project.config(factors={"a": "close", "b": "ts_meen(absent, 5)"}, output={"select": "a"})
    assert "ts_meen" in project.refusal()


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("Adj Close / 2", "columns: {adj_close: Adj Close}"),
        ("1 * `Adj Close`", "columns: {adj_close: Adj Close}"),
        ("total_return", "columns: {total_return: Total (Return)}"),
        ("close.pct_change(5)", "no methods"),
        ("shift(close, 1)", "delay(x, n)"),
        ("rolling_std(close, 5)", "'ts_std'"),
    ],
)
def test_habits_from_pandas_get_a_hint(project, formula, hint):
    project.bars(one_symbol(**{"close": [1], "Adj Close": [1], "Total (Return)": [1]}))
    assert hint in project.config(factors={"x": formula}).refusal()


@pytest.mark.parametrize(
    ("columns", "is_reversed"),
    [({"Adj Close": "close"}, True), ({"close": "Adj Close"}, False), ({"price": "close"}, False)],
)
def test_a_mapping_the_wrong_way_round_is_refused(project, columns, is_reversed):
    project.bars(one_symbol(**{"close": [1], "Adj Close": [2]}))
    result = cli("run", project.config(input={"columns": columns}, factors=["close"]).file, "--engine", "polars")
    assert (result.exit_code, "as in {close: Adj Close}" in result.stderr) == (2 if is_reversed else 0, is_reversed)
