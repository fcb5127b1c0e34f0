"""Measures the time from new formulas' text to their IC and rank IC, and the memory of a long search."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import cast

import kunbatch
from benchmarks.bench import Bench, Market, note, python
from benchmarks.figures import Row, Sample, at_most, faster
from benchmarks.processes import launch
from benchmarks.screening.formulas import COLUMNS, Call, every_operator, random_formulas
from benchmarks.screening.memory_worker import score
from kunbatch.api.arguments import EngineName
from kunbatch.pipeline.options import open_engine

Formulas = Sequence[Call]
# The mean IC and the mean rank IC of each formula in _CHECKED.
Scores = Sequence[Sequence[float]]

_SCRIPT = Path(__file__).parents[1] / "peers" / "torch_script.py"
# The cells of the market for which the targets are set. A smaller main market gets fewer formulas, in proportion.
_FULL_CELLS = 2520 * 5000
_WARM_UP_SEED = 0
_TIMED_SEED = 1
# kunbatch and torch must agree on these formulas, which have hardly any ties, and no missing value once their windows
# are full.
_CHECKED = (
    Call("/", (Call("decay_linear", ("close",), 10), Call("delay", ("vwap",), 5))),
    Call("ts_corr", (Call("log", ("volume",)), Call("delta", ("volume",), 5)), 20),
    Call("-", (Call("rank", (Call("ts_std", ("volume",), 10),)), Call("/", (Call("ts_max", ("high",), 5), "low")))),
)
# The scores may differ by this share of the standard error that a mean IC has on random data.
_TOLERANCE = 0.05
# With fewer symbols, the order in which torch leaves the label's ties exceeds the tolerance.
_MIN_CHECKED_SYMBOLS = 100
# The checked formulas need this many days to have scores well after their windows have filled.
_MIN_CHECKED_DAYS = 60


def _count(bench: Bench, full: int) -> int:
    """Return the number of formulas that stands for `full` on this run's main market."""
    return max(2, round(full * min(1, bench.days * bench.symbols / _FULL_CELLS)))


def _config(market: Market) -> Path:
    """Write a config with the market's monthly files and one label, and return its path."""
    config = {"input": str(market.parquet), "labels": {"next_day": "lead(close, 1) / close - 1"}}
    file = market.home / "screen.yaml"
    file.write_text(json.dumps(config))
    return file


def _warm_up(count: int) -> list[Call]:
    return [*every_operator(), *islice(random_formulas(_WARM_UP_SEED), count)]


def _open_warm(market: Market, engine: str, threads: int, warm_up: Formulas) -> tuple[kunbatch.Market, Scores]:
    """Open the market and score the warm-up on it. Return it with its scores for _CHECKED."""
    opened = kunbatch.Market(_config(market), engine=cast(EngineName, engine), threads=threads)
    score(opened, list(map(str, warm_up)))
    return opened, opened.score(list(map(str, _CHECKED))).select("ic", "rank_ic").rows()


def _time_kunbatch(opened: kunbatch.Market, formulas: Formulas, per_call: int) -> float:
    """Return the seconds per formula, when each call scores `per_call` of them."""
    texts = list(map(str, formulas))
    start = time.perf_counter()
    for first in range(0, len(texts), per_call):
        score(opened, texts[first : first + per_call])
    return (time.perf_counter() - start) / len(texts)


def check_scores(ours: Scores, theirs: Scores, cells: int) -> None:
    """Exit unless kunbatch and torch have the same scores on a market of this many cells."""
    tolerance = _TOLERANCE / math.sqrt(cells)
    for formula, our_scores, their_scores in zip(_CHECKED, ours, theirs, strict=True):
        if not all(abs(our - their) <= tolerance for our, their in zip(our_scores, their_scores, strict=True)):
            sys.exit(f"kunbatch and torch differ on the IC and rank IC of {formula}: {our_scores} and {their_scores}")
    note(f"  torch agrees on the IC and rank IC of {len(_CHECKED)} formulas, within {tolerance:.1g}")


def _time_torch(
    market: Market, device: str, threads: int, warm_up: Formulas, sets: Sequence[Formulas], ours: Scores
) -> list[float]:
    """Return torch's seconds per formula on each set, or nothing if it is not installed. Exit if it disagrees."""
    if find_spec("torch") is None:
        note("  torch is not installed; `uv pip install torch` adds it")
        return []
    request = {"device": device, "threads": threads, "grids": str(market.grids), "columns": COLUMNS}
    file = market.home / "torch.json"
    file.write_text(json.dumps({**request, "sets": [_CHECKED, warm_up, *sets]}))
    checked, _, *answers = json.loads(python([_SCRIPT, file]))
    if market.symbols >= _MIN_CHECKED_SYMBOLS and market.days >= _MIN_CHECKED_DAYS:
        check_scores(ours, checked["scores"], market.days * market.symbols)
    return [answer["seconds"] / len(answer["scores"]) for answer in answers]


def _against_torch(work: str, ours: Sequence[float], theirs: Sequence[float], factor: float) -> Row:
    return faster(f"{work}, per formula", Sample(ours), "torch", Sample(theirs) if theirs else None, factor)


def against_torch(bench: Bench) -> Iterator[Row]:
    """Compare `Market.score` with torch at two widths, with many formulas in a call and with one.

    Every run has formulas that the process has not seen. torch is slow, so it scores only the first run's large call.
    It scores all the formulas that kunbatch scores one at a time.
    """
    count = _count(bench, 2000)
    warm_up = _warm_up(_count(bench, 300))
    unseen = random_formulas(_TIMED_SEED, warm_up)
    for width, batch_target, single_target in ((1, 8, 4), (0.1, 4, 1.5)):
        market = bench.market(symbols=width)
        batches = [list(islice(unseen, count)) for _ in range(bench.runs)]
        singles = [list(islice(unseen, _count(bench, 200))) for _ in range(bench.runs)]
        opened, scores = _open_warm(market, bench.engine, bench.threads, warm_up)
        with opened:
            batch_times = [_time_kunbatch(opened, formulas, count) for formulas in batches]
            single_times = [_time_kunbatch(opened, formulas, 1) for formulas in singles]
        note(f"  kunbatch, {market}, per formula: {Sample(batch_times)} together, {Sample(single_times)} singly")
        theirs = _time_torch(market, bench.engine, bench.threads, warm_up[:100], [batches[0], *singles], scores)
        where = f"on {bench.engine}, {market}"
        yield _against_torch(f"scoring {count:,} formulas in a call {where}", batch_times, theirs[:1], batch_target)
        yield _against_torch(f"scoring one formula in a call {where}", single_times, theirs[1:], single_target)


def on_two_threads(bench: Bench) -> Iterator[Row]:
    """Compare the cpu engine with torch, on two threads each. Both score the same few formulas, once."""
    market = bench.market(symbols=0.1)
    count = _count(bench, 40)
    warm_up = _warm_up(count)
    formulas = list(islice(random_formulas(_TIMED_SEED, warm_up), count))
    opened, scores = _open_warm(market, "cpu", 2, warm_up)
    with opened:
        ours = _time_kunbatch(opened, formulas, count)
    # On a CPU torch has no kernels to load, so the checked formulas are enough to warm it up.
    theirs = _time_torch(market, "cpu", 2, [], [formulas], scores)
    yield _against_torch(f"scoring {count} formulas in a call on cpu, 2 threads, {market}", [ours], theirs, 10)


def whole_process(bench: Bench) -> Iterator[Row]:
    """Time `kunbatch screen` on one formula, with new windows in each run. An untimed run fills the kernel cache."""
    market = bench.market()
    command = ["-m", "kunbatch", "screen", _config(market), "--engine", bench.engine, "-f"]
    seconds = []
    for window in range(20, 21 + bench.runs):
        elapsed, _ = launch([*command, f"rank(ts_corr(close, volume, {window})) * delta(vwap, {window}) / open"])
        seconds.append(elapsed)
    work = f"kunbatch screen of one formula on {bench.engine}, {market}, RAM disk"
    yield Row(work, Sample(seconds[1:]), "", None, "2 s", cap=2)


def long_search_memory(bench: Bench) -> Iterator[Row]:
    """Compare a process's memory after 100 calls of `Market.score` with its memory after the first 10."""
    market = bench.market(symbols=0.1)
    per_call = _count(bench, 1000)
    file = bench.ram / "formulas.txt"
    file.write_text("".join(f"{formula}\n" for formula in islice(random_formulas(_TIMED_SEED), 100 * per_call)))
    # The GPU reports its free memory for all processes together, so the worker's use is the fall from this reading.
    free_before = open_engine(bench.engine, 1).free_memory() or 0
    worker = ["-m", "benchmarks.screening.memory_worker", _config(market), bench.engine, file, per_call]
    readings = json.loads(python(worker))
    host = [resident / 2**20 for resident, _ in readings]
    gpu = [(free_before - free) / 2**20 for _, free in readings]
    total = [on_host + on_gpu for on_host, on_gpu in zip(host, gpu, strict=True)]
    note(f"  MiB after every 10 calls: {[round(used) for used in total[9::10]]}")

    def comparison(kind: str, used: Sequence[float]) -> tuple[str, Sample, str, Sample]:
        work = f"{kind} after {100 * per_call:,} formulas on {bench.engine}, {market}"
        return work, Sample([used[99]], "MiB"), f"after {10 * per_call:,}", Sample([used[9]], "MiB")

    yield at_most(*comparison("memory", total), 1.1)
    if free_before:
        yield Row(*comparison("host memory", host))
        yield Row(*comparison("GPU memory", gpu))
