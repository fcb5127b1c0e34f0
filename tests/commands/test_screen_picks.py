"""`screen --top` picks strong formulas that differ, and the hold-out has no part in the choice."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import assert_says, cli, day, slow_case
from screening import LABELS, given, noise_formulas, planted_market, refusal, screen, screen_json

import kunbatch


@pytest.fixture(autouse=True)
def config(project):
    project.bars(planted_market())
    project.config(labels=LABELS)


def picked(result):
    return [pick["factor"] for pick in result["picked"]]


def test_copies_in_either_sign_are_passed_over(project, any_engine):
    formulas = given("volume", "-signal", "signal + volume / 9", "signal * 2", "-signal", "1", "clsoe")
    result = screen_json(project, *formulas, "--top", 5, engine=any_engine)
    assert picked(result)[1:] == ["volume"] and {score["label"] for score in result["scores"]} == {"one"}
    everything = screen_json(project, *formulas, "--top", 5, "--max-corr", 1, engine=any_engine)
    assert sorted(picked(everything)) == ["-signal", "signal * 2", "signal + volume / 9", "volume"]


def test_the_picks_are_those_of_a_plain_greedy_search(project, engine):
    formulas = list(dict.fromkeys(noise_formulas(random.Random(1), 90, [3, 5], [0.5, 2])))
    result = screen_json(project, *given(*formulas), "--top", 14, "--max-corr", 0.1, "--label", "five", engine=engine)
    scores = [score for score in result["scores"] if score["rank_ic_t"] is not None]
    ranked = [score["factor"] for score in sorted(scores, key=lambda score: -abs(score["rank_ic_t"]))]
    with kunbatch.Market(project.file, engine=engine) as market:
        pairs = market.correlate(ranked, end=day(84)).rows()
    alike = {(a, b) for a, b, correlation in pairs if abs(correlation or 0) > 0.1}
    expected = []
    for formula in ranked:
        if not any((pick, formula) in alike for pick in expected):
            expected.append(formula)
    assert picked(result) == expected[:14] and ranked.index(picked(result)[-1]) > 32


def test_the_last_quarter_is_held_out_and_the_sign_applies_to_both_sides(project, engine):
    result = screen_json(project, "-f", "-signal", "--top", 1, "--label", "five", engine=engine)
    with kunbatch.Market(project.file, engine=engine) as market:
        (before,) = market.score("-signal", label="five", end=day(84)).to_dicts()
        (after,) = market.score("-signal", label="five", start=day(90)).to_dicts()
    (pick,) = result["picked"]
    assert (result["holdout"], result["scores"], pick["sign"]) == (str(day(90)), [before], -1)
    assert (pick["rank_ic"], pick["rank_ic_t"]) == (-before["rank_ic"], -before["rank_ic_t"])
    assert (pick["holdout_rank_ic"], pick["holdout_rank_ic_t"]) == (-after["rank_ic"], -after["rank_ic_t"])

    shown = screen(project, "-f", "-signal", "--top", 1, "--label", "five", engine=engine).stdout.splitlines()
    figures = "{rank_ic:.4f} {rank_ic_t:.2f} {holdout_rank_ic:.4f} {holdout_rank_ic_t:.2f}".format(**pick)
    assert shown[-1].split() == ["-", *figures.split(), "-signal"]


def test_start_and_end_bound_the_hold_out_and_none_turns_it_off(project):
    options = ["-f", "signal", "--top", 1, "--start", day(20), "--end", day(99)]
    result = screen_json(project, *options)
    (later,) = screen_json(project, "-f", "signal", "--label", "one", "--start", day(80), "--end", day(99))["scores"]
    assert (result["holdout"], result["scores"][0]["times"]) == (str(day(80)), 59)
    assert result["picked"][0]["holdout_rank_ic"] == later["rank_ic"]
    result = screen_json(project, *options, "--holdout", "none")
    assert (result["holdout"], result["scores"][0]["times"], result["picked"][0]["holdout_rank_ic"]) == (None, 80, None)
    assert "nothing held out" in screen(project, *options, "--holdout", "none").stdout


def test_a_label_without_lead_is_named_in_a_warning(project):
    project.config(labels={**LABELS, "stored": "volume"})
    result = screen(project, "-f", "signal")
    assert_says(result.stderr, "label 'stored' has no lead()", "write it with lead()", "hold-out")
    assert result.stderr.count("has no lead()") == 1
    assert_says(result.stdout, "label five looks 5 rows ahead", "label stored looks an unknown number of rows ahead")


@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_a_precomputed_label_gets_a_hold_out_once_its_look_ahead_is_stated(project, gaps):
    project.config(labels={"plain": "gain", "stated": "gain + 0 * is_missing(lead(gain, 5))"}, gaps=gaps)
    for options in (["--top", 1], ["--holdout", day(60)]):
        message = refusal(project, "-f", "signal", *options)
        assert_says(message, "label 'plain' may reach into the hold-out", "y + 0 * is_missing(lead(y, 5))")

    (stated,) = screen_json(project, "-f", "signal", "--label", "stated", "--holdout", day(60))["scores"]
    (plain,) = screen_json(project, "-f", "signal", "--label", "plain", "--end", day(54))["scores"]
    assert (stated["times"], stated["ic"], stated["rank_ic"]) == (55, plain["ic"], plain["rank_ic"])


def test_a_label_of_another_output_has_the_t_of_a_plain_column_and_of_the_report(project):
    slow = {"idea": "ts_mean(volume, 20)"}
    project.config(factors=slow, labels={"far": "lead(ts_sum(gain, 10), 10)"})
    project.table("copy/bars", project.run())
    project.config(input="copy", output="later", factors={"again": "idea"}, labels={"y": "far"}).run()
    (reported,) = json.loads(cli("report", project.file, "--json").stdout)["scores"]
    assert reported["lag"] > 2, "the lag of a label that spans one row"

    project.config(input="out", output="later", labels={"y": "far + 0 * is_missing(lead(far, 1))"})
    (screened,) = screen_json(project, "-f", "idea")["scores"]
    assert screened["rank_ic_t"] == pytest.approx(reported["rank_ic_t"])


@pytest.mark.parametrize("formula", ["five", "rank(FIVE)", "lead(five, 1)"])
@pytest.mark.parametrize("tables", [{"input": "out"}, {"joins": ["out"]}])
def test_a_label_that_reads_the_label_of_another_output_gets_no_hold_out(project, formula, tables):
    project.config(factors={"idea": "signal"}, labels=LABELS).run()
    project.config(**tables, output="later", labels={"reused": formula, "own": "lead(idea, 2)"})
    for options in (["--top", 1], ["--holdout", day(60)]):
        message = refusal(project, "-f", "idea", *options)
        assert_says(message, "label 'reused' may reach into the hold-out", "it reads 'five'", "--holdout none")

    result = screen(project, "-f", "idea", "--top", 1, "--holdout", "none")
    assert_says(result.stderr, "label 'reused' reads 'five', a label of another output")
    assert_says(result.stdout, "label reused looks an unknown number of rows ahead", "picked 1")
    assert screen_json(project, "-f", "idea", "--top", 1, "--label", "own")["holdout"] == str(day(90))


def test_each_label_stops_short_of_the_hold_out_by_its_own_look_ahead(project):
    result = screen_json(project, "-f", "signal", "--holdout", day(60))
    assert [score["times"] for score in result["scores"]] == [59, 55]
    assert (result["holdout"], result["picked"]) == (str(day(60)), [])


def test_an_intraday_hold_out_starts_with_a_day(project):
    bars = planted_market(rows=70)
    rows = (bars["date"].to_numpy() - np.datetime64(day(0))).astype(int)
    times = np.datetime64(day(0), "ms") + (rows // 10 * 24 + rows % 10 + 8) * np.timedelta64(1, "h")
    project.bars(bars.set_column(0, "time", pa.array(times)))
    result = screen_json(project, "-f", "signal", "--top", 1)
    assert (result["holdout"], result["scores"][0]["times"]) == (str(day(5)), 49)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--holdout", day(0)], "leaves no time to score"),
        (["--holdout", day(5)], "as label 'five' looks 5 rows ahead"),
        (["--holdout", day(120)], "leaves no time to hold out"),
        (["--holdout", day(60), "--end", day(59)], "leaves no time to hold out"),
        (["--top", 1, "--start", day(119)], "leaves no time to score"),
    ],
)
def test_a_hold_out_that_leaves_a_side_empty_is_refused_before_scoring(project, options, words):
    message = refusal(project, "-f", "signal", *options)
    assert_says(message, words, "the times go from")
    assert "scoring" not in message


def test_no_pick_is_made_without_a_t(project):
    assert "picked nothing" in screen(project, "-f", "1", "--top", 3).stdout


@pytest.mark.parametrize(("rows", "symbols"), [slow_case(120, 20), (100, 9), slow_case(400, 300)])
def test_bars_from_the_hold_out_on_change_no_pick_sign_or_score(project, engine, rows, symbols):
    project.config(labels=LABELS, universe="volume > 0.2", post="zscore(x)", gaps="missing", coverage=0.8)
    formulas = ["-signal", "demean(signal, by=sector)", *noise_formulas(random.Random(2), 40, [3, 10, 70], [2])]
    options = [*given(*formulas), "--top", 8, "--max-corr", 0.3, "--label", "five", "--holdout", day(80)]
    before = screen_json(project, *options, engine=engine)

    other = planted_market(rows, symbols, seed=1, strength=-3)
    if symbols > 20:
        # New symbols sort between the old ones, and the first held-out day goes.
        names = [name.replace("S1", "S01").replace("S2", "A") for name in other["symbol"].to_pylist()]
        other = other.set_column(1, "symbol", pa.array(names)).filter(pc.field("date") != day(80))
    parts = planted_market().filter(pc.field("date") < day(80)), other.filter(pc.field("date") >= day(80))
    project.bars(pa.concat_tables(parts))
    after = screen_json(project, *options, engine=engine)

    def in_sample(result):
        return [{key: value for key, value in pick.items() if "holdout" not in key} for pick in result["picked"]]

    assert after["scores"] == before["scores"]
    assert in_sample(after) == in_sample(before) and len(after["picked"]) == 8
    assert after["picked"][0]["holdout_rank_ic"] < 0 < before["picked"][0]["holdout_rank_ic"]


@pytest.mark.slow
def test_a_planted_signal_is_picked_first_and_holds_up_and_noise_does_not(project, engine):
    project.bars(planted_market(rows=800, symbols=100, strength=0.05))
    formulas = noise_formulas(random.Random(3), 2000, [2, 3, 5, 10, 20], [0.5, 2, 3])
    formulas.insert(1234, "-rank(signal)")
    ideas = project.folder / "ideas.txt"
    ideas.write_text("\n".join(formulas))
    # Picks that correlate share their luck, so a low limit makes the ten noise picks ten separate trials.
    planted, *noise = screen_json(project, ideas, "--top", 11, "--max-corr", 0.2, engine=engine)["picked"]
    assert (planted["factor"], planted["sign"], len(noise)) == ("-rank(signal)", -1, 10)
    assert planted["holdout_rank_ic_t"] > 4 and planted["holdout_rank_ic"] > 0.7 * planted["rank_ic"]
    assert all(pick["rank_ic_t"] > 2 and pick["holdout_rank_ic_t"] < 4 for pick in noise)
    assert sum(pick["holdout_rank_ic"] for pick in noise) < 0.5 * sum(pick["rank_ic"] for pick in noise)
