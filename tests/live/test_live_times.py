"""Pushed times mean what they would mean in the input's files."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from helpers import assert_says, day
from pushing import assert_pushes_match_run

import kunbatch

NEW_YORK = ZoneInfo("America/New_York")
# One config serves every test, so that its kernels are compiled once.
FACTORS = {
    "today": "cumsum(close, reset=new_day())",
    "clock": "minute_of_day() + day_of_week() / 8",
    "price": "vwap",
}
# Summer time starts on 10 March.
MIDNIGHTS = [datetime(2024, 3, number, tzinfo=NEW_YORK) for number in range(6, 14)]
HOURS = [datetime(2024, 3, 9, tzinfo=UTC) + timedelta(hours=5 * step) for step in range(20)]
FIVE_MINUTES = [datetime(2024, 3, number, 9, minute) for number in (6, 7) for minute in (35, 40, 45)]
SESSION = {"session": "09:30-09:45", "stamp": "end"}
RESAMPLED = SESSION | {"resample": "5m"}


def bars_at(times):
    """Return a bar of the symbols A and B at each time. Every fourth has no volume."""
    times = pa.array(times)
    rows = range(2 * len(times))
    values = {
        "close": [row + 1.0 for row in rows],
        "vwap": [row / 7 for row in rows],
        "volume": [row % 4 for row in rows],
    }
    return pa.table({"date": times.take([row // 2 for row in rows]), "symbol": ["A", "B"] * len(times), **values})


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        (MIDNIGHTS, {}),
        ([time.isoformat() for time in MIDNIGHTS], {}),
        ([time.astimezone(UTC) for time in MIDNIGHTS], {"timezone": "America/New_York"}),
        ([int(f"{time:%Y%m%d}") for time in MIDNIGHTS], {}),
        ([time.astimezone(NEW_YORK) for time in HOURS], {}),
        ([time.astimezone(NEW_YORK).isoformat() for time in HOURS], {}),
        ([int(time.timestamp()) for time in HOURS], {"time_unit": "s", "timezone": "Asia/Tokyo"}),
        (FIVE_MINUTES, RESAMPLED),
        ([time.date() for time in MIDNIGHTS], {"intraday": True}),
    ],
    ids=["midnights", "midnights as text", "in UTC", "yyyymmdd", "zoned", "offsets", "epoch", "resampled", "dates"],
)
def test_each_way_of_storing_times(project, times, settings):
    assert_pushes_match_run(project.config(input=settings, factors=FACTORS), "cpu", bars_at(times), 3)


@pytest.mark.parametrize(
    ("stored", "settings", "pushed", "words"),
    [
        ([day(0), day(1)], {}, [day(1)], ["2024-01-30, which is not later than 2024-01-30", "final=False"]),
        ([day(0), day(1)], {}, [day(2), day(3)], ["several times", "2024-01-31", "2024-02-01"]),
        ([day(0), day(1)], {}, [datetime(2024, 2, 1, 16)], ["16:00", "not a midnight"]),
        ([day(0), day(1)], {}, ["soon"], ["'soon'", "no date"]),
        ([day(0), day(1)], {}, pa.array([None], pa.date32()), ["null time"]),
        ([day(0), day(1)], {"calendar": "days.parquet"}, [day(5)], ["no day of `input.calendar`", "2024-02-01"]),
        (FIVE_MINUTES, {}, [day(99)], ["has dates", "times of day"]),
        (FIVE_MINUTES, {}, HOURS[:1], ["the frame have a zone", "the input have none"]),
        (FIVE_MINUTES, RESAMPLED, [datetime(2024, 3, 8, 9, 31)], ["09:31", "09:35", "`input.resample`"]),
        (FIVE_MINUTES, RESAMPLED, [datetime(2024, 3, 8, 9, minute) for minute in (35, 34)], ["09:34", "resample"]),
    ],
)
def test_a_time_that_cannot_be_next_is_refused(project, stored, settings, pushed, words):
    project.bars(bars_at(stored))
    project.table("days", {"date": [day(row) for row in range(4)]})
    project.config(input=settings, factors=FACTORS)
    with kunbatch.Live(project.file, engine="cpu") as live, pytest.raises(kunbatch.UserError) as refusal:
        live.push(bars_at(pushed))
    assert_says(str(refusal.value), *words)


def test_bars_outside_the_session_get_nulls_and_change_nothing(project):
    project.bars(bars_at(FIVE_MINUTES[:1]))
    with kunbatch.Live(project.config(input=SESSION, factors=FACTORS).file, engine="cpu") as live:
        assert live.push(bars_at([datetime(2024, 3, 6, 17)]))["today"].to_pylist() == [None, None]
        assert live.push(bars_at(FIVE_MINUTES[1:2]))["today"].to_pylist() == [2, 4]


def test_a_date_may_be_pushed_in_any_form(project):
    project.bars(bars_at(MIDNIGHTS[:2]))
    with kunbatch.Live(project.config(factors=FACTORS).file, engine="cpu") as live:
        for friday in (MIDNIGHTS[2].date(), MIDNIGHTS[2].astimezone(UTC), datetime(2024, 3, 8), "2024-03-08", 20240308):
            assert live.push(bars_at([friday]), final=False)["clock"].to_pylist() == [5 / 8] * 2
