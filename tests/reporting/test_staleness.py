"""A report refuses an output that the config or the input has left behind."""

import shutil

import pyarrow.compute as pc
import pytest
from helpers import assert_says, day, ragged_market, slow_except

pytestmark = pytest.mark.usefixtures("precompiled_operators")

MARKET = ragged_market(rows=100, symbols=8)
FACTORS = {"level": "ts_std(close, 3)", "size": "volume"}
KEYS = {"factors": FACTORS, "labels": {"y": "lead(signed, 2)"}}


def before(row):
    return MARKET.filter(pc.field("date") < day(row))


def corrected(table, row):
    volume = pc.if_else(pc.equal(table["date"], day(row)), 1.0, table["volume"])
    return table.set_column(table.column_names.index("volume"), "volume", volume)


@pytest.fixture(
    params=slow_except(["cpu", "polars", "cpu, state lost", "polars, state lost"], "cpu", "polars, state lost")
)
def write(request, project):
    """Runs a config on the first 90 days."""

    def write(*options, **keys):
        project.bars(before(90))
        project.config(**KEYS | keys).night(*options, engine=request.param.partition(",")[0])
        if "lost" in request.param:
            shutil.rmtree(project.state)
        return project

    return write


def test_a_current_output_gets_no_note_however_the_input_is_stored(write, reports):
    project = write()
    report = reports.json()
    project.bars(before(90), row_group_size=50)
    assert report["warnings"] == [] and reports.json() == report
    # The reference adds up in another order than the kernels do.
    by_reference = reports.json(engine="polars")
    assert by_reference | {"scores": report["scores"]} == report
    assert [score["rank_ic"] for score in by_reference["scores"]] == pytest.approx(
        [score["rank_ic"] for score in report["scores"]], abs=1e-14
    )


def test_a_changed_bar_is_refused_where_it_is_scored(write, reports):
    project = write()
    stored = reports.json()["scores"]
    project.bars(corrected(before(90), 50))
    assert_says(reports.refusal(), "out of date", "--as-written")
    assert_says(reports.refusal("--start", day(45), "--end", day(55)), "out of date")
    assert reports.json("--end", day(40))["scores"] and reports.json("--start", day(60))["scores"]
    as_written = reports.json("--as-written")
    assert as_written["scores"] == stored and "not checked" in as_written["warnings"][0]


@pytest.mark.parametrize("gone", [pc.field("date") == day(50), pc.field("symbol") == "S01"])
def test_bars_that_leave_or_come_late_are_refused(write, reports, gone):
    project = write()
    project.bars(before(90).filter(~gone))
    assert "out of date" in reports.refusal()
    project.night("--full")
    project.bars(before(90))
    assert "out of date" in reports.refusal()


def test_a_changed_join_is_refused(write, project, reports):
    def deliver(*weights):
        return project.table("t", {"symbol": ["S00", "S01"], "weight": weights})

    write(joins=[deliver(1, 2)], factors={"f": "weight * volume"})
    deliver(1, 3)
    assert_says(reports.refusal(), "out of date", "'f'")


def test_appended_bars_get_a_note(write, reports):
    project = write()
    stored = reports.json()["scores"]
    project.bars(MARKET)
    report = reports.json()
    assert report["scores"] == stored and f"now goes on to {day(99)}" in report["warnings"][0]


def test_input_that_is_gone_gets_a_note_and_the_config_is_still_checked(write, reports):
    project = write()
    shutil.rmtree(project.folder / "bars")
    assert "not checked against its input" in reports.json()["warnings"][0]
    project.config(**KEYS | {"factors": FACTORS | {"size": "-volume"}})
    assert "'size'" in reports.refusal()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"factors": FACTORS | {"size": "-volume"}}, "'size'"),
        ({"factors": {"size": "volume"}}, "'level'"),
        ({"labels": {"y": "lead(signed, 20)"}}, "'y'"),
        ({"labels": {"z": "lead(signed, 2)"}}, "'y'"),
        ({"input": {"columns": {"close": "wild"}}}, "columns`"),
        ({"gaps": "skip"}, "`gaps`"),
        ({"post": "-x"}, "`post`"),
        ({"let": {"volume": "wild"}}, "'volume'"),
        ({"output": {"where": "close > 50"}}, "`where`"),
        ({"output": {"start": day(10)}}, "no longer belongs"),
    ],
)
def test_a_changed_config_is_refused_unless_as_written(write, reports, change, named):
    project = write()
    stored = reports.json()
    project.config(**KEYS | change)
    assert_says(reports.refusal(), "out of date", named)
    as_written = reports.json("--as-written")
    assert as_written | {"warnings": []} == stored and as_written["warnings"]
    project.night("--full")
    assert reports.json()["warnings"] == []


def test_a_change_outside_what_is_scored_is_no_obstacle(write, reports):
    project = write()
    stored = reports.json()["scores"]
    project.config(**KEYS | {"factors": FACTORS | {"new": "wild"}}, output={"partition": "year", "keep": "sector"})
    report = reports.json("--out", reports.folder)
    assert report["scores"] == stored and report["warnings"] == ["not written yet, and so not scored: new"]
    assert "Warning: not written yet" in (reports.folder / "report.html").read_text(encoding="utf-8")


def test_the_state_knows_a_formula_in_other_words(project, reports):
    project.bars(before(90))
    project.config(**KEYS).night()
    project.config(factors=FACTORS | {"size": "(volume)"}, labels={"y": "lead( signed,2 )"})
    assert reports.json()["warnings"] == []


def test_a_definition_that_no_longer_hides_a_column(write, reports):
    write(let={"close": "wild"}).config(**KEYS)
    assert "'close'" in reports.refusal()


def test_a_parameter_must_be_set_as_in_the_run(write, reports):
    labels = {"y": "lead(ta_sma(signed, 2), n)"}
    write("--set", "n=7", params={"n": 2}, labels=labels, include="ta")
    assert "--set" in reports.refusal()
    result = reports.result("--set", "n=7")
    assert "7 rows ahead" in result.stdout and "warning" not in result.stderr
    assert "7 rows ahead" in reports.result("--as-written").stdout
