"""What the benchmarks conclude from their figures. The manual's examples run them, small."""

import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from benchmarks import agreement
from benchmarks.figures import Sample, at_most, faster
from benchmarks.screening.formulas import Call, random_formulas
from benchmarks.screening.parts import check_scores

PRICES = np.random.default_rng(0).lognormal(3, 1, 1000)


def test_a_peer_may_round_otherwise_and_define_some_columns_otherwise(capsys):
    agreement.check("it", {"a": PRICES, "b": PRICES}, {"a": PRICES * (1 + 1e-4), "b": -PRICES}, alike=["a"])
    assert "agrees on 1 of 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    "theirs", [{"a": np.roll(PRICES, 1)}, {"a": PRICES * 1.1}, {"a": PRICES * np.nan}, {"b": PRICES}]
)
def test_other_columns_stop_the_comparison(theirs):
    with pytest.raises(SystemExit, match="'a'"):
        agreement.check("it", {"a": PRICES}, theirs, alike=["a"])


def test_targets_are_judged_by_the_median():
    ours = Sample([0.1, 2, 50])
    assert [faster("", ours, "", Sample([peer]), 3).outcome for peer in (5.9, 6.1)] == ["MISSED", "met"]
    assert [at_most("", ours, "", Sample([base]), 1.3, 1.5).outcome for base in (0.38, 0.39)] == ["MISSED", "met"]
    assert faster("", ours, "", None, 3).outcome == ""


def test_a_formula_is_written_with_its_window_last():
    formula = Call("ts_corr", (Call("-", ("close", -0.5)), "volume"), 20)
    assert str(formula) == "ts_corr((close - -0.5), volume, 20)"
    assert formula.tokens == 6


def test_random_formulas_are_short_and_never_repeat():
    first = list(islice(random_formulas(0), 2000))
    formulas = [*first, *islice(random_formulas(0, excluded=first), 2000)]
    assert len(set(map(str, formulas))) == 4000
    assert {formula.tokens for formula in formulas} == set(range(5, 16))


@pytest.mark.parametrize("rank_ic", [0.021, np.nan])
def test_other_scores_stop_the_comparison(rank_ic):
    ours = [(0.01, 0.02)] * 3
    check_scores(ours, [(0.01, 0.02001)] * 3, cells=10**6)
    with pytest.raises(SystemExit, match="differ"):
        check_scores(ours, [(0.01, rank_ic)] * 3, cells=10**6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "rows"),
    [
        ("screen", 4),
        ("screen-cpu", 1),
        ("screen-process", 1),
        ("screen-memory", 1),
        ("regression", 3),
        ("sections", 8),
        ("sections-cpu", 1),
        ("post", 1),
        ("edit", 1),
        ("edit-post", 1),
        ("restate", 3),
        ("compute", 1),
        ("demo", 1),
        ("sparse", 3),
        ("sparse-growth", 5),
    ],
)
def test_a_part_runs_on_a_small_market(part, rows, tmp_path):
    small = ["--engine", "cpu", "--days", "70", "--symbols", "100", "--runs", "1", "--ram", tmp_path]
    command = [sys.executable, "-m", "benchmarks", "--only", part, *small]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len([line for line in done.stdout.splitlines() if "cpu" in line and line.startswith("|")]) == rows
