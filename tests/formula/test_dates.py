"""Comparing and subtracting dates, and the calendar's own functions."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from helpers import assert_says, assert_values, evaluate, one_symbol

import kunbatch

_ = None
DAYS = [date(2023, 12, 29), date(2023, 12, 31), date(2024, 1, 2), date(2024, 3, 11)]
LISTED = [date(2023, 12, 29), _, date(2024, 1, 3), date(1990, 1, 1)]
NEW_YORK = ZoneInfo("America/New_York")
WAYS = {
    "dates": lambda day: day,
    "timestamps": lambda day: datetime(day.year, day.month, day.day),
    "UTC midnights": lambda day: datetime(day.year, day.month, day.day, tzinfo=UTC),
    "local midnights": lambda day: datetime(day.year, day.month, day.day, tzinfo=NEW_YORK),
    "ISO text": date.isoformat,
    "integers": lambda day: int(f"{day:%Y%m%d}"),
    "digits": lambda day: f"{day:%Y%m%d}",
}
EXPECTED = {
    "date - listed": [0, _, -1, 12488],
    "date >= listed": [1, _, 0, 1],
    'date > "2023-12-31"': [0, 0, 1, 1],
    '"2024-01-02" == date': [0, 0, 1, 0],
    'listed < "2024-01-03"': [1, _, 0, 1],
    "date <= 20240102": [1, 1, 1, 0],
    'date - "2024-01-01"': [-3, -1, 1, 70],
    "delta(date, 1)": [_, 2, 2, 69],
    "date - ffill(listed)": [0, 2, -1, 12488],
    "date - hold(date, new_month())": [0, 2, 0, 0],
    "is_missing(listed)": [0, 1, 0, 0],
}


def bars(time_way, column_way):
    listed = [day and WAYS[column_way](day) for day in LISTED]
    return pa.table({"date": list(map(WAYS[time_way], DAYS)), "symbol": ["A"] * 4, "listed": listed})


@pytest.mark.parametrize(
    ("time_way", "column_way"), sorted({(a, b) for way in WAYS for a in ("dates", way) for b in ("dates", way)})
)
def test_dates_give_the_same_results_however_they_are_stored(time_way, column_way):
    assert_values(evaluate("polars", bars(time_way, column_way), EXPECTED), EXPECTED, rtol=0)


def test_the_calendar_and_dates_on_every_engine(any_engine):
    expected = {
        "year() * 100 + month()": [202312, 202312, 202401, 202403],
        "day_of_week()": [5, 7, 2, 1],
        "new_week()": [1, 0, 1, 1],
        "date - listed": EXPECTED["date - listed"],
    }
    assert_values(evaluate(any_engine, bars("dates", "timestamps"), expected), expected, rtol=0)


def test_times_compare_exactly_and_in_the_zone_of_the_bars():
    late = datetime(2024, 3, 11, 23, 59, 30, tzinfo=NEW_YORK)
    times = [late + timedelta(seconds=seconds) for seconds in (0, 60, 120)]
    seen = [late + timedelta(microseconds=microseconds) for microseconds in (1, 0, -1)]
    table = pa.table({"time": times, "symbol": ["A"] * 3, "seen": pa.array(seen, pa.timestamp("us", "Asia/Tokyo"))})
    expected = {
        "time >= seen": [0, 1, 1],
        "(time - seen) * 86400": [-1e-6, 60, 120],
        'time >= "2024-03-12 00:00:30"': [0, 1, 1],
        'time < "2024-03-12"': [1, 0, 0],
        'time - "2020-01-01 11:59:30"': [1531.5, 1531.5007, 1531.5014],
    }
    assert_values(evaluate("polars", table, expected), expected)


def test_a_date_that_stands_for_never_compares_as_later_than_any_bar():
    table = one_symbol(x=[1, 2]).append_column("end", [[date(9999, 12, 31), date(1, 1, 1)]])
    expected = {"date < end": [1, 0], 'end == "9999-12-31"': [1, 0]}
    assert_values(evaluate("polars", table, expected), expected)


def test_a_label_and_a_row_filter_can_use_dates(project):
    project.bars(bars("dates", "ISO text"))
    keys = {"input": {"where": 'date >= "2023-12-30"'}, "labels": {"wait": "lead(date, 1) - date"}, "gaps": "skip"}
    assert project.config(**keys).run()["wait"].to_pylist() == [2, 69, _]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("date + 1", ["does not hold numbers", "compare or subtract dates"]),
        ("delay(date, 1)", ["not numbers", "compare or subtract dates"]),
        ("date - 30", ["only one side is a date"]),
        ('date > "31/01/2024"', ["'31/01/2024' is not a date"]),
        ('date > "2024-02-30"', ["'2024-02-30' is not a date"]),
        ("date > x", ["'x' is read as dates", "1.5"]),
    ],
)
def test_what_is_no_date_is_refused(formula, words):
    with pytest.raises(kunbatch.UserError) as refusal:
        kunbatch.compute(one_symbol(x=[1.5]), {"f": formula}, engine="polars")
    assert_says(str(refusal.value), *words)
