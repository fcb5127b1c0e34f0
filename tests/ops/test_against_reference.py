"""Every operator on the kernel engines, checked step by step against the polars reference."""

import numpy as np
import pytest
from helpers import one_symbol, ragged_market, slow_case
from strategies import POINTWISE, RECURSIVE, SECTIONS, WINDOWS, arity, call

PRECISIONS = pytest.mark.parametrize("precision", ["float32", slow_case("float64")])


@PRECISIONS
def test_pointwise_operators(project, engine, market, precision):
    orders = (
        ["wild", "signed", "close"],
        ["signed", "signed", "wild"],
        ["close", "signed", "volume"],
        ["signed", "wild", "1"],
    )
    formulas = {call(op, series[: arity(op)]) for op in POINTWISE for series in orders}
    validation = project.assert_matches_reference(engine, market, sorted(formulas), precision=precision)
    assert set(validation["steps"]) >= {op.symbol or op.name for op in POINTWISE}


@PRECISIONS
@pytest.mark.parametrize(
    "series", [("close", "volume"), slow_case(("wild", "signed")), slow_case(("signed", "wild"))], ids="-".join
)
def test_window_operators(project, engine, market, precision, series):
    formulas = [call(op, series[: arity(op)], n, min_periods=1) for op in WINDOWS for n in (2, 7, 64)]
    validation = project.assert_matches_reference(engine, market, formulas, precision=precision)
    assert set(validation["steps"]) >= {op.name for op in WINDOWS}


@pytest.mark.slow
@PRECISIONS
def test_long_windows(project, engine, precision):
    formulas = [call(op, ["close", "wild"][: arity(op)], n) for op in WINDOWS for n in (65, 300)]
    formulas += ["delay(close, 300)", "delay(close, 5000)", "ts_sum(age() * signed, 5000, min_periods=1)"]
    formulas += [f"ts_quantile({series}, 150, 0.3)" for series in ("signed", "wild")]
    market = ragged_market(symbols=9)
    project.assert_matches_reference(engine, market, formulas, "--chunk-rows", 140, precision=precision, coverage=0.3)


@pytest.mark.slow
@PRECISIONS
def test_every_window_as_a_custom_reduction(project, engine, market, precision):
    series = ["exp((close - now(close)) / close) - 1", "volume * 0.9 ** age()"]
    formulas = [call(op, series[: arity(op)], 6) for op in WINDOWS]
    # Here a last digit of log or exp decides between 0 and 1.
    formulas.append("ts_sum(exp(log(close / now(close))) == close / now(close), 6)")
    project.assert_matches_reference(engine, market, formulas, precision=precision, coverage=0.5)


@PRECISIONS
def test_elementary_functions_over_their_whole_range(project, engine, precision):
    rng, rows = np.random.default_rng(0), 20_000
    span = 324 if precision == "float64" else 46
    positive = np.where(
        rng.random(rows) < 0.5, 10 ** rng.uniform(-span, min(span, 308), rows), rng.uniform(0.5, 2, rows)
    )
    small = rng.normal(size=rows) * 10 ** rng.uniform(-20, 1.5, rows)
    large = rng.uniform(-2.4 * span, 2.4 * span, rows)
    with np.errstate(divide="ignore"):
        bars = one_symbol(positive=positive, small=small, large=large, exponent=large / np.log(positive))
    formulas = [f"{name}({x})" for name in ("log", "log1p", "exp", "tanh") for x in ("positive", "small", "large")]
    formulas += [
        "positive ** exponent",
        "positive ** small",
        "small ** floor(large / 20)",
        "large ** 2",
        "positive ** 0.5",
    ]
    project.assert_matches_reference(engine, bars, formulas, precision=precision)


@PRECISIONS
@pytest.mark.parametrize("gaps", ["missing", slow_case("skip")])
def test_recursive_operators(project, engine, market, precision, gaps):
    orders = (["close", "signed"], ["wild", "volume"], ["signed", "close"], ["1", "1"])
    formulas = {call(op, series[: arity(op)]) for op in RECURSIVE for series in orders}
    formulas |= {
        f"cum{name}({x}, reset=signed > 1)" for name in ("sum", "prod", "max", "min") for x in ("wild", "close")
    }
    formulas |= {"sar(close + abs(signed), close - 1)", "sar(close, close, 0.3, 0.1)", "ffill(signed, limit=2)"}
    formulas |= {"ema(wild, 1)", "ema(close, 200.5, min_periods=30)", "recur(4 * prev() * exp(-prev()) * 5, signed)"}
    keys = {"precision": precision, "gaps": gaps}
    validation = project.assert_matches_reference(engine, market, sorted(formulas), "--chunk-rows", 120, **keys)
    assert set(validation["steps"]) >= {op.name for op in RECURSIVE}


def cross_sections(*groupings):
    orders = (["close", "signed"], ["wild", "close"], ["signed", "wild"])
    formulas = [call(op, series[: arity(op)], by=by) for op in SECTIONS for series in orders for by in groupings]
    weighted = ["cs_mean(close", "neutralize(close, signed, log(close), 2 * signed + 1", "neutralize(wild, close"]
    weights = ("volume", "signed", "wild")
    return formulas + [
        f"{start}, weight={weight}, by={by or 1})" for start in weighted for weight in weights for by in groupings
    ]


@PRECISIONS
def test_cross_sections(project, engine, precision):
    formulas = cross_sections(None, "sector", "only(volume > 0) >> signed >> top(close, 3)")
    validation = project.assert_matches_reference(engine, ragged_market(60), formulas, precision=precision)
    assert set(validation["steps"]) >= {op.name for op in SECTIONS}


@pytest.mark.slow
@PRECISIONS
@pytest.mark.parametrize("symbols", [1, 2, 31, 353, 4099, 50_000])
def test_cross_sections_of_any_width(project, engine, precision, symbols):
    """50,000 do not fit a GPU's shared memory, and `many` makes groups of all small sizes."""
    market = ragged_market(3, symbols)
    let = {"many": "floor(sqrt(rank(close) * cs_count(close)))"}
    formulas = cross_sections(None, "many", "sector >> bucket(volume, 3)")
    project.assert_matches_reference(engine, market, formulas, precision=precision, let=let)
