"""The precompiled operators are bit-identical to the fused kernels, and a new formula compiles nothing."""

import random

import pytest
from helpers import assert_bit_identical, compute_in_market, ragged_market, slow_case
from strategies import CALLABLE, EVERY_OPERATOR, WINDOWS, Draw, arity, call, library_functions

import kunbatch
from kunbatch.codegen.operator_kernels import operator_kernel
from kunbatch.codegen.scoring_kernels import SCORING_KERNELS
from kunbatch.config import libraries
from kunbatch.cuda.compiler import NvrtcCompiler
from kunbatch.ir.analysis import topological
from kunbatch.ir.specs import Kind
from kunbatch.resident.evaluator import WORKING_SLOTS
from kunbatch.resident.steps import COLUMN_COPY, GRID_COPY, PANEL_COPY, slots_needed
from kunbatch.runtime.kernel_cache import build

SETTINGS = [
    {"precision": "float32", "gaps": "missing"},
    {"precision": "float64", "gaps": "skip"},
]
each_setting = pytest.mark.parametrize("keys", SETTINGS, ids=lambda keys: "-".join(keys.values()))


def assert_market_equals_run(project, engine, table, formulas, **keys):
    project.bars(table)
    written = project.config(factors=formulas, **keys).run("--chunk-rows", 97, engine=engine)
    assert sum(column.null_count < len(written) for column in written.columns[2:]) > len(formulas) / 2
    assert_bit_identical(compute_in_market(project, engine), written)


def test_a_few_formulas_equal_a_run(project, engine, market):
    formulas = ["rank(-delta(close, 5))", "ts_std(wild, 6) * 2", "ts_mean(close, 70, min_periods=9)", "3", "wild"]
    assert_market_equals_run(project, engine, market, formulas, labels={"y": "lead(close, 2)"}, universe="volume > 0")


@pytest.mark.slow
@each_setting
def test_windows_on_both_sides_of_the_switch_to_long_windows(project, engine, market, keys):
    formulas = [
        call(op, ["close", "signed"][: arity(op)], n, min_periods=min_periods)
        for op in WINDOWS
        for n, min_periods in ((64, None), (65, 40))
    ]
    assert_market_equals_run(project, engine, market, formulas, **keys)


@pytest.mark.slow
@each_setting
def test_quantiles_of_every_capacity_and_long_ranks(project, engine, keys):
    lengths = [1, 4, 5, 10, 11, 21, 30, 41, 62, 63, 128, 129]
    formulas = [f"ts_median(close, {n}, min_periods=1)" for n in lengths]
    formulas += [f"ts_quantile(signed, {n}, {q}, min_periods=3)" for n, q in ((30, 0), (30, 1), (90, 0.3), (90, 0.7))]
    formulas += [f"ts_quantile(close, {n}, 0.99, min_periods=3)" for n in (300, 1100)]
    formulas += [f"ts_rank(signed, {n}, min_periods=2)" for n in (256, 257, 1024, 1025, 1_000_000)]
    formulas += [f"delay(close, {n})" for n in (0, 256, 257, 1199, 1200, 1_000_000)]
    assert_market_equals_run(project, engine, ragged_market(1200, 5), formulas, **keys)


@pytest.mark.slow
@each_setting
def test_constants_and_variables_in_every_kind_of_operator(project, engine, market, keys):
    formulas = [
        *(f"ts_sum({x}, {n}, min_periods=2)" for x in ("0.1", "delay(0.1, 0)", "abs(0.1)") for n in (7, 200)),
        *("ts_cov(close, 0.1, 100, min_periods=2)", "decay_linear(0.3, 90)", "ts_median(2, 200)", "delay(1, 3)"),
        *("cumsum(0.1)", "rank(2)", "cs_mean(close, weight=2)", "cs_corr(close, 1)", "ts_count(missing, 3)"),
        "ts_sum(minute_of_day() + 1, 4) + new_month()",
        "ts_corr(age(), close, 200, min_periods=5)",
        "ts_cov(close, signed - now(signed), 9)",
        "ts_mean(abs(close - now(ts_mean(close, 5))), 5)",
        "rank(recur(prev() * 0.9 + signed, close)) + recur(signed, 1)",
        f"neutralize(close, {', '.join(f'delay(signed, {n})' for n in range(17))}, by=sector)",
    ]
    assert_market_equals_run(project, engine, market, formulas, **keys)


def test_a_regression_by_groups_does_not_depend_on_the_chunks(project, engine):
    project.bars(ragged_market(60, 37))
    project.config(factors=["neutralize(close, volume, by=sector)"], precision="float64")
    assert_bit_identical(project.run("--chunk-rows", 1, engine=engine), project.run(engine=engine))


@pytest.mark.parametrize("count", [30, slow_case(300)])
def test_values_do_not_depend_on_what_is_cached_or_on_the_memory(engine, market, count):
    """A small pool evicts terms all the time, and formulas that share their terms find them in any state."""
    rng = random.Random(count)
    terms = ["close", "signed", "wild"]
    for _ in range(count):
        a, b = rng.choice(terms), rng.choice(terms[-8:])
        term = rng.choice([f"({a} - {b})", f"ts_mean({b}, 3, min_periods=1)", f"rank({a})", f"rank({b}, by=sector)"])
        terms.append(term if len(term) < 500 else a)
    with kunbatch.Market(market, engine=engine) as roomy:
        expected = roomy.compute(terms)
    with pytest.raises(kunbatch.UserError, match="does not hold") as refusal:
        kunbatch.Market(market, engine=engine, memory="1KB")
    least = refusal.value.hint.split()[3].rstrip(";")
    with kunbatch.Market(market, engine=engine, memory=least) as tight:
        rng.shuffle(terms)
        for term in terms:
            assert tight.compute(term)[term].equals(expected[term])


@pytest.mark.parametrize("name", libraries())
def test_every_built_in_formula_fits_in_the_working_slots(project, name):
    draw = Draw(random.Random(0))
    factors = [draw.function(entry) for entry in library_functions(name)]
    keys = {"universe": "sector >> top(close, 7)", "post": "neutralize(winsorize_mad(x, 3), cap, by=sector)"}
    project.config(include=[name], factors=factors, **keys)
    # Scoring holds a formula's ranks too, and correlating holds the ranks of another formula.
    assert max(map(slots_needed, project.nodes().values())) <= WORKING_SLOTS - 2


def test_a_deep_formula_needs_few_slots(project):
    nested = "".join(f"delay(close, {n}) - (" for n in range(1, 500)) + "close" + ")" * 499
    (node,) = project.config(factors={"f": nested}).nodes().values()
    assert slots_needed(node) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_operator_compiles_for_a_gpu(nvrtc, project, precision):
    project.config(factors=[*EVERY_OPERATOR, "delay(close, 1)"], labels={"y": "lead(close, 1)"})
    computed = [node for node in topological(project.program().roots) if node.args and not node.unbound]
    assert {op for op in CALLABLE if op.kind is not Kind.CALENDAR} <= {node.op for node in computed}
    kernels = [operator_kernel(node, precision) for node in [*computed, PANEL_COPY, COLUMN_COPY, GRID_COPY]]
    sources = [source for kernel in kernels for source in (kernel.source, *kernel.related)]
    sources += [kernel.source(precision) for kernel in SCORING_KERNELS]
    binaries = build(NvrtcCompiler("sm_90"), sources, 2)
    assert all(binary.resources["registers"] for binary in binaries)
