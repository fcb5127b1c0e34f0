"""Times a rolling regression on three series on the CPU engine, against polars-ols and against a longer window."""

from __future__ import annotations

import json
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

import kunbatch
from benchmarks import agreement
from benchmarks.bench import Bench, python
from benchmarks.figures import Row, Sample, at_most, faster, timed

_SCRIPT = Path(__file__).parent / "peers" / "polars_ols_script.py"
_SERIES = ("y", "a", "b", "c")
_WINDOW = 252
_LONG_WINDOW = 2000


def _formula(window: int) -> str:
    return f"ts_ols_beta({', '.join(_SERIES)}, {window})"


def _time_peer(bench: Bench, frame: pl.DataFrame, ours: pl.Series) -> dict[str, Sample]:
    """Return polars-ols's times for each order of the rows, or nothing if it cannot run. Exit if its slopes differ."""
    if find_spec("polars_ols") is None or frame["date"].n_unique() < _WINDOW:
        return {}
    bars = bench.ram / "regression.parquet"
    result = bench.ram / "regression.npy"
    frame.write_parquet(bars)
    arguments = [_SCRIPT, bars, _WINDOW, bench.runs, result, *_SERIES]
    seconds = json.loads(python(arguments, {"POLARS_MAX_THREADS": str(bench.threads)}))
    agreement.check("polars-ols", {"slope": ours.to_numpy()}, {"slope": np.load(result)}, ["slope"])
    return {order: Sample(values) for order, values in seconds.items()}


def against_polars_ols(bench: Bench) -> Iterator[Row]:
    """Compare the slope of a regression over 252 rows with polars-ols, in float64 and on the same threads."""
    market = bench.market(symbols=0.2)
    rng = np.random.default_rng(0)
    frame = pl.read_parquet(market.parquet, columns=["date", "symbol"])
    frame = frame.with_columns(pl.Series(name, rng.standard_normal(len(frame))) for name in _SERIES)

    def compute() -> pl.Series:
        factors = {"slope": _formula(_WINDOW)}
        return kunbatch.compute(frame, factors, engine="cpu", threads=bench.threads, precision="float64")["slope"]

    theirs = _time_peer(bench, frame, compute())
    with kunbatch.Market(frame, engine="cpu", threads=bench.threads, precision="float64") as opened:
        # A market remembers its results, so each call asks for a window that is one row longer.
        windows = count(_WINDOW - 1)
        long_windows = count(_LONG_WINDOW - 1)
        in_memory = timed(lambda: opened.compute(_formula(next(windows))), bench.runs)
        long = timed(lambda: opened.compute(_formula(next(long_windows))), bench.runs)

    work = f"regression on 3 series on cpu, float64, {market}, {bench.threads} threads"
    yield faster(f"{work}, `Market.compute`", in_memory, "polars-ols, sorted by symbol", theirs.get("by symbol"), 10)
    yield Row(
        f"{work}, `kunbatch.compute`", timed(compute, bench.runs), "polars-ols", theirs.get("by time"), is_peer=True
    )
    yield at_most(f"{work}, a window of {_LONG_WINDOW:,}", long, f"a window of {_WINDOW}", in_memory, 1.25)
