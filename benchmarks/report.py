"""Measures whole `kunbatch report` processes on Alpha158 and a five-day label, and compares them with alphalens."""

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
from benchmarks.processes import BUDGET, BUDGET_MIB, launch

_SCRIPT = Path(__file__).parent / "peers" / "alphalens_script.py"
_LABEL = "forward_5"
# alphalens scores one factor at a time, and would take over an hour for all of them, so it scores only these three.
# They have hardly any ties. That matters because alphalens drops a day that it cannot divide into quantiles, such as
# the second day of a rolling correlation.
_SAMPLED = ("MA20", "BETA10", "VSTD60")
# alphalens forms quantiles only from the rows that have a label, and by value instead of by rank. One member in a
# thousand may therefore fall in a different quantile.
_TOLERANCES = {"rank_ic": 1e-6, "spread": 1e-5, "turnover": 2e-3}


def _write_output(bench: Bench, market: Market, folder: Path, select: Sequence[str]) -> Path:
    """Compute the selected factors and the label in `folder`, and return the config's path."""
    folder.mkdir(parents=True)
    config = {"input": str(market.parquet), "output": {"path": "factors", "select": select}, "include": ["alpha158"]}
    labels = {_LABEL: "lead(close, 6) / lead(close, 1) - 1"}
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


def against_alphalens(bench: Bench) -> Iterator[Row]:
    """Compare the report's time per factor with that of alphalens, and measure the report's peak memory."""
    market = bench.market()
    home = bench.disk / "report"
    all_factors = _write_output(bench, market, home / "all", ["*"])
    one_factor = _write_output(bench, market, home / "one", _SAMPLED[:1])
    report = ["-m", "kunbatch", "report", "--json", "--memory", BUDGET, "--out", home / "saved"]
    scores = {score["factor"]: score for score in json.loads(python([*report, all_factors]))["scores"]}
    # In a small market, a quantile has too few members for the results to agree within the tolerances.
    theirs = _alphalens(all_factors, scores, bench.runs) if find_spec("alphalens") and market.symbols >= 1000 else None
    seconds, peaks = zip(*(launch([*report, all_factors]) for _ in range(bench.runs)), strict=True)
    one_factor_time = Sample([launch([*report, one_factor])[0] for _ in range(bench.runs)])

    work = f"report of {len(scores)} factors, {market}"
    per_factor = Sample([elapsed / len(scores) for elapsed in seconds])
    yield faster(f"{work}, per factor", per_factor, "alphalens", theirs, 20)
    yield Row(f"report of one factor, {market}", one_factor_time, "alphalens", theirs, is_peer=True)
    yield Row(f"peak memory, --memory {BUDGET}, {work}", Sample(peaks, "MiB"), "", None, BUDGET, cap=BUDGET_MIB)
    shutil.rmtree(home)
