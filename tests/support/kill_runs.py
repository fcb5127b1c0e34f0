"""Kill runs with SIGKILL at random moments: `python tests/support/kill_runs.py --runs 200`.

After each, every file in the output must open and be the old or the new one, and the next run's output must be
bit-identical to a first run's.
"""

import argparse
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from helpers import Project, assert_same_files, day, ragged_market

KEYS = {
    "output": {"partition": "day"},
    "coverage": 0.5,
    "params": {"n": 9, "w": 9},
    "factors": {"window": "ts_std(close, n + w)", "recursive": "ema(rank(close), n)"},
    "labels": {"label": "lead(close, 5)"},
}
# The rows before the run, if there was one, and the options that each kind of run gets.
KINDS = {"first": (0, []), "append": (70, []), "full": (70, ["--full", "--set", "n=12"])}
# This run computes one factor over the history, keeps the other columns' values, and also appends.
KINDS["edit"] = 70, ["--set", "w=12"]
ROWS = 110


def contents(folder):
    return {path.name: pq.ParquetFile(path).read() for path in folder.glob("*")} if folder.exists() else {}


class Trial:
    def __init__(self, folder, kind, engine):
        self.project, self.engine, (rows, self.options) = Project(folder / "live"), engine, KINDS[kind]
        self.before, self.after, market = folder / "before", folder / "after", ragged_market(ROWS, 200)
        self.project.folder.mkdir(parents=True)
        self.project.config(**KEYS)
        if rows:
            self.project.bars(market.filter(pc.field("date") < day(rows)))
            self.project.night(engine=engine)
        self.project.bars(market)
        shutil.copytree(self.project.folder, self.before)
        self.project.night("--output", self.after, *self.options, engine=engine)
        self.versions = [contents(self.before / "out"), contents(self.after)]
        with self.start() as child:
            started = time.monotonic()
            child.stderr.readline()
            self.startup = time.monotonic() - started
            child.stderr.read()
        self.work = time.monotonic() - started - self.startup
        assert child.returncode == 0

    def start(self):
        for folder in (self.project.out, self.project.state):
            shutil.rmtree(folder, ignore_errors=True)
            if (self.before / folder.name).exists():
                shutil.copytree(self.before / folder.name, folder)
        command = [sys.executable, "-m", "kunbatch", "run", self.project.file, "--engine", self.engine, *self.options]
        return subprocess.Popen(command, stderr=subprocess.PIPE)

    def kill(self, rng):
        """Kill a run, and return the condition of the output, or None if the run ended first."""
        with self.start() as child:
            # Uniform moments would nearly all fall in Python's start, and hardly any in the move.
            aim, journal = rng.choice(["start", "work", "work", "move", "move"]), self.project.state.joinpath
            if aim != "start":
                child.stderr.readline()
            while aim == "move" and child.poll() is None and not journal("kunbatch-staging/journal.json").exists():
                time.sleep(0.0002)
            time.sleep(rng.random() * {"start": self.startup, "work": self.work, "move": 0.008}[aim])
            child.kill()
        if child.returncode != -signal.SIGKILL:
            assert child.returncode == 0
            return None

        found = contents(self.project.out)
        for name, table in found.items():
            assert any(table.equals(version.get(name, pa.table({}))) for version in self.versions), name
        self.project.night(*[option for option in self.options if option != "--full"], engine=self.engine)
        assert_same_files(self.project.out, self.after)
        return next(
            (name for name, version in zip(("old", "new"), self.versions, strict=True) if found == version), "mixed"
        )


def kill_runs(folder, runs, engine, seed):
    rng, outcomes = random.Random(seed), Counter()
    trials = {kind: Trial(folder / kind, kind, engine) for kind in KINDS}
    while outcomes.total() < runs:
        kind = list(KINDS)[outcomes.total() % len(KINDS)]
        if left := trials[kind].kill(rng):
            outcomes[kind, left] += 1
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for (kind, left), count in sorted(kill_runs(Path(scratch), args.runs, args.engine, args.seed).items()):
            print(f"{kind}: {count} killed with the output {left}, and finished by the next run")
