"""Compares whole runs that edit one factor, or that restate the stored rows, with a first run."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import COLUMNS, Bench, Market, note, python
from benchmarks.figures import Row, Sample, at_most
from benchmarks.processes import ALPHA158, alpha158_run, launch, measure_config, run_arguments, two_cores
from benchmarks.sections import POST_KEYS, with_sectors

_FIRST_WINDOW = 20


def _write_config(path: Path, window: int, keys: Mapping[str, object] = {}) -> Path:
    """Write a config of Alpha158 and one more factor, which has this window."""
    factors = {"edited": f"close / ts_mean(delay(close, 1), {window}) - 1"}
    path.write_text(json.dumps({"include": ["alpha158"], "factors": factors, **keys}))
    return path


def _time_reruns(
    bench: Bench, change: Callable[[], Sequence[object]], is_expected: Callable[[Mapping[str, object]], object]
) -> Sample:
    """Time runs on a stored output. `change` prepares each run, and returns the interpreter's arguments for it.

    The first run is not timed. It compiles any precompiled operators that are missing, and its summary is checked.
    """
    summary = json.loads(python(change()))
    if not is_expected(summary):
        sys.exit(f"the run did not do what was to be timed: {summary['reasons']}")
    note(f"  {summary['seconds']} s with {summary['kernels_compiled']} kernels compiled: {summary['seconds_by_phase']}")
    return Sample([launch(change())[0] for _ in range(bench.runs)])


def _time_edits(bench: Bench, run: Sequence[object], config: Path, keys: Mapping[str, object] = {}) -> Sample:
    """Time runs that each give the last factor a window that it has not had before."""
    windows = count(_FIRST_WINDOW + 1)

    def edit() -> Sequence[object]:
        _write_config(config, next(windows), keys)
        return run

    return _time_reruns(bench, edit, lambda summary: summary["columns_computed"] == ["edited"])


def one_factor(bench: Bench) -> Iterator[Row]:
    """Compare editing one of 159 factors with a first run."""
    market = bench.market()
    bars = market.parquet
    output = bench.ram / "factors"
    config = _write_config(bench.ram / "edits.yaml", _FIRST_WINDOW)
    first, _ = measure_config(bench, config, bars, output)
    edits = _time_edits(bench, run_arguments(config, bench.engine, bars, output), config)
    yield at_most(f"editing one of 159 factors on {bench.engine}, {market}, RAM disk", edits, "a first run", first, 1.2)


def one_factor_with_post(bench: Bench) -> Iterator[Row]:
    """Compare editing one of 159 factors that have a `post` with a first run without the `post`, on two cores."""
    market = bench.market(days=500 / 2520, symbols=0.6)
    bars = with_sectors(market)
    output = bench.ram / "factors"
    config = _write_config(bench.ram / "edits.yaml", _FIRST_WINDOW)
    run = run_arguments(config, "cpu", bars, output)
    with two_cores():
        plain, _ = measure_config(bench, config, bars, output, engine="cpu")
    _write_config(config, _FIRST_WINDOW, POST_KEYS)
    python(run)
    with two_cores():
        edits = _time_edits(bench, run, config, POST_KEYS)
    work = f"editing one of 159 factors with a post on cpu, {market}, 2 cores, RAM disk"
    yield at_most(work, edits, "a first run without the post", plain, 1.3)


def _revised(market: Market, name: str, rows: int | None) -> Path:
    """Write the market's files with other values in every column of its first `rows` bars, or else of all its bars."""
    folder = shutil.copytree(market.parquet, market.home / name)
    rng = np.random.default_rng(0)
    for month in list(market.months)[: 1 if rows else None]:
        table = market.months[month]
        for column in COLUMNS:
            values = table[column].to_numpy().copy()
            values[:rows] *= rng.uniform(0.99, 1.01, len(values[:rows]))
            table = table.set_column(table.column_names.index(column), column, pa.array(values))
        pq.write_table(table, folder / f"{month}.parquet")
    return folder


def restating(bench: Bench) -> Iterator[Row]:
    """Compare runs that compute every stored row again with a first run, on two cores."""
    market = bench.market(days=750 / 2520, symbols=0.6)
    output = bench.ram / "factors"
    work = f"Alpha158 on cpu, {market}, 2 cores, RAM disk"
    run = alpha158_run("cpu", market.parquet, output)

    def without_state() -> Sequence[object]:
        shutil.rmtree(f"{output}.state")
        return run

    def time_revisions(bars: Path) -> Sample:
        python(run)
        runs = cycle([alpha158_run("cpu", bars, output), run])
        return _time_reruns(bench, lambda: next(runs), lambda summary: summary["restated"])

    with two_cores():
        first, _ = measure_config(bench, ALPHA158, market.parquet, output, engine="cpu")
        upgraded = _time_reruns(bench, without_state, lambda summary: summary["rows_computed"])
        corrected = time_revisions(_revised(market, "corrected", market.symbols))
        restated = time_revisions(_revised(market, "restated", None))
    yield Row(f"the first run after an upgrade, {work}", upgraded, "a first run", first)
    yield Row(f"a correction on the first day, {work}", corrected, "a first run", first)
    yield at_most(f"restating every value, {work}", restated, "a first run", first, 1.5)
