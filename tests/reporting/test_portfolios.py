"""`--trade`: the portfolios match a plain NumPy calculation, and labels that would overstate them are refused."""

import json
import math
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import SHARED, assert_says, day, needs_shared
from plain_figures import traded_daily

from kunbatch.scoring.labels import labels_of, rows_spanned

pytestmark = pytest.mark.usefixtures("precompiled_operators")

NEXT = "lead(close, 2) / lead(close, 1) - 1"


def grids(table, *names):
    """Return the distinct dates, and then each column as [time, symbol], with NaN where there is no value."""
    (dates, rows), (symbols, columns) = (np.unique(key.to_numpy(), return_inverse=True) for key in table.columns[:2])
    filled = np.full((len(names), len(dates), len(symbols)), np.nan)
    filled[:, rows, columns] = [table[name].to_numpy() for name in names]
    return dates, *filled


def assert_portfolios(report, daily, table, cost_bps, hold):
    """Compare a report with NumPy. `table` is the output, whose factor `member` is the universe."""
    for portfolio in report["portfolios"]:
        name = portfolio["factor"]
        dates, factor, label, member = grids(table, name, "next", "member")
        is_counted = ((member == 1) & ~np.isnan(label)).any(axis=1)
        gross, traded, invested, unlabelled = traded_daily(factor, label, member == 1, hold)[:, is_counted]
        net = gross - traded * cost_bps / 10_000
        per_year = (len(dates) - 1) / (dates[-1] - dates[0]).astype(int) * 365.25
        total = np.append(0, net.cumsum())
        expected = {
            "gross": gross.mean(),
            "net": net.mean(),
            "traded": traded.mean(),
            "sharpe": gross.mean() / gross.std(ddof=1) * math.sqrt(per_year) if invested.any() else np.nan,
            "net_sharpe": net.mean() / net.std(ddof=1) * math.sqrt(per_year) if invested.any() else np.nan,
            "drawdown": (np.maximum.accumulate(total) - total).max(),
            "break_even_bps": gross.mean() / traded.mean() * 10_000 if invested.any() else np.nan,
            "unlabelled": unlabelled.sum() / invested.sum() if invested.any() else np.nan,
        }
        ours = np.array([portfolio[figure] for figure in expected], float)
        np.testing.assert_allclose(ours, list(expected.values()), rtol=1e-8, atol=1e-13, err_msg=name)

        rows = daily.filter((pc.field("factor") == name) & pc.field("net").is_valid())
        assert set(rows["label"].to_pylist()) == {"next"}
        assert rows["date"].to_pylist() == dates[is_counted].tolist()
        for column, values in {"gross": gross, "net": net, "traded": traded}.items():
            np.testing.assert_allclose(rows[column], values, rtol=1e-9, atol=1e-12)
    facts = {"label": "next", "cost_bps": cost_bps, "hold": hold}
    assert report["trade"] == pytest.approx(facts | {"times": is_counted.sum(), "times_per_year": per_year})
    assert json.loads(daily.schema.metadata[b"kunbatch-report"])["trade"] == facts
    sharpes = [portfolio["net_sharpe"] for portfolio in report["portfolios"]]
    assert sharpes.pop() is None and sharpes == sorted(sharpes, reverse=True)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("keys", [{}, {"universe": "top(ts_mean(amount, 20), 50)", "precision": "float64"}])
def test_real_bars_with_gaps_ties_and_delistings(project, reports, any_engine, keys):
    bars = pq.read_table(SHARED / "data" / "us_stocks.parquet")
    # The file has late listings and null rows, but no gaps and no delistings.
    is_delisted = pc.field("symbol").isin(["AAPL", "BP", "GE"]) & (pc.field("date") > date(2015, 6, 30))
    project.bars(bars.filter(np.random.default_rng(0).random(len(bars)) > 0.01).filter(~is_delisted))
    factors = {
        "reversal": "-delta(close, 5) / close",
        "tied": "sign(delta(close, 1)) + bucket(volume, 3)",
        "holed": "where(volume > ts_mean(volume, 20), missing, close / delay(close, 60))",
        "member": "in_universe",
    }
    labels = {"week": "lead(close, 6) / lead(close, 1) - 1", "next": NEXT}
    table = project.config(factors=factors, labels=labels, gaps="missing", **keys).run(engine="cpu")
    report, daily = reports.saved("--trade", "next", engine=any_engine)
    assert_portfolios(report, daily, table, cost_bps=5, hold=1)
    assert all(0.01 < portfolio["unlabelled"] < 0.05 for portfolio in report["portfolios"][:3])
    report, daily = reports.saved("--trade", "next", "--cost-bps", 2.5, "--hold", 21, engine=any_engine)
    assert_portfolios(report, daily, table, cost_bps=2.5, hold=21)


@pytest.mark.parametrize("hold", [1, 4, 1000])
def test_a_ragged_market_whose_universe_is_sometimes_empty(project, reports, market, any_engine, small_chunks, hold):
    project.bars(market.slice(0, 2000))
    factors = {"level": "close", "tied": "sign(signed)", "late": "delay(volume, 9)", "member": "in_universe"}
    labels = {"other": "lead(close, 3)", "next": "lead(signed, 1) / 100"}
    table = project.config(factors=factors, labels=labels, universe="volume > 1e5 and not new_month()").run()
    if any_engine != "polars":
        small_chunks()
    report, daily = reports.saved("--trade", "NEXT", "--hold", hold, "--by", "sector", engine=any_engine)
    assert_portfolios(report, daily, table, cost_bps=5, hold=hold)


def test_by_hand(project, reports, any_engine):
    x = [1, 2, 3, 3, 2, 1, None, None, None, 1, 2, 3]
    y = [0.01, 0.5, 0.03, 0.02, 0.5, None, 0.1, 0.2, 0.3, None, None, None]
    project.bars({"date": [day(row // 3) for row in range(12)], "symbol": list("ABC") * 4, "a": x, "b": y})
    project.config(factors={"x": "a"}, labels={"y": "b"}, precision="float64").run()
    report, daily = reports.saved("--trade", "y", "--cost-bps", 100, engine=any_engine)
    # The weights are -1/2, 0 and 1/2, then the reverse, and then 0. The last day has no label, and is left out.
    assert daily["gross"].to_pylist() == pytest.approx([0.01, 0.01, 0, None])
    assert daily["traded"].to_pylist() == pytest.approx([1, 2, 1, None])
    assert daily["net"].to_pylist() == pytest.approx([0, -0.01, -0.01, None])
    sharpe = 2 / math.sqrt(3) * math.sqrt(365.25)
    means = {"gross": 0.02 / 3, "net": -0.02 / 3, "traded": 4 / 3, "sharpe": sharpe, "net_sharpe": -sharpe}
    rest = {"factor": "x", "drawdown": 0.02, "break_even_bps": 50, "unlabelled": 0.25}
    assert report["portfolios"] == [pytest.approx(means | rest)]
    assert_says(report["warnings"][-1], "cannot check that it is one later row's return")

    *_, title, _, row, note = reports.result("--trade", "y", "--cost-bps", 100).stdout.splitlines()
    assert title == "traded on y at a cost of 100 bps, rebalanced at every time, over 3 times (365 a year)"
    assert row.split() == ["x", "-22.07", "22.07", "66.67", "-66.67", "133.3%", "50.0", "2.0%", "25.0%"]
    assert note == "net return above 0: 0 of 1 factor"

    report, daily = reports.saved()
    assert (report["trade"], report["portfolios"]) == (None, []) and "net" not in daily.column_names
    (portfolio,) = reports.json("--trade", "y", "--start", day(3))["portfolios"]
    assert set(portfolio.values()) == {"x", None}


def intraday_bars(days):
    rng = np.random.default_rng(0)
    days, bars, symbols = np.indices((days, 6, 5)).reshape(3, -1)
    times = [datetime(2024, 3, 4, 10) + timedelta(days=int(d), hours=int(b)) for d, b in zip(days, bars, strict=True)]
    return pa.table({"time": times, "symbol": symbols, "close": 1 + rng.random(len(times))})


def test_a_year_of_intraday_bars_leaves_out_the_nights(project, reports):
    project.bars(intraday_bars(days=3))
    project.config(factors={"x": "close"}, labels={"next": NEXT}).run()
    assert reports.json("--trade", "next")["trade"]["times_per_year"] == 6 * 365.25
    one_day = reports.json("--trade", "next", "--end", "2024-03-04")
    assert one_day["portfolios"][0]["gross"] and one_day["portfolios"][0]["sharpe"] is None


@pytest.mark.parametrize("output", [{"every": "day"}, {"where": "new_day()"}])
def test_an_output_that_leaves_out_times_is_refused(project, reports, output):
    project.bars(intraday_bars(days=3))
    project.config(factors={"x": "close"}, labels={"next": NEXT}, output=output).run()
    assert_says(reports.refusal("--trade", "next", "--lag", 2), "leaves out those between 2024-03-04", "output.every")


@pytest.mark.parametrize("gaps", ["missing", "skip"])
@pytest.mark.parametrize(
    ("label", "rows"),
    [
        (NEXT, 1),
        ("lead(close, 1) / close - 1", 1),
        ("lead(open, 1) / close - 1", 1),
        ("lead(close, 6) / lead(close, 5) - 1", 1),
        ("log(lead(close * adj, 2)) - log(lead(close, 1) * lead(adj, 1))", 1),
        ("lead(ret, 2)", 1),
        ("demean(lead(ret, 2), by=sector)", 1),
        ("lead(demean(ret), 2)", 1),
        ("volume > 0 ? lead(ret, 2) : missing", 1),
        ("lead(ret, 2) - ts_beta(ret, cs_mean(ret), 60) * lead(cs_mean(ret), 2)", 1),
        ("lead(close, 1) / lead(open, 1) - 1", 0),
        ("demean(lead(daily_return, 2))", 0),
        ("lead(close, 6) / lead(close, 1) - 1", 5),
        ("lead(close, 2) / close - 1", 2),
        ("lead(close, 2) / open - 1", 2),
        ("lead(close, 1) / delay(close, 1) - 1", 2),
        ("lead(close / delay(close, 5), 6) - 1", 5),
        ("lead(ts_sum(ret, 2), 2)", 2),
        ("ts_sum(lead(ret, 5), 5)", 5),
        ("lead(ret, 1) + lead(ret, 2)", 2),
        ("(lead(close, 1) + lead(close, 2)) / 2 / close - 1", 2),
        ("zscore(lead(close, 21) / lead(close, 1))", 20),
    ],
)
def test_the_rows_that_a_label_spans(project, label, rows, gaps):
    keys = {"let": {"ret": "close / delay(close, 1) - 1"}, "universe": "top(ts_mean(volume, 20), 9)", "gaps": gaps}
    (label,) = labels_of(project.config(labels={"y": label}, **keys).program())
    assert rows_spanned(label.node) == rows


def test_a_label_of_several_rows_is_refused(project, reports, market):
    project.bars(market)
    labels = {"week": "lead(close, 6) / lead(close, 1) - 1", "smooth": "lead(ema(signed, 5), 1)"}
    project.config(factors={"x": "close"}, labels=labels).run()
    assert_says(reports.refusal("--trade", "week"), "'week' spans 5 rows", NEXT, "--hold")
    assert_says(reports.refusal("--trade", "smooth"), "spans all earlier rows")
    # What was written counts, and not what the config says now.
    project.config(factors={"x": "close"}, labels=labels | {"week": NEXT})
    assert_says(reports.refusal("--trade", "week", "--as-written"), "'week' spans 5 rows")
