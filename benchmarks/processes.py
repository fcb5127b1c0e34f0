"""Measures the time and peak memory of whole kunbatch processes, from start to exit."""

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
ALPHA158 = _CONFIGS / "alpha158.yaml"
BUDGET_MIB = 512
# The target allows a process this much memory in addition to its budget.
OVERHEAD_MIB = 300
BUDGET = f"{BUDGET_MIB}MB"


def launch(args: Sequence[object], env: Mapping[str, str] = {}) -> tuple[float, float]:
    """Run Python in a new process, and return its elapsed seconds and its peak memory in MiB."""
    seconds, peak = map(float, python(["-S", _HERE / "launcher.py", sys.executable, *args], env).split())
    return seconds, peak


def _measure(args: Sequence[object], runs: int, folder: Path, env: Mapping[str, str] = {}) -> tuple[Sample, Sample]:
    """Return the times and the peak memory of repeated runs. `folder` is emptied before each run."""
    seconds = []
    peaks = []
    for _ in range(runs):
        _empty(folder)
        elapsed, peak = launch(args, env)
        seconds.append(elapsed)
        peaks.append(peak)
    return Sample(seconds), Sample(peaks, "MiB")


def bare_process(bench: Bench, code: str) -> Sample:
    """Time a Python process that only runs this code, after one untimed run."""
    return Sample([launch(["-c", code])[0] for _ in range(1 + bench.runs)][1:])


def bare_engine_process(bench: Bench) -> tuple[str, Sample]:
    """Return the name and the times of a process that only starts the library behind the engine."""
    if bench.engine == "cuda":
        return "a bare CuPy process", bare_process(bench, "import cupy; cupy.zeros(1)")
    return "a bare NumPy process", bare_process(bench, "import numpy")


def _empty(folder: Path) -> None:
    """Empty an output folder, and delete its state folder."""
    for path in (folder, f"{folder}.state"):
        shutil.rmtree(path, ignore_errors=True)
    folder.mkdir()


def run_arguments(config: Path, engine: str, bars: Path, output: Path) -> list[object]:
    """Return the interpreter's arguments for a run of a config."""
    return ["-m", "kunbatch", "run", config, "--engine", engine, "--json", "--input", bars, "--output", output]


def alpha158_run(engine: str, bars: Path, output: Path) -> list[object]:
    """Return the interpreter's arguments for a run of Alpha158."""
    return run_arguments(ALPHA158, engine, bars, output)


def compile_config(config: Path, engine: str, env: Mapping[str, str] = {}) -> None:
    """Compile a config's fused kernels. A run by itself may put that off, and use the precompiled operators."""
    python(["-m", "kunbatch", "compile", config, *(["--arch", "cpu"] if engine == "cpu" else [])], env)


def measure_config(
    bench: Bench, config: Path, bars: Path, output: Path, *options: str, engine: str = "", env: Mapping[str, str] = {}
) -> tuple[Sample, Sample]:
    """Return the times and the peak memory of runs of a config. Its kernels are compiled first."""
    engine = engine or bench.engine
    compile_config(config, engine, env)
    run = [*run_arguments(config, engine, bars, output), *options]
    _empty(output)
    note(f"  {json.loads(python(run, env))['seconds_by_phase']}")
    return _measure(run, bench.runs, output, env)


def _alpha158(bench: Bench, market: Market, output: Path, engine: str = "") -> tuple[Sample, Sample]:
    return measure_config(bench, ALPHA158, market.parquet, output, engine=engine)


def _pyarrow_alone(bench: Bench, output: Path) -> Sample:
    """Time pyarrow writing and syncing the output's files from in-memory tables.

    It uses the same Parquet settings as kunbatch, and writes one file per core at a time.
    """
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
    """Return the factor values on a file's last day, sorted by symbol."""
    table = pl.scan_parquet(path)
    last_date = table.select(pl.max("date")).collect().item()
    last = table.filter(date=last_date).sort("symbol").drop("date", "symbol")
    return {column.name: column.to_numpy() for column in last.collect()}


def _polars(bench: Bench, market: Market, ours: agreement.Columns) -> Sample:
    """Time the polars script with its faster compression, and check that its last day agrees with `ours`."""
    output = bench.ram / "polars" / "factors.parquet"
    script = [_HERE / "peers" / "polars_script.py", market.parquet, output]
    tried = {codec: _measure([*script, codec], 1, output.parent)[0].median for codec in ("zstd", "uncompressed")}
    note(f"  polars, seconds by compression: {tried}")
    theirs = _last_day(output)
    # The polars script lacks IMAX, IMIN and IMXD.
    comparable = {name: values for name, values in ours.items() if not name.startswith("IM")}
    agreement.check("polars", comparable, theirs, theirs)
    best = min(tried, key=tried.__getitem__)
    repeats, _ = _measure([*script, best], bench.runs - 1, output.parent)
    shutil.rmtree(output.parent)
    return Sample([tried[best], *repeats.values])


def parquet_to_parquet(bench: Bench) -> Iterator[Row]:
    """Compare a whole run of Alpha158 with pyarrow and polars, and measure how it grows with days and symbols."""
    market = bench.market()
    output = bench.ram / "factors"
    ours, _ = _alpha158(bench, market, output)
    work = f"Alpha158 on {bench.engine}, {market}, RAM disk"
    last_day = _last_day(max(output.iterdir()))
    bare_name, bare = bare_engine_process(bench)
    writing = _pyarrow_alone(bench, output)
    note(f"  {bare_name}: {bare}; pyarrow writing: {writing}")
    floor = Sample([bare.median + seconds for seconds in writing.values])
    yield at_most(work, ours, f"{bare_name}, plus pyarrow writing the output", floor, 1.25)
    yield faster(work, ours, "polars", _polars(bench, market, last_day), 6)

    small = bench.market(days=0.1)
    base, _ = _alpha158(bench, small, output)
    yield Row(work, ours, str(small), base)
    wide = bench.market(days=0.1, symbols=10)
    yield Row(f"Alpha158 on {bench.engine}, {wide}, RAM disk", _alpha158(bench, wide, output)[0], str(small), base)


@contextmanager
def two_cores() -> Iterator[None]:
    """Restrict the threads and processes that start within the block to two cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


def on_two_cores(bench: Bench) -> Iterator[Row]:
    """Compare a whole run of Alpha158 on two CPU cores with the time that pyarrow takes just to write the output."""
    market = bench.market(days=750 / 2520, symbols=0.6)
    output = bench.disk / "factors"
    with two_cores():
        ours, _ = _alpha158(bench, market, output, engine="cpu")
        theirs = _pyarrow_alone(bench, output)
    yield at_most(f"Alpha158 on cpu, {market}, 2 cores, disk", ours, "pyarrow writing and syncing", theirs, 2)


def peak_on_budget(bench: Bench, config: Path, bars: Path, engine: str = "") -> Sample:
    """Return the peak resident memory of runs of a config with `--memory` set to BUDGET."""
    # CuPy refuses to allocate beyond this limit, so a run that succeeds has kept to its budget on the GPU too.
    env = {"CUPY_GPU_MEMORY_LIMIT": str(BUDGET_MIB << 20)}
    return measure_config(bench, config, bars, bench.ram / "factors", "--memory", BUDGET, engine=engine, env=env)[1]


def peak_memory(bench: Bench) -> Iterator[Row]:
    """Compare the peak memory of Alpha158 on a long history and on a short history."""
    short = bench.market(days=0.1)
    long = bench.market()
    cap = BUDGET_MIB + OVERHEAD_MIB
    for engine in dict.fromkeys([bench.engine, "cpu"]):
        short_peak = peak_on_budget(bench, ALPHA158, short.parquet, engine)
        long_peak = peak_on_budget(bench, ALPHA158, long.parquet, engine)
        work = f"peak memory on {engine}, --memory {BUDGET}, {long}"
        yield Row(work, long_peak, str(short), short_peak, f"at most 1.25 times, and {cap} MiB", 1.25, cap=cap)


def cold_demo(bench: Bench) -> Iterator[Row]:
    """Time `kunbatch demo` on two cores with an empty kernel cache."""
    home = bench.disk / "demo"
    with two_cores():
        command = ["-m", "kunbatch", "demo", home / "demo", "--engine", "cpu"]
        ours, _ = _measure(command, bench.runs, home, {"KUNBATCH_CACHE": str(home / "kernels")})
    yield Row("`kunbatch demo` on cpu with an empty cache, 2 cores", ours, "", None, "3 s", cap=3)


def cold_compile(bench: Bench) -> Iterator[Row]:
    """Time `kunbatch compile` for the GPU with an empty kernel cache."""
    cache = bench.disk / "kernels"
    # NVRTC has a cache of its own, which must be off too.
    env = {"KUNBATCH_CACHE": str(cache), "CUDA_CACHE_DISABLE": "1"}
    for library, cap in (("alpha158", 3), ("alpha101", 8)):
        command = ["-m", "kunbatch", "compile", _CONFIGS / f"{library}.yaml", "--arch", "sm_90"]
        ours, _ = _measure(command, bench.runs, cache, env)
        theirs = bench.peer_compile_times.get(library)
        yield Row(f"cold GPU compile, all of {library}", ours, "KunQuant", theirs, f"{cap} s", cap=cap, is_peer=True)
