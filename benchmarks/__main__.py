"""The one command: `python -m benchmarks`, from the root of the project."""

from __future__ import annotations

import argparse
import json
import re
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks import backfill, kernels, layouts, nightly, processes, report
from benchmarks.bench import Bench, note
from benchmarks.figures import Row
from kunbatch.pipeline.options import open_engine
from kunbatch.runtime.engine import KERNEL_ENGINES
from kunbatch.util.machine import available_threads

PARTS = {
    "gpu": kernels.on_the_gpu,
    "ragged": kernels.ragged,
    "windows": kernels.long_windows,
    "growth": kernels.growth,
    "cpu": kernels.on_the_cpu,
    "parquet": processes.parquet_to_parquet,
    "nightly": nightly.nights,
    "by-symbol": layouts.by_symbol,
    "two-cores": processes.on_two_cores,
    "memory": processes.peak_memory,
    "joins": layouts.memory_with_joins,
    "compile": processes.cold_compile,
    "ray": backfill.two_workers,
    "ray-gpu": backfill.on_gpu_workers,
    "report": report.against_alphalens,
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Times kunbatch and its peers side by side.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--engine", choices=KERNEL_ENGINES, default="cuda", help="for the parts that do not name one")
    parser.add_argument("--days", type=int, default=2520, help="of the main market; the others scale with it")
    parser.add_argument("--symbols", type=int, default=5000)
    parser.add_argument(
        "--runs", type=int, default=3, help="of each measurement; kunbatch's kernels get three times as many"
    )
    parser.add_argument("--ram", type=Path, default=Path("/dev/shm"), help="a folder on a RAM disk")
    parser.add_argument("--disk", type=Path, help="a folder on a disk; default: the temporary folder")
    parser.add_argument("--json", type=Path, help="a file for every measured value")
    parser.add_argument("--chart", type=Path, help="an SVG file for the comparisons with peers")
    return parser.parse_args()


def _hardware(engine: str, threads: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    card = [open_engine(engine, 1).description] if engine == "cuda" else []
    return "; ".join([*card, f"{threads} cores of {model[1] if model else 'an unnamed processor'}"])


def main() -> None:
    args, threads = _arguments(), available_threads()
    hardware, rows = _hardware(args.engine, threads), list[Row]()
    print(f"{hardware}. Float32; days by symbols; median (least to most).\n")
    print("| work | kunbatch | against | | ratio | target | |\n|---|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(dir=args.ram) as ram, tempfile.TemporaryDirectory(dir=args.disk) as disk:
        bench = Bench(args.engine, args.days, args.symbols, args.runs, threads, Path(ram), Path(disk))
        for part in args.only:
            started = time.perf_counter()
            for row in PARTS[part](bench):
                cells = row.work, row.ours, row.against, row.theirs or "", row.ratio, row.target, row.verdict
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
                rows.append(row)
                if args.json:
                    args.json.write_text(json.dumps({"hardware": hardware, "rows": list(map(asdict, rows))}))
            note(f"{part} took {time.perf_counter() - started:.0f} s")
    if args.chart:
        from benchmarks.chart import draw

        draw(rows, hardware, args.chart)


if __name__ == "__main__":
    main()
