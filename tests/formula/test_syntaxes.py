"""Formulas pasted from the paper of the 101 alphas, and from Qlib."""

import pytest
from helpers import SHARED, assert_bit_identical, assert_says, assert_values, evaluate, needs_shared, one_symbol

_ = None


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("Correlation(open, ADV20, 4.9)", "ts_corr(open, ts_mean(volume, 20), 4)"),
        ("covariance(a, b, 5) / stddev(a, 5)", "ts_cov(a, b, 5) / ts_std(a, 5)"),
        ("sum(returns, 3) * product(a, 2)", "ts_sum(close / delay(close, 1) - 1, 3) * ts_product(a, 2)"),
        ("IndNeutralize(a, IndClass.subindustry)", "demean(a, by=subindustry)"),
        ("min(a, 5) + max(a, 2.5)", "ts_min(a, 5) + ts_max(a, 2)"),
        ("min(a, b) + max(0, a) + max(2, 3)", "min(a, b) + max(0, a) + max(2, 3)"),
        ("min(a, 1) + max(a, 0) + max(a, -3) + min(a, 1.99)", "min(a, 1) + max(a, 0) + max(a, -3) + min(a, 1.99)"),
        ("SignedPower(a, 2.)", "a ** 2"),
        ("$returns + ema(a, 3)", "returns + ema(a, 3)"),
    ],
)
def test_the_papers_notation(project, pasted, meant):
    found = project.config(factors={"f": pasted}, syntax="alpha101").nodes()
    assert found == project.config(factors={"f": meant}).nodes()


def test_a_definition_replaces_the_papers_words(project):
    let = {"returns": "r", "adv5": "v", "sector": "gics"}
    project.config(factors={"f": "indneutralize(returns * adv5, IndClass.sector)"}, let=let, syntax="alpha101")
    pasted = project.nodes()
    assert pasted == project.config(factors={"f": "demean(r * v, by=gics)"}).nodes()


@pytest.mark.parametrize("formula", ["max(a, 2)", "Max(a, 1)", "Max(a, 2.5)", "Max(2, a)", "Max(a, b)", "MAX(a, 5)"])
def test_a_bound_that_is_no_window_of_qlibs_stays(project, formula):
    assert project.config(factors={"f": formula}).nodes()["f"].op.name == "max"


def test_one_line_takes_adv_in_money_in_the_library_and_in_pasted_formulas(project):
    keys = {"include": "alpha101", "syntax": "alpha101", "output": {"select": ["alpha043", "f"]}}
    project.config(factors={"f": "adv7 + adv(9)"}, let={"adv(d)": "ts_mean(amount, d)"}, **keys)
    in_money = project.nodes()
    alpha043 = "ts_rank(volume / ts_mean(amount, 20), 20) * ts_rank(-1 * delta(close, 7), 8)"
    assert (
        in_money
        == project.config(factors={"alpha043": alpha043, "f": "ts_mean(amount, 7) + ts_mean(amount, 9)"}).nodes()
    )


@pytest.mark.parametrize(("keys", "sparse", "other"), [({}, 1, 3), ({"coverage": 1}, 5, 3), ({"coverage": 0.5}, 3, 2)])
def test_six_alphas_need_one_correlation_unless_coverage_is_set(project, keys, sparse, other):
    nodes = project.config(include="alpha101", output={"select": ["alpha026", "alpha050"]}, **keys).nodes()
    assert [nodes[name].args[1].min_periods for name in ("alpha050", "alpha026")] == [sparse, other]


def test_each_file_has_its_own_syntax(project):
    (project.folder / "paper.yaml").write_text("syntax: alpha101\nlet: {low5: 'min(close, 5)'}\nlabels: {y: low5}")
    mixed = project.config(include="./paper.yaml", factors={"f": "min(low5, 5)"}).program().roots
    assert mixed == project.config(factors=["min(ts_min(close, 5), 5)", "ts_min(close, 5)"]).program().roots


def test_post_may_rank_across_symbols_in_a_qlib_file(project):
    project.config(factors={"f": "Rank($a, 5)"}, post="rank(x)", universe="Abs($a) + Max($b, 3)", syntax="qlib")
    pasted = project.nodes()
    keys = {"factors": {"f": "rank(ts_rank(a, 5, min_periods=1))"}, "universe": "abs(a) + ts_max(b, 3, min_periods=1)"}
    assert pasted == project.config(**keys).nodes()


QLIB = {
    "Mean($x, 3)": [2, 3, 3, 2.5, 1, 1],
    "Mean($x, 0)": [2, 3, 3, 7 / 3, 2, 1.8],
    "Sum($x, 0) + Count($x, 0)": [3, 8, 8, 10, 12, 14],
    "Max($x, 0) - Min($x, 0)": [0, 2, 2, 3, 3, 3],
    "Ref($x, 0) + Delta($x, 0)": [2, 4, _, 1, 1, 1],
    "$x > Ref($x, 1)": [0, 1, 0, 0, 0, 0],
    "$x != 1": [1, 1, 1, 0, 0, 0],
    "Not($x > 1) * 2 + And($x > 0, Or($x < 2, $x > 3))": [0, 1, 2, 3, 3, 3],
    "If($x - 1, 5, 6)": [5, 5, 5, 6, 6, 6],
    "Greater($x, 3) + Less($x, 3)": [5, 7, _, 4, 4, 4],
    # Weights 1, 1/2, 1/4 ... by row, over those present.
    "EMA($x, 3)": [2, 10 / 3, 10 / 3, 18 / 11, 34 / 27, 66 / 59],
    "Mean($x, 0.5)": [2, 10 / 3, 10 / 3, 18 / 11, 34 / 27, 66 / 59],
    "WMA($x, 3)": [2, 10 / 6, 10 / 12, 7 / 12, 5 / 12, 1 / 3],
    "Mad($x, 3)": [0, 1, 1, 1.5, 0, 0],
    "Skew($x, 3)": [_, _, _, _, _, 0],
    "Kurt($x * 0, 5)": [_, _, _, _, -3, -3],
    "IdxMax($x, 3)": [1, 2, 2, 1, 2, 1],
    "Corr($x, $x * 1e-6, 3)": [_] * 6,
}


def test_qlibs_meanings(any_engine):
    assert_values(evaluate(any_engine, one_symbol(x=[2, 4, _, 1, 1, 1]), QLIB, syntax="qlib"), QLIB)


@needs_shared
def test_pasted_alpha158_formulas_are_bit_identical_to_the_library(project):
    pasted = {
        "KUP": "($high-Greater($open, $close))/$open",
        "RSQR10": "Rsquare($close, 10)",
        "QTLU20": "Quantile($close, 20, 0.8)/$close",
        "CORR5": "Corr($close, Log($volume+1), 5)",
        "CNTP30": "Mean($close>Ref($close, 1), 30)",
        "SUMP5": "Sum(Greater($close-Ref($close, 1), 0), 5)/(Sum(Abs($close-Ref($close, 1)), 5)+1e-12)",
    }
    bars = str(SHARED / "data" / "a_shares.parquet")
    library = project.config(input=bars, include="alpha158", output={"select": list(pasted)}).run()
    assert_bit_identical(project.config(input=bars, factors=pasted, syntax="qlib").run(), library)


@pytest.mark.parametrize(
    ("syntax", "formula", "words"),
    [
        ("qlib", "Max($close, $close)", ["Max", "Greater and Less"]),
        ("qlib", "Std($close, 0.5)", ["Std", "no such window"]),
        ("qlib", "Mean($close, 2.5)", ["Mean", "no such window"]),
        ("qlib", "Mean($close, -2)", ["Mean", "below 1"]),
        ("qlib", "Rank($close)", ["Rank lacks"]),
        ("qlib", "ChangeInstrument('SH000300', $close)", ["ChangeInstrument", "no match"]),
        ("qlib", "Mask($close, 'SH000300')", ["Mask", "no match"]),
        ("qlib", "TResample($close, '1d', 'last')", ["TResample", "no match"]),
        ("qlib", "P($$roe_q)", ["point-in-time"]),
        ("qlib", "_rows(5)", ["unknown function"]),
        ("kunbatch", "Min($close, 5)", ["ts_min(x, 5)", " min(x, 5)", "`syntax: qlib`"]),
        ("kunbatch", "Max(close / 2, 1 + 1)", ["ts_max(x, 2)", " max(x, 2)", "`syntax: qlib`"]),
        ("kunbatch", "Count($close, 5)", ["`syntax: qlib`"]),
        ("kunbatch", "winsorize(close, std=4)", ["no argument 'std'", "BRAIN's", "cs_std"]),
        ("kunbatch", "ts_quantile(close, 5)", ["lacks its argument 'q'", "BRAIN's"]),
        ("kunbatch", "bucket(close, range='0, 1, 0.1')", ["BRAIN's", "bucket(x, 10)"]),
        ("alpha101", "adv20", ["no column 'volume'"]),
        ("kunbatch", "Mean($close, 5)", ["`syntax: qlib`"]),
        ("kunbatch", "stddev(close, 5)", ["`syntax: alpha101`"]),
        ("kunbatch", "demean(close, by=IndClass.sector)", ["`syntax: alpha101`"]),
        ("kunbatch", "ta_rsi(close)", ["`include: [ta]`"]),
        ("qlip", "close", ["did you mean 'qlib'"]),
    ],
)
def test_what_cannot_be_matched_is_refused(project, syntax, formula, words):
    project.bars(one_symbol(close=[1]))
    assert_says(project.config(factors={"f": formula}, syntax=syntax).refusal(), *words)
