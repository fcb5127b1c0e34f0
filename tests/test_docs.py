"""Everything that the manual and `--help` show is run."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import get_type_hints

import pyarrow as pa
import pytest
from helpers import ROOT, assert_values, cli, read_folder
from vendor_files import CLOSES, DAYS, write_vendor_files

import kunbatch
from kunbatch.cli import app
from kunbatch.cluster.connect import NO_HTTP
from kunbatch.commands.demo import market, write_market
from kunbatch.commands.ops import help_entries, members
from kunbatch.config import SYNTAXES, libraries
from kunbatch.config.settings import Checks, InputSettings, JoinSettings, OutputSettings, Settings
from kunbatch.market.scores import FormulaScore
from kunbatch.pipeline.summary import ClusterWork, Match, Summary
from kunbatch.reporting.results import LabelFacts, Portfolio, Report, Score, Trade
from kunbatch.reporting.series import FIGURES

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```([\w.]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


INSTALLS = re.findall(r"^uv tool install .*", text(ROOT / "README.md"), re.MULTILINE)


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(*args, **options):
    return succeed(sys.executable, *args, **options)


def in_bash(script, home):
    """Run a script in bash, with its own home folder and with this environment's kunbatch."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if not shutil.which("kunbatch", path=path):
        pytest.skip("needs kunbatch installed")
    # With nothing after the script, bash would hand its process over, and no longer be there to be detected.
    return succeed("bash", "-c", f"{script}\nexit $?", env={**os.environ, "HOME": str(home), "PATH": path})


def on_a_network_of_its_own(script, home):
    """`ray start` listens on every address and looks for a way out. Here it finds only loopback."""
    apart = "unshare --map-root-user --net --pid --fork --mount-proc"
    if subprocess.run(f"{apart} ip link set lo up", shell=True, capture_output=True).returncode:
        pytest.skip("needs unshare and ip, and leave to make namespaces")
    # Only the head gets these, and here it takes no work.
    quiet = shlex.join(f"{name}={value}" for name, value in NO_HTTP.items())
    script = script.replace("ray start --head", f"{quiet} ray start --head")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        settings = f"HEAD=127.0.0.1 RAY_TMPDIR={short} RAY_USAGE_STATS_ENABLED=0"
        in_bash(f"{settings} {apart} bash -ec {shlex.quote(f'ip link set lo up; {script}')}", home)


def run_line(line, request):
    """Run one command of the manual. The test suite is only collected, and benchmarks run small, on the CPU."""
    line, _, into = re.sub(r"^uv run (--(extra|group) \w+ )*", "", line).partition(" > ")
    program, *args = shlex.split(line, comments=True)
    if "sm_90" in args or "benchmarks" in args:
        request.getfixturevalue("nvrtc")
    if program == "pytest":
        python("-m", "pytest", *args, "--collect-only", "--numprocesses=0", cwd=ROOT)
    elif program == "python" and into:
        assert python("-X", "utf8", *args, cwd=ROOT) == text(ROOT / into), f"{into} is out of date"
    elif program == "python":
        python(*args, "--engine", "cpu", "--days", "70", "--symbols", "8", "--runs", "1", cwd=ROOT)
    elif "--install-completion" in args:
        in_bash(line, Path.cwd())
    elif "--ray" in args:
        python("-m", program, *args)
    elif line not in INSTALLS:
        assert program == "kunbatch"
        result = cli(*args)
        assert result.exit_code == 0, result.stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a small demo, and its bars again as the reader's own."""
    monkeypatch.chdir(tmp_path)
    assert cli("demo", "--symbols", 5, "--days", 70).exit_code == 0
    shutil.copytree("kunbatch-demo/bars", "bars")
    return tmp_path


def save(block):
    Path(name := block.partition("\n")[0].removeprefix("# ")).write_text(block, encoding="utf-8")
    return name


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples(page, folder, request):
    if page.name == "vendors.md":
        write_vendor_files(folder)
    written = set()
    for language, block in BLOCK.findall(text(page)):
        first, _, rest = block.partition("\n")
        written -= {name for name in written if name in block}
        if language == "yaml":
            written.add(save(block))
        elif language == "python":
            python("-c", block)
        elif (quoted := ROOT / "configs" / language).is_file():
            # The schedulers' tests run these files.
            assert block in quoted.read_text(encoding="utf-8")
        elif language == "bash":
            on_a_network_of_its_own(block, folder)
        elif language == "console":
            assert cli(*shlex.split(first.removeprefix("$ kunbatch "))).output == rest
        elif language != "text":  # A diagram.
            assert language == "sh"
            for line in block.splitlines():
                run_line(line, request)
    assert not written, "no example uses these files"


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```yaml" in text(page)], ids=lambda path: path.name)
def test_examples_compile_for_a_gpu(page, nvrtc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [save(block) for language, block in BLOCK.findall(text(page)) if language == "yaml"]
    run = [name for name in names if re.search(rf'\nkunbatch( run |\.run\("){re.escape(name)}', text(page))]
    assert run
    for name in run:
        result = cli("compile", name, "--arch", "sm_90")
        assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("vendor", ["yfinance", "tushare", "crsp", "polygon", "databento", "binance", "qlib"])
def test_each_vendors_config_gives_the_right_returns(vendor, any_engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vendor_files(tmp_path)
    (config,) = (block for _, block in BLOCK.findall(text("vendors.md")) if block.startswith(f"# {vendor}.yaml"))
    kunbatch.run(save(config), engine=any_engine)
    result = read_folder(tmp_path / f"{vendor}-factors")
    assert [str(time)[:10] for time in result.column(0).to_pylist()[::2]] == DAYS
    expected = [None, *(now / before - 1 for before, now in pairwise(CLOSES))]
    for name in {"ret", "total_ret"} & set(result.column_names):
        assert_values(result.to_pydict(), {name: [value for value in expected for _ in range(2)]})
    if "volume" in result.column_names:
        assert result["volume"].to_pylist() == [30] * 8


@pytest.mark.slow
@pytest.mark.skipif("KUNBATCH_TEST_INSTALL" not in os.environ, reason="downloads packages: set KUNBATCH_TEST_INSTALL")
@pytest.mark.parametrize("install", INSTALLS, ids=lambda line: line.split()[3])
def test_the_readme_from_a_fresh_install(install, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_TOOL_DIR", str(tmp_path / "tools"))
    monkeypatch.setenv("UV_TOOL_BIN_DIR", str(tmp_path / "bin"))
    succeed(*shlex.split(install, comments=True), cwd=ROOT)
    write_market(tmp_path / "own" / "bars", 20, 90)
    monkeypatch.chdir(tmp_path / "own")
    (_, config), (_, commands), *_ = BLOCK.findall(text(ROOT / "README.md").partition("## Your first factor")[2])
    save(config)
    for line in commands.splitlines():
        succeed(tmp_path / "bin" / "kunbatch", *shlex.split(line, comments=True)[1:])
    assert "reversal" in Path("report/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_examples_in_help(folder, request):
    shutil.copy("kunbatch-demo/config.yaml", folder)
    shutil.copy("kunbatch-demo/ideas.txt", folder)
    for command in app.registered_commands:
        examples = cli(command.name, "--help").stdout.partition("Examples:\n")[2].splitlines()
        assert examples
        for line in examples:
            run_line(line.strip(), request)


@pytest.mark.slow
def test_completion_in_bash(tmp_path):
    in_bash("kunbatch --install-completion", tmp_path)

    def offered(line):
        words = f"COMP_WORDS=(kunbatch {line}); COMP_CWORD={len(line.split())}"
        return in_bash(
            f'. ~/.bashrc; {words}; _kunbatch_completion kunbatch; echo "${{COMPREPLY[@]}}"', tmp_path
        ).split()

    assert offered("r") == ["run", "report"]
    assert offered("report config.yaml --qu") == ["--quantiles"]
    assert offered("run config.yaml --engine c") == ["cuda", "cpu"]
    assert offered("ops ts_arg") == ["ts_argmin", "ts_argmax"]
    # With none, bash offers the files.
    assert offered("run con") == []


STAND_INS = {
    "let": {
        **dict.fromkeys(["x", "a", "x1", "cap", "step", "first"], "close / 10"),
        **dict.fromkeys(["y", "b", "x2", "w", "v"], "log(volume)"),
        **{"c": "close > open", "size": "bucket(cap, 3)"},
    },
    "params": {"h": 2, "n": 5, "q": 0.3, "lo": 0.1, "hi": 0.9, "k": 3, "p": 0.75, "coverage": 0.5},
    "include": ["ta"],
}
# What has a value only inside something else.
SETTINGS = {r"^(now|age)\(": "ts_sum({}, 3)", r"^prev\(": "recur({}, x)", r">>|^(only|top)\(": "rank(x, by={})"}
OTHER_CODE = re.compile(
    r"^(talib\.|kunbatch|uv |over\(|compute\(|run\(|report\(|yf\.|Ticker\.|to_parquet|D\.|polars\.|logging\.|_"
    r"|\+ - |2 \(k|period_|date - published|\| None|Live\(|push\()"
)


SYNTAX_PAGES = {"alpha101": "libraries.md", "qlib": "libraries.md", "gtja": "alpha191.md", "alphagen": "alphagen.md"}


def syntax_of(formula, page):
    """Return the syntax of a formula on a page. A page's own syntax is the one whose names start with a capital."""
    if page == "libraries.md":
        return "qlib" if formula[0].isupper() else "alpha101"
    own = [syntax for syntax, own_page in SYNTAX_PAGES.items() if own_page == page]
    return own[0] if own and re.search("[A-Z]", formula) else "kunbatch"


@pytest.mark.slow
def test_the_formulas_in_the_text():
    bars, count = pa.concat_tables(table for _, table in market(5, 40)), 0
    for page in PAGES:
        for span in re.findall(r"`([^`]+)`", BLOCK.sub("", text(page))):
            if re.search(r"\(|\w (\W{1,2}|and|or) [\w\"]|^(-|not )x", span) and not OTHER_CODE.search(span):
                formula = re.sub(r"^\w+: |, \.\.\.", "", span)
                formula = next((template for key, template in SETTINGS.items() if re.search(key, span)), "{}").format(
                    formula
                )
                syntax = syntax_of(span, page.name)
                result = kunbatch.compute(bars, labels={"it": formula}, engine="polars", syntax=syntax, **STAND_INS)
                assert result["it"].null_count < len(bars) or span in ("1 / 0", "log(0)"), span
                count += 1
    assert count > 130


def test_links_lead_somewhere():
    for page in PAGES:
        for file, heading in re.findall(r"\]\(([\w/.]*)#?([\w-]*)\)", text(page)):
            target = page.parent / (file or page.name)
            assert target.is_file(), (page, file)
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE) if heading else []
            assert heading in ["", *(title.lower().replace(" ", "-").replace("'", "") for title in headings)], (
                page,
                file,
            )


def test_the_manual_names_the_public_surface():
    def absent(names, page):
        return [name for name in names if not re.search(rf"`{re.escape(name)}[`(: ]", text(page))]

    sections = {"input.": InputSettings, "output.": OutputSettings, "checks.": Checks, "": Settings}
    assert not absent([prefix + field.name for prefix, kind in sections.items() for field in fields(kind)], "config.md")
    operators = [entry.usage for entry in help_entries() if entry.kind not in ("library", "syntax")]
    assert not absent(operators, "operators.md")
    assert not absent(
        [field.name for kind in (Report, Score, LabelFacts, Trade, Portfolio) for field in fields(kind)] + [*FIGURES],
        "report.md",
    )
    assert not absent([name for name in kunbatch.__all__ if name[0].isupper()], "python.md")
    methods = [name for name in vars(kunbatch.Market) if not name.startswith("_")]
    assert not absent(methods + [field.name for field in fields(FormulaScore)], "market.md")
    assert not absent([name for name in vars(kunbatch.Live) if not name.startswith("_")], "live.md")
    assert not absent(get_type_hints(kunbatch.compute)["keys"].__args__[0].__annotations__, "python.md")
    assert not absent(libraries(), "libraries.md")
    for syntax in SYNTAXES[1:]:
        assert not absent([entry.name for entry in members(f"{syntax}-syntax")], SYNTAX_PAGES[syntax])
    assert not absent([field.name for field in fields(Summary)], "commands.md")
    assert not absent([field.name for field in fields(JoinSettings)], "joins.md")
    assert not absent([field.name for field in fields(Match)], "commands.md")
    assert not absent([field.name for field in fields(ClusterWork)], "commands.md")
