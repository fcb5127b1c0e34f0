"""The Python interface: `kunbatch.run` and `kunbatch.compute`."""

import logging
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import asdict
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import ROOT, assert_bit_identical, assert_says, cli, day, one_symbol, ragged_market, read_folder
from hypothesis import given, settings
from hypothesis import strategies as st

import kunbatch
from kunbatch.data.storage import parquet_file
from kunbatch.pipeline import chunking

FACTORS = {
    "trend": "rank(ema(close, 5) / ts_mean(close, n), by=sector)",
    "in a": 'sector == "a" ? zscore(wild) : ts_std(volume, 70, min_periods=9)',
    "mom_{d}": {"formula": "close / delay(close, d) - 1", "for": {"d": [1, 4]}},
}
KEYS = {"params": {"n": 7}, "labels": {"next": "lead(close, 2)"}, "universe": "top(volume, 25)", "coverage": 0.8}
SMALL = one_symbol(close=[1, 2, 4])


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.mark.parametrize("more", [{}, {"gaps": "skip", "precision": "float64"}])
def test_compute_is_bit_identical_to_a_run_row_for_row(project, market, any_engine, more, monkeypatch):
    project.bars(market)
    written = project.config(factors=FACTORS, **KEYS, **more).run(engine=any_engine)
    # Several batches and chunks.
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 1000)
    monkeypatch.setattr(chunking, "AMPLE_CHUNK_CELLS", 2000)
    for order in (np.arange(len(market)), np.random.default_rng(0).permutation(len(market))):
        result = kunbatch.compute(market.take(order), FACTORS, engine=any_engine, **KEYS, **more)
        assert result.schema == written.schema
        assert_bit_identical(result, written.take(order))


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 6), st.integers(-2, 2), st.integers(1, 99)), min_size=1, unique_by=lambda r: r[:2]
    )
)
def test_any_rows_in_any_order_get_their_own_values(rows):
    frame = pl.DataFrame([(day(t), s, c) for t, s, c in rows], ["date", "symbol", "close"], orient="row")
    result = kunbatch.compute(frame, {"total": "cumsum(close)"}, engine="polars")
    assert result["total"].to_list() == [sum(c for t, s, c in rows if s == own and t <= now) for now, own, _ in rows]


def test_polars_in_polars_out(market):
    frame = pl.from_arrow(market).reverse().cast({"symbol": pl.Categorical, "sector": pl.Enum(list("abcde"))})
    frame = frame.with_columns(junk=pl.Series([object()] * len(frame)), parts=pl.concat_list("close", "volume"))
    result = kunbatch.compute(frame, FACTORS, engine="polars", **KEYS)
    assert result[:, :2].equals(frame[:, :2]) and result.schema["symbol"] == pl.Categorical
    assert result[:, 2:].equals(pl.from_arrow(kunbatch.compute(market, FACTORS, engine="polars", **KEYS))[::-1, 2:])


@pytest.mark.parametrize("index", [None, ["date"], ["symbol", "date"]])
def test_pandas_in_pandas_out_with_its_index(market, pd, index):
    frame = market.to_pandas(date_as_object=False).astype({"symbol": "category", "volume": "Int64"})
    frame["junk"], frame[7] = [1, "a", *[object()] * (len(frame) - 2)], 1j
    frame = frame.set_index(index) if index else frame.set_axis(np.arange(len(frame)) // 2)
    frame, before = frame.iloc[::-1], frame.iloc[::-1].copy()
    result = kunbatch.compute(frame, FACTORS, engine="polars", **KEYS)
    keys = [name for name in ("date", "symbol") if name not in (index or ())]
    expected = kunbatch.compute(market, FACTORS, engine="polars", **KEYS).drop(["date", "symbol"]).to_pandas()
    assert list(result) == [*keys, *expected] and frame.equals(before)
    pd.testing.assert_frame_equal(result[keys], frame[keys], check_column_type=False)
    pd.testing.assert_frame_equal(result[list(expected)], expected.iloc[::-1].set_axis(frame.index), check_exact=True)


def test_a_frame_of_qlibs(pd):
    index = pd.MultiIndex.from_product([["B", "A"], pd.date_range("2024-01-01", periods=2)])
    frame = pd.DataFrame({"$close": [1, 3, 10, 20]}, index.set_names(["instrument", "datetime"]))
    result = kunbatch.compute(frame, {"m": "Mean($close, 2)"}, syntax="qlib", columns={"close": "$close"}, engine="cpu")
    assert result.index.equals(frame.index) and result.to_dict("list") == {"m": [1, 2, 10, 15]}


def test_keys_are_named_and_typed_as_in_files_and_come_back_as_given():
    frame = pa.table({"T": [86400, 0], "Name": [5, 5], "px": [Decimal("10.07"), Decimal("2.00")]})
    keys = {"time": "t", "time_unit": "s", "symbol": "name", "timezone": {"stored": "UTC", "market": "UTC"}}
    result = kunbatch.compute(frame, {"f": "px == 10.07 and delay(px, n) == 2"}, params={"n": np.int64(1)}, **keys)
    assert result.to_pydict() == {"T": [86400, 0], "Name": [5, 5], "f": [1, None]}


def test_a_library_needs_no_factors():
    result = kunbatch.compute(SMALL, include=["alpha158"], select=("MA5",), universe=None, engine="polars")
    assert result.column_names[2:] == ["MA5"] and result["MA5"].to_pylist()[:2] == [1, 0.75]


@pytest.mark.parametrize(
    ("frame", "keys", "words"),
    [
        (SMALL, {"factors": {"f": "clsoe + 1"}}, ["factor 'f'", "f: clsoe + 1\n", "did you mean 'close'"]),
        (SMALL, {"factors": {"f": "lead(close, 1)"}}, ["would see the future"]),
        (SMALL, {"factors": {"Date": "close"}}, ["named like the time column"]),
        (SMALL, {"factors": None}, ["no factor to compute"]),
        (SMALL, {"labels": ["close"]}, ["labels must be a mapping"]),
        (SMALL, {"factors": {"f": "1+" * 600_000}}, ["larger than the limit"]),
        (SMALL, {"gaps": "skipp"}, ["did you mean 'skip'"]),
        (SMALL, {"engine": "gpu"}, ["unknown engine 'gpu'"]),
        (SMALL, {"threads": 0}, ["at least 1"]),
        (SMALL[:0], {}, ["no rows at all in the frame"]),
        (SMALL.take([2, 0, 2]), {}, ["duplicate row: 'A' at 2024-01-31 is twice in the frame"]),
        (SMALL.take([0, None]), {}, ["the frame has a row with a null time"]),
        (SMALL.drop("symbol"), {}, ["the frame has no column named like a symbol"]),
        (SMALL.append_column("close", SMALL["close"]), {}, ["two columns named 'close'"]),
    ],
)
def test_compute_refuses_with_the_command_lines_words(frame, keys, words, capfd):
    with pytest.raises(kunbatch.UserError) as caught:
        kunbatch.compute(frame, **{"factors": {"f": "close"}, "engine": "polars", **keys})
    assert_says(str(caught.value), *words)
    # As a pool of processes would pass it on.
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_python_of_the_wrong_shape_is_a_type_error():
    with pytest.raises(TypeError, match=r"not LazyFrame; collect\(\)"):
        kunbatch.compute(pl.from_arrow(SMALL).lazy(), {"f": "close"})
    with pytest.raises(TypeError, match="factors by name"):
        kunbatch.compute(SMALL, "close")
    with pytest.raises(TypeError, match="'joins'"):
        kunbatch.compute(SMALL, {"f": "close"}, joins=[])


def test_run_is_the_command(project, market, engine):
    project.bars(market)
    project.config(factors=FACTORS, **KEYS)
    first = kunbatch.run(project.file, engine=engine, params={"n": 3}, until=day(100), memory="64MB", threads=1)
    assert (first.engine, first.last_time, first.factors) == (engine, str(day(100)), 4)
    later = kunbatch.run(str(project.file), engine=engine, params={"n": 3}, expect=str(day(329)))
    assert 0 < later.rows_computed < later.rows_total == len(market)
    project.assert_as_if_rebuilt("--set", "n=3", engine=engine)
    assert asdict(later).keys() == project.night("--set", "n=3", engine=engine).keys()
    assert kunbatch.run(project.file, engine=engine, full=True).rows_written == len(market)


def test_run_takes_the_keys_of_a_config(project, monkeypatch):
    project.bars(SMALL)
    monkeypatch.chdir(project.folder)
    kunbatch.run({"input": "bars", "output": {"path": project.out, "start": day(1)}, "factors": {"f": "close * 2"}})
    assert read_folder(project.out)["f"].to_pylist() == [4, 8]


def test_run_raises_what_the_command_prints(project):
    project.bars(SMALL)
    (project.folder / "file").touch()
    for keys, options, kind in [
        ({"factors": {"f": "clsoe", "g": "ts_sum(close, 0)"}}, {}, kunbatch.UserError),
        ({}, {"expect": "2030-01-01"}, kunbatch.BusyError),
        ({"output": "file/out"}, {}, kunbatch.MachineError),
    ]:
        project.config(**{"factors": {"f": "close"}, **keys})
        with pytest.raises(kind) as caught:
            kunbatch.run(project.file, **options)
        done = cli("run", project.file, *(f"--{name}={value}" for name, value in options.items()))
        assert (done.exit_code, done.stderr) == (caught.value.status, f"{caught.value}\n")
    with pytest.raises(kunbatch.UserError, match="cannot read"):
        kunbatch.run("~no-such-user/config.yaml")
    with pytest.raises(kunbatch.UserError, match="not a date"):
        kunbatch.run(project.file, until="01/02/2024")


def test_messages_are_logged_and_the_process_is_left_as_it_was(project, caplog):
    def state():
        # pytest names the test in it.
        environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        return pa.cpu_count(), environment, signal.getsignal(signal.SIGTERM), list(sys.meta_path)

    project.bars(market := ragged_market())
    project.config(factors=["ts_mean(close, 20)"])
    before = state()
    with caplog.at_level(logging.INFO, "kunbatch"):
        kunbatch.run(project.file, engine="cpu", threads=7)
        kunbatch.compute(market, {"f": "ts_mean(close, 20)"}, engine="cpu", threads=7)
    said = [(record.levelname, record.message[:11]) for record in caplog.records]
    assert said.count(("INFO", "engine: cpu")) == said.count(("WARNING", "gaps blank ")) == 2
    assert state() == before


def test_nothing_is_printed_even_with_a_warning_to_give(project, engine):
    project.bars(ragged_market())
    project.config(factors=["ts_mean(close, 20)"])
    program = f"""
import kunbatch, pyarrow.parquet as pq
assert kunbatch.run("config.yaml", engine={engine!r}).rows_written
assert len(kunbatch.compute(pq.read_table("bars"), {{"f": "log(ts_mean(wild, 20))"}}, engine={engine!r}))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=project.folder, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.slow
def test_a_type_checker_knows_the_interface(tmp_path):
    api = pytest.importorskip("mypy.api")
    (program := tmp_path / "program.py").write_text("""\
import kunbatch, polars as pl
frame: pl.DataFrame = kunbatch.compute(pl.DataFrame(), {"f": "close"}, gaps="skip", params={"n": 3})
rows: int = kunbatch.run({"input": "bars"}).rows_written
kunbatch.compute(frame, {"f": "close"}, gaps="skipp")
wrong: str = kunbatch.run("config.yaml").rows_written
""")
    said = api.run([str(program), "--config-file", str(ROOT / "pyproject.toml")])[0]
    assert [line.split(":")[1] for line in said.splitlines() if ": error:" in line] == ["4", "5"], said
