"""Times KunQuant: lists the columns that it implements, and the settings that are tried for it."""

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

# The alphas that KunQuant does not implement.
_MISSING_ALPHAS = (48, 56, 58, 59, 63, 67, 69, 70, 76, 79, 80, 82, 87, 89, 90, 91, 93, 97, 100)
# The alphas that KunQuant defines as kunbatch does. Its other alphas use different units, rounded windows, or constants
# in place of missing values.
_SAME_ALPHAS = (5, 8, 9, 11, 12, 13, 16, 19, 20, 24, 27, 33, 37, 41, 42, 46, 49, 51, 57, 83, 101)
# KunQuant allocates and frees its temporary buffers at every stage. By default, glibc returns that memory to the
# operating system, and KunQuant's threads then queue for the process's page tables. These settings keep the memory.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_ARENA_MAX": "1"}
# The row at which each library's results are compared. It comes just after the longest window has filled, because
# KunQuant's running sums drift later on.
_COMPARED_UNTIL = {"alpha101": 260, "alpha158": 66}
# With fewer symbols, ranks tie so often that rounding errors alone fail the comparison.
_MIN_SYMBOLS = 500
# The number of float32 values in one of this processor's vector registers.
LANES = 16 if "avx512f" in Path("/proc/cpuinfo").read_text() else 8


def implements(name: str) -> bool:
    """Return whether KunQuant can compute the column of Alpha101 or Alpha158 with this name."""
    return not name.startswith("QTL") and name not in (f"alpha{number:03}" for number in _MISSING_ALPHAS)


def defines_alike(name: str) -> bool:
    """Return whether KunQuant defines this column in the same way as kunbatch."""
    return int(name.removeprefix("alpha")) in _SAME_ALPHAS if name.startswith("alpha") else True


def compared_rows(library: str) -> tuple[int, int]:
    """Return the start and the stop of the calendar rows on which a library's results are compared."""
    return _COMPARED_UNTIL[library] - 4, _COMPARED_UNTIL[library]


def can_compare(engine: str, market: Market) -> bool:
    """Return whether KunQuant is installed and the market is large enough. If not, print the reason."""
    if find_spec("KunQuantMLIR" if engine == "cuda" else "KunQuant") is None:
        note(f"  KunQuant is not installed for {engine}")
    elif market.days < max(_COMPARED_UNTIL.values()) or market.symbols < _MIN_SYMBOLS:
        note(f"  {market} is too small to compare with KunQuant")
    else:
        return True
    return False


@dataclass(frozen=True)
class Best:
    """KunQuant's fastest settings on one market, with their times and results."""

    # The compile-time options and the run-time options.
    build: Options
    launch: Options
    sample: Sample
    compile_time: Sample
    # The start and stop of the calendar rows to compare, and KunQuant's results on those rows.
    rows: tuple[int, int]
    columns: Columns


def _run_worker(
    bench: Bench, library: str, markets: Sequence[Market], env: Mapping[str, str], **request: Any
) -> list[Best]:
    """Try the requested settings in a separate process, and return the best settings for each market."""
    rows = compared_rows(library)
    request |= {"library": library, "markets": [market.grids for market in markets], "rows": rows}
    request |= {"runs": bench.runs, "lanes": LANES, "scratch": bench.disk}
    answers = json.loads(python(["-m", "benchmarks.peers.kunquant_worker", json.dumps(request, default=str)], env))
    bests = []
    for market, answer in zip(markets, answers, strict=True):
        for seconds, build, launch in answer["tried"]:
            note(f"  KunQuant {library}, {market}, {build | launch}: {seconds * 1e3:,.1f} ms")
        sample = Sample(answer["seconds"])
        compile_time = Sample(answer["compile_seconds"])
        columns = dict(np.load(market.grids / "compared.npz"))
        bests.append(Best(answer["build"], answer["launch"], sample, compile_time, rows, columns))
    return bests


def _builds(layouts: Sequence[str], partition_factors: Sequence[int], running_sums: Sequence[bool]) -> list[Options]:
    """Return every combination of the compile-time options."""
    keys = "layout", "partition_factor", "running_sums"
    return [dict(zip(keys, values, strict=True)) for values in product(layouts, partition_factors, running_sums)]


def stream(library: str, market: Market) -> tuple[list[float], Columns]:
    """Return the seconds that KunQuant's streaming mode takes for each day, and its results on the compared rows."""
    script = ["-m", "benchmarks.peers.kunquant_stream", library, market.grids, *compared_rows(library)]
    seconds = json.loads(python(script, KEEP_MEMORY))
    return seconds, dict(np.load(market.grids / "compared.npz"))


def best_on_gpu(bench: Bench, library: str, markets: Sequence[Market]) -> list[Best]:
    """Return KunQuant's best GPU settings for each market. Its GPU backend supports only the TS layout."""
    launches = [{"use_cuda_graph": graph, "sm_fill_factor": fill} for graph in (True, False) for fill in (6, 1.5, 24)]
    builds = _builds(["TS"], [1, 2, 3, 8], [False, True])
    return _run_worker(bench, library, markets, {}, engine="cuda", builds=builds, launches=launches)


def best_on_cpu(bench: Bench, library: str, market: Market, threads: int) -> tuple[Best, Sample]:
    """Return KunQuant's best CPU settings for up to this many threads, and their time with malloc's defaults."""
    # Running sums lose precision, but they are KunQuant's faster method on a CPU.
    builds = _builds(["TS", "STs"], [1, 8, 32], [True])
    launches = [{"threads": count} for count in dict.fromkeys([threads, max(1, threads // 2)])]
    (best,) = _run_worker(bench, library, [market], KEEP_MEMORY, engine="cpu", builds=builds, launches=launches)
    (default_malloc,) = _run_worker(
        bench, library, [market], {}, engine="cpu", builds=[best.build], launches=[best.launch]
    )
    return best, default_malloc.sample
