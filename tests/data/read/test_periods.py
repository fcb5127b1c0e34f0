"""Filings by reporting period: earlier periods, year-to-date columns, and what was known on each day."""

import shutil
from datetime import date, datetime, timedelta
from unittest.mock import patch

import pyarrow as pa
import pytest
from helpers import Project, assert_bit_identical, assert_says, compute_in_market, day, one_symbol, read_folder
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kunbatch.data.read import asof_join, cell_search
from kunbatch.data.storage import parquet_file

_ = None
DAYS = 12
FACTORS = ["x", "period_lag(x, 1)", "period_lag(x, 3)", "period_sum(x, 3)", "period_lag(period_mean(2 * x, 2), 1)"]


def quarter_end(quarter):
    """Return the last day of a quarter, where 0 is the first of 2022."""
    return date(2022 + (quarter + 1) // 4, (quarter + 1) % 4 * 3 + 1, 1) - timedelta(days=1)


def configure(project, filings, factors, join=(), **keys):
    path = project.table("filings", filings, row_group_size=5)
    own = {"path": path, "asof": True, "period": "end", **dict(join)}
    return project.config(
        joins=[{key: value for key, value in own.items() if value is not None}], factors=factors, **keys
    )


def values(project, filings, formula, bars=5, **join):
    """Return a formula's values for one symbol. Each filing is a row of the calendar, a period and a value."""
    project.bars(one_symbol(close=[1.0] * bars))
    rows, ends, x = zip(*filings, strict=True)
    table = {"date": list(map(day, rows)), "end": list(ends), "x": list(x)}
    return configure(project, table, {"f": formula}, join).run("--full")["f"].to_pylist()


def as_known(filings, symbol, row, lag, max_age, is_year_to_date):
    """Return the values of FACTORS on one bar, from a plain loop over the filings."""
    known = {}
    for (own, published, quarter), x in sorted(filings.items()):
        if own == symbol and published + lag <= row:
            known[quarter] = published, x
    if not known or row - known[max(known)][0] > max_age:
        return [_] * len(FACTORS)

    def stored(quarter):
        x = known.get(quarter, (_, _))[1]
        return float("nan") if x is None else x

    def earlier(k):
        quarter = max(known) - k
        return stored(quarter) - (stored(quarter - 1) if is_year_to_date and quarter % 4 else 0)

    results = [earlier(0), earlier(1), earlier(3), earlier(0) + earlier(1) + earlier(2), earlier(1) + earlier(2)]
    return [x if x == x else _ for x in results]


@pytest.mark.slow
@settings(max_examples=80)
@given(
    filings=st.dictionaries(
        st.tuples(st.sampled_from("AB"), st.integers(-4, DAYS), st.integers(2, 7)),
        st.one_of(st.integers(-99, 99), st.integers(1, 9), st.none()),
        min_size=12,
        max_size=50,
    ),
    absent=st.sets(st.tuples(st.integers(1, DAYS - 2), st.sampled_from("AB")), max_size=6),
    lag=st.sampled_from([0, 2]),
    max_age=st.sampled_from([3, 999]),
    is_year_to_date=st.booleans(),
    start=st.sampled_from([0, 6]),
    chunk_rows=st.sampled_from([1, 4, 99]),
    is_sparse=st.booleans(),
)
def test_periods_match_a_plain_loop(
    tmp_path_factory, filings, absent, lag, max_age, is_year_to_date, start, chunk_rows, is_sparse
):
    project = Project(tmp_path_factory.mktemp("periods"))
    bars = [(row, symbol) for row in range(DAYS) for symbol in "AB" if (row, symbol) not in absent]
    expected = [as_known(filings, symbol, row, lag, max_age, is_year_to_date) for row, symbol in bars if row >= start]
    assume(any(row[0] is not None for row in expected))
    project.bars({"date": [day(row) for row, _ in bars], "symbol": [symbol for _, symbol in bars]})
    symbols, published, quarters = zip(*filings, strict=True)
    table = {"symbol": symbols, "date": list(map(day, published)), "end": list(map(quarter_end, quarters))}
    join = {"lag": f"{lag}d", "max_age": f"{max_age}d", "year_to_date": ["x"] * is_year_to_date}
    table["x"] = pa.array(filings.values(), pa.int64())
    configure(project, table, FACTORS, join, gaps="missing", output={"start": day(start)})
    with (
        patch.object(asof_join, "GROUP_RUN_ROWS", 0),
        patch.object(parquet_file, "GROUP_RUN_ROWS", 5),
        patch.object(cell_search, "MAX_CELLS_PER_BAR", 0 if is_sparse else 8),
    ):
        written = project.run("--chunk-rows", chunk_rows)
    assert [list(row.values())[2:] for row in written.to_pylist()] == expected


def test_trailing_earnings_through_a_restatement_and_two_filings_on_one_day(project):
    before_the_bars = [(-300 + 90 * quarter, quarter_end(quarter), 10**quarter) for quarter in range(4)]
    later = [(1, quarter_end(1), 20), (3, quarter_end(4), 2), (3, quarter_end(3), 2000), (4, quarter_end(6), 5)]
    assert values(project, before_the_bars + later, "period_sum(x, 4)") == [1111, 1121, 1121, 2122, _]


@pytest.mark.parametrize(
    ("ends", "join"),
    [
        ([date(2023, 4, 1), date(2023, 7, 1), date(2023, 9, 30)], {}),
        ([datetime(2023, 1, 31), datetime(2023, 4, 30), datetime(2023, 7, 31)], {}),
        ([20230930, 20231231, 20240331], {}),
        ([202309.0, 202312.0, 202403.0], {}),
        (["2023Q3", "2023Q4", "2024Q1"], {}),
        (["FY2023-Q3", "FY2023-Q4", "FY2024-Q1"], {}),
        (["2023-09-30", "2023-12-31", "2024-03-31"], {}),
        (["2023-11", "2023-12", "2024-01"], {"frequency": "month"}),
        ([date(2021, 12, 25), date(2022, 12, 31), date(2024, 1, 2)], {"frequency": "year"}),
        (["FY2021", "FY2022", "FY2023"], {"frequency": "year", "year_to_date": "x"}),
        ([7, 8, 9], {}),
    ],
)
def test_ways_to_write_consecutive_periods(project, ends, join):
    filings = list(zip(range(3), ends, [1, 10, 100], strict=True))
    assert values(project, filings, "period_sum(x, 2)", bars=3, **join) == [_, 11, 110]


def test_dates_near_one_end_are_versions_of_one_period(project):
    filings = [(0, date(2023, 7, 1), 1), (1, date(2023, 6, 30), 2)]
    assert values(project, filings, "period_lag(x, 0)", bars=2) == [1, 2]
    assert values(project, filings, "x", bars=2, frequency="quarter") == [1, 2]
    # Without `frequency`, a period need not be a quarter. Counting periods elsewhere must not change that.
    assert values(project, filings, "x + 0 * period_lag(x, 0)", bars=2) == [1, 1]


def test_a_year_to_date_column_is_subtracted_before_it_is_rounded_or_compared(project):
    filings = [(0, 202303, 10**12), (1, 202306, 10**12 + 3), (2, 202403, 4), (3, 202409, 9)]
    assert values(project, filings, "x", bars=4, year_to_date="x")[1:] == [3, 4, _]
    assert values(project, filings, "x < 1000000001", bars=4, year_to_date="x") == [0, 1, 1, _]


@pytest.mark.parametrize(
    ("ends", "formula", "join", "words"),
    [
        ([1, 2, 3], "period_lag(close, 1)", {}, ["period_lag", "'close' has no reporting periods"]),
        ([1, 2, 3], "period_sum(delay(x, 1), 2)", {}, ["delay() has no reporting periods"]),
        ([1, 2, 3], "period_sum(1, 2)", {}, ["a constant has no"]),
        ([1, 2, 3], "period_lag(x, -1)", {}, ["cannot be negative"]),
        ([1, 2, 3], "period_lag(x, 601)", {}, ["limit of 600"]),
        ([1, 2, 3], "period_sum(period_sum(x, 99), 99)", {}, ["limit of 10,000 terms"]),
        ([1, 2, 3], "x", {"year_to_date": "x"}, ["does not say where in its year"]),
        ([1, 2, 3], "x", {"year_to_date": "y"}, ["no column 'y'"]),
        ([1, 2, 3], "x", {"until": "end"}, ["both `period` and `until`"]),
        ([1, 2, 3], "x", {"period": None, "frequency": "year"}, ["`frequency` needs `period`"]),
        (["2023H1", "2023H2", "2024H1"], "period_lag(x, 1)", {}, ["'2023H1'", "no periods can be counted"]),
        ([202302, 202303, 202304], "period_lag(x, 1)", {}, ["3 different months", "`frequency`"]),
    ],
)
def test_what_cannot_be_counted_is_refused(project, ends, formula, join, words):
    project.bars(one_symbol(close=[1.0] * 3))
    configure(project, {"date": list(map(day, range(3))), "end": ends, "x": [1, 2, 3]}, [formula], join)
    assert_says(" ".join(project.refusal().split()), *words)


@pytest.mark.slow
def test_every_path_is_bit_identical(project, engine, in_process, market):
    symbols = market["symbol"].unique().to_pylist()
    filings = [
        {"symbol": symbol, "published": day(40 * quarter - 150 + number + delay), "end": quarter_end(quarter)}
        | {"x": (quarter % 4 + 1) * 0.37 * (number + 1) + delay}
        for number, symbol in enumerate(symbols)
        for quarter in range(12)
        for delay in (0, 65)
        if (number + quarter + delay) % 7
    ]
    spells = {"symbol": symbols, "from": [day(5 * n) for n in range(len(symbols))]}
    spells["to"] = [day(9 * n + 60) if n % 3 else _ for n in range(len(symbols))]
    project.bars(market)
    joins = [
        {"path": "filings.parquet", "time": "published", "asof": True, "period": "end", "year_to_date": "x"},
        {"path": project.table("index", spells), "time": "from", "until": "to", "asof": True, "flag": "member"},
    ]
    factors = [*FACTORS, "rank(period_sum(x, 4) / close)", "date - published", "new_week() + year() + month()"]
    factors += ["day_of_week() + (date - delay(date, 1))", 'end >= "2023-01-01"']
    project.table("filings", pa.Table.from_pylist(filings))
    whole = project.config(joins=joins, factors=factors, universe="member").run(engine="cpu")
    assert all(column.null_count < len(whole) for column in whole.columns)
    project.validate(engine, status=0)
    for options in (("--chunk-rows", 7), in_process(3)):
        assert_bit_identical(project.run("--full", *options, engine=engine), whole)
    assert_bit_identical(compute_in_market(project, engine), whole)

    shutil.rmtree(project.out)
    for row in (150, 320, 329):
        project.table("filings", pa.Table.from_pylist([own for own in filings if own["published"] <= day(row)]))
        night = project.night("--until", day(row), engine=engine)
    assert night["rows_computed"] < len(whole) / 2
    assert_bit_identical(read_folder(project.out), whole)

    # A restatement of an older period that arrives late changes the days since it was published.
    late = {"symbol": symbols[0], "published": day(301), "end": quarter_end(9), "x": 99.0}
    project.table("filings", pa.Table.from_pylist([*filings, late]))
    assert project.night(engine=engine)["restated"]
    project.assert_as_if_rebuilt(engine=engine)
