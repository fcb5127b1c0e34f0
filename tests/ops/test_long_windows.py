"""Windows that are not walked: scans for those that merge, and sorted stretches for ranks and quantiles."""

import numpy as np
import pyarrow.compute as pc
import pytest
from helpers import assert_bit_identical, assert_values, day, evaluate, one_symbol, ragged_market, slow_except
from strategies import WINDOWS, arity, call

from kunbatch.passes.fusion import KernelKind

SCANNED = [op for op in WINDOWS if op.name not in ("ts_rank", "ts_median", "ts_quantile", "ts_drawdown")]
# 65 is the shortest; 96 is whole blocks, and 111 as far from that as can be.
LENGTHS = (65, 96, 111, 300)
FORMULAS = [call(op, ["close", "wild"][: arity(op)], n) for op in SCANNED for n in LENGTHS]
FORMULAS += [call(op, ["signed", "volume"][: arity(op)], 80) for op in SCANNED]
FORMULAS += ["ts_median(close, 200)", "ts_quantile(signed, 300, 0.3)", "ts_rank(signed, 2100, min_periods=9)"]
FORMULAS += ["ts_std(wild, 5000, min_periods=2)", "rank(ts_mean(ts_max(close, 70) - close, 90))"]
GAPS = pytest.mark.parametrize("gaps", ["missing", "skip"])


def test_these_are_the_long_paths(project):
    plan = project.config(factors=FORMULAS).program().plan
    walked = [
        node for kernel in plan.kernels if kernel.kind is KernelKind.CELLS for node in kernel.nodes if node.look_back
    ]
    assert not walked and {KernelKind.BLOCKS, KernelKind.STRETCHES} <= {kernel.kind for kernel in plan.kernels}


@pytest.mark.slow
@GAPS
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_against_the_reference(project, engine, gaps, precision):
    keys = {"gaps": gaps, "precision": precision, "coverage": 0.3}
    project.assert_matches_reference(engine, ragged_market(400, 9), FORMULAS, "--chunk-rows", 170, **keys)


@pytest.mark.slow
@GAPS
def test_values_are_bit_identical_for_any_chunk_size(project, engine, gaps):
    """In float64, where no rounding at the end hides a sum in another order. Short chunks take one tile at a time."""
    project.bars(ragged_market(400, 70))
    whole = project.config(factors=FORMULAS, gaps=gaps, precision="float64", coverage=0.3).run(engine=engine)
    assert all(column.null_count < len(whole) for column in whole.columns)
    for rows in (3, 16, 47, 129, 399):
        assert_bit_identical(project.run("--chunk-rows", rows, "--threads", 3, engine=engine), whole)


@pytest.mark.slow
def test_values_are_bit_identical_from_a_late_start_and_with_fewer_factors(project, engine):
    project.bars(ragged_market(700, 9))
    some = ["ts_mean(close, 111)", "ts_corr(close, wild, 300)", "ts_slope(close, 96)", "ts_median(close, 200)"]
    whole = project.config(factors=FORMULAS, precision="float64", coverage=0.3).run(engine=engine)
    project.config(factors=some, precision="float64", coverage=0.3, output={"start": day(555)})
    assert_bit_identical(project.run("--full", engine=engine), whole.filter(pc.field("date") >= day(555)))


def test_a_spike_leaves_no_trace_and_a_flat_window_is_exactly_flat(engine):
    bars = one_symbol(x=[0.1] * 150 + [1e30] + [0.1] * 350)
    results = evaluate(engine, bars, ["ts_mean(x, 100) == x", "ts_std(x, 100)", "ts_slope(x, 100)"])
    assert [set(values[99:150] + values[250:]) for values in results.values()] == [{1}, {0}, {0}]


@pytest.mark.parametrize("chunk_rows", slow_except([700, 9000], 700))
def test_windows_of_thousands_against_numpy(project, engine, chunk_rows):
    x = np.random.default_rng(0).integers(500, size=9000).astype(float)
    windows = np.lib.stride_tricks.sliding_window_view(x, 2500)
    now = windows[:, -1:]
    expected = {
        "ts_std(x, 2500)": windows.std(axis=1, ddof=1),
        "ts_argmax(x, 2500)": windows.argmax(axis=1) + 1,
        "ts_quantile(x, 2500, 0.37)": np.quantile(windows, 0.37, axis=1),
        "ts_rank(x, 2500)": ((windows < now).sum(axis=1) + (windows <= now).sum(axis=1) + 1) / 5000,
    }
    results = project.evaluate(engine, one_symbol(x=x), expected, "--chunk-rows", chunk_rows)
    assert_values(results, {formula: [None] * 2499 + list(values) for formula, values in expected.items()})
