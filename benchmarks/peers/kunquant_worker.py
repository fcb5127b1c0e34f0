"""Finds KunQuant's best setting for one of its own libraries, and times that.

Takes a request as JSON and prints its answers so, one for each market. The rows to compare are left in the market's
folder.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from KunQuant.Driver import KunCompilerConfig
from KunQuant.Op import Input, NodeBuilder, Output
from KunQuant.predefined import Alpha101, Alpha158
from KunQuant.Stage import Function

from benchmarks.figures import timed

Options = dict[str, Any]
# For a build and a launch: what runs it, and what then gives each output as [time, ...].
Prepare = Callable[[Options, Options], tuple[Callable[[], object], Callable[[], dict[str, Any]]]]

_INPUTS = ("open", "high", "low", "close", "vwap", "volume")
# A run this long gains nothing from a warm-up.
_LONG_SECONDS = 1


def _function(library: str) -> Function:
    with (builder := NodeBuilder()):
        inputs = {name: Input(name) for name in _INPUTS}
        if library == "alpha101":
            data = Alpha101.AllData(**inputs)
            columns = {alpha.__name__: alpha(data) for alpha in Alpha101.all_alpha}
        else:
            prices = {"windows": [0], "feature": [(name, inputs[name]) for name in ("open", "high", "low", "vwap")]}
            terms, names = Alpha158.AllData(**inputs).build({"kbar": {}, "price": prices, "rolling": {}})
            # Its GPU backend cannot compile the quantiles.
            columns = {name: term for name, term in zip(names, terms, strict=True) if not name.startswith("QTL")}
        for name, term in columns.items():
            Output(term, name)
    return Function(builder.ops)


def _config(build: Options, **more: Any) -> KunCompilerConfig:
    options = {"opt_reduce": True, "fast_log": True, "no_fast_stat": "no_warn" if build["running_sums"] else True}
    layouts = {"input_layout": build["layout"], "output_layout": build["layout"]}
    return KunCompilerConfig(partition_factor=build["partition_factor"], options=options, **layouts, **more)


def _cpu_library(request: Options, build: Options) -> str:
    from KunQuant.jit import cfake

    name = "_".join(map(str, [request["library"], *build.values()]))
    if not (path := Path(request["scratch"], name, f"{name}.so")).exists():
        config = _config(build, blocking_len=request["lanes"], allow_unaligned=False)
        modules = [("factors", _function(request["library"]), config)]
        cfake.compileit(modules, name, cfake.CppCompilerConfig(), tempdir=request["scratch"], keep_files=True)
    return str(path)


def _on_cpu(request: Options, grids: dict[str, Any]) -> Prepare:
    from KunQuant.runner import KunRunner

    # Its passes are Python, so the builds are made side by side.
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_cpu_library, request), request["builds"]))
    days, lanes, size = len(grids["close"]), request["lanes"], grids["close"].size
    load, threaded = cache(KunRunner.Library.load), cache(KunRunner.createMultiThreadExecutor)

    @cache
    def aligned(name: str) -> Any:
        floats = np.ones(size + 16, np.float32)
        return floats[-floats.ctypes.data % 64 // 4 :][:size]

    def by_time(values: Any) -> Any:
        return values.reshape(days, -1, lanes) if values.ndim == 2 else values.swapaxes(0, 1)

    def prepare(build: Options, launch: Options) -> Any:
        module = load(_cpu_library(request, build)).getModule("factors")
        shape = (days, -1) if build["layout"] == "TS" else (-1, days, lanes)
        inputs, outputs = ({n: aligned(n).reshape(shape) for n in names} for names in (grids, module.getOutputNames()))
        for name, grid in grids.items():
            by_time(inputs[name])[...] = by_time(grid)
        # Its main thread works too.
        executor = threaded(launch["threads"] - 1) if launch["threads"] > 1 else KunRunner.createSingleThreadExecutor()
        run = partial(KunRunner.runGraph, executor, module, inputs, 0, days, outputs)
        return run, lambda: {name: by_time(values) for name, values in outputs.items()}

    return prepare


_compile_seconds: list[float] = []


@cache
def _gpu_program(library: str, **build: Any) -> Any:
    import cupy
    from KunQuant.jit.cuda import CudaCompilerConfig, compile_func

    target, start = CudaCompilerConfig(gpu_arch=f"sm_{cupy.cuda.Device().compute_capability}"), time.perf_counter()
    program = compile_func(_function(library), _config(build), target)
    _compile_seconds.append(time.perf_counter() - start)
    return program


def _on_gpu(request: Options, grids: dict[str, Any]) -> Prepare:
    import cupy
    from KunQuant.jit import KunMLIR

    inputs = {name: cupy.asarray(grid) for name, grid in grids.items()}
    executor, output = KunMLIR.Executor(), cache(lambda _: cupy.empty_like(inputs["close"]))

    def prepare(build: Options, launch: Options) -> Any:
        program = _gpu_program(request["library"], **build)
        outputs = {name: output(name) for name in program.output_names}

        def run() -> None:
            executor.runGraph(program, inputs, outputs=outputs, **launch)
            executor.synchronize()

        return run, lambda: outputs

    return prepare


def _search(prepare: Prepare, builds: Sequence[Options], launches: Sequence[Options]) -> list[tuple[float, Any, Any]]:
    """Every build with the first launch, and then the best of them with the others. Fastest first."""

    def trial(build: Options, launch: Options) -> tuple[float, Options, Options]:
        run, start = prepare(build, launch)[0], time.perf_counter()
        run()
        seconds = time.perf_counter() - start
        return seconds if seconds > _LONG_SECONDS else timed(run, 3).median, build, launch

    tried = sorted((trial(build, launches[0]) for build in builds), key=lambda each: each[0])
    return sorted([*tried, *(trial(tried[0][1], launch) for launch in launches[1:])], key=lambda each: each[0])


def _answer(request: Options, market: Path) -> Options:
    grids = {name: np.load(market / f"{name}.npy") for name in _INPUTS}
    prepare = (_on_gpu if request["engine"] == "cuda" else _on_cpu)(request, grids)
    builds, launches = request["builds"], request["launches"]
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
    # Its executors do not survive the interpreter's own clean-up.
    os._exit(0)


if __name__ == "__main__":
    main()
