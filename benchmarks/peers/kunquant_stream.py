"""Times KunQuant's streaming mode on one thread: `python -m benchmarks.peers.kunquant_stream LIBRARY GRIDS START STOP`.

GRIDS is a market's folder of NumPy grids. The script pushes each of its days, prints the seconds that each took as
JSON, and saves the results of the days from START to STOP in that folder. Its inputs and outputs are bare arrays.
"""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.runner import KunRunner

from benchmarks.peers.kunquant_worker import INPUTS, library_function


def main(library: str, folder: str, start: str, stop: str) -> None:
    grids = {name: np.load(Path(folder, f"{name}.npy")) for name in INPUTS}
    days, symbols = grids["close"].shape
    # The streaming mode has no running sums, and needs a multiple of the block's length as its number of symbols.
    config = KunCompilerConfig(
        partition_factor=8,
        blocking_len=8,
        input_layout="STREAM",
        output_layout="STREAM",
        options={"opt_reduce": False, "fast_log": True},
    )
    compiled = cfake.compileit([("factors", library_function(library), config)], library, cfake.CppCompilerConfig())
    module = compiled.getModule("factors")
    executor = KunRunner.createSingleThreadExecutor()
    stream = KunRunner.StreamContext(executor, module, symbols)
    inputs = {stream.queryBufferHandle(name): grid for name, grid in grids.items()}
    outputs = {name: stream.queryBufferHandle(name) for name in module.getOutputNames()}

    seconds = []
    compared = []
    for day in range(days):
        started = time.perf_counter()
        for handle, grid in inputs.items():
            stream.pushData(handle, grid[day])
        stream.run()
        results = {name: stream.getCurrentBuffer(handle).copy() for name, handle in outputs.items()}
        seconds.append(time.perf_counter() - started)
        if int(start) <= day < int(stop):
            compared.append(results)
    columns: Any = {name: np.concatenate([results[name] for results in compared]) for name in outputs}
    np.savez(Path(folder, "compared.npz"), **columns)
    print(json.dumps(seconds), flush=True)
    # KunQuant's executors fail during the interpreter's normal shutdown, so that shutdown is skipped.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
