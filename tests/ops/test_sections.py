"""Cross-sections, groupings and the universe, against values worked out from the definitions."""

import math
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_bit_identical, assert_values, day, evaluate, one_time

from kunbatch import ops
from kunbatch.ir.nodes import describe
from kunbatch.ops.declare import chain_step
from kunbatch.ops.group_by import Groups, Series

_ = None
BARS = one_time(x=[4, 1, 4, 9, _, 2, 6], w=[1, 3, 0, 2, 5, -1, 1], g=["a", "a", "a", "b", "b", "b", _])
ROOT3, ROOT_HALF = math.sqrt(3), math.sqrt(0.5)
EXPECTED = {
    "rank(x) * 6": [3.5, 1, 3.5, 6, _, 2, 5],
    "rank(x, by=g) * 6": [5, 2, 5, 6, _, 3, _],
    "rank(x, by=g, min_count=3) * 6": [5, 2, 5, _, _, _, _],
    "bucket(x, 3)": [2, 1, 2, 3, _, 1, 3],
    "demean(x, by=g)": [1, -2, 1, 3.5, _, -3.5, _],
    "zscore(x, by=g)": [1 / ROOT3, -2 / ROOT3, 1 / ROOT3, ROOT_HALF, _, -ROOT_HALF, _],
    "zscore(x, by=x)": [_] * 7,
    "scale(w, 26)": [2, 6, 0, 4, 10, -2, 2],
    "winsorize(x, 0.1, 0.7)": [4, 1.5, 4, 5, _, 2, 5],
    "winsorize_mad(x, 1)": [4, 4 - 2 * 1.4826, 4, 4 + 2 * 1.4826, _, 2, 6],
    "neutralize(x, by=g, weight=w)": [2.25, -0.75, 2.25, 0, _, _, _],
    # One slope for both groups: (-5 + 10.5) / (14 / 3 + 4.5), which is 0.6.
    "neutralize(x, w, by=g)": [1.2, -3, 1.8, 2.6, _, -2.6, _],
    "cs_count(x, by=g)": [3, 3, 3, 2, 2, 2, _],
    "cs_count(missing)": [0] * 7,
    "cs_sum(missing)": [_] * 7,
    "cs_sum(x)": [26] * 7,
    "cs_mean(x, by=g, weight=w)": [1.75, 1.75, 1.75, 9, 9, 9, _],
    "cs_std(x, by=g) ** 2": [3, 3, 3, 24.5, 24.5, 24.5, _],
    "cs_max(x, by=g) - cs_min(x, by=g)": [3, 3, 3, 7, 7, 7, _],
    "cs_median(x, by=g)": [4, 4, 4, 5.5, 5.5, 5.5, _],
    "cs_quantile(x, 0.9)": [7.5] * 7,
    "cs_corr(x, w, by=g)": [*[-5 / math.sqrt(28)] * 3, 1, 1, 1, _],
    # A symbol that a step drops keeps its group, and so receives the group's statistics.
    "cs_sum(x, by=g >> only(w > 0))": [5, 5, 5, 9, 9, 9, _],
    "rank(x, by=only(w > 0) >> g)": [1, 0.5, _, 1, _, _, _],
    "demean(w, by=g >> top(x, 1))": [0, _, _, 0, _, _, _],
    "cs_sum(w, by=top(x, 3))": [4] * 7,
    "cs_count(1, by=top(x, 3) >> g)": [1, 1, 1, 1, 1, 1, _],
    "cs_sum(x, by=g >> bucket(x, 2))": [8, 1, 8, 9, _, 2, _],
    "cs_sum(x, by=g >> bucket(w, 2))": [5, 5, 4, 9, 9, 2, _],
    "cs_sum(x, by=bucket(w, 2) >> g)": [8, 1, 8, 9, 9, 2, _],
    "cs_count(w, by=x > 3 >> g)": [2, 1, 2, 1, _, 1, _],
}


def test_values(any_engine):
    assert_values(evaluate(any_engine, BARS, EXPECTED), EXPECTED)


@pytest.mark.parametrize(
    ("universe", "members"),
    [
        ("w > 0", [1, 1, 0, 1, 1, 0, 1]),
        ("x > 3", [1, 0, 1, 1, 0, 0, 1]),
        ("top(x, 3)", [1, 0, 0, 1, 0, 0, 1]),
        ("g >> top(w, 1)", [0, 1, 0, 0, 1, 0, 0]),
        ("rank(w) > 0.5", [0, 1, 0, 1, 1, 0, 0]),
    ],
)
def test_the_universe_says_who_takes_part(any_engine, universe, members):
    formulas = ["in_universe", "rank(w) > 0", "cs_count(w)", "w"]
    results = list(evaluate(any_engine, BARS, formulas, universe=universe).values())
    assert results == [members, [member or _ for member in members], [sum(members)] * 7, BARS["w"].to_pylist()]


@pytest.mark.parametrize(("keys", "count"), [({}, 3), ({"universe": "in_universe"}, 2)])
def test_an_input_column_may_be_called_in_universe(keys, count):
    bars = one_time(in_universe=[True, False, True])
    assert list(evaluate("polars", bars, ["in_universe", "cs_count(1)"], **keys).values()) == [
        [1, 0, 1],
        [count] * 3,
    ]


def test_a_named_cross_section_that_the_universe_uses_takes_everyone():
    let = {"everyone": "cs_count(w)", "count(y)": "cs_count(y)"}
    keys = {"let": let, "universe": "everyone + count(w) == 14 and w > 2"}
    results = evaluate("polars", BARS, ["everyone", "count(w)", "cs_count(w)"], **keys)
    assert [set(values) for values in results.values()] == [{7}, {2}, {2}]


def test_a_named_grouping_is_the_chain_it_names_and_is_sorted_once(project):
    let = {"peers": "g >> thirds", "thirds": "bucket(w, 3)", "best(n)": "peers >> top(x, n)"}
    factors = {
        "a": "rank(x, by=best(2))",
        "b": "rank(x, by=g >> bucket(w, 3) >> top(x, 2))",
        "c": "cs_sum(w, by=peers)",
    }
    program = project.config(let=let, factors=factors).program()
    assert program.roots[0] is program.roots[1]
    computed = [describe(node).partition("(")[0] for kernel in program.plan.kernels for node in kernel.nodes]
    assert (computed.count("split"), computed.count("bucket")) == (2, 1)


def test_a_new_step_is_one_declaration_and_composes(any_engine, monkeypatch):
    monkeypatch.setattr(ops, "STEPS", dict(ops.STEPS))

    @chain_step(into=ops.STEPS)
    def above_mean(groups: "Groups", x: "Series"):
        return groups.among(ops.pointwise.greater(groups.apply(ops.cross_section.demean, x), ops.constant(value=0.0)))

    formula = "cs_sum(x, by=g >> above_mean(x) >> top(w, 1))"
    assert evaluate(any_engine, BARS, [formula]) == {formula: [4, 4, 4, 9, 9, 9, _]}


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([2**60, 2**60 + 1, 2**60, _]),
        pa.array([1e300, math.nextafter(1e300, 0), 1e300, math.inf]),
        pa.array([0.0, 1e-300, -0.0, math.nan]),
        pa.array([Decimal("1.00000001"), Decimal("1.00000002"), Decimal("1.00000001"), _]),
        pa.array([True, False, True, _]),
        pa.array([day(0), day(1), day(0), _]),
        pa.array(["", " ", "", _]).dictionary_encode(),
    ],
    ids=lambda keys: str(keys.type),
)
def test_a_key_of_any_type_is_never_rounded(any_engine, keys):
    results = evaluate(any_engine, one_time(k=keys), ["cs_count(1, by=named)"], let={"named": "k"})
    assert list(results.values()) == [[2, 1, 2, _]]


def test_a_key_may_change_its_type_between_files_but_not_its_kind(project):
    for name, keys in (("A", pa.array([7], pa.int16())), ("B", pa.array([7.0])), ("C", pa.nulls(1))):
        project.bars(pa.table({"date": [day(0)], "symbol": [name], "k": keys}), f"{name}.parquet")
    assert project.config(factors={"f": "cs_count(1, by=k)"}).run()["f"].to_pylist() == [2, 2, _]
    project.bars(pa.table({"date": [day(0)], "symbol": ["D"], "k": ["7"]}), "D.parquet")
    assert "types that do not mix" in project.refusal()


@pytest.mark.slow
def test_neutralize_is_one_weighted_fit_with_a_dummy_for_each_group(any_engine):
    rng = np.random.default_rng(0)
    y, a, b, w = rng.normal(size=(4, 200))
    groups, w = rng.integers(5, size=200), np.abs(w)
    design = np.column_stack([a, b, np.eye(5)[groups]])
    expected = y - design @ np.linalg.lstsq(design * np.sqrt(w)[:, None], y * np.sqrt(w))[0]
    formulas = [f"neutralize(y, {xs}, by=g, weight=w)" for xs in ("a, b", "a, 3 * a + 1, g, b, a - b, 7", "1e6 + b, a")]
    results = evaluate(any_engine, one_time(y=y, a=a, b=b, w=w, g=groups), formulas, precision="float64")
    for result in results.values():
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-9)


def test_a_regressor_that_differs_from_another_only_by_float32_rounding_is_dropped(any_engine):
    y, a = np.random.default_rng(0).normal(size=(2, 30))
    alone, twice = evaluate(
        any_engine, one_time(y=y, a=a), ["neutralize(y, a)", "neutralize(y, a, a / 3 + 100)"]
    ).values()
    assert alone == twice and None not in alone


def test_correlations_of_two_values_tie(any_engine, market):
    formulas = ["abs(ts_corr(close, volume, 2))", "abs(cs_corr(close, wild, by=sector >> top(close + 0 * wild, 2)))"]
    assert [set(values) for values in evaluate(any_engine, market, formulas).values()] == [{1, _}] * 2


def test_results_are_bit_identical_without_the_non_members(project, engine):
    rng = np.random.default_rng(0)
    bars = one_time(x=rng.normal(size=3000), y=rng.normal(size=3000), g=rng.integers(3, size=3000))
    factors = ["zscore(x)", "cs_sum(x, by=g)", "neutralize(x, y, by=g)"]
    project.bars(bars)
    project.config(factors=factors, precision="float64", universe="y > 0", output={"where": "in_universe"})
    among_all = project.run(engine=engine)
    project.bars(pl.from_arrow(bars).filter(pl.col("y") > 0).to_arrow())
    assert_bit_identical(project.run(engine=engine), among_all)


def test_a_cross_section_is_written_straight_to_the_output_unless_something_reads_it(project, engine):
    factors = {"alone": "demean(x, by=g)", "twin": "demean(x, by=g)", "read": "cs_sum(x)", "reader": "cs_sum(x) * 2"}
    project.bars(BARS)
    plan = project.config(factors=factors).program().plan
    assert [node.op.name for node in plan.outputs] == ["demean", "scatter", "multiply"]
    results = project.run(engine=engine).select(factors).to_pydict()
    assert list(results.values()) == [*[EXPECTED["demean(x, by=g)"]] * 2, [26] * 7, [52] * 7]


@pytest.mark.slow
def test_regressions_that_share_their_regressors_are_bit_identical_to_each_alone(project, engine):
    rng = np.random.default_rng(0)
    gaps = [rng.random(300) < 0.1, rng.random(300) < 0.1, np.zeros(300, bool)]
    ys = {f"y{i:02}": np.where(gaps[i // 3 % 3], np.inf, rng.normal(size=300)) for i in range(20)}
    x = np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300))
    bars = one_time(**ys, x=x, w=rng.random(300), g=rng.integers(40, size=300))
    formulas = [f"neutralize({y}, x, 2 * x, x * x, by=g, weight=w, min_count=5)" for y in [*ys, "1"]]
    # `evaluate` compares the fused kernels with the precompiled operators, which compute each regression alone.
    results = evaluate(engine, bars, [*formulas, f"-{formulas[1]}"], precision="float64")
    assert all(100 < sum(value is not None for value in values) < 270 for values in results.values())
    last_groups = project.config(factors=formulas).program().plan.kernels[-1].groups
    assert sorted(map(len, last_groups)) == [1, 4, 16]
