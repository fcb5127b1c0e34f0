"""The outside acceptance cases, and real bars."""

import re
import runpy
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import yaml
from helpers import SHARED, cli, needs_shared, read_folder

from kunbatch import unbuilt

pytestmark = needs_shared

CASES = SHARED / "cases"
NAMES = sorted(path.parent.name for path in CASES.glob("*/case.yaml"))
RESERVED_CALL = re.compile(rf"\b({'|'.join(unbuilt.OPERATORS - {'>>'})})\(")


def load(name, file):
    return yaml.load((CASES / name / file).read_bytes(), yaml.BaseLoader)


def needs_reserved_settings(name):
    config = load(name, "config.yaml")
    return "universe" in config or config.get("gaps") == "skip" or unbuilt.LIBRARIES & set(config.get("include", ()))


def reserved_factors(name):
    config = load(name, "config.yaml")
    factors = [factor for factor, formula in config.get("factors", {}).items() if RESERVED_CALL.search(formula)]
    return factors + list(config.get("labels", ()))


GOOD = [name for name in NAMES if not name.startswith("bad_") and not needs_reserved_settings(name)]
WHOLE = [name for name in GOOD if not reserved_factors(name)]
PARTIAL = [name for name in GOOD if 0 < len(reserved_factors(name)) < len(load(name, "config.yaml").get("factors", ()))]


def check(name, engine):
    done = subprocess.run(
        [sys.executable, CASES / "check.py", name, "--engine", engine], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", WHOLE)
def test_case(name, any_engine):
    check(name, any_engine)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("bad_")])
def test_refusal(name):
    check(name, "cpu")


@pytest.mark.parametrize("name", PARTIAL)
def test_case_without_the_factors_that_need_reserved_operators(name, any_engine, tmp_path):
    config, dropped = load(name, "config.yaml"), reserved_factors(name)
    config["factors"] = {factor: formula for factor, formula in config["factors"].items() if factor not in dropped}
    config.pop("labels", None)
    bars = config["input"] if isinstance(config["input"], str) else config["input"]["path"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    result = cli(
        "run", tmp_path / "config.yaml", "--input", CASES / name / bars, "--engine", any_engine, "--chunk-rows", 7
    )
    assert result.exit_code == 0, result.stderr
    expected = pq.read_table(CASES / name / "expected.parquet").drop_columns(dropped)
    rules = yaml.safe_load((CASES / name / "case.yaml").read_bytes())
    got = read_folder(tmp_path / "out")
    assert runpy.run_path(CASES / "check.py")["compare"](got, expected, rules) == []
    assert got.schema.names[:2] == expected.schema.names[:2] and got.schema.types[:2] == expected.schema.types[:2]


def test_alpha158_on_real_bars(project, engine):
    project.config(input=str(SHARED / "data" / "us_stocks.parquet"), include=["alpha158"])
    assert project.run(engine=engine).shape == (108_592, 160)
    # These weeks hold a listing and a day of nulls.
    verdict = project.verdict(engine, "--start", "2016-06-01", "--end", "2016-07-31", status=0)
    assert verdict["steps"]["ts_corr"] == 10


def test_alpha158_has_qlibs_columns_in_qlibs_order(project):
    names = pq.read_schema(CASES / "peer_qlib_alpha158" / "expected.parquet").names[2:]
    assert list(project.config(include=["alpha158"]).nodes()) == names
