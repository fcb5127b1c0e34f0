"""Expressions pasted from AlphaGen: their spellings, their values and what is refused."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_says, assert_values, day, evaluate, one_symbol, one_time, slow_except
from numpy.lib.stride_tricks import sliding_window_view

import kunbatch

_ = None
ALPHAGEN = {"syntax": "alphagen", "gaps": "missing"}


def test_old_and_new_spellings_are_one_formula(project):
    spellings = {
        "new": "Div(Mean(Ref($close,0d),20d),Add(-0.5,Mul(1e-05,Abs(Log($open)))))",
        "old": "Div(Mean(Ref($close,0),20),Add(Constant(-0.5),Mul(Constant(1e-05),Abs(Log($open)))))",
        "own": "ts_mean(delay(close, 0), 20) / (-0.5 + 0.00001 * abs(log(open)))",
    }
    nodes = project.config(factors=spellings, **ALPHAGEN).nodes()
    assert nodes["new"] is nodes["old"] is nodes["own"]


BARS = one_symbol(x=[1, 4, 2, 2, 2, _, 8, -1], y=[0, 1, 3, 2, 5, 0, _, 2])
BY_HAND = {
    "Sign($x)": [1, 1, 1, 1, 1, 0, 1, -1],
    "Sub(1.0,$x)": [0, -3, -1, -1, -1, _, -7, 2],
    "Div($x,$y)": [_, 4, 2 / 3, 1, 0.4, _, _, -0.5],
    "Pow($x,$y)": [1, 4, 8, 4, 32, 1, _, 1],
    "Pow(1.0,$x)": [1] * 8,
    "Pow($x,0.5)": [1, 2, 2**0.5, 2**0.5, 2**0.5, _, 8**0.5, _],
    "Greater($x,2.0)": [2, 4, 2, 2, 2, _, 8, 2],
    "Less($x,$y)": [0, 1, 2, 2, 2, _, _, -1],
    "Ref($x,0d)": [1, 4, 2, 2, 2, _, 8, -1],
    "Ref($x,2d)": [_, _, 1, 4, 2, 2, 2, _],
    "Delta($x,2d)": [_, _, 1, -2, 0, _, 6, _],
    "Med($x,2d)": [_, 1, 2, 2, 2, _, _, -1],
    "Med($y,4d)": [_, _, _, 1, 2, 2, _, _],
    "Mad($x,3d)": [_, _, 10 / 9, 8 / 9, 0, _, _, _],
    "Rank($x,3d)": [1 / 3, 1 / 3, 2 / 3, 2.5 / 3, 2 / 3, 0, 1 / 3, 2 / 3],
    "WMA($x,3d)": [_, _, 8 / 3, 2, 2, _, _, _],
    "EMA($x,3d)": [_, _, 17 / 7, 16 / 7, 2, _, _, _],
    "Skew($x,2d)": [_, 0, 0, _, _, _, _, 0],
    "Kurt($x,3d)": [_, _, -7 / 3, -7 / 3, _, _, _, _],
    "Corr($x,$y,3d)": [_, _, 1 / 7, -(3**0.5) / 2, 0, _, _, _],
    "Corr($x,5.0,2d)": [_, 0, 0, 0, 0, _, _, 0],
    # The squared deviations sum to less than 1e-6, so this is the sum of their products.
    "Corr(Mul($x,0.0001),$y,2d)": [_, 1.5e-4, -2e-4, 0, 0, _, _, _],
}


@pytest.mark.parametrize("coverage", [1, 0.2])
def test_values_worked_by_hand(coverage):
    assert_values(evaluate("polars", BARS, BY_HAND, coverage=coverage, **ALPHAGEN), BY_HAND)


@pytest.mark.slow
def test_kernels_give_the_values_worked_by_hand(engine):
    assert_values(evaluate(engine, BARS, BY_HAND, **ALPHAGEN), BY_HAND)


def test_csrank_counts_from_0_among_the_members():
    bars = one_time(x=[5.0, 1.0, _, 5.0, 9.0, 0.0])
    found = evaluate("polars", bars, ["CSRank($x)"], universe="x > 0", **ALPHAGEN)
    assert_values(found, {"CSRank($x)": [1.5 / 4, 0, _, 1.5 / 4, 3 / 4, _]})


def test_only_a_label_may_have_a_negative_lag():
    found = kunbatch.compute(BARS, labels={"later": "Ref($x,-2d)"}, engine="polars", **ALPHAGEN)
    assert found["later"].to_pylist() == [2, 2, 2, _, 8, -1, _, _]
    with pytest.raises(kunbatch.UserError, match="would see the future"):
        kunbatch.compute(BARS, {"later": "Ref($x,-2d)"}, engine="polars", **ALPHAGEN)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("Mean($x,0d)", ["Mean", "at least 1d"]),
        ("Delta($x,0d)", ["Delta", "at least 1d"]),
        ("Delta($x,-1d)", ["Delta", "at least 1d"]),
        ("Ref($x,1.5)", ["Ref", "whole number"]),
        ("Max($x,$y)", ["Max", "whole number", "Greater"]),
        ("WMA(Ref($x,-1d),1d)", ["would see the future"]),
    ],
)
def test_what_is_refused(formula, words):
    with pytest.raises(kunbatch.UserError) as caught:
        kunbatch.compute(BARS, {"f": formula}, engine="polars", **ALPHAGEN)
    assert_says(str(caught.value), *words)


def in_numpy(x, y, n):
    """Return each window operator's values, given grids of [time, symbol]."""
    x, y = (sliding_window_view(np.pad(grid, [(n - 1, 0), (0, 0)], constant_values=np.nan), n, 0) for grid in (x, y))
    dx, dy = (windows - windows.mean(2, keepdims=True) for windows in (x, y))
    xx, yy, xy = (dx * dx).sum(2), (dy * dy).sum(2), (dx * dy).sum(2)
    ages = np.arange(n)[::-1]
    linear, fading = n - 1 - ages, ((n - 1) / (n + 1)) ** (ages + 1)
    above, level = (x > x[..., -1:]).sum(2), (x == x[..., -1:]).sum(2)
    return {
        "Sum($x": x.sum(2),
        "Mean($x": x.mean(2),
        "Std($x": np.sqrt(xx / (n - 1)),
        "Var($x": xx / (n - 1),
        "Skew($x": (dx**3).mean(2) / (xx / n) ** 1.5,
        "Kurt($x": (dx**4).mean(2) / (xx / (n - 1)) ** 2 - 3,
        "Max($x": x.max(2),
        "Min($x": x.min(2),
        "Med($x": np.quantile(x, 0.5, axis=2, method="lower"),
        "Mad($x": abs(dx).mean(2),
        "Rank($x": np.where(level > 0, above + (level + 1) / 2, 0) / n,
        "WMA($x": (x * linear).sum(2) / linear.sum(),
        "EMA($x": (x * fading).sum(2) / fading.sum(),
        "Cov($x,$y": xy / (n - 1),
        "Corr($x,$y": np.where(np.minimum(xx, yy) < 1e-6, xy, xy / np.sqrt(xx * yy)),
    }


def grids_and_bars():
    """Return x and y as [time, symbol], with ties, a flat run, a gap and a late listing, and the same as bars."""
    x, y = np.random.default_rng(0).integers(-20, 20, (2, 170, 4)) / 4
    x[20:30, 0] = 3
    y[150, 1] = np.nan
    has_bar = np.ones(x.shape, bool)
    has_bar[:9, 2] = has_bar[15, 3] = False
    x[~has_bar] = y[~has_bar] = np.nan
    rows, symbols = np.nonzero(has_bar)
    keys = {"date": [day(row) for row in rows], "symbol": symbols}
    return x, y, has_bar, pa.table({**keys, "x": x[has_bar], "y": y[has_bar]})


@pytest.mark.parametrize("n", slow_except([1, 2, 3, 4, 5, 32, 33, 70, 128, 130], 4))
@pytest.mark.parametrize("any_engine", slow_except(["cpu", "cuda", "polars"], "polars"), indirect=True)
def test_windows_match_numpy(any_engine, n):
    x, y, has_bar, bars = grids_and_bars()
    with np.errstate(all="ignore"):
        expected = {f"{call},{n}d)": grid[has_bar] for call, grid in in_numpy(x, y, n).items()}
    with kunbatch.Market(bars, engine=any_engine, precision="float64", **ALPHAGEN) as market:
        found = market.compute(list(expected))
    for formula, values in expected.items():
        np.testing.assert_allclose(found[formula].to_numpy(), values, rtol=1e-11, atol=1e-11, err_msg=formula)
