"""The file of `screen --emit` reproduces the picks, and neither it nor `--out` overwrites what it should not."""

import json
from datetime import date, timedelta
from pathlib import Path

import pytest
import yaml
from helpers import assert_says, cli, day, slow_case
from screening import LABELS, given, planted_market, refusal, screen, screen_json

OWN_FACTORS = {
    "params": {"n": 2},
    "post": "max(ts_mean(x, n), 0)",
    "include": ["./qlib.yaml"],
    "factors": {
        "mean_{d}": {"formula": "ts_mean(-signal, d)", "for": {"d": [1, 2]}},
        "mix {n}": {"formula": "n * volume - signal", "for": {"n": [0.5, -0.1]}},
        "cut_{c}": {"formula": "-signal", "for": {"c": [1]}, "post": "min(x, c)"},
        "bare": {"formula": "-signal", "post": "none"},
        "volume": "volume * signal",
        "picks_1": "close",
    },
}


@pytest.fixture(autouse=True)
def config(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.bars(planted_market())
    project.config(labels=LABELS)
    Path("qlib.yaml").write_text("syntax: qlib\nfactors: {theirs: '-Mean($signal, 3)'}")


@pytest.mark.parametrize(
    ("keys", "formulas"),
    [
        ({}, ["-signal", "signal < 0", "1 - signal", "bucket(-signal, 3)", "signal * (sector != 'a#1: \"{x}')"]),
        ({"post": "max(x, 0)"}, ["signal", "-signal"]),
        slow_case({"post": "abs(x)", "universe": "volume > 0.3"}, ["signal + 1", "signal - 1"]),
        slow_case({"post": "none"}, ["-signal"]),
        ({"syntax": "qlib", "post": "rank(x)"}, ["Mean(-$signal, 2)", "Rank($signal, 5)"]),
        slow_case({"syntax": "alpha101"}, ["(signal < 0) ? 1 : -1", "-1 * ts_rank(signal, 4.5)"]),
        (OWN_FACTORS, []),
        slow_case({"include": ["alpha158"], "let": dict.fromkeys(["open", "high", "low", "vwap"], "100 + signal")}, []),
    ],
)
def test_including_the_picks_reproduces_their_signed_scores(project, keys, formulas):
    project.config(labels=LABELS, **keys)
    result = screen_json(project, *given(*formulas), "--top", 9, "--max-corr", 1, "--emit", "picks.yaml")
    picks = result["picked"]
    assert len(picks) == (len(formulas) or 9) and -1 in {pick["sign"] for pick in picks}
    emitted = yaml.safe_load(Path("picks.yaml").read_text())
    assert emitted["syntax"] == keys.get("syntax", "kunbatch") and not emitted["factors"].keys() & keys.get(
        "factors", {}
    )

    project.config(labels=LABELS, **keys | {"include": [*keys.get("include", []), "picks.yaml"]}).run()
    last_day = date.fromisoformat(result["holdout"]) - timedelta(days=2)
    for days, figure in ((["--end", last_day], "rank_ic"), (["--start", result["holdout"]], "holdout_rank_ic")):
        report = json.loads(cli("report", project.file, "--json", "--engine", "polars", *days).stdout)
        reported = {score["factor"]: score["rank_ic"] for score in report["scores"] if score["label"] == "one"}
        for pick, (name, definition) in zip(picks, emitted["factors"].items(), strict=True):
            assert reported[name] == pytest.approx(pick[figure], abs=1e-4), pick
            assert f"{pick[figure]:.4f}" in definition["description"]


def test_the_picks_are_named_after_their_file(project):
    for file, name in (("slow trend.yaml", "slow_trend_1"), ("2024.yml", "pick_2024_1"), ("bars/_.yaml", "pick_1")):
        screen(project, "-f", "signal", "--top", 1, "--emit", file)
        assert list(yaml.safe_load(Path(file).read_text())["factors"]) == [name]


def test_earlier_picks_are_replaced_unless_they_are_used(project):
    emit = ["--top", 1, "--emit", "picks.yaml"]
    screen(project, "-f", "volume", *emit)
    project.config(labels=LABELS, include=["picks.yaml"])
    for formulas in ([], ["-f", "picks_1 + signal"]):
        assert_says(refusal(project, *formulas, *emit), "would overwrite earlier picks")
    screen(project, "-f", "signal", *emit)
    assert yaml.safe_load(Path("picks.yaml").read_text())["factors"]["picks_1"]["formula"] == "signal"
    screen(project, "-f", "1", *emit)
    assert not project.config(labels=LABELS, include=["picks.yaml"]).program().formulas.factors


def test_settings_that_a_run_must_repeat_are_mentioned(project):
    project.config(labels=LABELS, params={"n": 1}, factors={"f": "ts_mean(signal, n)"}, output={"select": ["f"]})
    assert "output.select" in screen(project, "--top", 1, "--set", "n=2", "--emit", "picks.yaml").stderr
    assert_says(yaml.safe_load(Path("picks.yaml").read_text())["description"], "--set n=2", str(day(90)))


def test_a_post_in_another_syntax_is_not_copied(project):
    Path("qlib.yaml").write_text("syntax: qlib\nfactors: {theirs: {formula: $signal, post: 'Mean(x, 2)'}}")
    project.config(labels=LABELS, include=["./qlib.yaml"])
    assert_says(refusal(project, "--top", 1, "--emit", "picks.yaml"), "cannot copy 'theirs'")
    assert not list(project.folder.glob("picks*")) and not list(project.folder.glob(".kunbatch*"))


@pytest.mark.parametrize("option", ["--emit", "--out"])
def test_a_bad_path_is_refused_before_the_work(project, option):
    Path("ideas.txt").write_text("signal")
    Path("link.yaml").symlink_to("config.yaml")
    Path("bars/bars.parquet").rename("real.parquet")
    Path("bars/bars.parquet").symlink_to("../real.parquet")
    project.config(labels=LABELS, include=["./qlib.yaml"])
    before = {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}
    problems = {
        "config.yaml": "would overwrite the config",
        "link.yaml": "would overwrite the config",
        "bars/../ideas.txt": "would overwrite the formulas",
        "qlib.yaml": "a file that the config includes",
        "bars/bars.parquet": "a file of the input",
        "real.parquet": "a file of the input",
        "bars/new.parquet": "would be read as data",
        "out/new": "the folder of the output",
        "absent/new": "there is no folder absent",
        "ideas.txt/new": "cannot be written",
        "x" * 300: "cannot be written",
        ".": "is a folder",
    }
    for path, words in problems.items():
        message = refusal(project, "ideas.txt", "--top", 1, option, path)
        assert_says(message, option, words)
        assert "engine" not in message
    assert_says(refusal(project, "ideas.txt", "--top", 1, "--emit", "same", "--out", "./same"), "both name")
    assert {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()} == before
