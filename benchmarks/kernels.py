"""Times Alpha158's kernels on a generated market whose inputs are already in the device's memory.

One pass is everything that `run` launches for a chunk: all stages, the carried tails and the compaction to rows.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kunbatch.config import Overrides
from kunbatch.data.panel import Chunk
from kunbatch.demo import write_market
from kunbatch.engine import CompiledEngine, Shape
from kunbatch.ir import describe
from kunbatch.job import Job, load_job
from kunbatch.session import COMPILED_ENGINES, available_threads, open_engine

CONFIG = Path(__file__).parent.parent / "configs" / "alpha158.yaml"


def check(job: Job, chunk: Chunk, results: list[NDArray[np.floating]]) -> None:
    """A fast kernel that is wrong is no result: compare some of the last row with NumPy."""
    inputs = {describe(node): values for node, values in zip(job.plan.inputs, chunk.values, strict=True)}
    close, volume = (
        chunk.spread(inputs[name]).reshape(chunk.rows, -1)[-60:, 0].astype(float) for name in ("close", "volume")
    )
    expected = {
        "STD60": close.std(ddof=1) / close[-1],
        "QTLU60": np.quantile(close, 0.8) / close[-1],
        "CORR60": np.corrcoef(close, np.log(volume + 1))[0, 1],
        "VMA60": volume.mean() / volume[-1],
    }
    names = [factor.name for factor in job.program.factors]
    for name, value in expected.items():
        np.testing.assert_allclose(results[names.index(name)][chunk.bars_before(chunk.rows - 1)], value, 1e-4, 1e-5)


def measure(engine: CompiledEngine, days: int, symbols: int, ragged: bool, runs: int) -> str:
    with tempfile.TemporaryDirectory() as bars:
        write_market(Path(bars), symbols, days, ragged=ragged)
        job = load_job(CONFIG, Overrides([bars]))
        (chunk,) = job.reader.chunks(range(days), days, 1 << 30, None)
    runner, _ = engine.prepare(job.roots, job.plan, Shape(chunk.symbols, days, days))
    check(job, chunk, runner(chunk))

    outputs = runner.new_outputs()
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        # Fetching one value waits for the device.
        engine.download(runner.launch(chunk, outputs)[0, :1])
        times.append((time.perf_counter() - start) * 1e3)
    median, least, most = (summary(times[1:]) for summary in (statistics.median, min, max))
    return f"{'ragged' if ragged else 'dense':6}  {chunk.bars:>10,} bars  {median:.2f} ms  ({least:.2f} to {most:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=COMPILED_ENGINES, default="cuda")
    parser.add_argument("--days", type=int, default=2520, help="at least 60")
    parser.add_argument("--symbols", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=21)
    args = parser.parse_args()

    engine = open_engine(args.engine, available_threads())
    assert isinstance(engine, CompiledEngine)
    print(f"Alpha158, float32, {args.days:,} days by {args.symbols:,} symbols, on {engine.description}")
    print(f"median of {args.runs} passes after a warm-up (fastest to slowest)")
    for ragged in (False, True):
        print(measure(engine, args.days, args.symbols, ragged, args.runs))


if __name__ == "__main__":
    main()
