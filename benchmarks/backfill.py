"""Backfills of minute bars on a Ray cluster on loopback: whole processes, with the cluster already up."""

from __future__ import annotations

import json
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench, Market, note, python
from benchmarks.figures import Row, Sample, at_most
from benchmarks.loopback import Loopback, loopback

_MINUTES = 390
_BLEND = " + ".join(f"fill(zscore(alpha{number:03}), 0)" for number in range(1, 102))
_CONFIG = """
input: minutes
include: [alpha101]
let: {cap: amount, sector: "bucket(amount, 10)", industry: sector, subindustry: sector}
labels:
  forward_5: lead(close, 6) / lead(close, 1) - 1
factors:
  trend: ema(rank(close / delay(close, 5)), 60)
  traded: cumsum(amount, reset=new_day()) / ts_mean(amount, 390)
"""
# Writing has a thread of its own, so with much to write even a worker of one thread would use two cores.
_BLENDED = f"{_CONFIG}  blend: {_BLEND}\noutput: {{path: factors, select: [trend, traded, blend]}}\n"
_ALL_WRITTEN = f"{_CONFIG}output: factors\n"


def _as_minutes(market: Market) -> Path:
    """The market's rows as the minutes of trading days, in a file for each. Gives the config."""
    (folder := market.home / "minutes").mkdir(parents=True)
    table, (days, minutes) = pa.concat_tables(market.months.values()), np.divmod(np.arange(market.days), _MINUTES)
    dates = np.busday_offset(np.datetime64("2015-01-02"), days)
    times = pa.array((dates + (571 + minutes).astype("timedelta64[m]")).astype("datetime64[ms]").repeat(market.symbols))
    table, size = table.set_column(0, "time", times), _MINUTES * market.symbols

    def write(day: int) -> None:
        pq.write_table(table.slice(day * size, size), folder / f"{dates[day * _MINUTES]}.parquet")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(days[-1] + 1)))
    return market.home / "config.yaml"


def _backfills(
    bench: Bench, config: Path, cluster: Loopback | None, *options: object
) -> tuple[Sample, list[Mapping[str, Any]]]:
    """Their times and summaries, with the kernels in the cache."""
    seconds, summaries = list[float](), list[Mapping[str, Any]]()
    run = ["-m", "kunbatch", "run", config, "--json", *options, *(["--ray", cluster.address] if cluster else [])]
    while len(seconds) < bench.runs:
        started = time.perf_counter()
        summary = json.loads(python(run, cluster.env if cluster else {}))
        if not summary["kernels_compiled"]:
            seconds.append(time.perf_counter() - started)
            summaries.append(summary)
        note(f"  {summary['seconds_by_phase']} {summary['cluster']}")
        for name in ("factors", "factors.state"):
            shutil.rmtree(config.parent / name)
    return Sample(seconds), summaries


def _shares(work: str, summaries: Sequence[Mapping[str, Any]]) -> Iterator[Row]:
    works = [each["cluster"] for each in summaries]
    for part, key in (("replay", "replay_seconds"), ("the first pass", "first_pass_seconds")):
        shares = Sample([100 * each[key] / each["worker_seconds"] for each in works], "%")
        yield Row(f"{part}, of the workers' time, {work}", shares, "", None)


def two_workers(bench: Bench) -> Iterator[Row]:
    market, options = bench.market(days=60 * _MINUTES / 2520, symbols=0.1), ("--engine", "cpu", "--threads", 1)
    (config := _as_minutes(market)).write_text(_BLENDED)
    work = f"backfill on cpu, minutes, {market}"
    local, _ = _backfills(bench, config, None, *options)
    with loopback() as cluster:
        cluster.add_node()
        one, _ = _backfills(bench, config, cluster, *options)
        yield Row(f"one worker of one thread, {work}", one, "no Ray", local)
        cluster.add_node()
        for gaps in ("missing", "skip"):
            config.write_text(f"{_BLENDED}gaps: {gaps}")
            two, summaries = _backfills(bench, config, cluster, *options)
            both = f"two such workers, gaps: {gaps}, {work}"
            if gaps == "missing":
                yield at_most(both, two, "one", one, 1 / 1.6)
            else:
                yield Row(both, two, "", None)
            yield from _shares(both, summaries)


def on_gpu_workers(bench: Bench) -> Iterator[Row]:
    """Two nodes, which share the one card and halve the cores. Gives what an estimate for many needs."""
    if bench.engine != "cuda":
        return
    market = bench.market(days=16 * _MINUTES / 2520)
    (config := _as_minutes(market)).write_text(_ALL_WRITTEN)
    work = f"backfill on two cuda workers, minutes, {market}"
    with loopback() as cluster:
        for _ in range(2):
            cluster.add_node(bench.threads // 2, gpus=1)
        whole, summaries = _backfills(bench, config, cluster, "--engine", "cuda")
    if any(each["cluster"]["ranges"] != 2 for each in summaries):
        sys.exit(f"not two ranges: {summaries[0]['cluster']}")
    yield Row(work, whole, "", None)
    yield from _shares(work, summaries)
    yield Row(f"the workers' time, {work}", Sample([each["cluster"]["worker_seconds"] for each in summaries]), "", None)
    yield Row(f"the keys, {work}", Sample([each["seconds_by_phase"]["read"] for each in summaries]), "", None)
