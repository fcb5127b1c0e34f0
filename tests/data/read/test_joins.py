"""Joined tables: exact, as-of and event joins. Row 0 is Monday, 29 January 2024."""

from datetime import UTC, date, datetime, time, timedelta
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import Project, assert_says, cli, day, one_symbol, read_folder
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kunbatch.data.read import asof_join, cell_search
from kunbatch.data.storage import parquet_file

_ = None
WEEKDAYS = [0, 1, 2, 3, 4, 7, 8]
NEW_YORK = pa.timestamp("us", "America/New_York")


def bars_on(times, symbols="AB"):
    rows = [(moment, symbol) for moment in times for symbol in symbols]
    return pa.table({"date": [t for t, s in rows], "symbol": [s for t, s in rows], "close": [10.0] * len(rows)})


def at(row, hour, minute=0):
    return datetime.combine(day(row), time(hour, minute))


def values(project, table, bars=None, *options, symbol="A", keys=(), **settings):
    project.bars(bars_on(map(day, WEEKDAYS)) if bars is None else bars)
    project.config(joins=[{"path": project.table("t", table), **settings}], factors={"f": "x"}, **dict(keys))
    return [row["f"] for row in project.run("--full", *options).to_pylist() if row["symbol"] == symbol]


def dated(rows, x, **more):
    return {"date": [day(row) for row in rows], "symbol": ["A"] * len(rows), "x": x, **more}


def test_per_symbol_per_time_and_exact(project, any_engine):
    project.bars(bars_on(map(day, range(3)), "ABC"))
    joins = [
        project.table("sectors", {"Ticker": ["C", "A", "B", "Z"], "sector": ["oil", "oil", "gas", "gas"]}),
        {"path": project.table("index", {"trade_date": [20240131, 20240129], "level": [3, 1]})},
        {"path": project.table("flows", dated([1, 9], [5.0, 6.0]))},
    ]
    factors = {"peers": "cs_count(close, by=sector)", "oil": 'sector == "oil"', "f": "level", "g": "x"}
    summary = project.config(joins=joins, factors=factors, output={"keep": "sector"}).summary(engine=any_engine)
    assert read_folder(project.out).drop(["date", "symbol"]).to_pydict() == {
        "sector": ["oil", "gas", "oil"] * 3,
        "peers": [2, 1, 2] * 3,
        "oil": [1, 0, 1] * 3,
        "f": [1, 1, 1, _, _, _, 3, 3, 3],
        "g": [_, _, _, 5, _, _, _, _, _],
    }
    rates = [(join["matched"], join["match_rate"], join["last_day_rate"]) for join in summary["joins"]]
    assert rates == [(9, 1, 1), (6, 6 / 9, 1), (1, 1 / 9, 0)]
    assert "index.parquet: matches 6 of 9 bars (66.7%" in cli("run", project.file).stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [_, 1, 1, 1, 1, 2, 2]),
        ({"lag": "1d"}, [_, _, 1, 1, 1, 2, 2]),
        ({"lag": "1h"}, [_, _, 1, 1, 1, 2, 2]),
        ({"lag": "3d"}, [_, _, _, _, 1, 1, 2]),
        ({"max_age": "2d"}, [_, 1, 1, 1, _, 2, _]),
        ({"max_age": "2d", "lag": "1d"}, [_, _, 1, 1, _, 2, _]),
    ],
)
def test_asof(project, settings, expected):
    assert values(project, dated([1, 5], [1, 2]), asof=True, **settings) == expected


@pytest.mark.parametrize("periods", [[date(2023, 9, 30), date(2023, 12, 31)], ["2023Q3", "2023Q4"], [202309, 202312]])
def test_a_restated_old_quarter_does_not_replace_the_latest(project, periods):
    filings = dated([0, 1, 2, 4, 4], [3, 4, 3.5, 4.5, 3.6], quarter=[periods[index] for index in (0, 1, 0, 1, 0)])
    assert values(project, filings, asof=True, period="quarter") == [3, 4, 4, 4, 4.5, 4.5, 4.5]
    # Nor when the latest has expired.
    assert values(project, filings, asof=True, period="quarter", max_age="1d") == [3, 4, 4, _, 4.5, _, _]


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("ns"), pa.timestamp("ms", "UTC")], ids=str)
def test_a_filing_dated_today_is_not_seen_by_todays_bars(project, kind):
    bars = bars_on([at(row, *time_of_day) for row in (3, 4, 7, 8) for time_of_day in ((9, 31), (16, 0))])
    table = dated([4], [1]) | {"date": pa.array([at(4, 0)]).cast(kind)}
    assert values(project, table, bars, asof=True) == [_, _, _, _, 1, 1, 1, 1]
    assert values(project, table, bars) == [_, _, _, _, 1, 1, _, _]
    assert values(project, table, bars, events=True) == [_, _, _, _, 1, _, _, _]


def test_a_time_is_seen_by_daily_bars_from_the_markets_next_day(project):
    # 08:30 on Wednesday in Tokyo.
    table = dated([1], [1]) | {"date": [at(1, 23, 30).replace(tzinfo=UTC)]}
    assert values(project, table, asof=True) == [_, _, 1, 1, 1, 1, 1]
    assert values(project, table, asof=True, keys={"input": {"timezone": "Asia/Tokyo"}}) == [_, _, _, 1, 1, 1, 1]


def test_times_are_compared_as_instants(project):
    bars = bars_on(pa.array([at(0, hour) for hour in (15, 16, 17)], NEW_YORK).to_pylist())
    table = dated([0], [1]) | {"date": [at(0, 11)]}
    assert values(project, table, bars, asof=True, timezone="America/New_York") == [_, 1, 1]
    assert values(project, table, bars, asof=True, timezone="UTC", lag="301m") == [_, _, 1]
    project.config(joins=[{"path": "t.parquet", "asof": True}], factors={"f": "x"})
    assert_says(project.refusal(), "t.parquet have no zone", "`timezone`")


def test_midnights_of_the_market_are_dates_on_both_sides(project):
    timestamps = [at(row, 5).replace(tzinfo=UTC) for row in range(3)]
    keys = {"input": {"timezone": "America/New_York"}}
    assert values(project, dated([1], [1]) | {"date": timestamps[1:2]}, bars_on(timestamps), keys=keys) == [_, 1, _]
    assert values(project, dated([1], [1]), bars_on(timestamps), keys=keys) == [_, 1, _]


def test_an_event_without_a_bar_moves_to_the_symbols_next(project):
    bars = pa.concat_tables([bars_on(map(day, [1, 2, 8]), "A"), bars_on(map(day, WEEKDAYS), "B")])
    assert values(project, dated([-9, 0, 3, 9], [1, 2, 3, 4]), bars, events=True) == [2, _, 3]
    assert values(project, dated([0, 3], [2, 3]), bars, events=True, max_age="4d") == [2, _, _]

    crowd = dated([3, 5], [2, 3])
    combined = [values(project, crowd, bars, events=True, combine=rule)[-1] for rule in ("sum", "product", "last")]
    assert combined == [5, 6, 3]
    project.config(joins=[{"path": "t.parquet", "events": True}], factors={"f": "x"})
    assert_says(project.refusal(), "t.parquet", "'A' at 2024-02-01", "'A' at 2024-02-03", "2024-02-06", "`combine`")


def test_columns_renames_and_the_others_yield(project):
    project.bars(one_symbol(close=[1, 2]))
    index = project.table("index", {"date": [day(0), day(1)], "close": [7, 8], "members": [3, 4]})
    assert_says(
        project.config(joins=[index], factors=["members"]).refusal(), "'close' is in both bars and index", "`columns`"
    )
    project.config(joins=[{"path": index, "columns": {"spx": "Close"}}], factors=["spx - close + members"])
    assert project.run().column(2).to_pylist() == [9, 10]


def test_what_pandas_and_hive_add_to_both_is_no_clash(project):
    project.bars(one_symbol(close=[1], __index_level_0__=[0]), "year=2024/0.parquet")
    project.table("t/year=2024/0", dated([0], [5], __index_level_0__=[0]))
    assert project.config(joins=["t"], factors=["x"]).run().column(2).to_pylist() == [5]
    assert "'year' is in both" in project.config(joins=["t"], factors=['year == "2024"']).refusal()


@pytest.mark.parametrize(
    ("table", "settings", "words"),
    [
        (dated([0], [1]) | {"symbol": ["A.US"]}, {}, ["t.parquet matches no bar", "['A.US']", "['A', 'B']"]),
        (dated([0], [1]) | {"symbol": [1]}, {}, ["matches no bar", "[1]"]),
        (dated([99], [1]), {"asof": True}, ["matches no bar", "2024-05-07", "2024-02-06"]),
        (dated([1, 1], [1, 2]), {}, ["duplicate row: 'A' at 2024-01-30 is twice in t.parquet", "on_duplicate"]),
        (dated([1, 1], [1, 2]), {"asof": True}, ["duplicate", "`period`"]),
        ({"filed": [day(0), day(1)], "symbol": ["A", "A"], "x": [1, 2]}, {}, ["'filed'", "`time: filed`"]),
        ({"filed": [1, 2], "symbol": ["A", "A"], "x": [1, 2]}, {}, ["'A' is twice", "join's `time`"]),
        ({"filed": [day(0)], "symbol": ["A"], "x": [1]}, {"asof": True}, ["no column named like a time", "filed"]),
        ({"x": [1]}, {}, ["t.parquet has no column named like a time or a symbol"]),
        (dated([1], [1], time=[day(0)]), {}, ["several columns", "date, time"]),
        (dated([1], ["a"]), {}, ["'x' of t.parquet holds 'a'", "'f' reads it"]),
        (dated([1], [1]) | {"date": pa.nulls(1, pa.date32())}, {}, ["t.parquet has a row with a null time"]),
        (dated([1], [1]) | {"date": ["soon"]}, {}, ["t.parquet", "'soon'"]),
        (dated([1], [1], q=["Q1 2024"]), {"asof": True, "period": "q"}, ["t.parquet", "'Q1 2024'", "2024Q1"]),
        (dated([1], [1], q=pa.nulls(1, pa.date32())), {"asof": True, "period": "q"}, ["period None", "'A' at"]),
        (dated([1], [1]), {"asof": True, "period": "q"}, ["config.yaml", "no column 'q'"]),
        (dated([1], [1]), {"lag": "1d"}, ["`lag` needs `asof` or `events`"]),
        (dated([1], [1]), {"asof": True, "lag": "-1d"}, ["'-1d'", "length of time"]),
        (dated([1], [1]), {"asof": True, "max_age": "3M"}, ["'3M'"]),
        (dated([1], [1]), {"asof": True, "events": True}, ["both"]),
        (dated([1], [1]), {"as_of": True}, ["did you mean 'asof'"]),
        (dated([1], [1]), {"path": "absent"}, ["absent does not exist"]),
        (dated([1], [1]), {"path": "out"}, ["both the input and the output"]),
    ],
)
def test_a_bad_join_names_its_cause(project, table, settings, words):
    values(project, dated([1], [1]))
    project.config(joins=[{"path": project.table("t", table), **settings}], factors={"f": "x"})
    assert_says(project.refusal(), *words)


def test_a_match_outside_the_outputs_days_counts(project):
    assert values(project, dated([7], [1]), None, "--until", day(1)) == [_, _]
    assert values(project, dated([1], [1]), keys={"output": {"start": day(7)}}) == [_, _]
    project.config(joins=[project.table("t", dated([5], [1]))], factors=["x"], output={"start": day(7)})
    assert "matches no bar" in project.refusal("--full")


def test_a_change_in_a_joined_table_is_a_correction(project, engine):
    project.bars(bars_on(map(day, range(100))))
    joins = [{"path": project.table("t", dated([1, 70], [1, 2])), "asof": True}]
    project.config(joins=joins, factors={"f": "ts_mean(x, 2)"}, output={"restate": "40d"}).night(engine=engine)

    project.table("t", dated([1, 70], [1, 2], unused=[0, 0]))
    idle = project.night(engine=engine)
    assert idle["rows_computed"] == 0 and idle["joins"][0]["matched"] == 99
    project.table("t", dated([1, 70, 95], [1, 2, 3]))
    summary = project.night(engine=engine)
    assert (summary["restated"], summary["files"], summary["joins"]) == (5, ["2024-05.parquet"], idle["joins"])
    project.assert_as_if_rebuilt(engine=engine)
    project.table("t", dated([1, 70, 95], [9, 2, 3]))
    assert "`output.restate: 40d` refuses" in project.refusal(engine=engine)


def seen(bar, bars, rows, mode, bars_have_times, rows_have_times):
    """The row that a bar should get, straight from the rules. Times are naive, and a date is its midnight."""
    lag, age = (timedelta(hours=int(mode.get(key, "0h")[:-1])) for key in ("lag", "max_age"))
    when, symbol = bar

    def knows(when, row):
        if bars_have_times == rows_have_times:
            return row["t"] + lag <= when
        return row["t"] + timedelta(1) + lag <= when if bars_have_times else (row["t"] + lag).date() < when.date()

    def is_fresh(row):
        if "max_age" not in mode:
            return True
        return (
            when - row["t"] <= age
            if bars_have_times and rows_have_times
            else (when.date() - row["t"].date()).days <= age.days
        )

    known = [row for row in rows if row.get("symbol", symbol) == symbol and knows(when, row)]
    if mode.get("events"):
        earlier = [t for t, s in bars if t < when and (s == symbol or "symbol" not in rows[0])]
        known = [row for row in known if not any(knows(t, row) for t in earlier) and is_fresh(row)]
    elif not mode and bars_have_times == rows_have_times:
        known = [row for row in known if row["t"] == when]
    elif not mode:
        known = [row for row in known if not any(knows(t, row) for t, s in bars if t.date() < when.date())]
    best = max(known, key=lambda row: (row["q"] * ("period" in mode), row["t"]), default=None)
    return best if best and is_fresh(best) else None


HOURS = st.sampled_from(["0h", "5h", "24h", "60h", "200h"])
LIMITS = {"lag": HOURS, "max_age": HOURS}
MODES = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"asof": st.just(True)}, optional=LIMITS | {"period": st.just("q")}),
    st.fixed_dictionaries({"events": st.just(True), "combine": st.just("last")}, optional=LIMITS),
)


@pytest.mark.slow
@settings(max_examples=250)
@given(MODES, st.booleans(), st.booleans(), st.booleans(), st.integers(0, 999))
def test_no_joined_value_reaches_a_bar_before_it_was_known(
    tmp_path_factory, mode, bar_times, row_times, by_symbol, seed
):
    project, rng = Project(tmp_path_factory.mktemp("join")), np.random.default_rng(seed)

    def some(days, has_times, symbols, share):
        times = [at(row, hour) for row in days for hour in ((0, 9, 16) if has_times else (0,))]
        chosen = [(moment, symbol) for moment in times for symbol in symbols if rng.random() < share]
        assume(chosen and has_times == any(moment.hour for moment, symbol in chosen))
        return chosen

    bars = some([row for row in range(16) if row % 7 < 5], bar_times, "ABC", 0.6)
    rows = [
        {"t": moment, "q": int(rng.integers(3)), "x": number} | ({"symbol": symbol} if by_symbol else {})
        for number, (moment, symbol) in enumerate(some(range(-4, 18), row_times, "ABZ" if by_symbol else "A", 0.3))
    ]
    start = bars[int(len(bars) * rng.random() ** 2)][0].date()
    expected = [seen(bar, bars, rows, mode, bar_times, row_times) for bar in bars]
    assume(any(expected))

    project.bars(pa.table({"date": [t for t, s in bars], "symbol": [s for t, s in bars]}), row_group_size=5)
    table, owners = pa.Table.from_pylist(rows), rng.integers(rng.integers(1, 8), size=len(rows))
    for owner in set(owners):
        own = np.flatnonzero(owners == owner)
        project.table(f"t/{owner}", table.take(rng.permutation(own) if seed % 2 else own), row_group_size=4)
    project.config(
        input={"intraday": bar_times},
        joins=[{"path": "t", "time": "t", "intraday": row_times, **mode}],
        factors={"f": "x"},
        output={"start": start, "partition": "year"},
    )
    size = int(rng.choice([1, 9, 1000]))
    with (
        patch.object(parquet_file, "GROUP_RUN_ROWS", size),
        patch.object(asof_join, "GROUP_RUN_ROWS", size),
        patch.object(cell_search, "MAX_CELLS_PER_BAR", rng.choice([0, 2, 100])),
    ):
        got = project.run("--chunk-rows", rng.choice([1, 3, 50]), "--memory", rng.choice(["1KB", "1GB"]))

    for row in got.to_pylist():
        if row["f"] is not None:
            published = rows[int(row["f"])]["t"]
            assert published <= row["date"] and (bar_times == row_times or published.date() < row["date"].date())
    assert got["f"].to_pylist() == [e and e["x"] for e, (t, s) in zip(expected, bars, strict=True) if t.date() >= start]


def test_an_exact_join_reads_only_the_files_that_it_needs(project):
    project.bars(bars_on(map(day, range(40))))
    for name, rows in (("old", range(20)), ("new", range(20, 39))):
        project.table(f"t/{name}", dated(rows, list(rows)))
    project.config(joins=["t"], factors=["x"]).night()
    project.table("t/newer", dated([39], [39]))
    with (
        patch.object(pq, "ParquetFile", wraps=pq.ParquetFile) as opens,
        patch.object(parquet_file, "GROUP_RUN_ROWS", 1),
    ):
        assert project.night()["restated"] == 1
    names = {str(call.args[0]).rpartition("/")[2] for call in opens.call_args_list}
    assert "new.parquet" in names and "old.parquet" not in names
