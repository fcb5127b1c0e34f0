"""A rank without groups counts values into buckets, so its speed and its paths depend on their distribution."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import evaluate, one_time, slow_case


def distributions(rng, size):
    normal, choice = rng.normal(size=size), rng.random(size)
    # Neighbours in float32, which no bucket tells apart once an outlier has widened the range.
    cluster = 1 + rng.integers(size, size=size) * 2.0**-23
    return {
        "normal": normal,
        "flat": np.full(size, 7.0),
        "signs": np.sign(normal) * (choice < 0.5),
        "cents": normal.round(2),
        "every_size": normal * 10.0 ** rng.integers(-44, 38, size),
        "small_cluster": np.where(choice < 200 / size, 1 + (cluster - 1) % 2.0**-17, normal * 1e30),
        "large_cluster": np.where(choice < 0.9, cluster, normal * 1e30),
        "ties_with_neighbours": np.where(choice < 0.5, 1, np.where(choice < 0.51, cluster, normal)),
        "a_few_roundings": normal.round(1).astype(np.float32) * (1 + rng.integers(3, size=size) * 2.0**-23),
        "clusters_in_clusters": np.where(choice < 0.9, 1 + 2.0 ** -rng.integers(60, size=size), normal * 1e30),
        "mostly_tied": np.where(choice < 0.8, 0, normal),
        "sorted": np.sort(normal),
        # Every divider that is taken at even steps is the same, so the row is sorted after all.
        "periodic": np.where(np.arange(size) % 16, normal, -9),
        "half_present": np.where(choice < 0.5, normal, np.nan),
        "few_present": np.where(choice < 3 / size, normal, np.inf),
        "none_present": np.full(size, np.nan),
    }


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, 2, 17, 65, 1025, 5000, slow_case(30_000), slow_case(131_072)])
def test_ranks_equal_those_of_a_sort(engine, precision, size):
    columns = {
        name: values.astype(precision) for name, values in distributions(np.random.default_rng(size), size).items()
    }
    bars = one_time(**{name: pa.array(values) for name, values in columns.items()})
    results = evaluate(engine, bars, [f"rank({name})" for name in columns], precision=precision)
    for name, x in columns.items():
        order = np.sort(x[np.isfinite(x)])
        twice = np.searchsorted(order, x) + np.searchsorted(order, x, "right") + 1
        expected = np.where(np.isfinite(x), twice / max(2 * len(order), 1), np.nan).astype(precision)
        np.testing.assert_array_equal(np.array(results[f"rank({name})"], precision), expected, name)


def test_min_count_is_of_the_whole_time_however_it_is_sliced(engine):
    size = 150_000
    x = np.where(np.arange(size) % 2, 0, np.random.default_rng(0).normal(size=size))
    formulas = [f"rank(x, min_count={size})", f"rank(-x, min_count={size + 1})"]
    results = evaluate(engine, one_time(x=pa.array(x)), formulas)
    assert [results[formula].count(None) for formula in formulas] == [0, size]
