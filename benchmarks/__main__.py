"""Runs the benchmarks and prints a Markdown table. Run `python -m benchmarks` from the root of the project."""

from __future__ import annotations

import argparse
import json
import re
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks import (
    alpha191,
    backfill,
    edits,
    frames,
    kernels,
    layouts,
    live,
    nightly,
    processes,
    regression,
    report,
    sections,
    sparse,
)
from benchmarks.bench import Bench, note
from benchmarks.figures import Row
from benchmarks.screening import parts as screening
from kunbatch.pipeline.options import open_engine
from kunbatch.runtime.engine import KERNEL_ENGINES
from kunbatch.util.machine import available_threads

PARTS = {
    "gpu": kernels.on_the_gpu,
    "ragged": kernels.ragged,
    "windows": kernels.long_windows,
    "growth": kernels.growth,
    "cpu": kernels.on_the_cpu,
    "alpha191": alpha191.on_the_cpu,
    "regression": regression.against_polars_ols,
    "sections": sections.against_torch,
    "sections-cpu": sections.on_the_cpu,
    "post": sections.whole_run,
    "parquet": processes.parquet_to_parquet,
    "nightly": nightly.nights,
    "live": live.against_kunquant,
    "live-memory": live.memory,
    "edit": edits.one_factor,
    "edit-post": edits.one_factor_with_post,
    "restate": edits.restating,
    "compute": frames.one_factor,
    "demo": processes.cold_demo,
    "sparse": sparse.against_dense,
    "sparse-growth": sparse.growth,
    "by-symbol": layouts.by_symbol,
    "two-cores": processes.on_two_cores,
    "memory": processes.peak_memory,
    "joins": layouts.memory_with_joins,
    "compile": processes.cold_compile,
    "ray": backfill.two_workers,
    "ray-gpu": backfill.on_gpu_workers,
    "report": report.whole_process,
    "report-cpu": report.against_alphalens,
    "screen": screening.against_torch,
    "screen-cpu": screening.on_two_threads,
    "screen-process": screening.whole_process,
    "screen-memory": screening.long_search_memory,
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Times kunbatch and its peers side by side.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="The benchmarks to run.")
    parser.add_argument(
        "--engine", choices=KERNEL_ENGINES, default="cuda", help="The engine for benchmarks that do not set their own."
    )
    parser.add_argument("--days", type=int, default=2520, help="Days in the main market. Other markets scale with it.")
    parser.add_argument("--symbols", type=int, default=5000, help="Symbols in the main market.")
    parser.add_argument(
        "--runs", type=int, default=3, help="Runs per measurement. kunbatch's kernels run three times as often."
    )
    parser.add_argument("--ram", type=Path, default=Path("/dev/shm"), help="A folder on a RAM disk.")
    parser.add_argument("--disk", type=Path, help="A folder on a disk. Default: the temporary folder.")
    parser.add_argument("--json", type=Path, help="Save every measured value to this file.")
    parser.add_argument("--chart", type=Path, help="Draw the comparisons with peers in this SVG file.")
    return parser.parse_args()


def _hardware(engine: str, threads: int) -> str:
    """Describe the processor, and the GPU if the engine uses it."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{threads} cores of {model[1] if model else 'an unnamed processor'}"
    if engine == "cuda":
        return f"{open_engine(engine, 1).description}; {processor}"
    return processor


def main() -> None:
    args = _arguments()
    threads = available_threads()
    hardware = _hardware(args.engine, threads)
    rows: list[Row] = []
    print(f"{hardware}. Float32. Sizes are days by symbols. Figures are the median (minimum to maximum).\n")
    print("| work | kunbatch | against | | ratio | target | |\n|---|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(dir=args.ram) as ram, tempfile.TemporaryDirectory(dir=args.disk) as disk:
        bench = Bench(args.engine, args.days, args.symbols, args.runs, threads, Path(ram), Path(disk))
        for part in args.only:
            started = time.perf_counter()
            for row in PARTS[part](bench):
                cells = row.work, row.ours, row.against, row.theirs or "", row.ratio, row.target, row.outcome
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
                rows.append(row)
                if args.json:
                    args.json.write_text(json.dumps({"hardware": hardware, "rows": list(map(asdict, rows))}))
            note(f"{part} took {time.perf_counter() - started:.0f} s")
    if args.chart:
        from benchmarks.chart import draw

        draw({hardware: rows}, args.chart)


if __name__ == "__main__":
    main()
