"""The `reports` fixture, which runs `kunbatch report`."""

import json

import pyarrow.parquet as pq
import pytest
from helpers import cli

from kunbatch.reporting import budget, column_stream


def _no_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Reports:
    """Runs `kunbatch report` on a project whose output has been written."""

    def __init__(self, project):
        self.project, self.folder = project, project.folder / "report"

    def result(self, *options, engine="cpu", status=0):
        result = cli("report", self.project.file, "--engine", engine, *options)
        assert result.exit_code == status, result.stderr
        assert status or result.stderr.startswith(f"engine: {engine} "), result.stderr
        return result

    def json(self, *options, engine="cpu"):
        return json.loads(self.result("--json", *options, engine=engine).stdout, parse_constant=_no_constant)

    def saved(self, *options, engine="cpu"):
        """Save the report, and return its JSON and the table in daily.parquet."""
        return self.json("--out", self.folder, *options, engine=engine), pq.read_table(self.folder / "daily.parquet")

    def refusal(self, *options, status=2):
        result = self.result(*options, status=status)
        assert not result.stdout
        return result.stderr.replace(f"{self.project.folder}/", "")


@pytest.fixture
def small_chunks(monkeypatch):
    """Return a function that makes later reports read a few times at once, in batches that end within a time."""

    def shrink():
        monkeypatch.setattr(budget, "AMPLE_CHUNK_CELLS", 100)
        monkeypatch.setattr(column_stream, "_MOST_BATCH_ROWS", 77)

    return shrink


@pytest.fixture
def reports(project):
    return Reports(project)
