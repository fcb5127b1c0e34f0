"""Benchmarks of the kernels alone, on inputs that are already in the device's memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import yaml

from benchmarks import agreement, kunquant
from benchmarks.bench import Bench, Market
from benchmarks.figures import Row, Sample, at_most, faster, timed
from kunbatch.chunk import Chunk
from kunbatch.codegen.layout import column_stride
from kunbatch.config import Overrides
from kunbatch.ir.nodes import Node, describe
from kunbatch.pipeline.options import open_engine
from kunbatch.pipeline.program import load_program
from kunbatch.plan import make_plan
from kunbatch.runtime.engine import StreamShape
from kunbatch.runtime.executor import CompiledEngine

LIBRARIES = {"alpha101": "82 alphas", "alpha158": "148 of Alpha158"}
# The target for the 82 alphas on a GPU, on the main market.
_ALPHAS_SECONDS = 0.04
# These exercise quantiles, sorting and groups. The libraries have only plain ranks and sums.
_CROSS_SECTIONS = (
    "winsorize({}, 0.01, 0.99)",
    "rank({}, by=bucket(volume, 30))",
    "neutralize({}, vwap, by=bucket(amount, 10))",
)


@dataclass(frozen=True)
class TimedPasses:
    """The timings of repeated passes over one chunk, and the values that they computed."""

    sample: Sample
    # Returns the results for the calendar rows from `start` up to `stop`.
    columns: Callable[[int, int], agreement.Columns]


def factors_of(bench: Bench, **config: object) -> dict[str, Node]:
    """Return the factors of a config with these keys, by name."""
    file = bench.ram / "kernels.yaml"
    file.write_text(yaml.safe_dump(config), encoding="utf-8")
    return {factor.name: factor.node for factor in load_program(file, Overrides()).formulas.factors}


def shared_with_kunquant(bench: Bench, library: str) -> dict[str, Node]:
    return {name: node for name, node in factors_of(bench, include=library).items() if kunquant.implements(name)}


def time_passes(
    bench: Bench, factors: Mapping[str, Node], market: Market, engine: str = "", threads: int = 0
) -> TimedPasses:
    """Time the kernels on one chunk. A pass is all that `run` launches, up to the compacted output columns."""
    device = open_engine(engine or bench.engine, threads or bench.threads)
    roots = list(factors.values())
    assert isinstance(device, CompiledEngine)
    plan = make_plan(roots, "float32")
    cells = market.cells
    listed = np.full(market.symbols, market.days)
    np.minimum.at(listed, cells % market.symbols, cells // market.symbols)
    chunk = Chunk(0, market.days, -listed, cells, tuple(market.column(describe(node)) for node in plan.inputs))

    executor = device.prepare(roots, plan, StreamShape(market.symbols, market.days, market.days))
    executor.upload(chunk)
    outputs = device.zeros((len(plan.outputs), column_stride(len(cells))), np.float32)

    def one_pass() -> float:
        executor.launch(chunk, outputs)
        # Fetching a value waits for the device.
        return float(outputs[0, 0])

    def columns(start: int, stop: int) -> agreement.Columns:
        values = np.array(outputs[:, chunk.bars_before(start) : chunk.bars_before(stop)].tolist())
        return dict(zip(factors, values[list(plan.roots)], strict=True))

    return TimedPasses(timed(one_pass, 3 * bench.runs), columns)


def _checked(ours: TimedPasses, theirs: kunquant.Best) -> Sample:
    """Return KunQuant's timings, after checking that its values agree with ours."""
    columns = ours.columns(*theirs.rows)
    agreement.check("KunQuant", columns, theirs.columns, list(filter(kunquant.defines_alike, columns)))
    return theirs.sample


def on_the_gpu(bench: Bench) -> Iterator[Row]:
    """Compare the kernels with KunQuant's GPU backend, on each library and two sizes of market."""
    main, narrow = markets = [bench.market(), bench.market(symbols=0.1)]
    has_peer = bench.engine == "cuda" and kunquant.can_compare("cuda", narrow)
    for library, name in LIBRARIES.items():
        factors = shared_with_kunquant(bench, library)
        bests = kunquant.best_on_gpu(bench, library, markets) if has_peer else [None, None]
        for market, best in zip(markets, bests, strict=True):
            ours = time_passes(bench, factors, market)
            theirs = _checked(ours, best) if best else None
            work = f"{bench.engine} kernels, {name}, {market}"
            if market is not main:
                yield faster(work, ours.sample, "KunQuant", theirs, 2)
            elif library == "alpha158":
                yield faster(work, ours.sample, "KunQuant", theirs, 5)
            else:
                target = f"{_ALPHAS_SECONDS * 1e3:g} ms"
                yield Row(work, ours.sample, "KunQuant", theirs, target, cap=_ALPHAS_SECONDS, is_peer=True)
            if best:
                bench.peer_compile_times[library] = best.compile_time


def on_the_cpu(bench: Bench) -> Iterator[Row]:
    """Compare the CPU kernels with KunQuant's best build, on the same number of threads."""
    market = bench.market(days=0.2, multiple=kunquant.LANES)
    has_peer = kunquant.can_compare("cpu", market)
    # Each case has a library, the most threads to use, and how many times as fast kunbatch must be.
    cases = [("alpha101", bench.threads, 3), ("alpha158", min(2, bench.threads), 1.3)]
    if bench.threads > 2:
        cases.append(("alpha158", bench.threads, 1.1))
    for library, most_threads, factor in cases:
        best, plain = kunquant.best_on_cpu(bench, library, market, most_threads) if has_peer else (None, None)
        threads = best.launch["threads"] if best else most_threads
        ours = time_passes(bench, shared_with_kunquant(bench, library), market, "cpu", threads)
        work = f"cpu kernels, {LIBRARIES[library]}, {market}, {threads} threads"
        yield faster(work, ours.sample, "KunQuant", _checked(ours, best) if best else None, factor)
        yield Row(work, ours.sample, "KunQuant with default malloc", plain, is_peer=True)


def ragged(bench: Bench) -> Iterator[Row]:
    """Compare a ragged market with a dense market."""
    for library, name in LIBRARIES.items():
        factors = shared_with_kunquant(bench, library)
        dense = time_passes(bench, factors, bench.market(ragged=False)).sample
        uneven = time_passes(bench, factors, bench.market(ragged=True)).sample
        yield at_most(f"{bench.engine} kernels, {name}, ragged", uneven, "dense", dense, 1.3)


def long_windows(bench: Bench) -> Iterator[Row]:
    """Compare windows of 5000 rows with windows of 250 rows."""
    market = bench.market(days=50_000 / 2520, symbols=0.1)
    for call in (
        "ts_mean(close",
        "ts_std(close",
        "ts_corr(close, volume",
        "ts_max(close",
        "ts_rank(close",
        "ts_median(close",
    ):
        short, long = (
            time_passes(bench, factors_of(bench, factors={"f": f"{call}, {n})"}), market).sample for n in (250, 5000)
        )
        row = f"{bench.engine} kernels, {call}, 5000), {market}", long, "a window of 250", short
        yield Row(*row) if call.startswith(("ts_rank", "ts_median")) else at_most(*row, 2)


def growth(bench: Bench) -> Iterator[Row]:
    """Measure how the time grows with ten times the days, and with ten times the symbols."""
    small = bench.market(days=0.1)
    workloads = {name: shared_with_kunquant(bench, library) for library, name in LIBRARIES.items()}
    cross_sections = {
        f"f{i}_{x}": call.format(x) for i, call in enumerate(_CROSS_SECTIONS) for x in ("open", "high", "low", "close")
    }
    workloads[f"{len(cross_sections)} sorted and grouped cross-sections"] = factors_of(bench, factors=cross_sections)
    for name, factors in workloads.items():
        base = time_passes(bench, factors, small).sample
        for market in (bench.market(), bench.market(days=0.1, symbols=10)):
            yield Row(
                f"{bench.engine} kernels, {name}, {market}",
                time_passes(bench, factors, market).sample,
                str(small),
                base,
            )
