"""Half-life weights, regressions and the normal distribution, against statsmodels, NumPy, SciPy and the reference."""

import shutil
from unittest import mock

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import (
    SHARED,
    assert_bit_identical,
    assert_says,
    assert_values,
    compute_in_market,
    day,
    evaluate,
    needs_shared,
    one_symbol,
    one_time,
    ragged_market,
    read_folder,
)
from scipy import special

import kunbatch

_ = None
FITS = ["beta", "alpha", "resid", "resid_std", "rsquare"]
EIGHT = ", ".join(["signed", "volume", *(f"delay(signed, {n})" for n in range(1, 7))])


def moments(x, y, arguments):
    single = [f"ts_{name}({x}, {arguments})" for name in ("sum", "mean", "var", "std")]
    return single + [f"ts_{name}({x}, {y}, {arguments})" for name in ("cov", "corr", "beta")]


def regressions(arguments):
    return [f"ts_ols_{name}({arguments})" for name in FITS]


# 32 rows are walked, and 33 are merged from summaries.
FORMULAS = [
    *moments("close", "signed", "32, halflife=5"),
    *moments("wild", "close", "33, halflife=0.2"),
    *regressions("close, signed, volume, signed + volume, 9"),
    *regressions("wild, close, signed, close - signed, 111, halflife=30"),
    "ts_std(close, 300, ddof=0, halflife=0.1, min_periods=1)",
    "ts_sum(volume, 30, halflife=0.03, min_periods=1)",
    "ts_var(signed, 5, ddof=2, halflife=1)",
    "ts_ols_beta(close, age(), signed - now(signed), 40, halflife=9)",
    "cs_ols_beta(close, signed, volume, signed + volume, by=sector, weight=volume)",
    "cs_ols_beta(wild, close)",
    "zscore(close, by=sector, weight=signed)",
    "demean(wild, weight=volume)",
    "norm_cdf(signed * 9) + norm_ppf(rank(close))",
    "ema(close, halflife=2.5)",
]


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "gaps"), [("float32", "missing"), ("float64", "missing"), ("float64", "skip")])
def test_every_path_matches_the_reference_and_is_bit_identical(project, engine, in_process, precision, gaps):
    project.bars(ragged_market(260, 35))
    project.config(factors=FORMULAS, precision=precision, gaps=gaps, coverage=0.3).validate(engine, status=0)
    whole = project.run(engine="cpu")
    assert all(column.null_count < len(whole) for column in whole.columns)
    for options in (("--chunk-rows", 7), ("--chunk-rows", 47, "--threads", 3), in_process(3)):
        assert_bit_identical(project.run("--full", *options, engine=engine), whole)
    assert_bit_identical(compute_in_market(project, engine), whole)

    shutil.rmtree(project.out)
    nights = [project.night("--until", day(row), engine=engine) for row in (150, 255, 259)]
    assert nights[-1]["rows_computed"] < len(whole) / 2
    assert_bit_identical(read_folder(project.out), whole)


@pytest.mark.slow
@pytest.mark.parametrize("n", [20, 70])
def test_eight_regressors(project, engine, n):
    formulas = [f"ts_ols_beta(close, {EIGHT}, {n}, halflife=30)"]
    project.assert_matches_reference(engine, ragged_market(120, 9), formulas, precision="float64", coverage=0.5)
    assert_bit_identical(project.run(engine=engine), project.run(engine="cpu"))


@pytest.fixture(scope="module")
def real_bars():
    """Real bars of which 3% are dropped, with returns, as a table and as a [time, symbol] grid for each column."""
    bars = pl.read_parquet(SHARED / "data" / "us_stocks.parquet").filter(pl.col("date").dt.year() >= 2016)
    bars = bars.with_columns(r=pl.col("close").pct_change().over("symbol"), range=pl.col("high") - pl.col("low"))
    bars = bars.filter(pl.col("symbol") < "C")
    bars = bars.filter(np.random.default_rng(0).random(len(bars)) > 0.03)
    cells = tuple(bars[key].rank("dense").to_numpy().astype(int) - 1 for key in ("date", "symbol"))
    grids = {}
    for name in ("r", "range", "high", "low", "close", "volume"):
        grids[name] = np.full([index.max() + 1 for index in cells], np.nan)
        grids[name][cells] = bars[name].to_numpy()
    return bars.to_arrow(), cells, grids


def sample_windows(real_bars, names, n, halflife):
    """Yield some bars' positions, each with its window's complete rows and their weights."""
    _, (rows, symbols), grids = real_bars
    for bar in np.random.default_rng(n).choice(np.flatnonzero(rows >= n), 60):
        window = np.column_stack([grids[name][rows[bar] - n + 1 : rows[bar] + 1, symbols[bar]] for name in names])
        is_complete = ~np.isnan(window).any(axis=1)
        if is_complete[-1] and is_complete.sum() >= n / 2:
            yield bar, window[is_complete], (0.5 ** (np.arange(n)[::-1] / halflife))[is_complete]


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("n", [20, 252])
def test_windows_match_statsmodels_and_numpy_on_real_bars(any_engine, real_bars, n):
    """`range` is `high - low`, so the regression must drop it."""
    halflife = n / 4
    weighted = moments("close", "volume", f"{n}, halflife={halflife}")
    fits = {
        h: regressions(f"r, high, low, range, {n}{rest}")
        for h, rest in ((np.inf, ""), (halflife, f", halflife={halflife}"))
    }
    formulas = [*weighted, *fits[np.inf], *fits[halflife]]
    results = evaluate(any_engine, real_bars[0], formulas, precision="float64", coverage=0.5)

    compared = 0
    for bar, window, weights in sample_windows(real_bars, ["close", "volume"], n, halflife):
        (xx, xy), (_, yy) = np.cov(window.T, aweights=weights)
        x = window[:, 0]
        expected = [weights @ x, np.average(x, weights=weights), xx, xx**0.5, xy, xy / (xx * yy) ** 0.5, xy / yy]
        np.testing.assert_allclose([results[formula][bar] for formula in weighted], expected, 1e-9)
        compared += 1
    for own_halflife, formulas in fits.items():
        for bar, window, weights in sample_windows(real_bars, ["r", "high", "low"], n, own_halflife):
            fit = sm.WLS(window[:, 0], sm.add_constant(window[:, 1:]), weights / weights.mean()).fit()
            expected = [fit.params[1], fit.params[0], fit.resid[-1], fit.scale**0.5, fit.rsquared]
            np.testing.assert_allclose([results[formula][bar] for formula in formulas], expected, 1e-6)
            compared += 1
    assert compared > 150


@needs_shared
@pytest.mark.slow
def test_cross_sections_match_statsmodels_and_numpy_on_real_bars(any_engine, real_bars):
    formulas = ["cs_ols_beta(r, high, low, range, by=sector, weight=volume)", "cs_ols_beta(r, low)"]
    formulas += ["demean(r, weight=volume)", "zscore(r, weight=volume)"]
    table = real_bars[0]
    bars = pl.from_arrow(table).with_columns(**evaluate_series(any_engine, table, formulas)).drop_nulls("r")
    for own in bars.partition_by("date")[::20]:
        r, weights = own["r"].to_numpy(), own["volume"].to_numpy()
        design = np.column_stack([own["high"], own["low"], own["sector"].to_dummies()])
        centred = r - np.average(r, weights=weights)
        slopes = [sm.WLS(r, design, weights).fit().params[0], np.polyfit(own["low"], r, 1)[0]]
        for formula, expected in zip(formulas, [*slopes, centred, centred / r.std(ddof=1)], strict=True):
            np.testing.assert_allclose(own[formula], expected, 1e-6, err_msg=formula)


def evaluate_series(engine, table, formulas):
    results = evaluate(engine, table, formulas, precision="float64")
    return {formula: pl.Series(values, dtype=pl.Float64) for formula, values in results.items()}


def test_values_worked_by_hand(any_engine):
    bars = one_symbol(x=[4, 8, _, 2], y=[9, 17, 1, 5], flat=[3, 3, 3, 3])
    expected = {
        "ts_sum(x, 3, halflife=1)": [4, 10, 5, 4],
        "ts_var(x, 3, halflife=1)": [_, 8, 8, 18],
        "ema(x, halflife=1)": [4, 6, _, 4],
        "ts_ols_alpha(y, x, 4)": [_, 1, 1, 1],
        "ts_ols_resid(y, x, 4)": [_, 0, _, 0],
        "ts_ols_resid_std(y, x, 4)": [_, _, _, 0],
        "ts_ols_rsquare(y, x, 4)": [_, 1, 1, 1],
        "ts_ols_rsquare(flat, x, 4)": [_, _, _, _],
        "ts_ols_beta(y, flat, 4)": [_, _, _, _],
        "ts_ols_resid(y, flat, 4)": [_, 4, -8, -3],
    }
    assert_values(evaluate(any_engine, bars, expected, coverage=0.25), expected)


def test_cross_sections_worked_by_hand(any_engine):
    bars = one_time(x=[1, 2, 6, 9], y=[3, 5, 13, _], w=[3, 0, 1, _], g=["a", "a", "b", "b"])
    expected = {
        "demean(x, weight=w)": [-1.25, -0.25, 3.75, _],
        "zscore(x, weight=w)": [-1.25 / 7**0.5, -0.25 / 7**0.5, 3.75 / 7**0.5, _],
        "cs_ols_beta(y, x, 2 * x)": [2, 2, 2, 2],
        "cs_ols_beta(y, 1, x)": [_, _, _, _],
    }
    assert_values(evaluate(any_engine, bars, expected), expected)


@pytest.mark.slow
@pytest.mark.parametrize("n", [20, 100])
def test_spikes_large_offsets_and_long_gaps(engine, n):
    rng = np.random.default_rng(1)
    x, noise = rng.integers(64, size=(2, 3 * n)).astype(float)
    spiked = np.where(np.arange(3 * n) == n, 1e30, 0.1)
    lone = [5.0 if row == 2 * n else 8.0 if row == 3 * n - 1 else _ for row in range(3 * n)]
    bars = one_symbol(x=x, y=2 * x + noise, spiked=spiked, lone=lone)
    near = [*regressions(f"y, x, {n}, halflife=9")]
    far = [*regressions(f"y + 1e12, x + 1e12, {n}, halflife=9")]
    flat = [f"ts_std(spiked, {n}, halflife=9)", f"ts_mean(spiked, {n}, halflife=9) - 0.1"]
    # Whatever their weights, the variance of two values is half their squared difference.
    two = f"ts_var(lone, {n}, halflife=0.5, min_periods=1)"
    results = evaluate(engine, bars, [*near, *far, *flat, two], precision="float64")
    assert_values(results, {b: results[a] for a, b in zip(near, far, strict=True) if "alpha" not in a}, 1e-9)
    assert {value for formula in flat for value in results[formula][2 * n :]} == {0}
    assert results[two][-1] == pytest.approx(4.5, rel=1e-12)


def test_the_normal_distribution_matches_scipy(any_engine):
    x = np.concatenate([np.linspace(-37, 9, 1001), [0, -1e300, 1e300]])
    p = np.concatenate([np.logspace(-300, -1, 500), np.linspace(0.001, 0.999, 499), [1 - 2**-53, 0, 1, -1, np.nan]])
    results = evaluate(any_engine, one_time(x=x, p=p), ["norm_cdf(x)", "norm_ppf(p)"], precision="float64")
    # SciPy's own error in the far tail is about x * x units in the last place.
    assert_values(results, {"norm_cdf(x)": special.ndtr(x).tolist()}, 5e-13)
    assert_values(results, {"norm_ppf(p)": [*special.ndtri(p[:-4]), _, _, _, _]}, 2e-15)


@pytest.mark.slow
def test_a_new_window_or_halflife_compiles_nothing_in_a_market(engine, market):
    def formulas(n, h):
        return [
            f"ts_ols_resid(close, signed, {n}, halflife={h})",
            f"ts_std(close, {n}, halflife={h})",
            f"ema(close, halflife={h})",
        ]

    with kunbatch.Market(market, engine=engine) as opened:
        opened.compute(formulas(10, 3))
        with mock.patch("kunbatch.runtime.kernel_cache.build", side_effect=AssertionError):
            for n, h in ((11, 3), (33, 0.5), (252, 63)):
                opened.compute([*formulas(n, h), f"ts_ols_resid(close, signed, {n})"])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("ts_mean(x, 5, 2)", ["too many arguments", "halflife="]),
        ("ts_mean(x, 5, halflife=0)", ["a half-life of 0 is not above 0"]),
        ("ts_mean(x, 5, halflife=x)", ["must be a constant"]),
        ("ts_max(x, 5, halflife=2)", ["no argument 'halflife'"]),
        ("ema(x, 5, halflife=2)", ["too many arguments", "ema(x, n) or ema(x, halflife=h)"]),
        ("ts_ols_beta(x, 5)", ["lacks its argument 'n'"]),
        (f"ts_ols_beta({'x, ' * 10}5)", ["at most 8 series", "given 9"]),
        ("cs_ols_beta(x)", ["lacks its argument 'x1'"]),
    ],
)
def test_bad_calls(formula, words):
    with pytest.raises(kunbatch.UserError) as refusal:
        kunbatch.compute(one_symbol(x=[1.0]), {"f": formula}, engine="polars")
    assert_says(str(refusal.value), *words)


def test_the_length_of_a_regression_may_be_named(project):
    by_position, by_name = (
        project.config(factors=["ts_ols_beta(y, a, b, 5)", "ts_ols_beta(y, a, b, n=5)"]).program().roots
    )
    assert by_position is by_name
