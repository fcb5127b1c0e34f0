"""Runs the GPU kernels under compute-sanitizer, which finds races and reads of unwritten or out-of-bounds memory."""

import shutil
import subprocess
import sys

import pyarrow.compute as pc
import pytest
import sparse_markets
from helpers import day, ragged_market
from strategies import EVERY_OPERATOR

from kunbatch.codegen.operator_plan import operator_plan

pytestmark = pytest.mark.slow

# Without CuPy's pool each buffer is an allocation of its own, whose bounds the sanitizer knows.
UNPOOLED = "import cupy; cupy.cuda.set_allocator(None)\n"
# A run whose streams take the plan that the expression `choice` gives, or else their fused kernels.
RUN = """
import sys
from kunbatch.cli import main
from kunbatch.codegen.operator_plan import operator_plan
from kunbatch.runtime.executor import CompiledEngine
CompiledEngine.quicker_plan = lambda engine, plan, cells, chunks: {choice}
sys.argv[1:1] = ["run", "--engine=cuda", "--chunk-rows=47"]
main()
"""
# Each program takes the path of a config.
PROGRAMS = {
    "run": RUN.format(choice="None"),
    "market": "import kunbatch, sys; market = kunbatch.Market(sys.argv[1], engine='cuda');"
    "market.compute(); market.score(); market.correlate(['close', 'signed', 'wild'])",
}
LIVE = """
import kunbatch, pathlib, polars, sys
live = kunbatch.Live(sys.argv[1], engine="cuda")
for bars in polars.read_parquet(pathlib.Path(sys.argv[1]).with_name("later.parquet")).partition_by("date"):
    live.push(bars, final=False)
    live.push(bars)
"""
WIDE = ["rank(close)", "winsorize_mad(wild, 2, by=sector)", "neutralize(close, wild, by=signed, weight=volume)"]
WIDE += ["winsorize_mad(close, 2)", "rank(close, by=sector)", "cs_corr(close, wild, by=floor(close))"]
WIDE += [f"neutralize({y}, volume, by=sector)" for y in ("close", "-close", "signed")]
WIDE += [
    "cs_ols_beta(close, signed, volume, by=sector, weight=volume)",
    "zscore(close, by=floor(close), weight=volume)",
]
WIDE += ["rank(signed > 0)", "rank(sign(signed) + rank(close) / 1000000)"]
LONG = ["delay(close, 300)", "ts_median(close, 300)", "ts_std(volume - now(volume), 5000, min_periods=2)"]
LONG += ["ts_corr(close, volume, 65)", "ts_argmax(close, 5000)", "ts_rank(close, 5000, min_periods=1)"]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("tool", ["memcheck", "initcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize(
    ("rows", "symbols", "keys"),
    [
        (60, 37, {"factors": EVERY_OPERATOR + LONG}),
        (60, 37, {"factors": EVERY_OPERATOR + LONG, "gaps": "skip", "precision": "float64"}),
        (2, 3_000, {"factors": WIDE}),
        (2, 50_000, {"factors": WIDE}),
    ],
    ids=["missing", "skip", "wide", "past shared memory"],
)
def test_compute_sanitizer_finds_nothing(gpu, project, program, tool, rows, symbols, keys):
    project.bars(ragged_market(rows, symbols))
    project.config(labels={"y": "ts_mean(rank(lead(ema(close, 3), 5)), 3)", "z": "lead(volume, 1)"}, **keys)
    assert_sanitizer_finds_nothing(project, PROGRAMS[program], tool)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("tool", ["memcheck", "initcheck"])
@pytest.mark.parametrize("name", sparse_markets.CONFIGS)
def test_compute_sanitizer_finds_nothing_in_bands(gpu, project, program, tool, name):
    bars = sparse_markets.bars_of(sparse_markets.sparse_mask())
    project.bars(bars.append_column("wild", bars["close"]))
    assert_sanitizer_finds_nothing(project.config(**sparse_markets.CONFIGS[name]), PROGRAMS[program], tool)


@pytest.mark.parametrize("tool", ["memcheck", "initcheck"])
@pytest.mark.parametrize("market", ["dense", "sparse"])
def test_compute_sanitizer_finds_nothing_in_a_stream_of_operators(gpu, project, market, tool):
    if market == "dense":
        project.bars(ragged_market(110, 37))
        formulas = EVERY_OPERATOR + LONG
    else:
        project.bars(sparse_markets.bars_of(sparse_markets.sparse_mask()))
        formulas = (sparse_markets.WINDOWS | sparse_markets.RECURSIVE).values()
    factors = [formula for formula in formulas if operator_plan(project.config(factors=[formula]).program().plan)]
    project.config(factors=factors, labels=sparse_markets.LABELS, gaps="missing")
    assert operator_plan(project.program().plan)
    assert_sanitizer_finds_nothing(project, RUN.format(choice="operator_plan(plan)"), tool)


@pytest.mark.parametrize("tool", ["memcheck", "initcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize(("rows", "symbols"), [(40, 37), (5, 3_000), (4, 50_000)])
def test_compute_sanitizer_finds_nothing_in_a_report(gpu, project, tool, rows, symbols):
    project.bars(ragged_market(rows, symbols))
    labels = {"y": "lead(signed, 1)", "z": "lead(wild, 2)"}
    project.config(factors=["close", "sign(signed)"], labels=labels, universe="volume > 0").run(engine="cpu")
    options = "by='sector', quantiles=20, trade='y', hold=2, out=sys.argv[1] + '.report', engine='cuda'"
    assert_sanitizer_finds_nothing(project, f"import kunbatch, sys; kunbatch.report(sys.argv[1], {options})", tool)


@pytest.mark.parametrize("tool", ["memcheck", "initcheck", "racecheck"])
@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_compute_sanitizer_finds_nothing_in_pushes(gpu, project, tool, gaps):
    market = ragged_market(30, 90)
    project.bars(market.filter((pc.field("date") < day(9)) & (pc.field("symbol") < "S20")))
    project.table("later", market.filter(pc.field("date") >= day(9)))
    project.config(factors=EVERY_OPERATOR + LONG, labels={"y": "rank(lead(close, 2))"}, gaps=gaps)
    assert_sanitizer_finds_nothing(project, LIVE, tool)


def assert_sanitizer_finds_nothing(project, program, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer, from the CUDA toolkit")
    run = [sys.executable, "-c", UNPOOLED + program, project.file]
    done = subprocess.run(
        ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", *run], capture_output=True, text=True
    )
    assert done.returncode == 0 and " 0 errors" in done.stdout.replace("(", " "), done.stdout[-3000:] + done.stderr
