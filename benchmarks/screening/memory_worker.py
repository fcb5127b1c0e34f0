"""Scores a file of formulas in one process: `python -m benchmarks.screening.memory_worker CONFIG ENGINE FILE COUNT`.

Each call scores COUNT formulas. The last line of output is JSON with two readings after each call, in bytes: the
process's resident memory, and the GPU's free memory. The file is read a call at a time, so its size does not show.
"""

from __future__ import annotations

import json
import sys
from itertools import islice
from pathlib import Path
from typing import cast

import kunbatch
from benchmarks.bench import resident_bytes
from kunbatch.api.arguments import EngineName
from kunbatch.pipeline.options import open_engine


def score(market: kunbatch.Market, formulas: list[str]) -> None:
    """Score the formulas in one call. Exit if any is refused, because a refusal takes less work than a score."""
    errors = market.score(formulas)["error"]
    if errors.null_count() < len(formulas):
        sys.exit(f"kunbatch refused a formula: {errors.drop_nulls()[0]}")


def main(config: str, engine: str, file: str, count: str) -> None:
    device = open_engine(engine, 1)
    readings = []
    with kunbatch.Market(config, engine=cast(EngineName, engine)) as market, Path(file).open() as lines:
        while formulas := [line.strip() for line in islice(lines, int(count))]:
            score(market, formulas)
            readings.append((resident_bytes(), device.free_memory() or 0))
    print(json.dumps(readings))


if __name__ == "__main__":
    main(*sys.argv[1:])
