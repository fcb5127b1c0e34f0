"""The command line: exit statuses, messages, and the small commands."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CONFIGS, cli, one_symbol, process, slow_except

import kunbatch.batch.task
from kunbatch import __version__
from kunbatch.commands.demo import write_market
from kunbatch.ops import OPERATORS

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
NO_COMPILER = {"CXX": "no-such-compiler"}


@pytest.fixture(autouse=True)
def config(project):
    project.bars(one_symbol(close=[1, 2, 4]))
    project.config(let={"ret": "close / delay(close, 1)"}, factors={"[b]old": "ts_sum(ret, 2)", "g": "ret - 1"})


def test_under_cron_stdout_is_one_json_summary_and_stderr_plain_lines(project):
    done = process("run", project.file, "--json", env=os.environ | NO_GPU)
    assert done.returncode == 0 and json.loads(done.stdout)["engine"] == "cpu"
    assert "engine: cpu" in done.stderr and "the cuda engine does not work here" in done.stderr
    assert "run: 3 of 3 times (100%)\n" in done.stderr and "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("args", "used", "spared"),
    [
        (["--help"], "typer", {"numpy", "pyarrow", "polars", "cupy"}),
        (["run", "config.yaml", "--engine", "cpu"], "pyarrow", {"polars", "cupy", "pandas.core"}),
    ],
)
def test_a_command_imports_only_what_it_uses(project, args, used, spared):
    done = process(*args, cwd=project.folder, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and used in imported and not spared & imported


def test_a_terminal_gets_a_progress_bar(project):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "kunbatch", "run", project.file, "--engine", "polars"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert child.returncode == 0 and b"\x1b[" in shown and b"3/3" in shown


@pytest.mark.parametrize("command", ["run", "validate"])
def test_cuda_without_a_gpu_is_refused_and_never_falls_back(project, command):
    done = process(command, project.file, "--engine", "cuda", env=os.environ | NO_GPU)
    assert done.returncode == 2 and "the cuda engine does not work here" in done.stderr and "hint:" in done.stderr
    assert "Traceback" not in done.stderr and not project.out.exists()


def test_without_a_compiler_auto_takes_polars_and_says_so(project):
    env = os.environ | NO_GPU | NO_COMPILER
    done = process("run", project.file, env=env)
    assert done.returncode == 0 and "engine: polars" in done.stderr and "no C++ compiler" in done.stderr
    assert process("run", project.file, "--engine", "cpu", env=env).returncode == 2
    assert process("validate", project.file, env=env).returncode == 2


def test_a_bug_exits_70_with_a_traceback_only_when_asked(project, monkeypatch):
    monkeypatch.setattr(kunbatch.batch.task, "write_chunks", None)
    assert "a bug in kunbatch" in project.refusal(status=70)
    assert "Traceback" in cli("run", project.file, "--engine", "polars", "--debug").stderr


@pytest.mark.parametrize(
    "args", [["run"], ["run", "absent.yaml"], ["run", "."], ["run", "c", "--chunk-rows", 0], ["rum"], ["report", "c"]]
)
def test_bad_usage_exits_2(args):
    result = cli(*args)
    assert result.exit_code == 2 and "error" in result.stderr.lower()


@pytest.mark.parametrize("command", slow_except(["run", "validate", "--version"], "run"))
def test_a_log_on_a_full_disk_exits_4(project, command):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-m", "kunbatch", command, project.file], stdout=full, stderr=full)
    assert done.returncode == 4


def test_version():
    assert cli("--version").stdout == f"kunbatch {__version__}\n"


def test_a_name_from_a_file_cannot_steer_the_terminal(project):
    project.bars(one_symbol(close=[1]), "\x1b[2J.parquet")
    message = project.refusal()
    assert "\\x1b[2J.parquet" in message and "\x1b" not in message


def test_explain_with_and_without_input(project):
    said = cli("explain", project.file).stdout
    lines = [line.split() for line in said.splitlines()]
    assert "3 stages, 3 kernels" in said and "3 times by 1 symbols" in said
    assert ["[b]old", "2"] in lines and ["2", "close", "/", "delay(close,", "1)"] in lines
    shutil.rmtree(project.folder / "bars")
    assert "no input found" in cli("explain", project.file).stdout


def test_ops_lists_every_operator_and_describes_one():
    listed = cli("ops").stdout
    assert [op.name for op in OPERATORS.values() if (op.symbol or f"{op.name}(") not in listed] == []
    assert "ts_var(x, n, ddof=1, halflife=h)" in cli("ops", "TS_VAR").stdout
    assert "KMID: (close - open) / open" in cli("ops", "alpha158").stdout
    assert "did you mean 'ts_mean'" in cli("ops", "ts_meen").stderr


def test_demo_runs_and_can_be_run_again_smaller(tmp_path):
    for days in (30, 10):
        result = cli("demo", tmp_path / "demo", "--symbols", 4, "--days", days, "--engine", "polars")
        assert result.exit_code == 0, result.stderr
        factors = pq.read_table(tmp_path / "demo" / "factors")
        assert len(factors["date"].unique()) == days and len(factors) == len(pq.read_table(tmp_path / "demo" / "bars"))


def test_demo_expands_a_quoted_home_and_keeps_to_its_own_output(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    demo, config = ["demo", "~/demo", "--symbols", 2, "--days", 3, "--engine", "polars"], tmp_path / "demo/config.yaml"
    assert cli(*demo).exit_code == 0 and not (tmp_path / "~").exists()
    config.write_text("input: absent/\noutput: ../nightly/\nfactors: {f: close}")
    assert cli(*demo).exit_code == 0 and not (tmp_path / "nightly").exists()
    assert pq.read_table(tmp_path / "demo/factors").column_names[2:] == ["f"]


def test_a_misspelt_name_leaves_earlier_output_untouched(project):
    assert len(project.run()) == 3
    assert "did you mean 'close'" in project.config(factors={"g": "clsoe"}).refusal()


def test_demo_overwrites_nothing_of_the_users(project):
    before = (project.folder / "bars" / "bars.parquet").read_bytes()
    result = cli("demo", project.folder)
    assert result.exit_code == 2 and "in the way" in result.stderr
    assert (project.folder / "bars" / "bars.parquet").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_example_runs(config, engine, tmp_path, monkeypatch):
    write_market(tmp_path / "market", symbols=30, days=600 if config.stem == "risk" else 300)
    pq.write_table(pq.read_table(tmp_path / "market", columns=["date"]), tmp_path / "sessions.parquet")
    keys = pq.read_table(tmp_path / "market", columns=["date", "symbol", "close"])[::37]
    pq.write_table(keys.rename_columns({"close": "ratio"}), tmp_path / "splits.parquet")
    filed = {"published": keys["date"], "quarter_end": keys["date"], "equity": keys["close"], "shares": keys["close"]}
    pq.write_table(pa.table({"symbol": keys["symbol"], **filed}), tmp_path / "filings.parquet")
    minutes = pq.read_table(tmp_path / "market")
    times = pa.array(minutes["date"].to_numpy().astype("datetime64[D]").astype(int) * 60, pa.timestamp("s"))
    pq.write_table(minutes.set_column(0, "time", times), tmp_path / "minutes.parquet")
    monkeypatch.setenv("BARS", str(tmp_path / "market"))
    for name in ("sessions", "splits", "filings", "minutes"):
        monkeypatch.setenv(name.upper(), str(tmp_path / f"{name}.parquet"))
    result = cli("run", config, "--engine", engine, "--output", tmp_path / "out")
    assert result.exit_code == 0, result.stderr
    assert all(column.null_count < len(column) for column in pq.read_table(tmp_path / "out").columns)
