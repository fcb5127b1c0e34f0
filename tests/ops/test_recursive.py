"""Recursive operators and calendar inputs, against values worked out from the definitions."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from helpers import assert_values, day, evaluate, one_symbol

_ = None
BARS = one_symbol(
    x=[_, 2, 4, _, _, 1, 3],
    c=[0, _, 1, 0, 1, 0, 0],
    high=[10, 12, 13, _, 14, 9, 8],
    low=[8, 9, 11, 9, 12, 7, 6],
    huge=[1e30, 1e30, 1e-30, 1e-30, 0, 5, 5],
)
EXPECTED = {
    "ema(x, 3)": [_, 2, 3, _, _, 2, 2.5],
    "ema(x, 3, min_periods=3)": [_, _, _, _, _, 2, 2.5],
    "ema(x, 1.5)": [_, 2, 3.6, _, _, 1.52, 2.704],
    "cumsum(x)": [_, 2, 6, _, _, 7, 10],
    # A reset counts even on a row where x is missing.
    "cumsum(x, reset=c)": [_, 2, 4, _, _, 1, 4],
    "cumprod(x)": [_, 2, 8, _, _, 8, 24],
    "cumprod(huge)": [1e30, _, 1e30, 1, 0, 0, 0],
    "cummax(x)": [_, 2, 4, _, _, 4, 4],
    "cummin(-x, reset=c)": [_, -2, -4, _, _, -1, -3],
    "recur(prev() * x, x + 1)": [_, 3, 12, _, _, 12, 36],
    "recur(prev() + recur(prev() * 2, 1), 0)": [0, 2, 6, 14, 30, 62, 126],
    "ffill(x)": [_, 2, 4, 4, 4, 1, 3],
    "ffill(x, limit=1)": [_, 2, 4, 4, _, 1, 3],
    "hold(low, c)": [_, _, 11, 11, 12, 12, 12],
    "hold(x, c)": [_, _, 4, 4, _, _, _],
    "bars_since(c)": [_, _, 0, 1, 0, 1, 2],
    "sar(high, low, 0.1, 0.2)": [_, 8, 8.4, _, 9, 14, 14],
}


@pytest.mark.parametrize("chunk_rows", [1, 7])
def test_values(project, any_engine, chunk_rows):
    assert_values(project.evaluate(any_engine, BARS, EXPECTED, "--chunk-rows", chunk_rows), EXPECTED)


def test_a_long_sum_does_not_drift_and_a_flat_average_is_flat(any_engine):
    results = evaluate(any_engine, one_symbol(x=[2**24] + [1] * 100), ["cumsum(x)", "ema(0.1, 7) == 0.1"])
    assert results["cumsum(x)"][-1] == 2**24 + 100 and set(results["ema(0.1, 7) == 0.1"]) == {1}


@pytest.mark.parametrize(("gaps", "rows"), [("missing", [1, 3]), ("skip", [1, 2])])
def test_rows_count_from_the_listing_and_through_gaps_unless_skipped(project, any_engine, gaps, rows):
    bars = pa.table({"date": [day(row) for row in (0, 1, 1, 2, 3)], "symbol": list("AABAB")})
    formulas = ["cumsum(1)", "recur(prev() + 1, 1)"]
    project.bars(bars)
    result = project.config(factors=formulas, gaps=gaps).run("--chunk-rows", 2, engine=any_engine)
    assert [result[f"= {formula}"].take([2, 4]).to_pylist() for formula in formulas] == [rows, rows]


def test_calendar_inputs_follow_the_times_own_zone_and_each_symbols_first_bar(project, any_engine):
    # In New York: 31 January at 09:30 and 19:30, then 1 February at 09:30 and 09:31:30.
    times = [(1, 31, 14, 30), (2, 1, 0, 30), (2, 1, 14, 30), (2, 1, 14, 31, 30)]
    timestamps = pa.array([datetime(2024, *times[row], tzinfo=UTC) for row in (0, 1, 1, 2, 3, 3)])
    bars = pa.table({"time": timestamps.cast(pa.timestamp("ms", "America/New_York")), "symbol": list("AABAAB")})
    expected = {
        "new_day()": [1, 0, 1, 1, 0, 1],
        "new_month()": [1, 0, 1, 1, 0, 1],
        "minute_of_day()": [570, 1170, 1170, 570, 571, 571],
        "delay(minute_of_day(), 1)": [_, 570, _, 1170, 570, 570],
        "ts_sum(new_day(), 2)": [_, 1, _, 1, 1, 1],
    }
    assert project.evaluate(any_engine, bars, expected, "--chunk-rows", 1) == expected
