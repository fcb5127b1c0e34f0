"""Each figure against SciPy, statsmodels and its definition, worked out one cross-section at a time."""

import math
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from helpers import SHARED, day, needs_shared, one_time, slow_case
from hypothesis import given, settings
from hypothesis import strategies as st

from kunbatch.report.cross_sections import CrossSectionLayout
from kunbatch.report.metrics import FIGURES, measure, prepare_label
from kunbatch.report.ranks import sort_cross_sections
from kunbatch.scoring.newey_west import standard_error

stats, statsmodels = pytest.importorskip("scipy.stats"), pytest.importorskip("statsmodels.api")


def mean(values):
    present = [value for value in values if value is not None]
    return math.fsum(present) / len(present) if present else None


def figures_of(x, y, quantiles):
    """Return one cross-section's figures, with None for missing, and the indices of its top quantile."""
    present = [index for index, value in enumerate(x) if value is not None]
    ranks = stats.rankdata([x[index] for index in present])
    bucket = {e: math.ceil(Fraction(rank) * quantiles / len(present)) for e, rank in zip(present, ranks, strict=True)}
    paired = [index for index in present if y[index] is not None]
    xs, ys, used = [x[index] for index in paired], [y[index] for index in paired], sorted(set(bucket.values()))
    means = {q: mean(y[index] for index in paired if bucket[index] == q) for q in range(1, quantiles + 1)}
    is_defined = len(paired) >= 3 and len(set(xs)) > 1 and len(set(ys)) > 1
    has_spread = len(used) > 1 and None not in (means[used[0]], means[used[-1]])
    figures = {
        "ic": stats.pearsonr(xs, ys).statistic if is_defined else None,
        "rank_ic": stats.spearmanr(xs, ys).statistic if is_defined else None,
        "spread": means[used[-1]] - means[used[0]] if has_spread else None,
        "coverage": len(present) / len(x),
        "symbols": len(paired),
        "label_mean": mean(ys),
        **{f"q{q}": value for q, value in means.items()},
    }
    return figures, [index for index in present if len(used) > 1 and bucket[index] == used[-1]]


def expected_daily(rows, factor, label, quantiles=5, by=None):
    """Return the expected figures by time and group. `rows` holds the members of the universe."""
    times, expected, was_top = defaultdict(lambda: defaultdict(list)), {}, set()
    for row in rows:
        if not by or row[by] is not None:
            times[row["date"]][by and row[by]].append(row)
    for time, groups in times.items():
        is_top = set()
        for group, members in groups.items():
            figures, top_indices = figures_of([e[factor] for e in members], [e[label] for e in members], quantiles)
            is_top |= (top := {members[index]["symbol"] for index in top_indices})
            expected[time, group] = {**figures, "turnover": len(top - was_top) / len(top) if top and was_top else None}
        was_top = is_top
    return expected


def assert_daily(daily, factor, label, expected):
    own = [row for row in daily.to_pylist() if (row["factor"], row["label"]) == (factor, label)]
    ours = {(row["date"], row.get("group")): row for row in own}
    assert len(ours) == len(own) and ours.keys() == expected.keys()
    for key, figures in expected.items():
        assert {name: ours[key][name] for name in figures} == pytest.approx(figures, abs=1e-9), (factor, key)


def newey_west(series, lag):
    fit = statsmodels.OLS(series, np.ones(len(series)))
    return fit.fit(cov_type="HAC", cov_kwds={"maxlags": lag, "use_correction": False})


def assert_score(score, days):
    for name in ("ic", "rank_ic"):
        series = np.array([figures[name] for figures in days if figures[name] is not None])
        assert (score["times"], score[name]) == (len(series), pytest.approx(series.mean(), abs=1e-9))
        assert score[f"{name}_t"] == pytest.approx(newey_west(series, score["lag"]).tvalues[0], abs=1e-7)
    assert score["rank_ic_ir"] == pytest.approx(series.mean() / series.std(ddof=1))
    means = {name: mean(figures[name] for figures in days) for name in days[0]}
    assert score["quantiles"] == pytest.approx([means[f"q{q + 1}"] for q in range(len(score["quantiles"]))])
    for name in ("spread", "turnover", "label_mean"):
        assert score[name] == pytest.approx(means[name])


@pytest.mark.slow
@needs_shared
def test_real_bars(project, reports):
    factors = {
        "reversal": "-delta(close, 5) / close",
        "tied": "sign(delta(close, 1)) + bucket(volume, 3)",
        "holed": "where(volume > ts_mean(volume, 20), missing, close / delay(close, 60))",
    }
    labels = {"week": "lead(close, 6) / lead(close, 1) - 1", "rises": "sign(lead(close, 1) - close)"}
    project.config(input=str(SHARED / "data" / "us_stocks.parquet"), factors=factors, labels=labels)
    rows = project.run(engine="cpu").to_pylist()
    report, daily = reports.saved()
    assert {(score["label"], score["lag"]) for score in report["scores"]} == {("week", 12), ("rises", 2)}
    for score in report["scores"]:
        factor, label = score["factor"], score["label"]
        assert_daily(daily, factor, label, expected := expected_daily(rows, factor, label))
        assert_score(score, list(expected.values()))
        assert score["times"] > 1100
        assert score["coverage"] == pytest.approx(mean(row[factor] is not None for row in rows))
    unlabelled = [sum(row[name] is None for row in rows) for name in labels]
    assert [label["rows_without_label"] for label in report["labels"]] == unlabelled


@pytest.mark.parametrize("precision", ["float32", slow_case("float64")])
def test_inside_the_universe_and_by_a_column_of_the_input(project, reports, market, engine, precision):
    project.bars(market := market.slice(0, 3000))
    keys = {"universe": "top(ts_mean(volume, 3), 24)", "precision": precision, "labels": {"y": "lead(signed, 2)"}}
    factors = {"level": "close", "extreme": "wild"}
    project.config(factors={"member": "in_universe"}, output={"keep": ["sector"]}, **keys)
    facts = project.run(engine=engine).select(["member", "sector"]).to_pylist()
    rows = project.config(factors=factors, **keys).run("--full", engine=engine).to_pylist()
    members = [row | fact for row, fact in zip(rows, facts, strict=True) if fact["member"]]

    report, daily = reports.saved("--by", "Sector", "--quantiles", 3, engine=engine)
    assert report["rows"] == len(market) > report["rows_in_universe"] == len(members)
    assert report["labels"][0]["rows_without_label"] == sum(row["y"] is None for row in members)
    for factor in factors:
        expected = expected_daily(members, factor, "y", 3) | expected_daily(members, factor, "y", 3, "sector")
        assert_daily(daily, factor, "y", expected)
        groups = [score for score in report["groups"] if score["factor"] == factor]
        assert [score["group"] for score in groups] == list("abcde")
        assert_score(groups[0], [figures for (_, group), figures in expected.items() if group == "a"])


def test_years_and_days_split_the_same_series(project, reports, market):
    project.bars(
        market.set_column(0, "date", pa.array([when + (day(200) - day(0)) for when in market["date"].to_pylist()]))
    )
    rows = project.config(factors={"x": "volume"}, labels={"y": "lead(signed, 3)"}).run().to_pylist()
    expected, years = expected_daily(rows, "x", "y"), reports.json("--by", "year")["groups"]
    assert [score["group"] for score in years] == ["2024", "2025"]
    for score in years:
        assert_score(score, [figures for (time, _), figures in expected.items() if str(time.year) == score["group"]])

    report = reports.json("--start", "2024-10-15", "--end", "2025-02-01", "--lag", 9)
    inside = [row for row in rows if "2024-10-15" <= str(row["date"]) <= "2025-02-01"]
    assert (report["start"], report["end"], report["rows"]) == ("2024-10-15", "2025-02-01", len(inside))
    assert report["scores"][0]["lag"] == 9
    assert_score(report["scores"][0], list(expected_daily(inside, "x", "y").values()))


def test_by_hand(project, reports):
    project.bars(one_time(a=[1, 2, 2, 4, None, 9], b=[10, 30, 20, 40, 50, None]))
    project.config(factors={"x": "a"}, labels={"y": "b"}).run()
    (row,) = reports.saved("--quantiles", 2, "--lag", 0)[1].drop_columns(["date", "factor", "label"]).to_pylist()
    # The ranks are 1, 2.5, 2.5, 4 and 1, 3, 2, 4. The 9 has no label, but it puts the two 2s in the lower half.
    correlations = {"ic": 45 / math.sqrt(4.75 * 500), "rank_ic": 4.5 / math.sqrt(4.5 * 5)}
    rest = {"q1": 20, "q2": 40, "spread": 20, "turnover": None, "coverage": 5 / 6, "symbols": 4, "label_mean": 25}
    assert row == pytest.approx(correlations | rest)


VALUES = st.one_of(st.none(), st.sampled_from([-0.0, 0.0, 1.0, -1.0]), st.integers(-999, 999).map(lambda n: n / 8))


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=12), min_size=1, max_size=4),
    st.integers(2, 7),
    st.sampled_from([(np.float32, 1), (np.float32, 2.0**100), (np.float64, 2.0**900), (np.float64, 2.0**-900)]),
)
def test_any_cross_sections_at_any_scale(cross_sections, quantiles, scaled):
    (kind, scale), bounds = scaled, np.cumsum([0, *map(len, cross_sections)])
    x, y = np.array([pair for cross_section in cross_sections for pair in cross_section], kind).T
    numbers = np.arange(len(cross_sections))
    layout = CrossSectionLayout(
        np.arange(len(x)), bounds, numbers, 0 * numbers, np.full(len(x), -1), len(cross_sections[-1])
    )
    figures, _ = measure(
        sort_cross_sections(x * scale, bounds), [prepare_label(y, layout)], layout, quantiles, np.zeros(0, bool)
    )
    names = [*FIGURES, *(f"q{q + 1}" for q in range(quantiles))]
    for cross_section, column in zip(cross_sections, figures[0].T, strict=True):
        ours = {name: None if np.isnan(value) else value for name, value in zip(names, column, strict=True)}
        del ours["turnover"]
        assert ours == pytest.approx(figures_of(*zip(*cross_section, strict=True), quantiles)[0], abs=1e-9)


@given(st.lists(st.integers(-40, 40), max_size=60), st.integers(0, 60))
def test_float64_is_ranked_by_its_last_digit(steps, boundary):
    values, bounds = 1 + np.array(steps, float) * 2.0**-52, np.array([0, min(boundary, len(steps)), len(steps)])
    ordered = sort_cross_sections(values, bounds)
    for own in (slice(*bounds[:2]), slice(*bounds[1:])):
        ranks = stats.rankdata(values[own])[ordered.positions[own] - own.start]
        assert ordered.centred_ranks()[own].tolist() == (2 * ranks - len(ranks) - 1).tolist()


@given(st.integers(0, 2**32), st.integers(40, 200), st.integers(0, 20))
def test_the_standard_error_at_any_lag(seed, times, lag):
    series = np.random.default_rng(seed).normal(size=times).cumsum()
    assert standard_error(series, lag) == pytest.approx(newey_west(series, lag).bse[0])
