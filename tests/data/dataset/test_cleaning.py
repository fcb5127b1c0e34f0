"""`where`, `missing`, numbers as text, the rules of `resample`, and joins whose keys are not clear."""

import shutil
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import (
    Project,
    assert_bit_identical,
    assert_same_files,
    assert_says,
    day,
    one_symbol,
    ragged_market,
    read_folder,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from vendor_keys import EVERY_KEY, deliver, reshaped

import kunbatch
from kunbatch.data.storage import parquet_file

pytestmark = pytest.mark.usefixtures("precompiled_operators")

pd = pytest.importorskip("pandas")
_ = None
MARKET = ragged_market(rows=70, symbols=9)
FACTORS = {"f": "rank(ts_mean(close, 5, min_periods=1))", "g": "ema(volume, 4)"}
CONDITIONS = {
    "volume > 0": pc.field("volume") > 0,
    'sector != "a" and signed': (pc.field("sector") != "a") & (pc.field("signed") != 0),
    'symbol == "S03" or close < 0': (pc.field("symbol") == "S03") & pc.field("close").is_valid(),
    "not is_missing(sector)": pc.field("sector").is_valid(),
}


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.sampled_from(list(CONDITIONS)),
    st.sampled_from(["date", "symbol"]),
    st.sampled_from([1, 40, 10**4]),
    st.booleans(),
)
def test_where_gives_what_files_without_those_rows_do(tmp_path_factory, condition, key, group_run_rows, skips):
    filtered, plain = (Project(tmp_path_factory.mktemp("where")) for _ in range(2))
    market = MARKET[:200]
    assume(len(kept := market.filter(CONDITIONS[condition])))
    for value in market[key].unique().to_pylist():
        filtered.bars(market.filter(pc.field(key) == value), f"{value}.parquet", row_group_size=8)
    plain.bars(kept)
    keys = {"factors": FACTORS, "gaps": "skip" if skips else "missing"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet_file, "GROUP_RUN_ROWS", group_run_rows)
        filtered.config(input={"where": condition}, **keys).run()
    plain.config(**keys).run()
    assert_same_files(filtered.out, plain.out)


def test_where_sees_columns_first_and_may_pass_over_rows_that_are_no_bars(project):
    times = ["20240102", "20240103", "total", None]
    project.bars(
        {"date": times, "symbol": ["A", "A", None, "A"], "vol": [16777217, 16777216, 0, 0], "x": ["1", "2", "-", ""]}
    )
    source = {"where": "liquid and volume != n", "columns": {"volume": "vol"}}
    project.config(input=source, params={"n": 16777216}, let={"liquid": "volume > 0"}, factors={"volume": "-x"})
    assert project.run()["volume"].to_pylist() == [-1]
    assert project.run("--set", "n=1")["volume"].to_pylist() == [-1, -2]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"where": "ts_mean(volume, 3) > 0"}, ["own columns", "ts_mean()", "`universe`"]),
        ({"where": "rank(close) > 0"}, ["own columns"]),
        ({"where": "lead(close, 1) > 0"}, ["own columns"]),
        ({"where": "minute_of_day() > 0"}, ["own columns"]),
        ({"where": "volme > 0"}, ["`input.where`", "did you mean 'volume'"]),
        ({"where": "f > 0"}, ["unknown name 'f'"]),
        ({"where": "top(close, 3)"}, ["grouping"]),
        ({"where": "close < 0"}, ["`where` leaves no row"]),
        ({"where": 'close == "a"'}, ["not text"]),
        ({"missing": ["n/a"]}, ["a list of numbers", "'n/a'"]),
        ({"missing": {"clse": [0]}}, ["no column 'clse'", "'close'"]),
        ({"missing": {"close": ["C"]}}, ["'C' is no number"]),
        ({"combine": {"close": "sum"}}, ["`combine` needs `resample`"]),
        ({"stamp": "end", "resample": "5m", "combine": {"close": "median"}}, ["first or last or min"]),
        ({"stamp": "end", "resample": "5m", "combine": {"vol": "sum"}}, ["no column 'vol'"]),
        ({"stamp": "end", "resample": "5m", "combine": {"date": "sum"}}, ["has no sum"]),
        ({"stamp": "end", "session": "09:30-15:00", "auction": True}, ["`auction` needs `resample`"]),
        ({"stamp": "end", "resample": "5m", "auction": True}, ["`auction` needs `session`"]),
        ({"wide": "close", "symbol_from": "filename"}, ["both `wide` and `symbol_from`"]),
    ],
)
def test_a_bad_key_names_its_position_and_cause(project, keys, words):
    project.bars(MARKET)
    assert_says(project.config(input=keys, factors=FACTORS).refusal(), "config.yaml:", *words)


@pytest.mark.parametrize("has_state", [True, False])
def test_rows_that_an_edit_of_where_takes_need_accept_rows_and_lost_ones_do_not_get_it(project, has_state):
    def refusal(*options):
        if not has_state:
            shutil.rmtree(project.state, ignore_errors=True)
        return project.refusal(*options, engine="cpu")

    project.bars(MARKET)
    project.config(factors=FACTORS, gaps="skip").night()
    project.config(input={"where": 'symbol != "S03" and fill(volume, 1) > 0'}, factors=FACTORS, gaps="skip")
    gone = MARKET.filter((pc.field("symbol") == "S03") | (pc.field("volume") == 0))
    assert_says(refusal("--drop-vanished"), f"would delete {len(gone)} of", "--accept-rows")
    project.night("--accept-rows")
    project.assert_as_if_rebuilt()
    project.bars(MARKET.filter(pc.field("symbol") != "S00"))
    assert "no longer in the input" in refusal("--accept-rows")


STORED = {
    "float32": (pa.array([-99.99, -99.98, -99], pa.float32()), [_, np.float32(-99.98), _]),
    "float64": ([-99.99, -99.990001, -99.0], [_, -99.990001, _]),
    "int8": (pa.array([-99, -100, 0], pa.int8()), [_, -100, 0]),
    "uint8": (pa.array([157, 99, 0], pa.uint8()), [157, 99, 0]),
    "int64": ([2**63 - 1, 2**63 - 2, -99], [_, 2.0**63, _]),
    "decimal": ([Decimal("-99.990"), Decimal("-99.991"), Decimal(-99)], [_, -99.991, _]),
    "text": (["-99.990", "-99.9", " -99 "], [_, -99.9, _]),
}


@pytest.mark.parametrize("kind", STORED)
def test_missing_is_compared_as_stored(project, kind):
    stored, expected = STORED[kind]
    project.bars(one_symbol(other=[-99] * 3).append_column("x", pa.array(stored)))
    codes, factors = [-99.99, -99, 2**63 - 1, 1e300], {"f": "y", "g": "other", "h": "is_missing(y)"}
    for missing, other in ((codes, _), ({"Y": codes}, -99), ({"x": codes}, -99)):
        project.config(
            input={"missing": missing, "columns": {"y": "x"}},
            output={"keep": "x"},
            precision="float64",
            factors=factors,
        )
        result = project.run().to_pydict()
        assert result["f"] == expected and result["g"] == [other] * 3
        assert result["h"] == [value is None for value in result["x"]] == [value is None for value in expected]


def test_missing_spares_the_keys_and_comes_before_where(project):
    project.bars({"date": [20240102] * 3, "symbol": [0, 1, 2], "ret": ["0.5", "C", "0"], "tier": [0, 1, 1]})
    source = {"missing": {"ret": ["C", 0], "symbol": [0], "tier": [0]}, "where": "ret < 1"}
    result = project.config(input=source, factors={"f": "ret", "g": "cs_count(ret, by=tier)"}).run()
    assert result.drop(["date"]).to_pydict() == {"symbol": [0], "f": [0.5], "g": [_]}


def test_numbers_as_text_give_what_numbers_do(project, any_engine):
    texts = ["20.05", "+1.5", " 7 ", "-.5", "1e-05", "", None, "NaN", "20240103"]
    project.bars(one_symbol(close=[float(text or "nan") for text in texts], other=[20240104] * 9))
    factors = {"f": "close * 2", "g": "close == 20.05", "h": "close == 20240104", "i": "is_missing(close)"}
    expected = project.config(factors=factors).run(engine=any_engine)
    project.bars(one_symbol(x=[0] * 9).append_column("close", [texts]).append_column("other", [["20240104"] * 9]))
    assert_bit_identical(project.run(engine=any_engine), expected)
    assert project.config(factors={"f": "close == other"}).run("--full", engine=any_engine)["f"][-1].as_py() == 0


@pytest.mark.parametrize(
    "text", ["20,05", "1,234.5", "1.2K", "5%", "$3", "0x10", "1_000", "1 000", "(3)", "N/A", "\uff11"]
)
def test_other_text_is_no_number(project, text):
    project.bars(one_symbol(x=[0, 0]).append_column("close", [["1", text]]))
    assert_says(
        project.config(factors={"f": "close"}).refusal(), "config.yaml:", "bars.parquet", repr(text), "'f' reads"
    )


def minutes(*times, **columns):
    timestamps = [datetime(2024, 1, 2, *time_of_day) for time_of_day in times]
    return pa.table({"time": timestamps, "symbol": ["A"] * len(timestamps), **columns})


FIVE = {"stamp": "end", "resample": "5m"}


def test_resample_needs_a_rule_for_each_number_that_is_computed_with(project):
    project.bars(
        minutes((9, 31), (9, 32), (9, 33), vol=[30, 10, 20], tier=[1, 1, 2], venue=list("abc"), amount=list("123"))
    )
    assert_says(project.config(input=FIVE, factors={"f": "vol"}).refusal(), "'vol'", "`input.combine`", "'f' reads it")
    factors = {"f": "cs_count(1, by=tier)", "g": 'venue == "c"', "h": "amount"}
    result = project.config(input=FIVE, output={"keep": ["tier", "amount"]}, factors=factors).run()
    assert result.to_pylist()[0].items() >= {"tier": 2, "amount": 6, "f": 1, "g": 1, "h": 6}.items()
    for rule, value in {"first": 30, "last": 20, "min": 10, "max": 30, "sum": 60, "mean": 20}.items():
        source = FIVE | {"combine": {"VOL": rule, "venue": "first"}, "columns": {"volume": "vol"}}
        project.config(input=source, output={"keep": ["vol", "venue"]}, factors={"f": "vol", "g": "volume"})
        assert (
            project.run("--full").to_pylist()[0].items() >= {"vol": value, "venue": "a", "f": value, "g": value}.items()
        )


@pytest.mark.parametrize("opening", ["09:30", "21:00"])
def test_the_auction_joins_the_first_bar_of_its_part(project, opening):
    hour, minute = map(int, opening.split(":"))
    start = datetime(2024, 1, 2, hour, minute)
    times = [start + timedelta(minutes=step) for step in (-1, 0, 1, 5, 6)] + [
        datetime(2024, 1, 3, 13, m) for m in (0, 1)
    ]
    project.bars({"time": times, "symbol": ["A"] * 7, "open": range(7), "volume": 2 ** np.arange(7)})
    source = FIVE | {"session": [f"{opening}-{hour + 2}:00", "13:00-15:00"]}
    for auction, expected in ((False, ([2, 4, 6], [12, 16, 64])), (True, ([1, 4, 5], [14, 16, 96]))):
        result = project.config(input=source | {"auction": auction}, factors={"o": "open", "v": "volume"}).run()
        assert (result["o"].to_pylist(), result["v"].to_pylist()) == expected


def market_with(project, symbols, table, formula="x", **join):
    project.bars({"date": [day(0)] * 2 + [day(1)] * 2, "symbol": symbols * 2, "close": [1, 2, 3, 4]})
    return project.config(joins=[{"path": project.table("t", table), **join}], factors={"f": formula})


@pytest.mark.parametrize(
    ("symbols", "codes"),
    [(["000001", "600000"], ["000001", "600000"]), (["000001.SZ", "600000.SH"], [1, 600000]), ([7, 9], [7.0, 9.0])],
)
def test_a_join_whose_symbol_has_an_unknown_name_is_refused(project, symbols, codes):
    table = {"date": [day(0), day(1)], "Stkcd": codes, "x": [7, 9], "unused": [7.0, 0.5]}
    assert_says(market_with(project, symbols, table).refusal(), "t.parquet", "'Stkcd'", "`symbol: none`")
    assert market_with(project, symbols, table, symbol="none").run()["f"].to_pylist() == [7, 7, 9, 9]
    del table["Stkcd"]
    assert market_with(project, symbols, table).run()["f"].to_pylist() == [7, 7, 9, 9]


def test_symbols_are_found_far_down_a_table_and_in_tonights_file(project):
    others = [f"X{number}" for number in range(500)]
    table = {"date": [day(-row) for row in range(502)], "firm": [*others, "A", "B"], "x": range(502)}
    assert "'firm'" in market_with(project, ["A", "B"], table, asof=True).refusal()
    project.table("u/0", {"date": [day(0)], "x": [1]})
    project.config(joins=["u"], factors={"f": "x"}).night()
    project.table("u/firm=A/1", {"date": [day(1)], "x": [1]})
    assert "'firm'" in project.refusal(engine="cpu")


@pytest.mark.parametrize(
    "dates", [[day(1)], [datetime(2024, 1, 30)], ["2024-01-30"], [20240130], [20240130.0], ["30/01/2024"]]
)
def test_a_join_whose_time_has_an_unknown_name_is_refused_if_its_numbers_are_used(project, dates):
    table = {"symbol": ["A"], "ex_day": dates, "x": [2], "sector": [45], "shares": [20000000]}
    assert_says(market_with(project, ["A", "B"], table).refusal(), "t.parquet", "'ex_day'", "`time: none`")
    assert market_with(project, ["A", "B"], table, time="None").run()["f"].to_pylist() == [2, _, 2, _]
    assert market_with(project, ["A", "B"], table, "cs_count(close, by=sector)").run()["f"].to_pylist() == [1, _, 1, _]
    assert len(market_with(project, ["A", "B"], table, "cs_sum(x, by=ex_day)").run()) == 4


def test_none_also_sets_aside_a_column_with_a_usual_name(project):
    index = {"date": [day(0), day(1)], "symbol": ["SPX"] * 2, "x": [7, 9]}
    assert market_with(project, ["A", "B"], index, symbol="none").run()["f"].to_pylist() == [7, 7, 9, 9]
    listed = {"date": [day(-9), day(9)], "symbol": ["A", "B"], "x": [7, 9]}
    assert market_with(project, ["A", "B"], listed, time="none").run()["f"].to_pylist() == [7, 9, 7, 9]


def test_a_join_takes_where_and_missing_and_an_edit_recomputes(project):
    table = {"date": [day(0), day(0), day(1)], "symbol": ["A"] * 3, "x": [1, 2, -99], "kind": list("aba")}
    steps = [({"where": 'kind == "b"'}, [2, 2]), ({"where": 'kind == "a"'}, [1, -99])]
    for join, expected in [*steps, ({"where": 'kind == "a"', "missing": -99}, [1, _])]:
        market_with(project, ["A", "B"], table, asof=True, **join).night()
        assert read_folder(project.out)["f"].to_pylist()[::2] == expected


OF_MINUTES = {"factors": {"f": "ema(vol, 9) + rank(vol)", "g": "ts_sum(vol, 30, min_periods=1)"}, "gaps": "skip"}


@pytest.mark.parametrize("form", EVERY_KEY)
def test_each_key_gives_the_same_in_appends_on_workers_and_in_memory(project, engine, in_process, form):
    project.config(input=EVERY_KEY[form], **OF_MINUTES)
    frames = [deliver(project, form, range(12))]
    first = project.night(*in_process(3), engine=engine)
    for row, options in ((12, ()), (13, in_process(2))):
        frames.append(deliver(project, form, [row]))
        night = project.night(*options, engine=engine)
        assert night["files"] == [f"2024-01-{row + 1}.parquet"] and night["rows_computed"] < first["rows_computed"]
    assert project.night(engine=engine)["rows_computed"] == 0
    project.assert_as_if_rebuilt(engine=engine)

    keys = {key: value for key, value in EVERY_KEY[form].items() if key != "symbol_from"}
    frame = reshaped(pd.concat(frames).sample(frac=1, random_state=0), "long" if form == "pattern" else form)
    result = kunbatch.compute(frame, engine=engine, **keys, **OF_MINUTES)
    pd.testing.assert_frame_equal(result, read_folder(project.out).to_pandas(), check_exact=True)


@pytest.mark.parametrize(
    "edit",
    [
        {"where": "vol > 1"},
        {"missing": [-99, 3]},
        {"auction": False},
        {"combine": {"vol": "max"}},
        {"symbol_from": "{symbol}m-*"},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_an_edit_of_a_key_recomputes_and_a_rewording_does_not(project, edit):
    deliver(project, "pattern", range(3))
    project.config(input=EVERY_KEY["pattern"], **OF_MINUTES).night()
    before = read_folder(project.out)
    project.config(input=EVERY_KEY["pattern"] | {"where": "(VOL>0)", "combine": {"Vol": "sum"}}, **OF_MINUTES)
    assert project.night()["rows_computed"] == 0
    summary = project.config(input=EVERY_KEY["pattern"] | edit, **OF_MINUTES).night("--accept-rows")
    assert f"`input.{next(iter(edit))}`" in summary["reasons"][0] and not read_folder(project.out).equals(before)
    project.assert_as_if_rebuilt()


@pytest.mark.parametrize("convert", [pl.from_arrow, pa.Table.to_pandas, pa.table], ids=["polars", "pandas", "arrow"])
def test_compute_keeps_a_row_that_is_passed_over_and_gives_it_no_value(convert):
    table = minutes((9, 33), (9, 0), (9, 31), (9, 32), close=[4, 100, 1, 50], volume=[1, 1, 1, 0])
    keys = {"where": "volume > 0", "stamp": "end", "session": "09:30-16:00", "engine": "polars"}
    result = kunbatch.compute(frame := convert(table), {"f": "cumsum(close)"}, **keys)
    assert type(result) is type(frame) and pa.table(result)["f"].to_pylist() == [5, _, 1, _]
    result = kunbatch.compute(frame, {"f": "close"}, resample="5m", **keys)
    assert type(result) is type(frame) and pa.table(result)["f"].to_pylist() == [4]


def test_compute_takes_a_wide_frame_whose_index_has_no_name():
    frame = pd.DataFrame({7: [1, np.nan], 9: [2, 3]}, pd.date_range(day(0), periods=2))
    result = kunbatch.compute(frame, {"f": "rank(close)"}, wide="close", engine="polars")
    assert result.drop(columns="date").to_dict("list") == {"symbol": ["7", "9", "9"], "f": [0.5, 1, 1]}
