"""Times `kunbatch.compute` on a polars frame, in this process."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import cast

import polars as pl

import kunbatch
from benchmarks.bench import Bench
from benchmarks.figures import Row, timed
from kunbatch.api.arguments import EngineName


def one_factor(bench: Bench) -> Iterator[Row]:
    """Time calls after the first, each for a factor with a window that no call has had before."""
    market = bench.market()
    frame = pl.read_parquet(market.parquet)
    windows = count(20)

    def compute() -> None:
        factors = {"momentum": f"close / delay(close, {next(windows)}) - 1"}
        kunbatch.compute(frame, factors, engine=cast(EngineName, bench.engine))

    work = f"`kunbatch.compute` of one factor on {bench.engine}, a polars frame of {market}, after a first call"
    yield Row(work, timed(compute, bench.runs), "", None, "0.5 s", cap=0.5)
