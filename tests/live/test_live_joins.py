"""Pushed bars get the joined rows that a run gives them, from tables that are read once."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from helpers import Project, assert_says, day, one_symbol
from hypothesis import given, settings
from hypothesis import strategies as st
from pushing import assert_pushes_match_run

import kunbatch

PERIODS = {"asof": True, "period": "period", "frequency": "quarter"}
JOINS = [
    {},
    {"symbol": "none"},
    {"asof": True},
    {"asof": True, "lag": "1d", "max_age": "4d"},
    {"asof": True, "symbol": "none", "max_age": "2d"},
    {"events": True, "combine": "sum"},
    {"events": True, "combine": "product", "lag": "2d", "max_age": "9d"},
    {"events": True, "combine": "sum", "symbol": "none"},
    {"asof": True, "until": "last"},
    {"asof": True, "period": "period", "max_age": "9d"},
    PERIODS | {"year_to_date": ["x"]},
    {"time": "none"},
]
# The hours of a day's bars, from its midnight, and the settings that go with them.
MARKETS = {
    "daily": (None, {}),
    "intraday": ([10, 15, 24], {"intraday": True}),
    "nights": (
        [-2, 1, 10, 15],
        {"session": ["21:00-02:00", "09:00-15:00"], "stamp": "end", "calendar": "days.parquet"},
    ),
}
DAYS = 40


def random_keys(rng, days, hours, symbols, share):
    """Return some of the rows of a grid of times and symbols. Without hours, the times are dates."""
    times = np.datetime64(day(0)) + np.asarray(days)
    if hours:
        times = (times[:, None] + np.array(hours, "timedelta64[h]")).astype("datetime64[ms]").ravel()
    rows, columns = np.nonzero(rng.random((len(times), symbols)) < share)
    return {"date": times[rows], "symbol": columns}


def joined_table(rng, join, has_times):
    keys = random_keys(rng, range(-12, DAYS + 3), [10, 17] if has_times else None, 1 if "symbol" in join else 7, 0.3)
    if "time" in join:
        keys = {"symbol": np.arange(1, 7)}
    rows = len(keys["symbol"])
    columns = keys | {"x": rng.integers(1, 99, rows) * 1.0}
    if "symbol" in join:
        del columns["symbol"]
    if "until" in join:
        columns["last"] = keys["date"].astype("datetime64[D]") + rng.integers(9, size=rows)
    if "period" in join:
        quarters = np.arange(rows) * 8 // rows + rng.integers(3, size=rows)
        columns["period"] = [f"{2020 + quarter // 4}Q{quarter % 4 + 1}" for quarter in quarters]
    return pa.table(columns).take(rng.permutation(rows))


def assert_join_matches_run(project, join, market, has_times, stored, seed):
    rng = np.random.default_rng(seed)
    hours, bar_settings = MARKETS[market]
    # A long holiday is followed by a valid day without bars. Symbols 4 and 5 are listed late, and 3 is away for long.
    valid = [number for number in range(DAYS) if number % 7 < 5 and not 14 <= number < 25]
    project.table("days", {"date": [day(number) for number in valid]})
    keys = random_keys(rng, [number for number in valid if number != 29], hours, 6, 0.8)
    days = (keys["date"] - np.datetime64(day(0))) / np.timedelta64(1, "D")
    is_kept = np.choose(keys["symbol"], [True, True, True, (days < 3) | (days > 30), days > 9, days > 32])
    bars = pa.table(keys | {"close": rng.random(len(days))}).filter(is_kept)
    bars = bars.set_column(1, "symbol", bars["symbol"].cast(pa.string()))

    path = project.table("joined", joined_table(rng, join, has_times))
    factors = ["close", "x", "matched", *(["period_sum(x, 2)"] if "frequency" in join else [])]
    project.config(input=bar_settings, joins=[{"path": path, "flag": "matched", **join}], factors=factors, gaps="skip")
    assert_pushes_match_run(project, "cpu", bars, stored * len(hours or [0]), seed=seed)


@pytest.mark.parametrize("join", JOINS, ids=lambda join: "-".join(join) or "exact")
def test_each_kind_of_join(project, join):
    assert_join_matches_run(project, join, "daily", has_times=False, stored=5, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("join", JOINS, ids=lambda join: "-".join(join) or "exact")
@settings(max_examples=3)
@given(has_times=st.booleans(), stored=st.integers(2, 14), seed=st.integers(0, 1000))
def test_random_joined_tables(tmp_path_factory, join, market, has_times, stored, seed):
    # With daily bars, an exact join refuses a table that has several rows a day.
    has_times &= market != "daily" or bool({"asof", "events"} & join.keys())
    assert_join_matches_run(Project(tmp_path_factory.mktemp("joins")), join, market, has_times, stored, seed)


def bar(row, **columns):
    return pa.table({"date": [day(row)], "symbol": ["A"], **{name: [value] for name, value in columns.items()}})


def test_joined_tables_are_those_read_at_opening_unless_a_column_is_pushed(project):
    project.bars(one_symbol(close=[1, 2]))
    path = project.table("joined/rates", {"date": [day(0), day(3)], "rate": [10.0, 20.0]})
    project.config(joins=[{"path": path, "asof": True}], factors={"x": "rate + close"})
    with kunbatch.Live(project.file, engine="cpu") as live:
        for folder in ("joined", "bars"):
            shutil.rmtree(project.folder / folder)
        pushes = [bar(2, close=1), bar(3, close=1, RATE=500), bar(4, close=1, rate=None), bar(5, close=1)]
        assert [live.push(bars)["x"][0].as_py() for bars in pushes] == [11, 501, None, 21]


def test_a_pushed_column_cannot_stand_for_earlier_periods(project):
    project.bars(one_symbol(close=[1, 2]))
    path = project.table("filings", {"date": [day(0)] * 2, "period": ["2023Q1", "2023Q2"], "x": [1.0, 2.0]})
    project.config(joins=[{"path": path, **PERIODS}], factors={"total": "period_sum(x, 2)"})
    with kunbatch.Live(project.file, engine="cpu") as live:
        with pytest.raises(kunbatch.UserError) as refusal:
            live.push(bar(2, x=5))
        assert_says(str(refusal.value), "'x'", "earlier periods")
        assert live.push(bar(2))["total"].to_pylist() == [3]


def test_a_long_joined_history_is_cut_down_as_it_is_read(project):
    rng = np.random.default_rng(0)
    times = np.datetime64(day(3), "ms") - np.arange(600_000) * np.timedelta64(1, "s")
    path = project.table("quotes", {"date": times, "x": rng.random(len(times))}, row_group_size=70_000)
    project.config(joins=[{"path": path, "asof": True}], factors=["close + x"])
    pushed = assert_pushes_match_run(project, "cpu", one_symbol(close=[1] * 6), 2)
    assert len(set(pushed.column(2).to_pylist())) == 3
