"""Integer columns compare exactly, whatever the precision."""

import operator
from decimal import Decimal

import pyarrow as pa
import pytest
from helpers import day, evaluate, one_symbol, one_time
from hypothesis import given, settings
from hypothesis import strategies as st

import kunbatch

_ = None
SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
DAYS = [20240103, 20240104, 20240104, _, 20240105]
EXPECTED = {
    "expiry == 20240104": [0, 1, 1, _, 0],
    "20240104 > expiry": [1, 0, 0, _, 0],
    "expiry >= 20240104.000001": [0, 0, 0, _, 1],
    "expiry != other": [1, 0, 1, _, 0],
    "expiry != delay(expiry, 1)": [_, 1, 0, _, _],
    "delta(ffill(expiry), 1) == 1": [_, 1, 0, 0, 1],
    "fill(expiry, 20240103) + 1 == other": [1, 0, 1, 0, 0],
    "where(other > expiry, other, expiry) == 20240105": [0, 0, 1, _, 1],
    "20240103 == 20240104": [0] * 5,
}


@pytest.mark.parametrize("kind", [pa.int32(), pa.int64(), pa.uint64(), pa.decimal128(38, 0)])
def test_dates_as_integers(project, any_engine, kind):
    expiry = pa.array([Decimal(number) if number else None for number in DAYS]).cast(pa.decimal128(38, 0)).cast(kind)
    bars = one_symbol(close=[1] * 5).append_column("expiry", expiry)
    other = project.table("t", {"date": bars["date"], "other": [20240104, 20240104, 20240105, 20240105, 20240105]})
    assert project.evaluate(any_engine, bars, EXPECTED, "--chunk-rows", 2, joins=[other]) == EXPECTED


def test_integers_that_pandas_saved_as_floats(engine):
    expected = {"expiry == 20240104": [0, 1, 1, _, 0], "front != expiry": [1, 0, 0, _, 1]}
    expected |= {"expiry >= 20240104": [0, 1, 1, _, 1], "front < expiry": [0, 0, 0, _, 1]}
    bars = one_symbol(expiry=DAYS).append_column("front", pa.array([20240104] * 5))
    assert evaluate(engine, bars, expected) == expected


def test_a_float_is_equal_to_its_own_literal_however_large(engine):
    expected = {"x == 1e30": [1, 0], "x > 1e30": [0, 0]}
    assert evaluate(engine, one_symbol(x=[1e30, 1]), expected) == expected


def test_a_column_with_fractions_in_only_some_files(project):
    project.bars({"date": [day(-1)], "symbol": ["A"], "x": [10]}, "first.parquet")
    expected = {"x == 10.07": [0, 1, 0], "delta(x, 1) > 0.25": [_, 0, 1]}
    assert project.evaluate("polars", one_symbol(x=[10.07, 10.4]), expected) == expected


def test_validate_follows_an_exact_comparison(project, engine):
    project.assert_matches_reference(engine, one_time(a=[2**62, -7], b=[2**62 + 1, -7]), ["a < b"])


EDGES = st.sampled_from([0, 2**21, 2**24, 2**42, 2**53, 2**63 - 9])
NEAR_EDGES = st.builds(
    lambda edge, sign, step: sign * (edge + step), EDGES, st.sampled_from([1, -1]), st.integers(-3, 3)
)
INTEGERS = NEAR_EDGES | st.integers(-(2**63), 2**63 - 1)


@settings(max_examples=40)
@given(st.lists(INTEGERS, min_size=1, max_size=12), INTEGERS, st.sampled_from(["float32", "float64"]))
def test_any_integers_compare_as_python_does(values, constant, precision):
    near = [*values, constant, constant - (1 if constant > 0 else -1)]
    pairs = [(a, b) for a in near for b in near]
    expected = {}
    for sign, holds in SIGNS.items():
        expected[f"a {sign} b"] = [holds(a, b) for a, b in pairs]
        expected[f"a {sign} {constant}"] = [holds(a, constant) for a, _ in pairs]
        expected[f"a - b {sign} 1"] = [holds(a - b, 1) for a, b in pairs]
    table = one_time(a=[a for a, _ in pairs], b=[b for _, b in pairs])
    factors = {f"f{number}": formula for number, formula in enumerate(expected)}
    result = kunbatch.compute(table, factors, engine="polars", precision=precision)
    assert {formula: result[name].to_pylist() for name, formula in factors.items()} == expected
