"""Which files of a folder are read, in which order, and as which symbol."""

import os

import pytest
from helpers import assert_says, cli, day, one_symbol
from hypothesis import given
from hypothesis import strategies as st

from kunbatch.data.storage.file_names import natural_order

BY_NAME = {"symbol_from": "filename"}


def bar(row, close=1.0):
    return {"date": [day(row)], "symbol": ["A"], "close": [close]}


def without_symbol(*close):
    return one_symbol(close=close).drop_columns("symbol")


@pytest.mark.parametrize("path", ["bars", "bars/*", "bars/**"])
def test_parquet_is_read_under_any_name_but_that_of_a_copy(project, path):
    read = ["a.parquet.gzip", "b.PQT", "000001_0", "c.parquet.zst", "20240101_0001_abc", "d.dat", "e.snappy"]
    copies = ["a.parquet.bak", "a.parquet.1", "a.parquet~", "f.tmp", "g.parquet.6eF5b5da", "_metadata"]
    for row, name in enumerate(read + copies):
        project.bars(bar(row), name)
    for name in ("README", "LICENSE.rst", "notes.csv", "done"):
        (project.folder / "bars" / name).write_text("" if name == "done" else "not bars")
    os.mkfifo(project.folder / "bars" / "pipe")
    assert project.config(input=path, factors=["close"]).run()["date"].to_pylist() == list(map(day, range(len(read))))


@pytest.mark.parametrize(("name", "length"), [("000001_0", 0), ("part-1", 30)])
def test_a_file_without_a_suffix_that_is_cut_short_is_named(project, name, length):
    project.bars(bar(0))
    path = project.bars(bar(1), name)
    path.write_bytes(path.read_bytes()[:length])
    assert f"{name} is damaged" in project.config(factors=["close"]).refusal()


def test_the_tenth_correction_comes_after_the_ninth(project):
    for number in (1, 9, 10):
        project.bars(bar(0, number), f"fix-{number}.parquet")
        project.bars(bar(1, number), f"batch={number}/fix.parquet")
    assert project.config(input={"on_duplicate": "last"}, factors={"f": "close"}).run()["f"].to_pylist() == [10, 10]


@given(st.lists(st.from_regex(r"[a-c_.-]{0,2}[0-9]{2}[a-c_.-]{1,2}", fullmatch=True)))
def test_names_with_numbers_of_one_width_sort_as_text(names):
    assert sorted(names, key=natural_order) == sorted(names)


@pytest.mark.parametrize("path", ["bars", "bars/*.parquet"])
def test_a_hidden_symbol_is_named_until_the_path_lists_it(project, path):
    for name in ("AAPL.parquet.gzip", "MSFT.parquet", ".SPX.parquet", "._MSFT.parquet", ".MSFT.parquet.crc"):
        project.bars(without_symbol(1), name)
    project.config(input=BY_NAME | {"path": path}, factors=["close"])
    for _ in range(2):
        message = cli("run", project.file, "--engine", "cpu").stderr
        assert ".SPX.parquet" in message and "MSFT" not in message
    project.config(input=BY_NAME | {"path": ["bars", "bars/.SPX.parquet"]}, factors=["close"])
    assert "warning" not in cli("run", project.file, "--engine", "cpu").stderr
    assert project.run()["symbol"].to_pylist() == [".SPX", "AAPL", "MSFT"]


@pytest.mark.parametrize(
    ("pattern", "name", "symbol"),
    [
        ("{symbol}-1d-*", "BRK-B-1d-2024-01.parquet", "BRK-B"),
        ("{symbol}-*", "BTCUSDT-1d-2024-01.pq", "BTCUSDT"),
        ("*_{symbol}", "daily_2024_000001.SZ.parquet", "000001.SZ"),
        ("(a+)[{symbol}]????", "(a+)[X]2024.parquet.gzip", "X"),
    ],
)
def test_a_pattern_finds_the_symbol(project, pattern, name, symbol):
    project.bars(without_symbol(1), name)
    assert project.config(input={"symbol_from": pattern}, factors=["close"]).run()["symbol"].to_pylist() == [symbol]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("{symbol}-1h-*", ["A-1d-2024.parquet does not match", "'A-1d-2024'"]),
        ("{symbol}-*.parquet", ["does not match", "'A-1d-2024'"]),
        ("{ticker}-*", ["holds {symbol} once"]),
        ("{symbol}-{month}", ["holds {symbol} once"]),
        ("*a*a*a*{symbol}", ["at most 3 stars"]),
    ],
)
def test_a_bad_pattern_names_its_cause(project, pattern, words):
    project.bars(without_symbol(1), "A-1d-2024.parquet")
    assert_says(project.config(input={"symbol_from": pattern}, factors=["close"]).refusal(), *words)


LOGS = {
    "Delta Lake": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-9c12.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("path", ["lake/t", "lake", "lake/t/data/year=2024", "lake/t/**/*.parquet"])
def test_a_table_with_a_log_is_refused_unless_its_files_are_named(project, name, path):
    live = project.table("lake/t/data/year=2024/part-1", bar(0))
    log = project.folder / "lake" / "t" / LOGS[name]
    log.parent.mkdir()
    log.write_text("{}")
    assert_says(project.config(input=path, factors=["close"]).refusal(), f"lake/t is a table of {name}", "live rows")
    assert len(project.config(input=[live], factors=["close"]).run()) == 1
    assert name in project.config(input=live, joins=[path], factors=["close"]).refusal()


def test_a_folder_named_metadata_makes_no_table(project):
    project.bars(bar(0))
    (project.folder / "bars" / "metadata").mkdir()
    (project.folder / "bars" / "metadata" / "vendor.json").write_text("{}")
    assert len(project.config(factors=["close"]).run()) == 1
