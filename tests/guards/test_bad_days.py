"""--expect and `checks.require` stop a bad day, and an ordinary month needs no flag."""

import shutil
from datetime import datetime, time, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import ROOT, assert_says, day, read_folder, slow_case, slow_except

pytestmark = pytest.mark.usefixtures("precompiled_operators")

SYMBOLS = 20


def one_day(row, symbols=SYMBOLS, **columns):
    close = 100 + np.random.default_rng(row).random(symbols)
    rare = [1.0 if row % 2 and symbol < 5 else None for symbol in range(symbols)]
    given = {"close": close, "volume": [1.0] * symbols, "dividend": pa.array(rare, pa.float64()), "unused": close}
    return pa.table({"date": [day(row)] * symbols, "symbol": range(symbols), **given, **columns})


def some_null(count):
    return pa.array([None] * count + [1.0] * (SYMBOLS - count), pa.float64())


@pytest.fixture
def history(project):
    """Deliver and run the bars up to row 29."""
    project.bars(pa.concat_tables(map(one_day, range(30))))
    return project


@pytest.mark.parametrize(
    ("tonight", "checks", "said"),
    [
        (one_day(30, 1), {}, "it has 1 bars"),
        (one_day(30, 9), {}, "it has 9 bars"),
        (one_day(30, 10), {}, None),
        (one_day(30, close=some_null(20)), {}, "0 values of 'close'"),
        (one_day(30, close=[np.nan] * 10 + [np.inf] * 10), {}, "0 values of 'close'"),
        (one_day(30, volume=some_null(11)), {}, "9 values of 'volume'"),
        (one_day(30, volume=some_null(10), unused=some_null(20)), {}, None),
        (one_day(30, volume=some_null(3)), {"min_symbols": 0.9}, "17 values of 'volume'"),
        (one_day(30, 6), {"min_symbols": 0.3}, None),
        (one_day(30, close=some_null(20)), {"min_symbols": 0}, None),
    ],
)
def test_expect_needs_half_the_values_of_the_day_before(history, tonight, checks, said):
    history.config(factors=["close * volume + fill(dividend, 0)"], checks=checks).night()
    history.bars(tonight, "tonight.parquet")
    if said:
        assert_says(history.refusal("--expect", day(30), status=3, engine="cpu"), f"{day(30)} is incomplete", said)
    else:
        assert history.night("--expect", day(30))["last_time"] == str(day(30))


def hourly(row, hours, symbols=range(8)):
    cells = [(hour, symbol) for hour in range(10, 10 + hours) for symbol in symbols]
    close = 100 + np.random.default_rng(row).random(len(cells))
    times = [datetime.combine(day(row), time(hour)) for hour, _ in cells]
    return pa.table({"time": times, "symbol": [symbol for _, symbol in cells], "close": close})


def test_expect_counts_the_whole_day_and_knows_an_early_close(project):
    project.bars(pa.concat_tables([hourly(0, 7), hourly(1, 2)]))
    hours = {"stamp": "end", "session": "09:00-16:00"}
    project.config(input=hours, factors=["close"], checks={"min_symbols": 0.9})
    assert "16 bars" in project.refusal("--expect", day(1), status=3)
    calendar = project.table("days", {"date": [day(0), day(1)], "close": [time(16), time(11)]})
    project.config(input=hours | {"calendar": calendar}, factors=["close"], checks={"min_symbols": 0.9})
    assert project.night("--expect", day(1))["rows_written"] == 72


@pytest.mark.parametrize(
    ("tonight", "name"),
    [
        (one_day(30, close=one_day(29)["close"]), "moved"),
        (one_day(30, close=pc.multiply(one_day(30)["close"], 100)), "same_unit"),
    ],
)
def test_the_nightly_example_stops_a_copy_of_yesterday_and_prices_in_cents(
    history, any_engine, monkeypatch, tonight, name
):
    sessions = history.table("sessions", {"date": [day(row) for row in range(40)]})
    monkeypatch.setenv("BARS", "bars")
    monkeypatch.setenv("SESSIONS", sessions)
    history.file.write_text((ROOT / "configs" / "nightly.yaml").read_text().replace("factors/nightly/", "out"))
    history.night(engine=any_engine)
    history.bars(tonight, "tonight.parquet")
    message = history.refusal(status=3, engine=any_engine)
    assert_says(message, f"`checks.require.{name}` failed: at {day(30)}", "20 of 20 rows")
    history.bars(one_day(30), "tonight.parquet")
    assert history.night(engine=any_engine)["last_time"] == str(day(30))


def test_a_condition_counts_only_new_rows_that_are_written_and_passes_where_it_is_missing(history, engine, in_process):
    keys = {"factors": ["close"], "output": {"where": "symbol > 0"}, "post": "x * 0"}
    history.config(**keys).night(engine=engine)
    history.config(**keys, checks={"require": {"no dividend": "dividend == 0"}})
    assert history.night(engine=engine)["files"] == []
    history.bars(one_day(30, dividend=[1.0] + [None] * 19), "30.parquet")
    assert history.night(engine=engine)["last_time"] == str(day(30))
    history.bars(pa.concat_tables([one_day(31), one_day(32)]), "31.parquet")
    for options in ([], ["--chunk-rows", 1], in_process(3)):
        message = history.refusal(*options, status=3, engine=engine)
        assert_says(message, "no dividend", f"at {day(31)}", "4 of 19 rows, first for 1")
    assert read_folder(history.out).column_names == ["date", "symbol", "= close"]


@pytest.mark.parametrize(
    ("require", "words"),
    [({"c": "lead(close, 1) > 0"}, "would see the future"), ({"c": "clsoe > 0"}, "'close'"), (["close"], "mapping")],
)
def test_a_bad_condition(history, require, words):
    assert words in history.config(factors=["close"], checks={"require": require}).refusal()


@pytest.mark.parametrize("has_state", [True, slow_case(False)])
@pytest.mark.parametrize("any_engine", slow_except(["cpu", "cuda", "polars"], "polars"), indirect=True)
def test_an_ordinary_month_needs_no_flag(project, any_engine, has_state):
    """Appends, corrections, a listing, a delisting, a half day, and a filing each week."""

    def night(row):
        if not has_state:
            shutil.rmtree(project.state, ignore_errors=True)
        filed = [(day(week), symbol) for week in range(0, row + 1, 7) for symbol in range(7)]
        dates, symbols = zip(*filed, strict=True)
        project.table("filings", {"date": dates, "symbol": symbols, "book": range(1, len(filed) + 1)})
        return project.night("--expect", day(row), engine=any_engine)

    project.config(
        input={"on_duplicate": "last"},
        joins=[{"path": "filings.parquet", "asof": True}],
        output={"start": day(3), "where": "close < 1000", "restate": "5d", "partition": "month"},
        checks={"require": {"moved": "cs_mean(close == delay(close, 1)) < 0.5"}},
        factors={"value": "rank(book / ts_mean(close, 5))", "trend": "ema(close, 4)"},
        labels={"next": "lead(close, 9) / close"},
    )
    project.bars(pa.concat_tables(hourly(row, 6) for row in range(7)), "00.parquet")
    night(6)
    for row in (row for row in range(7, 36) if day(row).weekday() < 5):
        symbols = [symbol for symbol in range(9) if (symbol != 8 or row >= 15) and (symbol != 2 or row < 22)]
        project.bars(hourly(row, 3 if row == 24 else 6, symbols), f"{row:02}.parquet")
        if correction := {10: 55.0, 17: 5000.0}.get(row):
            when = datetime.combine(day(row) - timedelta(1), time(12))
            project.bars({"time": [when], "symbol": [1], "close": [correction]}, f"{row:02}_fix.parquet")
        assert bool(night(row)["restated"]) == bool(correction)
    project.assert_as_if_rebuilt(engine=any_engine)
