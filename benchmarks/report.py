"""Measures whole `kunbatch report` processes on Alpha158, and compares them with alphalens."""

from __future__ import annotations

import json
import math
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Market, note, python
from benchmarks.figures import Row, Sample, faster
from benchmarks.processes import BUDGET, BUDGET_MIB, OVERHEAD_MIB, launch, two_cores

_SCRIPT = Path(__file__).parent / "peers" / "alphalens_script.py"
_LABEL = "forward_5"
_FIVE_DAYS = {_LABEL: "lead(close, 6) / lead(close, 1) - 1"}
_ONE_DAY = {"forward_1": "lead(close, 2) / lead(close, 1) - 1"}
# alphalens scores one factor at a time, and would take over an hour for all of them, so it scores only these three.
# They have hardly any ties. That matters because alphalens drops a day that it cannot divide into quantiles, such as
# the second day of a rolling correlation.
_SAMPLED = ("MA20", "BETA10", "VSTD60")
# alphalens forms quantiles only from the rows that have a label, and by value instead of by rank. One member in a
# thousand may therefore fall in a different quantile.
_TOLERANCES = {"rank_ic": 1e-6, "spread": 1e-5, "turnover": 2e-3}


def _write_output(bench: Bench, market: Market, folder: Path, select: Sequence[str], labels: Mapping[str, str]) -> Path:
    """Compute the selected factors and the labels in `folder`, and return the config's path."""
    folder.mkdir(parents=True)
    config = {"input": str(market.parquet), "output": {"path": "factors", "select": select}, "include": ["alpha158"]}
    file = folder / "config.yaml"
    file.write_text(json.dumps({**config, "labels": labels}))
    python(["-m", "kunbatch", "run", file, "--engine", bench.engine])
    return file


def _alphalens(config: Path, ours: Mapping[str, Mapping[str, Any]], runs: int) -> Sample:
    """Time alphalens on one sampled factor per run, and exit if its scores differ from `ours`."""
    seconds = []
    for factor in _SAMPLED[:runs]:
        theirs = json.loads(python([_SCRIPT, config.parent / "factors", factor, _LABEL]))
        for figure, tolerance in _TOLERANCES.items():
            if not math.isclose(ours[factor][figure], theirs[figure], abs_tol=tolerance):
                sys.exit(f"kunbatch and alphalens differ on {factor}: {ours[factor]} and {theirs}")
        note(f"  alphalens agrees on {factor}: {theirs}")
        seconds.append(theirs["seconds"])
    return Sample(seconds)


def _report(engine: str, home: Path) -> list[object]:
    """Return the interpreter's arguments for a report that is saved, except for the config."""
    return ["-m", "kunbatch", "report", "--engine", engine, "--json", "--memory", BUDGET, "--out", home / "saved"]


def _measure(args: Sequence[object], runs: int) -> tuple[Sample, Sample]:
    """Return the times and the peak memory of repeated processes."""
    seconds, peaks = zip(*(launch(args) for _ in range(runs)), strict=True)
    return Sample(seconds), Sample(peaks, "MiB")


def whole_process(bench: Bench) -> Iterator[Row]:
    """Time a report of all the factors on a RAM disk, with and without trading them, and measure its peak memory."""
    market = bench.market()
    home = bench.ram / "report"
    report = [*_report(bench.engine, home), _write_output(bench, market, home, ["*"], _ONE_DAY)]
    trading = [*report, "--trade", *_ONE_DAY, "--hold", 5]
    # This compiles the scorer's kernels.
    python(trading)
    work = f"report of Alpha158 on {bench.engine}, {market}"
    seconds, peaks = _measure(report, bench.runs)
    yield Row(work, seconds, "", None, "4 s", cap=4) if bench.engine == "cuda" else Row(work, seconds, "", None)
    yield Row(f"{work}, --trade and --hold 5", _measure(trading, bench.runs)[0], "", None)
    cap = BUDGET_MIB + OVERHEAD_MIB
    yield Row(f"peak memory, --memory {BUDGET}, {work}", peaks, "", None, f"{cap} MiB", cap=cap)
    shutil.rmtree(home)


def against_alphalens(bench: Bench) -> Iterator[Row]:
    """Compare the report's time per factor on two cores with that of alphalens, and measure its peak memory."""
    market = bench.market()
    home = bench.disk / "report"
    all_factors = _write_output(bench, market, home / "all", ["*"], _FIVE_DAYS)
    one_factor = _write_output(bench, market, home / "one", _SAMPLED[:1], _FIVE_DAYS)
    report = _report("cpu", home)
    with two_cores():
        scores = {score["factor"]: score for score in json.loads(python([*report, all_factors]))["scores"]}
        # In a small market, a quantile has too few members for the results to agree within the tolerances.
        has_peer = find_spec("alphalens") and market.symbols >= 1000
        theirs = _alphalens(all_factors, scores, bench.runs) if has_peer else None
        seconds, peaks = _measure([*report, all_factors], bench.runs)
        one_factor_time, _ = _measure([*report, one_factor], bench.runs)

    work = f"report of {len(scores)} factors on 2 cores, {market}"
    per_factor = Sample([elapsed / len(scores) for elapsed in seconds.values])
    yield faster(f"{work}, per factor", per_factor, "alphalens", theirs, 100)
    yield Row(f"report of one factor on 2 cores, {market}", one_factor_time, "alphalens", theirs, is_peer=True)
    yield Row(f"peak memory, --memory {BUDGET}, {work}", peaks, "", None, BUDGET, cap=BUDGET_MIB)
    shutil.rmtree(home)
