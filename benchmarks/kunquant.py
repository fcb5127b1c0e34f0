"""KunQuant: which columns it has, and the settings that are tried for it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.agreement import Columns
from benchmarks.bench import Bench, Market, note, python
from benchmarks.figures import Sample

Options = dict[str, Any]

_LACKS = (48, 56, 58, 59, 63, 67, 69, 70, 76, 79, 80, 82, 87, 89, 90, 91, 93, 97, 100)
# It has those of the others with other units, rounded windows, or constants in place of missing values.
_ALIKE = (5, 8, 9, 11, 12, 13, 16, 19, 20, 24, 27, 33, 37, 41, 42, 46, 49, 51, 57, 83, 101)
# It allocates and frees its temporaries at every stage. By default glibc gives each back to the kernel, and its threads
# then queue for the process's page tables.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_ARENA_MAX": "1"}
# Results are compared just after the longest window has filled. Later its running sums have drifted.
_FILLED = {"alpha101": 260, "alpha158": 66}
# Among fewer, ranks tie so often that rounding alone fails the check.
_FEWEST_SYMBOLS = 500
LANES = 16 if "avx512f" in Path("/proc/cpuinfo").read_text() else 8


def has(name: str) -> bool:
    return not name.startswith("QTL") and name not in (f"alpha{number:03}" for number in _LACKS)


def defines_alike(name: str) -> bool:
    return int(name.removeprefix("alpha")) in _ALIKE if name.startswith("alpha") else True


def can_compare(engine: str, market: Market) -> bool:
    if find_spec("KunQuantMLIR" if engine == "cuda" else "KunQuant") is None:
        note(f"  KunQuant is not installed for {engine}")
    elif market.days < max(_FILLED.values()) or market.symbols < _FEWEST_SYMBOLS:
        note(f"  {market} is too small to compare with KunQuant")
    else:
        return True
    return False


@dataclass(frozen=True)
class Best:
    build: Options
    launch: Options
    sample: Sample
    compile_time: Sample
    rows: tuple[int, int]
    columns: Columns


def _ask(bench: Bench, library: str, markets: Sequence[Market], env: Mapping[str, str], **request: Any) -> list[Best]:
    rows = _FILLED[library] - 4, _FILLED[library]
    request |= {"library": library, "markets": [each.grids for each in markets], "rows": rows}
    request |= {"runs": bench.runs, "lanes": LANES, "scratch": bench.disk}
    answers = json.loads(python(["-m", "benchmarks.peers.kunquant_worker", json.dumps(request, default=str)], env))
    bests = []
    for market, answer in zip(markets, answers, strict=True):
        for seconds, build, launch in answer["tried"]:
            note(f"  KunQuant {library}, {market}, {build | launch}: {seconds * 1e3:,.1f} ms")
        samples = Sample(answer["seconds"]), Sample(answer["compile_seconds"])
        columns = dict(np.load(market.grids / "compared.npz"))
        bests.append(Best(answer["build"], answer["launch"], *samples, rows, columns))
    return bests


def _builds(layouts: Sequence[str], factors: Sequence[int], running_sums: Sequence[bool]) -> list[Options]:
    keys = "layout", "partition_factor", "running_sums"
    return [dict(zip(keys, each, strict=True)) for each in product(layouts, factors, running_sums)]


def best_on_gpu(bench: Bench, library: str, markets: Sequence[Market]) -> list[Best]:
    """Its GPU backend has one layout."""
    launches = [{"use_cuda_graph": graph, "sm_fill_factor": fill} for graph in (True, False) for fill in (6, 1.5, 24)]
    builds = _builds(["TS"], [1, 2, 3, 8], [False, True])
    return _ask(bench, library, markets, {}, engine="cuda", builds=builds, launches=launches)


def best_on_cpu(bench: Bench, library: str, market: Market) -> tuple[Best, Sample]:
    """Also the time of that setting with malloc as it comes."""
    # Running sums lose digits, but on a CPU they are its faster way.
    builds = _builds(["TS", "STs"], [1, 8, 32], [True])
    launches = [{"threads": count} for count in dict.fromkeys([bench.threads, max(1, bench.threads // 2)])]
    (best,) = _ask(bench, library, [market], _KEEP_MEMORY, engine="cpu", builds=builds, launches=launches)
    (plain,) = _ask(bench, library, [market], {}, engine="cpu", builds=[best.build], launches=[best.launch])
    return best, plain.sample
