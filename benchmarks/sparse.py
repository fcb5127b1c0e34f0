"""Times sparse markets as whole processes: against a dense market of as many rows, and at ten times the rows."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.bench import Bench, python
from benchmarks.figures import Row, Sample, at_most
from benchmarks.processes import launch
from kunbatch.pipeline.chunking import USUAL_BUDGET

# The number of rows at the benchmarks' default size, which has this many cells in its main market.
_ROWS = 4_000_000
_MAIN_CELLS = 2520 * 5000
_DAYS = 2500
_LIFE = 20
_TICKING_SYMBOLS = 4000
_FACTORS = {
    "mean": "ts_mean(close, 250, min_periods=1)",
    "volatility": "ts_std(close / delay(close, 1) - 1, 250, min_periods=2)",
}
# With `gaps` set, a run accepts the last days of a short-lived market, which have very few bars.
_CONFIG = {"input": "bars", "output": "factors", "factors": _FACTORS, "gaps": "missing"}
_LABELS = {"forward": "lead(close, 1) / close - 1"}
_FIRST_DAY = np.datetime64("1950-01-01")
_SCORE_IN_MARKET = "import sys, kunbatch; kunbatch.Market(sys.argv[1], engine=sys.argv[2]).score()"


def _bars(times: NDArray[np.datetime64], symbols: NDArray[np.int64]) -> pa.Table:
    """Return bars with random prices, sorted by time and then by symbol."""
    names = pa.array([f"S{number:07}" for number in range(symbols.max() + 1)])
    close = np.random.default_rng(0).lognormal(3, 0.1, len(times)).astype(np.float32)
    return pa.table({"date": times, "symbol": names.take(symbols), "close": close}).take(np.lexsort((symbols, times)))


def _dense(rows: int, symbols: int) -> pa.Table:
    days, columns = np.divmod(np.arange(rows), symbols)
    return _bars(_FIRST_DAY + days, columns)


def _short_lived(rows: int, days: int) -> pa.Table:
    """Return the bars of symbols that each live for _LIFE days, and are listed evenly over `days`."""
    symbols, ages = np.divmod(np.arange(rows), _LIFE)
    return _bars(_FIRST_DAY + symbols * days // (symbols[-1] + 1) + ages, symbols)


def _ticks(rows: int) -> pa.Table:
    """Return the bars of symbols that take turns, so that no two share a time."""
    numbers = np.arange(rows)
    return _bars(np.datetime64("2024-01-02T09:30", "ms") + numbers * 100, numbers % _TICKING_SYMBOLS)


@dataclass(frozen=True)
class _Project:
    """A folder with a config and its bars, on which commands are timed."""

    bench: Bench
    home: Path

    @classmethod
    def create(cls, bench: Bench, bars: pa.Table, settings: Mapping[str, object]) -> _Project:
        """Write the bars in a file for each year, and a config with these further settings. Run it once."""
        project = cls(bench, bench.ram / "sparse")
        shutil.rmtree(project.home, ignore_errors=True)
        (project.home / "bars").mkdir(parents=True)
        years = pc.year(bars["date"])
        for year in years.unique().to_pylist():
            pq.write_table(bars.filter(pc.equal(years, year)), project.home / "bars" / f"{year}.parquet")
        project.config.write_text(json.dumps(_CONFIG | dict(settings)))
        python(project.command("run"))
        return project

    @property
    def config(self) -> Path:
        return self.home / "config.yaml"

    def command(self, name: str) -> list[object]:
        return ["-m", "kunbatch", name, self.config, "--engine", self.bench.engine, "--json"]

    def first_runs(self) -> tuple[Sample, Sample]:
        """Return the times and the peak memory of runs that start without any output."""
        results = []
        for _ in range(self.bench.runs):
            for folder in ("factors", "factors.state"):
                shutil.rmtree(self.home / folder)
            results.append(launch(self.command("run")))
        seconds, peaks = zip(*results, strict=True)
        return Sample(seconds), Sample(peaks, "MiB")

    def repeated(self, args: list[object]) -> Sample:
        """Return the times of a command. An untimed run fills the kernel cache first."""
        python(args)
        return Sample([launch(args)[0] for _ in range(self.bench.runs)])

    def appends(self) -> Sample:
        """Return the times of runs that each append one more day, on which the last day's symbols have bars again."""
        bars = pq.read_table(max((self.home / "bars").iterdir()))
        last_day = pc.max(bars["date"]).as_py()
        bars = bars.filter(pc.field("date") == last_day)
        seconds = []
        for night in range(1 + self.bench.runs):
            dates = np.full(len(bars), np.datetime64(last_day) + 1 + night)
            pq.write_table(bars.set_column(0, "date", pa.array(dates)), self.home / "bars" / f"night-{night}.parquet")
            if night:
                seconds.append(launch(self.command("run"))[0])
            elif not (reason := json.loads(python(self.command("run")))["reasons"][0]).startswith("new bars"):
                sys.exit(f"the run did not append the new day: {reason}")
        return Sample(seconds)


def _rows(bench: Bench) -> int:
    """Return the number of rows in the larger markets, which scales with the main market."""
    return max(10 * _TICKING_SYMBOLS, _ROWS * bench.days * bench.symbols // _MAIN_CELLS)


def against_dense(bench: Bench) -> Iterator[Row]:
    """Compare whole runs on two sparse markets with runs on dense markets of as many rows."""
    rows = _rows(bench)
    work = f"250-row windows on {bench.engine}, {rows:,} rows"
    dense, _ = _Project.create(bench, _dense(rows, rows // _DAYS), {}).first_runs()
    ours, peak = _Project.create(bench, _short_lived(rows, _DAYS), {}).first_runs()
    market = f"{rows // _LIFE:,} symbols that live {_LIFE} days"
    yield at_most(f"{work} of {market}", ours, "as many dense rows", dense, 3)
    budget_mib = USUAL_BUDGET >> 20
    yield Row(f"peak memory, {work} of {market}", peak, "", None, f"{budget_mib} MiB", cap=budget_mib)

    dense, _ = _Project.create(bench, _dense(rows, _TICKING_SYMBOLS), {}).first_runs()
    ours, _ = _Project.create(bench, _ticks(rows), {"gaps": "skip"}).first_runs()
    market = f"{_TICKING_SYMBOLS:,} symbols that never share a time, `gaps: skip`"
    yield at_most(f"{work} of {market}", ours, "as many dense rows", dense, 3)


def growth(bench: Bench) -> Iterator[Row]:
    """Measure how each command's time grows with ten times the days and the symbols of a short-lived market."""
    measures: dict[str, Callable[[_Project], Sample]] = {
        "run": lambda project: project.first_runs()[0],
        "validate": lambda project: project.repeated(project.command("validate")),
        "report": lambda project: project.repeated([*project.command("report"), "--out", project.home / "report"]),
        "Market": lambda project: project.repeated(["-c", _SCORE_IN_MARKET, project.config, bench.engine]),
        "a new day": _Project.appends,
    }
    rows = _rows(bench)
    samples = []
    for share in (10, 1):
        project = _Project.create(bench, _short_lived(rows // share, _DAYS // share), {"labels": _LABELS})
        samples.append({name: measure(project) for name, measure in measures.items()})
    shutil.rmtree(project.home)
    small, large = samples
    for name in measures:
        work = f"{name} on {bench.engine}, {rows:,} rows of symbols that live {_LIFE} days"
        # The margin is for measuring noise, and for data that no longer fits the processor's caches.
        yield at_most(work, large[name], "a tenth of the days and symbols", small[name], 12)
