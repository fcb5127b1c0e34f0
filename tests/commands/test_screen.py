"""`kunbatch screen` reads formulas as users save them, scores them as `Market.score` does, and shows the result."""

import codecs
import json
import os
import random

import pyarrow.parquet as pq
import pytest
from helpers import assert_says, cli, day, process
from screening import LABELS, noise_formulas, planted_market, refusal, screen, screen_json

import kunbatch

FORMULAS = ["volume", "-signal", 'sector == "a#1"', "ts_mean(close, 3)"]


@pytest.fixture(autouse=True)
def config(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.bars(planted_market())
    project.config(labels=LABELS)


@pytest.fixture
def ideas(project):
    path = project.folder / "ideas.txt"
    path.write_text("\n".join(FORMULAS))
    return path


def test_the_scores_are_those_of_a_market_and_nothing_else_is_written(project, ideas, engine):
    formulas = [*FORMULAS, "clsoe", "volume"]
    before = set(project.folder.rglob("*"))
    options = ["-f", "clsoe", "-f", "volume", "--start", day(10), "--end", day(90), "--out", "scores.parquet"]
    result = screen_json(project, ideas, *options, engine=engine)
    with kunbatch.Market(project.file, engine=engine) as market:
        expected = market.score(formulas, start=day(10), end=day(90)).to_dicts()
    assert result["scores"] == expected == pq.read_table("scores.parquet").to_pylist()
    assert [score["factor"] for score in expected[::2]] == formulas
    assert (result["picked"], result["holdout"], result["engine"]) == ([], None, engine)
    assert set(project.folder.rglob("*")) - before == {project.folder / "scores.parquet"}


def test_with_no_formula_the_configs_own_factors_are_scored(project):
    assert_says(refusal(project), "there is no formula", "-f")
    project.config(labels=LABELS, params={"n": 1}, factors={"mean": "ts_mean(signal, n)"})
    (own,) = screen_json(project, "--label", "FIVE", "--set", "n=3")["scores"]
    (given,) = screen_json(project, "--label", "five", "-f", "ts_mean(signal, 3)")["scores"]
    assert (own["factor"], own["label"], own["rank_ic"]) == ("mean", "five", given["rank_ic"])


UNTIDY = '# ideas é\n\n  volume  \n-signal\t# it\'s "good\n   \nsector == "a#1" # text\n#\nts_mean(close, 3)\n'


@pytest.mark.parametrize(
    "data",
    [
        UNTIDY.encode(),
        UNTIDY.replace("\n", "\r\n").encode("utf-8-sig"),
        UNTIDY.replace("\n", "\r").encode(),
        codecs.BOM_UTF16_LE + UNTIDY.replace("\n", "\r\n").encode("utf-16-le"),
        b"".join(f"{formula}\n".encode("utf-8-sig") for formula in FORMULAS),
    ],
    ids=["comments", "notepad", "old mac", "powershell", "joined by cat"],
)
def test_a_file_or_a_pipe_as_users_save_it_scores_like_a_clean_one(project, ideas, data):
    clean = screen_json(project, ideas)["scores"]
    assert [score["factor"] for score in clean[::2]] == FORMULAS
    ideas.write_bytes(data)
    assert screen_json(project, ideas)["scores"] == clean
    piped = cli("screen", project.file, "-", "--json", "--engine", "cpu", stdin=data)
    assert json.loads(piped.stdout)["scores"] == clean


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("close\n# café".encode("latin-1"), "ideas.txt:2: not UTF-8 text"),
        ("close".encode("utf-16-le"), "save the file as UTF-8"),
        (b"# nothing yet\n\n", "ideas.txt holds no formula"),
    ],
)
def test_an_unreadable_or_empty_file_is_refused(project, ideas, data, words):
    ideas.write_bytes(data)
    assert_says(refusal(project, ideas), words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["rank(close)"], "write -f before it"),
        (["-f", "close", "--label", "fiv"], "did you mean 'five'"),
        (["-f", "close", "--emit", "picks.yaml"], "needs --top"),
        (["-f", "close", "--top", 1, "--max-corr", "nan"], "--max-corr"),
        (["-f", "close", "--top", 1, "--max-corr", 70], "--max-corr"),
        (["-f", "close", "--holdout", "soon"], "not a date"),
        (["-f", "close", "--start", day(500)], "no time to score"),
        (["-f", "lead(close, 1)", "-f", "", "--json"], "no formula is valid"),
    ],
)
def test_bad_usage_is_refused(project, options, words):
    assert_says(refusal(project, *options), words)


def test_a_config_needs_a_label(project):
    assert_says(refusal(project.config(), "-f", "close"), "no label", "lead(")


def test_errors_point_to_their_lines_and_only_the_first_are_shown(project, ideas):
    project.config(labels=LABELS, let={"mean(x, n)": "ts_mean(x, n)"})
    ideas.write_text("# first\n  1 + clsoe # typo\nsignal\nmean(close, -1)\nclose \x1b\n" + "close +\n" * 30)
    result = screen(project, "ideas.txt")
    assert "error: ideas.txt:2:7: unknown name 'clsoe'" in result.stderr
    assert "    1 + clsoe # typo\n        ^^^^^\nhint: did you mean 'close'?" in result.stderr
    assert_says(result.stderr, "ideas.txt:4:1", "config.yaml:", "ideas.txt:5:7", "13 more invalid formulas")
    assert_says(result.stderr, "34 of 34 formulas", "scored 1 formula", "33 invalid")
    assert result.stderr.count("error: ") == 20 and "\x1b" not in result.stderr
    assert "signal" in result.stdout and "clsoe" not in result.stdout


def test_the_table_is_ranked_by_the_size_of_t_and_keeps_formulas_whole(project):
    marked_up = 'volume + (sector == "[/b] [red] :smile:")'
    long = " + ".join(["close"] * 60)
    lines = screen(project, "-f", "1", "-f", marked_up, "-f", long, "-f", "-signal").stdout.splitlines()
    assert lines[0] == f"label one looks 1 row ahead; scored from {day(0)} to {day(119)}"
    rows = [line.split(maxsplit=5) for line in lines[2:6]]
    assert (rows[0][5], rows[3]) == ("-signal", ["-", "-", "-", "100%", "0", "1"])
    assert rows[0][1].startswith("-") and rows[0][1].endswith("*")
    assert {rows[1][5], rows[2][5]} == {marked_up, long}
    assert lines[8].startswith("label five looks 5 rows ahead")


def test_a_long_table_is_cut(project, ideas):
    ideas.write_text("\n".join(f"signal + {number} * volume" for number in range(45)))
    shown = screen(project, ideas, "--label", "one").stdout
    assert shown.count("signal +") == 30
    assert_says(shown, "and 15 more; --out", "of 45 formulas tested")


def test_json_has_null_for_an_infinite_or_undefined_figure(project):
    project.config(labels={"same": "close + 0 * fill(lead(close, 1), 0)"}, universe="top(close, 9)")
    result = screen_json(project, "-f", "close", "-f", "1", "--top", 2)
    perfect, constant = result["scores"]
    assert (perfect["rank_ic"], perfect["rank_ic_t"], constant["rank_ic"]) == (pytest.approx(1), None, None)
    assert [(pick["factor"], pick["holdout_rank_ic_t"]) for pick in result["picked"]] == [("close", None)]


def test_the_demo_suggests_a_screening_that_works():
    said = cli("demo", "demo", "--symbols", 8, "--days", 90, "--engine", "polars").stderr
    (suggested,) = (part for part in said.split("`") if part.startswith("kunbatch screen"))
    result = cli(*suggested.split()[1:], "--engine", "cpu")
    assert result.exit_code == 0 and "error" not in result.stderr and "picked 3" in result.stdout


@pytest.mark.slow
def test_screening_imports_only_what_it_uses(project):
    options = ["-f", "signal", "--engine", "cpu", "--top", 1, "--emit", "picks.yaml", "--out", "scores.parquet"]
    done = process("screen", project.file, *options, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "pyarrow" in imported
    assert not {"polars", "pandas.core", "plotly", "cupy", "kunbatch.reporting.build"} & imported


@pytest.mark.slow
def test_other_windows_and_constants_compile_nothing(project, ideas, engine, tmp_path):
    project.bars(planted_market(rows=2100, symbols=6))

    def kernels_compiled(windows, constants):
        # The same seed draws the same operators.
        ideas.write_text("\n".join(noise_formulas(random.Random(0), 300, windows, constants)))
        env = os.environ | {"KUNBATCH_CACHE": str(tmp_path / "empty-cache")}
        done = process("screen", project.file, ideas, "--engine", engine, "--json", "--top", 3, env=env)
        assert done.returncode == 0 and "error" not in done.stderr, done.stderr
        return json.loads(done.stdout)["kernels_compiled"]

    assert kernels_compiled([3, 5, 10, 20, 40], [0.5, 2, 3]) > 0
    assert kernels_compiled([4, 7, 100, 300, 2000], [0.01, 7, 250]) == 0
