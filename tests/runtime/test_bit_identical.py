"""Values are bit-identical whatever the chunks, the threads, the other factors, the later rows and the device."""

import os
import platform

import pyarrow.compute as pc
import pytest
from helpers import assert_bit_identical, day, ragged_market
from strategies import EVERY_OPERATOR, library_functions

from kunbatch.commands.demo import write_market
from kunbatch.config import libraries


@pytest.fixture
def alpha158(project):
    write_market(project.folder / "bars", symbols=300, days=90)
    return project.config(include=["alpha158"])


@pytest.mark.slow
def test_alpha158_whatever_the_chunks_and_threads(alpha158, engine):
    whole = alpha158.run("--threads", 1, engine=engine)
    for options in (["--chunk-rows", 1], ["--chunk-rows", 11], ["--threads", 7], ["--memory", "8MB"]):
        assert_bit_identical(alpha158.run(*options, engine=engine), whole)


@pytest.mark.slow
def test_alpha158_whatever_else_is_selected(alpha158, engine):
    whole = alpha158.run(engine=engine)
    some = alpha158.config(include=["alpha158"], output={"select": ["QTL?10", "STD20", "CORD5", "WVMA60"]})
    assert_bit_identical(some.run("--accept", "*", engine=engine), whole)


def test_a_late_start_is_warmed_up_exactly(project, any_engine, market):
    project.bars(market)
    factors = [
        "ts_std(ts_mean(delay(close, 3), 20), 30)",
        "ts_argmax(close, 9)",
        "ts_sum(1, 270)",
        "ts_count(close, 280)",
        "rank(delay(close, 4), by=top(ts_mean(volume, 9), 5))",
    ]
    whole = project.config(factors=factors, coverage=0.5).run(engine=any_engine)
    late = project.config(factors=factors, coverage=0.5, output={"start": day(310)})
    assert late.summary("--accept-rows", "--chunk-rows", 50, engine=any_engine)["rows_computed"] < len(market)
    assert_bit_identical(late.run(engine=any_engine), whole.filter(pc.field("date") >= day(310)))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "symbols"), [(330, 37), (4, 20_000)])
def test_cuda_and_cpu_agree(gpu, project, precision, rows, symbols):
    project.bars(ragged_market(rows, symbols))
    project.config(factors=EVERY_OPERATOR, precision=precision)
    assert_bit_identical(project.run(engine="cuda"), project.run(engine="cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("library", libraries())
def test_cuda_and_cpu_agree_on_the_libraries(gpu, project, library, precision):
    write_market(project.folder / "bars", symbols=300, days=400)
    let = {"industry": "sector", "subindustry": "sector", "cap": "amount", "x": "close", "y": "open", "periods": "9"}
    let |= {"index_open": "cs_mean(open)", "index_close": "cs_mean(close)", "mkt": "open", "smb": "high", "hml": "low"}
    calls = [
        f"{function.name}({', '.join(name for name, default in function.parameters.items() if default is None)})"
        for function in library_functions(library)
    ]
    project.config(include=library, factors=calls, let=let, coverage=0.5, precision=precision)
    assert_bit_identical(project.run(engine="cuda"), project.run(engine="cpu"))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 target")
def test_the_portable_lanes_agree_with_the_native_ones(project, market, monkeypatch):
    project.bars(market)
    native = project.config(factors=EVERY_OPERATOR).run(engine="cpu")
    monkeypatch.setenv("CXX", f"{os.environ.get('CXX', 'c++')} -march=x86-64 -ffast-math")
    assert project.summary(engine="cpu")["kernels_compiled"] > 0
    assert_bit_identical(project.run(engine="cpu"), native)
