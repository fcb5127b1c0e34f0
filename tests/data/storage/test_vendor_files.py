"""Columns and encodings as other tools write them."""

import shutil
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import Project, assert_bit_identical, assert_says, day, one_symbol, process, ragged_market, read_folder

from kunbatch.data.storage import parquet_file

pytestmark = pytest.mark.usefixtures("precompiled_operators")

pd = pytest.importorskip("pandas")
_ = None
BARS = ragged_market(rows=40, symbols=6).select(["date", "symbol", "close", "volume"]).drop_null()
FACTORS = {"f": "rank(ts_mean(close * volume, 3, min_periods=1))", "g": "close"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("clean"))
    project.bars(BARS)
    return project.config(factors=FACTORS).run()


@pytest.fixture(params=["few", "many"])
def any_count_of_files(request, project):
    """Add files without rows for "many", as the footers of more than 256 files are read by another call to pyarrow."""
    if request.param == "many":
        empty = project.bars(BARS[:0], "empty.parquet")
        for number in range(300):
            shutil.copy(empty, empty.with_name(f"empty-{number}.parquet"))


def by_day(table=BARS):
    return [
        table.filter([time == one for time in table["date"].to_pylist()]) for one in table["date"].unique().to_pylist()
    ]


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_symbols_among_others(project, clean, any_count_of_files, encoding):
    for number, table in enumerate(by_day()):
        options = {"use_dictionary": False, "column_encoding": {"symbol": encoding}} if number % 5 else {}
        project.bars(table.add_column(0, "nested", [[{"a": 1, "b": "x"}] * len(table)]), f"{number}.parquet", **options)
    assert_bit_identical(project.config(factors=FACTORS).run(), clean)


SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}


def test_int96_comes_out_in_microseconds_and_a_far_date_does_not_wrap(project, any_count_of_files):
    far = datetime(9999, 12, 31)
    for row in (1, 2):
        project.bars({"date": [datetime(2024, 1, row)], "symbol": ["A"], "until": [far]}, f"{row}.parquet", **SPARK)
    project.config(output={"keep": ["until"]}, factors={"f": 1}).night()
    result = read_folder(project.out)
    assert result.schema.field("date").type == pa.timestamp("us") and result["until"].to_pylist() == [far, far]

    filings = project.table("t", {"date": [datetime(2024, 1, 1), far], "x": [1, 99]}, **SPARK)
    message = project.config(joins=[{"path": filings, "asof": True}], factors={"f": "x"}).refusal()
    assert_says(message, "t.parquet", "9999-12-31")


@pytest.mark.parametrize("group_run_rows", [1, 1000])
def test_a_folder_named_null_is_no_group_but_may_be_a_ticker(project, monkeypatch, group_run_rows):
    monkeypatch.setattr(parquet_file, "GROUP_RUN_ROWS", group_run_rows)
    for sector, symbol in (("NULL", "A"), ("NULL", "B"), ("oil", "NULL")):
        project.bars({"date": [day(0)], "close": [1]}, f"sector={sector}/symbol={symbol}/0.parquet")
    project.config(output={"keep": "sector"}, factors={"f": "cs_count(close, by=sector)", "g": 'symbol == "NULL"'})
    expected = {"symbol": ["A", "B", "NULL"], "sector": [_, _, "oil"], "f": [_, _, 1], "g": [0, 0, 1]}
    assert project.run().drop(["date"]).to_pydict() == expected


def with_ids(ids):
    return pa.table({"date": [day(0)] * len(ids), "symbol": ids, "close": np.arange(len(ids))})


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.decimal128(38, 0), pa.decimal128(22, 2)], ids=str)
def test_whole_numbers_are_integer_symbols(project, kind):
    project.bars(with_ids(pa.array([10001, 9876]).cast(kind)))
    project.bars(with_ids(pa.array([5], pa.int32())), "more.parquet")
    shares = project.table("t", {"symbol": pa.array([9876]).cast(kind), "x": [7]})
    result = project.config(joins=[shares], factors={"f": "x"}).run()
    assert result.schema.field("symbol").type == pa.int64()
    assert result.drop(["date"]).to_pydict() == {"symbol": [5, 9876, 10001], "f": [_, 7, _]}


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ([1.0, 2.5], "the symbol 2.5"),
        ([1.0, np.inf], "the symbol inf"),
        ([1.0, np.nan], "null symbol"),
        (pa.array([2.0**24], pa.float32()), "no exact whole number"),
        ([Decimal("1.00"), Decimal("1.50")], "the symbol 1.50"),
        ([Decimal(10**19)], "no exact whole number"),
    ],
)
def test_other_numbers_are_no_symbols(project, ids, words):
    project.bars(with_ids(ids))
    assert_says(project.config(factors=["close"]).refusal(), "bars.parquet", words)


@pytest.mark.parametrize("is_text_in_bars", [True, False])
def test_integers_match_their_plain_text_but_not_padded_text(project, is_text_in_bars):
    def configure(texts, numbers):
        bars, joined = (texts, numbers) if is_text_in_bars else (numbers, texts)
        project.bars(with_ids(bars))
        return project.config(joins=[project.table("t", {"symbol": joined, "x": [5, 6]})], factors={"f": "x"})

    assert configure(["1", "600000"], [1, 600000]).run()["f"].to_pylist() == [5, 6]
    assert_says(configure(["000001", "600000"], [1, 600000]).refusal("--full"), "t.parquet", "'000001'", "one type")


def test_qlibs_names_yield_to_plain_ones(project, clean):
    project.bars(BARS.rename_columns(["date", "symbol", "$close", "$Volume"]))
    assert_bit_identical(project.config(factors=FACTORS).run(), clean)
    kept = project.config(output={"keep": ["close", "$volume"]}, factors=FACTORS).run()
    assert kept.column_names[2:4] == ["close", "$Volume"] and kept["close"].equals(BARS["close"])

    index = project.table("t", {"date": [day(0)], "close": [7]})
    assert project.config(joins=[index], factors={"g": "$close"}).run("--full")["g"][0].as_py() == 7
    project.bars(one_symbol(**{"$close": [1], "close": [2]}))
    assert project.config(factors={"g": "$close"}).run("--full")["g"].to_pylist() == [2]


def test_periods_of_a_day_are_dates_whether_or_not_pandas_is_loaded(project, clean):
    (project.folder / "bars").mkdir()
    for number, table in enumerate(by_day()):
        frame = table.to_pandas(date_as_object=False)
        frame.assign(date=frame["date"].dt.to_period("D")).to_parquet(project.folder / f"bars/{number}.parquet")
    pd.DataFrame({"date": pd.period_range(day(0), periods=40)}).to_parquet(project.folder / "days.parquet")
    project.config(input={"calendar": "days.parquet"}, factors=FACTORS)
    assert process("run", project.file, "--engine", "polars").returncode == 0
    assert_bit_identical(read_folder(project.out), clean)
    project.night()
    assert_bit_identical(project.run(), clean)

    frame.assign(date=frame["date"].dt.to_period("M")).to_parquet(project.folder / "bars/month.parquet")
    assert_says(project.refusal(), "month.parquet", "no date")


@pytest.mark.parametrize(("which", "words"), [(0, "footer counts 76 rows, and its row groups 77"), (-1, "76")])
def test_a_footer_with_a_wrong_row_count_is_damaged(project, which, words):
    path = project.bars(one_symbol(close=range(77)))
    data = bytearray(path.read_bytes())
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    # Thrift writes 77 as these two bytes. The file's count comes first, and its row group's last.
    places = [at for at in range(start, len(data)) if data[at : at + 3] == b"\x16\x9a\x01"]
    data[places[which] + 1] = 0x98
    path.write_bytes(data)
    assert 76 in (pq.read_metadata(path).num_rows, pq.read_metadata(path).row_group(0).num_rows)
    assert_says(project.config(factors=["close"]).refusal(), "bars.parquet is damaged", words)


def two_levels(table=BARS, names=("Price", "Ticker")):
    frame = table.to_pandas().rename(columns={"close": "Close", "volume": "Volume"})
    return frame.pivot(index="date", columns="symbol").rename_axis(columns=names)


def save(project, frame, name="bars/0.parquet", **options):
    (project.folder / name).parent.mkdir(exist_ok=True)
    frame.to_parquet(project.folder / name, **options)


@pytest.mark.parametrize("names", [("Price", "Ticker"), (None, None)])
@pytest.mark.parametrize("form", ["as given", "by ticker", "reset index", "small batches", "file for each"])
def test_two_levels_are_read_without_a_setting(project, clean, monkeypatch, names, form):
    frame = two_levels(names=names)
    if form == "file for each":
        for symbol in frame.columns.levels[1]:
            save(project, frame.loc[:, (slice(None), symbol)], f"bars/x{symbol}.parquet")
    elif form == "small batches":
        for name in ("GROUP_RUN_ROWS", "BATCH_ROWS", "MIN_WIDE_ROWS"):
            monkeypatch.setattr(parquet_file, name, 3)
        save(project, frame, row_group_size=7)
    else:
        save(
            project, {"as given": frame, "by ticker": frame.swaplevel(axis=1), "reset index": frame.reset_index()}[form]
        )
    assert_bit_identical(project.config(factors=FACTORS).run(), clean)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_ticker_may_be_named_like_a_field_and_any_field_makes_a_bar(project, swapped):
    cells = {("Close", "LOW"): [1, _, _], ("Close", "OPEN"): [2, 3, _], ("Volume", "LOW"): [4, 5, _]}
    frame = pd.DataFrame(cells, pd.Index(map(day, range(3)), name="Date"), dtype=float)
    save(project, frame.swaplevel(axis=1) if swapped else frame)
    result = project.config(factors={"f": "close"}).run()
    assert result.drop(["Date"]).to_pydict() == {"symbol": ["LOW", "OPEN"] * 2, "f": [1, 2, _, 3]}


def test_two_levels_that_give_no_sign_of_their_order_are_refused(project):
    frame = two_levels(names=(None, None)).rename(columns={"Close": "bid", "Volume": "ask"})
    save(project, frame)
    assert_says(project.config(factors=["bid"]).refusal(), "0.parquet", "either could be the symbol", "Ticker")
    save(project, frame.rename_axis(columns=[None, "Ticker"]))
    assert len(project.run()) == len(BARS)


def test_two_levels_as_a_join_and_as_plain_names(project):
    project.bars(one_symbol(close=[1, 2]))
    save(project, two_levels(one_symbol(close=[5, 6], volume=[0, 0])).rename(columns={"A": "^GSPC"}), "index.parquet")
    for join in ({"symbol": "none", "columns": {"x": "close"}}, {"columns": {"x": "('Close', '^GSPC')"}}):
        project.config(joins=[{"path": "index.parquet", **join}], factors={"f": "x"})
        assert project.run()["f"].to_pylist() == [5, 6]
    save(project, two_levels(), "index.parquet")
    project.config(joins=[{"path": "index.parquet", "symbol": "none", "columns": {"x": "close"}}], factors={"f": "x"})
    assert "has columns for 6 symbols" in project.refusal()


def test_wide_bars_and_a_wide_join(project, clean, any_engine):
    frame = two_levels()
    save(project, frame["Close"])
    save(project, frame["Volume"], "volume.parquet")
    assert_says(project.config(factors=FACTORS).refusal(), "0.parquet", "wide table", "`input.wide: close`")
    project.config(input={"wide": "close"}, joins=["volume.parquet"], factors=FACTORS)
    assert_says(project.refusal(), "unknown name 'volume'", "needs `wide`")
    project.config(input={"wide": "close"}, joins=[{"path": "volume.parquet", "wide": "volume"}], factors=FACTORS)
    assert_bit_identical(project.run(engine=any_engine), clean)


def test_wide_files_may_differ_in_symbols_and_types(project):
    project.bars({"day": [20240102, 20240103], "TIME": [1.5, np.nan], "B": [_, 2], "C": [_, _]}, "a.parquet")
    project.bars({"B": [3], "D": [4], "day": [20240104]}, "b.parquet")
    result = project.config(input={"wide": "x", "time": "day", "symbol": "name"}, factors={"f": "x"}).run()
    assert [(row["day"], row["name"], row["f"]) for row in result.to_pylist()] == [
        (date(2024, 1, 2), "TIME", 1.5),
        (date(2024, 1, 3), "B", 2),
        (date(2024, 1, 4), "B", 3),
        (date(2024, 1, 4), "D", 4),
    ]
    project.bars({"day": [20240105], "B": [1], "note": ["late"]}, "c.parquet")
    assert_says(project.refusal(), "c.parquet", "'note' holds string")
