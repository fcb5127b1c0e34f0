"""Joins whose rows have a last day, and flags. Row 0 is Monday, 29 January 2024."""

from datetime import date, datetime, time
from unittest.mock import patch

import pyarrow as pa
import pytest
from helpers import Project, assert_says, day, one_symbol, read_folder
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kunbatch.data.read import asof_join, cell_search
from kunbatch.data.storage import parquet_file

_ = None
DAYS = 14


def configure(project, table, factors, join=(), **keys):
    path = project.table("index", table, row_group_size=3)
    own = {"path": path, "time": "from", "until": "to", "asof": True, "flag": "member"}
    return project.config(
        joins=[{key: value for key, value in (own | dict(join)).items() if value is not None}], factors=factors, **keys
    )


@pytest.mark.slow
@settings(max_examples=60)
@given(
    spells=st.dictionaries(
        st.tuples(st.sampled_from("AB"), st.integers(-4, DAYS)),
        st.one_of(st.integers(-1, 4), st.integers(0, 16), st.none()),
        min_size=3,
        max_size=20,
    ),
    start=st.sampled_from([0, 7]),
    chunk_rows=st.sampled_from([1, 4, 99]),
    is_sparse=st.booleans(),
)
def test_intervals_match_a_plain_loop(tmp_path_factory, spells, start, chunk_rows, is_sparse):
    def latest_start(row, symbol):
        holding = [
            first
            for (own, first), length in spells.items()
            if own == symbol and first <= row and (length is None or row <= first + length)
        ]
        return max(holding, default=_)

    project = Project(tmp_path_factory.mktemp("intervals"))
    bars = [(row, symbol) for row in range(DAYS) if row % 7 < 5 for symbol in "AB"]
    expected = [latest_start(row, symbol) for row, symbol in bars if row >= start]
    assume(any(first is not None for first in expected))
    project.bars({"date": [day(row) for row, _ in bars], "symbol": [symbol for _, symbol in bars]})
    symbols, firsts = zip(*spells, strict=True)
    lasts = pa.array([_ if n is None else day(first + n) for (_s, first), n in spells.items()], pa.date32())
    table = {"symbol": symbols, "from": list(map(day, firsts)), "to": lasts, "x": firsts}
    configure(project, table, {"f": "x", "g": "member"}, output={"start": day(start)})
    with (
        patch.object(asof_join, "GROUP_RUN_ROWS", -99),
        patch.object(parquet_file, "GROUP_RUN_ROWS", 3),
        patch.object(cell_search, "MAX_CELLS_PER_BAR", 0 if is_sparse else 8),
    ):
        written = project.run("--chunk-rows", chunk_rows)
    assert written["f"].to_pylist() == expected
    assert written["g"].to_pylist() == [first is not None for first in expected]


@pytest.mark.parametrize(
    "ends",
    [
        [day(1), date(9999, 12, 31)],
        [datetime.combine(day(1), time(16)), datetime(9999, 12, 31)],
        pa.array([datetime.combine(day(1), time()), _], pa.timestamp("ns", "UTC")),
        ["2024-01-30", ""],
        [" 20240130", "99991231"],
        [20240130, 99999999],
        [20240130.0, float("nan")],
    ],
)
def test_ways_to_write_an_end_and_no_end(project, ends):
    project.bars(one_symbol(close=[1.0] * 5))
    configure(project, {"from": [day(0), day(3)], "to": ends}, {"f": "member"}, output={"keep": "member"})
    written = project.run()
    assert written["f"].to_pylist() == written["member"].to_pylist() == [1, 1, 0, 1, 1]


def test_intraday_bars_get_a_row_from_the_day_after_its_start_through_its_last_day(project):
    times = [datetime.combine(day(row), time(hour)) for row in range(4) for hour in (10, 15)]
    project.bars({"time": times, "symbol": ["A"] * 8})
    configure(project, {"from": [day(0)], "to": [day(2)]}, {"f": "member"})
    assert project.run()["f"].to_pylist() == [0, 0, 1, 1, 1, 1, 0, 0]


def test_a_flag_on_a_list_of_symbols_can_group_and_select(project):
    project.bars({"date": [day(0)] * 3, "symbol": ["A", "B", "C"], "close": [1.0, 2.0, 4.0]})
    join = {"path": project.table("list", {"symbol": ["C", "A"]}), "flag": "listed"}
    written = project.config(joins=[join], factors={"f": "cs_sum(close, by=listed)", "g": "not listed"}).run()
    assert written.select(["f", "g"]).to_pydict() == {"f": [5, 2, 5], "g": [0, 1, 0]}


def test_the_time_column_of_a_join_yields_to_any_other_column_of_its_name(project):
    project.bars(one_symbol(close=[1.0]))
    spells = {"path": project.table("spells", {"since": [day(-3)]}), "time": "since", "asof": True}
    assert project.config(joins=[spells], factors={"f": "date - since"}).run()["f"].to_pylist() == [3]
    other = {"path": project.table("other", {"symbol": ["A"], "x": [1], "since": [day(-9)]}), "columns": ["x"]}
    assert project.config(joins=[spells, other], factors={"f": "date - since"}).run()["f"].to_pylist() == [9]


def test_an_end_that_is_filled_in_late_is_a_correction(project):
    project.bars(one_symbol(close=[1.0] * 5))
    configure(project, {"from": [day(0)], "to": [_]}, {"f": "member"}).night(engine="polars")
    project.table("index", {"from": [day(0)], "to": [day(2)]})
    assert project.night(engine="polars")["restated"]
    assert read_folder(project.out)["f"].to_pylist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("end", "formula", "join", "words"),
    [
        (day(2), "to - date", {}, ["unknown name 'to'"]),
        (day(2), "member", {"asof": False}, ["`until` needs `asof`"]),
        (day(2), "member", {"until": "thru"}, ["no column 'thru'"]),
        (day(2), "x", {"flag": "X"}, ["already has a column 'X'"]),
        (day(2), "close", {"flag": "close"}, ["'close' is in both"]),
        (day(2), 'member == "yes"', {}, ["holds 1 or 0"]),
        ("31/01/2024", "member", {}, ["'to' is read as dates", "31/01/2024"]),
        (day(2), "member", {"time": None, "until": None, "asof": None}, ["no column named like a time"]),
    ],
)
def test_bad_intervals_are_refused(project, end, formula, join, words):
    project.bars(one_symbol(close=[1.0] * 3))
    configure(project, {"symbol": ["A"], "from": [day(0)], "to": [end], "x": [1]}, [formula], join)
    assert_says(" ".join(project.refusal().split()), *words)
