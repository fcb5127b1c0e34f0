"""Whole processes, from their start to their exit."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import agreement
from benchmarks.bench import Bench, Market, note, python
from benchmarks.figures import Row, Sample, at_most, faster, timed
from kunbatch.data.storage.local_file import sync
from kunbatch.data.write.parquet_writer import WRITE_BATCH_ROWS
from kunbatch.util.machine import available_threads

_HERE = Path(__file__).parent
_CONFIGS = _HERE.parent / "configs"
_ALPHA158 = _CONFIGS / "alpha158.yaml"
BUDGET_MIB, _ON_TOP_MIB = 512, 300
BUDGET = f"{BUDGET_MIB}MB"


def launch(args: Sequence[object], env: Mapping[str, str] = {}) -> tuple[float, float]:
    """The seconds and the peak MiB of another interpreter."""
    seconds, peak = map(float, python(["-S", _HERE / "launcher.py", sys.executable, *args], env).split())
    return seconds, peak


def _measure(args: Sequence[object], runs: int, fills: Path, env: Mapping[str, str] = {}) -> tuple[Sample, Sample]:
    """Time and peak memory. Each run starts with an empty `fills`."""
    seconds, peaks = [], []
    for _ in range(runs):
        _empty(fills)
        taken, peak = launch(args, env)
        seconds.append(taken)
        peaks.append(peak)
    return Sample(seconds), Sample(peaks, "MiB")


def _empty(folder: Path) -> None:
    """With the state of the run that filled it."""
    for each in (folder, f"{folder}.state"):
        shutil.rmtree(each, ignore_errors=True)
    folder.mkdir()


def _run(config: Path, engine: str, bars: Path, output: Path) -> list[object]:
    return ["-m", "kunbatch", "run", config, "--engine", engine, "--json", "--input", bars, "--output", output]


def alpha158_run(engine: str, bars: Path, output: Path) -> list[object]:
    return _run(_ALPHA158, engine, bars, output)


def measure_config(
    bench: Bench, config: Path, bars: Path, output: Path, *options: str, engine: str = "", env: Mapping[str, str] = {}
) -> tuple[Sample, Sample]:
    """With the kernels in the cache."""
    run = [*_run(config, engine or bench.engine, bars, output), *options]
    _empty(output)
    note(f"  {json.loads(python(run, env))['seconds_by_phase']}")
    return _measure(run, bench.runs, output, env)


def _alpha158(bench: Bench, market: Market, output: Path, engine: str = "") -> tuple[Sample, Sample]:
    return measure_config(bench, _ALPHA158, market.parquet, output, engine=engine)


def _pyarrow_alone(bench: Bench, output: Path) -> Sample:
    """The same files from tables in memory, with the same settings, one for each core at a time."""
    paths = sorted(output.glob("*.parquet"))
    keys_only = dict.fromkeys(["use_dictionary", "write_statistics"], ("date", "symbol"))

    def write(path: Path, table: pa.Table) -> Path:
        pq.write_table(table, path, compression="none", write_batch_size=WRITE_BATCH_ROWS, **keys_only)
        return path

    def write_all() -> None:
        with ThreadPoolExecutor(available_threads()) as cores, ThreadPoolExecutor(16) as disk:
            list(disk.map(sync, cores.map(write, paths, tables)))

    with ThreadPoolExecutor() as pool:
        tables = list(pool.map(lambda path: pq.ParquetFile(path).read(use_threads=False).combine_chunks(), paths))
    return timed(write_all, bench.runs, lambda: _empty(output))


def _last_day(path: Path) -> agreement.Columns:
    table = pl.scan_parquet(path)
    last = table.filter(date=table.select(pl.max("date")).collect().item()).sort("symbol").drop("date", "symbol")
    return {column.name: column.to_numpy() for column in last.collect()}


def _polars(bench: Bench, market: Market, ours: agreement.Columns) -> Sample:
    output = bench.ram / "polars" / "factors.parquet"
    script = [_HERE / "peers" / "polars_script.py", market.parquet, output]
    tried = {codec: _measure([*script, codec], 1, output.parent)[0].median for codec in ("zstd", "uncompressed")}
    note(f"  polars, seconds by compression: {tried}")
    theirs = _last_day(output)
    agreement.check("polars", {name: each for name, each in ours.items() if name[:2] != "IM"}, theirs, theirs)
    best = min(tried, key=tried.__getitem__)
    more = _measure([*script, best], bench.runs - 1, output.parent)[0]
    shutil.rmtree(output.parent)
    return Sample([tried[best], *more.values])


def parquet_to_parquet(bench: Bench) -> Iterator[Row]:
    market, output = bench.market(), bench.ram / "factors"
    ours, _ = _alpha158(bench, market, output)
    work, last_day = f"Alpha158 on {bench.engine}, {market}, RAM disk", _last_day(max(output.iterdir()))
    yield at_most(work, ours, "pyarrow writing the output", _pyarrow_alone(bench, output), 1.3, 1.5)
    yield faster(work, ours, "polars", _polars(bench, market, last_day), 4)

    small = bench.market(days=0.1)
    base, _ = _alpha158(bench, small, output)
    yield Row(work, ours, str(small), base)
    wide = bench.market(days=0.1, symbols=10)
    yield Row(f"Alpha158 on {bench.engine}, {wide}, RAM disk", _alpha158(bench, wide, output)[0], str(small), base)


@contextmanager
def _two_cores() -> Iterator[None]:
    """For the threads and processes that start meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


def on_two_cores(bench: Bench) -> Iterator[Row]:
    market, output = bench.market(days=750 / 2520, symbols=0.6), bench.disk / "factors"
    with _two_cores():
        ours, _ = _alpha158(bench, market, output, engine="cpu")
        theirs = _pyarrow_alone(bench, output)
    yield at_most(f"Alpha158 on cpu, {market}, 2 cores, disk", ours, "pyarrow writing and syncing", theirs, 2)


def peak_on_budget(bench: Bench, config: Path, bars: Path, engine: str = "") -> Sample:
    # CuPy then refuses to allocate more, so a run that ends has kept to its budget on the GPU too.
    env = {"CUPY_GPU_MEMORY_LIMIT": str(BUDGET_MIB << 20)}
    return measure_config(bench, config, bars, bench.ram / "factors", "--memory", BUDGET, engine=engine, env=env)[1]


def peak_memory(bench: Bench) -> Iterator[Row]:
    markets, cap = (bench.market(days=0.1), bench.market()), BUDGET_MIB + _ON_TOP_MIB
    for engine in dict.fromkeys([bench.engine, "cpu"]):
        short, long = (peak_on_budget(bench, _ALPHA158, each.parquet, engine) for each in markets)
        work = f"peak memory on {engine}, --memory {BUDGET}, {markets[1]}"
        yield Row(work, long, str(markets[0]), short, f"at most 1.25 times, and {cap} MiB", 1.25, cap=cap)


def cold_compile(bench: Bench) -> Iterator[Row]:
    # NVRTC has a cache of its own.
    env = {"KUNBATCH_CACHE": str(cache := bench.disk / "kernels"), "CUDA_CACHE_DISABLE": "1"}
    for library, cap in (("alpha158", 3), ("alpha101", 8)):
        command = ["-m", "kunbatch", "compile", _CONFIGS / f"{library}.yaml", "--arch", "sm_90"]
        ours, theirs = _measure(command, bench.runs, cache, env)[0], bench.peer_compile_times.get(library)
        yield Row(f"cold GPU compile, all of {library}", ours, "KunQuant", theirs, f"{cap} s", cap=cap, is_peer=True)
