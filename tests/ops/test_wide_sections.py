"""Cross-sections of many symbols, whose paths depend on the values' distribution and on the sizes of the groups."""

import signal
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest
from helpers import evaluate, one_time, slow_case

from kunbatch.cpu import compiler
from kunbatch.runtime.kernel_cache import read_headers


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


def groupings(rng, size):
    """Return group keys. A GPU gives a group a thread, a warp or a whole block, depending on the groups' sizes."""
    return {
        "two": rng.integers(2, size=size),
        "sectors": np.where(rng.random(size) < 0.05, np.nan, rng.integers(30, size=size)),
        "tiny": rng.integers(1 + size // 2, size=size),
        "one_large_among_tiny": np.where(rng.random(size) < 0.8, -1, np.arange(size)),
    }


def by_group(compute, x, keys):
    """Apply a function to the finite values of each group, and return NaN for every other value."""
    result = np.full(len(x), np.nan)
    members = np.flatnonzero(np.isfinite(x) & np.isfinite(keys))
    members = members[np.argsort(keys[members], kind="stable")]
    for group in filter(len, np.split(members, np.flatnonzero(np.diff(keys[members])) + 1)):
        result[group] = compute(x[group].astype(np.float64))
    return result


def rank(x):
    order = np.sort(x)
    return (np.searchsorted(order, x) + np.searchsorted(order, x, "right") + 1) / (2 * len(x))


def quantile(x, q):
    order = np.sort(x)
    index, share = divmod((len(x) - 1) * q, 1)
    low, high = order[int(index)], order[int(index) + (share > 0)]
    return low + (high - low) * share


def winsorize(x):
    return np.clip(x, quantile(x, 0.01), quantile(x, 1))


def winsorize_mad(x):
    median = quantile(x, 0.5)
    radius = quantile(np.abs(x - median), 0.5) * (0.5 * 1.4826)
    return np.clip(x, median - radius, median + radius)


def demean(x):
    """Subtract the mean, whose sum is a tree with 16 children to a node. Stored outputs depend on that order."""
    offsets = totals = x - x[0]
    while len(totals) > 1:
        totals = [reduce(add, totals[start : start + 16]) for start in range(0, len(totals), 16)]
    return offsets - totals[0] / len(x)


DEFINITIONS = {"rank(": rank, "winsorize(0.01, 1, ": winsorize, "winsorize_mad(0.5, ": winsorize_mad, "demean(": demean}


def assert_as_defined(engine, precision, size, grouping):
    rng = np.random.default_rng(size)
    columns = {name: values.astype(precision) for name, values in distributions(rng, size).items()}
    keys = groupings(rng, size)[grouping].astype(float) if grouping else np.zeros(size)
    bars = one_time(key=keys, **{name: pa.array(values) for name, values in columns.items()})
    by = "by=key" if grouping else "min_count=1"
    expected = {
        call.replace("(", f"({name}, ") + f"{by})": by_group(definition, x, keys).astype(precision)
        for call, definition in DEFINITIONS.items()
        for name, x in columns.items()
    }
    results = evaluate(engine, bars, expected, precision=precision)
    for formula, values in expected.items():
        finite = np.where(np.isfinite(values), values, np.nan)
        np.testing.assert_array_equal(np.array(results[formula], precision), finite, formula)


@pytest.mark.parametrize("precision", ["float32", slow_case("float64")])
@pytest.mark.parametrize("size", [1, 2, 17, 65, 1025, 5000, slow_case(30_000), slow_case(131_072)])
def test_values_are_exactly_as_defined(engine, precision, size):
    assert_as_defined(engine, precision, size, None)


@pytest.mark.parametrize("grouping", ["two", "sectors", "tiny", "one_large_among_tiny"])
@pytest.mark.parametrize(
    ("precision", "size"),
    [slow_case("float64", 70), ("float32", 1500), slow_case("float64", 5000), slow_case("float32", 20_000)],
)
def test_values_in_groups_are_exactly_as_defined(engine, precision, size, grouping):
    assert_as_defined(engine, precision, size, grouping)


def test_min_count_is_of_the_whole_time_however_it_is_sliced(engine):
    size = 150_000
    x = np.where(np.arange(size) % 2, 0, np.random.default_rng(0).normal(size=size))
    formulas = [f"rank(x, min_count={size})", f"rank(-x, min_count={size + 1})"]
    results = evaluate(engine, one_time(x=pa.array(x)), formulas)
    assert [results[formula].count(None) for formula in formulas] == [0, size]


@pytest.mark.slow
@pytest.mark.parametrize(("arrays_withheld", "overruns"), [(0, False), (1, True)])
def test_no_operator_takes_more_work_arrays_than_it_is_given(project, monkeypatch, arrays_withheld, overruns):
    def with_alarm(target):
        headers = read_headers(target)
        text = 'extern "C" int raise(int);\n' + headers["thread_block_common.h"]
        limit = f"next + chunk.thread_block_bytes - {arrays_withheld} * array_bytes"
        text = text.replace(
            "array_bytes(chunk.array_bytes) {}", f"array_bytes(chunk.array_bytes), end({limit}) {{}} char* end;"
        )
        text = text.replace("return taken;", f"if (next > end) raise({signal.SIGUSR1.value}); return taken;")
        return headers | {"thread_block_common.h": text}

    monkeypatch.setattr(compiler, "read_headers", with_alarm)
    alarms = []
    previous = signal.signal(signal.SIGUSR1, lambda *_: alarms.append(1))
    x, y, w, g = np.random.default_rng(0).random((4, 40))
    project.bars(one_time(x=x, y=y, w=w, g=(g * 5).round()))
    calls = ["neutralize(x, y, y * y, weight=w, min_count=2", "cs_mean(x, weight=w", "cs_corr(x, y", "zscore(x"]
    calls += ["winsorize_mad(x, 3", "winsorize(x, 0.1, 0.9", "bucket(x, 3"]
    try:
        for call in calls:
            project.config(factors=[f"{call}, by=g)"], precision="float64").run("--full", engine="cpu")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert bool(alarms) == overruns
