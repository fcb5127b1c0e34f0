"""What `Live` takes and returns, how it opens, and that it leaves the stored files alone."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_bit_identical, assert_says, day, ragged_market
from pushing import by_time, with_column

import kunbatch
from kunbatch.codegen.render import row_sources
from kunbatch.cuda.compiler import NvrtcCompiler
from kunbatch.incremental.store import Record
from kunbatch.runtime.kernel_cache import build
from kunbatch.runtime.row_executor import RowExecutor

KEYS = {"factors": {"move": "delta(close, 1)", "total": "cumsum(close)"}, "labels": {"next": "lead(volume, 1)"}}
STORED = pa.table({"date": [day(0)] * 2, "symbol": ["A", "B"], "close": [1.0, 2.0], "volume": [1, 1]})
NEXT = {"date": [day(1)] * 3, "symbol": ["C", "B", "A"], "close": [7.0, 5.0, 2.0]}
FACTORS = {"move": [None, 3, 1], "total": [7, 7, 3]}
EXPECTED = {"date": NEXT["date"], "symbol": NEXT["symbol"], **FACTORS}


def opened(project, engine="cpu", stored=STORED, **settings):
    project.bars(stored)
    return kunbatch.Live(project.config(input=settings, **KEYS).file, engine=engine)


def test_a_push_returns_the_keys_and_the_factors_in_the_type_that_it_was_given(project, engine):
    with opened(project, engine) as live:
        from_polars = live.push(pl.DataFrame(NEXT).cast({"symbol": pl.Categorical}), final=False)
        from_pandas = live.push(pd.DataFrame(NEXT).set_index(["date", "symbol"]), final=False)
        from_arrow = live.push(pa.table(NEXT))
        live.push(pa.table(NEXT | {"date": [day(2)] * 3}))
    assert from_polars.to_dict(as_series=False) == from_arrow.to_pydict() == EXPECTED
    assert from_polars.dtypes[1:] == [pl.Categorical, pl.Float32, pl.Float32]
    assert from_pandas.index.names == ["date", "symbol"] and from_pandas["total"].tolist() == FACTORS["total"]
    assert sorted(path.name for path in project.folder.iterdir()) == ["bars", "config.yaml"]


def test_a_push_is_read_with_the_settings_of_the_input(project):
    settings = {"columns": {"close": "Adj Close"}, "missing": [-99], "where": "volume > 0", "on_duplicate": "last"}
    with opened(project, stored=STORED.rename_columns({"close": "Adj Close"}), **settings) as live:
        bars = {"DATE": [day(1)] * 4, "Symbol": list("BABC"), "adj close": [9, -99, 4, 1], "volume": [1, 1, 1, 0]}
        assert live.push(pa.table(bars | {"volume": [0] * 4}))["total"].to_pylist() == [None] * 4
        assert live.push(pa.table(bars))["total"].to_pylist() == [None, None, 6, None]


def test_a_wide_input_takes_wide_and_long_frames(project):
    project.bars(pa.table({"date": [day(0)], "A": [1.0], "B": [2.0]}))
    config = project.config(input={"wide": "close"}, factors=KEYS["factors"]).file
    with kunbatch.Live(config, engine="cpu") as live:
        wide = live.push(pl.DataFrame({"date": [day(1)], "C": [7.0], "B": [5.0], "A": [2.0]}), final=False)
        assert wide.to_dict(as_series=False) == live.push(pa.table(NEXT)).to_pydict() == EXPECTED


def test_symbols_from_file_names_and_params(project):
    project.bars(STORED[:1].drop_columns("symbol"), "A.parquet")
    factors = {"move": "delta(close, n)", "total": "cumsum(close)"}
    project.config(input={"symbol_from": "filename"}, factors=factors, params={"n": 5})
    with kunbatch.Live(project.file, engine="cpu", params={"n": 1}, threads=1) as live:
        assert live.push(pa.table(NEXT))["move"].to_pylist() == [None, None, 1]


def test_integer_symbols_may_have_any_width(project):
    with opened(project, stored=with_column(STORED, "symbol", pa.array([9, 10], pa.int16()))) as live:
        assert live.push(pa.table(NEXT | {"symbol": [1 << 40, 10, 9]}))["total"].to_pylist() == FACTORS["total"]


def test_a_caller_may_reuse_the_memory_of_its_frame(project):
    frame = pd.DataFrame({"date": [day(1)] * 2, "symbol": [9, 10], "close": [0.0, 0.0]})
    with opened(project, stored=with_column(STORED, "symbol", [9, 10])) as live:
        assert live.push(frame, final=False)["total"].tolist() == [1, 2]
        frame.loc[:, "symbol"] = [10, 9]
        assert live.push(frame)["total"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("bars", "words"),
    [
        (pa.table(NEXT | {"symbol": ["C", "B", "C"]}), ["'C' is twice"]),
        (pa.table(NEXT | {"symbol": ["C", None, "A"]}), ["null symbol"]),
        (pa.table(NEXT | {"symbol": [1, 2, 3]}), ["are text", "the frame are integers"]),
        (pa.table(NEXT | {"close": [[1]] * 3}), ["'close'", "list"]),
        (pa.table(NEXT).drop_columns("close"), ["no column 'close'"]),
        (pa.table(NEXT).drop_columns("date"), ["no column named like a time"]),
        (pa.table(NEXT)[:0], ["no rows"]),
    ],
)
def test_a_refused_push_names_the_cause_and_changes_nothing(project, bars, words):
    with opened(project) as live:
        live.push(pa.table(NEXT), final=False)
        with pytest.raises(kunbatch.UserError) as refusal:
            live.push(bars)
        assert_says(str(refusal.value), *words)
        assert live.push(pa.table(NEXT)).to_pydict() == EXPECTED


def test_what_cannot_work_is_refused(project):
    with opened(project) as live, pytest.raises(TypeError, match=r"push\(\) takes"):
        live.push(NEXT)
    with pytest.raises(kunbatch.UserError, match="closed"):
        live.push(pa.table(NEXT))
    with pytest.raises(kunbatch.UserError, match=r"auto, cuda, cpu$"):
        kunbatch.Live(project.file, engine="polars")
    with pytest.raises(kunbatch.UserError, match="no factor"):
        kunbatch.Live(project.config(labels=KEYS["labels"]).file)


def test_after_an_interrupted_push_no_value_is_returned(project):
    with opened(project) as live:
        with mock.patch.object(RowExecutor, "step", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
            live.push(pa.table(NEXT))
        with pytest.raises(kunbatch.UserError, match="interrupted"):
            live.push(pa.table(NEXT))


def test_threads_take_turns(project, engine):
    with opened(project, engine) as live, ThreadPoolExecutor(4) as pool:
        pushes = [pa.table(NEXT | {"close": [0, 0, number]}) for number in range(40)]
        totals = pool.map(lambda bars: live.push(bars, final=False)["total"][2].as_py(), pushes)
        assert list(totals) == list(range(1, 41))


def test_results_stay_valid_however_many_are_kept(project, engine):
    with opened(project, engine) as live:
        kept = [live.push(with_column(STORED, "date", [day(row)] * 2)) for row in range(1, 10)]
        del kept[::3]
        kept += [live.push(with_column(STORED, "date", [day(row)] * 2)) for row in range(10, 14)]
    assert [factors["total"][0].as_py() for factors in kept] == [3, 4, 6, 7, 9, 10, 11, 12, 13, 14]


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_the_ring_kernel_compiles_for_a_gpu(project, nvrtc, precision):
    *_, ring_source, _ = row_sources(project.config(**KEYS, precision=precision).program().plan)
    (binary,) = build(NvrtcCompiler("sm_90"), [ring_source], 1)
    assert "advance_rings" in binary.source and binary.path.stat().st_size


class TestOpening:
    """The stored output has three months and a few days, and its factors depend on the whole history."""

    TIMES = by_time(ragged_market(101, 5))

    @pytest.fixture
    def stored(self, project):
        project.bars(pa.concat_tables(self.TIMES[:100]))
        project.config(**KEYS).night()
        return project

    def assert_opens(self, project, caplog, note, meanwhile=lambda: None):
        """Assert that opening logs the note, and that a push then returns what `compute` does on the whole input."""
        with caplog.at_level(logging.INFO, "kunbatch"), kunbatch.Live(project.file, engine="cpu") as live:
            assert_says(caplog.text, note)
            market = pa.concat_tables(
                [pl.read_parquet(project.folder / "bars").to_arrow().cast(self.TIMES[0].schema), self.TIMES[100]]
            )
            meanwhile()
            pushed = live.push(self.TIMES[100])
        factors = {factor.name: factor.definition.formula.value for factor in project.program().formulas.factors}
        assert_bit_identical(pushed, kunbatch.compute(market, factors, engine="cpu")[-len(pushed) :])

    def test_from_the_last_checkpoint_without_writing(self, stored, caplog):
        def files():
            return {path: path.stat().st_mtime_ns for path in stored.folder.rglob("*")}

        before = files()
        self.assert_opens(stored, caplog, "7 times from 2024-05-01, with the stored state")
        assert files() == before

    def test_from_before_a_correction(self, stored, caplog):
        corrected = with_column(self.TIMES[80], "close", [1.0] * len(self.TIMES[80]))
        stored.bars(pa.concat_tables([*self.TIMES[:80], corrected, *self.TIMES[81:100]]))
        self.assert_opens(stored, caplog, "from 2024-04-01, with the stored state")

    def test_after_an_edit(self, stored, caplog):
        stored.config(**KEYS | {"factors": {"move": "delta(close, 1)", "total": "cumsum(signed)"}})
        self.assert_opens(stored, caplog, "100 times from 2024-01-29, with no stored state")

    @pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"0"), lambda path: path.unlink()])
    def test_with_a_damaged_state(self, stored, caplog, damage):
        for path in stored.state.glob("*.arrays"):
            damage(path)
        self.assert_opens(stored, caplog, "with no stored state")

    @pytest.mark.parametrize("record", ["manifest", "row"])
    def test_while_a_run_deletes_the_record_that_is_being_read(self, stored, caplog, record):
        read = Record.array

        def delete_and_read(own, number):
            if record in own.header and number == 2:
                own.path.unlink()
            return read(own, number)

        with mock.patch.object(Record, "array", delete_and_read):
            self.assert_opens(stored, caplog, "with no stored state")

    def test_a_later_run_changes_nothing(self, stored, caplog):
        def run_and_delete():
            stored.bars(self.TIMES[100], "last.parquet")
            stored.night()
            shutil.rmtree(stored.state)

        self.assert_opens(stored, caplog, "with the stored state", run_and_delete)
