"""What most tests share: small markets, assertions, and a project folder on which commands run."""

import json
import os
import shutil
import subprocess
import sys
import unittest
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

import kunbatch
from kunbatch.api.arguments import LogReporter
from kunbatch.cli import app
from kunbatch.codegen.operator_plan import operator_plan
from kunbatch.config import Overrides
from kunbatch.incremental import compiled_graph
from kunbatch.market.candidates import own_candidates
from kunbatch.market.open_market import OpenMarket
from kunbatch.market.opening import open_files
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import load_program
from kunbatch.runtime.engine import CAPABILITIES
from kunbatch.runtime.executor import CompiledEngine

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
CONFIGS = sorted((ROOT / "configs").glob("*.yaml"))
needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the outside data in ../shared")


def slow_case(*values):
    """Return one case for `parametrize`, marked slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(cases, *quick):
    """Return the cases for `parametrize`, all marked slow except those in `quick`. A tuple holds several arguments."""
    cases = list(cases)
    assert all(case in cases for case in quick), quick
    return [case if case in quick else slow_case(*case if isinstance(case, tuple) else [case]) for case in cases]


def day(row):
    """Return the date of a calendar row. Row 0 is Monday, 29 January 2024."""
    return date(2024, 1, 29) + timedelta(days=int(row))


def one_symbol(**columns):
    """Return daily bars of the symbol A, with these float columns."""
    rows = len(next(iter(columns.values())))
    values = {name: pa.array(column, pa.float64()) for name, column in columns.items()}
    return pa.table({"date": [day(row) for row in range(rows)], "symbol": ["A"] * rows, **values})


def ragged_market(rows=330, symbols=37, seed=1):
    """Return a random market with late listings, delistings and gaps.

    `close` has ties, flat runs and spikes, and `wild` has values of every magnitude.

    `sector` sometimes changes, is missing, or has one member.
    """
    rng = np.random.default_rng(seed)
    shape = (rows, symbols)
    moves = rng.normal(0, 0.02, shape) * (rng.random(shape) < rng.choice([0.1, 0.9, 1], symbols))
    close = (np.exp(moves.cumsum(axis=0)) * rng.uniform(1, 300, symbols)).round(2)
    close[rng.random(shape) < 0.003] = 1e9
    volume = np.exp(rng.normal(13, 1, shape)).round() * (rng.random(shape) < rng.choice([0.2, 1], symbols))
    wild = rng.normal(size=shape) * 10.0 ** (np.linspace(-36, 36, symbols) + rng.integers(-2, 2, shape))
    wild[rng.random(shape) < 0.01] = np.inf
    signed = rng.integers(-3, 4, shape) * rng.choice([1, 0.5, -0.0, 0.37], shape)

    listed = rng.integers(rows, size=symbols) * (rng.random(symbols) < 0.3)
    delisted = np.where(rng.random(symbols) < 0.2, rng.integers(listed, rows), rows)
    time = np.arange(rows)[:, None]
    has_bar = (time >= listed) & (time <= delisted) & (rng.random(shape) >= rng.choice([0, 0, 0.03, 0.5], symbols))
    has_bar[:, 0] = True
    row, column = np.nonzero(has_bar)
    grids = {"close": close, "volume": volume, "wild": wild, "signed": signed}
    values = {name: pa.array(grid[row, column], mask=rng.random(len(row)) < 0.002) for name, grid in grids.items()}
    sectors = np.where(rng.random(len(row)) < 0.97, column % 4, rng.integers(6, size=len(row)))
    values["sector"] = pa.array(np.array(list("abcdef"))[sectors], mask=sectors == 5)
    return pa.table(
        {"date": [day(number) for number in row], "symbol": [f"S{number:02}" for number in column], **values}
    )


def one_time(**columns):
    """Return bars at a single time, with one symbol for each value, in the order given."""
    count = len(next(iter(columns.values())))
    return pa.table({"date": [day(0)] * count, "symbol": [f"S{number:06}" for number in range(count)], **columns})


def using_operators(is_precompiled=True):
    """Return a context in which this process's streams use the precompiled operators if they can, or never do."""

    def choose(engine, plan, cells, chunks):
        return operator_plan(plan) if is_precompiled else None

    return mock.patch.object(CompiledEngine, "quicker_plan", choose)


@contextmanager
def computing_again(is_preferred=True):
    """Make this process's edits compute the unchanged columns with the earlier kernels if they can, or never do."""
    changed = {name: replace(own, outruns_reading=is_preferred) for name, own in CAPABILITIES.items()}
    with mock.patch.dict(CAPABILITIES, changed), mock.patch.object(compiled_graph, "MIN_RECOMPUTED_VALUES", 0):
        yield


def use_empty_kernel_cache(folder, monkeypatch):
    """Make a new folder the kernel cache. It shares only the precompiled header, which takes over a second to build."""
    header_folder = Path(os.environ["KUNBATCH_CACHE"]).absolute() / "precompiled"
    header_folder.mkdir(parents=True, exist_ok=True)
    folder.mkdir()
    (folder / "precompiled").symlink_to(header_folder)
    monkeypatch.setenv("KUNBATCH_CACHE", str(folder))


def evaluate(engine, table, formulas, **keys):
    """Compute formulas in memory, and return each formula's values in the order of the table's rows.

    `keys` are the keywords of `kunbatch.compute`. The test fails unless the named engine did the work, and unless its
    precompiled operators and its fused kernels agree exactly.
    """

    def compute(is_precompiled):
        with using_operators(is_precompiled), unittest.TestCase().assertLogs("kunbatch") as logs:
            result = kunbatch.compute(table, {f"= {formula}": formula for formula in formulas}, engine=engine, **keys)
        assert any(record.message.startswith(f"engine: {engine} ") for record in logs.records), logs.output
        return {formula: result[f"= {formula}"].to_pylist() for formula in formulas}

    fused = compute(is_precompiled=False)
    assert engine == "polars" or compute(is_precompiled=True) == fused
    return fused


def compute_in_market(project, engine):
    """Return a project's whole output as a market in memory computes it.

    The factors come from `Market.compute`. It takes no labels, so those come from the market behind it.
    """
    with kunbatch.Market(project.file, engine=engine) as market:
        assert market.engine == engine
        table = market.compute().to_arrow()
    table = table.set_column(1, table.column_names[1], table[1].cast(pa.string()))
    market = OpenMarket(open_files(project.file, Overrides()), Options(engine), LogReporter())
    labels = own_candidates(market.program.formulas.labels)
    for label, values in zip(labels, market.compute(labels), strict=True):
        table = table.append_column(label.name, pa.array(values, from_pandas=True))
    return table


@dataclass(frozen=True)
class Finished:
    """A command's exit status and what it printed. `output` holds both streams, in the order of printing."""

    exit_code: int
    stdout: str
    stderr: str
    output: str


# `CliRunner.invoke` would build this again for each command, which takes a quarter as long as a small run.
_COMMAND_LINE = get_command(app)


def cli(*args, stdin=None):
    """Run a kunbatch command in this process."""
    with CliRunner().isolation(stdin) as streams:
        try:
            _COMMAND_LINE.main(list(map(str, args)), prog_name="kunbatch")
        except SystemExit as stop:
            status = stop.code
        sys.stdout.flush()
        sys.stderr.flush()
        return Finished(status, *(stream.getvalue().decode() for stream in streams))


def process(*args, **options):
    """Run a kunbatch command in a new process."""
    return subprocess.run(
        [sys.executable, "-m", "kunbatch", *map(str, args)], capture_output=True, text=True, **options
    )


def read_folder(folder):
    return pa.concat_tables(pq.ParquetFile(path).read() for path in sorted(folder.glob("*.parquet")))


def assert_says(message, *words):
    assert [word for word in words if word not in message] == [], message


def assert_values(results, expected, rtol=1e-6, atol=0):
    """Assert that each formula has its expected values and nulls. The default tolerance is float32's rounding."""
    for formula, values in expected.items():
        assert [value is None for value in results[formula]] == [value is None for value in values], formula
        ours, theirs = np.array(results[formula], float), np.array(values, float)
        np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=formula)


def assert_bit_identical(a, b):
    assert a.select([0, 1]).equals(b.select([0, 1]))
    for name in a.column_names[2:]:
        ours, theirs = (table[name].to_numpy() for table in (a, b))
        assert a[name].is_null().equals(b[name].is_null()), name
        assert np.nan_to_num(ours).tobytes() == np.nan_to_num(theirs).tobytes(), name


def assert_same_files(folder, expected):
    """Assert that two folders hold the same files, with the same types and rows and bit-identical values."""
    names = sorted(path.name for path in expected.iterdir())
    assert sorted(path.name for path in folder.iterdir()) == names
    for name in names:
        ours, theirs = (pq.ParquetFile(parent / name).read() for parent in (folder, expected))
        floats = [field.name for field in ours.schema if pa.types.is_floating(field.type)]
        assert ours.schema == theirs.schema and ours.drop(floats).equals(theirs.drop(floats)), name
        assert_bit_identical(*(table.select([*table.column_names[:2], *floats]) for table in (ours, theirs)))


class Project:
    """A folder with bars and a config, on which tests run commands as a user would."""

    def __init__(self, folder):
        self.folder, self.file, self.out = folder, folder / "config.yaml", folder / "out"
        self.state = folder / "out.state"

    def bars(self, table, name="bars.parquet", **options):
        return self.folder / self.table(f"bars/{name}", table, suffix="", **options)

    def table(self, name, columns, suffix=".parquet", **options):
        """Write a Parquet file, and return its path as the config names it."""
        path = self.folder / f"{name}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, **options)
        return f"{name}{suffix}"

    def config(self, **keys):
        """Write the config. `factors` may be a list of formulas, and each is then named `= FORMULA`."""
        if isinstance(keys.get("factors"), list):
            keys["factors"] = {f"= {formula}": formula for formula in keys["factors"]}
        for key, path in (("input", "bars"), ("output", "out")):
            given = keys.get(key, {})
            keys[key] = {"path": path, **given} if isinstance(given, dict) else given
        self.file.write_text(yaml.safe_dump(keys, sort_keys=False, width=10**9), encoding="utf-8")
        return self

    def summary(self, *options, engine="polars"):
        """Delete the state and run, so that everything is computed. Return the JSON summary."""
        shutil.rmtree(self.state, ignore_errors=True)
        return self.night(*options, engine=engine)

    def night(self, *options, engine="cpu"):
        """Run `kunbatch run` with whatever state there is, and return the JSON summary."""
        result = cli("run", self.file, "--engine", engine, "--json", *options)
        assert result.exit_code == 0, result.stderr
        summary = json.loads(result.stdout)
        assert summary["engine"] == engine
        return summary

    def run(self, *options, engine="polars"):
        """Compute everything, and return the output as one table."""
        self.summary(*options, engine=engine)
        return read_folder(self.out)

    def assert_as_if_rebuilt(self, *options, engine="cpu"):
        """Assert that the output's files equal those of a first run into another folder."""
        fresh = self.folder / "fresh"
        for folder in (fresh, self.folder / "fresh.state"):
            shutil.rmtree(folder, ignore_errors=True)
        self.night("--output", fresh, *options, engine=engine)
        assert_same_files(self.out, fresh)

    def evaluate(self, engine, table, formulas, *options, **keys):
        """Like the function `evaluate`, but through Parquet files and `kunbatch run`, with its options."""
        self.bars(table)
        result = self.config(factors=list(formulas), **keys).run("--full", *options, engine=engine)
        return {formula: result[f"= {formula}"].to_pylist() for formula in formulas}

    def validate(self, engine, *options, status):
        """Run `kunbatch validate`, check its exit status, and return its JSON result."""
        result = cli("validate", self.file, "--engine", engine, "--json", *options)
        assert result.exit_code == status, result.stderr
        validation = json.loads(result.stdout)
        assert validation["engine"] == engine and validation["rows"] > 0
        return validation

    def assert_matches_reference(self, engine, table, formulas, *options, **keys):
        self.bars(table)
        return self.config(factors=list(formulas), **keys).validate(engine, *options, status=0)

    def snapshot(self):
        return {path.name: path.read_bytes() for path in self.out.glob("*") if path.is_file()}

    def file_signatures(self):
        """Return each output file's inode and time, which change even if it is rewritten with the same bytes."""
        return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in self.out.iterdir()}

    def refusal(self, *options, status=2, engine="polars"):
        """Return the message of a run that must fail and leave the output as it was."""
        before = self.snapshot()
        result = cli("run", self.file, "--engine", engine, *options)
        assert result.exit_code == status, result.stderr
        assert "Traceback" not in result.stderr and not result.stdout
        assert self.snapshot() == before
        return result.stderr.replace(f"{self.folder}/", "")

    def program(self, *params):
        return load_program(self.file, Overrides(params=params))

    def nodes(self, *params):
        return {factor.name: factor.node for factor in self.program(*params).formulas.factors}
