"""A repeat of the last run ends at once, and any change sends it the usual way."""

import subprocess
import sys

import pyarrow as pa
import pytest
from helpers import cli, day

from kunbatch.incremental import receipt

TIMES = {"seconds": 0, "seconds_by_phase": {}}


@pytest.fixture
def job(job):
    """The nightly project with a join, a calendar and an included file, after its first run."""
    job.table("sizes", {"symbol": ["S00"], "size": [1.0]})
    job.table("days", {"date": [day(row) for row in range(130)]})
    (job.folder / "ours.yaml").write_text("factors: {scaled: size * n}")
    job.edit(input={"calendar": "days.parquet"}, joins=["sizes.parquet"], include=["./ours.yaml"], params={"n": 2})
    job.night()
    return job


def is_settled_by_the_receipt(job, monkeypatch, *options):
    with monkeypatch.context() as patch:
        patch.setattr("kunbatch.pipeline.inputs.open_loaded_config", None)
        return cli("run", job.file, *options).exit_code == 0


def test_a_repeat_imports_neither_pyarrow_nor_numpy(job):
    command = [sys.executable, "-X", "importtime", "-m", "kunbatch", "run", job.file]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in shown.splitlines()}
    assert "nothing to do" in shown and "yaml" in imported and not imported & {"pyarrow", "numpy"}


def test_a_repeat_has_the_summary_that_the_manifest_gives(job, monkeypatch):
    assert is_settled_by_the_receipt(job, monkeypatch)
    repeated = job.night()
    (job.state / "kunbatch-receipt.json").unlink()
    assert repeated["joins"] and job.night() | TIMES == repeated | TIMES
    assert is_settled_by_the_receipt(job, monkeypatch)


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


CHANGES = {
    "new bars": lambda job: job.deliver(101),
    "a new file": lambda job: job.bars(pa.table({"date": [day(3)], "symbol": ["Z"], "close": [1.0]}), "more/z.parquet"),
    "a lost file": lambda job: (job.folder / "bars" / "2024-02.parquet").unlink(),
    "the join": lambda job: job.table("sizes", {"symbol": ["S00"], "size": [2.0]}),
    "the calendar": lambda job: job.table("days", {"date": [day(row) for row in range(131)]}),
    "the config": lambda job: replace_text(job.file, "close, 3", "close, 4"),
    "the include": lambda job: replace_text(job.folder / "ours.yaml", "*", "+"),
    "a lost output": lambda job: (job.out / "2024-02.parquet").unlink(),
    "a touched output": lambda job: (job.out / "2024-02.parquet").touch(),
    "foreign data": lambda job: (job.out / "mine.csv").write_text("1"),
    "a killed run": lambda job: (job.state / "kunbatch-staging").mkdir(),
    "a damaged receipt": lambda job: replace_text(job.state / "kunbatch-receipt.json", '"factors": 3', '"factors": 4'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_is_noticed(job, monkeypatch, change):
    CHANGES[change](job)
    assert not is_settled_by_the_receipt(job, monkeypatch)


def test_other_options_and_other_code_are_noticed(job, monkeypatch):
    options = ["--set=n=3", "--full", f"--until={day(50)}", f"--expect={day(100)}", "--engine=polars", "--memory=lots"]
    assert [option for option in options if is_settled_by_the_receipt(job, monkeypatch, option)] == []
    monkeypatch.setattr(receipt, "source_hash", lambda: "later")
    assert not is_settled_by_the_receipt(job, monkeypatch)
