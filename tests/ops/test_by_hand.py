"""Values worked out from the definitions, which keep the reference as honest as the kernels."""

import math

import pyarrow as pa
import pytest
from helpers import assert_values, day, evaluate, one_symbol, slow_case

_ = None
BARS = one_symbol(x=[2, 4, 4, 1, _, 7], y=[1, 3, 2, 2, 5, 0], z=[-2, 0, 1, math.inf, math.nan, -0.5])
EXPECTED = {
    "x + y * 2 - 1": [3, 9, 7, 4, _, 6],
    "x / y": [2, 4 / 3, 2, 0.5, _, _],
    "1 / (1 / y)": [1, 3, 2, 2, 5, _],
    "-y ** 2": [-1, -9, -4, -4, -25, 0],
    "z ** 3": [-8, 0, 1, _, _, -0.125],
    "z ** 0": [1, 1, 1, _, _, 1],
    "1 ** z": [1, 1, 1, _, _, 1],
    "z ** -1": [-0.5, _, 1, _, _, -2],
    "z ** 1.5": [_, 0, 1, _, _, _],
    "signed_power(z, 2)": [-4, 0, 1, _, _, -0.25],
    "x > y": [1, 1, 1, 0, _, 1],
    "x != x": [0, 0, 0, 0, _, 0],
    "z and y": [1, 0, 1, _, _, 0],
    "z or 1": [1, 1, 1, _, _, 1],
    "not z": [0, 1, 0, _, _, 0],
    "y > 2 ? 9 : x": [2, 9, 4, 1, 9, 7],
    "where(z, 1, missing)": [1, _, 1, _, _, 1],
    "fill(z, y)": [-2, 0, 1, 2, 5, -0.5],
    "is_missing(z)": [0, 0, 0, 1, 1, 0],
    "min(x, y)": [1, 3, 2, 1, _, 0],
    "clip(x, 2, 5)": [2, 4, 4, 2, _, 5],
    "sign(z) + floor(z) + ceil(z)": [-5, 0, 3, _, _, -2],
    "log(y)": [0, math.log(3), math.log(2), math.log(2), math.log(5), _],
    "log1p(z)": [_, 0, math.log(2), _, _, math.log(0.5)],
    "sqrt(z)": [_, 0, 1, _, _, _],
    "exp(z * 1000)": [0, 1, _, _, _, math.exp(-500)],
    "tanh(z)": [math.tanh(-2), 0, math.tanh(1), _, _, math.tanh(-0.5)],
    "delay(x, 2)": [_, _, 2, 4, 4, 1],
    "delay(1, 2)": [_, _, 1, 1, 1, 1],
    "delta(x, 0)": [0, 0, 0, 0, _, 0],
    "ts_count(x, 3)": [1, 2, 3, 3, 2, 2],
    "ts_count(x, 1)": [1, 1, 1, 1, 0, 1],
    "ts_sum(x, 3)": [_, _, 10, 9, _, _],
    "ts_mean(x, 3, min_periods=2)": [_, 3, 10 / 3, 3, 2.5, 4],
    "ts_product(x, 3, min_periods=1)": [2, 8, 32, 16, 4, 7],
    "ts_min(x, 2)": [_, 2, 4, 1, _, _],
    "ts_max(x, 1000000, min_periods=1)": [2, 4, 4, 4, 4, 7],
    "ts_argmax(x, 3, min_periods=1)": [1, 2, 2, 1, 1, 3],
    "ts_argmin(x, 3, min_periods=1)": [1, 1, 1, 3, 2, 1],
    "ts_rank(x, 3, min_periods=1)": [1, 1, 2.5 / 3, 1 / 3, _, 1],
    "ts_median(x, 4, min_periods=1)": [2, 3, 4, 3, 4, 4],
    "ts_quantile(x, 4, 0.25, min_periods=1)": [2, 2.5, 3, 1.75, 2.5, 2.5],
    "ts_var(x, 3, min_periods=1)": [_, 2, 4 / 3, 3, 4.5, 18],
    "ts_std(x, 2, ddof=0, min_periods=1)": [0, 1, 0, 1.5, 0, 0],
    "ts_zscore(x, 2)": [_, math.sqrt(0.5), _, -math.sqrt(0.5), _, _],
    "ts_skew(x, 3)": [_, _, -math.sqrt(3), -math.sqrt(3), _, _],
    "ts_kurt(y, 4)": [_, _, _, 1.5, 1.5, 30 * 82.828125 / 12.75**2 - 13.5],
    "ts_cov(x, y, 3, min_periods=2)": [_, 2, 1, 0.5, 0, -6],
    "ts_corr(x, y, 3, min_periods=2)": [_, 1, math.sqrt(0.75), 0.5, _, -1],
    "ts_beta(x, y, 3, min_periods=2)": [_, 1, 1, 1.5, _, -3],
    "ts_slope(x, 3, min_periods=1)": [_, 2, 1, -1.5, -3, 3],
    "ts_rsquare(x, 3, min_periods=1)": [_, 1, 0.75, 0.75, 1, 1],
    "ts_resid(x, 3, min_periods=1)": [_, 0, -1 / 3, -0.5, _, 0],
    "decay_linear(x, 3, min_periods=1)": [2, 3.2, 22 / 6, 2.5, 2, 5.5],
    "ts_drawdown(y, 4, min_periods=1)": [0, 0, 1 / 3, 1 / 3, 1 / 3, 1],
    "ts_max(abs(y - now(y)), 3)": [_, _, 1, 1, 3, 5],
    "ts_sum(y * 0.5 ** age(), 2)": [_, 3.5, 3.5, 3, 6, 2.5],
    "ts_sum(age(), 3, min_periods=1)": [0, 1, 3, 3, 3, 3],
    "ts_mean(abs(y - now(ts_mean(y, 2))), 2)": [_, 1, 0.5, 0, 1.5, 2.5],
}


def test_every_operator_by_hand(any_engine):
    results = evaluate(any_engine, BARS, EXPECTED, precision="float64")
    assert_values(results, EXPECTED, rtol=1e-14, atol=1e-14)


def test_a_symbol_does_not_exist_before_its_first_bar_and_a_gap_is_a_missing_row(any_engine):
    rows = [(row, "A") for row in range(6)] + [(2, "B"), (3, "B"), (5, "B")]
    bars = pa.table({"date": [day(row) for row, _ in rows], "symbol": [name for _, name in rows], "x": [1.0] * 9})
    expected = {
        "ts_sum(1, 3)": [_, _, 3],
        "ts_sum(fill(x, 5), 3, min_periods=1)": [1, 2, 7],
        "ts_count(is_missing(x), 4)": [1, 2, 4],
        "ts_sum(now(x), 4, min_periods=1)": [1, 2, 4],
        "delay(x, 1)": [_, 1, _],
        "delay(ts_count(x, 9), 1)": [_, 1, 2],
        "ts_argmax(x, 5, min_periods=1)": [1, 1, 1],
    }
    results = evaluate(any_engine, bars, expected)
    assert {formula: [values[row] for row in (6, 7, 8)] for formula, values in results.items()} == expected


@pytest.mark.parametrize("precision", ["float32", slow_case("float64")])
def test_a_spike_leaves_no_trace_and_a_flat_window_is_exactly_flat(any_engine, precision):
    zero = [form.format(n=n) for n in (3, 70) for form in ("ts_var(x, {n})", "ts_slope(x, {n})", "ts_resid(x, {n})")]
    zero += [f"{name}(x, {n}) - x" for n in (3, 70) for name in ("ts_mean", "decay_linear", "ts_median")]
    none = ["ts_zscore(x, 5)", "ts_skew(x, 5)", "ts_kurt(x, 5)", "ts_rsquare(x, 5)", "ts_corr(x, age(), 5)"]
    results = evaluate(any_engine, one_symbol(x=[1e9] + [0.1] * 70), zero + none, precision=precision)
    assert {formula: values[-1] for formula, values in results.items()} == dict.fromkeys(zero, 0) | dict.fromkeys(none)


def test_nothing_overflows_or_underflows_inside_an_operator(any_engine):
    bars = one_symbol(
        big=[3e38, 1e38, 2e38], tiny=[3e-30, 1e-30, 2e-30], mixed=[3e38, 3e38, -3e38], far=[1e-30, 1e30, 1e30]
    )
    expected = {
        "ts_std(big, 3)": 1e38,
        "ts_mean(big, 3)": 2e38,
        "ts_std(tiny, 3)": 1e-30,
        "ts_corr(big, tiny, 3)": 1,
        "ts_sum(mixed, 3)": 3e38,
        "ts_quantile(mixed, 3, 0.25)": 0,
        "ts_product(far, 3)": 1e30,
        "ts_sum(big, 3)": None,
    }
    results = evaluate(any_engine, bars, expected)
    for formula, value in expected.items():
        assert_values({formula: results[formula][-1:]}, {formula: [value]})


def test_equal_counts_give_equal_means_in_any_order(any_engine):
    (means,) = evaluate(any_engine, one_symbol(x=[1, 1, 0, 1, 0, 0, 0] * 3), ["ts_mean(x, 7)"]).values()
    assert list(set(means[6:])) == [pytest.approx(3 / 7)]


def test_a_constant_takes_the_type_of_its_parameter(project, any_engine):
    bars = one_symbol(x=[1, 2, 4, 10.1])
    formulas = [
        "ts_sum(x, 2.9)",
        "x * (1 / 2)",
        "x / 4",
        "x == 10.1",
        "ts_sum(x, n)",
        "v / 2 + x * 0",
        "delay(x, n) * n",
    ]
    params = {"n": "2", "v": "3"}
    as_written = project.evaluate(any_engine, bars, formulas, params=params)
    assert [values[2] for values in as_written.values()] == [6, 2, 1, 0, 6, 1.5, 2]
    assert as_written["x == 10.1"][3] == 1
    # A fraction where the config had a length, and a whole number where a value is wanted.
    when_set = project.evaluate(any_engine, bars, formulas, "--set", "n=1.5", "--set", "v=7", params=params)
    assert [values[2] for values in when_set.values()][4:] == [4, 3.5, 3]


@pytest.mark.parametrize("mask", [0, 4, 12])
def test_a_custom_reduction_is_right_with_and_without_mask(project, any_engine, mask):
    close = [float(row * row % 17) for row in range(25)]
    expected = [max(abs(x - close[row]) for x in close[row - 9 : row + 1]) if row >= 9 else None for row in range(25)]
    formula = "ts_max(abs(close - now(close)), 10)"
    results = project.evaluate(any_engine, one_symbol(close=close), [formula], "--chunk-rows", 7, output={"mask": mask})
    assert results[formula] == expected[mask:]


def test_factors_need_not_read_any_column(any_engine):
    assert evaluate(any_engine, one_symbol(x=[1, 2]), ["1 / 4", "missing"]) == {
        "1 / 4": [0.25] * 2,
        "missing": [_] * 2,
    }
