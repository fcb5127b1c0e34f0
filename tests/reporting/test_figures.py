"""Each figure against SciPy, statsmodels and its definition, worked out one cross-section at a time."""

import math

import numpy as np
import pyarrow as pa
import pytest
from helpers import SHARED, day, needs_shared, one_time, slow_case
from hypothesis import given
from hypothesis import strategies as st
from plain_figures import expected_daily, mean

from kunbatch.scoring.newey_west import standard_error

pytestmark = pytest.mark.usefixtures("precompiled_operators")

statsmodels = pytest.importorskip("statsmodels.api")


def assert_daily(daily, factor, label, expected):
    own = [row for row in daily.to_pylist() if (row["factor"], row["label"]) == (factor, label)]
    ours = {(row["date"], row.get("group")): row for row in own}
    assert len(ours) == len(own) and ours.keys() == expected.keys()
    for key, figures in expected.items():
        assert {name: ours[key][name] for name in figures} == pytest.approx(figures, abs=1e-9), (factor, key)


def newey_west(series, lag):
    fit = statsmodels.OLS(series, np.ones(len(series)))
    return fit.fit(cov_type="HAC", cov_kwds={"maxlags": lag, "use_correction": False})


def assert_score(score, days):
    for name in ("ic", "rank_ic"):
        series = np.array([figures[name] for figures in days if figures[name] is not None])
        assert (score["times"], score[name]) == (len(series), pytest.approx(series.mean(), abs=1e-9))
        assert score[f"{name}_t"] == pytest.approx(newey_west(series, score["lag"]).tvalues[0], abs=1e-7)
    assert score["rank_ic_ir"] == pytest.approx(series.mean() / series.std(ddof=1))
    means = {name: mean(figures[name] for figures in days) for name in days[0]}
    assert score["quantiles"] == pytest.approx([means[f"q{q + 1}"] for q in range(len(score["quantiles"]))])
    for name in ("spread", "turnover", "label_mean"):
        assert score[name] == pytest.approx(means[name])


@pytest.mark.slow
@needs_shared
def test_real_bars(project, reports, any_engine):
    factors = {
        "reversal": "-delta(close, 5) / close",
        "tied": "sign(delta(close, 1)) + bucket(volume, 3)",
        "holed": "where(volume > ts_mean(volume, 20), missing, close / delay(close, 60))",
    }
    labels = {"week": "lead(close, 6) / lead(close, 1) - 1", "rises": "sign(lead(close, 1) - close)"}
    project.config(input=str(SHARED / "data" / "us_stocks.parquet"), factors=factors, labels=labels)
    rows = project.run(engine="cpu").to_pylist()
    report, daily = reports.saved(engine=any_engine)
    assert {(score["label"], score["lag"]) for score in report["scores"]} == {("week", 12), ("rises", 2)}
    for score in report["scores"]:
        factor, label = score["factor"], score["label"]
        assert_daily(daily, factor, label, expected := expected_daily(rows, factor, label))
        assert_score(score, list(expected.values()))
        assert score["times"] > 1100
        assert score["coverage"] == pytest.approx(mean(row[factor] is not None for row in rows))
    unlabelled = [sum(row[name] is None for row in rows) for name in labels]
    assert [label["rows_without_label"] for label in report["labels"]] == unlabelled


@pytest.mark.parametrize("precision", ["float32", slow_case("float64")])
def test_inside_the_universe_and_by_a_column_of_the_input(project, reports, market, any_engine, precision):
    engine = any_engine
    project.bars(market := market.slice(0, 3000))
    keys = {"universe": "top(ts_mean(volume, 3), 24)", "precision": precision, "labels": {"y": "lead(signed, 2)"}}
    factors = {"level": "close", "extreme": "wild"}
    project.config(factors={"member": "in_universe"}, output={"keep": ["sector"]}, **keys)
    facts = project.run(engine=engine).select(["member", "sector"]).to_pylist()
    rows = project.config(factors=factors, **keys).run("--full", engine=engine).to_pylist()
    members = [row | fact for row, fact in zip(rows, facts, strict=True) if fact["member"]]

    report, daily = reports.saved("--by", "Sector", "--quantiles", 3, engine=engine)
    assert report["rows"] == len(market) > report["rows_in_universe"] == len(members)
    assert report["labels"][0]["rows_without_label"] == sum(row["y"] is None for row in members)
    for factor in factors:
        expected = expected_daily(members, factor, "y", 3) | expected_daily(members, factor, "y", 3, "sector")
        assert_daily(daily, factor, "y", expected)
        groups = [score for score in report["groups"] if score["factor"] == factor]
        assert [score["group"] for score in groups] == list("abcde")
        assert_score(groups[0], [figures for (_, group), figures in expected.items() if group == "a"])


def test_years_and_days_split_the_same_series(project, reports, market):
    project.bars(
        market.set_column(0, "date", pa.array([when + (day(200) - day(0)) for when in market["date"].to_pylist()]))
    )
    rows = project.config(factors={"x": "volume"}, labels={"y": "lead(signed, 3)"}).run().to_pylist()
    expected, years = expected_daily(rows, "x", "y"), reports.json("--by", "year")["groups"]
    assert [score["group"] for score in years] == ["2024", "2025"]
    for score in years:
        assert_score(score, [figures for (time, _), figures in expected.items() if str(time.year) == score["group"]])

    report = reports.json("--start", "2024-10-15", "--end", "2025-02-01", "--lag", 9)
    inside = [row for row in rows if "2024-10-15" <= str(row["date"]) <= "2025-02-01"]
    assert (report["start"], report["end"], report["rows"]) == ("2024-10-15", "2025-02-01", len(inside))
    assert report["scores"][0]["lag"] == 9
    assert_score(report["scores"][0], list(expected_daily(inside, "x", "y").values()))


def test_by_hand(project, reports, any_engine):
    project.bars(one_time(a=[1, 2, 2, 4, None, 9], b=[10, 30, 20, 40, 50, None]))
    project.config(factors={"x": "a"}, labels={"y": "b"}).run()
    _, daily = reports.saved("--quantiles", 2, "--lag", 0, engine=any_engine)
    (row,) = daily.drop_columns(["date", "factor", "label"]).to_pylist()
    # The ranks are 1, 2.5, 2.5, 4 and 1, 3, 2, 4. The 9 has no label, but it puts the two 2s in the lower half.
    correlations = {"ic": 45 / math.sqrt(4.75 * 500), "rank_ic": 4.5 / math.sqrt(4.5 * 5)}
    rest = {"q1": 20, "q2": 40, "spread": 20, "turnover": None, "coverage": 5 / 6, "symbols": 4, "label_mean": 25}
    assert row == pytest.approx(correlations | rest)


@given(st.integers(0, 2**32), st.integers(40, 200), st.integers(0, 20))
def test_the_standard_error_at_any_lag(seed, times, lag):
    series = np.random.default_rng(seed).normal(size=times).cumsum()
    assert standard_error(series, lag) == pytest.approx(newey_west(series, lag).bse[0])
