"""`kunbatch report` on Alpha158 and a five-day label: whole processes, on a disk."""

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
# alphalens takes one factor at a time, and would take over an hour for all. These have hardly any ties: it drops
# a day that it cannot cut into quantiles, such as the second of a correlation.
_SAMPLED = ("MA20", "BETA10", "VSTD60")
# It cuts quantiles among the rows that have a label, and between values, so one member in a thousand may differ.
_TOLERANCES = {"rank_ic": 1e-6, "spread": 1e-5, "turnover": 2e-3}


def _written(bench: Bench, market: Market, folder: Path, select: Sequence[str]) -> Path:
    """Gives the config."""
    folder.mkdir(parents=True)
    config = {"input": str(market.parquet), "output": {"path": "factors", "select": select}, "include": ["alpha158"]}
    labels = {_LABEL: "lead(close, 6) / lead(close, 1) - 1"}
    (file := folder / "config.yaml").write_text(json.dumps({**config, "labels": labels}))
    python(["-m", "kunbatch", "run", file, "--engine", bench.engine])
    return file


def _alphalens(config: Path, ours: Mapping[str, Mapping[str, Any]], runs: int) -> Sample:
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
    market, home = bench.market(), bench.disk / "report"
    every, one = _written(bench, market, home / "all", ["*"]), _written(bench, market, home / "one", _SAMPLED[:1])
    report = ["-m", "kunbatch", "report", "--json", "--memory", BUDGET, "--out", home / "saved"]
    scores = {each["factor"]: each for each in json.loads(python([*report, every]))["scores"]}
    # A small market has too few members in a quantile for the tolerances.
    theirs = _alphalens(every, scores, bench.runs) if find_spec("alphalens") and market.symbols >= 1000 else None
    seconds, peaks = zip(*(launch([*report, every]) for _ in range(bench.runs)), strict=True)
    alone = Sample([launch([*report, one])[0] for _ in range(bench.runs)])

    work = f"report of {len(scores)} factors, {market}"
    yield faster(f"{work}, per factor", Sample([each / len(scores) for each in seconds]), "alphalens", theirs, 20)
    yield Row(f"report of one factor, {market}", alone, "alphalens", theirs, is_peer=True)
    yield Row(f"peak memory, --memory {BUDGET}, {work}", Sample(peaks, "MiB"), "", None, BUDGET, cap=BUDGET_MIB)
    shutil.rmtree(home)
