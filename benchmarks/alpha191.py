"""Compares the CPU kernels for Alpha191 with py-alpha-lib, on the same formulas and the same number of threads."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from importlib.util import find_spec

import numpy as np

from benchmarks import agreement
from benchmarks.bench import Bench, Market, note, python
from benchmarks.figures import Row, Sample, faster
from benchmarks.kernels import TimedPasses, factors_of, time_passes
from benchmarks.kunquant import KEEP_MEMORY
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node

_PEER = "py-alpha-lib"
# The peer regresses on only one series.
_MISSING_ALPHA = "gtja030"
# A joined index is one more input column, so any column costs the same in its place.
_INDEX = {"index_open": "open", "index_close": "vwap"}
# These are timed but not compared. The first ranks correlations of two rows, which tie unless rounding parts them, as
# it does in the peer. The second is a running total, which kunbatch carries on from one timed pass to the next.
_NOT_COMPARED = ("gtja113", "gtja143")
# The number of rows at the end of the market on which the results are compared.
_COMPARED_ROWS = 4
# The peer starts its recursive averages differently, which takes this many rows to fade.
_MIN_DAYS = 400
# With fewer symbols, ranks tie so often that rounding errors alone fail the comparison.
_MIN_SYMBOLS = 500


def _can_compare(market: Market) -> bool:
    """Return whether the peer is installed and the market is large enough. If not, print the reason."""
    if find_spec("alpha") is None:
        note(f"  {_PEER} is not installed")
    elif market.days < _MIN_DAYS or market.symbols < _MIN_SYMBOLS:
        note(f"  {market} is too small to compare with {_PEER}")
    else:
        return True
    return False


def _steps(factor: Node) -> list[object]:
    """Return a factor as the steps that the peer's script takes."""
    positions = {node: position for position, node in enumerate(topological([factor]))}
    return [(node.op.name, [positions[arg] for arg in node.args], dict(node.attributes)) for node in positions]


def _defines_alike(factor: Node) -> bool:
    """Return whether the peer has the same meaning for all of a factor's operators.

    Its rank over time is not a fraction, its WMA is linear, and its windows cannot skip missing values.
    """
    for node in topological([factor]):
        attributes = node.attributes
        skips_values = 0 < attributes.get("min_count", 0) < attributes.get("n", 0)
        if node.op.name == "ts_rank" or "halflife" in attributes or skips_values:
            return False
    return True


def _time_peer(bench: Bench, factors: Mapping[str, Node], market: Market, threads: int, ours: TimedPasses) -> Sample:
    """Return the peer's timings, after checking that its values agree with ours."""
    programs = bench.ram / "alpha191.json"
    programs.write_text(json.dumps({name: _steps(factor) for name, factor in factors.items()}))
    args = ["-m", "benchmarks.peers.alpha_lib_script", market.grids, programs, bench.runs, _COMPARED_ROWS]
    # Every step of the peer allocates an array, so it too is faster if malloc keeps its memory.
    seconds = json.loads(python(args, {**KEEP_MEMORY, "RAYON_NUM_THREADS": str(threads)}))
    columns = ours.columns(market.days - _COMPARED_ROWS, market.days)
    alike = [name for name, factor in factors.items() if name not in _NOT_COMPARED and _defines_alike(factor)]
    agreement.check(_PEER, columns, dict(np.load(market.grids / "compared.npz")), alike)
    return Sample(seconds)


def on_the_cpu(bench: Bench) -> Iterator[Row]:
    """Compare the kernels with the peer on one thread and on all, as only its windows and ranks use several."""
    market = bench.market(days=0.2)
    has_peer = _can_compare(market)
    factors = factors_of(bench, include="alpha191", let=_INDEX)
    del factors[_MISSING_ALPHA]
    for threads in dict.fromkeys([1, bench.threads]):
        ours = time_passes(bench, factors, market, "cpu", threads)
        theirs = _time_peer(bench, factors, market, threads, ours) if has_peer else None
        work = f"cpu kernels, {len(factors)} of Alpha191, {market}, {threads} thread{'s' if threads > 1 else ''}"
        yield faster(work, ours.sample, f"{_PEER}, in float64", theirs, 3)
