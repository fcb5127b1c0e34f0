"""Labels see later rows, and nothing else does."""

import time

import pyarrow as pa
import pytest
from helpers import assert_bit_identical, assert_says, day, one_symbol, read_folder, slow_case

_ = None
BARS = one_symbol(close=[1, 2, 4, 8, 16])
LOOK_AHEAD_LETS = {"tomorrow": "lead(close, 1)", "gain": "tomorrow / close", "later(x)": "lead(x, 2)", "same(x)": "x"}


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ({"factors": {"f": "lead(close, 0)"}}, "factor 'f' would see the future: f -> lead"),
        ({"factors": {"f": "ts_mean(gain, 3)"}}, "f -> gain -> tomorrow -> lead"),
        ({"factors": {"f": "close + later(close)"}}, "f -> later -> lead"),
        ({"factors": {"f": "same(gain)"}}, "f -> gain -> tomorrow -> lead"),
        ({"factors": {"f": "delay(tomorrow, 5)"}}, "f -> tomorrow -> lead"),
        ({"factors": {"f": "y"}, "labels": {"y": "gain"}}, "f -> y -> gain -> tomorrow -> lead"),
        ({"factors": {"f": "rank(close, by=top(gain, 3))"}}, "f -> gain"),
        ({"factors": {"f": "cs_mean(close, weight=gain)"}}, "f -> gain"),
        ({"factors": {"f": "ts_sum(now(gain), 2)"}}, "f -> gain"),
        ({"factors": {"f{k}": {"formula": "k", "for": {"k": ["gain"]}}}}, "fgain -> gain"),
        ({"factors": {"f": "g(close)"}, "let": {"g(x, y=gain)": "x * y"}}, "f -> g -> gain"),
        ({"factors": {"f": "close", "g": "gain"}, "output": {"select": "f"}}, "g -> gain"),
        ({"universe": "gain > 1"}, "`universe` would see the future: universe -> gain -> tomorrow -> lead"),
        ({"universe": "top(gain, 5)", "factors": {"f": "rank(close)"}}, "universe -> gain"),
        ({"output": {"where": "not is_missing(y)"}, "labels": {"y": "gain"}}, "output.where -> y -> gain"),
        ({"post": "x * gain"}, "post -> gain -> tomorrow -> lead"),
        ({"factors": {"f": {"formula": "close", "post": "later(x)"}}}, "post -> later -> lead"),
        ({"factors": {"f": "Ref($close, 1) / Ref($close, -1)"}, "syntax": "qlib"}, "f -> Ref -> lead"),
        ({"include": "alpha158", "let": {"vwap": "gain"}, "output": {"select": "VWAP0"}}, "VWAP0 -> vwap -> gain"),
        ({"factors": {"f": "gain"}, "gaps": "skip"}, "f -> gain -> tomorrow -> lead"),
    ],
)
def test_any_other_path_to_lead_is_refused_and_shown(project, keys, path):
    project.bars(BARS)
    message = project.config(
        **{"factors": {"f": "close"}, **keys, "let": LOOK_AHEAD_LETS | keys.get("let", {})}
    ).refusal()
    assert_says(message, path, "`labels`")
    assert message.count("error:") == 1


def test_labels_come_last_are_not_selected_away_and_get_no_post(project):
    project.bars(BARS)
    labels = {"y": "gain", "z": {"formula": "y", "post": "-x"}}
    project.config(
        labels=labels, factors={"a": "1", "b": "2"}, let=LOOK_AHEAD_LETS, post="x + 1", output={"select": "b"}
    )
    assert project.summary()["factors"] == 1
    assert project.run().drop_columns(["date", "symbol"]).to_pydict() == {
        "b": [3] * 5,
        "y": [2, 2, 2, 2, _],
        "z": [-2, -2, -2, -2, _],
    }


def test_a_label_is_null_until_all_its_future_has_come(project, any_engine):
    labels = {
        "filled": "fill(lead(close, 1), 0)",
        "partial": "ts_max(lead(close, 2), 2, min_periods=1)",
        "nested": "lead(cumsum(lead(close, 1)), 1)",
        "back": "delay(lead(close, 2), 2)",
        "far": "lead(close, 1000000)",
    }
    project.bars(BARS)
    result = project.config(labels=labels).run("--chunk-rows", 2, engine=any_engine)
    assert [result[name].to_pylist() for name in labels] == [
        [2, 4, 8, 16, _],
        [4, 8, 16, _, _],
        [6, 14, 30, _, _],
        [_, _, 4, 8, 16],
        [_] * 5,
    ]


def test_filling_in_a_label_restates_nothing(project):
    project.bars(BARS.slice(0, 3))
    project.config(factors={"f": "close"}, labels={"y": "lead(close, 1)"}).run()
    project.bars(BARS)
    assert project.summary()["restated"] == 0


@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_lead_counts_calendar_rows_in_either_mode(project, any_engine, gaps):
    rows, symbols = (0, 0, 1, 2, 2, 3, 3), "ABAABAB"
    project.bars(pa.table({"date": [day(row) for row in rows], "symbol": list(symbols), "x": range(7)}))
    result = project.config(labels={"y": "lead(x, 1)", "z": "lead(x, 2)"}, gaps=gaps).run(engine=any_engine)
    assert [result[name].to_pylist() for name in "yz"] == [[2, _, 3, 5, 6, _, _], [3, 4, 5, _, _, _, _]]


@pytest.mark.parametrize("gaps", ["missing", slow_case("skip")])
def test_start_and_end_change_no_value(project, any_engine, market, gaps):
    keys = {"labels": {"y": "rank(lead(ts_mean(close, 3), 9))"}, "factors": ["delay(close, 4)"], "gaps": gaps}
    project.bars(market)
    whole = project.config(**keys).run(engine=any_engine)
    project.config(**keys, output={"start": day(100), "end": day(130)})
    part = project.run("--accept-rows", "--chunk-rows", 8, engine=any_engine)
    assert_bit_identical(part, whole.slice(whole["date"].index(day(100)).as_py(), len(part)))


@pytest.fixture
def labelled(project):
    """Bars, and another config's output of them in `first`, whose label is `y`."""
    project.bars(one_symbol(close=[1, 2, 3]))
    project.config(output="first", factors={"level": "close"}, labels={"y": "lead(close, 1)"}).night()
    return project


@pytest.mark.parametrize(
    "keys",
    [
        {"factors": {"f": "level + Y"}},
        {"factors": {"f": "ts_mean(ahead, 2)"}, "let": {"ahead": "delay(y, 1)"}},
        {"factors": {"f": "rank(close, by=y)"}},
        {"factors": {"f": "z"}, "joins": [{"path": "first", "columns": {"z": "y"}, "asof": True}]},
        {"factors": {"f": "y"}, "input": "first", "joins": []},
        {"post": "x * y"},
        {"universe": "y > 0"},
        {"output": {"where": "y > 0"}},
        {"checks": {"require": {"c": "y > 0"}}},
    ],
)
def test_a_label_of_another_output_is_refused_as_lead_is(labelled, keys):
    labelled.config(**{"joins": ["first"], "factors": {"f": "level"}} | keys)
    assert_says(labelled.refusal(), "would see the future", "a label of first")


def test_such_a_label_may_be_a_label_or_be_kept_and_then_stays_one(labelled, monkeypatch):
    # An hour later, the files are old enough on any file system for the state to remember their footers.
    an_hour_later = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: an_hour_later)
    keys = {"joins": ["first"], "output": {"keep": "y"}, "labels": {"twice": "y * 2"}}
    labelled.config(factors={"f": "level"}, **keys).night()
    assert read_folder(labelled.out)["twice"].to_pylist() == [4, 6, None]
    assert "a label of first" in labelled.config(factors={"f": "y"}, **keys).refusal(engine="cpu")
    assert "a label of out" in labelled.config(joins=["out"], output="third", factors={"g": "y"}).refusal()
