"""What must not change a bit: chunks, threads, other factors, later rows, the device."""

import os
import platform

import pyarrow.compute as pc
import pytest
from helpers import Project, assert_same_bits, day, ragged_market
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from strategies import EVERY_OPERATOR, formulas

from kunbatch.demo import write_market


@pytest.fixture
def alpha158(project):
    write_market(project.folder / "bars", symbols=300, days=90)
    return project.config(include=["alpha158"])


def test_alpha158_whatever_the_chunks_and_threads(alpha158, engine):
    whole = alpha158.run("--threads", 1, engine=engine)
    for options in (["--chunk-rows", 1], ["--chunk-rows", 11], ["--threads", 7], ["--memory", "8MB"]):
        assert_same_bits(alpha158.run(*options, engine=engine), whole)


def test_alpha158_whatever_else_is_selected(alpha158, engine):
    whole = alpha158.run(engine=engine)
    some = alpha158.config(include=["alpha158"], output={"select": ["QTL?10", "STD20", "CORD5", "WVMA60"]})
    assert_same_bits(some.run(engine=engine), whole)


def test_a_late_start_is_warmed_up_exactly(project, any_engine, market):
    project.bars(market)
    factors = [
        "ts_std(ts_mean(delay(close, 3), 20), 30)",
        "ts_argmax(close, 9)",
        "ts_sum(1, 270)",
        "ts_count(close, 280)",
    ]
    whole = project.config(factors=factors, coverage=0.5).run(engine=any_engine)
    late = project.config(factors=factors, coverage=0.5, output={"start": day(310)})
    assert late.summary("--chunk-rows", 50, engine=any_engine)["rows_computed"] < len(market)
    assert_same_bits(late.run(engine=any_engine), whole.filter(pc.field("date") >= day(310)))


@settings(max_examples=6, phases=[Phase.generate])
@given(
    factors=st.lists(formulas(), min_size=24, max_size=24, unique=True),
    seed=st.integers(0, 1000),
    symbols=st.sampled_from([11, 1, 33]),
    chunk_rows=st.integers(1, 40),
    precision=st.sampled_from(["float32", "float64"]),
)
def test_random_formulas(tmp_path_factory, engine, factors, seed, symbols, chunk_rows, precision):
    project, market = Project(tmp_path_factory.mktemp("random")), ragged_market(90, symbols, seed)
    project.assert_matches_reference(engine, market, factors, precision=precision)
    whole = project.run(engine=engine)
    assert_same_bits(project.run("--chunk-rows", chunk_rows, "--threads", 3, engine=engine), whole)

    early = pc.field("date") < day(60)
    project.bars(market.filter(early))
    project.config(factors=factors[::3], precision=precision)
    assert_same_bits(project.run("--full", engine=engine), whole.filter(early))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_cuda_and_cpu_agree(gpu, project, market, precision):
    project.bars(market)
    project.config(factors=EVERY_OPERATOR, precision=precision)
    assert_same_bits(project.run(engine="cuda"), project.run(engine="cpu"))


def test_cuda_and_cpu_agree_on_alpha158(gpu, alpha158):
    assert_same_bits(alpha158.run(engine="cuda"), alpha158.run(engine="cpu"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 target")
def test_the_portable_lanes_agree_with_the_native_ones(project, market, monkeypatch):
    project.bars(market)
    native = project.config(factors=EVERY_OPERATOR).run(engine="cpu")
    monkeypatch.setenv("CXX", f"{os.environ.get('CXX', 'c++')} -march=x86-64 -ffast-math")
    assert project.summary(engine="cpu")["kernels_compiled"] > 0
    assert_same_bits(project.run(engine="cpu"), native)
