"""A stream uses the precompiled operators where compiling would take longer, and its values stay bit-identical."""

import os
import re
from pathlib import Path

import pyarrow.compute as pc
import pytest
from helpers import assert_bit_identical, cli, day, ragged_market, read_folder, use_empty_kernel_cache, using_operators
from strategies import EVERY_OPERATOR

import kunbatch
from kunbatch.codegen.operator_plan import operator_plan
from kunbatch.pipeline.options import open_engine

pytestmark = pytest.mark.chooses_plans

MIXED = [
    *("ts_std(close, 6) / delay(close, 2)", "ts_mean(wild, 70, min_periods=9)", "ema(rank(close, by=sector), 5)"),
    *("ts_mean(abs(close - now(close)), 3) + cumsum(signed)", "rank(minute_of_day()) + new_month()", "3", "wild"),
]


@pytest.fixture
def cached_files(tmp_path, monkeypatch):
    """Start with an empty kernel cache, and return a function that lists the kernels in it."""
    use_empty_kernel_cache(tmp_path / "cache", monkeypatch)
    return lambda: set(Path(os.environ["KUNBATCH_CACHE"]).glob("*.json"))


def assert_operators_equal_fused_kernels(project, engine, *options):
    assert operator_plan(project.program().plan)
    with using_operators(False):
        expected = project.run(engine=engine)
    with using_operators():
        assert_bit_identical(project.run(*options, engine=engine), expected)


def test_operators_are_bit_identical_in_chunks(project, engine, market):
    project.bars(market)
    project.config(factors=MIXED, labels={"y": "ts_sum(lead(close, 2), 3)"})
    assert_operators_equal_fused_kernels(project, engine, "--chunk-rows", 7)


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "gaps", "rows"), [("float32", "missing", 1), ("float64", "skip", 23)])
def test_every_operator_is_bit_identical_in_chunks(project, engine, precision, gaps, rows):
    project.bars(ragged_market(330, 37))
    long = ["ts_rank(close, 300, min_periods=2)", "ts_corr(close, volume, 90, min_periods=5)", "delay(close, 270)"]
    formulas = [f for f in [*EVERY_OPERATOR, *long] if operator_plan(project.config(factors=[f]).program().plan)]
    assert len(formulas) > 0.9 * len(EVERY_OPERATOR)
    project.config(factors=formulas, precision=precision, gaps=gaps)
    assert_operators_equal_fused_kernels(project, engine, "--chunk-rows", rows)


def test_each_continues_from_the_others_checkpoint(project, engine, market):
    project.config(factors=MIXED, labels={"y": "ts_sum(lead(close, 2), 3)"})
    for rows, is_precompiled in ((100, True), (140, False), (200, True)):
        project.bars(market.filter(pc.field("date") < day(rows)))
        with using_operators(is_precompiled):
            summary = project.night(engine=engine)
        assert rows == 100 or summary["rows_computed"] < summary["rows_total"] / 1.5
    with using_operators(False):
        project.assert_as_if_rebuilt(engine=engine)


def test_a_new_window_or_constant_compiles_nothing(engine, market, cached_files):
    kunbatch.compute(market, {"f": "ts_sum(close, 5) + 1"}, engine=engine)
    before = cached_files()
    result = kunbatch.compute(market, {"f": "7 + ts_sum(volume, 7)"}, engine=engine)
    assert result["f"].null_count < len(market)
    assert before and cached_files() == before


def test_an_edit_compiles_nothing_that_it_can_do_without(done, cached_files):
    factors = {"mean": "ts_mean(close, 4)", "smooth": "ema(close, 9)"}
    assert done.edit(factors=factors).night()["kernels_compiled"] > 0
    assert done.edit(factors=factors | {"mean": "ts_mean(close, 8)"}).night()["kernels_compiled"] == 0


def test_an_edit_that_was_compiled_in_advance_compiles_nothing(done, cached_files):
    done.edit(factors={"mean": "ts_max(close, 4)", "smooth": "ema(close, 9)"})
    assert cli("compile", done.file, "--arch", "cpu").exit_code == 0
    assert done.night()["kernels_compiled"] == 0
    done.assert_as_if_rebuilt()
    assert done.deliver(101).night()["computed_from"] == "2024-05-01"
    done.assert_as_if_rebuilt()


def test_fused_kernels_that_are_compiled_already_are_used(project, engine, market, cached_files):
    project.bars(market)
    with using_operators(False):
        project.config(factors={"f": "close * 2"}).run(engine=engine)
    before = cached_files()
    assert_bit_identical(kunbatch.compute(market, {"f": "close * 2"}, engine=engine), read_folder(project.out))
    assert before and cached_files() == before


def test_a_plan_that_is_used_again_and_again_is_compiled(project, cached_files):
    plan = project.config(factors={"f": "ts_mean(close, 17) * 3"}).program().plan
    engine = open_engine("cpu", 1)
    choices = [engine.quicker_plan(plan, cells=10**6, chunks=10) is not None for _ in range(200)]
    assert choices[0] and not choices[-1] and choices == sorted(choices, reverse=True)


def test_a_large_market_is_worth_compiling_for(project, cached_files):
    plan = project.config(factors={"f": "ts_mean(close, 17) * 3"}).program().plan
    assert open_engine("cpu", 1).quicker_plan(plan, cells=10**9, chunks=1000) is None


def test_compiling_shows_progress(project, market, cached_files):
    project.bars(market)
    shown = cli("run", project.config(factors={"f": "close"}).file, "--engine", "cpu").stderr
    assert re.search(r"compiling (\d) kernels\ncompile: \1 of \1 kernels", shown), shown
    assert "compile: " not in cli("run", project.file, "--engine", "cpu", "--full").stderr
