"""Finds KunQuant's fastest settings for its own Alpha101 or Alpha158, and times those settings.

The one argument is a request in JSON. The script prints a JSON list with one answer for each market, and saves the rows
to compare in that market's folder.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from KunQuant.Driver import KunCompilerConfig
from KunQuant.Op import Builder, Input, Output
from KunQuant.predefined import Alpha101, Alpha158
from KunQuant.Stage import Function

from benchmarks.figures import timed

Options = dict[str, Any]
# Takes compile-time options (a build) and run-time options (a launch), and returns two functions. The first runs the
# computation. The second returns each output as an array whose first axis is time.
Prepare = Callable[[Options, Options], tuple[Callable[[], object], Callable[[], dict[str, Any]]]]

INPUTS = ("open", "high", "low", "close", "vwap", "volume")
# A trial that takes longer than this is run only once, as first-run costs hardly affect its time.
_LONG_SECONDS = 1


def library_function(library: str) -> Function:
    """Build KunQuant's graph for its own version of the library."""
    with (builder := Builder()):
        inputs = {name: Input(name) for name in INPUTS}
        if library == "alpha101":
            data = Alpha101.AllData(**inputs)
            columns = {alpha.__name__: alpha(data) for alpha in Alpha101.all_alpha}
        else:
            prices = {"windows": [0], "feature": [(name, inputs[name]) for name in ("open", "high", "low", "vwap")]}
            terms, names = Alpha158.AllData(**inputs).build({"kbar": {}, "price": prices, "rolling": {}})
            # KunQuant's GPU backend cannot compile the quantiles.
            columns = {name: term for name, term in zip(names, terms, strict=True) if not name.startswith("QTL")}
        for name, term in columns.items():
            Output(term, name)
    return Function(builder.ops)


def _config(build: Options, **more: Any) -> KunCompilerConfig:
    options = {"opt_reduce": True, "fast_log": True, "no_fast_stat": "no_warn" if build["running_sums"] else True}
    layouts = {"input_layout": build["layout"], "output_layout": build["layout"]}
    return KunCompilerConfig(partition_factor=build["partition_factor"], options=options, **layouts, **more)


def _cpu_library(request: Options, build: Options) -> str:
    """Compile a shared library for the build, unless it exists, and return its path."""
    from KunQuant.jit import cfake

    name = "_".join(map(str, [request["library"], *build.values()]))
    if not (path := Path(request["scratch"], name, f"{name}.so")).exists():
        config = _config(build, blocking_len=request["lanes"], allow_unaligned=False)
        modules = [("factors", library_function(request["library"]), config)]
        cfake.compileit(modules, name, cfake.CppCompilerConfig(), tempdir=request["scratch"], keep_files=True)
    return str(path)


def _on_cpu(request: Options, grids: dict[str, Any]) -> Prepare:
    """Compile all requested builds for the CPU, and return the function that prepares a run."""
    from KunQuant.runner import KunRunner

    # KunQuant's compiler passes are written in Python, so the builds are compiled in separate processes.
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_cpu_library, request), request["builds"]))
    days = len(grids["close"])
    size = grids["close"].size
    lanes = request["lanes"]
    load = cache(KunRunner.Library.load)
    threaded = cache(KunRunner.createMultiThreadExecutor)

    @cache
    def aligned(name: str) -> Any:
        """Return the buffer for the named column, aligned to 64 bytes."""
        floats = np.ones(size + 16, np.float32)
        return floats[-floats.ctypes.data % 64 // 4 :][:size]

    def by_time(values: Any) -> Any:
        """Return a [time, block of symbols, lane] view of an array in either of KunQuant's layouts."""
        return values.reshape(days, -1, lanes) if values.ndim == 2 else values.swapaxes(0, 1)

    def prepare(build: Options, launch: Options) -> Any:
        module = load(_cpu_library(request, build)).getModule("factors")
        shape = (days, -1) if build["layout"] == "TS" else (-1, days, lanes)
        inputs = {name: aligned(name).reshape(shape) for name in grids}
        outputs = {name: aligned(name).reshape(shape) for name in module.getOutputNames()}
        for name, grid in grids.items():
            by_time(inputs[name])[...] = by_time(grid)
        # KunQuant also computes on the calling thread, so the pool has one thread fewer.
        executor = threaded(launch["threads"] - 1) if launch["threads"] > 1 else KunRunner.createSingleThreadExecutor()
        run = partial(KunRunner.runGraph, executor, module, inputs, 0, days, outputs)
        return run, lambda: {name: by_time(values) for name, values in outputs.items()}

    return prepare


_compile_seconds: list[float] = []


@cache
def _gpu_program(library: str, **build: Any) -> Any:
    """Compile the library for this GPU, and record the compile time."""
    import cupy
    from KunQuant.jit.cuda import CudaCompilerConfig, compile_func

    target = CudaCompilerConfig(gpu_arch=f"sm_{cupy.cuda.Device().compute_capability}")
    start = time.perf_counter()
    program = compile_func(library_function(library), _config(build), target)
    _compile_seconds.append(time.perf_counter() - start)
    return program


def _on_gpu(request: Options, grids: dict[str, Any]) -> Prepare:
    """Copy the inputs to the GPU, and return the function that prepares a run."""
    import cupy
    from KunQuant.jit import KunMLIR

    inputs = {name: cupy.asarray(grid) for name, grid in grids.items()}
    executor = KunMLIR.Executor()
    output_buffer = cache(lambda _: cupy.empty_like(inputs["close"]))

    def prepare(build: Options, launch: Options) -> Any:
        program = _gpu_program(request["library"], **build)
        outputs = {name: output_buffer(name) for name in program.output_names}

        def run() -> None:
            executor.runGraph(program, inputs, outputs=outputs, **launch)
            executor.synchronize()

        return run, lambda: outputs

    return prepare


def _search(prepare: Prepare, builds: Sequence[Options], launches: Sequence[Options]) -> list[tuple[float, Any, Any]]:
    """Return (seconds, build, launch) for each combination tried, fastest first.

    Every build is tried with the first launch. The fastest build is then tried with the other launches.
    """

    def trial(build: Options, launch: Options) -> tuple[float, Options, Options]:
        run, _ = prepare(build, launch)
        start = time.perf_counter()
        run()
        seconds = time.perf_counter() - start
        if seconds <= _LONG_SECONDS:
            seconds = timed(run, 3).median
        return seconds, build, launch

    tried = sorted((trial(build, launches[0]) for build in builds), key=itemgetter(0))
    _, best_build, _ = tried[0]
    tried += [trial(best_build, launch) for launch in launches[1:]]
    return sorted(tried, key=itemgetter(0))


def _answer(request: Options, market: Path) -> Options:
    """Find and time the fastest settings on one market, and save the rows to compare."""
    grids = {name: np.load(market / f"{name}.npy") for name in INPUTS}
    prepare = _on_gpu(request, grids) if request["engine"] == "cuda" else _on_cpu(request, grids)
    builds = request["builds"]
    launches = request["launches"]
    tried = _search(prepare, builds, launches) if len(builds) * len(launches) > 1 else []
    build, launch = tried[0][1:] if tried else (builds[0], launches[0])
    run, outputs = prepare(build, launch)
    seconds = timed(run, request["runs"]).values
    rows: Any = {name: values[slice(*request["rows"])].ravel().tolist() for name, values in outputs().items()}
    np.savez(market / "compared.npz", **rows)
    return {"tried": tried, "build": build, "launch": launch, "seconds": seconds, "compile_seconds": _compile_seconds}


def main() -> None:
    request = json.loads(sys.argv[1])
    print(json.dumps([_answer(request, Path(market)) for market in request["markets"]]), flush=True)
    # KunQuant's executors fail during the interpreter's normal shutdown, so that shutdown is skipped.
    os._exit(0)


if __name__ == "__main__":
    main()
