"""A market's values are those that `run` writes, and its scores are those of `report`, in every set-up."""

import json
from datetime import UTC, datetime, timedelta
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from helpers import assert_bit_identical, cli, day, ragged_market, slow_except
from polars.testing import assert_frame_equal
from scipy import stats

import kunbatch

BARS = pl.from_arrow(ragged_market(rows=96, symbols=21, seed=3)).drop("wild")
FACTORS = {
    "reversal": "-delta(close, 2) / close",
    "tied": "rank(signed, by=sector)",
    "sparse": "log(ts_mean(signed, 3))",
    "telling": "signed + fill(hint, 0)",
    "constant": "1",
    "never": "log(-abs(close))",
}
LABELS = {"next": "lead(signed, 1)", "week": "lead(close, 5) / lead(close, 1) - 1"}
SET_UPS = {
    "plain": {},
    "universe": {"universe": "top(volume, 12)", "post": "demean(x, by=sector)", "gaps": "skip"},
    "universe is often empty": {"universe": "cs_mean(signed) > 0", "precision": "float64"},
    "only members are written": {"universe": "volume > 0", "output": {"where": "in_universe"}},
    "where": {"universe": "top(volume, 12)", "output": {"where": "cs_mean(signed) > -0.1 and signed < 2"}},
    "start and end": {"output": {"start": day(9), "end": day(80), "where": "volume > 0"}},
    "mask": {"output": {"mask": 11}, "coverage": 0.5},
    "empty days": {"input": {"calendar": "calendar.parquet"}},
    "empty days are skipped": {"input": {"calendar": "calendar.parquet"}, "gaps": "skip", "output": {"mask": 2}},
    "intraday": {"output": {"start": day(1)}},
    "intraday by day": {"output": {"every": "day"}},
    "intraday by day, narrowed": {
        "output": {"every": "day", "where": "signed < 2", "start": day(1), "end": day(29)},
        "universe": "top(volume, 12)",
        "gaps": "skip",
    },
    "intraday by day, masked": {"output": {"every": "day", "mask": 4}},
    "time is named label": {"input": {"time": "label"}},
    "symbols are numbers": {},
}
set_ups = pytest.mark.parametrize("set_up", slow_except(SET_UPS, "universe", "intraday by day, narrowed"))


def prepare(project, set_up):
    """Write the bars and the config of a set-up."""
    bars = BARS.with_columns(hint=pl.col("signed").shift(-1).over("symbol"))
    if set_up.startswith("empty days"):
        project.table("calendar", {"date": [day(row) for row in range(100)]})
        bars = bars.filter(~pl.col("date").is_in([day(row) for row in (1, 30, 31, 55, 80)]))
    if set_up.startswith("intraday"):
        opening = datetime(2024, 1, 29, 15, tzinfo=UTC)
        times = {day(row): opening + timedelta(days=row // 3, hours=row % 3) for row in range(96)}
        bars = bars.with_columns(pl.col("date").replace_strict(times).dt.convert_time_zone("America/New_York"))
    if set_up == "time is named label":
        bars = bars.rename({"date": "label"})
    if set_up == "symbols are numbers":
        bars = bars.with_columns(pl.col("symbol").str.slice(1).cast(pl.Int32) * -7)
    project.bars(bars.to_arrow())
    return project.config(**{"gaps": "missing", "factors": FACTORS, "labels": LABELS, **SET_UPS[set_up]})


@set_ups
def test_compute_returns_what_run_writes(project, any_engine, set_up):
    written = prepare(project, set_up).run(engine=any_engine).drop_columns(list(LABELS))
    with kunbatch.Market(project.file, engine=any_engine) as market:
        for computed in (market.compute(), market.compute(FACTORS)):
            assert computed.schema == pl.from_arrow(written).schema
            assert_bit_identical(computed.to_arrow().cast(written.schema), written)


@set_ups
def test_score_returns_what_report_prints(project, any_engine, set_up):
    prepare(project, set_up).run(engine=any_engine)
    with kunbatch.Market(project.file, engine=any_engine) as market:
        for days in ({}, {"start": day(3), "end": day(27)}):
            options = [f"--{name}={value}" for name, value in days.items()]
            out = project.folder / "report"
            result = cli("report", project.file, "--engine", any_engine, "--json", "--out", out, *options)
            assert result.exit_code == 0, result.stderr

            scores = market.score(FACTORS, **days).drop("formula", "error")
            assert scores["factor", "label"].rows() == [(factor, label) for factor in FACTORS for label in LABELS]
            printed = pl.DataFrame(json.loads(result.stdout)["scores"], scores.schema)
            assert_same_figures(scores, printed, ["factor", "label"])

            daily = market.score(daily=True, **days).drop("formula", "error")
            saved = pl.read_parquet(out / "daily.parquet", columns=daily.columns)
            assert_same_figures(daily, saved, ["factor", "label", daily.columns[0]])
        assert market.score()["significant"].any()


def assert_same_figures(ours, theirs, keys):
    assert_frame_equal(ours.sort(keys), theirs.sort(keys), rel_tol=1e-9, abs_tol=1e-12)


def mean_rank_correlation(members, a, b):
    """Return the mean over times of the correlation of two columns' ranks, or None if no time has one."""
    correlations = []
    for time in members.partition_by(members.columns[0]):
        ranks = np.array([stats.rankdata(time[name].to_numpy(), nan_policy="omit") for name in (a, b)], float)
        ranks = ranks[:, ~np.isnan(ranks).any(axis=0)]
        if ranks.shape[1] >= 3 and np.ptp(ranks, axis=1).all():
            correlations.append(np.corrcoef(ranks)[0, 1])
    return np.mean(correlations) if correlations else None


@pytest.mark.parametrize("set_up", slow_except(["plain", "where", "empty days", "intraday by day, narrowed"], "where"))
def test_correlate_is_the_mean_correlation_of_ranks(project, any_engine, set_up):
    prepare(project, set_up)
    with kunbatch.Market(project.file, engine=any_engine) as market:
        values = market.compute(FACTORS | {"member": "in_universe"})
        correlations = market.correlate(start=day(3), end=str(day(27)))
    members = values.filter(pl.col("date").is_between(day(3), day(27)), member=1)
    expected = [(a, b, mean_rank_correlation(members, a, b)) for a, b in combinations(FACTORS, 2)]
    assert_same_figures(correlations, pl.DataFrame(expected, ["a", "b", "correlation"], orient="row"), ["a", "b"])
    assert correlations["a", "b"].rows() == list(combinations(FACTORS, 2))
