"""Output and state as release 0.1.0 left them."""

import json
import re
import shlex
import shutil

import pyarrow.parquet as pq
import pytest
from helpers import ROOT, assert_says, cli, read_folder


@pytest.fixture
def released(project):
    shutil.copytree(ROOT / "tests" / "formats" / "release-0.1.0", project.folder, dirs_exist_ok=True)
    return project


def test_they_are_scored_and_validated_as_they_are(released, engine):
    report = cli("report", released.file, "--engine", engine, "--json")
    assert report.exit_code == 0 and json.loads(report.stdout)["warnings"] == []
    assert released.validate(engine, "--written", status=0)["written"] == []


def test_they_go_on_with_no_flag(released, engine):
    stored = read_folder(released.out).drop("next")
    released.bars(pq.read_table(released.folder / "later.parquet"), "later.parquet")
    assert released.night(engine=engine)["restated"] == 0
    extended = read_folder(released.out).drop("next")
    assert len(extended) > len(stored) and extended[: len(stored)].equals(stored)
    assert released.night(engine=engine)["rows_computed"] == 0
    released.assert_as_if_rebuilt(engine=engine)


def test_they_are_guarded_from_the_first_night(released):
    released.file.write_text(released.file.read_text().replace("keep: [sector], mask: 2", "mask: 5"))
    assert_says(released.refusal(engine="cpu"), "--accept sector", "--accept-rows")


def test_a_corrected_value_under_restate_needs_only_its_column_accepted(released):
    released.file, released.out = released.folder / "adv.yaml", released.folder / "adv"
    assert_says(released.refusal(engine="cpu"), "restate: never", "with --accept surge,")
    assert released.night("--accept", "surge")["restated"] == 36


def test_the_changelogs_line_keeps_the_old_values(released):
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    released.file, released.out = released.folder / "adv.yaml", released.folder / "adv"
    released.file.write_text(released.file.read_text() + re.search(r"`(let: \{.*?\})`", changelog)[1])
    assert released.night()["restated"] == 0


def test_the_changelogs_option_accepts_every_alpha_that_moved(project):
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    options = shlex.split(re.search(r"`kunbatch run config.yaml (--accept [^`]*)`", changelog)[1])
    project.bars(pq.read_table(ROOT / "tests" / "formats" / "release-0.1.0" / "later.parquet"))
    keys = {"include": "alpha101", "coverage": 0.1, "output": {"select": "alpha025", "restate": "never"}}
    project.config(let={"vwap": "1 / volume", "high": "close * 2", "adv(d)": "ts_mean(close, d)"}, **keys).night()
    project.config(let={"vwap": "1 / volume", "high": "close * 2"}, **keys)
    assert "restate: never" in project.refusal(engine="cpu")
    assert project.night(*options)["restated"]


@pytest.mark.parametrize(("name", "restated"), [("offsets", 0), ("zones", 4), ("int96", 0)])
def test_times_that_are_now_written_otherwise_are_taken_over_with_no_flag(released, name, restated):
    released.file, released.out = released.folder / "times" / f"{name}.yaml", released.folder / "times" / f"{name}-out"
    before = read_folder(released.out)
    assert cli("report", released.file, "--as-written").exit_code == 0
    assert released.night()["restated"] == restated
    after = read_folder(released.out)
    assert len(after) == len(before) and after.schema.field(0).type != before.schema.field(0).type
    released.assert_as_if_rebuilt()
