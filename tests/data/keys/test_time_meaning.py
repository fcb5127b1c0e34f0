"""Whether times are dates or instants, and in which zone. Row 0 is Monday, 29 January 2024."""

import json
import os
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_says, cli, day, process, read_folder
from hypothesis import given, settings
from hypothesis import strategies as st

import kunbatch
from kunbatch.data.keys.zones import to_instants, to_local

pytestmark = pytest.mark.usefixtures("precompiled_operators")

pd = pytest.importorskip("pandas")
_ = None
NEW_YORK, TOKYO, LONDON = "America/New_York", "Asia/Tokyo", "Europe/London"
DAILY = {"every": "day"}


def at(row, hour=0, minute=0, zone=None):
    return datetime.combine(day(row), time(hour, minute), zone and ZoneInfo(zone))


def rows(times, symbol="A", name="close", first=1):
    return {"date": times, "symbol": [symbol] * len(times), name: np.arange(len(times), dtype=float) + first}


def as_text(times):
    return [moment.isoformat() for moment in times]


def as_utc(times):
    return [moment.astimezone(UTC) for moment in times]


def as_epochs(times, per_second=1000):
    return [int(moment.timestamp()) * per_second for moment in times]


ZONES = [NEW_YORK, "Australia/Lord_Howe", "America/Sao_Paulo", "Asia/Kolkata", "Pacific/Apia", "US/Eastern"]


@settings(max_examples=60)
@given(st.sampled_from(ZONES), st.integers(1900, 2200))
def test_local_times_agree_with_zoneinfo(name, year):
    zone, start = ZoneInfo(name), datetime(year, 1, 1, tzinfo=UTC)
    instants = [start + timedelta(minutes=minutes) for minutes in range(0, 366 * 1440, 97)]
    local = [instant.astimezone(zone) for instant in instants]
    stored = np.array(as_epochs(instants, 10**9))
    wall = np.array(as_epochs([moment.replace(tzinfo=UTC) for moment in local], 10**9))
    assert np.array_equal(to_local(stored, name), wall)
    for fold, which in enumerate(["earliest", "latest"]):
        assert to_instants(wall, name, which).tolist() == as_epochs(
            [moment.replace(fold=fold) for moment in local], 10**9
        )


def test_a_local_time_that_daylight_saving_skips_is_the_instant_of_the_change():
    (skipped,), (change,) = (as_epochs([datetime(2024, 3, 10, *t, tzinfo=UTC)], 10**9) for t in ((2, 30), (7, 0)))
    assert to_instants(np.array([skipped]), NEW_YORK).tolist() == [change]


def test_a_zone_needs_no_database_of_the_system(project):
    project.bars(rows(pa.array([at(0, 15, 30, "UTC")], pa.timestamp("us", "US/Eastern"))))
    project.config(input={"timezone": "Asia/Calcutta"}, factors={"f": "minute_of_day()"})
    assert process("run", project.file, "--engine", "polars", env=os.environ | {"PYTHONTZPATH": ""}).returncode == 0
    assert read_folder(project.out)["f"].to_pylist() == [21 * 60]


def test_a_zone_that_does_not_exist_is_named(project):
    project.bars(rows(pa.array([0], pa.timestamp("us", "Mars/Olympus"))))
    assert_says(project.config(factors=["close"]).refusal(), "bars.parquet", "'Mars/Olympus'")


# These times span the days on which daylight saving starts in New York and in London.
SPRING = [row for row in range(38, 66) if row % 7 < 5]


@pytest.mark.parametrize("stored", [list, as_text])
@pytest.mark.parametrize("market", [{}, {"timezone": TOKYO}])
def test_each_exchanges_midnights_are_one_date_night_after_night(project, engine, stored, market):
    def deliver(name, days, zones):
        for number, zone in enumerate(zones):
            project.bars(
                rows(stored([at(row, zone=zone) for row in days]), zone, first=100 * number), f"{name}{number}.pq"
            )

    deliver("a", SPRING[:3], [NEW_YORK])
    project.config(input=market, gaps="skip", factors={"f": "rank(close)", "g": "cumsum(close)"}).night(engine=engine)
    zones = [NEW_YORK, LONDON, TOKYO, "Pacific/Auckland"]
    for name, days in (("b", SPRING[3:-1]), ("c", SPRING[-1:])):
        deliver(name, days, zones)
        assert project.night(engine=engine)["restated"] == 0
    project.bars(rows(stored([at(SPRING[-1], zone=NEW_YORK)]), NEW_YORK, first=999), "c0.pq")
    assert project.night(engine=engine)["restated"] == 4
    project.assert_as_if_rebuilt(engine=engine)
    result = read_folder(project.out)
    assert result["date"].unique().to_pylist() == list(map(day, SPRING))
    assert sorted(result["f"].to_pylist()[3:7]) == [0.25, 0.5, 0.75, 1]


def test_zones_with_the_same_offsets_are_one_zone(project):
    for number, zone in enumerate([NEW_YORK, "US/Eastern"]):
        project.bars(rows([at(0, zone=zone)], zone), f"{number}.parquet")
    assert project.config(factors=["close"]).run().schema.field(0).type == pa.timestamp("us", NEW_YORK)


def test_a_frame_of_several_zones_meets_too():
    frame = pd.concat(pd.DataFrame(rows([at(0, zone=zone)], zone, first=n)) for n, zone in enumerate([TOKYO, NEW_YORK]))
    assert kunbatch.compute(frame, {"f": "rank(close)"}, engine="polars")["f"].tolist() == [0.5, 1]


def test_midnights_that_were_converted_to_one_zone_get_no_cross_section(project):
    for zone in (TOKYO, NEW_YORK):
        project.bars(rows(as_utc([at(row, zone=zone) for row in range(5)]), zone), f"{zone}.parquet")
    message = project.config(gaps="skip", factors=["rank(close)"]).refusal()
    assert_says(message, "one bar a day", TOKYO, NEW_YORK, "never share a cross-section")
    assert len(project.config(gaps="skip", factors=["delta(close, 1)"]).run()) == 10
    assert len(project.config(gaps="skip", input={"intraday": True}, factors=["rank(close)"]).run("--full")) == 10


def test_text_is_counted_in_its_own_offset(project):
    project.bars(rows(as_text([at(row, hour, zone="Asia/Shanghai") for row in (3, 4) for hour in (7, 15)])))
    project.config(factors={"f": "minute_of_day()"}, labels={"y": "close"})
    assert project.run()["f"].to_pylist() == [420, 900] * 2
    assert sorted(project.snapshot()) == ["2024-02-01.parquet", "2024-02-02.parquet"]
    report = json.loads(cli("report", project.file, "--start", day(4), "--json").stdout)
    assert report["start"] == "2024-02-01T23:00:00+00:00"


@pytest.mark.parametrize("keys", [{}, {"session": "09:30-16:00"}, {"session": "09:30-16:00", "resample": "2h"}])
def test_offsets_follow_local_time_as_the_zone_would(project, keys):
    times = [at(row, hour, 45, NEW_YORK) for row in SPRING for hour in (9, 15, 21)]
    factors, results = {"f": "minute_of_day()", "g": "cumsum(close, reset=new_day())"}, []
    for stored in (as_text, list):
        project.bars(rows(stored(times[:7])))
        (project.folder / "bars" / "later.parquet").unlink(missing_ok=True)
        project.config(input={"stamp": "end", **keys}, output=DAILY, factors=factors).night("--full")
        project.bars(rows(stored(times[7:])), "later.parquet")
        project.night()
        project.assert_as_if_rebuilt()
        results.append(read_folder(project.out))
    assert results[0].equals(results[1]) and results[0]["date"].to_pylist() == list(map(day, SPRING))


@pytest.mark.parametrize("stored", [list, as_text])
def test_times_of_several_zones_need_the_markets_once_days_count(project, stored):
    for zone, hour in ((LONDON, 15), (NEW_YORK, 10)):
        project.bars(rows(stored([at(0, hour, zone=zone), at(0, hour + 1, zone=zone)]), zone), f"{zone}.parquet")
    assert len(project.config(factors=["rank(close)"]).run()["date"].unique()) == 2
    count_days = [
        {"output": DAILY},
        {"input": {"stamp": "end", "resample": "1h"}},
        {"labels": {"y": "minute_of_day()"}},
    ]
    for keys in count_days:
        assert_says(project.config(factors=["close"], **keys).refusal("--full"), "several zones", "`input.timezone`")
    assert len(project.config(input={"timezone": LONDON}, output=DAILY, factors=["close"]).run("--full")) == 2


def seen(project, table, **join):
    project.config(joins=[{"path": project.table("t", table), **join}], factors={"f": "x"})
    return project.run("--full")["f"].to_pylist()


@pytest.mark.parametrize("chunk", ["one file", "out of order by day"])
def test_joined_text_waits_for_the_end_of_its_own_day(project, chunk):
    project.bars(rows(list(map(day, range(5)))))
    times = ["2024-01-31T10:30+11:00"] if chunk == "one file" else ["2024-01-31T10:30+11:00", "2024-01-30T23:45Z"]
    expected = [_, _, _, 1, _] if chunk == "one file" else [_, _, 2, 1, _]
    assert seen(project, rows(times, name="x"), events=True) == expected
    assert seen(project, rows(["2024-01-31T00:00:00+11:00", "2024-02-01T00:00-05:00"], name="x")) == [_, _, 1, 2, _]


def test_a_joined_time_waits_for_the_bars_in_the_easternmost_zone(project):
    for zone in (NEW_YORK, TOKYO):
        project.bars(rows([at(row, zone=zone) for row in range(3)], zone), f"{zone}.parquet")
    # Tokyo has been open on Tuesday for an hour.
    assert seen(project, {"date": [at(0, 20, zone=NEW_YORK)], "x": [1]}, asof=True) == [_, _, _, _, 1, 1]


SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}
IN_UTC = {"typed": (as_utc, {}, {}), "epochs": (as_epochs, {}, {"time_unit": "ms"}), "spark": (as_utc, SPARK, {})}
IN_UTC["text"] = (lambda times: as_text(as_utc(times)), {}, {})


@pytest.mark.parametrize("form", IN_UTC)
@pytest.mark.parametrize("zone", [TOKYO, NEW_YORK])
def test_a_local_midnight_in_utc_needs_its_zone_once_days_count(project, form, zone):
    stored, options, source = IN_UTC[form]
    project.bars(rows(stored([at(row, zone=zone) for row in range(5)])), **options)
    assert len(project.config(input=source, factors=["delta(close, 1)"]).run()) == 5

    dated = project.table("t", rows(list(map(day, range(5))), name="x"))
    count_days = [
        {"joins": [dated]},
        {"output": DAILY},
        {"labels": {"y": "new_month()"}},
        {"input": {"calendar": dated}},
    ]
    for keys in count_days:
        project.config(**keys | {"input": source | keys.get("input", {})}, factors=["close"])
        assert_says(project.refusal("--full"), "one time a day", "`input.timezone")
    settled = source | {"timezone": zone, "calendar": dated}
    project.config(input=settled, joins=[dated], factors={"f": "x"}, labels={"y": "close"})
    assert project.run("--full")["f"].to_pylist() == [1, 2, 3, 4, 5]
    assert sorted(project.snapshot()) == ["2024-01.parquet", "2024-02.parquet"]
    assert cli("report", project.file).exit_code == 0


@pytest.mark.parametrize("zone", [TOKYO, NEW_YORK])
def test_joined_local_midnights_in_utc_are_neither_early_nor_late(project, zone):
    daily = project.table("t", rows(as_epochs([at(row, zone=zone) for row in range(3)]), name="x"))
    keys = {"joins": [{"path": daily, "time_unit": "ms", "timezone": "UTC", "asof": True}], "factors": {"f": "x"}}
    minutes = [at(row, hour, zone=zone) for row in range(3) for hour in (10, 14)]
    for times, expected in ((list(map(day, range(3))), [1, 2, 3]), (as_utc(minutes), [_, _, 1, 1, 2, 2])):
        project.bars(rows(times))
        if zone == TOKYO and len(times) == 3:
            assert project.config(**keys).run()["f"].to_pylist() == expected
        else:
            assert_says(project.config(**keys).refusal("--full"), "t.parquet", "local midnights", "`input.timezone`")
        assert project.config(input={"timezone": zone}, **keys).run("--full")["f"].to_pylist() == expected
    # In the bars' own zone they are no midnights.
    project.bars(rows([minute.astimezone(ZoneInfo(LONDON)) for minute in minutes]))
    assert project.config(**keys).run("--full")["f"].to_pylist() == [1, 1, 2, 2, 3, 3]


def test_int96_from_pandas_is_not_taken_for_utc(project):
    (project.folder / "bars").mkdir()
    pd.DataFrame(rows([at(0, 10), at(0, 11)])).to_parquet(project.folder / "bars" / "0.parquet", flavor="spark")
    assert "{stored: UTC" in project.config(input={"timezone": NEW_YORK}, factors=["close"]).refusal()


MIDNIGHTS = [at(row) for row in range(8)]
STRAYS = {
    "tonight": (MIDNIGHTS, [at(8, 16)]),
    "a day twice": (MIDNIGHTS, [at(3, 16)]),
    "on the first day": (MIDNIGHTS, [at(0, 16)]),
    "before the first day": (MIDNIGHTS, [at(-1, 16)]),
    "after one row": (MIDNIGHTS[:1], [at(1, 16)]),
    "from now on": (MIDNIGHTS[:2], [at(row, 16) for row in range(2, 30)]),
    "another vendor": (MIDNIGHTS[:3], [at(row, 16) for row in range(-5, 30)]),
    "among dates": ([midnight.date() for midnight in MIDNIGHTS], [at(8, 16)]),
}


@pytest.mark.parametrize("case", STRAYS)
@pytest.mark.parametrize("table", ["bars", "t"])
def test_a_time_of_day_among_midnights_is_refused_and_changes_nothing(project, case, table):
    dates, strays = STRAYS[case]
    project.bars(rows(dates))
    project.table("t/0", rows(dates, name="x"))
    project.config(joins=[{"path": "t", "asof": True}], factors={"f": "x"}).night()
    project.table(f"{table}/stray", rows(strays, name="close" if table == "bars" else "x"))
    switch = "`input.intraday: true`" if table == "bars" else "the join's `intraday: true`"
    assert_says(project.refusal(engine="cpu"), f"{table}/stray.parquet", strays[0].isoformat(), switch)
    project.config(input={"intraday": True}, joins=[{"path": "t", "asof": True, "intraday": True}], factors={"f": "x"})
    project.night()
    project.assert_as_if_rebuilt()


@pytest.mark.parametrize("hours", [1, 8, 12])
def test_continuously_traded_bars_have_midnights_that_are_no_strays(project, hours):
    times = [at(0) + timedelta(hours=hours * step) for step in range(7)]
    for count in range(2, len(times) + 1):
        project.bars(rows(times[:count]))
        assert seen(project, rows(times[:count], name="x")) == list(range(1, count + 1))


NIGHTS = {"stamp": "end", "session": ["21:00-02:30", "09:00-15:00"]}


def trading_day(row, night_before):
    return [at(night_before, 22), at(night_before + 1, 1), at(row, 10), at(row, 15)]


# Monday is row 7, and Wednesday a holiday.
FUTURES = [*trading_day(4, 3), *trading_day(7, 4), *trading_day(8, 7), *trading_day(10, 8)]


@pytest.mark.parametrize(
    "keys", [{}, {"resample": "1d"}, {"resample": "1d", "stamp": "start"}, {"session": "21:00-15:00"}]
)
def test_a_night_belongs_to_the_next_valid_day(project, engine, keys):
    times = [moment - timedelta(minutes=1) for moment in FUTURES]
    calendar = project.table("days", {"date": list(map(day, [4, 7, 8, 10]))})
    factors = {"f": "cumsum(volume, reset=new_day())"}
    project.config(input=NIGHTS | {"calendar": calendar} | keys, output=DAILY, factors=factors)
    for count in (5, 6, len(times)):
        project.bars(rows(times[:count], name="volume"))
        project.night(engine=engine)
    project.assert_as_if_rebuilt(engine=engine)
    expected = {"date": list(map(day, [4, 7, 8, 10])), "f": [10, 26, 42, 58]}
    assert read_folder(project.out).drop(["symbol"]).to_pydict() == expected


def test_nights_with_empty_days_joins_and_a_corrected_calendar(project):
    project.bars(rows([*trading_day(4, 3), *trading_day(7, 4), *trading_day(9, 8), at(9, 22)]))
    calendar = project.table("days", {"date": list(map(day, [4, 7, 8, 9, 10, 11]))})
    joins = [project.table("t", rows([day(4)], name="x"))]
    project.config(
        input=NIGHTS | {"calendar": calendar}, joins=joins, factors={"f": "x", "g": "delay(close, 5)"}
    ).night()
    result = read_folder(project.out).to_pydict()
    assert result["f"][4:8] == [_, 1, 1, 1] and result["g"][8] == 8
    project.table("days", {"date": list(map(day, [4, 7, 8, 9, 11]))})
    assert project.night()["files_removed"] == [f"{day(10)}.parquet"]
    assert pq.read_metadata(project.out / f"{day(11)}.parquet").num_rows == 1

    project.bars(rows([at(5, 10)]), "saturday.parquet")
    assert_says(project.refusal(), "saturday.parquet", "no day of `input.calendar`")


def test_fridays_night_needs_a_calendar_unless_saturday_is_open(project):
    project.bars(rows(FUTURES))
    assert len(project.config(input=NIGHTS, factors=["delta(close, 1)"]).run()) == len(FUTURES)
    project.config(input=NIGHTS, output=DAILY, factors=["close"])
    assert_says(project.refusal("--full"), "2024-02-02T22:00:00", "Saturday", "`input.calendar`")
    project.bars(rows([at(5, 10)]), "saturday.parquet")
    assert day(5) in project.run("--full")["date"].to_pylist()


@pytest.mark.parametrize(
    ("times", "unit", "words"),
    [
        (as_epochs([at(9, zone="UTC")], 1000), "us", ["1970-01-20", "count ms", "time_unit"]),
        (as_epochs([at(9, zone="UTC")], 1), "ms", ["count s"]),
        (as_epochs([at(9, zone="UTC")], 10**6), "ns", ["count us"]),
        (as_epochs([at(9, zone="UTC")], 10**6), "ms", ["`time_unit` is ms"]),
        ([19750 * 86_400_000], "us", ["1970-01-20T18:00:00", "count ms"]),
        ([20240207], "s", ["yyyymmdd"]),
        ([19760], "s", ["days"]),
        (pa.array(as_epochs([at(9, zone="UTC")]), pa.timestamp("ns")), "ms", ["count ms"]),
    ],
)
@pytest.mark.parametrize("keys", [{}, {"stamp": "start", "session": "00:00-00:01"}])
def test_epochs_in_the_wrong_unit_are_named(project, times, unit, words, keys):
    right = as_epochs([at(row, zone="UTC") for row in range(3)], {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit])
    project.bars(rows(right))
    project.config(input={"time_unit": unit, **keys}, factors=["close"]).run()
    project.bars(rows(times), "wrong.parquet")
    assert_says(project.refusal(), "wrong.parquet", *words)


def test_real_times_of_1970_and_counts_of_rows_are_no_wrong_unit(project):
    for year in (1969, 1970):
        history = [datetime(year, 1, number, tzinfo=ZoneInfo(NEW_YORK)) for number in (5, 6)]
        project.bars(rows(as_epochs(history)), f"{year}.parquet")
    result = project.config(input={"time_unit": "ms", "timezone": NEW_YORK}, output=DAILY, factors=["close"]).run()
    assert result["date"][-1].as_py() == date(1970, 1, 6)
    assert len(kunbatch.compute(pa.table(rows(range(9000))), {"f": "close"}, time_unit="s", engine="polars")) == 9000
