"""Reading bars: key columns, column types, and bad files."""

from datetime import UTC, datetime, time
from decimal import Decimal
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import Project, assert_bit_identical, assert_says, cli, day, one_symbol, ragged_market

from kunbatch.data.storage import parquet_file

FACTORS = {"f": "ts_mean(close, 3, min_periods=1)"}
BARS = ragged_market(rows=12, symbols=7).select(["date", "symbol", "close"])
DATES = BARS["date"].to_pylist()


def with_column(name, values, table=BARS):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def group_runs(key):
    return [(value, BARS.filter(pc.field(key) == value)) for value in BARS[key].unique().to_pylist()]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("clean"))
    project.bars(BARS)
    return project.config(factors=FACTORS).run()


@pytest.mark.parametrize("key", ["date", "symbol"])
def test_a_key_only_in_hive_folders(project, clean, key):
    for value, group_run in group_runs(key):
        project.bars(group_run.drop_columns(key), f"{key}={value}/part-0.parquet")
    assert_bit_identical(project.config(factors=FACTORS).run(), clean)


def test_a_symbol_in_a_path_is_percent_decoded_text(project):
    for symbol in ("000001", "BRK/B", "NA"):
        project.bars(one_symbol(close=[1]).drop_columns("symbol"), f"symbol={quote(symbol, safe='')}/0.parquet")
    assert project.config(factors=FACTORS).run()["symbol"].to_pylist() == ["000001", "BRK/B", "NA"]


def test_symbols_from_file_names(project, clean):
    for symbol, group_run in group_runs("symbol"):
        project.bars(group_run.drop_columns("symbol"), f"{symbol}.parquet")
    assert_bit_identical(project.config(input={"symbol_from": "filename"}, factors=FACTORS).run(), clean)


def test_what_is_not_input_is_ignored(project, clean):
    folder = project.bars(BARS).parent
    project.bars(BARS[:0], "empty.parquet")
    for name in ("_temporary/0.parquet", ".0.parquet", "._bars.parquet"):
        project.bars(BARS, name)
    (folder / "_SUCCESS").touch()
    (folder / "README.txt").write_text("bars")
    project.out = folder / "factors"
    project.config(output="bars/factors", factors=FACTORS).run()
    assert_bit_identical(project.run(), clean)


@pytest.mark.parametrize(
    "bars",
    [
        with_column("date", [str(when) for when in DATES]),
        with_column("date", [int(when.strftime("%Y%m%d")) for when in DATES]),
        with_column("date", pa.array(DATES, pa.date64())),
        with_column("symbol", BARS["symbol"].combine_chunks().dictionary_encode()),
        with_column("symbol", BARS["symbol"].combine_chunks().cast(pa.large_string())),
        with_column("close", [None if x is None else Decimal(f"{x:.2f}") for x in BARS["close"].to_pylist()]),
        BARS.rename_columns(["date", "symbol", "Close"]),
    ],
    ids=["iso", "yyyymmdd", "date64", "dictionary", "large string", "decimal", "letter case"],
)
def test_types_as_other_tools_write_them(project, clean, bars):
    project.bars(bars)
    assert_bit_identical(project.config(factors=FACTORS).run(), clean)


def test_categories_that_no_row_has_are_no_symbols(project, clean):
    coded = BARS["symbol"].combine_chunks().dictionary_encode()
    names = pa.concat_arrays([pa.array(["dropped"]), coded.dictionary])
    project.bars(with_column("symbol", pa.DictionaryArray.from_arrays(pc.add(coded.indices, 1), names)))
    assert_bit_identical(project.config(factors=FACTORS).run(), clean)
    assert f"{len(coded.dictionary)} symbols" in cli("explain", project.file).stdout


def test_named_keys_and_mapped_columns(project, clean):
    project.bars(BARS.rename_columns(["when", "who", "Adj Close"]).append_column("close", pa.repeat(0, len(BARS))))
    project.config(input={"time": "WHEN", "symbol": "who", "columns": {"close": "adj close"}}, factors=FACTORS)
    assert project.run().equals(clean.rename_columns(["when", "who", "f"]))


def test_a_usual_name_may_be_mapped_and_not_used(project):
    project.bars(one_symbol(close=[1], adjusted=[2]))
    project.config(input={"columns": {"close": "adjusted"}}, factors={"f": "adjusted"})
    assert project.run()["f"].to_pylist() == [2]


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.timestamp("us", "Asia/Shanghai")], ids=str)
def test_timestamps_stay_timestamps(project, clean, kind):
    timestamps = pa.array([datetime.combine(when, time(tzinfo=UTC)) for when in DATES], kind)
    project.bars(with_column("date", timestamps))
    assert project.config(factors=FACTORS).run().equals(with_column("date", timestamps, clean))


def test_a_decimal_is_rounded_once(project):
    """Through float64 it would land between two float32s, and go to the even one."""
    bars = with_column("close", [Decimal("16777217.0000000001")], one_symbol(close=[0]))
    assert project.evaluate("cpu", bars, ["close"]) == {"close": [16777218]}


def test_text_may_be_asked_whether_it_is_missing(project):
    bars = one_symbol(close=[1, 2, 3]).append_column("sector", [["a", None, ""]])
    assert project.evaluate("cpu", bars, ["is_missing(sector)"]) == {"is_missing(sector)": [0, 1, 0]}


def test_a_column_of_the_wrong_type_is_blamed_on_its_reader(project):
    project.bars(BARS)
    message = project.config(factors={"fine": "volume_free", "odd": 'close == "a"'}, let={"volume_free": 1}).refusal()
    assert_says(message, "config.yaml:3:", "not text", "'odd' reads it")


def test_times_written_in_two_ways_are_shown(project):
    times = ["2024-01-01T10:00:00Z", "2024-01-01T11:00:00Z", "2024-01-01T12:00:00"]
    project.bars(with_column("date", times, one_symbol(close=[1, 2, 3])))
    assert f"as in {times[0]!r} and {times[2]!r}" in project.config(factors=FACTORS).refusal()


def test_epoch_times_need_their_unit(project):
    project.bars(pa.table({"time": [1_700_000_000, 1_700_000_060], "code": [7, 7], "close": [True, False]}))
    assert "time_unit" in project.config(factors=FACTORS).refusal()
    result = project.config(input={"time_unit": "s"}, factors=FACTORS).run()
    assert result.to_pylist()[1] == {"time": datetime(2023, 11, 14, 22, 14, 20), "code": 7, "f": 0.5}
    assert list(project.snapshot()) == ["2023-11-14.parquet"]


NEW = one_symbol(close=[1.0])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (BARS[5:6], ["duplicate", "in both bars/bars.parquet and", str(DATES[5]), BARS["symbol"][5].as_py()]),
        (pa.concat_tables([NEW, NEW]), ["duplicate", "'A' at 2024-01-29 is twice"]),
        (NEW.drop_columns("close"), ["no column 'close'"]),
        (NEW.drop_columns("date"), ["no column 'date'"]),
        (with_column("symbol", pa.nulls(1, pa.string()), NEW), ["null symbol", "2024-01-29"]),
        (with_column("date", pa.nulls(1, pa.date32()), NEW), ["null time"]),
        (with_column("date", ["2024-02-30"], NEW), ["'2024-02-30'", "no date"]),
        (with_column("date", ["01/02/2024"], NEW), ["'01/02/2024'", "no date"]),
        (with_column("date", [datetime(2024, 3, 1, tzinfo=UTC)], NEW), ["zone"]),
        (with_column("symbol", [1], NEW), ["integers"]),
        (with_column("close", ["1,5"], NEW), ["'close'", "'1,5'", "no plain decimal number"]),
        (with_column("close", [day(0)], NEW), ["'close'", "not numbers"]),
        (NEW.append_column("CLOSE", NEW["close"]), ["several columns"]),
    ],
)
def test_a_bad_file_is_named_and_the_output_is_untouched(project, bad, words):
    project.bars(BARS)
    project.config(factors=FACTORS).run()
    project.bars(bad, "new.parquet")
    message = project.refusal("--chunk-rows", 2)
    assert_says(message, "new.parquet", *words)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-20], lambda _: b"date,close\n", lambda data: data[:4] + bytes(60) + data[64:]],
    ids=["0 bytes", "cut short", "csv", "zeroed page"],
)
def test_a_damaged_file_is_named_and_the_output_is_untouched(project, damage):
    project.bars(BARS)
    project.config(factors=FACTORS).run()
    path = project.bars(with_column("date", [day(99)], NEW), "new.parquet")
    path.write_bytes(damage(path.read_bytes()))
    assert "new.parquet is damaged" in project.refusal()


@pytest.mark.parametrize(
    ("bars", "words"),
    [
        (BARS[:0], "no rows at all in bars"),
        (BARS.rename_columns(["day", "symbol", "close"]), "`input.time` to one of day, symbol, close"),
        (BARS.append_column("ticker", BARS["symbol"]), "could be the symbol: symbol, ticker"),
    ],
)
def test_input_without_rows_or_clear_keys(project, bars, words):
    project.bars(bars)
    assert words in project.config(factors=FACTORS).refusal()


def test_input_that_changes_during_the_run_is_for_later(project, monkeypatch):
    project.bars(BARS)
    project.config(factors=FACTORS).run()
    batches = parquet_file.RowGroupRun.batches

    def rewritten_after_reading(file, names):
        yield from batches(file, names)
        project.bars(BARS[:9])

    monkeypatch.setattr(parquet_file.RowGroupRun, "batches", rewritten_after_reading)
    assert "changed during the run" in project.refusal(status=3)
