"""A signal is found, and noise is not."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import day
from scipy import stats
from statsmodels.stats.multitest import multipletests

from kunbatch.scoring.newey_west import critical_t, lag_for, standard_error
from kunbatch.scoring.summary import summarise_ics

pytestmark = pytest.mark.usefixtures("precompiled_operators")

DAYS, SYMBOLS, NOISES = 500, 30, 200


def market(**grids):
    rows, columns = np.indices((DAYS, SYMBOLS)).reshape(2, -1)
    keys = {"date": list(map(day, rows)), "symbol": columns}
    return pa.table(keys | {name: grid.ravel() for name, grid in grids.items()})


def noises(rng, memory):
    """Independent of all else. Each keeps this share of itself from one day to the next."""
    grids = rng.normal(size=(DAYS, NOISES, SYMBOLS))
    for row in range(1, DAYS):
        grids[row] = memory * grids[row - 1] + np.sqrt(1 - memory**2) * grids[row]
    return {f"n{number}": grids[:, number] for number in range(NOISES)}


def run(project, table, look_ahead):
    project.bars(table)
    factors = {name: name for name in table.column_names[3:]}
    project.config(factors=factors, labels={"y": f"lead(level, {look_ahead}) - level"}).run()


def test_a_planted_signal_comes_first_whatever_its_sign(project, reports):
    rng = np.random.default_rng(1)
    signal, moves = rng.normal(size=(2, DAYS, SYMBOLS))
    moves[1:] -= 0.06 * signal[:-1]
    run(project, market(level=moves.cumsum(axis=0), **noises(rng, 0.9), planted=signal), 1)
    first = reports.json()["scores"][0]
    assert (first["factor"], first["significant"]) == ("planted", True)
    assert first["ic"] == pytest.approx(-0.06, abs=0.025) and first["spread"] < 0
    assert reports.result().stdout.splitlines()[4].startswith("planted ")


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "look_ahead"), [(0, 1), (0, 5), (0.99, 5), (0.99, 20)])
def test_noise_is_significant_no_more_often_than_chance_allows(project, reports, memory, look_ahead):
    rng = np.random.default_rng(2)
    run(project, market(level=rng.normal(size=(DAYS, SYMBOLS)).cumsum(axis=0), **noises(rng, memory)), look_ahead)

    def found(*options):
        return sum(score["p_value"] < 0.05 for score in reports.json(*options)["scores"])

    # Of 200 tests at 5%, more than 17 come out once in a hundred tries.
    assert found() <= 17
    # One report of noise in twenty has a star, and very few have two.
    assert sum(score["significant"] for score in reports.json()["scores"]) <= 1
    if memory:
        assert found("--lag", 0) > 40


def test_q_values_are_benjamini_and_hochbergs_for_each_label_and_group(project, reports):
    rng = np.random.default_rng(4)
    moves = rng.normal(size=(DAYS, SYMBOLS))
    signals = {f"s{size}": rng.normal(size=moves.shape) + size / 200 * np.roll(moves, -1, 0) for size in range(12)}
    project.bars(market(level=moves.cumsum(axis=0), **signals))
    labels = {"y": "lead(level, 1) - level", "z": "lead(level, 3) - level"}
    project.config(factors={name: name for name in signals} | {"flat": "1"}, labels=labels).run()
    report, families = reports.json("--by", "year"), {}
    for score in report["scores"] + report["groups"]:
        if score["factor"] == "flat":
            assert (score["p_value"], score["q_value"], score["significant"]) == (None, None, False)
        else:
            families.setdefault((score["label"], score["group"]), []).append(score)

    assert len(families) == 6
    for scores in families.values():
        ts = np.array([score["rank_ic_t"] / critical_t(score["lag"], score["times"]) for score in scores])
        p_values = 2 * stats.norm.cdf(-1.96 * np.abs(ts))
        rejected, q_values, *_ = multipletests(p_values, alpha=0.05, method="fdr_bh")
        assert [score["p_value"] for score in scores] == pytest.approx(p_values)
        assert [score["q_value"] for score in scores] == pytest.approx(q_values)
        assert [score["significant"] for score in scores] == list(rejected)
    assert 0 < sum(score["significant"] for score in families["y", None]) < 12

    picked = reports.json("--by", "year", "--factor", "S1*", "--factor", "s3")
    names = {"s1", "s3", "s10", "s11"}
    for field in ("scores", "groups"):
        assert picked[field] == [score for score in report[field] if score["factor"] in names]
    assert "1 factor tested, allowing for all 13 in the output" in reports.result("--factor", "s11").stdout


@pytest.mark.parametrize(
    ("times", "look_ahead"), [(10, 1), (24, 6), (80, 20), (120, 20), (252, 6), (252, 21), (1000, 20)]
)
def test_the_bar_holds_for_a_factor_that_never_changes(times, look_ahead):
    """The worst case: its ICs are moving sums of noise."""
    levels = np.random.default_rng(3).normal(size=(4000, times + look_ahead)).cumsum(axis=1)
    lag = lag_for(np.arange(times), look_ahead)
    ts = [abs(ics.mean()) / standard_error(ics, lag) for ics in levels[:, look_ahead:] - levels[:, :-look_ahead]]
    # Of 4,000 tests at 5%, more than 233 come out once in a hundred tries.
    assert 20 < np.sum(np.array(ts) > critical_t(lag, times)) <= 233


@pytest.mark.parametrize(("times", "span"), [(120, 1), (120, 5), (500, 5), (500, 20), (2500, 20), (2500, 60)])
def test_the_bar_holds_for_a_label_whose_look_ahead_is_unknown(times, span):
    levels = np.random.default_rng(3).normal(size=(4000, times + span)).cumsum(axis=1)
    series = levels[:, span:] - levels[:, :-span]
    p_values = np.array([summarise_ics(ics, ics, np.arange(times), look_ahead=0).p_value for ics in series])
    assert 20 < np.sum(p_values < 0.05) <= 233


@pytest.mark.parametrize("ics", [[], [0.3], [0.3] * 37, [0.3, -0.3] * 20])
def test_ics_that_show_no_overlap_get_the_least_lag(ics):
    ics = np.array(ics)
    assert summarise_ics(ics, ics, np.arange(len(ics)), look_ahead=0).lag == 2
