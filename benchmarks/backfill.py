"""Times backfills of minute bars on a local Ray cluster. Times are for the whole driver, with the cluster running."""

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

_MINUTES_PER_DAY = 390
# The first bar of each day is at 09:31.
_FIRST_MINUTE = 571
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
# The CPU benchmark blends the alphas into one column. Writing has its own thread, so with many columns to write, even a
# single-threaded worker would use two cores.
_BLENDED = f"{_CONFIG}  blend: {_BLEND}\noutput: {{path: factors, select: [trend, traded, blend]}}\n"
_ALL_WRITTEN = f"{_CONFIG}output: factors\n"


def _write_minute_bars(market: Market) -> Path:
    """Write the market's daily bars as minute bars, with one file per trading day. Return the path for the config."""
    folder = market.home / "minutes"
    folder.mkdir(parents=True)
    days, minutes = np.divmod(np.arange(market.days), _MINUTES_PER_DAY)
    dates = np.busday_offset(np.datetime64("2015-01-02"), days)
    times = (dates + (_FIRST_MINUTE + minutes).astype("timedelta64[m]")).astype("datetime64[ms]")
    table = pa.concat_tables(market.months.values()).set_column(0, "time", pa.array(times.repeat(market.symbols)))
    rows_per_day = _MINUTES_PER_DAY * market.symbols

    def write(day: int) -> None:
        pq.write_table(
            table.slice(day * rows_per_day, rows_per_day), folder / f"{dates[day * _MINUTES_PER_DAY]}.parquet"
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(days[-1] + 1)))
    return market.home / "config.yaml"


def _backfills(
    bench: Bench, config: Path, cluster: Loopback | None, *options: object
) -> tuple[Sample, list[Mapping[str, Any]]]:
    """Run the backfill repeatedly, and return the times and the JSON summaries. Runs that compile do not count."""
    seconds: list[float] = []
    summaries: list[Mapping[str, Any]] = []
    run = ["-m", "kunbatch", "run", config, "--json", *options]
    if cluster:
        run += ["--ray", cluster.address]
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


def _overhead_shares(work: str, summaries: Sequence[Mapping[str, Any]]) -> Iterator[Row]:
    """Yield the percentages of the workers' time that went to warm-up and to the state pre-pass."""
    timings = [summary["cluster"] for summary in summaries]
    for phase, key in (("warm-up", "replay_seconds"), ("state pre-pass", "first_pass_seconds")):
        shares = Sample([100 * timing[key] / timing["worker_seconds"] for timing in timings], "%")
        yield Row(f"{phase} as a share of worker time, {work}", shares, "", None)


def two_workers(bench: Bench) -> Iterator[Row]:
    """Compare a backfill without Ray, on one CPU worker and on two CPU workers."""
    market = bench.market(days=60 * _MINUTES_PER_DAY / 2520, symbols=0.1)
    options = ("--engine", "cpu", "--threads", 1)
    config = _write_minute_bars(market)
    config.write_text(_BLENDED)
    work = f"backfill on cpu, minutes, {market}"
    local, _ = _backfills(bench, config, None, *options)
    with loopback() as cluster:
        cluster.add_node()
        one_worker, _ = _backfills(bench, config, cluster, *options)
        yield Row(f"one single-threaded worker, {work}", one_worker, "no Ray", local)
        cluster.add_node()
        for gaps in ("missing", "skip"):
            config.write_text(f"{_BLENDED}gaps: {gaps}")
            sample, summaries = _backfills(bench, config, cluster, *options)
            title = f"two single-threaded workers, gaps: {gaps}, {work}"
            if gaps == "missing":
                yield at_most(title, sample, "one worker", one_worker, 1 / 1.6)
            else:
                yield Row(title, sample, "", None)
            yield from _overhead_shares(title, summaries)


def on_gpu_workers(bench: Bench) -> Iterator[Row]:
    """Time a backfill on two nodes that share one GPU and have half of the cores each.

    The time of each phase is reported, as docs/cluster.md extrapolates these figures to many workers.
    """
    if bench.engine != "cuda":
        return
    market = bench.market(days=16 * _MINUTES_PER_DAY / 2520)
    config = _write_minute_bars(market)
    config.write_text(_ALL_WRITTEN)
    work = f"backfill on two cuda workers, minutes, {market}"
    with loopback() as cluster:
        for _ in range(2):
            cluster.add_node(bench.threads // 2, gpus=1)
        whole, summaries = _backfills(bench, config, cluster, "--engine", "cuda")
    if any(summary["cluster"]["ranges"] != 2 for summary in summaries):
        sys.exit(f"the backfill was not split into two ranges: {summaries[0]['cluster']}")
    yield Row(work, whole, "", None)
    yield from _overhead_shares(work, summaries)
    worker_time = Sample([summary["cluster"]["worker_seconds"] for summary in summaries])
    yield Row(f"worker time, summed over both workers, {work}", worker_time, "", None)
    reading_keys = Sample([summary["seconds_by_phase"]["read"] for summary in summaries])
    yield Row(f"reading the keys, {work}", reading_keys, "", None)
