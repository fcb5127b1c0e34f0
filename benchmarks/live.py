"""Times `kunbatch.Live` from a polars frame of one day's bars to a polars frame of its factors."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

import kunbatch
from benchmarks import agreement, kunquant
from benchmarks.bench import Bench, Market, python
from benchmarks.figures import Row, Sample, at_most, faster
from benchmarks.kernels import LIBRARIES, shared_with_kunquant

# The days that are stored, and the first day that is timed. By then every window has filled.
_STORED_DAYS = 50
_FIRST_TIMED_DAY = 260
_TIMED_DAYS = 300
# For each library: how many times as fast as KunQuant one thread must be, and the most seconds on a GPU.
_TARGETS = {"alpha158": (1.2, 0.0015), "alpha101": (2, 0.0025)}
# How many times as fast as KunQuant's one thread the alphas must be on 16 threads.
_THREADED_TARGET = 8


def _push_days(
    config: Mapping[str, object], days: Sequence[pl.DataFrame], library: str, *, keeps_all: bool = False, **options: Any
) -> tuple[list[float], agreement.Columns]:
    """Push the days after the stored ones. Return the seconds of the timed pushes, and the results to compare."""
    seconds = []
    compared = []
    kept = []
    compared_rows = range(*kunquant.compared_rows(library))
    with kunbatch.Live(config, **options) as live:
        for day, bars in enumerate(days[_STORED_DAYS:], _STORED_DAYS):
            started = time.perf_counter()
            factors = live.push(bars)
            seconds.append(time.perf_counter() - started)
            if day in compared_rows:
                compared.append({column.name: column.to_numpy().copy() for column in factors.drop("date", "symbol")})
            if keeps_all:
                kept.append(factors)
    columns = {name: np.concatenate([results[name] for results in compared]) for name in compared[0]}
    return seconds[_FIRST_TIMED_DAY - _STORED_DAYS :], columns


def _percentile_99(seconds: Sequence[float]) -> Sample:
    return Sample([float(np.percentile(seconds, 99))])


def _as_from_a_feed(days: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Return the days in the hardest form for a push: each lacks other symbols, and has another order."""
    return [bars.sample(fraction=0.98, shuffle=True, seed=day) for day, bars in enumerate(days)]


def _compare(bench: Bench, market: Market, days: Sequence[pl.DataFrame], library: str) -> Iterator[Row]:
    path = bench.ram / "live.parquet"
    pl.concat(days[:_STORED_DAYS]).write_parquet(path)
    selected = list(shared_with_kunquant(bench, library))
    config = {"input": str(path), "include": [library], "output": {"select": selected}}
    peer = "KunQuant's stream on 1 thread"
    their_seconds, their_columns = kunquant.stream(library, market) if kunquant.can_compare("cpu", market) else ([], {})
    theirs = Sample(their_seconds[_FIRST_TIMED_DAY:]) if their_seconds else None

    def rows(where: str, judge: Callable[[str, Sample], Row], **options: Any) -> Iterator[Row]:
        work = f"a push of {market.symbols:,} symbols, {LIBRARIES[library]}, {where}"
        seconds, columns = _push_days(config, days, library, **options)
        if theirs:
            agreement.check("KunQuant", columns, their_columns, list(filter(kunquant.defines_alike, columns)))
        yield judge(work, Sample(seconds))
        their_slowest = _percentile_99(theirs.values) if theirs else None
        yield Row(f"{work}, 99th percentile", _percentile_99(seconds), peer, their_slowest, is_peer=True)

    factor, cap = _TARGETS[library]
    yield from rows(
        "cpu, 1 thread", lambda work, ours: faster(work, ours, peer, theirs, factor), engine="cpu", threads=1
    )
    if library == "alpha101" and bench.threads >= 16:
        yield from rows(
            "cpu, 16 threads",
            lambda work, ours: faster(work, ours, peer, theirs, _THREADED_TARGET),
            engine="cpu",
            threads=16,
        )
    if bench.engine == "cuda":
        target = f"{cap * 1e3:g} ms"
        yield from rows(
            "cuda", lambda work, ours: Row(work, ours, peer, theirs, target, cap=cap, is_peer=True), engine="cuda"
        )
    work = f"{LIBRARIES[library]}, {bench.engine}, 1 thread"
    kept, _ = _push_days(config, days, library, keeps_all=True, engine=bench.engine, threads=1)
    yield Row(f"a push if all results are kept, {work}", Sample(kept), "", None)
    shuffled, _ = _push_days(config, _as_from_a_feed(days), library, engine=bench.engine, threads=1)
    yield Row(f"a push in a new order and with 2% absent, {work}", Sample(shuffled), "", None)


def against_kunquant(bench: Bench) -> Iterator[Row]:
    """Compare a push with a bar in KunQuant's streaming mode, on the same days."""
    market = bench.market(days=(_FIRST_TIMED_DAY + _TIMED_DAYS) / bench.days, multiple=8)
    days = pl.DataFrame(pa.concat_tables(market.months.values())).rechunk().partition_by("date")
    for library in _TARGETS:
        yield from _compare(bench, market, days, library)


def memory(bench: Bench) -> Iterator[Row]:
    """Compare a process's memory after many pushes with its memory after a tenth of them."""
    market = bench.market(days=0.1, symbols=0.1)
    pushes = 20 * bench.symbols
    readings = json.loads(python(["-m", "benchmarks.live_worker", market.parquet, bench.engine, pushes]))
    early, late = (Sample([readings[tenth] / 2**20], "MiB") for tenth in (0, -1))
    work = f"host memory after {pushes:,} pushes of {market.symbols:,} symbols on {bench.engine}"
    yield at_most(work, late, f"after {pushes // 10:,}", early, 1.02)
