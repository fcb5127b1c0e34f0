"""Pushes Alpha158 a day at a time in one process: `python -m benchmarks.live_worker BARS ENGINE PUSHES`.

The last line of output is JSON with the process's resident bytes after each tenth of the pushes.
"""

from __future__ import annotations

import json
import sys
from datetime import timedelta
from typing import Any

import polars as pl

import kunbatch
from benchmarks.bench import resident_bytes


def main(folder: str, engine: Any, pushes: str) -> None:
    bars = pl.read_parquet(folder)
    days = bars.partition_by("date")
    # The pushes are minutes, as there are too few days before the year 2262.
    config = {"input": {"path": folder, "intraday": True}, "include": ["alpha158"]}
    last_time = bars["date"].cast(pl.Datetime)[-1]
    readings = []
    with kunbatch.Live(config, engine=engine) as live:
        for push in range(1, int(pushes) + 1):
            live.push(days[push % len(days)].with_columns(date=last_time + timedelta(minutes=push)))
            if push % (int(pushes) // 10) == 0:
                readings.append(resident_bytes())
    print(json.dumps(readings))


if __name__ == "__main__":
    main(*sys.argv[1:])
