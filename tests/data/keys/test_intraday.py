"""Intraday bars: market hours, resampling, and output with one row a day."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, SHARED, assert_bit_identical, assert_says, needs_shared, one_symbol, read_folder

pytestmark = pytest.mark.usefixtures("precompiled_operators")

_ = None
NEW_YORK = "America/New_York"
ZONES = {"stored": "UTC", "market": NEW_YORK}
REGULAR = {"timezone": ZONES, "stamp": "end", "session": "09:30-16:00"}
COUNT = {"bars": "cumsum(close * 0 + 1, reset=new_day())", "minute": "minute_of_day()"}


def bars_at(times, symbol="A", **columns):
    return pa.table(
        {"time": times, "symbol": [symbol] * len(times), "close": np.arange(1.0, len(times) + 1), **columns}
    )


def every(minutes, start, days):
    return [start + timedelta(minutes=minute) for minute in range(0, days * 1440, minutes)]


def daily(project, *options, engine="polars", factors=COUNT, **keys):
    result = project.config(input=keys, output={"every": "day"}, factors=factors).run("--full", *options, engine=engine)
    assert result.schema.field(0).type == pa.date32()
    return [(str(row.pop("time")), *list(row.values())[1:]) for row in result.to_pylist()]


def in_zone(times, zone):
    return [moment.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)) for moment in times]


@pytest.mark.parametrize("start", [datetime(2024, 3, 9), datetime(2024, 11, 2)], ids=["spring", "autumn"])
@pytest.mark.parametrize(("stamp", "last_minute"), [("end", 960), ("start", 930)])
def test_a_session_keeps_its_hours_when_daylight_saving_changes(project, start, stamp, last_minute):
    utc = every(30, start, 3)
    expected = [(str(start.date() + timedelta(days)), 13, last_minute) for days in range(3)]
    stored = [
        (utc, ZONES),
        (in_zone(utc, "Asia/Tokyo"), NEW_YORK),
        (in_zone(utc, NEW_YORK), None),
        ([moment.isoformat() for moment in in_zone(utc, NEW_YORK)], NEW_YORK),
        ([moment.replace(tzinfo=None) for moment in in_zone(utc, "Asia/Tokyo")], ZONES | {"stored": "Asia/Tokyo"}),
        (utc, None),
    ]
    for times, zones in stored:
        project.bars(bars_at(times))
        assert daily(project, stamp=stamp, session="09:30-16:00", **({"timezone": zones} if zones else {})) == expected


def test_times_are_written_as_they_are_stored_and_filed_under_the_markets_day(project):
    project.bars(bars := bars_at([datetime(2024, 1, 2, 23), datetime(2024, 1, 3, 1), datetime(2024, 1, 3, 15)]))
    result = project.config(input={"timezone": ZONES}, factors=COUNT).run()
    assert result["time"].equals(bars["time"]) and result["bars"].to_pylist() == [1, 2, 1]
    assert pq.read_metadata(project.out / "2024-01-02.parquet").num_rows == 2


def test_midnights_are_dates_which_no_zone_moves(project):
    project.bars(bars_at([datetime(2024, 2, 1, tzinfo=UTC), datetime(2024, 2, 2, tzinfo=UTC)]))
    project.config(input={"timezone": NEW_YORK, "stamp": "end"}, factors=COUNT).run()
    assert list(project.snapshot()) == ["2024-02.parquet"]


def test_a_bar_that_ends_at_midnight_closes_its_day(project):
    project.bars(bars_at(every(60, datetime(2024, 1, 1, 1), 2)))
    assert daily(project, stamp="end") == [("2024-01-01", 24, 0), ("2024-01-02", 24, 0)]


def test_sessions_with_a_break_and_over_midnight(project):
    project.bars(bars_at(every(30, datetime(2024, 1, 1, 16), 2)))
    two = [("2024-01-02", 4, 900), ("2024-01-03", 4, 900)]
    assert daily(project, stamp="end", session=["09:30-11:30", "13:00-15:00"], resample="1h") == two
    assert daily(project, stamp="end", session=["21:00-01:00", "09:00-15:00"]) == [(d, 20, m) for d, n, m in two]
    assert daily(project, stamp="end", session="21:00-15:00", resample="1d") == [(d, 1, m) for d, n, m in two]


@pytest.mark.parametrize(
    "closes",
    [[time(16), time(13), _], [datetime(2024, 11, 27, 21, tzinfo=UTC), datetime(2024, 11, 29, 18, tzinfo=UTC), _]],
)
def test_a_half_day_ends_with_its_last_bar_or_when_the_calendar_says(project, closes):
    days = [date(2024, 11, 27), date(2024, 11, 29), date(2024, 12, 2)]
    times = [moment for moment in every(30, datetime(2024, 11, 27), 6) if moment.date() in days]
    expected = [("2024-11-27", 7, 960), ("2024-11-29", 4, 780), ("2024-12-02", 7, 960)]
    project.bars(bars_at([moment for moment in times if moment.day != 29 or moment.time() <= time(18)]))
    assert [row[:2] for row in daily(project, **REGULAR, resample="1h")] == [row[:2] for row in expected]
    # With trades after the close.
    project.bars(bars_at(times))
    calendar = project.table("sessions", {"date": days, "close": closes})
    assert daily(project, **REGULAR, resample="1h", calendar=calendar) == expected


def test_the_hour_that_comes_twice_makes_two_bars(project):
    project.bars(bars_at(every(30, datetime(2024, 11, 3, 4), 2)[:50]))
    assert daily(project, timezone=ZONES, stamp="start", resample="1h") == [("2024-11-03", 25, 23 * 60)]
    assert daily(project, timezone=ZONES, stamp="start", resample="1d") == [("2024-11-03", 1, 0)]


@pytest.mark.parametrize(("stamp", "first", "labels"), [("end", 31, [33, 36]), ("start", 30, [30, 33])])
def test_resampling_by_hand(project, any_engine, stamp, first, labels):
    columns = {
        "open": [_, 2, 3, 4],
        "high": [5, 9, np.inf, 1],
        "low": [3, 1, 2, _],
        "volume": [1, 3, _, 0],
        "amount": [2.0**24, 1, 1, _],
        "VWAP": [10.0, 20, 99, 7],
        "venue": ["a", "b", _, "c"],
    }
    times = [datetime(2024, 1, 2, 9, first + minute) for minute in range(4)]
    project.bars(bars_at(times, **columns).take([2, 0, 3, 1]))
    factors = {"o": "open", "h": "high", "l": "low", "c": "close", "a": "amount", "p": "price"}
    settings = {"stamp": stamp, "resample": "3m", "columns": {"price": "vwap"}}
    project.config(input=settings, output={"keep": ["volume", "venue"]}, factors=factors)
    assert project.run(engine=any_engine).drop(["symbol"]).to_pydict() == {
        "time": [datetime(2024, 1, 2, 9, minute) for minute in labels],
        **{"volume": [4, 0], "venue": ["b", "c"], "o": [2, 4], "h": [9, 1], "l": [1, _], "c": [3, 4]},
        **{"a": [2**24 + 2, _], "p": [17.5, _]},
    }


def test_a_correction_replaces_its_minute_before_resampling(project):
    times = [datetime(2024, 1, 2, 9, minute) for minute in (31, 32)]
    project.bars(bars_at(times, volume=[1, 2]))
    project.bars(bars_at(times[:1], volume=[5]), "fix.parquet")
    keys = {"stamp": "end", "resample": "5m"}
    assert "'A' at 2024-01-02T09:31:00 is in both" in project.config(input=keys, factors=["volume"]).refusal()
    assert daily(project, factors={"v": "volume", "c": "close"}, on_duplicate="last", **keys) == [("2024-01-02", 7, 2)]


@pytest.fixture
def minutes(project):
    """Three days of four symbols, each of which ends a day at its own time."""
    rng, times = np.random.default_rng(0), every(10, datetime(2024, 1, 30, 12), 3)
    tables = [
        bars_at(times, symbol, volume=rng.random(len(times)), venue=rng.choice([*"xyz"], len(times)))
        for symbol in "ABCD"
    ]
    table = pa.concat_tables(tables)
    project.bars(table := table.filter(rng.random(len(table)) < 0.3))
    return table


@pytest.mark.parametrize("chunk_rows", [1, 7, 1000])
def test_every_day_is_each_symbols_last_row_of_the_day(project, engine, minutes, chunk_rows):
    keys = {"input": REGULAR, "factors": {"f": "ts_sum(volume, 3, min_periods=1)"}, "labels": {"y": "lead(volume, 2)"}}
    output = {"keep": ["venue"], "mask": 33}
    whole = pl.from_arrow(project.config(**keys, output=output).run(engine=engine))
    expected = (
        whole.with_columns(pl.col("time").dt.date()).unique(["time", "symbol"], keep="last").sort("time", "symbol")
    )
    project.config(**keys, output=output | {"every": "day", "where": "f > 0.7"})
    result = project.run("--full", "--chunk-rows", chunk_rows, engine=engine)
    assert 0 < len(result) < len(expected) and pl.from_arrow(result).equals(expected.filter(pl.col("f") > 0.7))
    assert project.validate(engine, "--written", status=0)["written"] == []


def test_a_daily_output_goes_on_each_night_and_is_checked_by_day(project, minutes):
    def deliver(until, symbols="ABCD"):
        project.bars(minutes.filter([t < until and (t.day < 31 or s in symbols) for t, s in rows]))

    rows = list(zip(minutes["time"].to_pylist(), minutes["symbol"].to_pylist(), strict=True))
    checks, factors = {"min_symbols": 0.6, "max_missing": 0}, {"f": "cumsum(volume, reset=new_day())"}
    project.config(input=REGULAR, output={"every": "day"}, checks=checks, factors=factors)
    deliver(datetime(2024, 1, 31))
    assert project.night()["last_time"] == "2024-01-30"
    deliver(datetime(2024, 2, 1), "A")
    assert "2024-01-31 has 1 symbols, and 2024-01-30 has" in project.refusal(engine="cpu", status=3)
    deliver(datetime(2024, 2, 1))
    assert project.night("--expect", "2024-01-31")["restated"] == 0
    deliver(datetime(2024, 2, 1, 19))
    assert project.night()["files"] == ["2024-02.parquet"]
    # The day was not yet over.
    deliver(datetime(2024, 2, 2))
    assert project.night()["restated"] == 4
    project.assert_as_if_rebuilt()
    assert project.night("--until", "2024-01-30")["rows_computed"] == 0


def test_a_days_minutes_become_a_table_that_another_config_joins(project, minutes):
    factors = {"total": "cumsum(volume, reset=new_day())"}
    totals = project.config(input=REGULAR, output={"every": "day"}, factors=factors).run()
    project.out.rename(project.folder / "daily")
    project.bars(totals.select(["time", "symbol"]), "../days/0.parquet")
    assert_bit_identical(
        project.config(input="days", joins=["daily"], factors={"f": "total"}).run().rename_columns(totals.column_names),
        totals,
    )

    result = project.config(input=REGULAR, joins=["daily"], factors={"f": "total"}).run("--full")
    known = {(row["time"] + timedelta(1), row["symbol"]): row["total"] for row in totals.to_pylist()}
    assert result["f"].to_pylist() == [known.get((row["time"].date(), row["symbol"])) for row in result.to_pylist()]


@needs_shared
def test_spy_minutes_give_twenty_days_as_in_plain_polars(project, any_engine):
    file, local = SHARED / "data" / "spy_minutes.parquet", pl.col("time")
    project.file.write_text((ROOT / "configs" / "realised_variance.yaml").read_text() + "precision: float64\n")
    project.summary("--input", file, "--output", project.out, engine=any_engine)

    before = pl.col("close").shift().fill_null(pl.col("open"))
    expected = (
        pl.read_parquet(file)
        .with_columns(local.dt.replace_time_zone("UTC").dt.convert_time_zone(NEW_YORK))
        .filter(local.dt.time().is_between(time(9, 30), time(16), closed="right"))
        .group_by_dynamic("time", every="5m", closed="right", label="right")
        .agg(pl.first("open"), pl.last("close"), pl.sum("volume"))
        .group_by(local.dt.date(), maintain_order=True)
        .agg(
            realised_variance=(pl.col("close") / before).log().pow(2).sum(),
            session_volume=pl.sum("volume"),
            session_close=pl.last("close"),
        )
    )
    result = pl.from_arrow(read_folder(project.out))
    exact = ["time", "session_volume", "session_close"]
    assert len(result) == 20 and result[exact].equals(expected[exact])
    np.testing.assert_allclose(result["realised_variance"], expected["realised_variance"], rtol=1e-13)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"session": "09:30-16:00"}, ["`session` needs `stamp`", "stamp: end"]),
        ({"resample": "5m"}, ["`resample` needs `stamp`"]),
        ({"timezone": NEW_YORK}, ["no zone", "{stored: UTC, market: America/New_York}"]),
        ({"timezone": "America/NewYork"}, ["a time zone", "'America/New_York'"]),
        ({"timezone": "../../etc/passwd"}, ["a time zone"]),
        ({"timezone": {"stored": "UTC"}}, ["no `market`"]),
        (REGULAR | {"session": "9.30 to 16"}, ["'9.30 to 16'", "09:30-16:00"]),
        (REGULAR | {"session": ["09:00-12:00", "11:00-15:00"]}, ["within 24 hours"]),
        (REGULAR | {"session": "01:00-02:00"}, ["no bar of bars is inside", "timezone"]),
        (REGULAR | {"resample": "0m"}, ["above 0"]),
        (REGULAR | {"resample": "5"}, ["length of time"]),
        (REGULAR | {"resample": "5m", "columns": {"close": "vwap"}, "path": "days"}, ["need times of day", "days/0"]),
        (REGULAR | {"resample": "5m", "columns": {"close": "absent"}}, ["no column 'absent'"]),
    ],
)
def test_bad_market_hours_name_their_cause(project, keys, words):
    project.bars(bars_at([datetime(2024, 1, 2, 15)], vwap=[1]))
    project.table("days/0", one_symbol(vwap=[1]))
    assert_says(project.config(input=keys, factors=["close"]).refusal(), *words)


def test_vwap_is_not_resampled_without_volume(project):
    project.bars(bars_at([datetime(2024, 1, 2, 15)], vwap=[1]))
    message = project.config(input=REGULAR | {"resample": "5m"}, factors=["vwap"]).refusal()
    assert_says(message, "weights vwap by volume", "no column 'volume'")
