"""The notation of Guotai Junan's report: its signs, its functions, and what it refuses."""

import numpy as np
import pytest
from helpers import assert_says, assert_values, evaluate, one_symbol, slow_except

import kunbatch

_ = None


def nodes(project, formula, **keys):
    return project.config(factors={"f": formula}, **keys).nodes()


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("A=B?1:2", "a == b ? 1 : 2"),
        ("SUM(A=B?0:A, 3) + SUMIF(A, 3, A=B)", "ts_sum(a == b ? 0 : a, 3) + ts_sum(a == b ? a : 0, 3)"),
        ("SUM((a=b), 3) + ABS(A=B) + ts_sum(1=B, 3)", "ts_sum(a == b, 3) + abs(a == b) + ts_sum(1 == b, 3)"),
        ("RANK(A, by=B) + ts_sum(A, 3, MIN_PERIODS=1)", "rank(a, by=b) + ts_sum(a, 3, min_periods=1)"),
        ("(A>B & B>C)OR(A<B) || C", "(a > b and b > c) or a < b or c"),
        ("A./(B-C).*2.*A.^2;", "a / (b - c) * 2 * a ** 2"),
        ("A\N{EN DASH}B\N{MINUS SIGN}C", "a - b - c"),
        ("SUM\uff08A\uff1dB\uff1f0\uff1aA\uff0c3\uff09\uff1b", "ts_sum(a == b ? 0 : a, 3)"),
        ('A = "\uff08L OW.*"', 'a == "\uff08L OW.*"'),
        ("DELA Y(CLOS\nE,1) OR VOL UME OR L OW", "delay(close, 1) or volume or low"),
        ("DELAT(HGIH - L, 1) * VOL + DELAY(A)", "delta(high - low, 1) * volume + delay(a, 1)"),
        ("MA(A, 3) + SMEAN(A, 12, 1) + SUMAC(A, 3)", "ts_mean(a, 3) + ema(a, 23) + ts_sum(a, 3)"),
        ("MAX(A, 5) + MIN(A, 2)", "ts_max(a, 5) + ts_min(a, 2)"),
        ("MAX(A, 0) + MIN(A, 1) + MIN(A, 2.5)", "max(a, 0) + min(a, 1) + min(a, 2.5)"),
        ("MIN(100, A) + MAX(A, B)", "min(100, a) + max(a, b)"),
        ("REGBETA(A, SEQUENCE(6)) + REGBETA(B, SEQUENCE, 4)", "ts_slope(a, 6) + ts_slope(b, 4)"),
        ("REGBETA(A, SEQUENCE(6), 6) + REGRESI(B, SEQUENCE(4))", "ts_slope(a, 6) + ts_resid(b, 4)"),
        ("BANCHMARKINDEXCLOSE / BANCHMARKINDEXOPEN", "index_close / index_open"),
        ("RET + $ret", "close / delay(close, 1) - 1 + ret"),
    ],
)
def test_the_reports_notation(project, pasted, meant):
    assert nodes(project, pasted, syntax="gtja") == nodes(project, meant)


def test_a_function_of_the_config_takes_keywords_in_capitals(project):
    keys = {"let": {"F(X, N=5)": "SUM(X, N)"}, "params": {"N": 3}, "syntax": "gtja"}
    assert nodes(project, "F(A, N=N)", **keys) == nodes(project, "ts_sum(a, 3)")


BARS = one_symbol(
    open=[10, 12, 11, 11, 14], high=[12, 13, 15, 12, 15], low=[9, 11, 8, 10, 13], close=[11, 12, 9, 11, 15]
).append_column("x", [[1.0, 4.0, 2.0, 4.0, 8.0]])
BY_HAND = {
    "RET": [_, 1 / 11, -1 / 4, 2 / 9, 4 / 11],
    "DTM": [_, 2, 0, 0, 3],
    "DBM": [_, 0, 3, 0, 0],
    "TR": [_, 2, 7, 3, 4],
    "HD": [_, 1, 2, -3, 3],
    "LD": [_, -2, 3, -2, -3],
    "SUM(X, 2) + MEAN(X, 2) + PROD(X, 2)": [_, 11.5, 17, 17, 50],
    "TSMAX(X, 3) * 10 + TSMIN(X, 3)": [_, _, 41, 42, 82],
    "STD(X, 3)": [_, _, (7 / 3) ** 0.5, (4 / 3) ** 0.5, (28 / 3) ** 0.5],
    "COVIANCE(X, CLOSE, 2)": [_, 1.5, 3, 2, 8],
    "CORR(X, HIGH, 2)": [_, 1, -1, -1, 1],
    "TSRANK(X, 3)": [_, _, 2 / 3, 2.5 / 3, 1],
    "DECAYLINEAR(X, 3)": [_, _, 15 / 6, 20 / 6, 34 / 6],
    "WMA(X, 3)": [_, _, 6.41 / 2.71, 9.04 / 2.71, 13.22 / 2.71],
    "SMA(X, 3, 1)": [1, 2, 2, 8 / 3, 40 / 9],
    "SMA(DELAY(X), 4, 3)": [_, 1, 13 / 4, 37 / 16, 229 / 64],
    "COUNT(X - 4, 3)": [_, _, 2, 1, 2],
    "SUMIF(X, 3, X > 2)": [_, _, 4, 8, 12],
    "HIGHDAY(X, 3)": [_, _, 1, 2, 0],
    "LOWDAY(X, 3)": [_, _, 2, 1, 2],
    "FILTER(X, X > 2)": [_, 4, _, 4, 8],
    "MEAN(FILTER(X, X > 2), 3)": [_, _, 4, 4, 6],
    "REGBETA(X, SEQUENCE(3))": [_, _, 0.5, 0, 3],
    "REGRESI(X, SEQUENCE(3))": [_, _, -5 / 6, 2 / 3, 1 / 3],
    "REGBETA(FILTER(CLOSE, X > 2), FILTER(X, X > 2), 4)": [_, _, _, _, 7 / 8],
    "X > DELAY(X) ? X * SELF : SELF": [_, 4, 4, 16, 128],
    "SELF + X": [2, 6, 8, 12, 20],
}


@pytest.mark.parametrize("any_engine", slow_except(["cpu", "cuda", "polars"], "polars"), indirect=True)
def test_the_functions_by_hand(any_engine):
    assert_values(evaluate(any_engine, BARS, BY_HAND, syntax="gtja"), BY_HAND, atol=1e-6)


def test_highday_counts_from_the_current_row_in_a_window_that_is_not_full():
    expected = {"HIGHDAY(X, 4)": [0, 0, 1, 2, 0]}
    assert_values(evaluate("polars", BARS, expected, syntax="gtja", coverage=0.25), expected)


def test_regressions_against_numpy():
    y, a, b = np.random.default_rng(0).normal(size=(3, 8))

    def fit(*regressors):
        design = np.column_stack([*regressors, np.ones(8)])
        slopes = np.linalg.lstsq(design, y)[0]
        return slopes[0], (y - design @ slopes)[-1]

    last = {"REGBETA(Y, A, 8)": fit(a)[0], "REGRESI(Y, A, 8)": fit(a)[1], "REGRESI(Y, A, B, 8)": fit(a, b)[1]}
    results = evaluate("polars", one_symbol(y=y, a=a, b=b), last, syntax="gtja", precision="float64")
    assert_values(results, {formula: [_] * 7 + [value] for formula, value in last.items()}, rtol=1e-12)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("SMA(X, 60)", ["SMA lacks its argument 'm'"]),
        ("SMA(X, 2, 3)", ["SMA", "at most n"]),
        ("SMA(X, 2, X)", ["SMA", "must be a constant"]),
        ("MAX(SUMAC(X))", ["SUMAC lacks its argument 'n'"]),
        ("SUM(SEQUENCE(3), 3)", ["SEQUENCE", "REGBETA"]),
        ("X * SEQUENCE", ["SEQUENCE", "REGBETA"]),
        ("REGBETA(X, SEQUENCE(3), 4)", ["differ in length"]),
        ("DELAY(SELF, 1)", ["DELAY", "prev()"]),
        ("DELAY(X, -1)", ["cannot be negative"]),
        ("COUNT(x=open, 3)", ["COUNT has no argument 'x'"]),
        ("X = OPEN = LOW", ["unexpected '='", "do not chain"]),
        ("X; X", ["';'"]),
        ("BANCHMARKINDEXCLOSE", ["no column 'index_close'", "joins:"]),
        ("REGRESI(X, MKT, 3)", ["no column 'mkt'", "joins:"]),
    ],
)
def test_what_is_unclear_is_refused(formula, words):
    with pytest.raises(kunbatch.UserError) as refusal:
        kunbatch.compute(BARS, {"f": formula}, syntax="gtja", engine="polars")
    assert_says(str(refusal.value), *words)


def test_an_error_points_past_full_width_signs(project):
    formula = "SUM\uff08CLOS E\uff0c3\uff09+ (nope, 1)"
    with pytest.raises(kunbatch.UserError) as refusal:
        project.file.write_text(f"syntax: gtja\nfactors:\n  f: {formula}", encoding="utf-8")
        project.nodes()
    assert refusal.value.at.column == len("  f: ") + formula.index(",") + 1


@pytest.mark.parametrize("syntax", ["kunbatch", "alpha101", "qlib"])
@pytest.mark.parametrize("formula", ["X = X", "X .* X", "X;", "X \N{EN DASH} X", "CLOS E", "SELF"])
def test_other_syntaxes_do_not_take_the_reports_signs(syntax, formula):
    with pytest.raises(kunbatch.UserError, match=r"unexpected|unknown name"):
        kunbatch.compute(BARS, {"f": formula}, syntax=syntax, engine="polars")
