"""The outside acceptance cases, and real bars."""

import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, SHARED, needs_shared

pytestmark = needs_shared

CASES, VENDOR = SHARED / "cases", SHARED / "vendor"
NAMES = sorted(path.parent.name for path in CASES.glob("*/case.yaml"))
US_STOCKS = SHARED / "data" / "us_stocks.parquet"
# These weeks hold a listing and a day of nulls.
SUMMER = ["--start", "2016-06-20", "--end", "2016-07-10"]


def check(name, engine, *options, cases=CASES):
    command = [sys.executable, CASES / "check.py", name, "--cases", cases, "--engine", engine, "--", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("bad_")])
def test_case(name, any_engine):
    check(name, any_engine)
    if any_engine != "polars" and name.startswith(("num_", "peer_")):
        check(name, any_engine, "--chunk-rows", "7")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("bad_")])
def test_refusal(name, any_engine):
    check(name, any_engine)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.parent.name for path in VENDOR.glob("*/case.yaml")))
def test_vendors_files(name, any_engine):
    check(name, any_engine, cases=VENDOR)


@pytest.mark.slow
def test_alpha158_on_real_bars(project, engine):
    project.config(input=str(US_STOCKS), include=["alpha158"])
    assert project.run(engine=engine).shape == (108_592, 160)
    assert project.validate(engine, *SUMMER, status=0)["steps"]["ts_corr"] == 10


@pytest.mark.slow
def test_no_alpha_of_the_101_is_constant_or_mostly_null_on_real_bars(project, engine):
    project.file.write_bytes((ROOT / "configs" / "alpha101.yaml").read_bytes())
    result = project.run("--input", US_STOCKS, "--output", project.out, engine=engine)
    assert result.column_names[2:] == [f"alpha{number:03}" for number in range(1, 102)]
    distinct = {name: len(np.unique(result[name].drop_null())) for name in result.column_names[2:]}
    assert {name: count for name, count in distinct.items() if count < 2} == {}
    assert [name for name in distinct if result[name].null_count > len(result) / 2] == []


@pytest.mark.parametrize("library", ["alpha158", "alpha360"])
def test_qlibs_columns_come_in_qlibs_order(project, library):
    names = pq.read_schema(CASES / f"peer_qlib_{library}" / "expected.parquet").names[2:]
    assert list(project.config(include=[library]).nodes()) == names
