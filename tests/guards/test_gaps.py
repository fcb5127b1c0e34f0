"""Gaps in the bars: `gaps: skip`, the warnings about gaps, and stray bars."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import assert_bit_identical, assert_says, cli, day
from strategies import RECURSIVE, WINDOWS, arity, call

import kunbatch


def grid(has_bar):
    row, column = np.nonzero(has_bar)
    return pa.table({"date": [day(number) for number in row], "symbol": column, "x": row + column / 7})


def messages(project, *options, **keys):
    result = cli("run", project.config(**keys).file, "--engine", "polars", *options)
    assert result.exit_code == 0
    return result.stderr.partition("warning: ")[2]


def test_skipping_gaps_is_like_running_each_symbol_separately(project, engine, market):
    factors = [call(op, ["close", "signed"][: arity(op)], min_periods=2) for op in WINDOWS + RECURSIVE]
    factors += ["delay(close, 300)", "ts_sum(age(), 300, min_periods=1)", "ts_mean(ema(delta(close, 2), 3), 4)"]
    project.bars(market)
    together = project.config(factors=factors, gaps="skip").run("--chunk-rows", 13, engine=engine)
    counts = market.group_by("symbol").aggregate([([], "count_all")]).sort_by("count_all")
    for symbol in counts["symbol"].take([3, 12, 20]):
        project.bars(market.filter(pc.field("symbol") == symbol))
        separately = project.config(factors=factors).run("--full", engine=engine)
        assert_bit_identical(separately, together.filter(pc.field("symbol") == symbol))


@pytest.mark.parametrize("chunk_rows", [7, 200])
def test_gaps_that_blank_much_are_warned_of_with_their_share(project, chunk_rows):
    has_bar = np.ones((200, 10), bool)
    # Each of five gaps in five symbols blanks the 19 bars after it: 475 of 1,975.
    has_bar[30:180:30, :5] = False
    project.bars(grid(has_bar))
    said = messages(project, "--chunk-rows", chunk_rows, factors={"quick": "delta(x, 1)", "slow": "ts_mean(x, 20)"})
    assert_says(said, "about 24% of factor 'slow'\n", "`gaps: skip`", "`coverage")


@pytest.mark.parametrize(
    "keys",
    [
        {"factors": ["ts_mean(x, 20)"], "gaps": "skip"},
        {"factors": ["ts_mean(x, 20)"], "coverage": 0.8},
        {"factors": ["ema(x, 20)", "delta(x, 20)"]},
        {"factors": ["where(x - floor(x) < 0.5, ts_mean(x, 20, min_periods=1), missing)"]},
    ],
)
def test_no_warning_where_gaps_are_not_the_cause(project, keys):
    has_bar = np.ones((200, 14), bool)
    has_bar[30:180:30, :7] = has_bar[:100, 13] = False
    project.bars(grid(has_bar))
    assert messages(project, **keys) == ""


@pytest.mark.parametrize("row", [0, 25, 49])
def test_with_gaps_stated_a_time_with_very_few_bars_is_only_named(project, row):
    has_bar = np.ones((50, 20), bool)
    has_bar[row, 2:] = False
    project.bars(grid(has_bar))
    assert_says(
        messages(project, factors=["x"], gaps="missing"), f"{day(row)} has very few bars: 2", "have 20", "stray bars"
    )


def test_a_market_that_grows_has_no_thin_times(project):
    has_bar = np.ones((50, 20), bool)
    has_bar[:25, 1:] = False
    project.bars(grid(has_bar))
    assert messages(project, factors=["x"]) == ""


def with_a_stray(row, rows=50):
    """Only symbol 7 has a bar on this row."""
    has_bar = np.ones((rows, 20), bool)
    has_bar[row] = np.arange(20) == 7
    return grid(has_bar)


@pytest.mark.parametrize("options", [[], ["--full"], ["--dry-run"]])
@pytest.mark.parametrize(("row", "status"), [(1, 2), (25, 2), (48, 2), (49, 3)])
def test_a_stray_bar_is_refused(project, row, status, options):
    project.bars(with_a_stray(row))
    message = project.config(factors=["ts_mean(x, 3)"]).refusal(*options, status=status)
    assert_says(message, f"{day(row)} has very few bars", " 7 has one", "`gaps: skip`", "`input.calendar`")
    assert not project.out.exists()


@pytest.mark.parametrize("output", [{}, {"start": day(27)}, {"end": day(23)}])
def test_a_stray_bar_that_comes_late_is_refused_wherever_it_is_read(project, engine, in_process, output):
    bars, is_stray = with_a_stray(25), pc.field("date") == day(25)
    project.bars(bars.filter(~is_stray))
    project.config(factors=["ts_mean(x, 5)"], labels={"y": "lead(x, 3)"}, output=output).night(engine=engine)
    stray = project.bars(bars.filter(is_stray), "stray.parquet")
    assert "very few bars" in project.refusal(engine=engine)
    assert "very few bars" in project.refusal(*in_process(2), engine=engine)
    stray.unlink()
    assert project.night(engine=engine)["rows_computed"] == 0


def test_a_thin_day_of_the_calendar_is_not_refused(project):
    project.bars(with_a_stray(25))
    calendar = project.table("days", {"date": [day(row) for row in range(50)]})
    assert "very few bars" in messages(project, factors=["x"], input={"calendar": calendar})


def test_nor_are_the_days_before_most_symbols_are_listed(project):
    has_bar = np.ones((50, 20), bool)
    has_bar[:4, 2:] = False
    project.bars(grid(has_bar))
    assert project.config(factors=["x"]).night()["rows_written"] == has_bar.sum()


def ticks():
    """No two symbols share a time."""
    return grid(np.arange(400)[:, None] % 8 == np.arange(8))


def test_a_factor_that_gaps_leave_empty_is_refused(project):
    project.bars(ticks())
    factors = {"level": "x", "mean": "ts_mean(x, 3)"}
    assert_says(project.config(factors=factors).refusal(), "of factor 'mean'", "`gaps: skip`", "`gaps: missing`")
    assert project.config(factors=factors, gaps="missing").run()["mean"].null_count == 400
    assert project.config(factors=factors, gaps="skip").run()["mean"].null_count == 16


@pytest.mark.parametrize(("bars", "said"), [(with_a_stray(25), "very few bars"), (ticks(), "gaps blank")])
def test_what_stores_nothing_only_warns(project, caplog, bars, said):
    with caplog.at_level(logging.WARNING):
        assert len(kunbatch.compute(bars, {"f": "ts_mean(x, 3)"}, engine="cpu")) == len(bars)
    project.bars(bars)
    result = cli("validate", project.config(factors=["ts_mean(x, 3)"]).file, "--engine", "cpu")
    assert result.exit_code == 0 and said in result.stderr and said in caplog.text
