"""Each engine's ICs, rank ICs and counts match SciPy, and depend on nothing but the factor and the label."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from helpers import SHARED, day, needs_shared, slow_except
from scipy import stats

import kunbatch

PRECISIONS = ["float32", "float64"]
# The sizes on both sides of each point where the kernel changes the way it adds up or ranks a cross-section.
SIZES = [3, 16, 17, 128, 129, 1024, 1025, 9_001, 70_003]


def conditioned(values):
    """Return the values scaled by a power of two and centred, as SciPy overflows and loses digits without that."""
    scaled = np.ldexp(values, -np.frexp(np.abs(values).max())[1])
    return scaled - np.median(scaled)


def scipy_figures(factor, label):
    """Return the figures of one cross-section, given its members' values with NaN where they are missing."""
    has_both = np.isfinite(factor) & np.isfinite(label)
    x, y = factor[has_both].astype(float), label[has_both].astype(float)
    figures = {"ic": None, "rank_ic": None, "coverage": np.isfinite(factor).mean(), "symbols": len(x)}
    if len(x) >= 3 and x.min() < x.max() and y.min() < y.max():
        figures["ic"] = stats.pearsonr(conditioned(x), conditioned(y)).statistic
        figures["rank_ic"] = stats.spearmanr(x, y).statistic
    return figures


def assert_daily_matches_scipy(daily, members, factor, label):
    """Compare one factor's daily rows with SciPy's figures for the members' values, and return those figures."""
    times = members.select("date", factor, label).partition_by("date")
    rows = [
        {"date": time["date"][0], **scipy_figures(time[factor].to_numpy(), time[label].to_numpy())} for time in times
    ]
    expected = pl.DataFrame(rows, schema_overrides={"ic": pl.Float64, "rank_ic": pl.Float64})
    ours = daily.filter(factor=factor, label=label)
    assert ours.select("date", "symbols", "coverage").equals(expected.select("date", "symbols", "coverage"))
    for figure in ("ic", "rank_ic"):
        np.testing.assert_allclose(ours[figure], expected[figure], rtol=0, atol=1e-10, err_msg=f"{figure} of {factor}")
        assert ours[figure].is_null().equals(expected[figure].is_null())
    return expected


def awkward_series(rng, signal, precision):
    """Return values that are related to `signal`, in one of the shapes that a careless correlation gets wrong."""
    size = len(signal)
    limits = np.finfo(precision)
    values = signal * rng.choice([-1, 0, 1]) + rng.normal(size=size) * rng.choice([0.01, 1])
    match rng.choice(["plain", "ties", "two", "constant", "one differs", "spike", "huge", "tiny", "offset", "wild"]):
        case "ties":
            values = values.round() * rng.choice([1, -0.0], size, p=[0.9, 0.1])
        case "two":
            values = (values > 0) * 0.1
        case "constant":
            values = np.full(size, 0.1)
        case "one differs":
            values = np.where(np.arange(size) == rng.choice([0, size - 1]), np.nextafter(limits.dtype.type(7), 8), 7)
        case "spike":
            values[rng.choice([0, size // 2])] = rng.choice([1e9, -1e30])
        case "huge":
            values = values / np.abs(values).max() * float(limits.max) * rng.choice([0.99, 1e-10])
        case "tiny":
            values = values * float(rng.choice([limits.smallest_normal, limits.smallest_subnormal * 8]))
        case "offset":
            values = (values * 3).round() + 0.25 / float(limits.eps)
        case "wild":
            values = np.sign(values) * 2.0 ** rng.uniform(limits.minexp, limits.maxexp - 1, size)
    present = rng.choice([1, 1, 1, 0.97, 0.97, 0.5, 0.5, min(1, 3 / size), 0])
    return np.where(rng.random(size) < present, values, rng.choice([np.nan, np.inf])).astype(precision)


def awkward_market(symbols, precision):
    """Return bars with the factors `x` and `z` and the label `y`. Some times have only a part of the symbols."""
    rng = np.random.default_rng(symbols)
    names = pl.Series([f"S{number:06}" for number in range(symbols)])
    times = []
    for row in range(min(150, max(10, 30_000 // symbols))):
        size = rng.choice([symbols, rng.integers(1, symbols + 1)], p=[0.75, 0.25])
        signal = rng.normal(size=size)
        columns = {name: awkward_series(rng, signal, precision) for name in "xyz"}
        times.append(pl.DataFrame({"date": day(row), "symbol": names.sample(size, seed=row).sort(), **columns}))
    return pl.concat(times)


def open_awkward(bars, precision, engine, **options):
    return kunbatch.Market(bars, labels={"to_y": "y", "to_z": "z"}, precision=precision, engine=engine, **options)


@pytest.mark.parametrize(
    ("symbols", "precision"),
    slow_except(product(SIZES, PRECISIONS), (16, "float64"), (129, "float32"), (1025, "float64")),
)
def test_awkward_cross_sections(any_engine, symbols, precision):
    bars = awkward_market(symbols, precision)
    with open_awkward(bars, precision, any_engine) as market:
        daily = market.score(["x", "z"], daily=True)
    members = bars.with_columns(to_y="y", to_z="z")
    pairs = [("x", "to_y"), ("z", "to_y"), ("x", "to_z")]
    expected = pl.concat(assert_daily_matches_scipy(daily, members, *pair) for pair in pairs)
    assert 0 < expected["ic"].null_count() < len(expected)


def bits(frame):
    """Return a frame's rows with each float as its bits, which tell 0 from -0."""
    return [[value.hex() if isinstance(value, float) else value for value in row] for row in frame.rows()]


@pytest.mark.parametrize(("symbols", "precision"), slow_except(product(SIZES, PRECISIONS), (129, "float32")))
def test_the_gpu_and_the_cpu_are_bit_identical(gpu, symbols, precision):
    bars = awkward_market(symbols, precision)

    def figures(engine):
        with open_awkward(bars, precision, engine) as market:
            return bits(market.score(["x", "z"], daily=True)), bits(market.correlate(["x", "y", "z"]))

    assert figures("cuda") == figures("cpu")


@pytest.mark.parametrize("symbols", slow_except([17, 1025, 9_001], 1025))
def test_figures_do_not_depend_on_threads_or_on_other_formulas(engine, symbols):
    bars = awkward_market(symbols, "float32")
    formulas = ["x", "-x", "rank(x)", "y", "delay(x, 1)", "rank(x) - rank(z)", "rank(y)", "1"]
    with open_awkward(bars, "float32", engine, threads=1) as market:
        expected = market.score(formulas, daily=True)
    with open_awkward(bars, "float32", engine, threads=5) as market:
        for formula in reversed(formulas):
            alone = market.score(formula, label="to_z", daily=True)
            assert bits(alone) == bits(expected.filter(factor=formula, label="to_z"))
            market.correlate([formula, "z"])
            market.compute(formula)
        assert bits(market.score(formulas, daily=True)) == bits(expected)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("universe", [None, "top(ts_mean(amount, 20), 60)"])
def test_real_stocks(any_engine, precision, universe):
    bars = pl.read_parquet(SHARED / "data" / "us_stocks.parquet")
    factors = {
        "reversal": "-delta(close, 5) / close",
        "tied": "ts_rank(volume, 4)",
        "sparse": "log(close - open)",
    }
    labels = {
        "week": "lead(close, 6) / lead(close, 1) - 1",
        "direction": "lead(volume, 1) > volume ? sign(lead(close, 1) - close) : log(-1)",
    }
    keys = {"labels": labels, "universe": universe, "precision": precision, "engine": any_engine}
    with kunbatch.Market(bars, **keys) as market:
        daily = market.score(factors, daily=True)
        scores = market.score(factors)
    values = kunbatch.compute(bars, factors | {"member": "in_universe" if universe else "1"}, **keys)
    members = values.filter(member=1).sort("date")
    for score in scores.iter_rows(named=True):
        expected = assert_daily_matches_scipy(daily, members, score["factor"], score["label"])
        assert score["times"] == expected["ic"].count() > 1000
        assert score["ic"] == pytest.approx(expected["ic"].mean(), abs=1e-12)
        assert score["rank_ic"] == pytest.approx(expected["rank_ic"].mean(), abs=1e-12)
        assert score["coverage"] == members[score["factor"]].count() / len(members)
