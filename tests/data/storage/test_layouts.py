"""One market produces bit-identical values, however it is stored."""

from datetime import datetime, time
from decimal import Decimal
from unittest.mock import patch
from urllib.parse import quote

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import Project, assert_bit_identical, assert_says, day, ragged_market
from hypothesis import given, settings
from hypothesis import strategies as st

from kunbatch.data.storage import parquet_file

KEYS = {
    "coverage": 0.5,
    "factors": {"f": "ts_corr(close, volume, 4) + rank(ema(close, 3), by=sector)", "g": 'up * (sector == "a")'},
    "labels": {"y": "lead(close, 2)"},
}
_RAGGED = ragged_market(rows=14, symbols=9)
_CLOSE = np.minimum(_RAGGED["close"].to_numpy(), 500)
# Values that every type below holds exactly, and symbols that sort alike as text and as numbers.
MARKET = pa.table(
    {
        "date": _RAGGED["date"],
        "symbol": [f"1{symbol[1:]}" for symbol in _RAGGED["symbol"].to_pylist()],
        "close": pa.array((_CLOSE * 4).round() / 4, from_pandas=True),
        "volume": pa.array(_RAGGED["volume"].to_numpy() % 100, from_pandas=True),
        "up": pc.greater(_RAGGED["signed"], 0),
        "sector": _RAGGED["sector"],
    }
)


def to(*kinds):
    return [lambda values, kind=kind: values.cast(kind) for kind in kinds]


def per_value(convert, kind=None):
    return lambda values: pa.array([None if e is None else convert(e) for e in values.to_pylist()], kind)


TEXTS = [*to(pa.string(), pa.large_string(), pa.binary()), pc.dictionary_encode]
INTEGERS = to(pa.int8(), pa.uint8(), pa.int16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64())
FRACTIONS = [*to(pa.float16(), pa.float32(), pa.float64()), per_value(Decimal, pa.decimal128(9, 2))]
FRACTIONS += [per_value(Decimal, pa.decimal256(50, 9))]
TIMESTAMPS = to(*map(pa.timestamp, ("s", "ms", "us", "ns")))
DAYS = [
    *to(pa.date32(), pa.date64(), pa.string()),
    per_value(lambda e: f"{e:%Y%m%d}"),
    per_value(lambda e: int(f"{e:%Y%m%d}")),
]
ZONED = [
    lambda values, unit=unit: pc.assume_timezone(values.cast(pa.timestamp(unit)), "Asia/Shanghai")
    for unit in ("ms", "ns")
]
# The files of one input draw from one family.
TIMES = {"days": DAYS, "timestamps": [*TIMESTAMPS, *DAYS, per_value(lambda e: f"{e} 00:00:00")], "zoned": ZONED}
TIMES["epoch"] = [per_value(lambda e: (e - day(-19751)).days * 86_400_000), TIMESTAMPS[1]]
SYMBOLS = {"text": TEXTS, "integers": INTEGERS}
VALUES = {"close": FRACTIONS, "volume": FRACTIONS + INTEGERS, "up": [*INTEGERS, *to(pa.bool_())], "sector": TEXTS[:2]}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("clean"))
    project.bars(MARKET)
    return project.config(**KEYS).run(engine="cpu")


def with_plain_keys(result):
    keys = {"date": result.column(0).cast(pa.date32()), "symbol": result.column(1).cast(pa.string())}
    return pa.table(keys | {name: result[name] for name in result.column_names[2:]})


@pytest.mark.slow
@settings(max_examples=150)
@given(
    split=st.lists(st.sampled_from(["date", "symbol", "part"]), unique=True, max_size=2),
    times=st.sampled_from([*TIMES]),
    symbols=st.sampled_from([*SYMBOLS]),
    in_path=st.booleans(),
    drift=st.sampled_from([0, 0.2, 1]),
    seed=st.integers(0, 9999),
)
def test_any_layout_and_types_give_bit_identical_values(
    tmp_path_factory, clean, split, times, symbols, in_path, drift, seed
):
    project, rng = Project(tmp_path_factory.mktemp("layout")), np.random.default_rng(seed)
    order = rng.choice(["date", "symbol", "none"])
    rows = (
        pl.from_arrow(MARKET)
        .with_columns(part=rng.integers(4, size=len(MARKET)))
        .sample(fraction=1, shuffle=True, seed=seed)
    )
    rows = rows if order == "none" else rows.sort(order)
    casts = VALUES | {"date": TIMES[times], "symbol": SYMBOLS[symbols]}
    usual = {"date": rng.choice(["date", "time", "trade_date"]), "symbol": rng.choice(["symbol", "ticker", "code"])}
    style = None
    for values, own in (rows.partition_by(split, as_dict=True) if split else {(): rows}).items():
        if not style or rng.random() < drift:
            spell = rng.choice([str.lower, str.upper, str.title])
            style = {
                name: (spell(usual.get(name, name)), rng.choice(casts[name])) for name in rng.permutation([*casts])
            }
            extra = {"unused": lambda count: pa.array([[1]] * count)} if rng.random() < 0.5 else {}
            options = {
                "compression": rng.choice(["none", "zstd"]),
                "store_schema": rng.random() < 0.7 or times == "zoned",
            }
        table = own.to_arrow().select(MARKET.column_names).cast(MARKET.schema)
        columns = {
            new: cast(table[name].combine_chunks())
            for name, (new, cast) in style.items()
            if not (in_path and name in split)
        }
        columns |= {name: make(len(table)) for name, make in extra.items()}
        folders = [f"{usual.get(name, name)}={quote(str(value))}" for name, value in zip(split, values, strict=True)]
        project.bars(columns, "/".join([*folders, "0.parquet"]), row_group_size=int(rng.integers(1, 90)), **options)

    project.config(input={"time_unit": "ms"} if times == "epoch" else {}, **KEYS)
    # With the least memory, the external sort spills often and nothing is prefetched. More memory prefetches more.
    sizes = "--chunk-rows", rng.integers(1, 15), "--memory", rng.choice(["1KB", "24KB", "1GB"]), "--threads", 3
    with patch.object(parquet_file, "GROUP_RUN_ROWS", rng.choice([1, 20, 1000])):
        assert_bit_identical(with_plain_keys(project.run(*sizes, engine="cpu")), clean)


def frame():
    return pytest.importorskip("pandas").DataFrame(MARKET.to_pydict()).astype({"date": "datetime64[ns]"})


def duckdb_copy(query, path, options=""):
    connection = pytest.importorskip("duckdb").connect()
    connection.register("bars", MARKET)
    connection.execute(f"COPY ({query}) TO ? (FORMAT parquet{options})", [str(path)])


WRITERS = {
    "pandas index": lambda to: frame().set_index(["symbol", "date"]).sort_index().to_parquet(to / "0.parquet"),
    "pandas categories": lambda to: (
        frame().astype({"symbol": "category", "sector": "category"}).to_parquet(to / "0.pq")
    ),
    "pandas nullable": lambda to: frame().convert_dtypes().sample(frac=1, random_state=0).to_parquet(to / "0.parquet"),
    "pandas partitions": lambda to: frame().astype({"sector": "category"}).to_parquet(to, partition_cols=["date"]),
    "polars categories": lambda to: (
        pl.from_arrow(MARKET)
        .cast({"symbol": pl.Categorical, "sector": pl.Enum([*"fedcba"])})
        .write_parquet(to / "0.pq")
    ),
    "polars partitions": lambda to: (
        pl.from_arrow(MARKET)
        .cast({"symbol": pl.Categorical, "sector": pl.Categorical})
        .write_parquet(to, partition_by="symbol")
    ),
    "duckdb types": lambda to: duckdb_copy(
        "SELECT date::TIMESTAMP_S date, symbol, close::DECIMAL(18, 3) AS close, volume::HUGEINT volume, up, sector "
        "FROM bars",
        to / "0.parquet",
        ", PARQUET_VERSION v2",
    ),
    "duckdb partitions": lambda to: duckdb_copy("FROM bars", to, ", PARTITION_BY (sector, date)"),
    "duckdb timestamps in folders": lambda to: duckdb_copy(
        "SELECT * REPLACE (date::TIMESTAMP AS date) FROM bars", to, ", PARTITION_BY (date)"
    ),
    "as spark does": lambda to: pq.write_to_dataset(
        MARKET.set_column(0, "date", per_value(lambda e: datetime.combine(e, time()))(MARKET["date"])),
        to,
        ["symbol"],
        use_deprecated_int96_timestamps=True,
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_files_as_other_tools_write_them(project, clean, writer):
    (folder := project.folder / "bars").mkdir()
    WRITERS[writer](folder)
    assert_bit_identical(with_plain_keys(project.config(**KEYS).run(engine="cpu")), clean)


def test_only_the_used_columns_and_row_groups_are_read(project, monkeypatch):
    project.bars(MARKET, row_group_size=20)
    monkeypatch.setattr(parquet_file, "GROUP_RUN_ROWS", 1)
    project.config(factors=["close"], output={"start": day(13)})
    with patch.object(pq.ParquetFile, "iter_batches", autospec=True, side_effect=pq.ParquetFile.iter_batches) as reads:
        project.run()
    with_values = [call.args[2:4] for call in reads.call_args_list if call.args[3] != ["date", "symbol"]]
    last = np.flatnonzero(MARKET["date"].to_numpy() == np.datetime64(day(13)))
    assert with_values == [([group], ["date", "symbol", "close"]) for group in sorted(set(last // 20))]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [("date", "2024-13-01", ["'2024-13-01'"]), ("symbol", None, ["null symbol"]), ("symbol", "100", ["duplicate"])],
)
def test_of_small_files_that_are_read_together_the_bad_one_is_named(project, column, value, words):
    for number in range(300):
        row = {"date": "2024-01-02", "symbol": str(100 + number), "close": "1"} | (
            {column: value} if number == 40 else {}
        )
        project.bars(pa.Table.from_pylist([row], pa.schema(dict.fromkeys(row, pa.string()))), f"{number}.parquet")
    assert_says(project.config(factors=['close == "1"']).refusal(), "bars/40.parquet", *words)


def test_a_damaged_one_among_many_files_is_named(project):
    paths = [
        project.bars({"date": [day(0)], "symbol": [number], "id": pa.array([bytes(16)], pa.uuid())}, f"{number}.pq")
        for number in range(300)
    ]
    assert project.config(factors=["1"], output={"keep": "id"}).run()["id"].type == pa.uuid()
    paths[77].write_bytes(paths[77].read_bytes()[:-9])
    assert "bars/77.pq is damaged" in project.refusal()
