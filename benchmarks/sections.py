"""Benchmarks of cross-sections: the kernels against PyTorch, and a whole run with a clean-up as its `post`."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks import agreement
from benchmarks.bench import Bench, Market, note, python
from benchmarks.figures import Row, Sample, at_most, faster
from benchmarks.kernels import factors_of, time_passes
from benchmarks.processes import measure_config, two_cores

_SCRIPT = Path(__file__).parent / "peers" / "torch_sections.py"
_SECTORS = 30
# Each formula is applied to this many series at once, which share the sorting of the symbols into sectors.
_SERIES = 32
_POST = "zscore(neutralize(winsorize_mad({}, 3), size, by=sector))"
# The config keys that make the clean-up every factor's `post`.
POST_KEYS = {"post": _POST.format("x"), "let": {"size": "log(amount)"}}
# Each formula's name in the PyTorch script, and how many times as fast it should be.
_AGAINST_TORCH = {
    "zscore({})": ("zscore", 1.3),
    "winsorize_mad({}, 3)": ("winsorize_mad", 1.5),
    "neutralize({}, size, by=sector)": ("neutralize", 1.2),
    _POST: ("post", 1.5),
}
# The most seconds that each formula should take on the GPU. The last two have no target.
_WITHOUT_PEER = {
    "cs_corr({}, size)": 0.15e-3,
    "rank({}, by=sector)": 0.5e-3,
    "rank({})": None,
    "winsorize_mad({}, 3, by=sector)": None,
}
# The most seconds that the clean-up should take for each value on each core.
_CPU_POST_SECONDS = 30e-9
# The random values repeat after this many days, which spares most of the time to generate them.
_DISTINCT_DAYS = 100


@dataclass(frozen=True)
class _NoiseMarket(Market):
    """A dense market in which any name is a column of normal noise, except that each symbol has one sector."""

    @cached_property
    def cells(self) -> NDArray[np.int64]:
        return np.arange(self.days * self.symbols)

    def column(self, name: str) -> NDArray[np.float32]:
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        if name == "sector":
            return np.tile(rng.integers(_SECTORS, size=self.symbols).astype(np.float32), self.days)
        return np.resize(rng.standard_normal(_DISTINCT_DAYS * self.symbols, np.float32), len(self.cells))


def _time_formula(bench: Bench, market: Market, formula: str, engine: str = "") -> tuple[Sample, NDArray[np.floating]]:
    """Return a formula's seconds for each series, and its values for the series x0 on the last day."""
    factors = factors_of(bench, factors={f"f{number}": formula.format(f"x{number}") for number in range(_SERIES)})
    passes = time_passes(bench, factors, market, engine)
    sample = Sample([seconds / _SERIES for seconds in passes.sample.values])
    return sample, passes.columns(market.days - 1, market.days)["f0"]


def _time_torch(bench: Bench, market: Market) -> tuple[dict[str, Sample], agreement.Columns]:
    """Return PyTorch's seconds for each step and its values on the last day, or nothing if it is not installed."""
    if find_spec("torch") is None:
        note("  torch is not installed; `uv pip install torch` adds it")
        return {}, {}
    market.home.mkdir(exist_ok=True)
    for file, name in (("x", "x0"), ("size", "size"), ("sector", "sector")):
        np.save(market.home / f"{file}.npy", market.column(name).reshape(market.days, market.symbols))
    request = {"device": bench.engine, "runs": 3 * bench.runs, "folder": str(market.home)}
    seconds = json.loads(python([_SCRIPT, json.dumps(request)]))
    return {name: Sample(values) for name, values in seconds.items()}, dict(np.load(market.home / "torch.npz"))


def _noise_market(bench: Bench) -> Market:
    return _NoiseMarket(bench.days, bench.symbols, False, bench.ram / "noise")


def _work(engine: str, formula: str, market: Market) -> str:
    return f"{engine} kernels, {formula.format('x')}, {market}, per series"


def against_torch(bench: Bench) -> Iterator[Row]:
    """Compare each step of the usual clean-up with PyTorch, and time some other cross-sections."""
    market = _noise_market(bench)
    samples, last_days = _time_torch(bench, market)
    for formula, (step, factor) in _AGAINST_TORCH.items():
        ours, last_day = _time_formula(bench, market, formula)
        if samples:
            agreement.check("torch", {step: last_day}, {step: last_days[step]}, [step])
        yield faster(_work(bench.engine, formula, market), ours, "torch", samples.get(step), factor)
    for formula, cap in _WITHOUT_PEER.items():
        row = _work(bench.engine, formula, market), _time_formula(bench, market, formula)[0], "", None
        yield Row(*row, f"{cap * 1e3:g} ms", cap=cap) if cap else Row(*row)


def on_the_cpu(bench: Bench) -> Iterator[Row]:
    """Time the kernels of the clean-up on all the cores."""
    market = _noise_market(bench)
    ours, _ = _time_formula(bench, market, _POST, "cpu")
    cap = _CPU_POST_SECONDS * len(market.cells) / bench.threads
    yield Row(f"{_work('cpu', _POST, market)}, {bench.threads} threads", ours, "", None, f"{cap * 1e3:.3g} ms", cap=cap)


def with_sectors(market: Market) -> Path:
    """Write the market's monthly files with a column of sectors, and return their folder."""
    folder = market.home / "bars-with-sectors"
    folder.mkdir(parents=True, exist_ok=True)
    names = pa.array([f"sector {number}" for number in range(_SECTORS)])
    sectors = np.random.default_rng(0).integers(_SECTORS, size=market.symbols)
    for month, table in market.months.items():
        column = names.take(np.resize(sectors, len(table)))
        pq.write_table(table.append_column("sector", column), folder / f"{month}.parquet")
    return folder


def whole_run(bench: Bench) -> Iterator[Row]:
    """Compare a whole run of Alpha158 on two cores, with and without the clean-up as its `post`."""
    market = bench.market(days=500 / 2520, symbols=0.6)
    bars = with_sectors(market)
    config = bench.ram / "post.yaml"
    samples = []
    for keys in ({}, POST_KEYS):
        config.write_text(json.dumps({"include": ["alpha158"], **keys}))
        with two_cores():
            samples.append(measure_config(bench, config, bars, bench.ram / "factors", engine="cpu")[0])
    plain, cleaned = samples
    yield at_most(f"Alpha158 with a post on cpu, {market}, 2 cores, RAM disk", cleaned, "without the post", plain, 2.5)
